"""The steps of a learned law from boxes of states, with all that is uncertain about them.

| what is uncertain | where the model allows for it |
|---|---|
| the trend | its image, by the trend's confidence interval |
| the law of the noise | the widths of each draw |
| how that changes from place to place | the weights of its nodes, and the rate of its jumps |
| outcomes too rare to have been seen, lost ones, and what the value check finds | a leak to `unknown` |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import compress, product
from typing import Any

import numpy as np

from npe2storm.abstraction.learned.driven import driven_spread, first_image
from npe2storm.abstraction.learned.leaf import LearnedLeaf
from npe2storm.abstraction.learned.noise import SampledNoise
from npe2storm.abstraction.learned.parts import Mixture
from npe2storm.abstraction.rows import Rows
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.images import Boxes, disturbed, slabs_of, steps_across
from npe2storm.abstraction.staged.motion import Branch, Fork, Image, Leaf, Scales, Sources, Steps
from npe2storm.abstraction.staged.sharing import numbered
from npe2storm.arrays import Bools, Floats, Ints, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.law import AdaptiveLaw, Part
from npe2storm.laws.learned.rates import Rate
from npe2storm.laws.learned.residual_law import HatLattice
from npe2storm.laws.learned.system_law import Law, coordinates_of
from npe2storm.laws.learned.trend.guessed import Guessed
from npe2storm.laws.learned.trend.piecewise import Split
from npe2storm.laws.learned.tuning import TUNING
from npe2storm.space.axis import SLIVER
from npe2storm.space.states import StateSpace

# The draws' widths already shift a Gaussian's median by this many standard errors of its mean. The trend's
# error is independent of that, so it adds only what makes up their root sum of squares.
MEDIAN_ERRORS = 1.25
FEWEST_FOR_A_GRAIN = 100  # samples of a node
MOST_BARRED = 5  # groups of steps, each of which needs draws of its own


@dataclass(frozen=True, eq=False)
class _Rows:
    """What is known of some steps, each under one slab of the disturbances."""

    image: Image
    errors: Floats  # (steps, 2, d) how far the trend may lie below and above that
    hull: Floats  # and beyond which it does not
    leak: Floats
    kind: Floats  # (steps, 3) bounds on its chance, and the best value
    jumps: Floats  # (steps, 4) likewise, and the share of them that may leak
    coordinates: Image  # among the noise's nodes
    bias: Floats
    barred: Bools  # (steps, barriers) whether it may start at each
    stopped: Floats  # (steps, walls, 2) bounds on the chance that each would stop it
    limits: Floats  # (steps, 2, d)

    def take(self, steps: Ints | Bools) -> "_Rows":
        fields: Iterator[Any] = (each[steps] for each in vars(self).values())
        return _Rows(*fields)

    @classmethod
    def joined(cls, blocks: Sequence["_Rows"]) -> "_Rows":
        columns = zip(*(vars(each).values() for each in blocks))
        fields: Iterator[Any] = (
            Image.joined(c) if isinstance(c[0], Image) else np.concatenate(c) for c in columns
        )
        return cls(*fields)


class LearnedMotion:
    """A `Motion`. `data` are the law's samples as the problem has them: within its ranges, under its actions.
    Every step may go to `unknown` with a further `leak`."""

    is_proved = False

    def __init__(self, space: StateSpace, law: Law, data: Transitions, sigmas: float, leak: float) -> None:
        self.space, self.leak = space, leak
        self.grid, self.actions, self.sigmas = space.grid, data.actions, sigmas
        self.n_actions, self.is_disturbed = len(data.actions), bool(data.actions.disturbances)
        self.among_samples = data.drawn_from is not None  # we drew them ourselves, all over the ranges
        parts = [part for part in law.parts if part.action in (None, *data.actions.names)]
        total = sum(len(part.samples) for part in parts)
        self.groups = [
            [
                Mixture(part, kind, law.data, space, _lost(law, part), total, sigmas)
                for kind in range(len(part.law.kinds) or 1)
            ]
            for part in parts
        ]
        self.mixtures = [each for kinds in self.groups for each in kinds]

    @cached_property
    def cuts(self) -> list[Floats]:
        """Noise does not spread a run that has stopped on a saturation, so that gets landing states of its
        own. So does the band in which the trend may jump, and none spans a guard's switch."""
        laws, sliver = [each.law for each in self.mixtures], SLIVER * (self.grid.hi - self.grid.lo)
        lines = [law.limits + side * sliver for law in laws for side in (-1, 1)]
        found = list(np.concatenate([*lines, *(law.guard.lo for law in laws if law.guard)]).T)
        for axis, room in enumerate(sliver):
            found[axis] = np.r_[found[axis], *((_bands(law, axis) + [-room, room]).ravel() for law in laws)]
        for wall in (wall for law in laws for wall in law.walls):
            found[wall.axis] = np.r_[found[wall.axis], wall.line + np.array([-1, 1]) * sliver[wall.axis]]
        for normal, knots in filter(None, (law.noise.nodes.slabs for law in laws)):
            if np.count_nonzero(normal) == 1 and (axis := int(normal.argmax())) < len(found):
                found[axis] = np.r_[found[axis], knots[1:-1] / normal[axis]]
        for floor in (law.floor for law in laws if law.floor):
            for axis, least in zip(floor.axes, floor.least):
                found[axis] = np.r_[found[axis], 0, least - sliver[axis]]
        return [each[np.isfinite(each)] for each in found]

    @cached_property
    def scales(self) -> Scales:
        noises = [node for each in self.mixtures for node in each.nodes if node]
        sure = [node for node in noises if node.samples >= FEWEST_FOR_A_GRAIN] or noises
        grains = np.array([[each.grain for each in node.marginals] for node in sure])
        reach = np.mean([[np.ptp(each.reach()) for each in node.marginals] for node in noises], axis=0)
        errors, slopes, drives = [], [], np.array([a.values is None and not a.clips for a in self.grid.axes])
        for law in (each.law for each in self.mixtures):
            z, d = law.noise.z[thinned(len(law.noise.z), 300)], len(reach)
            steps = np.eye(z.shape[1])[:d] * 1e-5 * (self.grid.hi - self.grid.lo)[:, None]
            forecast = law.forecast(z, self.sigmas)
            moved = np.array([[trend(z + step) - trend(z) for step in steps] for trend in law.trends])
            slopes.append(np.moveaxis(moved, 2, 0) / steps.max(1))
            drives &= np.isinf(law.limits).all(0) & np.array_equal(*self.actions.input_spans)
            errors.append(np.median(forecast.hi - forecast.lo, axis=0) / 2)
        sampling = MEDIAN_ERRORS * np.median(np.sqrt([[node.unseen] for node in sure]) * grains, axis=0)
        corners = [2 ** len(each.law.noise.nodes.shape) for each in self.mixtures]
        branches = sum(own + bool(each.jumps) for own, each in zip(corners, self.mixtures)) / len(self.groups)
        # A node's draws reach beyond the places that lead to it.
        fits, disturbances = len({each.part.action for each in self.mixtures}), self.actions.disturbances
        dependent = sorted({axis for node in noises for axis in node.dependent})
        drives[dependent], grain = False, np.quantile(grains, 0.1, axis=0)
        is_smooth = [
            axis.values is None and not any(any(_splits(each.law.trends[index])) for each in self.mixtures)
            for index, axis in enumerate(self.grid.axes)
        ]
        return Scales(
            grain,
            reach,
            np.hypot(np.mean(errors, axis=0), sampling),
            np.mean([np.quantile(np.abs(each), 0.6, axis=0) for each in slopes], axis=0),
            driven_spread(np.concatenate(slopes), grain, drives) * is_smooth,
            np.median([node.abruptness for node in sure], axis=0),
            branches * np.prod([len(slabs_of(each, len(disturbances))[0]) for each in disturbances]),
            fits * branches * (1 + (max(corners) > 1)),
            dependent,
            usual_grain=np.quantile(grains, 0.75, axis=0),
            shares_draws=max(corners) == 1,
        )

    def supported(self) -> Bools:
        """(cells, actions) whether the data speak for all of the cell."""
        found = np.zeros((self.grid.n_cells, self.n_actions), bool)
        for kinds in self.groups:
            for boxes, actions in self._boxes(kinds, [Sources.of(self.grid, np.arange(len(found)))]):
                place, inputs = boxes.steps
                found[place, actions[inputs]] = self._known(kinds, boxes)
        return found

    def steps(self, sources: Sequence[Sources]) -> list[Steps]:
        found = []
        for kinds, is_later in product(self.groups, (False, True)):
            places, taken, blocks, slabs = [], [], [], 1
            has_nodes = any(len(each.nodes) > 1 for each in kinds)
            own = [each for each in sources if is_later == (has_nodes and each.roughness is not None)]
            for boxes, actions in self._boxes(kinds, own):
                if (known := self._known(kinds, boxes)).any():
                    (place, inputs), slabs = boxes.steps, boxes.slabs
                    places.append(place[known])
                    taken.append(actions[inputs[known]])
                    rows = (self._rows(each, boxes, sources[0]) for each in kinds)
                    blocks.append([each if known.all() else each.take(known.repeat(slabs)) for each in rows])
            if blocks:
                law = self._of_any_kind(kinds, list(map(_Rows.joined, zip(*blocks))), is_later)
                found.append(
                    disturbed(np.concatenate(places), np.concatenate(taken), slabs, law, self.is_disturbed)
                )
        return found

    def _boxes(self, kinds: Sequence[Mixture], sources: Sequence[Sources]) -> Iterator[tuple[Boxes, Ints]]:
        """Those in the part's mode, with its actions."""
        names, part, laws = self.actions.names, kinds[0].whole, [each.law for each in kinds]
        actions = np.arange(len(names)) if part.action is None else np.array([names.index(part.action)])
        for each in sources:
            own = [
                np.flatnonzero(np.isnan(mode) | (axis.snapped(lo) == mode))
                for axis, (lo, _), mode in zip(self.grid.axes, each.spans, part.mode)
            ]
            if all(map(len, own)):
                spans = tuple((lo[at], hi[at]) for (lo, hi), at in zip(each.spans, own))
                rough = each.roughness and tuple(r[at] for r, at in zip(each.roughness, own))
                some = Sources(spans, each.places.reshape(each.shape)[np.ix_(*own)].ravel(), rough)
                taken = (
                    self.actions if part.action is None else replace(self.actions, inputs=np.zeros((1, 0)))
                )
                first = len(spans) + taken.inputs.shape[1]
                cuts = [
                    np.vstack([_bands(law, first + k) for law in laws]).ravel()
                    for k in range(len(taken.disturbances))
                ]
                z = part.law.noise.z[thinned(len(part.law.noise.z), 50)]
                steps = np.max(
                    [steps_across(taken.disturbances, law.trend, z, law.noise.grain) for law in laws], axis=0
                ).tolist()
                yield Boxes(self.grid, some, taken, cuts, steps), actions

    def _known(self, kinds: Sequence[Mixture], boxes: Boxes) -> Bools:
        """Under all the disturbances. A kind's trend goes on where only the other kinds have samples."""
        known = np.ones(len(boxes), bool)
        if not self.among_samples:
            known = boxes.everywhere(kinds[0].whole.law.is_among_samples)
        for law in (each.law for each in kinds):
            if law.patches:
                known &= boxes.everywhere(partial(law.knows, among_samples=True))
            z, row = boxes.containing(law.landmarks)
            if len(z):
                known[row[~law.knows(z, self.among_samples or len(kinds) > 1)]] = False
        return np.asarray(known.reshape(-1, boxes.slabs).all(1))

    def _rows(self, mixture: Mixture, boxes: Boxes, landing: Sources) -> _Rows:
        law, noise, lengths = mixture.law, mixture.law.noise, self.grid.hi - self.grid.lo
        widths = np.array([np.median(hi - lo) for lo, hi in boxes.sources.spans])
        smooth = np.maximum(self.scales.grain + self.scales.driven, 1.5 * widths)
        image, least, greatest = boxes.image(law.trend, smooth)

        # The axes' errors are independent, but a model adds them up: by root d too much for a value that
        # changes along all d axes. After the start, runs meet values of all directions.
        sigmas = self.sigmas / (1 if boxes.sources.roughness is None else self._noisy_axes**0.25)
        later = 1 if boxes.sources.roughness is None else TUNING.later_bias

        def ends(z: Floats) -> Floats:
            own = law.forecast(z, sigmas, later)
            trend = law.trend(z) if law.patches else own.mean
            return np.c_[trend - own.lo, own.hi - trend, -own.lo, own.hi, own.mean - trend]

        is_abrupt = bool(law.patches or law.floor) or any(any(_splits(trend)) for trend in law.trends)
        found = boxes.bounding(ends, is_abrupt)
        z, row = boxes.containing(law.landmarks)
        if len(z):
            np.maximum.at(found, row, ends(z))
            beyond = np.zeros((2, *least.shape))  # a piece of the trend that the lattice stepped over
            trend = law.trend(z)
            np.maximum.at(beyond[0], row, least[row] - trend)
            np.maximum.at(beyond[1], row, trend - greatest[row])
            image = image.widened(*beyond)
        errors, hull = found[:, : 4 * len(lengths)].reshape(len(found), 2, 2, -1).swapaxes(0, 1)
        hull = np.maximum(hull, np.stack([-least, greatest], 1)) if is_abrupt else np.full(hull.shape, np.inf)
        nominal = image.nominal + (boxes.bounding(ends, False)[:, 4 * len(lengths) :] if law.patches else 0)
        # A box that stays where it is would otherwise touch its neighbours, by the residuals' rounding.
        inset = np.minimum(4 * TUNING.resolution * lengths, (image.hi - image.lo) / 2)
        image = replace(image.widened(-inset, -inset), nominal=nominal)
        if boxes.sources.roughness is None and landing.roughness is not None:
            image = first_image(image, self.scales.driven, landing, self.space, self.cuts)

        def most(fields: Sequence) -> Floats:
            return boxes.greatest(lambda spans: reduce(np.maximum, (each.greatest(spans) for each in fields)))

        doubted: list[Sequence[Any]] = [mixture.doubts, *mixture.leaks]
        leak = sum((most(fields) for fields in doubted if fields), np.full(len(image), self.leak))

        def chance(rate: Rate) -> Floats:
            if boxes.sources.roughness is not None:
                rate = rate.averaged(self.scales.grain)
            return np.c_[-most(rate.below), most(rate.above), most([rate.best])]

        jumps = np.zeros((len(image), 0))
        kind = chance(mixture.rate) if mixture.rate else jumps
        if mixture.jumps:
            doubt = most(mixture.jumps.doubts) if mixture.jumps.doubts else np.zeros(len(image))
            jumps = np.c_[chance(mixture.jumps.rate), doubt]
        bias: Floats = jumps[:, :0]
        coordinates = Image.around(bias)
        if len(noise.nodes) > 1:
            own = [boxes.coordinate(index) for index in range(noise.z.shape[1])]
            coordinates = _among_nodes(noise.nodes, Image.joined(own, np.column_stack))
            bias = later * noise.nodes.bias_share(np.column_stack([each.nominal for each in own]))
        barred = np.zeros((len(image), len(mixture.barriers)), bool)
        for starts, barrier in zip(barred.T, mixture.barriers):
            starts[:] = ~boxes.everywhere(barrier.spares)
        stopped = np.zeros((len(image), len(law.walls), 2))
        for index, wall in enumerate(law.walls):
            beyond = (
                wall.sign * (np.array(boxes.spans[wall.axis]) - wall.line) / lengths[wall.axis] > 2 * SLIVER
            )
            surely = wall.stopped / (wall.stopped + self.sigmas**2)  # it may let a few through unseen
            stopped[:, index, 0] = surely * boxes.along(~beyond.any(0), wall.axis)
            stopped[:, index, 1] = boxes.along(~beyond.all(0), wall.axis)
        limits = np.broadcast_to(law.limits, hull.shape)
        return _Rows(
            image, errors, hull, leak.clip(0, 1), kind, jumps, coordinates, bias, barred, stopped, limits
        )

    def _of_any_kind(self, kinds: Sequence[Mixture], rows: Sequence[_Rows], is_later: bool) -> Leaf | Fork:
        laws = [self._walled(*each, is_later) for each in zip(kinds, rows)]
        if len(laws) == 1:
            return laws[0]
        lower, upper, best = np.transpose([each.kind for each in rows], (2, 0, 1))
        best, steps = (best + 1e-9) / (best + 1e-9).sum(0), np.arange(best.shape[1])
        bounds = np.minimum(lower, best), np.maximum(upper, best), best
        return Fork(len(steps), [Branch(steps, *each) for each in zip(*bounds, laws)])

    def _walled(self, mixture: Mixture, rows: _Rows, is_later: bool, done: int = 0) -> Leaf | Fork:
        """A wall is a limit for the steps that face it."""
        if done == len(mixture.law.walls):
            return self._barred(mixture, rows, is_later)
        wall, (lower, upper), limits = mixture.law.walls[done], rows.stopped[:, done].T, rows.limits.copy()
        limits[:, int(wall.sign > 0), wall.axis] = np.clip(wall.line, *limits[0, :, wall.axis])
        best, branches = np.where(lower > 0, 1, upper / 2), []
        for own, *bounds in (
            (replace(rows, limits=limits), lower, upper, best),
            (rows, 1 - upper, 1 - lower, 1 - best),
        ):
            if len(steps := np.flatnonzero(bounds[1])):
                onward = self._walled(mixture, own.take(steps), is_later, done + 1)
                branches.append(Branch(steps, bounds[0][steps], bounds[1][steps], bounds[2][steps], onward))
        return Fork(len(best), branches)

    def _barred(self, mixture: Mixture, rows: _Rows, is_later: bool) -> Leaf | Fork:
        """Steps share their draws only if they start at the same barriers. The rarest share all of theirs."""
        if not rows.barred.any():
            return self._mixed(mixture, rows, is_later)
        number, branches = numbered(rows.barred.T)[1], []
        number = np.argsort(np.argsort(-np.bincount(number)))[number].clip(max=MOST_BARRED - 1)
        for own in (np.flatnonzero(number == each) for each in range(number.max() + 1)):
            sure = np.ones(len(own))
            branches.append(Branch(own, sure, sure, sure, self._mixed(mixture, rows.take(own), is_later)))
        return Fork(len(number), branches)

    def _mixed(self, mixture: Mixture, rows: _Rows, is_later: bool) -> Leaf | Fork:
        steps: Ints = np.arange(len(rows.leak))
        lattice = mixture.law.noise.nodes
        usual: Leaf | Fork
        if len(lattice) == 1 and mixture.nodes[0]:
            usual = self._leaf(mixture, mixture.nodes[0], rows)
        else:
            step, node, bounds = steps, 0 * steps, np.ones((3, len(steps)))
            for index, count in enumerate(lattice.shape):
                own = rows.coordinates[:, index]
                hats = hat_rows(own.clipped(-own.spread, count - 1 + own.spread))
                hats = hats.leading_to(hats.target.clip(0, count - 1))
                before = (hats := hats.take(step)).row
                step, node, bounds = (
                    step[before],
                    node[before] * count + hats.target,
                    bounds[:, before] * hats.bounds,
                )
            if lattice.shape:  # among more nodes, several move their share at once
                bounds[:2] += np.outer([-1, 1], rows.bias[step] / np.sqrt(2) ** (len(lattice.shape) - 1))
            merged = Rows.gathered(len(steps), step, mixture.law.noise.twins[node], *bounds.clip(0, 1))
            step, node, bounds = merged.row, merged.target, np.array(merged.bounds)
            order = np.argsort(node.astype(np.int16), kind="stable")
            branches = []
            for noise, rank in zip(mixture.nodes, np.split(order, np.bincount(node).cumsum())):
                if len(rank):
                    lower, upper, chance = bounds[:, rank]
                    share = self._shared_error(lattice, noise) if noise and is_later else 1.0
                    leaf = self._leaf(mixture, noise, rows.take(step[rank]), share) if noise else None
                    branches.append(Branch(step[rank], lower, upper, chance, leaf))
            usual = Fork(len(steps), branches)
        if not mixture.jumps:
            return usual
        # What a jump may do unseen is among what any step may.
        lower, upper, best, doubt = rows.jumps.T
        jump, moves = self._leaf(mixture, mixture.jumps.noise, rows), ~mixture.jumps.is_reset
        image = Image(*(each * moves for each in vars(jump.image).values()))
        barriers = () if mixture.has_uneven_jumps else jump.barriers  # which were found without them
        jump = replace(jump, image=image, leak=(rows.leak + doubt).clip(max=1), barriers=barriers)
        # An outcome never seen would be a jump too, so what leaks for those need not jump as well. Only the
        # usual noise's own tail would not, whose mass beyond n samples is about 1 / n.
        best, novel = (
            best.clip(lower, upper),
            np.clip((self.sigmas**2 - 1) / len(mixture.law.noise.z), 0, 0.5),
        )
        upper = np.maximum((upper - novel) / (1 - novel), best)
        return Fork(
            len(steps),
            [Branch(steps, 1 - upper, 1 - lower, 1 - best, usual), Branch(steps, lower, upper, best, jump)],
        )

    def _shared_error(self, lattice: HatLattice, noise: SampledNoise) -> float:
        """The share of the variance of a node's error that is left for a run which noise has spread over
        several nodes, whose errors are independent; and over several axes, as for the trend."""
        grains, d = np.array([each.grain for each in noise.marginals]), len(self.grid.axes)
        per_length = (np.array(lattice.counts[:d]) - 1) / (lattice.hi - lattice.lo)[:d].clip(1e-300)
        # Even without noise, a run meets the nodes through hats of their own width.
        hats = 1 + (per_length > 0) + TUNING.node_spread * (grains * per_length) ** 2
        return float((hats.prod() * (1 + bool(lattice.slabs)) * self._noisy_axes) ** -0.5)

    @cached_property
    def _noisy_axes(self) -> int:
        return max(int(np.sum(self.scales.reach > 1e3 * self.mixtures[0].tiny)), 1)

    def _leaf(self, mixture: Mixture, noise: SampledNoise, rows: _Rows, share: float = 1.0) -> LearnedLeaf:
        noise = noise if share == 1 else noise.with_error(share)
        leak = (rows.leak + noise.unseen).clip(max=1)
        shared = MEDIAN_ERRORS * np.sqrt(noise.unseen) * np.array([each.grain for each in noise.marginals])
        errors = np.where(rows.errors > 0, np.hypot(rows.errors, shared) - shared, 0)
        image = rows.image.widened(errors[:, 0], errors[:, 1]).clipped(-rows.hull[:, 0], rows.hull[:, 1])
        return LearnedLeaf(
            image,
            noise,
            leak,
            rows.limits[0],
            mixture.law.guard,
            self.sigmas,
            list(compress(mixture.barriers, np.asarray(rows.barred.any(0)))),
        )


