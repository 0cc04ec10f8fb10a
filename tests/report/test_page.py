import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from browsing import PHONE, Reader, is_rounded_outwards, launched, opened
from small_problems import walk_problem

from npe2storm import run
from npe2storm.report import explorer
from npe2storm.report.folder import write_results
from npe2storm.report.page import report_html
from npe2storm.report.rounding import interval
from npe2storm.report.summary import exit_status
from npe2storm.results.claim import Basis, Claim

HOSTILE = '</script><img src=x onerror=alert(1)><b>&amp;${x}%{y}"'
MODES = ["<i>dry</i>", "wet"]


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    """Three variables of three kinds, with no data for large y in the second mode."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.random((6000, 2)), rng.integers(2, size=6000)]
    x = x[(x[:, 1] < 0.6) | (x[:, 2] == 0)]
    push = rng.choice([-0.1, 0.3], len(x))
    y = x + np.c_[push, 0 * x[:, 1:]] + rng.normal(0, [0.08, 0.05, 0], x.shape)
    problem = walk_problem(
        state={
            "x": {"range": [0, 1], "cells": 5},
            "y": {"range": [0, 1], "cells": 4, "edge": "wrap"},
            "mode": {"values": MODES},
        },
        regions={"goal": [{"x": [0.4, 0.6]}]},
        actions={HOSTILE: -0.1, "right": 0.3},
        data={"x": x, "x_next": y, "action": np.where(push < 0, HOSTILE, "right")},
        properties={"reach": 'Pmax=? [ !"outside" U<=3 "goal" ]', HOSTILE: 'Pmax>=0.5 [ F[3,3] "goal" ]'},
        model={"landing": False},
    )
    folder = tmp_path_factory.mktemp("room")
    result = run(problem, engine="native")
    # This walk's best action is the same at every step, which would hide a step that is read wrongly.
    policy = result.answers[HOSTILE].policy
    policy[policy >= 0] = rng.integers(2, size=np.sum(policy >= 0))
    write_results(result, folder)
    return result, folder


@pytest.fixture(scope="module")
def room_page(browser, room):
    with opened(browser, room[1] / "report.html") as page:
        yield page


@pytest.fixture
def reader(room_page):
    """The page is loaded once, so each test first undoes the last one's choices."""
    reader = Reader(room_page)
    reader.choose(property="reach", across="x", up="y", behind="as in the state above")
    return reader


def state_in(row):
    return (row["x_lo"] + row["x_hi"]) / 2, (row["y_lo"] + row["y_hi"]) / 2, row["mode_lo"]


# Types each state, and at each step reads what is shown. One call a state would take far longer.
READ_ALL = """([states, control, steps]) => states.map((state) => {
    const set = (id, value) => {
        const field = document.getElementById(id);
        field.value = value;
        field.dispatchEvent(new Event("input"));
    };
    state.forEach((value, index) => set(`state-${index}`, value));
    return steps.map((step) => {
        set(control, step);
        const facts = [...document.querySelectorAll("#readout dd")];
        return Object.fromEntries(facts.map((fact) => [fact.id.replace("shown-", ""), fact.textContent]));
    });
})"""


@pytest.mark.parametrize("name", ["reach", HOSTILE], ids=["query", "threshold"])
def test_every_cell_and_step_shows_what_the_tables_hold(reader, room, name):
    result, folder = room
    bounds, policy = (
        pl.read_csv(folder / f"{table}.csv").filter(property=name) for table in ("bounds", "policy")
    )
    reader.choose(property=name)
    states = [[*state_in(row)[:2], MODES.index(row["mode_lo"])] for row in bounds.iter_rows(named=True)]
    counts = np.bincount(result.space.grid.cell_of(result.data.x), minlength=40)
    shown = reader.page.evaluate(READ_ALL, [states, "step", [0, 1, 2]])
    assert len(shown) == 40 and len(policy) == 120 and policy["action"].n_unique() == 3
    for row, (facts, *_) in zip(bounds.iter_rows(named=True), shown):
        assert facts["bounds"] == interval(row["lower"], row["upper"])
        assert is_rounded_outwards(facts["bounds"], row["lower"], row["upper"])
        assert is_rounded_outwards(facts["model"], row["imdp_lower"], row["imdp_upper"])
        assert facts.get("verdict") == row["verdict"] and facts["guarantee"] == "approximate, 95% confidence"
        assert facts["data"].startswith(f"{counts[row['state']]} sample")
        if facts["estimate"] != "none":
            assert float(facts["estimate"].split(",")[0]) == pytest.approx(row["estimate"], abs=5e-4)
    for step, state, action in policy.select("step", "state", "action").iter_rows():
        assert shown[state][step]["action"].split("; already")[0] == (action or "none has enough data")


