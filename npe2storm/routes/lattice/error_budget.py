"""The paper's error bounds for a problem: the grid that an error allows, and the error that a grid has."""

import logging
from math import prod
from typing import TYPE_CHECKING, Any

from npe2storm.abstraction.protocol import Abstraction
from npe2storm.abstraction.rows import MOST_TRANSITIONS
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import Probability, operators
from npe2storm.pctl.syntax import horizon as horizon_of
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.solvers.paper.error_bounds import (
    Closeness,
    cells_within,
    grid_error,
    smallest_error,
)
from npe2storm.space.grid import shape_text
from npe2storm.space.states import StateSpace

if TYPE_CHECKING:
    from npe2storm.laws.kernel.bernstein import Design

log = logging.getLogger("npe2storm")

USUAL_ERROR = 0.1  # for which the samples needed are reported, unless [estimator] gives another
HOW_TO_BOUND = "give lipschitz in [assumptions], or density and third_derivative for Algorithm 1 to bound it"


def lipschitz_bound(problem: Problem, data: Transitions) -> float | None:
    """The user's constant, else the top of Theorem 3.14's range, if [assumptions] allow that."""
    known = problem.assumptions
    if known.lipschitz is not None or known.density is None or known.third_derivative is None:
        return known.lipschitz
    from npe2storm.routes.lattice.lipschitz import estimate_lipschitz

    return estimate_lipschitz(problem, data).upper


def cells_for_error(problem: Problem, actions: int, lipschitz: float | None) -> tuple[int, ...]:
    """Algorithm 2: the cells per axis at which the grid's error is at most `[estimator] error`."""
    error, horizon = problem.estimator.error, longest_horizon(problem)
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


def operators_of(problem: Problem) -> list[Probability]:
    return list(dict.fromkeys(part for part in operators(*problem.formulas) if isinstance(part, Probability)))


def longest_horizon(problem: Problem) -> int | None:
    """The longest; None if any is unbounded."""
    steps = [horizon_of(part) for part in operators(*problem.formulas)]
    return None if None in steps else max(filter(None, steps), default=0)


def report_closeness(
    problem: Problem, space: StateSpace, method: Abstraction, lipschitz: float | None, designs: list["Design"]
) -> None:
    """Theorem 4.3 for the longest horizon, or with no samples Theorem B.1."""
    known, horizon = problem.assumptions, longest_horizon(problem)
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
