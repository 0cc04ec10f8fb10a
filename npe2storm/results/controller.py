"""A policy at work on one run: it keeps the step, the progress, the lagged copies and the means."""

from collections import deque
from collections.abc import Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats
from npe2storm.data.recall import DIALS, Recall
from npe2storm.errors import InputError
from npe2storm.runtime.text import plain

if TYPE_CHECKING:
    from npe2storm.results.policy import Policy

Reading = Mapping[str, Any] | ArrayLike


class Controller:
    """Call it once a step. It returns what the policy does for the `state` that it has kept."""

    def __init__(self, policy: "Policy") -> None:
        self.policy, self.step = policy, 0
        self.state: Floats | None = None  # at the last call
        self.allowed: list[str] = []  # the actions that may take the place of the last one returned
        self.progress = policy.progress.names[0] if policy.progress else None  # what remains to be shown
        self._recalls = policy.recalls or tuple(map(Recall, policy.grid.names))
        self._past = [deque[float](maxlen=recall.lag + 1) for recall in self._recalls]
        self._own: str | None = None
        self._applied: Floats | None = None

    def __call__(self, reading: Reading) -> Floats | str | None:
        """`reading` is a dict of the logged columns; or the values of the variables that are no copies or
        means of others; or the whole state, which is taken as it is. A bad one changes nothing."""
        if isinstance(reading, Mapping):
            newest = self._from_columns(reading)
        elif np.size(reading) == len(self._recalls):
            return self._act(self.policy.grid.states(reading)[0], self._past)
        else:
            newest = self._from_columns(self._as_columns(reading))
        past, state = [values.copy() for values in self._past], np.zeros(len(newest))
        for index, (recall, values) in enumerate(zip(self._recalls, past)):
            # An input's newest value is a step old already.
            values.extend([newest[index]] * (1 if values else recall.lag + 1))
            state[index] = values[0 if recall.input is None else 1]
            if recall.memory and self.state is not None:
                state[index] = self.state[index] + (state[index] - self.state[index]) / recall.memory
        return self._act(state, past)

    def filter(self, wanted: str | ArrayLike) -> Floats | str | None:
        """As `Policy.filter`, for the last reading. What it returns counts as applied."""
        if self._own is None:
            return None
        actions, index = self.policy.actions, self.policy.nearest(wanted, self._own, self.allowed)
        self._applied = actions.inputs[index]
        return actions.names[index] if isinstance(wanted, str) else actions.inputs[index].copy()

    def _act(self, state: Floats, past: list[deque[float]]) -> Floats | str | None:
        policy, where = self.policy, (state, self.step, self.progress)
        chosen, self._own, self.allowed = policy(*where), policy.action(*where), policy.allowed(*where)
        if policy.progress and self.progress:
            self.progress = policy.progress.names[policy.advanced(state, self.progress)[0]]
        self.state, self._past, self.step = state, past, self.step + 1
        self._applied = chosen.copy() if isinstance(chosen, np.ndarray) else None
        return chosen

    def _as_columns(self, reading: ArrayLike) -> dict[str, Any]:
        read: dict[object, str] = {}
        for name, recall in zip(self.policy.grid.names, self._recalls):
            if recall.input is None:
                read.setdefault(recall.column or (name,), recall.column or name)
        if np.size(reading) != len(read):
            raise InputError(
                f"give one value for each of {', '.join(read.values())}, or a dict of them, not {reading!r}"
            )
        return dict(zip(read.values(), np.ravel(np.array(reading, object))))

    def _from_columns(self, reading: Mapping[str, Any]) -> list[float]:
        given = {plain(str(key)): value for key, value in reading.items()} | dict(reading)
        for name, recall in zip(self.policy.grid.names, self._recalls):  # a variable stands for its column
            if recall.is_reading and name in given:
                given.setdefault(recall.column, given[name])
        newest = []
        for axis, recall in zip(self.policy.grid.axes, self._recalls):
            names = [recall.column] if recall.column else [axis.name]
            if recall.input is not None:
                names.append(self.policy.actions.input_names[recall.input])
            found = [given[key] for name in names for key in (name, plain(name)) if key in given]
            if found and not (recall.clock and _is_moment(found[0])):
                newest.append(axis.number(found[0]))
            elif recall.clock and (moments := [value for value in reading.values() if _is_moment(value)]):
                seconds = np.array(_seconds((found or moments)[0]))
                newest.append(float(DIALS[recall.clock].at(seconds, self.policy.time_unit)))
            elif recall.input is not None and self._applied is not None:
                newest.append(float(self._applied[recall.input]))
            else:
                what = ", the input last applied" * (recall.input is not None)
                what += ", or the time as a datetime" * bool(recall.clock)
                raise InputError(f"the reading lacks {names[0]!r}{what}; give a dict that has it")
            if not np.isfinite(newest[-1]):
                raise InputError(f"the reading of {names[0]!r} is {newest[-1]}; give a finite number")
        return newest


def _is_moment(value: Any) -> bool:
    return isinstance(value, date | np.datetime64)


def _seconds(moment: date | np.datetime64) -> float:
    """The local time, as it is written: that is what a log's clock shows."""
    if isinstance(moment, datetime):
        moment = moment.replace(tzinfo=None)
    return float(np.array(moment, "datetime64[us]").astype(np.int64) / 1e6)
