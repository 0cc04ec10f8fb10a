"""A model of the variables that matter, and cells that the product chooses."""

import numpy as np
import polars as pl
import pytest

from npe2storm import InputError, check, export, load_problem, load_transitions, make_problem, run
from npe2storm.abstraction.assembly import assemble
from npe2storm.abstraction.layers import Allowed
from npe2storm.laws.learned.system_law import fit_system
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.lattice.resolution import default_cells
from npe2storm.routes.samples import gather
from npe2storm.routes.start.reduction import NotReducible, reduce
from npe2storm.solvers.forward.pools import fit_pools

NAMES = ["a", "b", "c", "d", "e"]


def leaning(x, u, rng):
    """The others stay near the middle, and the second pushes the first."""
    y = 0.6 * x + rng.normal(0, 0.05, x.shape)
    y[:, 0] = 0.5 * x[:, 0] + 0.2 * x[:, 1] + rng.normal(0, 0.15, len(x))
    return y


def five(simulator=leaning, steps=3, **tables):
    keys = {
        "state": {name: {"range": [-1, 1]} for name in NAMES},
        "initial": {name: [-0.5, 0.5] for name in NAMES} | {"a": [-0.1, 0.1]},
        "regions": {"safe": "abs(a) <= 0.4"},
        "data": {"simulator": simulator, "samples": 8000},
        "properties": {"p": f'P=? [ G<={steps} ("safe" & !"outside") ]'},
        "model": {"transitions": 0},
    }
    return make_problem(keys | tables)


def reduced(problem):
    return reduce(problem, fit_pools(problem.domain, load_transitions(problem)))


def test_the_checked_bounds_hold_at_the_corners_of_the_initial_set(tmp_path):
    problem, rng = five(), np.random.default_rng(0)
    result = run(problem, tmp_path, data=load_transitions(problem))
    answer = result.answers["p"]
    assert not result.on_lattice and result.reduced.problem.names == ("a",)
    assert result.cross_check.agree is not False and "only a, and holds" in " ".join(result.notes)
    for corner in ([0.1, 0.5, 0, 0, 0], [0, 0, 0, 0, 0]):
        x, safe = np.tile(corner, (20_000, 1)), True
        for _ in range(3):
            x = leaning(x, None, rng)
            safe &= np.abs(x[:, 0]) <= 0.4
        assert 0.35 < answer.imdp_lower.item() < safe.mean() < answer.imdp_upper.item()
    found = check(tmp_path / "model.umb", props=tmp_path / "prism.props", engine="native").results[0]
    assert found.lower[result.model.initial].min() == pytest.approx(answer.imdp_lower.item())
    assert pl.read_csv(tmp_path / "model.states.csv").columns[:3] == ["state", "a_lo", "a_hi"]


def test_the_box_holds_the_runs_and_the_model_leaks_for_what_it_does_not():
    reduction = reduced(five(steps=30))
    (pushes,) = reduction.problem.disturbances
    assert pushes.lo < -0.1 and 0.1 < pushes.hi < 0.13 and "holds from the initial set" in reduction.sentence
    assert pytest.approx(reduction.leak, rel=0.01) == 8 * 3 / 8000
    samples = gather(reduction.problem, None, reduction.data)
    layouts = (
        abstract(reduction.problem, samples, leak=leak)[1].layout(Allowed(0)) for leak in (0, reduction.leak)
    )
    plain, leaking = (
        check(assemble(each.build(None, None), ("idle",)), 'Pmaxmax=? [ X "unknown" ]', engine="native")
        .results[0]
        .upper[50]
        for each in layouts
    )
    assert leaking == pytest.approx(plain + reduction.leak)


