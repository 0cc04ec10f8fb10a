"""Answers for every cell: the tighter bounds, and the interval model that is exported and checked."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import NO_GUARANTEE, Abstraction
from npe2storm.abstraction.rows import MOST_TRANSITIONS, SMALLEST_BOUND
from npe2storm.api.answering import Answerer
from npe2storm.api.choose_method import abstract
from npe2storm.api.fit import Samples
from npe2storm.api.job import Job
from npe2storm.api.log_answering import answerer_for
from npe2storm.api.model_claim import with_start
from npe2storm.api.model_files import (
    MOST_WORK,
    build_model,
    default_files,
    follow_paths,
    plan_model,
    write_exports,
)
from npe2storm.api.resolution import Cells, default_cells, refinements
from npe2storm.engines.crosscheck import CrossCheck, CrossCheckEngine
from npe2storm.errors import InputError
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.export import PROPERTY_FILES
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.result import Result
from npe2storm.space.grid import shape_text
from npe2storm.space.states import StateSpace

log = logging.getLogger("npe2storm")

Amend = Callable[[IntervalMDP, int], IntervalMDP]  # from a model and the number of its state `unknown`


@dataclass(frozen=True, eq=False)
class Prepared:
    """A lattice whose method has seen the problem's properties."""

    space: StateSpace
    abstraction: Abstraction
    answerer: Answerer


def prepare(problem: Problem, samples: Samples, job: Job, estimate: bool = True) -> Prepared:
    """Cells that the problem leaves open are made finer while their size keeps a threshold undecided. The
    finer ones are taken only if they decide more, since they make the model larger."""
    if problem.cells or problem.estimator.error is not None:
        return _prepared(problem, samples, problem.cells, job, estimate)
    is_default = problem.estimator.method == "adaptive"
    with job.timed("estimation"):
        cells = default_cells(problem, samples.law if is_default else None)
    chosen = last = _prepared(problem, samples, cells, job, estimate)

    def undecided(prepared: Prepared) -> list[bool]:
        with job.timed("tighter bounds"):
            found = map(prepared.answerer.finer_cells_may_decide, problem.properties.values())
            return [may_decide for may_decide in found if may_decide is not None]

    for finer in refinements(problem, cells) if is_default else ():
        if not any(undecided(last)):
            break
        log.info("Trying %s cells, to decide a threshold.", shape_text(finer))
        try:
            last = _prepared(problem, samples, finer, job, estimate)
        except InputError:  # they do not fit
            break
        chosen = last if len(undecided(last)) < len(undecided(chosen)) else chosen
    chosen.abstraction.settings["cells"] = list(chosen.space.grid.shape)
    return chosen


def _prepared(problem: Problem, samples: Samples, cells: Cells | None, job: Job, estimate: bool) -> Prepared:
    with job.timed("estimation"):
        space, abstraction = abstract(problem, samples, cells)
    answerer = answerer_for(problem, space, samples.data, abstraction)
    with job.timed("tighter bounds"):
        for name, entry in problem.properties.items():
            with located(problem.source, f"properties.{name}"):
                answerer.prepare(entry, estimate)
    return Prepared(space, abstraction, answerer)


def answer_on_lattice(problem: Problem, samples: Samples, job: Job, amend: Amend | None = None) -> Result:
    """`amend` changes the model before it is written and checked. Such a model is only an addition to other
    answers, so it gets less work."""
    prepared, data = prepare(problem, samples, job), samples.data
    space, abstraction, answerer = prepared.space, prepared.abstraction, prepared.answerer
    with job.timed("abstraction"):
        exported, most = None, MOST_WORK // abstraction.levels if amend else MOST_TRANSITIONS
        if layout := plan_model(problem, space, abstraction, most, answerer.needs_model):
            plain = build_model(layout, abstraction, data.actions.names, job.executor)
            plain = amend(plain, space.unknown) if amend else plain
            exported = follow_paths(problem, layout.states, plain, MOST_TRANSITIONS)
    with job.timed("export"):
        files: tuple[str, ...] = ()
        if exported and job.folder:
            files = default_files(exported.model.n_transitions, job.format)
            exported = write_exports(problem, exported, job.folder, files, PROPERTY_FILES)
    checker = None
    if exported:
        written = job.folder / files[0] if job.folder else None
        checker = CrossCheckEngine(exported.model, written, job.engine, SMALLEST_BOUND, policies=False)
        answerer.use(exported, checker)
    with job.timed("checking"):
        on_model = {}
        for name, entry in problem.properties.items():
            with located(problem.source, f"properties.{name}"):
                on_model[name] = answerer.on_model(entry)
    with job.timed("tighter bounds"):
        answers = {
            name: with_start(problem, answerer.answer(name, entry, on_model[name]))
            for name, entry in problem.properties.items()
        }

    uses_model = any(answer.guarantee.kind != "observed" for answer in answers.values())
    is_default = problem.estimator.method == "adaptive"
    skipped = "The interval model is too large to build, so nothing was exported or cross-checked."
    return Result(
        problem, space, data, answers,
        supported=abstraction.supported.reshape(*space.grid.shape, -1),
        model=exported.model if exported else None,
        model_states=exported.states if exported else ModelStates(space),
        model_files=files,
        cross_check=checker.summary() if checker else CrossCheck({}, None, None, (skipped,)),
        residuals=samples.residuals if is_default else None,
        settings=abstraction.settings,
        notes=(*abstraction.notes, *(abstraction.remarks() if uses_model else ())),
        timings=job.timings,
        law=samples.law if is_default else None,
        is_flagged=abstraction.guarantee == NO_GUARANTEE,
    )  # fmt: skip
