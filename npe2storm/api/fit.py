"""A law that is fitted once and serves many questions."""

from pathlib import Path

from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.system_law import Law, fit_system, require_a_fit
from npe2storm.problem import Problem, load_problem
from npe2storm.problem.definition import located
from npe2storm.problem.schema import KNOWN_LAW_METHODS
from npe2storm.routes.samples import gather
from npe2storm.runtime.executors import open_executor
from npe2storm.runtime.threads import one_blas_thread


def fit(
    problem: Problem | Path | str,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    data: Transitions | None = None,
) -> Law:
    """The default method's law for the problem's variables and data, or for `data`."""
    problem = load_problem(problem)
    with open_executor(workers, scheduler) as executor, one_blas_thread():
        if data is None and problem.estimator.method in KNOWN_LAW_METHODS:
            raise InputError(f'{problem.source}: method "{problem.estimator.method}" has no samples to fit')
        law = fit_system(problem.domain, gather(problem, executor, data).data)
    with located(problem.source, "data"):
        require_a_fit(law, law.data)
    return law