def test_logged_inputs_need_equal_no_level():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (6000, 5)), rng.uniform(-0.1, 0.1, 6000)
    y = leaning(x, None, rng) + np.outer(u, [1, 0, 0, 0, 0])
    tables = {"inputs": {"push": {"values": [-0.05, 0.05]}}, "properties": {"p": 'Pmax=? [ X "safe" ]'}}
    data = reduced(five(data={"x": x, "x_next": y, "u": u}, **tables)).data
    slopes = np.linalg.lstsq(np.hstack(data.conditions), data.y)[0].ravel()
    assert len(data) == 6000 and slopes == pytest.approx([0.5, 1, 1], abs=0.1)


def test_a_variable_that_may_leave_its_range_is_kept():
    def restless(x, u, rng):
        return leaning(x, u, rng) + np.outer(rng.normal(0, 0.3, len(x)), [0, 0, 1, 0, 0])

    assert reduced(five(restless)).problem.names == ("a", "c")


def test_nothing_is_exported_where_the_coupling_does_not_allow_it(tmp_path):
    def stirring(x, u, rng):
        return leaning(x, u, rng) + np.outer(rng.normal(0, 0.2 + 0.2 * x[:, 2]), [1, 0, 0, 0, 0])

    with pytest.raises(NotReducible, match="change the noise of a"):
        reduced(five(stirring))
    wild = five(lambda x, u, rng: 0.8 * x + rng.normal(0, 0.3, x.shape))
    with pytest.raises(InputError, match="no model to export, since more than 3 variables matter"):
        export(wild, tmp_path / "model.drn")
    assert not list(tmp_path.iterdir())
    assert "Nothing was exported, since more than 3" in " ".join(run(wild).notes)


def test_the_building_in_seven_variables_is_exported_and_holds_nine_times_in_ten(tmp_path):
    export(load_problem("building_7d").changed(data={"samples": 20_000}), tmp_path / "building.umb")
    checked = check(tmp_path / "building.umb", props=tmp_path / "building.prism.props", engine="native")
    assert 0.9 < checked.results[0].lower[checked.model.initial].min() < 0.999


def test_cells_go_to_the_axis_whose_noise_is_fine():
    keys = {
        "state": {"x": {"range": [0, 1]}, "y": {"range": [0, 1]}},
        "data": {"simulator": lambda x, u, rng: x + rng.normal(0, [0.02, 0.2], x.shape), "samples": 2000},
    }
    problem = make_problem(keys)
    fine, coarse = default_cells(problem, fit_system(problem.domain, load_transitions(problem)))
    assert fine >= 8 * coarse and 1000 < fine * coarse < 2500


@pytest.mark.parametrize(
    ("threshold", "cells", "verdict"), [(0.5, 100, "holds"), (0.9, 400, "holds"), (0.936, 100, "undecided")]
)
def test_cells_are_refined_only_where_that_decides_a_threshold(threshold, cells, verdict):
    """From the start the chance is 0.936, and from its cell's lower side 0.885."""
    keys = {
        "state": {"x": {"range": [0, 2]}},
        "regions": {"high": "x >= 0.5"},
        "initial": {"x": [0.576, 0.577]},
        "data": {"simulator": lambda x, u, rng: x + rng.normal(0, 0.05, x.shape), "samples": 100_000},
        "properties": {"p": f'P>={threshold} [ X "high" ]'},
        "estimator": {"route": "lattice"},
        "model": {"landing": False},
    }
    result = run(make_problem(keys), engine="native")
    assert result.space.n_cells == cells and result.answers["p"].verdict[result.space.initial] == verdict


@pytest.mark.parametrize(
    ("rate", "is_reduced"),
    [(lambda x: 0.01, True), (lambda x: 0.08 * (np.abs(x[:, 2] - x[:, 3]) < 0.1), False)],
    ids=["even", "diagonal"],
)
def test_jumps_are_not_pooled_over_variables_that_decide_them(rate, is_reduced):
    def tripping(x, u, rng):
        return leaning(x, u, rng) + np.outer(rng.random(len(x)) < rate(x), [5, 0, 0, 0, 0])

    if is_reduced:
        assert reduced(five(tripping)).problem.names == ("a",)
    else:
        with pytest.raises(NotReducible, match="decide how often a jumps"):
            reduced(five(tripping))
