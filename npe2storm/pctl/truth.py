"""Kleene's three-valued logic, on two sets: where a formula surely holds, and where it possibly does."""

from collections.abc import Callable

import numpy as np

from npe2storm.arrays import Bools
from npe2storm.pctl.syntax import And, Constant, Formula, Iff, Not, Or

Truth = tuple[Bools, Bools]  # surely, possibly


def truth_of(formula: Formula, atom: Callable[[Formula], Truth], size: int) -> Truth:
    """In `size` states or points. `atom` judges all that is no connective: labels and thresholds."""
    match formula:
        case Constant(value):
            return np.full(size, value), np.full(size, value)
        case Not(operand):
            surely, possibly = truth_of(operand, atom, size)
            return ~possibly, ~surely
        case And(parts) | Or(parts):
            combine = np.logical_and if isinstance(formula, And) else np.logical_or
            surely, possibly = truth_of(parts[0], atom, size)
            for part in parts[1:]:
                sure, possible = truth_of(part, atom, size)
                surely, possibly = combine(surely, sure), combine(possibly, possible)
            return surely, possibly
        case Iff(parts):
            (surely, possibly), (sure, possible) = (truth_of(part, atom, size) for part in parts)
            return surely & sure | ~possibly & ~possible, possibly & possible | ~surely & ~sure
    return atom(formula)
