"""The question that a user puts to `init`: does one column stay within limits for some time?"""

import re
from dataclasses import dataclass
from math import floor, isfinite

from npe2storm.data.logs.clock import UNITS, seconds_in
from npe2storm.data.transitions import Transitions
from npe2storm.errors import InputError
from npe2storm.problem.writing import written

USUAL_STEPS = 10


@dataclass(frozen=True)
class Question:
    target: str
    below: float | None = None
    above: float | None = None
    within: str | int | None = None  # steps, or a time such as "24h"

    def __post_init__(self) -> None:
        if not all(map(isfinite, self.limits)):
            raise InputError("--below and --above must be finite numbers")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise InputError(f"nothing is above {self.above:g} and below {self.below:g}; exchange them")
        self._duration()

    @property
    def limits(self) -> list[float]:
        return [limit for limit in (self.above, self.below) if limit is not None]

    @property
    def sides(self) -> list[str]:
        """The extremes that decide it."""
        return ["lowest"] * (self.above is not None) + ["highest"] * (
            self.below is not None or not self.limits
        )

    def region(self, name: str) -> str:
        pairs = ((">", self.above), ("<", self.below))
        return " & ".join(f"{name} {sign} {written(limit)}" for sign, limit in pairs if limit is not None)

    def steps(self, data: Transitions) -> int:
        """Those that end within the time."""
        count, unit = self._duration()
        if unit is not None:
            if not (data.step_time and (step_unit := _seconds(data.time_unit))):
                raise InputError(
                    f"--within {self.within} needs a log with dates, or with a unit in its time's name, as "
                    'in "time (s)"; give a number of steps instead'
                )
            count *= unit / (data.step_time * step_unit)
        # A step's length is a rounded mean, and a month's is not fixed.
        if not (steps := round(count) if abs(count - round(count)) < 0.002 * count else floor(count)):
            step = f"{data.step_time:g} {data.time_unit}" if unit else "1"
            raise InputError(f"--within {self.within} is shorter than a step of the log ({step}); give more")
        return steps

    def _duration(self) -> tuple[float, float | None]:
        """A count, and the seconds in its unit; None for steps."""
        text = str(USUAL_STEPS if self.within is None else self.within).strip().lower()
        if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]*)", text):
            if found[2] in ("", "step", "steps", "row", "rows"):
                return float(found[1]), None
            if unit := _seconds(found[2]):
                return float(found[1]), unit
        raise InputError(
            f"--within takes a number of steps, or a time such as 90min, 24h or 7d, not {text!r}"
        )


def _seconds(unit: str) -> float | None:
    plural = unit.removesuffix("s") + "s"
    return seconds_in(unit) or dict(UNITS).get(plural) or (7 * 86_400 if plural in ("ws", "weeks") else None)
