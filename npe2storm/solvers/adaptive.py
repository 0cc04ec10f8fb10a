"""The default method: the staged model of a learned law."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from npe2storm.abstraction.layers import Allowed, Layout
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.learned.counted import CountedMotion
from npe2storm.abstraction.learned.in_logarithms import LogSpace
from npe2storm.abstraction.learned.motion import LearnedMotion
from npe2storm.abstraction.protocol import WIDENED, Abstraction, Guarantee
from npe2storm.abstraction.staged.planning import Planner
from npe2storm.arrays import Floats
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.system_law import Law, fewest_samples
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.states import StateSpace

COUNTED = (
    "The steps follow no trend, so each state and action counts its own successors. A rare one that only a "
    "few of them have could go unseen."
)


class AdaptiveAbstraction(Abstraction):
    """`data` are the law's samples as the problem has them: within its ranges, under its actions. `start` is
    the initial state, if there is just one."""

    def __init__(
        self,
        space: StateSpace,
        law: Law,
        data: Transitions,
        confidence: float,
        start: Floats | None = None,
        leak: float = 0.0,
    ) -> None:
        self.space, self.start, sigmas = space, start, float(ndtri((1 + confidence) / 2))
        self.real_start, self.logarithms = start, law.logarithms
        if law.logarithms:
            self.space = space = LogSpace.of(space, law.logarithms)
            self.start = None if start is None else law.logarithms(start)
            law, data = law.as_fitted, space.of_data(data)
        self.motion: CountedMotion | LearnedMotion
        if law.is_counted:
            self.motion, self.mixtures = CountedMotion(space, data, sigmas, leak), []
            summaries: dict[str, Any] = {"counts": self.motion.law.summary()}
        else:
            self.motion = LearnedMotion(space, law, data, sigmas, leak)
            self.mixtures = self.motion.mixtures
            wholes = [kinds[0].whole for kinds in self.motion.groups]
            summaries = {law.title_of(part): part.law.summary() for part in wholes}
        self.supported, parts = self.motion.supported(), [each.part for each in self.mixtures]
        self.settings: dict[str, Any] = {"standard_errors": sigmas, "fit": summaries}
        if self.logarithms:
            self.settings["in_logarithms"] = [law.domain.names[axis] for axis in self.logarithms.axes]
        self.notes = [
            f"Action {name!r} has fewer than {fewest_samples(data)} samples, so it counts as untried."
            for name in data.actions.names
            if parts and not any(part.action in (None, name) for part in parts)
        ]
        for each, logged in zip(data.actions.disturbances, () if data.w is None else data.w.T):
            if not self.supported.any() and not each.values:
                self.notes.append(
                    f"No cell has data for all of the range of {each.name}, which the samples have from "
                    f"{logged.min():.6g} to {logged.max():.6g}. Narrow its range, or list its values."
                )
        self.guarantee = Guarantee(
            "approximate",
            confidence,
            f"Each cell's bounds hold for all of its points with about {100 * confidence:g}% confidence, "
            + "whatever the disturbances do within their ranges, " * bool(data.actions.disturbances)
            + "if the state is Markov and measured exactly. That level is measured on known systems, "
            "not proved.",
        )

    def layout(self, allowed: Allowed) -> Layout:
        """The model is for any property, so the law is checked on every label, and then on the problem's own
        value functions."""
        regions = [states for name, states in self.space.labels.items() if name not in ("start", "unknown")]
        labels = [*regions, *(~states for states in regions)]
        self._check(ModelStates(self.space), labels, len(labels))
        planner = Planner(self.space, self.motion, self.start, allowed)
        layout, self.coarseness = planner.layout(self._check), planner.loss
        if isinstance(space := self.space, LogSpace):
            return replace(layout, build=lambda *how: space.undone(layout.build(*how), self.real_start))
        return layout

    def remarks(self) -> list[str]:
        """What the tests of the fit found, and what they could not have."""
        if not self.mixtures:
            return [COUNTED]
        fewest = min(each.checked for each in self.mixtures)
        remarks = [
            f"A place that holds under {percent(TUNING.fewest_visible / fewest)} of the samples could go "
            "unseen "
            "however it behaves; a larger one, if it differs only a little or only now and then."
        ]
        if misfit := max(summary["misfit_share"] for summary in self.settings["fit"].values()):
            remarks.append(
                f"The fit failed its local test around {percent(misfit)} of the samples; {WIDENED}."
            )
        if any(each.doubts or each.barriers or each.has_uneven_jumps for each in self.mixtures):
            remarks.append(
                f"In some places the samples nearby say something that the fit does not; {WIDENED}."
            )
        return remarks

    def _check(self, states: ModelStates, functions: list[np.ndarray], tests: int = 1) -> None:
        for mixture in self.mixtures:
            mixture.check(states, functions, tests)


def percent(share: float) -> str:
    return np.format_float_positional(100 * min(share, 1), 2, fractional=False, trim="-") + "%"
