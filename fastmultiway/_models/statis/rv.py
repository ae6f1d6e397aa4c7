"""The permutation test of RV coefficients."""

from collections.abc import Callable

import numpy as np

from ..._data.checks import Array
from ..._runtime.tasks import checkpoint
from .study import Study

_TIED = 1e-12  # A permutation that changes nothing must count as reaching the observed value.


def _products_with_shuffled(blocks: list[Array]) -> Callable[[Array], Array]:
    """A function from an order of the columns to the ``(H, H)`` inner products ``⟨S_g, S_h⟩``.

    Table g takes that order, and only g ≤ h is meant. It works on whichever Gram matrices cost
    less: the columns', or the rows'.
    """
    count, rows, size = len(blocks), sum(map(len, blocks)), blocks[0].shape[1]
    if count * (count + 30) * size < rows * rows / 2:  # Moving a cell costs some 30 products.
        crosses = np.array([block.T @ block for block in blocks])
        flat = crosses.reshape(count, -1)
        return lambda order: crosses.take(order, 1).take(order, 2).reshape(count, -1) @ flat.T
    stack, starts = np.vstack(blocks), np.cumsum([0, *map(len, blocks[:-1])])

    def by_rows(order: Array) -> Array:
        products = np.zeros((count, count))
        for at, (block, start) in enumerate(zip(blocks, starts, strict=True)):
            squares = np.square(stack[start:] @ block.take(order, 1).T).sum(1)
            products[at, at:] = np.add.reduceat(squares, starts[at:] - start)
        return products

    return by_rows


def rv_p_values(study: Study, n_permutations: int, rng: "np.random.Generator") -> Array:
    """How often shuffling what the tables share leaves each RV as large. See `rv_test`."""
    blocks = [study.block(table) for table in study.tables]
    # The user's masses, and columns that are empty throughout, would pass for agreement.
    used = np.any([block.any(0) for block in blocks], axis=0)
    masses = 1.0 if study.mass_scales is None else study.mass_scales[used]
    blocks = [block[:, used] / masses for block in blocks]
    products = _products_with_shuffled([block / np.linalg.norm(block) for block in blocks])
    observed = products(np.arange(used.sum())) * (1.0 - _TIED)
    reached = np.ones(observed.shape)
    for _ in range(n_permutations):
        checkpoint()
        reached += products(rng.permutation(used.sum())) >= observed
    return (np.triu(reached) + np.triu(reached, 1).T) / (n_permutations + 1)
