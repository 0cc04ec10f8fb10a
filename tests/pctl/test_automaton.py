from itertools import combinations, product

import numpy as np
import pytest
from interval_models import build, random_model

from npe2storm import check
from npe2storm.errors import Unsupported
from npe2storm.pctl.automaton import START, Progression
from npe2storm.pctl.parser import parse
from npe2storm.pctl.syntax import And, Constant, Iff, Label, Not, Or, Until, is_temporal


def path(text):
    return parse(f"P=? [ {text} ]").path


def automaton_of(text):
    progression = Progression(path(text))
    positions = range(len(progression.atoms))
    return progression.automaton(
        [frozenset(c) for k in range(len(positions) + 1) for c in combinations(positions, k)]
    )


def holds(formula, run, loop):
    """At each step of a run that goes back to step `loop` after its last. The run is a list of sets."""
    n = len(run)
    match formula:
        case Constant(value):
            return [value] * n
        case Label(name):
            return [name in labels for labels in run]
        case Not(operand):
            return [not value for value in holds(operand, run, loop)]
        case And(parts) | Or(parts) | Iff(parts):
            combine = {And: all, Or: any, Iff: lambda pair: pair[0] == pair[1]}[type(formula)]
            return [combine(values) for values in zip(*(holds(part, run, loop) for part in parts))]
    stay, goal = holds(formula.stay, run, loop), holds(formula.goal, run, loop)
    last, result = formula.first + n if formula.last is None else formula.last, []
    for start in range(n):
        steps = [k if k < n else loop + (k - loop) % (n - loop) for k in range(start, start + last + 1)]
        met = any(goal[steps[k]] and all(stay[s] for s in steps[:k]) for k in range(formula.first, last + 1))
        result.append(met != formula.negated)
    return result


def random_formula(rng, depth):
    kind = rng.choice(["atom", "not", "and", "or", "iff", "until"], p=[0.1, 0.1, 0.15, 0.15, 0.05, 0.45])
    if not depth or kind == "atom":
        return [Label("a"), Label("b"), Not(Label("c")), Constant(True)][rng.integers(4)]
    parts = random_formula(rng, depth - 1), random_formula(rng, depth - 1)
    if kind == "until":
        first = int(rng.choice([0, 0, 0, 1, 2]))
        return Until(
            *parts, first, None if rng.random() < 0.3 else first + int(rng.integers(4)), rng.random() < 0.4
        )
    return Not(parts[0]) if kind == "not" else {"and": And, "or": Or, "iff": Iff}[kind](parts)


@pytest.mark.parametrize("seed", range(4))
def test_an_automaton_decides_a_run_as_its_formula_does(seed):
    rng, verdicts = np.random.default_rng(seed), []
    steps = [set(labels) for k in range(4) for labels in combinations("abc", k)]
    for formula in (random_formula(rng, 3) for _ in range(60)):
        try:
            progression = Progression(formula)
        except Unsupported:
            continue
        truths = [holds(atom, steps, 0) for atom in progression.atoms]
        automaton = progression.automaton(
            [frozenset(np.flatnonzero([t[i] for t in truths]).tolist()) for i in range(8)]
        )
        remainders = [parse(f"P=? [ F<=0 ({name}) ]").path.goal for name in automaton.names[:5]]
        for _ in range(10):
            letters, loop, state = rng.integers(8, size=6).tolist(), int(rng.integers(6)), START
            run = [steps[letter] for letter in letters]
            verdicts.append(holds(formula, run, loop)[0])
            if (second := automaton.moves[START, letters[0]]) < 5:  # its name says what remains
                assert holds(remainders[second], run, loop)[1] == verdicts[-1]
            for letter in letters + letters[loop:] * 40:
                state = automaton.moves[state, letter]
            assert (state == automaton.accepting) == (verdicts[-1] != progression.complement)
    assert len(verdicts) > 300 and 0.2 < np.mean(verdicts) < 0.8


def test_states_are_named_by_what_remains():
    assert set(automaton_of('(F<=1 "a") & (G<=2 "b")').names) == {
        '(F<=1 "a") & (G<=2 "b")', '"a" & (G<=1 "b")', 'G<=1 "b"', '"b"', "true", "false",
    }  # fmt: skip
    assert automaton_of('F ("a" & (!"b" U "c"))').names[3] == '(!"b" U "c") | (F ("a" & (!"b" U "c")))'
    assert automaton_of('G (!"a" | (X "b"))').names[0] == 'G (!"a" | (X "b"))'


def test_only_the_nearest_deadline_is_remembered():
    assert len(automaton_of('G ("ask" => (F<=30 "answer"))').names) < 40


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('G F "a"', "no finite part"),
        ('(F "a") & (G "b")', "no finite part"),
        ('F ("a" & (F=20 "b"))', "limited to 5,000 states"),
    ],
)
def test_what_has_no_automaton_is_refused(text, reason):
    with pytest.raises(Unsupported, match=reason):
        automaton_of(text)


@pytest.mark.parametrize("text", ['(F<=3 "a") & (G<=2 "b")', 'X X "a"', '!("a" U<=2 (X "b")) | "a"'])
def test_a_path_formula_matches_a_sum_over_paths(text):
    matrix = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    model = build([[dict(enumerate(row))] for row in matrix], {"a": [1, 3], "b": [2, 3]})
    labels, expected, formula = [set(), {"a"}, {"b"}, {"a", "b"}], np.zeros(4), path(text)
    for run in map(np.array, product(range(4), repeat=4)):
        expected[run[0]] += holds(formula, [labels[s] for s in run], 3)[0] * matrix[run[:-1], run[1:]].prod()
    checked = check(model, f"P=? [ {text} ]")
    assert is_temporal(formula) and checked.cross_check.agree is not False
    assert checked.results[0].lower == pytest.approx(expected) == checked.results[0].upper


@pytest.mark.parametrize("operator", ["Pmax", "Pmin", "Pmaxmin", "Pminmax"])
@pytest.mark.parametrize("text", ['"safe" U "goal"', 'G !"goal"', '"safe" U[2,5] "odd"'])
def test_the_product_agrees_with_a_plain_operator(operator, text):
    model = random_model(np.random.default_rng(1), 12, actions=3)
    plain, paired = check(
        model, [f"{operator}=? [ {form} ]" for form in (text, f"({text}) & ({text})")]
    ).results
    assert paired.lower == pytest.approx(plain.lower, abs=1e-9) and paired.upper == pytest.approx(
        plain.upper, abs=1e-9
    )


def test_a_policy_remembers_how_far_it_has_come():
    """From the hall, first to the shelf and then to the door."""
    states = [[{1: 1}, {2: 1}], [{0: (0.8, 0.9), 3: (0.1, 0.2)}], [{2: 1}], [{3: 1}]]
    text = '[ F ("shelf" & (F "door")) ]'
    checked = check(build(states, {"shelf": [1], "door": [2]}), f"Pmax=? {text}", policies=True)
    (result,) = checked.results
    memory, actions = 0, []
    for state in (0, 1, 0):
        memory = result.memory.after[memory, state]
        actions.append(result.policy[memory, state])
    assert actions == [0, 0, 1] and '(F "door")' in result.memory.names[memory]
    replayed = check(checked.chain(), f"P=? {text}")
    assert replayed.results[0].lower[replayed.model.initial] == pytest.approx(0.8) == result.lower[0]
