"""Names that Storm and PRISM both accept for labels and actions."""

import re
from collections.abc import Container

from npe2storm.errors import InputError

_PRISM = """A array bool C clock const ctmc deadlock double dtmc E endinit endinvariant endmodule
endobservables endrewards endsystem F false filter formula func G global I init int invariant label max
maxmax maxmin mdp min minmax minmin module nondeterministic observable observables of P Pmax Pmaxmax Pmaxmin
Pmin Pminmax Pminmin pomdp popta prob probabilistic pta R rate rewards Rmax Rmaxmax Rmaxmin Rmin Rminmax
Rminmin S stochastic system true U W X"""
_STORM = "atLeastOneOf atMostOneOf ceil ctmdp endplayer exactlyOneOf floor ma player smg"
STORM_ONLY = frozenset(_STORM.split())
RESERVED = STORM_ONLY.union(_PRISM.split())

LANDING_LABEL = "landing_state"

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def is_valid_name(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name)) and name not in RESERVED


def nearest_valid_name(name: str) -> str:
    """`name` itself if it is valid."""
    mended = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not _IDENTIFIER.fullmatch(mended):
        mended = "_" + mended
    return mended + "_" if mended in RESERVED else mended


def fresh_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def reward_structure(reward: str, is_upper: bool) -> str:
    """What an abstraction's model calls a bound on the reward."""
    return f"{reward}_{'upper' if is_upper else 'lower'}"


def check_name(name: str, kind: str = "label") -> None:
    if not is_valid_name(name):
        rule = (
            "is a word that Storm or PRISM reserves"
            if name in RESERVED
            else "must consist of ASCII letters, digits and underscores, and not start with a digit"
        )
        raise InputError(f"the {kind} name {name!r} {rule}; rename it, say to {nearest_valid_name(name)!r}")
