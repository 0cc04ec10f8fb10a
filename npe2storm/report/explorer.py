"""What the page's script shows: every cell's numbers, rounded here as the terminal rounds them."""

from typing import Any

import numpy as np

from npe2storm.arrays import Ints, chunks
from npe2storm.pctl.syntax import Expectation
from npe2storm.report.packing import Column
from npe2storm.report.question import MOST_BOXES, question, unit_of
from npe2storm.report.rounding import nearest, outwards
from npe2storm.report.runs import can_draw_runs, draw_runs
from npe2storm.report.summary import _wants_small, decided, extreme_cells
from npe2storm.results.result import Answer, Result
from npe2storm.space.axis import Axis, ValueAxis
from npe2storm.space.regions import Boxes, Region

MOST_CELLS = 2_000_000  # over all properties; a browser on a phone still holds them
MOST_CHOICES = 30_000_000  # cells times steps, over all policies
MOST_WITH_RUNS = 12  # properties
VERDICTS = ("holds", "undecided", "fails")


def explored(result: Result) -> list[Answer]:
    """The first answers, as many as a page can hold."""
    return list(result.answers.values())[: MOST_CELLS // result.space.n_cells]


def explorer_document(result: Result) -> dict[str, Any]:
    problem, space, actions, answers = result.problem, result.space, result.data.actions, explored(result)
    most_rows = MOST_CHOICES // (space.n_cells * max(1, sum(a.policy is not None for a in answers)))
    cells = slice(space.n_cells)
    labels = [*space.regions, *["start"] * (problem.initial is not None)]
    return {
        "axes": [_axis(axis, unit_of(problem, axis.name)) for axis in space.grid.axes],
        "regions": [
            # 0: not in it, 1: partly, 2: wholly
            {
                "name": name,
                "share": Column(
                    space.labels[name][cells].astype(np.int8)
                    + (space.labels[name] | space.labels[space.maybe.get(name, name)])[cells]
                ),
                "sides": _sides(space.regions.get(name)),
            }
            for name in labels
        ],
        "actions": {
            "names": actions.names,
            "inputs": [
                {"name": name, "unit": unit_of(problem, name), "values": values}
                for name, values in zip(actions.input_names, actions.inputs.T)
            ],
        },
        "samples": Column(samples_per_cell(result)) if len(result.data) else None,
        "tried": Column(result.supported.sum(-1)),
        "hasHoles": not result.supported.all(),
        "checker": "Storm-checked" if _storm_agrees(result) else "Exported",
        "answers": [_answer(result, answer, most_rows) for answer in answers],
    }


def samples_per_cell(result: Result) -> Ints:
    grid, x = result.space.grid, result.data.x
    counts = np.zeros(grid.n_cells, int)
    for rows in chunks(len(x), 1_000_000):
        counts += np.bincount(grid.cell_of(x[rows]), minlength=grid.n_cells)
    return counts.reshape(grid.shape)


def _storm_agrees(result: Result) -> bool:
    return bool(result.cross_check.agree) and "storm" in result.cross_check.versions


def _sides(region: Region | None) -> list[list[float]]:
    """Per variable, the values at which a region of a few boxes begins or ends."""
    if not isinstance(region, Boxes) or len(region.lo) > MOST_BOXES:
        return []
    return [sorted(filter(np.isfinite, set(region.cuts(axis)))) for axis in range(region.lo.shape[1])]


def _axis(axis: Axis, unit: str) -> dict[str, Any]:
    least, greatest = (ends[1:-1] for ends in axis.slot_ends)
    single = np.flatnonzero(least == greatest)
    return {
        "name": axis.name,
        "unit": unit,
        "edge": axis.edge,
        "lines": axis.lines,
        "borders": None if axis.shifts is None else axis.borders,
        "only": dict(zip(single.tolist(), least[single])),  # of the cells that hold one value
        "listed": isinstance(axis, ValueAxis),
        "labels": axis.labels if isinstance(axis, ValueAxis) else (),
    }


def _answer(result: Result, answer: Answer, most_rows: int) -> dict[str, Any]:
    formula = result.problem.properties[answer.name].formula
    is_chance, threshold = not isinstance(formula, Expectation), getattr(formula, "threshold", None)
    lower, upper = outwards(answer.lower, answer.upper, is_chance)
    confidence = answer.guarantee.confidence
    document = {
        "name": answer.name,
        "question": question(formula, result.data),
        "guarantee": answer.guarantee.kind + (f", {100 * confidence:.10g}% confidence" if confidence else ""),
        "quantity": "probability" if is_chance else "expectation",
        "range": (0, 1) if is_chance else (lower.min(), upper.max()),
        "threshold": threshold and threshold.value,
        "assured": "upper" if _wants_small(result, answer) else "lower",
        "start": _first_state(result, answer),
        "lower": Column(lower),
        "upper": Column(upper),
        "estimate": Column(nearest(answer.estimate, is_chance)),
        "unknown": Column(~answer.known & (answer.lower < answer.upper)),
        "decided": Column(decided(result, answer)),
    }
    if answer.imdp_lower is not None and answer.imdp_upper is not None:
        document["model"] = list(map(Column, outwards(answer.imdp_lower, answer.imdp_upper, is_chance)))
    if answer.verdict is not None:
        document["verdict"] = Column(np.select([answer.verdict == word for word in VERDICTS], range(3)))
    if answer.policy is not None and len(answer.policy):
        document["policy"] = {
            "rows": len(answer.policy[:most_rows]),
            "allRows": len(answer.policy),
            "endless": answer.horizon is None,
            "action": Column(answer.policy[:most_rows], result.space.n_cells),
        }
    if answer in explored(result)[:MOST_WITH_RUNS] and can_draw_runs(result, answer):
        document["runs"] = [
            {"states": run.states.T, "actions": run.actions, "outcome": run.outcome}
            for run in draw_runs(result, answer)
        ]
    return document


def _first_state(result: Result, answer: Answer) -> dict[str, Any]:
    """The cell that the page opens on, and the initial point if there is one."""
    initial = result.problem.initial
    is_point = initial is not None and np.array_equal(*initial)
    return {
        "cell": extreme_cells(result, answer)[initial is None],
        "point": initial[0] if initial and is_point else None,
    }
