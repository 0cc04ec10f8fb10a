"""The least and greatest chance of each successor, over a few probe points in each cell."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.runtime.compiled import compiled
from npe2storm.runtime.threads import CORES, in_threads
from npe2storm.solvers.adaptive.matrix.noise_cdf import NoiseTable, add_masses


@dataclass(frozen=True, eq=False)
class Targets:
    """The successor states, as the unsaturated, unwrapped next state meets them."""

    lines: Floats  # (d, lines), padded with infinity
    slot: Ints  # (d, lines - 1) each stretch between lines as a flat offset into `state_of_slot`
    state_of_slot: Ints  # flat
    n_states: int


@dataclass(frozen=True, eq=False)
class Probes:
    """Per probe point: the trend's image is `centre`, give or take `radius`."""

    start: Ints  # row r has the probes start[r]:start[r + 1]
    # The share of its state that a probe stands for. One with none is the same point as the next, with
    # another image that the point may have.
    share: Floats
    nudge: Floats  # (rows, d) further error of the trend, small against the noise
    centre: Floats  # (probes, d)
    radius: Floats  # (probes, d)
    node: Ints  # (probes, corners)
    weight: Floats  # (probes, corners)


@dataclass(frozen=True, eq=False)
class ProbedChances:
    """Rows in compressed form, targets in no order."""

    lengths: Ints
    target: Ints
    least: Floats
    greatest: Floats
    # The squares of what the nudge can take and add, summed over the axes.
    trend_loss: Floats
    trend_gain: Floats


def probe_entries(probes: Probes, table: NoiseTable, targets: Targets, roughness: Floats) -> ProbedChances:
    """In each row, the chances reach that share of the way from their mean to their extremes; a lower end
    goes further if it falls steeply within the state."""
    lo = (
        np.minimum.reduceat(probes.centre - probes.radius, probes.start[:-1])
        - probes.nudge
        + table.knots[:, 0]
    )
    hi = (
        np.maximum.reduceat(probes.centre + probes.radius, probes.start[:-1])
        + probes.nudge
        + table.knots[:, -1]
    )
    first = np.column_stack([np.searchsorted(c, x, "right") - 1 for c, x in zip(targets.lines, lo.T)])
    count = np.column_stack([np.searchsorted(c, x, "right") for c, x in zip(targets.lines, hi.T)]) - first
    room = np.r_[0, np.cumsum(count.prod(1))]
    lengths, target, values = (
        np.zeros(len(first), int),
        np.full(room[-1], -1, np.int32),
        np.zeros((4, room[-1])),
    )
    scratch = int(np.maximum(count.max(0, initial=1), table.knots.shape[1]).prod())

    def fill(rows: Ints) -> None:
        _fill(
            rows, roughness, float(TUNING.tail_roughness), probes.start, probes.share, probes.centre,
            probes.radius, probes.nudge, probes.node, probes.weight,
            table.cdf, table.knots, targets.lines, targets.slot, targets.state_of_slot,
            first, count, room, lengths, target, values,
            np.empty((2, scratch)), np.empty((8, scratch)), np.empty(scratch, int),
            np.full(targets.n_states, -1), np.zeros((2, len(table.knots))),
        )  # fmt: skip

    in_threads(fill, np.array_split(np.arange(len(first)), 4 * CORES if len(first) > 64 else 1))
    used = target >= 0
    return ProbedChances(lengths, target[used], *values[:, used])


