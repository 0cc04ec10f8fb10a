"""Cells, region edges, and the states beyond the ranges."""

import numpy as np
from pytest import approx

from npe2storm.space.axis import axis_over
from npe2storm.space.grid import Grid
from npe2storm.space.regions import Boxes
from npe2storm.space.states import state_space


def line(edge="leave", cuts=()):
    return Grid((axis_over("x", 0, 1, edge).divided(10, cuts),))


def points(*values):
    return np.array(values, float).reshape(len(values), -1)


def test_points_may_be_a_list():
    assert line().cell_of([[0.25], [2]]).tolist() == line().cell_of([0.25, 2]).tolist() == [2, -1]


def test_cells_are_closed_below_and_the_range_at_both_ends():
    assert line().cell_of(points(-1e-12, 0, 0.3, 0.7, 0.99, 1, 1 + 1e-12)).tolist() == [-1, 0, 3, 7, 9, 9, -1]


def test_a_region_edge_is_a_new_line_unless_it_is_within_rounding_of_one():
    assert line(cuts=[0.1 + 0.2, 0.55, -3, np.inf]).axes[0].lines == approx(
        [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.55, 0.6, 0.7, 0.8, 0.9, 1]
    )


def test_edges_wrap_and_clip():
    assert line("wrap").cell_of(points(-0.05, 1.25, 3.05)).tolist() == [9, 2, 0]
    assert line("clip").cell_of(points(-0.05, 1.25)).tolist() == [0, 9]


def test_states_are_the_cells_in_row_major_order_then_outside_then_unknown():
    space = state_space(Grid((axis_over("a", 0, 2).divided(2), axis_over("b", 0, 3).divided(3))), {})
    assert space.state_of(points((0.5, 1.5), (1.5, 0.5), (-1, 1), (1, 4))).tolist() == [1, 3, 6, 6]
    assert np.flatnonzero(space.labels["outside"]).tolist() == [6]
    assert np.flatnonzero(space.labels["unknown"]).tolist() == [7]


def test_outside_is_split_where_a_region_decides_a_face():
    regions = {"hot": Boxes(points(0.8), points(np.inf)), "cool": Boxes(points(-0.5), points(0.2))}
    space = state_space(line(), regions)
    below, above = space.state_of(points(-9, 9))
    assert [space.labels[name][above] for name in ("hot", "cool", "maybe_cool")] == [True, False, False]
    assert [space.labels[name][below] for name in ("hot", "cool", "maybe_cool")] == [False, False, True]


def test_the_initial_cells_are_those_that_the_box_meets():
    assert state_space(line(), {}, (np.array([0.25]), np.array([0.5]))).initial.tolist() == [2, 3, 4]
    assert state_space(line(), {}, (np.array([0.5]), np.array([0.5]))).initial.tolist() == [5]