def test_a_typed_state_is_placed_as_the_result_places_it(reader, room):
    answer = room[0].answers["reach"]
    for state in [
        (0.2, 0.25, "wet"),
        (0.6, 0.1, "wet"),
        (0.4, 0.1, "wet"),
        (1, 1, MODES[0]),
        (0.7, -0.9, "wet"),
    ]:
        (lower,), (upper,) = answer.at(np.array([state], object))
        assert reader.type(*state)["bounds"] == interval(lower, upper)
    assert reader.type(1.01)["bounds"].startswith("nothing is claimed")
    reader.type(0.6)
    assert 'on the edge of "goal"' in reader.page.text_content("#caveat")


def test_the_maps_follow_the_axes_the_slice_and_the_step(reader, room):
    answer, names = room[0].answers[HOSTILE], room[0].data.actions.names
    reader.choose(property=HOSTILE, across="mode", up="x", layer_0="upper bound", layer_1="action")
    reader.type(0.1, 0.9, MODES[0])
    expected = np.where(answer.known, answer.upper, np.nan)[:, 3, :]
    assert np.isnan(expected).any()
    assert np.array(reader.painted(0), float) == pytest.approx(expected, abs=1e-3, nan_ok=True)
    for step in range(3):
        reader.page.fill("#step", str(step))
        painted = [
            [rank if rank is None else reader.key(1)[rank] for rank in row] for row in reader.painted(1)
        ]
        assert painted == [[None if i < 0 else names[i] for i in row] for row in answer.policy[step, :, 3]]
    reader.choose(across="x", layer_0="lower bound")  # which swaps the two
    reader.choose(behind="where the lower bound is greatest")
    assert np.array(reader.painted(0), float) == pytest.approx(answer.lower.max(1).T, abs=1e-3)


def test_the_pointer_and_the_keys_choose_a_cell(reader):
    page = reader.page
    reader.type(0.1, 0.1, "wet")
    page.mouse.move(*reader.pixel(0, 0.7, 0.4))
    page.wait_for_selector("#shown-cell:has-text('x 0.6 to 0.8, y 0.25 to 0.5, mode wet')")
    page.mouse.click(*reader.pixel(0, 0.7, 0.4))
    page.mouse.move(0, 0)
    assert page.input_value("#state-0") == "0.7"
    reader.plot(1).press("ArrowRight")
    reader.plot(1).press("ArrowDown")
    assert reader.shown()["cell"] == "x 0.8 to 1, y 0 to 0.25, mode wet"


def chosen(page):
    return [page.input_value(f"#state-{index}") for index in (0, 1)]


def test_after_a_click_the_arrow_keys_move_the_point(reader):
    page = reader.page
    reader.type(0.1, 0.1, "wet")
    page.locator("#state-0").focus()
    spot = reader.pixel(0, 0.3, 0.4)
    page.mouse.move(*spot)
    page.wait_for_selector("#probe.pointed")  # Plotly reports a click only where it has seen the pointer
    page.mouse.click(*spot)
    page.wait_for_function("() => document.getElementById('state-0').value === '0.3'")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowDown")
    reader.plot(0)
    page.wait_for_timeout(200)  # the pointer still rests on the map, and must not take the readout back
    assert chosen(page) == ["0.5", "0.13"] and page.text_content("#probed").startswith(
        "Chosen: x 0.5, y 0.13"
    )
    page.mouse.move(0, 0)


