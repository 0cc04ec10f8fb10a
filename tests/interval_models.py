"""Small interval models, and slow, obvious ways to solve them."""

from fractions import Fraction
from itertools import permutations, product

import numpy as np
from scipy.optimize import linprog

from npe2storm.engines.native.unbounded import enclose
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.evaluate import AbstractionEvaluator
from npe2storm.pctl.task import Task

DIRECTIONS = list(product((False, True), repeat=2))


def build(states, labels=None, **fields):
    """`states[s][a]` maps each target to a probability or an interval; `labels` lists states."""
    rows = [sorted(row.items()) for actions in states for row in actions]
    bounds = np.array([np.broadcast_to(p, 2) for row in rows for _, p in row], float).reshape(-1, 2)
    defaults = {
        "state_start": np.cumsum([0, *map(len, states)]),
        "row_start": np.cumsum([0, *map(len, rows)]),
        "target": np.array([target for row in rows for target, _ in row]),
        "lower": bounds[:, 0],
        "upper": bounds[:, 1],
        "labels": {name: np.isin(np.arange(len(states)), on) for name, on in (labels or {}).items()},
        "initial": np.array([0]),
        "action_names": tuple(f"a{a}" for a in range(max(map(len, states)))),
        "action": np.array([a for actions in states for a in range(len(actions))], int),
    }
    return IntervalMDP(**defaults | fields)


def random_model(rng, n, actions=2, successors=3, grain=8, tiny=0.0, points=False):
    """Bounds in steps of 1/grain, so zeros, ties and end components abound. `points` closes them. With
    `tiny`, many rows also
    have exits of about that size. The last two states absorb; the last is the goal."""
    states = []
    for _ in range(n - 2):
        rows = []
        for _ in range(rng.integers(1, actions + 1)):
            among = n - 2 if tiny and rng.random() < 0.9 else n
            targets = rng.choice(among, min(among, rng.integers(1, successors + 1)), replace=False)
            p = rng.multinomial(grain, rng.dirichlet(np.ones(len(targets))))
            down, up = rng.choice([0, 0, 1, 2, grain], (2, len(targets)))
            bounds = zip((p - down).clip(0) / grain, (p + up).clip(0, grain) / grain)
            row = dict(zip(targets.tolist(), zip(p / grain, p / grain) if points else bounds))
            if among < n and rng.random() < 0.7:
                for exit in (n - 2, n - 1):
                    row[exit] = tuple(np.sort(rng.integers(0, 4, 2)) * tiny)
                low, high = row[targets[p.argmax()]]
                row[targets[p.argmax()]] = (max(0, low - 6 * tiny), high)
                if points:
                    row = {target: (high, high) for target, (_, high) in row.items()}
                    row[targets[p.argmax()]] = low - row[n - 2][0] - row[n - 1][0]
            rows.append(row)
        states.append(rows)
    labels = {"goal": [n - 1], "safe": [s for s in range(n) if rng.random() < 0.9], "odd": range(1, n, 2)}
    return build([*states, [{n - 2: 1}], [{n - 1: 1}]], labels)


def until(model, first, last, directions, stay="safe", goal="goal", **fields):
    everywhere = np.ones(model.n_states, bool)
    return Task(model.labels.get(stay, everywhere), model.labels[goal], first, last, *directions, **fields)


def keep_only(method, monkeypatch):
    """Of the three methods for cyclic parts."""
    monkeypatch.setattr(enclose, "_LAST_RESORT_VISITS", 0)
    if method != "sweeps":
        monkeypatch.setattr(enclose, "_SWEEPS", 0)
        monkeypatch.setattr(enclose, "_VISITS", 0)
    for module, name in (("strategy", "improve_strategies"), ("exact", "solve_exactly")):
        if name != method:
            monkeypatch.setattr(f"npe2storm.engines.native.unbounded.{module}.{name}", lambda _: ())


def rows_of(model, state):
    for row in range(model.state_start[state], model.state_start[state + 1]):
        span = slice(model.row_start[row], model.row_start[row + 1])
        yield model.target[span], model.lower[span], model.upper[span]


