"""How often windows that start near a point were won, and how many independent trials that is worth.

Window i starts at the offset z_i from the point, in bandwidths, and has the kernel weight 1 - |z_i|^2. A
window that is cut off hands its weight to those that went on longer (Kaplan and Meier, in Efron's form);
if none did, its outcome stays open. With w_i the resulting shares, and m and C the mean and covariance of z
under them, the local linear estimate is

    p = sum_i l_i won_i        l_i = w_i (1 - m' C^-1 (z_i - m))

Its variance v comes from the sums of l_i (won_i - fit_i) over long blocks of rows. That is 0 where all
windows end alike, so one more stretch of rows that ends otherwise is allowed for, with the usual share j:

    trials = (p (1 - p) + j) / (v + j^2)        j = (1 + m' C^-1 m) sum over stretches of (sum of w_i)^2

The bounds are Clopper and Pearson's for that many trials, fewer by Student's factor for the number of
blocks (Korn and Graubard), as far as the denominator rests on v (Satterthwaite).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from npe2storm.arrays import Floats, Ints
from npe2storm.runtime.compiled import compiled
from npe2storm.solvers.observed.windows import CUT, OPEN, WON, Windows

# Of a bandwidth. Windows that all start at one value say nothing of a point further from it than this.
LEAST_SPREAD = 0.02


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Per point."""

    won: Floats
    open: Floats  # the share of windows that may count either way
    variance: Floats
    stretch_share: Floats  # j
    blocks: Floats  # the effective number
    windows: Floats  # likewise

    @property
    def estimate(self) -> Floats:
        return np.where(self.windows > 0, (self.won + self.open / 2).clip(0, 1), 0.5)

    def bounds(self, risk: float) -> tuple[Floats, Floats]:
        """Each fails with about the chance `risk`."""
        return self._least(self.won, risk), 1 - self._least(1 - self.won - self.open, risk)

    def _least(self, share: Floats, risk: float) -> Floats:
        p, j = share.clip(0, 1), self.stretch_share
        spread = (self.variance + j**2).clip(1e-300)
        freedom = (self.blocks - 1).clip(0.1) / (self.variance / spread).clip(0.01) ** 2
        trials = np.minimum((p * (1 - p) + j) / spread, self.windows)
        trials *= (ndtri(risk) / stdtrit(freedom, risk)) ** 2
        least = betaincinv((p * trials).clip(1e-9), (1 - p) * trials + 1, risk)
        return np.where(p * trials > 1e-3, least, 0.0)


