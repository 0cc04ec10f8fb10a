"""The layers of a step, each of whose rows decides one thing.

1. A fork chooses the piece of a cell in which the run starts, the disturbances, or a part of a mixture.
2. The *move* takes one axis at a time. On an axis whose landing states are wide against the noise, it goes to
   one of those directly. On any other it goes to the *aims* around the trend, with hat weights.
3. The *draws* add the noise to each aim in turn. They serve every box and action that aims there.
4. A guard chooses the next mode.

So a row has a few entries where a flat one has their product, and no axis's widths leak into another's.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.motion import Fork, Leaf, Motion, Sources
from npe2storm.abstraction.staged.rulers import Rulers
from npe2storm.abstraction.staged.stages import Nodes, Outcome, Plan, Site
from npe2storm.arrays import Bools, Ints
from npe2storm.runtime.progress import track


def build_layers(
    states: ModelStates, motion: Motion, sources: Sequence[Sources], flat: bool, most: int
) -> Layers:
    """Places that are none of the `sources` lead to `unknown`. A cell may come in pieces, which are numbered
    in further rounds of all places; the first holds its centre. With `flat`, no axis gets aims."""
    site = Site(
        Rulers(states, list(motion.cuts), motion.scales.driven),
        flat,
        motion.n_actions > 1,
        motion.is_disturbed,
        most,
    )
    builder, steps = _Builder(states, site), motion.steps(sources)
    laws = [_planned(each.law, site) for each in steps]
    builder.begin(max(map(_depth, laws), default=1), sum(map(_leaves, laws)))
    has_row = np.ones((states.count, motion.n_actions), bool)
    has_row[states.beyond, 1:] = False
    pieces = 1 + max(each.places.max() for each in sources) // states.count
    row = np.full((*has_row.shape, pieces), builder.unknown)
    for each, law in zip(steps, laws):
        piece, place = np.divmod(each.place, states.count)
        row[place, each.action, piece] = builder.emit(law, 0) + np.arange(len(place))
    list(builder.progress)  # a leaf behind a fork has fewer stages
    is_cell, is_known = np.arange(states.count)[:, None] < states.space.n_cells, row > builder.unknown
    tried, rows = np.where(is_cell, is_known.all(2), is_known[..., 0]), list(map(Rows.joined, builder.blocks))
    row[~tried] = builder.unknown
    if pieces == 1:
        rows[0] = rows[0].take(row[has_row, 0])
    else:
        rows.insert(0, _any_piece(row[has_row], (is_cell & tried)[has_row]))
    for depth in range(len(rows) - 1, 0, -1):  # a layer that decides nothing, as for a mode that stays
        if (rows[depth].lengths == 1).all():
            rows[depth - 1 : depth + 1] = [
                rows[depth - 1].leading_to(rows[depth].target[rows[depth - 1].target])
            ]
    if len(rows) > 1 and (rows[0].lengths == 1).all() and not motion.is_disturbed:
        rows[:2] = [rows[1].take(rows[0].target)]
    return Layers(states, has_row, tried, tuple(rows), motion.is_disturbed, builder.leak)


def _any_piece(target: Ints, is_split: Bools) -> Rows:
    """From (rows, pieces). An estimate takes the first."""
    row, piece = np.nonzero(is_split[:, None] | (np.arange(target.shape[1]) == 0))
    bounds = 1.0 * ~is_split[row], np.ones(len(row)), 1.0 * (piece == 0)
    return Rows.gathered(len(target), row, target[row, piece].astype(np.int32), *bounds)


def _planned(law: Leaf | Fork | None, site: Site) -> Any:
    """With a `Plan` in the place of each leaf."""
    if isinstance(law, Fork):
        return replace(
            law, branches=[replace(each, onward=_planned(each.onward, site)) for each in law.branches]
        )
    return law and law.plan(site)


def _depth(law: Any) -> int:
    if isinstance(law, Fork):
        return 1 + max(_depth(each.onward) for each in law.branches)
    return len(law.moves) + len(law.draws) if law else 0


def _leaves(law: Any) -> int:
    return sum(_leaves(each.onward) for each in law.branches) if isinstance(law, Fork) else bool(law)


class _Builder:
    """Every layer opens with a row for each state beyond the cells, which hands it on to the next."""

    def __init__(self, states: ModelStates, site: Site) -> None:
        self.states, self.site, self.unknown = states, site, len(states.beyond) - 1
        self.blocks: list[list[Rows]] = []
        self.leak = 1.0  # the least of any step

    def begin(self, depth: int, leaves: int) -> None:
        self.depth, self.progress = depth, iter(track(range(leaves * depth), "Building"))
        self.blocks = [[Rows.sure(self._beyond(np.arange(self.unknown + 1), at))] for at in range(depth)]
        self.filled = [self.unknown + 1] * depth

    def emit(self, law: Any, depth: int) -> int:
        """The number of its first row in that layer."""
        first = self.filled[depth]
        if isinstance(law, Plan):
            self._leaf(law, depth)
        elif law:
            parts = []
            for branch in law.branches:
                target = self._beyond(np.full(len(branch.step), self.unknown), depth)
                if branch.onward:
                    target = self.emit(branch.onward, depth + 1) + np.arange(len(branch.step))
                parts.append((branch.step, target, branch.lower, branch.upper, branch.chance))
            self._add(Rows.gathered(law.count, *map(np.concatenate, zip(*parts))), depth)
        return first

    def _leaf(self, plan: Plan, first: int) -> None:
        nodes, stages = Nodes(np.arange(len(plan.leak))), [*plan.moves, *plan.draws]
        self.leak = float(plan.leak.min(initial=self.leak))
        for done, depth in enumerate(range(first, self.depth)):
            rows, nodes, doubt = (stages[done] if done < len(stages) else _waiting)(nodes)
            next(self.progress)
            rest = plan.remaining[done] if done < len(plan.remaining) else np.zeros(len(plan.leak), np.int8)
            target, nodes = self._numbered(nodes, depth, rest)
            rows, unknown = replace(rows, target=target), int(self._beyond(np.array(self.unknown), depth))
            rows = rows if doubt is None else rows.doubting(doubt, unknown)
            if not done and plan.leak.any():
                rows = rows.leaking(plan.leak.clip(max=1), unknown)
            self._add(rows.leading_to(rows.target), depth)
            if not len(nodes.step):
                break

    def _numbered(self, nodes: Nodes, depth: int, rest: Ints | None) -> tuple[Ints, Nodes]:
        """The target of each entry, and the states that the next layer needs, one for each `rest`."""
        table, known = self.states.place_of_slot, sorted(nodes.slots)
        others = tuple(axis for axis in range(table.ndim) if axis not in known)
        place = np.where(table.min(others) == table.max(others), table.min(others), -1)
        place = np.broadcast_to(place[tuple(nodes.slots[axis] for axis in known)], len(nodes.step))
        if depth == self.depth - 1:
            return place, nodes.take(np.zeros(0, int))
        target = place - self.states.space.n_cells
        going = np.flatnonzero((target < 0) | (target > self.unknown))
        kept: Ints = going
        number: Ints = np.arange(len(going))
        if rest is not None and len(going) and not nodes.noises:
            digits = [*nodes.slots.values(), *nodes.pending.values(), *[rest[nodes.step]] * bool(rest.any())]
            first, number = _distinct(_keys(digits).take(going))
            kept = going.take(first)
        target[going] = self.filled[depth + 1] + number
        return target, nodes.take(kept)

    def _beyond(self, which: Ints, depth: int) -> Ints:
        return (self.states.beyond[which] if depth == self.depth - 1 else which).astype(np.int32)

    def _add(self, rows: Rows, depth: int) -> None:
        self.site.room -= len(rows.target)
        self.filled[depth] += len(rows)
        self.blocks[depth].append(replace(rows, target=rows.target.astype(np.int32)))


def _waiting(nodes: Nodes) -> Outcome:
    """While other leaves take more layers."""
    return Outcome(Rows.sure(np.arange(len(nodes.step))), nodes)


def _keys(digits: Sequence[Ints]) -> Ints:
    """A number for each combination, in their order."""
    keys, ends = np.zeros(len(digits[0]), np.int64), [(int(each.min()), int(each.max())) for each in digits]
    assert prod(hi - lo + 1 for lo, hi in ends) < 2**63
    for each, (lo, hi) in zip(digits, ends):
        keys *= hi - lo + 1
        keys += each
        keys -= lo
    return keys


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """An index of each distinct key, ascending, and each key's number among them."""
    if keys.max() > 8 * len(keys):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    table = np.full(keys.max() + 1, -1, np.int32)
    table[keys] = np.arange(len(keys), dtype=np.int32)
    first = table.take(distinct := np.flatnonzero(table >= 0))
    table[distinct] = np.arange(len(distinct), dtype=np.int32)
    return first, table.take(keys)
