"""A search among policies that are affine in the state, on real episodes.

Value iteration on a fitted law needs runs that already succeed now and then, and loses its way over hundreds
of steps. Many tasks of balance and swing have a simple policy, which a few hundred episodes find.
"""

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.budget import Budget
from npe2storm.solvers.forward.network import Network
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.policy import LearnedPolicy, Senses, Stage
from npe2storm.solvers.forward.runs import LONGEST_RUN, follow

# Of a round's episodes: for the leaders, for changes of those, and for new ones.
RETRIED, VARIED, FRESH = 3, 5, 8
CHANGE = 0.3  # of a weight, whose own deviation is 1
TIME_WORTH = 0.2  # of the whole gain: where all runs gain alike, lasting longer or arriving sooner is better


def raced(budget: Budget, scene: Scene, objective: Objective, calls: int) -> LearnedPolicy:
    """After some steps have shown the states' spread."""
    seen, rng, end = budget.data.x, budget.rng, budget.left - calls
    centre, spread = seen.mean(0), np.where(seen.std(0) > 0, seen.std(0), 1)
    shape, longest = (len(centre) + 1, len(budget.actions)), objective.horizon or LONGEST_RUN
    weights, totals, counts = np.zeros((1, *shape)), np.zeros(1), np.zeros(1)

    def leaders() -> Ints:
        return np.argsort(-totals / (counts + 1), kind="stable")[:RETRIED]  # as if each had also failed once

    while (count := min(RETRIED + VARIED + FRESH, (budget.left - end) // longest)) > 0:
        varied = weights[rng.choice(leaders(), VARIED)] + CHANGE * rng.normal(size=(VARIED, *shape))
        new = np.r_[varied, rng.normal(size=(FRESH, *shape))]
        playing = rng.permutation(np.r_[leaders(), len(weights) + np.arange(len(new))])
        weights, totals, counts = (
            np.r_[weights, new],
            *(np.r_[each, np.zeros(len(new))] for each in (totals, counts)),
        )
        live, before = budget.begin(min(count, len(playing)), scene.starts), budget.left
        own = weights[playing := playing[: len(live.starts)]]

        def choose(step: int, runs: Ints, x: Floats, memory: Ints, own: Floats = own) -> Ints:
            return np.einsum("nd,nda->na", np.c_[(x - centre) / spread, np.ones(len(x))], own[runs]).argmax(1)

        (tally,) = follow(scene, [objective], live.starts, choose, live.step, longest, live.ended)
        # A run that failed did better the longer it held out, and one that succeeded the sooner it did.
        time = np.where(tally.sure < 1, tally.took / longest, 1 - tally.took / longest) * objective.is_chance
        totals[playing] += tally.sure + TIME_WORTH * time * (
            (tally.sure == 1) | bool(objective.if_never_decided)
        )
        counts[playing] += 1
        if budget.left == before:
            break
    network = Network(centre, spread, (weights[leaders()[0]].astype(np.float32),))
    return LearnedPolicy((Stage(Senses(np.zeros(len(centre)), np.zeros(0, int)), network),))
