"""A question as stages: the one form in which every solver takes untils, path formulas and rewards.

A run in some stage takes a step, and the state that it enters says which stage comes next, or how the run
ends. A stage is the number of a step, or a state of a formula's automaton. All values lie in [0, 1]: a
total of rewards is scaled to the least and the greatest that its steps could bring.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.automaton import START, Automaton
from npe2storm.pctl.task import Solution, Task

# The ends of a run, in place of a stage: it is worth 0, or 1, or it earns nothing further.
LOST, WON, DONE = -1, -2, -3


@dataclass(frozen=True, eq=False)
class Earning:
    """A stage's value is its `share` of what its own step earns, and the remainder of the next value."""

    reward: str
    range: tuple[float, float]  # of one step; these count as 0 and 1
    share: Floats
    steps: int  # that earn, so that the total lies within so many times the range
    is_final: bool = False  # whether only the last state earns, in a stage of its own

    def scaled(self, earned: Floats) -> Floats:
        return (earned - self.range[0]) / (self.range[1] - self.range[0] or 1)

    def total(self, values: Floats) -> Floats:
        return self.steps * (self.range[0] + values * (self.range[1] - self.range[0]))


@dataclass(frozen=True, eq=False)
class Course:
    """A pessimistic course and its optimistic twin differ only in `letter` and `maximise_intervals`."""

    letter: Ints  # per state, the cells first and `unknown` last
    first: Ints  # [letter] the stage in which a run starts
    moves: Ints  # [stage, letter]
    maximise_policy: bool
    maximise_intervals: bool
    automaton: Automaton | None = None  # None: the stages are steps, and only the last may repeat
    earning: Earning | None = None
    until: Task | None = None  # if it is just that, which Storm and some methods take as it is

    @classmethod
    def of_until(cls, task: Task) -> "Course":
        stages = task.first + 1 if task.last is None else task.last
        step = np.arange(stages + 1)[:, None]
        stay, goal = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], bool)
        onward = np.where(step < stages, step, task.first if task.last is None else LOST)
        entering = np.where(goal & (step >= task.first), WON, np.where(stay, onward, LOST))
        aims = task.maximise_policy, task.maximise_intervals
        return cls(task.stay + 2 * task.goal, entering[0], entering[1:], *aims, until=task)

    @classmethod
    def of_automaton(cls, automaton: Automaton, letter: Ints, maximise: bool, hopeful: bool) -> "Course":
        stage = np.arange(len(automaton.names))
        stage[[automaton.accepting, automaton.rejecting]] = WON, LOST
        moves = stage[automaton.moves]
        return cls(letter, moves[START], moves, maximise, hopeful, automaton)

    @classmethod
    def of_reward(
        cls, reward: str, ends: tuple[float, float], steps: int, is_final: bool, beyond: Bools, maximise: bool
    ) -> tuple["Course", "Course"]:
        """The two courses of `C<=steps`, or of `I=steps`. From a state `beyond` the cells, all further steps
        bring the least in one, and the greatest in the other."""
        share = 1.0 * (np.arange(steps + 1) == steps) if is_final else 1 / np.arange(steps, 0, -1)
        onward = np.r_[np.arange(len(share)), LOST]
        entering = np.column_stack(np.broadcast_arrays(onward, LOST, WON))
        earning = Earning(reward, ends, share, 1 if is_final else steps, is_final)
        least = cls(1 * beyond, entering[0], entering[1:], maximise, False, earning=earning)
        return least, replace(least, letter=2 * beyond, maximise_intervals=True)

    @property
    def key(self) -> tuple[object, ...]:
        tables = self.letter.tobytes(), self.first.tobytes(), self.moves.tobytes()
        earns = self.earning and (self.earning.reward, self.earning.share.tobytes())
        return *tables, self.maximise_policy, self.maximise_intervals, earns

    @property
    def decisions(self) -> int:
        """The stages at which an action is taken."""
        return len(self.moves) - bool(self.earning and self.earning.is_final)

    @property
    def entered(self) -> Ints:
        """Per state, the stage of a run that starts there, or its end."""
        return self.first[self.letter]

    def as_until(self, stage: int) -> Task:
        """Where a step from this stage may go on, and where it wins."""
        if self.until:
            return self.until
        if self.automaton and stage not in (self.automaton.accepting, self.automaton.rejecting):
            stay, goal = (self.moves[stage] != LOST)[self.letter], (self.moves[stage] == WON)[self.letter]
        else:
            stay, goal = np.ones(len(self.letter), bool), np.zeros(len(self.letter), bool)
        return Task(stay, goal, 0, None, self.maximise_policy, self.maximise_intervals)

    def open_in(self, stage: int) -> Bools:
        """[letter] whether a run can be in this stage there, with nothing decided."""
        if self.automaton is not None:
            return (self.moves == stage).any(0)
        return (self.moves[stage - 1] if stage else self.first) == stage

    def ends_on(self, letter: int) -> Ints:
        """Per stage, how a run ends that reads this letter for ever. One that never ends is lost."""
        onward = self.moves[:, letter]
        for _ in range(len(onward).bit_length()):
            onward = np.where(onward >= 0, onward[onward.clip(0)], onward)
        return np.where(onward >= 0, LOST, onward)

    def ends_beyond(self, n_cells: int) -> Ints:
        """How a run ends that enters each state beyond the cells, from the start and from each stage."""
        entered = np.vstack([self.first, self.moves])[:, self.letter[n_cells:]]
        return np.r_[self.ends_on(self.letter[-1]), DONE, WON, LOST][entered]

    def order(self, n_cells: int) -> "Order":
        return Order(self, np.unique(self.letter[:n_cells]))


