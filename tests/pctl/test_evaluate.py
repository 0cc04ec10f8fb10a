from itertools import product

import numpy as np
import pytest
from interval_models import bound, build, pair_solver, random_model

from npe2storm import InputError, check
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.pctl.parser import parse

# From state 0, the goal is reached with a chance in [0.3, 0.6] or in [0.1, 0.8].
CHOICE = build(
    [[{1: (0.3, 0.6), 2: (0.4, 0.7)}, {1: (0.1, 0.8), 2: (0.2, 0.9)}], [{1: 1}], [{2: 1}]], {"goal": [1]}
)

# What each operator says of one path, given where its operands a and b hold.
MEANINGS = {
    'X "b"': lambda a, b: b[1],
    'F<=3 "b"': lambda a, b: any(b),
    'F[2,3] "b"': lambda a, b: any(b[2:]),
    'G<3 "a"': lambda a, b: all(a[:3]),
    'G[1,2] "a"': lambda a, b: all(a[1:3]),
    '"a" U<=3 "b"': lambda a, b: any(b[k] and all(a[:k]) for k in range(4)),
    '"a" U[2,3] "b"': lambda a, b: any(b[k] and all(a[:k]) for k in (2, 3)),
    '"a" W<=3 "b"': lambda a, b: all(a) or any(b[k] and all(a[:k]) for k in range(4)),
    '"a" R<=3 "b"': lambda a, b: all(b[k] or any(a[:k]) for k in range(4)),
    '"a" R[1,3] "b"': lambda a, b: all(b[k] or any(a[:k]) for k in range(1, 4)),
    '!(X "a" <=> "b")': lambda a, b: a[1] != b[1],
}


def result_of(model, text):
    return check(model, text, engine="native").results[0]


@pytest.mark.parametrize("path", MEANINGS)
def test_each_operator_matches_a_sum_over_paths(path):
    matrix = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    model = build([[dict(enumerate(row))] for row in matrix], {"a": [1, 3], "b": [2, 3]})
    expected = np.zeros(4)
    for run in map(np.array, product(range(4), repeat=4)):
        if MEANINGS[path](model.labels["a"][run], model.labels["b"][run]):
            expected[run[0]] += matrix[run[:-1], run[1:]].prod()
    result = result_of(model, f"P=? [ {path} ]")
    assert result.lower == pytest.approx(expected) and result.upper == pytest.approx(expected)


@pytest.mark.parametrize("window", ["<=1", ""])
@pytest.mark.parametrize(
    ("operator", "reach", "avoid"),
    [
        ("Pmax", (0.3, 0.8), (0.4, 0.9)),
        ("Pmin", (0.1, 0.6), (0.2, 0.7)),
        ("Pmaxmin", (0.3, 0.3), (0.4, 0.4)),
        ("Pmaxmax", (0.8, 0.8), (0.9, 0.9)),
        ("Pminmin", (0.1, 0.1), (0.2, 0.2)),
        ("Pminmax", (0.6, 0.6), (0.7, 0.7)),
    ],
)
def test_the_directions_of_a_query(operator, reach, avoid, window):
    for path, expected in ((f'F{window} "goal"', reach), (f'G{window} !"goal"', avoid)):
        result = result_of(CHOICE, f"{operator}=? [ {path} ]")
        assert (result.lower[0], result.upper[0]) == pytest.approx(expected)


def test_on_a_chain_the_direction_is_that_of_the_intervals():
    model = build([[{1: (0.3, 0.6), 2: (0.4, 0.7)}], [{1: 1}], [{2: 1}]], {"goal": [1]}, is_chain=True)
    for operator, expected in (("P", (0.3, 0.6)), ("Pmin", (0.3, 0.3)), ("Pmax", (0.6, 0.6))):
        result = result_of(model, f'{operator}=? [ X "goal" ]')
        assert (result.lower[0], result.upper[0]) == pytest.approx(expected)


@pytest.mark.parametrize("path", ['X "goal"', 'F "goal"'])
@pytest.mark.parametrize(
    ("holds", "fails"),
    [("P>=0.1", "P>0.1"), ("P<=0.8", "P<0.8"), ("Pmax>=0.3", "Pmax>=0.31"), ("Pmin<=0.6", "Pmin<=0.59")],
)
def test_thresholds_hold_for_all_intervals(holds, fails, path):
    assert [result_of(CHOICE, f"{test} [ {path} ]").holds[0] for test in (holds, fails)] == [True, False]


def test_thresholds_of_0_and_1_are_exact_beyond_floats():
    model = build([[{0: 0.5, 1: 0.5}], [{1: 1}]], {"goal": [1]})
    assert not result_of(model, 'P>=1 [ F<=2000 "goal" ]').holds[0]
    assert result_of(model, 'P>0 [ G<=2000 !"goal" ]').holds[0]
    assert result_of(model, 'P>=1 [ F "goal" ]').holds[0]


def test_a_nested_operator_acts_as_the_label_of_its_states():
    model = random_model(np.random.default_rng(4), 12)
    model.labels["inner"] = result_of(model, 'Pmax=? [ X "odd" ]').lower >= 0.4
    assert 0 < model.labels["inner"].sum() < 12
    nested, flat = (result_of(model, f"Pmin=? [ G<=3 {f} ]") for f in ('Pmax>=0.4 [ X "odd" ]', '"inner"'))
    assert np.array_equal(nested.lower, flat.lower) and np.array_equal(nested.upper, flat.upper)


def test_the_deepest_formula_allowed_is_evaluated():
    assert result_of(CHOICE, "P>0 [ X " * 100 + '"goal"' + " ]" * 100).holds.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [('P=? [ F "goal" ]', "write Pmax=?.* or Pmin=?"), ('Pmax=? [ F "gaol" ]', "did you mean 'goal'")],
)
def test_what_cannot_be_checked_on_the_model(text, message):
    with pytest.raises(InputError, match=message):
        result_of(CHOICE, text)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ('F<=5 "goal"', (0.5, 0.7)),
        ('G<=5 !"goal"', (0.3, 0.5)),
        ('X "goal" | !"goal"', (0.8, 1)),
        ('X P>=0.9 [ X "goal" ]', (0.5, 0.7)),
        ('X !P>=0.9 [ X "goal" ]', (0.3, 0.5)),
    ],
)
def test_in_an_abstraction_nothing_unknown_counts_in_favour(path, expected):
    model = build([[{1: 0.5, 2: 0.3, 3: 0.2}], [{1: 1}], [{2: 1}], [{3: 1}]], {"goal": [1], "unknown": [3]})
    bounds = bound(parse(f"P=? [ {path} ]"), model.labels, {}, pair_solver(NativeEngine(model)))
    assert (bounds.lower[0], bounds.upper[0]) == pytest.approx(expected)
