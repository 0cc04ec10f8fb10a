"""Step 6 of Algorithm 1: the largest slope of the estimated conditional density along each axis of x.

A scan finds the highest peaks, a pattern search climbs each, and a direct sum gives the height.
Boxes have the shape (2, 2d): the lowest and the highest corner in x and y together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
from scipy.ndimage import maximum_filter

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.errors import InputError
from npe2storm.laws.kernel.bandwidths import select_bandwidth
from npe2storm.laws.kernel.bernstein import Design
from npe2storm.laws.kernel.binning import Nodes, node_counts
from npe2storm.laws.kernel.density import ConditionalDensity
from npe2storm.laws.kernel.kernels import KERNELS, Kernel
from npe2storm.laws.kernel.slopes import BinnedSlopes, slopes_at

PEAKS, HALVINGS = 4, 6
CHEAP_NODES, MOST_NODES = 2**16, 2**23
SCANNED_SAMPLES = 400  # where a lattice does not fit
WANTED_ERROR = 0.035  # relative, of one slope
NOISE_IN_MAXIMUM = 6  # what noise adds to the largest slope, in standard errors; set on known systems
Surface = Callable[[Sequence[Floats]], tuple[Floats, Bools]]


@dataclass(frozen=True, eq=False)
class Steepest:
    slopes: Floats  # per axis of x
    searched: float  # the share of the domain in x where the samples have weight enough


def steepest(estimate: ConditionalDensity, box: Floats, edge_free: bool = False) -> Steepest:
    kernel, d = estimate.kernel, len(estimate.h_x)
    if not kernel.differentiable:
        smooth = ", ".join(repr(name) for name, other in KERNELS.items() if other.differentiable)
        raise InputError(
            f"the {kernel.name} kernel lacks the derivative that Algorithm 1 needs; "
            f"set kernel in [lipschitz] to one of {smooth}"
        )
    spacing = np.minimum(np.r_[estimate.h_x, estimate.h_y] * kernel.deviation / 2, (box[1] - box[0]) / 4)
    if nodes := _affordable_nodes(estimate, box):
        surface = BinnedSlopes(estimate, nodes, edge_free).on
        spacing = np.maximum(spacing, np.minimum([axis.step for axis in nodes], (box[1] - box[0]) / 2))
        starts, known = _scan_lattice(surface, box, spacing)
        tops = [[_climb(surface, box, start, spacing, k) for start in starts[k]] for k in range(d)]
    else:
        starts, known = _scan_samples(estimate, box, edge_free)
        tops = [
            [_climb(_near(estimate, start, edge_free), box, start, 2 * spacing, k) for start in starts[k]]
            for k in range(d)
        ]
    if not known.any():
        raise InputError(
            f"{len(estimate.x)} samples are too few to estimate a slope at the bandwidth "
            f"{np.round(estimate.h_x, 6).tolist()}; give more samples, fewer repeats or a wider bandwidth"
        )
    highest = [max(height for height, _ in peaks) for peaks in tops]
    rivals = [point for peaks, top in zip(tops, highest) for height, point in peaks if height >= 0.9 * top]
    points = np.array(rivals)
    exact = np.abs(slopes_at(estimate, points[:, :d], points[:, d:], edge_free)[0]).max((1, 2))
    # On the border of where the samples have weight, the direct sum may find too little of it.
    return Steepest(np.where(exact > np.divide(highest, 2), exact, highest), float(known.mean()))


def scaled_rate(x: Floats, y: Floats, box: Floats, kernel: Kernel) -> tuple[Floats, Floats]:
    """The bandwidth n^(-1/(6 + 2d)) in units of the data's own: the noise's scale in y, and in x the step
    that moves the next state by as much. A pilot search then sets its size: wide enough for a slope's
    standard error to be small, but never so wide that smoothing takes more from the maximum than noise
    adds, since too low a constant is the unsafe error. Zero where y has no noise."""
    d, lengths, rate = x.shape[1], (box[1] - box[0])[: x.shape[1]], select_bandwidth(x, "rate", kernel)
    noise, overall = _deviations(x, y)
    h_x, h_y = rate * lengths / 2 * np.min(noise / np.where(overall > 0, overall, 1), initial=1), rate * noise
    if not noise.all():
        return h_x, h_y
    pilot = steepest(ConditionalDensity(x, y, h_x, h_y, kernel), box, edge_free=True).slopes
    density = np.exp(-0.5) / np.prod(noise * np.sqrt(2 * np.pi))  # of Gaussian noise, where it is steepest
    design = Design(len(x), lengths, h_x, h_y, kernel)
    error = np.sqrt(design.joint_slope(density).variance / len(x)) * design.volume * h_x.min()
    error /= max(np.max(pilot * h_x), 1e-300)
    # Widening by f divides the error by f^(d + 1), and multiplies the loss to smoothing by f^2.
    smoothing = (d + 1) * (rate[0] * kernel.deviation) ** 2
    precise = (error / WANTED_ERROR) ** (1 / (d + 1))
    balanced = (NOISE_IN_MAXIMUM * error / smoothing) ** (1 / (d + 3))
    factor = np.clip(min(precise, balanced), 0.5, 2)
    return h_x * factor, h_y * factor


def _deviations(x: Floats, y: Floats, most: int = 20_000) -> tuple[Floats, Floats]:
    """Per axis, robust deviations of y: between the successors of neighbouring states, and overall."""
    from scipy.spatial import KDTree

    scaled = x / np.where(x.std(0) > 0, x.std(0), 1)
    asked = np.arange(0, len(x), len(x) // most + 1)
    nearest = KDTree(scaled).query(scaled[asked], 2)[1]
    local = np.median(np.abs(y[nearest[:, 0]] - y[nearest[:, 1]]), axis=0) / np.sqrt(2)
    return local / 0.6745, np.median(np.abs(y - np.median(y, axis=0)), axis=0) / 0.6745


def _affordable_nodes(estimate: ConditionalDensity, box: Floats) -> list[Nodes] | None:
    kernel, widths = estimate.kernel, np.r_[estimate.h_x, estimate.h_y]
    margins = np.r_[0 * estimate.h_x, estimate.h_y * kernel.reach]
    for fineness, budget in ((8, CHEAP_NODES), (4, CHEAP_NODES), (2, MOST_NODES), (1.4, MOST_NODES)):
        sides = zip(box[0] - margins, box[1] + margins, widths)
        nodes = [Nodes.covering(lo, hi, h, kernel, fineness) for lo, hi, h in sides]
        if prod(node_counts(nodes)) <= budget and max(node_counts(nodes)) ** 2 <= MOST_NODES:
            return nodes
    return None


def _scan_lattice(surface: Surface, box: Floats, spacing: Floats) -> tuple[list[Floats], Bools]:
    coordinates = [np.linspace(lo, hi, ceil((hi - lo) / step) + 1) for lo, hi, step in zip(*box, spacing)]
    slopes, known = surface(coordinates)
    starts = []
    for heights in np.abs(slopes).reshape(-1, *map(len, coordinates)):
        peaks = np.flatnonzero(heights == maximum_filter(heights, 3))
        highest = np.unravel_index(peaks[np.argsort(-heights.flat[peaks])[:PEAKS]], heights.shape)
        starts.append(np.column_stack([points[index] for points, index in zip(coordinates, highest)]))
    return starts, known


def _scan_samples(estimate: ConditionalDensity, box: Floats, edge_free: bool) -> tuple[list[Floats], Bools]:
    d = len(estimate.h_x)
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(estimate.x))[:SCANNED_SAMPLES]
    points = np.hstack([estimate.x[chosen], estimate.y[chosen]]).clip(*box)
    # Peaks often lie on an edge, where no sample does, so some coordinates move there.
    points = np.where(rng.random(points.shape) < 0.25, np.where(points < box.mean(0), *box), points)
    slopes, known = slopes_at(estimate, points[:, :d], points[:, d:], edge_free)
    starts = []
    for heights in np.abs(slopes):
        highest = np.argsort(-heights.max(1))[:PEAKS]
        starts.append(np.hstack([points[highest, :d], points[heights[highest].argmax(1), d:]]))
    return starts, known


def _near(estimate: ConditionalDensity, start: Floats, edge_free: bool) -> Surface:
    """Direct sums over the samples that a climb from `start` can meet."""
    d, kernel = len(estimate.h_x), estimate.kernel
    close = (np.abs(estimate.x - start[:d]) < estimate.h_x * kernel.deviation * 5).all(1)
    local = replace(estimate, x=estimate.x[close], y=estimate.y[close])
    return lambda coordinates: slopes_at(local, mesh(coordinates[:d]), mesh(coordinates[d:]), edge_free)


def _climb(surface: Surface, box: Floats, point: Floats, step: Floats, axis: int) -> tuple[float, Floats]:
    for _ in range(HALVINGS):
        coordinates = (point + np.outer([-1, 0, 1], step)).clip(*box).T
        heights = np.abs(surface(list(coordinates))[0][axis]).ravel()
        point = coordinates[np.arange(len(point)), np.unravel_index(heights.argmax(), (3,) * len(point))]
        step = step / 2
    return float(heights.max()), point
