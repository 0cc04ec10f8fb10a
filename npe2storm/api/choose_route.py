"""Which solver answers a problem. It is the first in a table that does not refuse it, so the choice is made
before any result is seen.

Real runs prove a claim about one start. A lattice answers for every state and gives the model that Storm
checks, but costs (range / noise)^d. Runs of a fitted law cost little in any dimension.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from npe2storm.abstraction.staged.limits import MOST_VARIABLES
from npe2storm.api.job import Job
from npe2storm.api.start_answering import (
    Source,
    by_episodes,
    by_fitted_runs,
    by_model,
    by_model_and_runs,
    by_plain_runs,
    by_playing,
)
from npe2storm.data.budget import FEWEST_CALLS, Budget, Calls, Episodes
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import Formula, Operator, horizon, is_query, labels_of, subformulas
from npe2storm.problem import Problem
from npe2storm.problem.definition import names_no_policy
from npe2storm.results.result import Result
from npe2storm.solvers.forward.objective import MOST_LABELS
from npe2storm.solvers.forward.playing import is_table

INFORMATIVE = 4  # variables; with more, a lattice that fits in memory is too coarse to say much
FEWEST_RUNS = 10  # with fewer, not even runs that all succeed prove a chance of 0.7
CACHED = "A cache keeps only evenly spread samples, so no calls went to runs. Without it, most would."


@dataclass(frozen=True, eq=False)
class Case:
    """What is known of a problem before it is solved."""

    problem: Problem
    has_choice: bool
    is_live: bool  # whether its system can be run from any state that a run reaches

    @property
    def obstacles(self) -> dict[str, str]:
        """The properties that runs from a start cannot answer, with the reason."""
        properties = self.problem.properties.items()
        found = {name: _obstacle(self.problem, entry.formula, self.has_choice) for name, entry in properties}
        return {name: obstacle for name, obstacle in found.items() if obstacle}

    @property
    def as_recorded(self) -> list[str]:
        """The properties that ask how the recorded episodes fared."""
        problem = self.problem
        return [
            name
            for name, entry in problem.properties.items()
            if problem.starts_as_recorded
            and not (problem.controller or _obstacle(problem, entry.formula, False))
            and (names_no_policy(entry.formula) or not self.has_choice)
        ]

    @property
    def beside_a_model(self) -> list[str]:
        """There, runs judge the model's policy. A threshold on all policies has none."""
        return [
            name
            for name, entry in self.problem.properties.items()
            if name not in self.obstacles
            and not (self.has_choice and not getattr(entry.formula, "policy", None))
        ]


@dataclass(frozen=True)
class Solver:
    name: str  # as `route` has it, or "runs" or "episodes"
    lattice: bool
    refuses: Callable[[Case], str]  # the reason; "" if it takes the case
    solve: Callable[[Problem, Source, Job], Result]

    def only_if(self, further: Callable[[Case], str]) -> "Solver":
        return replace(self, refuses=lambda case: self.refuses(case) or further(case))


def _needs_a_lattice(case: Case) -> str:
    return next((f"properties.{name}: {each} takes a lattice" for name, each in case.obstacles.items()), "")


def _cannot_be_counted(case: Case) -> str:
    problem = case.problem
    if not (case.is_live and problem.has_one_start):
        return "counting takes a system that can be run, and one start"
    longest = max((horizon(entry.formula) or 1 for entry in problem.properties.values()), default=1)
    return "the samples are too few for whole runs" * (problem.calls < FEWEST_RUNS * longest)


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


def _has_no_episodes(case: Case) -> str:
    return "nothing is asked of recorded episodes" * (not case.as_recorded)


def _by_both(problem: Problem, source: Source, job: Job) -> Result:
    return by_model_and_runs(problem, source, job, _case(problem, source.data).beside_a_model)


def _by_episodes(problem: Problem, source: Source, job: Job) -> Result:
    return by_episodes(problem, source, job, _case(problem, source.data).as_recorded)


