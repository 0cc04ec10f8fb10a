"""A model in step with the automata of its path formulas, on which each is a plain until.

Every place keeps its number, and stands for a run that starts there. Copies follow for runs that have come
further. A formula's labels mark the step that decides it. Once all are decided they start again, since
nothing reads what follows, and that spares a whole copy of the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.layers import Layers
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Ints
from npe2storm.errors import InputError
from npe2storm.imdp import spans
from npe2storm.pctl.course import DONE, Course

MOST_MEMORIES = 20_000


class TooLarge(InputError):
    """A model beyond its limit."""


@dataclass(frozen=True, eq=False)
class Tracked:
    layers: Layers
    stages: Ints  # (courses, places) with DONE for a formula that was decided at an earlier step


class Tracking:
    """Places of one *kind* are alike to all the automata. A *node* is a memory in which a kind is entered.
    Kind k has the node k at the start."""

    def __init__(self, states: ModelStates, courses: Sequence[Course]) -> None:
        space, index = states.space, np.arange(states.count)
        is_beyond = (states.owner >= space.n_cells) + 1 * (index == space.unknown)
        is_target = np.isin(index, np.r_[states.arrivals, states.beyond])
        traits = np.column_stack([is_beyond, is_target, *(each.letter[states.owner] for each in courses)])
        kinds, kind_of = np.unique(traits, axis=0, return_inverse=True)
        self.kind, self.sizes = kind_of.ravel(), np.bincount(kind_of.ravel())

        def started(kind: int) -> tuple[int, ...]:
            return tuple(int(each.first[letter]) for each, letter in zip(courses, kinds[kind, 2:]))

        def moved(memory: tuple[int, ...] | None, kind: int) -> tuple[int, ...]:
            if memory is None:
                return started(kind)
            steps = zip(courses, memory, kinds[kind, 2:])
            return tuple(
                int(each.moves[stage, letter]) if stage >= 0 else DONE for each, stage, letter in steps
            )

        self.nodes = [(started(kind), kind) for kind in range(len(kinds))]
        numbers = {node: number for number, node in enumerate(self.nodes)}
        # The nodes that go on alike share the states within their steps.
        self.groups: dict[tuple[int, ...] | None, tuple[list[int], Ints]] = {}
        for number, (held, kind) in enumerate(self.nodes):  # it grows
            memory = held if max(held) >= 0 else None
            members, onward = self.groups.setdefault(memory, ([], np.zeros(len(kinds), np.int32)))
            members.append(number)
            for after in np.flatnonzero(kinds[:, 0] == 2 if kinds[kind, 0] else kinds[:, 1]).tolist():
                if (node := (moved(memory, after), after)) not in numbers:
                    numbers[node] = len(self.nodes)
                    self.nodes.append(node)
                onward[after] = numbers[node]
            if len(self.nodes) > MOST_MEMORIES:
                raise TooLarge(f"its automata have more than the limit of {MOST_MEMORIES:,} states together")
        self.kind_of_node = np.array([kind for _, kind in self.nodes])

    @property
    def copies(self) -> float:
        """Of each place, on average."""
        return float(self.sizes[self.kind_of_node].sum() / len(self.kind))

    def product(self, layers: Layers, most: int) -> Tracked:
        by_kind, first = np.argsort(self.kind, kind="stable"), np.r_[0, np.cumsum(self.sizes)]
        rank = np.argsort(by_kind) - first[self.kind]
        later, places = self.kind_of_node[len(self.sizes) :], len(self.kind)
        source = np.r_[:places, by_kind[spans(first, later)]]
        node = np.r_[self.kind, np.repeat(np.arange(len(later)) + len(self.sizes), self.sizes[later])]
        offset = np.r_[self.sizes * 0, places + np.cumsum(self.sizes[later]) - self.sizes[later]]
        has_row = layers.has_row[source]
        node_of_row, original_row = node[np.nonzero(has_row)[0]], layers.row_of[source][has_row]

        blocks: list[list[Rows]] = [[] for _ in layers.rows]
        order, count = [], 0
        for members, onward in self.groups.values():
            order.append(own := np.flatnonzero(np.isin(node_of_row, members)))
            *inner, last = layers.part(original_row[own])
            if (count := count + sum(len(rows.target) for rows in (*inner, last))) > most:
                raise TooLarge(
                    f"with its automaton the interval model would have over the limit of {most:,} "
                    "transitions; use fewer cells, or shorter step bounds"
                )
            for depth, rows in enumerate(inner):
                blocks[depth].append(replace(rows, target=rows.target + sum(map(len, blocks[depth + 1]))))
            entered = onward[self.kind[last.target]]
            copy = np.where(entered < len(self.sizes), last.target, offset[entered] + rank[last.target])
            blocks[-1].append(last.leading_to(copy.astype(np.int32)))
        top, *others = map(Rows.joined, blocks)
        product = Layers(
            replace(layers.states, copied=source[places:]),
            has_row,
            layers.tried[source],
            (top.take(np.argsort(np.concatenate(order))), *others),
            leak=layers.leak,
        )
        return Tracked(product, np.array([memory for memory, _ in self.nodes]).T[:, node])
