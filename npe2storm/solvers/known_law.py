"""The staged model of a law that is known: the interval MDP of the paper's Section 2.5. With the cells'
centres in their place, it is the ordinary MDP of Appendix B."""

from typing import Any

import numpy as np

from npe2storm.abstraction.known.motion import KnownMotion
from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.protocol import Abstraction, Guarantee
from npe2storm.abstraction.staged.builder import build_layers
from npe2storm.abstraction.staged.limits import most_built
from npe2storm.abstraction.staged.motion import Sources
from npe2storm.abstraction.staged.planning import Planner
from npe2storm.arrays import Floats
from npe2storm.errors import InputError
from npe2storm.space.states import StateSpace

EQUATIONS = Guarantee(
    "model-based", None, "Proved from the equations and the laws of their noises, for every point of a cell."
)
CODE = Guarantee(
    "model-based",
    None,
    "From the known law, with no samples: the bounds hold for every point of a cell, provided that the "
    "law's mean is smooth on the scale of a cell.",
)
POINTS = Guarantee(
    "none", None, "The known law at each cell's centre: an approximation, not bounds on the real system."
)


def from_samples(confidence: float, is_assumed: bool) -> Guarantee:
    premise = (
        "each step is exactly the equations plus a noise whose law is the same everywhere, and independent "
        "of the past"
        if is_assumed
        else "the equations are exact, and the samples of the noise are independent draws from its law"
    )
    proved = f"Proved for all points at once, with {100 * confidence:g}% confidence, if {premise}."
    return Guarantee("certified", confidence, proved)


class KnownLawAbstraction(Abstraction):
    """`start` is the initial state, if there is just one."""

    def __init__(
        self, space: StateSpace, motion: KnownMotion, guarantee: Guarantee, start: Floats | None
    ) -> None:
        self.space, self.motion, self.guarantee, self.start = space, motion, guarantee, start
        defined = motion.defined()
        self.supported, self.notes = np.asarray(defined.all(2)), list[str]()
        self.settings: dict[str, Any] = {}
        for axis, own in zip(space.grid.axes, np.transpose(defined.all(1))):
            if not own.all():
                cell = np.unravel_index(own.argmin(), space.grid.shape)
                place = ", ".join(each.cell_text(int(at)) for each, at in zip(space.grid.axes, cell))
                undefined = f"the equation of {axis.name} may be undefined or infinite at {place}"
                if not self.supported.any():
                    raise InputError(
                        f"{undefined}, and no cell is free of that; mend it, or narrow the ranges"
                    )
                self.notes.append(
                    f"Nothing is known of a run in {np.sum(~own):,} cell(s), since {undefined}, for one."
                )

    def layout(self, allowed: Allowed) -> Layout:
        if self.guarantee is POINTS:
            grid, most = self.space.grid, most_built(allowed.budget)
            centres = Sources(tuple((axis.centres,) * 2 for axis in grid.axes), np.arange(grid.n_cells))
            layers = build_layers(ModelStates(self.space), self.motion, [centres], True, most).flattened()
            return Layout(layers.transitions, lambda *_: layers)
        planner = Planner(self.space, self.motion, self.start, allowed)
        layout = planner.layout()
        self.coarseness = planner.loss if self.guarantee.confidence else 1.0  # no samples, no sampling error
        return layout
