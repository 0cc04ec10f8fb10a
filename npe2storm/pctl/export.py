"""An abstraction's properties as plain PCTL, so that Storm and PRISM get its bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from shlex import quote
from textwrap import indent

from npe2storm.arrays import Bools
from npe2storm.pctl.evaluate import AbstractionEvaluator, maximises_policy, reward_of
from npe2storm.pctl.names import fresh_name, nearest_valid_name, reward_structure
from npe2storm.pctl.printer import show
from npe2storm.pctl.staging import Staging
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Constant,
    Direction,
    Expectation,
    Formula,
    Label,
    Not,
    Or,
    PathProbability,
    Probability,
    Until,
    require_checkable,
)

PROPERTY_FILES = STORM_FILE, PRISM_FILE = "storm.props", "prism.props"
MOST_NEXTS = 12  # in a row; PRISM makes a copy of the model for each


@dataclass(frozen=True, eq=False)
class PropertyFiles:
    storm: str
    prism: str


@dataclass(frozen=True)
class Recipe:
    """How a tool is run in the model's folder."""

    conversion: str  # a command to run first, if the tool reads none of the model's files
    code: str


def property_files(
    properties: Mapping[str, Formula],
    evaluator: AbstractionEvaluator,
    several_actions: bool,
    model_files: Sequence[str] = ("model.drn", "model.prism"),
    names: tuple[str, str] = PROPERTY_FILES,
    ends: Mapping[object, Mapping[str, Bools]] | None = None,
    stages: int = 1,
    start: int = 0,
) -> PropertyFiles:
    """The `evaluator` solves nested operators only. The file names go into the instructions. `ends` has, by
    the key of each course that the model follows, its labels where that is lost and where it is won. A step
    takes so many `stages`, and Storm's script prints the values of the state `start`."""
    rewriter = _Rewriter(evaluator, ends or {})
    storm, prism = [_storm_header(model_files, names[0], start)], [_prism_header(model_files, names[1])]
    taken: set[str] = set()
    for name, formula in properties.items():
        require_checkable(formula, evaluator.labels, several_actions)
        stem = fresh_name(nearest_valid_name(name), taken)
        taken.add(stem)
        title = f"\n// {stem}: {show(formula)}"
        storm.append(title)
        prism.append(title)
        for side in ("lower", "upper"):
            query, complement = rewriter.query(formula, side == "upper")
            if query is None:
                for entries in (storm, prism):
                    entries.append(
                        f"// imdp_{side}: the model would be too large if it followed this formula."
                    )
                continue
            query = Staging(stages).formula(query)
            storm.append(_storm_entry(stem, side, query, complement))
            prism.append(_prism_entry(stem, side, query, complement))
    return PropertyFiles("\n".join(storm) + "\n", "\n".join(prism) + "\n")


def nested_labels(properties: Mapping[str, Formula], evaluator: AbstractionEvaluator) -> dict[str, Bools]:
    """The solved nested operators, which the exported model must carry."""
    rewriter = _Rewriter(evaluator, {})
    for formula in properties.values():
        for is_upper in (False, True):
            rewriter.query(formula, is_upper)
    return rewriter.extra_labels


