"""The actions that are safe enough, and the cheapest among them.

An action is allowed if it loses at most some tolerance against the best, at that stage and in all of the
cell. Such losses add up, so the recursion is run again with the worst of the allowed actions at every step,
and the tolerance is the largest tried at which that bound stays within the slack in every cell.
"""

from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.recursion import TIE, Recursion
from npe2storm.abstraction.step import Step
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.engines.recursion import Seen
from npe2storm.errors import InputError
from npe2storm.pctl.course import DONE, LOST, WON, Course, Earning
from npe2storm.pctl.task import Solution

MOST_ENTRIES = 200_000_000  # stages times actions times cells
TRIALS = 8  # of the tolerance; they find it to within 3%, since many actions may lose nearly as much
LITTLE = 0.01  # that one rule for all steps may lose, where the slack is less
FORESEEN = 100  # steps over which the cost of a run without a horizon is weighed

Span = tuple[Floats, Floats]  # a lower and an upper bound per place


@dataclass(frozen=True, eq=False)
class Guarded:
    """Actions, and the bound that every way of choosing among them attains."""

    values: Floats  # per place
    allowed: Bools  # (stages, cells, actions)
    policy: Ints  # (stages, cells) the preferred ones
    cost: Span | None = None  # of that policy, if there is a reward to prefer and a horizon


@dataclass(frozen=True, eq=False)
class Shielded:
    best: Guarded  # each cell's best action alone
    by_stage: Guarded
    rule: Guarded | None  # with one stage for all steps, if that loses little
    solution: Solution


