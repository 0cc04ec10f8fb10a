"""A CSV file of a simulator's samples that grows block by block, and survives an interruption."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.data.replay import Block
from npe2storm.data.transitions import Actions, transition_table
from npe2storm.errors import InputError
from npe2storm.runtime.locks import try_lock

TITLE, VERSION = "# npe2storm sample cache", 1
KEEP = (
    ". If the change leaves all those samples as they were, as the mend of a failure does, "
    "keep them with `npe2storm sample PROBLEM --keep-cache`"
)


class SampleCache:
    """The first line holds a digest of each thing that the samples depend on. Each row ends with
    its block's name; a block with fewer rows than its size was cut short, and is dropped."""

    def __init__(
        self, path: Path, origin: dict[str, Any], names: tuple[str, ...], actions: Actions, keep: bool = False
    ) -> None:
        """With `keep`, it opens though the simulator's code was edited."""
        self.path, self.names, self.actions, self.keep = path, names, actions, keep
        self.edited = False
        self.digests = {
            key: sha256(json.dumps(value).encode()).hexdigest()[:16] for key, value in origin.items()
        }

    def __enter__(self) -> "SampleCache":
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.file = self.path.open("a+b")
        try:
            if try_lock(self.file.fileno()) == "taken":
                raise InputError(f"another run is using the cache {self.path}; wait for it to end")
            self._resume()
            self.stored = list(self._blocks())
        except BaseException:
            self.file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def _blocks(self) -> Iterator[tuple[Block, tuple[Floats, Floats]]]:
        numbers = [*self.names, *(f"{name}_next" for name in self.names)]
        try:
            table = pl.read_csv(
                self.path,
                skip_lines=1,
                columns=[*numbers, "_block"],
                schema_overrides=dict.fromkeys(numbers, pl.Float64) | {"_block": pl.Categorical},
                glob=False,
            )
        except pl.exceptions.PolarsError:
            raise self._damaged() from None
        values = table.select(numbers).to_numpy()
        end = 0
        for count, name in table["_block"].rle().struct.unnest().iter_rows():
            rows, end = values[end : end + count], end + count
            if not re.fullmatch(r"\d+:\d+:\d+", name or ""):
                raise self._damaged()
            block = Block(*map(int, name.split(":")))
            if count != block.size or block.action >= len(self.actions) or not np.isfinite(rows).all():
                raise self._damaged()
            yield block, (rows[:, : len(self.names)], rows[:, len(self.names) :])

    def adopt(self) -> None:
        """Records that the samples are those of the edited simulator."""
        if self.edited:
            with self.path.open("r+b") as file:
                file.write(self._head())  # as long as the old one

    def append(self, block: Block, x: Floats, w: Floats, y: Floats) -> None:
        self.file.write(self._rows(block, x, w, y).write_csv(include_header=False).encode())
        self.file.flush()

    def _rows(self, block: Block, x: Floats, w: Floats, y: Floats) -> pl.DataFrame:
        table = transition_table(self.names, self.actions, x, np.full(len(x), block.action), w, y)
        return table.with_columns(_block=pl.lit(str(block)))

    def _head(self) -> bytes:
        nothing, calm = np.zeros((0, len(self.names))), np.zeros((0, len(self.actions.disturbances)))
        title = f"{TITLE} {VERSION}" + "".join(f" | {key} {digest}" for key, digest in self.digests.items())
        return f"{title}\n{self._rows(Block(0, 0, 0), nothing, calm, nothing).write_csv()}".encode()

    def _resume(self) -> None:
        head = self._head()
        self.file.seek(0)
        found = self.file.read(len(head))
        renewed = re.sub(rb"(?<=\| simulator )\w{16}", self.digests["simulator"].encode(), found, count=1)
        self.edited = found != head == renewed
        if found == head or (self.edited and self.keep):
            self.file.truncate(self._end_of_whole_blocks(len(head)))
        elif head.startswith(found):  # new, or cut short within its head
            self.file.write(head[len(found) :])
            self.file.flush()
        elif not found.startswith(TITLE.encode() + b" "):
            raise InputError(f"{self.path} is not a sample cache; name a new file as the cache")
        elif not found.startswith(f"{TITLE} {VERSION} ".encode()):
            raise InputError(f"{self.path} was written by a later release of npe2storm; upgrade to read it")
        elif changed := [key for key, digest in self.digests.items() if digest.encode() not in found]:
            raise InputError(
                f"the cache {self.path} holds samples from before a change to the "
                f"{' and the '.join(changed)}; delete it, or name another file as the cache"
                + KEEP
                * self.edited
            )
        else:
            raise self._damaged()

    def _end_of_whole_blocks(self, position: int) -> int:
        name, rows, start = b"", 0, position  # of the last block
        for line in self.file:
            if not line.endswith(b"\n"):
                break
            if (last_field := line[line.rfind(b",") + 1 :]) != name:
                name, rows, start = last_field, 0, position
            rows += 1
            position += len(line)
        return position if name.endswith(b":%d\n" % rows) else start

    def _damaged(self) -> InputError:
        return InputError(f"the cache {self.path} was edited or damaged; delete it, or name another file")
