"""A first problem file: a shipped example's, or one drafted from a data file."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.logs.codes import FEW_LEVELS
from npe2storm.data.logs.guess import Roles, guess_roles
from npe2storm.data.logs.pairing import UnnamedEpisodes
from npe2storm.data.logs.sources import open_table
from npe2storm.errors import InputError, suggest
from npe2storm.problem.build import build
from npe2storm.problem.file import load_transitions
from npe2storm.problem.shipped import PROBLEM_FILE, example_folder, example_name, examples
from npe2storm.runtime.staging import staged

CELLS = (40, 24, 12, 7)  # the most per axis, with one to four variables
MOST_LOGGED_VARIABLES, MOST_INPUTS, INPUT_LEVELS = 4, 2, 5
MOST_TESTED = 5000  # transitions, for the Markov property


def init(source: Path | str, out: Path | str | None = None) -> Path:
    """Copy the example named `source` to the folder `out`, or draft the problem file `out` for the data
    file `source`. Returns the problem file's path. Nothing is overwritten."""
    data = Path(source).expanduser()
    if data.is_file():
        path = Path(out or f"{data.stem}.toml")
        path = path / PROBLEM_FILE if path.is_dir() or not path.suffix else path
        _require_new([path])
        text = draft(data, path.parent)
        with staged(path.parent) as scratch:
            (scratch / path.name).write_text(text, encoding="utf-8")
        return path
    if (name := example_name(str(source))) is None:
        mend = "check its path" if data.suffix else suggest(str(source), examples())
        raise InputError(f"{source} is neither a data file nor a shipped example; {mend}")
    folder, files = Path(out or name), [file for file in example_folder(name).iterdir() if file.is_file()]
    _require_new(folder / file.name for file in files)
    with staged(folder) as scratch:
        for file in files:
            shutil.copyfile(file, scratch / file.name)
    return folder / PROBLEM_FILE


def draft(data: Path, folder: Path) -> str:
    """The text of a problem file in `folder` that runs as it is."""
    roles = guess_roles(open_table(data))
    try:
        faulty = _not_markov(text := _text(data, folder, roles, ()), data, folder)
    except UnnamedEpisodes as found:
        roles.named["episode"] = found.column
        roles.unused.pop(found.column, None)
        faulty = _not_markov(text := _text(data, folder, roles, ()), data, folder)
    if faulty:
        # A variable that depends on something unrecorded takes the guarantee from all the others.
        aside = [column for number, column in enumerate(roles.states) if number in faulty]
        if len(aside) < len(roles.states) <= MOST_LOGGED_VARIABLES:
            smaller = _text(data, folder, roles, aside)
            return text if _not_markov(smaller, data, folder) else smaller
    return text


def _not_markov(text: str, data: Path, folder: Path) -> Collection[int]:
    """The variables at fault. Reading the data this way also shows that the draft works."""
    from npe2storm.estimation.adaptive.system_law import fit_system
    from npe2storm.estimation.markov_test import find_faults

    problem = build(tomllib.loads(text), folder.resolve(), f"the draft for {data}", None)
    log = load_transitions(problem)
    if log.stretch is None or len(problem.names) == 1 or len(log.actions) > 1:
        return ()
    log = log.only(np.arange(len(log)) < MOST_TESTED)
    return find_faults(log, fit_system(problem.domain, log).residuals)


def _text(data: Path, folder: Path, roles: Roles, aside: Collection[str]) -> str:
    names = _identifiers([*roles.states, *roles.inputs])
    file = data.resolve()
    if len(os.path.commonprefix([file.parts, folder.resolve().parts])) > 2:
        file = Path(os.path.relpath(file, folder.resolve()))
    first, values = next(item for item in roles.states.items() if item[0] not in aside)
    lines = _lines(values, 10)
    operator = "Pmax" if roles.inputs or "action" in roles.named else "P"
    return "\n".join(
        [
            f"# Drafted from {_quoted(data.name)}. Every choice below is a guess: look it over.",
            *(f"# Not used: {_quoted(name)} ({why})." for name, why in roles.unused.items()),
            *_state(roles, names, aside),
            *_inputs(roles, names),
            "",
            "[data]",
            f"file = {_quoted(file.as_posix())}",
            *_data(roles),
            "",
            "[regions]",
            '# Boxes, or an inequality in quotes. The label "outside" means beyond the ranges.',
            f"high = [{{ {names[first]} = [{lines[-1 - max(1, len(lines) // 4)]:.15g}, inf] }}]",
            "",
            "[properties]",
            "# F<=10: at some time within 10 steps. G<=10: at all those times.",
            f"# For a verdict, write {operator}>=0.9 in place of {operator}=?.",
            f"""reach_high = '{operator}=? [ F<=10 "high" ]'""",
            "",
        ]
    )


