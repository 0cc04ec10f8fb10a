"""A first problem file: a shipped example's, or one drafted from a data file or an environment."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from npe2storm.errors import InputError, suggest
from npe2storm.problem.shipped import PROBLEM_FILE, example_folder, example_name, examples
from npe2storm.runtime.staging import staged


def init(
    source: Path | str,
    out: Path | str | None = None,
    *,
    target: str | None = None,
    below: float | None = None,
    above: float | None = None,
    within: str | int | None = None,
) -> Path:
    """Copy the example named `source` to the folder `out`, or draft the problem file `out` for the data
    file or the Gymnasium id `source`. Returns the problem file's path. Nothing is overwritten. A draft asks
    whether the column `target` stays `below` or `above` a limit for `within` steps, or a time as in "24h"."""
    if target is None and (below, above, within) != (None, None, None):
        raise InputError("--below, --above and --within ask about a column; name it with --target")
    data = Path(source).expanduser()
    name = example_name(str(source))
    if data.is_file() or name is None:
        path = Path(out or f"{data.stem if data.is_file() else data.name}.toml")
        path = path / PROBLEM_FILE if path.is_dir() or not path.suffix else path
        if data.is_file():
            from npe2storm.drafting.from_data import draft
            from npe2storm.drafting.question import Question

            _require_new([path])
            text = draft(
                data, path.parent, None if target is None else Question(target, below, above, within)
            )
        else:
            text = _of_environment(str(source), path, target)
        with staged(path.parent) as scratch:
            (scratch / path.name).write_text(text, encoding="utf-8")
        return path
    if target is not None:
        raise InputError(f"{name} is a shipped example, which has its question; --target needs a data file")
    folder, files = Path(out or name), [file for file in example_folder(name).iterdir() if file.is_file()]
    _require_new(folder / file.name for file in files)
    with staged(folder) as scratch:
        for file in files:
            shutil.copyfile(file, scratch / file.name)
    return folder / PROBLEM_FILE


def _of_environment(source: str, path: Path, target: str | None) -> str:
    from npe2storm.drafting.from_environment import draft_environment, is_environment

    if not is_environment(source):
        mend = "check its path" if Path(source).suffix else suggest(source, examples())
        raise InputError(
            f"{source} is neither a data file nor a shipped example, nor an id of Gymnasium; {mend}"
        )
    if target is not None:
        raise InputError(f"{source} is an environment; --target needs a data file")
    _require_new([path])
    return draft_environment(source)


def _require_new(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already; move it, or choose another place with -o")
