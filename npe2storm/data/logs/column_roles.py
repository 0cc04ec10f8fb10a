"""A guess at what each column of a data file is."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.clock import in_time_order, read_clock
from npe2storm.data.logs.delimited import plain
from npe2storm.data.logs.tables import Table, parse_numbers
from npe2storm.errors import InputError

FEW_LEVELS = 12
# Each is matched at the start of a column's plain name.
INDEX = r"$|unnamed|(index|idx|row|#)$"
TIME = r"(t|k)(?![^\W_])|time|date|(step|tick|sample|sec|seconds?|minutes?|hours?|day|week|month|year)\b"
EPISODE = r"(episode|run|trial|traj|trajectory|batch|experiment)(_?(id|no|number))?$|id$"
ACTION = r"(action|mode|command)$"
INPUT = r"u_?\d*\b|(input|control|action|command|cmd|heater|pump|fan|valve|throttle|set_?point)(?![a-z])"


@dataclass
class Roles:
    states: dict[str, Floats] = field(default_factory=dict)  # by the column's name; the values present
    inputs: dict[str, Floats] = field(default_factory=dict)
    named: dict[str, str] = field(default_factory=dict)  # "time", "episode", "action" -> the column's name
    unused: dict[str, str] = field(default_factory=dict)  # the column's name -> why
    paired: bool = False  # whether it has _next columns


def guess_roles(table: Table) -> Roles:
    frame = table.read((), range(len(table.names)), None)
    columns = {name: frame[str(i)] for i, name in enumerate(table.names) if not re.match(INDEX, plain(name))}
    columns = {name: column for name, column in columns.items() if column.count()}
    following = {name: table.find(f"{name}_next") for name in columns}
    roles = Roles(paired=any(column is not None for column in following.values()))
    for position in following.values():
        columns.pop("" if position is None else table.names[position], None)
    free = [name for name in columns if following[name] is None]

    episode = np.zeros(len(frame), int)
    numbered = {
        name: columns.pop(name).rank("dense").fill_null(0).to_numpy()
        for name in free
        if re.match(EPISODE, plain(name)) and 2 * columns[name].n_unique() <= len(frame)
    }
    if numbered:  # of runs and the trials within them, the finer must break the pairs
        finest = max(numbered, key=lambda name: np.count_nonzero(np.diff(numbered[name])))
        roles.named["episode"], episode = finest, numbered.pop(finest)
        roles.unused |= dict.fromkeys(numbered, "a coarser numbering of the episodes")
    for name in sorted(
        set(free) & set(columns), key=lambda name: (not re.match(TIME, plain(name)), free.index(name))
    ):
        if _keeps_time(columns[name], episode, bool(re.match(TIME, plain(name)))):
            roles.named.setdefault("time", name)
            del columns[name]
    is_time = bool(roles.named.get("time"))

    numeric = [name for name, column in columns.items() if _is_numeric(column)]
    numbers = table.read([table.require(name, "its values") for name in numeric], (), None)
    for name, column in columns.items():
        values = numbers[column.name].drop_nulls().to_numpy() if name in numeric else np.zeros(0)
        levels = len(np.unique(values))
        held = levels <= FEW_LEVELS and np.count_nonzero(np.diff(values)) < len(values) / 3
        if following[name] is not None:
            roles.states |= {name: values} if levels > 1 else {}
        elif re.match(ACTION, plain(name)) and levels <= FEW_LEVELS and "action" not in roles.named:
            roles.named["action"] = name
        elif re.match(r"time|date", plain(name)) and not (is_time or roles.paired):
            _regularity(column, episode, table.source)  # says why it cannot serve as the time
        elif levels < 2:
            roles.unused[name] = "constant" if levels else "not numbers"
        elif re.match(INPUT, plain(name)) or (held and len(numeric) > 1 and not roles.paired):
            roles.inputs[name] = values
        elif roles.paired:
            roles.unused[name] = "no _next column"
        else:
            roles.states[name] = values
    if not roles.states:
        raise InputError(f"{table.source} has no column of varying numbers that could be a state variable")
    return roles


def _regularity(column: pl.Series, episode: np.ndarray, source: str) -> tuple[bool, float]:
    """Whether the column has dates, and the share of the rows that follow the one before by one step."""
    clock = read_clock(column, None, None, lambda row: f"{source}, data row {row + 1}")
    _, joined, _ = in_time_order(clock.times, episode, source)
    return clock.calendar, joined.sum() / max(1, len(column) - len(np.unique(episode)))


def _keeps_time(column: pl.Series, episode: np.ndarray, named_so: bool) -> bool:
    with suppress(InputError, pl.exceptions.PolarsError):
        calendar, regular = _regularity(column, episode, "")
        return regular >= (0.5 if calendar or named_so else 1)
    return False


def _is_numeric(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Boolean
    head = column.drop_nulls().head(1000)
    return any(2 * parse_numbers(head, mark).count() > len(head) for mark in ".,")
