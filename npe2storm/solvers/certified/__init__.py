"""Finite-sample bounds, given a Lipschitz constant."""