COUNTED = Solver("episodes", False, _has_no_episodes, _by_episodes)
PLAIN_RUNS = Solver(
    "runs",
    False,
    lambda case: _needs_a_lattice(case) or _cannot_be_counted(case) or "there is a choice" * case.has_choice,
    partial(by_plain_runs, lattice=False),
)
MODEL = Solver("lattice", True, lambda case: "", by_model)
BOTH = Solver("both", True, lambda case: "runs answer none of it" * (not case.beside_a_model), _by_both)
PLAYING = Solver(
    "start",
    False,
    lambda case: _needs_a_lattice(case) or "it is no environment" * (not case.problem.environment),
    by_playing,
)
FITTED_RUNS = Solver("start", False, _needs_a_lattice, by_fitted_runs)
SOLVERS = {
    "auto": (
        COUNTED,
        replace(PLAIN_RUNS, lattice=True, solve=partial(by_plain_runs, lattice=True)).only_if(_is_too_large),
        PLAIN_RUNS,
        BOTH.only_if(_cannot_be_counted).only_if(_is_too_large).only_if(_is_no_table),
        MODEL.only_if(_is_not_worth_a_lattice).only_if(_is_no_table),
        PLAYING,
        FITTED_RUNS,
        MODEL,
    ),
    "start": (COUNTED, PLAIN_RUNS, PLAYING, FITTED_RUNS),
    "both": (BOTH, MODEL),
    "lattice": (MODEL,),
}


def choose_route(problem: Problem, data: Transitions | None = None, may_run: bool = False) -> Solver:
    """`data` are the samples, once they are known. Without `may_run`, a simulator only gives even ones."""
    settings, case = problem.estimator, _case(problem, data, may_run)
    is_given = settings.method != "adaptive" or settings.error is not None or settings.route == "lattice"
    reason = "" if is_given else _needs_a_lattice(case)
    if reason and not case.as_recorded and (settings.route == "start" or len(problem.names) > MOST_VARIABLES):
        mend = (
            'remove route = "start"'
            if settings.route == "start"
            else f"one takes at most {MOST_VARIABLES} variables"
        )
        raise InputError(f"{problem.source}: {reason}; {mend}")
    solver = MODEL if is_given else next(each for each in SOLVERS[settings.route] if not each.refuses(case))
    if problem.controller and solver.name != "runs" and problem.controller.has_memory:
        raise InputError(
            f"{problem.source}: controller: one with a memory can only be run, since no state "
            f"holds that, and {PLAIN_RUNS.refuses(case) or 'the route or the method asks for a model'}"
        )
    return solver


def is_live(problem: Problem) -> bool:
    """Whether a solver may spend the simulator's calls as it likes. A cache keeps only even samples."""
    if problem.environment:
        return True
    if problem.simulator is None or problem.cache or problem.disturbances:
        return False
    return problem.estimator.method == "adaptive" and problem.calls >= FEWEST_CALLS


def wants_a_budget(problem: Problem, solver: Solver) -> bool:
    """A lattice that the problem gives has its samples drawn as `sample` draws them."""
    is_given = problem.cells is not None or problem.estimator.error is not None
    return is_live(problem) and not (solver.name == "lattice" and is_given and problem.simulator)


def route_notes(problem: Problem, solver: Solver) -> list[str]:
    """Sentences for the summary, unless all is as the problem says."""
    count, notes = len(problem.names), []
    if (
        solver.name in ("runs", "start")
        and not solver.lattice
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
    is_spent_evenly = solver.name != "lattice" or (
        problem.has_one_start and problem.estimator.route == "auto"
    )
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


def followed_by_runs(problem: Problem) -> list[str]:
    return [
        name for name, entry in problem.properties.items() if not _obstacle(problem, entry.formula, False)
    ]


def _case(problem: Problem, data: Transitions | None, may_run: bool = False) -> Case:
    actions = problem.actions if data is None else data.actions
    return Case(problem, len(actions or ()) > 1 and not problem.is_closed, may_run and is_live(problem))


def _obstacle(problem: Problem, formula: Formula, has_choice: bool) -> str:
    """What runs from a start cannot answer, if anything."""
    if problem.disturbances:
        return "a bound against all disturbances"
    if problem.shield:
        return "a shield"
    if problem.keys.data.every > 1:
        return "a log that is read with every"
    if not isinstance(formula, Operator):
        return "a formula with no P or R on top"
    if sum(isinstance(part, Operator) for part in subformulas(formula)) > 1:
        return "a threshold within another"
    if len(labels_of(formula)) > MOST_LABELS:
        return f"a formula with over {MOST_LABELS} labels"
    if has_choice and is_query(formula) and not formula.policy:
        return "how a log fared as it was run"
    return ""
