"""From samples, or from a simulator's budget, to bounds for the initial set.

With a simulator and one start there are two intervals for a policy: the proof from its plain runs, and the
law's, which pools the noise of all steps and so can be narrower. The law's is taken only if it is narrower
and its estimate lies within the proof. They are not intersected, since that would add up their risks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.budget import Budget
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.scalable.law import ScalableLaw, fit_scalable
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
from npe2storm.solvers.forward.plain import PlainBounds, Trials, widened
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.rollout import Model
from npe2storm.solvers.forward.runs import Chooser, exploring, no_choice
from npe2storm.solvers.forward.tuning import TUNING

ROUNDS = 3  # of learning
SPREAD_STARTS = 5000
SET_ASIDE = "The fitted law's estimate lies outside the bounds from plain runs, so only those are reported."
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
    is_proof: bool = False
    searched: bool = False  # whether `upper` rests on a search among the other policies
    plain: PlainBounds | None = None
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
        self.is_point = bool((scene.box[0] == scene.box[1]).all())
        self.law: ScalableLaw | None = None
        self._lessons: dict[str, Lesson] = {}

    def from_data(self, data: Transitions) -> dict[str, Finding]:
        self.law = fit_scalable(self.scene.domain, data)
        self._learn(ROUNDS)
        return {name: self._finding(name, None) for name in self.objectives}

    def from_simulator(self, budget: Budget) -> dict[str, Finding]:
        """It spends all the calls that are left."""
        actions = len(budget.simulator.actions)
        if actions > 1 and not self.given:
            budget.draw_evenly(int(TUNING.even_share * budget.calls))
            self._fit(budget)
            self._learn(ROUNDS - 1)
            self._explore(budget, actions)
            self._fit(budget)
            self._learn(ROUNDS - 1)
        # Without a choice, the same runs serve every property.
        groups = [[name] for name in self.objectives] if actions > 1 else [list(self.objectives)]
        plain: dict[str, PlainBounds] = {}
        kept = 0 if len(budget.data) else int(TUNING.wider_share * budget.calls)
        for done, names in enumerate(groups):
            trials = Trials(
                budget, self.scene, [self.objectives[name] for name in names], self._chooser(names[0])
            )
            calls = (budget.left - kept) // (len(groups) - done)
            if self.is_point:
                end = budget.left - calls
                plain |= dict(zip(names, trials.prove(calls, self.risk) or ()))
                trials.spend(budget.left - end, self.scene.box[0][None])
            else:
                self._visit_the_box(trials, names, calls)
        if kept and len(visited := budget.data.x):
            budget.step(widened(self.scene, visited, budget.left, self.rng), np.zeros(budget.left, int))
        try:
            self._fit(budget)
        except InputError:
            if len(plain) < len(self.objectives):
                raise
            self.law = None  # the plain runs need none
        return {name: self._finding(name, plain.get(name)) for name in self.objectives}

    def _fit(self, budget: Budget) -> None:
        if not len(budget.data):  # every run was decided where it started
            budget.draw_evenly(budget.left // 4)
        self.law = fit_scalable(self.scene.domain, budget.data)

    def _chooser(self, name: str) -> Chooser:
        return self._lessons[name].policy if name in self._lessons else self.given.get(name, no_choice)

    def _model(self, name: str) -> Model:
        assert self.law
        return Model(self.law, self.scene, self.objectives[name], self._chooser(name))

    def _learn(self, rounds: int) -> None:
        assert self.law
        for name in self.objectives if len(self.law.data.actions) > 1 and not self.given else ():
            self._lessons[name] = learn(self._model(name), rounds, self.rng, self._lessons.get(name))

    def _explore(self, budget: Budget, actions: int) -> None:
        starts = spread_starts(self.scene, SPREAD_STARTS, self.rng)
        for name, objective in self.objectives.items():
            choose = exploring(self._chooser(name), actions, TUNING.exploration, self.rng)
            calls = int(TUNING.exploring_share * budget.calls / len(self.objectives))
            Trials(budget, self.scene, [objective], choose).spend(calls, starts)

    def _visit_the_box(self, trials: Trials, names: list[str], calls: int) -> None:
        """Half of the calls go to runs from all over the box, and half to its extreme starts."""
        end = trials.budget.left - calls
        trials.spend(calls // 2, spread_starts(self.scene, SPREAD_STARTS, self.rng))
        self._fit(trials.budget)
        starts: list[Floats] = []
        for name in names:
            starts += extreme_starts(self._model(name), self.rng)
        trials.spend(trials.budget.left - end, np.array(starts))

    def _finding(self, name: str, plain: PlainBounds | None) -> Finding:
        lesson, has_choice = self._lessons.get(name), name in self._lessons or name in self.given
        box = bound_box(self._model(name), self.risk, self.rng) if self.law else None
        agrees = box and not (plain and (box.worst.sure > plain.upper or box.best.possible < plain.lower))
        if box and agrees and not (plain and _is_narrower(plain, box, has_choice)):
            found = self._from_law(box, self.objectives[name])
        else:
            assert plain
            found = _from_runs(plain, (SET_ASIDE,) * (box is not None and not agrees))
        if has_choice:
            upper = 1.0
            if lesson and box and agrees:
                upper = upper_for_every_policy(self._model(name), box, lesson.values, self.risk, self.rng)
            found = _for_every_policy(found, upper, says_so=lesson is not None)
        return replace(found, plain=plain, policy=lesson.policy if lesson else None)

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
        estimate, advice = _likely(feared.sure, feared.possible), where_to_sample(self.law, feared, gap)
        return Finding(worst.lower, best.upper, estimate, gap, more_samples=advice, worst_start=start)


def _is_narrower(plain: PlainBounds, box: BoxBounds, has_choice: bool) -> bool:
    """With a choice only the lower side counts, since the upper one must hold for other policies too."""
    own = box.worst
    if has_choice:
        return plain.possible - plain.lower <= own.possible - own.lower
    return plain.upper - plain.lower <= own.upper - own.lower


def _from_runs(plain: PlainBounds, notes: tuple[str, ...]) -> Finding:
    gap = {"leaving": plain.leaving, "no_data": 0.0, "sampling": plain.upper - plain.lower - plain.leaving}
    estimate = _likely(plain.sure, plain.possible)
    return Finding(plain.lower, plain.upper, estimate, gap, True, notes=notes)


def _for_every_policy(found: Finding, upper: float, says_so: bool) -> Finding:
    upper = max(upper, found.upper)
    excess = upper - found.upper
    is_loose = says_so and upper == 1 and excess > found.upper - found.lower
    return replace(
        found,
        upper=upper,
        gap=found.gap | {"policy": excess},
        is_proof=found.is_proof and upper == 1,
        searched=upper < 1,
        notes=found.notes + (NO_SEARCH,) * is_loose,
    )


def _likely(sure: float, possible: float) -> float:
    """Runs that cannot be followed are taken to end like those that can."""
    return (sure + 5e-7) / (1 - (possible - sure) + 1e-6) if possible > sure else sure
