"""Boxes that runs from a start are shown not to leave, and what the variables within them do to the others.

From the box R_t, under any action, the next state lies in R_{t+1} unless its residual is beyond all that the
samples showed. The boxes are nested, so the last holds them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, chunks
from npe2storm.data.transitions import Transitions
from npe2storm.solvers.forward.pools import Pools

PROBES, PASSES, STOPS = 600, 2, 5  # of the search: its starts, and its passes over each coordinate's stops
COPIES = 16  # draws of the noise by which a search judges a point
MOST_RESIDUALS = 20_000  # that are drawn at the worst point
REPLICAS = 8  # of the fit; the worst of them lies about one and a half standard errors out
MOST_STEPS = 200  # after which a box that still grows is given up
PADDING = 2e-3  # of a range, on a side that grows: or a box would only approach the one that holds for ever
UNKNOWN_SHARE = 0.02  # of a box's points that may lack data; its far corners always do

Box = tuple[Floats, Floats]
Score = Callable[
    [Pools, Floats, Ints, Floats], Floats
]  # law, states, actions, luck -> (points, copies, scores)


@dataclass(frozen=True, eq=False)
class Tube:
    """`escapes` is the first variable, not among those kept, that may leave its range or the data."""

    box: Box
    escapes: int | None
    leak: float  # the most that a step may leave its box with
    for_ever: bool  # whether the box holds for any number of steps


class Prober:
    def __init__(self, law: Pools, risk: float) -> None:
        self.law, self.domain, self.rng = law, law.domain, np.random.default_rng(0)
        self.draws = min(max(len(pool.urns.sample) for pool in law.pools), MOST_RESIDUALS)
        self.replicas = list(islice(law.replicas(), REPLICAS))
        # So much may lie beyond the most extreme of that many.
        fewest = min(pool.urn_sizes[: len(pool.fit.noise.nodes)].min() for pool in law.pools)
        self.unseen = 1 - risk ** (1 / min(fewest, self.draws))

    def tube(self, start: Box, kept: Bools, steps: int | None) -> Tube:
        """The `kept` variables may be anywhere in their ranges at every step."""
        domain, (lo, hi) = self.domain, start
        is_whole = kept | [axis.wraps or axis.values is not None for axis in domain.axes]
        lo, hi = np.where(is_whole, domain.lo, lo), np.where(is_whole, domain.hi, hi)
        leak, length = 2 * np.sum(~kept) * self.unseen, domain.hi - domain.lo
        for _ in range(MOST_STEPS if steps is None else min(steps, MOST_STEPS)):
            least, greatest = self._range(self._next_states, (lo, hi))
            beyond = np.maximum(domain.lo - least, greatest - domain.hi) / length
            if (beyond := np.where(kept, -np.inf, beyond)).max() > 0:
                return Tube((lo, hi), int(beyond.argmax()), leak, False)
            falls, rises = (least < lo) & ~kept, (greatest > hi) & ~kept
            if not (falls | rises).any():
                return Tube((lo, hi), None, leak, True)
            lo = np.where(falls, least - PADDING * length, lo).clip(domain.lo)
            hi = np.where(rises, greatest + PADDING * length, hi).clip(max=domain.hi)
        is_done = steps is not None and steps <= MOST_STEPS
        return Tube(
            (lo, hi), None if is_done else int(np.where(kept, 0, (hi - lo) / length).argmax()), leak, False
        )

    def is_covered(self, box: Box, kept: Bools) -> bool:
        """Whether the data speak for the box, wherever they speak for the kept variables at its middle."""
        x = self.domain.drawn(*box, 10 * PROBES, self.rng)
        action = self.rng.integers(len(self.law.data.actions), size=len(x))
        asked = self.law.knows(self._centred(x, box, kept), action)
        return bool(asked.any() and np.mean(~self.law.knows(x[asked], action[asked])) <= UNKNOWN_SHARE)

    def effects(self, data: Transitions, box: Box, kept: Bools) -> Floats:
        """(samples, copies, kept) what the other variables add to the next value of each kept one, against
        the box's middle. Copies differ where the others also change the noise."""
        law, action = (self.law, data.action) if data.u is None else self.law.at_inputs(data.u)
        effect, luck = self._effect(box, kept), self._luck(len(data), 4)
        parts = chunks(len(data), 8192)
        return np.concatenate([effect(law, data.x[part], action[part], luck[part]) for part in parts])

    def range_of_effects(self, box: Box, kept: Bools) -> Box:
        return self._range(self._effect(box, kept), box)

    def _effect(self, box: Box, kept: Bools) -> Score:
        def effect(law: Pools, x: Floats, action: Ints, luck: Floats) -> Floats:
            own, middle = (law.step(at, action, luck)[0] for at in (x, self._centred(x, box, kept)))
            moved = own - middle
            for index, axis in enumerate(self.domain.axes):
                moved[..., index] = axis.turned(moved[..., index])
            return moved[..., kept]

        return effect

    def _centred(self, x: Floats, box: Box, kept: Bools) -> Floats:
        return np.where(kept, x, self.domain.snapped((box[0] + box[1])[None] / 2))

    def _next_states(self, law: Pools, x: Floats, action: Ints, luck: Floats) -> Floats:
        return law.step(x, action, luck)[0]

    def _luck(self, points: int, copies: int) -> Floats:
        return np.tile((np.arange(copies) + 0.5) / copies, (points, 1))

    def _range(self, score: Score, box: Box) -> Box:
        """Of each score over the box, the actions and the noise: the best of some random points, improved
        one coordinate at a time."""
        actions, d = len(self.law.data.actions), len(self.domain.axes)

        def judged(x: Floats, action: Ints) -> Floats:
            found = score(self.law, x, action, self._luck(len(x), COPIES))
            return np.where(self.law.knows(x, action)[:, None], np.c_[-found.min(1), found.max(1)], -np.inf)

        def improved(trials: Floats, tried: Ints) -> tuple[Floats, Ints]:
            """Both are (aims, trials, ...)."""
            aims = np.arange(len(trials))
            found = judged(trials.reshape(-1, d), tried.ravel()).reshape(*tried.shape, -1)
            best = found[aims, :, aims].argmax(1)
            return trials[aims, best], tried[aims, best]

        x = self.domain.drawn(*box, PROBES, self.rng)
        action: Ints = self.rng.integers(actions, size=PROBES)
        best = judged(x, action).argmax(0)
        x, action = x[best], action[best]
        for _ in range(PASSES):
            x, action = improved(x[:, None].repeat(actions, 1), np.tile(np.arange(actions), (len(x), 1)))
            for index, axis in enumerate(self.domain.axes):
                trials = x[:, None].repeat(STOPS + 1, 1)
                trials[:, 1:, index] = axis.snapped(np.linspace(box[0][index], box[1][index], STOPS))
                x, action = improved(trials, action[:, None].repeat(STOPS + 1, 1))

        aims, sign = np.arange(len(x)), np.repeat([-1, 1], len(x) // 2)
        reach = np.empty(len(x))
        for aim in aims:  # one at a time, since each takes every residual
            found = score(self.law, x[[aim]], action[[aim]], self._luck(1, self.draws))
            reach[aim] = (sign[aim] * found[..., aim % found.shape[2]]).max()
        means = np.array(
            [score(law, x, action, self._luck(len(x), COPIES)).mean(1) for law in (self.law, *self.replicas)]
        )
        errors = sign * (means - means[0])[:, aims, aims % means.shape[2]]
        least, greatest = np.split(sign * (reach + errors.max(0)), 2)
        return least, greatest
