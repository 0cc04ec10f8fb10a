"""A policy that was learned without a lattice, and its file: a NumPy archive, without pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npe2storm.arrays import Floats, Ints
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.errors import InputError
from npe2storm.problem.regions import build_region
from npe2storm.results.policy import Policy
from npe2storm.results.progress import Progress
from npe2storm.solvers.forward.network import Network
from npe2storm.solvers.forward.objective import Scene
from npe2storm.solvers.forward.policy import LearnedPolicy, Senses, Stage
from npe2storm.space.grid import Grid

LEARNED_FILE = "policy.npz"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, eq=False)
class Learned:
    policy: LearnedPolicy
    domain: Grid
    box: tuple[Floats, Floats]
    # For a formula with several temporal operators: its progress, whose columns are the letters of these
    # labels, and the regions among them as the problem writes them.
    progress: Progress | None
    labels: tuple[str, ...]
    shapes: dict[str, Any]

    @cached_property
    def scene(self) -> Scene:
        regions = {name: build_region(shape, self.domain) for name, shape in self.shapes.items()}
        return Scene(self.domain, regions, self.box)

    def advanced(self, points: Floats, progress: int | Ints) -> Ints:
        """The progress once each of the points is reached."""
        if self.progress is None:
            return np.zeros(len(points), int)
        points = self.domain.fold(points)
        return self.progress.after[
            progress, self.scene.letters(self.labels, points, self.scene.inside(points))
        ]

    def indices(self, points: Floats, step: int, progress: int | Ints) -> Ints:
        """-1 beyond the ranges."""
        points = self.domain.fold(points)
        inside, chosen = self.scene.inside(points), np.full(len(points), -1)
        chosen[inside] = self.policy.actions(step, points[inside], self.advanced(points, progress)[inside])
        return chosen


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkPolicy(Policy):
    learned: Learned

    @classmethod
    def of(
        cls, learned: Learned, actions: Actions, horizon: int | None, recalls: tuple[Recall, ...], unit: str
    ) -> Policy:
        steps = None if learned.progress else horizon
        return cls(learned.domain, actions, steps, recalls, unit, learned.progress, learned=learned)

    def indices(self, states: ArrayLike, step: int, progress: str | Ints | None = None) -> Ints:
        return self.learned.indices(self.grid.states(states), step, self._progress_at(step, progress))

    def advanced(self, states: ArrayLike, progress: str | Ints) -> Ints:
        return self.learned.advanced(self.grid.states(states), self._progress_at(0, progress))


def save_learned(policies: Mapping[str, Learned], path: Path) -> None:
    """The entry `document` is JSON that names the other entries."""
    arrays: dict[str, Any] = {}

    def stored(*values: np.ndarray) -> list[str]:
        keys = [str(len(arrays) + number) for number in range(len(values))]
        arrays.update(zip(keys, values))
        return keys

    def stage(each: Stage) -> list[str]:
        network = each.network
        return stored(
            each.senses.periods, each.senses.memories, network.centre, network.spread, *network.layers
        )

    document = {
        name: {
            "first_step": each.policy.first,
            "stages": list(map(stage, each.policy.stages)),
            "box": stored(*each.box),
            "progress": each.progress
            and {"names": each.progress.names, "after": stored(each.progress.after)[0]},
            "labels": each.labels,
            "regions": each.shapes,
        }
        for name, each in policies.items()
    }
    text = json.dumps(document, default=lambda value: np.asarray(value).tolist())
    with path.open("wb") as file:
        np.savez(file, document=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_learned(path: Path, name: str, domain: Grid) -> Learned:
    try:
        with path.open("rb") as file:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            entry = json.loads(archive["document"].tobytes())[name]
            stages = []
            for keys in entry["stages"]:
                periods, memories, centre, spread, *layers = (archive[key] for key in keys)
                stages.append(Stage(Senses(periods, memories), Network(centre, spread, tuple(layers))))
            lo, hi = (archive[key] for key in entry["box"])
            told = entry["progress"]
            progress = told and Progress(tuple(told["names"]), archive[told["after"]])
            policy = LearnedPolicy(tuple(stages), entry["first_step"])
            return Learned(policy, domain, (lo, hi), progress, tuple(entry["labels"]), entry["regions"])
    except _DAMAGE:
        raise InputError(f"{path} is missing or damaged; run the problem again") from None
