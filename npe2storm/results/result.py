"""What a run returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import Guarantee
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.engines.crosscheck import CrossCheck
from npe2storm.imdp import IntervalMDP
from npe2storm.laws.calibration import Calibration
from npe2storm.problem import Problem
from npe2storm.results.claim import Claim, strength
from npe2storm.results.learned import Learned
from npe2storm.results.progress import Progress
from npe2storm.solvers.forward.runs import Run
from npe2storm.space.grid import Grid
from npe2storm.space.initial import InitialSpace, in_box
from npe2storm.space.states import StateSpace

if TYPE_CHECKING:
    from npe2storm.laws.learned.system_law import Law


@dataclass(frozen=True, eq=False)
class Choices:
    """A way of acting other than an answer's own, with its bounds. Arrays are as in `Answer` and `Shield`."""

    policy: Ints
    allowed: Bools
    lower: Floats
    upper: Floats
    cost: tuple[Floats, Floats] | None


@dataclass(frozen=True, eq=False)
class Shield:
    """The bound that an answer's policy attains holds for every way of choosing among the allowed actions."""

    slack: float
    prefer: str | None
    allowed: Bools  # as `Answer.policy`, with a last axis for the actions
    # Bounds on the expected total of `prefer` under the answer's policy; None without a step bound.
    cost: tuple[Floats, Floats] | None
    best: Choices  # the policy without any slack
    rule: Choices | None  # one table for all steps, where that loses little


@dataclass(frozen=True, eq=False)
class LandingPolicy:
    """After step 0 a policy goes by the model's landing states, and `Answer.policy` only shows what it does
    at each cell's centre."""

    grid: Grid
    table: Ints  # as `Answer.policy`, with the landing states in one axis
    start: tuple[Floats, int] | None  # a start that is a point, and its own action at step 0


@dataclass(frozen=True, eq=False)
class Difference:
    """Where the user's controller and our policy differ most."""

    state: Floats
    step: int
    theirs: Floats  # the action's index, or -1 under [inputs]; and then the inputs
    ours: int  # an index of the actions


@dataclass(frozen=True, eq=False)
class Answer:
    """One property's result. Arrays have the grid's shape."""

    name: str
    text: str  # the property as the user wrote it
    space: StateSpace = field(repr=False)
    lower: Floats  # for a formula with no probability operator on top: 1 where it surely holds
    upper: Floats  # likewise, where it possibly holds
    estimate: Floats
    imdp_lower: Floats | None  # None when the interval model was too large to build, or has no such value
    imdp_upper: Floats | None
    verdict: NDArray[np.str_] | None  # "holds", "fails" or "undecided"; None for a query, or if none is given
    horizon: int | None  # None: unbounded, or no probability operator on top
    tighter: bool  # whether lower and upper are other than the model's, as a shield's or a certificate's are
    # policy[step, *cell] indexes the actions; -1 where the data support none. Without a horizon
    # the last step applies from then on. None with a single action. With `progress`, that takes the
    # place of the step.
    policy: Ints | None
    gap: dict[str, float]  # the initial cells' mean width, split into its causes
    advice: str
    notes: tuple[str, ...]  # what went less well than it should, such as a recursion that was cut short
    guarantee: Guarantee
    known: Bools  # the cells of which the data say something
    reason: str = ""  # for a log: why this guarantee
    imdp_verdict: NDArray[np.str_] | None = None  # the verdict from `imdp_lower` and `imdp_upper` alone
    range: tuple[float, float] = 0.0, 1.0  # of all the values that it could have
    progress: Progress | None = None  # for the policy of a formula with several temporal operators
    shield: Shield | None = None  # under [policy]
    start: Claim | None = None  # None on a lattice without an initial set
    landing_policy: LandingPolicy | None = None  # where it is finer than the cells
    learned: Learned | None = None  # without a lattice, it takes the place of `policy`
    theirs: "Answer | None" = None  # for the user's controller, if this one is for the best policy
    difference: Difference | None = None

    @property
    def has_policy(self) -> bool:
        return self.policy is not None or self.learned is not None

    @property
    def own_start(self) -> Claim | None:
        """The start's claim, unless it only sums up the cells."""
        return None if self.start is None or self.start.sources == ("cells",) else self.start

    def at(self, points: ArrayLike) -> tuple[Floats, Floats]:
        """The lower and the upper bound for each row of states: the start's at a declared start, the cell's
        elsewhere, and the whole range where nothing is claimed."""
        states = self.space.ranges.states(points)
        cell, claimed = self.space.grid.cell_of(states), self.space.speaks_for(states)
        if isinstance(self.space, InitialSpace) and self.start and self.start.scope == "on average":
            claimed[:] = False
        lower = np.where(claimed, self.lower.flat[cell], self.range[0])
        upper = np.where(claimed, self.upper.flat[cell], self.range[1])
        if (start := self.own_start) is None or start.scope != "every point":
            return lower, upper
        starts = in_box(self.space.ranges, start.box, states)
        return np.where(starts, start.lower, lower), np.where(starts, start.upper, upper)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    problem: Problem
    space: StateSpace
    data: Transitions
    answers: dict[str, Answer]
    supported: Bools  # (*grid shape, actions)
    model: IntervalMDP | None  # None when it was too large to build
    model_states: ModelStates  # with its landing states, if it has any
    model_files: tuple[str, ...]  # names of the model files written
    cross_check: CrossCheck
    residuals: Floats | None  # (n, d) y minus the fitted trend, for methods that have one
    settings: dict[str, Any]  # the estimator's, as resolved
    notes: tuple[str, ...]
    timings: dict[str, float]  # seconds per stage
    # For a flagged log, further variables with which it passes, for `problem.changed(state=...)`.
    suggested_state: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_flagged: bool = False  # whether the method's model has no guarantee, as on a log that is not Markov
    # Without a lattice, the result for the variables that matter, whose states `model` has.
    reduced: "Result | None" = None
    law: "Law | None" = None  # the default method's, unless plain runs needed none

    @property
    def on_lattice(self) -> bool:
        """If not, the only cell is the initial set."""
        return not isinstance(self.space, InitialSpace)

    @property
    def guarantee(self) -> Guarantee:
        """The weakest of the answers'."""
        return min((answer.guarantee for answer in self.answers.values()), key=strength)

    def __repr__(self) -> str:
        return f"<Result of {self.problem.name}: {', '.join(self.answers)}; {self.guarantee.kind} guarantee>"

    @property
    def is_held_out(self) -> bool:
        """Whether its law is judged on held-out samples. A lattice's local tests serve independent ones."""
        return self.residuals is not None and (self.data.stretch is not None or not self.on_lattice)

    @property
    def calibration(self) -> Calibration | None:
        """It costs a fit, which is left to api/shown.py."""
        return None

    def example_runs(self, answer: Answer) -> Sequence[Run]:
        return answer.start.plain_runs.examples if answer.start and answer.start.plain_runs else ()