def described(model):
    """Everything that a file must keep, as plain values. A transition of [0, 0] is as good as none."""
    rows = [row for state in range(model.n_states) for row in rows_of(model, state)]
    return {
        "rows": [[entry for entry in zip(*(a.tolist() for a in row)) if entry[2]] for row in rows],
        "actions": [(s, model.action_names[a]) for s, a in zip(model.state_of_row.tolist(), model.action)],
        "labels": {name: np.flatnonzero(states).tolist() for name, states in model.labels.items()},
        "initial": model.initial.tolist(),
        "kind": (model.is_chain, model.is_ordinary),
    }


def by_linear_program(lower, upper, values, maximise):
    sign = -1 if maximise else 1
    return sign * linprog(sign * values, A_eq=[np.ones(len(lower))], b_eq=[1], bounds=np.c_[lower, upper]).fun


def by_sorting(lower, upper, values, maximise):
    order = np.argsort(-values if maximise else values)
    given = np.minimum(np.cumsum((upper - lower)[order]), 1 - lower.sum())
    return lower @ values + np.diff(given, prepend=0) @ values[order]


def bounded_values(model, task, extreme=by_sorting, policy=None, values=None):
    """With a policy, its own value. With `values`, those stand at the task's last step."""
    values = task.goal.astype(float) if values is None else values
    for step in reversed(range(task.last)):
        later, values = values, np.zeros(model.n_states)
        for state in range(model.n_states):
            if task.goal[state] and step >= task.first:
                values[state] = 1
            elif task.stay[state]:
                rows = rows_of(model, state)
                options = [extreme(lo, up, later[to], task.maximise_intervals) for to, lo, up in rows]
                best = max(options) if task.maximise_policy else min(options)
                values[state] = best if policy is None else options[policy[step, state]]
    return values


def corners(targets, lower, upper):
    """Exactly. A bound of up to 15 decimal places means that decimal, not the nearest float."""
    lower, upper = (
        [Fraction(str(x) if round(x, 15) == x else x) for x in b.tolist()] for b in (lower, upper)
    )
    if lower == upper:  # what such decimals miss of 1 is rounding, and no way out
        lower = upper = [p / sum(lower) for p in lower]
    found = set()
    for order in permutations(range(len(targets))):
        p = list(lower)
        for j in order:
            p[j] += min(upper[j] - p[j], 1 - sum(p))
        found.add(tuple((int(t), q) for t, q in zip(targets, p) if q))
    return found


def solved(rows, n):
    """Exactly, by Gaussian elimination. States not in `rows`, of a constant and a distribution, are 0."""
    matrix = [[Fraction(s == t) for t in range(n + 1)] for s in range(n)]
    for s, (constant, distribution) in rows.items():
        matrix[s][n] = constant
        for t, p in distribution:
            matrix[s][t] -= p
    for s in range(n):
        matrix[s] = [x / matrix[s][s] for x in matrix[s]]
        for other in range(n):
            if other != s and matrix[other][s]:
                matrix[other] = [x - matrix[other][s] * y for x, y in zip(matrix[other], matrix[s])]
    return [row[-1] for row in matrix]


def chain_values(chain, task):
    n, reaching = len(chain), set(np.flatnonzero(task.goal))
    for _ in range(n):
        reaching |= {s for s in range(n) if task.stay[s] and any(t in reaching for t, _ in chain[s])}
    return solved({s: (Fraction(1), ()) if task.goal[s] else (Fraction(), chain[s]) for s in reaching}, n)


def unbounded_values(model, task, policy=None):
    """Over every stationary policy, or the one given, and every choice of corner distributions."""
    options = [[corners(*row) for row in rows_of(model, state)] for state in range(model.n_states)]
    if policy is not None:
        options = [[rows[action]] for rows, action in zip(options, policy)]
    over_policies, over_corners = (
        np.max if d else np.min for d in (task.maximise_policy, task.maximise_intervals)
    )
    values = [
        over_corners([chain_values(chain, task) for chain in product(*rows)], axis=0)
        for rows in product(*options)
    ]
    return over_policies(values, axis=0)


def pair_solver(engine):
    return lambda worst, best: (engine.solve(worst.until), engine.solve(best.until))


def bound(formula, labels, maybe, solver):
    return AbstractionEvaluator(labels, maybe, solver).bounds(formula)
