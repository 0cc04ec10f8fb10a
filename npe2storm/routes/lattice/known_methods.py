"""The abstractions of a law that the user knows, in whole or but for its noise."""

import numpy as np

from npe2storm.abstraction.known.coded_law import coded_laws
from npe2storm.abstraction.known.equation_law import EquationLaw
from npe2storm.abstraction.known.motion import KnownMotion
from npe2storm.arrays import Floats
from npe2storm.data.equations import Equations
from npe2storm.data.feedback import Rule
from npe2storm.data.noises import NoiseSamples
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.additive import with_residuals
from npe2storm.problem import Problem
from npe2storm.problem.definition import located
from npe2storm.solvers.known_law import CODE, EQUATIONS, POINTS, KnownLawAbstraction, from_samples
from npe2storm.space.states import StateSpace

TRIED = 2000  # steps, which show whether a count keeps to its values and a rule to its inputs
TOGETHER = (
    "Noises that were sampled together may depend on each other, and the bounds allow for that. If you know "
    "that they do not, independent_noise = true under [assumptions] gives narrower ones, and sooner."
)


def known_law(
    problem: Problem, space: StateSpace, data: Transitions, start: Floats | None
) -> KnownLawAbstraction:
    actions, confidence, equations = data.actions, problem.estimator.confidence, problem.equations
    if equations is None:
        motion = KnownMotion(space.grid, actions, coded_laws(problem.law, space.grid, actions))
        return KnownLawAbstraction(
            space, motion, POINTS if problem.estimator.method == "point-mdp" else CODE, start
        )
    if is_assumed := problem.assumptions.additive_noise:
        with located(problem.source, "assumptions.additive_noise"):
            equations = with_residuals(equations, data, problem.assumptions.independent_noise)
    with located(problem.source, "dynamics"):
        if not is_assumed:
            _try(problem, equations)
        law = EquationLaw(equations, 1 - confidence, _rule(problem))
        has_samples = any(isinstance(each, NoiseSamples) for each in equations.noises)
        motion = KnownMotion(space.grid, actions, [(np.arange(len(actions)), law)])
        guarantee = from_samples(confidence, is_assumed) if has_samples else EQUATIONS
        found = KnownLawAbstraction(space, motion, guarantee, start)
    found.notes += [TOGETHER] * any(len(each.names) > 1 for each in equations.noises)
    return found


def _rule(problem: Problem) -> tuple:
    if not (problem.controller and problem.is_closed):
        return ()
    if not isinstance(problem.controller.code, Rule):
        raise InputError(
            "nothing can be proved of a controller that is code; write it as a rule, or sample the equations "
            "with [data] samples = 100000"
        )
    return problem.controller.code.expressions


def _try(problem: Problem, equations: Equations) -> None:
    assert problem.simulator
    rng, domain, actions = np.random.default_rng(0), problem.domain, problem.simulator.actions
    x = domain.drawn(domain.lo, domain.hi, TRIED, rng)
    if problem.controller and problem.is_closed:
        u = problem.controller(x)[:, 1:]
    else:
        u = actions.inputs[rng.integers(len(actions), size=TRIED)]
    y = equations(x, np.column_stack([u, *(each.drawn(TRIED, rng) for each in actions.disturbances)]), rng)
    domain.require_listed(y, "the equation gives")
