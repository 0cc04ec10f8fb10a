"""Where the table is in a text: its separator, its header, and the lines that hold no data."""

import csv
import re
from bisect import bisect
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from io import StringIO
from operator import itemgetter

import polars as pl

from npe2storm.data.logs.cells import MISSING
from npe2storm.errors import InputError
from npe2storm.runtime.text import plain

SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_CHARACTERS, HEAD_LINES = 1 << 20, 200  # the header is looked for within these
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
VALUE = re.compile(r"[-+\u2212]?[€$£.,]?\d(?!/[^\W\d])|.*\d[-/:]\d|(true|false|-?inf)$", re.I)  # but not 1/s
UNIT = re.compile(
    r"-?|[(\[].*[)\]]|.*[°%‰/^²³].*|[kmµnchM]?(s|m|g|l|L|V|A|W|Wh|Pa|Hz|N|J|K|C|F|bar)\d?"
    r"|sec|min|h|deg\w*|rad|rpm|pp[mb]|psi"
)
MARKED_LINE = re.compile(r'\n[ \t"]*(?:#+|%+|//)(.*)')
IRREGULAR_QUOTES = r'\\"|(?m)^[^"\n]*(?:"[^"\n]*"[^"\n]*)*"[^"\n]*$'  # after a backslash, or an odd number
PADDING = " \t\u00a0\x1a"
COMMENT, NEW_PART = "#", "##"  # what `scan` leaves of a comment or blank row, and of a repeated header


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    lines: int  # above the data


def find_layout(text: str, source: str, wanted: Collection[str]) -> Layout:
    """The header is the line that has most of the `wanted` names, or else the most words."""
    lines = text[:HEAD_CHARACTERS].split("\n")[:HEAD_LINES]
    sought = set(map(plain, wanted))
    best, best_score = None, (0, False, 0)
    for separator in SEPARATORS:
        rows = [(n, fields) for n, line in enumerate(lines, 1) if any(fields := _split(line, separator))]
        uncommented = [row for row in rows if not _is_comment(lines[row[0] - 1], separator, 0)]
        for n, fields in rows:
            matches = len(sought.intersection(map(plain, fields)))
            if not matches and any(map(NUMBER.fullmatch, fields)):
                if not sought and not _is_comment(lines[n - 1], separator, len(fields)):
                    break  # the data have begun
                continue
            below = uncommented[bisect(uncommented, n, key=itemgetter(0)) :]
            while below and _describes(below[0][1], fields, named=matches > 0):
                n = below.pop(0)[0]
            first = below[0][1] if below else []
            score = (matches, any(map(NUMBER.fullmatch, first)), min(sum(map(bool, fields)), len(first)))
            if score > best_score:
                best, best_score = Layout(separator, tuple(fields), n), score
    if (bare := _without_header(lines)) and not best_score[0]:
        return bare
    if best is None:
        raise InputError(f"{source} has no header followed by data; its first line should name the columns")
    return replace(best, names=("", *best.names)) if _has_row_names(lines[best.lines :], best) else best


