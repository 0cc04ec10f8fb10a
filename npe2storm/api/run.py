"""The main job: from a problem to its answers, and to the files that Storm and PRISM read."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from npe2storm.api.shown import shown
from npe2storm.data.budget import Budget
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.engines.crosscheck import EngineChoice
from npe2storm.errors import InputError
from npe2storm.formats import default_files
from npe2storm.laws.learned.kept_fits import keeping_fits
from npe2storm.pctl.export import PROPERTY_FILES
from npe2storm.problem import Problem, load_problem
from npe2storm.problem.closed_loop import open_loop
from npe2storm.results.folder import ALWAYS_WRITTEN, COUNTEREXAMPLES_FILE, POLICY_FILE, ResultFolder
from npe2storm.results.learned import LEARNED_FILE, save_learned
from npe2storm.results.result import Result
from npe2storm.routes.comparing import compared
from npe2storm.routes.episodes import with_recorded_failures
from npe2storm.routes.job import Job
from npe2storm.routes.lattice.methods import require_memory
from npe2storm.routes.route import Route
from npe2storm.routes.samples import LawSource, Source, composed, gather
from npe2storm.routes.start.claims import with_samples_to_decide
from npe2storm.routes.suggest_state import can_search, suggest_state
from npe2storm.routes.table import choose_route, open_budget, route_notes, wants_a_budget
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.progress import stage
from npe2storm.runtime.threads import one_blas_thread


def run(
    problem: Problem | Path | str,
    out: Path | str | None = None,
    *,
    engine: EngineChoice = "both",
    format: str | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    data: Transitions | None = None,
    law: LawSource = None,
    force: bool = False,
) -> Result:
    """Estimate, abstract, export, check and cross-validate; with `out`, write the result there.
    `format` is the model file's suffix. `data`, or a `law` from `fit`, takes the place of the problem's
    own. `force` replaces files that are not as a run left them."""
    problem = load_problem(problem)
    if not problem.properties:
        raise InputError(
            f"{problem.source}: properties: there are none; "
            "add one, as in safe = 'Pmax=? [ G<=10 !\"outside\" ]'"
        )
    output = None if out is None else ResultFolder(Path(out), force)
    _refuse_early(output, format, problem.actions)
    if problem.environment and not (data is None and law is None):
        raise InputError(f"{problem.source}: an environment is played anew; leave out data and law")
    if choose_route(open_loop(problem), may_run=data is None and law is None).lattice:
        require_memory(problem)
    with (
        keeping_fits(output) if output else nullcontext() as folder,
        open_executor(workers, scheduler) as executor,
        one_blas_thread(),
        closing(problem.environment) if problem.environment else nullcontext(),
    ):
        job = Job(executor, folder, engine, format)
        answer = partial(_answered, data=data, law=law, refuse=partial(_refuse_early, output, format))
        is_compared = problem.controller and not problem.is_closed
        result = shown(compared(problem, job, answer) if is_compared else answer(problem, job))
        if folder:
            _write(result, folder)
    return result


def _answered(
    problem: Problem, job: Job, data: Transitions | None, law: LawSource, refuse: Callable[[Actions], None]
) -> Result:
    is_own = data is None and law is None
    route = choose_route(problem, may_run=is_own)
    with job.timed("data"):
        source: Source
        if is_own and wants_a_budget(problem, route):
            source = open_budget(problem, job.executor)
        else:
            source = gather(problem, job.executor, data, law)
            if problem.actions is None:
                refuse(source.data.actions)
            problem, source = composed(problem, source)
            route = choose_route(problem, source.data)
    result = with_recorded_failures(route.solve(problem, source, job), problem)
    if is_own and result.is_flagged and can_search(problem):
        with job.timed("state search"):
            result = replace(result, suggested_state=suggest_state(problem, result.data))
    return _completed(result, route, source, job)


def _completed(result: Result, route: Route, source: Source, job: Job) -> Result:
    problem, settings, samples = result.problem, dict(result.settings), len(result.data)
    if problem.estimator.method == "adaptive":
        settings["route"] = route.name
    if isinstance(source, Budget):
        settings["simulator_calls"], samples = source.calls - source.left, source.calls
    answers = {name: with_samples_to_decide(each, problem, samples) for name, each in result.answers.items()}
    notes = (*result.notes, *route_notes(problem, route))
    return replace(result, answers=answers, settings=settings, notes=notes, timings=job.timings)


def _write(result: Result, folder: Path) -> None:
    from npe2storm.report.folder import write_results

    with stage("Writing the report"):
        if learned := {name: answer.learned for name, answer in result.answers.items() if answer.learned}:
            save_learned(learned, folder / LEARNED_FILE)
        write_results(result, folder)


def solve(problem: Problem, data: Transitions) -> Result:
    """`run` on the given data, with the native engine alone and no files."""
    return run(problem, engine="native", data=data)


def _refuse_early(output: ResultFolder | None, format: str | None, actions: Actions | None) -> None:
    """A wrong format, or a file of the user's where the result will go."""
    names = [*ALWAYS_WRITTEN, default_files(0, format)[0], *PROPERTY_FILES]
    if output:
        output.claim(
            names
            + [COUNTEREXAMPLES_FILE]
            + [POLICY_FILE, LEARNED_FILE] * (actions is not None and len(actions) > 1)
        )
