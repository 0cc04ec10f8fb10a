"""PCTL formulas as trees."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from npe2storm.errors import InputError, suggest

Direction = Literal["min", "max"]


@dataclass(frozen=True)
class Constant:
    value: bool


@dataclass(frozen=True)
class Label:
    name: str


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
    """`stay U[first, last] goal`, or with `negated` its complement. All path operators have this form."""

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


Formula = Constant | Label | Not | And | Or | Iff | Probability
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
    return ()


def subformulas(formula: Formula) -> Iterator[Formula]:
    yield formula
    for operand in operands(formula):
        yield from subformulas(operand)


def labels_of(formula: Formula) -> set[str]:
    return {part.name for part in subformulas(formula) if isinstance(part, Label)}


def horizon(formula: Formula) -> int | None:
    """The last step that the operator on top looks at; None if it is unbounded or there is none."""
    return formula.path.last if isinstance(formula, Probability) else None


def is_query(formula: Formula) -> bool:
    return isinstance(formula, Probability) and formula.threshold is None


def require_checkable(formula: Formula, labels: Collection[str], several_actions: bool) -> None:
    for name in sorted(labels_of(formula).difference(labels)):
        raise InputError(f'there is no label "{name}"; {suggest(name, labels)}')
    if several_actions and isinstance(formula, Probability) and not (formula.threshold or formula.policy):
        raise InputError(
            "with several actions, P=? depends on the policy; "
            "write Pmax=? for the policy that makes it most likely, or Pmin=? for the least likely"
        )
