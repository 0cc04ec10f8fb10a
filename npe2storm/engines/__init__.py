"""Solvers for interval MDPs, and their comparison."""
