"""Gymnasium environments, against episodes played by hand and against exact values."""

import numpy as np
import pytest

from npe2storm import InputError, export, init, load_model, load_policy, load_problem, make_problem, run
from npe2storm.solvers.forward.playing import Endings
from npe2storm.solvers.forward.policy import LearnedPolicy

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces


class Corridor(gymnasium.Env):
    """It moves as told with chance 0.7. Episodes terminate at both ends."""

    observation_space, action_space, steps = spaces.Discrete(5, start=10), spaces.Discrete(2), 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 12
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action) and 10 < self.place < 14
        Corridor.steps += 1
        self.place += (2 * action - 1) * (1 if self.np_random.random() < 0.7 else -1)
        return self.place, 0.0, self.place in (10, 14), False, {}


WINS = 0.7**2 / (0.7**2 + 0.3**2)  # going right


def right(x):
    return np.ones(len(x), int)


def corridor(formula, controller=right, environment=Corridor, samples=10_000, **tables):
    keys = {
        "state": {"place": {"values": [10, 11, 12, 13, 14]}},
        "data": {"environment": environment, "samples": samples},
        "regions": {"goal": "place == 14"},
        "properties": {"p": formula},
        "estimator": {"confidence": 0.999},
    }
    return make_problem(keys | ({"controller": {"function": controller}} if controller else {}) | tables)


def start_of(*arguments, **tables):
    return run(corridor(*arguments, **tables), engine="native").answers["p"].start


def holds(start, truth, widest=0.1):
    assert start.lower <= truth <= start.upper < start.lower + widest, (start, truth)


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ('P=? [ F "goal" ]', WINS),
        ('P=? [ G<=3 !"terminated" ]', 0.42),
        ('P=? [ F[9,9] "goal" ]', WINS * (1 - 0.42**4)),
        ('P=? [ F ("terminated" & (X !"goal")) ]', 1 - WINS),
    ],
)
def test_a_terminated_episode_stays_where_it_is(formula, truth):
    Corridor.steps = 0
    result = run(corridor(formula), engine="native")
    holds(start := result.answers["p"].start, truth)
    assert (
        start.guarantee.kind == "certified" and Corridor.steps == result.settings["simulator_calls"] <= 10_000
    )
    assert result.model and "contradict" not in str(result)


@pytest.mark.parametrize("route", ["auto", "lattice"])
def test_a_terminated_episode_earns_nothing(route):
    start = start_of("R=? [ C<=4 ]", rewards={"time": 1}, estimator={"route": route, "confidence": 0.999})
    holds(start, 2 + 2 * 0.42, 0.4)


def test_a_truncated_episode_counts_both_ways():
    def limited():
        return gymnasium.wrappers.TimeLimit(Corridor(), 2)

    start = start_of('P=? [ F<=9 "goal" ]', environment=limited)
    assert 0.45 < start.lower < 0.49 and 0.91 < start.upper < 0.94


def test_one_object_that_is_always_returned_plays_one_episode_at_a_time():
    only = Corridor()
    holds(start_of('P=? [ F<=30 "goal" ]', environment=lambda: only, samples=3000), WINS, 0.15)


def test_a_table_is_solved_by_playing_and_the_policy_is_proved(tmp_path):
    problem = corridor('Pmax=? [ F<=30 "goal" ]', None, samples=20_000)
    result = run(problem, tmp_path / "out", engine="native")
    holds(start := result.answers["p"].start, WINS, 0.15)
    assert start.lower_guarantee.kind == "certified" and load_policy(tmp_path / "out")([12]) == 1
    assert "terminated" not in str(result).split("\n")[0]
    export(problem, tmp_path / "corridor.drn")
    assert load_model(tmp_path / "corridor.drn").labels["terminated"][[0, 2, 4]].tolist() == [
        True,
        False,
        True,
    ]


def test_exploring_reaches_what_random_play_does_not():
    keys = {
        "state": {"square": {"values": list(range(64))}},
        "data": {"environment": "FrozenLake8x8-v1", "options": {"is_slippery": False}, "samples": 20_000},
        "regions": {"goal": "square == 63"},
        "properties": {"p": 'Pmax=? [ F<=16 "goal" ]'},
    }
    assert run(make_problem(keys), engine="native").answers["p"].start.lower > 0.98


