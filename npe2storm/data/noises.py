"""The noises of a system's equations: laws of scipy.stats, and samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.transitions import LARGEST
from npe2storm.errors import InputError

FEWEST_SAMPLES = 20


@dataclass(frozen=True, eq=False)
class NoiseLaw:
    names: tuple[str]
    law: Any  # frozen

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.law.rvs((count, 1), random_state=rng).astype(float)

    @property
    def medians(self) -> Floats:
        return np.array([self.law.median()], float)

    def apart(self) -> list["NoiseLaw"]:
        return [self]


@dataclass(frozen=True, eq=False)
class NoiseSamples:
    """Noises that were seen together, and may depend on each other."""

    names: tuple[str, ...]
    read: Callable[[], Floats]
    file: Path | None = None

    @cached_property
    def rows(self) -> Floats:
        rows, place = self.read(), self.file or f"the samples of {', '.join(self.names)}"
        if not (is_number := (np.abs(rows) <= LARGEST).all(1)).all():
            raise InputError(
                f"{place}: sample {is_number.argmin() + 1} is no finite number. A proof must not skip it; "
                "remove it yourself if it went missing by chance"
            )
        if len(rows) < FEWEST_SAMPLES:
            raise InputError(f"{place}: {len(rows)} samples are too few; bring at least {FEWEST_SAMPLES}")
        return rows

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.rows[rng.integers(len(self.rows), size=count)]

    @property
    def medians(self) -> Floats:
        return np.median(self.rows, axis=0)

    def apart(self) -> list["NoiseSamples"]:
        """As if they were independent of each other."""
        return [
            NoiseSamples((name,), partial(self._column, k), self.file) for k, name in enumerate(self.names)
        ]

    def _column(self, index: int) -> Floats:
        return self.rows[:, [index]]


Noises = NoiseLaw | NoiseSamples


def read_columns(file: Path, columns: list[str]) -> Floats:
    from npe2storm.data.logs.sources import open_table

    table = open_table(file, columns)
    positions = [table.require(column, "a noise") for column in columns]
    frame = table.read(positions, ())
    return np.column_stack([frame[str(position)].to_numpy() for position in positions]).astype(float)
