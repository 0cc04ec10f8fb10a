"""What takes longer to derive from installed files than a small job, and so is kept beside the bytecode."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

FOLDER = Path(__file__).parents[1] / "__pycache__"


def writable_folder() -> Path | None:
    with suppress(OSError):
        FOLDER.mkdir(exist_ok=True)
    return FOLDER if os.access(FOLDER, os.W_OK) else None


def derived(name: str, derive: Callable[[], str]) -> str:
    """`name` must change with the source."""
    with suppress(OSError):
        return (FOLDER / name).read_text("utf-8")
    text = derive()
    with suppress(OSError):
        with NamedTemporaryFile("w", encoding="utf-8", dir=writable_folder() or FOLDER, delete=False) as file:
            file.write(text)
        Path(file.name).replace(FOLDER / name)
    return text
