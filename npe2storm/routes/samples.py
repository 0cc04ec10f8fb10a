"""The samples that a problem is answered from: its own, or those that were taken for another."""

import json
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, finite_rows
from npe2storm.data.budget import Budget
from npe2storm.data.closed_loop import under
from npe2storm.data.transitions import Actions, Disturbance, Transitions
from npe2storm.errors import InputError, suggest
from npe2storm.problem import Problem, load_transitions
from npe2storm.problem.definition import located
from npe2storm.space.axis import Axis, ValueAxis
from npe2storm.space.grid import Grid

if TYPE_CHECKING:
    from npe2storm.laws.learned.system_law import Law

LawSource: TypeAlias = "Law | Path | str | None"


class Samples:
    """What a problem is answered from: `data`, which start within its ranges and under its actions. If they
    come from a law that was fitted before, `rows` says which of its samples they are."""

    def __init__(
        self, domain: Grid, data: Transitions, law: "Law | None" = None, rows: Bools | None = None
    ) -> None:
        self.domain, self.data, self.given, self._rows = domain, data, law, rows

    def with_data(self, data: Transitions) -> "Samples":
        """The same samples under other actions, with the law that they have now."""
        rows = self._rows if self.given else np.ones(len(data), bool)
        return Samples(self.domain, data, self.given or self.law, rows)

    @cached_property
    def law(self) -> "Law":
        """As an interval model takes it."""
        from npe2storm.laws.learned.system_law import fit_system

        return self.given.suited(False) if self.given else fit_system(self.domain, self.data, for_runs=False)

    @property
    def faults(self) -> list[str]:
        return self.law.faults(self.data, self._rows if self.given else None)

    @property
    def residuals(self) -> Floats:
        return self.law.residuals[self._rows] if self.given else self.law.residuals


Source = Samples | Budget  # recorded, or still to be drawn


def gather(
    problem: Problem, executor: Executor | None, data: Transitions | None = None, law: LawSource = None
) -> Samples:
    """The problem's own samples, unless others are given, or a law that brings its own."""
    if data is not None and law is not None:
        raise InputError("a law brings its own samples; give either law or data")
    if law is not None:
        from npe2storm.laws.learned.system_law import Law, load_law

        law = law if isinstance(law, Law) else load_law(law)
        data = replace(law.data, variables=law.domain)
        is_guessed_alike = problem.guesses in ((), data.guesses)
        if not (is_guessed_alike and all(map(_is_fitted_alike, problem.domain.axes, law.domain.axes))):
            law = None  # its samples serve, and are fitted anew
    if data is None:
        return Samples(problem.domain, load_transitions(problem, executor))
    with located(problem.source, "state"):
        _require_same_variables(problem, data)
    with located(problem.source, "data"):
        _require_same_reading(problem, data)
        actions = (
            problem.controller.actions if problem.controller and len(data.actions) > 1 else problem.actions
        )
        actions = actions or replace(data.actions, disturbances=problem.disturbances)
        data, rows = _for_problem(
            replace(data, guesses=problem.guesses or data.guesses), problem.domain, actions
        )
    problem.check_properties(len(data.actions) > 1, is_log=data.stretch is not None)
    return Samples(problem.domain, data, law, rows)


def composed(problem: Problem, samples: Samples) -> tuple[Problem, Samples]:
    """With the starts that recorded episodes had, and under a controller that did not make them. Any other
    problem stays as it is."""
    data, controller = samples.data, problem.controller
    problem = _with_recorded_starts(problem, data)
    if not (controller and problem.is_closed) or data.actions.names != controller.actions.names:
        return problem, samples
    if data.actions.pooled and problem.estimator.method != "adaptive":
        raise InputError(
            f"{problem.source}: controller: only the default method can tell what its inputs would do"
        )
    if data.stretch is not None and (faults := samples.faults):
        raise InputError(
            f"{problem.source}: controller: a log that is not Markov cannot tell what it would do. "
            + faults[0]
        )
    closed = under(controller, data)
    own = samples.with_data(closed) if data.actions.pooled else Samples(problem.domain, closed)
    return replace(problem, actions=closed.actions), own


def first_rows(problem: Problem, data: Transitions) -> Ints:
    """Of each episode in the history, the first at which the state's lags are known."""
    history = data.history
    if history is None or history.begins is None or len(history.begins) < 2:
        raise InputError(
            f'{problem.source}: initial: "episodes" takes several recorded runs, and the data hold '
            "only one; name the column that tells them apart as episode in [data]"
        )
    lag = max((recall.lag for recall in data.recalls), default=0) * history.every
    return np.minimum(history.begins + lag, np.r_[history.begins[1:], len(history)] - 1)


def _with_recorded_starts(problem: Problem, data: Transitions) -> Problem:
    if not problem.starts_as_recorded:
        return problem
    rows = first_rows(problem, data)
    assert data.history
    starts = data.history.state[rows]
    if not (is_read := finite_rows(starts)).all():
        raise InputError(
            f"{problem.source}: initial: {np.sum(~is_read):,} of the {len(starts):,} episodes lack a "
            "reading in their first row, so their start is not known; fill those in, or drop such rows"
        )
    return problem.starting_at(starts)


def _is_fitted_alike(ours: Axis, theirs: Axis) -> bool:
    """An edge that wraps or clips is a part of a fit, and so are listed values."""
    if isinstance(ours, ValueAxis) or isinstance(theirs, ValueAxis):
        return type(ours) is type(theirs) and np.array_equal(ours.lines, theirs.lines)
    return ours.edge == theirs.edge


