"""scikit-learn transformers, which turn each sample's slice of an array into its scores.

Samples lie along the first mode. Centring and scaling are part of the model, so a pipeline learns
them inside each fold. This module needs the "sklearn" extra.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from ._data.checks import Array, Seed
from ._data.notices import optional
from ._models.cp.dense import cp
from ._models.cp.sparse import sparse_cp
from ._models.tucker.dense import tucker
from ._models.tucker.sparse import sparse_tucker
from ._views import scores_in

optional("sklearn")

from sklearn import base  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted  # noqa: E402

__all__ = ["CPTransformer", "TuckerTransformer"]


def _shape(x: Any, fewest: int) -> tuple[int, ...]:
    """Refuse what scikit-learn would, in its words. The model reads the labels and the cells."""
    lenient = {"dtype": None, "allow_nd": True, "ensure_all_finite": False}
    cells = check_array(x, ensure_min_samples=fewest, input_name="X", **lenient)
    check_array(cells.reshape(len(cells), -1), **lenient)  # It counts only a matrix's features.
    return cells.shape


# scikit-learn reads the parameters from the signature of __init__, and has its own repr.
@dataclass(eq=False, repr=False, kw_only=True)
class _Transformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.BaseEstimator):
    """The options that all models share. None leaves one to the function that fits."""

    center: Any = None
    scale: Any = None
    l1: Any = None
    l2: Any = None
    n_nonzero: Any = None
    false_discovery: float | None = None
    penalty: str | None = None
    nonnegative: Any = None
    robust: bool | None = None
    smooth: Any = None
    n_starts: int | str | None = None
    tol: float | None = None
    max_iter: int | None = None
    rng: Seed = 0
    workers: int | None = None

    def _fit(self, x: Any, dense: Callable[..., Any], sparse: Callable[..., Any]) -> Self:
        _shape(x, fewest=2)
        params = self.get_params(deep=False)
        options = {name: value for name, value in params.items() if value is not None}
        penalised = options.keys() & {"l1", "l2", "n_nonzero", "false_discovery", "penalty"}
        fit = (sparse if penalised else dense)(x, **options)
        self._n_features_out = max(1, scores_in(fit, 0).shape[1])
        self.fit_, self.n_iter_ = fit, fit.n_iter
        self.n_features_in_ = fit.labels.shape[1]
        return self

    def transform(self, X: Any) -> Array:
        """The scores of samples, of shape ``(n_samples, rank)``, on the scale of the fit's own.

        ``X`` may have gaps, and is matched by label where it has labels. An empty sparse model
        gives one column of zeros, so that the rest of a pipeline can predict at chance.
        """
        check_is_fitted(self)
        shape, modes = _shape(X, fewest=1), len(self.fit_.labels.shape)
        if len(shape) != modes:
            raise ValueError(f"X has {len(shape)} modes, but the model has {modes}.")
        if isinstance(X, np.ndarray) and shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        scores = self.fit_.transform(X)
        return scores if scores.size else np.zeros((len(scores), 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        return tags


@dataclass(eq=False, repr=False)
class TuckerTransformer(_Transformer):
    """The scores of a Tucker model, as features.

    Score columns have length 1 over the training samples, so put a ``StandardScaler`` before any
    penalised learner.

    Parameters
    ----------
    ranks : int, sequence or dict
        As in `tucker`. The first mode's rank is the number of features.
    center, scale, nonnegative, robust, smooth, n_starts, tol, max_iter, rng, workers
        As in `tucker`.
    l1, l2, n_nonzero, false_discovery, penalty
        Any of them makes the model a `sparse_tucker`.

    Attributes
    ----------
    fit_ : TuckerFit
    n_features_in_ : int
        The size of the second mode.
    n_iter_ : int

    Examples
    --------
    >>> import fastmultiway as fm
    >>> from fastmultiway.estimators import TuckerTransformer
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> TuckerTransformer(2, center=0).fit(x[:15]).transform(x[15:]).shape
    (5, 2)
    """

    ranks: Any = 2

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to ``X``, of shape ``(n_samples, ...)``. ``y`` is ignored."""
        return self._fit(X, tucker, sparse_tucker)


@dataclass(eq=False, repr=False)
class CPTransformer(_Transformer):
    """The scores of a CP model, as features. See `TuckerTransformer`.

    Parameters
    ----------
    rank : int
        The number of components, and of features.
    center, scale, nonnegative, unimodal, fixed, robust, smooth
        As in `cp`.
    n_starts, tol, max_iter, rng, workers
        As in `cp`.
    l1, l2, n_nonzero, false_discovery, penalty
        Any of them makes the model a `sparse_cp`.

    Attributes
    ----------
    fit_ : CPFit

    Examples
    --------
    >>> import fastmultiway as fm
    >>> from fastmultiway.estimators import CPTransformer
    >>> x = fm.simulate_cp((20, 9, 5), 2, rng=0).x
    >>> CPTransformer(2).fit(x[:15]).transform(x[15:]).shape
    (5, 2)
    """

    rank: int = 2
    _: KW_ONLY
    unimodal: Any = None
    fixed: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to ``X``, of shape ``(n_samples, ...)``. ``y`` is ignored."""
        return self._fit(X, cp, sparse_cp)
