"""A deterministic automaton for a path formula that a finite part of a run decides.

Its states are what remains to be shown, and reading a step turns one into the next (progression: Bacchus and
Kabanza, 2000). A co-safe formula holds on a run exactly if that ends in `true`; of a formula that can only
fail in finite time, the automaton follows the negation.

A letter is the set of atoms that hold at a step. An atom is a state formula, and "a" and !"a" are two atoms,
so that more atoms never hurt: where labels are uncertain, those that surely hold give a lower bound, and
those that possibly do an upper one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.errors import Unsupported
from npe2storm.pctl.printer import show
from npe2storm.pctl.syntax import TRUE, And, Constant, Formula, Iff, Not, Or, Until, is_temporal, negate

MAX_STATES = 5000
MAX_MOVES = 200_000  # states times letters
MAX_ALTERNATIVES = 200  # in one state

START = 0
Letter = frozenset[int]  # positions among the atoms


@dataclass(frozen=True, eq=False)
class Automaton:
    """It starts in state `START`, and first reads the step at which the run starts."""

    names: tuple[str, ...]  # what remains of the user's formula in each state
    moves: Ints  # [state, letter]
    accepting: int  # these two never move. They exist even where no word leads to them.
    rejecting: int


@dataclass(frozen=True)
class _Pending:
    """`stay U[first, last] goal`, or its dual `stay R[first, last] goal`, of formulas without negation."""

    stay: "_Remainder"
    goal: "_Remainder"
    first: int
    last: int | None
    is_release: bool

    def implies(self, other: "_Obligation") -> bool:
        """An until implies one with a wider window, and a release one with a narrower."""
        if not isinstance(other, _Pending) or replace(other, last=self.last) != self:
            return False
        sooner, later = (other, self) if self.is_release else (self, other)
        return later.last is None or (sooner.last is not None and sooner.last <= later.last)


_Obligation = int | _Pending  # an atom's position, or a temporal operator
_Remainder = frozenset[frozenset[_Obligation]]  # alternatives, each of obligations that must all be met
MET: _Remainder = frozenset([frozenset()])
FAILED: _Remainder = frozenset()


class Progression:
    """A path formula, ready to be followed. With `complement`, acceptance means that it fails."""

    def __init__(self, path: Formula) -> None:
        self.after, self._step = cache(self._after), cache(self._stepped)
        for self.complement in (False, True):
            self._positions: dict[Formula, int] = {}
            self._waits_for_ever, self._normal = False, cache(self._normalise)
            self.start = self._normal(path, self.complement)
            if not self._waits_for_ever:
                self.atoms = tuple(self._positions)
                return
        raise Unsupported(
            "no finite part of a run decides this formula either way, as with G F; give its G, W and R a "
            "step bound, or else its F and U"
        )

    def automaton(self, letters: Sequence[Letter]) -> Automaton:
        """Only on these letters, since those that occur are far fewer than all sets of atoms."""
        states = list(dict.fromkeys([self.start, MET, FAILED]))
        numbers, moves = {state: number for number, state in enumerate(states)}, []
        for state in states:  # it grows
            for successor in (self.after(state, letter) for letter in letters):
                if numbers.setdefault(successor, len(states)) == len(states):
                    states.append(successor)
                moves.append(numbers[successor])
            if len(states) > MAX_STATES or len(states) * len(letters) > MAX_MOVES:
                raise _too_large(f"{MAX_STATES:,} states and {MAX_MOVES:,} moves")
        names = tuple(show(self._formula(state, self.complement)) for state in states)
        return Automaton(names, np.reshape(moves, (len(states), -1)), numbers[MET], numbers[FAILED])

    def _after(self, remainder: _Remainder, letter: Letter) -> _Remainder:
        alternatives = ((self._step(part, letter) for part in parts) for parts in remainder)
        return _any_of(reduce(_both, parts, MET) for parts in alternatives)

    def _stepped(self, part: _Obligation, letter: Letter) -> _Remainder:
        if isinstance(part, int):
            return MET if part in letter else FAILED
        joins, splits = (_either, _both) if part.is_release else (_both, _either)
        if part.last == 0:
            return self.after(part.goal, letter)
        later = replace(part, first=max(part.first - 1, 0), last=part.last and part.last - 1)
        waiting = joins(self.after(part.stay, letter), later.goal if later.last == 0 else _only(later))
        return waiting if part.first else splits(self.after(part.goal, letter), waiting)

    def _normalise(self, formula: Formula, negated: bool) -> _Remainder:
        match formula:
            case Constant(value):
                return MET if value != negated else FAILED
            case Not(operand):
                return self._normal(operand, not negated)
            case Until(stay, goal, first, last):
                is_release = formula.negated != negated
                self._waits_for_ever |= is_release and last is None
                if last == 0:
                    return self._normal(goal, is_release)
                return _only(
                    _Pending(
                        self._normal(stay, is_release),
                        self._normal(goal, is_release),
                        first,
                        last,
                        is_release,
                    )
                )
            case And(parts) | Or(parts) if is_temporal(formula):
                combine = _both if isinstance(formula, And) != negated else _either
                return reduce(combine, (self._normal(part, negated) for part in parts))
            case Iff((left, right)) if is_temporal(formula):
                return _any_of(
                    _both(self._normal(left, side), self._normal(right, side != negated))
                    for side in (False, True)
                )
        return _only(self._positions.setdefault(Not(formula) if negated else formula, len(self._positions)))

    def _formula(self, remainder: _Remainder, negated: bool) -> Formula:
        def written(part: _Obligation) -> Formula:
            if isinstance(part, int):
                return negate(self.atoms[part]) if negated else self.atoms[part]
            stay, goal = (self._formula(operand, part.is_release) for operand in (part.stay, part.goal))
            if part.is_release == negated:
                return Until(stay, goal, part.first, part.last)
            if stay == TRUE:  # which prints as G
                goal = Not(self._formula(part.goal, not part.is_release))
            return Until(stay, goal, part.first, part.last, negated=True)

        outer, inner = (And, Or) if negated else (Or, And)
        return _joined(outer, [_joined(inner, list(map(written, parts))) for parts in remainder])


def letters_of(atoms: Sequence[Bools], n_states: int) -> tuple[list[Letter], Ints]:
    """From where each atom holds: the different letters, and each state's position among them."""
    letter, first = np.zeros(n_states, np.int64), np.zeros(1, np.int64)
    for holds in atoms:
        _, first, letter = np.unique(2 * letter + holds, return_index=True, return_inverse=True)
    return [frozenset(i for i, holds in enumerate(atoms) if holds[state]) for state in first], letter


