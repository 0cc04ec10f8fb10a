"""Models of the kinds on which unbounded queries are asked. Each has a label "goal" and a "fail"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.formats.common import assemble
from npe2storm.imdp import IntervalMDP

Action = Sequence[tuple[Ints, Floats | float]]  # for each outcome: every state's successor, and the chance


def acyclic(states: int) -> IntervalMDP:
    """Two actions, each with three random successors among the next thousand states."""
    rng, here = np.random.default_rng(0), np.arange(states)
    actions = [
        [
            (np.minimum(here + rng.integers(1, 1000, states), states - 1), p)
            for p in rng.dirichlet([2] * 3, states).T
        ]
        for _ in range(2)
    ]
    ends = here >= states - 1000
    return _model(actions, ends & (here % 2 == 0), ends & (here % 2 == 1))


def walk(states: int) -> IntervalMDP:
    """A fair gambler's ruin, which mixes slowly."""
    here = np.arange(states)
    return _model([[(here - 1, 0.5), (here + 1, 0.5)]], here == states - 1, here == 0)


def plane(side: int) -> IntervalMDP:
    """A walk on a square, which mixes slowly. An action chooses the axis on which it mostly moves."""
    here = np.arange(side**2)
    x, y = divmod(here, side)
    actions = [
        [(here - side, p), (here + side, p), (here - 1, 0.5 - p), (here + 1, 0.5 - p)] for p in (0.2, 0.3)
    ]
    edge = (np.minimum(x, y) == 0) | (np.maximum(x, y) == side - 1)
    return _model(actions, edge & (x == 0), edge & (x > 0))


def retransmission(packets: int) -> IntervalMDP:
    """A protocol of many small cycles. A packet has ten tries, at once or after a pause, and each may find
    the channel busy and wait for it."""
    here = np.arange(20 * packets + 2)
    goal, fail, waiting = here[-2], here[-1], here % 2 == 1
    sent = np.minimum((here // 20 + 1) * 20, goal)
    lost = np.where(here % 20 >= 18, fail, here + 2)
    actions = [
        [
            (np.where(waiting, here - 1, sent), 1 - busy - loss),
            (np.where(waiting, here - 1, lost), loss),
            (np.where(waiting, here, here + 1), busy),
        ]
        for busy, loss in ((0.1, 0.3), (0.4, 0.18))
    ]
    return _model(actions, here == goal, here == fail)


def shared_coin(processes: int, reach: int) -> IntervalMDP:
    """A protocol of one large cycle, after Aspnes and Herlihy. Each process tosses a coin and adds it to a
    counter in a later step. The policy says whose turn it is, until the counter is `reach` from 0."""
    local = 3**processes  # each is idle, or holds heads or tails
    here = np.arange((2 * reach + 1) * local)
    actions = []
    for digit in 3 ** np.arange(processes):
        holds = here // digit % 3
        written = here - holds * digit + np.where(holds == 1, local, -local)
        actions.append([(np.where(holds == 0, here + side * digit, written), 0.5) for side in (1, 2)])
    return _model(actions, here >= 2 * reach * local, here < local)


def widened(model: IntervalMDP) -> IntervalMDP:
    """With each probability but 1 known to within a hundredth of the way to the nearer of 0 and 1."""
    margin = 0.01 * np.minimum(model.lower, 1 - model.lower).clip(0)
    return replace(model, lower=model.lower - margin, upper=model.upper + margin, is_ordinary=False)


def _model(actions: Sequence[Action], goal: Bools, fail: Bools) -> IntervalMDP:
    n, shape = len(goal), (len(goal), len(actions), len(actions[0]))
    target, chance = np.empty(shape, np.int32), np.empty(shape)
    for a, outcomes in enumerate(actions):
        for j, (successor, p) in enumerate(outcomes):
            target[:, a, j], chance[:, a, j] = np.where(goal | fail, np.arange(n), successor), p
    rows = n * len(actions)
    return assemble(
        np.arange(n + 1) * len(actions), np.arange(rows + 1) * shape[2],
        target.ravel(), chance.ravel(), chance.ravel(),
        {"goal": goal, "fail": fail}, [""], np.zeros(rows, int), is_ordinary=True,
    )  # fmt: skip
