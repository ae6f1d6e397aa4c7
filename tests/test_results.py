"""Printing, converting, saving and pickling results."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr

import fastmultiway as fm
from fastmultiway._data.results import Result

from .results import MAKERS, TABLES, X, figures_of, result_of
from .support import ROOT, assert_identical, close

FORMAT_1 = ROOT / "tests" / "data" / "format_1"
RELEASE_0_1 = json.loads((FORMAT_1.parent / "format_1.json").read_text(encoding="utf-8"))
every_kind = pytest.mark.parametrize("kind", MAKERS)


def test_every_public_result_has_a_fixture():
    public = {kind for kind in vars(fm).values() if isinstance(kind, type) and Result in kind.mro()}
    assert {type(result_of(kind)) for kind in MAKERS} == public


@every_kind
def test_survives_saving_and_pickling(kind, tmp_path):
    result = result_of(kind)
    result.save(tmp_path / "result")
    for copy in (fm.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert_identical(copy, result)
        assert (copy.summary(), repr(copy)) == (result.summary(), repr(result))
        xr.testing.assert_identical(copy.to_xarray(), result.to_xarray())
    assert len(repr(result)) < 120


@pytest.mark.parametrize("kind", sorted(path.stem for path in FORMAT_1.glob("*.npz")))
def test_files_of_format_1_open_whole(kind, tmp_path):
    path = FORMAT_1 / f"{kind}.npz"
    saved = fm.load(path)
    assert type(saved) is type(result_of(kind))
    absent = result_of(kind).to_xarray().keys() - saved.to_xarray().keys()
    assert saved.summary() and all(name.endswith("p_value") for name in absent)  # None was saved.
    with np.load(path) as before:
        fields = json.loads(before["fastmultiway"].tobytes())["result"]["record"][1]
        plain = {name: value for name, value in fields.items() if not isinstance(value, dict)}
        arrays = {
            name: before[value["array"]]
            for name, value in fields.items()
            if name not in plain and "array" in value
        }
    kept = {name: value for name, value in (plain | arrays).items() if hasattr(saved, name)}
    assert any(value is not None for value in kept.values())
    for name, value in kept.items():
        if value is not None:
            np.testing.assert_equal(getattr(saved, name), value, err_msg=name)
    saved.save(tmp_path / "again.npz")
    assert_identical(fm.load(tmp_path / "again.npz"), saved)


@pytest.mark.parametrize("kind", RELEASE_0_1)
def test_files_of_format_1_say_what_their_release_said(kind):
    """The expected figures are what release 0.1.0 gives for the same files.

    They leave out the `coordinates` of sparse STATIS, whose definition has changed.
    """
    found = figures_of(fm.load(FORMAT_1 / f"{kind}.npz"))
    for name, expected in RELEASE_0_1[kind].items():
        close(np.asarray(found[name], float), np.array(expected, float), 1e-9)


def test_saved_fits_still_score_new_data():
    fit, tables = fm.load(FORMAT_1 / "sparse_tucker.npz"), fm.load(FORMAT_1 / "statis_dual.npz")
    close(fit.transform(X), fit.factors[0], 1e-4)
    close(tables.transform(TABLES["_a"]), tables.scores[2])


@every_kind
def test_html_shows_labels_as_text(kind):
    page = result_of(kind)._repr_html_()
    assert "<table>" in page and "<b>" not in page and "<i>" not in page
    assert page.count("&lt;b&gt;") >= ("<b>" in result_of(kind).summary())


def test_results_are_frozen():
    fit = result_of("tucker")
    with pytest.raises(ValueError, match="read-only"):
        fit.factors[0][0] = 0.0
    with pytest.raises(AttributeError):
        fit.sse = 0.0
