"""The leading eigenpairs of a Gram matrix, largest first."""

import numpy as np

from .._data.checks import Array
from .._kernels.linalg import orthonormalize
from .._runtime.tasks import checkpoint
from .tensors import contracted

_DIRECT_SIZE = 200
_MAX_STEPS = 80


def _direct(gram: Array, count: int) -> tuple[Array, Array]:
    if len(gram) > max(40, 6 * count):
        from scipy.linalg import eigh

        wanted = len(gram) - count, len(gram) - 1
        values, vectors = eigh(gram, subset_by_index=wanted, check_finite=False)
        if len(values) == count:  # LAPACK can come back short among tied eigenvalues.
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _block_lanczos(gram: Array, count: int) -> tuple[Array, Array] | None:
    """None if it would take longer than the direct way. A block finds repeated eigenvalues too."""
    size, width = len(gram), -(-count // 4) * 4
    most, due, last = min(size // (3 * width), _MAX_STEPS), 6, (0, 0.0)
    block = np.random.default_rng(0).standard_normal((size, width))
    bases, images = np.empty((2, most * width, size))
    for step in range(1, most + 1):
        checkpoint()
        start, end = (step - 1) * width, step * width
        for _ in range(2):
            block = orthonormalize(block - bases[:start].T @ (bases[:start] @ block))
        bases[start:end], block = block.T, contracted(gram, block, 1)
        images[start:end] = block.T
        if step == due:
            values, turn = _direct(bases[:end] @ images[:end].T, count)
            vectors = bases[:end].T @ turn
            error = np.abs(images[:end].T @ turn - vectors * values).max() / values[0]
            if error < 1e-14:
                sound = np.abs(vectors.T @ vectors - np.eye(count)).max() < 1e-12
                return (values, vectors) if sound else None
            # Look again when the present pace should have converged. The pace only quickens.
            digits = -np.log10(error)
            pace = max((digits - last[1]) / (step - last[0]), 0.01)
            due, last = step + min(step, int((14.0 - digits) / pace) + 1), (step, digits)
            if due > most:
                break
    return None


def leading_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    worthwhile = len(gram) > max(_DIRECT_SIZE, 30 * count)
    return (worthwhile and _block_lanczos(gram, count)) or _direct(gram, count)
