import numpy as np
import polars as pl
import pytest
from small_problems import autoregression, command

from npe2storm.api.init import init
from npe2storm.api.run import run
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions

RNG = np.random.default_rng(0)


def drafted(tmp_path, columns, **csv):
    pl.DataFrame(columns).write_csv(tmp_path / "data.csv", **csv)
    return load_problem(init(tmp_path / "data.csv", tmp_path / "work" / "p.toml"))


def test_a_log_gets_its_time_episodes_inputs_and_short_names(tmp_path):
    level, valve = autoregression(0.5, RNG.normal(size=400)), np.repeat([0.0, 2.5, 0.0, 5.0], 100)
    columns = {"": range(400), "Run": np.repeat([7, 8], 200), "Zeit (s)": np.tile(np.arange(200) / 2, 2)}
    columns |= {'Level "A" (m)': level, "Opening [%]": valve, "Limit": 3.0, "Site": "north"}
    problem = drafted(tmp_path, columns, separator=";", decimal_comma=True)
    data = load_transitions(problem)
    assert problem.names == ("Level_A",) and data.actions.inputs.ravel().tolist() == [0, 2.5, 5]
    assert (len(data), data.started_outside, data.step_time, data.time_unit) == (398, 0, 0.5, "s")


def test_a_column_of_few_held_values_is_an_input_unless_it_is_alone(tmp_path):
    setting = np.repeat(RNG.integers(3, size=100), 4)
    both = drafted(tmp_path, {"level": autoregression(0.5, RNG.normal(setting)), "setting": setting})
    assert (both.names[:1], both.actions.input_names) == (("level",), ("setting",))
    assert "CHOOSE" in both.path.read_text()
    both.path.unlink()
    assert drafted(tmp_path, {"setting": setting}).names[0] == "setting"


def test_paired_rows_keep_every_variable_and_the_actions(tmp_path):
    x = RNG.uniform(-1e-6, 1e-6, (100, 2))
    columns = {"a": x[:, 0], "b": x[:, 1], "action": ["on", "off"] * 50, "a_next": x[:, 1], "b_next": x[:, 0]}
    data = load_transitions(drafted(tmp_path, columns))
    assert data.actions.names == ("off", "on") and np.array_equal(data.x, x)


def test_a_log_that_is_not_markov_keeps_the_cause_and_gets_a_fading_mean(tmp_path):
    wind = 8 + autoregression(0.95, RNG.normal(0, 0.5, 3000)) + RNG.normal(0, 1.5, 3000)
    columns = {
        "power": wind.clip(3, 12) ** 3 + RNG.normal(size=3000),
        "wind": wind,
        "month": np.arange(3000) // 720,
    }
    problem = drafted(tmp_path, columns | {"sky": RNG.choice(["clear", "Clear", "rain"], 3000)})
    text = problem.path.read_text()
    assert problem.names == ("wind", "wind_mean") and problem.actions is None
    assert "CHOOSE" in text and "# power = {" in text and '# sky = { values = ["clear", "rain"] }' in text


def test_counts_and_modes_list_their_values(tmp_path):
    queue, mode = RNG.choice([0, 1, 2, 4], (2, 200)), RNG.choice(["up", "down"], (2, 200))
    problem = drafted(tmp_path, {"n": queue[0], "m": mode[0], "n_next": queue[1], "m_next": mode[1]})
    assert [entry.values for entry in problem.keys.state.values()] == [(0, 1, 2, 3, 4), ("down", "up")]


def test_an_example_is_copied_and_never_overwritten(tmp_path):
    path = init("tank", tmp_path / "mine")
    assert len(load_transitions(load_problem(path))) > 2000
    path.write_text("edited")
    with pytest.raises(InputError, match="exists already"):
        init("tank", tmp_path / "mine")
    assert path.read_text() == "edited"


def test_trials_within_runs_are_the_episodes(tmp_path):
    rows = np.arange(120)
    columns = {"run": rows // 60, "trial": rows // 20 % 3, "x": np.random.default_rng(0).normal(size=120)}
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    data = load_transitions(init(tmp_path / "log.csv", tmp_path / "log.toml"))
    assert len(data) == 6 * 19 and len(data.actions) == 1


def plant(tmp_path, n=3000):
    """The load heats the oil. The other columns drift as slowly, and do nothing."""
    rng = np.random.default_rng(0)
    load, price, wind = (autoregression(keep, rng.normal(size=n)) for keep in (0.9, 0.999, 0.9))
    oil = 40 + autoregression(0.8, 0.3 * np.roll(load, 1) + rng.normal(0, 0.5, n))
    time = np.datetime64("2024-01-01T00", "ms") + 30 * np.arange(n).astype("timedelta64[m]")
    columns = {"date": time, "price": price, "load": load, "wind": wind, "Oil (°C)": oil, "F": 1.8 * oil + 32}
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv", oil


def test_a_question_is_drafted_with_the_column_that_helps_and_runs(tmp_path, capsys):
    log, oil = plant(tmp_path)
    question = ["--target", "oil", "--below", 45, "--within", "3h"]
    assert command(capsys, "init", log, *question, "-o", tmp_path / "p.toml")[0] == 0
    problem = load_problem(tmp_path / "p.toml")
    assert problem.names == ("Oil", "load") and "cuts the held-out error" in problem.path.read_text()
    assert [entry.text for entry in problem.properties.values()] == ['P=? [ G<=6 "safe" ]']
    result = run(problem, engine="native")
    lower, upper = result.answers["stay_safe"].at(result.data.x[:-6])
    stayed = np.lib.stride_tricks.sliding_window_view(oil[:-1], 7).max(1) < 45
    assert lower.mean() < stayed.mean() < upper.mean() < lower.mean() + 0.3


@pytest.mark.parametrize(
    ("within", "steps"), [("1 day", 48), ("100min", 3), (7, 7), ("1w", 336), ("1.5h", 3)]
)
def test_the_time_of_a_question_is_counted_in_whole_steps(tmp_path, within, steps):
    path = init(plant(tmp_path, 400)[0], tmp_path / "p.toml", target="wind", above=-2, below=2, within=within)
    assert f'G<={steps} "safe"' in path.read_text() and '"wind > -2 & wind < 2"' in path.read_text()
    assert load_problem(path).names == ("wind",)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"target": "lode"}, "did you mean 'load'"),
        ({"target": "date"}, "needs numbers"),
        ({"below": 3}, "--target"),
        ({"target": "load", "above": 3, "below": 1}, "exchange"),
        ({"target": "load", "within": "10min"}, "shorter than a step"),
        ({"target": "load", "within": "soon"}, "24h"),
    ],
)
def test_a_question_that_makes_no_sense_writes_nothing(tmp_path, question, message):
    with pytest.raises(InputError, match=message):
        init(plant(tmp_path, 100)[0], tmp_path / "p.toml", **question)
    assert not (tmp_path / "p.toml").exists()


def test_a_draft_guesses_where_a_run_would_ask(tmp_path):
    problem = drafted(
        tmp_path, {"date": [f"{day:02}.01.24" for day in range(1, 13)], "x": RNG.normal(size=12)}
    )
    assert problem.keys.data.time_format == "%d.%m.%y" and "CHOOSE" in problem.path.read_text()
