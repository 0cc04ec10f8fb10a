"""What the pipeline needs from each way of abstracting the data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from npe2storm.arrays import Bools, Floats
from npe2storm.pctl.course import Course, Pair

if TYPE_CHECKING:
    from npe2storm.abstraction.layers import Allowed, Layout
    from npe2storm.laws.learned.logarithms import Logarithms

WIDENED = "the bounds are widened there"  # ends a method's notes on what the checks of its fit found
PRIOR = 1e-3  # so that the estimate is a half where no run can be followed


@dataclass(frozen=True)
class Guarantee:
    """What kind of claim the bounds make about the real system."""

    kind: Literal["approximate", "certified", "asymptotic", "cell-average", "model-based", "observed", "none"]
    confidence: float | None
    statement: str  # one or two plain sentences


@dataclass(frozen=True, eq=False)
class Estimate:
    """Per cell, the best single value of a task, and the parts of the gap between its bounds that
    more samples would not close. The remainder of the gap is sampling error."""

    value: Floats
    leaving: Floats  # runs that leave the ranges before the property is decided
    no_data: Floats  # runs that reach a place without data
    grid: Floats  # variation within cells
    disturbances: Floats | None = None  # what they add to `value` if they raise it, and do not lower it

    @classmethod
    def between(
        cls, surely: Floats, left: Floats, lost: Floats, possibly: Floats, grid: Floats
    ) -> "Estimate":
        """From the task's value as ever more runs count as successes: those that surely are; those that
        leave the ranges; those that reach no data; those that a cell cut by a region may decide.

        Runs that the data cannot follow are taken to end like those that they can, and a cut cell counts
        half."""
        decided, unfollowed = surely + (possibly - lost) / 2, lost - surely
        share = (decided + PRIOR / 2) / (1 - unfollowed + PRIOR)
        return cls(decided + share * unfollowed, left - surely, lost - left, grid)


class Method(Protocol):
    """What it takes to answer a property."""

    guarantee: Guarantee
    supported: Bools  # (cells, actions): whether the data say anything there
    has_own_bounds: bool = False  # whether it can bound an until without the interval model

    def bound(self, pessimistic: Course, optimistic: Course) -> Pair | None:
        """None if only the interval model can."""
        return None

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate | None:
        """None if the model's own rows have the best single values."""
        return None


class Abstraction(Method, Protocol):
    """A method with an interval model, to which its guarantee applies."""

    settings: dict[str, Any]  # as resolved, fit for JSON
    notes: list[str]  # sentences for the summary
    logarithms: "Logarithms | None" = None  # in which it takes some variables
    coarseness: float = 0.0  # the share of the bounds' width that the model's budget is foreseen to cause

    def remarks(self) -> list[str]:
        """Further sentences for the summary, once all is answered."""
        return []

    def layout(self, allowed: "Allowed") -> "Layout":
        """The interval model, whose size is known before it is built."""


NO_GUARANTEE = Guarantee(
    "none",
    None,
    "The log shows that the state is not Markov, or that the system changes over time. The model assumes "
    "otherwise, so no confidence is claimed for its bounds and they give no verdict.",
)
