"""Named columns from a file, a data frame or arrays."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.data.delimited import find_layout, plain, scan
from npe2storm.errors import InputError, suggest

MAX_FILE_BYTES = 16 << 30
EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")  # how an empty number is written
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

    def require(self, name: str, purpose: str) -> int:
        if (column := self.find(name)) is not None:
            return column
        mend = suggest(name, filter(None, self.names))
        if "\ufffd" in "".join(self.names):
            mend = "its header is not UTF-8 text, so save it as CSV (UTF-8)"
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
            )
        )
        if table["overlong"].any():
            raise InputError(
                f"{self.where(table.filter('overlong')[PLACE][0])} has more cells than the header has names; "
                "name every column, and quote values that contain the separator"
            )
        if table["unread"].any() or (decimal == "," and written):
            texts = self._collect(rows.select(PLACE, *(cell[i] for i in written)))
            table = table.with_columns(self._local_numbers(texts, decimal))
        for i in numbers:
            if (endless := table[str(i)].is_infinite()).any():
                place = table.filter(endless)[PLACE][0]
                raise InputError(
                    f"{self.where(place, i)} is infinite; give a finite number or leave it empty"
                )
        return table.drop("unread", "overlong").with_columns(pl.col(str(i)).fill_nan(None) for i in numbers)

    def _local_numbers(self, texts: pl.DataFrame, decimal: str | None) -> list[pl.Series]:
        """Numbers with a decimal comma or grouped digits. The whole table follows one convention."""
        columns = [texts[name] for name in texts.columns if name != PLACE]
        readings = {mark: [parse_numbers(column, mark) for column in columns] for mark in decimal or ".,"}
        unread = {
            mark: [
                value.is_null() & pl.select(_is_filled(pl.lit(text))).to_series()
                for value, text in zip(values, columns)
            ]
            for mark, values in readings.items()
        }
        failures = {mark: sum(mask.sum() for mask in masks) for mark, masks in unread.items()}
        mark = min(failures, key=failures.__getitem__)
        doubts = [(mask, "is not a number; correct it or leave the cell empty") for mask in unread[mark]]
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
                "look for a quotation mark that is not closed"
            ) from None


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Null where a value is no number under that decimal mark."""
    groups = "[ '’\u00a0\u202f" + ("," if decimal == "." else ".") + "]"
    pattern = rf"^[-+]?([1-9]\d{{0,2}}({groups}\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?$"
    text = text.str.replace_all("\u2212", "-")
    number = text.str.replace_all(groups, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return number.set(~text.str.contains(pattern).fill_null(False), None)


def open_table(source: Any, wanted: Collection[str] = ()) -> Table:
    """`source` is a path, a data frame or a dict of columns. `wanted` names help to find a header."""
    if not isinstance(source, Path):
        return _in_memory("the data", source, wanted)
    if not source.is_file():
        raise InputError(f"there is no data file {source}")
    if source.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; use a part of it")
    suffix = source.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{source} is a workbook; save the sheet as CSV (UTF-8)")
    try:
        if suffix in (".parquet", ".pq"):
            return _positional(str(source), pl.scan_parquet(source, glob=False))
        if suffix in (".npz", ".mat"):
            return _from_arrays(str(source), _stored_arrays(source), wanted)
    except InputError:
        raise
    except (
        pl.exceptions.PolarsError,
        ValueError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{source} cannot be read as a {suffix} file ({error}); save it again") from None
    layout = find_layout(source, wanted)
    return Table(str(source), layout.names, scan(source, layout), layout.line)


def _stored_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    from scipy.io.matlab import MatReadError, loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{path} has MATLAB's format 7.3; write it with save(..., '-v7')") from None
    except (MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from None
    arrays = {}
    for name, value in variables.items():
        if not name.startswith("__"):
            arrays |= value if isinstance(value, dict) else {name: value}  # a struct of columns
    return arrays


def _in_memory(source: str, table: Any, wanted: Collection[str]) -> Table:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _positional(source, table.lazy())
    if hasattr(table, "reset_index"):  # pandas, whose index often is the time
        table = table.reset_index() if set(table.index.names).isdisjoint([None, *table.columns]) else table
        columns = {
            str(name): column.astype(object).where(column.notna(), None)
            if column.dtype.kind == "O"
            else column
            for name, column in table.items()
        }
        return _from_arrays(source, columns, wanted)
    if isinstance(table, np.ndarray) and table.dtype.names:
        table = {name: table[name] for name in table.dtype.names}
    if not isinstance(table, Mapping):
        raise InputError(f"{source} must be a data frame or a dict of columns, not {type(table).__name__}")
    return _from_arrays(source, table, wanted)


def _from_arrays(source: str, arrays: Mapping[str, Any], wanted: Collection[str]) -> Table:
    """The columns of a matrix `x` are named x1, x2, ..., and those of `x_next` x1_next, x2_next, ..."""
    columns = {}
    for name, value in arrays.items():
        array = np.asarray(value)
        if array.ndim == 2 and 1 in array.shape:
            array = array.ravel()
        if array.ndim == 1:
            columns[name] = array
        elif array.ndim == 2:
            stem = name.removesuffix("_next")
            for i, column in enumerate(array.T if len(array) >= array.shape[1] else array, 1):
                columns[f"{stem}{i}{name[len(stem) :]}"] = column
    sought = set(map(plain, wanted))
    lengths = {name: len(column) for name, column in columns.items() if not sought or plain(name) in sought}
    if sought and len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"{source}: the columns differ in length ({sizes}); give one value per row in each")
    n = max(lengths.values() or map(len, columns.values()), default=0)
    series = [_series(name, column) for name, column in columns.items() if len(column) == n]
    return _positional(source, pl.DataFrame(series).lazy())


def _series(name: str, column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        return pl.Series(name, column.astype("datetime64[us]"))
    if column.dtype.kind in "biufm":
        return pl.Series(name, column)
    text = [
        value.decode(errors="replace") if isinstance(value, bytes) else value for value in column.tolist()
    ]
    return pl.Series(name, [None if value is None else str(value) for value in text], pl.String)


def _positional(source: str, frame: pl.LazyFrame) -> Table:
    names = tuple(frame.collect_schema())
    return Table(source, names, frame.select(pl.nth(i).alias(str(i)) for i in range(len(names))))


def _stripped(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cell
    text = cell.cast(pl.String).str.strip_chars(' \t\r"\u00a0\x1a')
    return pl.when(text != "").then(text)


def _is_filled(text: pl.Expr) -> pl.Expr:
    return text.is_not_null() & ~text.str.to_lowercase().is_in(EMPTY)
