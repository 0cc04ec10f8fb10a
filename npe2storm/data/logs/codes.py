"""Numbers that a logger writes where it has no reading, such as -9999.

A code lies far from all readings, and is the same each time. A saturation has neighbours, and a heavy tail
does not repeat itself. A failure may do both, so a code must also be spelt like one, or else the log must
go on behind it as if nothing had happened.
"""

import re
from collections.abc import Collection

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.data.logs.dependence import correlation, is_clear
from npe2storm.errors import InputError

NINES = re.compile(r"-9|-?9{2,}(\.9+)?|-9\.9+|-?9\.9+e\+\d+|-999\.25")
MACHINE_LIMITS = (-(2**31), 1 - 2**31, -32768, -32767, 32767, 65535, 2**31 - 1, 2**32 - 1)
FEW_LEVELS = 12  # a variable with no more is a mode or a count
MOST_CANDIDATES = 20
ABSURD = 100  # times the span of the readings: no failure goes so far and is back a step later


def equals_any(values: Floats, codes: Collection[float]) -> Bools:
    """Up to single precision, in which 999.9 is another number."""
    found = np.zeros(values.shape, bool)
    for code in codes:
        found |= (values == code) | (values == float(np.float32(code)))
    return found


def refuse_codes(
    series: list[tuple[Floats, Bools]],
    ends: tuple[float, float],
    measured: Collection[float],
    source: str,
    column: str,
) -> None:
    """`series` has the column's values in each table, and which of them lead to the next."""
    values = np.concatenate([values for values, _ in series])
    joined = np.concatenate([np.r_[joined, False][: len(values)] for values, joined in series])[:-1]
    if codes := [code for code in find_codes(values, joined, ends) if code not in measured]:
        listed, count = ", ".join(f"{code:.10g}" for code in codes), equals_any(values, codes).sum()
        raise InputError(
            f"{source}: {column!r} holds {listed} in {count:,} of its cells, far from all other values, as "
            f"if that meant no reading. If it does, add missing = [{listed}] to [data]; if the system really "
            f"goes there, add measured = [{listed}]"
        )


def find_codes(values: Floats, joined: Bools, ends: tuple[float, float]) -> list[float]:
    """`joined` says which values lead to the next. `ends` is the range that the user expects."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(levels) < 2:
        return []
    low, middle, high = np.quantile(levels, [0.25, 0.5, 0.75], method="nearest")
    beyond = (levels < ends[0]) | (levels > ends[1])
    outlying = np.abs(levels - middle) >= high - low
    candidates = np.flatnonzero((beyond | outlying) & (counts > 1))
    candidates = candidates[np.argsort(-counts[candidates])[:MOST_CANDIDATES]]
    candidates = np.union1d(candidates, np.r_[:2, len(levels) - 2 : len(levels)])
    spelt = [i for i in candidates if _is_spelt_as_code(levels[i])]
    codes = []
    for i in candidates:
        value, readings = levels[i], np.delete(levels, [i, *spelt])
        if not len(readings) or not (beyond[i] or len(readings) > FEW_LEVELS):
            continue
        gap, span = np.abs(readings - value).min(), np.ptp(readings)
        # Tails thin out, so the gap is measured against the distance from the middle as well.
        apart = gap > max(abs(value - middle) / 10, min(high - low, span) / 2)
        if i in spelt:
            alone = gap > abs(value - middle) / 2 and abs(value) > 900
            found = apart and (counts[i] > 2 or alone) and (beyond[i] or gap > span)
        elif beyond[i] and counts[i] > 2 and value != 0:  # things that fail do drop to 0, and come back
            before, after = _around(values == value, values, joined)
            absurd = gap > ABSURD * span > 0 and len(set(after[np.isfinite(after)])) > 1
            found = absurd or ((apart or value < 0 <= readings[0]) and _resumes(before, after))
        else:
            found = False
        codes += [float(f"{value:.7g}" if value % 1 else value)] if found else []
    return codes


def _is_spelt_as_code(value: float) -> bool:
    return value in MACHINE_LIMITS or bool(NINES.fullmatch(f"{value:.7g}"))


def _around(marked: Bools, values: Floats, joined: Bools) -> tuple[Floats, Floats]:
    """The value before and after each spell of marked ones; NaN where the stretch ends."""
    goes_on = marked[:-1] & marked[1:] & joined
    first = np.flatnonzero(marked & ~np.r_[False, goes_on])
    last = np.flatnonzero(marked & ~np.r_[goes_on, False])
    before = np.r_[np.nan, np.where(joined, values[:-1], np.nan)][first]
    return before, np.r_[np.where(joined, values[1:], np.nan), np.nan][last]


def _resumes(before: Floats, after: Floats) -> bool:
    both = np.isfinite(before + after)
    return is_clear(correlation(before[both], after[both]), int(both.sum()), at_least=0.3)
