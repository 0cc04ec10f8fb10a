"""A law for many variables, which is run forwards and never laid on a lattice."""
