"""A policy away from Python: as C, for dtControl, and around a Gymnasium environment."""
