"""From a problem's settings to its grid, and to an abstraction by any method but the adaptive one."""

import logging
from math import prod
from typing import Any

from npe2storm.abstraction.closeness import (
    Closeness,
    cells_within,
    counted_samples_needed,
    grid_error,
    smallest_error,
)
from npe2storm.abstraction.grid import shape_text
from npe2storm.abstraction.method import Abstraction
from npe2storm.abstraction.states import StateSpace
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.estimation.bernstein import Design
from npe2storm.pctl.syntax import Probability, operands, subformulas
from npe2storm.problem import Problem
from npe2storm.problem.definition import located

log = logging.getLogger("npe2storm")

MOST_TRANSITIONS = 15_000_000  # in a run; Storm takes about 125 bytes for each
USUAL_ERROR = 0.1  # for which the samples needed are reported, unless [estimator] gives another
HOW_TO_BOUND = "give lipschitz in [assumptions], or density and third_derivative for Algorithm 1 to bound it"


def abstract(problem: Problem, data: Transitions) -> tuple[StateSpace, Abstraction]:
    """Each method's module is imported only when it is asked for."""
    estimator = problem.estimator
    wants_constant = estimator.error is not None or estimator.method in ("paper", "point-mdp", "certified")
    lipschitz = lipschitz_bound(problem, data) if wants_constant else None
    space = problem.space(None if estimator.error is None else _cells(problem, len(data.actions), lipschitz))
    method: Abstraction
    if estimator.method == "paper":
        from npe2storm.abstraction.paper import PaperAbstraction
        from npe2storm.lipschitz import rules_of

        with located(problem.source, "estimator"):
            method = paper = PaperAbstraction(space, data, estimator.kernel, *rules_of(estimator.bandwidth))
        _report_closeness(problem, space, method, lipschitz, paper.designs)
    elif estimator.method == "empirical":
        from npe2storm.abstraction.empirical import EmpiricalAbstraction

        method = EmpiricalAbstraction(space, data, estimator.confidence, estimator.margin)
        if estimator.margin == "chebyshev" and (horizon := _horizon(problem)):
            wanted = estimator.error or USUAL_ERROR
            needed = counted_samples_needed(wanted, space.grid, horizon, 1 - estimator.confidence)
            method.settings["error_bound"] = {"samples_needed_per_cell": needed, "for_sampling_error": wanted}
    elif estimator.method == "certified":
        method = _certified(problem, space, data, lipschitz)
    else:
        from npe2storm.abstraction.known import KnownLawAbstraction

        method = KnownLawAbstraction(space, data.actions, problem.law, estimator.method == "point-mdp")
        if estimator.method == "point-mdp":
            _report_closeness(problem, space, method, lipschitz, [])
    if estimator.error is not None:
        method.settings |= {"error": estimator.error, "cells": list(space.grid.shape), "lipschitz": lipschitz}
    return space, method


def lipschitz_bound(problem: Problem, data: Transitions) -> float | None:
    """The user's constant, else the top of Theorem 3.14's range, if [assumptions] allow that."""
    known = problem.assumptions
    if known.lipschitz is not None or known.density is None or known.third_derivative is None:
        return known.lipschitz
    from npe2storm.lipschitz import estimate_lipschitz

    return estimate_lipschitz(problem, data).upper


def cells_for_error(problem: Problem, data: Transitions) -> tuple[int, ...]:
    """Algorithm 2: the cells per axis at which the grid's error is at most `[estimator] error`."""
    return _cells(problem, len(data.actions), lipschitz_bound(problem, data))


