"""One fit as a mixture of noises, with what its own samples say against it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from npe2storm.abstraction.detours import hidden_rows
from npe2storm.abstraction.layout import ModelStates
from npe2storm.abstraction.learned.noise import KNOTS, SampledNoise, dependent_axes, knots_for
from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.barriers import Barrier, BarrierSearch, Value
from npe2storm.laws.learned.law import Part
from npe2storm.laws.learned.rates import Rate, local_rate
from npe2storm.laws.learned.residual_law import resets
from npe2storm.laws.learned.system_law import coordinates_of
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.laws.learned.value_check import Shortfall, ValueCheck
from npe2storm.laws.learned.windows import Field
from npe2storm.space.states import StateSpace

MOST_CHECKED, MOST_DRAWS = 100_000, 400_000  # over all fits
MOST_BARRIERS = 16  # of one fit; the steps that start at the same ones need draws of their own
DRAWS = 4, 16  # for each sample; K of them add 1/K to the variance of the check
# Jumps that are rarer than this, and so many times as far as the usual noise, would lengthen every row.
RARE, FAR = 0.02, 3.0
FEWEST_JUMPS = 8  # a window of the local test; fewer show no difference from place to place


@dataclass(frozen=True, eq=False)
class Jumps:
    rate: Rate
    noise: SampledNoise
    is_reset: Bools  # per axis, whether the noise is the next value itself, with no trend
    rows: Ints  # among the data
    doubts: list[Shortfall] = field(default_factory=list)  # the greatest share of them may go to `unknown`


class Mixture:
    """One `kind` of the steps of a `whole` part, among `total` samples. `lost` has the coordinates of that
    part's steps without outcome."""

    def __init__(
        self,
        whole: Part,
        kind: int,
        data: Transitions,
        space: StateSpace,
        lost: Floats,
        total: int,
        sigmas: float,
    ) -> None:
        self.whole, self.part, self.data, self.grid, self.sigmas = whole, whole, data, space.grid, sigmas
        self.rate: Rate | None = None
        if whole.law.kinds:
            law, rows = whole.law.kinds[kind]
            self.part, z = replace(whole, law=law, samples=whole.samples[rows]), whole.law.noise.z
            time = None if data.stretch is None else whole.samples
            self.rate = local_rate(z, np.bincount(rows, minlength=len(z)) > 0, sigmas, time=time)
        self.law, self.share = self.part.law, len(self.part.samples) / total
        self.tiny = TUNING.resolution * (space.grid.hi - space.grid.lo) / 100
        self.is_plain = np.array([axis.values is None and not axis.wraps for axis in space.grid.axes])
        self.doubts: list[Field | Shortfall] = []  # the greatest of them may go to `unknown`
        self.barriers: list[Barrier] = []
        self.leaks: list[list[Field]] = []  # and so may the greatest of each of these
        if len(lost):
            z = np.vstack([coordinates_of(data, whole.samples), lost])
            self.leaks.append(local_rate(z, np.arange(len(z)) >= len(whole.samples), sigmas, False).above)
        if (
            data.between is not None
            and (detours := hidden_rows(space, data, whole.samples).any(axis=1)).any()
        ):
            # A leak takes from all outcomes alike, so the steps that end as they began must have their own
            # rate.
            z, labels = coordinates_of(data, whole.samples), space.kinds
            alike = (
                labels[space.state_of(data.x[whole.samples])] == labels[space.state_of(data.y[whole.samples])]
            )
            some = [slice(None), *([alike] if alike.sum() > len(alike) / 10 else [])]
            rates = (local_rate(z[own], np.asarray(detours)[own], sigmas, False) for own in some)
            self.leaks.append([each for rate in rates for each in rate.above])

    @cached_property
    def jumps(self) -> Jumps | None:
        """They get a noise of their own if their rate is uneven, or if that makes the model smaller."""
        noise = self.law.noise
        if not (is_jump := noise.is_jump(noise.residuals)).any() or is_jump.all():
            return None
        rate, cloud = local_rate(noise.z, is_jump, self.sigmas), noise.residuals[is_jump]
        is_far = np.ptp(noise.residuals, axis=0) > FAR * np.ptp(noise.residuals[~is_jump], axis=0)
        if rate.is_even and not (len(self.tiny) > 1 and is_jump.mean() < RARE and is_far.any()):
            return None
        rows = self.part.samples[self.law.pooled][is_jump]
        landed = self.data.y[rows]
        is_reset = resets(landed, cloud) & self.is_plain & (len(rows) >= FEWEST_JUMPS)
        cloud = np.where(is_reset, landed, cloud)
        linked = dependent_axes([(cloud, None)], self._noisy(cloud))
        return Jumps(rate, self._noise(cloud, None, len(cloud), self._knots(cloud), linked), is_reset, rows)

    @cached_property
    def nodes(self) -> list[SampledNoise | None]:
        """None for one without samples."""
        noise = self.law.noise
        usual = ~noise.is_jump(noise.residuals) if self.jumps else np.ones(len(noise.z), bool)
        members = [(own[usual[own]], w[usual[own]]) for own, w in noise.nodes.members(noise.z)]
        groups = [(noise.residuals[own], w) for own, w in members]
        linked = dependent_axes(groups, self._noisy(noise.residuals[usual]))
        smoothed = noise.cloud()[0].reshape(-1, *noise.residuals.shape)
        knots, found = (
            self._knots(smoothed[:, usual].reshape(-1, len(self.tiny))),
            list[SampledNoise | None](),
        )
        for own, weights in members:
            cloud, weights = smoothed[:, own].reshape(-1, len(knots)), weights.astype(float)
            samples = weights.sum() ** 2 / max(weights @ weights, 1e-300)
            tiled = np.tile(weights, len(smoothed)) if len(members) > 1 else None
            found.append(
                self._noise(cloud, tiled, samples, knots, linked) if samples > self.sigmas**2 else None
            )
        return found

    def check(self, states: ModelStates, functions: Sequence[np.ndarray], tests: int = 1) -> None:
        """Holds value functions, which are per place, against the samples."""
        check, search = self._evidence
        is_patch = search.shifts.any((0, 2))  # there the trend's box allows for what is no barrier
        for value, values in _distinct(search.outcomes, states, functions):
            found = check.shortfalls(values * search.kept, tests)
            while len(self.barriers) < MOST_BARRIERS and search.search(value, values, found):
                found = check.shortfalls(values * search.kept, tests)
            if is_patch.any():
                found = check.shortfalls(values * search.kept * ~is_patch, tests)
            self.doubts += found
        if self.jumps and len(self.jumps.rows) >= FEWEST_JUMPS:
            check, outcomes = self._evidence_of_jumps
            for _, values in _distinct(outcomes, states, functions):
                self.jumps.doubts.extend(check.shortfalls(values, tests))

    @property
    def has_uneven_jumps(self) -> bool:
        return bool(self.jumps and not self.jumps.rate.is_even)

    @property
    def checked(self) -> int:
        return min(len(self.part.samples), int(MOST_CHECKED * self.share) + 1)

    @cached_property
    def _evidence(self) -> tuple[ValueCheck, BarrierSearch]:
        law, some = self.law, thinned(len(self.part.samples), self.checked)
        rows = self.part.samples[some]
        z = coordinates_of(self.data, rows)
        tested: Bools = (
            ~law.noise.is_jump(law.residuals[some]) if self.has_uneven_jumps else np.ones(len(z), bool)
        )
        rows, z = (rows[tested], z[tested]) if tested.any() else (rows, z)
        draws = int(np.clip(MOST_DRAWS * self.share / len(z), *DRAWS))
        drawn, is_jump = law.draw(z, draws, np.random.default_rng(0))
        if self.has_uneven_jumps:  # their rate is allowed for apart
            drawn = np.where(is_jump[..., None], drawn[np.arange(len(z)), is_jump.argmin(1), None], drawn)
        elif jumps := self.jumps:
            landed = np.random.default_rng(0).choice(jumps.noise.cloud, is_jump.sum())
            drawn[is_jump] = np.where(jumps.is_reset, landed, drawn[is_jump])
        outcomes = np.concatenate([self.data.y[None, rows], drawn.swapaxes(0, 1)])
        check = ValueCheck(z, None if self.data.stretch is None else rows, self.sigmas)
        return check, BarrierSearch(self.grid, law, z, outcomes, self.sigmas, self.barriers)

    @cached_property
    def _evidence_of_jumps(self) -> tuple[ValueCheck, Floats]:
        """The model pools them over all places, whatever the law's nodes do."""
        jumps, rng = self.jumps, np.random.default_rng(0)
        assert jumps
        rows = jumps.rows[thinned(len(jumps.rows), self.checked // 10 + FEWEST_JUMPS)]
        z = coordinates_of(self.data, rows)
        noise = rng.choice(jumps.noise.cloud, (len(z), DRAWS[1])).astype(float)
        residuals = noise - (jumps.is_reset * self.law.trend(z))[:, None]
        drawn = np.where(jumps.is_reset, noise, self.law.landed(z, residuals, rng.random(noise.shape[:2])))
        return ValueCheck(z, None, self.sigmas), np.concatenate(
            [self.data.y[None, rows], drawn.swapaxes(0, 1)]
        )

    def _noisy(self, residuals: Floats) -> Ints:
        return np.flatnonzero(np.ptp(residuals, axis=0) > TUNING.noise_free * 100 * self.tiny)

    def _knots(self, cloud: Floats) -> list[Floats]:
        return [knots_for(column, KNOTS, tiny) for column, tiny in zip(cloud.T, self.tiny)]

    def _noise(
        self, cloud: Floats, weights: Floats | None, samples: float, knots: list[Floats], linked: list[int]
    ) -> SampledNoise:
        return SampledNoise(
            cloud, weights, samples, min(self.sigmas**2 / samples, 1), knots, self.tiny, linked
        )


def _distinct(
    outcomes: Floats, states: ModelStates, functions: Sequence[np.ndarray]
) -> Iterator[tuple[Value, Floats]]:
    """Each that has moved far enough from the last, as a function of points and at the (K + 1, samples, d)
    outcomes."""
    places = states.place_of(outcomes.reshape(-1, outcomes.shape[2])).reshape(len(outcomes), -1)
    before = np.zeros(places.shape[1], np.float32)
    for function in (each.astype(np.float32) for each in functions):
        values = function[places]
        if np.std(values[0] - before) > TUNING.check_again * np.std(values[0] - values[1]):
            yield partial(_value, states, function), values
            before = values[0]


def _value(states: ModelStates, function: Floats, points: Floats) -> Floats:
    return function[states.place_of(points)]
