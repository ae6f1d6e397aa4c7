"""Reading a CP model's options, and saying what is wrong with a fit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._algebra.components import MAX_COMPONENTS
from ..._data import checks
from ..._data.checks import Array
from ..._data.labels import Labels
from ..._data.matching import matrix_like
from ..._data.notices import warn
from ..._kernels.constraints import FIXED, NONNEGATIVE, UNIMODAL
from ..._model.options import read_modes
from ..._model.smooth import read_smooth
from .fit import CPFit
from .model import CPModel
from .smooth import SmoothCP


def _read_fixed(fixed: Any, labels: Labels, rank: int) -> dict[int, Array]:
    if not isinstance(fixed, Mapping):
        raise TypeError(f"fixed must be a dict from modes to matrices, not {type(fixed).__name__}.")
    found = {}
    for mode, given in zip(labels.modes(list(fixed), "fixed"), fixed.values(), strict=True):
        where, shape = labels.phrase(mode), (labels.shape[mode], rank)
        matrix = matrix_like(given, labels.only(mode), f"fixed for {where}")
        if matrix.shape != shape:
            raise ValueError(
                f"fixed has shape {matrix.shape} for {where}, but needs {shape}: a column for "
                "every component."
            )
        if not matrix.any(0).all():
            raise ValueError(
                f"fixed has a column of zeros for {where}. Drop it, and lower the rank."
            )
        matrix = matrix / np.abs(matrix).max(0)
        found[mode] = matrix / np.linalg.norm(matrix, axis=0)
    if len(found) == len(labels.shape):
        raise ValueError("fixed leaves no mode to fit. To score new rows, use a fit's transform.")
    return found


def largest_rank(shape: tuple[int, ...]) -> int:
    """Any array of this shape is the sum of this many components."""
    return math.prod(shape) // max(shape)


def read_model(
    rank: Any,
    labels: Labels,
    *,
    nonnegative: Any = False,
    unimodal: Any = None,
    fixed: Any = None,
    smooth: Any = None,
) -> CPModel:
    shape = labels.shape
    if len(shape) < 3:
        raise ValueError(
            f"CP needs three or more modes, but x has shape {shape}. The components of a matrix "
            "can be rotated at will: use tucker(x, rank) for its principal components."
        )
    if rank is None:
        raise TypeError("rank is None. Give one, or choose it with select_cp_rank.")
    if checks.is_sequence(rank):
        raise TypeError(f"rank must be one whole number, which all modes share, not {rank!r}.")
    rank = checks.whole(rank, "rank", 1, MAX_COMPONENTS)
    if rank > largest_rank(shape):
        raise ValueError(
            f"rank is {rank}, but {largest_rank(shape)} components fit any array of shape {shape} "
            "exactly, so the data cannot identify more. Lower it."
        )
    rows = max(max(shape) * rank // 2, math.prod(shape) // sorted(shape)[-2])
    checks.within_limit((rows, rank), "The fit's working arrays", "Choose a lower rank.")
    known = {} if fixed is None else _read_fixed(fixed, labels, rank)
    positive = read_modes(nonnegative, labels, "nonnegative")
    peaked = read_modes(unimodal, labels, "unimodal")
    constraints = tuple(
        FIXED if mode in known else NONNEGATIVE * (mode in positive) + UNIMODAL * (mode in peaked)
        for mode in range(len(shape))
    )
    if splines := read_smooth(smooth, labels):
        for mode in (own.mode for own in splines if constraints[own.mode] & (FIXED | UNIMODAL)):
            raise ValueError(
                f"{labels.phrase(mode).capitalize()} is smooth, so it cannot be "
                f"{'fixed' if mode in known else 'unimodal'} too. Choose one."
            )
        return SmoothCP((rank,) * len(shape), constraints=constraints, fixed=known, splines=splines)
    return CPModel((rank,) * len(shape), constraints=constraints, fixed=known)


def identifiable_rank(shape: tuple[int, ...], center: tuple[int, ...]) -> int:
    """Above this rank, a CP model of such an array has other solutions that fit as well."""
    *others, longest = sorted(max(1, size - (mode in center)) for mode, size in enumerate(shape))
    loadings = sum(size - 1 for size in others)
    return (
        min(math.prod(others) - loadings, math.prod(others) * longest // (loadings + longest)) or 1
    )


def warn_of_trouble(fit: CPFit) -> None:
    shape, center = fit.labels.shape, fit.preprocessing.center
    if vanished := fit.rank - np.count_nonzero(fit.weights):
        cause = "Lower the rank."
        if fit.nonnegative:
            cause = (
                "Non-negative loadings cannot fit negative cells: lower the rank, or leave out "
                f"nonnegative for {'the centred mode' if center else 'a mode'}."
            )
        warn(f"{vanished} of the {fit.rank} components vanished, and have zero weights. {cause}")
    elif center and len(fit.nonnegative) == len(shape):
        warn(
            "Centred data are half negative, which non-negative loadings in every mode cannot fit. "
            "Leave out center, or name only the other modes in nonnegative."
        )
    elif not fit.fixed and fit.rank > (most := identifiable_rank(shape, center)):
        warn(
            f"An array of shape {shape} can identify at most {most} components, so other loadings "
            f"fit as well as these {fit.rank}. Lower the rank."
        )
    elif fit.degenerate or fit.diverging:
        cures = ["a lower rank", "centring" * (not center), "nonnegative" * (not fit.nonnegative)]
        warn(
            "The fit is degenerate: components cancel each other, and should not be interpreted. "
            f"Try {', '.join(filter(None, cures))}, or tucker, which lets components interact."
        )
