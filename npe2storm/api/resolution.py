"""The cells of a lattice, where a problem does not give them."""

from math import prod

from npe2storm.data.transitions import Transitions
from npe2storm.problem import Problem

CELLS = {1: 100, 2: 1600}  # in all, by the number of variables; else the next
MOST_CELLS = 4096


def default_cells(problem: Problem, data: Transitions) -> tuple[int, ...]:
    """A count for each variable. Those that the problem gives are kept."""
    given = [variable.cells or len(variable.values or ()) for variable in problem.keys.state.values()]
    left = CELLS.get(len(given), MOST_CELLS) / prod(filter(None, given))
    each = min(max(round(left ** (1 / max(given.count(0), 1))), 2), CELLS[1])
    return tuple(count or each for count in given)
