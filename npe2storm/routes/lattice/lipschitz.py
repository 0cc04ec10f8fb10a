"""The paper's Algorithm 1 on a problem: the Lipschitz constant of the transition density."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from math import log

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.kernel.bandwidths import select_bandwidth
from npe2storm.laws.kernel.bernstein import Design
from npe2storm.laws.kernel.density import ConditionalDensity
from npe2storm.laws.kernel.kernels import Kernel, kernel_named
from npe2storm.laws.kernel.steepest_slope import scaled_rate, steepest
from npe2storm.problem import Problem, load_problem, load_transitions
from npe2storm.problem.definition import located
from npe2storm.problem.schema import KNOWN_LAW_METHODS, rules_of
from npe2storm.runtime.progress import track
from npe2storm.runtime.threads import one_blas_thread
from npe2storm.space.grid import Grid, on_clipped_edge

FEWEST_SAMPLES = 50  # per action and repeat
EDGE_SHIFT = 1.1  # on the edge, a linear fit sees the slope this many deviations of the kernel inside


@dataclass(frozen=True)
class ActionConstant:
    estimate: float
    margin: float | None  # the half-width of Theorem 3.14's range; None without [assumptions]
    # Asymptotic bounds at the problem's confidence, away from the edge; None without [assumptions].
    error_at_a_point: float | None  # of one slope: Theorem 3.8
    error_everywhere: float | None  # of the estimate: Corollary 3.11
    by_variable: dict[str, float]
    samples: int  # per repeat
    bandwidth: dict[str, list[float]]


@dataclass(frozen=True)
class LipschitzConstant:
    """The largest over the actions. The range is asymptotic, and no confidence interval."""

    estimate: float
    lower: float | None
    upper: float | None
    repeats: int
    edge_corrected: bool
    actions: dict[str, ActionConstant]
    notes: list[str]


def estimate_lipschitz(
    problem: Problem | str, data: Transitions | None = None, executor: Executor | None = None
) -> LipschitzConstant:
    """As published under `method = "paper"`, and otherwise without the bias at the edge of the ranges.
    `data` are the problem's transitions, if they are at hand."""
    problem = load_problem(problem)
    if problem.estimator.method in KNOWN_LAW_METHODS:
        problem, data = problem.changed(estimator={"method": None}, data={"law": None}), None
    data = load_transitions(problem, executor) if data is None else data
    settings, published = problem.lipschitz, problem.estimator.method == "paper"
    repeats, d = settings.repeats or 1, len(problem.names)
    box = np.hstack([[problem.lo, problem.hi], np.transpose([settings.next[name] for name in problem.names])])
    designs: list[list[Design]] = [[] for _ in data.actions.names]
    slopes, searched = np.zeros((repeats, len(data.actions), d)), 1.0
    with located(problem.source, "lipschitz"), one_blas_thread():
        kernel = kernel_named(
            (settings if problem.keys.lipschitz.given("kernel") else problem.estimator).kernel
        )
        parts = track(_repeats(problem, data, repeats, executor), "Searching for the steepest slope", repeats)
        for repeat, part in enumerate(parts):
            for action, (x, y) in enumerate(part):
                if len(x) < FEWEST_SAMPLES:
                    raise InputError(
                        f"action {data.actions.names[action]!r} has {len(x)} samples per repeat, and a slope "
                        f"needs at least {FEWEST_SAMPLES}; give more samples or fewer repeats"
                    )
                h_x, h_y = _bandwidths(problem, x, y, box, kernel, designs[action])
                designs[action].append(Design(len(x), problem.hi - problem.lo, h_x, h_y, kernel))
                estimate = ConditionalDensity(
                    x, _without_atoms(problem.domain, y, box, h_y), h_x, h_y, kernel
                )
                found = steepest(estimate, box, edge_free=not published)
                slopes[repeat, action], searched = found.slopes, min(searched, found.searched)

    risk = (1 - problem.estimator.confidence) / (repeats * len(data.actions))
    actions = {
        name: _action_constant(problem, design, means, risk)
        for name, means, (design, *_) in zip(data.actions.names, slopes.mean(0), designs)
    }
    ranges = [
        (a.estimate - a.margin, a.estimate + a.margin) for a in actions.values() if a.margin is not None
    ]
    lower, upper = np.max(ranges, axis=0).clip(0).tolist() if ranges else (None, None)
    largest = max(action.estimate for action in actions.values())
    return LipschitzConstant(
        largest, lower, upper, repeats, not published, actions, _notes(problem, data, searched)
    )


