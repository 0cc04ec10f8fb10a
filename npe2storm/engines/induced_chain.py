"""The interval chain that is left once a policy has chosen the actions."""

import numpy as np

from npe2storm.arrays import Ints
from npe2storm.errors import InputError
from npe2storm.imdp import IntervalMDP, Reward, spans

MAX_TRANSITIONS = 200_000_000


def induced_chain(model: IntervalMDP, policy: Ints | None) -> IntervalMDP:
    """`policy[step, state]` is the position of an action among the state's own, and its last step applies
    from then on. While the policy still changes, the chain has a copy of the states for each step: state
    s at step k is k * n + s. None stands for the only action."""
    n = model.n_states
    if policy is None and model.several_actions:
        raise InputError("with several actions, the chain needs a policy; use a property with min or max")
    policy = np.zeros((1, n), int) if policy is None or not len(policy) else np.atleast_2d(policy)
    if policy.shape[1:] != (n,) or ((policy < 0) | (policy >= np.diff(model.state_start))).any():
        raise InputError("a policy needs, for each step and state, the position of one of its actions")
    changes = np.flatnonzero((policy != policy[-1]).any(axis=1))
    copies = int(changes[-1]) + 2 if len(changes) else 1
    lengths = np.diff(model.row_start)
    if sum(lengths[model.state_start[:-1] + actions].sum() for actions in policy[:copies]) > MAX_TRANSITIONS:
        raise InputError(
            f"an induced chain is limited to {MAX_TRANSITIONS:,} transitions; shorten the horizon"
        )
    rows = (model.state_start[:-1] + policy[:copies]).ravel()
    row_start = np.r_[0, np.cumsum(lengths[rows])]
    taken = spans(model.row_start, rows)
    next_copy = np.minimum(np.arange(len(rows)) // n + 1, copies - 1)
    layout = f" State s at step k is {n} * k + s, up to k = {copies - 1}." * (copies > 1)
    return IntervalMDP(
        state_start=np.arange(len(rows) + 1),
        row_start=row_start,
        target=model.target[taken] + np.repeat(next_copy * n, lengths[rows]),
        lower=model.lower[taken],
        upper=model.upper[taken],
        labels={name: np.tile(states, copies) for name, states in model.labels.items()},
        initial=model.initial,
        action_names=model.action_names,
        action=model.action[rows],
        is_chain=True,
        comment=f"The chain that a policy induces.{layout}\n{model.comment}".strip(),
        is_ordinary=model.is_ordinary,
        rewards={name: Reward(np.tile(r.state, copies), r.action[rows]) for name, r in model.rewards.items()},
        variables={name: np.tile(values, copies) for name, values in model.variables.items()},
        definitions=model.definitions,
    )
