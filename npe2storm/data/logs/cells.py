"""What is written in a cell: a number, a name, or nothing."""

import polars as pl

from npe2storm.arrays import Floats

# How a missing value is written, in lower case. The first few can also be an action's name.
NAMES_TOO = ("-", "--", "none")
MISSING = (
    *NAMES_TOO,
    *("", ".", "?", "na", "n/a", "<na>", "nan", "-nan", "nat", "null", "\\n"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
LONGEST_MISSING = max(map(len, MISSING))
UNIT_SUFFIX = r"\s*(?:[%‰€$£]|°?[\p{L}µ][\p{L}/²³]*|°)$"
WIDE_DIGITS = "０１２３４５６７８９．，－"
CURRENCY = r"^([-+]?)[€$£]\s*"


def without_missing(column: pl.Series) -> pl.Series:
    """With null wherever a cell stands for an empty one."""
    if column.dtype == pl.String and (column.str.len_bytes() <= LONGEST_MISSING).any():
        return column.set(column.str.to_lowercase().is_in(MISSING), None)
    return column.fill_nan(None) if column.dtype.is_float() else column


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Null where a value is no number under that decimal mark. TRUE is 1, and 50% is 50."""
    simple = text.cast(pl.Float64, strict=False).fill_nan(None)
    if not without_missing(text.filter(~simple.is_finite().fill_null(False))).count() and (
        decimal == "." or not text.str.contains(".", literal=True).any()
    ):
        return simple  # many times faster
    groups = "[ '’\u00a0\u202f" + ("," if decimal == "." else ".") + "]"
    pattern = rf"^[-+]?([1-9]\d{{0,2}}({groups}\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?$"
    text = without_missing(text).str.replace_all("\u2212", "-").str.replace(CURRENCY, "$1")
    text = text.str.replace(r"(?i)^true$", "1").str.replace(r"(?i)^false$", "0")
    units = text.str.extract(UNIT_SUFFIX, 0).str.strip_chars()
    if units.count() == text.count() and units.drop_nulls().n_unique() == 1:  # else the scales may differ
        text = text.str.replace(UNIT_SUFFIX, "")
    text = text.str.replace_many(list(WIDE_DIGITS), list("0123456789.,-"))
    number = text.str.replace_all(groups, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return number.set(~text.str.contains(pattern).fill_null(False), None)


def decimal_mark(text: pl.Series) -> str | None:
    """The one under which more of a sample of the filled cells are numbers; None unless most are."""
    sample, counts = without_missing(text.drop_nulls().gather_every(1 + len(text) // 500)), {}
    for mark in ".,":
        counts[mark] = parse_numbers(sample, mark).count()
        if counts[mark] == sample.count() > 0:
            break
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] > sample.count() else None


def as_numbers(column: pl.Series) -> Floats | None:
    """With NaN for what is no number; None unless most of the filled cells are numbers."""
    if column.dtype == pl.String:
        mark = decimal_mark(column)
        return None if mark is None else parse_numbers(column, mark).to_numpy()
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).to_numpy()
    return None


def numbered(column: pl.Series) -> Floats:
    """A number for each different value, in their order; NaN where the cell is empty."""
    return without_missing(column).rank("dense").cast(pl.Float64).to_numpy()
