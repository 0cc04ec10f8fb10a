"""A fitted law as a NumPy archive, without pickle.

The entry `document` is JSON that names the other entries, which are arrays. Its `domain` and `data` are
the stored format. Its `fit` only spares the fitting: a release that did not write it fits the samples anew.
"""

import json
import re
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.data.history import History
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions, Disturbance, Transitions
from npe2storm.errors import InputError
from npe2storm.laws.learned.guard import Guard
from npe2storm.laws.learned.law import AdaptiveLaw, Part
from npe2storm.laws.learned.local_test import Patches, Scan
from npe2storm.laws.learned.logarithms import Floor, Logarithms
from npe2storm.laws.learned.noise_scale import NoiseScale
from npe2storm.laws.learned.residual_law import HatLattice, ResidualLaw
from npe2storm.laws.learned.saturation import Wall
from npe2storm.laws.learned.support import Support
from npe2storm.laws.learned.trend.borders import Border
from npe2storm.laws.learned.trend.guessed import Guessed
from npe2storm.laws.learned.trend.piecewise import Split
from npe2storm.laws.learned.trend.polynomial import Polynomial
from npe2storm.laws.learned.trend.ruled import Ruled
from npe2storm.laws.learned.trend.terms import Frame
from npe2storm.laws.rules import Rule
from npe2storm.runtime.outputs import Output
from npe2storm.space.axis import Axis, ClippedAxis, ValueAxis, WrappedAxis
from npe2storm.space.grid import Grid

FORMAT, VERSION = "npe2storm law", 2
FIT_VERSION = 2  # of what the records' fields do not show
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error)
# The tags, and the fields of these records, are part of the format: they stay if a class is renamed.
STORED: dict[str, Any] = {
    "Grid": Grid,
    "Axis": Axis,
    "WrappedAxis": WrappedAxis,
    "ClippedAxis": ClippedAxis,
    "ValueAxis": ValueAxis,
    "Transitions": Transitions,
    "Actions": Actions,
    "Disturbance": Disturbance,
    "History": History,
    "Recall": Recall,
}
FITTED: dict[str, Any] = {
    "part": Part,
    "fit": AdaptiveLaw,
    "polynomial": Polynomial,
    "frame": Frame,
    "split": Split,
    "guessed": Guessed,
    "ruled": Ruled,
    "rule": Rule,
    "border": Border,
    "noise": ResidualLaw,
    "scale": NoiseScale,
    "nodes": HatLattice,
    "patches": Patches,
    "scan": Scan,
    "support": Support,
    "logarithms": Logarithms,
    "floor": Floor,
    "guard": Guard,
    "wall": Wall,
}
RECORDS = STORED | FITTED
TAGS = {record: tag for tag, record in RECORDS.items()}


def write_law(path: Path, force: bool, domain: Grid, data: Transitions, fit: tuple[Any, ...]) -> Path:
    head = {"format": FORMAT, "format_version": VERSION, "fitted_by": fitter()}
    with LawOutput(path, force).writing(path.name) as scratch:
        write_archive(scratch / path.name, head, domain=domain, data=data, fit=fit)
    return path


def write_archive(path: Path, head: dict[str, Any], **records: Any) -> None:
    arrays: dict[str, Any] = {}
    document = head | {key: packed(value, arrays) for key, value in records.items()}
    with path.open("wb") as file:
        np.savez(file, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)


def read_fit(path: Path) -> tuple[Any, ...]:
    with np.load(path) as archive:
        return _unpacked(json.loads(archive["document"].tobytes())["fit"], archive)


def read_law(path: Path) -> tuple[Grid, Transitions, tuple[Any, ...] | None]:
    """Without the fit, if another release made it."""
    if not path.is_file():
        raise InputError(f"there is no file {path}; `npe2storm fit` writes a law")
    try:
        with path.open("rb") as file:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            document = _document(archive)
            if document["format_version"] > VERSION:
                raise InputError(f"{path} was written by a later release of npe2storm; upgrade to read it")
            domain, data = (_unpacked(document[key], archive) for key in ("domain", "data"))
            is_ours = document["fitted_by"] == fitter()
            return domain, data, _unpacked(document["fit"], archive) if is_ours else None
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{path} is no saved law, or is damaged; `npe2storm fit` writes one") from None


class LawOutput(Output):
    """A law is its own record: nothing else writes its document, and the archive has its checksums."""

    def __init__(self, path: Path, force: bool = False) -> None:
        super().__init__(path.parent, "a law", force)

    def is_ours(self, file: Path) -> bool:
        try:
            with zipfile.ZipFile(file) as zipped, np.load(file) as archive:
                named = re.findall(r'{"array": "(\w+)"}', json.dumps(_document(archive)))
                return {*archive.files} == {"document", *named} and zipped.testzip() is None
        except _DAMAGE:
            return False

    def record(self, files: list[Path]) -> None:
        pass


def _document(archive: Any) -> dict[str, Any]:
    document = json.loads(archive["document"].tobytes())
    if document["format"] != FORMAT:
        raise ValueError(document["format"])
    return document


def fitter() -> str:
    """The release, and the layout of its fits."""
    layout = {tag: [field.name for field in fields(record)] for tag, record in FITTED.items()}
    return f"{version('npe2storm')} {zlib.crc32(json.dumps([layout, FIT_VERSION]).encode()):08x}"


def packed(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key := str(len(arrays))] = value
        return {"array": key}
    if is_dataclass(value):
        entries = {field.name: packed(getattr(value, field.name), arrays) for field in fields(value)}
        return {"record": TAGS[type(value)], "fields": entries}
    if isinstance(value, tuple):
        return [packed(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, archive: Any) -> Any:
    match value:
        case {"array": key}:
            return archive[key]
        case {"record": name, "fields": dict(entries)}:
            return RECORDS[name](**{key: _unpacked(entry, archive) for key, entry in entries.items()})
        case list():
            return tuple(_unpacked(item, archive) for item in value)
    return value
