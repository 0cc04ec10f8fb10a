"""Reading a problem file, and the data that it names."""

import re
import tomllib
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.data.transitions import Actions, Transitions
from npe2storm.errors import InputError, suggest
from npe2storm.problem.build import build
from npe2storm.problem.definition import Problem, located
from npe2storm.problem.overrides import overridden
from npe2storm.problem.schema import KNOWN_LAW_METHODS, ProblemFile
from npe2storm.problem.shipped import PROBLEM_FILE, example_folder, example_name, examples
from npe2storm.runtime.text import decoded

MAX_BYTES = 1 << 20

# What a line that is not TOML may look like, and its mend.
SLIPS = {
    r"[“”‘’]": "replace the curly quotation marks by straight ones",
    "\u00a0": "replace the non-breaking space by an ordinary one",
    r'= *"P.*".*"': "put a property in single quotes, since its labels have double ones",
    r'".*\\': "write a path with / or in single quotes",
    r"= *(True|False|TRUE|FALSE)": "write true or false in lower case",
    r"(?<![\w.'\"])\.\d|\d\.(?![\w.])": "a number needs a digit on both sides of its point, as in 0.5",
    r"= *\d+,\d": "write a number with a decimal point and without separators",
    r"\{[^}]*$": "keep a { ... } table on one line",
    r"= *[A-Za-z]": "put text in quotes",
}


def load_problem(problem: Problem | Path | str, *settings: str) -> Problem:
    """From a problem file, a folder that has a problem.toml, or the name of a shipped example, alone or as in
    "anaesthesia/equations.toml". Each of the `settings` changes a key, as in "state.x.cells=40"."""
    if isinstance(problem, Problem):
        return problem.rebuild(_overridden(problem.keys, settings)) if settings else problem
    path = _find(Path(problem).expanduser())
    keys = _read(path)
    if "base" in keys:
        keys = _on_base(keys, path)
    if settings:
        with located(str(path), ""):
            written = ProblemFile.model_validate(keys)
        keys = _overridden(written, settings)
    name = path.resolve().parent.name if path.name == PROBLEM_FILE else path.stem
    return build(keys, path.resolve().parent, name, path)


def load_transitions(problem: Problem | Path | str, executor: Executor | None = None) -> Transitions:
    """The problem's data; none if its method works from a known law."""
    problem = load_problem(problem)
    if problem.estimator.method in KNOWN_LAW_METHODS:
        nothing = np.zeros((0, len(problem.names)))
        return Transitions(nothing, nothing, problem.actions or Actions.named(), np.zeros(0, np.int32))
    if problem.simulator:
        data = problem.simulator.draw(problem.samples, problem.seed, executor, problem.cache)
        return replace(data, variables=problem.domain, guesses=problem.guesses)
    if problem.environment:
        raise InputError(f"{problem.source}: an environment gives only whole episodes; use run or export")
    if problem.log is None:
        raise InputError(f'{problem.source}: data: give file = "data.csv" or simulator = "file.py:step"')
    data = replace(
        problem.log.read(), variables=problem.domain, reading=problem.reading, guesses=problem.guesses
    )
    problem.check_properties(len(data.actions) > 1, is_log=data.stretch is not None)
    problem.check_shield(len(data.actions) > 1)
    return data


def _read(path: Path) -> dict[str, Any]:
    if path.suffix != ".toml" and _holds_data(path):
        raise InputError(f"{path} holds data; draft a problem file for it with `npe2storm init {path}`")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a problem file's limit of {MAX_BYTES >> 20} MiB")
    text = decoded(path.read_bytes(), path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(
            f"{path} has brackets nested too deeply; a problem needs at most three levels"
        ) from None
    except ValueError as error:
        raise InputError(f"{path}: {error}{_mend(str(error), text)}") from None


def _on_base(keys: dict[str, Any], path: Path) -> dict[str, Any]:
    """The base lies in the same folder, so that the paths within both files mean the same."""
    own, names = dict(keys), [each.name for each in path.parent.glob("*.toml") if each != path]
    if (name := own.pop("base")) not in names:
        raise InputError(
            f"{path}: base: {name!r} is no other TOML file in its folder; {suggest(str(name), names)}"
        )
    if "base" in (base := _read(path.with_name(name))):
        raise InputError(f"{path}: base: {name} has a base itself; name that one")
    replaced = {table.lower() for table in own}
    kept = {table: entry for table, entry in base.items() if table.lower() not in replaced}
    return kept | {table: entry for table, entry in own.items() if entry != {}}


def _overridden(written: ProblemFile, settings: tuple[str, ...]) -> dict[str, Any]:
    keys = written.as_given()
    for setting in settings:
        with located("--set", setting[:200]):
            keys = overridden(keys, setting)
    return keys


def _holds_data(path: Path) -> bool:
    from npe2storm.data.logs.sources import DATA_SUFFIXES

    return path.suffix.lower() in DATA_SUFFIXES


def _find(given: Path) -> Path:
    for path in (given, given / PROBLEM_FILE):
        if path.is_file():
            return path
    if name := example_name(str(given)):
        return example_folder(name) / PROBLEM_FILE
    if (name := example_name(str(given.parent))) and (path := example_folder(name) / given.name).is_file():
        return path
    if given.suffix or len(given.parts) != 1:
        raise InputError(f"there is no problem file {given}; `npe2storm init` drafts one")
    raise InputError(
        f"{given} is neither a problem file nor a shipped example; {suggest(str(given), examples())}"
    )


def _mend(message: str, text: str) -> str:
    if not (found := re.search(r"line (\d+)", message)):
        return "; close the last bracket or quotation mark"
    line = text.split("\n")[int(found[1]) - 1].strip()[:200]
    if re.search("overwrite|twice|Duplicate", message):
        return f"; give each key and table once\n  {line}"
    mends = (mend for slip, mend in SLIPS.items() if re.search(slip, line))
    return f"; {next(mends, 'the file must be TOML')}\n  {line}"
