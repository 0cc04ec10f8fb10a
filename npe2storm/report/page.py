"""report.html, and a result's display in a notebook."""

import json
import warnings
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any
from zlib import crc32

from npe2storm.report.document import result_document
from npe2storm.report.explorer import explored, explorer_document, fit_document
from npe2storm.report.extent import extent_of
from npe2storm.report.figures import COLOURS
from npe2storm.report.fit import fit_verdict
from npe2storm.report.packing import compressed, packed
from npe2storm.report.reproduce import reproduction
from npe2storm.report.summary import summarise
from npe2storm.results.result import Result
from npe2storm.runtime.derived import derived, writable_folder

# In the order in which they need each other.
SCRIPTS = (
    "unpack", "elements", "grid", "policy", "chart", "regions", "gist", "maps", "readout", "fields",
    "explorer", "coverage", "runs", "fit", "main",
)  # fmt: skip


def report_html(result: Result, folder: Path) -> str:
    """`folder` holds the property files, if a model was exported."""
    document = result_document(result)
    return _render(
        "report.html",
        **_words(result),
        **_explorer(result, fit_document(result)),
        picture=not explored(result) and _picture(result),
        fit=fit_verdict(result),
        calibration=result.calibration,
        has_samples=len(result.data) > 0,
        reproduction=reproduction(result, folder),
        settings={
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in document["settings"].items()
        },
        version=document["npe2storm"],
    )


def notebook_html(result: Result) -> str:
    """The summary as a fragment whose styles do not leak, and the explorer in a frame of its own."""
    words = _words(result)
    if not explored(result):
        return _render("notebook.html", **words, picture=_picture(result))
    return _render("notebook.html", **words, frame=_render("frame.html", **words, **_explorer(result, {})))


def _words(result: Result) -> dict[str, Any]:
    return {"name": result.problem.name, "summary": summarise(result)}


def _explorer(result: Result, more: dict[str, Any]) -> dict[str, Any]:
    """The page's scripts and their data. Its policy lets only these two scripts run, and load nothing."""
    templates = files(__package__) / "templates"
    parts = [(templates / "script" / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS]
    colours = [f'const {name} = "{colour}";' for name, colour in COLOURS.items()]
    script = "\n".join(['"use strict";', "{", *colours, *parts, "}"])
    library, library_digest = _library()
    return {
        "extent": extent_of(result),
        "explored": len(explored(result)),
        "data": packed(explorer_document(result) | more) if explored(result) else "",
        "script": script,
        "library": library,
        "digests": (_digest(script.encode()), library_digest),
    }


@cache
def _library() -> tuple[str, str]:
    """plotly.js, compressed, and its digest."""
    source = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return derived(f"plotly-{crc32(source):08x}.txt", lambda: compressed(source)), _digest(source)


def _digest(script: bytes) -> str:
    return b64encode(sha256(script).digest()).decode()


def _picture(result: Result) -> str:
    """The first property's bounds, where there are too many cells to explore. As SVG whose text stays text,
    so the browser has a glyph for every name."""
    from matplotlib import rc_context

    from npe2storm.report.plots import plot_bounds

    svg = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "npe2storm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot_bounds(result).savefig(
            svg, format="svg", dpi=130, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()


def _render(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    if folder := writable_folder():
        environment.bytecode_cache = FileSystemBytecodeCache(str(folder))
    return environment.get_template(template).render(values)
