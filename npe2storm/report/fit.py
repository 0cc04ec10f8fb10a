"""A verdict on the fitted law."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from npe2storm.abstraction.protocol import WIDENED
from npe2storm.laws.calibration import LEVELS, Calibration
from npe2storm.results.result import Result

if TYPE_CHECKING:
    from npe2storm.laws.learned.system_law import Law

JUDGED_LEVEL = 0.9
ERRORS, LEEWAY = 3, 0.03  # a share may miss its level by so many standard errors, and always by so much
MOST_MISFIT = 0.2  # of the samples, for a fit that is fair
GRADES = ("good", "fair", "poor")


@dataclass(frozen=True)
class FitVerdict:
    grade: str
    reasons: str

    def __str__(self) -> str:
        return f"{self.grade.capitalize()}. {self.reasons}"


def fit_verdict(result: Result) -> FitVerdict | None:
    """None where no law was fitted."""
    if result.residuals is None:
        return None
    findings = [_local_tests(result.law, result.notes)] if result.law else []
    if result.is_held_out:
        findings.append(_held_out(result.calibration, is_log=result.data.stretch is not None))
    if all(answer.guarantee.kind == "observed" for answer in result.answers.values()):
        return FitVerdict("not used", f"The bounds are counted on the log itself. {findings[-1][1]}")
    if result.guarantee.kind == "none":
        findings.insert(0, ("poor", "The log contradicts it over several steps."))
    grades, reasons = zip(*findings)
    return FitVerdict(max(grades, key=GRADES.index), " ".join(reasons))


def _local_tests(law: "Law", notes: tuple[str, ...]) -> tuple[str, str]:
    if law.is_counted:
        return "good", "Each state and action counts its own successors, so nothing is smoothed."
    failed = sum(len(part.samples) * part.law.misfit_share for part in law.parts)
    if (share := failed / len(law.data)) > MOST_MISFIT:
        return "poor", f"{share:.0%} of the samples lie where they depart from it; its bounds allow for that."
    if failed or any(WIDENED in note for note in notes):
        return "fair", "The samples depart from it in some places, which its bounds allow for."
    return "good", "Its tests find no place where the samples depart from it."


def _held_out(found: Calibration | None, is_log: bool) -> tuple[str, str]:
    part = "the log's last quarter" if is_log else "a quarter of the samples"
    if found is None:
        return "fair", f"Fitted without {part}, it predicts too little of that to be tested."
    held, error = (table[:, LEVELS.index(JUDGED_LEVEL)] for table in (found.held, found.error))
    miss = (held - JUDGED_LEVEL) / np.maximum(ERRORS * error, LEEWAY)
    worst = int(np.argmin(miss) if miss.min() < -1 else np.argmax(np.abs(miss)))
    text = (
        f"Fitted without {part}, the law's {JUDGED_LEVEL:.0%} intervals held {held[worst]:.0%} of "
        f"{found.tested:,} next values there"
    ) + f" for {found.names[worst]}, which is furthest off" * (len(held) > 1)
    if miss[worst] < -1:
        grade, text = "poor", f"{text}: they are too narrow."
    elif miss[worst] > 1:
        grade, text = "fair", f"{text}: they are too wide."
    elif abs(held[worst] - JUDGED_LEVEL) > 2 * LEEWAY:
        grade, text = "fair", f"{text}: the test is too uncertain to tell whether that is chance."
    else:
        grade, text = "good", f"{text}."
    if found.unpredicted > found.tested / 10:
        text += f" Another {found.unpredicted:,} started where that fit has too few data."
    return grade, text
