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
This is Lepski's choice of a bandwidth, with the fitted law in the place of the widest one. A shortfall is
shared out by how much V scatters at each place, and given as the probability that must go to `unknown` to
explain it, if that came from the outcomes of most value. Where those are few, barriers.py finds them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc, gammaincc

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.windows import Field, Span, View, views_of

# Rows of the sums. A deviation is one of the K + 1 values less their mean; a drop is a negative deviation.
COUNT, DEFICIT, VARIANCE, SKEW, DROP_2, DROP_3, VALUE_2, VALUE_3, SQUARED_DEFICIT, WEIGHT = range(10)
DUST = 1e-12  # what rounding leaves of a sum of zeros


@dataclass(frozen=True, eq=False)
class Shortfall:
    """A probability in some windows, shared out among their places by a weight."""

    amount: Field
    weight: Field

    @property
    def at_samples(self) -> Floats:
        return (self.amount.at_samples * self.weight.at_samples).clip(max=1)

    def greatest(self, spans: Sequence[Span]) -> Floats:
        return self.amount.greatest(spans) * self.weight.greatest(spans)


class ValueCheck:
    """`z` has each sample's coordinates, and `time` its place in a log. `sigmas` is the confidence level in
    standard errors."""

    def __init__(self, z: Floats, time: Ints | None, sigmas: float) -> None:
        self.sigmas, self.n_samples = sigmas * TUNING.check_errors, len(z)
        views = views_of(z)
        self.joint = views[-1]
        sizes = [(view, side, 1 / len(views)) for view in views for side in view.sides]
        # No start has a time, so what fails at any counts at all, and had better be real.
        if time is not None:
            seasons = View.of(np.c_[z, time], (z.shape[1],), len(z) / TUNING.seasons)
            sizes += [(seasons, side, TUNING.season_share) for side in seasons.sides[:-1]]
        self.sizes = sorted(sizes, key=lambda size: size[0].share(size[1]))

    def shortfalls(self, values: Floats, tests: int = 1) -> list[Shortfall]:
        """`values` is (K + 1, samples): where each went, then the law's draws. The level is divided among
        `tests` value functions that have little in common."""
        deviations = values - values.mean(0)
        squares = deviations * deviations
        moments = np.zeros((WEIGHT + 1, self.n_samples))
        moments[: SKEW + 1] = (
            np.ones(self.n_samples),
            -deviations[0],
            squares.mean(0),
            (squares * deviations).mean(0),
        )
        found, binned = list[Shortfall](), dict[View, Floats]()
        for view, side, share in self.sizes:
            if view not in binned:
                binned[view] = view.binned(moments[: SKEW + 1])
            count, deficit, variance, skew = view.window_sums(binned[view], side)
            levels = TUNING.check_level / tests * share * (count / self.n_samples) ** TUNING.check_power
            if (failing := _too_low(deficit, variance, skew, levels)).any():
                scatter = found[0].weight if found else self._completed(moments, values, deviations)
                mass = self._mass(view.window_sums(view.binned(moments), side), len(values))
                mass = view.worst_around(mass * failing, side)
                found.append(Shortfall(Field(view, mass), scatter))
                moments[:, mass.ravel()[view.bin] > 0] = 0  # they are set aside
                binned.clear()
        return found

    def _completed(self, moments: Floats, values: Floats, deviations: Floats) -> Field:
        """Fills in the moments that only a failure needs. Gives how much V scatters at each place."""
        count, variance = self.joint.window_sums(self.joint.binned(moments[[COUNT, VARIANCE]]), 2)
        local = self.joint.worst_around(variance.clip(0) / count.clip(1), 2)
        scatter = Field(self.joint, np.sqrt(local + moments[VARIANCE].mean()))  # few draws show a rare drop
        sides = (-deviations).clip(0), values
        powers = [power.mean(0) for each in sides for power in (each * each, each * each * each)]
        moments[DROP_2:] = *powers, deviations[0] ** 2, scatter.at_samples
        return scatter

    def _mass(self, sums: Floats, outcomes: int) -> Floats:
        own = outcomes / (outcomes - 1)  # a sample is a part of the mean that it is held against
        # A window's own few samples may happen to scatter little.
        scatter = np.maximum(sums[SQUARED_DEFICIT] * own**2, sums[VARIANCE] * own)
        error = upper_error(scatter, (sums[DROP_3] / sums[DROP_2].clip(DUST)).clip(0, 1), self.sigmas)
        value = (sums[DEFICIT] * own + error).clip(0) / sums[WEIGHT].clip(DUST) * (sums[COUNT] > 0)
        return value * sums[VALUE_2] / sums[VALUE_3].clip(DUST)


def upper_error(scatter: Floats, jump: Floats | float, sigmas: float) -> Floats:
    """How far the mean of a sum may exceed the sum, if its terms' squares add up to `scatter` and it grows
    in steps of `jump`. This is Wilson's bound, which for no events at all allows sigmas**2 of them."""
    half = sigmas * jump / 2
    return sigmas * (half + np.sqrt(scatter + half**2))


def _too_low(deficit: Floats, variance: Floats, skew: Floats, level: Floats) -> Bools:
    """Whether the chance of so large a deficit is below `level`."""
    # Rounding in the sums leaves dust where all values are equal, and two deviations are never surprising.
    failing = (deficit > 1e-6) & (deficit**2 > 4 * variance)
    # No tail is thinner than that of a count of 0, which is exp(-errors^2). That spares most of the work.
    failing[failing] = np.exp(-(deficit[failing] ** 2) / variance[failing].clip(DUST)) < level[failing]
    deficit, variance = deficit[failing], variance[failing].clip(DUST)
    jump = -skew[failing] / variance  # positive if the deficit comes in rare drops
    jump = np.where(jump < 0, -1, 1) * np.maximum(np.abs(jump), 0.01 * np.sqrt(variance))  # else Gaussian
    expected = variance / jump**2
    seen = (expected + deficit / jump).clip(0)
    chance = np.where(jump > 0, gammainc(seen, expected), gammaincc(seen + 1, expected))
    failing[failing] = chance < level[failing]
    return failing