def _require_same_variables(problem: Problem, data: Transitions) -> None:
    taken = data.variables or problem.domain
    if data.x.shape[1] != len(problem.names) and data.variables is None:
        raise InputError(f"the samples have {data.x.shape[1]} state variables, not {len(problem.names)}")
    if problem.names != taken.names:
        raise InputError(f"the samples are of {', '.join(taken.names)}; list those variables, in that order")
    for ours, theirs, x, y in zip(problem.domain.axes, taken.axes, data.x.T, data.y.T):
        # What such an edge did to a sample cannot be undone.
        if not (theirs.leaves or (ours.edge, ours.lo, ours.hi) == (theirs.edge, theirs.lo, theirs.hi)):
            had = f'on [{theirs.lo:g}, {theirs.hi:g}] with edge = "{theirs.edge}"'
        elif ours.labels != theirs.labels:
            names = json.dumps(theirs.labels, ensure_ascii=False)
            had = f"with values = {names}, in that order" if theirs.labels else "with numbers as values"
        elif len(strays := np.r_[x[ours.unlisted(x)], y[ours.unlisted(y)]]):
            had = f"with values that are not listed, such as {strays[0]:g}"
        else:
            continue
        raise InputError(f"the samples have {ours.name} {had}; give it so, or take the samples anew")
    for name, own, other in zip(problem.names, problem.log.recalls if problem.log else (), data.recalls):
        for key in ("clock", "lag", "memory", "column"):
            if getattr(own, key) != getattr(other, key):
                raise InputError(
                    f"the samples have {name} with {_setting(key, getattr(other, key) or None)}; "
                    "give it so, or read the log anew"
                )


def _require_same_reading(problem: Problem, data: Transitions) -> None:
    """A problem without recorded data of its own takes the samples as they were read."""
    if problem.log is None:
        return
    if problem.log.every != (every := data.history.every if data.history else 1):
        raise InputError(f"the samples were taken with every = {every}; give it so, or read the log anew")
    ours, theirs = dict(problem.reading), dict(data.reading or ())
    for key in sorted(ours | theirs) if data.reading is not None else ():
        if ours.get(key) != theirs.get(key):
            was = _setting(key, json.loads(theirs.get(key, "null")))
            raise InputError(f"the samples were read with {was}; give it so, or read the log anew")


def _setting(key: str, value: object) -> str:
    return f"no {key}" if value is None else f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _for_problem(data: Transitions, domain: Grid, actions: Actions) -> tuple[Transitions, Bools]:
    """Samples may have been taken on other ranges, and under other actions."""
    _require_same_disturbances(actions, data.actions)
    same_actions = actions.names == data.actions.names and np.array_equal(actions.inputs, data.actions.inputs)
    was_spread_over_them = all(map(_lies_within, actions.disturbances, data.actions.disturbances))
    kept = domain.cell_of(data.x) >= 0
    left_out = int(np.sum(~kept))
    if not same_actions:
        data = _under(actions, data)
        kept &= actions.pooled | (data.action >= 0)
    if not (kept.any() or not len(data)):
        raise InputError("none of the samples starts within the state ranges; draw new ones")
    box, data = data.drawn_from, replace(data, actions=actions)
    if box is not None:  # what lies within a smaller box is still spread evenly over it
        within = same_actions and (box[0] <= domain.lo).all() and (domain.hi <= box[1]).all()
        within = within and was_spread_over_them
        box = np.array([domain.lo, domain.hi]) if within else None
    data = data if kept.all() else data.only(kept)
    if not all(axis.leaves for axis in domain.axes):
        data = replace(data, y=domain.fold(data.y))
    if data.lost:
        lost = data.lost if same_actions else _under(actions, data.lost)
        data = replace(data, lost=replace(lost, actions=actions).only(domain.cell_of(lost.x) >= 0) or None)
    outside = data.started_outside + left_out
    return replace(data, drawn_from=box, started_outside=outside, variables=domain), kept


def _require_same_disturbances(asked: Actions, taken: Actions) -> None:
    names = [each.name for each in taken.disturbances]
    if [each.name for each in asked.disturbances] != names:
        given = f"[disturbances] {', '.join(names)}" if names else "no [disturbances]"
        raise InputError(f"the samples were taken under {given}; give the problem the same")


def _lies_within(asked: Disturbance, drawn: Disturbance) -> bool:
    if drawn.values:
        return bool(asked.values) and set(asked.values) <= set(drawn.values)
    return drawn.lo <= asked.lo and asked.hi <= drawn.hi


def _under(actions: Actions, data: Transitions) -> Transitions:
    taken = data.actions
    if actions.pooled != taken.pooled or (actions.pooled and actions.input_names != taken.input_names):
        given = f"[inputs] {', '.join(taken.input_names)}" if taken.pooled else "named actions"
        raise InputError(f"the samples were taken under {given}; give the problem the same")
    if data.u is not None:
        return replace(data, actions=actions, action=actions.index_of(data.u))
    index = np.full(len(taken), -1, np.int32)
    for number, (name, inputs) in enumerate(zip(actions.names, actions.inputs)):
        if name not in taken.names:
            raise InputError(f"there are no samples of the action {name!r}; {suggest(name, taken.names)}")
        if taken.input_names and not np.array_equal(inputs, taken.inputs[taken.names.index(name)]):
            raise InputError(f"the samples of {name!r} were taken with another input; draw new ones")
        index[taken.names.index(name)] = number
    return replace(data, actions=actions, action=index[data.action])
