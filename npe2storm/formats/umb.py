"""The Unified Markov Binary format: a tar archive of little-endian arrays, with a JSON index."""

import json
import tarfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.formats import umb_valuations
from npe2storm.formats.common import (
    CHUNK,
    assemble,
    header_lines,
    legal_actions,
    legal_labels,
    legal_rewards,
    legal_variables,
    require_count,
    require_size,
    reward_by_row,
)
from npe2storm.formats.streams import create
from npe2storm.imdp import IntervalMDP, ModelError, Reward
from npe2storm.runtime.progress import track

_ACTIONS = "actions/choices/"
_DTYPES = {"double": "<f8", "int": "<i8", "uint": "<u8"}


def write(model: IntervalMDP, path: Path) -> list[Path]:
    actions = legal_actions(model)
    names, action = np.unique(actions, return_inverse=True)
    named = any(actions) and not model.is_chain
    bounds = [model.lower] if model.is_ordinary else [model.lower, model.upper]
    index: dict[str, Any] = {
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
        "annotations": {},
    }
    members = {
        "state-to-choices.bin": model.state_start.astype("<u8").tobytes(),
        "choice-to-branches.bin": model.row_start.astype("<u8").tobytes(),
        "state-is-initial.bin": _pack(model.is_initial),
    }

    def annotate(group: str, name: str, kind: dict[str, Any], **contents: bytes) -> None:
        entries = index["annotations"].setdefault(group, {})
        key = name.lower()  # the format allows no capitals here
        while key in entries:
            key += "-"
        entries[key] = {"alias": name, "applies-to": list(contents), "type": kind}
        members.update({f"annotations/{group}/{key}/{on}/values.bin": data for on, data in contents.items()})

    for name, states in legal_labels(model).items():
        annotate("aps", name, {"type": "bool", "size": 1}, states=_pack(states))
    for name, reward in legal_rewards(model).items():
        on_states, on_rows = (values.astype("<f8").tobytes() for values in (reward.state, reward.action))
        annotate("rewards", name, {"type": "double", "size": 64}, states=on_states, choices=on_rows)
    if model.variables:
        description, members[umb_valuations.MEMBER] = umb_valuations.pack(legal_variables(model))
        index["valuations"] = {"states": description}
    if named:
        members[_ACTIONS + "values.bin"] = action[model.action].astype("<u4").tobytes()
        members[_ACTIONS + "string-mapping.bin"] = np.cumsum([0, *map(len, names)]).astype("<u8").tobytes()
        members[_ACTIONS + "strings.bin"] = "".join(names).encode()

    def interleaved(columns: list[Any], dtype: str) -> Iterator[Any]:
        for begin in track(range(0, model.n_transitions, CHUNK), f"Writing {path.name}"):
            yield np.stack([c[begin : begin + CHUNK] for c in columns], 1, dtype=dtype, casting="unsafe").data

    with create(path) as file:
        for name, content in {"index.json": json.dumps(index, indent=1).encode(), **members}.items():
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
    return assemble(**read_parts(path))


