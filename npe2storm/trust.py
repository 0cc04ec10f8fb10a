"""The abstraction that a problem asks for, with no more claimed for it than the data allow."""

import numpy as np

from npe2storm import methods
from npe2storm.abstraction.budget import require_room, require_room_for_noise
from npe2storm.abstraction.method import Abstraction, Guarantee
from npe2storm.abstraction.states import StateSpace
from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.estimation.markov import diagnose
from npe2storm.problem import Problem
from npe2storm.problem.definition import located

NO_GUARANTEE = Guarantee(
    "none",
    None,
    "The log shows that the state is not Markov, or that the system changes over time. The bounds assume "
    "otherwise, so no confidence is claimed for them and no verdict is given.",
)


def require_fitting(problem: Problem) -> None:
    """Refuses a grid that is too large before any sample is drawn, which may take long."""
    if problem.estimator.method == "adaptive" and problem.estimator.error is None:
        grid = problem.grid()
        with located(problem.source, "state"):
            require_room(grid, len(problem.actions) if problem.actions else 1)


def abstract(problem: Problem, data: Transitions) -> tuple[StateSpace, Abstraction, Floats | None]:
    """The states, the abstraction, and the residuals of the trend if one was fitted."""
    from npe2storm.abstraction.adaptive import AdaptiveAbstraction, fit_actions

    residuals = None
    abstraction: Abstraction
    if problem.estimator.method == "adaptive":
        cells = None if problem.estimator.error is None else methods.cells_for_error(problem, data)
        space = problem.space(cells)
        with located(problem.source, "state"):  # a log's actions are known only now
            require_room(space.grid, len(data.actions))
        with located(problem.source, "data"):
            abstraction = adaptive = AdaptiveAbstraction(space, data, problem.estimator.confidence)
        with located(problem.source, "state"):
            require_room_for_noise(space.grid, adaptive.actions)
        residuals = adaptive.residuals
    else:
        space, abstraction = methods.abstract(problem, data)

    if data.stretch is not None:
        tested = fit_actions(space, data)[1] if residuals is None else residuals
        if np.isfinite(tested).any() and (faults := diagnose(data, tested, problem.names)):
            abstraction.guarantee = NO_GUARANTEE
            abstraction.notes[:0] = faults
    return space, abstraction, residuals
