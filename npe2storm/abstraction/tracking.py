"""An exported model in step with the automata of its path formulas, on which each is a plain until.

Every state keeps its number, and stands for a run that starts there. Copies follow for runs that have come
further. A formula's labels mark the step that decides it. Once all are decided they start again, since
nothing reads what follows, and that spares a whole copy of the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from npe2storm.abstraction.layout import ModelStates
from npe2storm.arrays import Ints
from npe2storm.errors import InputError
from npe2storm.imdp import IntervalMDP, Reward, spans
from npe2storm.pctl.course import DONE, Course

MOST_MEMORIES = 20_000


class TooLarge(InputError):
    """A product beyond its limit."""


@dataclass(frozen=True, eq=False)
class Tracked:
    model: IntervalMDP
    source: Ints  # each state's original
    stages: Ints  # (courses, states) with DONE for a formula that was decided at an earlier step


class Tracking:
    """States of one *kind* are alike to all the automata. A *node* is a memory in which a kind is entered.
    Kind k has the node k at the start."""

    def __init__(self, states: ModelStates, courses: Sequence[Course]) -> None:
        space, index = states.space, np.arange(states.count)
        is_beyond = (states.owner >= space.n_cells) + 1 * (index == space.unknown)
        is_target = np.isin(index, states.of_target)
        traits = np.column_stack([is_beyond, is_target, *(each.letter[states.owner] for each in courses)])
        kinds, kind_of = np.unique(traits, axis=0, return_inverse=True)
        self.kind, self.sizes = kind_of.ravel(), np.bincount(kind_of.ravel())

        def started(kind: int) -> tuple[int, ...]:
            return tuple(int(each.first[letter]) for each, letter in zip(courses, kinds[kind, 2:]))

        def moved(memory: tuple[int, ...], kind: int) -> tuple[int, ...]:
            if all(stage < 0 for stage in memory):
                return started(kind)
            steps = zip(courses, memory, kinds[kind, 2:])
            return tuple(
                int(each.moves[stage, letter]) if stage >= 0 else DONE for each, stage, letter in steps
            )

        self.nodes = [(started(kind), kind) for kind in range(len(kinds))]
        numbers, self.onward = {node: number for number, node in enumerate(self.nodes)}, list[Ints]()
        for memory, kind in self.nodes:  # it grows
            self.onward.append(onward := np.zeros(len(kinds), np.int32))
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
        """Of each state, on average."""
        return float(self.sizes[self.kind_of_node].sum() / len(self.kind))

    def product(self, model: IntervalMDP, most: int) -> Tracked:
        of_kind = np.bincount(self.kind, np.diff(model.row_start[model.state_start]))
        if (count := int(of_kind[self.kind_of_node].sum())) > most:
            raise TooLarge(
                f"with its automaton the interval model would have {count:,} transitions, and the limit is "
                f"{most:,}; use fewer cells, or shorter step bounds"
            )
        by_kind, first = np.argsort(self.kind, kind="stable"), np.r_[0, np.cumsum(self.sizes)]
        rank = np.argsort(by_kind) - first[self.kind]
        later = self.kind_of_node[len(self.sizes) :]
        source = np.r_[: model.n_states, by_kind[spans(first, later)]]
        node = np.r_[self.kind, np.repeat(np.arange(len(later)) + len(self.sizes), self.sizes[later])]
        offset = np.r_[self.sizes * 0, model.n_states + np.cumsum(self.sizes[later]) - self.sizes[later]]

        rows = spans(model.state_start, source)
        lengths, taken = np.diff(model.row_start)[rows], spans(model.row_start, rows)
        successor = model.target[taken]
        choices = np.diff(model.state_start)[source]
        entered = np.array(self.onward)[np.repeat(np.repeat(node, choices), lengths), self.kind[successor]]
        target = np.where(entered < len(self.sizes), successor, offset[entered] + rank[successor])
        order = csr_array((taken, target, np.r_[0, np.cumsum(lengths)]), (len(rows), len(source)))
        order.sort_indices()
        product = replace(
            model,
            state_start=np.r_[0, np.cumsum(choices)],
            row_start=order.indptr,
            target=order.indices,
            lower=model.lower[order.data],
            upper=model.upper[order.data],
            labels={name: holds[source] for name, holds in model.labels.items()},
            action=model.action[rows],
            rewards={name: Reward(r.state[source], r.action[rows]) for name, r in model.rewards.items()},
        )
        return Tracked(product, source, np.array([memory for memory, _ in self.nodes]).T[:, node])
