from dataclasses import replace

import numpy as np
import pytest
from interval_models import build, random_model

from npe2storm import InputError, Reward, check

# A counter from 0 to 3 that moves on with a chance of 1/4 to 1/2.
COUNTER = build(
    [*([{s: (0.5, 0.75), s + 1: (0.25, 0.5)}] for s in range(3)), [{3: 1}]],
    {"end": [3]},
    is_chain=True,
    variables={"x": np.array([0, 1, 2, 3]), "odd": np.array([False, True, False, True])},
    definitions={"N": "3", "left": "N - x", "done": "left = 0"},
    rewards={"time": Reward(np.ones(4), np.zeros(4)), "debt": Reward(-np.arange(4), np.zeros(4))},
)


def result_of(text, model=COUNTER):
    return check(model, text, engine="native").results[0]


@pytest.mark.parametrize(
    ("condition", "states"),
    [
        ("!x=0 & !odd", [2]),
        ("done | x/2 = 0.5", [1, 3]),
        ('"end" = odd', [0, 2, 3]),
        ("odd != (x>1)", [1, 2]),
        ("x=0 => x=1 => false", [0, 1, 2, 3]),
        ("left >= N-1", [0, 1]),
        ("(odd ? x : -x) < 0", [2]),
        ("x>0 ? 6/x = 3 : true", [0, 2]),
        ("mod(x-2, 3) = 2 | max(x, 1, 2) > 2", [1, 3]),
        ("floor(x/2) + ceil(x/2) = x & round(x/2) = 1", [1, 2]),
        ("-x^2 = 4 | log(x+1, 2) = 1 | func(pow, x, 2) = 9", [1, 2, 3]),
        ("x - 1 - 1 = 1", [3]),
        (" + ".join(["x"] * 500) + " = 500", [1]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_conditions_on_variables(condition, states):
    assert np.flatnonzero(result_of(condition).holds).tolist() == states


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("P=? [ F<=N done ]", (1 / 64, 1 / 8)),
        ("P=? [ x<1 U<=1 (x=1) ]", (1 / 4, 1 / 2)),
        ("R=? [ F done ]", (6, 12)),
        ('R{"time"}max=? [ F "end" ]', (12, 12)),
        ("Tmin=? [ F x=1 ]", (2, 2)),
        ("R=? [ F false ]", (np.inf, np.inf)),
        ("R{2}=? [ I=1 ]", (-1 / 2, -1 / 4)),
        ('R{"debt"}=? [ C<=2 ]', (-1 / 2, -1 / 4)),
        ("P=? [ F<=1 R<=8 [ F done ] ]", (1 / 4, 1 / 2)),
        ("filter(max, R=? [ F done ], odd)", (4, 8)),
        ("filter(avg, Rmin=? [ F done ])", (3, 3)),
        ("filter(range, Rmin=? [ F done ], odd)", (0, 4)),
        ("filter(state, Rmin=? [ F done ], x=2)", (2, 2)),
        ("filter(count, P>0 [ X done ])", (2, 2)),
        ("Rmin=? [ F done {x>0}{max} ]", (4, 4)),
    ],
)
def test_queries_in_the_initial_state(text, bounds):
    result = result_of(text)
    assert (result.lower[0], result.upper[0]) == pytest.approx(bounds)


def test_filters_of_conditions():
    assert result_of("filter(forall, P>=1 [ F done ]) & !filter(exists, done, !odd)").holds.all()


@pytest.mark.parametrize(("initial", "count"), [("", 2), ("init true endinit", 4)])
def test_a_filter_sees_the_states_that_prism_has(initial, count, tmp_path):
    commands = "".join(f"[] s={s} -> (s'=1);\n" for s in range(3))
    (tmp_path / "m.pm").write_text(f"dtmc\nmodule m\ns:[0..3];\n{commands}endmodule\n{initial}")
    assert result_of("filter(count, true)", tmp_path / "m.pm").lower[0] == count


def test_a_file_goes_on_after_what_is_refused(tmp_path):
    refusals = {
        "S=? [ odd ]": "long-run",
        "R=? [ S ]": "long-run",
        "R=? [ C ]": "without an end",
        "R{2}=? [ F done ]": "at least 0",
        "P=? [ G F odd ]": "no finite part",
        'P=? [ F^{rew{"time"}<=3} done ]': "not by a reward",
        "P=? [ F<=T done ]": "give --const T=",
        "P=? [ F[4,2] done ]": "no step lies within",
        "P=? [ F done || F odd ]": "conditional",
        "P=? [ done ]": "needs one of X, F",
        "E [ F done ]": "CTL",
        "multi(Pmax=? [ F done ], R<=3 [ C ])": "multi-objective",
        "P=? [ F done ] / 2": "arithmetic",
        "filter(state, odd, x>0)": "exactly one state",
    }
    rest = 'const bool on = true; "soon": P>0 [ F<=K done ]; on & !"soon"; const K = N - 1;'
    (tmp_path / "p.props").write_text("\n".join(["const int T;", *refusals, rest]))
    checked = check(COUNTER, props=tmp_path / "p.props", engine="native")
    for result, (text, reason) in zip(checked.results, refusals.items()):
        assert result.text == text and reason in result.refused
    assert checked.results[-1].holds.tolist() == [True, False, False, False] and not checked.holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P=? [ F don ]", "column 9: .*did you mean 'done'"),
        ("P=? [ F end ]", 'double quotes, such as "end"'),
        ("P=? [ F x + odd > 1 ]", "a condition for a number"),
        ("P=? [ F<=x done ]", "does not depend on the state"),
        ('R{"tim"}=? [ F done ]', "did you mean 'time'"),
        ("R{3}=? [ F done ]", "only 2 rewards"),
    ],
)
def test_a_slip_is_bad_input(text, message):
    with pytest.raises(InputError, match=message):
        result_of(text)


@pytest.mark.parametrize("kind", ["ordinary", "intervals", "intervals from 0"])
@pytest.mark.parametrize("seed", range(3))
def test_storm_confirms_rewards_wherever_it_can(kind, seed):
    pytest.importorskip("stormpy")
    rng = np.random.default_rng(seed)
    model = random_model(rng, 10)
    if kind != "intervals from 0":
        weights = model.upper + 0.1
        p, spread = (
            weights / np.repeat(model.row_sums(weights), np.diff(model.row_start)),
            0.2 * (kind != "ordinary"),
        )
        model = replace(model, lower=p * (1 - spread), upper=np.minimum(p * (1 + spread), 1))
    model = replace(model, rewards={"r": Reward(rng.integers(1, 3, 10), rng.integers(2, size=model.n_rows))})
    for total, is_possible in (
        ("C<=5", True),
        ("I=3", kind == "ordinary"),
        ('F "odd"', kind != "intervals from 0"),
    ):
        cross_check = check(model, [f"Rmin=? [ {total} ]", f"Rmax=? [ {total} ]"]).cross_check
        assert cross_check.agree is (True if is_possible else None), cross_check
        assert bool(cross_check.remarks) != is_possible, cross_check
