"""The steps of a law whose rows count their own successors. Each entry has Wilson's interval."""

from collections.abc import Sequence

import numpy as np

from npe2storm.abstraction.detours import hidden_rows
from npe2storm.abstraction.learned.leaf import LearnedLeaf
from npe2storm.abstraction.learned.noise import SampledNoise
from npe2storm.abstraction.staged.motion import Branch, Fork, Image, Leaf, Scales, Sources, Steps
from npe2storm.arrays import Bools, Floats, Ints, mesh
from npe2storm.data.transitions import Transitions
from npe2storm.imdp import spans
from npe2storm.laws.binomial import wilson
from npe2storm.laws.learned.successors import Successors
from npe2storm.space.axis import ROUNDING
from npe2storm.space.states import StateSpace


class CountedMotion:
    """A `Motion`, for variables and disturbances that take only some values. Every step may go to `unknown`
    with a further `leak`."""

    is_proved = False

    def __init__(self, space: StateSpace, data: Transitions, sigmas: float, leak: float) -> None:
        self.grid, self.data, self.sigmas, self.leak = space.grid, data, sigmas, leak
        self.n_actions, self.is_disturbed = len(data.actions), bool(data.actions.disturbances)
        detours = None if data.between is None else hidden_rows(space, data, slice(None)).any(axis=1)
        self.law = Successors(data, np.asarray(detours) if detours is not None else None)
        self.cuts = [np.zeros(0) if axis.values is None else axis.values for axis in self.grid.axes]
        step = np.array([np.diff(values).min() if len(values) else 1 for values in self.cuts])
        entries = len(self.law.counts) / len(self.law.sizes)
        self.scales = Scales(step, none := 0 * step, step / 10, np.diag(none), none, none, entries)

    def supported(self) -> Bools:
        """(cells, actions) whether the data speak for all of the cell."""
        found = np.zeros((self.grid.n_cells, self.n_actions), bool)
        place, action, *_ = self._rows(Sources.of(self.grid, np.arange(len(found))))
        found[place, action] = True
        return found

    def steps(self, sources: Sequence[Sources]) -> list[Steps]:
        found = []
        for place, action, step, row in map(self._rows, sources):
            choices = np.bincount(step)[step]
            law = self._counted(row)
            if self.is_disturbed or (choices > 1).any():  # a run may be at any of a box's values
                free = (choices == 1) * 1.0, np.ones(len(step)), 1 / choices
                law = Fork(len(place), [Branch(step, *free, law)])
            found += [Steps(place, action, law)] * bool(len(place))
        return found

    def _rows(self, sources: Sources) -> tuple[Ints, Ints, Ints, Ints]:
        """The place and action of each step whose rows all have samples; and those rows, with their steps."""
        actions, values, boxes = self.data.actions, [], []
        for own, (lo, hi), length in zip(self.cuts, sources.spans, self.grid.hi - self.grid.lo):
            box, index = np.nonzero(
                (lo[:, None] - ROUNDING * length <= own) & (own <= hi[:, None] + ROUNDING * length)
            )
            values.append(own[index])
            boxes.append(box)
        levels = [np.array(each.values) for each in actions.disturbances]
        points = mesh([np.arange(self.n_actions), *values, *levels])
        action, x, w = points[:, 0].astype(int), *np.hsplit(points[:, 1:], [len(values)])
        row = self.law.row_of(np.c_[x, *[actions.inputs_at(x, action)] * actions.pooled, w], action)
        index = mesh([np.arange(self.n_actions), *boxes, *(np.arange(len(each)) for each in levels)])
        step = np.ravel_multi_index(tuple(index.T[: 1 + len(boxes)]), (self.n_actions, *sources.shape))
        kept = ~np.isin(step, step[row < 0])
        known, step = np.unique(step[kept], return_inverse=True)
        return sources.places[known % len(sources)], known // len(sources), step, row[kept]

    def _counted(self, rows: Ints) -> Fork:
        law, steps, size = self.law, np.arange(len(rows)), self.law.sizes[rows]
        start = np.searchsorted(law.row[law.sample], np.arange(len(law.sizes) + 1))
        entry, step = spans(start, rows), steps.repeat(np.diff(start)[rows])
        lower, upper = wilson(law.counts[entry], size[step], self.sigmas)
        lost = size - np.bincount(step, law.counts[entry], len(rows))
        least, most = (end * (lost > 0) for end in wilson(lost, size, self.sigmas))
        most = (most + law.unseen(self.sigmas)[rows] + self.leak).clip(max=1)
        seen = Branch(
            step, lower * (1 - self.leak), upper, law.counts[entry] / size[step], self._at(law.sample[entry])
        )
        return Fork(len(rows), [*[seen] * bool(len(entry)), Branch(steps, least, most, lost / size, None)])

    def _at(self, samples: Ints) -> Leaf:
        tiny: Floats = ROUNDING * (self.grid.hi - self.grid.lo) / 10
        none = SampledNoise(np.zeros((1, len(tiny))), None, 1, 0, list(np.outer(tiny, [-1, 1])), tiny, ())
        limits = np.outer([-np.inf, np.inf], np.ones(len(tiny)))
        return LearnedLeaf(Image.around(self.data.y[samples]), none, np.zeros(len(samples)), limits)
