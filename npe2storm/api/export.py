"""The command `export`: the interval model alone, of any size."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.formats import ModelOutput, format_of
from npe2storm.problem import Problem, load_problem
from npe2storm.problem.closed_loop import open_loop
from npe2storm.routes.job import Job
from npe2storm.routes.lattice.methods import require_memory
from npe2storm.routes.lattice.model_files import exported_model, write_exports
from npe2storm.routes.lattice.result import prepare
from npe2storm.routes.model import surveyed
from npe2storm.routes.samples import LawSource, composed, gather
from npe2storm.routes.start.reduction import NotReducible, reduce
from npe2storm.routes.table import INFORMATIVE, choose_route, open_budget
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.outputs import spare_inputs
from npe2storm.runtime.threads import one_blas_thread
from npe2storm.solvers.forward.pools import fit_pools

MOST_TRACKED = 100_000_000  # transitions of a model that follows path formulas, which is held in memory


def export(
    problem: Problem | Path | str,
    path: Path | str,
    *,
    law: LawSource = None,
    workers: int = 1,
    scheduler: str | None = None,
    force: bool = False,
) -> list[Path]:
    """Write the interval model in the format of the suffix, with its property files and state table."""
    from npe2storm.report.tables import write_states

    problem, path = open_loop(load_problem(problem)), Path(path)
    output = ModelOutput(path, force)
    if problem.cells or _takes_a_lattice(problem, None):
        require_memory(problem)
    stem, sources = path.name[: path.name.lower().rindex(format_of(path))], problem.files
    props, table = (f"{stem}.storm.props", f"{stem}.prism.props"), f"{stem}.states.csv"
    with (
        output.writing(path.name, *props, table) as folder,
        open_executor(workers, scheduler) as executor,
        one_blas_thread(),
    ):
        if problem.environment and law is None:
            with closing(problem.environment):
                problem, samples = surveyed(problem, open_budget(problem, executor), Job(executor))
        else:
            samples = gather(problem, executor, law=law)
            problem, samples = composed(problem, samples)
        reduction = None
        if not (problem.cells or _takes_a_lattice(problem, samples.data)):
            try:
                reduction = reduce(problem, fit_pools(problem.domain, samples.data, samples.given))
            except NotReducible as reason:
                raise InputError(
                    f"{problem.source}: there is no model to export, since {reason}; `run` still gives "
                    "bounds for the initial set"
                ) from None
            problem, samples = reduction.problem, gather(reduction.problem, executor, reduction.data)
        with TemporaryDirectory(dir=folder) as scratch:
            prepared = prepare(problem, samples, Job(executor), reduction, Path(scratch))
            exported = exported_model(problem, prepared, MOST_TRACKED)
            assert exported
            write_exports(exported, folder, (path.name,), props)
        write_states(exported.layers.states, folder / table, len(exported.layers.rows))
        written = [path.parent / file.name for file in sorted(folder.iterdir())]
        spare_inputs(written, sources)
    return written


def _takes_a_lattice(problem: Problem, data: Transitions | None) -> bool:
    """Otherwise the model has only the variables that matter."""
    is_small = len(problem.names) <= INFORMATIVE and problem.estimator.route != "start"
    return choose_route(problem, data).lattice or is_small
