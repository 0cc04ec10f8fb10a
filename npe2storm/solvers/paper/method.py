"""The paper's abstraction: the extremes of the kernel estimate (2.7) over each cell."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.point_model import PointModel
from npe2storm.abstraction.protocol import Abstraction, Estimate, Guarantee
from npe2storm.abstraction.row_builder import interleave
from npe2storm.abstraction.rows import Rows
from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.laws.kernel.bandwidths import Rule, select_bandwidth
from npe2storm.laws.kernel.bernstein import Design
from npe2storm.laws.kernel.density import kernel_matrix
from npe2storm.laws.kernel.kernels import Kernel, kernel_named
from npe2storm.pctl.course import Course
from npe2storm.runtime.executors import in_order
from npe2storm.runtime.progress import track
from npe2storm.solvers.paper.rows import Smoother
from npe2storm.space.states import StateSpace

# Nodes times targets: what is cheap, what may be spent before the nodes are thinned, and the limit.
CHEAP_WORK, AMPLE_WORK, MOST_WORK = 2**21, 2e9, 3e10
MOST_NODES, MOST_NODES_PER_AXIS = 2e7, 4000
USUAL_FINENESS, MOST_FINENESS = 2, 32
WIDEST_TURNS = 10  # on a wrapped axis, a kernel this many periods wide is flat


class PaperAbstraction(Abstraction):
    """`bandwidth` is a rule or numbers for x, and for y too unless `next_bandwidth` is given.
    Pooled inputs are further coordinates of x."""

    guarantee = Guarantee(
        "asymptotic",
        None,
        "The paper's kernel estimate approaches the truth as the samples grow. Its intervals allow for "
        "neither sampling error nor smoothing bias, so these bounds can miss the truth.",
    )

    def __init__(
        self,
        space: StateSpace,
        data: Transitions,
        kernel: str = "gaussian",
        bandwidth: Rule = "scott",
        next_bandwidth: Rule | None = None,
    ) -> None:
        self.space, self.actions, self.kernel = space, data.actions.names, kernel_named(kernel)
        rules = bandwidth, bandwidth if next_bandwidth is None else next_bandwidth
        self.smoothers = list(
            self._pooled(data, *rules) if data.actions.pooled else self._apart(data, *rules)
        )
        self.supported = np.column_stack([smoother.supported.ravel() for smoother in self.smoothers])
        fineness = min(smoother.fineness for smoother in self.smoothers)
        self.settings: dict[str, Any] = {
            "method": "paper",
            "kernel": self.kernel.name,
            "bandwidth": {
                name: {"x": smoother.h_x.tolist(), "y": smoother.h_y.tolist()}
                for name, smoother in zip(self.actions, self.smoothers)
            },
            "nodes_per_deviation": fineness,
        }
        self.notes: list[str] = []
        if fineness < USUAL_FINENESS:
            self.notes.append(
                f"To fit, the samples were binned at {fineness:.2g} nodes per deviation of the kernel, "
                "so a probability can be a few percent off the direct sum (2.7)."
            )

    @property
    def designs(self) -> list[Design]:
        """Per action, what the paper's error bounds need to know."""
        lengths = self.space.grid.hi - self.space.grid.lo
        return [Design(s.weight.sum(), lengths, s.h_x, s.h_y, self.kernel) for s in self.smoothers]

    def layout(self, allowed: Allowed) -> Layout:
        return Layout.flat(self.space, self.supported, self.expected_transitions(), self.rows)

    def expected_transitions(self) -> int:
        probed = self.smoothers[:: len(self.smoothers) // 4 + 1]
        return round(self.supported.size * np.mean([smoother.mean_row_length() for smoother in probed]))

    def rows(self, executor: Executor | None) -> Iterable[Rows]:
        by_action = in_order(executor, Smoother.rows, self.smoothers)
        return [interleave(list(track(by_action, "Smoothing", len(self.smoothers))))]

    def estimate(self, pessimistic: Course, optimistic: Course) -> Estimate:
        return self._centres.estimate(pessimistic, optimistic)

    @cached_property
    def _centres(self) -> PointModel:
        rows = interleave([smoother.rows(centres=True) for smoother in self.smoothers])
        return PointModel(self.space, self.supported, [rows], sampling_error=False)

    def _apart(self, data: Transitions, x_rule: Rule, y_rule: Rule) -> Iterable[Smoother]:
        for action, name in enumerate(self.actions):
            own = slice(None) if len(self.actions) == 1 else data.action == action
            x, y = data.x[own], data.y[own]
            if len(x) < 2:
                raise InputError(f"action {name!r} has {len(x)} samples; the paper's estimator needs more")
            h_x, h_y = select_bandwidth(x, x_rule, self.kernel), select_bandwidth(y, y_rule, self.kernel)
            yield self._smoother(x, y, np.ones(len(x)), h_x, h_y)

    def _pooled(self, data: Transitions, x_rule: Rule, y_rule: Rule) -> Iterable[Smoother]:
        assert data.u is not None
        d, named = data.x.shape[1], isinstance(x_rule, str)
        both = select_bandwidth(np.hstack([data.x, data.u]), x_rule if named else "scott", self.kernel)
        h_x = both[:d] if named else select_bandwidth(data.x, x_rule)
        h_u, h_y = both[d:].clip(1e-12), select_bandwidth(data.y, y_rule, self.kernel)
        for value in data.actions.inputs:
            weight = _relative_weights(value, data.u, h_u, self.kernel)
            near = weight > 1e-9
            yield self._smoother(data.x[near], data.y[near], weight[near], h_x, h_y)

    def _smoother(self, x: Floats, y: Floats, weight: Floats, h_x: Floats, h_y: Floats) -> Smoother:
        grid = self.space.grid
        lengths = grid.hi - grid.lo
        widest = np.where([axis.wraps for axis in grid.axes], WIDEST_TURNS * lengths, np.inf)
        h_x, h_y = h_x.clip(1e-12 * lengths, widest), h_y.clip(1e-12 * lengths, widest)
        fineness = self._fineness(lengths / (h_x * self.kernel.deviation))
        return Smoother(self.space, x, grid.fold(y), weight, h_x, h_y, self.kernel, fineness)

    def _fineness(self, deviations: Floats) -> float:
        """As many nodes per deviation as come cheaply, or as few as it takes to fit."""
        # A kernel in y is about as wide as one in x, which bounds the targets that a node reaches.
        cells = np.array(self.space.grid.shape)
        targets = np.prod(np.minimum(cells, 3 + cells * 24 / deviations) + 2)
        for fineness in MOST_FINENESS / 2 ** np.arange(0, 5.1, 0.25):
            nodes = deviations * fineness + 3
            budget = AMPLE_WORK if fineness > 1 else MOST_WORK
            if fineness > USUAL_FINENESS:
                budget = CHEAP_WORK
            if nodes.prod() <= min(MOST_NODES, budget / targets) and nodes.max() <= MOST_NODES_PER_AXIS:
                return float(fineness)
        name = self.space.grid.names[int(np.argmax(deviations))]
        raise InputError(
            f"the range of {name} is {deviations.max():.3g} kernel widths long, too many for "
            f"the paper's estimator on this grid; give a wider bandwidth, narrower ranges or fewer cells"
        )


def _relative_weights(value: Floats, inputs: Floats, bandwidth: Floats, kernel: Kernel) -> Floats:
    return kernel_matrix(value[None], inputs, bandwidth, kernel)[0] * np.prod(bandwidth / kernel.peak)
