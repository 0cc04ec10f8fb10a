"""Each block of the data, predicted from the others.

A log with one action shows whole runs, so the properties themselves are tested. Otherwise the data do
not follow the policy, and what is tested is the chance of landing in each region in one step.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import TRUE, Label, Probability, Until, labels_of
from npe2storm.problem import Problem
from npe2storm.runtime.progress import track
from npe2storm.validation.comparison import Trial, Validation, compare
from npe2storm.validation.paths import Solved, asking, solve_operators

BINS = np.array([0, 0.02, 0.1, 0.3, 0.7, 0.9, 0.98, 1])  # of the estimate
MOST_STARTS = 100_000  # per block
MOST_POOLED_ACTIONS, INPUT_CELLS = 6, 10
RUN = np.dtype(
    [(key, float) for key in ("lower", "upper", "estimate")] + [("surely", bool), ("possibly", bool)]
)


def hold_out(solved: Solved, folds: int, further: Sequence[Trial] = ()) -> Validation:
    """The `further` trials share the confidence level."""
    problem, data = solved.original, solved.result.data
    is_log = data.stretch is not None
    block = np.arange(len(data)) * folds // len(data)
    if not is_log:  # such a file may be sorted by action or by state
        np.random.default_rng(0).shuffle(block)
    whole_runs = is_log and len(data.actions) == 1 and not data.action.any()
    used = set().union(*map(labels_of, solved.operators.values()))
    targets = [name for name in (*problem.regions, "outside") if name in used]
    one_step = {
        f'next state in "{name}"': Probability(Until(TRUE, Label(name), 1, 1))
        for name in targets or ["outside"]
    }
    formulas = {name: entry.formula for name, entry in problem.properties.items()} if whole_runs else {}
    questions = asking(problem, formulas | one_step)

    runs: dict[str, list[np.ndarray]] = defaultdict(list)
    for fold in track(range(folds), "Holding out blocks"):
        for part, training, held in _parts(questions, data, block == fold):
            try:
                # As independent steps, so that no block gets another guarantee than the one under test.
                predictor = solve_operators(part, replace(training, stretch=None))
            except InputError as error:
                raise InputError(f"with one block of {folds} held out: {error}") from None
            for name in predictor.operators:
                runs[name].append(_runs(predictor, name, held))
    trials = [trial for name, found in runs.items() for trial in by_prediction(name, np.concatenate(found))]

    not_markov = solved.result.guarantee == NO_GUARANTEE
    notes = list(solved.result.notes) if not_markov else []
    if not whole_runs:
        reason = "were not recorded under the policy" if is_log else "are single steps"
        notes.append(
            f"The data {reason}, so only one-step predictions are tested, each under its recorded action."
        )
    blocks = "consecutive" if is_log else "random"
    description = (
        f"Each of {folds} {blocks} blocks of the {len(data):,} transitions is predicted from the others."
    )
    description += " Runs within a row do not overlap in time." * whole_runs
    return Validation("held-out", description, compare([*trials, *further]), tuple(notes), not_markov)


def _parts(
    problem: Problem, data: Transitions, held: Bools
) -> Iterator[tuple[Problem, Transitions, Transitions]]:
    """Problems of one action each, with the data to fit and the data to predict."""
    actions = data.actions
    if actions.pooled and np.mean(data.action < 0) > 0.5:
        problem, data = _with_inputs_as_state(problem, data)
        yield problem, data.only(~held), data.only(held)
        return
    counts = np.bincount(data.action[data.action >= 0], minlength=len(actions))
    for action in np.argsort(-counts, kind="stable")[: MOST_POOLED_ACTIONS if actions.pooled else None]:
        taken = data.action == action
        one = replace(actions, names=(actions.names[action],), inputs=actions.inputs[[action]])
        alone = replace(data, actions=one, action=np.where(taken, 0, -1))
        training = alone.only(~held & (taken | actions.pooled))
        if (held & taken).any() and (len(actions) == 1 or len(training) >= 20 * (data.x.shape[1] + 1)):
            yield replace(problem, actions=one), training, alone.only(held & taken)


def _with_inputs_as_state(problem: Problem, data: Transitions) -> tuple[Problem, Transitions]:
    """Continuous inputs equal no action's, so they become further axes on which the state stands still."""
    assert data.u is not None
    varying = np.ptp(data.u, axis=0) > 0
    u, names = data.u[:, varying], np.array(data.actions.input_names)[varying].tolist()
    axes = {
        name: {"range": (values.min(), values.max()), "cells": INPUT_CELLS, "edge": "clip"}
        for name, values in zip(names, u.T)
    }
    lifted = problem.changed(
        state=axes,
        data=dict.fromkeys(("file", "x", "x_next", "u")) | {"table": {}},  # `steps` takes their place
        inputs=dict.fromkeys(data.actions.input_names),
        properties=dict.fromkeys(problem.keys.properties),
    )
    steps = Transitions(np.c_[data.x, u], np.c_[data.y, u], Actions.named(), np.zeros(len(data), np.int32))
    return replace(lifted, properties=problem.properties), steps


def _runs(predictor: Solved, name: str, held: Transitions) -> np.ndarray:
    """The prediction and the outcome of the runs in `held` that share no step with another in their bin."""
    answer, path = predictor.result.answers[name], predictor.operators[name].path
    stretch = np.arange(len(held)) if held.stretch is None else held.stretch
    start = np.arange(len(held) - max((path.last or 1) - 1, 0))[:MOST_STARTS]
    cell = predictor.result.space.grid.cell_of(held.x[start])
    runs = np.zeros(len(start), RUN)
    for key in ("lower", "upper", "estimate"):
        runs[key] = getattr(answer, key).flat[cell]
    runs["surely"], runs["possibly"], took = predictor.judge.follow(
        path, held.x[start], partial(_recorded, held.y, stretch)
    )
    informative = (took > 0) & (runs["upper"] - runs["lower"] < 1)
    free_from, kept = [0] * len(BINS), []
    for first, group, steps in zip(*(column[informative].tolist() for column in (start, _bin(runs), took))):
        if first >= free_from[group]:
            free_from[group] = first + steps
            kept.append(first)
    return runs[kept]


def _recorded(y: Floats, stretch: Ints, step: int, start: Ints, _: Floats) -> Floats:
    sample = np.minimum(start + step, len(y) - 1)
    return np.where(
        ((sample == start + step) & (stretch[sample] == stretch[start]))[:, None], y[sample], np.nan
    )


def _bin(runs: np.ndarray) -> Ints:
    return np.searchsorted(BINS[1:-1], runs["estimate"], side="right")


def by_prediction(name: str, runs: np.ndarray) -> Iterator[Trial]:
    for group in np.unique(bins := _bin(runs)):
        chosen = runs[bins == group]
        yield Trial(
            name, f"{BINS[group]:g} to {BINS[group + 1]:g}", *(chosen[key] for key in RUN.names or ())
        )
