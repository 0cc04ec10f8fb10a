"""An interval model answers for every cell."""

from dataclasses import replace

import numpy as np

from npe2storm.data.budget import Budget, Episodes
from npe2storm.errors import InputError
from npe2storm.pctl.parser import parse
from npe2storm.pctl.syntax import TRUE, And, Formula, Label, Not, Probability, labels_of
from npe2storm.problem import Problem
from npe2storm.results.result import Result
from npe2storm.routes.job import Job
from npe2storm.routes.route import Case, Route
from npe2storm.routes.samples import Samples, Source
from npe2storm.solvers.forward.objective import Scene, objective_of
from npe2storm.solvers.forward.plain import Trials
from npe2storm.solvers.forward.playing import is_table, survey
from npe2storm.solvers.forward.runs import LONGEST_RUN
from npe2storm.space.regions import Boxes
from npe2storm.space.states import TERMINATED

RESTS = 500  # steps that stand for staying in a state in which episodes terminate, under each action


class Model(Route):
    name, lattice = "lattice", True

    def refuses(self, case: Case) -> str:
        return ""

    def solve(self, problem: Problem, source: Source, job: Job, share: float = 1) -> Result:
        return lattice_result(problem, *surveyed(problem, source, job, share), job)


def lattice_result(problem: Problem, own: Problem, samples: Samples, job: Job) -> Result:
    """`own` is the problem as the lattice takes it."""
    from npe2storm.routes.lattice.result import answer_on_lattice
    from npe2storm.routes.lattice.start_claim import on_average

    result = on_average(answer_on_lattice(own, samples, job))
    return replace(result, problem=replace(own, keys=problem.keys))


def surveyed(problem: Problem, source: Source, job: Job, share: float = 1) -> tuple[Problem, Samples]:
    """What a lattice is made of, from that share of a budget."""
    if isinstance(source, Samples):
        return problem, source
    with job.timed("data"):
        calls = int(share * source.left)
        scene = Scene(problem.domain, problem.regions, (problem.lo, problem.hi))
        steps = problem.environment and problem.environment.most_steps
        staying = objective_of(parse(f'P=? [ G<={steps or LONGEST_RUN} !"outside" ]'), scene, {})
        if isinstance(source, Episodes) and problem.controller:
            Trials(source, scene, [staying], problem.controller.chooser()).spend(calls)
        else:
            survey(source, scene, [staying], calls)
    return modelled(problem, source)


def modelled(problem: Problem, budget: Budget) -> tuple[Problem, Samples]:
    """With what the budget has shown so far. The states in which episodes terminated become a region, in
    which runs stay and earn nothing."""
    data = budget.data
    if not isinstance(budget, Episodes):
        return problem, Samples(problem.domain, data)
    problem = problem.starting_at(np.concatenate(budget.starts))
    ends = np.unique(np.concatenate([data.x[:0], *budget.ends]), axis=0)
    ends = ends[problem.domain.cell_of(ends) >= 0]
    if not len(ends) and not any(
        TERMINATED in labels_of(entry.formula) for entry in problem.properties.values()
    ):
        return problem, Samples(problem.domain, data)
    cells, actions = problem.domain.cell_of, len(data.actions)
    if not is_table(problem.domain, actions) or np.isin(cells(ends), cells(data.x)).any():
        raise InputError(
            f"{problem.source}: a model cannot tell from the state whether an episode has terminated; the "
            'route "start" needs none'
        )
    rests = np.repeat(ends, RESTS * actions, 0)
    taken = np.resize(np.arange(actions), len(ends) * RESTS * actions)
    action = np.r_[data.action, taken].astype(np.int32)
    u = None if data.u is None else data.actions.inputs[action]
    data = replace(data, x=np.r_[data.x, rests], y=np.r_[data.y, rests], action=action, u=u)
    rewards = {
        name: keys.model_copy(update={"per_step": f'({keys.per_step}) * (!"{TERMINATED}")'})
        for name, keys in problem.keys.rewards.items()
    }
    return replace(
        problem,
        keys=problem.keys.model_copy(update={"rewards": rewards}),
        regions=problem.regions | {TERMINATED: Boxes(ends, ends)},
        properties={
            name: replace(entry, formula=_ending(entry.formula)) for name, entry in problem.properties.items()
        },
    ), Samples(problem.domain, data)


def _ending(formula: Formula) -> Formula:
    """A goal that is not met on terminating never will be. Saying so spares a model its doubt of rests."""
    if not isinstance(formula, Probability) or formula.path.first:
        return formula
    going, stay = Not(Label(TERMINATED)), formula.path.stay
    return replace(formula, path=replace(formula.path, stay=going if stay == TRUE else And((stay, going))))
