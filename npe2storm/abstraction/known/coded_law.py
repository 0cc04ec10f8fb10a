"""A law that is Python code, as a mixture of terms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from npe2storm.abstraction.known.bins import bins_of_law
from npe2storm.abstraction.known.equation_law import DRAWN_BINS, TAIL, truncated
from npe2storm.abstraction.known.motion import Drawn, Term
from npe2storm.abstraction.known.unimodal import has_one_mode
from npe2storm.abstraction.staged.images import Boxes
from npe2storm.arrays import Floats, Ints, mesh
from npe2storm.data.known_law import Component, Law, components
from npe2storm.data.transitions import Actions
from npe2storm.space.grid import Grid


def coded_laws(law: Law, grid: Grid, actions: Actions) -> list[tuple[Ints, "CodedLaw"]]:
    """One for each set of actions that have the same noises."""
    points, alike = mesh([axis.centres[:2] for axis in grid.axes])[:2], defaultdict[str, list[int]](list)
    mixtures = [components(law, points, u) for u in actions.inputs]
    for action, mixture in enumerate(mixtures):
        alike[
            repr([(part.weight, [(w.dist.name, w.args, w.kwds) for w in part.noises()]) for part in mixture])
        ].append(action)
    return [(np.array(own), CodedLaw(law, grid, mixtures[own[0]])) for own in alike.values()]


class CodedLaw:
    """A `KnownLaw` whose means are probed, so it holds only if they are smooth between the probes."""

    lost = 0.0

    def __init__(self, law: Law, grid: Grid, mixture: Sequence[Component]) -> None:
        self.law, self.weights, d = law, [part.weight for part in mixture], len(grid.axes)
        self.limits, self.cuts = np.outer([-1, 1], np.full(d, np.inf)), [np.zeros(0)] * d
        self._noises = [
            [
                truncated(w, axis, d) if has_one_mode(w) else bins_of_law(w, DRAWN_BINS, TAIL)
                for w, axis in zip(part.noises(), grid.axes)
            ]
            for part in mixture
        ]

    def noises(self, coarseness: Floats) -> list[Drawn]:
        return list(map(Drawn, self._noises))

    def terms(self, boxes: Boxes) -> Iterator[tuple[int, Term]]:
        for kind, weight in enumerate(self.weights):
            image = boxes.image(partial(self._mean, kind), None)[0]
            yield kind, Term((weight,) * 3, image, (np.ones(image.lo.shape),) * 2)

    def _mean(self, kind: int, z: Floats) -> Floats:
        """A call has one input."""
        d = len(self.cuts)
        blocks = np.split(z, np.flatnonzero((z[1:, d:] != z[:-1, d:]).any(1)) + 1)
        return np.concatenate([components(self.law, each[:, :d], each[0, d:])[kind].mean for each in blocks])
