"""What all formats share: putting a model together from a file's entries, and legal names."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats, Ints
from npe2storm.imdp import SUM_TOLERANCE, IntervalMDP, ModelError, Reward, Variables
from npe2storm.pctl.names import is_valid_name, nearest_valid_name

MAX_FILE_BYTES = 16 * 2**30  # after decompression
MAX_LABEL_ENTRIES = 2 * 10**9  # labels times states
CHUNK = 250_000  # transitions written at a time


class NotFlat(ModelError):
    """A PRISM program beyond the flat subset, which only Storm can build."""


def require_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ModelError(f"a model file is limited to {MAX_FILE_BYTES >> 30} GiB")


def require_count(what: str, declared: int | None, found: int) -> None:
    if declared is not None and declared != found:
        raise ModelError(
            f"the header declares {declared} {what}, but there are {found}; "
            "the file is truncated, or its header needs mending"
        )


def blank_labels(names: Collection[str], n_states: int) -> dict[str, Bools]:
    if len(names) * n_states > MAX_LABEL_ENTRIES:
        raise ModelError(f"labels times states are limited to {MAX_LABEL_ENTRIES:,}; drop some labels")
    return {name: np.zeros(n_states, bool) for name in names}


def assemble(
    state_start: Ints,
    row_start: Ints,
    target: Ints,
    lower: Floats,
    upper: Floats,
    labels: dict[str, Bools],
    action_names: Iterable[str],
    action: Ints,
    **fields: Any,
) -> IntervalMDP:
    """Targets may come in any order; repeated ones add up, as in Storm and PRISM. The label "init"
    gives the initial states, and without it every state is one."""
    ascends = np.r_[True, target[1:] > target[:-1], True]
    ascends[row_start] = True
    if not ascends.all():
        row = np.repeat(np.arange(len(row_start) - 1), np.diff(row_start))
        order = np.lexsort((target, row))
        target = target[order]
        first = np.flatnonzero(np.r_[True, (np.diff(row) != 0) | (np.diff(target) != 0)])
        row_start, target = np.searchsorted(first, row_start), target[first]
        repeated = np.diff(first, append=len(row)) > 1
        lower, upper = (np.add.reduceat(bound[order], first) for bound in (lower, upper))
        upper[repeated & (upper > 1 + SUM_TOLERANCE) & (lower < upper)] = 1
    initial = np.flatnonzero(labels.pop("init", []))
    if "deadlock" in labels and not labels["deadlock"].any():
        del labels["deadlock"]
    # A mere number is how Storm writes an action that has no name.
    names = tuple("" if name.isdigit() or name == "__NOLABEL__" else name for name in action_names)
    return IntervalMDP(
        state_start, row_start, target, lower, upper, labels,
        initial if len(initial) else np.arange(len(state_start) - 1), names, action, **fields,
    )  # fmt: skip


def reward_by_row(row_start: Ints, lower: Floats, upper: Floats, earned: Floats) -> Floats:
    """The expectation of rewards on transitions; NaN where it depends on how the intervals are resolved."""
    starts = row_start[:-1]
    least = np.minimum.reduceat(np.where(upper > 0, earned, np.inf), starts)
    greatest = np.maximum.reduceat(np.where(upper > 0, earned, -np.inf), starts)
    mean = np.add.reduceat(np.where(lower == upper, lower * earned, np.nan), starts)
    return np.where(least == greatest, least, mean)


def legal_names(names: Iterable[str], allowed: Collection[str] = ()) -> dict[str, str]:
    """For each name, one that Storm and PRISM accept. Different names stay different."""
    unique = list(dict.fromkeys(names))
    legal = {name: name for name in unique if is_valid_name(name) or name in allowed}
    taken = set(legal)
    for name in unique:
        if name not in legal:
            mended = nearest_valid_name(name.replace("-", "m") if name[-1:].isdigit() else name)
            stem, number = mended, 1
            while mended in taken:
                mended = f"{stem}_{(number := number + 1)}"
            legal[name] = mended
            taken.add(mended)
    return {name: legal[name] for name in unique}


def legal_actions(model: IntervalMDP) -> list[str]:
    legal = legal_names(model.action_names, allowed=[""])
    return [legal[name] for name in model.action_names]


def legal_labels(model: IntervalMDP, allowed: Collection[str] = ("deadlock",)) -> dict[str, Bools]:
    return {new: model.labels[old] for old, new in legal_names(model.labels, allowed).items()}


def legal_rewards(model: IntervalMDP) -> dict[str, Reward]:
    names = legal_names(model.rewards)
    return {names[name]: reward for name, reward in model.rewards.items() if reward.is_known}


def legal_variables(model: IntervalMDP) -> Variables:
    return {new: model.variables[old] for old, new in legal_names(model.variables).items()}


def changes(model: IntervalMDP, allowed: Collection[str] = ("deadlock",)) -> list[str]:
    """What becomes of the names that Storm or PRISM would refuse, and what cannot be written."""
    respelt = {
        "label": legal_names(model.labels, allowed),
        "action": legal_names(model.action_names, [""]),
        "reward": legal_names(model.rewards),
        "variable": legal_names(model.variables),
    }
    return [
        f"The {kind} {old!r} is written {new}."
        for kind, names in respelt.items()
        for old, new in names.items()
        if old != new
    ] + [
        f"The reward {name!r} is left out, since it is not one number for each state and action."
        for name, reward in model.rewards.items()
        if not reward.is_known
    ]


def header_lines(model: IntervalMDP, allowed: Collection[str] = ("deadlock",)) -> list[str]:
    return model.comment.splitlines() + changes(model, allowed)
