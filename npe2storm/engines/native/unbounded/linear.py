"""Approximate solutions of x = P x + b. The caller refines and checks them, so nothing here is trusted."""

from collections.abc import Callable
from functools import cache, partial
from itertools import count

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, gcrotmk, spilu, splu

from npe2storm.arrays import Floats

Solve = Callable[[Floats], Floats]

_SHIFT = 1e-15  # keeps the matrix regular when P is stochastic up to rounding
_CHEAP = 1e10  # operations of a factorisation, by an estimate that is often far too high
_AFFORDABLE = 2e12
_BUDGET = 4e13  # for all the systems of one query; a few minutes
_REFINEMENTS = 8  # a caller that comes back more often is not getting its digits


class OutOfWork(Exception):
    """Floats or the work limit do not suffice."""


class LinearSolver:
    """Factorises where that is cheap. Otherwise iterates, and each time that fails on this model moves on
    to something stronger: an incomplete factorisation as preconditioner, then a full one."""

    def __init__(self) -> None:
        self.failures, self.budget = 0, _BUDGET

    def prepare(self, jumps: sparse.csr_array) -> Solve:
        matrix = (sparse.eye_array(jumps.shape[0], format="csr") * (1 + _SHIFT) - jumps).tocsr()
        cost, calls = _factorisation_cost(matrix), count(1)
        preconditioner = cache(partial(_preconditioner, matrix))

        @cache
        def factorised() -> Solve:
            self._spend(cost)
            return _factorise(matrix)

        def solve(b: Floats) -> Floats:
            self.failures += next(calls) % _REFINEMENTS == 0
            while cost > _AFFORDABLE or (cost > _CHEAP and self.failures < 2):
                last_resort = cost > _AFFORDABLE and self.failures > 0
                x, unfinished = gcrotmk(
                    matrix, b, M=preconditioner() if self.failures else None,
                    rtol=1e-8, maxiter=100 if last_resort else 5, m=30, k=10,
                    callback=lambda _: self._spend(6000 * (matrix.nnz + 40 * len(b))),
                )  # fmt: skip
                if last_resort or not unfinished:
                    return x
                self.failures += 1
            return factorised()(b)

        return lambda b: solve(b / scale) * scale if (scale := np.abs(b).max()) else b

    def _spend(self, work: float) -> None:
        self.budget -= work
        if self.budget < 0:
            raise OutOfWork


def _factorise(matrix: sparse.csr_array) -> Solve:
    # The transpose is dominant by columns, so no rows are swapped and small entries keep their digits.
    if matrix.nnz > matrix.shape[0] ** 2 / 10:
        factors = lu_factor(matrix.toarray().T, overwrite_a=True, check_finite=False)
        return partial(lu_solve, factors, trans=1, check_finite=False)
    factors = splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return partial(factors.solve, trans="T")


def _preconditioner(matrix: sparse.csr_array) -> LinearOperator:
    factors = spilu(matrix.T, drop_tol=1e-2, fill_factor=3, permc_spec="NATURAL", diag_pivot_thresh=0)
    return LinearOperator(matrix.shape, partial(factors.solve, trans="T"))


def _factorisation_cost(matrix: sparse.csr_array) -> float:
    """A rough upper bound, from the profile of the matrix after reordering."""
    n = matrix.shape[0]
    if n < 1000 or matrix.nnz > n**2 / 50:
        return n**3 / 3
    pattern = (abs(matrix) + abs(matrix.T)).tocsr()
    position = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = position - np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])
    return float(np.sum(np.square(widths, dtype=float)))
