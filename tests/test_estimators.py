"""The scikit-learn transformers."""

import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmultiway as fm
from fastmultiway.estimators import CPTransformer, TuckerTransformer

from .support import close, may_degenerate, may_not_converge, normal

SIMULATION = fm.simulate_cp((60, 8, 5), 2, rng=0)
X = xr.DataArray(SIMULATION.x, {"gene": list("abcdefgh")}, ("subject", "gene", "day"))
Y = SIMULATION.factors[0][:, 0] > np.median(SIMULATION.factors[0][:, 0])
MODELS = [(TuckerTransformer, fm.tucker, fm.sparse_tucker), (CPTransformer, fm.cp, fm.sparse_cp)]
KINDS = [model[0] for model in MODELS]


def three_way(x):
    """scikit-learn's checks make only matrices. Give each cell a second condition."""
    if np.asarray(x).ndim != 2:
        return x
    return np.stack([np.asarray(x)] * 2, axis=-1)


class OnMatrices:
    def fit(self, X, y=None):
        return super().fit(three_way(X))

    def transform(self, X):
        return super().transform(three_way(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class TuckerOnMatrices(OnMatrices, TuckerTransformer):
    pass


class CPOnMatrices(OnMatrices, CPTransformer):
    pass


@may_degenerate
@may_not_converge
@parametrize_with_checks([TuckerOnMatrices(1), CPOnMatrices(1)])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("kind", "dense", "sparse"), MODELS)
def test_new_samples_use_only_what_training_learnt(kind, dense, sparse):
    options = {"center": "subject", "scale": "gene"}
    for fit, more in ((dense, {}), (sparse, {"n_nonzero": {"gene": 4}})):
        found = kind(2, **options, **more).fit(X[:40] + 5.0).transform(X[40:, ::-1] + 5.0)
        close(found, fit(X[:40] + 5.0, 2, **options, **more).transform(X[40:] + 5.0))


@pytest.mark.parametrize("kind", KINDS)
def test_pipelines_searches_and_frames(kind):
    x = X.where(normal(*X.shape) < 1.5)
    pipeline = make_pipeline(kind(1, center=0), StandardScaler(), LogisticRegression())
    name = kind.__name__.lower()
    rank = next(key for key in pipeline.get_params() if key.startswith(f"{name}__rank"))
    search = GridSearchCV(clone(pipeline), {rank: [1, 2]}, cv=3, error_score="raise").fit(x, Y)
    assert search.best_score_ > 0.8
    frame = clone(kind(2).set_output(transform="pandas")).fit_transform(x)
    assert list(frame) == [f"{name}0", f"{name}1"] and len(frame) == 60


@may_degenerate
@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_model_predicts_at_chance(kind):
    x = normal(60, 20, 10)
    pipeline = make_pipeline(kind(2, l1="auto"), LogisticRegression()).fit(x, Y)
    close(pipeline.predict_proba(x), np.full((60, 2), 0.5))
