"""Code that gets the exported model's bounds from Storm and PRISM, and the numbers that it must print."""

import re
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

from npe2storm.pctl.export import PRISM_FILE, STORM_FILE, Recipe, prism_recipe, storm_recipe
from npe2storm.pctl.printer import show
from npe2storm.report.cells import cell_text, featured_cell
from npe2storm.results.result import Answer, Result


@dataclass(frozen=True)
class Reproduction:
    state: int
    place: str
    values: dict[str, str]  # by their names in the property files
    storm: Recipe | None  # None where the tool can take none of the properties
    prism: Recipe | None
    lacking: list[str]  # what a tool cannot take
    has_caveats: bool  # whether the file says that Storm may print another number
    has_observed: bool


def reproduction(result: Result, folder: Path) -> Reproduction | None:
    """`folder` holds the property files, if a model was exported."""
    if not (folder / STORM_FILE).exists():
        return None
    result = result.reduced or result  # whose cell i is state i
    texts = [(folder / name).read_text(encoding="utf-8") for name in (STORM_FILE, PRISM_FILE)]
    by_formula = {show(result.problem.properties[name].formula): a for name, a in result.answers.items()}
    written = {stem: by_formula[formula] for stem, formula in re.findall(r"\n\n// (\w+): (.+)", texts[0])}
    queries = {
        f"{stem}_{side}": (answer, bounds)
        for stem, answer in written.items()
        for side, bounds in (("lower", answer.imdp_lower), ("upper", answer.imdp_upper))
        if bounds is not None and any(f'\n"{stem}_{side}' in text for text in texts)
    }
    if not queries:
        return None
    state = featured_cell(result, next(iter(queries.values()))[0])
    place = f"the cell {cell_text(result, state)}"
    values = {name: bounds.flat[state] for name, (_, bounds) in queries.items()}
    if result.model_states.start is not None and all(_is_start_state(own) for own, _ in queries.values()):
        state, place = int(result.model_states.starts[-1]), "the start"
        values = {name: getattr(own.start, name.rsplit("_", 1)[1]) for name, (own, _) in queries.items()}
    return Reproduction(
        state,
        place,
        {name: str(round(float(value), 6) + 0.0) for name, value in values.items()},
        storm_recipe(result.model_files, STORM_FILE, state) if '\n"' in texts[0] else None,
        prism_recipe(result.model_files, PRISM_FILE) if '\n"' in texts[1] else None,
        list(dict.fromkeys(re.findall(r"(?m)^// imdp_\w+: ((?:Storm|PRISM) [^;.\n]+)", "".join(texts)))),
        bool(re.search(r"(?m)^// (Storm can stop short|Take that value)", texts[0])),
        any(answer.guarantee.kind == "observed" for answer, _ in queries.values()),
    )


def _is_start_state(answer: Answer) -> bool:
    """Whether its claim is just the model's value in the start's own state."""
    start = answer.start
    if start is None or answer.tighter or start.notes:
        return False
    return start.sources == ("model",) and start.is_point and isfinite(start.upper - start.lower)
