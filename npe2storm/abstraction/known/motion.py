"""The steps of a known law from boxes of states. The law is a mixture of `Term`s."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from npe2storm.abstraction.known.bins import Bins
from npe2storm.abstraction.known.leaf import KnownLeaf, Still
from npe2storm.abstraction.known.unimodal import Scaled, Truncated
from npe2storm.abstraction.staged.images import Boxes, disturbed
from npe2storm.abstraction.staged.motion import Branch, Fork, Image, Leaf, Scales, Sources, Steps
from npe2storm.abstraction.staged.sharing import numbered
from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.data.transitions import Actions
from npe2storm.space.axis import SLIVER
from npe2storm.space.grid import Grid

MOST_SCALES = 16  # classes of a noise that varies, each of which needs draws of its own
JOINT_EFFORT = 10  # noises that were sampled together take so many times the transitions for as fine a model
FAINT = 1e-3  # of a noise's greatest scale; below that, it is taken as any shift within its reach


@dataclass(frozen=True, eq=False)
class Term:
    """With a chance within these bounds, y = clamp(m + s w) on each axis. Arrays are (boxes, axes)."""

    chances: tuple[float, float, float]  # the least, the greatest and the best
    image: Image  # of m; NaN where it is undefined
    scale: tuple[Floats, Floats]


class Drawn(NamedTuple):
    noises: Sequence[Truncated | Bins | None]  # w, by axis
    groups: Sequence[Sequence[int]] = ()  # of axes whose bins are conditioned on each other, in order


class KnownLaw(Protocol):
    lost: float  # the chance of no term at all

    @property
    def limits(self) -> Floats:
        """(2, d) saturations; infinite where there is none."""

    @property
    def cuts(self) -> Sequence[Floats]:
        """For each axis and then each disturbance, where it may jump."""

    def noises(self, coarseness: Floats) -> Sequence[Drawn]:
        """For each kind of term, where the landing states are so many grains wide on each axis."""

    def terms(self, boxes: Boxes) -> Iterator[tuple[int, Term]]:
        """Each with its kind."""


class KnownMotion:
    """A `Motion`. Each of the `laws` comes with its actions."""

    is_proved = True

    def __init__(self, grid: Grid, actions: Actions, laws: Sequence[tuple[Ints, KnownLaw]]) -> None:
        self.grid, self.actions, self.laws = grid, actions, laws
        self.n_actions, self.is_disturbed, law = len(actions), bool(actions.disturbances), laws[0][1]
        own = zip(law.cuts, law.limits.T, SLIVER * (grid.hi - grid.lo))
        cuts = [np.r_[jumps, jumps + room, lo + room, hi - room] for jumps, (lo, hi), room in own]
        self.cuts = [each[np.isfinite(each)] for each in cuts]

    def defined(self) -> Bools:
        """(cells, actions, axes)"""
        cells = Sources.of(self.grid, np.arange(self.grid.n_cells), is_closed=True)
        found = np.empty((self.n_actions, len(cells), len(self.grid.axes)), bool)
        for actions, law in self.laws:
            own = np.all(
                [_is_defined(term) for _, term in law.terms(self._boxes(cells, actions, law))], axis=0
            )
            found[actions] = own.reshape(len(actions), len(cells), -1, own.shape[1]).all(2)
        return found.swapaxes(0, 1)

    @cached_property
    def scales(self) -> Scales:
        """From the likeliest term of the first law, on small boxes that each extend along one axis."""
        (actions, law), steps, sizes = self.laws[0], 1e-3 * (self.grid.hi - self.grid.lo), []
        shares = np.array([0.21, 0.53, 0.78] if len(steps) < 6 else [0.53])
        points = [axis.snapped(axis.lo + axis.length * shares) for axis in self.grid.axes]
        for reach in (*np.diag(steps * [not axis.is_mode for axis in self.grid.axes]), 0 * steps):
            spans = tuple((x, x + step) for x, step in zip(points, reach))
            boxes = self._boxes(Sources(spans, np.arange(len(shares) ** len(steps))), actions, law)
            kind, term = max(terms := list(law.terms(boxes)), key=lambda each: each[1].chances[2])
            sizes.append(np.median(np.nan_to_num(term.image.hi - term.image.lo, posinf=0), axis=0))
        scale = np.nan_to_num(np.abs(term.scale), posinf=0).max(0)
        kinds, usual = law.noises(np.ones(len(steps))), np.median(scale, axis=0)
        noises = list(map(_scaled, kinds[kind].noises, usual, usual))
        return Scales(
            np.maximum([each.grain for each in noises], 1e-3 * steps),
            np.array([np.ptp(each.reach()) for each in noises]),
            (sizes[-1] + [each.width if isinstance(each, Bins) else 0 for each in noises]) / 2,
            ((sizes[:-1] - sizes[-1]).clip(0) / steps[:, None]).T,
            driven=0 * steps,
            abruptness=0 * steps,
            branches=len(terms) * boxes.slabs,
            noises=len(self.laws) * len(kinds) * (MOST_SCALES / 2 if np.ptp(scale, axis=0).any() else 1),
            has_sets=any(
                isinstance(each, Bins) or (isinstance(each, Still) and axis.values is None and len(terms) > 1)
                for each, axis in zip(noises, self.grid.axes)
            ),
            effort=JOINT_EFFORT if kinds[kind].groups else 1,
        )

    def steps(self, sources: Sequence[Sources]) -> list[Steps]:
        return [each for actions, law in self.laws for each in self._steps(sources, actions, law)]

    def _steps(self, sources: Sequence[Sources], actions: Ints, law: KnownLaw) -> Iterator[Steps]:
        every = [self._boxes(each, actions, law) for each in sources]
        terms = [(own[0][0], _joined([term for _, term in own])) for own in zip(*map(law.terms, every))]
        slabs, (place, action) = every[0].slabs, map(np.concatenate, zip(*(each.steps for each in every)))
        is_known = np.all([_is_defined(term) for _, term in terms], axis=(0, 2)).reshape(-1, slabs).all(1)
        rows, branches = np.flatnonzero(is_known.repeat(slabs)), list[Branch]()
        widths = [np.mean(hi - lo) for lo, hi in sources[0].spans]
        kinds = law.noises(widths / self.scales.grain)
        for kind, drawn in enumerate(kinds) if len(rows) else ():
            own = [term for each, term in terms if each == kind]
            joined = _joined(
                [Term(t.chances, t.image[rows], (t.scale[0][rows], t.scale[1][rows])) for t in own]
            )
            lower, upper, chance = np.repeat([term.chances for term in own], len(rows), axis=0).T
            for some, leaf in _leaves(law, drawn, joined):
                branches.append(Branch(some % len(rows), lower[some], upper[some], chance[some], leaf))
        if branches and (first := branches[0].onward):
            mixed = first if len(terms) == len(branches) == 1 else Fork(len(rows), branches)
            yield disturbed(place[is_known], actions[action[is_known]], slabs, mixed, self.is_disturbed)

    def _boxes(self, sources: Sources, actions: Ints, law: KnownLaw) -> Boxes:
        own = replace(self.actions, inputs=self.actions.inputs[actions])
        return Boxes(self.grid, sources, own, law.cuts[len(self.grid.axes) :])


def _leaves(law: KnownLaw, drawn: Drawn, term: Term) -> Iterator[tuple[Ints, Leaf]]:
    """One for each class of the noises' scales, with its rows."""
    noises, (least, greatest), image = drawn.noises, term.scale, term.image
    floor = FAINT * np.maximum(-least, greatest).max(0)
    is_faint = (least <= floor) & (greatest >= -floor) & [isinstance(each, Truncated) for each in noises]
    if is_faint.any():
        ends = np.array([each.ends if isinstance(each, Truncated) else (0, 0) for each in noises]).T
        shifts = np.array([scale * end * is_faint for scale in term.scale for end in ends])
        image = image.widened(-shifts.min(0), shifts.max(0))
    lost = law.lost + sum(each.lost for each in noises if each)
    least, greatest = least * ~is_faint, greatest * ~is_faint
    number = _classes((least + greatest) / 2)
    for own in np.split(np.argsort(number, kind="stable"), np.bincount(number).cumsum()[:-1]):
        scaled = list(map(_scaled, noises, least[own].min(0), greatest[own].max(0)))
        yield own, KnownLeaf(image[own], scaled, drawn.groups, np.full(len(own), lost), law.limits)


def _scaled(noise: Truncated | Bins | None, least: float, greatest: float) -> Scaled | Bins | Still:
    if isinstance(noise, Bins):
        return noise.times(least, greatest)
    return Scaled(noise, least, greatest) if noise and least else Still()


def _classes(scales: Floats) -> Ints:
    """Rows of one class have the same signs, and sizes within a ratio that is as near 1 as leaves few
    classes."""
    varying = scales.T[np.ptp(scales, axis=0) > 0]
    if not len(varying):
        return np.zeros(len(scales), int)
    distinct, own = numbered(varying)
    signs, sizes, step = (
        np.sign(varying[:, distinct]),
        np.log(np.abs(varying[:, distinct]).clip(1e-300)),
        0.01,
    )
    while (number := numbered([*signs, *sizes // step])[1]).max() >= MOST_SCALES and step < 1000:
        step *= 1.15
    return number[own]


def _is_defined(term: Term) -> Bools:
    return np.isfinite(term.image.lo + term.image.hi + term.scale[0] + term.scale[1])


def _joined(terms: Sequence[Term]) -> Term:
    least, greatest = map(np.concatenate, zip(*(each.scale for each in terms)))
    return Term(terms[0].chances, Image.joined([each.image for each in terms]), (least, greatest))
