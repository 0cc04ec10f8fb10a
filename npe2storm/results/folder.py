"""A result takes the place of an earlier one in its folder, and never of a file that is not ours."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from npe2storm.errors import InputError
from npe2storm.runtime.staging import staged

RESULT_FILE = "result.json"  # lists the other files of a result, with their checksums
RESULT_FORMAT, RESULT_VERSION = "npe2storm result", 2
ALWAYS_WRITTEN = (RESULT_FILE, "bounds.csv", "model.states.csv", "report.html")


@contextmanager
def result_folder(folder: Path) -> Iterator[Path]:
    """`staged` for a run: the new result takes the place of an earlier one, and of nothing else."""
    refuse_others_files(folder, ALWAYS_WRITTEN)  # refuse before the work where that can be known
    with staged(folder, partial(_superseded, folder)) as scratch:
        yield scratch


def refuse_others_files(folder: Path, names: Iterable[str]) -> None:
    """If one of these is there, it must be as an earlier run left it."""
    listed = _listed(folder)
    for name in names:
        if os.path.lexists(folder / name) and not _is_ours(folder / name, listed):
            raise InputError(
                f"{folder / name} is not as an earlier run left it, so it is not overwritten; "
                "move it away or choose another output folder"
            )


def _superseded(folder: Path, names: list[str]) -> set[str]:
    """The earlier result's files that go stale if `names` are written."""
    refuse_others_files(folder, names)
    listed = _listed(folder)
    return {file.name for file in folder.iterdir() if file.name not in names and _is_ours(file, listed)}


def checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return f"{path.stat().st_size}-{crc:08x}"


def read_result_file(folder: Path) -> dict[str, Any] | None:
    """The content of the folder's result.json, or None if it has none of ours."""
    try:
        document = json.loads((folder / RESULT_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return document if isinstance(document, dict) and document.get("format") == RESULT_FORMAT else None


def _listed(folder: Path) -> dict[str, str] | None:
    document = read_result_file(folder)
    return None if document is None else document.get("files", {})


def _is_ours(file: Path, listed: dict[str, str] | None) -> bool:
    """Whether an earlier run wrote it, and nobody has changed it since."""
    if listed is None or not file.is_file():
        return False
    return file.name == RESULT_FILE or (file.name in listed and checksum(file) == listed[file.name])
