"""Which action each recorded row was taken under."""

from contextlib import suppress
from unicodedata import normalize

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.logs.cells import MISSING, NAMES_TOO
from npe2storm.data.logs.tables import PLACE, Table
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError, suggest
from npe2storm.runtime.spreadsheet import as_text

MOST_FOUND_ACTIONS = 200


def actions_in(tables: list[tuple[Table, pl.DataFrame]]) -> Actions:
    """The values of the action column, sorted. Spellings of one number, like 1 and 1.0, are one action."""
    lacking = [table.source for table, frame in tables if "action" not in frame.columns]
    if len(lacking) == len(tables):
        return Actions.named()
    if lacking:
        raise InputError(f"{lacking[0]} has no action column, though another data file has; add it")
    names: dict[float | str, str] = {}
    for table, frame in tables:
        values = frame["action"].cast(pl.String).drop_nulls().unique().sort()
        for value in values.head(MOST_FOUND_ACTIONS + 1):
            meaning = meaning_of(value)
            name = normalize("NFC", value) if isinstance(meaning, str) else repr(meaning).removesuffix(".0")
            if not name.isprintable():
                raise InputError(f"{table.source}: the action {name!r} has unprintable characters; rename it")
            if not is_missing(value) and names.setdefault(meaning, name) != name:
                raise InputError(
                    f"{table.source} has the actions {names[meaning]!r} and {name!r}; list one of them "
                    "under [actions] if they are the same, or both if they are not"
                )
        if len(values) > MOST_FOUND_ACTIONS:
            raise InputError(
                f"{table.source}: the action column has {len(values):,} different values; describe a "
                'continuous input under [inputs], as in u = { column = "action", range = [0, 1], levels = 5 }'
            )
    order = sorted(names, key=lambda meaning: (isinstance(meaning, str), meaning))
    return Actions.named([names[meaning] for meaning in order]) if names else Actions.named()


def index_of_names(table: Table, frame: pl.DataFrame, actions: Actions) -> Floats:
    """Per row, the index of its action; NaN where the cell is empty."""
    column = frame["action"].cast(pl.String)
    exact = {spelling: i for i, name in enumerate(actions.names) for spelling in (as_text(name), name)}
    meanings = [meaning_of(name) for name in actions.names]
    index: dict[str, int | None] = {}
    for value in column.drop_nulls().unique(maintain_order=True):
        if value in exact:
            index[value] = exact[value]
        elif meanings.count(meaning := meaning_of(value)) == 1:
            index[value] = meanings.index(meaning)
        elif is_missing(value):
            index[value] = None
        else:
            place = frame.filter(column == value)[PLACE][0]
            raise InputError(
                f"{table.where(place)}: the action {value[:60]!r} is not under [actions]; "
                f"{suggest(value, actions.names)}"
            )
    return column.replace_strict(index, default=None, return_dtype=pl.Float32).to_numpy()


def is_missing(name: str) -> bool:
    return name.lower() in MISSING and name.lower() not in NAMES_TOO


def meaning_of(name: str) -> float | str:
    with suppress(ValueError):
        if "_" not in name and np.isfinite(number := float(name.replace(",", "."))):
            return number + 0.0
    return normalize("NFKC", name).casefold().removesuffix(".")
