import numpy as np
import pytest
from small_problems import autoregression

from npe2storm.data.transitions import Actions, Transitions
from npe2storm.laws.markov_test import diagnose

N = 3000


def faults(*columns):
    """Of a log, with the residuals of a least-squares line."""
    log = np.column_stack(columns)
    x, y, none = log[:-1], log[1:], np.zeros(len(log) - 1, int)
    design = np.c_[x, np.ones(len(x))]
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return diagnose(Transitions(x, y, Actions.named(), none, stretch=none), residuals, ["level", "other"])


def hidden_slow(rng):
    return (autoregression(0.7, autoregression(0.99, rng.normal(0, 0.1, N)) + rng.normal(size=N)),)


def second_order(rng, first, second):
    return autoregression(first, autoregression(second, rng.normal(size=N)))


def plain(rng):
    return (autoregression(0.9, rng.normal(size=N)),)


def state_dependent_noise(rng):
    x = np.zeros(N)
    for t, shock in enumerate(rng.exponential(size=N - 1) - 1):
        x[t + 1] = 0.8 * x[t] + (0.2 + 0.5 * min(abs(x[t]), 3)) * shock
    return (x,)


def with_lagged_copy(rng):
    x = second_order(rng, 0.8, 0.7)
    return x[1:], x[:-1]


def with_noise_free_coordinate(rng):
    speed = autoregression(0.8, rng.normal(size=N))
    return speed[1:], autoregression(0.9, np.tanh(speed))[:-1]


def test_a_hidden_slow_variable_is_flagged_and_a_markov_log_is_not():
    flagged = {
        log: sum(bool(faults(*log(np.random.default_rng(seed)))) for seed in range(20))
        for log in (hidden_slow, plain)
    }
    assert flagged[hidden_slow] >= 19 and flagged[plain] <= 1


@pytest.mark.parametrize("log", [state_dependent_noise, with_lagged_copy, with_noise_free_coordinate])
def test_what_only_looks_like_memory_passes(log):
    assert not any(faults(*log(np.random.default_rng(seed))) for seed in range(5))


def test_a_little_memory_passes():
    assert not faults(second_order(np.random.default_rng(0), 0.9, 0.2))


def test_each_fault_names_its_variable_and_mend():
    rng = np.random.default_rng(0)
    time = np.arange(N) / N
    for column, words in (
        (second_order(rng, 0.8, 0.7), "lag = 1"),
        (hidden_slow(rng)[0], "slow variable"),
        (autoregression(0.6, rng.normal(2 * time)), "not the same over time"),
        (autoregression(0.6, rng.normal(0, 1 + (time > 0.6))), "size of the noise"),
    ):
        (sentence,) = faults(column)
        assert words in sentence and "level" in sentence
