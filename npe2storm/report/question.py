"""A property as a question in words, and what its names stand for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.evaluate import reward_of
from npe2storm.pctl.parser import parse
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Constant,
    Expectation,
    Formula,
    Iff,
    Label,
    Not,
    Operator,
    Or,
    Until,
    is_temporal,
    labels_of,
    negate,
)
from npe2storm.problem import Problem
from npe2storm.results.progress import ENDS
from npe2storm.space.axis import Axis, ValueAxis
from npe2storm.space.regions import Boxes

MOST_BOXES = 4  # of a region that are spelt out
COMPARISONS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
ENDED = dict(zip(ENDS, ("once the property is met", "once the property has failed")))
DOING = {"leaves": "leaving", "reaches": "reaching", "is": "being"}
BUILT_IN = {  # where each holds, and where it does not
    "outside": ("beyond the ranges", "within the ranges"),
    "unknown": ("where the data say nothing", "where there are data"),
    "start": ("in the initial cells", "out of the initial cells"),
}


def question(formula: Formula, data: Transitions, opening: str = "") -> str:
    """An `opening` says who chose the actions, if it is not about policies."""
    text = _Wording(data, len(data.actions) > 1 and not opening).question(formula)
    return f"{opening}, {text[0].lower()}{text[1:]}" if opening else text


def progress_texts(names: Sequence[str], data: Transitions) -> list[str]:
    """Each progress in a formula by what comes next, as in 'before reaching "pick"'. Those that this does
    not tell apart get all that remains."""
    wording, paths = _Wording(data, False), list[Any]()
    for name in names:
        paths.append(None if name in ENDS else cast(Any, parse(f"P=? [ X ({name}) ]")).path.goal)
    brief = [wording.stage(path, paths[0]) if path else ENDED[name] for name, path in zip(names, paths)]
    uses = Counter(brief)
    return [text if uses[text] == 1 else wording.remainder(path) for text, path in zip(brief, paths)]


def terms(problem: Problem, formula: Formula, as_run: bool = False) -> Iterator[str]:
    """A sentence for each region, reward and disturbance that the question depends on. An answer `as_run` is
    for the disturbances that a log had, and no others."""
    used = labels_of(formula)
    for name, region in problem.regions.items():
        if name in used and isinstance(region, Boxes):
            boxes = [box_text(problem, lo, hi) for lo, hi in zip(region.lo[:MOST_BOXES], region.hi)]
            more = [count(len(region.lo) - MOST_BOXES, "more box")] * (len(region.lo) > MOST_BOXES)
            yield f'"{name}" is {"; or ".join(boxes + more)}.'
        elif name in used:
            yield f'"{name}" is where {_with_units(problem, problem.keys.regions[name])}.'
    if "outside" in used:
        yield f"The ranges are {box_text(problem, problem.lo, problem.hi)}."
    rewards = problem.keys.rewards
    asked = reward_of(formula, rewards) if isinstance(formula, Expectation) else None
    preferred = problem.keys.policy.prefer if getattr(formula, "policy", None) and not asked else None
    if reward := asked or preferred:
        yield f'"{reward}" is {_with_units(problem, rewards[reward].per_step)}, at each step.'
    for each in () if as_run else problem.disturbances:
        span = f"{each.lo:.10g} to {each.hi:.10g} {unit_of(problem, each.name)}".rstrip()
        yield f"The bounds hold whatever {each.name} does, from {span}."


def unit_of(problem: Problem, name: str) -> str:
    """Of a variable or an input, from the end of its column's name, as in "Level (m)"."""
    keys = problem.keys
    if name in keys.state and (clock := keys.state[name].clock):
        return "h" if clock == "day" else "days"
    entry = keys.state.get(name) or keys.inputs.get(name) or keys.disturbances.get(name)
    found = re.search(r"[(\[]\s*([^()\[\]]{1,12}?)\s*[)\]]\s*$", (entry and entry.column) or "")
    return found[1] if found else ""


def box_text(problem: Problem, lo: Floats, hi: Floats) -> str:
    sides = [
        (axis.name, _side_text(axis, start, end, unit_of(problem, axis.name)))
        for axis, start, end in zip(problem.domain.axes, lo, hi)
        if np.isfinite([start, end]).any()
    ]
    texts = []
    for span, alike in groupby(sides, key=lambda side: side[1]):
        names = [name for name, _ in alike]
        texts += (
            [f"{', '.join(names[:-1])} and {names[-1]} each {span}"]
            if len(names) > 2
            else [f"{name} {span}" for name in names]
        )
    return ", ".join(texts) or "everywhere"


