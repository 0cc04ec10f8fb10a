"""Each block of the data, predicted from the others.

A log with one action shows whole runs, so the properties themselves are tested. Otherwise the data do
not follow the policy, and what is tested is the chance of landing in each region in one step.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.arrays import Bools, Ints
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import (
    TRUE,
    Label,
    Probability,
    Until,
    has_totals,
    horizon,
    labels_of,
)
from npe2storm.problem import Problem
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.runs import no_choice, replay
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
    problem, data = solved.original, replace(solved.result.data, lost=None)  # which cannot be compared
    is_log = data.stretch is not None
    block, description = blocks_of(data, folds, np.random.default_rng(0))
    whole_runs = is_log and len(data.actions) == 1 and not data.action.any() and data.w is None
    one_step = {
        name: Probability(Until(TRUE, Label(label), 1, 1)) for name, label in next_labels(problem).items()
    }
    formulas = {
        name: entry.formula
        for name, entry in problem.properties.items()
        if whole_runs and not has_totals(entry.formula)
    }
    # Predictions are needed in every cell, and none from the initial set.
    plain = problem.keys.model_copy(update={"rewards": {}})
    settings = problem.estimator.model_copy(update={"route": "lattice"})
    questions = asking(replace(problem, keys=plain, estimator=settings), formulas | one_step)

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
    asked = tuple(name for name in runs if name not in one_step) or tuple(runs)
    description += " Runs within a row do not overlap in time." * whole_runs
    return Validation("held-out", description, compare([*trials, *further]), tuple(notes), not_markov, asked)


def blocks_of(data: Transitions, folds: int, rng: np.random.Generator) -> tuple[Ints, str]:
    """Each transition's block, and a sentence on them."""
    block, kind = np.arange(len(data)) * folds // len(data), "consecutive"
    if data.stretch is None:  # such a file may be sorted by action or by state
        block, kind = rng.permutation(block), "random"
    return (
        block,
        f"Each of {folds} {kind} blocks of the {len(data):,} transitions is predicted from the others.",
    )


def next_labels(problem: Problem) -> dict[str, str]:
    """The labels on which single steps are tested, by the title of their test."""
    used = set().union(*map(labels_of, problem.formulas))
    labels = [name for name in (*problem.regions, "outside") if name in used] or ["outside"]
    return {f'next state in "{label}"': label for label in labels}


def _parts(
    problem: Problem, data: Transitions, held: Bools
) -> Iterator[tuple[Problem, Transitions, Transitions]]:
    """Problems of one action each, with the data to fit and the data to predict."""
    inputs_too = data.actions.pooled and bool(np.mean(data.action < 0) > 0.5)
    if inputs_too or data.w is not None:
        problem, data = _with_conditions_as_state(problem, data, inputs_too)
    actions = data.actions
    counts = np.bincount(data.action[data.action >= 0], minlength=len(actions))
    for action in np.argsort(-counts, kind="stable")[: MOST_POOLED_ACTIONS if actions.pooled else None]:
        taken = data.action == action
        one = replace(actions, names=(actions.names[action],), inputs=actions.inputs[[action]])
        alone = replace(data, actions=one, action=np.where(taken, 0, -1))
        training = alone.only(~held & (taken | actions.pooled))
        if (held & taken).any() and (len(actions) == 1 or len(training) >= 20 * (data.x.shape[1] + 1)):
            yield replace(problem, actions=one), training, alone.only(held & taken)


def _with_conditions_as_state(
    problem: Problem, data: Transitions, inputs_too: bool
) -> tuple[Problem, Transitions]:
    """Disturbances, and continuous inputs, which equal no action's, become further axes on which the state
    stands still. So each step is predicted under its own."""
    actions = data.actions
    columns = dict(zip(actions.input_names, data.u.T)) if inputs_too and data.u is not None else {}
    if data.w is not None:
        columns |= {each.name: values for each, values in zip(actions.disturbances, data.w.T)}
    varying = {name: values for name, values in columns.items() if np.ptp(values) > 0}
    axes = {
        name: {"range": (values.min(), values.max()), "cells": INPUT_CELLS, "edge": "clip"}
        for name, values in varying.items()
    }
    removed = {"inputs": columns, "disturbances": columns} | {
        table: getattr(problem.keys, table) for table in ("properties", "rewards")
    }
    lifted = problem.changed(
        state=axes,
        data=dict.fromkeys(("file", "x", "x_next", "u", "action"))
        | {"table": {}},  # `steps` takes their place
        policy=dict.fromkeys(("slack", "prefer")),
        **{table: dict.fromkeys(names) for table, names in removed.items()},
    )
    x, y = (np.column_stack([states, *varying.values()]) for states in (data.x, data.y))
    steps = Transitions(x, y, replace(actions, disturbances=()), data.action, data.u)
    if inputs_too:
        steps = Transitions(x, y, Actions.named(), np.zeros(len(data), np.int32))
    return replace(lifted, properties=problem.properties, estimator=problem.estimator), steps


def _runs(predictor: Solved, name: str, held: Transitions) -> np.ndarray:
    """The prediction and the outcome of the runs in `held` that share no step with another in their bin."""
    answer, formula = predictor.result.answers[name], predictor.operators[name]
    stretch = np.arange(len(held)) if held.stretch is None else held.stretch
    start = np.arange(len(held) - max((horizon(formula) or 1) - 1, 0))[:MOST_STARTS]
    cell = predictor.result.space.grid.cell_of(held.x[start])
    runs = np.zeros(len(start), RUN)
    for key in ("lower", "upper", "estimate"):
        runs[key] = getattr(answer, key).flat[cell]
    runs["surely"], runs["possibly"], took = predictor.judge.follow(
        formula, held.x[start], no_choice, replay(held.y, stretch, start)
    )
    informative = (took > 0) & (runs["upper"] - runs["lower"] < 1)
    free_from, kept = [0] * len(BINS), []
    for first, group, steps in zip(*(column[informative].tolist() for column in (start, _bin(runs), took))):
        if first >= free_from[group]:
            free_from[group] = first + steps
            kept.append(first)
    return runs[kept]


def _bin(runs: np.ndarray) -> Ints:
    return np.searchsorted(BINS[1:-1], runs["estimate"], side="right")


def by_prediction(name: str, runs: np.ndarray) -> Iterator[Trial]:
    for group in np.unique(bins := _bin(runs)):
        chosen = runs[bins == group]
        yield Trial(
            name, f"{BINS[group]:g} to {BINS[group + 1]:g}", *(chosen[key] for key in RUN.names or ())
        )
