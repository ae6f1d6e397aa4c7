"""Orthogonal rotation of a Tucker model to simple structure (Kiers, 1998)."""

from collections.abc import Sequence

import numpy as np

from ..._algebra.tensors import contracted, rows_along
from ..._data.checks import Array
from ..._kernels.linalg import column_signs
from ..._kernels.rotation import varimax

TARGETS = ("factors", "core", "both")


def simplify(
    core: Array, factors: Sequence[Array], modes: Sequence[int], target: str
) -> dict[int, Array]:
    """Each mode's rotation, with components ordered by sum of squares and signed by the rule."""
    rotations = {mode: np.eye(core.shape[mode]) for mode in modes}
    # At this size a perfectly simple core counts as much as a perfectly simple factor.
    core = core * np.sqrt(max(core.shape) / np.square(core).sum())
    for _ in range(1 if target == "factors" else 500):
        moved = 0.0
        for mode in modes:
            loadings = contracted(factors[mode], rotations[mode], 1)
            slices = np.ascontiguousarray(rows_along(core, mode).T)
            first = slices if target == "core" else loadings
            turn = varimax(first, np.empty(0), slices if target == "both" else slices[:0])
            core, rotations[mode] = (
                contracted(core, turn, mode),
                contracted(rotations[mode], turn, 1),
            )
            moved = max(moved, np.abs(turn - np.eye(len(turn))).max())
        if moved < 1e-7:
            break
    for mode in modes:
        order = np.argsort(-np.square(rows_along(core, mode)).sum(1), kind="stable")
        rotation = np.ascontiguousarray(rotations[mode][:, order])
        rotations[mode] = rotation * column_signs(contracted(factors[mode], rotation, 1))
    return rotations
