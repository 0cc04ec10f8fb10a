"""The interval MDP: sparse rows of lower and upper bounds, labels, action names and rewards."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.errors import InputError

SUM_TOLERANCE = 1e-9  # Storm writes ten digits
MAX_STATES = 2**31 - 1


class ModelError(InputError):
    """A malformed or infeasible model."""


Variables = dict[str, np.ndarray]  # a Boolean, an integer or a float per state


@dataclass(frozen=True, eq=False)
class Reward:
    """Each step earns its state's reward and its row's. NaN marks one that a file gives, but not as a
    single number."""

    state: Floats
    action: Floats

    def __post_init__(self) -> None:
        for name in ("state", "action"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), float))

    @property
    def is_known(self) -> bool:
        return bool(np.isfinite(self.state).all() and np.isfinite(self.action).all())


@dataclass(frozen=True, eq=False)
class IntervalMDP:
    """State s owns rows `state_start[s]:state_start[s + 1]`, one per action; row r owns the
    transitions `row_start[r]:row_start[r + 1]`, whose targets ascend. Every row admits a distribution."""

    state_start: Ints
    row_start: Ints
    target: Ints
    lower: Floats
    upper: Floats
    labels: dict[str, Bools]
    initial: Ints  # indices of the initial states
    action_names: tuple[str, ...]
    action: Ints  # per row, an index into action_names
    is_chain: bool = False  # declared as a DTMC
    comment: str = ""  # goes into the header of formats that allow one
    is_ordinary: bool = False  # declared with plain probabilities rather than intervals
    rewards: dict[str, Reward] = field(default_factory=dict)  # one without a name goes by its number
    variables: Variables = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)  # its program's constants and formulas
    only_reachable_count: bool = False  # as in a program, whose unreachable states PRISM does not have

    def __post_init__(self) -> None:
        # One layout for every model, so that the solver's loops are compiled once.
        for name in ("state_start", "row_start", "initial"):
            self._cast(name, np.int64)
        self._cast("lower", np.float64)
        self._cast("upper", np.float64)
        self._check_shape()
        self._check_targets()
        self._cast("target", np.int32)  # only now, so that an index out of range cannot wrap around
        self._cast("action", np.int16 if len(self.action_names) < 2**15 else np.int32)
        self._check_bounds()

    @property
    def n_states(self) -> int:
        return len(self.state_start) - 1

    @property
    def n_rows(self) -> int:
        return len(self.row_start) - 1

    @property
    def n_transitions(self) -> int:
        return len(self.target)

    @property
    def several_actions(self) -> bool:
        return self.n_rows > self.n_states

    @property
    def is_initial(self) -> Bools:
        return np.bincount(self.initial, minlength=self.n_states) > 0

    @cached_property
    def state_of_row(self) -> Ints:
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.state_start))

    @cached_property
    def defect(self) -> float:
        """How far, through rounding in the file, the worst row is from admitting a distribution."""
        return float(max(0, self.row_sums(self.lower).max() - 1, 1 - self.row_sums(self.upper).min()))

    @cached_property
    def has_intervals(self) -> bool:
        return not (self.is_ordinary or np.array_equal(self.lower, self.upper))

    def name_state(self, state: int) -> str:
        if not self.variables or numbers_the_states(self.variables):
            return f"state {state}"
        return f"state {state} {valuation(self.variables, state)}"

    def row_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.row_start[:-1])

    def _cast(self, name: str, dtype: type) -> None:
        object.__setattr__(self, name, np.require(getattr(self, name), dtype, ["C", "W", "A"]))

    def _name_row(self, row: int) -> str:
        state = self.state_of_row[row]
        name = self.action_names[self.action[row]] or row - self.state_start[state]
        return self.name_state(state) + ("" if self.is_chain else f", action {name}")

    def _name_transition(self, index: int) -> str:
        row = int(np.searchsorted(self.row_start, index, side="right")) - 1
        return f"{self._name_row(row)}, target {self.target[index]}"

    def _check_shape(self) -> None:
        if not 0 < self.n_states <= MAX_STATES:
            raise ModelError(f"a model needs between 1 and {MAX_STATES:,} states")
        for starts, count, parts in (
            (self.state_start, self.n_rows, "actions"),
            (self.row_start, self.n_transitions, "transitions"),
        ):
            if starts[0] != 0 or starts[-1] != count or (starts[1:] < starts[:-1]).any():
                raise ModelError(f"the offsets of the {parts} must ascend from 0 to their number, {count}")
        if not len(self.lower) == len(self.upper) == self.n_transitions:
            raise ModelError("every transition needs one lower and one upper bound")
        if len(self.action) != self.n_rows or not _within(self.action, len(self.action_names)):
            raise ModelError("every row needs the index of an action name")
        if not _within(self.initial, self.n_states):
            raise ModelError(f"the initial states must lie between 0 and {self.n_states - 1}")
        for name, states in self.labels.items():
            if np.shape(states) != (self.n_states,) or getattr(states, "dtype", None) != np.bool_:
                raise ModelError(f"the label {name!r} needs an array of one Boolean per state")
        for name, values in self.variables.items():
            if (
                np.shape(values) != (self.n_states,)
                or getattr(values, "dtype", np.dtype("O")).kind not in "bif"
            ):
                raise ModelError(
                    f"the variable {name!r} needs an array of one Boolean or signed number per state"
                )
        for name, reward in self.rewards.items():
            if (np.shape(reward.state), np.shape(reward.action)) != ((self.n_states,), (self.n_rows,)):
                raise ModelError(f"the reward {name!r} needs one number per state, and one per row")
        actions = np.diff(self.state_start)
        if not actions.all():
            raise ModelError(f"state {actions.argmin()} has no action; give it a self-loop")
        if self.is_chain and self.several_actions:
            raise ModelError(f"state {actions.argmax()} has several actions; declare the model as an MDP")
        if not (lengths := np.diff(self.row_start)).all():
            raise ModelError(f"{self._name_row(int(lengths.argmin()))}: there is no transition")

    def _check_targets(self) -> None:
        target = np.asarray(self.target)
        if not _within(target, self.n_states):
            place = self._name_transition(int(np.argmax((target < 0) | (target >= self.n_states))))
            raise ModelError(f"{place}: the states run from 0 to {self.n_states - 1}")
        ascends = target[1:] > target[:-1]
        ascends[self.row_start[1:-1] - 1] = True
        if not ascends.all():
            raise ModelError(f"{self._name_transition(int(ascends.argmin()) + 1)}: targets must ascend")

    def _check_bounds(self) -> None:
        valid = self.lower <= self.upper  # false for NaN too
        valid &= self.lower >= 0
        valid &= self.upper <= 1 + SUM_TOLERANCE
        if not valid.all():
            index = int(valid.argmin())
            raise ModelError(
                f"{self._name_transition(index)}: [{self.lower[index]}, {self.upper[index]}] is no interval "
                "of probabilities; it needs 0 <= lower <= upper <= 1"
            )
        if self.is_ordinary and not np.array_equal(self.lower, self.upper):
            raise ModelError("an ordinary model cannot have intervals")
        for bounds, sign, side, beyond in (
            (self.lower, 1, "lower", "above"),
            (self.upper, -1, "upper", "below"),
        ):
            sums = self.row_sums(bounds)
            if (infeasible := sign * (sums - 1) > SUM_TOLERANCE).any():
                row = int(infeasible.argmax())
                raise ModelError(
                    f"{self._name_row(row)}: {side} bounds sum to {sums[row]:.12g}, {beyond} 1, "
                    "so no distribution fits them"
                )


def spans(starts: Ints, owners: Ints, lengths: Ints | None = None) -> Ints:
    """The rows of these states, or the transitions of these rows, one owner after another; with
    `lengths`, only the first so many of each."""
    lengths = starts[owners + 1] - starts[owners] if lengths is None else lengths
    return np.arange(lengths.sum()) + np.repeat(starts[owners] - (np.cumsum(lengths) - lengths), lengths)


def valuation(variables: Variables, state: int) -> str:
    """Such as (x=3, done=true)."""
    return f"({', '.join(f'{name}={str(values[state]).lower()}' for name, values in variables.items())})"


def numbers_the_states(variables: Variables) -> bool:
    """Whether there is just one, and it is the state's number."""
    return len(variables) == 1 and all(
        values.dtype.kind == "i" and np.array_equal(values, np.arange(len(values)))
        for values in variables.values()
    )


def _within(indices: Ints, count: int) -> bool:
    return not len(indices) or bool(indices.min() >= 0 and indices.max() < count)
