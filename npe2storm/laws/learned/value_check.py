"""The check on the value function: where does the fitted law promise more than the samples bear out?

A bound depends on the law only through the expected value of the next state, for the recursion's own
value functions V. Sample i went from z_i to y_i, and the law is asked for K next states of its own from z_i.
If the law is right, y_i is just one more of those, so with m_i the mean of V over all K + 1,

    r_i = V(y_i) - m_i

has mean 0 at every place, input and time, and its variance and skew are those of the K + 1 values. Each
window of samples is tested for too low a sum of r. The tail is that of a Poisson count with the same
three moments, which is exact for rare failures and becomes Gaussian for frequent ones.

A window that fails gives a *shortfall*: the upper confidence bound on its mean of -r. Small windows go
first, and their samples are then set aside, so that a sharp feature does not condemn all around it.
This is Lepski's choice of a bandwidth, with the fitted law in the place of the widest one.

The test is made twice. First it looks only at *jumps*, outcomes far beyond the usual noise, such as a
trip or a breakdown. They are few, and a few cannot show that they happen everywhere alike, so this test is
eager, and if it fails anywhere, every place gets the shortfall of the windows around it.
Then it looks at all outcomes, and shares a shortfall out by how much V scatters at each place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc, gammaincc

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import Field, Span, View, views_of
from npe2storm.runtime.compiled import compiled

# Rows of the sums. A deviation is one of the K + 1 values less their mean; a drop is a negative deviation.
COUNT, DEFICIT, VARIANCE, SKEW, DROP_2, DROP_3, VALUE_2, VALUE_3, SQUARED_DEFICIT, WEIGHT = range(10)
DUST = 1e-12  # what rounding leaves of a sum of zeros


@dataclass(frozen=True, eq=False)
class Shared:
    """An amount in some windows, shared out among their places by a weight."""

    amount: Field
    weight: Field | None

    def greatest(self, spans: Sequence[Span]) -> Floats:
        return self.amount.greatest(spans) * (self.weight.greatest(spans) if self.weight else 1)


@dataclass(frozen=True, eq=False)
class Shortfall:
    """Where the expected value may be less than the law says."""

    value: Shared  # by how much
    mass: Shared  # the probability that must move from the best outcomes to the worst to explain that


class ValueCheck:
    """`z` has each sample's coordinates, and `time` its place in a log. `jumps` says which of its K + 1
    outcomes are jumps. `sigmas` is the confidence level in standard errors."""

    def __init__(self, z: Floats, time: Ints | None, jumps: Bools, sigmas: float) -> None:
        self.sigmas, self.n_samples = sigmas * TUNING.check_errors, len(z)
        views = views_of(z)
        self.joint = views[-1]
        sizes = [(view, side, 1 / len(views)) for view in views for side in view.sides]
        if (
            time is not None
        ):  # no start has a time, so what fails at any counts at all, and had better be real
            seasons = View.of(np.c_[z, time], (z.shape[1],), len(z) / TUNING.seasons)
            sizes += [(seasons, side, TUNING.season_share) for side in seasons.sides[:-1]]
        self.sizes = sorted(sizes, key=lambda size: size[0].share(size[1]))
        self.jumping = np.flatnonzero(jumps.any(1) & ~jumps.all(1))
        self.jumps, self.outcomes = jumps[self.jumping], jumps.shape[1]

    def shortfalls(self, values: Floats, outcomes: Ints, tests: int = 1) -> list[Shortfall]:
        """`outcomes` indexes `values`, with a row per sample: where it went, then the law's K draws.
        The level is divided among `tests` value functions that have little in common."""
        moments = _moments(values, outcomes)
        found = self._of_jumps(values, outcomes, moments, tests) if len(self.jumping) else []
        count, variance = self.joint.window_sums(self.joint.binned(moments[[COUNT, VARIANCE]]), 2)
        scatter = Field(self.joint, np.sqrt(self.joint.worst_around(variance.clip(0) / count.clip(1), 2)))
        moments[WEIGHT] = scatter.table.ravel()[self.joint.bin]
        return [*found, *self._scan(moments, TUNING.check_level / tests, scatter)]

    def _of_jumps(self, values: Floats, outcomes: Ints, of_all: Floats, tests: int) -> list[Shortfall]:
        """What they explain is taken out of the moments `of_all` outcomes."""
        rows = outcomes[self.jumping]
        usual = np.take_along_axis(rows, self.jumps.argmin(1)[:, None], 1)
        moments = np.zeros_like(of_all)
        moments[:, self.jumping] = _moments(values, np.where(self.jumps, rows, usual))
        moments[[COUNT, VALUE_2, VALUE_3, WEIGHT]] = of_all[[COUNT, VALUE_2, VALUE_3, WEIGHT]]
        whole = moments.copy()
        few = (TUNING.few_jumps / max(self.jumps[:, 0].sum(), 1)) ** 2
        found = list(self._scan(moments, max(few, TUNING.check_level) / tests, None))
        of_all[DEFICIT] -= whole[DEFICIT] - moments[DEFICIT]
        if found:  # their rate is uneven, so no place can rely on the pooled one
            view = found[0].value.amount.view
            side = min(view.sides, key=lambda side: abs(np.log(view.share(side) / TUNING.uneven_share)))
            tables = self._amounts(view.window_sums(view.binned(whole), side), of_jumps=True)
            value, mass = (Shared(Field(view, view.centred(table, side)), None) for table in tables)
            found.append(Shortfall(value, mass))
        return found

    def _scan(self, moments: Floats, level: float, weight: Field | None) -> Iterator[Shortfall]:
        """The samples of failing windows are set aside in `moments`."""
        binned: dict[View, Floats] = {}
        for view, side, share in self.sizes:
            if view not in binned:
                binned[view] = view.binned(moments[: SKEW + 1])
            count, deficit, variance, skew = view.window_sums(binned[view], side)
            levels = level * share * (count / self.n_samples) ** TUNING.check_power
            if (failing := _too_low(deficit, variance, skew, levels)).any():
                tables = self._amounts(view.window_sums(view.binned(moments), side), of_jumps=weight is None)
                value, mass = (view.worst_around(table * failing, side) for table in tables)
                yield Shortfall(Shared(Field(view, value), weight), Shared(Field(view, mass), weight))
                moments[:, value.ravel()[view.bin] > 0] = 0
                binned.clear()

    def _amounts(self, sums: Floats, of_jumps: bool) -> tuple[Floats, Floats]:
        """Each window's shortfall, as a value and as a mass."""
        own = self.outcomes / (self.outcomes - 1)  # a sample is a part of the mean that it is held against
        # A window's own few samples may happen to scatter little, but its jumps are what is being counted.
        scatter = np.maximum(sums[SQUARED_DEFICIT] * own**2, 0 if of_jumps else sums[VARIANCE] * own)
        error = upper_error(scatter, (sums[DROP_3] / sums[DROP_2].clip(DUST)).clip(0, 1), self.sigmas)
        value = (sums[DEFICIT] * own + error).clip(0) / sums[WEIGHT].clip(DUST) * (sums[COUNT] > 0)
        return value, value * sums[VALUE_2] / sums[VALUE_3].clip(DUST)