@dataclass(frozen=True, eq=False)
class Order:
    """The stages through which runs within the cells can go, whose letters these are."""

    course: Course
    letters: Ints

    @cached_property
    def starts(self) -> set[int]:
        if self.course.automaton is None:
            return set(range(min(len(self.course.moves), 1)))
        return {stage for stage in self.course.first[self.letters].tolist() if stage >= 0}

    @cached_property
    def successors(self) -> dict[int, set[int]]:
        """Every step has an entry, since a policy has an action for each."""
        moves, found = self.course.moves[:, self.letters], dict[int, set[int]]()
        pending = list(self.starts if self.course.automaton else range(len(moves)))
        while pending:
            if (stage := pending.pop()) not in found:
                found[stage] = {after for after in moves[stage].tolist() if after >= 0}
                pending += found[stage]
        return found

    @cached_property
    def blocks(self) -> list[tuple[list[int], bool]]:
        """Groups of stages, each after all that it leads to; and whether a run can stay in it for ever."""
        from scipy.sparse import csr_array  # which `check` can do without
        from scipy.sparse.csgraph import connected_components

        edges = np.array([(a, b) for a, after in self.successors.items() for b in after], int).reshape(-1, 2)
        graph = csr_array((np.ones(len(edges)), tuple(edges.T)), (len(self.course.moves) + 1,) * 2)
        group = connected_components(graph, connection="strong")[1].tolist()
        members: dict[int, list[int]] = {}
        sorter = TopologicalSorter[int]()
        for stage in sorted(self.successors, reverse=True):
            members.setdefault(group[stage], []).append(stage)
            sorter.add(group[stage], *{group[after] for after in self.successors[stage]} - {group[stage]})
        blocks = (members[each] for each in sorter.static_order())
        return [(block, len(block) > 1 or block[0] in self.successors[block[0]]) for block in blocks]

    @property
    def repeats(self) -> bool:
        return any(loops for _, loops in self.blocks)

    def sweeps(self, per_loop: int) -> int:
        """The steps of a recursion, if a stage that repeats takes so many."""
        return sum(len(block) * (per_loop if loops else 1) for block, loops in self.blocks)


Pair = tuple[Solution, Solution]
Solver = Callable[[Course, Course], Pair]  # of a pessimistic course and its optimistic twin
