"""A shield around the user's controller, and around a Gymnasium environment."""

import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from scipy.stats import binomtest
from small_problems import walk_problem

from npe2storm import InputError, Shield, load_policy, run
from npe2storm.data.transitions import Actions
from npe2storm.results.table_policy import TablePolicy
from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid

PUSHES = {"left": -0.2, "stay": 0.0, "right": 0.2}
ACTIONS = Actions(tuple(PUSHES), np.array([[*PUSHES.values()]]).T, ("push",))
# Near each end it forbids the push towards it, and of the last cell it knows nothing.
POLICY = TablePolicy(
    Grid((axis_over("x", 0, 1).divided(4),)),
    ACTIONS,
    2,
    table=np.array([[2, 1, 0, -1]] * 2),
    shield=np.array([[[0, 1, 1], [1, 1, 1], [1, 1, 0], [0, 0, 0]]] * 2, bool),
)


class Walk(gymnasium.Env):
    observation_space = spaces.Box(-10, 10, (1,))

    def __init__(self, action_space, start=0.5, noise=0.1):
        self.action_space, self.start, self.noise = action_space, start, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array([self.start], np.float32)
        return self.x.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        push = (
            action if isinstance(self.action_space, spaces.Box) else ACTIONS.inputs[np.ravel(action)[0] % 3]
        )
        self.x += push + self.np_random.normal(0, self.noise)
        return self.x.copy(), 0.0, not 0 <= self.x[0] <= 1, False, {}


def test_the_filter_keeps_what_is_allowed_and_else_takes_the_nearest():
    assert [POLICY.filter(0.1, 0, name) for name in PUSHES] == ["stay", "stay", "right"]
    wanted = -np.inf, -0.2, 0.09, [0.11], 1e300, np.nan
    assert [POLICY.filter(0.1, 0, push).item() for push in wanted] == [0, 0, 0, 0.2, 0.2, 0.2]
    assert POLICY.filter(0.9, 0, "left") is None and POLICY.filter(1.5, 0, 0.2) is None
    assert replace(POLICY, actions=Actions.named(PUSHES)).filter(0.1, 0, "left") == "right"
    assert replace(POLICY, shield=None).filter(0.3, 0, "left") == "stay"
    for wrong in ("lft", [1, 2], None):
        with pytest.raises(InputError, match="action"):
            POLICY.filter(0.1, 0, wrong)


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "space, left, right",
    [
        (spaces.Discrete(3), 0, 2),
        (spaces.Discrete(3, start=3), 3, 5),
        (spaces.MultiDiscrete([3]), np.array([0]), np.array([2])),
        (spaces.Box(-0.2, 0.2, (1,)), np.float32([-0.2]), np.float32([0.2])),
    ],
)
def test_the_wrapper_filters_and_counts(space, left, right):
    check_env(Shield(Walk(space), POLICY))
    shield = Shield(Walk(space, start=0.1, noise=0), POLICY)
    for _ in range(2):
        shield.reset(seed=0)
        assert shield.action_masks().tolist() == [False, True, True]
        steps = [shield.step(action) for action in (left, right, left)]
        assert [step[4]["shield"] for step in steps] == ["replaced", "kept", "unprotected"]
        assert np.allclose([step[0][0] for step in steps], [0.1, 0.3, 0.1]) and shield.action_masks().all()
    assert (shield.interventions, shield.unprotected) == (2, 2)
    shield = Shield(Walk(space, start=0.9), POLICY)
    shield.reset()
    assert shield.action_masks().all() and shield.step(right)[4]["shield"] == "unprotected"


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_registered_environment_can_be_made_again():
    grid, actions = Grid((axis_over("tile", 0, 15),)), Actions(("b", "a"), np.array([[2.0], [1]]), ("u1",))
    shield = Shield(gymnasium.make("FrozenLake-v1"), TablePolicy(grid, actions, None, table=np.array([[0]])))
    check_env(shield, skip_render_check=True)
    again = shield.spec.make()
    again.reset()
    assert again.action_masks().tolist() == [False, False, True, False]


def test_other_actions_are_refused():
    for space in (spaces.Discrete(4), spaces.Box(-0.1, 0.1, (1,)), spaces.Text(3)):
        with pytest.raises(InputError, match="cannot shield"):
            Shield(Walk(space), POLICY)


def test_a_random_agent_behind_the_shield_attains_the_bound():
    safe = {"safe": 'Pmax=? [ G<=8 !"outside" ]'}
    result = run(walk_problem(actions=PUSHES, properties=safe, policy={"slack": 0.1}))
    (lower,), rng = result.answers["safe"].at([0.55])[0], np.random.default_rng(0)

    def survivors(environment, runs=600):
        count = 0
        for seed in range(runs):
            environment.reset(seed=seed)
            count += not any(environment.step(rng.integers(3))[2] for _ in range(8))
        return binomtest(count, runs).proportion_ci()

    shield = Shield(Walk(spaces.Discrete(3), 0.55), load_policy(result))
    assert survivors(shield).low > lower > survivors(shield.env).high
    assert 0 < shield.interventions < 0.5 * 600 * 8 and not shield.unprotected


def test_the_package_imports_without_gymnasium():
    code = "import sys; sys.modules['gymnasium'] = None; import npe2storm as n; print(n.__all__); n.Shield"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Policy" in done.stdout and "Shield" not in done.stdout and "[gymnasium] extra" in done.stderr
