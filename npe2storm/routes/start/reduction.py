"""A problem in the few variables that matter, with what the others do to them as disturbances.

A variable matters if a property reads it, or if it may leave its range. The others are shown to stay within
a box, and each step of the reduced model may go to `unknown` with the chance that they do not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.data.equations import read_by
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.names import fresh_name
from npe2storm.pctl.syntax import has_totals, labels_of
from npe2storm.problem import Problem, make_problem
from npe2storm.routes.lattice.error_budget import longest_horizon
from npe2storm.space.axis import ROUNDING, Axis, ValueAxis
from npe2storm.space.expression import Expression
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.initial import initial_box
from npe2storm.space.regions import Boxes
from npe2storm.space.rewards import StepReward

if TYPE_CHECKING:
    from npe2storm.solvers.forward.pools import Pools
    from npe2storm.solvers.forward.tube import Prober, Tube

MOST_KEPT, MOST_DISTURBED = 3, 2  # variables; each disturbance multiplies the work by its levels
# In deviations of a variable's noise. An effect below this is the fit's own error, and needs no disturbance;
# and the others may change the noise itself by as much.
NEGLIGIBLE = 0.05


class NotReducible(Exception):
    """Its text completes "Nothing was exported, since"."""


@dataclass(frozen=True, eq=False)
class Reduction:
    problem: Problem
    data: Transitions
    leak: float
    sentence: str


def reduce(problem: Problem, law: "Pools") -> Reduction:
    from npe2storm.laws.learned.rates import may_depend
    from npe2storm.solvers.forward.tube import Prober

    if law.law.is_counted:
        raise NotReducible("the variables follow no trend")
    if problem.is_closed and law.data.actions.pooled:
        raise NotReducible("the controller may read any of the variables")
    regions, rewards = _needed(problem, law.data)
    prober, names = Prober(law, 1 - problem.estimator.confidence), np.array(problem.names)
    shapes = [*map(problem.regions.__getitem__, regions), *(each.expression for each in rewards.values())]
    kept = np.isin(np.arange(len(names)), [index for shape in shapes for index in _read_by(shape)])
    start, steps = initial_box(law.domain, problem.initial), longest_horizon(problem)
    while True:
        require_few(problem, kept)
        tube = prober.tube(start, kept, steps)
        if tube.escapes is None and kept.any():
            break
        filled = (tube.box[1] - tube.box[0]) / (problem.hi - problem.lo)
        kept[filled.argmax() if tube.escapes is None else tube.escapes] = True
    if not prober.is_covered(tube.box, kept):
        raise NotReducible(
            f"the data do not cover all that the variables besides {', '.join(names[kept])} may do"
        )

    # The model pools jumps over the other variables, in whose worst place a run may stay.
    for pool in law.pools:
        if may_depend(pool.z, pool.fit.noise.is_jump(pool.residuals * kept), np.flatnonzero(~kept)):
            raise NotReducible(f"the other variables may decide how often {' or '.join(names[kept])} jumps")
    data, disturbances = _with_disturbances(problem, prober, tube, kept)
    keys = problem.keys.as_given()
    if problem.is_closed:  # the samples are the closed loop's
        keys = {table: own for table, own in keys.items() if table not in ("inputs", "actions")}
    if problem.starts:
        keys["initial"] = dict(zip(problem.names, np.transpose(start).tolist()))
    reduced = make_problem(
        {table: keys[table] for table in ("inputs", "actions", "properties", "model") if table in keys}
        | {
            "state": {axis.name: _variable(axis) for axis in compress(problem.domain.axes, kept)},
            "initial": {name: side for name, side in keys.get("initial", {}).items() if name in names[kept]},
            "regions": {name: keys["regions"][name] for name in regions},
            "rewards": {name: keys["rewards"][name] for name in rewards},
            "disturbances": disturbances,
            "estimator": {"confidence": problem.estimator.confidence, "route": "lattice"},
            "data": {"table": {}},  # `data` takes its place
        },
        problem.folder,
        problem.source,
    )
    data = replace(data, actions=replace(data.actions, disturbances=reduced.disturbances))
    ranges = ", ".join(
        f"{name} {lo:.4g} to {hi:.4g}" for name, lo, hi in zip(names[~kept], *np.array(tube.box)[:, ~kept])
    )
    span = "" if tube.for_ever else f" for {steps} steps"
    sentence = (
        f"The exported model has only {', '.join(names[kept])}, and holds{span} from the initial set. The "
        f"other variables act as disturbances within {ranges}, which a step leaves with a chance of at most "
        f"{tube.leak:.2g}."
        if ranges
        else f"The exported model holds{span} from the initial set."
    )
    return Reduction(reduced, data, tube.leak, sentence)


def require_few(problem: Problem, matter: Bools) -> None:
    if len(names := list(compress(problem.names, matter))) > MOST_KEPT:
        raise NotReducible(
            f"more than {MOST_KEPT} variables matter, among them {', '.join(names[: MOST_KEPT + 1])}"
        )


def _needed(problem: Problem, data: Transitions) -> tuple[list[str], dict[str, StepReward]]:
    """The regions and the rewards that the properties read. Rewards may go by position, so it is all of them
    or none."""
    rewards = problem.rewards(data) if has_totals(*problem.formulas) else {}
    within = [item for reward in rewards.values() for item in reward.expression.program]
    labels = set().union(*map(labels_of, problem.formulas))
    return [name for name, region in problem.regions.items() if name in labels or region in within], rewards


def _read_by(shape: object) -> Iterator[int]:
    if isinstance(shape, Boxes):
        yield from np.flatnonzero((np.isfinite(shape.lo) | np.isfinite(shape.hi)).any(0)).tolist()
    elif isinstance(shape, Inequality):
        yield from _read_by(shape.expression)
    elif isinstance(shape, Expression):
        yield from read_by(shape)


def _with_disturbances(
    problem: Problem, prober: "Prober", tube: "Tube", kept: Bools
) -> tuple[Transitions, dict[str, Any]]:
    """Each sample keeps its own residual, but gets a new effect of the others, drawn over all their range."""
    data, names = prober.law.data, np.array(problem.names)[kept]
    domain = Grid(tuple(compress(problem.domain.axes, kept)))
    residuals = prober.law.residuals
    data = data.only(np.asarray(np.isfinite(residuals).all(1)))
    negligible = NEGLIGIBLE * np.nanstd(residuals[:, kept], axis=0) + ROUNDING * (domain.hi - domain.lo)
    effects = prober.effects(data, tube.box, kept)
    if (changes := np.quantile(np.ptp(effects, axis=1), 0.99, axis=0) > negligible).any():
        raise NotReducible(
            f"the other variables change the noise of {names[changes][0]}, and not only its trend"
        )
    least, greatest = prober.range_of_effects(tube.box, kept)
    is_disturbed = np.maximum(-least, greatest) > negligible
    is_whole = np.array([axis.values is not None for axis in compress(prober.domain.axes, kept)])
    if (is_disturbed & is_whole).any():
        raise NotReducible(
            f"the other variables act on {names[is_disturbed & is_whole][0]}, which moves in steps"
        )
    if is_disturbed.sum() > MOST_DISTURBED:
        raise NotReducible(f"the other variables act on all of {', '.join(names)}")
    w: Floats = prober.rng.uniform(least, greatest, (len(data), len(names)))
    y = domain.fold(data.y[:, kept] + (w - effects.mean(1)) * is_disturbed)
    box = None if data.drawn_from is None else data.drawn_from[:, kept]
    taken = [*problem.names, *data.actions.input_names]
    disturbances = {
        fresh_name(f"others_on_{name}", taken): {"range": [lo, hi]}
        for name, lo, hi in zip(*(each[is_disturbed].tolist() for each in (names, least, greatest)))
    }
    w = w[:, is_disturbed]
    return Transitions(
        data.x[:, kept], y, data.actions, data.action, data.u, drawn_from=box, w=w if w.size else None
    ), disturbances


def _variable(axis: Axis) -> dict[str, Any]:
    if isinstance(axis, ValueAxis):
        return {"values": axis.sides[0].tolist()}
    return {"range": [axis.lo, axis.hi], "edge": axis.edge}
