"""Model files as streams, plain or packed."""

import gzip
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from npe2storm.imdp import ModelError


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """By its content: under the name `.drn.gz`, Storm writes a gzipped tar, and stormpy plain text."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))
        is_tar = file.read(tarfile.BLOCKSIZE)[257:263] in (b"ustar\0", b"ustar ")
        file.seek(0)
        if is_tar:
            archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
            if len(members := [member for member in archive if member.isfile()]) != 1:
                raise ModelError(f"this archive holds {len(members)} files; unpack the model")
            file = archive.extractfile(members[0])
        yield TextIOWrapper(file, encoding="utf-8-sig", errors=errors)


def create(path: Path) -> IO[bytes]:
    return gzip.GzipFile(path, "wb", compresslevel=3, mtime=0) if is_gzip(path) else path.open("wb")  # type: ignore[return-value]
