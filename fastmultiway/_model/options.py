"""Reading the options that every multiway model takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._algebra.ranks import Ranks
from .._algebra.subspaces import Effort
from .._algebra.workspace import Factors
from .._data import checks
from .._data.checks import Array
from .._data.keys import same_labels
from .._data.labels import Labels
from .._data.matching import matrix_like, read_broadcast
from .._data.observed import Source, compact
from .result import MultiwayFit

TOL, MAX_ITER = 1e-10, 10_000


def read_modes(option: Any, labels: Labels, name: str) -> tuple[int, ...]:
    """True for every mode, a flag for each, or some modes."""
    if isinstance(option, bool | np.bool_):
        return tuple(range(len(labels.shape))) if option else ()
    flags = checks.is_sequence(option) and any(isinstance(f, bool | np.bool_) for f in option)
    if flags or isinstance(option, Mapping):
        given = labels.per_mode(option, name, False)
        return tuple(mode for mode, flag in enumerate(given) if checks.flag(flag, name))
    return labels.modes(option, name)


def read_effort(n_starts: Any, tol: Any, max_iter: Any, rng: Any, init: Any = "auto") -> Effort:
    starts = None if isinstance(init, str) else 1
    if not checks.is_auto(n_starts):
        starts = checks.whole(n_starts, 'n_starts, unless "auto",', 1, checks.MAX_STARTS)
    max_iter = checks.whole(max_iter, "max_iter")
    return Effort(starts, checks.real(tol, "tol"), max_iter, checks.kernel_seed(rng))


def _factors_of(earlier: MultiwayFit, labels: Labels) -> list[Any]:
    """An earlier fit's factors, with their labels where those are the data's."""
    if len(earlier.reduced) != len(labels.shape):
        return []
    by_name = labels.names and set(labels.names) == set(earlier.labels.names or ())
    theirs = map(earlier.labels.mode, labels.names or ()) if by_name else range(len(labels.shape))
    return [
        earlier.loadings(other)
        if earlier.reduced[other] is not None
        and same_labels(labels.given(mode), earlier.labels.given(other))
        else earlier.reduced[other]
        for mode, other in enumerate(theirs)
    ]


def read_init(init: Any, labels: Labels, ranks: Ranks) -> Factors | None:
    """Starting factors: None for the model's own, and none at all for a random start."""
    if isinstance(init, str):
        return None if checks.choice(init, "init", ("auto", "random")) == "auto" else ()
    given = _factors_of(init, labels) if isinstance(init, MultiwayFit) else init
    if not isinstance(given, list | tuple) or len(given) != len(ranks):
        raise ValueError(
            f'init must be "auto", "random", an earlier fit or a list of {len(ranks)} factors.'
        )
    factors: list[Array | None] = [None] * len(ranks)
    for mode, matrix in enumerate(given):
        if matrix is not None:
            factor = matrix_like(matrix, labels.only(mode), f"init[{mode}]")
            shape = labels.shape[mode], ranks[mode]
            if factor.shape[0] != shape[0] or (factor.shape != shape and given is init):
                raise ValueError(
                    f"init has shape {factor.shape} for {labels.phrase(mode)}, but needs {shape}."
                )
            factors[mode] = factor / (np.abs(factor).max(initial=0.0) or 1.0)
    return factors


def read_source(
    values: Array, labels: Labels, center: Any, scale: Any, cell_weights: Any = None
) -> Source:
    source = Source(values, labels, labels.modes(center, "center"), labels.modes(scale, "scale"))
    if cell_weights is None:
        return source
    weights = read_broadcast(cell_weights, labels, "cell_weights")
    if np.isnan(weights).any():  # Weights that were worked out from x have its gaps.
        weights = np.where(np.isnan(weights) & np.isnan(values), 0.0, weights)
    if not (np.isfinite(weights).all() and weights.min() >= 0.0 and weights.any()):
        raise ValueError(
            "cell_weights must be finite, not negative and not all zero. Use 0 to leave a cell out."
        )
    return source if (weights == 1.0).all() else source.weighted(compact(weights))


def unconverged_message(max_iter: int) -> str:
    return f"The fit did not converge in max_iter={max_iter} sweeps. Raise max_iter or tol."
