"""Objects that a problem file names in the user's Python files."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from npe2storm.errors import InputError, suggest


@dataclass(frozen=True)
class UserCode:
    """Carries the file's text, so that a worker on another machine needs no copy of the file."""

    path: Path
    name: str
    source: bytes = field(repr=False)

    @classmethod
    def find(cls, reference: str, folder: Path) -> "UserCode":
        """From "file.py:name", with the file relative to `folder`."""
        file, _, name = (part.strip() for part in reference.rpartition(":"))
        if not file or not name.isidentifier():
            raise InputError(f'write "file.py:name", as in "plant.py:step", not {reference!r}')
        path = (folder / Path(file).expanduser()).resolve()
        if not path.is_file():
            raise InputError(f"there is no file {path}; paths are relative to the problem file")
        return cls(path, name, path.read_bytes())

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def load(self) -> Any:
        names = vars(_run_file(self.path, self.source))
        if self.name not in names:
            functions = [name for name, value in names.items() if callable(value)]
            raise InputError(f"{self.path} defines no {self.name!r}; {suggest(self.name, functions)}")
        return names[self.name]

    def digest(self) -> str:
        """Changes with the file, and with the files that it imports from its own folder."""
        finder = ModuleFinder(path=[str(self.path.parent)])
        finder.run_script(str(self.path))
        files = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
        imported = [
            Path(file).read_bytes() for name, file in sorted(files.items()) if file and name != "__main__"
        ]
        return sha256(b"\0".join([self.name.encode(), self.source, *imported])).hexdigest()


@contextmanager
def calling(code: Any, worded: Callable[[str], str]) -> Iterator[None]:
    """Around a call of the user's code. `worded` makes the message from a description of its failure."""
    try:
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(worded(describe_failure(error, getattr(code, "path", None)))) from error


def describe_failure(error: BaseException, path: Path | None) -> str:
    """The exception, and the last line of the user's file that it passed through."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) == path]
    where = f" at line {frames[-1].lineno}" if frames else ""
    return f"raised {type(error).__name__}{where}: {error}"


@lru_cache(maxsize=32)
def _run_file(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"_npe2storm_user_{sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and numba look it up there
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} {describe_failure(error, path)}") from error
    return module
