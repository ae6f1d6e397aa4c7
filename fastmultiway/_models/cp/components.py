"""Sizes, order and signs of CP components, and the signs of trouble in them."""

import math
from collections.abc import Sequence

import numpy as np

from ..._algebra.components import match_components, unit_columns
from ..._algebra.tensors import contracted, expand, project_on
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.constraints import FIXED, FREE
from ..._kernels.linalg import column_signs, pseudo_inverse

DEGENERATE = -0.85  # The customary limit for the product of two components' cosines.
_LARGEST_CORE = 1 << 24  # Cells. A core of many modes can dwarf the data.


def grams_of(factors: Sequence[Array]) -> Array:
    """Each factor's Gram matrix, in an (N, R, R) array."""
    return np.array([contracted(factor, factor, 0) for factor in factors])


def least_congruence(grams: Array) -> float:
    """The lowest product of two components' cosines over the modes."""
    products = grams.prod(0)
    sizes = np.sqrt(products.diagonal())
    sizes[sizes == 0.0] = 1.0
    return float((products / sizes / sizes[:, None]).min(initial=1.0))


def standard_form(
    weights: Array, units: Sequence[Array], constraints: Sequence[int], samples: int
) -> tuple[Array, list[Array]]:
    """Components by falling weight, with the largest loading of each column positive.

    Signs flip in pairs, so one mode takes what is left: the samples', unless it is constrained.
    """
    order = np.argsort(-weights, kind="stable")
    units = [unit.take(order, 1) for unit in units]
    free = [mode for mode, constraint in enumerate(constraints) if constraint == FREE]
    for mode in free:
        taker = samples if samples in free else free[0]
        if mode != taker:
            signs = column_signs(units[mode])
            units[mode] *= signs
            units[taker] *= signs
    return weights[order], units


def toward_constraints(factors: Sequence[Array], constraints: Sequence[int]) -> list[Array]:
    """A free model with its signs flipped in pairs, to suit modes that should be positive."""
    factors = list(factors)
    taker = constraints.index(FREE) if FREE in constraints else None
    for mode, constraint in enumerate(constraints):
        if constraint != FREE and not constraint & FIXED:
            factor = factors[mode]
            signs = np.copysign(1.0, np.einsum("ir,ir->r", factor, np.abs(factor)))
            factors[mode] = factor * signs
            if taker is not None:
                factors[taker] = factors[taker] * signs
    return factors


def core_consistency(data: Observed, weights: Array, units: Sequence[Array]) -> float:
    """``1 − ‖G − I‖² / R``, for G the least-squares Tucker core of these factors.

    The weights are in falling order. Each is spread evenly over the modes, and gaps are filled
    from the model.
    """
    rank, count = np.count_nonzero(weights), len(units)
    if not 0 < rank**count <= max(data.cells.size, _LARGEST_CORE):
        return math.nan
    factors = [unit[:, :rank] * weights[:rank] ** (1.0 / count) for unit in units]
    inverses, ones = [pseudo_inverse(factor).T for factor in factors], np.ones(rank)
    if data.weights is None and data.row_weights is None:
        fitted = [contracted(f, inverse, 0) for f, inverse in zip(factors, inverses, strict=True)]
        excess = project_on(data.cells, inverses) - expand(ones, fitted)
    else:
        residuals, cell_weights = expand(ones, factors), data.all_weights
        residuals -= data.values
        residuals *= cell_weights
        excess = project_on(residuals, inverses) / cell_weights.max()
    return 1.0 - float(np.vdot(excess, excess)) / rank


def component_agreement(first: Sequence[Array], second: Sequence[Array]) -> float:
    """The worst matched component's product of cosines."""
    cosines = match_components(unit_columns(first)[1], unit_columns(second)[1])[1]
    return float(np.abs(cosines.prod(0)).min())
