"""An upper bound on the gain of every policy, by information relaxation.

A chooser who knows all the noise in advance does at least as well as any policy. It is fined, at each step,
what that knowledge is worth by the learned values V: V(y) - E V. No policy pays a fine on average, so for
any V the mean of

    max over actions a_0, a_1, ...   of   V_0(x_0) + sum_t [ earned + E V_{t+1} - V_t(x_t) ]

is an upper bound, and the better V is, the tighter. The maximum is sought by a beam search, which may miss
it, so this is no proof. A step of which the law knows nothing gains all that remains.
"""

import numpy as np
from scipy.special import ndtri

from npe2storm.arrays import Floats
from npe2storm.pctl.automaton import START
from npe2storm.solvers.forward.extremes import climbed, spread_starts
from npe2storm.solvers.forward.learning import prospects
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.rollout import Model

BEAM, DRAWS = 6, 96  # the second for each E V
MOST_VALUES = 8_000_000  # of next states, in all
FEWEST_PATHS, MOST_PATHS = 30, 400
NEXT_STATES_AT_ONCE = 500_000


def bound_every_policy(
    model: Model, values: LearnedPolicy, best_start: Floats, risk: float, rng: np.random.Generator
) -> float:
    """Under the law as it was fitted; 1 where the search would cost too much."""
    horizon, per_step = model.objective.horizon, BEAM * len(model.law.data.actions) * DRAWS
    if not horizon or values.first or (paths := MOST_VALUES // (horizon * per_step)) < FEWEST_PATHS:
        return 1.0

    def prospect(x: Floats) -> Floats:
        return prospects(model, values.stage(0), 0, x, np.full(len(x), START), 1)

    starts, scene = best_start[None], model.scene
    if (scene.box[0] < scene.box[1]).any():
        starts = np.vstack([starts, climbed(scene, prospect, spread_starts(scene, 2000, rng), rng)[::50]])
    paths, at_once = min(paths, MOST_PATHS), max(NEXT_STATES_AT_ONCE // per_step, 1)
    counts = [min(at_once, paths - done) for done in range(0, paths, at_once)]
    found = np.concatenate([_searched(model, values, starts, count, rng) for count in counts])
    return min(float(found.mean() - ndtri(risk) * found.std(ddof=1) / np.sqrt(paths)), 1)


def _searched(
    model: Model, values: LearnedPolicy, starts: Floats, paths: int, rng: np.random.Generator
) -> Floats:
    """The greatest total that was found for each path of the noise."""
    law, scene, objective, actions = model.law, model.scene, model.objective, len(model.law.data.actions)
    best = np.full(paths, -np.inf)
    path, x = np.arange(paths).repeat(len(starts)), np.tile(starts, (paths, 1))
    memory = np.full(len(x), START)
    total = prospects(model, values.stage(0), 0, x, memory, 1)
    for step in range((objective.horizon or 0) + 1):
        inside = scene.inside(x)
        memory, _, decided = objective.read(step, x, scene.letters(objective.labels, x, inside), memory)
        np.maximum.at(best, path[decided | ~inside], total[decided | ~inside])
        going = np.flatnonzero(inside & ~decided)
        going = going[np.lexsort((-total[going], path[going]))]
        going = going[np.arange(len(going)) - np.searchsorted(path[going], path[going]) < BEAM]
        if not len(going):
            break
        total[going] -= objective.remaining(step) * values.stage(step).values(x[going], memory[going])
        branches = going.repeat(actions)
        path, x, memory, total = path[branches], x[branches], memory[branches], total[branches]
        action = np.tile(np.arange(actions), len(going))
        y = law.step(x, action, rng.random((paths, DRAWS + 1))[path])[0]
        drawn = y[:, 1:].reshape(-1, x.shape[1])
        ahead = prospects(model, values.stage(step + 1), step + 1, drawn, memory.repeat(DRAWS), 1)
        known = law.knows(x, action)
        total += objective.earned(x, action)
        total += np.where(known, ahead.reshape(len(x), DRAWS).mean(1), objective.remaining(step + 1))
        np.maximum.at(best, path[~known], total[~known])
        path, x, memory, total = path[known], y[known, 0], memory[known], total[known]
    return best
