"""The empirical interval MDP of the paper's Section 5.3."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.abstraction.counts import Counts, require_exact_actions
from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.point_model import PointModel
from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats, Ints
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError, suggest
from npe2storm.laws.binomial import chebyshev_margin, clopper_pearson
from npe2storm.pctl.course import Course
from npe2storm.space.states import StateSpace

SCOPES = {"chebyshev": "Each interval on its own holds", "clopper-pearson": "All intervals at once hold"}


class EmpiricalAbstraction(Abstraction):
    """The share of a cell's samples that lands in each state, with Chebyshev's margin (5.2) per entry,
    or with Clopper-Pearson intervals and a union bound over all entries."""

    def __init__(
        self, space: StateSpace, data: Transitions, confidence: float = 0.95, margin: str = "chebyshev"
    ) -> None:
        if margin not in SCOPES:
            raise InputError(f"there is no margin {margin!r}; {suggest(margin, SCOPES)}")
        require_exact_actions(data, "empirical")
        self.space, self.actions, self.margin, self.risk = space, data.actions.names, margin, 1 - confidence
        self.counts = Counts(space, data, space.state_of(data.y))
        self.supported = self.counts.trials.reshape(space.n_cells, -1) > 0
        self.guarantee = Guarantee(
            "cell-average",
            confidence,
            f"{SCOPES[margin]} the average chance over a cell's samples, with confidence {confidence:g} if "
            "the samples are independent. Single points of a cell can lie beyond these bounds.",
        )
        self.settings: dict[str, Any] = {"method": "empirical", "margin": margin, "confidence": confidence}
        self.notes: list[str] = []

    def layout(self, allowed: Allowed) -> Layout:
        return Layout.flat(self.space, self.supported, self.expected_transitions(), self.rows)

    def expected_transitions(self) -> int:
        return self.counts.n_entries + int(np.count_nonzero(~self.supported))

    def rows(self, executor: Executor | None) -> Iterable[Rows]:
        return self.counts.rows(self._bounds)

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate:
        return self._frequencies.estimate(pessimistic, optimistic)

    @cached_property
    def _frequencies(self) -> PointModel:
        return PointModel(self.space, self.supported, [self.counts.shares()], sampling_error=True)

    def _bounds(self, rows: Ints, counts: Ints, trials: Ints) -> tuple[Floats, Floats]:
        if self.margin == "clopper-pearson":
            lower, upper = clopper_pearson(counts, trials, self.risk / (2 * self.counts.n_entries))
        else:
            margin = chebyshev_margin(trials, self.risk)
            lower, upper = counts / trials - margin, counts / trials + margin
        return lower, upper * np.isin(np.arange(self.space.n_states), self.space.state_of_slot)
