"""Sampled transitions, and the actions they were taken under."""

from dataclasses import dataclass

from npe2storm.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Actions:
    """The finite choices of the controller."""

    names: tuple[str, ...]
    inputs: Floats  # (actions, inputs); no columns where the actions are mere names
    input_names: tuple[str, ...]
    pooled: bool = False  # from [inputs]: the law is conditioned on the input, so actions share samples

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Transitions:
    """Sample i moved from x[i] to y[i]. Every x lies within the state ranges."""

    x: Floats  # (n, d)
    y: Floats  # (n, d)
    actions: Actions
    action: Ints  # (n,) index into actions; -1 for a logged input that equals no action's
    u: Floats | None = None  # (n, inputs) when the actions are pooled
    # For a log, the unbroken stretch that each sample belongs to: samples of one stretch are
    # adjacent and in time order. None where samples are independent.
    stretch: Ints | None = None
    uniform: bool = False  # drawn by us, uniformly over the ranges and the actions
    step_time: float | None = None  # the duration of a step, in `time_unit`
    time_unit: str = ""
    skipped_rows: int = 0  # rows with an empty cell
    started_outside: int = 0  # pairs dropped because they start beyond the ranges

    def __len__(self) -> int:
        return len(self.x)
