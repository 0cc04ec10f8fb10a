"""The two kinds of figure in the paper: curves over the number of samples, and maps over the cells."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from npe2storm.arrays import Floats

PANEL = (4.2, 3.3)  # inches


def sheet(title: str, rows: int, columns: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((PANEL[0] * columns, PANEL[1] * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save(figure: Figure, out: Path, number: int) -> None:
    figure.savefig(out / f"figure_{number:02}.png", dpi=100)


def curves(
    axes: Axes, title: str, samples: Sequence[int], runs: Mapping[str, Floats], exact: float | None = None
) -> None:
    """Each entry has the shape (sample sizes, runs); it is drawn as its mean and its central 99%."""
    for name, values in runs.items():
        (line,) = axes.plot(samples, values.mean(1), "o-", markersize=4, label=name)
        axes.fill_between(
            samples, *np.quantile(values, [0.005, 0.995], axis=1), color=line.get_color(), alpha=0.2
        )
    if exact is not None:
        axes.axhline(exact, color="black", linestyle="--", label="exact")
    axes.set(title=title, xlabel="samples", xscale="log")
    axes.set_xticks(samples, [f"{n // 1000:,}k" for n in samples])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(fontsize=8)


def heat(
    axes: Axes,
    title: str,
    values: Floats,
    box: Sequence[float],
    top: float,
    names: Sequence[str] = ("x1", "x2"),
) -> None:
    """`values` is indexed by x and then y, over `box` = (left, right, bottom, top)."""
    left, right, bottom, upper = box
    image = axes.imshow(
        values.T, origin="lower", extent=(left, right, bottom, upper), aspect="auto", vmin=0, vmax=top
    )
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.set_title(title, fontsize=10)
    axes.figure.colorbar(image, ax=axes)
