"""Next states drawn from a system's law, each from the fit of its action and mode."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.laws.learned.sampler import Sampler
from npe2storm.laws.learned.system_law import Law, coordinates_of
from npe2storm.space.axis import midway

_samplers: WeakKeyDictionary[Law, tuple[Sampler, ...]] = WeakKeyDictionary()


def next_states(law: Law, z: Floats, action: Ints, copies: int, rng: np.random.Generator) -> Floats:
    """(points, copies, d), NaN where the data say nothing. `z` is the state, then any
    inputs and disturbances, and `action` indexes the law's own actions."""
    if law.is_counted:
        return counted_step(law, z, action, rng.random((len(z), copies)))[0]
    part, z = law.part_of(z, action), as_fitted(law, z)
    part[~supported(law, z, part)] = -1
    return step(law, samplers_of(law), z, part, rng.random((len(z), copies)))[0]


def as_fitted(law: Law, z: Floats) -> Floats:
    """In the coordinates of its parts, which `supported` and `step` take."""
    return law.logarithms(z, with_knee=False) if law.logarithms else z


def samplers_of(law: Law) -> tuple[Sampler, ...]:
    if law not in _samplers:
        _samplers[law] = tuple(
            Sampler(part, coordinates_of(law.as_fitted.data, part.samples)) for part in law.parts
        )
    return _samplers[law]


def supported(law: Law, z: Floats, part: Ints) -> Bools:
    known = part >= 0
    for number, rows in _rows_of(part, len(law.parts)):
        known[rows] = law.parts[number].law.is_among_samples(z[rows])
    return known


def step(
    law: Law, samplers: Sequence[Sampler], z: Floats, sampler: Ints, luck: Floats, boost: float = 1
) -> tuple[Floats, Ints]:
    """As `Sampler.step`, by the numbered one for each point; NaN for -1. The slots of all lie end to end."""
    domain, firsts = law.domain, np.cumsum([0, *(len(each.urns.sample) for each in samplers)])
    groups = list(_rows_of(sampler, len(samplers)))
    if groups and isinstance(groups[0][1], slice):
        y, slots = samplers[groups[0][0]].step(z, luck, boost)
        slots += firsts[groups[0][0]]
    else:
        y, slots = np.full((*luck.shape, len(domain.axes)), np.nan), np.zeros(luck.shape, int)
        for number, rows in groups:
            y[rows], own = samplers[number].step(z[rows], luck[rows], boost)
            slots[rows] = own + firsts[number]
    y = law.logarithms.undone(y, with_knee=False) if law.logarithms else y
    for index, axis in enumerate(domain.axes):
        if not axis.leaves:
            y[..., index] = axis.fold(y[..., index])
        if axis.values is not None:  # a count half a step beyond its last value is that value
            column, (lo, hi) = y[..., index], midway(axis.values)[[0, -1]]
            y[..., index] = np.where((lo <= column) & (column <= hi), axis.snapped(column), column)
    return y, slots


def counted_step(law: Law, z: Floats, action: Ints, luck: Floats) -> tuple[Floats, Ints]:
    """As `step`, where each row takes the successor of one of its own samples."""
    row, urns = law.successors.row_of(z, action)[:, None], law.successors.urns
    slots = urns.drawn(np.broadcast_to(row.clip(0), luck.shape), luck)
    return np.where(row[..., None] < 0, np.nan, law.data.y[urns.sample[slots]]), slots


def _rows_of(numbers: Ints, count: int) -> Iterator[tuple[int, Ints | slice]]:
    for number in range(count):
        if (own := numbers == number).all():
            yield number, slice(None)
            return
        if own.any():
            yield number, np.flatnonzero(own)