def _cells(problem: Problem, actions: int, lipschitz: float | None) -> tuple[int, ...]:
    error, horizon = problem.estimator.error, _horizon(problem)
    with located(problem.source, "estimator.error"):
        if error is None:
            raise InputError("is missing; say what error the grid may add, as in error = 0.1")
        if lipschitz is None:
            raise InputError(f"the grid follows from a Lipschitz constant; {HOW_TO_BOUND}")
        if not horizon:
            raise InputError(
                "the grid's error grows with the horizon, so every property needs a step bound, as in "
                "U<=5; add one, or remove error and give each variable its cells"
            )

        def cells(wanted: float) -> tuple[int, ...]:
            return cells_within(wanted, problem.hi - problem.lo, horizon, lipschitz)

        def transitions(wanted: float) -> int:
            n = prod(cells(wanted))
            if n * (n + 2) * actions <= MOST_TRANSITIONS:
                n = problem.grid(cells(wanted)).n_cells  # the regions' edges add lines
            return n * (n + 2) * actions

        if transitions(error) > MOST_TRANSITIONS:
            least = smallest_error(lambda wanted: transitions(wanted) <= MOST_TRANSITIONS, error)
            raise InputError(
                f"{error:g} needs {shape_text(cells(error))} cells for the Lipschitz bound "
                f"{lipschitz:.3g} and {horizon} steps, and so up to {transitions(error):,} transitions; the "
                f"limit is {MOST_TRANSITIONS:,}. The smallest error that fits is {least:g}"
                + (", which says nothing of a probability; remove error and give cells" if least >= 1 else "")
            )
    shape = shape_text(cells(error))
    unused = ", in place of those in [state]" * bool(problem.cells)
    log.info("An error of %g at the Lipschitz bound %.3g takes %s cells%s.", error, lipschitz, shape, unused)
    return cells(error)


def _operators(problem: Problem) -> list[Probability]:
    formulas = (part for entry in problem.properties.values() for part in subformulas(entry.formula))
    return list(dict.fromkeys(part for part in formulas if isinstance(part, Probability)))


def _horizon(problem: Problem) -> int | None:
    """The longest; None if any is unbounded."""
    steps = [operator.path.last for operator in _operators(problem)]
    return None if None in steps else max(filter(None, steps), default=0)


def _certified(
    problem: Problem, space: StateSpace, data: Transitions, lipschitz: float | None
) -> Abstraction:
    from npe2storm.abstraction.certified import CertifiedAbstraction

    if lipschitz is None:
        raise InputError(
            f'{problem.source}: assumptions.lipschitz: is missing; method = "certified" needs a bound on the '
            "slope of the transition density in the present state, as in lipschitz = 3.3"
        )
    operators = _operators(problem)
    within = (
        part for operator in operators for operand in operands(operator) for part in subformulas(operand)
    )
    nested = any(isinstance(part, Probability) for part in within)
    estimated = problem.assumptions.lipschitz is None
    try:
        return CertifiedAbstraction(
            space, data, lipschitz, problem.estimator.confidence, max(1, len(operators)), nested, estimated
        )
    except InputError as error:
        raise InputError(f"{problem.source}: {error}") from None


def _report_closeness(
    problem: Problem, space: StateSpace, method: Abstraction, lipschitz: float | None, designs: list[Design]
) -> None:
    """Theorem 4.3 for the longest horizon, or with no samples Theorem B.1."""
    known, horizon = problem.assumptions, _horizon(problem)
    if lipschitz is None:
        method.notes.append(f"For the paper's bound on the error, {HOW_TO_BOUND}.")
        return
    if not horizon:
        method.notes.append("The paper bounds its error only for properties with a step bound.")
        return
    total = grid = grid_error(space.grid, horizon, lipschitz)
    terms: dict[str, Any] = {"horizon": horizon, "lipschitz": lipschitz, "grid": grid}
    text = f"Over {horizon} step{'s' * (horizon > 1)}, the paper bounds the grid's error by {grid:.3g}"
    if designs and known.second_derivative is None:
        text += "; for the samples' error as well, give second_derivative in [assumptions]"
    elif designs and known.second_derivative is not None:
        confidence = problem.estimator.confidence
        risk = (1 - confidence) / len(designs)
        closeness = Closeness(space.grid, horizon, lipschitz, known.density, known.second_derivative, risk)
        worst = max(designs, key=closeness.sampling_error)
        sampling = closeness.sampling_error(worst)
        terms |= {"sampling": sampling, "confidence": confidence, "steps": closeness.steps(worst)}
        total += sampling
        text += (
            f" and the samples' by {sampling:.3g} (asymptotic, uniform samples, confidence {confidence:g})"
        )
        wanted = problem.estimator.error or USUAL_ERROR
        if sampling > wanted and (needed := closeness.samples_needed(wanted)):
            terms |= {"samples_needed": needed, "for_sampling_error": wanted}
            text += (
                f'; {needed:.2g} samples per action with bandwidth = "rate" would bring that to {wanted:g}'
            )
    method.settings["error_bound"] = terms
    method.notes.append(text + (". The bound exceeds 1, so it guarantees nothing." if total > 1 else "."))