def count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('ch', 'x')) else 's'}"


def duration(steps: int, data: Transitions) -> str:
    if data.step_time is None:
        return count(steps, "step")
    time = steps * data.step_time
    unit = data.time_unit or "time units"
    unit = unit[:-1] if time == 1 and unit in ("days", "months", "years", "time units") else unit
    return f"{count(steps, 'step')} ({time:.6g} {unit})"


def _side_text(axis: Axis, start: float, end: float, unit: str) -> str:
    if isinstance(axis, ValueAxis):
        within = (start <= np.asarray(axis.values)) & (np.asarray(axis.values) <= end)
        if axis.labels:
            return " or ".join(axis.sides[0][within])
        start, end = axis.sides[0][within][[0, -1]] if within.any() else (start, end)
    if start == end:
        span = f"at {start:.10g}"
    elif np.isfinite([start, end]).all():
        span = f"from {start:.10g} to {end:.10g}"
    else:
        span = f"at least {start:.10g}" if np.isfinite(start) else f"at most {end:.10g}"
    return f"{span} {unit}".rstrip()


def _with_units(problem: Problem, expression: str) -> str:
    named = [name for name in dict.fromkeys(re.findall(r"\w+", expression)) if unit_of(problem, name)]
    units = ", ".join(f"{name} in {unit_of(problem, name)}" for name in named)
    return f"{expression} ({units})" if units else expression


