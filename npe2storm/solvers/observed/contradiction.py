"""Whether a log's own windows contradict the bounds of a Markov model.

If the model is right, a window is won with a chance between its cell's bounds, whatever went before. So in
any group of windows chosen by their start, the share won lies between the mean bounds, and only windows that
overlap depend on each other. Groups are formed by place, and by time or by what went before.

A model may escape that by its width. But with a Markov state the share won from a place is also the same at
all times, so each time is held against the whole log too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.recall import DIALS, Recall
from npe2storm.pctl.course import Course
from npe2storm.solvers.observed.frequency import near
from npe2storm.solvers.observed.windows import Trace, Windows

RISK = 0.02  # of a false alarm over all groups, were the bounds to have no width
PER_SPAN, MOST_WINDOWS = 4, 30_000  # more windows than this overlap too much to be worth their time
PARTS = 4, 16
PAST_SPANS = 8, 64  # memories of the means by which windows are grouped: spells, and seasons
BLOCK_SPANS = 3  # windows overlap across a block's ends, which then hides little of the variance
COVARIATE = 0.4  # bandwidths from a bound of 0 to one of 1: all of a group then weighs nearly alike
TOLERATED = 0.1  # of a bound's distance from 0 or 1: no real log is exactly Markov

Division = tuple[str, Ints]  # a phrase that takes the number of a part, and each window's part


@dataclass(frozen=True)
class Contradiction:
    where: str
    seen: float  # the share of the windows there that were won
    bound: float  # the mean bound that it lies beyond

    def sentence(self) -> str:
        # The course may be the property's complement, so the figures are given as a distance.
        return (
            f"The log's own windows contradict a Markov model: {self.where}, their frequency lies "
            f"{abs(self.seen - self.bound):.2g} beyond what one allows."
        )


def find_contradiction(trace: Trace, course: Course, bound: Floats) -> Contradiction | None:
    """The worst one. `bound` is per state: a lower one for a pessimistic course, and else an upper one."""
    return _worst(trace, course, bound, whole_log=True)


def find_change(trace: Trace, course: Course, overall: Floats) -> Contradiction | None:
    """Likewise, with the whole log's frequencies for the bound."""
    return _worst(trace, course, overall, whole_log=False)


def _worst(trace: Trace, course: Course, bound: Floats, whole_log: bool) -> Contradiction | None:
    windows, worst, found = trace.windows(course), 0.0, None
    if not len(windows):
        return None
    windows = windows.some(int(min(len(windows) * PER_SPAN / windows.span + 1, MOST_WINDOWS)))
    promised = bound[windows.cell]
    periods = [("", np.zeros(len(windows), int))] * whole_log + [
        *_times(trace, windows),
        *_pasts(trace, windows),
    ]
    divisions = list(product(_places(trace, windows, promised), periods))
    for (place, by_place), (time, by_time) in divisions:
        times = by_time.max() + 1
        groups, group = np.unique(by_place * times + by_time, return_inverse=True)
        mean = np.bincount(group, promised) / np.bincount(group)
        # The bound is a covariate, so that the variance is only that of what it leaves unexplained.
        points = np.c_[2.0 * np.arange(len(groups)), mean * COVARIATE]
        starts = np.c_[2.0 * group, promised * COVARIATE]
        seen = near(points, starts, np.zeros(2), windows, windows.span, BLOCK_SPANS * windows.span)
        low, high = seen.bounds(RISK / 2 / len(divisions) / len(groups))
        excess = (low - mean if course.maximise_intervals else mean - high).clip(0)
        excess -= TOLERATED * np.minimum(mean, 1 - mean) + 1e-9
        if excess[at := excess.argmax()] > worst:
            parts = place.format(groups[at] // times + 1), time.format(groups[at] % times + 1)
            where = " and ".join(filter(None, parts)) or "over the whole log"
            worst, found = excess[at], Contradiction(where, seen.estimate[at], mean[at])
    return found


def _places(trace: Trace, windows: Windows, promised: Floats) -> Iterator[Division]:
    yield "", np.zeros(len(windows), int)
    # Most starts are often safe, so the few that are not get groups of their own.
    yield "from starts of like chance", np.searchsorted([0.02, 0.1, 0.3, 0.7, 0.9, 0.98], promised)
    for axis, values in zip(trace.space.grid.axes, trace.history.state[windows.row].T):
        part = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
        yield f"in quarter {{}} of the starts by {_escaped(axis.name)}", part


def _pasts(trace: Trace, windows: Windows) -> Iterator[Division]:
    """These gather a season or a spell from all over the log, with or without dates."""
    history, unbroken = trace.history, np.ones(len(trace.history), bool)
    for axis, readings in zip(trace.space.grid.axes, history.state.T):
        moves = np.r_[0, np.nan_to_num(np.abs(np.diff(readings)))]
        for (what, series), spans in product({"level": readings, "moves": moves}.items(), PAST_SPANS):
            if not axis.wraps and 10 * spans * windows.span < len(history):
                mean = Recall("", memory=spans * windows.span).along(series, unbroken, 1)[windows.row]
                part = np.searchsorted(np.quantile(mean, [0.25, 0.5, 0.75]), mean)
                yield f"in quarter {{}} of the starts by the recent {what} of {_escaped(axis.name)}", part


def _escaped(name: str) -> str:
    return name.replace("{", "{{").replace("}", "}}")


def _times(trace: Trace, windows: Windows) -> Iterator[Division]:
    for parts in PARTS:
        yield f"in part {{}} of {parts} of the log", windows.row * parts // len(trace.state)
    if (seconds := trace.history.seconds) is not None:
        for name, dial in DIALS.items():
            if np.ptp(seconds) > 2 * dial.unit * dial.length:
                yield (
                    f"in quarter {{}} of the {name}",
                    (4 * dial.at(seconds[windows.row]) / dial.length).astype(int),
                )
