"""Figures of a result: curves for one state variable, maps for two, and slices for more.

Layouts are fixed in inches, since matplotlib's automatic ones cost more time than the drawing.
"""

from collections.abc import Mapping
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from npe2storm.arrays import thinned
from npe2storm.errors import InputError, suggest
from npe2storm.report.canvas import (
    COLUMNS,
    INK,
    NO_DATA,
    View,
    add_legend,
    colour_bar,
    filled_steps,
    literal,
    panels,
    shades,
)
from npe2storm.report.cells import decided, featured_cell, is_chance
from npe2storm.report.explorer import samples_per_cell
from npe2storm.report.question import progress_texts
from npe2storm.results.progress import ENDS
from npe2storm.results.result import Answer, Result

Position = Mapping[str, float | str] | None
MOST_POINTS = 2000  # drawn in a scatter plot
MOST_NAMED_ACTIONS = 10  # with more, inputs get a colour scale
MOST_IN_LEGEND = 24  # with more, names stand along a colour scale
FEW_COLOURS = (4, 5, 6, 2, 3, 0, 1, 7, 9, 11, 10)  # of Set3, without its grey
DECIDED = -2  # in place of an action, where it no longer matters
BLUE, RED = "#2a6fb0", "#c0392b"
VERDICT_COLOURS = {"holds": "#a6dba0", "undecided": "#fee8a8", "fails": "#f4a6a0"}


def plot_bounds(result: Result, name: str | None = None, at: Position = None) -> Figure:
    """The two bounds, their distance and any verdict. Above two dimensions, `at` gives the values
    of the variables to hold fixed; by default the slice goes through an initial cell."""
    answer = _answer(result, name)
    view = _view(result, answer, at)
    lower, upper = view.cut(answer.lower), view.cut(answer.upper)
    unknown = ~view.cut(answer.known) & (lower < upper)
    # An infinite side is drawn a little beyond all finite values.
    finite = np.concatenate(
        [side[np.isfinite(side)] for side in (answer.lower, answer.upper, answer.estimate)]
    )
    beyond = finite.min() - np.ptp(finite) / 5, finite.max() + np.ptp(finite) / 5
    least, most = np.where(np.isinf(answer.range), beyond, answer.range).tolist()
    lower, upper = lower.clip(least), upper.clip(None, most)
    if view.is_line:
        figure, (axes,) = panels(1, view.caption, wide=True)
        lines = view.axes[0].lines
        band = np.where(
            unknown & np.isclose(upper - lower, most - least), lower, upper
        )  # the grey shows those cells
        filled_steps(axes, lines, lower, band, color=BLUE, alpha=0.35, label="bounds")
        estimate = np.where(unknown, np.nan, answer.estimate)
        style = "." if len(lines) < 100 else "-"
        axes.plot(view.axes[0].centres, estimate, style, color=BLUE, label="estimate")
        formula: Any = result.problem.properties[answer.name].formula
        if threshold := getattr(formula, "threshold", None):
            axes.axhline(threshold.value, color=INK, linestyle="--", linewidth=1, label="threshold")
        if is_chance(result, answer):
            axes.set(ylabel="probability", ylim=(-0.03, 1.03))
        else:
            axes.set(ylabel="expected value")
        view.mark(axes, unknown)
        add_legend(figure, [*axes.get_legend_handles_labels()[0], *view.handles(unknown)])
        return figure
    figure, row = panels(3 + (answer.verdict is not None), view.caption)
    # Cells that are settled, like the goal's, would use up the colours that the others need.
    unsettled = (lower < upper) & ~unknown
    top = float(upper[unsettled].max()) if unsettled.any() else most
    bottom = float(lower[unsettled].min()) if unsettled.any() and not is_chance(result, answer) else least
    widest = float((upper - lower)[unsettled].max()) if unsettled.any() else 1.0
    maps = {
        "lower bound": (lower, bottom, top),
        "upper bound": (upper, bottom, top),
        "width": (upper - lower, 0, widest),
    }
    for axes, (title, (values, floor, limit)) in zip(row, maps.items()):
        colours = shades("Oranges" if title == "width" else "Blues")
        mesh = view.paint(axes, values, title, cmap=colours, vmin=floor, vmax=limit)
        colour_bar(axes, mesh, extend="max" if values[~unknown].max(initial=0) > limit else "neither")
        view.mark(axes, unknown)
    handles = view.handles(unknown)
    if answer.verdict is not None:
        verdict = view.cut(answer.verdict)
        index = np.select([verdict == word for word in VERDICT_COLOURS], range(3))
        view.paint(row[3], index, "verdict", cmap=ListedColormap([*VERDICT_COLOURS.values()]), vmin=0, vmax=2)
        view.mark(row[3], unknown)
        handles += [Patch(color=colour, label=word) for word, colour in VERDICT_COLOURS.items()]
    add_legend(figure, handles)
    return figure