def _state(roles: Roles, names: dict[str, str], aside: Collection[str]) -> Iterable[str]:
    yield from ("", "[state]")
    yield "# All that the next step depends on, and no more: each variable needs far more data."
    used = [column for column in roles.states if column not in aside]
    if not roles.paired:
        used = used[:MOST_LOGGED_VARIABLES]
    most = CELLS[len(used) - 1] if len(used) <= len(CELLS) else max(2, int(3000 ** (1 / len(used))))
    entries = {}
    for column, values in roles.states.items():
        lines = _lines(values, int(np.clip(3 * len(values) ** (1 / (len(used) + 1)), 2, most)))
        entries[column] = f"range = [{lines[0]:.15g}, {lines[-1]:.15g}], cells = {len(lines) - 1}"
        if column in aside:
            yield f"# Left out: the state passes the Markov test only without {names[column]}."
        yield "# " * (column not in used) + _entry(names[column], column, entries[column])
    if not roles.paired:
        yield "# If a run says that the state is not Markov, a lagged copy may mend it:"
        yield "# " + _entry(f"{names[used[0]]}_before", used[0], f"lag = 1, {entries[used[0]]}")


def _inputs(roles: Roles, names: dict[str, str]) -> Iterable[str]:
    if not roles.inputs:
        return
    off = "# " * ("action" in roles.named)  # the two ways to give actions exclude each other
    yield from ("", f"{off}[inputs]", "# What a controller may choose. Every combination is an action.")
    for number, (column, values) in enumerate(roles.inputs.items()):
        levels = np.unique(values).tolist()
        choices = f"range = [{levels[0]!r}, {levels[-1]!r}], levels = {INPUT_LEVELS}"
        entry = _entry(names[column], column, f"values = {levels}" if len(levels) <= FEW_LEVELS else choices)
        yield (off or "# " * (number >= MOST_INPUTS)) + entry


def _data(roles: Roles) -> Iterable[str]:
    comments = {
        "time": "a gap in time breaks a pair of rows",
        "episode": "a new value starts a new run",
        "action": "its values are the actions",
        "next": "how the next state's columns are named",
    }
    for key, column in roles.named.items():
        if not (roles.paired and key == "time"):
            yield f"{key} = {_quoted(column)}  # {comments[key]}"
    if roles.missing:
        codes = ", ".join(f"{code:.10g}" for code in sorted(roles.missing))
        yield f"missing = [{codes}]  # codes for no reading"
    if not roles.paired:
        if "time" not in roles.named:
            yield '# No time column was found, so all rows count as consecutive. Else: time = "..."'
        yield "# every = 10  # rows per step; the default is 1"


def _entry(name: str, column: str, rest: str) -> str:
    return f"{name} = {{ {f'column = {_quoted(column)}, ' * (name != column)}{rest} }}"


def _lines(values: Floats, most: int) -> Floats:
    """Round, evenly spaced numbers that enclose the values in at most about `most` cells."""
    lo, hi = float(values.min()), float(values.max())
    power = 10 ** np.floor(np.log10((hi - lo) / most))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor * most >= hi - lo)
    return np.arange(np.floor(lo / step), np.ceil(hi / step) + 1) * step + 0.0


def _identifiers(columns: list[str]) -> dict[str, str]:
    """Short names without units, fit for an inequality."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]+", "_", re.sub(r"[(\[].*", "", column)).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        while name in (*names.values(), "action", "property", "step", "state") or name.endswith(
            ("_lo", "_hi", "_next")
        ):
            name += "_"
        names[column] = name
    return names


def _quoted(text: str | list[str]) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _require_new(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already; move it, or choose another place with -o")
