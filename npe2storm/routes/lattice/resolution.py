"""The cells of a lattice, where a problem does not give them."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.problem import Problem

if TYPE_CHECKING:
    from npe2storm.laws.learned.system_law import Law

CELLS = {1: 100, 2: 1600}  # in all, by the number of variables; else the next
USUAL_CELLS = 4096
MOST_CELLS, MOST_REFINEMENTS = 70_000, 2  # the effort spent on a threshold
# Grains across a range count within these. With fewer, regions and policies still need cells; with more, no
# budget could follow the noise.
GRAINS = 4, 100
ROUND = np.array([2, 4, 5, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100, 160, 200])  # so lines read well

Cells = tuple[int, ...]


def default_cells(problem: Problem, law: "Law | None") -> Cells:
    """A count for each variable. Those that the problem gives are kept, and the others share the rest by how
    fine the noise is against their range."""
    given, shares = problem.given_cells, np.ones(len(problem.names))
    if law and law.parts:
        grains = [np.minimum(part.law.noise.grain, part.law.source_grain) for part in law.parts]
        ends = np.array([problem.lo, problem.hi])
        ends = law.logarithms(ends) if law.logarithms else ends
        shares = (np.ptp(ends, axis=0) / np.min(grains, axis=0)).clip(*GRAINS)
    is_free = np.equal(given, 0)
    left = CELLS.get(len(given), USUAL_CELLS) / prod(filter(None, given))
    wanted = shares * (left / shares[is_free].prod()) ** (1 / max(is_free.sum(), 1))
    nearest = ROUND[np.abs(np.log(ROUND / wanted[:, None])).argmin(1)]
    return tuple(np.where(is_free, nearest, given).tolist())


def refinements(problem: Problem, cells: Cells) -> Iterator[Cells]:
    """Each divides the cells of the last, on the axes that are ours to choose."""
    free = [not count for count in problem.given_cells]
    for _ in range(MOST_REFINEMENTS * any(free)):
        cells = tuple(count * (4 if sum(free) == 1 else 2) ** is_free for count, is_free in zip(cells, free))
        if prod(cells) <= MOST_CELLS:
            yield cells
