import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from small_problems import WALK_CODE, WALK_FILE, autoregression, command, write_walk

from npe2storm.cli.app import main


def test_help_imports_nothing_heavy():
    code = "import sys, npe2storm.cli.app; print({'numpy', 'polars', 'pydantic', 'lark'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_run_with_its_report_does_not_import_matplotlib(tmp_path):
    code = "import sys, npe2storm; npe2storm.run(*sys.argv[1:], engine='native'); print(*sys.modules)"
    arguments = sys.executable, "-c", code, write_walk(tmp_path), tmp_path / "out"
    modules = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert (tmp_path / "out" / "report.html").exists() and "matplotlib" not in modules


def test_json_is_alone_on_standard_output_though_the_simulator_prints(tmp_path, capsys):
    code = "print('loading')\n" + WALK_CODE.replace("return", "print('step'); return")
    status, out, err = command(capsys, "run", write_walk(tmp_path, code=code), "--json", "--engine", "native")
    assert status == 0 and json.loads(out)["data"]["samples"] == 3000 and "step" in err


def test_a_rerun_without_a_policy_leaves_none_behind(tmp_path, capsys):
    out = tmp_path / "out"
    assert command(capsys, "run", write_walk(tmp_path), "-o", out, "--format", "umb")[0] == 0
    (out / "notes.txt").write_text("mine")
    before = {file.name for file in out.iterdir()}
    write_walk(tmp_path, WALK_FILE.replace("left = -0.1", "").replace("Pmax=?", "P>=0.5"))
    status, text, _ = command(capsys, "run", tmp_path, "-o", out)
    assert status == 1 and "of the 10 cells" in text
    changed = {name.split("-")[0] for name in before ^ {file.name for file in out.iterdir()}}
    assert changed == {"policy.csv", "model.drn", "model.prism", "fit"}


def test_bad_input_is_one_message_and_no_output(tmp_path, capsys):
    problem = write_walk(tmp_path, code="def step(x, u, rng):\n    raise ValueError('[bold]no')")
    status, out, err = command(capsys, "run", problem, "-o", tmp_path / "out")
    assert (status, out, err.count("\n")) == (2, "", 1) and "ValueError at line 2: [bold]no" in err
    assert not (tmp_path / "out").exists()


def test_a_log_that_is_not_markov_gets_an_observed_verdict(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    level = autoregression(0.8, autoregression(0.8, np.random.default_rng(0).normal(size=1000)))
    np.savetxt("log.csv", level, header="level", comments="")
    assert command(capsys, "init", "log.csv")[0] == 0
    text = (tmp_path / "log.toml").read_text().replace("'P=?", "'P>=0")
    (tmp_path / "log.toml").write_text(text.replace("\nlevel_", "\n# level_"))  # without what init added
    status, out, _ = command(capsys, "run", "log.toml", "--engine", "native")
    assert status == 0 and "Holds in all" in out and "not Markov" in out and "observed, 95%" in out
    status, out, _ = command(capsys, "validate", "log.toml", "--folds", 2)
    assert status == 0 and "guarantee observed" in " ".join(out.split())


def test_validate_fails_on_a_contradiction(tmp_path, capsys):
    code = WALK_CODE.replace("x + u", "x + u - 0.2 * (x.std() < 1e-9)")  # differs when run from one point
    status, out, _ = command(capsys, "validate", write_walk(tmp_path, code=code), "--json")
    assert status == 1 and json.loads(out)["contradicted"]


def test_init_lists_the_examples(capsys):
    status, out, _ = command(capsys, "init")
    assert status == 0 and "The stochastic bistable switch" in out


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_a_stuck_simulator_and_leaves_nothing(tmp_path, workers):
    code = (
        "import time\ndef step(x, u, rng):\n    open(__file__ + '.began', 'w').close()\n    time.sleep(600)"
    )
    arguments = ["run", write_walk(tmp_path, code=code), "-o", tmp_path / "out", f"--workers={workers}"]
    process = subprocess.Popen(
        [sys.executable, "-m", "npe2storm", *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        while not (tmp_path / "walk.py.began").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]  # the pipe also waits for the workers
    finally:
        process.kill()
    assert process.returncode == 130 and not (tmp_path / "out").exists()


def test_a_name_beyond_the_terminals_encoding_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["init", "bistable", "-o", str(tmp_path / "水")])
    assert rb"\u6c34" in terminal.buffer.getvalue()
