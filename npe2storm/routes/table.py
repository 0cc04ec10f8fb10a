"""Which route answers a problem. It is the first in a table that does not refuse it, so the choice is made
before any result is seen.

Real runs prove a claim about one start. A lattice answers for every state and gives the model that Storm
checks, but costs (range / noise)^d. Runs of a fitted law cost little in any dimension.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from npe2storm.abstraction.staged.limits import MOST_VARIABLES
from npe2storm.data.budget import Budget, Calls, Episodes
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.problem import Problem
from npe2storm.routes.both import Both
from npe2storm.routes.episodes import RecordedEpisodes
from npe2storm.routes.fitted_runs import FittedRuns
from npe2storm.routes.model import Model
from npe2storm.routes.plain_runs import PlainRuns
from npe2storm.routes.playing import Playing
from npe2storm.routes.route import Case, Route, is_live
from npe2storm.solvers.forward.playing import is_table

INFORMATIVE = 4  # variables; with more, a lattice that fits in memory is too coarse to say much
CACHED = "A cache keeps only evenly spread samples, so no calls went to runs. Without it, most would."


def _is_too_large(case: Case) -> str:
    return f"there are over {INFORMATIVE} variables" * (len(case.problem.names) > INFORMATIVE)


def _is_not_worth_a_lattice(case: Case) -> str:
    problem = case.problem
    is_wanted = problem.cells and problem.initial is None and len(problem.names) <= MOST_VARIABLES
    return "" if is_wanted else _is_too_large(case)


def _is_no_table(case: Case) -> str:
    problem = case.problem
    return "its states are no table" * bool(
        problem.environment and not is_table(problem.domain, len(problem.actions or ()))
    )


def _cannot_be_counted(case: Case) -> str:
    return case.cannot_be_counted


MODEL, COUNTED, PLAIN_RUNS = Model(), RecordedEpisodes(), PlainRuns(lattice=False)
# By the value of `route`: each with the reasons, besides its own, to pass it over.
ROUTES: dict[str, dict[Route, Sequence[Callable[[Case], str]]]] = {
    "auto": {
        COUNTED: (),
        PlainRuns(lattice=True): (_is_too_large,),
        PLAIN_RUNS: (),
        Both(): (_cannot_be_counted, _is_too_large, _is_no_table),
        Model(): (_is_not_worth_a_lattice, _is_no_table),
        Playing(): (),
        FittedRuns(): (),
        MODEL: (),
    },
    "start": {COUNTED: (), PLAIN_RUNS: (), Playing(): (), FittedRuns(): ()},
    "both": {Both(): (), MODEL: ()},
    "lattice": {MODEL: ()},
}


def choose_route(problem: Problem, data: Transitions | None = None, may_run: bool = False) -> Route:
    settings, case = problem.estimator, Case.of(problem, data, may_run)
    is_given = settings.method != "adaptive" or settings.error is not None or settings.route == "lattice"
    reason = "" if is_given else case.needs_a_lattice
    if reason and not case.as_recorded and (settings.route == "start" or len(problem.names) > MOST_VARIABLES):
        mend = (
            'remove route = "start"'
            if settings.route == "start"
            else f"one takes at most {MOST_VARIABLES} variables"
        )
        raise InputError(f"{problem.source}: {reason}; {mend}")
    table = ROUTES["lattice" if is_given else settings.route].items()
    route = next(each for each, doubts in table if not any(why(case) for why in (each.refuses, *doubts)))
    if problem.controller and route.name != "runs" and problem.controller.has_memory:
        raise InputError(
            f"{problem.source}: controller: one with a memory can only be run, since no state "
            f"holds that, and {PLAIN_RUNS.refuses(case) or 'the route or the method asks for a model'}"
        )
    return route


def wants_a_budget(problem: Problem, route: Route) -> bool:
    """A lattice that the problem gives has its samples drawn as `sample` draws them."""
    is_given = problem.cells is not None or problem.estimator.error is not None
    return is_live(problem) and not (route.name == "lattice" and is_given and problem.simulator)


def route_notes(problem: Problem, route: Route) -> list[str]:
    """Sentences for the summary, unless all is as the problem says."""
    count, notes = len(problem.names), []
    if (
        route.name in ("runs", "start")
        and not route.lattice
        and problem.estimator.route == "auto"
        and count > INFORMATIVE
    ):
        notes.append(
            f"With {count} variables a lattice would say little, so the bounds come from runs, and hold for "
            "the initial set alone."
        )
        notes[0] += " That is all of the ranges; narrow it under [initial]." * (problem.initial is None)
        if problem.cells and count <= MOST_VARIABLES:
            notes[0] += ' The cells are not used, unless [estimator] has route = "both" or "lattice".'
    is_spent_evenly = route.name != "lattice" or (problem.has_one_start and problem.estimator.route == "auto")
    return notes + [CACHED] * bool(
        problem.cache and problem.estimator.method == "adaptive" and is_spent_evenly
    )


def open_budget(problem: Problem, executor: Executor | None) -> Budget:
    if problem.simulator:
        calls = Calls(problem.simulator, problem.calls, problem.seed, executor)
        calls.guesses = problem.guesses
        return calls
    assert problem.environment and problem.actions
    return Episodes(
        problem.environment, problem.domain, problem.actions, problem.calls, problem.seed, executor
    )
