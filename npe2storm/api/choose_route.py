"""Whether a problem is answered on a lattice, from its initial set, or both.

A lattice answers for every state and gives the model that Storm checks, but costs (range / noise)^d. Runs
from the initial set cost little in any dimension and are tighter there, but say nothing of other states.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

from npe2storm.data.budget import FEWEST_CALLS, Budget
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.pctl.syntax import Formula, Operator, is_query, labels_of, subformulas
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.solvers.adaptive.subcells.budget import MOST_VARIABLES
from npe2storm.solvers.forward.objective import MOST_LABELS

INFORMATIVE = 4  # variables; with more, a lattice that fits in memory is too coarse to say much
CHEAP = 3  # up to so many, a lattice is worth its time beside the bounds from the start
# A lattice's share of a simulator's calls, without a choice and with one. With the first, plain runs give
# bounds at most 1.4 times as wide as with all. A policy needs more, since it is the lattice's.
LATTICE_SHARES = 0.25, 0.6
SHARED = (
    "The lattice has {:,} of the simulator's {:,} calls, and the rest went to runs from the initial set. To "
    'give it all, put route = "lattice" under [estimator].'
)
CACHED = "A cache keeps only evenly spread samples, so no calls went to runs. Without it, most would."


@dataclass(frozen=True)
class Route:
    lattice: bool
    from_start: tuple[str, ...] = ()  # the properties that get bounds from the initial set
    reason: str = ""  # a sentence for the summary, unless all is as the problem says

    @property
    def name(self) -> str:
        return "lattice" if not self.from_start else "both" if self.lattice else "start"

    def told_in(self, result: Result, budget: Budget | None) -> Result:
        problem, settings, notes = result.problem, dict(result.settings), [self.reason]
        if problem.estimator.method == "adaptive":
            settings["route"] = self.name
        if budget:
            settings["simulator_calls"] = budget.calls - budget.left
        if budget and self.name == "both":
            notes.append(SHARED.format(len(result.data), budget.calls))
        if self.from_start and problem.cache:
            notes.append(CACHED)
        return replace(result, settings=settings, notes=(*result.notes, *filter(None, notes)))


def choose_route(problem: Problem, data: Transitions | None) -> Route:
    """`data` is None while a simulator has not been called."""
    asked, count, has_cells = problem.estimator.route, len(problem.names), problem.cells is not None
    if asked == "lattice" or problem.estimator.method != "adaptive" or problem.estimator.error is not None:
        return Route(True)
    actions = problem.actions if data is None else data.actions
    has_choice = actions is not None and len(actions) > 1
    obstacles = {
        name: _obstacle(problem, entry.formula, has_choice) for name, entry in problem.properties.items()
    }
    possible = tuple(name for name, obstacle in obstacles.items() if not obstacle)
    # Beside a lattice, runs judge its policy. A threshold on all policies has none.
    beside = tuple(name for name in possible if not has_choice or _names_a_policy(problem, name))

    if len(possible) < len(obstacles) and (asked == "start" or count > MOST_VARIABLES):
        name, obstacle = next(pair for pair in obstacles.items() if pair[1])
        mend = (
            'remove route = "start"' if asked == "start" else f"one takes at most {MOST_VARIABLES} variables"
        )
        raise InputError(f"{problem.source}: properties.{name}: {obstacle} takes a lattice; {mend}")
    if asked != "auto":
        return Route(False, possible) if asked == "start" else Route(True, beside)
    if count <= INFORMATIVE and (has_cells or problem.initial is None):
        return Route(True)

    # A log that is not Markov still has its own windows, but only on a lattice.
    is_log = data is not None and data.stretch is not None
    is_wanted = has_cells and count <= MOST_VARIABLES and problem.initial is None
    if count <= CHEAP + is_log or is_wanted or len(possible) < len(obstacles):
        return Route(True, beside if problem.initial else ())
    reason = (
        f"With {count} variables a lattice would say little, so the bounds come from runs, and hold for the "
        "initial set alone."
    )
    if problem.initial is None:
        reason += " That is all of the ranges; narrow it under [initial]."
    if has_cells and count <= MOST_VARIABLES:
        reason += ' The cells are not used, unless [estimator] has route = "both" or "lattice".'
    return Route(False, possible, reason)


def budget_for(problem: Problem, route: Route, executor: Executor | None) -> Budget | None:
    """The simulator's calls, with a lattice's share spent evenly. None if the samples are drawn as `sample`
    draws them: for a lattice that the problem gives, or for a cache, which keeps only those."""
    simulator, settings = problem.simulator, problem.estimator
    if simulator is None or problem.cache or problem.disturbances or settings.method != "adaptive":
        return None
    calls = problem.samples * (1 if simulator.actions.pooled else len(simulator.actions))
    if calls < FEWEST_CALLS or not (route.from_start or (problem.cells is None and settings.error is None)):
        return None
    budget = Budget(simulator, calls, problem.seed, executor)
    if route.lattice:
        share = LATTICE_SHARES[len(simulator.actions) > 1] if route.from_start else 1
        budget.draw_evenly(int(share * budget.left))
    return budget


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


def _names_a_policy(problem: Problem, name: str) -> bool:
    formula = problem.properties[name].formula
    return isinstance(formula, Operator) and formula.policy is not None