def test_a_double_click_zooms_out_and_keeps_the_chosen_point(reader):
    page = reader.page
    reader.type(0.11, 0.12, "wet")
    page.mouse.move(*reader.pixel(0, 0.3, 0.2))
    page.mouse.down()
    page.mouse.move(*reader.pixel(0, 0.9, 0.8), steps=4)
    page.mouse.up()
    is_whole = "document.querySelector('#maps .plot').layout.xaxis.range[0] === 0"
    page.wait_for_function(f"() => !({is_whole})")
    page.wait_for_timeout(400)  # or the drag would count as the first click
    page.mouse.move(*reader.pixel(0, 0.6, 0.3))
    page.wait_for_selector("#probe.pointed")
    page.mouse.dblclick(*reader.pixel(0, 0.6, 0.3), delay=20)
    page.wait_for_function(f"() => {is_whole}")
    page.wait_for_timeout(100)
    assert chosen(page) == ["0.11", "0.12"]
    page.mouse.move(0, 0)


def test_a_state_under_the_pointer_looks_unlike_the_chosen_one_and_moves_no_map(reader):
    page, heights, places = reader.page, set(), set()
    place = "plot => plot.getBoundingClientRect().top + scrollY"
    for state in [(0.6, 0.1, "wet"), (1.5, 0.1), (0.1, 0.9), (0.1, 0.1)]:
        reader.type(*state)
        heights.add(page.locator("#probe").bounding_box()["height"])
        places.add(reader.plot(0).evaluate(place))
    style = "probe => getComputedStyle(probe).borderLeftStyle"
    assert page.locator("#probe").evaluate(style) == "solid" and "Chosen" in page.text_content("#probed")
    page.mouse.move(*reader.pixel(0, 0.7, 0.4))
    page.wait_for_selector("#probed:has-text('Under the pointer: x 0.7')")
    assert page.locator("#probe").evaluate(style) == "dotted"
    assert len(heights) > 1 and places == {reader.plot(0).evaluate(place)}
    page.mouse.move(0, 0)
    page.wait_for_selector("#probed:has-text('Chosen: x 0.1, y 0.1')")


def test_a_hole_in_the_data_shows_whatever_the_slice(reader, room):
    reader.type(0.1, 0.1, MODES[0])
    coverage = reader.page.locator("#coverage .plot[aria-label$='too few data by x and y']")
    lacking = coverage.evaluate("plot => plot.data[0].z")
    assert np.array_equal(lacking, (~room[0].supported).sum((2, 3)).T) and np.any(lacking)


def test_names_stay_text(reader):
    reader.choose(property=HOSTILE, layer_1="action", up="mode")
    assert HOSTILE in reader.key(1) and MODES[0] in reader.plot(0).locator(".ytick").all_text_contents()
    assert reader.page.locator("img[src=x], i").count() == 0


def test_it_fits_a_phone_and_a_tap_chooses(browser, room):
    with opened(browser, room[1] / "report.html", **PHONE) as page:
        reader = Reader(page)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        heights = page.locator(".plot text").evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().height)"
        )
        assert len(heights) > 20 and min(filter(None, heights)) >= 7
        page.touchscreen.tap(*reader.pixel(0, 0.9, 0.1))
        page.wait_for_function("() => document.getElementById('state-0').value === '0.9'")
        for index in (0, 1):
            reader.pixel(index, 0, 0)
            for part in ("#probed", "#shown-bounds", "#shown-action"):
                box = page.locator(part).bounding_box()
                assert 0 < box["y"] < PHONE["viewport"]["height"] - box["height"]


def test_a_notebook_explores_in_a_frame(browser, room, tmp_path):
    result, file = room[0], tmp_path / "notebook.html"
    file.write_text(f'<!DOCTYPE html><meta charset="utf-8">{result._repr_html_()}', encoding="utf-8")
    with opened(browser, file) as page:
        answer = result.answers["reach"]
        shown = Reader(page.frames[1]).type(0.3, 0.3, "wet")
        assert shown["bounds"] == interval(answer.lower[1, 1, 1], answer.upper[1, 1, 1])
        assert page.evaluate("typeof Plotly") == "undefined"


