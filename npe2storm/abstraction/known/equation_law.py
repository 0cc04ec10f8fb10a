"""A user's equations as a mixture of terms, enclosed by interval arithmetic."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from npe2storm.abstraction.known.bins import Bins, bins_of_law
from npe2storm.abstraction.known.motion import Drawn, Term
from npe2storm.abstraction.known.order_statistics import SampleBins
from npe2storm.abstraction.known.unimodal import Truncated, has_one_mode
from npe2storm.abstraction.staged.images import Boxes
from npe2storm.abstraction.staged.motion import Image
from npe2storm.arrays import Floats
from npe2storm.data.equations import Equations, is_affine, read_by, unclipped
from npe2storm.data.noises import NoiseLaw, Noises, NoiseSamples
from npe2storm.errors import InputError
from npe2storm.space.axis import Axis
from npe2storm.space.enclosure import ONE, Sloped, enclosure, sloped
from npe2storm.space.expression import Expression
from npe2storm.space.interval_arithmetic import Interval

# What is cut off each tail goes to `unknown`. It stays far below any risk that so many axes can resolve.
TAILS = {1: 1e-15, 2: 1e-10}
TAIL, MOST_TURNS = 1e-8, 8  # with more axes; and how far noise is followed around a wrapped one
DRAWN_BINS = 1000  # of a noise with draws of its own; they are 0.005 deviations wide
# Any other noise is a fork, and multiplies the model by its bins.
FORK_BINS = {1: 96, 2: 24}
FEWEST_BINS, MOST_TERMS = 6, 1000

Piece = tuple[dict[int, Interval], Floats]  # a box of some noises, and the bounds on its chance


def truncated(law: Any, axis: Axis, axes: int) -> Truncated:
    return Truncated.of(law, TAILS.get(axes, TAIL), MOST_TURNS * axis.length if axis.wraps else np.inf)


class EquationLaw:
    """A `KnownLaw`. A noise is an axis's own if only that reads it, as m + s w. The others are cut into bins,
    and each combination of those is a term. `rule` gives the inputs, if a controller chooses them."""

    def __init__(self, equations: Equations, risk: float, rule: Sequence[Expression] = ()) -> None:
        self.equations, self.rule, d = equations, rule, len(equations.axes)
        # On a wrapped axis, a saturation comes before the turn.
        own = zip(equations.axes, filter(None, equations.expressions))
        self.expressions, limits = zip(
            *((each, (-np.inf, np.inf)) if axis.wraps else unclipped(each) for axis, each in own)
        )
        self.limits: Floats = np.transpose(limits)
        self.risk = risk / max(sum(isinstance(each, NoiseSamples) for each in equations.noises), 1)
        self.own: dict[int, int] = {}  # axis -> the number of its noise
        self._alone: list[Truncated | Bins | None] = [None] * d
        self._joint, self._sampled = dict[NoiseSamples, list[int]](), dict[tuple, SampleBins]()
        forked = list[Noises]()
        for each in sorted(equations.noises, key=_spread, reverse=True):
            axes = self._owners(each)
            self.own |= dict(zip(axes, equations.numbers(each)))
            if not axes:
                forked.append(each)
            elif isinstance(each, NoiseLaw) and has_one_mode(each.law):
                self._alone[axes[0]] = truncated(each.law, equations.axes[axes[0]], d)
            elif isinstance(each, NoiseSamples) and len(axes) > 1:
                self._joint[each] = axes
            else:
                (self._alone[axes[0]],) = self._bins(each, DRAWN_BINS)
        self.pieces, self.lost = self._pieces(forked)
        jumps = defaultdict[object, list](list)
        for sides in (step[:2] for each in (*self.expressions, *rule) for step in each.steps):
            number, value = sorted(sides, key=lambda side: isinstance(side, float))
            jumps[number].append(value)
        varied = [*range(d), *map(equations.names.index, equations.disturbances)]
        self.cuts = [np.array(jumps[number], float) for number in varied]

    def noises(self, coarseness: Floats) -> list[Drawn]:
        noises, groups = list(self._alone), []
        for each, axes in self._joint.items():
            # The last is known least well, so it is the one along which the value changes least. The samples
            # have a say in that, so all choices share the risk.
            last = max(sorted(axes, reverse=True), key=lambda axis: coarseness[axis])
            groups.append(order := [*sorted(set(axes) - {last}), last])
            if (key := tuple(order)) not in self._sampled:
                rows = each.rows[:, list(map(axes.index, order))]
                self._sampled[key] = SampleBins(rows, self.risk / len(axes), DRAWN_BINS)
            for axis, bins in zip(order, self._sampled[key].bins(coarseness[order])):
                noises[axis] = bins
        return [Drawn(noises, groups)]

    def _bins(self, noises: Noises, count: int) -> list[Bins]:
        if isinstance(noises, NoiseLaw):
            return [bins_of_law(noises.law, count, TAILS.get(len(self.equations.axes), TAIL))]
        return SampleBins(noises.rows, self.risk, count).bins()

    def terms(self, boxes: Boxes) -> Iterator[tuple[int, Term]]:
        d, grid = boxes.d, [np.ix_(np.arange(len(boxes.inputs)), *ends) for ends in zip(*boxes.spans)]
        sides = list(zip(grid[0][1:], grid[1][1:]))
        inputs = (
            [(u[grid[0][0]],) * 2 for u in boxes.inputs.T] if not self.rule else [(0.0, 0.0)] * len(self.rule)
        )
        known = [*sides[:d], *inputs, *sides[d:]]
        varying = {number for number, (lo, hi) in enumerate(known) if np.any(hi > lo)}
        for piece, chances in self.pieces:
            box = [
                *known,
                *(piece.get(k, (np.float64(0),) * 2) for k in range(len(known), len(self.equations.names))),
            ]
            found = np.empty((5, *boxes.shape, d))
            for axis, expression in enumerate(self.expressions):

                def function(variables: list[Sloped], expression: Expression = expression) -> Sloped:
                    chosen = [sloped(each, variables) for each in self.rule]
                    return sloped(expression, [*variables[:d], *chosen, *variables[d + len(chosen) :]])

                ends, middle = enclosure(function, box, varying | piece.keys())
                number = self.own.get(axis, -1)
                noisy = [Sloped(side, {k: ONE} if k == number else {}) for k, side in enumerate(box)]
                scale = function(noisy).slopes[number] if axis in self.own else (0.0, 0.0)
                for table, values in zip(found, (*ends, middle, *scale)):
                    table[..., axis] = values
            lo, hi, middle, least, greatest = found.reshape(5, -1, d)
            image = Image.around(np.fmin(np.fmax(middle, lo), hi), lo, hi)
            yield 0, Term(tuple(chances), image, (least, greatest))

    def _owners(self, noises: Noises) -> list[int]:
        """The axis of each, if all are free to be some axis's own. A count's values are best taken one by
        one."""
        axes = list[int]()
        for number in self.equations.numbers(noises):
            readers = [axis for axis, each in enumerate(self.expressions) if number in read_by(each)]
            if (
                len(readers) > 1
                or readers[0] in (*self.own, *axes)
                or not is_affine(self.expressions[readers[0]], number)
            ):
                return []
            axes += readers
        is_count = isinstance(noises, NoiseLaw) and not hasattr(noises.law, "pdf")
        return [] if is_count and self.equations.axes[axes[0]].values is not None else axes

    def _pieces(self, forked: Sequence[Noises]) -> tuple[list[Piece], float]:
        d, names = len(self.equations.axes), [name for each in forked for name in each.names]
        count = max(int(FORK_BINS.get(d, 12) ** (1 / max(len(names), 1) ** 0.6)), FEWEST_BINS)
        chains, lost = list[list](), 0.0
        for each in forked:
            chain: list[tuple[dict[int, Interval], Floats, int]] = [({}, np.ones(3), 0)]
            for number, bins in zip(self.equations.numbers(each), self._bins(each, count)):
                lost, bounds = lost + bins.lost, bins.bounds
                chain = [
                    (
                        box | {number: (bins.lo[at], bins.hi[at])},
                        chances * bounds[:, at[1]],
                        0 if bins.onward is None else bins.onward[at],
                    )
                    for box, chances, context in chain
                    for at in product([context], range(len(bins.chance)))
                ]
                if len(chain) * prod(map(len, chains)) > MOST_TERMS:
                    raise InputError(
                        f"the noises {', '.join(names)} are shared between variables, or are not merely "
                        "scaled and added, and a proof cannot follow so many; sample the equations with "
                        "[data] samples = 100000, for approximate bounds"
                    )
            chains.append(chain)
        pieces = [
            (
                {k: side for box, _, _ in own for k, side in box.items()},
                np.prod([np.ones(3), *(each[1] for each in own)], axis=0),
            )
            for own in product(*chains)
        ]
        return pieces, min(lost, 1.0)


def _spread(noises: Noises) -> tuple[int, float]:
    """Those come first that would cost most as a fork."""
    is_smooth = isinstance(noises, NoiseSamples) or hasattr(noises.law, "pdf")
    return len(noises.names) * is_smooth, float(np.ptp(noises.draw(50, np.random.default_rng(0))))