def _repeats(
    problem: Problem, data: Transitions, repeats: int, executor: Executor | None
) -> Iterator[list[tuple[Floats, Floats]]]:
    """Per repeat, each action's samples: fresh ones from a simulator, or a part of a file's."""
    for repeat in range(repeats):
        if problem.simulator and repeat:
            data = problem.simulator.draw(problem.samples, (problem.seed, repeat), executor)
        part = slice(None) if problem.simulator else slice(repeat, None, repeats)
        own = (np.flatnonzero(data.action == action)[part] for action in range(len(data.actions)))
        yield [(data.x[index], data.y[index]) for index in own]


def _bandwidths(
    problem: Problem, x: Floats, y: Floats, box: Floats, kernel: Kernel, earlier: list[Design]
) -> tuple[Floats, Floats]:
    if problem.estimator.method == "paper" or problem.keys.lipschitz.given("bandwidth"):
        x_rule, y_rule = rules_of(problem.lipschitz.bandwidth)
        h_x, h_y = select_bandwidth(x, x_rule, kernel), select_bandwidth(y, y_rule, kernel)
    else:
        h_x, h_y = (earlier[0].h_x, earlier[0].h_y) if earlier else scaled_rate(x, y, box, kernel)
    if not np.all(h_y > 0) or not np.all(h_x > 0):
        name = problem.names[int(np.argmin(h_y if not np.all(h_y > 0) else h_x))]
        raise InputError(
            f"the samples of {name} show no spread, so there is no density to take a slope of; "
            "to estimate that of the smoothed samples, give the bandwidth as a number"
        )
    return h_x, h_y


def _without_atoms(domain: Grid, y: Floats, box: Floats, h_y: Floats) -> Floats:
    """Mass on a clipped edge is no part of the density, so it is moved out of the kernel's reach."""
    return np.where(on_clipped_edge(domain, y)[:, None], box[1, len(h_y) :] + 100 * h_y, y)


def _action_constant(problem: Problem, design: Design, slopes: Floats, risk: float) -> ActionConstant:
    known, published = problem.assumptions, problem.estimator.method == "paper"
    estimate, density, third = float(slopes.max()), known.density, known.third_derivative
    margin = at_a_point = everywhere = None
    if density is not None and third is not None:
        margin = design.lipschitz_margin(density, third, published)
        if not published and known.second_derivative:
            margin += EDGE_SHIFT * design.kernel.deviation * float(design.h_x.sum()) * known.second_derivative
        at_a_point = design.slope_error(density, third, estimate + margin, log(6 / risk))
        everywhere = design.lipschitz_error(density, third, estimate + margin, risk)
    bandwidth = {"x": design.h_x.tolist(), "y": design.h_y.tolist()}
    by_variable = dict(zip(problem.names, slopes.tolist()))
    return ActionConstant(estimate, margin, at_a_point, everywhere, by_variable, int(design.n), bandwidth)


def _notes(problem: Problem, data: Transitions, searched: float) -> list[str]:
    known, notes = problem.assumptions, []
    if known.density is None or known.third_derivative is None:
        notes.append(
            "The estimate is no bound: it can be too low, most of all from few samples. For a range around "
            "it, give density and third_derivative in [assumptions]."
        )
    elif problem.estimator.method != "paper" and known.second_derivative is None:
        notes.append("With second_derivative in [assumptions], the range also allows for a peak on the edge.")
    if problem.estimator.method == "paper":
        notes.append(
            "As published, the estimate is too low, even many times, unless the bandwidth is small against "
            "the noise and the steepest slope lies well inside the ranges. The default method does better."
        )
    if searched < 0.99:
        notes.append(f"Only {searched:.0%} of the state ranges had samples enough to be searched.")
    if data.drawn_from is None and known.density is not None:
        notes.append("The range takes the samples to be independent and uniform on the state ranges.")
    return notes
