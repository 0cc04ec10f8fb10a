"""What the page says where a picture would tell little, and of runs, controllers and guarantees."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from browsing import Reader, is_rounded_outwards, launched, opened
from small_problems import walk, walk_problem

from npe2storm import load_policy, run
from npe2storm.data.transitions import Actions, Transitions
from npe2storm.pctl.automaton import Progression
from npe2storm.pctl.parser import parse
from npe2storm.report.question import progress_texts
from npe2storm.results.progress import readable

PLANE = {name: {"range": [0, 1], "cells": 6, "edge": "clip"} for name in "xy"}
LATTICE = {"route": "lattice"}


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    @contextmanager
    def of(**tables):
        result = run(walk_problem(**tables), tmp_path, engine="native")
        with opened(browser, tmp_path / "report.html") as page:
            yield Reader(page), result

    return of


def run_charts(page):
    return page.locator("#run-charts .plot").evaluate_all(
        "all => all.map(plot => [plot.ariaLabel, (plot.layout.shapes ?? []).map(shape => shape.y0)])"
    )


def test_a_map_of_one_value_is_a_sentence(report):
    with report(state=PLANE, properties={"soon": 'Pmax=? [ F<=40 "goal" ]'}) as (reader, result):
        answer, gists = result.answers["soon"], reader.page.locator("#maps .gist")
        reader.choose(layer_0="upper bound", layer_1="lower bound")
        assert not reader.plot(0).is_visible() and reader.plot(1).is_visible()
        upper, lower = gists.all_inner_texts()
        assert upper == "The upper bound is 1 wherever nothing is decided yet." and answer.upper.min() > 0.999
        assert is_rounded_outwards(f"[{lower.split()[5]}, 1]", answer.lower.min(), 1) and "stretched" in lower
        assert reader.plot(1).evaluate("plot => plot.data[0].zmin") > 0.9
        reader.choose(layer_0="number of samples")
        assert reader.plot(0).is_visible() and not gists.first.inner_text()


def test_a_policy_that_flips_to_and_fro_is_a_sentence(report):
    with report(properties={"safe": 'Pmax=? [ G<=30 !"outside" ]'}) as (reader, result):
        page = reader.page
        text = page.locator("#run-inputs:has-text('changes')").inner_text()
        runs = result.example_runs(result.answers["safe"])
        share = sum(np.count_nonzero(np.diff(run.actions)) for run in runs) / sum(
            len(run.actions) for run in runs
        )
        assert f"u1 changes at {int(100 * share + 0.5)}% of the steps" in text
        assert run_charts(page) == [["x along the runs", [0, 1]]]  # and no edge of the goal
        assert page.locator("#maps .gist").last.inner_text() == (
            'The action, at every step, is "right" for x 0 to 0.5; "left" for x 0.5 to 1.'
        )


def test_the_start_has_its_own_bounds_and_action_and_later_steps_the_landing_states(report, tmp_path):
    safe = {"safe": 'Pmax=? [ G<=3 !"outside" ]'}
    state = {"x": {"range": [0, 1], "cells": 3}}
    for start, first in [(0.35, "right"), (0.65, "left")]:  # which share a cell
        with report(state=state, regions={}, properties=safe, initial={"x": start}, estimator=LATTICE) as (
            reader,
            result,
        ):
            claim, policy, shown = result.answers["safe"].start, load_policy(result), reader.shown()
            assert shown["action"] == first and f"take {first}" in reader.page.inner_text(".finding")
            assert is_rounded_outwards(shown["bounds"], claim.lower, claim.upper)
            reader.page.fill("#step", "1")
            later = [reader.type(x)["action"] for x in (0.36, 0.64)]
            assert later == [policy.action(x, 1) for x in (0.36, 0.64)] == ["right", "left"]
            code, named = (
                reader.page.inner_text("pre.python"),
                reader.page.locator("#expected li").all_inner_texts(),
            )
    assert named[0] == f"safe_lower = {round(claim.lower, 6)}"
    pytest.importorskip("stormpy")
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == named


def test_many_variables_show_only_the_limit_at_stake_and_a_constant_policy(browser, tmp_path):
    run("building_7d", tmp_path, engine="native")
    with opened(browser, tmp_path / "report.html") as page:
        page.wait_for_selector("#run-inputs:has-text('The policy is constant: it always takes supply=')")
        (_, limits), *others = run_charts(page)
        assert limits == [19.5, 20.5] and len(others) == 6 and not any(lines for _, lines in others)
        text = page.inner_text("body")
        assert "constant: take supply=" in text and "of every cell" not in text


def test_failing_runs_and_the_controller_stand_beside_our_policy(report):
    with report(
        initial={"x": 0.5},
        data={"simulator": walk, "samples": 6000},
        controller={"function": lambda x: (x[:, 0] < 0.6).astype(int)},
        properties={"reach": 'Pmax=? [ !"outside" U<=6 "goal" ]', "own": 'P>=0.9 [ F<=3 "goal" ]'},
    ) as (reader, result):
        page, ours = reader.page, result.answers["reach"]
        theirs = ours.theirs
        assert is_rounded_outwards(reader.shown()["theirs"], theirs.start.lower, theirs.start.upper)
        assert is_rounded_outwards(reader.type(0.25)["theirs"], theirs.lower[2], theirs.upper[2])
        page.wait_for_selector("#runs-title:has-text('under our policy and the controller')")
        drawn = page.locator("#run-charts .plot").first.evaluate("plot => plot.data.map(line => line.y)")
        wanted = [*ours.start.failures, *theirs.start.plain_runs.examples]
        assert ours.start.failures and all(run.states[:, 0].tolist() in drawn for run in wanted)
        assert "broke the property" in page.inner_text("#runs-source")
        assert "Under our policy, u1 is 0.1 throughout" in page.inner_text("#run-inputs")
        reader.choose(property="own")
        page.wait_for_selector("#runs-title:has-text('own')")

        # No statement stands under a guarantee that is not its own.
        card = page.locator(".card").last
        assert (
            card.locator("p").first.inner_text() == "Guarantee: differs by part; the weakest is approximate."
        )
        lines = dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd"))))
        proved, measured = lines["Certified"], lines["Approximate"]
        assert "start's lower bound" in proved and "theorem" in proved and "not proved" not in proved
        assert "start's upper bound" in measured and "not proved" in measured and "theorem" not in measured


STEP, NORMAL = {"x": "x + u1 + w"}, {"w": {"law": "norm", "scale": 0.1}}
GUSTS = {"w": {"samples": np.random.default_rng(0).normal(0, 0.1, 2000)}}


@pytest.mark.parametrize(
    "tables, known, learned",
    [
        ({"data": None, "dynamics": STEP, "noise": NORMAL}, "x + u1 + w; w is norm(scale = 0.1)", "nothing"),
        ({"data": None, "dynamics": STEP, "noise": GUSTS}, "x + u1 + w", "the law of w, from its samples"),
        (
            {"dynamics": {"x": "x + u1"}, "assumptions": {"additive_noise": True}},
            "x + u1",
            "the noise that adds",
        ),
        ({"dynamics": {"x": "x + u1"}, "state": PLANE}, "x + u1", "how y moves; what the equations miss"),
    ],
)
def test_it_tells_what_was_known_from_what_was_learned(browser, tmp_path, tables, known, learned):
    run(walk_problem().changed(**tables), tmp_path, engine="native")
    with opened(browser, tmp_path / "report.html") as page:
        Reader(page)
        card = page.locator(".card").last
        lines = dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd"))))
    assert lines["Known"] == f"the next x is {known}" and lines["Learned"].startswith(learned)


@pytest.mark.parametrize(
    "formula, words",
    [
        ('F ("a" & (!"c" U "b"))', ['before reaching "a"', 'before reaching "b"']),
        ('(F "a") & (F "b")', ['before reaching "a"; and before reaching "b"', 'before reaching "b"']),
        ('F ("a" & (G<=2 "b"))', ['before reaching "a"', 'while staying in "b", with 1 step left']),
        ('X (X "a")', ['while it remains that the system is in "a"']),
        ('F (P>0.5 [ X "a" ] & (F "outside"))', ["before leaving the ranges"]),
        ('G<=3 (!"a" | (F<=2 "b"))', []),
    ],
)
def test_progress_reads_as_words(formula, words):

    progression = Progression(parse(f"P=? [ {formula} ]").path)
    atoms = range(len(progression.atoms))
    letters = [frozenset(atom for atom in atoms if bits >> atom & 1) for bits in range(2 ** len(atoms))]
    names = [readable(name) for name in progression.automaton(letters).names]
    none = np.zeros((0, 1))
    texts = progress_texts(names, Transitions(none, none, Actions.named(), np.zeros(0, int)))
    assert set(words) <= set(texts) and len(set(texts)) == len(texts)
    assert not any(sign in text for text in texts for sign in ("F ", " U ", "G<", "&", "|"))
