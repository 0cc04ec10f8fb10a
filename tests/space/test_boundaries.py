"""Values that lie exactly on a line, against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from small_problems import answered, holds

from npe2storm import load_policy, make_problem, run
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.space.axis import axis_over
from npe2storm.space.whole_steps import with_values_found

LEVEL = {"level": {"range": [0, 1], "cells": 20}}


def stopping(lo, hi):
    return {"simulator": lambda x, u, rng: (x + rng.normal(0, 0.1, x.shape)).clip(lo, hi), "samples": 3000}


@pytest.mark.parametrize("edge", ["leave", "clip"])
@pytest.mark.parametrize(
    ("region", "start", "truth"),
    [
        ("level <= 0", 0.07, norm.cdf(-0.7)),
        ("level == 0", 0.07, norm.cdf(-0.7)),
        ([{"level": 0}], 0.07, norm.cdf(-0.7)),
        ("level > 0", 0.07, norm.cdf(0.7)),
        ("level < 0", 0.07, 0),
        ([{"level": [1, np.inf]}], 0.93, norm.cdf(-0.7)),
        ("100 * level >= 100", 0.93, norm.cdf(-0.7)),
        ("level > 1", 0.93, 0),
    ],
)
def test_a_level_that_stops_at_the_end_of_its_range(region, start, truth, edge):
    state = {"level": LEVEL["level"] | {"edge": edge}}
    holds(answered(state, stopping(0, 1), 'P=? [ X "a" ]', regions={"a": region})[1], start, truth, 0.27)


@pytest.mark.parametrize("method", ["adaptive", "empirical"])
@pytest.mark.parametrize(
    ("region", "truth"), [("level >= 0.8", 0.38), ("level > 0.8", 0), ("level < 0.8", 0.62)]
)
def test_a_level_that_stops_on_a_line_within_its_range(region, truth, method):
    tables = {"regions": {"a": region}, "estimator": {"method": method}}
    _, answer = answered(LEVEL, stopping(0, 0.8), 'P=? [ X "a" ]', **tables)
    holds(answer, 0.77, truth, 0.3 if method == "adaptive" else 1)


def test_a_start_on_the_edge_of_a_region_is_judged_by_the_comparison():
    for region, truth in (("level <= 0.5", 1), ("level < 0.5", 0), ("level == 0.5", 1)):
        result, answer = answered(
            LEVEL, stopping(-9, 9), '"a"', regions={"a": region}, initial={"level": 0.5}
        )
        holds(answer, 0.5, truth, 0)
        assert answer.lower[result.space.initial].tolist() == [truth]


def test_nothing_is_claimed_for_a_point_that_is_like_neither_cell_beside_it():
    regions = {"low": [{"level": [0, 0.5]}], "high": [{"level": [0.5, 1]}]}
    _, answer = answered(LEVEL, stopping(-9, 9), '"low" & "high"', regions=regions)
    assert answer.lower.shape == (20,)
    assert np.transpose(answer.at([0.49, 0.5, 0.51, 2])).tolist() == [[0, 0], [0, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(("cells", "step"), [(10, 1), (4, 1), (40, 1), (10, 0.1)])
def test_whole_steps_on_a_plain_range(cells, step):
    rng = np.random.default_rng(0)
    n = rng.integers(0, 11, 8000)
    after = (n + rng.choice([-1, 0, 1], 8000, p=[0.35, 0.3, 0.35])).clip(0, 10)
    state, data = {"n": {"range": [0, 10 * step], "cells": cells}}, {"x": n * step, "x_next": after * step}
    for comparison, truth in ((">", 0.35), (">=", 0.65), ("<", 0.35), ("<=", 0.65)):
        _, answer = answered(state, data, 'P=? [ X "a" ]', regions={"a": f"n {comparison} {5 * step}"})
        holds(answer, 5 * step, truth, 0.05 if cells >= 10 else 0.7)


COMPARISONS = st.tuples(st.sampled_from(["<", "<=", ">", ">=", "=="]), st.integers(0, 12))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(COMPARISONS, min_size=1, max_size=3), st.integers(1, 30), st.sampled_from([0, 1, 2]))
def test_every_value_that_occurs_has_the_labels_of_its_cell(comparisons, cells, step):
    """With a step of 0, the whole numbers are point masses among other values."""
    whole = np.tile(np.arange(0.0, 13, step or 1), 5)
    seen = (whole if step else np.r_[whole, np.random.default_rng(0).uniform(0, 12, 200)])[:, None]
    regions = {f"r{i}": f"n {relation} {edge}" for i, (relation, edge) in enumerate(comparisons)}
    problem = make_problem(
        {"state": {"n": {"range": [0, 12], "cells": cells}}, "regions": regions, "data": {"x": seen}}
    )
    space = problem.space(data=Transitions(seen, seen, Actions.named(), np.zeros(len(seen), int)))
    assert not space.maybe and (np.diff(space.grid.axes[0].borders) > 0).all()
    for name, region in problem.regions.items():
        assert np.array_equal(space.labels[name][space.state_of(seen)], region.contains(seen))


def test_steps_are_found_only_where_all_values_keep_to_them():
    rng, axis = np.random.default_rng(0), axis_over("x", 0, 4)
    sixths, free = np.round(rng.integers(0, 25, 500) / 6, 3), rng.uniform(0, 4, 500)
    assert with_values_found(axis, sixths, sixths).values == pytest.approx(np.arange(25) / 6)
    for x, y in ((free, sixths), (sixths, free), (free.round(3),) * 2, (sixths**2 / 4,) * 2):
        assert with_values_found(axis, x, y).values is None


def test_a_stored_policy_puts_a_value_on_a_line_in_the_same_cell(tmp_path):
    def step(x, u, rng):
        return (x + u + rng.normal(0, 0.05, x.shape)).clip(0, 1)

    keys = {
        "state": LEVEL,
        "actions": {"down": -0.1, "up": 0.1},
        "regions": {"empty": "level <= 0", "band": [{"level": [0.3, 0.5]}]},
        "data": {"simulator": step, "samples": 1000},
        "properties": {"p": 'Pmax=? [ !"empty" U<=3 "band" ]'},
    }
    result, points = (
        run(make_problem(keys), tmp_path, engine="native"),
        np.linspace(0, 1, 21)[:, None].round(2),
    )
    assert np.array_equal(load_policy(tmp_path).grid.cell_of(points), result.space.grid.cell_of(points))
    assert result.space.grid.cell_of(points[[0, 10]]).tolist() == [0, 10]
