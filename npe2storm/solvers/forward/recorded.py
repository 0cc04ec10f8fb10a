"""Runs that were recorded, followed as they went."""

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.history import History
from npe2storm.data.transitions import Transitions
from npe2storm.solvers.forward.counting import Count
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.runs import Recorder, Tally, follow, replay


def count_recorded(
    data: Transitions,
    history: History,
    first: Ints,
    scene: Scene,
    objective: Objective,
    at_random: bool = False,
) -> tuple[Count, bool]:
    """From these rows of the history. A run that breaks off counts both ways, unless that is `at_random`.
    Also says whether any was then made up for by the others."""
    following = np.where(history.joined[:, None], np.roll(history.state, -1, 0), np.nan)
    taken = np.full((len(history), 1 + data.actions.inputs.shape[1]), np.nan)
    taken[history.sampled] = np.c_[
        data.action, data.actions.inputs[data.action] if data.u is None else data.u
    ]
    if len(data.actions) == 1 and data.u is None:
        taken[:] = np.r_[0, data.actions.inputs[0]]
    starts = history.state[first]
    recorder = Recorder(starts, replay(following, np.zeros(len(history), int), first))

    def choose(step: int, runs: Ints, x: Floats, memory: Ints) -> Floats:
        return taken[first[runs] + step]

    (tally,) = follow(scene, [objective], starts, choose, recorder, len(history))
    weights = _kaplan_meier(tally) if at_random and tally.lost.any() else None
    return Count.of(tally, recorder, weights), weights is not None


def _kaplan_meier(tally: Tally) -> Floats:
    """A run that breaks off hands its weight to those that were undecided then and went on."""
    weights = np.ones(len(tally.took))
    for step in np.unique(tally.took[tally.lost]):
        own, heirs = tally.lost & (tally.took == step), tally.took > step
        if heirs.any():
            weights[heirs] *= 1 + weights[own].sum() / weights[heirs].sum()
            weights[own] = 0
    return weights
