"""Bounds for the initial set alone, from runs of a fitted law and of the simulator. They need no lattice."""