def scan(text: str, layout: Layout, source: str) -> pl.LazyFrame:
    """A row of text for each line below the header, in columns "0", "1", ... and one more than it has."""
    *above, body = (text + "\n" * (not text.endswith("\n"))).split("\n", layout.lines)
    body = "\n" + body
    for line in above:
        if any(map(str.isalpha, line)) and not _is_comment(line, layout.separator, 0):
            body = body.replace(f"\n{line}\n", f"\n{NEW_PART}\n")
    body = MARKED_LINE.sub(lambda found: "\n" + _reduced(found[0][1:], layout), body)
    if len(layout.names) > 1:  # else a blank row is a missing value
        blank = f'\n(?:[{re.escape(layout.separator)}{PADDING}]|"[{PADDING}]*")*+(?=\n)'
        body = re.sub(blank, f"\n{COMMENT}", body)
    if layout.separator == " ":  # aligned columns
        body = re.sub(r"(?m)^[ \t]+|(?<= )[ \t]+", "", body)
    quoted = '\n"' in body or f'{layout.separator}"' in body  # else a quotation mark is text, as in 2"
    if quoted and pl.Series([body]).str.contains(IRREGULAR_QUOTES).item():
        body = _requoted(body, layout, source)
    return pl.scan_csv(
        body.encode(),
        has_header=False,
        skip_lines=1,
        separator=layout.separator,
        quote_char='"' if quoted else None,
        schema={str(i): pl.String for i in range(len(layout.names) + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )


def _requoted(body: str, layout: Layout, source: str) -> str:
    """With quotation marks doubled within cells. One that is left open would swallow the rows below it."""
    for text in (body, re.sub(r'\\([\\"])', lambda found: found[1].replace('"', '""'), body)):
        reader = csv.reader(StringIO(text), delimiter=layout.separator, skipinitialspace=True, strict=True)
        writer, line = csv.writer(written := StringIO(), delimiter=layout.separator, lineterminator="\n"), 0
        with suppress(csv.Error):
            for cells in reader:
                inner = (row for cell in cells if "\n" in cell for row in cell.split("\n")[1:])
                if reader.line_num > line + 1 and any(_is_data(row, layout) for row in inner):
                    break
                writer.writerow(cells)
                line = reader.line_num
            else:
                return written.getvalue()
    raise InputError(
        f"{source}, line {layout.lines + line}: a quotation mark is not closed at the end of its cell; close "
        'it, and write one within a cell as ""'
    )


def _is_data(line: str, layout: Layout) -> bool:
    fields = line.split(layout.separator)
    return len(fields) >= len(layout.names) and any(NUMBER.fullmatch(field.strip()) for field in fields)


def _reduced(line: str, layout: Layout) -> str:
    if line == NEW_PART or tuple(_split(line, layout.separator)) == layout.names:
        return NEW_PART
    return COMMENT if _is_comment(line, layout.separator, len(layout.names)) else line


def _is_comment(line: str, separator: str, width: int) -> bool:
    """Data may start with a comment's mark too, as #N/A and #12 do. `width` is theirs, or 0 if unknown."""
    if not (marked := MARKED_LINE.match("\n" + line)):
        return False
    if line.split(separator)[0].strip(' "').lower() in MISSING:
        return False
    fields = _split(line, separator)
    is_data = len(fields) >= width and any(map(NUMBER.fullmatch, fields))
    return marked[1].startswith((" ", "\t")) or not is_data


def _describes(row: list[str], header: list[str], named: bool) -> bool:
    """Whether a row below the header holds units or the like. Unless the header is `named` in the
    problem it may be a title, and the row the true header; then only units count."""
    if any(map(VALUE.match, row)) or all(cell.lower() in MISSING for cell in row):
        return False
    return named or (len(row) == len(header) > 1 and all(header[1:]) and all(map(UNIT.fullmatch, row)))


def _without_header(lines: list[str]) -> Layout | None:
    """Bare numbers, whose columns are known by their places."""
    if first := next((line for line in lines if line.strip()), None):
        for separator in (";", "\t", "|", " ", ","):
            fields = _split(first, separator)
            if len(fields) > 1 and all(map(NUMBER.fullmatch, fields)) or separator == ",":
                names = tuple(f"column {i + 1}" for i in range(len(fields)))
                return Layout(separator, names, 0) if all(map(NUMBER.fullmatch, fields)) else None
    return None


def _has_row_names(lines: list[str], layout: Layout) -> bool:
    """R writes a name before each row, and nothing above those. Decimal commas lengthen rows as well."""
    lines = [line for line in lines[:-1] if line.strip()]  # the last may be cut short
    rows = [_split(line, layout.separator) for line in lines]
    if not rows or any(len(row) != len(layout.names) + 1 or not row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    if all(re.match(r'"\d+"', line) for line in lines):
        return len(set(names)) == len(names)
    return layout.separator != "," and names == [str(i + 1) for i in range(len(names))]


def _split(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ")[: csv.field_size_limit()]  # NumPy and MATLAB write the header as a comment
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
