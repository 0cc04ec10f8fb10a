"""The figures in matplotlib: curves for one state variable, maps for two, and slices for more."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from npe2storm.arrays import Bools, Floats
from npe2storm.errors import InputError, suggest
from npe2storm.report.cells import featured_cell
from npe2storm.report.extent import extent_of
from npe2storm.report.figures import COLOURS, Layer, Maps, data_layers, outlines, residuals, titled
from npe2storm.results.progress import ENDS
from npe2storm.results.result import Result
from npe2storm.space.axis import Axis, ValueAxis

Position = Mapping[str, float | str] | None
INK, BLUE, BAND, RED, NO_DATA = COLOURS.values()
PANEL, WIDE_PANEL, HEIGHT, LEGEND_ROW = 4.0, 8.4, 3.45, 0.28  # inches
COLUMNS = 3
MOST_IN_LEGEND = 24  # with more, names stand along a colour scale
MOST_DRAWN = 2000  # cells as shapes of their own; more become pixels


def plot_bounds(result: Result, name: str | None = None, at: Position = None) -> Figure:
    """The two bounds, their distance and any verdict. Above two dimensions, `at` gives the values
    of the variables to hold fixed; by default the slice goes through an initial cell."""
    view = _View(result, name, at)
    keys = ["estimate"] if view.is_line else ["lower", "upper", "width", "verdict"]
    return view.figure([view.maps.layers[key] for key in keys if key in view.maps.layers])


def plot_policy(result: Result, name: str | None = None, at: Position = None) -> Figure:
    """The action in each cell: at the first, middle and last step, or at every step in one dimension. A
    policy that follows a formula has the formula's first states in place of steps."""
    maps = (view := _View(result, name, at)).maps
    if "action" not in maps.layers:
        raise InputError(f"{maps.answer.name} has no policy; that takes several actions and Pmax or Pmin")
    layers, names = [maps.layers[key] for key in maps.choices], maps.row_names
    if view.is_line:
        return view.figure(layers)
    rows = sorted({0, len(names) // 2, len(names) - 1})
    if progress := maps.answer.progress:
        rows = [row for row, each in enumerate(progress.names) if each not in ENDS][:COLUMNS] or [0]
    return view.figure(
        [
            replace(layer, title=f"{layer.title} {names[row]}", values=layer.values[row], by_row=False)
            for layer in layers
            for row in rows
        ]
    )


def plot_data(result: Result, at: Position = None) -> Figure:
    """The number of samples that start in each cell, and how many actions the data support there."""
    return _View(result, None, at).figure(list(data_layers(result).values()))


def plot_fit(result: Result) -> Figure:
    """Each variable's residual, the next value minus the fitted trend, against the trend."""
    if not (found := list(residuals(result))):
        raise InputError(f'method "{result.problem.estimator.method}" fits no trend, so it has no residuals')
    figure = _panels(len(found), wide=len(found) == 1)
    for axes, each in zip(figure.axes, found):
        axes.plot(*each.usual, ".", color=BLUE, alpha=0.5, markersize=4, mew=0)
        axes.plot(*each.far, "D", color=RED, clip_on=False, in_layout=False, markersize=4, mew=0)
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.set_title(each.remark, fontsize=9, color=RED)
        axes.set(xlabel=_literal(each.title), ylabel="residual", ylim=(-each.reach, each.reach))
    return figure


class _Plot(Figure):
    """A notebook shows a plain Figure only once pyplot is in use."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := BytesIO(), format="png")
        return png.getvalue()


class _View:
    """One or two axes of a result's grid, with the others held at one cell each."""

    def __init__(self, result: Result, name: str | None, at: Position) -> None:
        if name is not None and name not in result.answers:
            raise InputError(f"there is no property {name!r}; {suggest(name, result.answers)}")
        if not extent_of(result).has_maps:
            raise InputError("this result is for its initial set alone, so there are no cells to plot")
        self.result, self.maps = result, Maps(result, result.answers[name or next(iter(result.answers))])
        grid, at = result.space.grid, at or {}
        held = dict(zip(grid.names, np.unravel_index(featured_cell(result, self.maps.answer), grid.shape)))
        for key, given in at.items():
            if key not in held:
                raise InputError(f"{key!r} is not a state variable; {suggest(key, grid.names)}")
            axis = grid.axes[grid.names.index(key)]
            if not axis.lo <= (value := axis.number(given)) <= axis.hi:
                raise InputError(f"{key} = {value:g} is beyond its range [{axis.lo:g}, {axis.hi:g}]")
            held[key] = axis.slot(np.array([value]))[0] - 1
        self.axes = [axis for axis in grid.axes if axis.name not in at][:2]
        if len(self.axes) < min(2, len(grid.axes)):
            raise InputError("`at` must leave two variables free to plot")
        self.is_line, others = len(self.axes) == 1, [axis for axis in grid.axes if axis not in self.axes]
        self.index: Any = (..., *(held[axis.name] if axis in others else slice(None) for axis in grid.axes))
        self.caption = ", ".join(axis.cell_text(int(held[axis.name]), 4) for axis in others)
        self.key: dict[str, Artist] = {}

    def figure(self, layers: Sequence[Layer]) -> Figure:
        figure = _panels(len(layers), wide=self.is_line and len(layers) == 1)
        for axes, layer in zip(figure.axes, layers):
            numbers = layer.numbers()[self.index]
            (self._curve if numbers.ndim == 1 else self._map)(axes, layer, numbers)
            if np.isnan(numbers).any():
                self.key[layer.why_grey] = Patch(color=NO_DATA)
            self._frame(axes)
        if self.caption:
            figure.suptitle(_literal(f"slice at {self.caption}"), color="#555555", fontsize=10)
        if self.key:
            width, height = figure.get_size_inches()
            across = max(1, int(width / (0.65 + 0.085 * max(map(len, self.key)))))
            figure.set_size_inches(width, height + LEGEND_ROW * -(-len(self.key) // across))
            names = [_literal(name) for name in self.key]
            figure.legend(self.key.values(), names, loc="outside lower center", ncols=across, frameon=False)
        return figure

    def _curve(self, axes: Axes, layer: Layer, numbers: Floats) -> None:
        maps, (axis,), is_grey = self.maps, self.axes, np.isnan(numbers)
        _steps(axes, axis, 0, 1.0 * is_grey, color=NO_DATA, transform=axes.get_xaxis_transform())
        if not layer.band:
            _steps(axes, axis, 0, np.nan_to_num(numbers), color=BAND)
            axes.set(ylabel=layer.title, ylim=(0, None))
            return
        room = (np.ptp(maps.range) or 1) * 0.03
        limits = maps.range[0] - room, maps.range[1] + room  # to which an infinite side reaches
        lower, upper = (np.where(is_grey, 0, side.clip(*limits)) for side in (maps.lower, maps.upper))
        self.key["bounds"] = _steps(axes, axis, lower, upper, color=BAND)
        (self.key[layer.title],) = axes.plot(axis.centres, numbers, ".-"[axis.cells >= 100], color=BLUE)
        if maps.threshold is not None:
            self.key["threshold"] = axes.axhline(maps.threshold, color=INK, linestyle="--", linewidth=1)
        axes.set(ylabel=maps.quantity, ylim=limits)

    def _map(self, axes: Axes, layer: Layer, numbers: Floats) -> None:
        """With one variable, a policy's rows go up."""
        up = np.arange(len(numbers) + 1) - 0.5 if self.is_line else self.axes[1].lines
        numbers, figure = numbers if self.is_line else numbers.T, axes.figure
        axes.set(facecolor=NO_DATA)
        axes.set_title(_literal(shorten(layer.title, 44, placeholder=" ...")), fontsize=11, pad=14)
        if self.is_line and self.maps.answer.progress:
            axes.set_yticks(range(len(numbers)), map(_literal, self.maps.row_names), rotation=60, fontsize=7)
        elif self.is_line:
            axes.set_ylabel("step")
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

        def paint(values: Floats, colours: Any, least: float, most: float) -> Any:
            lines = self.axes[0].lines
            return axes.pcolormesh(lines, up, values, cmap=colours, vmin=least, vmax=most, rasterized=True)

        if layer.names is None:
            least, most = self._scale(layer)
            shades = LinearSegmentedColormap.from_list("", layer.colours)
            mesh = paint(numbers.clip(least, most), shades, least, most)
            ticks = MaxNLocator(4, integer=layer.whole)
            figure.colorbar(mesh, ax=axes, ticks=ticks, extend="max" if (numbers > most).any() else "neither")
            return
        used = np.unique(numbers[~np.isnan(numbers)]).astype(int)
        ranks = np.where(np.isnan(numbers), np.nan, np.searchsorted(used, numbers))
        colours = [layer.colours[each] for each in used] or [NO_DATA]
        mesh = paint(ranks, ListedColormap(colours), -0.5, len(colours) - 0.5)
        if len(used) > MOST_IN_LEGEND:
            some = np.linspace(0, len(used) - 1, 8).round().astype(int)
            names = [_literal(layer.names[each]) for each in used[some]]
            figure.colorbar(mesh, ax=axes).set_ticks(some.tolist(), labels=names)
            return
        for each, colour in zip(used, colours):
            self.key[layer.names[each]] = Patch(facecolor=colour, edgecolor=NO_DATA)

    def _scale(self, layer: Layer) -> tuple[float, float]:
        """Cells that are decided, like a goal's, would use up the colours that the others need."""
        maps = self.maps
        if layer.whole or layer.lookup is not None:
            return layer.range or (0, max(layer.values[self.index].max(), 1))
        sides = np.array([maps.lower, maps.upper] if layer.band else [layer.values])[self.index]
        shown = sides[np.isfinite(sides) & ~(maps.unknown | maps.decided)[self.index]]
        return (shown.min(), shown.max()) if len(shown) and np.ptp(shown) else layer.range or (0, 1)

    def _frame(self, axes: Axes) -> None:
        """The axes' names, the regions and the initial set."""
        for axis, side, drawn in zip(self.axes, "xy", (axes.xaxis, axes.yaxis)):
            title = _literal(titled(self.result, axis.name))
            axes.set(**{f"{side}label": title, f"{side}lim": (axis.lo, axis.hi)})
            drawn.set_major_locator(MaxNLocator(5, integer=axis.values is not None))
            if axis.is_mode and isinstance(axis, ValueAxis):
                names = [_literal(each) if axis.labels else f"{each:g}" for each in axis.sides[0]]
                drawn.set_ticks(np.asarray(axis.values), names)
        in_view = (each for each in outlines(self.result) if each.share[self.index].any())
        for level, each in enumerate(in_view):
            share = each.share[self.index]
            self.key[each.name] = Line2D([], [], color=each.colour, linewidth=2)
            if self.is_line:  # strips above the plot
                base, above = 1 + 0.025 * level, {"clip_on": False, "transform": axes.get_xaxis_transform()}
                _steps(axes, self.axes[0], base, base + 0.025 * (share > 0), color=each.colour, **above)
                continue
            for inside, stroke in ((share > 0, "dotted"), (share > 1, "solid")):
                sides = list(_border(inside, *(axis.lines for axis in self.axes)))
                lines = LineCollection(sides, color=each.colour, lw=1.8, ls=stroke, zorder=3, clip_on=False)
                lines.set_path_effects([withStroke(linewidth=3.5, foreground="#ffffffb0")])  # as on the page
                axes.add_collection(lines, autolim=False)
            if (share == 1).any():
                self.key[f"partly {each.name}"] = Line2D([], [], color=each.colour, linestyle="dotted")


def _panels(number: int, wide: bool) -> Figure:
    across = number if number <= COLUMNS + 1 else COLUMNS
    rows = -(-number // across)
    figure = _Plot((WIDE_PANEL if wide else across * PANEL, rows * HEIGHT), layout="constrained")
    for place in range(number):
        figure.add_subplot(rows, across, place + 1)
    return figure


def _steps(axes: Axes, axis: Axis, low: Any, high: Any, **style: Any) -> Artist:
    """Fills each cell between two heights. `Axes.stairs` would take seconds on a fine grid."""
    below, above = (np.repeat(np.broadcast_to(height, axis.cells), 2) for height in (low, high))
    sides = np.repeat(axis.lines, 2)[1:-1]
    return axes.fill_between(sides, below, above, linewidth=0, rasterized=axis.cells > MOST_DRAWN, **style)


def _border(inside: Bools, xs: Floats, ys: Floats) -> Floats:
    """The sides between the cells that are inside and those that are not, as segments."""
    padded = np.pad(inside, 1)
    i, j = np.nonzero(np.diff(padded, axis=0)[:, 1:-1])
    upright = np.c_[xs[i], ys[j], xs[i], ys[j + 1]]
    i, j = np.nonzero(np.diff(padded, axis=1)[1:-1])
    return np.r_[upright, np.c_[xs[i], ys[j], xs[i + 1], ys[j]]].reshape(-1, 2, 2)


def _literal(text: str) -> str:
    """Users' text, kept from being read as TeX, or as a label that legends hide."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))