def test_without_scripts_the_answer_shows_and_without_room_a_picture(browser, room, tmp_path, monkeypatch):
    with opened(browser, room[1] / "report.html", java_script_enabled=False) as page:
        assert page.is_visible("text=that runs scripts") and not page.is_visible("#state")
        assert page.is_visible("text=Guarantee")
    monkeypatch.setattr(explorer, "MOST_CELLS", 39)
    (tmp_path / "report.html").write_text(report_html(*room), encoding="utf-8")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.is_visible("img") and page.is_visible("text=too many cells")


@pytest.fixture(scope="module")
def errand(browser, tmp_path_factory):
    """One variable, with a shield, a sequence of goals and a cost."""
    problem = walk_problem(
        regions={"goal": [{"x": [0.8, 1]}], "home": [{"x": [0.2, 0.4]}]},
        actions={"left": -0.1, "wait": 0, "right": 0.1},
        rewards={"effort": "1000 * abs(u1) - 20"},
        policy={"slack": 0.1, "prefer": "effort"},
        initial={"x": 0.55},
        properties={
            "safe": 'Pmax=? [ G<=3 !"outside" ]',
            "tour": 'Pmax=? [ F<=4 ("goal" & (F<=3 "home")) ]',
            "bill": 'R{"effort"}min=? [ C<=3 ]',
        },
        model={"landing": False},
    )
    folder = tmp_path_factory.mktemp("errand")
    result = run(problem, folder, engine="native")
    # Runs from the start do not go with a shield, so one answer is given their bounds here.
    bill = result.answers["bill"]
    start = Claim(
        -60.0, -55.55555, -60.0, problem.initial, *[Basis.half_of("fitted runs", bill.guarantee)] * 2
    )
    result.answers["bill"] = replace(bill, start=start)
    (folder / "report.html").write_text(report_html(result, folder), encoding="utf-8")
    with opened(browser, folder / "report.html") as page:
        yield Reader(page), result, folder


CENTRES = [[0.05 + 0.1 * cell] for cell in range(10)]


def test_a_shield_shows_its_allowed_actions_and_its_rule(errand):
    reader, result, folder = errand
    reader.choose(property="safe")
    shown = reader.page.evaluate(READ_ALL, [CENTRES, "step", [0, 1, 2]])
    policy = pl.read_csv(folder / "policy.csv", infer_schema_length=None).filter(property="safe")
    assert len(policy) == 30 and policy["allowed"].n_unique() > 2
    for step, state, action, allowed in policy.select("step", "state", "action", "allowed").iter_rows():
        facts = shown[state][step]
        assert facts["action"] == action and facts["allowed"].split("; ") == json.loads(allowed)
    least, most = result.answers["safe"].shield.cost
    for row in pl.read_csv(folder / "rule.csv").filter(property="safe").iter_rows(named=True):
        facts, cell = shown[row["state"]][0], row["state"]
        assert facts["rule"] == f"{row['action']} at every step, with {interval(row['lower'], row['upper'])}"
        assert is_rounded_outwards(facts["cost"], least[cell], most[cell], by=0.1)


def test_the_action_follows_the_formulas_progress(errand):
    reader, result, folder = errand
    reader.choose(property="tour")
    offered = reader.page.locator("#progress option").evaluate_all("all => all.map(e => [e.text, e.value])")
    every = result.answers["tour"].progress.names
    names = [every[int(row)] for _, row in offered]
    assert {*names, "met", "failed"} == set(every) and len(names) > 3
    words = {"met": "once the property is met", "failed": "once the property has failed"}
    words |= dict(zip(names, dict(offered)))
    assert offered[0][0] == 'before reaching "goal", with 4 steps left' and len(dict(offered)) == len(names)
    assert not any("F<=" in text for text in words.values())
    shown = reader.page.evaluate(READ_ALL, [CENTRES, "progress", [value for _, value in offered]])
    policy = pl.read_csv(folder / "policy.csv", infer_schema_length=None).filter(
        pl.col("progress").is_in(names), pl.col("state") < 10, property="tour"
    )
    assert len(policy) == 10 * len(names)
    for row in policy.iter_rows(named=True):
        facts = shown[row["state"]][names.index(row["progress"])]
        assert facts["action"].split("; already")[0] == (row["action"] or "none has enough data")
        assert facts["progress"] == words[row["next_progress"]]


