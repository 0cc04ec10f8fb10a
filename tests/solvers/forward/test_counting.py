"""Proofs by plain runs, against the binomial law and closed forms."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr
from scipy.stats import binom, binomtest

from npe2storm import make_problem, run
from npe2storm.pctl.evaluate import verdict_of
from npe2storm.pctl.parser import parse
from npe2storm.report.summary import exit_status
from npe2storm.solvers.forward.counting import chance_bounds


def threshold(text):
    return parse(f'P{text} [ X "a" ]').threshold


@pytest.mark.parametrize("runs", [7, 60, 320])
@pytest.mark.parametrize("text", ["<=0.01", "<0.3", ">=0.99", ">0.5", ">0", ">=1"])
def test_both_bounds_hold_together_for_every_chance(runs, text):
    asked, counts = threshold(text), np.arange(runs + 1)
    lower, upper = np.transpose([chance_bounds(k, k, runs, 0.05, asked) for k in counts])
    ends = np.r_[lower, upper, asked.value]  # the cover is least just beside a bound
    chances = np.r_[ends, ends - 1e-12, ends + 1e-12, np.linspace(0, 1, 200)].clip(0, 1)[:, None]
    cover = (binom.pmf(counts, runs, chances) * ((lower <= chances) & (chances <= upper))).sum(1)
    assert cover.min() >= 0.95 - 1e-9


@pytest.mark.parametrize(("text", "successes"), [("<=1e-5", 0), ("<1e-5", 0), (">0.99999", 1)])
def test_a_threshold_takes_the_runs_of_a_one_sided_test(text, successes):
    def verdict(runs):
        count = successes * runs
        return verdict_of(*chance_bounds(count, count, runs, 0.05, threshold(text)), threshold(text))

    assert (verdict(299_000), verdict(302_000)) == ("undecided", "holds")


def test_far_from_the_threshold_the_interval_is_clopper_and_pearsons():
    for count in (100, 900):
        expected = binomtest(count, 1000).proportion_ci()
        assert chance_bounds(count, count, 1000, 0.05, threshold(">=0.5")) == pytest.approx(expected)


def scatter(x, u, rng):
    return rng.normal(0, 0.5, x.shape)


def solved(formula, samples, step=scatter, out=None, **tables):
    keys = {"state": {"x": {"range": [-1, 1], "cells": 4}}, "initial": {"x": 0}, "properties": {"p": formula}}
    keys["data"] = {"simulator": step, "samples": samples}
    return run(make_problem(keys | tables), out, engine="native")


STAYS = 2 * ndtr(2) - 1


@pytest.mark.parametrize("steps", [2, 60])
def test_the_whole_budget_goes_to_runs_and_a_model_is_made_of_them(steps):
    result = solved(f'P=? [ G<={steps} !"outside" ]', 60_000)
    start = result.answers["p"].start
    assert start.guarantee.kind == "certified" and start.lower <= STAYS**steps <= start.upper
    mean_length = (1 - STAYS**steps) / (1 - STAYS)
    assert (
        start.plain_runs.runs > 0.75 * 60_000 / mean_length and result.settings["simulator_calls"] <= 60_000
    )
    assert result.model and result.answers["p"].at([0]) == ([start.lower], [start.upper])


def test_rare_endless_runs_do_not_take_the_calls_of_the_others():
    def trapping(x, u, rng):
        return np.where(x < 0, x, rng.choice([-0.5, 0.75, 3], x.shape, p=[0.001, 0.4995, 0.4995]))

    for seed in range(5):
        data = {"simulator": trapping, "samples": 20_000, "seed": seed}
        tables = {"regions": {"goal": "0.5 <= x <= 1"}, "data": data}
        start = solved('P=? [ !"outside" U "goal" ]', 0, **tables).answers["p"].start
        assert start.lower - 0.005 < 0.4995 < start.upper + 0.005 < start.lower + 0.04


def test_the_model_beside_a_proof_decides_nothing():
    result = solved('P>=0.97 [ G<=50 !"outside" ]', 1500, lambda x, u, rng: rng.normal(0, 0.1, x.shape))
    answer = result.answers["p"]
    sure = replace(answer, verdict=np.full(answer.lower.shape, "holds"))
    assert answer.start.verdict == "undecided" and exit_status(replace(result, answers={"p": sure})) == 1


def test_what_the_start_itself_decides_is_exact():
    assert solved('P>=1 [ F<=9 !"outside" ]', 500).answers["p"].start.verdict == "holds"


def test_the_samples_that_it_asks_for_decide_a_threshold():
    def calm(x, u, rng):
        return rng.normal(0, 0.1, x.shape)

    formula = 'P<=0.001 [ F<=4 "outside" ]'
    needed = solved(formula, 2000, calm).answers["p"].start.samples_to_decide
    assert 12_000 < needed < 14_000 and solved(formula, needed, calm).answers["p"].start.verdict == "holds"


def test_no_number_of_samples_decides_what_open_runs_leave_undecided():
    start = solved('P>=0.9 [ G<=9 !"far" ]', 5000, regions={"far": "x > 9"}).answers["p"].start
    assert start.verdict == "undecided" and start.samples_to_decide is None


def test_a_model_says_how_many_samples_would_decide():
    def start(samples):
        tables = {"estimator": {"route": "lattice"}}
        return solved('P>=0.94 [ X !"outside" ]', samples, **tables).answers["p"].start

    assert (first := start(500)).verdict == "undecided" and 500 < first.samples_to_decide < 100_000
    assert start(4 * first.samples_to_decide).verdict == "holds"


@pytest.mark.parametrize("formula", ['Pmax>=0.99 [ G<=9 !"outside" ]', 'Pmin<=0.01 [ F<=9 "outside" ]'])
def test_failing_runs_are_written_with_their_actions(formula, tmp_path):
    def doubling(x, u, rng):
        return np.where(rng.random(x.shape) < 0.3, 3, u)

    start = solved(formula, 2000, doubling, tmp_path, actions={"=a": -0.25, "b": 0.25}).answers["p"].start
    rows = pl.read_csv(tmp_path / "counterexamples.csv")
    assert (
        rows.columns == ["property", "run", "step", "x", "action", "u1"] and len(start.counterexamples) == 5
    )
    for states, own in zip(start.counterexamples, rows.partition_by("run"), strict=True):
        assert states[:, 0].tolist() == own["x"].to_list() == [0, *own["u1"][:-2], 3]
    assert set(rows["action"]) <= {"'=a", "b", None}


def test_a_proof_stands_against_a_model_that_contradicts_it():
    def remembers_the_start(x, u, rng):
        return np.where(x == 0, 0.75, np.where(x == 0.75, 3, 0.3)) + (x != 0) * rng.normal(0, 0.01, x.shape)

    start = solved('P=? [ G<=2 !"outside" ]', 2000, remembers_the_start, estimator={"route": "both"})
    claim = start.answers["p"].start
    assert claim.upper < 0.01 and claim.guarantee.kind == "certified" and "contradict" in str(start)
