"""The actions that are safe enough, and the cheapest among them.

An action is allowed if it loses at most some tolerance against the best, at that stage and in all of the
cell. Such losses add up, so the recursion is run again with the worst of the allowed actions at every step,
and the tolerance is the largest tried at which that bound stays within the slack in every cell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.abstraction.stages import Recursion, Seen, Step
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.errors import InputError
from npe2storm.pctl.course import DONE, LOST, WON, Course, Earning
from npe2storm.pctl.task import Solution

MOST_ENTRIES = 200_000_000  # stages times actions times cells
TRIALS = 5  # of the tolerance; they find it to within a quarter
LITTLE = 0.01  # that one rule for all steps may lose, where the slack is less
FORESEEN = 100  # steps over which the cost of a run without a horizon is weighed

Allowed = Callable[[int], Bools]  # from a stage to (actions, *cells)
Span = tuple[Floats, Floats]  # a lower and an upper bound per state


@dataclass(frozen=True, eq=False)
class Guarded:
    """Actions, and the bound that every way of choosing among them attains."""

    values: Floats  # per state
    allowed: Bools  # (stages, actions, *cells)
    policy: Ints  # (stages, states) the preferred ones
    cost: Span | None = None  # of that policy, if there is a reward to prefer and a horizon


@dataclass(frozen=True, eq=False)
class Shielded:
    best: Guarded  # the best action alone
    by_stage: Guarded
    rule: Guarded | None  # with one stage for all steps, if that loses little
    solution: Solution


class Shielding:
    """`course` is the one whose bound a policy attains. `new_step` makes a step for each recursion."""

    def __init__(
        self, new_step: Callable[[], Step], course: Course, slack: float, prefer: str | None
    ) -> None:
        self.new_step, self.course, self.slack, self.prefer = new_step, course, slack, prefer
        step = new_step()
        self.parts, self.space, shape = step.parts, step.parts.space, (len(course.moves), *step.tried.shape)
        if np.prod(shape) > MOST_ENTRIES:
            raise InputError(
                f"a shield is limited to {MOST_ENTRIES:,} steps times actions times cells; use fewer of any"
            )
        self.tried, self.rounding = step.tried, step.rounding
        self.regret, self.is_apt = np.zeros(shape, np.float32), np.zeros(shape, bool)
        self.best = Recursion(step, course, watch=self._note).solve()
        assert self.best.policy is not None
        self.policy = self.best.policy
        self.chosen = self._one_hot(self.policy)

    def solve(self) -> Shielded:
        best = Guarded(self.best.low, self.chosen, self.policy)
        by_stage = self._widest(best, self.regret, self.is_apt, self.slack, slice(self.space.n_cells))
        rule = self._one_rule() if self.course.automaton is None and len(self.policy) > 1 else None
        if self.prefer:
            by_stage, rule = self._cheapest(by_stage), rule and self._cheapest(rule)
            best = self._with_cost(best)
        values = by_stage.values
        return Shielded(
            best, by_stage, rule, replace(self.best, low=values, high=values, policy=by_stage.policy)
        )

    def _note(self, seen: Seen) -> None:
        regret = self.parts.gather(np.maximum, seen.expected - seen.by_action)
        np.maximum(self.regret[seen.stage], regret, out=self.regret[seen.stage])
        # Where little is left to lose, every action would pass, and the shield would give up.
        keeps_half = 2 * self.parts.mean(seen.by_action) > self.parts.mean(seen.expected) + 2 * self.rounding
        self.is_apt[seen.stage] = self.tried & keeps_half

    def _widest(
        self, narrowest: Guarded, regret: Floats, is_apt: Bools, slack: float, cells: Ints | slice
    ) -> Guarded:
        """Bisects the tolerance's logarithm. Even at every step, a loss of its lower end would be within
        the slack."""
        steps = self.course.order(self.space.n_cells).sweeps(FORESEEN)
        low, high, found = slack / max(4 * steps, 1), slack, narrowest
        refused = np.zeros(0, bool)
        for _ in range(TRIALS if slack else 1):
            tolerance = np.sqrt(low * high)
            allowed = narrowest.allowed | (is_apt & (regret <= tolerance))
            if not (np.array_equal(allowed, found.allowed) or np.array_equal(allowed, refused)):
                values = self._attained(self.course, allowed)
                if self._loss(values, cells) <= slack + steps * self.rounding * (not slack):
                    found = replace(narrowest, values=values, allowed=allowed)
                else:
                    refused = allowed
            low, high = (tolerance, high) if np.array_equal(allowed, found.allowed) else (low, tolerance)
        return found

    def _one_rule(self) -> Guarded | None:
        """In each cell, the action whose greatest loss over the steps is least; of equals, that of step 0."""
        regret = np.where(self.tried, self.regret.max(0), np.inf)
        choice = (regret - self.rounding * self.chosen[0]).argmin(0)
        policy = self.policy[:1].copy()
        policy[0, : self.space.n_cells] = np.where(self.tried.any(0), choice, -1).ravel()
        allowed, starts = self._one_hot(policy), self.space.initial
        narrowest = Guarded(self._attained(self.course, allowed), allowed, policy)
        if self._loss(narrowest.values, starts) > max(self.slack, LITTLE):
            return None
        return self._widest(narrowest, regret[None], self.is_apt[:1], self.slack, starts)

    def _loss(self, values: Floats, cells: Ints | slice) -> float:
        sign = -1 if self.course.maximise_intervals else 1
        return float((sign * (self.best.low - values))[cells].max())

    def _attained(self, course: Course, allowed: Bools) -> Floats:
        return Recursion(self.new_step(), course, _by_stage(allowed), any_choice=True).solve().low

    def _one_hot(self, policy: Ints) -> Bools:
        is_taken = policy[:, None, : self.space.n_cells] == np.arange(len(self.tried))[:, None]
        return is_taken.reshape(len(policy), *self.tried.shape)

    def _cheapest(self, guarded: Guarded) -> Guarded:
        """By the upper bound on the cost, so that nothing unknown looks cheap."""
        found = Recursion(self.new_step(), self._costs()[1], _by_stage(guarded.allowed)).solve().policy
        assert found is not None
        found, cells = found[: len(guarded.policy)], slice(self.space.n_cells)
        is_allowed = (self._one_hot(found) & guarded.allowed).any(1).reshape(len(found), -1)
        policy = guarded.policy.copy()
        policy[:, cells] = np.where(is_allowed, found[:, cells], policy[:, cells])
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


def _by_stage(allowed: Bools) -> Allowed:
    return lambda stage: allowed[min(stage, len(allowed) - 1)]
