"""The layers of a step, each of whose rows decides one thing.

1. A fork chooses the disturbances, or a part of a mixture.
2. The *move* takes one axis at a time. On an axis whose landing states are wide against the noise, it goes to
   one of those directly. On any other it goes to the *aims* around the trend, with hat weights.
3. The *draws* add the noise to each aim in turn. They serve every box and action that aims there.
4. A guard chooses the next mode.

So a row has a few entries where a flat one has their product, and no axis's widths leak into another's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.chances import Ruler, bend, chances
from npe2storm.abstraction.staged.motion import Fork, Image, Leaf, Marginal, Motion, Sources, Span
from npe2storm.abstraction.staged.rulers import Rulers
from npe2storm.abstraction.staged.tables import Table
from npe2storm.abstraction.staged.tuning import TUNING
from npe2storm.abstraction.tracking import TooLarge
from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.guard import Guard
from npe2storm.space.regions import slot_boxes

# An axis gets aims if a direct row would have more entries than this, and it needs at most this many aims
# for each landing state, or few in all.
FEWEST_ENTRIES, MOST_AIMS, FEW_AIMS = 4, 2.5, 16
EDGE = 0.1  # a bend, in spacings, that no smooth noise has: a Gaussian's is at most 0.075, and an edge's 0.25


def aim_spacings(
    counts: Floats, lengths: Floats, grain: Floats, reach: Floats, dependent: Sequence[int]
) -> Floats:
    """Per axis, 0 where it is taken directly. `counts` of landing states are 0 where no aims can serve."""
    spacing = np.minimum(lengths / counts.clip(1), grain)
    entries = np.minimum(1 + reach * counts / lengths, counts + 2)
    pays = (entries > FEWEST_ENTRIES) & (spacing * np.maximum(MOST_AIMS * counts, FEW_AIMS) >= lengths)
    pays[list(dependent)] = pays[list(dependent)].all()  # a draw cannot see the noise of a move
    return spacing * pays


def build_layers(
    states: ModelStates, motion: Motion, sources: Sequence[Sources], flat: bool, most: int
) -> Layers:
    """Places that are none of the `sources` lead to `unknown`. With `flat`, no axis gets aims."""
    builder, steps = _Builder(states, motion, flat, most), motion.steps(sources)
    laws = [builder.planned(each.law) for each in steps]
    builder.begin(max(map(_depth, laws), default=1))
    has_row = np.ones((states.count, motion.n_actions), bool)
    has_row[states.beyond, 1:] = False
    row = np.full(has_row.shape, len(states.beyond) - 1)
    for each, law in zip(steps, laws):
        row[each.place, each.action] = builder.emit(law, 0) + np.arange(len(each.place))
    first, *later = (Rows.joined(blocks) for blocks in builder.blocks)
    rows = [first.take(row[has_row]), *later]
    for depth in range(len(rows) - 1, 0, -1):  # a layer that decides nothing, as for a mode that stays
        if (rows[depth].lengths == 1).all():
            rows[depth - 1 : depth + 1] = [
                rows[depth - 1].leading_to(rows[depth].target[rows[depth - 1].target])
            ]
    return Layers(
        states, has_row, row >= len(states.beyond), tuple(rows), motion.is_disturbed, not motion.is_proved
    )


@dataclass(frozen=True, eq=False)
class _Planned:
    leaf: Leaf
    order: list[int]  # of the axes, without a guard's
    spacing: Floats

    @property
    def depth(self) -> int:
        return len(self.order) + int(np.count_nonzero(self.spacing)) + bool(self.leaf.guard)


def _depth(law: _Planned | Fork | None) -> int:
    if isinstance(law, Fork):
        return 1 + max(_depth(each.onward) for each in law.branches)  # type: ignore[arg-type]
    return law.depth if law else 0


@dataclass(frozen=True, eq=False)
class _Nodes:
    """The states of one layer."""

    step: Ints  # within a move, whose it is
    slots: dict[int, Ints] = field(default_factory=dict)  # on the axes that are decided
    aims: dict[int, Ints] = field(default_factory=dict)  # on those that are yet to be drawn
    noises: dict[int, Span] = field(default_factory=dict)  # what was drawn, where a later axis depends on it

    def take(self, nodes: Ints) -> "_Nodes":
        slots, aims = ({axis: own[nodes] for axis, own in each.items()} for each in (self.slots, self.aims))
        noises = {axis: (lo[nodes], hi[nodes]) for axis, (lo, hi) in self.noises.items()}
        return _Nodes(self.step[nodes], slots, aims, noises)


class _Builder:
    """Every layer opens with a row for each state beyond the cells, which hands it on to the next."""

    def __init__(self, states: ModelStates, motion: Motion, flat: bool, most: int) -> None:
        self.states, self.motion, self.flat, self.room = states, motion, flat, most
        self.rulers, self.unknown = Rulers(states, list(motion.cuts)), len(states.beyond) - 1
        self.doubt = TUNING.doubt_with_choice if motion.n_actions > 1 else TUNING.doubt
        self.blocks: list[list[Rows]] = []

    def planned(self, law: Leaf | Fork | None) -> _Planned | Fork | None:
        if isinstance(law, Fork):
            branches = [replace(each, onward=self.planned(each.onward)) for each in law.branches]  # type: ignore[arg-type]
            return replace(law, branches=branches)
        if law is None:
            return None
        grid, marginals = self.states.grid, law.noise.marginals
        counts = np.array(
            [axis.cells * (axis.most_values > 1 and not self.flat) for axis in grid.axes], float
        )
        grain, reach = np.transpose([(each.grain, np.ptp(each.reach())) for each in marginals])
        spacing = aim_spacings(counts, grid.hi - grid.lo, grain, reach, law.noise.dependent)
        if np.count_nonzero(spacing) <= 2:  # with more, finer aims cost more than they gain
            for axis, (own, each) in enumerate(zip(spacing, marginals)):
                if own and bend(each, own) > EDGE * own:
                    spacing[axis] /= MOST_AIMS
        # Few entries first, which keeps the tree small. But a later axis depends on an earlier one only
        # through its interval, so the one that those resolve best must lead.
        entries = np.where(spacing > 0, 3, reach * grid.shape / (grid.hi - grid.lo))
        order = [int(axis) for axis in np.argsort(entries) if not (law.guard and axis in law.guard.axes)]
        leading = (axis for axis in order[::-1] if axis in law.noise.dependent)
        return _Planned(
            law, [next(leading) if axis in law.noise.dependent else axis for axis in order], spacing
        )

    def begin(self, depth: int) -> None:
        self.depth = depth
        self.blocks = [[Rows.sure(self._beyond(np.arange(self.unknown + 1), at))] for at in range(depth)]

    def emit(self, law: _Planned | Fork | None, depth: int) -> int:
        """The number of its first row in that layer."""
        first = self._next(depth)
        if isinstance(law, _Planned):
            self._leaf(law, depth)
        elif law:
            parts = []
            for branch in law.branches:
                target = self._beyond(np.full(len(branch.step), self.unknown), depth)
                if branch.onward:
                    target = self.emit(branch.onward, depth + 1) + np.arange(len(branch.step))  # type: ignore[arg-type]
                parts.append((branch.step, target, branch.lower, branch.upper, branch.chance))
            self._add(Rows.gathered(law.count, *map(np.concatenate, zip(*parts))), depth)
        return first

    def _leaf(self, planned: _Planned, first: int) -> None:
        leaf, nodes = planned.leaf, _Nodes(np.arange(len(planned.leaf.image)))
        draws = [axis for axis in planned.order if planned.spacing[axis]]
        for depth in range(first, self.depth):
            done = depth - first
            if done < len(planned.order):
                rows, nodes = self._move(planned, planned.order[done], nodes)
            elif done < len(planned.order) + len(draws):
                rows, nodes = self._draw(planned, draws[done - len(planned.order)], nodes)
            elif leaf.guard and done < planned.depth:
                rows, nodes = self._switch(leaf.guard, nodes)
            else:  # other leaves take more layers
                rows = Rows.sure(np.arange(len(nodes.step)))
            target, nodes = self._numbered(nodes, depth, is_shared=done >= len(planned.order) - 1)
            if not done:
                unknown = int(self._beyond(np.array(self.unknown), depth))
                rows = replace(rows, target=target).leaking(leaf.leak, unknown)
                target = rows.target
            self._add(rows.leading_to(target), depth)
            if not len(nodes.step):
                break

    def _move(self, planned: _Planned, axis: int, nodes: _Nodes) -> tuple[Rows, _Nodes]:
        leaf, image, spacing = planned.leaf, planned.leaf.image[:, axis], planned.spacing[axis]
        if not spacing:
            if axis not in leaf.noise.dependent or not nodes.noises:
                return self._land(planned, axis, nodes, leaf.noise.marginals[axis], image, nodes.step)
            # Where an earlier axis's trend is uncertain, so is the noise that it drew.
            earlier = list(nodes.noises)
            loose = (leaf.image.hi - leaf.image.lo)[:, earlier] @ leaf.noise.coupling[axis, earlier]
            image = image.widened(loose / 2, loose / 2)[nodes.step]
            return self._land(planned, axis, nodes, leaf.noise.given(axis, nodes.noises), image, None)

        own, noise = self.states.grid.axes[axis], leaf.noise.marginals[axis]
        off = TUNING.point_error * bend(noise, spacing) * (1 - 2 * image.spread / spacing).clip(0)
        image = image.widened(off, off)
        if not own.wraps:  # further out, all aims are alike
            least, greatest = noise.reach()
            ends = own.lo - greatest - spacing - image.spread, own.hi - least + spacing + image.spread
            image = image.clipped(*ends)
        first, last = (image.lo - image.spread).min() // spacing, (image.hi + image.spread).max() // spacing
        ruler = Ruler.even(int(first) - 1, int(last - first) + 4, spacing)
        rows = self._taken(chances(Table.even(spacing), image, ruler), nodes.step)
        after = nodes.take(rows.row)
        after.aims[axis] = rows.target + int(first) - 1
        return rows, after

    def _draw(self, planned: _Planned, axis: int, nodes: _Nodes) -> tuple[Rows, _Nodes]:
        noise, aims = planned.leaf.noise, nodes.aims.pop(axis)
        if axis in noise.dependent and nodes.noises:
            image = Image.around(aims * planned.spacing[axis])
            return self._land(planned, axis, nodes, noise.given(axis, nodes.noises), image, None)
        image = Image.around(np.arange(aims.min(), aims.max() + 1) * planned.spacing[axis])
        return self._land(planned, axis, nodes, noise.marginals[axis], image, aims - aims.min())

    def _land(
        self, planned: _Planned, axis: int, nodes: _Nodes, noise: Marginal, image: Image, own: Ints | None
    ) -> tuple[Rows, _Nodes]:
        """`own` says which of the images each node has, unless they go together."""
        least, greatest = noise.reach()
        reached = np.min(image.lo - image.spread + least), np.max(image.hi + image.spread + greatest)
        ruler = self.rulers.of(axis, planned.leaf.limits[:, axis], reached, planned.spacing[axis] ** 2 / 6)
        rows = chances(noise, image, ruler, self.doubt)
        rows, centre = (rows, image.nominal) if own is None else (self._taken(rows, own), image.nominal[own])
        after = nodes.take(row := rows.row)
        after.slots[axis] = ruler.slot[rows.target]
        dependent = [each for each in planned.order if each in planned.leaf.noise.dependent]
        if axis in dependent[:-1]:
            after.noises[axis] = (
                ruler.lines[rows.target] - centre[row],
                ruler.lines[rows.target + 1] - centre[row],
            )
        elif axis in dependent:
            after.noises.clear()
        return rows, after

    def _switch(self, guard: Guard, nodes: _Nodes) -> tuple[Rows, _Nodes]:
        grid = self.states.grid
        slots = [nodes.slots.get(axis, np.ones_like(nodes.step)) for axis in range(len(grid.axes))]
        flat, reach = np.ravel_multi_index(slots, self.states.place_of_slot.shape), grid.hi - grid.lo
        meets = guard.leaves_meeting(
            *(e[flat].clip(grid.lo - reach, grid.hi + reach) for e in slot_boxes(grid))
        )
        error = TUNING.guard_errors * np.sqrt(
            guard.chances * (1 - guard.chances) / guard.counts.sum(1)[:, None]
        )
        lower = np.where(meets[..., None], guard.chances - error, 1).min(1).clip(0)
        upper = np.where(meets[..., None], guard.chances + error, 0).max(1).clip(max=1)
        row, mode = np.nonzero(upper)
        chance = (meets @ guard.chances / meets.sum(1, keepdims=True))[row, mode]
        after = nodes.take(row)
        for axis, values in zip(guard.axes.tolist(), guard.modes.T):
            after.slots[axis] = grid.axes[axis].slot(values)[mode]
        return Rows(np.bincount(row), mode, lower[row, mode], upper[row, mode], chance), after

    def _numbered(self, nodes: _Nodes, depth: int, is_shared: bool) -> tuple[Ints, _Nodes]:
        """The target of each entry, and the states that the next layer needs."""
        table, known = self.states.place_of_slot, sorted(nodes.slots)
        others = tuple(axis for axis in range(table.ndim) if axis not in known)
        place = np.where(table.min(others) == table.max(others), table.min(others), -1)
        place = np.broadcast_to(place[tuple(nodes.slots[axis] for axis in known)], len(nodes.step))
        if depth == self.depth - 1:
            return place, nodes.take(np.zeros(0, int))
        target = place - self.states.space.n_cells
        going = np.flatnonzero((target < 0) | (target > self.unknown))
        nodes = nodes if len(going) == len(target) else nodes.take(going)
        number: Ints = np.arange(len(going))
        if is_shared and len(going) and not nodes.noises:
            digits = [each - each.min() for each in (*nodes.slots.values(), *nodes.aims.values())]
            first, number = _distinct(np.ravel_multi_index(digits, [each.max() + 1 for each in digits]))
            nodes = nodes.take(first)
        target[going] = self._next(depth + 1) + number
        return target, nodes

    def _taken(self, rows: Rows, own: Ints) -> Rows:
        if rows.lengths[own].sum() > self.room:
            raise TooLarge("the interval model would not fit in memory")
        return rows.take(own)

    def _beyond(self, which: Ints, depth: int) -> Ints:
        return (self.states.beyond[which] if depth == self.depth - 1 else which).astype(np.int32)

    def _next(self, depth: int) -> int:
        return sum(map(len, self.blocks[depth]))

    def _add(self, rows: Rows, depth: int) -> None:
        self.room -= len(rows.target)
        self.blocks[depth].append(replace(rows, target=rows.target.astype(np.int32)))


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """An index of each distinct key, ascending, and each key's number among them."""
    if keys.max() > 8 * len(keys):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    index = np.full(keys.max() + 1, -1)
    index[keys] = np.arange(len(keys))
    return index[index >= 0], (np.cumsum(index >= 0) - 1)[keys]