def upper_error(scatter: Floats, jump: Floats | float, sigmas: float) -> Floats:
    """How far the mean of a sum may exceed the sum, if its terms' squares add up to `scatter` and it grows
    in steps of `jump`. This is Wilson's bound, which for no events at all allows sigmas**2 of them."""
    half = sigmas * jump / 2
    return sigmas * (half + np.sqrt(scatter + half**2))


def _too_low(deficit: Floats, variance: Floats, skew: Floats, level: Floats) -> Bools:
    """Whether the chance of so large a deficit is below `level`."""
    # Rounding in the sums leaves dust where all values are equal, and one deviation is never surprising.
    failing = (deficit > 1e-6) & (deficit**2 > variance)
    deficit, variance = deficit[failing], variance[failing].clip(DUST)
    jump = -skew[failing] / variance  # positive if the deficit comes in rare drops
    jump = np.where(jump < 0, -1, 1) * np.maximum(np.abs(jump), 0.01 * np.sqrt(variance))  # else Gaussian
    expected = variance / jump**2
    seen = (expected + deficit / jump).clip(0)
    chance = np.where(jump > 0, gammainc(seen, expected), gammaincc(seen + 1, expected))
    failing[failing] = chance < level[failing]
    return failing


@compiled(fastmath=True)
def _moments(values: Floats, outcomes: Ints) -> Floats:
    samples, count = outcomes.shape
    moments, own = np.zeros((WEIGHT + 1, samples)), np.empty(count)
    for i in range(samples):
        for k in range(count):
            own[k] = values[outcomes[i, k]]
        mean = own.mean()
        variance = skew = drop_2 = drop_3 = value_2 = value_3 = 0.0
        for value in own:
            deviation, drop = value - mean, max(mean - value, 0.0)
            variance, skew = variance + deviation**2, skew + deviation**3
            drop_2, drop_3 = drop_2 + drop**2, drop_3 + drop**3
            value_2, value_3 = value_2 + value**2, value_3 + value**3
        moments[COUNT, i], moments[WEIGHT, i], moments[DEFICIT, i] = 1, 1, mean - own[0]
        moments[SQUARED_DEFICIT, i] = (mean - own[0]) ** 2
        for row, total in enumerate((variance, skew, drop_2, drop_3, value_2, value_3), VARIANCE):
            moments[row, i] = total / count
    return moments
