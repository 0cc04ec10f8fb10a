"""From samples, or from a simulator's budget, to bounds for the initial set by runs of a fitted law."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.budget import Budget, Calls
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.system_law import Law
from npe2storm.solvers.forward.advice import where_to_sample
from npe2storm.solvers.forward.box_bounds import (
    BoxBounds,
    bound_box,
    extreme_starts,
    upper_for_every_policy,
)
from npe2storm.solvers.forward.extremes import spread_starts
from npe2storm.solvers.forward.learning import Lesson, learn
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.plain import Trials, sharing_runs, widened
from npe2storm.solvers.forward.playing import as_seen
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.pools import Pools, fit_pools
from npe2storm.solvers.forward.rollout import Model
from npe2storm.solvers.forward.runs import Chooser, exploring, likely, no_choice
from npe2storm.solvers.forward.tuning import TUNING

ROUNDS = 3  # of learning
SPREAD_STARTS = 5000
NO_SEARCH = (
    "Nothing shows how much better another policy could do, so on that side the bound is the whole range."
)


@dataclass(frozen=True, eq=False)
class Finding:
    """On the gain, from every point of the initial set. The policy attains `lower`; none exceeds `upper`."""

    lower: float
    upper: float
    estimate: float  # at the start that is worst for who asks
    gap: dict[str, float]
    leaving: float  # the open gain of runs that leave the ranges, from the start where that is most
    searched: bool = False  # whether `upper` rests on a search among the other policies
    policy: LearnedPolicy | None = None
    more_samples: str = ""
    notes: tuple[str, ...] = ()
    worst_start: Floats | None = None  # where the law was searched for one


class ForwardMethod:
    """`given` has policies that were found elsewhere. Without them, they are learned if there is a choice."""

    def __init__(
        self,
        scene: Scene,
        objectives: Mapping[str, Objective],
        confidence: float,
        seed: int,
        given: Mapping[str, Chooser] | None = None,
    ) -> None:
        self.scene, self.objectives, self.risk = scene, objectives, 1 - confidence
        self.rng, self.given = np.random.default_rng(seed), given or {}
        self.law: Pools | None = None
        self._lessons: dict[str, Lesson] = {}

    def from_data(self, data: Transitions, law: Law | None = None) -> dict[str, Finding]:
        self.law = fit_pools(self.scene.domain, data, law)
        self._learn(ROUNDS)
        return {name: self._finding(name) for name in self.objectives}

    def explore(self, budget: Calls) -> None:
        """Learns the policies, if there is a choice and none are given."""
        if (actions := len(budget.actions)) > 1 and not self.given:
            budget.draw_evenly(int(TUNING.even_share * budget.calls))
            self._fit(budget)
            self._learn(ROUNDS - 1)
            self._explore(budget, actions)
            self._fit(budget)
            self._learn(ROUNDS - 1)

    def from_simulator(self, budget: Calls) -> dict[str, Finding]:
        """After `explore`. It spends any calls that are left on runs from the box."""
        kept = 0 if len(budget.data) else int(TUNING.wider_share * budget.calls)
        groups = sharing_runs(self.objectives, len(budget.actions) > 1)
        for done, names in enumerate(groups if not self.scene.is_one_start else ()):
            objectives = [self.objectives[name] for name in names]
            trials = Trials(budget, self.scene, objectives, self.chooser(names[0]))
            self._visit_the_box(budget, trials, names, (budget.left - kept) // (len(groups) - done))
        if kept and len(visited := budget.data.x):
            budget.step(widened(self.scene, visited, budget.left, self.rng), np.zeros(budget.left, int))
        elif budget.left > budget.calls / 10:  # not even one run could be afforded
            budget.draw_evenly(budget.left)
        self._fit(budget)
        return {name: self._finding(name) for name in self.objectives}

    def _fit(self, budget: Calls) -> None:
        if not len(budget.data):  # every run was decided where it started
            budget.draw_evenly(budget.left // 4)
        self.law = None  # or both would be in memory at once
        self.law = fit_pools(self.scene.domain, budget.data)

    def chooser(self, name: str) -> Chooser:
        return self._lessons[name].policy if name in self._lessons else self.given.get(name, no_choice)

    def learn_by_playing(self, budget: Budget) -> dict[str, LearnedPolicy]:
        """After a survey. Episodes will judge the policies, so the law is trusted beyond its samples too."""
        for is_last in (False, True):
            self.scene, domain = as_seen(self.scene, budget), self.scene.domain
            self.law = fit_pools(domain, replace(budget.data, drawn_from=np.array([domain.lo, domain.hi])))
            self._learn(ROUNDS - 1)
            if not is_last:
                self._explore(budget, len(budget.actions))
        return {name: lesson.policy for name, lesson in self._lessons.items()}

    def _model(self, name: str) -> Model:
        assert self.law
        return Model(self.law, self.scene, self.objectives[name], self.chooser(name))

    def _learn(self, rounds: int) -> None:
        assert self.law
        for name in self.objectives if len(self.law.data.actions) > 1 and not self.given else ():
            self._lessons[name] = learn(self._model(name), rounds, self.rng, self._lessons.get(name))

    def _explore(self, budget: Budget, actions: int) -> None:
        starts = spread_starts(self.scene, SPREAD_STARTS, self.rng)
        for name, objective in self.objectives.items():
            choose = exploring(self.chooser(name), actions, TUNING.exploration, self.rng)
            calls = int(TUNING.exploring_share * budget.calls / len(self.objectives))
            Trials(budget, self.scene, [objective], choose).spend(calls, starts)

    def _visit_the_box(self, budget: Calls, trials: Trials, names: list[str], calls: int) -> None:
        """Half of the calls go to runs from all over the box, and half to its extreme starts."""
        end = trials.budget.left - calls
        trials.spend(calls // 2, spread_starts(self.scene, SPREAD_STARTS, self.rng))
        self._fit(budget)
        starts: list[Floats] = []
        for name in names:
            starts += extreme_starts(self._model(name), self.rng)
        trials.spend(trials.budget.left - end, np.array(starts))

    def _finding(self, name: str) -> Finding:
        lesson, model = self._lessons.get(name), self._model(name)
        box = bound_box(model, self.risk, self.rng)
        found = self._from_law(box, model.objective)
        if lesson or name in self.given:
            upper = upper_for_every_policy(model, box, lesson.values, self.risk, self.rng) if lesson else 1.0
            found = _for_every_policy(found, upper, says_so=lesson is not None)
        return replace(found, policy=lesson.policy if lesson else None)

    def _from_law(self, box: BoxBounds, objective: Objective) -> Finding:
        assert self.law
        worst, best = box.worst, box.best
        gap = {
            "leaving": worst.leaving,
            "no_data": worst.no_data,
            "starts": max(best.possible - worst.possible, 0),
        }
        gap["sampling"] = max(best.upper - worst.lower - sum(gap.values()), 0)
        feared, start = (worst, box.worst_start) if objective.is_wanted else (best, box.best_start)
        estimate, advice = likely(feared.sure, feared.possible), where_to_sample(self.law, feared, gap)
        return Finding(
            worst.lower,
            best.upper,
            estimate,
            gap,
            max(worst.leaving, best.leaving),
            more_samples=advice,
            worst_start=start,
        )


def _for_every_policy(found: Finding, upper: float, says_so: bool) -> Finding:
    upper = max(upper, found.upper)
    excess = upper - found.upper
    is_loose = says_so and upper == 1 and excess > found.upper - found.lower
    return replace(
        found,
        upper=upper,
        gap=found.gap | {"policy": excess},
        searched=upper < 1,
        notes=found.notes + (NO_SEARCH,) * is_loose,
    )
