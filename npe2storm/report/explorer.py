"""What the page's script shows: every cell's numbers, rounded here as the terminal rounds them."""

from typing import Any

import numpy as np

from npe2storm.arrays import Floats, Ints, chunks
from npe2storm.data.transitions import Actions
from npe2storm.pctl.syntax import labels_of
from npe2storm.report.cells import VERDICTS, decided, featured_cell, is_chance, wants_small
from npe2storm.report.finding import checker, question_of
from npe2storm.report.packing import Column
from npe2storm.report.question import MOST_BOXES, progress_texts, unit_of
from npe2storm.report.rounding import interval, nearest, outwards, rounded
from npe2storm.report.trust import claim_guarantee, guarantee_text
from npe2storm.results.progress import ENDS
from npe2storm.results.result import Answer, Result
from npe2storm.space.axis import Axis, ValueAxis
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Boxes, Region

MOST_CELLS = 2_000_000  # over all properties; a browser on a phone still holds them
MOST_CHOICES = 30_000_000  # cells times steps, over all policies
MOST_WITH_RUNS = 12  # properties
HISTOGRAM_BINS = 40


def explored(result: Result) -> list[Answer]:
    """The first answers, as many as a page can hold."""
    return list(result.answers.values())[: MOST_CELLS // result.space.n_cells]


def explorer_document(result: Result) -> dict[str, Any]:
    """Without a lattice there is one cell, so the script draws only the runs and the samples' spread."""
    problem, space, answers = result.problem, result.space, explored(result)
    most_choices = MOST_CHOICES // max(1, sum(answer.policy is not None for answer in answers))
    runs = {answer.name: _runs(result, answer) for answer in answers[:MOST_WITH_RUNS]}
    cells = slice(space.n_cells)
    labels = [*space.regions, *["start"] * (problem.initial is not None)]
    return {
        "axes": [_axis(axis, unit_of(problem, axis.name)) for axis in space.ranges.axes],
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
        "actions": _actions(result, result.data.actions),
        "plant": _actions(result, _plant(result)),
        "samples": Column(samples_per_cell(result)) if len(result.data) and result.on_lattice else None,
        "histograms": None if result.on_lattice else _histograms(result),
        "tried": Column(result.supported.sum(-1)),
        "hasHoles": not result.supported.all(),
        "hasDisturbances": bool(result.data.actions.disturbances),
        "checker": checker(result),
        "answers": [
            _answer(result, answer, most_choices) | {"runs": runs.get(answer.name, [])} for answer in answers
        ],
    }


def samples_per_cell(result: Result) -> Ints:
    grid, x = result.space.grid, result.data.x
    counts = np.zeros(grid.n_cells, int)
    for rows in chunks(len(x), 1_000_000):
        counts += np.bincount(grid.cell_of(x[rows]), minlength=grid.n_cells)
    return counts.reshape(grid.shape)


def _histograms(result: Result) -> list[dict[str, Any]]:
    found = []
    for axis, column in zip(result.space.ranges.axes, result.data.x.T):
        lines = axis.divided(HISTOGRAM_BINS).lines
        found.append({"lines": lines, "counts": np.histogram(column, lines)[0]})
    return found


def _runs(result: Result, answer: Answer) -> list[dict[str, Any]]:
    """The examples, the real runs that broke the property, and those of the user's controller."""
    found, actions, controller = [], _plant(result), result.problem.controller
    for own in filter(None, (answer, answer.theirs)):
        real = own.start.plain_runs.examples if own.start and own.start.plain_runs else ()
        examples = result.example_runs(own) if real or own is answer else ()
        failing = [
            run
            for run in (own.start.failures if own.start else ())
            if not any(np.array_equal(run.states, other.states) for other in real)
        ]
        for run, is_real in [*((run, bool(real)) for run in examples), *((run, True) for run in failing)]:
            taken = run.actions if run.actions.ndim == 2 else np.c_[run.actions, actions.inputs[run.actions]]
            # A closed loop's own law has one action, which is none of the plant's.
            is_told = run.actions.ndim == 2 or own.has_policy or (is_real and not controller)
            is_told &= len(actions) > 1 or bool(actions.input_names)
            found.append(
                {
                    "states": _or_null(run.states.T),
                    "taken": _or_null(taken.T) if is_told else None,  # the action's index, and each input
                    "outcome": run.outcome,
                    "real": is_real,
                    "theirs": own is not answer,
                    "picked": any(run is other for other in failing),
                }
            )
    return found


def _or_null(values: Floats) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _plant(result: Result) -> Actions:
    """Under a controller alone, the data have only one action."""
    controller, actions = result.problem.controller, result.data.actions
    return controller.actions if controller and len(actions) == 1 else actions


def _actions(result: Result, actions: Actions) -> dict[str, Any]:
    inputs = [
        {"name": name, "unit": unit_of(result.problem, name), "values": values}
        for name, values in zip(actions.input_names, actions.inputs.T)
    ]
    return {"names": actions.names, "inputs": inputs}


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


def _answer(result: Result, answer: Answer, most_choices: int) -> dict[str, Any]:
    formula, chance = result.problem.properties[answer.name].formula, is_chance(result, answer)
    threshold, initial = getattr(formula, "threshold", None), result.problem.initial
    lower, upper = outwards(answer.lower, answer.upper, chance)
    unknown = ~answer.known & (answer.lower < answer.upper)
    shown = ~unknown if not unknown.all() else unknown
    document = {
        "name": answer.name,
        "question": question_of(result, answer),
        "guarantee": guarantee_text(answer.guarantee),
        "quantity": "probability" if chance else "expected value",
        "range": (0, 1) if chance else _finite_span(lower[shown], upper[shown], answer.estimate),
        "threshold": threshold and threshold.value,
        "assured": "upper" if wants_small(result, answer) else "lower",
        "firstCell": featured_cell(result, answer),
        "firstPoint": initial[0] if initial and np.array_equal(*initial) else None,
        "hasPolicy": answer.has_policy,
        "onlyAction": answer.learned and answer.learned.policy.only_action,
        "labels": sorted(labels_of(formula)),
        # Those whose ranges may be at stake. A reduced model has shown that the others keep clear of theirs.
        "atStake": (result.reduced or result).problem.names,
        "lower": Column(lower),
        "upper": Column(upper),
        "estimate": Column(nearest(answer.estimate, chance)),
        "unknown": Column(unknown),
        "decided": Column(decided(result, answer)),
    }
    if answer.imdp_lower is not None and answer.imdp_upper is not None:
        document["model"] = _bounds(answer.imdp_lower, answer.imdp_upper, chance)
        document["usesModel"] = answer.guarantee.kind != "observed"
    if answer.verdict is not None:
        document["verdict"] = Column(np.select([answer.verdict == word for word in VERDICTS], range(3)))
    if answer.policy is not None and len(answer.policy):
        document["policy"] = _policy(result, answer, most_choices)
    if start := answer.own_start:
        document["start"] = {
            "box": start.box,
            "everywhere": start.scope == "every point",
            "bounds": interval(start.lower, start.upper, chance),
            "guarantee": claim_guarantee(start),
            "verdict": start.verdict,
            "estimate": rounded(start.estimate, chance),
        }
    if theirs := answer.theirs:
        own = theirs.own_start
        on_cells = (
            result.on_lattice and theirs.known.any() and _is_same_grid(theirs.space.grid, answer.space.grid)
        )
        document["theirs"] = {
            "start": own and interval(own.lower, own.upper, chance),
            "bounds": _bounds(theirs.lower, theirs.upper, chance) if on_cells else None,
        }
    return document


def _is_same_grid(one: Grid, other: Grid) -> bool:
    return all(np.array_equal(a.borders, b.borders) for a, b in zip(one.axes, other.axes))


def _finite_span(*values: Floats) -> tuple[float, float]:
    finite = np.concatenate([each[np.isfinite(each)] for each in values])
    return float(finite.min()), float(finite.max())


def _policy(result: Result, answer: Answer, most_choices: int) -> dict[str, Any]:
    """Its rows are steps, or the formula's progress. Each is much like the one before."""
    assert answer.policy is not None
    cells, progress, shield = answer.lower.size, answer.progress, answer.shield
    per_row = cells * (1 + bool(progress) + (shield.allowed.shape[-1] // 8 + 1 if shield else 0))
    per_row += landing.grid.n_cells if (landing := answer.landing_policy) else 0
    rows = min(len(answer.policy), max(most_choices // per_row, 1))
    document: dict[str, Any] = {
        "rows": rows,
        "allRows": len(answer.policy),
        "endless": answer.horizon is None,
        "action": Column(answer.policy[:rows], cells),
    }
    if landing:
        document["landing"] = {
            "axes": [_axis(axis, "") for axis in landing.grid.axes],
            "action": Column(landing.table[:rows], landing.grid.n_cells),
            "start": landing.start,
        }
    if progress:
        document["progress"] = {
            "names": progress_texts(progress.names, result.data),
            "ended": [name in ENDS for name in progress.names],
            "after": Column(progress.after[:rows, :cells]),
        }
    if shield:
        allowed = np.packbits(shield.allowed[:rows], -1)
        document["allowed"] = Column(allowed, allowed[0].size)
        document["cost"] = shield.cost and {"name": shield.prefer, "bounds": _bounds(*shield.cost, False)}
        document["rule"] = shield.rule and {
            "action": Column(shield.rule.policy),
            "bounds": _bounds(shield.rule.lower, shield.rule.upper, True),
        }
    return document


def _bounds(lower: Floats, upper: Floats, chance: bool) -> list[Column]:
    return list(map(Column, outwards(lower, upper, chance)))
