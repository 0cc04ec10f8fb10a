"""The one forward loop: many runs at once, of a simulator, an environment, a law or a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.pctl.automaton import START
from npe2storm.solvers.forward.objective import Objective, Scene
from npe2storm.space.rewards import Taken

LONGEST_RUN = 1000  # steps, where there is no horizon

# (step, the runs still going, their states, their memory) -> their actions; -1 or NaN where there is none.
Chooser = Callable[[int, Ints, Floats, Ints], Taken]
# (the runs still going, their states, their actions) -> their next states; NaN where there is none.
Advance = Callable[[Ints, Floats, Any], Floats]

MET, FAILED, LEFT, LOST, ENDED, OPEN = (
    "met the property", "failed it", "left the ranges", "reached no data", "reached the horizon",
    "still going",
)  # fmt: skip


def no_choice(step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
    return np.zeros(len(x), int)


def likely(sure: float, possible: float) -> float:
    """The gain if runs that cannot be followed end like those that can."""
    return (sure + 5e-7) / (1 - (possible - sure) + 1e-6) if possible > sure else sure


def replay(y: Floats, stretch: Ints, first: Ints) -> Advance:
    """Recorded runs. Each takes the rows of `y` from its `first` on, for as long as their stretch lasts."""
    row = first.copy()

    def advance(runs: Ints, x: Floats, action: Taken) -> Floats:
        own = np.minimum(row[runs], len(y) - 1)
        goes_on = (own == row[runs]) & (stretch[own] == stretch[first[runs]]) & ~np.isnan(y[own]).any(1)
        row[runs] += 1
        return np.where(goes_on[:, None], y[own], np.nan)

    return advance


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
    took: Ints  # the steps to its last state that counted

    @classmethod
    def of(cls, objective: Objective, runs: int) -> "Tally":
        flags = np.zeros(runs, bool), np.zeros(runs, bool), np.ones(runs, bool)
        return cls(
            objective, np.zeros(runs), np.zeros(runs), *flags, np.full(runs, START), np.zeros(runs, int)
        )

    @property
    def possible(self) -> Floats:
        return self.sure + self.open

    @property
    def unfollowed(self) -> tuple[float, float]:
        """The mean open gain of the runs that left the ranges, and of those that were lost."""
        return float(np.mean(self.open * self.left)), float(np.mean(self.open * self.lost))

    @property
    def broke(self) -> Bools:
        """Whether it surely went against what is hoped for. No single run breaks an expectation."""
        return self.objective.is_chance & (self.possible == 0 if self.objective.is_wanted else self.sure == 1)

    def outcome(self, run: int) -> str:
        if self.left[run] or self.lost[run] or self.open[run]:
            return LEFT if self.left[run] else LOST if self.lost[run] else OPEN
        if not self.objective.is_chance:
            return ENDED
        return MET if self.objective.values(self.sure[run], self.sure[run])[0] else FAILED

    def rest(self, step: int, runs: Ints, x: Floats, scene: Scene) -> None:
        """For runs that end on arriving."""
        runs, x = runs[own := self.undecided[runs]], x[own]
        letters = scene.letters(self.objective.labels, x, scene.inside(x), ended=True)
        self.sure[runs] += self.objective.at_rest(step, letters, self.memory[runs])
        self.undecided[runs], self.took[runs] = False, step

    def arrive(self, step: int, runs: Ints, x: Floats, inside: Bools, scene: Scene) -> None:
        if not (own := self.undecided[runs]).all():
            runs, x, inside = runs[own], x[own], inside[own]
        letters = scene.letters(self.objective.labels, x, inside)
        self.memory[runs], gain, decided = self.objective.read(step, x, letters, self.memory[runs])
        self.sure[runs] += gain
        self.took[runs] = step
        self.undecided[runs[decided]] = False
        self.left[runs[~decided & ~inside]] = True
        self.give_up(step, runs[~inside])

    def lose(self, steps: int, runs: Ints) -> None:
        self.lost[runs] |= self.undecided[runs]
        self.give_up(steps, runs)

    def give_up(self, steps: int, runs: Ints) -> None:
        runs = runs[self.undecided[runs]]
        self.open[runs], self.undecided[runs] = self.objective.remaining(steps), False


@dataclass(frozen=True, eq=False)
class Run:
    states: Floats  # (steps + 1, d)
    actions: Taken  # a row for each step
    outcome: str

    def taken(self, inputs: Floats) -> Floats:
        """For each step, the action's index and its inputs, given those of all actions."""
        return self.actions if self.actions.ndim == 2 else np.c_[self.actions, inputs[self.actions]]


@dataclass(frozen=True, eq=False)
class Recorder:
    """An `Advance` that remembers the steps."""

    starts: Floats
    advance: Advance
    steps: list[tuple[Ints, Taken, Floats]] = field(default_factory=list)

    def __call__(self, runs: Ints, x: Floats, action: Taken) -> Floats:
        self.steps.append((runs, action, y := self.advance(runs, x, action)))
        return y

    def run(self, tally: Tally, run: int) -> Run:
        """Up to the step that decided it."""
        states, actions = [self.starts[run]], []
        for runs, action, y in self.steps[: tally.took[run]]:
            states.append(y[row := np.searchsorted(runs, run)])
            actions.append(action[row])
        return Run(np.array(states), np.array(actions) if actions else np.zeros(0, int), tally.outcome(run))


def follow(
    scene: Scene,
    objectives: Sequence[Objective],
    starts: Floats,
    choose: Chooser,
    advance: Advance,
    longest: int = LONGEST_RUN,
    ended: Bools | None = None,
    cut: bool = False,
) -> list[Tally]:
    """Until all objectives are decided, but for the `longest` without a horizon, or with `cut`.

    The chooser is given the first one's memory. `advance` may mark runs as `ended`: they stay in the state
    that it gave them, and earn nothing more."""
    tallies = [Tally.of(objective, len(starts)) for objective in objectives]
    last = max(longest if each.horizon is None else each.horizon for each in objectives)
    last = min(last, longest) if cut else last
    runs, x = np.arange(len(starts)), starts
    for step in range(last + 1):
        inside = scene.inside(x)
        for tally in tallies:
            if ended is not None and (resting := ended[runs]).any():
                tally.rest(step, runs[resting], x[resting], scene)
            tally.arrive(step, runs, x, inside, scene)
        if not (going := np.any([tally.undecided[runs] for tally in tallies], axis=0)).all():
            runs, x = runs[going], x[going]
        if step == last or not len(runs):
            break
        action = choose(step, runs, x, tallies[0].memory[runs])
        if (idle := action < 0 if action.ndim == 1 else np.isnan(action[:, 0])).any():
            for tally in tallies:
                tally.lose(step, runs[idle])
            runs, x, action = runs[~idle], x[~idle], action[~idle]
        for tally in tallies:
            if not tally.objective.is_chance:
                tally.sure[runs] += tally.objective.earned(x, action) * tally.undecided[runs]
        x = advance(runs, x, action)
        if (lost := np.isnan(x[:, 0])).any():
            for tally in tallies:
                tally.lose(step + 1, runs[lost])
            runs, x = runs[~lost], x[~lost]
    for tally in tallies:
        tally.give_up(last, runs)
    return tallies
