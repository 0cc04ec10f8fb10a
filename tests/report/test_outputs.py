import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from small_problems import answered, walk_problem

from npe2storm.api.run import run
from npe2storm.errors import InputError
from npe2storm.report import plots
from npe2storm.report.cells import cells_text
from npe2storm.report.rounding import interval
from npe2storm.report.summary import exit_status, summarise
from npe2storm.results.claim import Basis, Claim
from npe2storm.results.load_policy import load_policy

HOSTILE = "=<script>$\\x{_"
PROPERTIES = {"reach": 'Pmax=? [ !"outside" U<=3 "goal" ]', HOSTILE: 'Pmax>=0.9 [ !"outside" U "goal" ]'}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The walk, recorded above 0.2 under "right" and above 0.5 under the other action too."""
    rng = np.random.default_rng(0)
    x, u = np.r_[rng.uniform(0.5, 1, 1000), rng.uniform(0.2, 1, 1000)], np.repeat([-0.1, 0.1], 1000)
    data = {"x": x, "x_next": x + u + rng.normal(0, 0.1, 2000), "action": np.repeat([HOSTILE, "right"], 1000)}
    problem = walk_problem(data=data, actions={HOSTILE: -0.1, "right": 0.1}, properties=PROPERTIES)
    folder = tmp_path_factory.mktemp("out")
    return run(problem, folder, engine="native"), folder


def test_the_tables_hold_the_results_exact_numbers(written):
    result, folder = written
    bounds = pl.read_csv(folder / "bounds.csv")
    assert (
        ",".join(bounds.columns)
        == "property,state,x_lo,x_hi,lower,upper,estimate,imdp_lower,imdp_upper,verdict"
    )
    assert bounds["property"].to_list() == ["reach"] * 10 + ["'" + HOSTILE] * 10
    for key in ("lower", "upper", "estimate", "imdp_lower", "imdp_upper"):
        assert bounds[key].to_list() == [
            value for answer in result.answers.values() for value in getattr(answer, key)
        ]
    assert bounds["verdict"].to_list() == [None] * 10 + result.answers[HOSTILE].verdict.tolist()
    states = (folder / "model.states.csv").read_text().splitlines()
    assert states[10:13] == ["9,0.9,1.0,goal start,9", "10,,,outside,", "11,,,unknown,"]
    assert states[-1].endswith(",1.0,goal landing_state,9") and len(states) == 1 + result.model.n_states


def test_the_policy_table_has_steps_inputs_and_empty_cells(written):
    lines = (written[1] / "policy.csv").read_text().splitlines()
    assert lines[:2] == ["property,step,state,x_lo,x_hi,action,u1", "reach,0,0,0.0,0.1,,"]
    on_cells = [line for line in lines[1:] if int(line.rsplit(",", 5)[1]) < 10]
    assert on_cells[6] == "reach,0,6,0.6,0.7,right,0.1" and f"'{HOSTILE},0,5,0.5,0.6,right,0.1" in on_cells
    landing = written[0].model_states.landing.n_cells
    assert sum(line.startswith("reach,2,") for line in lines) == landing


def test_a_loaded_policy_is_the_results(written):
    result, folder = written
    for name in PROPERTIES:
        assert np.array_equal(load_policy(folder, name).table, result.answers[name].policy)
    policy = load_policy(folder, "reach")
    assert policy([0.65], 2).tolist() == [0.1] and policy.action(0.65) == "right"
    assert policy.indices([0.65, 1.5], 0).tolist() == policy.indices([[0.65], [1.5]], 0).tolist() == [1, -1]
    assert policy([0.05]) is None and policy([1.5]) is None
    assert load_policy(result, HOSTILE)([0.65], step=10**6).tolist() == [0.1]
    for misuse, message in (
        (lambda: policy.indices(np.zeros((3, 2)), 0), "give rows of x"),
        (lambda: policy([0.5], 3), "no step 3"),
        (lambda: policy([0.5, 0.5]), "one finite number for each of x"),
        (lambda: load_policy(folder), "several policies"),
        (lambda: load_policy(folder.parent), "has no result.json"),
    ):
        with pytest.raises(InputError, match=message):
            misuse()


def test_a_truncated_policy_is_refused(written, tmp_path):
    (tmp_path / "result.json").write_bytes((written[1] / "result.json").read_bytes())
    (tmp_path / "policy.csv").write_text("\n".join((written[1] / "policy.csv").read_text().splitlines()[:20]))
    with pytest.raises(InputError, match="for each step and cell"):
        load_policy(tmp_path, "reach")


def test_result_json_is_strict_json_and_lists_the_files(written):
    result, folder = written
    document = json.loads((folder / "result.json").read_text(), parse_constant=pytest.fail)
    assert {*document["files"], "result.json"} == {file.name for file in folder.iterdir()}
    assert document["data"]["samples_per_action"] == {HOSTILE: 1000, "right": 1000}
    assert document["guarantee"]["kind"] == "approximate" and document["settings"]["confidence"] == 0.95
    assert [entry["holds"] for entry in document["properties"].values()] == [None, False]


def test_the_page_refers_to_no_other_file_and_names_stay_text(written):
    result, folder = written
    page = (folder / "report.html").read_text(encoding="utf-8")
    for html in (page, result._repr_html_()):
        assert HOSTILE not in html and "=&lt;script&gt;" in html
        assert not re.search(r'(src|href)="(?!data:)', html)
    assert len(page.encode()) < 3e6 and "<script" not in result._repr_html_()


def test_an_action_that_wins_for_want_of_rivals_is_pointed_out(written):
    result, folder = written
    alone = np.sum(result.supported.sum(1) == 1)
    assert alone >= 2
    sentence = f"in {alone} cells the policy's action wins only because it is the only one tried"
    assert sentence in " ".join(summarise(result).remarks)
    assert "the only one tried" in (folder / "report.html").read_text(encoding="utf-8")


def test_exit_statuses(written):
    result = written[0]
    answer = result.answers[HOSTILE]

    def status(verdict):
        return exit_status(replace(result, answers={HOSTILE: replace(answer, verdict=verdict)}))

    assert [status(np.full(10, "holds")), status(np.array(["undecided"] + ["holds"] * 9)), status(None)] == [
        0,
        1,
        1,
    ]
    box = np.zeros((2, 1))
    for verdict, expected in (("holds", 0), ("undecided", 1), ("fails", 1)):
        start = Claim(0.9, 1, 1, box, *[Basis.half_of("plain runs", answer.guarantee)] * 2, verdict=verdict)
        by_runs = replace(answer, verdict=np.full(10, "undecided"), start=start)
        assert exit_status(replace(result, answers={HOSTILE: by_runs})) == expected
    disagreeing = replace(result, cross_check=replace(result.cross_check, agree=False))
    assert exit_status(disagreeing) == 3 and "do not use" in summarise(disagreeing).alarm


def test_printed_bounds_are_rounded_outwards():
    assert interval(0.12399, 0.45601) == "[0.123, 0.457]"
    assert interval(0.99999991, 1) == "[0.99999991, 1]" and interval(0, 1e-13) == "[0, 0.000000000001]"
    assert interval(0.3, 0.1 + 0.2) == "[0.3, 0.3]"
    assert interval(-123456, 0.5, is_chance=False) == "[-123500, 100]"
    assert interval(1.23456e-9, 2.00001e-9, is_chance=False) == "[0.000000001234, 0.000000002001]"


def test_a_slice_shows_the_cells_that_it_names():
    state = {name: {"range": [0, 1], "cells": cells} for name, cells in zip("xyz", (5, 3, 4))}
    problem = walk_problem(state=state, regions={"goal": "x + y + z > 2"}, estimator={"method": "empirical"})
    result = run(problem, engine="native")
    figure = plots.plot_bounds(result, at={"y": 0.9})
    assert np.array_equal(figure.axes[1].collections[0].get_array(), result.answers["reach"].upper[:, 2, :].T)
    assert figure.texts[0].get_text() == "slice at y 0.6667 to 1" and figure.axes[0].get_ylabel() == "z"
    assert [axes.get_title() for axes in plots.plot_policy(result).axes] == [
        f"action at step {step}" for step in range(3)
    ]


def test_one_variable_is_drawn_as_a_band_around_its_estimate():
    result = run(walk_problem(properties={"p": 'Pmax>=0.5 [ F<=3 "goal" ]'}), engine="native")
    (axes,), answer = plots.plot_bounds(result).axes, result.answers["p"]
    drawn = {tuple(line.get_ydata()) for line in axes.lines}
    assert tuple(answer.estimate) in drawn and (0.5, 0.5) in drawn
    corners = set(map(tuple, axes.collections[1].get_paths()[0].vertices))
    left = result.space.grid.axes[0].lines[:-1]
    assert {*zip(left, answer.lower), *zip(left, answer.upper)} <= corners


@pytest.fixture(scope="module")
def half_seen():
    """Recorded below y = 0.5, apart from one stray sample."""
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, [1, 0.5], (1500, 2)), [[0.1, 0.9]]]
    problem = walk_problem(
        state={name: {"range": [0, 1], "cells": 5} for name in "xy"},
        actions={},
        data={"x": x, "x_next": x + rng.normal([0.1, 0], 0.1, x.shape)},
        properties={"query": 'P=? [ X "goal" ]', "reach": 'P=? [ F<=1 "goal" ]', "bar": 'P>0.2 [ X "goal" ]'},
    )
    return run(problem, engine="native")


def test_without_an_initial_set_the_headline_says_where(half_seen):
    finding, answer = summarise(half_seen).findings[1], half_seen.answers["reach"]
    above, below = np.sum(answer.lower > 0.5), np.sum(answer.upper < 0.5)
    assert finding.headline == (
        f"The probability is above 0.5 from {above} of the 25 cells, and below it from {below}"
    )
    assert dict(finding.facts)["Above 0.5"] == "x 0.8 to 1" and above == 5 and below > 0
    assert dict(finding.facts)["Not known"].endswith(f"{np.sum(~answer.known[:4])} cells with too few data")


@given(arrays(bool, (5, 5)).filter(np.any))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_cells_in_words_name_only_those_cells_and_count_the_rest(half_seen, chosen):
    boxes, _, rest = cells_text(half_seen, chosen).partition("; and ")
    named = np.zeros_like(chosen)
    for box in boxes.split("; or "):
        sides = {
            name: slice(round(5 * float(lo)), round(5 * float(hi)))
            for name, lo, hi in re.findall(r"(\w) ([\d.]+) to ([\d.]+)", box)
        }
        named[sides.get("x", slice(5)), sides.get("y", slice(5))] = True
    assert chosen[named].all() and named.sum() + int(rest.split()[0] if rest else 0) == chosen.sum()


def grey(axes):
    return np.ma.getmaskarray(axes.collections[0].get_array()).T


def test_grey_hides_neither_a_decided_cell_nor_a_sample(half_seen):
    assert not half_seen.supported[:, 4].any()
    assert grey(plots.plot_bounds(half_seen, "query").axes[0])[:, 4].all()
    assert grey(plots.plot_bounds(half_seen, "reach").axes[0])[:, 4].tolist() == [1, 1, 1, 1, 0]
    assert grey(plots.plot_data(half_seen).axes[0])[:, 4].tolist() == [0, 1, 1, 1, 1]


def test_a_threshold_gets_a_map_of_verdicts_that_a_notebook_can_show(half_seen):
    figure = plots.plot_bounds(half_seen, "bar")
    mesh, answer = figure.axes[3].collections[0], half_seen.answers["bar"]
    legend = dict(
        zip((text.get_text() for text in figure.legends[0].texts), figure.legends[0].legend_handles)
    )
    assert grey(figure.axes[3]).tolist() == (~answer.known & (answer.verdict == "undecided")).tolist()
    for cell in map(tuple, np.argwhere(~grey(figure.axes[3]))):
        assert mesh.to_rgba(mesh.get_array().T[cell]) == legend[answer.verdict[cell]].get_facecolor()
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("count", [14, 40])
def test_no_two_actions_share_a_colour(count):
    """Each cell has its own best action, which moves it onto the goal."""
    actions = {f"a{i}": 0.5 - (i + 0.5) / count for i in range(count)}
    state, regions = (
        {"x": {"range": [0, 1], "cells": count}},
        {"goal": [{"x": [0.5 - 0.7 / count, 0.5 + 0.7 / count]}]},
    )
    data = {"simulator": lambda x, u, rng: x + u + rng.uniform(-0.004, 0.004, x.shape), "samples": 100}
    result, answer = answered(state, data, 'Pmax=? [ X "goal" ]', regions=regions, actions=actions)
    painted = plots.plot_policy(result).axes[0].collections[0]
    colours = {tuple(colour) for colour in painted.to_rgba(painted.get_array().compressed())}
    assert len(colours) == len(np.unique(answer.policy)) == count


def test_the_fit_plot_counts_the_residuals_beyond_its_frame():
    rng = np.random.default_rng(0)
    x = rng.random(20_000)
    y = 0.5 * x + rng.uniform(-0.1, 0.1, len(x)) + 2 * np.isin(np.arange(len(x)), [7, 701, 7001])
    result, _ = answered({"x": {"range": [0, 1], "cells": 5}}, {"x": x, "x_next": y}, 'P=? [ X "outside" ]')
    (axes,) = plots.plot_fit(result).axes
    assert axes.get_title().startswith("3 beyond the frame, up to ") and len(axes.lines[1].get_xdata()) == 3
