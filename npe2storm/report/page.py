"""report.html, and a result's display in a notebook."""

import json
import re
import warnings
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npe2storm.report.document import result_document
from npe2storm.report.summary import extreme_cells, summarise
from npe2storm.results.result import Answer, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED_PROPERTIES = 12


def report_html(result: Result, folder: Path) -> str:
    """`folder` holds the property files, whose instructions the page repeats."""
    from npe2storm.report import plots

    document = result_document(result)
    plotted = list(result.answers.values())[:MOST_PLOTTED_PROPERTIES]
    tools = {"Storm": folder / "storm.props", "PRISM": folder / "prism.props"}
    return _render(
        "report.html",
        name=result.problem.name,
        summary=summarise(result),
        bounds={
            a.name: [_image(plots.plot_bounds(result, a.name, at)) for at in _slices(result, a)]
            for a in plotted
        },
        policies={
            a.name: _image(plots.plot_policy(result, a.name))
            for a in plotted
            if a.policy is not None and len(a.policy)
        },
        data=_image(plots.plot_data(result)) if len(result.data) else None,
        fit=None if result.residuals is None else _image(plots.plot_fit(result)),
        widths=[_widths(answer) for answer in result.answers.values() if answer.imdp_lower is not None],
        instructions={tool: _instructions(path) for tool, path in tools.items() if path.exists()},
        settings={
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in document["settings"].items()
        },
        version=document["npe2storm"],
    )


def notebook_html(result: Result) -> str:
    """The summary and the bounds' plots, as a fragment whose styles do not leak."""
    from npe2storm.report.plots import plot_bounds

    bounds = {
        name: [_image(plot_bounds(result, name))] for name in list(result.answers)[:MOST_PLOTTED_PROPERTIES]
    }
    return _render("answer.html", summary=summarise(result), bounds=bounds, standalone=True)


def _slices(result: Result, answer: Answer) -> list[dict[str, float]]:
    """Above two dimensions: the default slice, and one near each end of the third axis."""
    grid = result.space.grid
    if len(grid.axes) < 3:
        return [{}]
    cell = extreme_cells(result, answer)[result.problem.initial is None]
    third = grid.axes[2]
    positions = [
        int(np.unravel_index(cell, grid.shape)[2]),
        third.cells // 6,
        third.cells - 1 - third.cells // 6,
    ]
    return [{third.name: float(third.snapped(third.centres)[i])} for i in sorted(set(positions))]


def _widths(answer: Answer) -> tuple[str, str, str]:
    assert answer.imdp_lower is not None and answer.imdp_upper is not None
    shown, exported = np.mean(answer.upper - answer.lower), np.mean(answer.imdp_upper - answer.imdp_lower)
    return answer.name, f"{shown:.3g}", f"{exported:.3g}"


def _instructions(path: Path) -> tuple[str, str]:
    """A property file's opening comment as plain text, and its properties."""
    comment, _, properties = path.read_text(encoding="utf-8").partition("\n\n")
    return re.sub(r"(?m)^// ?", "", comment), properties


def _image(figure: "Figure") -> dict[str, Any]:
    """As SVG whose text stays text, so the browser has a glyph for every name."""
    from matplotlib import rc_context

    svg = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "npe2storm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            svg, format="svg", dpi=130, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    source = "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
    return {"source": source, "width": round(figure.get_figwidth() * 88)}


def _render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(values)
