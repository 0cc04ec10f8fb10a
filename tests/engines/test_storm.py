import gzip
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from interval_models import DIRECTIONS, build, described, random_model, until

from npe2storm import InputError, check, convert, from_stormpy, load_model, to_stormpy
from npe2storm.engines import storm
from npe2storm.engines.native.engine import NativeEngine

stormpy = pytest.importorskip("stormpy")

COUNTER = """mdp
const int N;
module counter
  x : [0..N];
  [step] x<N -> PROBABILITY:(x'=x+1) + 0.5:(x'=x);
  [wait] true -> 1:(x'=x);
endmodule
label "goal" = x=N;
"""


@pytest.mark.parametrize("suffix", [".drn", ".prism", ".umb", ".umb.gz"])
@pytest.mark.parametrize("seed", range(4))
def test_storm_reads_our_files_to_the_native_values(suffix, seed, tmp_path):
    model = random_model(np.random.default_rng(seed), 12, actions=3, grain=7)
    (file,) = convert(model, tmp_path / f"model{suffix}")
    engine = storm.StormEngine(model, file)
    engine.values(until(model, 0, 0, DIRECTIONS[0]))
    assert engine.remarks == []  # it read the file itself
    for name, states in model.labels.items():
        found, _ = engine.storm.solve("model", f'Pmax=? [ F<=0 "{name}" ]', {}, True, 0)
        assert np.array_equal(np.frombuffer(found)[engine.position], states)
    for directions in DIRECTIONS:
        for first, last in [(0, 0), (1, 1), (0, 6), (2, 5), (0, None), (2, None)]:
            task = until(model, first, last, directions)
            ours = NativeEngine(model).solve(task).low
            assert engine.values(task, aim=ours) == pytest.approx(ours, abs=1e-12 if last else 1e-8)


@pytest.mark.parametrize("suffix", [".drn", ".prism", ".umb", ".tra", ".drn.gz"])
@pytest.mark.parametrize("is_chain", [False, True])
@pytest.mark.parametrize("is_ordinary", [False, True])
def test_every_kind_of_model_is_cross_checked(suffix, is_chain, is_ordinary, tmp_path):
    row = {0: 0.5, 1: 0.25, 2: 0.25 if is_ordinary else (0.2, 0.3)}
    model = build([[row], [{1: 1}], [{2: 1}]], {"goal": [1]}, is_chain=is_chain, is_ordinary=is_ordinary)
    file = convert(model, tmp_path / f"model{suffix}")[0]
    checked = check(file, ['P=? [ X "goal" ]', 'P=? [ G<=2 !"goal" ]', 'P=? [ F "goal" ]'])
    assert [result.lower[0] for result in checked.results] == pytest.approx([0.25, 0.625, 0.5])
    assert checked.cross_check.agree


def test_storm_stopping_short_is_reported_and_is_no_disagreement(monkeypatch):
    monkeypatch.setattr(storm, "_WORK", 1e6)
    model = build([[{0: (0.9, 1), 1: 1e-9, 2: 2e-9}], [{1: 1}], [{2: 1}]], {"goal": [1]})
    checked = check(model, 'P=? [ F "goal" ]')
    assert checked.results[0].lower[0] == pytest.approx(1 / 3) and checked.cross_check.agree
    assert "one side only" in checked.cross_check.remarks[0]


def test_a_query_that_storm_refuses_is_not_reported_as_agreed(monkeypatch):
    answer = storm.StormEngine.values

    def bounded_only(self, task, *aims):
        if task.last is None:
            raise storm.Refusal("NotSupportedException: no.")
        return answer(self, task)

    monkeypatch.setattr(storm.StormEngine, "values", bounded_only)
    model = random_model(np.random.default_rng(0), 5)
    cross_check = check(model, ['Pmax=? [ X "goal" ]', 'Pmax=? [ F "goal" ]']).cross_check
    assert cross_check.agree is None and "unchecked: no." in cross_check.remarks[0]


def test_storm_alone_answers_a_bounded_query():
    model, query = random_model(np.random.default_rng(1), 8), 'Pmin=? [ "safe" W<=4 "goal" ]'
    theirs, ours = (check(model, query, engine=engine) for engine in ("storm", "native"))
    assert list(theirs.cross_check.versions) == ["storm"] and theirs.cross_check.agree is None
    assert theirs.results[0].upper == pytest.approx(ours.results[0].upper)


def test_a_model_passes_through_stormpy_unchanged():
    model = random_model(np.random.default_rng(2), 9, actions=3, grain=101)
    assert described(from_stormpy(to_stormpy(model))) == described(model)


