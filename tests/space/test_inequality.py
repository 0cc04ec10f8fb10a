from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npe2storm.errors import InputError
from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.states import state_space

GRID = Grid((axis_over("x", -2, 2).divided(8), axis_over("y", -2, 2).divided(10)))
POINTS = np.random.default_rng(0).uniform(-3, 3, (20_000, 2))


def parse(text):
    return Inequality.parse(text, GRID.axes)


def assert_sound(region):
    space = state_space(GRID, {"a": region})
    state, inside = space.state_of(POINTS), region.contains(POINTS)
    surely = space.labels["a"][state]
    possibly = surely | space.labels[space.maybe.get("a", "a")][state]
    assert inside[surely].all() and possibly[inside].all()


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("(x - 1)**2 + 4 * y^2 <= 2", lambda x, y: (x - 1) ** 2 + 4 * y**2 <= 2),
        ("-x**2 - 1 - y > -3 / 2 / 0.5", lambda x, y: -(x**2) - 1 - y > -3),
        (
            "-1 < x * y <= 0.5 or not (x > 0) and y >= 1",
            lambda x, y: (x * y > -1) & (x * y <= 0.5) | (x <= 0) & (y >= 1),
        ),
        (
            "sin(pi * x) + cos(3 * y) > abs(x)**0.5",
            lambda x, y: np.sin(np.pi * x) + np.cos(3 * y) > abs(x) ** 0.5,
        ),
        ("max(x, y) / x < 2**-y | x**-3 > 1", lambda x, y: (np.maximum(x, y) / x < 2**-y) | (x**-3 > 1)),
        ("sqrt(x) < exp(y)", lambda x, y: (x >= 0) & (abs(x) ** 0.5 < np.exp(y))),
    ],
)
def test_points_and_cells_agree_with_numpy(text, truth):
    assert np.array_equal(parse(text).contains(POINTS), truth(*POINTS.T))
    assert_sound(parse(text))


def test_only_the_cells_that_a_circle_cuts_are_in_doubt():
    space = state_space(GRID, {"a": parse("x**2 + y**2 <= 1.7")})
    lo, hi = GRID.boxes
    nearest, farthest = (np.clip(0, lo, hi) ** 2).sum(1), np.maximum(lo**2, hi**2).sum(1)
    assert np.array_equal(space.labels["a"][:80], farthest <= 1.7)
    assert np.array_equal(space.labels["maybe_a"], np.r_[(nearest < 1.7) & (farthest > 1.7), False, False])


def test_a_bound_on_one_variable_asks_for_a_grid_line():
    region = parse("-0.3 <= x & y < x")
    assert (region.cuts(0), region.cuts(1)) == ([-0.3], [])


def test_the_mass_on_a_clipped_edge_counts():
    grid = Grid((axis_over("x", 0, 1, "clip").divided(2),))
    assert state_space(grid, {"a": Inequality.parse("x >= 1", grid.axes)}).labels["maybe_a"][:2].tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + z < 1", "'z' at column 5 is not a state variable"),
        ("sine(x) < 1", "did you mean 'sin'"),
        ("min(x) < 1", "takes 2 argument"),
        ("x + 1", "at its end"),
        ("x === 1", "column 5"),
        ("__import__('os') < 1", "is not a function"),
        ("x + " * 1000 + "x < 1", "limit of 2000"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_deep_nesting_needs_no_recursion():
    assert np.array_equal(parse("-" * 1990 + "x < 0").contains(POINTS), POINTS[:, 0] < 0)


terms = st.recursive(
    st.sampled_from(["x", "y", "0", "2", "0.5", "-3", "1e999"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
        | st.builds(
            "{}({})".format, st.sampled_from(["-", "abs", "sqrt", "log", "exp", "sin", "cos", "tanh"]), inner
        )
    ),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(terms, st.sampled_from(["<", "<=", ">", ">="]), terms)
def test_any_inequality_is_classified_soundly(left, relation, right):
    assert_sound(parse(f"{left} {relation} {right} + 0.123"))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"xy1.e()<>=&|!+-*/^, ", "and", "min", "²"]), max_size=8))
def test_any_text_is_parsed_or_refused_cleanly(tokens):
    with suppress(InputError):
        assert parse("".join(tokens)).contains(POINTS).dtype == bool
