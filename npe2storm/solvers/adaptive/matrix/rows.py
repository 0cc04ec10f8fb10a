"""The rows of the default interval MDP: chances over each state, widened by the sampling error.

A cell's entry spans the least and the greatest chance p over its probes. A landing state's spans only the
share `roughness` of the way from their mean to those. With c the confidence level in standard errors,
n the effective samples, u = c^2 / n, s = sqrt(u p (1 - p)), and t what the trend's error can take or add,

    lower = (p - sqrt(s^2 + t^2)) (1 - u) - doubt       upper = p + sqrt(min(s, k p)^2 + t^2)

and `unknown` gets up to u + u / 4k + doubt. Since sqrt(u q) <= k q + u / 4k for every q, that leak and the
relative widths k cover the sampling error of any set of targets, however many entries it has. Any k is
sound, so each row takes the one that suits the problem's own values. The lower ends keep s, since a leak
cannot take from a rare success. The doubt is what the check on the value function found misplaced.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.solvers.adaptive.matrix.planner import RowJob
from npe2storm.solvers.adaptive.matrix.probes import probe_entries

ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Doubt:
    """Per supported state."""

    mass: Floats  # that may go to `unknown`
    leanings: list[tuple[Floats, Floats, Floats]]  # values at the targets; their shortfall; or else a mass


@dataclass(frozen=True, eq=False)
class BlockJob:
    """A row that none of the `jobs` supports leads to `unknown`, the last of the targets."""

    jobs: list[tuple[RowJob, Doubt]]
    kept: Bools  # (states, actions) those that have a row
    n_targets: int


def block_rows(block: BlockJob) -> Rows:
    """With disturbances, each entry spans those of all their levels."""
    levels = sorted({job.level for job, _ in block.jobs})
    if len(levels) < 2:
        return _at_one_level(block)
    each = [_at_one_level(replace(block, jobs=[j for j in block.jobs if j[0].level == at])) for at in levels]
    row = np.concatenate([np.repeat(np.arange(len(rows.lengths)), rows.lengths) for rows in each])
    target, lower, upper = (
        np.concatenate([getattr(r, key) for r in each]) for key in ("target", "lower", "upper")
    )
    order = np.argsort(row * block.n_targets + target, kind="stable")
    row, target = row[order], target[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(row) != 0) | (np.diff(target) != 0)])
    is_in_all = np.diff(starts, append=len(row)) == len(levels)
    lower, upper = np.minimum.reduceat(lower[order], starts), np.maximum.reduceat(upper[order], starts)
    return Rows(np.bincount(row[starts]), target[starts], lower * is_in_all, upper)


def _at_one_level(block: BlockJob) -> Rows:
    unsupported = block.kept.copy()
    for job, _ in block.jobs:
        unsupported[job.supported, job.action] = False
    empty = np.flatnonzero(unsupported)
    to_unknown = empty, np.full(len(empty), block.n_targets - 1, np.int32), *np.ones((2, len(empty)))
    row, target, lower, upper = map(
        np.concatenate, zip(to_unknown, *(_entries(*job, block) for job in block.jobs))
    )
    order = csr_array((np.arange(len(row)), (row, target)), shape=(block.kept.size, block.n_targets))
    order.sort_indices()
    lengths = np.diff(order.indptr)[block.kept.ravel()]
    return Rows(lengths, order.indices.astype(np.int32), lower[order.data], upper[order.data])


def _entries(job: RowJob, doubts: Doubt, block: BlockJob) -> tuple[Ints, Ints, Floats, Floats]:
    """Row, target, lower and upper bound of each transition that the job supports."""
    chances = probe_entries(job.probes, job.successors.table, job.successors.targets, job.roughness)
    rows, doubt = len(chances.lengths), doubts.mass
    row: Ints = np.repeat(np.arange(rows), chances.lengths)
    unseen = np.minimum(job.sigmas**2 / job.effective_samples, 1)

    # Entries whose sum is below half of the allowance for unseen mass are not worth their room.
    seen = np.bincount(row, chances.greatest > ROUNDING, rows)
    kept = chances.greatest > np.maximum(unseen / seen.clip(1) / 2, ROUNDING)[row]
    dropped = np.bincount(row, np.where(kept, 0, chances.greatest), rows)
    row, target, loss, gain = (
        row[kept],
        chances.target[kept],
        chances.trend_loss[kept],
        chances.trend_gain[kept],
    )
    least, greatest = chances.least[kept].clip(0, 1), chances.greatest[kept].clip(0, 1)

    def error(chance: Floats, sampling: Floats, trend: Floats) -> Floats:
        return np.maximum(np.sqrt(sampling**2 + trend), job.curvature[row] * np.minimum(chance, 1 - chance))

    below = _sampling_errors(job, row, target, least, unseen, TUNING.lone_reserve)
    above = _sampling_errors(job, row, target, greatest, unseen, 1)
    relative = _relative_widths(job, row, target, greatest, above, gain, unseen)
    lower = (least - error(least, below, loss)).clip(0) * (1 - unseen[row])
    upper = (greatest + error(greatest, np.minimum(above, relative[row] * greatest), gain)).clip(max=1)
    errors = least - lower, upper - greatest
    if job.successors.switching:
        row, target, lower, upper = job.successors.switching.applied(row, target, lower, upper, job.sigmas)
        errors = np.zeros(len(row)), np.zeros(len(row))  # they belong to the entries before the switch
    middle, less, more = (lower + upper) / 2, np.zeros(len(row)), np.zeros(len(row))
    for values, shortfall, mass in doubts.leanings:
        moved, is_enough = _leaning(row, middle, values[target], shortfall, errors)
        less, more = np.maximum(less, -moved), np.maximum(more, moved)
        doubt = np.maximum(doubt, mass * ~is_enough)
    lower, upper = lower - less, (upper + more).clip(max=1)
    lacking = 1 + ROUNDING - np.bincount(row, upper, rows)
    unknown = np.maximum(unseen * (1 + 1 / (4 * relative)) + dropped + doubt, lacking).clip(max=1)
    state = np.flatnonzero(job.supported)[np.r_[row, :rows]]
    target = np.r_[target, np.full(rows, block.n_targets - 1, np.int32)]
    lower = np.r_[(lower - doubt[row]).clip(0), np.zeros(rows)]
    return state * block.kept.shape[1] + job.action, target, lower, np.r_[upper, unknown]


def _leaning(
    row: Ints, chance: Floats, value: Floats, shortfall: Floats, errors: tuple[Floats, Floats]
) -> tuple[Floats, Bools]:
    """The chance that each entry gains if its row's mean falls by the shortfall, because those above the mean
    give to those below it; and per row, whether they differ enough for that."""
    rows = len(shortfall)

    def mean_of(weight: Floats) -> tuple[Floats, Floats]:
        total = np.bincount(row, weight, rows).clip(ROUNDING)
        return np.bincount(row, weight * value, rows) / total, total

    is_above = value > mean_of(chance)[0][row]
    # The entries' own `errors`, downwards and upwards, already allow for a part of the shortfall.
    (high, given), (low, taken) = mean_of(errors[0] * is_above), mean_of(errors[1] * ~is_above)
    shortfall = (shortfall - np.minimum(given, taken) * (high - low).clip(0)).clip(0)
    (high, above), (low, below) = mean_of(chance * is_above), mean_of(chance * ~is_above)
    mass = shortfall / (high - low).clip(ROUNDING)
    # Giving all that lies above the mean is enough too if little is then left to lose.
    is_enough = (shortfall == 0) | (below > ROUNDING) & ((mass <= above) | (low <= shortfall))
    mass = np.minimum(mass, above) * is_enough
    return chance * mass[row] * np.where(is_above, -1 / above[row], 1 / below[row]), is_enough


def _sampling_errors(
    job: RowJob, row: Ints, target: Ints, chance: Floats, unseen: Floats, alone: float
) -> Floats:
    """Each entry's share of the error of the smallest set around it that a property can single out;
    `alone` times that where the entry is the whole of that set."""
    kind = job.successors.kind[target]
    group = row * (kind.max(initial=0) + 1) + kind
    together = np.minimum(chance * job.successors.companions[target], np.bincount(group, chance)[group])
    reserve = np.where(np.bincount(group)[group] == 1, alone, 1)
    return reserve * chance * np.sqrt(unseen[row] * (1 - chance) / together.clip(ROUNDING))


def _relative_widths(
    job: RowJob, row: Ints, target: Ints, chance: Floats, sampling: Floats, trend: Floats, unseen: Floats
) -> Floats:
    """k for each row; infinite where the plain sampling errors cost the problem's own values less."""
    rows, values = len(unseen), job.successors.values
    if not values:
        return np.full(rows, np.inf)
    total, distance = np.bincount(row, chance, rows).clip(ROUNDING), np.zeros(len(row))
    for each in values:
        mean = np.bincount(row, chance * each[target], rows) / total
        # Room above an entry is filled from the far side of the mean, so it costs about twice its distance.
        distance += 2 * np.abs(each[target] - mean[row]) / len(values)
    # The first would be best if the trend had no error. Beside that error, more width costs little.
    least = np.sqrt(unseen / (4 * np.bincount(row, chance * distance, rows).clip(ROUNDING)))
    offers, costs = np.outer([1, 2, 4, np.inf], least), []
    for relative in offers:
        room = np.sqrt(np.minimum(sampling, relative[row] * chance) ** 2 + trend)
        costs.append(np.bincount(row, room * distance, rows) + unseen / (4 * relative))
    return offers[np.argmin(costs, 0), np.arange(rows)]