class Shielding:
    """`course` is the one whose bound a policy attains. No landing state may span two cells."""

    def __init__(self, step: Step, course: Course, slack: float, prefer: str | None) -> None:
        self.step, self.course, self.slack, self.prefer = step, course, slack, prefer
        self.states, self.space = step.layers.states, step.layers.states.space
        self.cells = slice(self.space.n_cells)
        self.tried = np.zeros((self.space.n_states, step.layers.tried.shape[1]), bool)
        np.logical_or.at(self.tried, self.states.owner, step.layers.tried)
        self.tried = self.tried[self.cells]
        if np.prod(shape := (len(course.moves), *self.tried.shape)) > MOST_ENTRIES:
            raise InputError(
                f"a shield is limited to {MOST_ENTRIES:,} steps times actions times cells; use fewer of any"
            )
        self.regret, self.is_apt = np.zeros(shape, np.float32), np.zeros(shape, bool)
        self.best = Recursion(step, course, per_cell=True, watch=self._note).solve()
        assert self.best.policy is not None
        self.policy = self.best.policy[:, self.cells]
        self.chosen = self._one_hot(self.policy)

    def solve(self) -> Shielded:
        best = Guarded(self.best.low, self.chosen, self.policy)
        by_stage = self._widest(best, self.regret, self.is_apt, self.slack, self.states.starts)
        rule = self._one_rule() if self.course.automaton is None and len(self.policy) > 1 else None
        if self.prefer:
            by_stage, rule = self._cheapest(by_stage), rule and self._cheapest(rule)
            best = self._with_cost(best)
        solution = replace(self.best, low=by_stage.values, high=by_stage.values, policy=by_stage.policy)
        return Shielded(best, by_stage, rule, solution)

    def _note(self, seen: Seen) -> None:
        owner = self.states.owner[seen.places]
        np.maximum.at(self.regret[seen.stage], owner, seen.expected[:, None] - seen.by_action)
        # Where little is left to lose, every action would pass, and the shield would give up.
        surplus = np.zeros(self.tried.shape)
        np.add.at(surplus, owner, 2 * seen.by_action - seen.expected[:, None] - TIE)
        self.is_apt[seen.stage] = self.tried & (surplus > 0)

    def _widest(
        self, narrowest: Guarded, regret: Floats, is_apt: Bools, slack: float, places: Ints
    ) -> Guarded:
        """Bisects the tolerance's logarithm. Even at every step, a loss of its lower end would be within
        the slack."""
        steps = self.course.order(self.space.n_cells).sweeps(FORESEEN)
        low, high, found = slack / max(4 * steps, 1), slack, narrowest
        refused = np.zeros(0, bool)
        for _ in range(TRIALS if slack else 1):
            tolerance = np.sqrt(low * high)
            allowed = narrowest.allowed | (is_apt & (regret <= tolerance + TIE))
            if not (np.array_equal(allowed, found.allowed) or np.array_equal(allowed, refused)):
                values = self._attained(self.course, allowed)
                if self._loss(values, places) <= slack + 2 * steps * TIE * (not slack):
                    found = replace(narrowest, values=values, allowed=allowed)
                else:
                    refused = allowed
            low, high = (tolerance, high) if np.array_equal(allowed, found.allowed) else (low, tolerance)
        return found

    def _one_rule(self) -> Guarded | None:
        """In each cell, the action whose greatest loss over the steps is least; of equals, that of step 0."""
        regret = np.where(self.tried, self.regret.max(0), np.inf)
        policy = np.where(self.tried.any(1), (regret - TIE * self.chosen[0]).argmin(1), -1)[None]
        allowed, starts = self._one_hot(policy), self.states.initial
        narrowest = Guarded(self._attained(self.course, allowed), allowed, policy)
        if self._loss(narrowest.values, starts) > max(self.slack, LITTLE):
            return None
        return self._widest(narrowest, regret[None], self.is_apt[:1], self.slack, starts)

    def _loss(self, values: Floats, places: Ints) -> float:
        sign = -1 if self.course.maximise_intervals else 1
        return float((sign * (self.best.low - values))[places].max())

    def _attained(self, course: Course, allowed: Bools) -> Floats:
        return Recursion(self.step, course, allowed, any_choice=True).solve().low

    def _one_hot(self, policy: Ints) -> Bools:
        return np.asarray(policy[..., None] == np.arange(self.tried.shape[1]))

    def _cheapest(self, guarded: Guarded) -> Guarded:
        """By the upper bound on the cost, so that nothing unknown looks cheap."""
        found = Recursion(self.step, self._costs()[1], guarded.allowed, per_cell=True).solve().policy
        assert found is not None
        found = found[: len(guarded.policy), self.cells]
        policy = np.where((self._one_hot(found) & guarded.allowed).any(2), found, guarded.policy)
        return self._with_cost(replace(guarded, policy=policy))

    def _with_cost(self, guarded: Guarded) -> Guarded:
        if not self._has_horizon:
            return guarded
        (least, greatest), taken = self._costs(), self._one_hot(guarded.policy)
        assert least.earning
        lower, upper = (least.earning.total(self._attained(each, taken)) for each in (least, greatest))
        return replace(guarded, cost=(lower, upper))

    @property
    def _has_horizon(self) -> bool:
        return self.course.automaton is None and not (self.course.moves[-1:] >= 0).any()

    def _costs(self) -> tuple[Course, Course]:
        """The total over the horizon, for a policy that is to avoid something. For any other it ends once a
        cell decides the property."""
        assert self.prefer
        course, stages = self.course, len(self.course.moves)
        ends, beyond = (
            self.space.rewards[self.prefer].range,
            np.arange(self.space.n_states) >= self.space.n_cells,
        )
        if self._has_horizon and not course.maximise_policy:
            return Course.of_reward(self.prefer, ends, stages, False, beyond, maximise=False)
        share = 1 / np.arange(stages, 0, -1) if self._has_horizon else np.full(stages, 1 / FORESEEN)
        earning = Earning(self.prefer, (min(ends[0], 0), max(ends[1], 0)), share, stages)
        entering = np.vstack([course.first, course.moves])
        entering = np.c_[np.where(entering < 0, DONE, entering), np.tile([LOST, WON], (stages + 1, 1))]
        least, greatest = (
            Course(
                np.where(beyond, len(course.first) + hopeful, course.letter),
                entering[0], entering[1:], False, hopeful, course.automaton, earning,
            )
            for hopeful in (False, True)
        )  # fmt: skip
        return least, greatest
