"""A table's columns by name, and their cells as numbers."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import polars as pl

from npe2storm.data.logs.cells import MISSING, parse_numbers, without_missing
from npe2storm.data.logs.delimited import COMMENT, NEW_PART, PADDING
from npe2storm.data.transitions import LARGEST
from npe2storm.errors import InputError, suggest
from npe2storm.runtime.text import plain

TEXT = (pl.String, pl.Categorical, pl.Enum)
HEAD_ROWS = 5000  # enough to see what a column is
TOTALS = r"(?i)^(grand )?(total|sum|mean|average)s?:?$"  # the first cell of a closing row
PLACE = "place"  # the column that holds each row's line number
PART = "part"  # and the one that counts the repeated headers above it


@dataclass(frozen=True, eq=False)
class Table:
    """The frame's columns are named by position, "0", "1", ..., since headers may be empty or doubled."""

    source: str
    names: tuple[str, ...]
    frame: pl.LazyFrame
    first_line: int | None = None  # of the data in a text, whose frame has one column more than `names`

    def head(self) -> "Table":
        return replace(self, frame=self.frame.head(HEAD_ROWS))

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
        if self.first_line and not name.isascii() and not "".join(others).isascii():
            mend += ' (if those letters are garbled, set encoding in [data], as in "cp1251" or "gbk")'
        raise InputError(f"{self.source} has no column {name!r} for {purpose}; {mend}")

    def where(self, place: int, column: int | None = None) -> str:
        row = f"{self.source}, {'line' if self.first_line else 'row'} {place}"
        return row if column is None else f"{row}, column {self.names[column]!r}"

    def columns(self, positions: Collection[int]) -> list[pl.Series]:
        """Under their own names and as they are written, except those that hold lists or the like."""
        schema = self.frame.collect_schema()
        flat = [i for i in positions if not (schema[str(i)].is_nested() or schema[str(i)].is_object())]
        frame = self.read((), flat)
        return [frame[str(i)].alias(self.names[i]) for i in flat]

    def read(
        self,
        numbers: Collection[int],
        others: Collection[int],
        decimal: str | None = None,
        missing: Collection[str] = (),
    ) -> pl.DataFrame:
        """Those columns, PLACE and PART, in the rows that hold data. `numbers` come as floats, and are
        null where empty. `missing` are further words for that."""
        schema = self.frame.collect_schema()
        cell = [pl.col(str(i)) for i in range(len(schema))]
        written = [i for i in numbers if schema[str(i)] in TEXT]
        for i in set(numbers).difference(written):
            if not (schema[str(i)].is_numeric() or schema[str(i)] in (pl.Boolean, pl.Null, pl.Duration)):
                raise InputError(
                    f"{self.source}: column {self.names[i]!r} holds {schema[str(i)]}, not numbers"
                )
        rows = _stripped(self._rows(), [name for name in schema if schema[name] in TEXT], missing)
        value = {i: _number(cell[i], schema[str(i)]) for i in numbers}
        spare = cell[len(self.names)] if self.first_line else pl.lit(None)
        table = self._collect(
            rows.select(
                PLACE,
                PART,
                *value.values(),
                *(cell[i] for i in others if i not in numbers),
                unread=pl.any_horizontal(
                    False, *(_is_filled(pl.when(value[i].is_null()).then(cell[i])) for i in written)
                ),
                overlong=spare.is_not_null(),
                totals=cell[0].str.contains(TOTALS) if self.first_line else False,
            )
        )
        if table["overlong"].any():
            raise InputError(
                f"{self.where(table.filter('overlong')[PLACE][0])} has more cells than the header has names; "
                "name every column, and quote values that contain the separator"
            )
        if 0 < table["totals"].sum() == table["totals"].tail(3).sum():
            above = pl.col(PLACE) < table.filter("totals")[PLACE][0]
            table, rows = table.filter(above), rows.filter(above)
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

    def _rows(self) -> pl.LazyFrame:
        rows = self.frame.with_row_index(PLACE, self.first_line or 1)
        if not self.first_line:
            return rows.with_columns(pl.lit(0).alias(PART))
        first, alone = pl.col("0"), pl.col("1").is_null()
        rows = rows.with_columns((first.eq_missing(NEW_PART) & alone).cum_sum().alias(PART))
        return rows.filter(~(first.is_in([COMMENT, NEW_PART]).fill_null(False) & alone))

    def _local_numbers(self, texts: pl.DataFrame, decimal: str | None) -> list[pl.Series]:
        """Numbers with a decimal comma or grouped digits. The whole table follows one convention."""
        columns = [texts[name] for name in texts.columns if name != PLACE]
        readings = {mark: [parse_numbers(column, mark) for column in columns] for mark in decimal or ".,"}
        filled = [without_missing(column).is_not_null() for column in columns]
        unread = {
            mark: [value.is_null() & written for value, written in zip(values, filled)]
            for mark, values in readings.items()
        }
        failures = {mark: sum(mask.sum() for mask in masks) for mark, masks in unread.items()}
        mark = min(failures, key=failures.__getitem__)
        doubts = [
            (mask, "is not a number; correct it or, if it means no reading, list it under missing in [data]")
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


def _stripped(rows: pl.LazyFrame, names: list[str], missing: Collection[str]) -> pl.LazyFrame:
    """In stages, or polars would strip a cell anew wherever it is used."""

    def cleaned(name: str) -> pl.Expr:
        written, text = pl.col(name).cast(pl.String), pl.col(f"bare {name}")
        # A quoted field still has its quotation marks if padding came before it.
        is_quoted = text.str.starts_with('"') & text.str.ends_with('"') & (text != written)
        text = pl.when(is_quoted).then(text.str.strip_chars(PADDING + '"')).otherwise(text)
        return pl.when(~text.is_in(["", *missing])).then(text).alias(name)

    bare = pl.col(names).cast(pl.String).str.strip_chars(PADDING).name.prefix("bare ")
    return rows.with_columns(bare).with_columns(map(cleaned, names))


def _number(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Duration:
        return cell.dt.total_microseconds() / 1e6
    return cell.cast(pl.Float64, strict=False)


def _is_filled(text: pl.Expr) -> pl.Expr:
    return text.is_not_null() & ~text.str.to_lowercase().is_in(MISSING)
