"""The abstraction that a problem asks for, with no more claimed for it than the data allow.

Each method's module is imported only when it is asked for, since some take a second to load.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npe2storm.abstraction.detours import hidden_rows
from npe2storm.abstraction.protocol import NO_GUARANTEE, Abstraction
from npe2storm.abstraction.staged.limits import require_room
from npe2storm.data.transitions import Transitions, refuse_lost
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import operators
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.problem.schema import ADDITIVE, KNOWN_LAW_METHODS, rules_of
from npe2storm.routes.lattice import error_budget
from npe2storm.routes.lattice.resolution import default_cells
from npe2storm.routes.samples import Samples
from npe2storm.solvers.paper.error_bounds import counted_samples_needed
from npe2storm.space.states import StateSpace

if TYPE_CHECKING:
    from npe2storm.laws.learned.system_law import Law

STAGED = ("adaptive", "model-based", ADDITIVE)
USING_LIPSCHITZ = ("paper", "point-mdp", "certified")


@dataclass(frozen=True, eq=False)
class _Job:
    problem: Problem
    space: StateSpace
    data: Transitions
    lipschitz: float | None
    law: "Law | None"
    leak: float


def require_memory(problem: Problem) -> None:
    """Refuses a grid that is too large before any sample is drawn, which may take long."""
    if problem.estimator.method in STAGED and problem.estimator.error is None:
        grid = problem.grid() if problem.cells else problem.domain
        with located(problem.source, "state"):
            require_room(grid, len(problem.actions) if problem.actions else 1, problem.keys.model.transitions)


def abstract(
    problem: Problem, samples: Samples, cells: tuple[int, ...] | None = None, leak: float = 0.0
) -> tuple[StateSpace, Abstraction]:
    method, error, data = problem.estimator.method, problem.estimator.error, samples.data
    wants_constant = error is not None or method in USING_LIPSCHITZ
    lipschitz = error_budget.lipschitz_bound(problem, data) if wants_constant else None
    if error is None:
        cells = (
            cells or problem.cells or default_cells(problem, samples.law if method == "adaptive" else None)
        )
    else:
        cells = error_budget.cells_for_error(problem, len(data.actions), lipschitz)
    space = problem.space(cells, data)
    if method in STAGED:
        with located(problem.source, "state"):  # a log's actions are known only now
            require_room(space.grid, len(data.actions), problem.keys.model.transitions)
    if method != "adaptive" and data.between is not None and hidden_rows(space, data, slice(None)).any():
        raise InputError(
            f"{problem.source}: data.every: the log enters or leaves a region between two steps, and method "
            f'"{method}" '
            "sees only the steps; remove every, or use the default method"
        )
    law = samples.law if method == "adaptive" else None
    abstraction = BUILDERS[method](_Job(problem, space.separated(), data, lipschitz, law, leak))
    if error is not None:
        abstraction.settings |= {"error": error, "cells": list(space.grid.shape), "lipschitz": lipschitz}
    if data.stretch is not None and (faults := samples.faults):
        abstraction.guarantee = NO_GUARANTEE
        abstraction.notes[:0] = faults
    elif method != "adaptive":  # that counts them both ways, and so do a flagged log's windows
        refuse_lost(data)
    return space, abstraction


def _adaptive(job: _Job) -> Abstraction:
    from npe2storm.laws.learned.system_law import require_a_fit
    from npe2storm.solvers.adaptive import AdaptiveAbstraction

    problem = job.problem
    assert job.law
    with located(problem.source, "data"):
        require_a_fit(job.law, job.data)
    start = problem.start
    return AdaptiveAbstraction(job.space, job.law, job.data, problem.estimator.confidence, start, job.leak)


def _paper(job: _Job) -> Abstraction:
    from npe2storm.solvers.paper.method import PaperAbstraction

    settings = job.problem.estimator
    with located(job.problem.source, "estimator"):
        method = PaperAbstraction(job.space, job.data, settings.kernel, *rules_of(settings.bandwidth))
    error_budget.report_closeness(job.problem, job.space, method, job.lipschitz, method.designs)
    return method


def _empirical(job: _Job) -> Abstraction:
    from npe2storm.solvers.empirical import EmpiricalAbstraction

    settings = job.problem.estimator
    method = EmpiricalAbstraction(job.space, job.data, settings.confidence, settings.margin)
    if settings.margin == "chebyshev" and (horizon := error_budget.longest_horizon(job.problem)):
        wanted = settings.error or error_budget.USUAL_ERROR
        needed = counted_samples_needed(wanted, job.space.grid, horizon, 1 - settings.confidence)
        method.settings["error_bound"] = {"samples_needed_per_cell": needed, "for_sampling_error": wanted}
    return method


def _certified(job: _Job) -> Abstraction:
    from npe2storm.solvers.certified.method import CertifiedAbstraction

    problem = job.problem
    if job.lipschitz is None:
        raise InputError(
            f'{problem.source}: assumptions.lipschitz: is missing; method = "certified" needs a bound on the '
            "slope of the transition density in the present state, as in lipschitz = 3.3"
        )
    untils = error_budget.operators_of(problem)
    try:
        return CertifiedAbstraction(
            job.space,
            job.data,
            job.lipschitz,
            problem.estimator.confidence,
            operators=max(1, len(untils)),
            nested=any(inner in untils for outer in untils for inner in operators(outer)[1:]),
            estimated=problem.assumptions.lipschitz is None,
        )
    except InputError as error:
        raise InputError(f"{problem.source}: {error}") from None


def _known(job: _Job) -> Abstraction:
    from npe2storm.routes.lattice.known_methods import known_law

    method = known_law(job.problem, job.space, job.data, job.problem.start)
    if job.problem.estimator.method == "point-mdp":
        error_budget.report_closeness(job.problem, job.space, method, job.lipschitz, [])
    return method


BUILDERS: dict[str, Callable[[_Job], Abstraction]] = {
    "adaptive": _adaptive,
    "paper": _paper,
    "empirical": _empirical,
    "certified": _certified,
    **dict.fromkeys((*KNOWN_LAW_METHODS, ADDITIVE), _known),
}
