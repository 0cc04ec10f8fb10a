"""From the keys of [regions] and [initial] to sets of states."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from npe2storm.arrays import Floats
from npe2storm.errors import InputError, suggest
from npe2storm.problem.schema import PointOrSide
from npe2storm.space.axis import Axis, ValueAxis
from npe2storm.space.grid import Grid
from npe2storm.space.inequality import Inequality
from npe2storm.space.regions import Boxes, Region

MAX_BOXES = 10_000  # in one region


def build_region(shape: Any, domain: Grid) -> Region:
    if isinstance(shape, str):
        return Inequality.parse(shape, domain.axes)
    shape = [shape] if isinstance(shape, dict) else shape
    if not isinstance(shape, list | tuple) or not shape or not all(isinstance(box, dict) for box in shape):
        raise InputError(
            f"expected boxes, as in [{{ {domain.names[0]} = [0, 1] }}], or an inequality in quotes"
        )
    shape = list(islice((box for written in shape for box in _one_name_each(written, domain)), MAX_BOXES + 1))
    if len(shape) > MAX_BOXES:
        raise InputError(f"has more than the limit of {MAX_BOXES:,} boxes")
    corners = [
        _corners(box, domain) for box in TypeAdapter(list[dict[str, PointOrSide]]).validate_python(shape)
    ]
    for lo, hi in corners:
        for axis, start, end in zip(domain.axes, lo, hi):
            if not axis.leaves and (start > axis.hi or end < axis.lo):
                raise InputError(f'{axis.name} has edge = "{axis.edge}", so the box must overlap its range')
            spills = -np.inf < start < axis.lo < end < axis.hi or axis.lo < start < axis.hi < end < np.inf
            if axis.wraps and spills:
                raise InputError(f"{axis.name} wraps around; write a side that crosses its edge as two boxes")
    return Boxes(*np.swapaxes(corners, 0, 1))


def build_initial(sides: Mapping[str, Any], domain: Grid) -> tuple[Floats, Floats] | None:
    if not sides:
        return None
    (box,) = _one_name_each(sides, domain)
    lo, hi = _corners(TypeAdapter(dict[str, PointOrSide]).validate_python(box), domain)
    for axis, *ends in zip(domain.axes, lo, hi):
        if (
            ends[0] > axis.hi
            or ends[1] < axis.lo
            or any(np.isfinite(e) and not axis.lo <= e <= axis.hi for e in ends)
        ):
            raise InputError(
                f"{axis.name} reaches beyond its range [{axis.lo:g}, {axis.hi:g}]; move it or widen the range"
            )
    return lo, hi


def _one_name_each(box: Mapping[str, Any], domain: Grid) -> Iterator[dict[str, Any]]:
    """With numbers in place of named values. A side that lists several names makes a box for each."""
    require_variables(box, domain)
    choices = [_sides(domain.axes[domain.names.index(name)], side) for name, side in box.items()]
    return (dict(zip(box, sides)) for sides in product(*choices))


def _sides(axis: Axis, side: Any) -> list[Any]:
    if not isinstance(axis, ValueAxis):
        return [side]
    if axis.labels:
        names = side if isinstance(side, list | tuple) else [side]
        if not (names and all(isinstance(name, str) for name in names)):
            raise InputError(f'{axis.name} has named values; write them in quotes, as in "{axis.labels[0]}"')
        return [axis.number(name) for name in names]
    if isinstance(side, int | float) and axis.unlisted(np.array([side], float)).any():
        raise InputError(f"{side} is none of the values of {axis.name}")
    return [float(side) if isinstance(side, bool) else side]


def _corners(sides: dict[str, tuple[float, float]], domain: Grid) -> tuple[Floats, Floats]:
    require_variables(sides, domain)
    lo, hi = np.array([sides.get(name, (-np.inf, np.inf)) for name in domain.names]).T
    return lo, hi


def require_variables(names: Iterable[str], domain: Grid) -> None:
    for name in names:
        if name not in domain.names:
            raise InputError(f"{name!r} is not a state variable; {suggest(name, domain.names)}")
