"""The equations that a user knows. They read the state, the inputs, the disturbances and the noises, which
are numbered in that order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.noises import NoiseLaw, Noises
from npe2storm.errors import InputError
from npe2storm.space.axis import Axis, axis_over
from npe2storm.space.enclosure import ONE, Sloped, sloped
from npe2storm.space.expression import OPERATIONS, Expression

EXAMPLE = 'an equation such as "0.9 * x + 0.1 * push + w"'


def parsed(text: str, axes: Sequence[Axis], others: Sequence[str]) -> Expression:
    names = [*axes, *(axis_over(name, 0, 1) for name in others)]
    expression = Expression.parse(text, names, EXAMPLE, what="a variable, an input or a noise")
    return replace(expression, program=[*expression.program, *["count"] * expression.is_condition])


def values_of(program: Sequence[Any], variables: Floats) -> Floats:
    return Expression(list(program), []).over(list(zip(variables.T, variables.T)))[0] + np.zeros(
        len(variables)
    )


@dataclass(frozen=True, eq=False)
class Equations:
    axes: Sequence[Axis]
    inputs: tuple[str, ...]
    disturbances: tuple[str, ...]
    noises: tuple[Noises, ...]
    expressions: tuple[Expression | None, ...]  # None for a variable that is left to the data

    @property
    def __name__(self) -> str:
        return "of [dynamics]"

    @cached_property
    def names(self) -> list[str]:
        return [
            *(axis.name for axis in self.axes),
            *self.inputs,
            *self.disturbances,
            *(n for each in self.noises for n in each.names),
        ]

    def numbers(self, noises: Noises) -> list[int]:
        return list(map(self.names.index, noises.names))

    def __call__(self, x: Floats, u: Floats, rng: np.random.Generator) -> Floats:
        """As a simulator."""
        drawn = (each.draw(len(x), rng) for each in self.noises)
        variables = np.column_stack([x, np.broadcast_to(u, (len(x), np.shape(u)[-1])), *drawn])
        return np.column_stack([values_of(each.program, variables) for each in self.expressions if each])

    @cached_property
    def guesses(self) -> tuple[tuple | None, ...]:
        """With each noise at its median."""
        medians = {k: float(w) for each in self.noises for k, w in zip(self.numbers(each), each.medians)}
        return tuple(substituted(each.program, medians) if each else None for each in self.expressions)

    def is_spread(self, axis: int) -> bool:
        """Whether a noise with a density moves it everywhere, within any saturation."""
        expression, anything = self.expressions[axis], Sloped((np.float64(-np.inf), np.float64(np.inf)))
        assert expression
        for each in self.noises:
            if isinstance(each, NoiseLaw) and hasattr(each.law, "pdf"):
                variables, (number,) = [anything] * len(self.names), self.numbers(each)
                variables[number] = Sloped(anything.value, {number: ONE})
                lo, hi = sloped(unclipped(expression)[0], variables).slopes.get(number, (0, 0))
                if lo > 0 or hi < 0:
                    return True
        return False

    def require_complete(self, reason: str) -> None:
        for axis, expression in zip(self.axes, self.expressions):
            if expression is None:
                raise InputError(f"{axis.name} has no equation, {reason}")


def substituted(program: Sequence[object], variables: Mapping[int, float | int]) -> tuple:
    """With constants, or other variables, in the place of these."""
    return tuple(variables.get(item, item) if isinstance(item, int) else item for item in program)


def read_by(expression: Expression) -> set[int]:
    return {item for item in expression.program if isinstance(item, int)}


def is_affine(expression: Expression, variable: int) -> bool:
    """Whether it is m + s times the variable, where neither m nor s reads that."""
    degrees: list[int] = []
    for item in expression.program:
        if not isinstance(item, str):
            degrees.append(int(isinstance(item, int) and item == variable))
            continue
        own = degrees[-OPERATIONS[item][0] :]
        bent = {"add": [], "subtract": [], "minus": [], "multiply": [], "divide": own[1:], "where": own[:1]}
        degrees[-len(own) :] = [
            2 if any(bent.get(item, own)) else sum(own) if item == "multiply" else max(own)
        ]
    return degrees[0] == 1


def unclipped(expression: Expression) -> tuple[Expression, tuple[float, float]]:
    """What is left without a saturation around it all, and that one's limits."""
    match expression.program:
        case [*inner, float(lo), float(hi), "clip"] if lo <= hi:
            pass
        case [*inner, float(lo), "max"]:
            hi = np.inf
        case [*inner, float(hi), "min"]:
            lo = -np.inf
        case [float(limit), *inner, "min" | "max" as name] if _is_whole(inner):
            lo, hi = (limit, np.inf) if name == "max" else (-np.inf, limit)
        case _:
            return expression, (-np.inf, np.inf)
    left, limits = unclipped(replace(expression, program=inner))
    return left, (float(np.clip(limits[0], lo, hi)), float(np.clip(limits[1], lo, hi)))


def _is_whole(program: Sequence[object]) -> bool:
    depths = np.cumsum([1 - OPERATIONS[item][0] if isinstance(item, str) else 1 for item in program])
    return bool(depths.min() == 1 == depths[-1])
