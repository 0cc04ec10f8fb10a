"""A run's folder. Its record of what we wrote is result.json, so it may be copied or moved."""

import json
import zlib
from pathlib import Path
from typing import Any

from npe2storm.runtime.outputs import Output, checksum

RESULT_FILE = "result.json"  # lists the files of a result, with their checksums
RESULT_FORMAT, RESULT_VERSION = "npe2storm result", 3
COUNTEREXAMPLES_FILE = "counterexamples.csv"
POLICY_FILE, RULE_FILE = "policy.csv", "rule.csv"
ALWAYS_WRITTEN = (RESULT_FILE, "bounds.csv", "model.states.csv", "report.html")
# Earlier releases kept no checksum of result.json itself. An edit shows only in its layout, or as a new key.
_EARLIER_KEYS = {
    *("format", "format_version", "npe2storm", "name", "problem", "settings", "on_lattice", "grid"),
    *("actions", "data", "rewards", "guarantee", "model", "properties", "cross_check", "notes"),
    *("suggested_state", "timings", "files"),
}


class ResultFolder(Output):
    def __init__(self, folder: Path, force: bool = False) -> None:
        super().__init__(folder, "a result", force)

    def is_ours(self, file: Path) -> bool:
        document = read_result_file(self.folder) or {}
        if not isinstance(listed := document.get("files"), dict):
            return False
        if file.name != RESULT_FILE:
            return file.name in listed and self.checksum(file) == listed[file.name]
        text = file.read_text(encoding="utf-8", errors="replace")
        if listed.pop(RESULT_FILE, None):
            return text == _signed(document)
        return text == _text(document) and document.keys() <= _EARLIER_KEYS

    def stale(self, written: list[str]) -> list[str]:
        others = (file for file in self.folder.iterdir() if file.name not in written and file.is_file())
        return [file.name for file in others if self.is_ours(file)]

    def record(self, files: list[Path]) -> None:
        """`write_result_file` has done it."""


def write_result_file(document: dict[str, Any], folder: Path) -> None:
    """Call it last: it lists every file in `folder` as the run's own."""
    files = {file.name: checksum(file) for file in sorted(folder.iterdir())}
    (folder / RESULT_FILE).write_text(_signed(document | {"files": files}), encoding="utf-8")


def read_result_file(folder: Path) -> dict[str, Any] | None:
    """The content of the folder's result.json, or None if it has none of ours."""
    try:
        document = json.loads((folder / RESULT_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return document if isinstance(document, dict) and document.get("format") == RESULT_FORMAT else None


def _signed(document: dict[str, Any]) -> str:
    """With the checksum that its text has without that entry."""
    text = _text(document).encode()
    return _text(
        document | {"files": document["files"] | {RESULT_FILE: f"{len(text)}-{zlib.crc32(text):08x}"}}
    )


def _text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"
