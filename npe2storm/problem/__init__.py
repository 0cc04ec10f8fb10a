"""The problem file, validated."""

from npe2storm.problem.build import make_problem
from npe2storm.problem.definition import Problem
from npe2storm.problem.file import load_problem, load_transitions
from npe2storm.problem.shipped import examples

__all__ = ["Problem", "examples", "load_problem", "load_transitions", "make_problem"]
