"""The main job: from a problem to its answers, and to the files that Storm and PRISM read."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.abstraction.rows import MOST_TRANSITIONS, SMALLEST_BOUND
from npe2storm.api.choose_method import abstract, require_memory
from npe2storm.api.choose_route import budget_for, choose_route
from npe2storm.api.export import build_model, default_files, follow_paths, plan_model, write_exports
from npe2storm.api.fit import LawSource, Samples, gather
from npe2storm.api.log_answering import answerer_for
from npe2storm.api.start_answering import answer_from_start, with_start_bounds
from npe2storm.api.suggest_state import can_search, suggest_state
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.engines.crosscheck import CrossCheck, CrossCheckEngine, EngineChoice
from npe2storm.errors import InputError
from npe2storm.problem import Problem, load_problem
from npe2storm.problem.definition import located
from npe2storm.results.folder import result_folder, superseded
from npe2storm.results.learned import LEARNED_FILE, save_learned
from npe2storm.results.policy_file import POLICY_FILE
from npe2storm.results.result import Result
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.progress import stage
from npe2storm.runtime.threads import one_blas_thread

PROPERTY_FILES = "storm.props", "prism.props"
STAGES = {
    "data": "Gathering the samples",
    "estimation": "Estimating",
    "tighter bounds": "Bounding",
    "abstraction": "Building the interval model",
    "export": "Writing the interval model",
    "checking": "Checking the interval model",
    "runs": "Bounding from the start",
    "state search": "Searching for a Markov state",
}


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
) -> Result:
    """Estimate, abstract, export, check and cross-validate; with `out`, write the result there.
    `format` is the model file's suffix. `data`, or a `law` from `fit`, takes the place of the problem's
    own."""
    problem, timings = load_problem(problem), _Timings()
    if not problem.properties:
        raise InputError(
            f"{problem.source}: properties: there are none; "
            "add one, as in safe = 'Pmax=? [ G<=10 !\"outside\" ]'"
        )
    _refuse_early(out, format, problem.actions)
    if (route := choose_route(problem, None)).lattice:
        require_memory(problem)
    with (
        result_folder(Path(out)) if out is not None else nullcontext() as folder,
        open_executor(workers, scheduler) as executor,
        one_blas_thread(),
    ):
        with timings("data"):
            is_own = data is None and law is None
            budget = budget_for(problem, route, executor) if is_own else None
            samples = Samples(problem.domain, budget.data) if budget else gather(problem, executor, data, law)
            if problem.actions is None:
                _refuse_early(out, format, samples.data.actions)
        route = choose_route(problem, samples.data)
        if route.lattice:
            result = _on_lattice(problem, samples, is_own, folder, engine, format, executor, timings)
        if route.from_start:
            with timings("runs"):
                if route.lattice:
                    result = with_start_bounds(result, route.from_start, budget)
                else:
                    result = answer_from_start(problem, budget or samples.data)
        result = replace(route.told_in(result, budget), timings=timings)
        if folder:
            _write(result, folder)
    return result


def _on_lattice(
    problem: Problem,
    samples: Samples,
    is_own: bool,
    folder: Path | None,
    engine: EngineChoice,
    format: str | None,
    executor: Executor,
    timings: "_Timings",
) -> Result:
    data = samples.data
    with timings("estimation"):
        space, abstraction = abstract(problem, samples)
    answerer = answerer_for(problem, space, data, abstraction)
    with timings("tighter bounds"):
        for name, entry in problem.properties.items():
            with located(problem.source, f"properties.{name}"):
                answerer.prepare(entry)
    with timings("abstraction"):
        exported = None
        if layout := plan_model(problem, space, abstraction, MOST_TRANSITIONS, answerer.needs_model):
            plain = build_model(layout, abstraction, data.actions.names, executor)
            exported = follow_paths(problem, layout.states, plain, MOST_TRANSITIONS)
    with timings("export"):
        files: tuple[str, ...] = ()
        if exported and folder:
            files = default_files(exported.model.n_transitions, format)
            exported = write_exports(problem, exported, folder, files, PROPERTY_FILES)
    checker = None
    if exported:
        written = folder / files[0] if folder else None
        checker = CrossCheckEngine(exported.model, written, engine, SMALLEST_BOUND, policies=False)
        answerer.use(exported, checker)
    with timings("checking"):
        on_model = {}
        for name, entry in problem.properties.items():
            with located(problem.source, f"properties.{name}"):
                on_model[name] = answerer.on_model(entry)
    with timings("tighter bounds"):
        answers = {
            name: answerer.answer(name, entry, on_model[name]) for name, entry in problem.properties.items()
        }

    suggested = {}
    if is_own and abstraction.guarantee == NO_GUARANTEE and can_search(problem):
        with timings("state search"):
            suggested = suggest_state(problem, data)

    uses_model = any(answer.guarantee.kind != "observed" for answer in answers.values())
    skipped = "The interval model is too large to build, so nothing was exported or cross-checked."
    return Result(
        problem, space, data, answers,
        supported=abstraction.supported.reshape(*space.grid.shape, -1),
        model=exported.model if exported else None,
        model_states=exported.states if exported else ModelStates(space),
        model_files=files,
        cross_check=checker.summary() if checker else CrossCheck({}, None, None, (skipped,)),
        residuals=samples.residuals if problem.estimator.method == "adaptive" else None,
        settings=abstraction.settings,
        notes=(*abstraction.notes, *(abstraction.remarks() if uses_model else ())),
        timings=timings,
        suggested_state=suggested,
        law=samples.law if problem.estimator.method == "adaptive" else None,
    )  # fmt: skip


def _write(result: Result, folder: Path) -> None:
    from npe2storm.report import write_results

    with stage("Writing the report"):
        if learned := {name: answer.learned for name, answer in result.answers.items() if answer.learned}:
            save_learned(learned, folder / LEARNED_FILE)
        write_results(result, folder)


def solve(problem: Problem, data: Transitions) -> Result:
    """`run` on the given data, with the native engine alone and no files."""
    return run(problem, engine="native", data=data)


def _refuse_early(out: Path | str | None, format: str | None, actions: Actions | None) -> None:
    """A wrong format, or a file of the user's where the result will go."""
    names = [default_files(0, format)[0], *PROPERTY_FILES]
    if out is not None:
        superseded(
            Path(out), names + [POLICY_FILE, LEARNED_FILE] * (actions is not None and len(actions) > 1)
        )


class _Timings(dict[str, float]):
    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with stage(STAGES[name]):
            yield
        self[name] = self.get(name, 0) + perf_counter() - start