class _Wording:
    def __init__(self, data: Transitions, has_choice: bool) -> None:
        self.data, self.has_choice = data, has_choice

    def question(self, formula: Formula) -> str:
        if not isinstance(formula, Operator):
            return f"Is the state {self._place(formula)}?"
        if formula.threshold:
            return self._threshold_question(formula)
        if formula.policy and self.has_choice:
            extreme = "high" if formula.policy == "max" else "low"
            return f"How {extreme} can a policy make {self._quantity(formula)}?"
        return f"What is {self._quantity(formula)}?"

    def stage(self, path: Formula, whole: Formula) -> str:
        """That the `whole` formula may begin anew goes without saying."""
        match path:
            case And(parts) if is_temporal(path):
                return "; and ".join(self.stage(part, whole) for part in parts)
            case Or(parts) if is_temporal(path):
                return "; or ".join(self.stage(part, whole) for part in parts if part != whole)
            case Until(stay, goal, 0, last, negated):
                left = "" if last is None else f", with {count(last, 'step')} left"
                here = [
                    part
                    for part in (goal.operands if isinstance(goal, And) else [goal])
                    if not is_temporal(part)
                ]
                if negated and stay == TRUE and not is_temporal(goal):
                    return f"while staying {self._place(_opposite(goal))}{left}"
                if here and not negated:
                    verb, rest = self._arrival(_all(here)).split(" ", 1)
                    return f"before {DOING[verb]} {rest}{left}"
        return self.remainder(path)

    def remainder(self, path: Formula) -> str:
        return f"while it remains that the system {self._course(path)}"

    def _threshold_question(self, formula: Operator) -> str:
        if not self.has_choice:
            return f"Is it true that {self._claim(formula)}?"
        opening = "Can a policy" if _some_policy(formula) else "Does every policy"
        return f"{opening} ensure that {self._claim(formula, with_policies=False)}?"

    def _claim(self, formula: Operator, with_policies: bool = True) -> str:
        assert formula.threshold
        level = f"{COMPARISONS[formula.threshold.comparison]} {formula.threshold.value:.10g}"
        policies = f"under {'some' if _some_policy(formula) else 'every'} policy, "
        policies *= self.has_choice and with_policies
        if isinstance(formula, Expectation):
            return f"{policies}{self._quantity(formula)} is {level}"
        return f"{policies}the system {self._course(formula.path)}, with probability {level}"

    def _quantity(self, formula: Operator) -> str:
        if not isinstance(formula, Expectation):
            return f"the probability that the system {self._course(formula.path)}"
        reward = f'"{formula.reward}"' if isinstance(formula.reward, str) else "the reward"
        if formula.goal is not None:
            return f"the expected total of {reward} until the system {self._arrival(formula.goal)}"
        steps = duration(formula.steps or 0, self.data)
        if formula.kind == "C":
            return f"the expected total of {reward} over {steps}"
        return f"the expected value of {reward} after {steps}"

    def _course(self, path: Formula, is_later: bool = False) -> str:
        """What the system does, as a phrase that follows its name."""
        if not is_temporal(path):
            return f"is {self._place(path)}"
        match path:
            case Until(negated=False):
                return self._reaching(path, is_later)
            case Until():
                return self._staying(path)
            case And(parts):
                return "both " + " and ".join(map(self._part, parts))
            case Or(parts):
                return "either " + " or ".join(map(self._part, parts))
            case Iff((left, right)):
                return f"{self._part(left)} exactly if it {self._part(right)}"
        return self._course(_opposite(negate(path)))

    def _part(self, path: Formula) -> str:
        path = _opposite(path.operand) if isinstance(path, Not) else path
        is_simple = not is_temporal(path) or (
            isinstance(path, Until) and path.stay == TRUE and not is_temporal(path.goal)
        )
        return self._course(path) if is_simple else f"({self._course(path)})"

    def _reaching(self, path: Until, is_later: bool) -> str:
        parts = path.goal.operands if isinstance(path.goal, And) else (path.goal,)
        here, later = ([part for part in parts if is_temporal(part) == kind] for kind in (False, True))
        if not here:
            text = "comes to a point"
        else:
            text = f"is {self._place(_all(here))}" if path.first else self._arrival(_all(here))
        if path.first == path.last:
            text += f" after {duration(path.first, self.data)}" if path.first else " at once"
        elif path.first:
            text += f" at some step {self._window(path)}"
        elif path.last is not None:
            text += f" within {duration(path.last, self.data)}"
        elif not later:
            text = f"eventually {text}"
        if is_temporal(path.stay):
            text += f", and until then {self._always(path.stay)}"
        elif path.stay != TRUE:
            # After an earlier leg it comes first, or it would seem to hold of that leg too.
            staying = f"staying {self._place(path.stay)}"
            text = f"({staying}) {text}" if is_later else f"{text}, {staying} until then"
        return text + (f", and from there {self._course(_all(later), is_later=True)}" if later else "")

    def _staying(self, path: Until) -> str:
        if path.first:
            span = f" {self._window(path)}"
        else:
            span = " for ever" if path.last is None else f" for {duration(path.last, self.data)}"
        text = self._always(_opposite(path.goal), span)
        if path.stay != TRUE:
            release = self._part(_opposite(path.stay))
            text += f", or up to a step at which it {'also ' * (not path.first)}{release}"
        return text

    def _always(self, formula: Formula, span: str = "") -> str:
        if is_temporal(formula):
            return f"at every step{span}, {self._course(formula)}"
        return f"stays {self._place(formula)}{span}"

    def _window(self, path: Until) -> str:
        if path.last is None:
            return f"from step {path.first:,} on"
        return f"from step {path.first:,} to step {path.last:,}"

    def _arrival(self, goal: Formula) -> str:
        if goal == Label("outside"):
            return "leaves the ranges"
        if isinstance(goal, Label) and goal.name not in BUILT_IN:
            return f'reaches "{goal.name}"'
        return f"is {self._place(goal)}"

    def _place(self, formula: Formula, nested: bool = False) -> str:
        """Where a state formula holds, as a phrase that follows "is"."""
        match formula:
            case Constant(value):
                return "anywhere" if value else "nowhere"
            case Label(name) | Not(Label(name)):
                return BUILT_IN.get(name, (f'in "{name}"', f'out of "{name}"'))[isinstance(formula, Not)]
            case Not(operand) if isinstance(operand, Operator):
                return f"where it is false that ({self._claim(operand)})"
            case Not(operand):
                return self._place(_opposite(operand), nested)
            case And(parts) | Or(parts) | Iff(parts):
                word = {And: " and ", Or: " or ", Iff: " exactly if "}[type(formula)]
                text = word.join(self._place(part, nested=True) for part in parts)
                return f"({text})" if nested else text
        assert isinstance(formula, Operator)
        return f"where ({self._claim(formula)})"


def _some_policy(formula: Operator) -> bool:
    """Whether one policy that meets the threshold is enough. The greatest value is small only if all are."""
    return formula.policy == ("max" if formula.threshold and formula.threshold.from_below else "min")


def _all(parts: list[Formula]) -> Formula:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def _opposite(formula: Formula) -> Formula:
    """The negation, moved inwards by one level."""
    match formula:
        case Constant(value):
            return Constant(not value)
        case And(parts) | Or(parts):
            return (Or if isinstance(formula, And) else And)(tuple(map(negate, parts)))
        case Iff((left, right)):
            return Iff((left, negate(right)))
        case Until(stay, goal, first, last, negated):
            return Until(stay, goal, first, last, not negated)
    return negate(formula)
