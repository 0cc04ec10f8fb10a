"""A table's columns by name, and their cells as numbers."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from npe2storm.data.logs.delimited import plain
from npe2storm.data.transitions import LARGEST
from npe2storm.errors import InputError, suggest

EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")  # how an empty number is written
TOTALS = r"(?i)^(grand )?(total|sum|mean|average)s?:?$"  # the first cell of a closing row
PLACE = "place"  # the column that holds each row's line number


@dataclass(frozen=True, eq=False)
class Table:
    """The frame's columns are named by position, "0", "1", ..., since headers may be empty or doubled."""

    source: str
    names: tuple[str, ...]
    frame: pl.LazyFrame
    header_line: int | None = None  # in a text file, whose frame has one column more than `names`

    def find(self, *spellings: str) -> int | None:
        """The position of the column with one of these names."""
        for same in (str, plain):
            for spelling in spellings:
                found = [i for i, name in enumerate(self.names) if same(name) == same(spelling)]
                if len(found) > 1:
                    raise InputError(f"{self.source} has {len(found)} columns named {spelling!r}; rename one")
                if found:
                    return found[0]
        return None

    def require(self, name: str, purpose: str, taken: Collection[str] = ()) -> int:
        """`taken` are columns that have another use, so that `name` is no misspelling of them."""
        if (column := self.find(name)) is not None:
            return column
        others = [other for other in self.names if other and plain(other) not in map(plain, taken)]
        mend = suggest(name, others) if others else "add it"
        raise InputError(f"{self.source} has no column {name!r} for {purpose}; {mend}")

    def where(self, place: int, column: int | None = None) -> str:
        row = f"{self.source}, {'line' if self.header_line else 'row'} {place}"
        return row if column is None else f"{row}, column {self.names[column]!r}"

    def read(self, numbers: Collection[int], others: Collection[int], decimal: str | None) -> pl.DataFrame:
        """Those columns and PLACE, without blank rows. `numbers` come as floats, null where empty."""
        schema = self.frame.collect_schema()
        cell = {i: _stripped(pl.col(str(i)), schema[str(i)]) for i in range(len(schema))}
        written = [i for i in numbers if schema[str(i)] in (pl.String, pl.Categorical, pl.Enum)]
        for i in set(numbers).difference(written):
            if not (schema[str(i)].is_numeric() or schema[str(i)] in (pl.Boolean, pl.Null)):
                raise InputError(
                    f"{self.source}: column {self.names[i]!r} holds {schema[str(i)]}, not numbers"
                )
        rows = self.frame.with_row_index(PLACE, (self.header_line or 0) + 1)
        if self.header_line and len(self.names) > 1:  # with one column, a blank row is a missing value
            rows = rows.filter(pl.any_horizontal(value.is_not_null() for value in cell.values()))
        value = {i: cell[i].cast(pl.Float64, strict=False) for i in numbers}
        spare = cell[len(self.names)] if self.header_line else pl.lit(None)
        table = self._collect(
            rows.select(
                PLACE,
                *value.values(),
                *(cell[i] for i in others if i not in numbers),
                unread=pl.any_horizontal(False, *(value[i].is_null() & _is_filled(cell[i]) for i in written)),
                overlong=spare.is_not_null(),
                totals=cell[0].str.contains(TOTALS) if self.header_line else False,
            )
        )
        if table["overlong"].any():
            raise InputError(
                f"{self.where(table.filter('overlong')[PLACE][0])} has more cells than the header has names; "
                "name every column, and quote values that contain the separator"
            )
        if 0 < table["totals"].sum() == table["totals"].tail(3).sum():
            raise InputError(f"{self.where(table.filter('totals')[PLACE][0])} sums up the others; delete it")
        if table["unread"].any() or (decimal == "," and written):
            texts = self._collect(rows.select(PLACE, *(cell[i] for i in written)))
            table = table.with_columns(self._local_numbers(texts, decimal))
        for i in numbers:
            if (endless := table[str(i)].fill_nan(None).abs() > LARGEST).any():
                place = table.filter(endless)[PLACE][0]
                raise InputError(
                    f"{self.where(place, i)} is infinite or beyond {LARGEST:g}; correct it or leave it empty"
                )
            if len(table) and not table[str(i)].is_not_nan().any():
                raise InputError(f"{self.source}: column {self.names[i]!r} is empty; fill it or use another")
        return table.drop("unread", "overlong", "totals").with_columns(
            pl.col(str(i)).fill_nan(None) for i in numbers
        )

    def _local_numbers(self, texts: pl.DataFrame, decimal: str | None) -> list[pl.Series]:
        """Numbers with a decimal comma or grouped digits. The whole table follows one convention."""
        columns = [texts[name] for name in texts.columns if name != PLACE]
        readings = {mark: [parse_numbers(column, mark) for column in columns] for mark in decimal or ".,"}
        filled = [without_empty(column).is_not_null() for column in columns]
        unread = {
            mark: [value.is_null() & written for value, written in zip(values, filled)]
            for mark, values in readings.items()
        }
        failures = {mark: sum(mask.sum() for mask in masks) for mark, masks in unread.items()}
        mark = min(failures, key=failures.__getitem__)
        doubts = [
            (mask, "is not a number; correct it, leave the cell empty, or delete the row")
            for mask in unread[mark]
        ]
        if len(failures) == 2 and not any(failures.values()):
            mend = 'could have a decimal comma or grouped digits; set decimal = "," or "." in [data]'
            doubts = [(dot != comma, mend) for dot, comma in zip(readings["."], readings[","])]
        for (mask, fault), text in zip(doubts, columns):
            if mask.any():
                row = int(mask.arg_true()[0])
                raise InputError(
                    f"{self.where(texts[PLACE][row], int(text.name))}: {text[row][:60]!r} {fault}"
                )
        return readings[mark]

    def _collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{self.source} cannot be read as a table ({str(error).splitlines()[0][:200]}); "
                "save it as CSV (UTF-8), and look for a quotation mark that is not closed"
            ) from None


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Null where a value is no number under that decimal mark."""
    groups = "[ '’\u00a0\u202f" + ("," if decimal == "." else ".") + "]"
    pattern = rf"^[-+]?([1-9]\d{{0,2}}({groups}\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?$"
    text = text.str.replace_all("\u2212", "-")
    number = text.str.replace_all(groups, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return number.set(~text.str.contains(pattern).fill_null(False), None)


def without_empty(column: pl.Series) -> pl.Series:
    """With null wherever a cell stands for an empty one."""
    if column.dtype == pl.String:
        return column.set(column.str.to_lowercase().is_in(EMPTY), None)
    return column.fill_nan(None) if column.dtype.is_float() else column


def _stripped(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cell
    text = cell.cast(pl.String).str.strip_chars(' \t\r"\u00a0\x1a')
    return pl.when(text != "").then(text)


def _is_filled(text: pl.Expr) -> pl.Expr:
    return text.is_not_null() & ~text.str.to_lowercase().is_in(EMPTY)
