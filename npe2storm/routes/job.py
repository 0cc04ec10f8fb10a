"""Where a run writes, what checks its model, and where its time goes."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

from npe2storm.engines.crosscheck import EngineChoice
from npe2storm.runtime.progress import stage

STAGES = {
    "data": "Gathering the samples",
    "estimation": "Estimating",
    "solving": "Solving",
    "abstraction": "Building the interval model",
    "export": "Writing the interval model",
    "checking": "Checking the interval model",
    "runs": "Bounding from the start",
    "reduction": "Finding the variables that matter",
    "state search": "Searching for a Markov state",
}


@dataclass(frozen=True, eq=False)
class Job:
    executor: Executor | None
    folder: Path | None = None
    engine: EngineChoice = "native"
    format: str | None = None
    timings: dict[str, float] = field(default_factory=dict)  # seconds per stage

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = perf_counter()
        try:
            with stage(STAGES[name]):
                yield
        finally:  # a reduction that fails has taken its time too
            self.timings[name] = self.timings.get(name, 0) + perf_counter() - start
