"""Many runs at once, of the simulator or of a law, and what they gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.automaton import START
from npe2storm.solvers.forward.objective import Objective, Scene

LONGEST_RUN = 1000  # steps, where there is no horizon

# (step, the runs still going, their states, their memory) -> their actions; -1 where there is none.
Chooser = Callable[[int, Ints, Floats, Ints], Ints]
# (the runs still going, their states, their actions) -> their next states; NaN where there is none.
Advance = Callable[[Ints, Floats, Ints], Floats]


def no_choice(step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
    return np.zeros(len(x), int)


def exploring(choose: Chooser, actions: int, share: float, rng: np.random.Generator) -> Chooser:
    """With that share of random actions, each held for a few steps, since one alone may move little."""
    held = np.zeros(0, int)

    def chooser(step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
        nonlocal held
        if step == 0:
            held = np.zeros(runs.max() + 1, int)
        anew = runs[rng.random(len(runs)) < (1 / 3 if step else 1)]
        held[anew] = np.where(rng.random(len(anew)) < share, rng.integers(actions, size=len(anew)), -1)
        return np.where(held[runs] < 0, choose(step, runs, x, memory), held[runs])

    return chooser


@dataclass(frozen=True, eq=False)
class Tally:
    """Per run."""

    objective: Objective
    sure: Floats  # what it gained
    open: Floats  # what more it may have gained, after it could not be followed
    left: Bools  # whether that is because it left the ranges,
    lost: Bools  # or had no next state or no action. Otherwise it was too long.
    undecided: Bools  # whether it is still followed
    memory: Ints

    @classmethod
    def of(cls, objective: Objective, runs: int) -> "Tally":
        flags = np.zeros(runs, bool), np.zeros(runs, bool), np.ones(runs, bool)
        return cls(objective, np.zeros(runs), np.zeros(runs), *flags, np.full(runs, START))

    @property
    def possible(self) -> Floats:
        return self.sure + self.open

    @property
    def unfollowed(self) -> tuple[float, float]:
        """The mean open gain of the runs that left the ranges, and of those that were lost."""
        return float(np.mean(self.open * self.left)), float(np.mean(self.open * self.lost))

    def arrive(self, step: int, runs: Ints, x: Floats, inside: Bools, scene: Scene) -> None:
        if not (own := self.undecided[runs]).all():
            runs, x, inside = runs[own], x[own], inside[own]
        letters = scene.letters(self.objective.labels, x, inside)
        self.memory[runs], gain, decided = self.objective.read(step, x, letters, self.memory[runs])
        self.sure[runs] += gain
        self.undecided[runs[decided]] = False
        self.left[runs[~decided & ~inside]] = True
        self.give_up(step, runs[~inside])

    def lose(self, steps: int, runs: Ints) -> None:
        self.lost[runs] |= self.undecided[runs]
        self.give_up(steps, runs)

    def give_up(self, steps: int, runs: Ints) -> None:
        runs = runs[self.undecided[runs]]
        self.open[runs], self.undecided[runs] = self.objective.remaining(steps), False


def follow(
    scene: Scene,
    objectives: Sequence[Objective],
    starts: Floats,
    choose: Chooser,
    advance: Advance,
    longest: int = LONGEST_RUN,
) -> list[Tally]:
    """Until all objectives are decided. The chooser is given the first one's memory."""
    tallies = [Tally.of(objective, len(starts)) for objective in objectives]
    last = max(longest if each.horizon is None else each.horizon for each in objectives)
    runs, x = np.arange(len(starts)), starts
    for step in range(last + 1):
        inside = scene.inside(x)
        for tally in tallies:
            tally.arrive(step, runs, x, inside, scene)
        if not (going := np.any([tally.undecided[runs] for tally in tallies], axis=0)).all():
            runs, x = runs[going], x[going]
        if step == last or not len(runs):
            break
        action = choose(step, runs, x, tallies[0].memory[runs])
        if (idle := action < 0).any():
            for tally in tallies:
                tally.lose(step, runs[idle])
            runs, x, action = runs[~idle], x[~idle], action[~idle]
        for tally in tallies:
            tally.sure[runs] += tally.objective.earned(x, action) * tally.undecided[runs]
        x = advance(runs, x, action)
        if (lost := np.isnan(x[:, 0])).any():
            for tally in tallies:
                tally.lose(step + 1, runs[lost])
            runs, x = runs[~lost], x[~lost]
    for tally in tallies:
        tally.give_up(last, runs)
    return tallies
