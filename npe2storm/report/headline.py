"""An answer in one line, and the starts behind it."""

from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools
from npe2storm.pctl.syntax import Operator, is_query
from npe2storm.report.cells import (
    VERDICTS,
    cell_text,
    cells_text,
    decided,
    extreme_cells,
    is_chance,
    verdict_counts,
)
from npe2storm.report.question import box_text, count
from npe2storm.report.rounding import interval, rounded
from npe2storm.results.claim import Claim
from npe2storm.results.result import Answer, Result

Fact = tuple[str, str]  # a heading and its text
NO_VERDICT = "No verdict: the bounds carry no guarantee"
STARTS = {"every point": "every point of the initial set", "on average": "a random start"}
HIGH_LEVELS = 0.999, 0.99, 0.9  # of a probability, by which cells are told apart


@dataclass(frozen=True)
class Headline:
    text: str
    status: str  # "holds", "fails", "undecided", or "" for a query
    facts: list[Fact]


def headline_of(result: Result, answer: Answer) -> Headline:
    return _Starts(result, answer).headline()


class _Starts:
    def __init__(self, result: Result, answer: Answer) -> None:
        self.result, self.answer, self.cells = result, answer, result.space.initial
        self.formula = result.problem.properties[answer.name].formula
        self.is_chance = is_chance(result, answer)
        self.noun = "probability" if self.is_chance else "expected value"
        self.settled = decided(result, answer)
        self.telling = self.cells[(answer.known & ~self.settled).flat[self.cells]]
        self.is_everywhere = result.problem.initial is None and len(self.cells) > 1

    def headline(self) -> Headline:
        if start := self.answer.own_start:
            return self._from_start(start)
        if not is_query(self.formula):
            return self._verdict()
        text, facts = self._everywhere() if self.is_everywhere else (self._range(), [])
        if self.answer.guarantee.kind == "none":
            return Headline(f"{text}, with no guarantee", "undecided", facts + self._examples())
        return Headline(text, "", facts + self._examples())

    def _from_start(self, start: Claim) -> Headline:
        """Its cells are in bounds.csv and on the page."""
        where = "the initial state" if start.is_point else STARTS[start.scope]
        facts = self._start_facts(start)
        if start.verdict:
            text = start.verdict.capitalize() + f" from {where}" * (start.verdict != "undecided")
            return Headline(text, start.verdict, facts)
        if not is_query(self.formula):
            return Headline(NO_VERDICT, "undecided", facts)
        text = f"From {where}, the {self.noun} is in {interval(start.lower, start.upper, self.is_chance)}"
        if start.guarantee.kind == "none":
            return Headline(f"{text}, with no guarantee", "undecided", facts)
        return Headline(text, "", facts)

    def _start_facts(self, start: Claim) -> list[Fact]:
        is_box = start.scope == "every point" and not start.is_point
        value = f"{interval(start.lower, start.upper, self.is_chance)}, estimate "
        value += rounded(start.estimate, self.is_chance) + " at the worst start" * is_box
        place = "on average" if start.scope == "on average" else box_text(self.result.problem, *start.box)
        facts = [("Initial set" if is_box else "Start", f"{place}: {value}")]
        if (plain := start.plain_runs) and (plain.lower, plain.upper) != (start.lower, start.upper):
            proved = interval(plain.lower, plain.upper, self.is_chance)
            facts.append(("Plain runs", f"{plain.runs:,} runs prove that our policy attains {proved}"))
        if start.failures and start.verdict != "holds":
            run = min(start.failures, key=lambda run: len(run.states))
            end = self.result.problem.domain.point_text(run.states[-1])
            text = f"one ends after {count(len(run.actions), 'step')} at {end}; see counterexamples.csv"
            facts.append(("Failing runs", text))
        return facts

    def _verdict(self) -> Headline:
        if (counts := verdict_counts(self.result, self.answer)) is None:
            return Headline(NO_VERDICT, "undecided", self._examples())
        status = "fails" if counts["fails"] else "undecided" if counts["undecided"] else "holds"
        cells = f"{len(self.cells):,} {'cells' if self.is_everywhere else 'initial cells'}"
        if counts[status] == len(self.cells):
            where = "the initial cell" if len(self.cells) == 1 else f"all {cells}"
            return Headline(f"{status.capitalize()} in {where}", status, self._examples())
        parts = ", ".join(f"{verdict} in {number:,}" for verdict, number in counts.items() if number)
        starts = self.result.space.labels["start"][: self.settled.size].reshape(self.settled.shape)
        facts = self._places({word.capitalize(): starts & (self.answer.verdict == word) for word in VERDICTS})
        return Headline(f"{parts.capitalize()} of the {cells}", status, facts + self._examples())

    def _range(self) -> str:
        """Over a declared initial set."""
        if len(self.cells) == 1:
            return f"The {self.noun} is in {self._bounds(self.cells)}"
        cells = f"the {len(self.cells):,} initial cells"
        if self._has_aim:
            worst = extreme_cells(self.result, self.answer)[0]
            return f"From the worst of {cells}, the {self.noun} is in {self._bounds(worst)}"
        return f"From each of {cells}, the {self.noun} is in {self._bounds(self.cells)}"

    def _everywhere(self) -> tuple[str, list[Fact]]:
        """With no initial set, the worst start says little: it usually lies in an obstacle."""
        level = self._level()
        above, below = self.answer.lower > level, self.answer.upper < level
        level_text, total = rounded(level, self.is_chance), len(self.cells)
        counts = {
            word: int(cells.sum()) for word, cells in (("above", above), ("below", below)) if cells.any()
        }
        if not counts:
            return f"From every cell, the {self.noun} is in {self._bounds(self.cells)}", []
        (word, number), *other = counts.items()
        text = f"The {self.noun} is {word} {level_text} from "
        if number == total:
            return f"{text}all {total:,} cells", []
        text += f"{number:,} of the {total:,} cells" + "".join(f", and below it from {n:,}" for _, n in other)
        facts = self._places({f"Above {level_text}": above, f"Below {level_text}": below})
        unsure = ~above & ~below
        rest = {
            f"with bounds on both sides of {level_text}": np.count_nonzero(unsure & self.answer.known),
            "with too few data": np.count_nonzero(unsure & ~self.answer.known),
        }
        if parts := [f"{count(number, 'cell')} {kind}" for kind, number in rest.items() if number]:
            facts.append(("Not known", "; ".join(parts)))
        return text, facts

    def _level(self) -> float:
        """A round number that says something of the usual cell."""
        if not len(self.telling):
            return float(np.median(self.answer.estimate)) if not self.is_chance else 0.5
        lower, upper = (side.flat[self.telling] for side in (self.answer.lower, self.answer.upper))
        if not self.is_chance:
            lower, upper = (
                np.where(np.isinf(side), self.answer.estimate.flat[self.telling], side)
                for side in (lower, upper)
            )
            middles = (lower + upper) / 2
            usual, spread = np.median(middles), max(np.ptp(middles), np.median(upper - lower), 1e-12)
            return float(rounded(round(usual, -int(np.floor(np.log10(spread / 2)))), is_chance=False))
        for level in HIGH_LEVELS:
            if np.median(lower) > level:
                return level
            if np.median(upper) < 1 - level and lower.max() <= 0.5:
                return round(1 - level, 3)
        return 0.5

    @property
    def _has_aim(self) -> bool:
        """A plain query does not say whether high is good, so it has no worst start."""
        return isinstance(self.formula, Operator) and bool(self.formula.policy or self.formula.threshold)

    def _examples(self) -> list[Fact]:
        if not isinstance(self.formula, Operator):
            return []
        worst, best = extreme_cells(self.result, self.answer)
        if len(self.cells) == 1:
            return [self._start("Start", worst)]
        if self._has_aim or not len(self.telling):
            is_plain = self.is_everywhere and worst not in self.telling
            return [self._start("Worst start", worst)] * (not is_plain) + [self._start("Best start", best)]
        lowest, highest = self.telling[np.argsort(self.answer.estimate.flat[self.telling])[[0, -1]]]
        return [self._start("Lowest start", lowest), self._start("Highest start", highest)]

    def _start(self, title: str, cell: int) -> Fact:
        if self.settled.flat[cell]:
            value = f"{self.answer.lower.flat[cell]:g}, already decided"
        elif self.answer.known.flat[cell]:
            value = (
                f"{self._bounds(cell)}, estimate {rounded(self.answer.estimate.flat[cell], self.is_chance)}"
            )
        else:
            value = f"{self._bounds(cell)}, too few data there"
        return title, f"{cell_text(self.result, cell)}: {value}"

    def _places(self, sets: dict[str, Bools]) -> list[Fact]:
        return [(title, cells_text(self.result, cells)) for title, cells in sets.items() if cells.any()]

    def _bounds(self, cells: int | np.ndarray) -> str:
        lower, upper = np.min(self.answer.lower.flat[cells]), np.max(self.answer.upper.flat[cells])
        return interval(lower, upper, self.is_chance)
