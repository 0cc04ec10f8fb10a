"""Formulas as trees."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from npe2storm.errors import InputError, suggest
from npe2storm.pctl.expressions import Expression

Direction = Literal["min", "max"]


@dataclass(frozen=True)
class Constant:
    value: bool


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Condition:
    """On the model's variables."""

    expression: Expression


@dataclass(frozen=True)
class Not:
    operand: "Formula"


@dataclass(frozen=True)
class And:
    operands: tuple["Formula", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Formula", ...]


@dataclass(frozen=True)
class Iff:
    operands: tuple["Formula", "Formula"]


@dataclass(frozen=True)
class Until:
    """`stay U[first, last] goal`, or with `negated` its complement. All path operators have this form.
    Only within a `PathProbability` is it an operand of anything."""

    stay: "Formula"
    goal: "Formula"
    first: int = 0
    last: int | None = None  # None: unbounded
    negated: bool = False


@dataclass(frozen=True)
class Threshold:
    comparison: str  # <, <=, >= or >
    value: float

    @property
    def from_below(self) -> bool:
        """Whether large probabilities meet it."""
        return self.comparison.startswith(">")


@dataclass(frozen=True)
class Probability:
    """In `Pmaxmin`, the policy's direction is max and that of the intervals is min."""

    path: Until
    policy: Direction | None = None
    intervals: Direction | None = None
    threshold: Threshold | None = None  # None: the query `=?`


@dataclass(frozen=True)
class PathProbability:
    """Like `Probability`, of a path formula with several temporal operators."""

    path: "Formula"
    policy: Direction | None = None
    intervals: Direction | None = None
    threshold: Threshold | None = None


@dataclass(frozen=True)
class Expectation:
    """Of a reward: `F goal` is its total before the goal, `C` that of so many steps, and `I` the state's
    own after so many."""

    reward: str | int | None  # a name, a position from 1, or None for the number of steps
    kind: Literal["F", "C", "I"]
    goal: "Formula | None" = None
    steps: int | None = None
    policy: Direction | None = None
    intervals: Direction | None = None
    threshold: Threshold | None = None


@dataclass(frozen=True)
class Filter:
    """One value for all states, from the operand's values in some of them."""

    operator: str
    operand: "Formula"
    states: "Formula"


Operator = Probability | PathProbability | Expectation
Formula = Constant | Label | Condition | Not | And | Or | Iff | Until | Operator | Filter
TRUE = Constant(True)


def negate(formula: Formula) -> Formula:
    return formula.operand if isinstance(formula, Not) else Not(formula)


def operands(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Not(operand):
            return (operand,)
        case And(parts) | Or(parts) | Iff(parts):
            return parts
        case Probability(path):
            return (path.stay, path.goal)
        case Until(stay, goal):
            return (stay, goal)
        case PathProbability(path):
            return (path,)
        case Expectation(goal=goal) if goal:
            return (goal,)
        case Filter(_, operand, states):
            return (operand, states)
    return ()


def subformulas(formula: Formula) -> Iterator[Formula]:
    yield formula
    for operand in operands(formula):
        yield from subformulas(operand)


def operators(*formulas: Formula) -> list[Operator]:
    """Each P and R in them, the outer before the inner."""
    return [part for formula in formulas for part in subformulas(formula) if isinstance(part, Operator)]


def is_nested(formula: Formula) -> bool:
    """Whether an operator stands within another."""
    return any(operators(*operands(outer)) for outer in operators(formula))


def has_totals(*formulas: Formula) -> bool:
    return any(isinstance(part, Expectation) for part in operators(*formulas))


def names_no_policy(formula: Formula) -> bool:
    return not any(part.policy for part in operators(formula))


def labels_of(formula: Formula) -> set[str]:
    return {part.name for part in subformulas(formula) if isinstance(part, Label)}


def horizon(formula: Formula) -> int | None:
    """The last step that the operator on top looks at; None if it is unbounded or there is none."""
    if isinstance(formula, Expectation):
        return formula.steps
    return _reach(formula.path) if isinstance(formula, Probability | PathProbability) else None


def _reach(path: Formula) -> int | None:
    if not is_temporal(path):
        return 0
    own = path.last if isinstance(path, Until) else 0
    within = list(map(_reach, operands(path)))
    return None if own is None or None in within else own + max(filter(None, within), default=0)


def is_query(formula: Formula) -> bool:
    """Whether its value is a number."""
    if isinstance(formula, Filter):
        return formula.operator == "count" or is_query(formula.operand)
    return isinstance(formula, Operator) and formula.threshold is None


def hopes_for_more(formula: Operator) -> bool:
    """Whether who asks would like its value high."""
    return formula.threshold.from_below if formula.threshold else formula.policy != "min"


def asks_for_a_policy(formula: Formula) -> bool:
    """Whether it is a probability with a direction, for which a shield can be made."""
    return isinstance(formula, Probability | PathProbability) and formula.policy is not None


def is_temporal(formula: Formula) -> bool:
    """Whether it speaks of a path, and not of a state."""
    if isinstance(formula, Not | And | Or | Iff):
        return any(map(is_temporal, operands(formula)))
    return isinstance(formula, Until)


_ONLY_ON_MODELS = {
    Condition: "conditions on variables",
    Filter: "filters",
}


def require_checkable(formula: Formula, labels: Collection[str], several_actions: bool) -> None:
    """On an abstraction, which knows its states only by their labels."""
    for part in subformulas(formula):
        if what := _ONLY_ON_MODELS.get(type(part)):
            raise InputError(f"{what} cannot be answered from samples, only by `npe2storm check` on a model")
        if isinstance(part, Expectation) and part.kind == "F":
            raise InputError(
                "samples cannot rule out that a run never gets there, so a total until a goal has no upper "
                "bound; ask for that of some steps, as in C<=100"
            )
    require_meaningful(formula, labels, several_actions)


def require_meaningful(formula: Formula, labels: Collection[str], several_actions: bool) -> None:
    for name in sorted(labels_of(formula).difference(labels)):
        raise InputError(f'there is no label "{name}"; {suggest(name, labels)}')
    for part in operators(formula):
        if several_actions and not (part.threshold or part.policy):
            if isinstance(part, Expectation):
                raise InputError("with several actions, R=? depends on the policy; write Rmin=? or Rmax=?")
            raise InputError(
                "with several actions, P=? depends on the policy; "
                "write Pmax=? for the policy that makes it most likely, or Pmin=? for the least likely"
            )
