"""What each figure shows, and in which colours. plots.py draws that with matplotlib, and the page's script
with plotly; neither knows a result's own arrays."""

from collections.abc import Iterator, Sequence
from colorsys import hls_to_rgb
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints, chunks, thinned
from npe2storm.report.cells import VERDICTS, decided, is_chance, wants_small
from npe2storm.report.question import progress_texts, unit_of
from npe2storm.report.rounding import nearest, outwards
from npe2storm.results.progress import ENDS
from npe2storm.results.result import Answer, Result

COLOURS = {"INK": "#222222", "BLUE": "#2a6fb0", "BAND": "#a9c5df", "RED": "#c0392b", "NO_DATA": "#c8c8c8"}
SHADES = ("#ffffe5", "#d9f0b4", "#8fd3bd", "#41a6c4", "#2b62ad")
WARM_SHADES = ("#fff7ec", "#fdd49e", "#fc8d59", "#d7301f")
TWO_SIDED = ("#3b6fc0", "#f6ecc0", "#d0452f")
VERDICT_COLOURS = ("#a6dba0", "#f4a6a0", "#fee8a8")
REGION_COLOURS = ("#007a58", "#c51b9e", "#b87400", "#d7191c", "#8c564b", "#6a3d9a")
FEW_COLOURS = (
    "#80b1d3", "#fdb462", "#b3de69", "#bebada", "#fb8072", "#8dd3c7", "#ffed6f", "#bc80bd", "#fccde5",
)  # fmt: skip
MOST_NAMED_ACTIONS = 12  # with more, the map of an input says more than that of the actions
MOST_POINTS = 1000  # in a plot of residuals


@dataclass(frozen=True, eq=False)
class Layer:
    """A map: a number for each cell, and `by_row` for each of a policy's steps or progresses too."""

    title: str
    values: np.ndarray
    colours: Sequence[str] = SHADES  # a scale; with `names`, one for each
    range: tuple[float, float] | None = None  # of the scale; else from 0 to the greatest
    names: Sequence[str] | None = None  # of the numbers
    lookup: Sequence[float] | None = None  # if the values only index the numbers; any other index is grey
    grey: Bools | None = None  # cells
    why_grey: str = "too few data"
    by_row: bool = False
    band: bool = False  # on one axis, it is drawn with both bounds
    whole: bool = False  # whether it counts something
    settled: int | None = None  # the number that stands for a run that is decided

    def numbers(self) -> Floats:
        """NaN where it is grey."""
        values = self.values
        if self.lookup is not None:
            values = np.append(self.lookup, np.nan)[values.clip(max=len(self.lookup))]
        return np.where(False if self.grey is None else self.grey, np.nan, values)


class Maps:
    """Of one answer. With `rows`, it has only so many of the policy's, and the digits that a summary has."""

    def __init__(self, result: Result, answer: Answer, rows: int | None = None) -> None:
        self.result, self.answer, chance = result, answer, is_chance(result, answer)
        self.lower, self.upper, self.estimate = answer.lower, answer.upper, answer.estimate
        self.width: Floats = self.upper - self.lower
        if rows is not None:
            self.lower, self.upper = outwards(self.lower, self.upper, chance)
            self.estimate = nearest(self.estimate, chance)
            self.width = nearest(self.upper - self.lower, chance)
        self.unknown, self.decided = ~answer.known & (answer.lower < answer.upper), decided(result, answer)
        shown = ~self.unknown | self.unknown.all()
        finite = np.r_[self.lower[shown], self.upper[shown], self.estimate.ravel()]
        finite = finite[np.isfinite(finite)]
        self.range = (0.0, 1.0) if chance else (float(finite.min()), float(finite.max()))
        self.quantity = "probability" if chance else "expected value"
        threshold = getattr(result.problem.properties[answer.name].formula, "threshold", None)
        self.threshold = threshold and threshold.value
        self.assured, self.hoped = ("upper", "lower") if wants_small(result, answer) else ("lower", "upper")
        self.layers = dict(self._bounds())
        if answer.policy is not None and len(answer.policy):
            self.layers |= self._policy(answer.policy[:rows])

    @property
    def choices(self) -> list[str]:
        """The layers that show the policy best."""
        inputs = [key for key in self.layers if key.startswith("input")]
        return inputs if inputs and len(self.result.data.actions) > MOST_NAMED_ACTIONS else ["action"]

    @property
    def first(self) -> tuple[str, str]:
        """The two layers that a reader sees first."""
        wanted = self.choices[0], "verdict", self.hoped, "width"
        return self.assured, next(key for key in wanted if key in self.layers)

    @property
    def row_names(self) -> list[str]:
        """When each of the policy's rows applies."""
        assert self.answer.policy is not None
        if self.answer.progress:
            return progress_texts(self.answer.progress.names, self.result.data)
        names = [f"at step {step}" for step in range(len(self.answer.policy))]
        if self.answer.horizon is None:
            names[-1] = f"from step {len(names) - 1} on" if len(names) > 1 else "at every step"
        return names

    def _bounds(self) -> Iterator[tuple[str, Layer]]:
        answer, bound = self.answer, Layer("", self.lower, range=self.range, grey=self.unknown, band=True)
        if self.lower.ndim == 1:  # a curve has room for both
            yield self.assured, replace(bound, title="bounds", values=getattr(self, self.assured))
        else:
            yield "lower", replace(bound, title="lower bound")
            yield "upper", replace(bound, title="upper bound", values=self.upper)
        yield "estimate", replace(bound, title="estimate", values=self.estimate)
        widest = 0, self.range[1] - self.range[0]
        yield "width", Layer("width of the bounds", self.width, WARM_SHADES, widest, grey=self.unknown)
        if answer.verdict is not None:
            index = np.select([answer.verdict == word for word in VERDICTS], range(3))
            is_open = self.unknown & (answer.verdict == "undecided")
            yield "verdict", Layer("verdict", index, VERDICT_COLOURS, names=VERDICTS, grey=is_open)
        if theirs := on_the_same_cells(answer):
            side = outwards(theirs.lower, theirs.upper, self.quantity == "probability")[
                self.assured == "upper"
            ]
            yield "theirs", Layer(f"{self.assured} bound under the controller", side, range=self.range)

    def _policy(self, policy: Ints) -> Iterator[tuple[str, Layer]]:
        actions, progress, shield = self.result.data.actions, self.answer.progress, self.answer.shield
        count, settled, either = len(actions), self.decided, "already decided, or too few data"
        if progress:
            settled = np.isin(progress.names, ENDS)[progress.after[: len(policy), :-1]].reshape(policy.shape)
        shown = np.where(settled, count, policy)
        action = Layer(
            "action", shown, (*_distinct_colours(count), "#ffffff"),
            names=(*actions.names, "already decided"), lookup=range(count + 1), by_row=True, settled=count,
        )  # fmt: skip
        yield "action", action
        for index, (name, levels) in enumerate(zip(actions.input_names, actions.inputs.T.tolist())):
            title = f"input {titled(self.result, name)}"
            scale = Layer(title, shown, TWO_SIDED, (min(levels), max(levels)), lookup=levels)
            yield f"input{index}", replace(scale, why_grey=either, by_row=True)
        if shield:
            allowed = np.where(settled, 0, shield.allowed[: len(policy)].sum(-1, np.int16)) - 1
            counts = Layer("number of allowed actions", allowed, range=(0, count), lookup=range(1, count + 1))
            yield "allowed", replace(counts, why_grey=either, by_row=True, whole=True)
        if shield and shield.rule:
            rule = np.where(self.decided, count, shield.rule.policy[0])
            yield "rule", replace(action, title="action of the one rule", values=rule, by_row=False)