class _Rewriter:
    def __init__(self, evaluator: AbstractionEvaluator, ends: Mapping[object, Mapping[str, Bools]]) -> None:
        self.evaluator, self.ends = evaluator, ends
        self.extra_labels: dict[str, Bools] = {}
        self._numbers: dict[Formula, int] = {}

    def query(self, formula: Formula, is_upper: bool) -> tuple[Probability | Expectation | None, bool]:
        """The query whose value is one of the bounds, and whether the bound is 1 minus it."""
        if isinstance(formula, Expectation):
            name = reward_structure(reward_of(formula, self.evaluator.rewards), is_upper)
            policy, intervals = _aims(maximises_policy(formula), is_upper)
            return replace(formula, reward=name, policy=policy, intervals=intervals, threshold=None), False
        if isinstance(formula, PathProbability):
            courses, complement = self.evaluator.courses(formula)
            course = courses[is_upper != complement]
            if course.key not in self.ends:
                return None, complement
            lost, won = (_any_of({name: states}) for name, states in self.ends[course.key].items())
            until = Until(TRUE if lost == Constant(False) else Not(lost), won)
            return Probability(until, *_aims(course.maximise_policy, course.maximise_intervals)), complement
        if not isinstance(formula, Probability):
            formula = Probability(Until(TRUE, formula, 0, 0))  # 1 where it holds, 0 elsewhere
        path, optimistic = formula.path, is_upper != formula.path.negated
        stay, goal = self._states(path.stay, optimistic), self._states(path.goal, optimistic)
        aims = _aims(maximises_policy(formula) != path.negated, optimistic)
        return Probability(Until(stay, goal, path.first, path.last), *aims), path.negated

    def _states(self, formula: Formula, possibly: bool) -> Formula:
        """Where the formula surely or possibly holds, in terms of the exported labels."""
        match formula:
            case Constant():
                return formula
            case Not(operand):
                inner = self._states(operand, not possibly)
                return Constant(not inner.value) if isinstance(inner, Constant) else Not(inner)
            case And(parts) | Or(parts):
                return _joined(type(formula), [self._states(part, possibly) for part in parts])
            case Label(name):
                names = self.evaluator.possible_labels(name) if possibly else [name]
                return _any_of({name: self.evaluator.labels[name] for name in names})
        number = self._numbers.setdefault(formula, len(self._numbers) + 1)
        name = fresh_name(f"{'possibly' if possibly else 'surely'}_{number}", self.evaluator.labels)
        self.extra_labels[name] = self.evaluator.truth(formula)[possibly]
        return _any_of({name: self.extra_labels[name]})


def _aims(maximise_policy: bool, maximise_intervals: bool) -> tuple[Direction, Direction]:
    return "max" if maximise_policy else "min", "max" if maximise_intervals else "min"


def _any_of(labels: Mapping[str, Bools]) -> Formula:
    # A DRN file cannot declare a label that no state carries.
    return _joined(Or, [Label(name) for name, states in labels.items() if states.any()])


def _joined(kind: type[And | Or], parts: list[Formula]) -> Formula:
    """Without constants as operands: Storm takes `!false` for a label that the model lacks."""
    neutral, decisive = Constant(kind is And), Constant(kind is Or)
    if decisive in parts:
        return decisive
    parts = [part for part in parts if part != neutral]
    return kind(tuple(parts)) if len(parts) > 1 else parts[0] if parts else neutral


def _storm_entry(stem: str, side: str, query: Probability | Expectation, complement: bool) -> str:
    if isinstance(query, Expectation) and query.kind == "I":
        return f"// imdp_{side}: Storm has no I=k on intervals; `npe2storm check` takes {show(query)}."
    path = query.path if isinstance(query, Probability) else Until(TRUE, TRUE, 0, query.steps)
    if path.first and path.last is None:
        return f"// imdp_{side}: Storm has no until with only a first step; give it a large last step."
    mode = "MAXIMIZE" if query.intervals == "max" else "MINIMIZE"
    lines = [f"// imdp_{side} is {'1 minus ' if complement else ''}the value under {mode}."]
    if path.first and path.stay != TRUE:
        lines.append(f"// Take that value as 0 in the states outside {show(path.stay)}.")
    if path.last is None:
        lines.append(
            "// Storm can stop short of this value, or give 1 by counting on a lower bound of 1e-30."
            " A large step bound avoids the latter."
        )
    name = f"{stem}_{side}{'_complement' if complement else ''}_{mode}"
    return "\n".join([*lines, f'"{name}": {show(replace(query, intervals=None))};'])