def plot_policy(result: Result, name: str | None = None, at: Position = None) -> Figure:
    """The action in each cell: at the first, middle and last step, or at every step in one dimension. A
    policy that follows a formula has the formula's first states in place of steps."""
    answer, actions = _answer(result, name), result.data.actions
    if result.on_lattice and (answer.policy is None or not len(answer.policy)):
        raise InputError(f"{answer.name} has no policy; that takes several actions and Pmax or Pmin")
    view = _view(result, answer, at)
    assert answer.policy is not None
    shown = np.where(decided(result, answer), DECIDED, answer.policy)
    used = np.unique(shown[shown >= 0])
    by_input = actions.pooled and len(used) > MOST_NAMED_ACTIONS
    by_name = not by_input and len(used) > MOST_IN_LEGEND
    steps = sorted({0, len(answer.policy) // 2, len(answer.policy) - 1})
    stages = progress_texts(answer.progress.names, result.data) if answer.progress else []
    if answer.progress:
        steps = [row for row, name in enumerate(answer.progress.names) if name not in ENDS][:COLUMNS] or [0]
    if by_input:  # too many actions for a legend: a colour scale for each input, at the first step
        layers = [
            (0, f"{name}{', step 0' * (not view.is_line)}", u)
            for name, u in zip(actions.input_names, actions.inputs.T)
        ]
    else:
        titles = [f"step {step}" for step in steps]
        if answer.progress:
            titles = [shorten(stages[row], 40, placeholder=" ...") for row in steps]
        elif answer.horizon is None:
            titles[-1] = f"from step {steps[-1]} on" if steps[-1] else "at every step"
        rank = np.searchsorted(used, np.arange(len(actions))).astype(float)
        layers = (
            [(0, "", rank)] if view.is_line else [(step, title, rank) for step, title in zip(steps, titles)]
        )
    palette = _palette(max(1, len(used)))

    figure, row = panels(len(layers), view.caption, wide=view.is_line and len(layers) == 1)
    for axes, (step, title, value_of) in zip(row, layers):
        style: dict[str, Any] = {"cmap": ListedColormap(palette), "vmin": -0.5, "vmax": len(palette) - 0.5}
        if by_input:
            style = {"cmap": "coolwarm", "vmin": value_of.min(), "vmax": value_of.max()}
        chosen = shown.T if view.is_line else view.cut(shown[step])
        view.paint(axes, np.where(chosen == -1, 1.0, np.nan), title, cmap=ListedColormap([NO_DATA]))
        mesh = view.paint(axes, np.where(chosen < 0, np.nan, value_of[chosen]), title, **style)
        if by_input:
            colour_bar(axes, mesh)
        elif by_name:
            ticks = np.linspace(0, len(used) - 1, 8).round().astype(int)
            colour_bar(axes, mesh).set_ticks(
                ticks.tolist(), labels=[literal(actions.names[i]) for i in used[ticks]]
            )
        view.mark(axes)
        if answer.progress and view.is_line:
            axes.set_yticks(range(len(answer.policy)), map(literal, stages), rotation=60, fontsize=7)
            axes.set_ylabel("")
    named = used[:0] if by_input or by_name else used
    handles = [Patch(color=colour, label=literal(actions.names[i])) for i, colour in zip(named, palette)]
    if (shown == DECIDED).any():
        handles.append(Patch(facecolor="white", edgecolor=NO_DATA, label="already decided"))
    if (shown == -1).any():
        handles.append(Patch(color=NO_DATA, label="no action has enough data"))
    add_legend(figure, [*handles, *view.handles()])
    return figure


def plot_data(result: Result, at: Position = None) -> Figure:
    """The number of samples that start in each cell, and how many actions the data support there."""
    grid, several = result.space.grid, len(result.data.actions) > 1
    view = _view(result, next(iter(result.answers.values())), at)
    layers = {"samples per cell": samples_per_cell(result)}
    if not result.supported.all() and (several or not view.is_line):
        layers["actions with enough data"] = result.supported.sum(-1)
    figure, row = panels(len(layers), view.caption, wide=view.is_line and len(layers) == 1)
    for axes, (title, values) in zip(row, layers.items()):
        if view.is_line:
            filled_steps(axes, grid.axes[0].lines, 0, values, color=BLUE, alpha=0.6)
            axes.set(ylabel=title, ylim=(0, None))
        else:
            top = max(1, values.max())
            mesh = view.paint(axes, view.cut(values), title, cmap=shades("PuBu"), vmin=0, vmax=top)
            colour_bar(axes, mesh, whole=True)
        view.mark(axes, view.unknown & (view.is_line | (view.cut(values) == 0)))  # no grey over a count
    add_legend(figure, view.handles(view.unknown))
    return figure


def plot_fit(result: Result) -> Figure:
    """Each variable's residual, the next value minus the fitted trend, against the trend. Heavy tails would
    flatten the rest, so the largest residuals are drawn on the frame, and counted."""
    if result.residuals is None:
        raise InputError(f'method "{result.problem.estimator.method}" fits no trend, so it has no residuals')
    names = result.space.grid.names
    figure, row = panels(len(names), "", wide=len(names) == 1)
    for axes, name, y, residual in zip(row, names, result.data.y.T, result.residuals.T):
        low, high = np.quantile(np.nan_to_num(residual), [0.01, 0.99])
        reach = max(1.6 * max(-low, high), 1e-6 * np.ptp(y)) or 1
        some, far = thinned(len(y), MOST_POINTS), np.flatnonzero(np.abs(residual) > reach)
        style: dict[str, Any] = {"markersize": 4, "mew": 0, "rasterized": True}
        axes.plot(y[some] - residual[some], residual[some], ".", color=BLUE, alpha=0.5, **style)
        if len(far):
            title = f"{len(far):,} beyond the frame, up to {np.abs(residual[far]).max():.3g}"
            axes.set_title(title, y=1.01, fontsize=9, color=RED)
            far = far[thinned(len(far), MOST_POINTS)]
            axes.plot(
                y[far] - residual[far],
                residual[far].clip(-reach, reach),
                "D",
                color=RED,
                clip_on=False,
                **style,
            )
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.set(xlabel=literal(f"predicted next {name}"), ylabel="residual", ylim=(-reach, reach))
    return figure


def _palette(count: int) -> list[Any]:
    """No two are the same."""
    if count <= len(FEW_COLOURS):
        return [colormaps["Set3"](i) for i in FEW_COLOURS[:count]]
    scale = LinearSegmentedColormap.from_list(
        "actions", colormaps["turbo"](np.linspace(0.05, 0.95, 32)), count
    )
    return list(scale(np.arange(count)))


def _answer(result: Result, name: str | None) -> Answer:
    if name is not None and name not in result.answers:
        raise InputError(f"there is no property {name!r}; {suggest(name, result.answers)}")
    return result.answers[name or next(iter(result.answers))]


def _view(result: Result, answer: Answer, at: Position) -> View:
    if not result.on_lattice:
        raise InputError("this result is for its initial set alone, so there are no cells to plot")
    return View.through(result, featured_cell(result, answer), at or {})