def read_parts(path: Path) -> dict[str, Any]:
    """The arguments of `assemble`."""
    members, size = {}, 0
    with tarfile.open(path) as archive:
        for member in archive:
            require_size(size := size + member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                members[str(PurePosixPath(member.name))] = file.read()
    try:
        return _Archive(members).parts()
    except ModelError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelError(
            f"an entry of the archive or its index.json is missing or malformed: {error}"
        ) from None


class _Archive:
    def __init__(self, members: dict[str, bytes]) -> None:
        self.members = members
        self.index = json.loads(members["index.json"])
        self.system = self.index["transition-system"]

    def parts(self) -> dict[str, Any]:
        system = self.system
        if self.index["format-version"] not in (0, 1):  # umbi stamps the same format with 0
            raise ModelError(f"only version 1 of UMB is supported, not {self.index['format-version']}")
        if system["time"] != "discrete" or system["#players"] > 1 or system.get("#observations"):
            raise ModelError("only discrete-time, fully observable MDPs and chains are supported")
        n_states, n_rows, n_transitions = (int(system[key]) for key in ("#states", "#choices", "#branches"))
        bounds = self._numbers("branch-to-probability.bin", system["branch-probability-type"])
        declared, n_transitions = n_transitions, len(bounds)
        if declared != np.count_nonzero(bounds[:, -1]):  # Storm leaves zeros out of its count
            require_count("transitions", declared, n_transitions)
        row_start = self._offsets("choice-to-branches.bin", n_rows, n_transitions)
        state_start = self._offsets("state-to-choices.bin", n_states, n_rows)

        labels = {
            name: self._bits(f"{folder}/states/values.bin", n_states)
            for name, folder, entry in self._annotations("aps")
            if "states" in entry["applies-to"]
        }
        if "state-is-initial.bin" in self.members:
            labels["init"] = self._bits("state-is-initial.bin", n_states)
        names, action = [""], np.zeros(n_rows, np.int64)
        if _ACTIONS + "strings.bin" in self.members:
            strings = self.members[_ACTIONS + "strings.bin"]
            cuts = self._offsets(_ACTIONS + "string-mapping.bin", system["#choice-actions"], len(strings))
            names = [strings[begin:end].decode() for begin, end in pairwise(cuts)]
            action = self._array(_ACTIONS + "values.bin", "<u4", n_rows)
        rewards = {
            name: self._reward(folder, entry, n_states, row_start, bounds)
            for name, folder, entry in self._annotations("rewards")
        }
        variables = {}
        if described := (self.index.get("valuations") or {}).get("states"):
            variables = umb_valuations.unpack(described, self.members[umb_valuations.MEMBER], n_states)
        return {
            "state_start": state_start,
            "row_start": row_start,
            "target": self._array("branch-to-target.bin", "<i8", n_transitions),
            "lower": bounds[:, 0],
            "upper": bounds[:, -1],
            "labels": labels,
            "action_names": names,
            "action": action,
            "is_chain": system["#players"] == 0,
            "comment": str((self.index.get("model-data") or {}).get("description") or ""),
            "is_ordinary": bounds.shape[1] == 1,
            "rewards": rewards,
            "variables": variables,
        }

    def _annotations(self, group: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """The name, the folder and the index's entry of each."""
        for key, entry in ((self.index.get("annotations") or {}).get(group) or {}).items():
            yield str(entry.get("alias") or key), f"annotations/{group}/{key}", entry

    def _reward(
        self, folder: str, entry: dict[str, Any], n_states: int, row_start: Ints, bounds: Floats
    ) -> Reward:
        def values(on: str, count: int) -> Floats:
            if "probability-type" in entry:
                return np.full(count, np.nan)
            if (name := f"{folder}/{on}/values.bin") not in self.members:
                return np.zeros(count)
            numbers = self._numbers(name, entry["type"])
            require_count(f"entries for {name}", count, len(numbers))
            return np.where(numbers[:, 0] == numbers[:, -1], numbers[:, 0], np.nan)

        on_rows = values("choices", len(row_start) - 1)
        if "branches" in entry["applies-to"]:
            on_rows += reward_by_row(row_start, bounds[:, 0], bounds[:, -1], values("branches", len(bounds)))
        return Reward(values("states", n_states), on_rows)

    def _numbers(self, name: str, declared: dict[str, Any]) -> Floats:
        """One column, or two for intervals."""
        kind, _, interval = declared["type"].partition("-")
        content, columns = self.members[name], 2 if interval else 1
        if kind != "rational":
            return np.frombuffer(content, _DTYPES[kind]).astype(float, copy=False).reshape(-1, columns)
        size = (declared.get("size") or 128 * columns) // (16 * columns)  # bytes of a numerator
        halves = [content[begin : begin + size] for begin in range(0, len(content), size)]
        quotients = [
            int.from_bytes(above, "little", signed=True) / int.from_bytes(below, "little")
            for above, below in zip(halves[::2], halves[1::2])
        ]
        return np.array(quotients).reshape(-1, columns)

    def _array(self, name: str, dtype: str, count: int) -> Any:
        """An absent array is all zeros."""
        if name not in self.members:
            return np.zeros(count, dtype)
        array = np.frombuffer(self.members[name], dtype)
        require_count(f"entries for {name}", count, len(array))
        return array

    def _offsets(self, name: str, count: int, total: int) -> Ints:
        """An absent array means one part each."""
        if name not in self.members:
            require_count(f"entries, one each without {name},", count, total)
            return np.arange(count + 1)
        offsets = self._array(name, "<i8", count + 1)
        if count < 0 or offsets[0] != 0 or offsets[-1] != total or (offsets[1:] < offsets[:-1]).any():
            raise ModelError(f"the offsets in {name} must ascend from 0 to {total}")
        return offsets

    def _bits(self, name: str, count: int) -> Bools:
        packed = self._array(name, "u1", (count + 63) // 64 * 8)
        return np.unpackbits(packed, count=count, bitorder="little").astype(bool)
