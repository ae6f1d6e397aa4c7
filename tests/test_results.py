"""Printing, converting, saving and pickling results."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastmultiway as fm
from fastmultiway._data.results import Result

from .results import MAKERS, TABLES, X, result_of
from .support import ROOT, assert_identical, close, normal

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


@every_kind
def test_files_of_format_1_open_whole(kind, tmp_path):
    path = ROOT / "tests" / "data" / "format_1" / f"{kind}.npz"
    saved = fm.load(path)
    assert type(saved) is type(result_of(kind))
    assert saved.summary() and saved.to_xarray().keys() == result_of(kind).to_xarray().keys()
    saved.save(tmp_path / "again.npz")
    with np.load(path) as before, np.load(tmp_path / "again.npz") as after:
        np.testing.assert_equal(dict(after), dict(before))


def test_saved_fits_still_score_new_data():
    folder = ROOT / "tests" / "data" / "format_1"
    fit, tables = fm.load(folder / "sparse_tucker.npz"), fm.load(folder / "statis_dual.npz")
    close(fit.transform(X), fit.factors[0], 1e-4)
    close(tables.transform(TABLES["_a"]), tables.scores[2])


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2020", periods=3, freq="Q"),
        pd.date_range("2020", periods=3, tz="Europe/Madrid"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex(list("bac")),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.Index([1, "1", 2.5]),
    ],
)
def test_labels_of_any_type_are_saved(labels, tmp_path):
    fit = fm.tucker(pd.DataFrame(normal(3, 4), labels), 2)
    fit.save(tmp_path / "fit.npz")
    assert list(fm.load(tmp_path / "fit.npz").loadings(0).index) == list(labels)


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


def test_bad_files_are_refused(tmp_path):
    path = tmp_path / "fit.npz"
    result_of("tucker").save(path)
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"a,b\n1,2\n", pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a result saved by fastmultiway"):
            fm.load(path)
    np.savez(path, x=np.ones(3))
    with pytest.raises(ValueError, match="not a result saved by fastmultiway"):
        fm.load(path)
    np.savez(path, fastmultiway=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        fm.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    result_of("tucker").save(tmp_path / "fit.npz")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        result_of("statis").save(tmp_path / "fit.npz")
    assert_identical(fm.load(tmp_path / "fit.npz"), result_of("tucker"))
    assert len(list(tmp_path.iterdir())) == 1
