"""Answers for every cell, from the interval model that is exported and checked."""

import logging
from dataclasses import replace
from pathlib import Path

from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import NO_GUARANTEE
from npe2storm.abstraction.rows import MOST_TRANSITIONS
from npe2storm.engines.crosscheck import CrossCheck
from npe2storm.errors import InputError
from npe2storm.formats import default_files
from npe2storm.pctl.export import PROPERTY_FILES
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.lattice.answerer import Answerer
from npe2storm.routes.lattice.methods import abstract
from npe2storm.routes.lattice.model_files import (
    Prepared,
    Reduced,
    confirmed,
    exported_model,
    solver_for,
    write_exports,
)
from npe2storm.routes.lattice.resolution import Cells, default_cells, refinements
from npe2storm.routes.samples import Samples
from npe2storm.space.grid import shape_text

SKIPPED = "The interval model is too large for Storm, so nothing was exported or cross-checked."

log = logging.getLogger("npe2storm")


def prepare(
    problem: Problem, samples: Samples, job: Job, reduced: Reduced | None = None, spool: Path | None = None
) -> Prepared:
    """Cells that the problem leaves open are made finer while their size keeps a threshold undecided. The
    finer ones are taken only if they decide more, since they make the model larger. With a folder to `spool`
    to, the model is only for export, and may have any size."""

    def on(cells: Cells | None) -> Prepared:
        with job.timed("estimation"):
            space, abstraction = abstract(problem, samples, cells, reduced.leak if reduced else 0.0)
        with job.timed("abstraction"):
            solver, prunes = solver_for(problem, space, abstraction, job.executor, spool)
        if samples.data.as_logged() is None:
            answerer = Answerer(problem, space, abstraction, solver)
        else:
            from npe2storm.routes.lattice.log_answerer import LogAnswerer

            answerer = LogAnswerer(problem, space, abstraction, solver, samples.data)
        answerer.coarseness = abstraction.coarseness
        with job.timed("solving"):
            for name, entry in problem.properties.items():
                with located(problem.source, f"properties.{name}"):
                    answerer.prepare(entry)
        return Prepared(space, abstraction, answerer, samples.data.actions.names, prunes, reduced)

    if problem.cells or problem.estimator.error is not None:
        return on(problem.cells)
    is_default = problem.estimator.method == "adaptive"
    with job.timed("estimation"):
        cells = default_cells(problem, samples.law if is_default else None)
    chosen = last = on(cells)

    def undecided(prepared: Prepared) -> list[bool]:
        with job.timed("solving"):
            found = map(prepared.answerer.finer_cells_may_decide, problem.properties.values())
            return [may_decide for may_decide in found if may_decide is not None]

    for finer in refinements(problem, cells) if is_default else ():
        if not any(undecided(last)):
            break
        log.info("Trying %s cells, to decide a threshold.", shape_text(finer))
        try:
            last = on(finer)
        except InputError:  # they do not fit
            break
        chosen = last if len(undecided(last)) < len(undecided(chosen)) else chosen
    chosen.abstraction.settings["cells"] = list(chosen.space.grid.shape)
    return chosen


def answer_on_lattice(problem: Problem, samples: Samples, job: Job, reduced: Reduced | None = None) -> Result:
    prepared, answers = prepare(problem, samples, job, reduced), {}
    space, abstraction, answerer = prepared.space, prepared.abstraction, prepared.answerer
    with job.timed("solving"):
        for name, entry in problem.properties.items():
            with located(problem.source, f"properties.{name}"):
                answers[name] = answerer.answer(name, entry)

    with job.timed("export"):
        exported, files = exported_model(problem, prepared, MOST_TRANSITIONS), tuple[str, ...]()
        if exported and job.folder:
            files = default_files(exported.model.n_transitions, job.format)
            write_exports(exported, job.folder, files, PROPERTY_FILES)
    with job.timed("checking"):
        written = job.folder / files[0] if job.folder and files else None
        cross_check = (
            confirmed(exported, written, job.engine) if exported else CrossCheck({}, None, None, (SKIPPED,))
        )
    for name, why in (exported.unfollowed if exported else dict.fromkeys(answers, "")).items():
        notes = (*answers[name].notes, *[f"It has no checked bounds, since {why}."] * bool(why))
        answers[name] = replace(
            answers[name], imdp_lower=None, imdp_upper=None, imdp_verdict=None, notes=notes
        )

    uses_model = any(answer.guarantee.kind != "observed" for answer in answers.values())
    is_default = problem.estimator.method == "adaptive"
    return Result(
        problem, space, samples.data, answers,
        supported=abstraction.supported.reshape(*space.grid.shape, -1),
        model=exported.model if exported else None,
        model_states=exported.layers.states if exported else ModelStates(space),
        model_files=files,
        cross_check=cross_check,
        residuals=samples.residuals if is_default else None,
        settings=abstraction.settings,
        notes=(*abstraction.notes, *(abstraction.remarks() if uses_model else ())),
        timings=job.timings,
        law=samples.law if is_default else None,
        is_flagged=abstraction.guarantee == NO_GUARANTEE,
    )  # fmt: skip
