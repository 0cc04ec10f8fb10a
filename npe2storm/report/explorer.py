"""What the page's script shows: every cell's numbers, rounded here as the terminal rounds them."""

from typing import Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.transitions import Actions
from npe2storm.laws.calibration import LEVELS
from npe2storm.pctl.syntax import labels_of
from npe2storm.report.cells import featured_cell, is_chance
from npe2storm.report.extent import extent_of
from npe2storm.report.figures import (
    REGION_COLOURS,
    Layer,
    Maps,
    on_the_same_cells,
    outlines,
    residuals,
)
from npe2storm.report.finding import checker, question_of
from npe2storm.report.packing import Column
from npe2storm.report.question import MOST_BOXES, unit_of
from npe2storm.report.rounding import interval, nearest, outwards, rounded
from npe2storm.report.trust import claim_guarantee, guarantee_text
from npe2storm.results.progress import ENDS
from npe2storm.results.result import Answer, Result
from npe2storm.space.axis import Axis, ValueAxis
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
    layers = extent_of(result).data_layers()
    return {
        "axes": [_axis(axis, unit_of(problem, axis.name)) for axis in space.ranges.axes],
        "regions": [
            vars(each) | {"share": Column(each.share), "sides": _sides(space.regions.get(each.name))}
            for each in outlines(result)
        ],
        "actions": _actions(result, result.data.actions),
        "plant": _actions(result, _plant(result)),
        "layers": {key: _layer(layer) for key, layer in layers.items()},
        "histograms": None if layers else _histograms(result),
        "tried": Column(result.supported.sum(-1)),
        "hasHoles": not result.supported.all(),
        "hasDisturbances": bool(result.data.actions.disturbances),
        "checker": checker(result),
        "answers": [
            _answer(result, answer, most_choices) | {"runs": runs.get(answer.name, [])} for answer in answers
        ],
    }


def fit_document(result: Result) -> dict[str, Any]:
    def short(x: Floats, residual: Floats) -> tuple[list[float], Floats]:
        return [float(f"{value:.6g}") for value in x], nearest(residual, is_chance=False)

    found = result.calibration
    return {
        "residuals": [
            vars(each) | {"usual": short(*each.usual), "far": short(*each.far)} for each in residuals(result)
        ],
        "calibration": found
        and {"levels": LEVELS, "names": found.names, "held": found.held.round(3), "colours": REGION_COLOURS},
    }


def _layer(layer: Layer) -> dict[str, Any]:
    return vars(layer) | {
        "values": Column(layer.values, layer.values[0].size if layer.by_row else 1),
        "grey": None if layer.grey is None else Column(layer.grey),
        "lookup": layer.lookup and list(layer.lookup),
    }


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
            taken = run.taken(actions.inputs)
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
    initial, rows = result.problem.initial, _rows(answer, most_choices)
    maps = Maps(result, answer, rows)
    document = {
        "name": answer.name,
        "question": question_of(result, answer),
        "guarantee": guarantee_text(answer.guarantee),
        "quantity": maps.quantity,
        "range": maps.range,
        "threshold": maps.threshold,
        "assured": maps.assured,
        "layers": {key: _layer(layer) for key, layer in maps.layers.items()},
        "firstLayers": maps.first,
        "firstCell": featured_cell(result, answer),
        "firstPoint": initial[0] if initial and np.array_equal(*initial) else None,
        "hasPolicy": answer.has_policy,
        "onlyAction": answer.learned and answer.learned.policy.only_action,
        "labels": sorted(labels_of(formula)),
        # Those whose ranges may be at stake. A reduced model has shown that the others keep clear of theirs.
        "atStake": (result.reduced or result).problem.names,
        **{key: Column(getattr(maps, key)) for key in ("lower", "upper", "estimate", "unknown", "decided")},
    }
    if answer.imdp_lower is not None and answer.imdp_upper is not None:
        document["model"] = _bounds(answer.imdp_lower, answer.imdp_upper, chance)
        document["usesModel"] = answer.guarantee.kind != "observed"
    if rows:
        document["policy"] = _policy(maps, rows)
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
        own, on_cells = theirs.own_start, on_the_same_cells(answer)
        document["theirs"] = {
            "start": own and interval(own.lower, own.upper, chance),
            "bounds": _bounds(theirs.lower, theirs.upper, chance) if on_cells else None,
        }
    return document


def _rows(answer: Answer, most_choices: int) -> int:
    """Of its policy, that the page has room for. They are steps, or the formula's progress."""
    shield, landing = answer.shield, answer.landing_policy
    per_row = answer.lower.size * (
        1 + bool(answer.progress) + (shield.allowed.shape[-1] // 8 + 2 if shield else 0)
    )
    per_row += landing.grid.n_cells if landing else answer.lower.size
    return 0 if answer.policy is None else min(len(answer.policy), max(most_choices // per_row, 1))


def _policy(maps: Maps, rows: int) -> dict[str, Any]:
    """Each row is much like the one before."""
    answer = maps.answer
    assert answer.policy is not None
    cells = answer.lower.size
    progress = answer.progress
    shield = answer.shield
    landing = answer.landing_policy
    document: dict[str, Any] = {
        "rows": rows,
        "allRows": len(answer.policy),
        "rowNames": maps.row_names,
        "action": Column(answer.policy[: 1 if landing else rows], cells),
    }
    if landing:
        document["landing"] = {
            "axes": [_axis(axis, "") for axis in landing.grid.axes],
            "action": Column(landing.table[:rows], landing.grid.n_cells),
            "start": landing.start,
        }
    if progress:
        document["progress"] = {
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
