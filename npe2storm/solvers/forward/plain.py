"""Plain runs of the real system, within a budget of calls."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.budget import Budget, Draw, Episodes, Live
from npe2storm.data.environment import COPIES
from npe2storm.runtime.executors import InProcess, in_order
from npe2storm.solvers.forward.counting import Count
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.solvers.forward.runs import LONGEST_RUN, Chooser, Recorder, follow
from npe2storm.solvers.forward.tuning import TUNING
from npe2storm.space.rewards import Taken

FEWEST_RUNS = 50  # without a horizon, runs are cut short so that there are so many
FEWEST_PILOTS = 5
SPARE_ERRORS = 2.5  # of the runs' total length, so that the calls seldom run out
STEPS_AT_ONCE = 1_000_000
BATCHES = 16  # at least, so that if the calls do run out, they cut only the last few runs short
PART = COPIES  # episodes that a worker plays at a time

Batch = tuple[list[Count], Ints]  # for each objective; and the steps of each run


@dataclass(frozen=True, eq=False)
class Trials:
    """Runs under one policy, which all these objectives judge."""

    budget: Budget
    scene: Scene
    objectives: Sequence[Objective]
    choose: Chooser

    def count(self, calls: int) -> list[Count] | None:
        """None if not even one run can be afforded. The number of runs is fixed before the first that counts,
        since stopping on their outcomes would void the proof. A run that finds no calls left is open."""
        end, longest = self.budget.left - calls, self._longest(calls)
        length = self._safe_length(calls, longest) if calls > 4 * FEWEST_PILOTS * longest else longest
        if not (runs := int((self.budget.left - end) / length)):
            return None
        at_once = runs if length == longest else -(-runs // BATCHES)
        batches = self._batches(runs, at_once, longest, end, self.scene.starts)
        return [reduce(add, counts) for counts in zip(*(counts for counts, _ in batches))]

    def spend(self, calls: int, starts: Floats | None = None) -> None:
        """On runs for their transitions alone, from starts drawn among these."""
        end, longest = self.budget.left - calls, self._longest(calls)
        draw = self.scene.starts if starts is None else lambda count, rng: rng.choice(starts, count)
        length = float(longest)
        while (left := self.budget.left - end) > calls / 50:
            runs = max(int(left / length), 1)
            if not (steps := sum(own.sum() for _, own in self._batches(runs, runs, longest, end, draw))):
                return
            length = min(1.5 * steps / runs, longest)  # so that few are cut short

    def _longest(self, calls: int) -> int:
        cut = min(LONGEST_RUN, calls // FEWEST_RUNS)
        return max(1, *(cut if each.horizon is None else each.horizon for each in self.objectives))

    def _safe_length(self, calls: int, longest: int) -> float:
        """More than the runs will take on average. Pilots are run for as long as they cost less than half of
        the margin that is left, which is where one more would no longer pay."""
        end, lengths = self.budget.left - calls, np.zeros(0)
        while True:
            more = max(len(lengths) // 2, FEWEST_PILOTS)
            batches = self._batches(more, more, longest, end, self.scene.starts)
            lengths = np.concatenate([lengths, *(found.clip(1) for _, found in batches)])
            # One more pilot is taken to have run the longest, since all may have been short by luck.
            feared = np.r_[lengths, longest]
            error = feared.std() * np.sqrt(1 / len(lengths) + feared.mean() / calls)
            safe = min(feared.mean() + SPARE_ERRORS * error, longest)
            if lengths.sum() / calls >= (1 - lengths.mean() / safe) / 2:
                return float(safe)

    def _batches(
        self,
        runs: int,
        at_once: int,
        longest: int,
        end: int,
        draw: Draw,
    ) -> Iterator[Batch]:
        """Until only `end` calls are left."""
        budget, at_once = self.budget, min(at_once, -(-STEPS_AT_ONCE // longest))
        if isinstance(budget, Episodes):
            # Parts that are sure to be affordable have the same outcome wherever they are played.
            while parts := min(runs, (budget.left - end) // longest) // PART:
                own = [replace(self, budget=budget.part(PART * longest)) for _ in range(parts)]
                is_shared = not isinstance(budget.executor, InProcess | None) and _can_be_sent(own[0])
                executor = budget.executor if is_shared else None
                for part, batches in in_order(executor, partial(_play, longest), own):
                    budget.absorb(part)
                    yield from batches
                runs -= parts * PART
        yield from self._here(runs, at_once, longest, end, draw)

    def _here(self, runs: int, at_once: int, longest: int, end: int, draw: Draw) -> Iterator[Batch]:
        while runs:
            yield (batch := self._batch(self.budget.begin(min(at_once, runs), draw), longest, end))
            runs -= len(batch[1])

    def _batch(self, live: Live, longest: int, end: int) -> Batch:
        def advance(runs: Ints, x: Floats, action: Taken) -> Floats:
            return (
                live.step(runs, x, action) if self.budget.left - len(x) >= end else np.full(x.shape, np.nan)
            )

        recorder = Recorder(live.starts, advance)
        tallies = follow(self.scene, self.objectives, live.starts, self.choose, recorder, longest, live.ended)
        return [Count.of(tally, recorder) for tally in tallies], np.max([tally.took for tally in tallies], 0)


def _play(longest: int, trials: Trials) -> tuple[Episodes, list[Batch]]:
    assert isinstance(trials.budget, Episodes)
    return trials.budget, list(trials._here(PART, PART, longest, 0, trials.scene.starts))


def _can_be_sent(trials: Trials) -> bool:
    """What cannot, such as a function that was defined within another, plays in this process."""
    try:
        pickle.dumps(trials)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def sharing_runs(names: Iterable[str], has_choice: bool) -> list[list[str]]:
    """Without a choice, the same runs serve every property."""
    return [[name] for name in names] if has_choice else [list(names)]


def widened(scene: Scene, visited: Floats, count: int, rng: np.random.Generator) -> Floats:
    """So many of the visited states, moved away from their middle as far as the ranges allow."""
    domain, x = scene.domain, visited[rng.integers(len(visited), size=count)]
    away = (x - visited.mean(0)) * [axis.values is None for axis in domain.axes]
    room = np.divide(
        np.where(away > 0, domain.hi, domain.lo) - x, away, out=np.full(x.shape, np.inf), where=away != 0
    )
    factor = np.minimum(TUNING.widening - 1, room.min(1)) * rng.uniform(0.5, 1, count)
    return (x + factor[:, None] * away).clip(domain.lo, domain.hi)