def _among_nodes(lattice: HatLattice, z: Image) -> Image:
    """Along each of its axes. Across slabs, a run may be anywhere in its box."""
    spacings = (lattice.hi - lattice.lo) / np.maximum(np.array(lattice.counts) - 1, 1)
    found = [
        z[:, k].rescaled(lattice.lo[k], spacings[k]) for k, count in enumerate(lattice.counts) if count > 1
    ]
    if lattice.slabs:
        lo, hi, rises = z.lo - z.spread, z.hi + z.spread, lattice.slabs[0] > 0
        points = z.nominal, np.where(rises, lo, hi), np.where(rises, hi, lo)
        found.append(Image.around(*(list(lattice.positions(each))[-1] for each in points)))
    return Image.joined(found, np.column_stack)


def _bands(law: AdaptiveLaw, coordinate: int) -> Floats:
    """(bands, 2) within which the trend may jump along that coordinate alone."""
    borders = (split.border for trend in law.trends for split in _splits(trend))
    own = (each for each in borders if np.array_equal(np.flatnonzero(each.normal), [coordinate]))
    return np.sort(np.reshape([np.divide(each.band, each.normal[coordinate]) for each in own], (-1, 2)))


def _splits(trend: object) -> Iterator[Split]:
    if isinstance(trend, Guessed):
        yield from _splits(trend.missed)
    if isinstance(trend, Split):
        yield from (trend, *_splits(trend.below), *_splits(trend.above))


def _lost(law: Law, part: Part) -> Floats:
    """The coordinates of the part's steps whose outcome is missing."""
    if (lost := law.data.lost) is None:
        return np.zeros((0, 0))
    own = (
        np.ones(len(lost), bool)
        if part.action is None
        else lost.action == lost.actions.names.index(part.action)
    )
    own &= (np.isnan(part.mode) | (law.domain.snapped(lost.x) == part.mode)).all(1)
    return coordinates_of(lost, own)
