"""Claims about the start from runs: of the real system, which prove them, or of a fitted law."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.abstraction.protocol import Guarantee
from npe2storm.data.budget import Budget
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.evaluate import maximises_policy, reward_of, verdict_of
from npe2storm.pctl.syntax import Expectation, Operator, Threshold
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.claim import Basis, Claim, PlainRuns, Scope, Side, Source, join
from npe2storm.results.learned import Learned
from npe2storm.results.progress import Progress, readable
from npe2storm.results.result import Answer
from npe2storm.routes.open_sides import open_sides, whole_range
from npe2storm.solvers.forward.counting import Count
from npe2storm.solvers.forward.objective import Objective, objective_of
from npe2storm.solvers.forward.plain import Trials, sharing_runs
from npe2storm.solvers.forward.policy import LearnedPolicy
from npe2storm.solvers.forward.runs import Chooser, likely, no_choice
from npe2storm.space.rewards import StepReward

if TYPE_CHECKING:
    from npe2storm.solvers.forward.method import Finding, ForwardMethod

TRIAL_SHARE = 0.05
FROM_RUNS = (
    "The bounds come from {:,} {}, and hold with at least this confidence. That is a theorem, and assumes "
    "only that the runs are independent."
)
FROM_LAW = (
    "The bounds come from runs of a fitted law, and hold {} with about this confidence. That is measured on "
    "known systems, not proved."
)
SEARCHED = " What another policy could do was bounded by a search."


@dataclass(frozen=True, eq=False)
class Start:
    """A claim, with what its answer says beside it."""

    claim: Claim
    gap: dict[str, float]
    notes: tuple[str, ...] = ()
    learned: Learned | None = None


class Questions:
    """Some of a problem's properties, as the forward solvers take them."""

    def __init__(
        self, problem: Problem, names: Iterable[str], data: Transitions | None = None, as_run: bool = False
    ) -> None:
        self.problem, self.scene, self.rewards = problem, problem.scene, problem.rewards(data)
        self.has_choice = len((data.actions if data else problem.actions) or ()) > 1 and not (
            as_run or problem.is_closed
        )
        self.objectives: dict[str, Objective] = {}
        for name in names:
            with located(problem.source, f"properties.{name}"):
                self.objectives[name] = objective_of(
                    problem.properties[name].formula, self.scene, self.rewards
                )

    def method(self, given: Mapping[str, Chooser] | None = None) -> "ForwardMethod":
        from npe2storm.solvers.forward.method import ForwardMethod

        problem = self.problem
        return ForwardMethod(self.scene, self.objectives, problem.estimator.confidence, problem.seed, given)

    def default_chooser(self) -> Chooser:
        return self.problem.controller.chooser() if self.problem.controller else no_choice

    def proved(self, budget: Budget, policies: Mapping[str, Chooser]) -> dict[str, Start]:
        """With all the calls that are left. With a choice, the claims are about those policies alone."""
        groups, found = sharing_runs(self.objectives, self.has_choice), {}
        for done, names in enumerate(groups):
            objectives = [self.objectives[name] for name in names]
            trials = Trials(budget, self.scene, objectives, policies.get(names[0], self.default_chooser()))
            for name, count in zip(names, trials.count(budget.left // (len(groups) - done)) or ()):
                found[name] = self.counted(name, count, "plain runs", budget.calls)
        return found

    def tried(self, name: str, budget: Budget, choose: Chooser, calls: float) -> Count | None:
        """To compare a policy with another, with a small part of those calls."""
        counts = Trials(budget, self.scene, [self.objectives[name]], choose).count(int(TRIAL_SHARE * calls))
        return counts[0] if counts else None

    def counted(self, name: str, count: Count, source: Source, samples: int) -> Start:
        """`samples` are all that the problem has."""
        objective, confidence = self.objectives[name], self.problem.estimator.confidence
        # A side that is joined with another source's must keep to its own half of the risk.
        threshold = objective.formula.threshold
        ends = count.bounds(objective, 1 - confidence, None if self.has_choice else threshold)
        if (
            not count.steps
            and count.sure == count.possible
            and not (self.scene.law or self.problem.environment)
        ):
            ends = objective.values(count.sure, count.sure)  # the one start decides it, with no step
        runs = "recorded episodes" if source == "episodes" else "plain runs"
        basis = Basis.half_of(source, Guarantee("certified", confidence, FROM_RUNS.format(count.runs, runs)))
        rewards, leaving = self.rewards, 0.0
        if len(count.exits):  # even one run that leaves shows that runs do
            leaving = count.most_leaving(1 - confidence) if count.leaving else 0.0
            domain, exits = self.problem.domain, count.exits
            rewards = {key: each.beyond(domain, None, exits) for key, each in rewards.items()}
        claim = self._claim(name, ends, likely(count.sure, count.possible), leaving, basis, rewards, False)
        gap = self._scaled(name, {"leaving": count.leaving, "no_data": count.lost})
        gap["sampling"] = max(ends[1] - ends[0] - sum(gap.values()), 0)
        claim = replace(
            claim,
            plain_runs=PlainRuns(count.runs, claim.lower, claim.upper, count.examples),
            failures=count.counterexamples,
        ).judged(threshold)
        if threshold and claim.verdict == "undecided" and np.isfinite(claim.upper - claim.lower):
            needed = count.runs_to_decide(objective, 1 - confidence, threshold, two_sided=self.has_choice)
            claim = replace(claim, samples_to_decide=needed and _round_up(samples * needed / count.runs))
        return Start(claim, gap)

    def fitted(self, name: str, found: "Finding", rewards: Mapping[str, StepReward]) -> Start:
        """`rewards` have ranges that hold what all the samples showed, which may be more than was known."""
        objective, notes = self.objectives[name], found.notes
        where = "on average over the starts" if self.scene.law else "for every point of the initial set"
        statement = FROM_LAW.format(where) + SEARCHED * found.searched
        basis = Basis.half_of(
            "fitted runs", Guarantee("approximate", self.problem.estimator.confidence, statement)
        )
        ends = objective.values(found.lower, found.upper)
        claim = self._claim(name, ends, found.estimate, found.leaving, basis, rewards, self.has_choice)
        if found.worst_start is not None and found.gap.get("starts", 0) > found.gap["sampling"]:
            place = self.problem.domain.point_text(found.worst_start)
            notes += (f"The worst start that was found has {place}.",)
        claim = replace(claim, more_samples="" if self.problem.simulator else found.more_samples)
        learned = self.learned(name, found.policy)
        return Start(claim.judged(objective.formula.threshold), self._scaled(name, found.gap), notes, learned)

    def joined(self, name: str, own: Start, other: Claim) -> Start:
        """With a choice, `own` is about one policy, so the best policy's side is taken from `other`. Without
        one, that only checks it."""
        formula, gap = self.objectives[name].formula, own.gap
        side: Side = "upper" if maximises_policy(formula) else "lower"
        claim = join(own.claim, other, side if self.has_choice else None).judged(formula.threshold)
        if self.has_choice and np.isfinite(width := claim.upper - claim.lower):
            gap = {cause: part * min(width / (sum(gap.values()) or 1), 1) for cause, part in gap.items()}
            gap["policy"] = gap.get("policy", 0) + max(width - sum(gap.values()), 0)
        # More runs of our policy decide a threshold only on its own side.
        is_ours = (
            formula.threshold and _holds(claim.estimate, formula.threshold) == self.objectives[name].is_wanted
        )
        if claim.verdict != "undecided" or (self.has_choice and not is_ours):
            claim = replace(claim, samples_to_decide=None)
        return replace(own, claim=claim, gap=gap)

    def alone(self, name: str, own: Start) -> Start:
        """With nothing to bound the best policy."""
        claim = own.claim
        return self.joined(name, own, replace(claim, lower=claim.range[0], upper=claim.range[1]))

    def _claim(
        self,
        name: str,
        ends: tuple[float, float],
        gain: float,
        leaving: float,
        basis: Basis,
        rewards: Mapping[str, StepReward],
        of_best: bool,
    ) -> Claim:
        """The share `leaving` of the steps earns as `rewards` allow beyond the ranges."""
        objective, scene = self.objectives[name], self.scene
        formula, whole = objective.formula, objective.values(0.0, 1.0)
        if isinstance(formula, Expectation):
            reward = rewards[reward_of(formula, rewards)]
            wider = objective_of(formula, scene, rewards).values(0.0, 1.0)
            boxes = scene.box[0][None], scene.box[1][None]
            is_open = np.ravel(open_sides(formula, reward, scene.domain, np.array([leaving]), boxes, of_best))
            widened = np.where(is_open, [-np.inf, np.inf], ends + leaving * np.subtract(wider, whole))
            ends, whole = (widened[0], widened[1]), whole_range(wider, reward)
        estimate = float(np.clip(objective.values(gain, gain)[0], *ends))
        scope: Scope = "on average" if scene.law or self.problem.environment else "every point"
        return Claim(float(ends[0]), float(ends[1]), estimate, scene.box, basis, basis, scope, whole)

    def _scaled(self, name: str, gap: dict[str, float]) -> dict[str, float]:
        return {cause: part * abs(self.objectives[name].scale) for cause, part in gap.items()}

    def learned(self, name: str, policy: LearnedPolicy | None) -> Learned | None:
        if policy is None or not (objective := self.objectives[name]).formula.policy:
            return None
        scene, written = self.scene, self.problem.keys.regions
        if not (objective.automaton and objective.has_memory):
            return Learned(policy, scene.domain, scene.box, None, (), {})
        progress = Progress(tuple(map(readable, objective.automaton.names)), objective.moves)
        shapes = {label: written[label] for label in objective.labels if label in written}
        return Learned(policy, scene.domain, scene.box, progress, objective.labels, shapes)


def with_samples_to_decide(answer: Answer, problem: Problem, samples: int) -> Answer:
    """For a claim that is no count. Only sampling's share of a margin shrinks: with the root of the samples,
    or with their number where it allows for events that were never seen."""
    start, formula = answer.start, problem.properties[answer.name].formula
    if not (start and start.verdict == "undecided" and isinstance(formula, Operator) and formula.threshold):
        return answer
    if start.samples_to_decide or set(start.sources) <= {"plain runs", "episodes"} or not samples:
        return answer
    distance = formula.threshold.value - start.estimate
    margin = start.upper - start.estimate if distance > 0 else start.estimate - start.lower
    shrinking = margin * answer.gap.get("sampling", 0) / (sum(answer.gap.values()) or 1)
    if not (shrinking > 0 and (room := abs(distance) - (margin - shrinking)) > 0):
        return answer
    is_rare = min(start.estimate - start.range[0], start.range[1] - start.estimate) < room / 2
    needed = _round_up(samples * (shrinking / room) ** (1 if is_rare else 2))
    return replace(answer, start=replace(start, samples_to_decide=needed))


def _holds(value: float, threshold: Threshold) -> bool:
    return verdict_of(value, value, threshold) == "holds"


def _round_up(samples: float) -> int:
    """To two digits."""
    unit = 10 ** max(int(np.log10(samples)) - 1, 0)
    return int(samples // unit + 1) * unit
