"""Approximate leading singular vectors, for compressing the data before a search."""

from ...._compiler.arrays import ConstMatrix, Matrix, copy
from ...._compiler.decorators import kernel
from ...._kernels.starts import power_step

_POWER_STEPS = 2  # The bases have spare columns, and the fit is finished on the full data.


@kernel
def leading_basis(rows: ConstMatrix, guess: ConstMatrix) -> Matrix:
    """An orthonormal (I, K) basis near the leading left singular vectors of ``rows``."""
    basis = copy(guess)
    for _ in range(_POWER_STEPS):
        basis = power_step(rows, basis)[0]
    return basis
