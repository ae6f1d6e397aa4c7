"""What findings and figures read from a result, whichever model made it."""

from typing import Any

import numpy as np

from ._data.checks import Array
from ._data.labels import Labels


def is_fit(result: Any) -> bool:
    """Whether a result has labelled loadings: ``factors`` for each mode, or ``axes`` for one."""
    has_loadings = hasattr(result, "factors") or hasattr(result, "axes")
    return has_loadings and isinstance(getattr(result, "labels", None), Labels)


def fit_in(result: Any) -> Any:
    """A fit itself, or the one that a selection, path or stability result holds."""
    for candidate in (getattr(result, "fit", None), getattr(result, "best", None), result):
        if is_fit(candidate):
            return candidate
    raise TypeError(
        f"Expected a fitted model, or a result with one, not a {type(result).__name__}."
    )


def factors_of(fit: Any) -> tuple[Array | None, ...]:
    """Each mode's loadings, with None for an unreduced mode."""
    if hasattr(fit, "reduced"):
        return tuple(fit.reduced)
    return tuple(fit.factors) if hasattr(fit, "factors") else (fit.axes,)


def observed_rows(fit: Any, mode: int) -> Array:
    """Whether each row had data. The loadings of one that had none are only placeholders."""
    observed = np.ones(fit.labels.shape[mode], bool)
    if unobserved := getattr(fit, "unobserved", ()):
        observed[unobserved[mode]] = False
    return observed


def scores_in(fit: Any, mode: int) -> Array:
    """The loadings of a mode whose rows are to be compared."""
    if (scores := factors_of(fit)[mode]) is None:
        raise ValueError(
            f"There are no scores in {fit.labels.phrase(mode)}: it is unreduced. Give it a rank."
        )
    return np.asarray(scores)
