"""For an answer without a lattice, a model over the variables that matter, and what Storm finds on it."""

from dataclasses import replace

import numpy as np

from npe2storm.errors import InputError
from npe2storm.pctl.evaluate import verdict_of
from npe2storm.pctl.syntax import Operator
from npe2storm.results.claim import Basis, join
from npe2storm.results.result import Answer, Result
from npe2storm.routes.job import Job
from npe2storm.routes.samples import gather
from npe2storm.routes.start.reduction import NotReducible, reduce
from npe2storm.routes.start.result import without_a_model


def with_reduced_model(result: Result, job: Job) -> Result:
    """The model's bounds over all the initial cells stand beside the answers', and check them."""
    from npe2storm.routes.lattice.result import answer_on_lattice
    from npe2storm.solvers.forward.pools import fit_pools

    try:
        if result.problem.environment:
            raise NotReducible("an environment's states are too many for a table")
        if result.guarantee.kind == "none":
            raise NotReducible("the log does not bear out a Markov model")
        with job.timed("reduction"):
            law = fit_pools(result.problem.domain, result.data, result.law)
            reduction = reduce(result.problem, law)
        samples = gather(reduction.problem, job.executor, reduction.data)
        reduced = answer_on_lattice(reduction.problem, samples, job, reduction)
        if reduced.model is None:
            raise NotReducible("a model of the variables that matter would be too large")
    except (NotReducible, InputError) as error:
        return without_a_model(result, str(error).removeprefix(f"{result.problem.source}: "))
    answers = {
        name: _checked_by(result, answer, reduced.answers[name]) for name, answer in result.answers.items()
    }
    return replace(
        result,
        answers=answers,
        model=reduced.model,
        model_states=reduced.model_states,
        model_files=reduced.model_files,
        cross_check=reduced.cross_check,
        notes=(*result.notes, reduction.sentence),
        reduced=replace(reduced, answers={name: _checked(each) for name, each in reduced.answers.items()}),
    )


def _checked_by(result: Result, answer: Answer, reduced: Answer) -> Answer:
    if reduced.imdp_lower is None or reduced.imdp_upper is None:
        return answer
    starts, formula = reduced.space.initial, result.problem.properties[answer.name].formula
    lower, upper = float(reduced.imdp_lower.flat[starts].min()), float(reduced.imdp_upper.flat[starts].max())
    assert isinstance(formula, Operator)
    verdict = verdict_of(lower, upper, formula.threshold) if formula.threshold else None
    assert answer.start
    basis = Basis.half_of("model", reduced.guarantee)
    model = replace(answer.start, lower=lower, upper=upper, below=basis, above=basis)
    start = join(answer.start, model).judged(formula.threshold)
    return replace(
        answer,
        lower=np.full(answer.lower.shape, start.lower),
        upper=np.full(answer.lower.shape, start.upper),
        verdict=None if start.verdict is None else np.full(answer.lower.shape, start.verdict),
        start=start,
        imdp_lower=np.full(answer.lower.shape, lower),
        imdp_upper=np.full(answer.lower.shape, upper),
        imdp_verdict=None if verdict is None else np.full(answer.lower.shape, verdict),
        tighter=True,
    )


def _checked(answer: Answer) -> Answer:
    """Only the model allows for the other variables leaving their box, so only its bounds are kept."""
    least, greatest = (np.full(answer.lower.shape, end) for end in answer.range)
    lower = least if answer.imdp_lower is None else answer.imdp_lower
    upper = greatest if answer.imdp_upper is None else answer.imdp_upper
    estimate = answer.estimate.clip(lower, upper)
    return replace(
        answer, lower=lower, upper=upper, estimate=estimate, verdict=answer.imdp_verdict, tighter=False,
        policy=None, progress=None, start=None,
    )  # fmt: skip
