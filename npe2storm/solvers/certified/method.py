"""Bounds that hold at a finite number of samples, given a Lipschitz constant of the transition density."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from npe2storm.abstraction.counts import Counts, require_exact_actions
from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.binomial import clopper_pearson
from npe2storm.pctl.course import Course, Pair
from npe2storm.solvers.certified.certificate import Certificate
from npe2storm.solvers.certified.lipschitz_test import least_lipschitz
from npe2storm.solvers.certified.windows import landing_places
from npe2storm.space.states import StateSpace

FALSE_REFUSAL = 1e-4  # the chance that a valid constant is refused
MODEL_SHARE = 0.2  # of the risk; the recursion on sub-cells has the remainder


class CertifiedAbstraction(Abstraction):
    """The confidence covers the interval model and `operators` probability operators together. Say
    `nested` if any of them lies within another, and `estimated` if the constant came from the data."""

    has_own_bounds = True

    def __init__(
        self,
        space: StateSpace,
        data: Transitions,
        lipschitz: float,
        confidence: float = 0.95,
        operators: int = 1,
        nested: bool = False,
        estimated: bool = False,
    ) -> None:
        require_exact_actions(data, "certified")
        if nested and len(data.actions) > 1:
            raise InputError(
                'method = "certified" takes no nested probability operator when there are several actions: '
                "the inner result would carry the held-out samples into the choice of the policy. Check the "
                'inner property first and name its cells as a region, or use method = "adaptive"'
            )
        shown = _require_plausible(space, data, lipschitz)
        self.space, self.lipschitz, self.risk = space, lipschitz, (1 - confidence) * MODEL_SHARE
        self.certificate = Certificate(space, data, lipschitz, 1 - confidence - self.risk, operators, nested)
        self.supported = self.certificate.supported
        self.counts = Counts(space, data, landing_places(space.grid, data.y))
        self.distance = _mean_distances(space, data, self.counts.trials)
        self.guarantee = _guarantee(confidence, lipschitz, estimated, _chained(data))
        self.settings: dict[str, Any] = {
            "method": "certified",
            "confidence": confidence,
            "lipschitz": lipschitz,
            "lipschitz_shown_by_data": shown,
            "subcells": list(self.certificate.fine.shape),
            "window_sizes": len(self.certificate.sizes),
            "operators": operators,
        }
        self.notes: list[str] = []

    def layout(self, allowed: Allowed) -> Layout:
        return Layout.flat(self.space, self.supported, self.expected_transitions(), self.rows)

    def expected_transitions(self) -> int:
        return self.counts.n_entries + int(np.count_nonzero(self.counts.trials == 0))

    def rows(self, executor: Executor | None) -> Iterable[Rows]:
        return self.counts.rows(self._bounds)

    def bound(self, pessimistic: Course, optimistic: Course) -> Pair | None:
        """The theorem is for an until."""
        worst, best = pessimistic.until, optimistic.until
        return self.certificate.solve(worst, best) if worst and best else None

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate | None:
        worst, best = pessimistic.until, optimistic.until
        return self.certificate.estimate(worst, best) if worst and best else None

    def _bounds(self, rows: Ints, counts: Ints, trials: Ints) -> tuple[Floats, Floats]:
        """The column after the cells counts the rest: all that leaves, or lands on a clipped edge."""
        grid, n = self.space.grid, self.space.n_cells
        volume = np.prod(grid.boxes[1] - grid.boxes[0], axis=1)
        slack = self.lipschitz * self.distance[rows, None] * np.r_[volume, volume.sum()]
        least, most = clopper_pearson(counts[:, : n + 1], trials, self.risk / (2 * self.counts.n_entries))
        lower, upper = np.zeros((2, *counts.shape))
        lower[:, :n], upper[:, :n] = (least - slack)[:, :n], (most + slack)[:, :n]
        # The constant says nothing of how the rest is divided, so each part may take all of it.
        parts = np.unique(self.certificate.state[self.certificate.rest])
        upper[:, parts] += (most + slack)[:, n:]
        if len(parts) == 1 and parts[0] >= n:
            lower[:, parts] = (least - slack)[:, n:]
        return lower, upper


def _require_plausible(space: StateSpace, data: Transitions, lipschitz: float) -> float:
    risk, shown = FALSE_REFUSAL / len(data.actions), 0.0
    for action, name in enumerate(data.actions.names):
        own = data.action == action
        shown = max(shown, least_lipschitz(space.grid, data.x[own], data.y[own], risk))
        if shown > lipschitz:
            raise InputError(
                f"[assumptions] lipschitz = {lipschitz:g} is contradicted by the data: under action {name!r} "
                f"the transition density has a slope of at least {shown:.3g}, and its largest is likely well "
                "above that. Give a constant that holds on all of the state ranges, or use another method"
            )
    return shown


def _mean_distances(space: StateSpace, data: Transitions, trials: Ints) -> Floats:
    """Per row, the largest mean 1-norm distance from a point of the cell to its samples: from a corner."""
    taken, grid = data.action >= 0, space.grid
    row = grid.cell_of(data.x[taken]) * len(data.actions) + data.action[taken]
    mean = np.column_stack([np.bincount(row, x, len(trials)) / trials.clip(1) for x in data.x[taken].T])
    lo, hi = (np.repeat(corner, len(data.actions), axis=0) for corner in grid.boxes)
    return np.maximum(mean - lo, hi - mean).sum(1)


def _chained(data: Transitions) -> bool:
    """Whether samples start where others ended, as in a log, even one given as shuffled pairs."""
    if data.drawn_from is not None:
        return False
    if data.stretch is not None:
        return bool((np.diff(data.stretch) == 0).any())
    mix = np.random.default_rng(0).random(data.x.shape[1])
    starts, ends = (data.x * mix).sum(1), (data.y * mix).sum(1)
    values, repeats = np.unique(starts, return_counts=True)
    return bool(np.mean(starts[1:] == ends[:-1]) > 0.25 or np.isin(ends, values[repeats == 1]).mean() > 0.25)


def _guarantee(confidence: float, lipschitz: float, estimated: bool, chained: bool) -> Guarantee:
    doubts = ["the Lipschitz constant is estimated from the data"] * estimated
    doubts += ["the samples follow one another, and so are not independent"] * chained
    if doubts:
        return Guarantee(
            "asymptotic", None, f"These bounds are only asymptotic, not certified: {' and '.join(doubts)}."
        )
    return Guarantee(
        "certified",
        confidence,
        f"With confidence {confidence:g}, all bounds hold at once, at every point of every cell, provided "
        f"that the samples are independent and the transition density has Lipschitz constant {lipschitz:g}.",
    )
