"""A first problem file for a Gymnasium environment."""

from contextlib import closing

import numpy as np

from npe2storm.arrays import Floats
from npe2storm.data.environment import COPIES, Environment
from npe2storm.errors import InputError
from npe2storm.problem.schema import MAX_VARIABLES
from npe2storm.problem.writing import entry_line, round_lines, written

STEPS = 100  # of random play, and of the question where the environment has no limit
ROOM = 3  # times the span that random play showed, beyond each side that the space leaves open
MOST_LISTED = 1000
DRAFT = """\
# The observation's entries, in order. Rename them as you like.
[state]
{state}

[data]
environment = {name}
samples = 200000  # steps in all

# To ask about your own controller, name it here, and write P=? for Pmax=?. With Pmax=?, it is compared.
# [controller]
# function = "agent.py:act"

[properties]
# If to terminate is to succeed, ask instead: 'Pmax=? [ F<={steps} "terminated" ]'
lasts = 'Pmax=? [ G<={steps} (!"terminated" & !"outside") ]'
"""


def is_environment(name: str) -> bool:
    try:
        from gymnasium import registry
    except ImportError:
        return False
    return name in registry


def draft_environment(name: str) -> str:
    with closing(Environment.of(name, {})) as environment:
        space = environment.observations
        if len(space.lo) > MAX_VARIABLES:
            raise InputError(
                f"{environment} has {len(space.lo):,} entries in an observation; the limit is {MAX_VARIABLES}"
            )
        seen, lines = _played(environment), []
    for number, (lo, hi, column) in enumerate(zip(space.lo, space.hi, seen.T), 1):
        if space.is_whole and 0 < hi - lo < MOST_LISTED:
            lines.append(entry_line(f"x{number}", {"values": np.arange(lo, hi + 1).tolist()}))
            continue
        room = ROOM * (np.ptp(column) or 1)
        wide = round_lines(np.array([column.min() - room, column.max() + room]), 20)[[0, -1]]
        is_open = np.abs([lo, hi]) > 1e3 * np.abs(wide).max()  # some spaces give the largest float
        lines.append(entry_line(f"x{number}", {"range": np.where(is_open, wide, [lo, hi]).tolist()}))
    return DRAFT.format(state="\n".join(lines), name=written(name), steps=environment.most_steps or STEPS)


def _played(environment: Environment) -> Floats:
    """The observations under random actions."""
    space, rng = environment.inputs, np.random.default_rng(0)
    seen = [environment.reset(list(range(COPIES)), None)]
    going, (lo, hi) = np.arange(len(seen[0])), np.nan_to_num([space.lo, space.hi], posinf=1, neginf=-1)
    while len(going) and len(seen) <= STEPS:
        inputs = rng.uniform(lo - space.is_whole / 2, hi + space.is_whole / 2, (len(going), len(lo)))
        y, terminated, truncated = environment.step(going.tolist(), inputs.clip(lo, hi), None)
        seen.append(y)
        going = going[~terminated & ~truncated]
    return np.concatenate(seen)
