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
    superseded(folder, ALWAYS_WRITTEN)  # refuse before the work where that can be known
    with staged(folder, partial(superseded, folder)) as scratch:
        yield scratch


def superseded(folder: Path, names: Iterable[str]) -> set[str]:
    """The earlier result's files that go stale if `names` are written. Refuses if one of those is not
    ours."""
    ours = _earlier_result(folder)
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not as an earlier run left it, so it is not overwritten; "
                "move it away or choose another output folder"
            )
    return ours - set(names)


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


def _earlier_result(folder: Path) -> set[str]:
    """The files that an earlier run wrote here and nobody has changed since."""
    if (document := read_result_file(folder)) is None:
        return set()
    listed = document.get("files", {})
    present = (file for file in folder.iterdir() if file.name in listed and file.is_file())
    return {RESULT_FILE, *(file.name for file in present if checksum(file) == listed[file.name])}
