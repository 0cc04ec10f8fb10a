"""An abstraction's interval model, and its files."""

import logging
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from npe2storm.abstraction.protocol import Abstraction
from npe2storm.abstraction.rows import SMALLEST_BOUND, assemble
from npe2storm.api.choose_method import abstract, require_memory
from npe2storm.api.fit import LawSource, gather
from npe2storm.api.log_answering import answerer_for, for_the_model
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError, suggest
from npe2storm.formats import MODULES, format_of, write_model, writer
from npe2storm.imdp import IntervalMDP
from npe2storm.pctl.evaluate import pair_solver
from npe2storm.pctl.export import property_files
from npe2storm.problem import Problem, load_problem
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.progress import stage
from npe2storm.runtime.staging import refuse_to_overwrite, staged
from npe2storm.runtime.threads import one_blas_thread
from npe2storm.space.grid import shape_text
from npe2storm.space.states import StateSpace

MOST_EXPORTED = 100_000_000  # transitions; a run builds fewer, since Storm must load them too
MOST_AS_TEXT = 2_000_000  # transitions

log = logging.getLogger("npe2storm")


def export(
    problem: Problem | Path | str,
    path: Path | str,
    *,
    law: LawSource = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> list[Path]:
    """Write the interval model in the format of the suffix, with its property files and state table."""
    from npe2storm.report import write_states

    problem, path = load_problem(problem), Path(path)
    writer(path)  # refuse a wrong suffix before the work
    require_memory(problem)
    stem = path.name[: path.name.lower().rindex(format_of(path))]
    with staged(path.parent) as folder, open_executor(workers, scheduler) as executor, one_blas_thread():
        samples = gather(problem, executor, law=law)
        with stage("Estimating"):
            space, abstraction = abstract(problem, samples)
            answerer = answerer_for(problem, space, samples.data, abstraction)
            for entry in problem.properties.values():
                answerer.prepare(entry, estimate=False)
        model = interval_model(
            problem, space, samples.data, abstraction, executor, MOST_EXPORTED, needed=True
        )
        assert model
        write_exports(
            problem, space, model, folder, (path.name,), (f"{stem}.storm.props", f"{stem}.prism.props")
        )
        write_states(space, folder / f"{stem}.states.csv")
        written = [path.parent / file.name for file in sorted(folder.iterdir())]
        refuse_to_overwrite(written, problem.files)
    return written


def interval_model(
    problem: Problem,
    space: StateSpace,
    data: Transitions,
    abstraction: Abstraction,
    executor: Executor,
    most: int,
    needed: bool,
) -> IntervalMDP | None:
    """None if it would have more than `most` transitions, unless it is `needed`."""
    expected = abstraction.expected_transitions()
    size = f"{space.n_states:,} states and about {float(f'{expected:.2g}'):,.0f} transitions"
    if expected <= most:
        log.info("The interval model will have %s.", size)
        return assemble(space, data.actions.names, abstraction.rows(executor), _header(space, abstraction))
    if needed:
        # Both the rows and their lengths grow with the number of cells.
        shrink = 0.95 * (most / expected) ** (0.5 / len(space.grid.axes))
        raise InputError(
            f"{problem.source}: state: the interval model would have {size}, and the limit is {most:,}; "
            f"{shape_text(max(1, int(cells * shrink)) for cells in space.grid.shape)} cells should fit"
        )
    log.info("The interval model would have %s, over the limit of %s: it is not built.", size, f"{most:,}")
    return None


def default_files(transitions: int, format: str | None) -> tuple[str, ...]:
    """The model files of a run. Storm checks the first."""
    if format is None:
        return ("model.drn", "model.prism") if transitions <= MOST_AS_TEXT else ("model.umb",)
    formats, format = [suffix[1:] for suffix in MODULES], format.lower().lstrip(".")
    if format not in formats:
        raise InputError(f"there is no model format {format!r}; {suggest(format, formats)}")
    return (f"model.{format}",)


def write_exports(
    problem: Problem,
    space: StateSpace,
    model: IntervalMDP,
    folder: Path,
    files: tuple[str, ...],
    props: tuple[str, str],
) -> IntervalMDP:
    """Write the model and the property files for Storm and PRISM. Returns the model as written, which
    has labels for the nested operators too."""
    from npe2storm.engines.native.engine import NativeEngine

    formulas = {name: entry.formula for name, entry in for_the_model(problem, model.several_actions).items()}
    nested = pair_solver(NativeEngine(model, SMALLEST_BOUND, policies=False))
    texts = property_files(formulas, space.labels, space.maybe, nested, model.several_actions, files, props)
    if texts.labels:
        model = replace(model, labels=model.labels | texts.labels)
    for file in files:
        write_model(model, folder / file)
    for name, text in zip(props, (texts.storm, texts.prism)):
        (folder / name).write_text(text, encoding="utf-8")
    return model


def _header(space: StateSpace, abstraction: Abstraction) -> str:
    first, last = space.n_cells, space.unknown - 1
    outside = f"State {first} is" if first == last else f"States {first} to {last} are"
    grid = shape_text(space.grid.shape)
    return (
        f"Written by npe2storm. Guarantee: {abstraction.guarantee.kind}. {abstraction.guarantee.statement}\n"
        f"States 0 to {first - 1} are the cells of a {grid} grid, in row-major order.\n"
        f'{outside} "outside": the run has left the state ranges. It moves on to "unknown".\n'
        f'State {space.unknown} is "unknown": the data say nothing of the run, '
        "so any label may or may not hold.\n"
        f"A lower bound of {SMALLEST_BOUND:g} stands for 0."
    )
