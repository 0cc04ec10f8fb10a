"""The cells that speak for an answer, and sets of cells in words."""

import numpy as np

from npe2storm.arrays import Bools, thinned
from npe2storm.pctl.syntax import Expectation, Operator, Probability, hopes_for_more, is_query
from npe2storm.report.question import count, unit_of
from npe2storm.results.result import Answer, Result
from npe2storm.space.axis import ValueAxis

VERDICTS = ("holds", "fails", "undecided")
SEEDS, MOST_BOXES = 8, 2  # in describing a set of cells
Box = tuple[slice, ...]


def holds_initially(result: Result, answer: Answer) -> bool | None:
    """Whether the property is shown to hold from every start; None for a query."""
    if is_query(result.problem.properties[answer.name].formula):
        return None
    if answer.start:
        return answer.start.verdict == "holds"
    counts = verdict_counts(result, answer)
    return counts is not None and counts["holds"] == len(result.space.initial)


def verdict_counts(result: Result, answer: Answer) -> dict[str, int] | None:
    if answer.verdict is None:
        return None
    initial = answer.verdict.ravel()[result.space.initial]
    return {verdict: int(np.sum(initial == verdict)) for verdict in VERDICTS}


def extreme_cells(result: Result, answer: Answer) -> tuple[int, int]:
    """The worst and the best initial cell. The best is one with data, and not settled at once."""
    initial = result.space.initial
    lower, upper = answer.lower.ravel()[initial], answer.upper.ravel()[initial]
    is_cost = wants_small(result, answer)
    assured, hoped = (-upper, -lower) if is_cost else (lower, upper)
    is_open = assured < (-answer.range[0] if is_cost else answer.range[1])
    order = np.lexsort((hoped, assured))
    unsettled = order[is_open[order] & answer.known.ravel()[initial[order]]]
    return int(initial[order[0]]), int(initial[unsettled[-1] if len(unsettled) else order[-1]])


def featured_cell(result: Result, answer: Answer) -> int:
    """The one to show first: the worst start of an initial set, and without one the best."""
    return extreme_cells(result, answer)[result.problem.initial is None]


def decided(result: Result, answer: Answer) -> Bools:
    """The cells whose probability is 0 or 1 whatever the action, like those of a goal."""
    formula = result.problem.properties[answer.name].formula
    at_once = isinstance(formula, Probability) and formula.path.first == 0
    return at_once & (answer.lower == answer.upper) & np.isin(answer.lower, (0, 1))


def wants_small(result: Result, answer: Answer) -> bool:
    formula = result.problem.properties[answer.name].formula
    return isinstance(formula, Operator) and not hopes_for_more(formula)


def is_chance(result: Result, answer: Answer) -> bool:
    return not isinstance(result.problem.properties[answer.name].formula, Expectation)


def cell_text(result: Result, cell: int) -> str:
    index = np.unravel_index(cell, result.space.grid.shape)
    return _box_text(result, tuple(slice(int(i), int(i) + 1) for i in index))


def cells_text(result: Result, chosen: Bools) -> str:
    """A few large boxes that lie wholly among the `chosen`, and how many cells those leave out."""
    left, texts = chosen.copy(), list[str]()
    while left.any() and len(texts) < MOST_BOXES:
        seeds = (cells := np.flatnonzero(left))[thinned(len(cells), SEEDS)]
        box = max((_grown(chosen, seed) for seed in seeds), key=lambda box: left[box].sum())
        left[box] = False
        texts.append(_box_text(result, box))
    return "; or ".join(texts) + f"; and {count(left.sum(), 'more cell')}" * bool(left.any())


def _grown(chosen: Bools, seed: int) -> Box:
    """Each side in turn moves out by a stride, which doubles until it fails and then halves."""
    ends = [[int(i), int(i) + 1] for i in np.unravel_index(seed, chosen.shape)]
    strides = {(axis, side): 1 for axis in range(chosen.ndim) for side in (0, 1)}
    while any(strides.values()):
        for (axis, side), stride in strides.items():
            edge = ends[axis][side]
            moved = edge + stride if side else edge - stride
            slab = [slice(*pair) for pair in ends]
            slab[axis] = slice(min(edge, moved), max(edge, moved))
            fits = 0 <= moved <= chosen.shape[axis] and chosen[tuple(slab)].all()
            ends[axis][side], strides[axis, side] = (moved, 2 * stride) if fits else (edge, stride // 2)
    return tuple(slice(*pair) for pair in ends)


def _box_text(result: Result, box: Box) -> str:
    sides = []
    for axis, span in zip(result.space.grid.axes, box):
        least, greatest = axis.slot_ends[0][span.start + 1], axis.slot_ends[1][span.stop]
        if span.stop - span.start == axis.cells:
            continue
        if isinstance(axis, ValueAxis) and axis.labels:
            text = " or ".join(axis.labels[span])
        elif least == greatest:
            text = f"{least:.6g}"
        elif isinstance(axis, ValueAxis):
            text = f"{least:.6g} to {greatest:.6g}"
        else:
            text = f"{axis.lines[span.start]:.6g} to {axis.lines[span.stop]:.6g}"
        sides.append(f"{axis.name} {text} {unit_of(result.problem, axis.name)}".rstrip())
    return ", ".join(sides) or "anywhere"