@compiled
def _fill(
    rows: Ints, roughness: Floats, steepness: float, first_probe: Ints, share: Floats, centre: Floats, radius:
    Floats, nudge: Floats, node: Ints, weight: Floats,
    cdf: Floats, knots: Floats, lines: Floats, slot: Ints, state_of_slot: Ints,
    first: Ints, count: Ints, room: Ints, lengths: Ints, target: Ints, values: Floats,
    scratch: Floats, work: Floats, entry_of_box: Ints, entry_of_state: Ints, vectors: Floats,
) -> None:  # fmt: skip
    d = centre.shape[1]
    by_box, mass, central, effect = work[0], work[1], work[2], work[3]
    at_point, mean = work[4:6], work[6:8]  # the least and the greatest chances there, and their means
    point, grow = vectors[0], vectors[1]
    for row in rows:
        # Several boxes may be one state: the outside, or a cell met again after wrapping.
        start, boxes, entries = room[row], room[row + 1] - room[row], 0
        for box in range(boxes):
            rest, flat = box, 0
            for axis in range(d - 1, -1, -1):
                flat += slot[axis, first[row, axis] + rest % count[row, axis]]
                rest //= count[row, axis]
            state = state_of_slot[flat]
            if entry_of_state[state] < 0:
                entry_of_state[state], target[start + entries] = entries, state
                values[0, start + entries] = 1
                at_point[0, entries], at_point[1, entries], mean[0, entries], mean[1, entries] = 1, 0, 0, 0
                entries += 1
            entry_of_box[box] = entry_of_state[state]
        for entry in range(entries):
            entry_of_state[target[start + entry]] = -1
        lengths[row] = entries

        # Each probe with its boxes grown, then shrunk; then the middle probe, nudged each way.
        probes = first_probe[row + 1] - first_probe[row]
        for visit in range(2 * probes + (2 * d + 1 if nudge[row].any() else 0)):
            nudged = visit - 2 * probes - 1  # -1 for the middle probe itself
            probe = first_probe[row] + (visit // 2 if nudged < -1 else probes // 2)
            exact = True
            for axis in range(d):
                point[axis] = centre[probe, axis]
                grow[axis] = radius[probe, axis] * (1 - 2 * (visit % 2)) if nudged < -1 else 0
                exact = exact and grow[axis] == 0
            if nudged >= 0:
                point[nudged // 2] += nudge[row, nudged // 2] * (1 - 2 * (nudged % 2))
            if not (exact and nudged < -1 and visit % 2):  # else the last visit's masses still hold
                for box in range(boxes):
                    by_box[box], mass[box] = 0, 0
                for corner in range(node.shape[1]):
                    if weight[probe, corner] > 0:
                        add_masses(
                            by_box, weight[probe, corner], cdf[node[probe, corner]], knots, lines,
                            first[row], count[row], point, grow, scratch,
                        )  # fmt: skip
                for box in range(boxes):
                    mass[entry_of_box[box]] += by_box[box]
            for entry in range(entries):
                at = start + entry
                if nudged == -1:
                    central[entry] = mass[entry]
                elif nudged >= 0 and nudged % 2 == 0:
                    effect[entry] = mass[entry] - central[entry]
                elif nudged >= 0:
                    values[2, at] += min(effect[entry], mass[entry] - central[entry], 0) ** 2
                    values[3, at] += max(effect[entry], mass[entry] - central[entry], 0) ** 2
                elif visit % 2 == 0:
                    at_point[1, entry] = max(at_point[1, entry], mass[entry])
                else:
                    at_point[0, entry] = min(at_point[0, entry], mass[entry])
                    if share[probe]:
                        values[0, at] = min(values[0, at], at_point[0, entry])
                        values[1, at] = max(values[1, at], at_point[1, entry])
                        mean[0, entry] += share[probe] * at_point[0, entry]
                        mean[1, entry] += share[probe] * at_point[1, entry]
                        at_point[0, entry], at_point[1, entry] = 1, 0
        for entry in range(entries):
            at = start + entry
            fall = 1 - values[0, at] / max(mean[0, entry], 1e-300)
            downwards = min(max(roughness[row], steepness * fall), 1)
            values[0, at] += (1 - downwards) * (mean[0, entry] - values[0, at])
            values[1, at] += (1 - roughness[row]) * (mean[1, entry] - values[1, at])
