"""Model files: one module per format, reader beside writer, chosen by the file's suffix."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from importlib import import_module
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from types import ModuleType

from npe2storm.errors import InputError, suggest
from npe2storm.formats.common import NotFlat, changes
from npe2storm.formats.streams import open_text
from npe2storm.imdp import IntervalMDP, ModelError
from npe2storm.runtime.outputs import Output

MODULES = {".drn": "drn", ".prism": "prism_language", ".tra": "prism_explicit", ".umb": "umb"}
MOST_AS_TEXT = 500_000  # transitions; the two text files then take about 50 MB
_ALSO_READ = {".nm": "prism_language", ".pm": "prism_language", ".jani": ""}  # only Storm reads JANI
_ALSO_WRITTEN = {".graphml": "graphml"}
_DECLARATION = r"(?m)^[ \t]*(?:const |global |\w+ *: *(?:bool|int|\[[^,\n]*\.\.))"


def format_of(path: Path) -> str:
    """The suffix in lower case, apart from a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def default_files(transitions: int, format: str | None) -> tuple[str, ...]:
    """The model files of a run. Storm checks the first."""
    if format is None:
        return ("model.umb", "model.drn", "model.prism") if transitions <= MOST_AS_TEXT else ("model.umb",)
    formats, format = [suffix[1:] for suffix in MODULES], format.lower().lstrip(".")
    if format not in formats:
        raise InputError(f"there is no model format {format!r}; {suggest(format, formats)}")
    return (f"model.{format}",)


def read_model(path: Path | str) -> IntervalMDP:
    path = Path(path)
    with reading(path):
        if format_of(path) == ".jani":
            raise NotFlat("this is JANI")
        if (MODULES | _ALSO_READ).get(format_of(path)) == "prism_language":
            with open_text(path, errors="replace") as file:  # which spares loading the reader of flat ones
                if len(re.findall(_DECLARATION, file.read(2**16))) > 1:
                    raise NotFlat("this has constants, or several variables")
        return _module(path, MODULES | _ALSO_READ).read(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with the file becomes one error that names it."""
    try:
        yield
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: this is not UTF-8 text; save it as such, or mend its suffix") from None
    except (EOFError, BadGzipFile, zlib.error, LZMAError, tarfile.TarError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ModelError(f"{path}: the archive is damaged or truncated ({reason})") from None


def write_model(model: IntervalMDP, path: Path | str) -> list[Path]:
    """Writes in place, and returns the files written: a `.tra` brings a `.lab`, a `.sta` and its rewards."""
    return writer(Path(path)).write(model, Path(path))


class ModelOutput(Output):
    """The model file `path`, and those that come with it."""

    def __init__(self, path: Path, force: bool = False) -> None:
        writer(path)  # refuses a wrong suffix before the work
        super().__init__(path.parent, "a model", force)
        self.path = path

    def stale(self, written: list[str]) -> list[str]:
        """An earlier model's rewards would pass for the new one's."""
        if format_of(self.path) != ".tra":
            return []
        from npe2storm.formats.prism_annotations import reward_files

        found = chain.from_iterable(reward_files(self.path))
        stale = [file for file in found if file and file.name not in written]
        for file in stale:
            # A plain file beside a gzipped model belongs to the plain model, which stays.
            is_its_own = (file.suffix.lower() == ".gz") == (self.path.suffix.lower() == ".gz")
            if not (is_its_own and (self.force or self.is_ours(file))):
                raise InputError(f"{file} holds another model's rewards; remove it, or choose another name")
        return [file.name for file in stale]


def changes_on_writing(model: IntervalMDP, path: Path) -> list[str]:
    """A sentence for each name that this format must respell, and each reward that it cannot hold."""
    if format_of(path) == ".prism":
        return changes(model, writer(path).reserved_labels(model))
    return changes(model) if format_of(path) in MODULES else []


def writer(path: Path) -> ModuleType:
    return _module(path, MODULES | _ALSO_WRITTEN)


def _module(path: Path, modules: dict[str, str]) -> ModuleType:
    if format_of(path) not in modules:
        raise InputError(f"{path}: a model file must end in {', '.join(modules)}, or that and .gz")
    return import_module(f"{__name__}.{modules[format_of(path)]}")
