"""A guess at what each column of a data file is, for a first draft of a problem."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.cells import as_numbers, numbered, without_missing
from npe2storm.data.logs.clock import AmbiguousTime
from npe2storm.data.logs.codes import FEW_LEVELS, equals_any, find_codes
from npe2storm.data.logs.column_roles import (
    OBVIOUS,
    find_time,
    holds_dates,
    keeps_time,
    regularity,
)
from npe2storm.data.logs.pairing import Evidence, is_named_next, naming_pattern
from npe2storm.data.logs.redundancy import find_copy
from npe2storm.data.logs.rows import OrderedRows
from npe2storm.data.logs.tables import Table
from npe2storm.errors import InputError
from npe2storm.runtime.text import plain
from npe2storm.space.axis import MOST_MODES

# Each is matched at the start of a column's plain name.
INDEX = r"$|unnamed|(index|idx|row|#)$"
TIME = r"(t|k)(?![^\W_])|time|date|(step|tick|sample|sec|seconds?|minutes?|hours?|day|week|month|year)\b"
EPISODE = r"(episode|run|trial|traj|trajectory|batch|experiment)(_?(id|no|number))?$|id$"
CALENDAR = r"year|season|quarter|month|week|day|weekday|day_of_(week|month|year)|hour|minute"
ACTION = r"(action|mode|command)$"
INPUT = r"u_?\d*\b|(input|control|action|command|cmd|heater|pump|fan|valve|throttle|set_?point)(?![a-z])"


@dataclass
class Roles:
    states: dict[str, Floats] = field(default_factory=dict)  # by the column's name; the values present
    inputs: dict[str, Floats] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)  # inputs that may as well be modes
    modes: dict[str, list[str]] = field(default_factory=dict)  # columns of names; those names
    named: dict[str, str | list[str]] = field(default_factory=dict)  # keys of [data] that name columns
    unused: dict[str, str] = field(default_factory=dict)  # the column's name -> why
    missing: set[float] = field(default_factory=set)  # codes for no reading
    paired: bool = False  # whether it has the next state in columns


def guess_roles(table: Table, target: str | None = None) -> Roles:
    """The column `target` is the first state variable, whatever it looks like."""
    everything = table.columns(
        [i for i, name in enumerate(table.names) if name == target or not re.match(INDEX, plain(name))]
    )
    columns = {column.name: column for column in everything if column.count()}
    pattern = _next_pattern(table, columns)
    following = {name: table.find(pattern.replace("{}", name)) for name in columns}
    roles = Roles(paired=any(column is not None for column in following.values()))
    if pattern != "{}_next":
        roles.named["next"] = pattern
    written = dict(columns)
    for position in following.values():
        columns.pop("" if position is None else table.names[position], None)
    _take_episode_and_time(
        table, columns, [name for name in columns if following[name] is None and name != target], roles
    )

    numeric = [name for name, column in columns.items() if as_numbers(column.head(5000)) is not None]
    positions = {name: table.require(name, "its values") for name in numeric}
    later = {i for name, i in following.items() if i is not None and name in numeric}
    frame = table.read({*positions.values(), *later}, ())
    readings = {name: _readings(frame[str(i)], roles) for name, i in positions.items()}
    for position in later:
        _readings(frame[str(position)], roles)
    for name, column in sorted(columns.items(), key=lambda item: item[0] != target):
        values = readings[name][np.isfinite(readings[name])] if name in numeric else np.zeros(0)
        levels, changes = len(np.unique(values)), np.diff(values)[np.diff(values) != 0]
        held = levels <= FEW_LEVELS and len(changes) < len(values) / 3
        if name == target:
            if levels > 1 and (following[name] is not None or not roles.paired):
                roles.states[name] = values
        elif (after := following[name]) is not None and name not in numeric:
            if labels := _labels(pl.concat([column, written.get(table.names[after], column)])):
                roles.modes[name] = labels
        elif following[name] is not None:
            roles.states |= {name: values} if levels > 1 else {}
        elif re.match(ACTION, plain(name)) and levels <= FEW_LEVELS and "action" not in roles.named:
            roles.named["action"] = name
        elif re.match(r"time|date", plain(name)) and not ("time" in roles.named or roles.paired):
            with suppress(AmbiguousTime):  # which the draft settles
                regularity([column], None, table.source)  # says why it cannot serve as the time
        elif name not in numeric and not roles.paired and (labels := _labels(column)):
            roles.modes[name] = labels
        elif re.fullmatch(CALENDAR, plain(name)) and len(numeric) > 1:
            roles.unused[name] = "a part of the date"
        elif levels < 2:
            roles.unused[name] = "constant" if levels else "not numbers"
        elif re.match(INPUT, plain(name)) or re.match("u[A-Z][a-z]", name):
            roles.inputs[name] = values
        elif len(numeric) > 1 and 2 <= len(changes) < len(values) / 2 and (changes == 1).all():
            roles.unused[name] = "numbers stretches of rows"
        elif held and len(numeric) > 1 and not roles.paired:
            roles.inputs[name] = values
            roles.doubtful.add(name)
        elif roles.paired:
            roles.unused[name] = "no _next column"
        else:
            roles.states[name] = values
    if target and target not in roles.states:
        needs = "numbers that vary" + ", and a next value" * roles.paired
        raise InputError(f"{table.source}: the target {target!r} needs {needs}; name another")
    if not roles.states:
        raise InputError(f"{table.source} has no column of varying numbers that could be a state variable")
    _drop_copies(roles, readings)
    return roles


def _labels(column: pl.Series) -> list[str]:
    """The names in a column that could be a mode: a few, and one in most rows."""
    text = without_missing(column.cast(pl.String)).drop_nulls()
    if 2 * len(text) < len(column) or text.n_unique() > 3 * MOST_MODES:
        return []
    names = sorted({name.casefold(): name for name in text.unique().sort()}.values())
    return names if 2 <= len(names) <= MOST_MODES and all(map(str.isprintable, names)) else []


def _next_pattern(table: Table, columns: dict[str, pl.Series]) -> str:
    """How the columns of the next state are named, if there are any."""
    if any(table.find(f"{name}_next") is not None for name in columns):
        return "{}_next"
    timed = any(map(holds_dates, columns.values())) or any(
        re.fullmatch(OBVIOUS["time"], plain(name)) for name in columns
    )
    for name, other in permutations(columns, 2):
        pattern = naming_pattern(other, name)
        if pattern and (values := as_numbers(columns[name].head(5000))) is not None:
            n = len(values)
            rows = OrderedRows(values[:, None], None, np.zeros((n, 1)), np.ones(n - 1), np.arange(n))
            evidence = Evidence(table.source, rows, [columns[other].head(n)])
            if is_named_next(other, name) or evidence.next_state_column((name,), timed):
                return pattern
    return "{}_next"


def _take_episode_and_time(
    table: Table, columns: dict[str, pl.Series], free: list[str], roles: Roles
) -> None:
    """Moves them out of `columns`, with any others that do the same."""
    runs, episode = None, None
    labels = {
        name: np.nan_to_num(numbered(columns.pop(name)))
        for name in free
        if re.match(EPISODE, plain(name)) and 2 * columns[name].n_unique() <= len(columns[name])
    }
    if labels:  # of runs and the trials within them, the finer must break the pairs
        episode = max(labels, key=lambda name: np.count_nonzero(np.diff(labels[name])))
        roles.named["episode"], runs = episode, labels.pop(episode)
        roles.unused |= dict.fromkeys(labels, "a coarser numbering of the episodes")
    with suppress(InputError):  # several could be the time; the first that can is taken below
        if len(spread := find_time([table], [name for name in columns if name not in free], episode)) > 1:
            roles.named["time"] = list(spread)
            for name in spread:
                columns.pop(name, None)
    for name in sorted(
        set(free) & set(columns), key=lambda name: (not re.match(TIME, plain(name)), free.index(name))
    ):
        if keeps_time([columns[name]], runs, bool(re.match(TIME, plain(name)))):
            roles.named.setdefault("time", name)
            del columns[name]


def _readings(column: pl.Series, roles: Roles) -> Floats:
    """Without the codes for no reading, which are noted in `roles`."""
    values = column.to_numpy()
    middle = float(np.nanmedian(values))  # no range is known yet, so any other value may lie beyond it
    codes = find_codes(values, np.ones(len(values) - 1, bool), (middle, middle))
    roles.missing.update(codes)
    return np.where(equals_any(values, codes), np.nan, values)


def _drop_copies(roles: Roles, readings: dict[str, Floats]) -> None:
    while len(names := list(roles.states)) > 1:
        x = np.column_stack([readings[name] for name in names])
        x = x[np.isfinite(x).all(1)]
        if not len(x) or not np.ptp(x, axis=0).all() or not (found := find_copy(x)):
            return
        roles.unused[names[found[0]]] = "duplicates another column"
        del roles.states[names[found[0]]]
