"""The one rule for writing: a file is replaced only if we wrote it and nobody has changed it, or by force."""

import filecmp
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npe2storm.errors import InputError
from npe2storm.runtime.staging import staged

# A line for each file that was written to its folder. Lines are only added, so runs may share a folder.
RECORD = ".npe2storm-written"


class Output:
    """Files of one `kind` in `folder`. Those of another kind are spared, as samples are by a law."""

    def __init__(self, folder: Path, kind: str, force: bool = False) -> None:
        self.folder, self.kind, self.force = folder, kind, force
        self._checksums: dict[tuple[object, ...], str] = {}

    def claim(self, names: Iterable[str]) -> None:
        """Refuses unless these may be replaced. Call it before the work, where the names are known."""
        for name in names:
            file = self.folder / name
            if file.is_dir():
                raise InputError(f"{file} is a folder; move it or write elsewhere")
            if not os.path.lexists(file) or self.force:
                continue
            if not (file.is_file() and (not file.stat().st_size or self.is_ours(file))):
                raise InputError(
                    f"{file} is not as npe2storm left it when writing {self.kind}, so it is not overwritten; "
                    "move it away, write elsewhere, or replace it with --force (in Python, force=True)"
                )

    @contextmanager
    def writing(self, *names: str) -> Iterator[Path]:
        """A scratch folder, whose files take their places together at the end. `names` are claimed first."""
        self.claim(names)

        def admit(written: list[str]) -> list[str]:
            self.claim(name for name in written if not _is_same(scratch / name, self.folder / name))
            stale = self.stale(written)
            self.record([scratch / name for name in written])
            return stale

        with staged(self.folder, admit) as scratch:
            yield scratch

    def is_ours(self, file: Path) -> bool:
        return self._line(file) in self._recorded()

    def stale(self, written: list[str]) -> list[str]:
        """The earlier files that must go when these come."""
        return []

    def record(self, files: list[Path]) -> None:
        recorded = self._recorded()
        with (self.folder / RECORD).open("ab") as record:
            record.write(b"".join(line + b"\n" for line in map(self._line, files) if line not in recorded))

    def checksum(self, file: Path) -> str:
        """A file is read once, unless it changes meanwhile."""
        status = file.stat()
        key = file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if key not in self._checksums:
            self._checksums[key] = checksum(file)
        return self._checksums[key]

    def _line(self, file: Path) -> bytes:
        return os.fsencode(f"{self.kind}\t{self.checksum(file)}\t{file.name}")

    def _recorded(self) -> list[bytes]:
        with suppress(FileNotFoundError):
            return (self.folder / RECORD).read_bytes().splitlines()
        return []


def checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return f"{path.stat().st_size}-{crc:08x}"


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Not even force replaces what the command reads."""
    sources = {path.resolve() for path in inputs}
    for output in outputs:
        if output.resolve() in sources:
            raise InputError(f"{output} is one of the problem's own files; name another output")


def _is_same(new: Path, old: Path) -> bool:
    """Then nothing is lost, whoever wrote it."""
    return old.is_file() and filecmp.cmp(new, old, shallow=False)
