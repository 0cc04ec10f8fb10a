"""A shield around a Gymnasium environment."""

from typing import Any

import numpy as np

from npe2storm.arrays import Bools, Floats
from npe2storm.data.environment import Space, within_rounding
from npe2storm.errors import InputError
from npe2storm.results.policy import Policy

try:
    import gymnasium
except ImportError:
    raise ImportError("Shield needs Gymnasium: install npe2storm with its [gymnasium] extra") from None


class Shield(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Replaces each action that the policy does not allow by the nearest that it does.

    Beyond the ranges, the data or the horizon nothing is known, and any action passes. `info["shield"]` is
    "kept", "replaced" or "unprotected". Over all episodes, `interventions` and `unprotected` count the
    last two.
    """

    def __init__(self, env: gymnasium.Env, policy: Policy) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, policy=policy, _disable_deepcopy=True)
        super().__init__(env)
        try:
            self._space = Space.of(env.action_space, "action")
            Space.of(env.observation_space, "observation")
            self._entries, self._by_index = _entries(policy, self._space)
        except InputError as error:
            raise InputError(f"cannot shield this environment: {error}") from None
        self.policy, self.interventions, self.unprotected = policy, 0, 0
        self._controller, self._allowed = policy.begin(), list[str]()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._controller = self.policy.begin()
        self._see(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        outcome = "kept" if self._allowed else "unprotected"
        if self._allowed:
            names = self.policy.actions.names
            if self._by_index:
                wanted = names[self._entries[:, 0].tolist().index(np.ravel(action)[0])]
                entries = self._entries[names.index(str(self._controller.filter(wanted)))]
            else:
                entries = np.asarray(self._controller.filter(action))
            taken = self._space(entries[None])[0]
            if not np.array_equal(np.ravel(taken), np.ravel(action).astype(np.result_type(taken, "f4"))):
                action, outcome = taken, "replaced"
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.interventions += outcome == "replaced"
        self.unprotected += outcome == "unprotected"
        self._see(observation)
        return observation, reward, terminated, truncated, info | {"shield": outcome}

    def action_masks(self) -> Bools:
        """Which may be taken now. As MaskablePPO reads it, that is for each value of a Discrete space, or of
        each entry of a MultiDiscrete one in turn. For a Box it is for each of `policy.actions`."""
        allowed = np.isin(self.policy.actions.names, self._allowed) | (not self._allowed)
        if isinstance(self.action_space, gymnasium.spaces.Box):
            return allowed
        sides = zip(self._space.lo, self._space.hi, self._entries[allowed].T)
        masks = np.concatenate([np.isin(np.arange(lo, hi + 1), values) for lo, hi, values in sides])
        return masks | (not self._allowed)

    def _see(self, observation: Any) -> None:
        controller, grid, x = self._controller, self.policy.grid, np.ravel(observation).astype(float)
        self._allowed = []
        if controller.step != self.policy.horizon and np.isfinite(x).all():
            controller(within_rounding(x, grid) if len(x) == len(grid.axes) else x)
            self._allowed = controller.allowed


def _entries(policy: Policy, space: Space) -> tuple[Floats, bool]:
    """Each of the policy's actions as the environment's: its inputs if they fit, or else its index."""
    inputs = policy.actions.inputs
    if inputs.shape[1] == len(space.lo):
        slack = 1e-6 * np.abs(inputs)  # the space's ends may be in single precision
        fits = (space.lo - slack <= inputs) & (inputs <= space.hi + slack)
        if fits.all() and not (space.is_whole and (inputs % 1).any()):
            return inputs, False
    if space.is_whole and (space.hi - space.lo + 1).tolist() == [len(inputs)]:
        return space.lo + np.arange(len(inputs))[:, None], True
    raise InputError(
        f"the policy's {len(inputs)} actions are not its action space's, neither by their inputs nor by "
        "their number; declare the environment's actions in the problem"
    )
