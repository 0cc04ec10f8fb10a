"""Predictions beside what happens: on the simulator under the policy, or on held-out data."""

from dataclasses import replace
from pathlib import Path

from npe2storm.api.run import solve
from npe2storm.errors import InputError
from npe2storm.problem import Problem, load_problem, load_transitions
from npe2storm.problem.closed_loop import open_loop
from npe2storm.results.result import Result
from npe2storm.routes.table import choose_route
from npe2storm.runtime.executors import open_executor
from npe2storm.validation.comparison import Comparison, Validation, compare
from npe2storm.validation.held_out import hold_out
from npe2storm.validation.held_out_steps import hold_out_steps
from npe2storm.validation.observed import NOTE, observed_trials
from npe2storm.validation.paths import solve_operators
from npe2storm.validation.simulated import simulate

__all__ = ["Comparison", "Validation", "validate"]


def validate(
    subject: Result | Problem | Path | str,
    *,
    runs: int = 2000,
    cells: int = 12,
    folds: int = 5,
    workers: int = 1,
    scheduler: str | None = None,
) -> Validation:
    """With a simulator: `runs` runs from the initial set, and from a point in each of `cells` sampled
    cells. Without one: each of `folds` blocks of the data, predicted from the others."""
    for name, value, least in (("runs", runs, 10), ("cells", cells, 0), ("folds", folds, 2)):
        if value < least:
            raise InputError(f"{name} must be at least {least}, not {value}")
    known = subject if isinstance(subject, Result) else None
    problem = open_loop(subject.problem if isinstance(subject, Result) else load_problem(subject))
    if problem.environment or (problem.controller and (problem.log or problem.controller.has_memory)):
        raise InputError(
            f"{problem.source}: validation steps a simulator from any state, or predicts a log as it was "
            "run; so it takes no environment, and only a simulator's controller without a memory"
        )
    with open_executor(workers, scheduler) as executor:
        if known is None and problem.simulator and choose_route(problem, may_run=True).name != "lattice":
            solved = solve_operators(problem, None, workers=workers, scheduler=scheduler)
            return simulate(solved, problem.simulator, runs, cells, executor)
        data = known.data if known else load_transitions(problem, executor)
        if not (problem.simulator or len(data)):
            raise InputError(f"{problem.source}: validation needs a simulator or samples; add one to [data]")
        if problem.simulator:
            return simulate(solve_operators(problem, data, known), problem.simulator, runs, cells, executor)
    if not choose_route(problem, data).lattice:
        return hold_out_steps(problem, data, folds)
    if data.stretch is None or not problem.properties:
        return hold_out(solve_operators(problem, data, known), folds)
    return _on_log(known or solve(problem, data), folds)


def _on_log(result: Result, folds: int) -> Validation:
    """Each answer is tested for what its guarantee claims."""
    problem = result.problem
    observed = [name for name, answer in result.answers.items() if answer.guarantee.kind == "observed"]
    trials = list(observed_trials(result, observed, folds)) if observed else []
    notes = [NOTE] * bool(observed)
    if others := {name: entry for name, entry in problem.properties.items() if name not in observed}:
        solved = solve_operators(replace(problem, properties=others), result.data, result)
        found = hold_out(solved, folds, trials)
        return replace(found, notes=(*found.notes, *notes), asked=(*found.asked, *observed))
    description = f"Each of {folds} consecutive blocks of the log is predicted from the others."
    return Validation("held-out", description, compare(trials), tuple(notes), asked=tuple(observed))
