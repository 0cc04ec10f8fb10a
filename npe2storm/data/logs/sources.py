"""A Table from a file, a data frame or arrays."""

import bz2
import gzip
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from npe2storm.data.logs.delimited import find_layout, scan
from npe2storm.data.logs.tables import Table
from npe2storm.errors import InputError, suggest
from npe2storm.runtime.text import decoded, plain

MAX_FILE_BYTES, MAX_UNPACKED_BYTES = 16 << 30, 2 << 30
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SCANNERS: dict[str, Callable[..., pl.LazyFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), pl.scan_parquet),
    **dict.fromkeys((".feather", ".arrow"), pl.scan_ipc),
}
ARRAYS = (".npz", ".npy", ".mat")
INDEX = "index"  # the column of row labels that have no name
RECORDS = (".json", ".jsonl", ".ndjson")
UNPACKERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": lambda path: _only_member(zipfile.ZipFile(path)),
}
DATA_SUFFIXES = (".csv", ".tsv", *WORKBOOKS, *SCANNERS, *ARRAYS, *RECORDS, *UNPACKERS)
DAMAGE = (
    *(pl.exceptions.PolarsError, fastexcel.FastExcelError, ValueError, OSError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def open_table(
    source: Any, wanted: Collection[str] = (), encoding: str | None = None, sheet: str | None = None
) -> Table:
    """`source` is a path, a data frame or a dict of columns. `wanted` names help to find a header."""
    if not isinstance(source, Path):
        return _in_memory("the data", source, wanted)
    if not source.is_file():
        raise InputError(f"there is no data file {source}")
    if source.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; use a part of it")
    suffix = source.suffix.lower()
    try:
        if suffix in SCANNERS:
            return _positional(str(source), SCANNERS[suffix](source, glob=False))
        if suffix in ARRAYS:
            return _from_arrays(str(source), _stored_arrays(source), wanted)
        if suffix in WORKBOOKS:
            return _from_workbook(source, wanted, sheet)
        text = decoded(_unpacked(source) if suffix in UNPACKERS else source.read_bytes(), source, encoding)
        if Path(source.stem if suffix in UNPACKERS else source).suffix.lower() in RECORDS:
            return _from_json(str(source), text, wanted)
        return _from_text(str(source), text, wanted)
    except InputError:
        raise
    except DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{source} cannot be read as a {suffix} file ({cause}); save it again") from None


def _from_text(source: str, text: str, wanted: Collection[str]) -> Table:
    layout = find_layout(text, source, wanted)
    return Table(source, layout.names, scan(text, layout, source), layout.lines + 1)


def _unpacked(path: Path) -> bytes:
    with UNPACKERS[path.suffix.lower()](path) as file:
        data: bytes = file.read(MAX_UNPACKED_BYTES + 1)
    if len(data) > MAX_UNPACKED_BYTES:
        raise InputError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB; unpack it first")
    return data


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise InputError(f"{archive.filename} holds {len(names)} files; unpack it, and name those to read")
    return archive.open(names[0])


def _from_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Table:
    """The sheet that has most of the wanted columns. It is read as text is, for its titles and units."""
    book = fastexcel.read_excel(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet {sheet!r}; {suggest(sheet, book.sheet_names)}")
    tables = {}
    for name in book.sheet_names if sheet is None else [sheet]:
        words, numbers = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
        # As text, a number has only nine decimals.
        rounded = pl.all().cast(pl.Float64, strict=False).is_not_null() & pl.all().str.contains(r"^-?0$|\.")
        cells = [
            number.cast(pl.String).zip_with(inexact & number.is_not_null(), word)
            for word, number, inexact in zip(words, numbers, words.select(rounded))
        ]
        text = pl.DataFrame(cells).write_csv(include_header=False, separator="\t") if cells else ""
        with suppress(InputError):  # an empty sheet
            tables[name] = _from_text(f"{path}, sheet {name!r}", text, wanted)
    if not tables:
        raise InputError(f"{path} has no sheet with a header followed by data")
    sought = set(map(plain, wanted))
    found = {name: len(sought.intersection(map(plain, table.names))) for name, table in tables.items()}
    best = [name for name, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise InputError(
            f"{path}: the sheets {' and '.join(map(repr, best))} could each hold the data; "
            f'name one in [data], as in sheet = "{best[0]}"'
        )
    return tables[max(best, key=lambda name: len(tables[name].head().read((), ())))]


def _from_json(source: str, text: str, wanted: Collection[str]) -> Table:
    """A record on each line, a list of records, or the columns by name."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError:
        return _positional(source, pl.read_ndjson(BytesIO(text.encode()), infer_schema_length=None).lazy())
    labels, entries = [], list(content.values()) if isinstance(content, dict) else []
    if isinstance(content, dict) and content.keys() >= {"columns", "data"}:  # pandas' "split"
        labels = content.get("index", [])
        content = [dict(zip(content["columns"], row)) for row in content["data"]]
    elif isinstance(content, dict) and content.keys() == {"schema", "data"}:  # and its "table"
        content = content["data"]
    elif len(entries) > 1 and not any(isinstance(entry, dict | list) for entry in entries):  # one series
        labels, content = list(content), {next(iter(wanted), "x"): entries}
    elif entries and all(isinstance(entry, dict) for entry in entries):
        if len(entries) > max(map(len, entries)):  # each record under its row's label
            labels, content = list(content), entries
        else:  # each column's values under their rows' labels
            labels = list(dict.fromkeys(label for entry in entries for label in entry))
            content = {name: [entry.get(label) for label in labels] for name, entry in content.items()}
    if isinstance(content, list) and all(isinstance(record, dict) for record in content):
        names = dict.fromkeys(name for record in content for name in record)
        content = {name: [record.get(name) for record in content] for name in names}
    if labels:
        index = np.array(labels, str)
        if np.char.isdigit(index).all() and np.char.str_len(index).max() in (
            12,
            13,
        ):  # how pandas writes dates
            index = index.astype(np.int64).astype("datetime64[ms]")
        content = {INDEX: index} | content
    return _in_memory(source, content, wanted)


def _stored_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        return {name: array[name] for name in array.dtype.names} if array.dtype.names else {"x": array}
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
    arrays: dict[str, Any] = {}
    for name, value in variables.items():
        if not name.startswith("__"):
            arrays |= value if isinstance(value, dict) else {name: value}  # a struct of columns
    return arrays


def _in_memory(source: str, table: Any, wanted: Collection[str]) -> Table:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _positional(source, table.lazy())
    if isinstance(table, pl.Series) or (hasattr(table, "to_frame") and table.ndim == 1):
        table = {table.name or next(iter(wanted), "x"): table}
    if hasattr(table, "reset_index"):  # pandas
        return _from_arrays(source, {str(name): column for name, column in table.items()}, wanted)
    if isinstance(table, np.ndarray) and table.dtype.names:
        table = {name: table[name] for name in table.dtype.names}
    if not isinstance(table, Mapping):
        raise InputError(f"{source} must be a data frame or a dict of columns, not {type(table).__name__}")
    return _from_arrays(source, table, wanted)


def index_columns(*arrays: Any) -> dict[str, Any]:
    """The index of the first pandas object, which often is the time."""
    index = next((array.index for array in arrays if hasattr(array, "reset_index")), None)
    if index is None or (index.name is None and type(index).__name__ == "RangeIndex" and index.step == 1):
        return {}
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return {
        str(level.name or (INDEX if index.nlevels == 1 else f"level {i}")): level.to_timestamp()
        if hasattr(level, "to_timestamp")
        else level
        for i, level in enumerate(levels)
    }


def _from_arrays(source: str, arrays: Mapping[str, Any], wanted: Collection[str]) -> Table:
    """The columns of a matrix `x` are named x1, x2, ..., and those of `x_next` x1_next, x2_next, ..."""
    columns = {}
    for name, value in (index_columns(*arrays.values()) | dict(arrays)).items():
        if (
            hasattr(value, "notna") and value.dtype.kind == "O"
        ):  # pandas has its own marks for what is missing
            value = value.astype(object).where(value.notna(), None)
        array = value if np.ma.isMaskedArray(value) else np.asarray(value)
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
    if np.ma.isMaskedArray(column):
        return _series(name, column.data).scatter(np.flatnonzero(np.ma.getmaskarray(column)), None)
    if column.dtype.kind in "Mm":
        return pl.Series(name, column.astype(f"{column.dtype.kind}8[us]"))
    if column.dtype.kind in "biuf":
        return pl.Series(name, column)
    text = [
        value.decode(errors="replace") if isinstance(value, bytes) else value for value in column.tolist()
    ]
    return pl.Series(name, [None if value is None else str(value) for value in text], pl.String)


def _positional(source: str, frame: pl.LazyFrame) -> Table:
    names = tuple(frame.collect_schema())
    return Table(source, names, frame.select(pl.nth(i).alias(str(i)) for i in range(len(names))))
