"""The Unified Markov Binary format: a tar archive of little-endian arrays, with a JSON index."""

import json
import tarfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.formats import text
from npe2storm.formats.common import (
    CHUNK,
    assemble,
    header_lines,
    legal_actions,
    legal_labels,
    require_count,
    require_size,
)
from npe2storm.imdp import IntervalMDP, ModelError
from npe2storm.runtime.progress import track

_ACTIONS = "actions/choices/"


def write(model: IntervalMDP, path: Path) -> list[Path]:
    labels, actions = legal_labels(model), legal_actions(model)
    names, action = np.unique(actions, return_inverse=True)
    named = any(actions) and not model.is_chain
    bounds = [model.lower] if model.is_ordinary else [model.lower, model.upper]
    index = {
        "format-version": 1,
        "format-revision": 0,
        "model-data": {"description": "\n".join(header_lines(model))},
        "file-data": {"tool": "npe2storm"},
        "transition-system": {
            "time": "discrete",
            "#players": int(not model.is_chain),
            "#states": model.n_states,
            "#initial-states": int(model.is_initial.sum()),
            "#choices": model.n_rows,
            "#choice-actions": len(names) if named else 0,
            "#branches": model.n_transitions,
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": {
                "type": "double" if model.is_ordinary else "double-interval",
                "size": 64 * len(bounds),
            },
        },
        "annotations": {
            "aps": {
                name: {"alias": name, "applies-to": ["states"], "type": {"type": "bool", "size": 1}}
                for name in labels
            }
        },
    }
    members = {
        "index.json": json.dumps(index, indent=1).encode(),
        "state-to-choices.bin": model.state_start.astype("<u8").tobytes(),
        "choice-to-branches.bin": model.row_start.astype("<u8").tobytes(),
        "state-is-initial.bin": _pack(model.is_initial),
        **{f"annotations/aps/{name}/states/values.bin": _pack(states) for name, states in labels.items()},
    }
    if named:
        members[_ACTIONS + "values.bin"] = action[model.action].astype("<u4").tobytes()
        members[_ACTIONS + "string-mapping.bin"] = np.cumsum([0, *map(len, names)]).astype("<u8").tobytes()
        members[_ACTIONS + "strings.bin"] = "".join(names).encode()

    def interleaved(columns: list[Any], dtype: str) -> Iterator[bytes]:
        for begin in track(range(0, model.n_transitions, CHUNK), f"Writing {path.name}"):
            yield np.stack([c[begin : begin + CHUNK] for c in columns], axis=1).astype(dtype).tobytes()

    with text.create(path) as file:
        for name, content in members.items():
            _add(file, name, len(content), [content])
        size = 8 * model.n_transitions
        _add(file, "branch-to-target.bin", size, interleaved([model.target], "<u8"))
        _add(file, "branch-to-probability.bin", size * len(bounds), interleaved(bounds, "<f8"))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    return [path]


def _pack(states: Bools) -> bytes:
    return np.packbits(np.pad(states, (0, -len(states) % 64)), bitorder="little").tobytes()


def _add(file: IO[bytes], name: str, size: int, chunks: Iterable[bytes]) -> None:
    """`TarFile.addfile` would need the whole member in memory."""
    member = tarfile.TarInfo(name)
    member.size = size
    file.write(member.tobuf())
    file.writelines(chunks)
    file.write(bytes(-size % tarfile.BLOCKSIZE))


def read(path: Path) -> IntervalMDP:
    members, size = {}, 0
    with tarfile.open(path) as archive:
        for member in archive:
            require_size(size := size + member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                members[str(PurePosixPath(member.name))] = file.read()
    try:
        return _Archive(members).model()
    except ModelError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"an entry of the archive or its index.json is missing or malformed: {error}"
        ) from None


class _Archive:
    def __init__(self, members: dict[str, bytes]) -> None:
        self.members = members
        self.index = json.loads(members["index.json"])
        self.system = self.index["transition-system"]

    def model(self) -> IntervalMDP:
        system = self.system
        if self.index["format-version"] != 1:
            raise ModelError(f"only version 1 of UMB is supported, not {self.index['format-version']}")
        if system["time"] != "discrete" or system["#players"] > 1 or system.get("#observations"):
            raise ModelError("only discrete-time, fully observable MDPs and chains are supported")
        n_states, n_rows, n_transitions = (int(system[key]) for key in ("#states", "#choices", "#branches"))
        kind = system["branch-probability-type"]["type"]
        if kind not in ("double", "double-interval"):
            raise ModelError(f"probabilities of type {kind} are not supported; export them as doubles")
        width = 1 if kind == "double" else 2
        target = np.frombuffer(self.members["branch-to-target.bin"], "<i8")
        declared, n_transitions = n_transitions, len(target)
        bounds = self._array("branch-to-probability.bin", "<f8", n_transitions * width).reshape(-1, width)
        if declared != np.count_nonzero(bounds[:, -1]):  # Storm leaves zeros out of its count
            require_count("transitions", declared, n_transitions)
        row_start = self._offsets("choice-to-branches.bin", n_rows, n_transitions)
        state_start = self._offsets("state-to-choices.bin", n_states, n_rows)

        labels = {
            str(entry.get("alias") or key): self._bits(f"annotations/aps/{key}/states/values.bin", n_states)
            for key, entry in (self.index.get("annotations") or {}).get("aps", {}).items()
            if "states" in entry["applies-to"]
        }
        if "state-is-initial.bin" in self.members:
            labels["init"] = self._bits("state-is-initial.bin", n_states)
        names, action = [""], np.zeros(n_rows, np.int64)
        if _ACTIONS + "values.bin" in self.members and _ACTIONS + "strings.bin" in self.members:
            strings = self.members[_ACTIONS + "strings.bin"]
            cuts = self._offsets(_ACTIONS + "string-mapping.bin", system["#choice-actions"], len(strings))
            names = [strings[begin:end].decode() for begin, end in pairwise(cuts)]
            action = self._array(_ACTIONS + "values.bin", "<u4", n_rows)
        return assemble(
            state_start, row_start, target, bounds[:, 0], bounds[:, -1], labels, names, action,
            is_chain=system["#players"] == 0,
            comment=str((self.index.get("model-data") or {}).get("description") or ""),
            is_ordinary=width == 1,
        )  # fmt: skip

    def _array(self, name: str, dtype: str, count: int) -> Any:
        array = np.frombuffer(self.members[name], dtype)
        require_count(f"entries for {name}", count, len(array))
        return array

    def _offsets(self, name: str, count: int, total: int) -> Ints:
        """An absent array means one part each."""
        if name not in self.members and count == total:
            return np.arange(count + 1)
        offsets = self._array(name, "<i8", count + 1)
        if count < 0 or offsets[0] != 0 or offsets[-1] != total or (offsets[1:] < offsets[:-1]).any():
            raise ModelError(f"the offsets in {name} must ascend from 0 to {total}")
        return offsets

    def _bits(self, name: str, count: int) -> Bools:
        packed = self._array(name, "u1", (count + 63) // 64 * 8)
        return np.unpackbits(packed, count=count, bitorder="little").astype(bool)
