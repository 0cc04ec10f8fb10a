from dataclasses import replace

import numpy as np
import pytest
from small_problems import walk_problem

from npe2storm.data.transitions import Actions, Transitions
from npe2storm.pctl.parser import parse
from npe2storm.report.question import question, terms

ALONE = Transitions(np.zeros((0, 1)), np.zeros((0, 1)), Actions.named(), np.zeros(0, int))
CHOICE = replace(ALONE, actions=Actions.named("ab"), step_time=10, time_unit="min")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ('F "a"', 'eventually reaches "a"'),
        ('X !"a"', 'is out of "a" after 1 step'),
        ('F[2,4] "outside"', "is beyond the ranges at some step from step 2 to step 4"),
        ('G<=3 !("a" | "outside")', 'stays out of "a" and within the ranges for 3 steps'),
        ('G "a" & ("b" | "c")', 'stays in "a" and (in "b" or in "c") for ever'),
        ('!"a" U<=5 "b"', 'reaches "b" within 5 steps, staying out of "a" until then'),
        ('"a" R<=2 "b"', 'stays in "b" for 2 steps, or up to a step at which it also is in "a"'),
        ('(F<=6 "a") & (G<=9 "b")', 'both reaches "a" within 6 steps and stays in "b" for 9 steps'),
        (
            'F ("a" & (!"b" U "c"))',
            'reaches "a", and from there (staying out of "b") eventually reaches "c"',
        ),
        ('!((F "a") | (F "b"))', 'both stays out of "a" for ever and stays out of "b" for ever'),
        ('G<=4 F<=2 "a"', 'at every step for 4 steps, reaches "a" within 2 steps'),
        (
            'X P>0.5 [ X "a" ]',
            'is where (the system is in "a" after 1 step, with probability above 0.5) after 1 step',
        ),
    ],
)
def test_a_path_in_words(path, words):
    assert question(parse(f"P=? [ {path} ]"), ALONE) == f"What is the probability that the system {words}?"


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        ("Pmax>=0.9", "Can a policy ensure"),
        ("Pmin>=0.9", "Does every policy ensure"),
        ("P>=0.9", "Does every policy ensure"),
        ("Pmax<0.1", "Does every policy ensure"),
        ("Pmin<=0.1", "Can a policy ensure"),
        ("Pmin=?", "How low can a policy make"),
    ],
)
def test_the_words_say_which_policies_are_meant(operator, words):
    assert words in question(parse(f'{operator} [ F<=3 "a" ]'), CHOICE)


def test_a_cost_in_words_has_the_logs_time():
    assert question(parse('R{"fuel"}min=? [ C<=6 ]'), CHOICE) == (
        'How low can a policy make the expected total of "fuel" over 6 steps (60 min)?'
    )


def test_regions_are_spelt_out_with_the_columns_units():
    problem = walk_problem(
        state={"x": {"column": "Level (m)", "range": [0, 4], "cells": 4}, "pump": {"values": ["off", "on"]}},
        regions={
            "goal": [{"x": [1, np.inf], "pump": "on"}, {"x": [0, 0.5]}],
            "high": "x > 3",
            "idle": "x < 1",
        },
        data={"table": {}},
        actions={},
        properties={"p": 'P=? [ !"high" & !"outside" U "goal" ]'},
    )
    assert list(terms(problem, problem.properties["p"].formula)) == [
        '"goal" is x at least 1 m, pump on; or x from 0 to 0.5 m.',
        '"high" is where x > 3 (x in m).',
        "The ranges are x from 0 to 4 m, pump off or on.",
    ]


def test_only_bounds_against_all_disturbances_are_said_to_be():
    problem = walk_problem(disturbances={"wind": {"range": [-1, 1]}})
    formula = problem.properties["reach"].formula
    assert list(terms(problem, formula))[-1] == "The bounds hold whatever wind does, from -1 to 1."
    assert not any("wind" in term for term in terms(problem, formula, as_run=True))