def _joined(kind: type[And | Or], parts: list[Formula]) -> Formula:
    if len(parts) < 2:
        return parts[0] if parts else Constant(kind is And)
    return kind(tuple(sorted(parts, key=lambda part: (is_temporal(part), show(part)))))


def _only(part: _Obligation) -> _Remainder:
    return frozenset([frozenset([part])])


def _covers(parts: frozenset[_Obligation], part: _Obligation) -> bool:
    return any(isinstance(other, _Pending) and other is not part and other.implies(part) for other in parts)


def _both(left: _Remainder, right: _Remainder) -> _Remainder:
    if MET in (left, right):
        return right if left == MET else left
    if len(left) * len(right) > MAX_ALTERNATIVES:
        raise _too_large(f"{MAX_ALTERNATIVES} alternatives in a state")
    unions = (ours | theirs for ours in left for theirs in right)
    return _any_of([[frozenset(part for part in parts if not _covers(parts, part)) for parts in unions]])


def _either(left: _Remainder, right: _Remainder) -> _Remainder:
    return _any_of([left, right])


def _any_of(remainders: Iterable[Iterable[frozenset[_Obligation]]]) -> _Remainder:
    """Without the alternatives that ask for more than another."""
    found = set().union(*remainders)
    if len(found) > MAX_ALTERNATIVES:
        raise _too_large(f"{MAX_ALTERNATIVES} alternatives in a state")
    return frozenset(
        parts
        for parts in found
        if not any(
            other is not parts and all(p in parts or _covers(parts, p) for p in other) for other in found
        )
    )


def _too_large(limit: str) -> Unsupported:
    return Unsupported(f"a formula's automaton is limited to {limit}; shorten its step bounds, or split it")