class Drifting(gymnasium.Env):
    """Its observation rests on a bound that single precision does not have."""

    observation_space = spaces.Box(-1.2, 1.2, (1, 1))
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, is_box=False):
        self.action_space = spaces.Box(0, np.array([1, 2], np.float32)) if is_box else self.action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.1, 0.1)
        return np.full((1, 1), self.x, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x = max(self.x + 0.2 * (action[0] - action[1]) + self.np_random.normal(0, 0.1), -1.2)
        return np.full((1, 1), self.x, np.float32), 0.0, self.x > 0.5, False, {}


def drifting(formula, is_box=False, samples=5000, **tables):
    data = {"environment": Drifting, "options": {"is_box": is_box}, "samples": samples}
    keys = {"state": {"x": {"range": [-1.2, 1.2]}}, "data": data, "properties": {"p": formula}}
    return make_problem(keys | tables)


@pytest.mark.parametrize("is_box", [False, True])
def test_predict_gets_observations_as_the_environment_gives_them(is_box):
    class Agent:
        def predict(self, observations, deterministic):
            assert observations.shape[1:] == (1, 1) and observations.dtype == np.float32
            return np.tile([0, 2], (len(observations), 1)), None

    problem = drifting('P=? [ G<=10 !"outside" ]', is_box, controller={"function": Agent()})
    assert run(problem, engine="native").answers["p"].start.lower > 0.99


@pytest.mark.parametrize("is_affine", [True, False])
def test_a_policy_is_learned_for_continuous_states(is_affine, tmp_path, monkeypatch):
    if not is_affine:
        monkeypatch.setattr(
            "npe2storm.solvers.forward.racing.raced", lambda *_: LearnedPolicy.always(0, 6, 1)
        )
    start = run(drifting('Pmax=? [ F<=4 "terminated" ]'), tmp_path).answers["p"].start
    assert start.lower > 0.85 and start.upper == 1 and start.guarantee.kind == "certified"
    assert load_policy(tmp_path).action([0]) == "1,0"


def test_the_drafted_problem_finds_a_policy_that_balances_the_pole(tmp_path):
    problem = load_problem(init("CartPole-v1", tmp_path / "cart.toml")).changed(data={"samples": 80_000})
    policy = load_policy(result := run(problem))
    environment = gymnasium.make("CartPole-v1")
    observation, control = environment.reset(seed=1)[0], policy.begin()
    for _ in range(500):
        observation, _, terminated, *_ = environment.step(int(control(observation)[0]))
        assert not terminated
    assert result.answers["lasts"].start.lower > 0.9


def test_workers_give_the_same_episodes(tmp_path):
    (tmp_path / "agent.py").write_text(
        "def act(x):\n    return (x[:, 2] + 0.3 * x[:, 3] > 0.04).astype(int)\n"
    )
    path = init("CartPole-v1", tmp_path / "cart.toml")
    text = path.read_text().replace("# [c", "[c").replace("# function", "function").replace("Pmax", "P")
    path.write_text(text.replace("200000", "30000").replace("500", "200"))
    alone, shared = (run(load_problem(path), workers=count).answers["lasts"].start for count in (1, 2))
    assert (alone.lower, alone.upper) == (shared.lower, shared.upper) and 0.3 < alone.lower < alone.upper < 1
    assert max(abs(alone.counterexamples[0][-1, [0, 2]]) / [2.4, 0.2094]) > 1


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"environment": "Blackjack-v1"}, "observation space is a Tuple"),
        ({"environment": "CartPole-v1"}, "list 4 variables"),
        ({"environment": "CartPoel-v1"}, "CartPole"),
        ({"environment": dict}, "gave a dict"),
        ({"initial": {"place": 12}}, "remove initial"),
        ({"actions": {"left": 0, "far": 2}}, r"no action \[2"),
        ({"regions": {"terminated": "place > 13"}}, "built in"),
        ({"controller": lambda x: 2 * right(x)}, "no action's inputs"),
        ({"state": {"place": {"values": [10, 12, 14]}}}, "list it among its values"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(tables, message):
    with pytest.raises(InputError, match=message):
        start_of('P=? [ X "terminated" ]', **tables)


def test_episodes_may_terminate_in_the_midst_of_the_states():
    """As in a pond, which a policy must learn to go round. Most end on leaving a box."""
    rng = np.random.default_rng(0)
    seen, asked = rng.uniform(-1, 1, (2, 2000, 2)) * [1, 100]
    for ends in (lambda x: np.hypot(x[:, 0], x[:, 1] / 100) < 0.4, lambda x: x[:, 0] > 0.7):
        found = Endings(seen[ends(seen)], seen[~ends(seen)]).contains(asked)
        assert np.mean(found != ends(asked)) < 0.02 < found.mean() / 5
