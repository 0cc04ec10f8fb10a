"""The one kind of error that users can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the place and the mend; the command line exits with status 2."""


class Unsupported(InputError):
    """A property that is well formed, but beyond what can be answered. `check` goes on with the others."""


class Ambiguous(InputError):
    """Data that can be read in two ways. `likely` are the keys of [data] for the likelier, for a draft."""

    def __init__(self, message: str, **likely: object) -> None:
        super().__init__(message)
        self.likely = likely


def suggest(word: str, valid: Iterable[str]) -> str:
    """The mend for a misspelt name: the nearest valid one, or else all of them."""
    by_folded = {name.casefold(): name for name in valid}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    return f"choose from {', '.join(map(repr, by_folded.values()))}" if by_folded else "there are none"
