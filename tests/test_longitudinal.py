"""A whole study of infants' microbiomes, from the file on its real days to a finding."""

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmultiway as fm
from fastmultiway.estimators import TuckerTransformer

from .support import may_degenerate, reference

pytestmark = [pytest.mark.needs_jit, may_degenerate]


@pytest.fixture(scope="module")
def ecam():
    table = pd.read_csv(reference("data/ecam.csv.gz"))
    counts = fm.from_long(table, ["infant", "day"], list(table.columns[4:]), aggregate="sum")
    return fm.clr(counts.rename(variable="taxon"), "taxon"), table.groupby(
        "infant"
    ).delivery.first()


def test_delivery_goes_with_stable_taxa(ecam):
    x, delivery = ecam
    result = fm.tucker_stability(x, (3, 2, 3), center="infant", smooth="day", n_resamples=20, rng=0)
    tests = fm.associate(result, delivery, rng=0)
    ax = fm.plot.frequencies(result, mode="taxon")

    assert tests[tests.component != "all"].adjusted_p.min() < 0.05
    ax.figure.canvas.draw()
    named = {label.get_text() for label in ax.get_yticklabels()}
    stable = {*x.taxon.values[result.modes["taxon"].stable]}
    assert len(named) >= 10 and named <= stable and len(stable) < x.sizes["taxon"] / 2


def test_delivery_is_predicted_in_a_pipeline(ecam):
    x, delivery = ecam
    model = TuckerTransformer((3, 2, 3), center="infant", smooth="day", n_starts=1)
    pipeline = make_pipeline(model, StandardScaler(), LogisticRegression())
    folds, y = StratifiedKFold(shuffle=True, random_state=0), delivery[x.infant.values]
    assert cross_val_score(pipeline, x, y, cv=folds, scoring="roc_auc").mean() >= 0.8
