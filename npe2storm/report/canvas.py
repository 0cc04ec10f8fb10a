"""What the figures share: their layout, and a view of the grid with its regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from npe2storm.arrays import Bools, Floats, mesh
from npe2storm.errors import InputError, suggest
from npe2storm.results.result import Result
from npe2storm.space.axis import Axis, ValueAxis

INK, NO_DATA = "#222222", "#c8c8c8"
REGION_COLOURS = ("#009e73", "#c51b9e", "#e6a100", "#d7191c", "#8c564b", "#e377c2")
PANEL, PLOT_SIZE, LEFT, BELOW = (4.0, 3.45), 2.55, 0.75, 0.55  # inches
LEGEND_ROW, COLUMNS = 0.28, 3
MOST_DRAWN = 2000  # cells as shapes of their own; more become pixels
OUTLINE_STEPS = 300  # per axis, for regions that cut cells


class Plot(Figure):
    """A notebook shows a plain Figure only once pyplot is in use."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := BytesIO(), format="png")
        return png.getvalue()


def literal(text: str) -> str:
    """Users' text, kept from being read as TeX, or as a label that legends hide."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))


def panels(number: int, caption: str, wide: bool = False) -> tuple[Figure, list[Axes]]:
    across = number if number <= COLUMNS + 1 else COLUMNS
    rows = -(-number // across)
    plot_width = 7.0 if wide else PLOT_SIZE
    width, height = across * (PANEL[0] - PLOT_SIZE + plot_width), rows * PANEL[1] + 0.3 * bool(caption)
    figure = Plot((width, height))
    if caption:
        figure.text(0.1 / width, 1 - 0.08 / height, caption, va="top", color="#555555")
    for row, column in (divmod(i, across) for i in range(number)):
        left, bottom = column * PANEL[0] + LEFT, (rows - 1 - row) * PANEL[1] + BELOW
        axes = figure.add_axes((left / width, bottom / height, plot_width / width, PLOT_SIZE / height))
        axes.xaxis.set_major_locator(MaxNLocator(8 if wide else 4, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        # Given positions spare matplotlib from measuring every tick label.
        axes.xaxis.set_label_coords(0.5, -0.13)
        axes.yaxis.set_label_coords(-0.55 / plot_width, 0.5)
        axes.set_title("", y=1)
    return figure, list(figure.axes)


def filled_steps(axes: Axes, lines: Floats, low: Any, high: Any, **style: Any) -> None:
    """Fills each cell between two heights. `Axes.stairs` would take seconds on a fine grid."""
    sides = np.repeat(lines, 2)[1:-1]
    below, above = (np.repeat(np.broadcast_to(height, len(lines) - 1), 2) for height in (low, high))
    axes.fill_between(sides, below, above, linewidth=0, rasterized=len(lines) > MOST_DRAWN, **style)


def shades(name: str) -> ListedColormap:
    """A colour map without its darkest part, on which outlines would not show."""
    return ListedColormap(colormaps[name](np.linspace(0, 0.75, 128)))


def colour_bar(axes: Axes, painted: QuadMesh, extend: str = "neither", whole: bool = False) -> Colorbar:
    box = axes.get_position()
    figure: Any = axes.figure
    bar = figure.add_axes((box.x1 + 0.03 * box.width, box.y0, 0.045 * box.width, box.height))
    scale = figure.colorbar(
        painted, cax=bar, extend=extend, ticks=MaxNLocator(3, steps=[1, 2, 5, 10], integer=whole)
    )
    bar.tick_params(labelsize=9, pad=2, length=2)
    bar.yaxis.set_label_coords(0, 0)
    bar.set_title("", y=1)
    return scale


def add_legend(figure: Figure, handles: Sequence[Artist]) -> None:
    """In a strip that is added below the panels."""
    if not handles:
        return
    width, height = figure.get_size_inches()
    across = max(1, int(width / (0.65 + 0.085 * max(len(str(handle.get_label())) for handle in handles))))
    strip = LEGEND_ROW * -(-len(handles) // across) + 0.05
    figure.set_size_inches(width, height + strip)
    for axes in figure.axes:
        box, scale = axes.get_position(), height / (height + strip)
        axes.set_position((box.x0, 1 - (1 - box.y0) * scale, box.width, box.height * scale))
    figure.legend(
        handles=handles, loc="lower center", ncols=across, frameon=False, borderaxespad=0, columnspacing=1.2
    )


@dataclass(frozen=True, eq=False)
class View:
    """One or two axes of a result's grid, with the others held at one cell each."""

    result: Result
    index: tuple[int | slice, ...]  # into arrays of the grid's shape

    @classmethod
    def through(cls, result: Result, cell: int, at: Mapping[str, float | str]) -> "View":
        grid = result.space.grid
        index: list[Any] = list(np.unravel_index(cell, grid.shape))
        for name, given in at.items():
            if name not in grid.names:
                raise InputError(f"{name!r} is not a state variable; {suggest(name, grid.names)}")
            axis = grid.axes[grid.names.index(name)]
            if not axis.lo <= (value := axis.number(given)) <= axis.hi:
                raise InputError(f"{name} = {value:g} is beyond its range [{axis.lo:g}, {axis.hi:g}]")
            index[grid.names.index(name)] = int(axis.slot(np.array([value]))[0]) - 1
        free = [i for i, name in enumerate(grid.names) if name not in at][:2]
        if len(free) < min(2, len(grid.axes)):
            raise InputError("`at` must leave two variables free to plot")
        return cls(result, tuple(slice(None) if i in free else position for i, position in enumerate(index)))

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis, i in zip(self.result.space.grid.axes, self.index) if isinstance(i, slice)]

    @property
    def is_line(self) -> bool:
        return len(self.axes) == 1

    @property
    def caption(self) -> str:
        held = [
            axis.cell_text(i, 4)
            for axis, i in zip(self.result.space.grid.axes, self.index)
            if not isinstance(i, slice)
        ]
        return literal("slice at " + ", ".join(held)) if held else ""

    @cached_property
    def unknown(self) -> Bools:
        return self.cut(~self.result.supported.any(-1))

    def cut(self, values: Any) -> Any:
        return values[self.index]

    def paint(self, axes: Axes, values: Any, title: str, **style: Any) -> QuadMesh:
        """A map of the values. In one dimension their second axis is the step."""
        if self.is_line:
            rows: Floats = np.arange(values.shape[1] + 1) - 0.5
            axes.set_ylabel("step")
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        else:
            rows = self.axes[1].lines
        axes.set_title(literal(title), y=1, fontsize=11)
        return axes.pcolormesh(self.axes[0].lines, rows, values.T, rasterized=True, **style)

    def mark(self, axes: Axes, grey: Bools | None = None) -> None:
        """The axes' names, the regions and the initial set. The `grey` cells are shaded."""
        first = self.axes[0]
        axes.set(xlabel=literal(first.name), xlim=(first.lo, first.hi))
        _name_ticks(axes.xaxis, first)
        if self.is_line:
            upright = axes.get_xaxis_transform()
            if grey is not None and grey.any():
                filled_steps(axes, first.lines, 0, grey * 1.0, color=NO_DATA, zorder=0, transform=upright)
            for level, (_, colour, lines, inside) in enumerate(self._outlined):
                base = 1 + 0.025 * level  # strips above the plot
                filled_steps(
                    axes,
                    lines[0],
                    base,
                    base + 0.025 * inside,
                    color=colour,
                    clip_on=False,
                    transform=upright,
                )
            return
        second = self.axes[1]
        axes.set(ylabel=literal(second.name), ylim=(second.lo, second.hi))
        _name_ticks(axes.yaxis, second)
        if grey is not None and grey.any():
            shade = np.where(grey.T, 1.0, np.nan)
            axes.pcolormesh(first.lines, second.lines, shade, cmap=ListedColormap([NO_DATA]), rasterized=True)
        for _, colour, lines, inside in self._outlined:
            border = LineCollection(list(_border(inside, *lines)), colors=colour, linewidths=1.8, zorder=3)
            border.set(clip_on=False, capstyle="projecting")
            axes.add_collection(border, autolim=False)

    def handles(self, grey: Bools | None = None) -> list[Artist]:
        found: list[Artist] = [
            Line2D([], [], color=colour, linewidth=4 if self.is_line else 1.8, label=literal(name))
            for name, colour, _, _ in self._outlined
        ]
        return found + [Patch(color=NO_DATA, label="unknown: too few data")] * bool(
            grey is not None and grey.any()
        )

    @cached_property
    def _outlined(self) -> list[tuple[str, str, list[Floats], Bools]]:
        """Each region in view: its name and colour, some grid lines, and which of their cells it holds."""
        space, found = self.result.space, []
        coarse = [axis.lines for axis in self.axes]
        for (name, region), colour in zip(space.regions.items(), cycle(REGION_COLOURS)):
            lines, inside = coarse, self._carrying(name)
            if name in space.maybe and self._carrying(space.maybe[name]).any():
                lines = [np.linspace(axis.lo, axis.hi, OUTLINE_STEPS + 1) for axis in self.axes]
                middles = (axis.snapped((side[1:] + side[:-1]) / 2) for axis, side in zip(self.axes, lines))
                points = mesh(
                    [
                        next(middles) if isinstance(i, slice) else axis.snapped(axis.centres[[i]])
                        for axis, i in zip(space.grid.axes, self.index)
                    ]
                )
                inside = region.contains(points).reshape([OUTLINE_STEPS] * len(lines))
            found.append((name, colour, lines, inside))
        if self.result.problem.initial is not None:
            found.append(("start", INK, coarse, self._carrying("start")))
        return [entry for entry in found if entry[3].any()]

    def _carrying(self, label: str) -> Bools:
        space = self.result.space
        return self.cut(space.labels[label][: space.n_cells].reshape(space.grid.shape))


def _border(inside: Bools, xs: Floats, ys: Floats) -> Floats:
    """The sides between the cells that are inside and those that are not, as segments."""
    padded = np.pad(inside, 1)
    i, j = np.nonzero(np.diff(padded, axis=0)[:, 1:-1])
    upright = np.c_[xs[i], ys[j], xs[i], ys[j + 1]]
    i, j = np.nonzero(np.diff(padded, axis=1)[1:-1])
    return np.r_[upright, np.c_[xs[i], ys[j], xs[i + 1], ys[j]]].reshape(-1, 2, 2)


def _name_ticks(drawn: Any, axis: Axis) -> None:
    """A mode is marked at its values, by name if it has names."""
    if axis.is_mode and isinstance(axis, ValueAxis):
        drawn.set_ticks(
            axis.values, [literal(side) if axis.labels else f"{side:g}" for side in axis.sides[0]]
        )
    elif axis.values is not None and not (axis.values % 1).any():
        drawn.get_major_locator().set_params(integer=True)
