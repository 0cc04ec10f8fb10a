"""A step on sub-cells q, whose bounds hold for every point of a cell:

step_a(V)(q) = min over x in q, and over the disturbances w, of  [ E_{x,a,w} V - margin(x, a, w) ]
"""

import numpy as np

from npe2storm.abstraction.stages import Step
from npe2storm.arrays import Floats
from npe2storm.engines.recursion import Objective
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.solvers.adaptive.subcells.bellman import Allowance
from npe2storm.solvers.adaptive.subcells.operator import Findings, SubcellOperator


class SubcellStep(Step):
    """If `helped`, the disturbances raise the value, as only an estimate may let them."""

    title = "Bounding on sub-cells"

    def __init__(self, operator: SubcellOperator, allowance: Allowance, helped: bool = False) -> None:
        self.operator, self.allowance, self.helped, self.findings = operator, allowance, helped, Findings()
        self.parts, self.points, self.rounding, self.tie = (
            operator.parts,
            operator.n_points,
            TUNING.rounding,
            TUNING.tie,
        )
        self.is_bound, self.is_careful = allowance is not Allowance.NOTHING, allowance is Allowance.EVERYTHING
        self.wholly, self.tried = (
            known.T.reshape(-1, *operator.space.grid.shape)
            for known in (operator.coverage.wholly, operator.coverage.partly)
        )

    def by_action(self, values: Floats, blank: float, until: Objective, stage: int, is_start: bool) -> Floats:
        operator = self.operator
        by_level = operator.at_points(values, stage, until, self.allowance, self.findings, is_start)
        levels = operator.coverage.levels
        at_points = by_level.max(0) if self.helped else levels.least(by_level, between=self.is_bound)
        if is_start and not self.is_bound:
            return self.parts.spread(np.where(self.wholly, operator.central(at_points), np.float32(blank)))
        roughness = np.ones_like(operator.roughness) if is_start else operator.roughness * self.is_bound
        by_action = operator.across(at_points, roughness)
        if operator.without_data is not None:
            by_action[operator.without_data] = blank
        return by_action

    def estimating(self) -> "SubcellStep":
        """It serves to judge dangers, which the disturbances make as likely as they can."""
        return SubcellStep(self.operator, Allowance.NOTHING, helped=True)
