from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from npe2storm.errors import InputError
from npe2storm.problem import load_transitions, make_problem

X = {"x": {"range": [-5000, 5000], "cells": 2}}
ROWS = np.arange(30.0)


def read(state=X, tables=None, **data):
    return load_transitions(make_problem({"state": state, "data": data} | (tables or {})))


def pairs(data):
    return sorted(zip(data.x[:, 0].tolist(), data.y[:, 0].tolist()))


def steps(*starts, length=1):
    return [(start, start + length) for span in starts for start in span]


def test_jitter_keeps_a_pair_and_a_gap_breaks_it():
    kept = np.delete(ROWS, [10, 11])
    data = read(table={"x": kept, "t (s)": 2 * kept + 0.2 * np.sin(kept)}, time="t (s)")
    assert pairs(data) == steps(range(9), range(12, 29))
    assert len(set(data.stretch)) == 2 and (data.step_time, data.time_unit) == (pytest.approx(2, 0.01), "s")


@pytest.mark.parametrize(
    "order", [ROWS, ROWS[::-1], ROWS.reshape(2, -1).T.ravel()], ids=["plain", "newest first", "interleaved"]
)
def test_episodes_are_never_joined(order):
    data = read(table={"x": order, "Time": order % 15, "episode": order // 15})
    assert pairs(data) == steps(range(14), range(15, 29))
    assert data.notes == (
        "The column 'Time' was taken as the time.",
        "The column 'episode' was taken as the episode.",
    )


def test_shuffled_rows_are_refused():
    shuffled = np.random.default_rng(0).permutation(ROWS)
    with pytest.raises(InputError, match="Sort the rows"):
        read(table={"x": shuffled, "t": shuffled}, time="t")


def test_an_empty_cell_is_counted_and_not_bridged():
    data = read(table={"x": np.where(ROWS == 7, np.nan, ROWS)})
    assert pairs(data) == steps(range(6), range(8, 29)) and data.skipped_rows == 1


@pytest.mark.parametrize("role", ["time", "episode"])
@pytest.mark.parametrize("empty", ["NA", "-", np.nan])
def test_an_empty_time_or_episode_is_counted_and_not_bridged(role, empty):
    cells = [empty if row in (7, 8) else row * (role == "time") for row in ROWS]
    data = read(table={"x": ROWS, role: cells})
    assert pairs(data) == steps(range(6), range(9, 29)) and data.skipped_rows == 2


@pytest.mark.parametrize(("role", "coarse", "fine"), [("time", "Date", "Time"), ("episode", "run", "trial")])
def test_two_candidates_for_a_role_need_a_choice(role, coarse, fine):
    table = {"x": ROWS, coarse: ROWS // 20, fine: ROWS // 10 + ROWS * (role == "time")}
    with pytest.raises(InputError, match=f"'{coarse}' and '{fine}' could each be the {role}"):
        read(table=table)
    assert pairs(read(table=table, **{role: fine})) == steps(range(9), range(10, 19), range(20, 29))
    assert pairs(read(table=table, **{role: ""})) == steps(range(29))


def test_a_time_column_is_not_ignored_because_another_table_lacks_it():
    with pytest.raises(InputError, match="no column 'time'"):
        read(table=[{"x": ROWS}, {"x": ROWS, "time": ROWS}])


def test_a_stopwatch_runs_past_24_hours():
    kept = np.delete(ROWS, 10)
    data = read(table={"x": kept, "time": [f"{3 * row // 2:.0f}:{row % 2 * 30:02.0f}:00.5" for row in kept]})
    assert pairs(data) == steps(range(9), range(11, 29)) and (data.step_time, data.time_unit) == (90, "min")


@pytest.mark.filterwarnings("error")
def test_a_time_format_may_spell_fractions_as_python_does():
    form = "%d/%m/%Y %H:%M:%S.%f"
    times = [(datetime(2024, 2, 1) + timedelta(seconds=row / 4)).strftime(form)[:-3] for row in ROWS]
    data = read(table={"x": ROWS, "time": times}, time="time", time_format=form)
    assert pairs(data) == steps(range(29)) and data.step_time == 0.25


def test_a_lagged_copy_may_name_an_input():
    state = X | {"before": X["x"] | {"column": "u", "lag": 1}}
    inputs = {"inputs": {"u": {"column": "Pump", "values": [0, 1]}}}
    data = read(state, inputs, table={"x": ROWS, "Pump": -ROWS})
    assert np.array_equal(data.x, np.c_[ROWS[1:-1], -ROWS[:-2]]) and np.array_equal(data.y[:, 1:], data.u)


def test_every_and_lag_count_whole_steps():
    state = X | {"before": X["x"] | {"column": "x", "lag": 2}}
    data = read(state, table={"x": np.arange(60.0), "t": np.arange(60)}, every=3, time="t")
    assert data.x.tolist() == [[t, t - 6] for t in range(6, 57, 3)]
    assert np.array_equal(data.y, data.x + 3) and data.step_time == 3


def test_the_rows_that_a_step_passes_over_are_kept():
    state = {"x": {"range": [9, 99], "cells": 2}, "before": {"range": [0, 40], "cells": 2, "edge": "clip"}}
    state["before"] |= {"column": "x", "lag": 1}
    rows = np.where(np.arange(60) == 58, np.nan, np.arange(60.0))
    data = read(state, table=[{"x": np.r_[rows, 60]}, {"x": rows[:2]}], every=3)
    expected = np.array([[[t + j, min(t + j - 3, 40)] for j in (1, 2)] for t in range(9, 60, 3)], float)
    expected[-1, 0, 0] = np.nan
    assert np.array_equal(data.between, expected, equal_nan=True)
    assert read(table={"x": ROWS}).between is None


def test_a_step_within_which_the_action_changes_is_left_out():
    data = read(table={"x": ROWS, "action": np.where(ROWS < 5, "a", "b")}, every=2)
    assert (
        pairs(data) == steps([0, 2], range(6, 28, 2), length=2) and "within 1 of the steps" in data.notes[0]
    )
    assert data.action.tolist() == [0, 0] + [1] * 11


def test_continuous_inputs_are_kept_and_matched_to_levels():
    inputs = {"u": {"values": [4, 0]}, "v": {"range": [0, 1], "levels": 2, "column": "V (%)"}}
    data = read(tables={"inputs": inputs}, table={"x": ROWS, "u": ROWS % 5, "V (%)": ROWS // 4 % 2})
    assert data.u[:, 0].tolist() == (ROWS % 5)[:-1].tolist()
    assert data.action[:6].tolist() == [2, -1, -1, -1, 1, 3]


def test_edges_fold_and_starts_beyond_the_range_are_counted():
    state = {"x": {"range": [0, 20], "cells": 2}, "angle": {"range": [0, 6], "cells": 2, "edge": "wrap"}}
    data = read(state, table={"x": ROWS, "angle": ROWS + 0.5})
    assert (len(data), data.started_outside, data.y[-1, 0]) == (21, 8, 21)
    assert np.allclose(data.y[:, 1], (data.y[:, 0] + 0.5) % 6)


def test_next_columns_are_a_log_only_if_they_chain():
    assert read(x=ROWS, x_next=ROWS + 0.5).stretch is None
    assert len(set(read(x=ROWS, x_next=ROWS + 1).stretch)) == 1


def test_several_files_are_not_joined_and_none_counts_twice(tmp_path):
    for name, rows in (("a", ROWS[:15]), ("b", ROWS[15:])):
        pl.DataFrame({"x": rows}).write_csv(tmp_path / f"{name}.csv")
    assert pairs(read(file=[tmp_path / "a.csv", tmp_path / "*.csv"])) == steps(range(14), range(15, 29))


@pytest.mark.parametrize("suffix", ["tsv", "parquet", "npz", "mat", "txt"])
def test_every_format_gives_the_same(tmp_path, suffix):
    x, path = np.c_[ROWS, -(ROWS**2)] / 7, tmp_path / f"data.{suffix}"
    frame = pl.DataFrame(np.c_[x, x + 1, ROWS % 2], ["x1", "x2", "x1_next", "x2_next", "action"])
    arrays = {"x": x, "x_next": x + 1, "action": ROWS % 2, "dt": 0.1}
    {
        "tsv": lambda: frame.write_csv(path, separator="\t"),
        "parquet": lambda: frame.write_parquet(path),
        "npz": lambda: np.savez(path, **arrays),
        "mat": lambda: savemat(path, arrays),
        "txt": lambda: np.savetxt(path, frame.to_numpy(), "%25.17g", header="  ".join(frame.columns)),
    }[suffix]()
    data = read(dict.fromkeys(["x1", "x2"], X["x"]), file=path)
    assert np.array_equal(data.x, x) and np.array_equal(data.y, x + 1)
    assert data.actions.names == ("0", "1") and data.action.tolist() == (ROWS % 2).tolist()


@pytest.mark.parametrize("suffix", ["parquet", "npz", "mat"])
def test_a_damaged_file_is_refused(tmp_path, suffix):
    (path := tmp_path / f"data.{suffix}").write_bytes(b"x\n1\n" * 100)
    with pytest.raises(InputError, match="cannot be read"):
        read(file=path)


CLEAN = "t,x,action\n" + "".join(f"{t},{990.5 + t},{'heat' if t % 3 else 'idle'}\n" for t in range(20))
SAVED = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped digits": CLEAN.replace(",", ";").replace(".", ",").replace(";100", ";1.00"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " ,  "),
    "header case": CLEAN.replace("t,x,action", "T,X,Action"),
    "title": "Export of tank 3, May\n\n" + CLEAN,
    "units": CLEAN.replace("\n", "\n[s],(m),-\n", 1),
    "empty rows": CLEAN.replace("\n5,", "\n\n,,\n5,") + "\n\n",
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "index": "".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "totals": CLEAN + "Total,20000,\n",
    "bare units": CLEAN.replace("\n", "\ns,m3/h,\n", 1),
    "two rows of units": CLEAN.replace("\n", "\nTS,metres,name\n,Avg,Smp\n", 1),
    "comments": "# by 2 loggers\n" + CLEAN.replace("\n5,", '\n# 5, a "pause\n%again\n5,') + "#end 12:00",
    "header repeated": CLEAN.replace("\n5,", "\n\ufefft,x,action\n5,"),
    "R's row names": "".join(f'"{i}",' * (i > 0) + line for i, line in enumerate(CLEAN.splitlines(True))),
    "R's bare row names": "".join(
        f"{i} " * (i > 0) + line for i, line in enumerate(CLEAN.replace(",", " ").splitlines(True))
    ),
    "per cent": CLEAN.replace(".5,", ".5%,"),
    "a unit in each cell": CLEAN.replace(".5,", ".5 °C,"),
    "CR": CLEAN.replace("\n", "\r"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


def read_text(tmp_path, text, **data):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return read(file=tmp_path / "log.csv", **data)


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, form):
    data = read_text(tmp_path, SAVED[form], time="t")
    assert pairs(data) == steps(990.5 + np.arange(19)) and data.skipped_rows == 0
    assert data.actions.names == ("heat", "idle") and data.action.tolist() == [t % 3 == 0 for t in range(19)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("\n3,993.5", "\n\n3,99x"), "line 8, column 'x': '99x' is not a number"),
        (CLEAN.replace("993.5", "inf"), "line 5, column 'x' is infinite"),
        (CLEAN.replace("993.5", "-1e300"), "line 5, column 'x' is infinite or beyond"),
        (CLEAN.replace("993.5", "993,5"), "line 5 has more cells than the header"),
        (CLEAN.replace("t,x", "t,xx"), "no column 'x' .* did you mean 'xx'"),
        (CLEAN.replace("t,x", "x,x"), "2 columns named 'x'"),
        (CLEAN.replace("t,x", "next_x,x"), "next state in 'next_x'.* next = \"next_{}\""),
        (CLEAN.replace("idle", "Heat"), "the actions 'Heat' and 'heat'"),
        ("t;x\n" + "".join(f"{t};1,{100 + t}\n" for t in range(20)), "line 2, .* decimal comma or grouped"),
        (CLEAN.replace("993.5", "50%"), "line 5, column 'x': '50%' is not a number"),
        (CLEAN.replace(".5,", ",5,"), "line 2 has more cells than the header"),
        (CLEAN[:40], "too few samples"),
        ("", "no header"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match="log.csv.*" + message):
        read_text(tmp_path, text)


def test_an_undeclared_action_is_refused():
    with pytest.raises(InputError, match="row 2: the action 'of' .* did you mean 'off'"):
        read(tables={"actions": {"on": 1, "off": 0}}, table={"x": ROWS, "action": ["ON", "of"] * 15})


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y %H:%M:%S.%f",
        "%a, %B %d, %Y %H:%M",
    ],
)
def test_spellings_of_a_time(form):
    kept = np.delete(ROWS, 10)
    times = [(datetime(2024, 2, 1) + timedelta(hours=6 * row)).strftime(form) for row in kept]
    data = read(table={"x": kept, "when": times}, time="when")
    assert pairs(data) == steps(range(9), range(11, 29)) and (data.step_time, data.time_unit) == (6, "h")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%b %Y", "%Y%m%d", None])
def test_months_of_uneven_length_are_one_step(form):
    months = [date(2000 + row // 12, row % 12 + 1, 1) for row in range(30)]
    column = [month.strftime(form) for month in months] if form else months
    data = read(table=pl.DataFrame({"x": ROWS, "month": column}), time="month")
    assert pairs(data) == steps(range(29)) and (data.step_time, data.time_unit) == (1, "months")


def test_an_ambiguous_date_needs_its_format():
    table = {"x": ROWS[:12], "day": [f"01/{i + 1:02}/2024" for i in range(12)]}
    with pytest.raises(InputError, match="row 2, .* two ways.*time_format"):
        read(table=table, time="day")
    assert read(table=table, time="day", time_format="%m/%d/%Y").time_unit == "days"


SCRAPS = [
    '"',
    ",",
    ";",
    "\n",
    "\r",
    " ",
    "\t",
    "x",
    "-",
    "e9",
    "\0",
    "#",
    "nan",
    "1/2/3",
    "é",
    "\ufeff",
    ":",
    "_next",
]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 20), st.sampled_from(SCRAPS)), max_size=4)
)
def test_a_mangled_file_is_read_or_refused_cleanly(tmp_path_factory, edits):
    text = CLEAN
    for position, length, scrap in edits:
        text = text[:position] + scrap + text[position + length :]
    with suppress(InputError):
        data = read_text(tmp_path_factory.getbasetemp(), text, time="t")
        assert np.isfinite(data.x).all() and np.isfinite(data.y).all() and (data.action >= 0).all()
