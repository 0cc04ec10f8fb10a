"""A policy by fitted value iteration on the law.

    Q_t(x, a) = earned(x, a) + E [ gain(y) + max_b Q_{t+1}(y, b) ]

Each Q_t is a network, fitted where the last policy's runs go, and on the samples' own states, so that it also
sees what lies beyond those runs. A step of which the law knows nothing gains nothing.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Floats, Ints
from npe2storm.pctl.automaton import START
from npe2storm.runtime.progress import track
from npe2storm.solvers.forward.extremes import spread_starts
from npe2storm.solvers.forward.network import Network
from npe2storm.solvers.forward.policy import MEMORY_INPUTS, LearnedPolicy, Senses, Stage
from npe2storm.solvers.forward.rollout import Model
from npe2storm.solvers.forward.runs import Chooser, exploring, no_choice
from npe2storm.solvers.forward.tuning import TUNING

MOST_STAGES, SWEEPS = 100, 50  # the second without a horizon
STATES, NEXT_STATES, TRAINING_STEPS = 6000, 80_000, 600  # for a stage of a short horizon
SHORT = 12  # steps; with more, each stage gets less effort, and builds on the next one's
SCOUTS, TRIAL_RUNS, TRIAL_STEPS = 1500, 10_000, 200_000
MOST_CONSTANT = 16  # policies that always take one action are tried too, if there are no more


@dataclass(frozen=True, eq=False)
class Lesson:
    policy: LearnedPolicy  # the one that did best
    values: LearnedPolicy | None  # the last that was trained; None if nothing was left to gain


def learn(model: Model, rounds: int, rng: np.random.Generator, earlier: Lesson | None = None) -> Lesson:
    """The model's own policy is ignored."""
    actions, variables = len(model.law.data.actions), len(model.scene.domain.axes)
    starts = spread_starts(model.scene, TRIAL_RUNS, rng)
    starts = starts[: max(TRIAL_STEPS // (model.objective.horizon or 4 * SWEEPS), 500)]

    def gain(policy: LearnedPolicy) -> float:
        return float(replace(model, choose=policy).run(starts, 0).sure.mean())

    tried = [LearnedPolicy.always(k, actions, variables) for k in range(actions * (actions <= MOST_CONSTANT))]
    gains = {policy: gain(policy) for policy in tried + ([earlier.policy] if earlier else [])}
    values = earlier.values if earlier else None
    before = np.inf  # what the best policy lost before the last round
    for _ in track(range(rounds), "Learning a policy"):
        # Near the top no bound needs the values, so a round must halve the loss to be worth another.
        loss = 1 - max(gains.values(), default=0)
        if loss < 1 / len(starts) or before / 2 < loss < 1 - TUNING.near_the_top:
            break
        before = loss
        scout = exploring(values or no_choice, actions, TUNING.exploration if values else 1, rng)
        values = _Sweep(model, _visits(model, scout, starts[:SCOUTS], rng), rng).policy(values)
        gains[values] = gain(values)
    return Lesson(max(gains, key=gains.__getitem__), values)


def prospects(
    model: Model, stage: Stage | None, step: int, y: Floats, memory: Ints, of_open: float
) -> Floats:
    """For runs that arrive at `y`, by the stage of that step. An open run gains the share `of_open`."""
    objective, inside = model.objective, model.scene.inside(y)
    memory, gain, decided = objective.read(step, y, model.scene.letters(objective.labels, y, inside), memory)
    going = inside & ~decided
    later = np.where(decided, 0.0, of_open)
    later[going] = stage.values(y[going], memory[going]) if stage else objective.if_never_decided
    return gain + objective.remaining(step) * later


def _visits(
    model: Model, choose: Chooser, starts: Floats, rng: np.random.Generator
) -> tuple[Ints, Floats, Ints]:
    """The step, the state and the memory at each choice of some runs."""
    seen = []

    def watching(step: int, runs: Ints, x: Floats, memory: Ints) -> Ints:
        seen.append((np.full(len(x), step), x, memory))
        return choose(step, runs, x, memory)

    replace(model, choose=watching).run(starts, int(rng.integers(2**32)), heed_support=False)
    steps, x, memory = map(np.concatenate, zip(*seen or [(np.zeros(1, int), starts[:1], np.full(1, START))]))
    return steps, x, memory


class _Sweep:
    """One pass backwards over the steps."""

    def __init__(self, model: Model, visits: tuple[Ints, Floats, Ints], rng: np.random.Generator) -> None:
        self.model, self.rng, (self.steps, self.x, self.memory) = model, rng, visits
        self.actions, self.horizon = len(model.law.data.actions), model.objective.horizon
        self.last = SWEEPS if self.horizon is None else max(self.horizon, 1)
        self.first = max(self.last - MOST_STAGES, 0)
        self.effort = min(SHORT / (self.last - self.first), 1)
        self.periods = np.array([axis.length * axis.wraps for axis in model.scene.domain.axes])

    def policy(self, earlier: LearnedPolicy | None) -> LearnedPolicy:
        stages: list[Stage] = []
        for step in track(range(self.last - 1, self.first - 1, -1), "Learning a policy"):
            later = stages[-1] if stages else None
            stages.append(self._stage(step, later, earlier.stage(step) if earlier else None))
        return LearnedPolicy((stages[-1],) if self.horizon is None else tuple(stages[::-1]), self.first)

    def _stage(self, step: int, later: Stage | None, earlier: Stage | None) -> Stage:
        memories = self._memories(step)
        x, memory = self._states(step, memories)
        senses = Senses(self.periods, memories[:MEMORY_INPUTS] if self._has_memory else memories[:0])
        seen, like = senses(x, memory), later or earlier
        network = like.network if like else self._fresh(seen)
        steps = int(TRAINING_STEPS * max(self.effort, 0.25) * (1 if later else 2))
        return Stage(senses, network.trained(seen, self._targets(step, x, memory, later), steps, self.rng))

    @property
    def _has_memory(self) -> bool:
        return self.model.objective.has_memory

    def _fresh(self, seen: Floats) -> Network:
        spread = np.where(np.ptp(seen, axis=0) > 0, seen.std(0), 1)
        spread[len(spread) - MEMORY_INPUTS * self._has_memory :] = 0.5
        return Network.fresh(seen.mean(0), spread, self.actions, self.rng)

    def _memories(self, step: int) -> Ints:
        """All that a run can have when it chooses at that step."""
        objective, memories = self.model.objective, np.array([START])
        if objective.automaton is None:
            return memories
        ends = [objective.automaton.accepting, objective.automaton.rejecting]
        memories = np.setdiff1d(objective.moves, ends) if self.horizon is None else memories
        for _ in range(0 if self.horizon is None else step + 1):
            memories = np.setdiff1d(objective.moves[memories], ends)
        return memories if len(memories) else np.array([START])

    def _states(self, step: int, memories: Ints) -> tuple[Floats, Ints]:
        """A third each: visited about then; near any that was visited; and of the samples."""
        count, rng, samples = int(STATES * max(self.effort, 0.3)) // 3, self.rng, self.model.law.data.x
        apart = np.abs(self.steps - step)
        timely = (
            (apart <= apart.min() + 1) | (self.horizon is None) | (self.steps < step) * (step == self.first)
        )
        then, ever = rng.choice(np.flatnonzero(timely), count), rng.integers(len(self.x), size=count)
        others = samples[rng.integers(len(samples), size=(2, count))]
        near = self.x[ever] + (others[0] - self.x[ever]) * rng.uniform(0, 0.4, (count, 1))
        memory = np.r_[self.memory[then], self.memory[ever], np.full(count, -1)]
        memory = np.where(np.isin(memory, memories), memory, rng.choice(memories, len(memory)))
        return np.vstack([self.x[then], near, others[1]]), memory

    def _targets(self, step: int, x: Floats, memory: Ints, later: Stage | None) -> Floats:
        """(states, actions). All actions have the same luck, so that their differences are precise."""
        law, objective = self.model.law, self.model.objective
        luck = self.rng.random((len(x), max(int(self.effort * NEXT_STATES) // (len(x) * self.actions), 1)))
        later = later and _Trembling(later.senses, later.network)
        targets = np.empty((len(x), self.actions))
        for number in range(self.actions):
            action = np.full(len(x), number)
            y = law.step(x, action, luck)[0].reshape(-1, x.shape[1])
            ahead = prospects(self.model, later, step + 1, y, memory.repeat(luck.shape[1]), 0)
            ahead = ahead.reshape(luck.shape).mean(1)
            if self.horizon is None:
                ahead += TUNING.impatience * (objective.if_never_decided - ahead)
            targets[:, number] = objective.earned(x, action) + ahead * law.knows(x, action)
        return (targets / objective.remaining(step)).clip(0, 1)


class _Trembling(Stage):
    def values(self, x: Floats, memory: Ints) -> Floats:
        each = expit(self.network(self.senses(x, memory)).T.copy())
        return (1 - TUNING.tremble) * each.max(0) + TUNING.tremble * each.mean(0)
