from dataclasses import replace

import numpy as np
import pytest

from npe2storm import make_problem, run
from npe2storm.abstraction.protocol import Guarantee
from npe2storm.results.claim import Basis, Claim, join


def claim(lower, upper, kind, source="model", confidence=0.95):
    basis = Basis.half_of(source, Guarantee(kind, confidence, ""))
    return Claim(lower, upper, (lower + upper) / 2, (np.zeros(1), np.zeros(1)), basis, basis)


PROOF = claim(0.6, 0.7, "certified", "plain runs")


def test_a_check_that_agrees_narrows_nothing():
    joined = join(PROOF, claim(0.64, 0.66, "approximate"))
    assert (joined.lower, joined.upper, joined.guarantee.kind, joined.notes) == (0.6, 0.7, "certified", ())


def test_each_side_keeps_its_guarantee_and_their_risks_add_up():
    joined = join(PROOF, claim(0.65, 0.9, "approximate", confidence=0.9), "upper")
    assert (joined.lower, joined.upper) == (0.6, 0.9)
    assert (joined.lower_guarantee.kind, joined.upper_guarantee.kind) == ("certified", "approximate")
    assert (joined.guarantee.kind, joined.guarantee.confidence) == ("approximate", 0.925)


@pytest.mark.parametrize("ends", [(0.2, 0.5), (0.8, 0.9)])
def test_a_proof_takes_nothing_from_what_it_contradicts(ends):
    joined = join(PROOF, claim(*ends, "approximate"), "upper")
    assert (joined.lower, joined.upper, joined.guarantee.kind) == (0.6, 1, "certified")
    assert "contradict" in joined.notes[0]


def test_a_contradicted_estimate_widens():
    joined = join(claim(0.6, 0.7, "approximate", "fitted runs"), claim(0.2, 0.5, "approximate"))
    assert (joined.lower, joined.upper) == (0.2, 0.7) and "contradict" in joined.notes[0]


def test_a_lattice_has_a_claim_for_its_start_and_at_never_mixes_two():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 1))
    keys = {
        "state": {"x": {"range": [-1, 1], "cells": 8}},
        "data": {"x": x, "x_next": 0.8 * x + rng.normal(0, 0.3, x.shape)},
        "properties": {"p": 'P>=0.1 [ G<=2 !"outside" ]'},
        "initial": {"x": [0.1, 0.6]},
    }
    answer = run(make_problem(keys), engine="native").answers["p"]
    assert answer.start.verdict == "holds" and answer.start.guarantee == answer.guarantee
    assert (answer.start.lower, answer.start.upper) == (answer.lower[4:7].min(), answer.upper[4:7].max())
    own = replace(answer, start=replace(PROOF, lower=0.0, upper=0.8, box=answer.start.box))
    lower, upper = own.at([[0.2], [-0.1]])
    assert lower.tolist() == [0, answer.lower[3]] and upper.tolist() == [0.8, answer.upper[3]]
