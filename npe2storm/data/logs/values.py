"""Columns of counts and modes: only what the variable lists may stand there."""

from collections.abc import Callable

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.actions import is_missing, meaning_of
from npe2storm.errors import InputError, suggest
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.space.axis import Axis, ValueAxis

SHOWN = 8  # values in a message


def positions(column: pl.Series, axis: Axis, where: Callable[[int], str]) -> pl.Series:
    """Of each cell's name in the axis's list; null where it is empty. `where` names a row."""
    labels, text = axis.labels, column.cast(pl.String)
    known = {meaning_of(form): i for i, name in enumerate(labels) for form in (as_text(name), name)}
    known |= {name: i for i, name in enumerate(labels)}
    if column.dtype.is_float() and all(isinstance(meaning_of(name), str) for name in labels):
        known |= {float(i): i for i in range(len(labels))}  # as in a simulator's arrays
    index = {}
    for value in text.drop_nulls().unique(maintain_order=True):
        index[value] = known.get(value, known.get(meaning_of(value)))
        if index[value] is None and not is_missing(value):
            raise InputError(
                f"{where(int((text == value).arg_true()[0]))}: {value[:60]!r} is none of the values of "
                f"{axis.name}; {suggest(value, labels)}"
            )
    return text.replace_strict(index, default=None, return_dtype=pl.Float64)


def listed(values: Floats, axis: Axis, where: Callable[[int], str]) -> Floats:
    """The listed values that they stand for. A number beyond the range has left, and stays as it is."""
    if not isinstance(axis, ValueAxis):
        return values
    if (unlisted := axis.unlisted(values)).any():
        row, known = int(unlisted.argmax()), axis.sides[0]
        shown = ", ".join(f"{value:g}" for value in known[:SHOWN]) + ", ..." * (len(known) > SHOWN)
        raise InputError(
            f"{where(row)}: {values[row]:.10g} is none of the values of {axis.name} ({shown}); list it, or "
            f"give {axis.name} a range"
        )
    return np.where((axis.lo <= values) & (values <= axis.hi), axis.snapped(values), values)
