"""Approximate solutions of x = P x + b. The caller refines and checks them, so nothing here is trusted."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import gcrotmk, splu

from npe2storm.arrays import Floats

Solve = Callable[[Floats], Floats]

_SHIFT = 1e-15  # keeps the matrix regular when P is stochastic up to rounding
_CHEAP = 3e8  # operations of a factorisation
_AFFORDABLE = 2e11


class LinearSolver:
    """Factorises where that is cheap. Otherwise iterates, until that proves slow on this model."""

    def __init__(self) -> None:
        self.iteration_is_slow = False

    def prepare(self, jumps: sparse.csr_array) -> Solve:
        n = jumps.shape[0]
        matrix = (sparse.eye_array(n, format="csr") * (1 + _SHIFT) - jumps).tocsr()
        cost = _factorisation_cost(matrix)
        factors: list[Solve] = []

        def solve(b: Floats) -> Floats:
            if not (scale := np.abs(b).max()):
                return b
            if cost > _AFFORDABLE or (cost > _CHEAP and not self.iteration_is_slow):
                rounds = 100 if cost > _AFFORDABLE else 5
                x, unfinished = gcrotmk(matrix, b / scale, rtol=1e-8, maxiter=rounds, m=30, k=10)
                if not unfinished or cost > _AFFORDABLE:
                    return x * scale
                self.iteration_is_slow = True
            if not factors:
                factors.append(_factorise(matrix))
            return factors[0](b)

        return solve


def _factorise(matrix: sparse.csr_array) -> Solve:
    # The transpose is dominant by columns, so no rows are swapped and small entries keep their digits.
    if matrix.nnz > matrix.shape[0] ** 2 / 10:
        factors = lu_factor(matrix.toarray().T, overwrite_a=True, check_finite=False)
        return partial(lu_solve, factors, trans=1, check_finite=False)
    return partial(splu(matrix.T, diag_pivot_thresh=0).solve, trans="T")


def _factorisation_cost(matrix: sparse.csr_array) -> float:
    """A rough upper bound, from the profile of the matrix after reordering."""
    n = matrix.shape[0]
    if n**3 / 3 <= _CHEAP or matrix.nnz > n**2 / 50:
        return n**3 / 3
    pattern = (abs(matrix) + abs(matrix.T)).tocsr()
    position = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = position - np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])
    return float(np.sum(np.square(widths, dtype=float)))
