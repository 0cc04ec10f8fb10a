"""A property's answer on a lattice: its bounds, its policy, and where the gap comes from."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.on_model import ModelSolver, evaluator_of
from npe2storm.abstraction.protocol import Estimate, Method
from npe2storm.abstraction.shield import Shielded, Shielding
from npe2storm.arrays import Floats
from npe2storm.pctl.course import Course, Pair, Solver
from npe2storm.pctl.evaluate import Bounds
from npe2storm.pctl.parser import Property
from npe2storm.pctl.syntax import Operator, asks_for_a_policy, horizon, require_checkable
from npe2storm.pctl.task import Solution
from npe2storm.problem import Problem
from npe2storm.results.result import Answer
from npe2storm.routes.advice import WORTH, advise, split_gap
from npe2storm.routes.lattice.policy_tables import PolicyTables
from npe2storm.routes.lattice.start_claim import with_start
from npe2storm.routes.open_sides import with_open_sides
from npe2storm.space.states import StateSpace

CUT_SHORT = (
    "The recursion reached its limit of work after {:,} steps. Its bounds hold, but more steps would have "
    "narrowed them; a step bound, or fewer cells or actions, avoids that."
)

WORTH_REFINING = 0.15  # the cells' share of the gap, below which finer ones would hardly move the bounds


class Answerer:
    """The model's bounds are the answer, unless the method has a recursion of its own."""

    def __init__(
        self, problem: Problem, space: StateSpace, method: Method, solver: ModelSolver | None = None
    ) -> None:
        self.problem, self.space, self.method, self.solver = problem, space, method, solver
        self.shield = problem.shield
        self.several_actions = method.supported.shape[1] > 1
        self.starts = space.initial  # the cells whose gap the advice is about
        self.coarseness = 0.0  # as in `Abstraction`
        self._pairs: dict[object, Pair] = {}
        self._estimates: dict[object, Estimate | None] = {}
        self._shields: dict[object, Shielded] = {}

    def prepare(self, entry: Property) -> None:
        """Whatever must be known of all properties before any is answered."""

    def finer_cells_may_decide(self, entry: Property) -> bool | None:
        """None unless it is a threshold that is left open for the initial set."""
        if not (isinstance(entry.formula, Operator) and entry.formula.threshold) or self._has_own_start:
            return None
        bounds, starts = self._bound(entry, self._pair), self.space.initial
        assert bounds.verdict is not None
        if "fails" in bounds.verdict[starts] or not len(starts := starts[bounds.verdict[starts] != "holds"]):
            return None
        width, size = bounds.upper - bounds.lower, bounds.range[1] - bounds.range[0]
        gap = split_gap(width, size, self._estimate(bounds), None, starts, self.coarseness)
        return gap.get("grid", 0) > WORTH_REFINING * sum(gap.values())

    def on_model(self, entry: Property) -> Bounds | None:
        return self._bound(entry, self.solver) if self.solver else None

    def answer(self, name: str, entry: Property) -> Answer:
        best = bounds = self._bound(entry, self._pair)
        if shielded := self._shielded(entry, best):
            bounds = self._bound(entry, partial(self._under_shield, best, shielded))
        (lower, upper), causes, on_model = self._sides(bounds), self._estimate(bounds), self.on_model(entry)
        given_up = (upper - lower) - np.subtract(*self._sides(best)[::-1]) if shielded else None
        size, guarantee = bounds.range[1] - bounds.range[0], self.method.guarantee
        width, starts = (upper - lower).ravel(), self.starts
        if at_start := self._at_start(
            entry, best, shielded
        ):  # it comes after the cells, and the gap is then about it
            given_up = None if given_up is None else np.append(given_up, given_up.flat[starts].mean())
            width, starts = np.r_[width, at_start[0].upper - at_start[0].lower], np.array([len(width)])
        gap = split_gap(width, size, causes, given_up, starts, self.coarseness)
        imdp_lower, imdp_upper = self._sides(on_model) if on_model else (None, None)
        verdict, steps = bounds.verdict if guarantee.kind != "none" else None, horizon(entry.formula)
        for_ever = bounds.complement and steps is None and lower.flat[self.space.initial].max() < 1e-3
        solutions = [
            *(self._pair(*bounds.courses) if bounds.courses else ()),
            *([shielded.solution] if shielded else ()),
        ]
        notes = [CUT_SHORT.format(each.iterations) for each in solutions if each.cut_short][:1]
        if bounds.courses and (earning := bounds.courses[0].earning):
            notes.append(WORTH.format(*earning.range, earning.reward))
        answer = Answer(
            name, entry.text, self.space, lower, upper,
            self._shaped(self._best_value(entry, bounds, causes)).clip(lower, upper), imdp_lower, imdp_upper,
            verdict=None if verdict is None else self._shaped(verdict),
            horizon=steps,
            tighter=bool(np.any(lower != imdp_lower) or np.any(upper != imdp_upper)),
            policy=None,
            gap=gap,
            advice=advise(gap, size, guarantee.kind, for_ever),
            imdp_verdict=None if verdict is None or not on_model else self._shaped(on_model.verdict),
            notes=tuple(notes),
            guarantee=guarantee,
            known=self._shaped(self.method.supported.sum(1) > 0),
            range=bounds.range,
        )  # fmt: skip
        answer = with_open_sides(answer, entry.formula, causes, self.several_actions)
        answer = with_start(self.problem, answer, at_start)
        if bounds.policy is None or not self.several_actions:
            return answer
        course = _attainable(bounds)
        tables = PolicyTables(self.solver.states if self.solver else ModelStates(self.space), course)
        if not (shielded and self.shield):
            policy, finer = tables.on_places(bounds.policy)
            return replace(answer, policy=policy, landing_policy=finer, progress=tables.progress)
        shield = tables.shield(shielded, self.shield, bounds, course.maximise_intervals != bounds.complement)
        return replace(answer, policy=tables.actions(bounds.policy), progress=tables.progress, shield=shield)

    def _at_start(
        self, entry: Property, bounds: Bounds, shielded: Shielded | None
    ) -> tuple[Bounds, float] | None:
        """The bounds and the estimate of the start's own state, if the model has one."""
        if not (
            self.solver and self._has_own_start and bounds.courses and isinstance(entry.formula, Operator)
        ):
            return None
        own, solutions = self.solver.states.starts[-1:], []
        for course in bounds.courses:
            found = (
                shielded.solution if shielded and course is _attainable(bounds) else self.solver.solve(course)
            )
            ends = found.low[own], found.high[own]
            solutions.append(Solution(*(bounds.range[0] + np.ptp(bounds.range) * end for end in ends)))
        worst, best = solutions
        at_start = evaluator_of(self.space, self._pair).combined(
            entry.formula, worst, best, bounds.complement
        )
        return at_start, float(self._best_value(entry, bounds, self._estimate(bounds))[-1])

    @property
    def _has_own_start(self) -> bool:
        return bool(self.solver and self.solver.states.start is not None)

    def _bound(self, entry: Property, solve: Solver) -> Bounds:
        require_checkable(entry.formula, self.space.labels, self.several_actions)
        return evaluator_of(self.space, solve).bounds(entry.formula)

    def _pair(self, worst: Course, best: Course) -> Pair:
        if (key := (worst.key, best.key)) not in self._pairs:
            own = self.method.bound(worst, best)
            if self.solver:
                own = self._joined((worst, best), own) if own else self.solver(worst, best)
            assert own
            self._pairs[key] = own
        return self._pairs[key]

    def _joined(self, courses: tuple[Course, ...], own: Pair) -> Pair:
        """A certificate splits its risk between its recursion and its model, so both hold at once. A bound
        that its policy attains stays the recursion's."""
        assert self.solver
        worst, best = self.solver(*courses)
        ends = np.maximum(own[0].low, worst.low), np.minimum(own[1].high, best.high)
        worst, best = (
            solution
            if self.several_actions and q.maximise_policy != q.maximise_intervals
            else replace(solution, low=end, high=end)
            for q, solution, end in zip(courses, own, ends)
        )
        return worst, best

    def _estimate(self, bounds: Bounds) -> Estimate | None:
        if not (courses := bounds.courses):
            return None
        if (key := (courses[0].key, courses[1].key)) not in self._estimates:
            found = self.method.estimate(*courses)
            self._estimates[key] = found or (self.solver.estimate(*courses) if self.solver else None)
        return self._estimates[key]

    def _best_value(self, entry: Property, bounds: Bounds, causes: Estimate | None) -> Floats:
        """Disturbances work against a policy or a threshold. A plain query gets their middle."""
        if causes is None or bounds.courses is None:
            return (bounds.lower + bounds.upper) / 2
        value, formula = causes.value, entry.formula
        if causes.disturbances is not None and isinstance(formula, Operator):
            raises = bounds.courses[0].maximise_policy == (formula.policy is None)
            value = value + causes.disturbances * (raises if formula.policy or formula.threshold else 0.5)
        least, greatest = bounds.range
        return least + (greatest - least) * (1 - value if bounds.complement else value)

    def _shielded(self, entry: Property, bounds: Bounds) -> Shielded | None:
        if not (self.shield and self.solver and self.several_actions and asks_for_a_policy(entry.formula)):
            return None
        if (key := (course := _attainable(bounds)).key) not in self._shields and course.decisions:
            self._shields[key] = Shielding(
                self.solver.step, course, self.shield.slack, self.shield.prefer
            ).solve()
        return self._shields.get(key)

    def _under_shield(self, best: Bounds, shielded: Shielded, *courses: Course) -> Pair:
        values = shielded.solution.low[: self.space.n_states]
        worst, hoped = (
            replace(shielded.solution, low=values, high=values)
            if course.key == _attainable(best).key
            else own
            for course, own in zip(courses, self._pair(*courses))
        )
        return worst, hoped

    def _shaped(self, per_state: Any) -> np.ndarray:
        return per_state[: self.space.n_cells].reshape(self.space.grid.shape)

    def _sides(self, bounds: Bounds) -> tuple[Floats, Floats]:
        return self._shaped(bounds.lower).clip(*bounds.range), self._shaped(bounds.upper).clip(*bounds.range)


def _attainable(bounds: Bounds) -> Course:
    """The course whose bound a policy attains."""
    assert bounds.courses
    return bounds.courses[not bounds.courses[0].maximise_policy]