def _prism_entry(stem: str, side: str, query: Probability | Expectation, complement: bool) -> str:
    if isinstance(query, Expectation):
        return f"// imdp_{side}: PRISM has neither C<=k nor I=k on an interval model."
    path, text = query.path, show(query)
    if path.first:
        if path.stay != TRUE or path.first != path.last or path.first > MOST_NEXTS:
            return (
                f"// imdp_{side}: PRISM cannot check a window that starts after step 0 on an interval model."
            )
        nested = path.goal  # as X on a staged model; PRISM takes it as LTL
        for _ in range(path.first - 1):
            nested = Until(TRUE, nested, 1, 1)
        text = show(replace(query, path=replace(path, goal=nested, first=1, last=1)))
    value = f"{'1 - ' if complement else ''}{text}"
    return f'// imdp_{side}\n"{stem}_{side}": filter(printall, {value});'


def _commented(text: str) -> str:
    return "\n".join(f"// {line}".rstrip() for line in text.splitlines())


def storm_recipe(files: Sequence[str], props: str, state: int) -> Recipe:
    """A Python script that prints each bound in one state, and keeps all states' in `bounds`."""
    model, conversion = _readable(files, (".drn", ".umb", ".prism"))
    load = {
        ".drn": "build_model_from_drn[s.Interval]({!r})",
        ".umb": "build_model_from_umb({!r})",
        ".prism": "build_model[s.Interval](s.parse_prism_program({!r}))",
    }[model.suffix].format(str(model))
    script = f"""\
import stormpy as s

state = {state}
model = s.{load}
env = s.Environment()
solver = env.solver().min_max()
solver.method = s.environments.MinMaxMethod.VALUE_ITERATION
solver.precision = s.Rational(1e-12)
solver.relative_termination_criterion = False
bounds = {{}}
for p in s.parse_properties({props!r}):
    name, mode = p.get_name().rsplit("_", 1)
    mode = getattr(s.UncertaintyResolutionMode, mode)
    result = s.model_checking(model, p, uncertainty_resolution_mode=mode, environment=env)
    values = result.get_value_vector()
    if name.endswith("_complement"):
        name, values = name.removesuffix("_complement"), [1 - value for value in values]
    bounds[name] = values
    print(name, "=", round(values[state], 6) + 0.0)
"""
    return Recipe(conversion, script)


def prism_recipe(files: Sequence[str], props: str) -> Recipe:
    """A command that prints each bound for every state."""
    model, conversion = _readable(files, (".tra", ".prism", ".umb"))
    load = {".tra": "-importmodel {},lab,sta", ".prism": "{}", ".umb": "-importmodel {}"}[model.suffix]
    options = "-explicit -noprob1 -absolute -epsilon 1e-12 -maxiters 1000000"
    return Recipe(conversion, f"prism {load.format(quote(str(model)))} {quote(props)} {options}\n")


def _readable(files: Sequence[str], suffixes: Sequence[str]) -> tuple[PurePath, str]:
    """The file that a tool should read, and the command that makes it if there is none."""
    for suffix in suffixes:
        for file in files:
            if file.endswith(suffix):
                return PurePath(file), ""
    model = PurePath(files[0]).with_suffix(suffixes[0])
    return model, f"npe2storm convert {quote(files[0])} -o {quote(str(model))}"


def _storm_header(files: Sequence[str], props: str, state: int) -> str:
    recipe = storm_recipe(files, props, state)
    first = f"First: {recipe.conversion}\n" * bool(recipe.conversion)
    return _commented(
        f"Each property's name ends in the way that Storm must resolve the intervals. {first}In Python:\n\n"
        + indent(recipe.code, "  ")
    )


def _prism_header(files: Sequence[str], props: str) -> str:
    recipe = prism_recipe(files, props)
    commands = indent(f"{recipe.conversion}\n{recipe.code}".lstrip(), "  ")
    return _commented(f"""\
Prints each bound for every state:

{commands}
The last four options matter only without a step bound: they keep PRISM from counting on the lower
bounds of 1e-30 that stand for 0. It can still stop short of the value on a slow chain.""")
