"""A Table from a file, a data frame or arrays."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.data.logs.delimited import find_layout, plain, scan
from npe2storm.data.logs.tables import Table
from npe2storm.errors import InputError

MAX_FILE_BYTES = 16 << 30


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
    arrays: dict[str, Any] = {}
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