def data_layers(result: Result) -> dict[str, Layer]:
    layers, grid, tried = {}, result.space.grid, result.supported.sum(-1)
    if len(x := result.data.x):
        parts = (np.bincount(grid.cell_of(x[rows]), minlength=grid.n_cells) for rows in chunks(len(x), 10**6))
        counts = sum(parts, np.zeros(grid.n_cells, int)).reshape(grid.shape)
        layers["samples"] = Layer("number of samples", counts, grey=(counts == 0) & (tried == 0), whole=True)
    if (actions := len(result.data.actions)) > 1 or not layers:
        layers["tried"] = Layer("number of actions with enough data", tried, range=(0, actions), whole=True)
    return layers


@dataclass(frozen=True, eq=False)
class Outline:
    name: str
    colour: str
    share: Ints  # of each cell: 0 if it is not in the region, 1 if partly, and 2 if wholly


def outlines(result: Result) -> Iterator[Outline]:
    space, starts = result.space, [("start", COLOURS["INK"])] * (result.problem.initial is not None)
    for name, colour in [*zip(space.regions, cycle(REGION_COLOURS)), *starts]:
        surely = space.labels[name]
        share = surely.astype(np.int8) + (surely | space.labels[space.maybe.get(name, name)])
        yield Outline(name, colour, share[: space.n_cells].reshape(space.grid.shape))


@dataclass(frozen=True, eq=False)
class Residuals:
    """One variable's next values minus the fitted trend, against that trend. Heavy tails would flatten the
    rest, so those beyond the `reach` are drawn on the frame, and counted."""

    title: str
    reach: float
    usual: tuple[Floats, Floats]
    far: tuple[Floats, Floats]
    remark: str


def residuals(result: Result) -> Iterator[Residuals]:
    columns = () if result.residuals is None else result.residuals.T
    for name, y, residual in zip(result.problem.names, result.data.y.T, columns):
        low, high = np.quantile(np.nan_to_num(residual), [0.01, 0.99])
        reach = float(max(1.6 * max(-low, high), 1e-6 * np.ptp(y))) or 1
        usual, far = np.flatnonzero(np.abs(residual) <= reach), np.flatnonzero(np.abs(residual) > reach)
        remark = f"{len(far):,} beyond the frame, up to {np.abs(residual[far]).max(initial=0):.3g}"
        within, beyond = (
            (y[some] - residual[some], residual[some].clip(-reach, reach))
            for some in (rows[thinned(len(rows), MOST_POINTS)] for rows in (usual, far))
        )
        yield Residuals(
            f"predicted next {titled(result, name)}", reach, within, beyond, remark * bool(len(far))
        )


def on_the_same_cells(answer: Answer) -> Answer | None:
    """The controller's answer, if it can be drawn beside this one."""
    has_cells = (theirs := answer.theirs) and theirs.known.size > 1 and theirs.known.any()
    return theirs if has_cells and theirs and theirs.space.has_cells_of(answer.space) else None


def titled(result: Result, name: str) -> str:
    return f"{name} ({unit})" if (unit := unit_of(result.problem, name)) else name


def _distinct_colours(count: int) -> Sequence[str]:
    if count <= len(FEW_COLOURS):
        return FEW_COLOURS[:count]
    hues = (hls_to_rgb(i * 137.5 / 360 % 1, 0.55 + 0.1 * (i % 3), 0.6) for i in range(count))  # golden angles
    return ["#" + bytes(round(255 * part) for part in colour).hex() for colour in hues]
