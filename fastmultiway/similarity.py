"""Comparing two CP models."""

from typing import Any

import numpy as np

from ._algebra.components import match_components, unit_columns
from ._data import checks
from ._data.checks import Array
from ._data.keys import positions
from ._data.labels import Labels
from ._data.matching import matched_pair


def _factors_of(model: Any, name: str) -> list[Any]:
    factors = getattr(model, "factors", model)
    if not isinstance(factors, list | tuple) or not factors:
        raise TypeError(
            f"{name} must be a fit, a simulation, a list of factors or (weights, factors), not "
            f"{type(model).__name__}. To compare two matrices, use congruence."
        )
    first = factors[0]
    weighted = len(factors) == 2 and (first is None or np.ndim(first) == 1)
    return list(factors[1] if weighted and isinstance(factors[1], list | tuple) else factors)


def _mode_order(ours: Labels | None, theirs: Labels | None, count: int) -> list[int]:
    """Where each of the first model's modes is in the second."""
    if ours and theirs and ours.names and theirs.names and set(ours.names) == set(theirs.names):
        return [theirs.names.index(name) for name in ours.names]
    return list(range(count))


def _units(factors: list[Array], name: str) -> list[Array]:
    if len(ranks := {factor.shape[1] for factor in factors}) > 1:
        raise ValueError(
            f"The factors of {name} have {sorted(ranks)} columns, but a CP model has one number."
        )
    peaks = (np.maximum(np.abs(factor).max(0, initial=0.0), 1e-300) for factor in factors)
    checks.within_square(factors[0].shape[1], f"Matching the components of {name}")
    return unit_columns([factor / peak for factor, peak in zip(factors, peaks, strict=True)])[1]


def factor_match(a: Any, b: Any, *, skip: Any = None, per_component: bool = False) -> Any:
    """How alike two CP models are, from 0 to 1, whatever their components' order, signs and sizes.

    A pair of components scores the product of their absolute cosines over the modes. One
    permutation pairs them, for the greatest total.

    Parameters
    ----------
    a, b : fit, simulation, list of (I_n, R) factors, or (weights, factors)
        Labelled ones are matched by label. Their ranks may differ.
    skip : mode or sequence of modes, optional
        Modes to leave out, such as the samples of two different studies.
    per_component : bool
        Return the score of each component of ``a``, and not their mean.

    Returns
    -------
    float, or ndarray of shape (R,)
        A component of ``a`` that is left without a partner scores 0.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> truth = fm.simulate_cp((20, 15, 10), 3, rng=0)
    >>> round(fm.factor_match(truth, [-factor[:, ::-1] for factor in truth.factors]), 6)
    1.0
    """
    first, second = _factors_of(a, "a"), _factors_of(b, "b")
    if len(first) != len(second):
        raise ValueError(f"a has {len(first)} modes and b has {len(second)}. They must match.")
    ours, theirs = getattr(a, "labels", None), getattr(b, "labels", None)
    labels = ours or theirs or Labels(tuple(map(len, first)))
    skipped, pairs = labels.modes(skip, "skip"), []
    for mode, other in enumerate(_mode_order(ours, theirs, len(first))):
        if mode in skipped:
            continue
        left, right = matched_pair(first[mode], second[other], (f"a[{mode}]", f"b[{other}]"))
        where = labels.phrase(mode)
        if len(left) != len(right):
            raise ValueError(
                f"In {where}, a has {len(left)} rows and b has {len(right)}. Pass skip={mode}."
            )
        if ours and theirs and ours.given(mode) is not None and theirs.given(other) is not None:
            advice = f" To leave it out, pass skip={mode}."
            rows = positions(ours.rows(mode), theirs.rows(other), f"In b, {where}", advice)
            right = right if rows is None else right[rows]
        pairs.append((left, right))
    if not pairs:
        raise ValueError("skip leaves no mode to compare.")
    lefts, rights = map(list, zip(*pairs, strict=True))
    scores = np.abs(match_components(_units(lefts, "a"), _units(rights, "b"))[1].prod(0))
    if checks.flag(per_component, "per_component"):
        return scores
    return float(scores.mean()) if scores.size else 0.0
