"""What a route is, and what it may know of a problem when it takes or refuses it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from npe2storm.data.budget import FEWEST_CALLS
from npe2storm.data.transitions import Transitions
from npe2storm.pctl.syntax import (
    Formula,
    Operator,
    horizon,
    is_nested,
    is_query,
    labels_of,
    names_no_policy,
)
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.samples import Source
from npe2storm.solvers.forward.objective import MOST_LABELS

FEWEST_RUNS = 10  # with fewer, not even runs that all succeed prove a chance of 0.7


@dataclass(frozen=True, eq=False)
class Case:
    """What is known of a problem before it is solved."""

    problem: Problem
    has_choice: bool
    is_live: bool  # whether its system can be run from any state that a run reaches

    @classmethod
    def of(cls, problem: Problem, data: Transitions | None, may_run: bool = False) -> "Case":
        """`data` are the samples, once known. Without `may_run`, a simulator only gives even ones."""
        actions = problem.actions if data is None else data.actions
        return cls(problem, len(actions or ()) > 1 and not problem.is_closed, may_run and is_live(problem))

    @property
    def needs_a_lattice(self) -> str:
        return next(
            (f"properties.{name}: {each} takes a lattice" for name, each in self.obstacles.items()), ""
        )

    @property
    def cannot_be_counted(self) -> str:
        problem = self.problem
        if not (self.is_live and problem.has_one_start):
            return "counting takes a system that can be run, and one start"
        longest = max((horizon(entry.formula) or 1 for entry in problem.properties.values()), default=1)
        return "the samples are too few for whole runs" * (problem.calls < FEWEST_RUNS * longest)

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


class Route(ABC):
    name: str  # as `route` has it, or "runs" or "episodes"
    lattice = False  # whether it is sure to make one

    def refuses(self, case: Case) -> str:
        """The reason; "" if it takes the case."""
        return case.needs_a_lattice

    @abstractmethod
    def solve(self, problem: Problem, source: Source, job: Job) -> Result: ...


def is_live(problem: Problem) -> bool:
    """Whether a solver may spend the simulator's calls as it likes. A cache keeps only even samples."""
    if problem.environment:
        return True
    if problem.simulator is None or problem.cache or problem.disturbances:
        return False
    return problem.estimator.method == "adaptive" and problem.calls >= FEWEST_CALLS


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
    if is_nested(formula):
        return "a threshold within another"
    if len(labels_of(formula)) > MOST_LABELS:
        return f"a formula with over {MOST_LABELS} labels"
    if has_choice and is_query(formula) and not formula.policy:
        return "how a log fared as it was run"
    return ""