def test_with_one_variable_a_click_chooses_the_cell_and_the_step(errand):
    reader, page = errand[0], errand[0].page
    reader.choose(property="safe")
    page.mouse.click(*reader.pixel(0, 0.25, 0.3))
    page.wait_for_function("() => document.getElementById('state-0').value === '0.25'")
    page.mouse.click(*reader.pixel(1, 0.75, 0.9))
    page.wait_for_function("() => document.getElementById('state-0').value === '0.75'")
    assert page.text_content("#step-text") == "at step 2"
    page.mouse.move(0, 0)


def test_bounds_from_runs_show_only_within_the_initial_set(errand):
    reader, result, _ = errand
    reader.choose(property="bill")
    start = result.answers["bill"].start
    there, beside = reader.type(0.55), reader.type(0.56)
    assert is_rounded_outwards(there["bounds"], start.lower, start.upper, by=0.1)
    assert there["rest"].startswith(beside["bounds"]) and "rest" not in beside


def test_a_cost_keeps_its_own_scale(errand):
    reader, _, folder = errand
    reader.choose(property="bill")
    bounds = pl.read_csv(folder / "bounds.csv").filter(property="bill")
    assert bounds["lower"].min() < -1 and bounds["upper"].max() > 1
    shown = reader.page.evaluate(READ_ALL, [CENTRES, "step", [0]])
    for (facts,), lower, upper in zip(shown, bounds["lower"], bounds["upper"], strict=True):
        assert is_rounded_outwards(facts.get("rest", facts["bounds"]), lower, upper, by=0.1)


def test_the_storm_box_runs_as_copied_and_prints_what_the_page_names(errand):
    pytest.importorskip("stormpy")
    reader, result, folder = errand
    (folder / "copied.py").write_text(reader.page.inner_text("pre.python"))
    done = subprocess.run(
        [sys.executable, "copied.py"], cwd=folder, capture_output=True, text=True, check=True
    )
    named = reader.page.locator("#expected li").all_inner_texts()
    assert done.stdout.splitlines() == named and len(named) == 6
    assert float(named[0].removeprefix("safe_lower = ")) == round(result.answers["safe"].imdp_lower[5], 6)


def test_on_paper_the_plots_take_the_width_of_the_page(errand):
    page = errand[0].page
    widths = page.evaluate("""() => ["beforeprint", "afterprint"].map((name) => {
        dispatchEvent(new Event(name));
        const plots = [...document.querySelectorAll(".main-svg")];
        return Math.max(...plots.map((plot) => plot.getBoundingClientRect().width));
    })""")
    assert widths[0] < 340 < widths[1]


def test_without_a_lattice_the_page_shows_the_start_and_runs_from_it(browser, tmp_path):
    problem = walk_problem(
        state={name: {"range": [-1, 2]} for name in "xyzuvws"},
        actions={},
        data={"simulator": lambda x, u, rng: x + rng.normal(0.1, 0.05, x.shape), "samples": 3000},
        initial=dict.fromkeys("xyzuvws", 0.5),
        properties={"reach": 'P=? [ F<=3 "goal" ]', "soon": 'P<0.2 [ F<=1 "goal" ]'},
    )
    result = run(problem, tmp_path, engine="native")
    row = pl.read_csv(tmp_path / "bounds.csv").row(0, named=True)
    with opened(browser, tmp_path / "report.html") as page:
        reader, text = Reader(page), page.inner_text("body")
        query, threshold = page.locator(".finding .headline").all_inner_texts()
        assert is_rounded_outwards(query[query.index("[") :], row["lower"], row["upper"])
        assert threshold == "Holds from the initial state" and exit_status(result) == 0
        assert "with no lattice" in text and "an interval MDP of x" in text and "plain runs" in text
        assert page.locator("#run-charts .plot").count() == 7
        reader.choose(property="soon")
        page.wait_for_selector("#runs-title:has-text('soon')")
        assert page.locator("#run-charts .plot").first.evaluate("plot => plot.data[0].y")[:-1] == [0.5]
