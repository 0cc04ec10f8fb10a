"""Whether readings go missing, or runs end, because of where the system is.

A *break* is a row with a state and no outcome. If breaks say nothing, each row of one stratum (such as the
rows of one age) is as likely to be one. So the breaks in an interval of any variable are held against
the sum of those chances, as in a log-rank test. Runs of a fixed length give no evidence by that count.
What cannot be seen is a cause that leaves no trace in the readings before or after a break.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Edges, Floats, Ints, finite_rows, thinned
from npe2storm.data.logs.rows import OrderedRows
from npe2storm.data.recall import DIALS

RISK = 0.01  # of a false alarm for each kind of break, by a union bound over intervals that overlap much
LEVELS = np.unique(np.r_[np.arange(1, 32) / 32, 0.5 ** np.arange(6, 15), 1 - 0.5 ** np.arange(6, 15)])
MOST_RANKED = 100_000  # rows that place the intervals
FEWEST_AT_RISK = 10  # greater ages are one stratum, or the few gaps of one log could show nothing
EDGE = 0.1  # of the rows, which then have all but that share of the breaks
SPELL = 100  # rows over which a logger's failings are taken to be steady
SHORT_GAP = 10  # steps. After a longer pause a plant starts cold, whatever the cause.
TIMETABLES = {
    "day": 96,
    "week": 168,
}  # strata of a clock, once the log spans FEWEST_AT_RISK turns


@dataclass(frozen=True, eq=False)
class Breaks:
    """Per row."""

    for_cause: Bools  # what would have followed is unlike what followed other rows
    lost: Bools  # of those, the ones that the row itself does not explain


def judge_table(conditions: Floats, blank: Bools) -> Bools:
    """The independent steps whose outcome is lost."""
    known = finite_rows(conditions)
    strata = [np.zeros(known.sum(), int)]
    return blank & (blank.any() and _depends(_views(conditions[known]), blank[known], strata, False))


def judge_log(rows: OrderedRows, measured: Sequence[int], places: Callable[[], Ints], assume: bool) -> Breaks:
    """`measured` are the state's columns but for clocks. `places` numbers each row's regions, with -1 beyond
    the ranges. With `assume`, every break has a cause unless it comes at a fixed age."""
    read, apart = finite_rows(rows.state), np.r_[rows.apart, np.inf]
    is_break = read & ~((apart == 1) & np.r_[read[1:], False])
    for_cause, lost = np.zeros_like(read), np.zeros_like(read)
    if is_break.sum() < 2:
        return Breaks(for_cause, lost)

    # From here on, only the rows that were read.
    is_end = np.isinf(apart)
    time, run = (np.r_[0, np.cumsum(steps[:-1])][read] for steps in (np.where(is_end, 1, apart), is_end))
    is_last = np.diff(run, append=-1) != 0
    is_blank = is_break[read] & ~is_last & (apart[read] == 1)
    is_skip = is_break[read] & ~is_last & ~is_blank
    state, place = rows.state[read][:, measured], places()[read]
    views = np.c_[_views(state), rows.choice[read]]
    clocks = list(_timetables(time, None if rows.seconds is None else rows.seconds[read]))
    stopped = _visibly_stopped(state, place, ~(is_last | is_skip))
    is_brief = is_blank | (np.diff(time, append=0) <= SHORT_GAP)

    def depends(marked: Bools, among: Bools, age: Ints, is_gap: bool) -> bool:
        strata = [_capped(age[among], marked[among]), *(clock[among] for clock in clocks)]
        return _depends(views[among], marked[among], strata, is_gap)

    for kind, explained in ((is_blank, place < 0), (is_skip, stopped), (is_last, stopped)):
        if not kind.any():
            continue
        is_gap, age = kind is not is_last, _age(time, kind | is_last)
        at_risk = ~_is_scheduled(age, kind) & ~(is_gap & is_last)  # a run's last row cannot begin a gap
        events = kind & at_risk
        found = assume or depends(events, at_risk & ~explained, age, is_gap)
        if is_gap and not found:  # a jump beyond a sensor's limit shows only on the way back
            brief = events & ~explained & is_brief
            among = ~(is_last | explained | (kind & ~brief))
            remaining = _age(-time[::-1], np.roll(kind | is_last, 1)[::-1])[::-1]
            found = depends(np.roll(brief, 1), np.roll(among, 1), remaining, is_gap)
        if found:
            for_cause[read] |= events
            lost[read] |= events & ~explained
        elif (events & explained).any() and depends(events, at_risk, age, is_gap):
            for_cause[read] |= events & explained
    return Breaks(for_cause, lost)


def _visibly_stopped(state: Floats, place: Ints, goes_on: Bools) -> Bools:
    """Beyond the ranges, or in a place from which no run goes on: the last row tells why it is the last."""
    least, greatest = state[goes_on].min(0, initial=np.inf), state[goes_on].max(0, initial=-np.inf)
    return (place < 0) | ~np.isin(place, place[goes_on]) | ((state < least) | (state > greatest)).any(1)


def _age(time: Floats, is_last: Bools) -> Ints:
    """Steps since the row after the latest marked one."""
    first = np.maximum.accumulate(np.where(np.r_[True, is_last[:-1]], np.arange(len(time)), 0))
    return np.rint(time - time[first]).astype(int).clip(0, len(time))


def _is_scheduled(age: Ints, is_break: Bools) -> Bools:
    """The ages at which nearly all break off at once, as under a time limit."""
    breaks, rows = np.bincount(age, is_break), np.bincount(age)
    return ((breaks >= 0.9 * rows) & (breaks >= 2) & (breaks > 3 * np.r_[0, breaks[:-1]]))[age]


def _capped(age: Ints, is_break: Bools) -> Ints:
    return np.minimum(age, np.sort(age[is_break])[-FEWEST_AT_RISK:].min(initial=len(age)))


def _timetables(time: Floats, seconds: Floats | None) -> Iterator[Ints]:
    """Strata by the clock; without one, by the period at which the longer gaps recur."""
    if seconds is None:
        periods, counts = np.unique(np.rint(np.diff(time[:-1][np.diff(time) > 3])), return_counts=True)
        if counts.max(initial=0) > max(FEWEST_AT_RISK, counts.sum() / 4):
            yield (time % periods[counts.argmax()]).astype(int)
        return
    for name, strata in TIMETABLES.items():
        dial = DIALS[name]
        if np.ptp(seconds) > FEWEST_AT_RISK * dial.unit * dial.length:
            yield (dial.at(seconds) / dial.length * strata).astype(int)


def _views(values: Floats) -> Floats:
    """With their principal components, since a cause may lie in the difference of two variables."""
    if values.shape[1] < 2:
        return values
    standard = (values - values.mean(0)) / values.std(0).clip(1e-300)
    return np.c_[values, standard @ np.linalg.eigh(standard.T @ standard)[1]]


def _depends(views: Floats, is_break: Bools, strata: list[Ints], in_turn: bool) -> bool:
    """Whether an interval of a column has too many breaks under each of the `strata`."""
    if not is_break.any():
        return False
    hazards, risk = [_means(is_break, each) for each in strata], RISK / views.shape[1]
    for values in views.T:
        if not (known := np.isfinite(values)).all():  # as an action in a run's last row
            if _depends(values[known, None], is_break[known], [each[known] for each in strata], in_turn):
                return True
        elif np.ptp(values) and _crowds(values, is_break, hazards, risk, in_turn):
            return True
    return False


def _crowds(values: Floats, is_break: Bools, hazards: list[Floats], risk: float, in_turn: bool) -> bool:
    ranked = np.sort(values[thinned(len(values), MOST_RANKED)])
    cuts = np.unique(ranked[np.ceil(np.multiply(LEVELS, len(ranked) - 1)).astype(int)])
    slot, inner = Edges(cuts).search(values, "right"), np.arange(1, count := len(cuts) + 1)
    # Both tails from every cut, and the narrow and the wider intervals between.
    lo = np.r_[0 * inner, inner, inner, inner]
    hi = np.r_[inner, 0 * inner + count, inner + 1, inner + 4].clip(max=count)

    def sums(weights: Floats | Bools | None) -> Floats:
        below = np.bincount(slot + 1, weights, count + 1).cumsum()
        return below[hi] - below[lo]

    rows, seen, expected = sums(None), sums(is_break), np.max([sums(each) for each in hazards], axis=0)
    found = _tail(seen, expected, rows) < (risk := risk / len(lo))
    if not (found.any() and in_turn):
        return bool(found.any())

    # A logger may fail in spells while a slow state happens to lie somewhere. That would not explain breaks
    # that keep to one end of the range, or that pick their rows within a spell.
    is_edge = ((lo == 0) | (hi == count)) & (rows < EDGE * len(values)) & (seen > (1 - EDGE) * is_break.sum())
    if (found & is_edge).any():
        return True
    for spell in (np.zeros_like(slot), np.arange(len(slot)) // SPELL):
        local = _means(is_break, spell)
        most = np.maximum(expected, sums(local))
        chance = _tail(seen, most, rows)
        for at in np.argsort(chance)[: min(np.sum(chance < risk), 8)]:
            within = (lo[at] <= slot) & (slot < hi[at])
            factor = _dispersion(is_break - local, within - _means(within, spell))
            if _tail(seen[at] / factor, most[at] / factor, rows[at] / factor) < risk:
                return True
    return False


def _means(marked: Bools, group: Ints) -> Floats:
    """At each row, of its group."""
    return (np.bincount(group, marked) / np.bincount(group).clip(1))[group]


def _tail(seen: Floats, expected: Floats, rows: Floats) -> Floats:
    """The binomial chance of so many or more. Unequal chances only thin that tail (Hoeffding)."""
    from scipy.special import betainc

    share = np.clip(expected / np.maximum(rows, 1e-9), 0, 1)
    return np.where(seen > expected + 1e-9, betainc(np.maximum(seen, 1e-9), rows - seen + 1, share), 1)


def _dispersion(a: Floats, b: Floats) -> float:
    """How much more their overlap varies, as one is shifted in time, than if the rows were independent."""
    from scipy import fft

    size = fft.next_fast_len(len(a), real=True)
    overlap = fft.irfft(fft.rfft(a, size) * fft.rfft(b, size).conj(), size)
    return max(1.0, float(overlap.var() / max(len(a) * a.var() * b.var(), 1e-300)))
