"""Text formats, a block of lines at a time. Polars does the work per line, and Python none."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.formats.common import CHUNK, header_lines, require_size
from npe2storm.formats.streams import open_text
from npe2storm.imdp import SUM_TOLERANCE, IntervalMDP, ModelError
from npe2storm.runtime.progress import track

_BLOCK = 2**23  # characters
_LONGEST_LINE = 2**28
_NOT_OURS = re.compile(r"Exported by |Original model type")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """For errors in a file beside the one that the user named."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"in {path.name}, {error}") from None


def read_blocks(
    path: Path,
    comment: str,
    comments: list[str] | None = None,
    kept: str | None = None,
    errors: str = "strict",
) -> Iterator[pl.DataFrame]:
    """Frames of `line` numbers and their `text`, trimmed, without comments and empty lines.
    `comments` receives those that open the file. Those that match `kept` stay."""
    require_size(path.stat().st_size)
    with open_text(path, errors) as file:
        line = size = 0
        for block in track(iter(lambda: file.read(_BLOCK), ""), f"Reading {path.name}"):
            rest = file.readline(_LONGEST_LINE)
            require_size(size := size + len(block) + len(rest))
            if len(rest) == _LONGEST_LINE:
                raise ModelError(f"a line is limited to {_LONGEST_LINE:,} characters")
            text = pl.Series("text", [block + rest]).str.split("\n").explode().str.strip_chars()
            if comments is not None and not line:
                opening = text.head(text.str.starts_with(comment).not_().arg_max() or 0)
                comments += [
                    c for c in opening.str.slice(len(comment)).str.strip_chars() if not _NOT_OURS.match(c)
                ]
            if comment in block or comment in rest:
                bare = text.str.splitn(comment, 2).struct.field("field_0").str.strip_chars().alias("text")
                text = text.zip_with(text.str.contains(kept), bare) if kept else bare
            yield text.to_frame().with_row_index("line", line + 1).filter(pl.col("text") != "")
            line += len(text) - 1


def read_lines(path: Path, comment: str, comments: list[str] | None = None) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"line": pl.UInt32, "text": pl.String})
    return pl.concat([empty, *read_blocks(path, comment, comments)])


def refuse(lines: pl.DataFrame, bad: pl.Series | pl.Expr | np.ndarray, rule: str) -> None:
    """Names the first of the lines that are `bad`, if there is one."""
    if len(culprits := lines.filter(bad)):
        text = culprits["text"][0]
        raise ModelError(f"line {culprits['line'][0]}: {text[:60] + '...' * (len(text) > 60)!r}: {rule}")


def read_indices(lines: pl.DataFrame, text: pl.Series, rule: str) -> Ints:
    numbers = text.str.strip_chars().cast(pl.Int32, strict=False).fill_null(-1).to_numpy()
    refuse(lines, numbers < 0, rule)
    return numbers


def read_bounds(lines: pl.DataFrame, text: pl.Series) -> tuple[Floats, Floats, bool]:
    """From `0.5`, `1/3` or `[0.4, 0.6]`: the bounds, and whether any came as an interval."""
    bracketed = text.str.contains(r"^[\[(].*[\])]$")
    parts = text.str.strip_chars("[]()").str.splitn(",", 2).struct.unnest()
    first, second = parts.to_series(0), parts.to_series(1)
    lower = read_numbers(first)
    upper = np.where(bracketed, read_numbers(second), lower)
    refuse(
        lines,
        np.isnan(lower) | np.isnan(upper) | (bracketed != text.str.contains(r"[\[\](),]")).to_numpy(),
        "expected a probability such as 0.5, or an interval such as [0.4,0.6], with decimal points",
    )
    valid = (lower >= 0) & (lower <= upper) & (upper <= 1 + SUM_TOLERANCE)
    refuse(lines, ~valid, "probabilities need 0 <= lower <= upper <= 1")
    return lower + 0.0, upper + 0.0, bool(bracketed.any())  # the sum turns -0 into 0


def read_values(text: pl.Series) -> np.ndarray | None:
    """A variable's Booleans, integers or floats; None if they are something else."""
    text = text.str.strip_chars().str.to_lowercase()
    if text.is_in(["true", "false"]).fill_null(False).all():
        return (text == "true").to_numpy()
    if not (integers := text.cast(pl.Int64, strict=False)).has_nulls():
        return integers.to_numpy()
    return None if np.isnan(numbers := read_numbers(text)).any() else numbers


def read_numbers(text: pl.Series) -> Floats:
    """Decimals and fractions; NaN for anything else."""
    numbers = text.str.strip_chars().cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        above, below = (
            part.str.strip_chars().cast(pl.Float64, strict=False)
            for part in text.str.splitn("/", 2).struct.unnest()
        )
        numbers = numbers.fill_null(above / below)
    return numbers.to_numpy()


def comment_lines(model: IntervalMDP, allowed: Collection[str] = ("deadlock",)) -> str:
    return "".join(f"// {line}".rstrip() + "\n" for line in header_lines(model, allowed))


def write_transitions(
    file: IO[bytes],
    model: IntervalMDP,
    name: str,
    *parts: pl.Expr | str,
    skipped: Bools | None = None,
    **rows: pl.Series,
) -> None:
    """Joins `parts` for every transition. They can use the columns `target`, `lower` and `upper`,
    `opens` and `closes` (whether it is its row's first or last), and `rows`, which have a value per row.
    The `skipped` rows are left out."""
    text = pl.concat_str(
        [pl.lit(part) if isinstance(part, str) else part for part in parts], ignore_nulls=True
    )
    for begin in track(range(0, model.n_transitions, CHUNK), f"Writing {name}"):
        span = slice(begin, begin + CHUNK)
        index = np.arange(begin, min(begin + CHUNK, model.n_transitions))
        row = np.searchsorted(model.row_start, index, side="right") - 1
        columns = {
            "target": model.target[span],
            "lower": model.lower[span],
            "upper": model.upper[span],
            "opens": model.row_start[row] == index,
            "closes": model.row_start[row + 1] == index + 1,
        }
        frame = pl.DataFrame(columns | {key: values.gather(row) for key, values in rows.items()})
        frame = frame if skipped is None else frame.filter(~skipped[row])
        # Through Python's own write, so that a full disk is an ordinary OSError.
        file.write(frame.lazy().select(text).collect().to_series().str.join("").cast(pl.Binary).item())


def probability(model: IntervalMDP, separator: str = ",") -> list[pl.Expr | str]:
    """Floats are printed with the fewest digits that read back exactly."""
    return [pl.col("lower")] if model.is_ordinary else ["[", pl.col("lower"), separator, pl.col("upper"), "]"]


def row_table(model: IntervalMDP, action_names: list[str]) -> pl.DataFrame:
    """Per row: its `state`, its `position` there, and its `action`."""
    return pl.DataFrame(
        {
            "state": model.state_of_row,
            "position": np.arange(model.n_rows) - model.state_start[model.state_of_row],
            "action": pl.Series(action_names, dtype=pl.String).gather(model.action),
        }
    )


def words_by_state(words: dict[str, np.ndarray], n_states: int) -> pl.Series:
    """For each state, the words that it carries, each after a space."""
    text = pl.repeat("", n_states, eager=True)
    for word, states in words.items():
        text += pl.Series(["", f" {word}"]).gather(states.astype(np.uint32))
    return text


def number_names(names: pl.Series) -> tuple[list[str], Ints]:
    """The different names, and the position of each entry among them."""
    unique = names.unique(maintain_order=True)
    return unique.to_list(), names.cast(pl.Enum(unique)).to_physical().to_numpy()