def test_we_read_the_drn_that_storm_writes(tmp_path):
    model = random_model(np.random.default_rng(2), 9, actions=3, grain=64)
    stormpy.io.export_to_drn(to_stormpy(model), str(tmp_path / "model.drn"))
    assert described(load_model(tmp_path / "model.drn")) == described(model)


@pytest.mark.parametrize("probability", ["0.5", "[0.4,0.6]"])
def test_any_other_program_is_built_by_storm(probability, tmp_path):
    file = tmp_path / "counter.prism"
    file.write_text(COUNTER.replace("PROBABILITY", probability))
    checked = check(file, 'Pmax=? [ F<=N "goal" ]', constants={"N": 3})
    assert checked.results[0].lower[checked.model.initial] == pytest.approx([1 / 8])
    with pytest.raises(InputError, match="give --const N=VALUE"):
        load_model(file)


def test_a_program_may_be_gzipped_and_have_a_byte_order_mark(tmp_path):
    file = tmp_path / "counter.nm.gz"
    file.write_bytes(gzip.compress(COUNTER.replace("PROBABILITY", "0.5").encode("utf-8-sig")))
    assert load_model(file, {"N": 3}).n_states == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int N", "int N = 2", "defines the constant N itself"),
        ("mdp", "ctmc", "not a ctmc"),
        ("x<N", "x<", "line 5, column 14: unexpected"),
        ("x<N", "y<N", "line 5: y is not declared"),
        ("x<N", "x<=N", r"state \(x=3\), a command \[step\] takes a variable out of its range"),
        ("x : [0..N];", "x : [0..N]; cap : [0..5] init 9;", "cap starts at 9, outside"),
        ("int N;", "int N; const a = b; const b = a;", "in terms of itself"),
        ("0.5:(x'=x+1)", "0.49:(x'=x+1)", "sum to 0.99"),
        ("0.5:(x'=x+1)", "[0.6,0.7]:(x'=x+1)", "state 0, action step: lower bounds sum to 1.1"),
    ],
)
def test_a_faulty_program_is_refused(old, new, message, tmp_path):
    (tmp_path / "counter.prism").write_text(COUNTER.replace("PROBABILITY", "0.5").replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "counter.prism", {"N": 3})


@pytest.mark.parametrize("suffix", [".drn", ".prism"])
def test_storm_gets_a_copy_of_a_text_that_it_cannot_read(suffix, tmp_path):
    (file,) = convert(random_model(np.random.default_rng(0), 12, grain=7), tmp_path / f"model{suffix}")
    if suffix == ".drn":
        file.write_text(file.read_text().replace("@type: MDP", "@type: IMDP"))  # as PRISM writes it
    cross_check = check(file, 'Pmax=? [ F<=4 "goal" ]').cross_check
    refusal = "Storm checked a copy of the model, not model.drn: Type IMDPnot known."
    assert cross_check.agree and cross_check.remarks == ((refusal,) if suffix == ".drn" else ())


def test_ctrl_c_does_not_wait_for_storm(tmp_path):
    n = 300  # a million steps on this model take Storm many minutes
    (file,) = convert(build([[dict.fromkeys(range(n), (0, 1))]] * n, {"goal": [0]}), tmp_path / "model.umb")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a runner may ignore it
        "import sys; from npe2storm.cli.app import main; from npe2storm.engines.storm import StormEngine\n"
        "solve = StormEngine._check\n"
        "StormEngine._check = lambda *a: (print('solving', flush=True), solve(*a))[1]\n"
        "main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", code, "check", file, 'P=? [ F<=1000000 "goal" ]', "--engine", "storm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "solving\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_a_crash_of_storm_leaves_one_query_unchecked(monkeypatch):
    answer, crashes = storm.StormEngine._check, [signal.SIGSEGV]

    def crashing(self, *arguments):
        if crashes:
            self.storm._process.send_signal(crashes.pop())
        return answer(self, *arguments)

    monkeypatch.setattr(storm.StormEngine, "_check", crashing)
    checked = check(random_model(np.random.default_rng(0), 5), ['Pmax=? [ X "goal" ]', 'Pmin=? [ X "goal" ]'])
    (remark,) = checked.cross_check.remarks
    assert "Storm crashed" in remark and checked.cross_check.agree is None
    assert checked.cross_check.largest_disagreement < 1e-12


def test_a_total_that_storm_leaves_too_high_is_no_disagreement(monkeypatch):
    monkeypatch.setattr(storm, "_WORK", 0)
    walk = [[{s - 1: 0.5, s + 1: 0.5}, {s - 1: 0.4, s + 1: 0.6}] for s in range(1, 80)]
    checked = check(build([[{0: 1}], *walk, [{79: 1}]], {"end": [0]}), 'Tmin=? [ F "end" ]')
    assert checked.cross_check.agree is None and "from above" in checked.cross_check.remarks[0]
