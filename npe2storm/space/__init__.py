"""Axes, grids, regions and states."""
