"""The binned abstraction against the estimator (2.7) by dense matrix products at the same points."""

from time import process_time

import numpy as np

from npe2storm.abstraction.cell_extremes import cell_extremes, lattice
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats
from npe2storm.bench.tables import Row
from npe2storm.problem import load_problem, load_transitions
from npe2storm.runtime.executors import InProcess
from npe2storm.solvers.paper.method import PaperAbstraction
from npe2storm.solvers.paper.rows import Smoother

COMPARED = 100_000  # samples
ROUNDS = 7  # the fastest counts
CHUNK = 2000  # samples per matrix product


def speed(quick: bool) -> list[Row]:
    problem, sizes = load_problem("bistable"), (COMPARED // 10, COMPARED, COMPARED * 10)
    space = problem.space((40, 40))
    data = {n: load_transitions(problem.changed(data={"samples": n})) for n in sizes}
    built: dict[int, tuple[Smoother, Rows]] = {}
    seconds = dict.fromkeys(sizes, np.inf)
    for n in sizes * ROUNDS:  # in turns, so that a busy spell of the machine slows all sizes alike
        start = process_time()
        paper = PaperAbstraction(space, data[n])
        (rows,) = paper.rows(InProcess())
        built[n] = paper.smoothers[0], rows
        seconds[n] = min(seconds[n], process_time() - start)
    return [
        {
            "samples": n,
            "transitions": len(rows.target),
            "CPU seconds": seconds[n],
            "against a tenth of the samples": seconds[n] / seconds.get(n // 10, np.nan),
            **(_against_dense(smoother, rows, seconds[n], 10 if quick else 1) if n == COMPARED else {}),
        }
        for n, (smoother, rows) in built.items()
    ]


def _against_dense(smoother: Smoother, rows: Rows, seconds: float, thinning: int) -> dict[str, float]:
    """The dense time is linear in the samples, so a quick run times a part of them and scales that up."""
    start = process_time()
    chances = _dense(smoother, smoother.x[::thinning], smoother.y[::thinning])
    dense = (process_time() - start) * thinning
    figures = {"dense CPU seconds" + ", scaled" * (thinning > 1): dense, "speed-up": dense / seconds}
    if thinning == 1:
        n = smoother.space.n_cells
        lower, upper = (bound.reshape(n, n).clip(0) for bound in cell_extremes(chances, smoother.pieces))
        inside = rows.target < n
        entry = np.repeat(np.arange(n), rows.lengths)[inside], rows.target[inside]
        figures["largest difference"] = max(
            np.abs(rows.lower[inside] - lower[entry]).max(), np.abs(rows.upper[inside] - upper[entry]).max()
        )
    return figures


def _dense(smoother: Smoother, x: Floats, y: Floats) -> Floats:
    """Of shape (*lattice, cells). The kernels' factors are found per axis, so the products dominate."""
    axes, kernel = smoother.space.grid.axes, smoother.kernel
    points = [lattice(axis.lines, pieces) for axis, pieces in zip(axes, smoother.pieces)]
    sums = np.zeros((len(points[0]) * len(points[1]), smoother.space.n_cells))
    totals = np.zeros((len(sums), 1))
    for first in range(0, len(x), CHUNK):
        starts, ends = x[first : first + CHUNK].T, y[first : first + CHUNK].T
        a, b = (kernel.density((at[:, None] - s) / h) for at, s, h in zip(points, starts, smoother.h_x))
        c, d = (
            np.diff(kernel.cdf((ax.lines - e[:, None]) / h)) for ax, e, h in zip(axes, ends, smoother.h_y)
        )
        weights = (a[:, None] * b).reshape(len(sums), -1)
        sums += weights @ (c[:, :, None] * d[:, None]).reshape(len(c), -1)
        totals += weights.sum(1, keepdims=True)
    return (sums / totals).reshape(*map(len, points), -1)
