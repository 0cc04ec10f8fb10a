"""Each block of the data, predicted from the others by the law that runs from a start follow.

Recorded runs seldom begin in the initial set, so what is tested is the chance of landing in each region in
one step, under the recorded action.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.special import ndtri

from npe2storm.arrays import Floats, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.pools import Pools, fit_pools
from npe2storm.validation.comparison import Validation, compare
from npe2storm.validation.held_out import BINS, RUN, blocks_of, by_prediction, next_labels

MOST_STEPS, DRAWS, REPLICAS = 4000, 48, 6  # for each block
NOTE = "There is no lattice, so only one-step predictions are tested, each under its recorded action."


def hold_out_steps(problem: Problem, data: Transitions, folds: int) -> Validation:
    rng, labels = np.random.default_rng(0), next_labels(problem)
    block, description = blocks_of(data, folds, rng)
    steps: dict[str, list[np.ndarray]] = defaultdict(list)
    for fold in track(range(folds), "Holding out blocks"):
        with located(problem.source, f"with one block of {folds} held out"):
            law = fit_pools(problem.domain, data.only(block != fold))
        rows = np.flatnonzero(block == fold)
        held = data.only(np.isin(np.arange(len(data)), rows[thinned(len(rows), MOST_STEPS)]))
        predicted = _predicted(law, problem, tuple(labels.values()), held, rng)
        for name, found in zip(labels, predicted):
            steps[name].append(found)
    trials = [trial for name, found in steps.items() for trial in by_prediction(name, np.concatenate(found))]
    faults = [] if data.stretch is None else fit_pools(problem.domain, data).law.faults(data)
    return Validation("held-out", description, compare(trials), (*faults, NOTE), bool(faults))


def _predicted(
    law: Pools, problem: Problem, labels: tuple[str, ...], held: Transitions, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each label, the prediction and the outcome of the steps that the law knows."""
    scene, confidence = problem.scene, problem.estimator.confidence
    if held.u is not None:  # a logged input need not equal any action's
        held = replace(held, actions=replace(held.actions, inputs=held.u), action=np.arange(len(held)))
        law = replace(law, data=replace(law.data, actions=held.actions))
    held = held.only(law.knows(held.x, held.action))

    def holding(y: Floats) -> Floats:
        points = y.reshape(-1, y.shape[-1])
        letters = scene.letters(labels, points, scene.inside(points)).reshape(y.shape[:-1])
        return np.array([letters >> bit & 1 for bit in range(len(labels))], float)

    def chances(law: Pools, luck: Floats) -> Floats:
        return holding(law.step(held.x, held.action, luck)[0]).mean(2)

    # Steps are grouped by other draws than those that predict, or each group would regress to the mean.
    grouping, luck = rng.random((2, len(held), DRAWS))
    groups = np.searchsorted(BINS[1:-1], chances(law, grouping), side="right")
    replicas = np.array([chances(each, luck) for each in (law, *islice(law.replicas(), REPLICAS))])
    unseen, found = ndtri((1 - confidence) / 4) ** 2 / len(law.data), []
    for group, own, outcome in zip(groups, replicas.swapaxes(0, 1), holding(held.y)):
        means = np.array([np.bincount(group, each) / np.bincount(group).clip(1) for each in own])
        variance = ((means[1:] - means[0]) ** 2).mean(0) + means[0] * (1 - means[0]) / len(law.data)
        margin = unseen + np.sqrt(unseen * len(law.data) * variance)
        steps = np.zeros(len(held), RUN)
        steps["estimate"], steps["surely"], steps["possibly"] = means[0, group], outcome, outcome
        steps["lower"], steps["upper"] = ((means[0] + sign * margin)[group].clip(0, 1) for sign in (-1, 1))
        found.append(steps)
    return found
