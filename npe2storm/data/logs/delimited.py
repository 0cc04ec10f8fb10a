"""Where the table is in a text file: its separator and its header line."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import polars as pl

from npe2storm.errors import InputError

SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_BYTES, HEAD_LINES = 1 << 20, 200  # the header is looked for within these
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
UNIT = re.compile(r"-?|[(\[].*[)\]]")  # a cell in a row of units below the header


def plain(name: str) -> str:
    """A column's name, without the differences that people do not see as such."""
    return re.sub(r"[\s_-]+", "_", normalize("NFKC", name).strip(" \t\"'").casefold())


@dataclass(frozen=True)
class Layout:
    separator: str
    line: int  # the header's last, counted from 1
    names: tuple[str, ...]
    line_end: str


def find_layout(path: Path, wanted: Collection[str]) -> Layout:
    """The header is the line that has most of the `wanted` names, or else the most words."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.read(HEAD_BYTES).split("\n")[:HEAD_LINES]
            line_end = "\r" if file.newlines == "\r" else "\n"
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV (UTF-8)") from None
    sought = set(map(plain, wanted))
    best, best_score = None, (0, False, 0)
    for separator in SEPARATORS:
        rows = [(n, _split(line, separator)) for n, line in enumerate(lines, 1)]
        units = {
            n for n, fields in rows if len(fields) > 1 and any(fields) and all(map(UNIT.fullmatch, fields))
        }
        rows = [(n, fields) for n, fields in rows if any(fields) and n not in units]
        for (n, fields), (_, below) in zip(rows, [*rows[1:], (0, [])]):
            matches = len(sought.intersection(map(plain, fields)))
            if matches or not any(map(NUMBER.fullmatch, fields)):
                above_numbers = any(map(NUMBER.fullmatch, below))
                score = (matches, above_numbers, min(sum(map(bool, fields)), len(below)))
                if score > best_score:
                    best, best_score = Layout(separator, n + (n + 1 in units), tuple(fields), line_end), score
            elif not sought:
                break  # the data have begun
    if best is None:
        raise InputError(f"{path} has no header followed by data; its first line should name the columns")
    return best


def scan(path: Path, layout: Layout) -> pl.LazyFrame:
    """The lines below the header as text, in columns "0", "1", ... and one more than the header has."""
    source: Path | bytes = path
    if layout.separator == " ":  # aligned columns
        source = re.sub(rb"(?m)^[ \t]+|(?<= )[ \t]+", b"", path.read_bytes())
    return pl.scan_csv(
        source,
        has_header=False,
        skip_lines=layout.line,
        separator=layout.separator,
        eol_char=layout.line_end,
        schema={str(i): pl.String for i in range(len(layout.names) + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ")[: csv.field_size_limit()]  # NumPy and MATLAB write the header as a comment
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