def near(
    points: Floats, starts: Floats, periods: Floats, windows: Windows, stretch: float, block: float
) -> Frequencies:
    """`points`, the windows' `starts` and the `periods` of wrapped axes (else 0) are in bandwidths. A
    `stretch` and a `block` are so many rows."""
    stretches, blocks = (
        np.unique(windows.row // max(round(rows), 1), return_inverse=True)[1] for rows in (stretch, block)
    )
    if not len(windows):
        return Frequencies(*np.zeros((6, len(points))))
    arrays = (np.ascontiguousarray(array, float) for array in (points, starts, periods))
    room = np.zeros(max(stretches.max(), blocks.max()) + 1)
    return Frequencies(*_near(*arrays, windows.outcome, stretches, blocks, np.arange(len(starts)), room))


@compiled
def _near(
    points: Floats, starts: Floats, periods: Floats, outcome: Ints, stretch: Ints, block: Ints,
    everything: Ints, sums: Floats,
) -> Floats:  # fmt: skip
    n, d = starts.shape
    found = np.zeros((6, len(points)))
    own, weight, offset = np.empty((3, n), np.int64), np.empty(n), np.empty((n, d))
    slab, rod, second = everything, everything, min(1, d - 1)
    for at, point in enumerate(points):
        # Neighbouring points share their first coordinates, and so the windows that are near on those.
        is_new = at == 0 or point[0] != points[at - 1, 0]
        if is_new:
            slab = _within(everything, starts[:, 0], point[0], periods[0])
        if is_new or point[second] != points[at - 1, second]:
            rod = _within(slab, starts[:, second], point[second], periods[second])
        count = 0
        for i in rod:
            kernel = 1.0
            for axis in range(d):
                offset[count, axis] = _offset(starts[i, axis] - point[axis], periods[axis])
                kernel -= offset[count, axis] ** 2
            if kernel > 0:
                own[0, count], own[1, count], own[2, count] = outcome[i], stretch[i], block[i]
                weight[count] = kernel
                count += 1
        if count:
            fields = _fit(
                offset[:count], weight[:count], own[0][:count], own[1][:count], own[2][:count], sums
            )
            for index in range(6):
                found[index, at] = fields[index]
    return found


@compiled(inner=True)
def _within(among: Ints, values: Floats, centre: float, period: float) -> Ints:
    kept, count = np.empty_like(among), 0
    for i in among:
        kept[count] = i
        count += abs(_offset(values[i] - centre, period)) < 1
    return kept[:count]


@compiled(inner=True)
def _offset(difference: float, period: float) -> float:
    return difference - period * np.rint(difference / period) if period else difference


@compiled(inner=True)
def _fit(z: Floats, w: Floats, outcome: Ints, stretch: Ints, block: Ints, sums: Floats) -> tuple:
    """The fields of `Frequencies`. The windows come shortest first."""
    is_open, (n, d) = _hand_on(w, outcome), z.shape
    # Loops, which compile in a fraction of the time that NumPy's expressions take.
    mean, of_won, moments, share_won = np.zeros(d), np.zeros(d), np.zeros((d, d)), 0.0
    for a in range(d):
        moments[a, a] = LEAST_SPREAD**2
    for i in range(n):
        share_won += w[i] * (outcome[i] == WON)
        for a in range(d):
            mean[a] += w[i] * z[i, a]
    for i in range(n):
        for a in range(d):
            of_won[a] += w[i] * (z[i, a] - mean[a]) * (outcome[i] == WON)
            for b in range(d):
                moments[a, b] += w[i] * (z[i, a] - mean[a]) * (z[i, b] - mean[b])
    pull, slope = _solved(moments, mean), _solved(moments, of_won)
    errors, won, undecided, squares, leverage = np.empty(n), 0.0, 0.0, 0.0, 1.0
    for i in range(n):
        share, fit = w[i], share_won
        for a in range(d):
            share -= w[i] * pull[a] * (z[i, a] - mean[a])
            fit += slope[a] * (z[i, a] - mean[a])
        errors[i] = share * ((outcome[i] == WON) - min(max(fit, 0.0), 1.0))
        won += share * (outcome[i] == WON)
        undecided += w[i] * is_open[i]
        squares += w[i] ** 2
    for a in range(d):
        leverage += mean[a] * pull[a]
    blocks = 1 / _squared_sums(w, block, sums)
    variance = _squared_sums(errors, block, sums) * blocks / max(blocks - 1, 0.1)
    stretch_share = leverage * _squared_sums(w, stretch, sums)
    return won, undecided, variance, stretch_share, blocks, 1 / (leverage * squares)


@compiled(inner=True)
def _solved(matrix: Floats, right: Floats) -> Floats:
    """Gauss and Jordan's elimination; the matrix is small and positive definite."""
    matrix, x = matrix.copy(), right.copy()
    for a in range(len(x)):
        for b in range(len(x)):
            if b != a:
                factor = matrix[b, a] / matrix[a, a]
                x[b] -= factor * x[a]
                for c in range(len(x)):
                    matrix[b, c] -= factor * matrix[a, c]
    for a in range(len(x)):
        x[a] /= matrix[a, a]
    return x


@compiled(inner=True)
def _hand_on(weight: Floats, outcome: Ints) -> Floats:
    """Turns the weights into shares, with none for a window that is cut off while others go on. Returns 1
    for each window whose outcome stays open."""
    is_open, later, followed = np.empty(len(outcome)), np.zeros(len(outcome) + 1), len(outcome)
    for i in range(len(outcome) - 1, -1, -1):
        is_open[i], later[i] = outcome[i] == OPEN, later[i + 1] + weight[i]
    while followed and outcome[followed - 1] == CUT:
        followed -= 1
        is_open[followed] = 1
    factor = 1 / later[0]
    for i in range(len(weight)):
        if outcome[i] == CUT and i < followed:
            factor *= later[i] / later[i + 1]
            weight[i] = 0
        weight[i] *= factor
    return is_open


@compiled(inner=True)
def _squared_sums(values: Floats, group: Ints, sums: Floats) -> float:
    """`sums` is room to work in, and all 0 before and after."""
    for i in range(len(values)):
        sums[group[i]] += values[i]
    total = 0.0
    for own in group:
        total += sums[own] ** 2
        sums[own] = 0
    return total
