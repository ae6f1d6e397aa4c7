"""Figures: every result has one, and its text is legible and as typed."""

import itertools

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Annotation

import fastmultiway as fm

from .results import AWKWARD, MAKERS, X, result_of
from .support import close, may_degenerate, normal


def assert_legible(ax):
    ax.figure.canvas.draw()
    names = [text for text in ax.texts if isinstance(text, Annotation)]
    for texts in (ax.get_xticklabels(), ax.get_yticklabels(), names):
        boxes = [t.get_window_extent() for t in texts if t.get_visible() and t.get_text()]
        assert not any(a.padded(-1).overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert ax.get_xlabel() and ax.get_ylabel()


@pytest.mark.parametrize("kind", MAKERS)
def test_every_result_has_an_overview(kind):
    figure = fm.plot.overview(result_of(kind))
    figure.canvas.draw()  # "$x^$" would raise here, if it were read as mathematics.
    assert sum(bool(ax.get_xlabel() and ax.get_ylabel()) for ax in figure.axes) >= 3


def test_labels_appear_as_typed():
    ax = fm.plot.loadings(result_of("tucker"), result_of("sparse_tucker"), mode=1)
    assert_legible(ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == AWKWARD
    legend = fm.plot.trajectories(result_of("statis_dual")).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == AWKWARD[:3]
    assert_legible(fm.plot.diagnostics(result_of("tucker"), X, mode=1))


def test_zeros_are_blank_on_the_given_axes():
    fit, (_, ax) = result_of("sparse_tucker"), pyplot.subplots()
    assert fm.plot.loadings(fit, mode=1, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array().mask, fit.factors[1] == 0.0)


def test_a_biplot_multiplies_out_to_the_model():
    fit = fm.tucker(normal(9, 7, 4), 2)
    points, tips = (np.array(group.get_offsets()) for group in fm.plot.biplot(fit).collections)
    close(points @ tips.T, fit.reconstruct() @ fit.factors[2][:, 0])


@pytest.mark.parametrize("size", [6, 400])
def test_text_never_overlaps(size):
    x = fm.simulate_tucker((30, size, 4), 2, rng=0).x
    x = xr.DataArray(x, {"gene": [f"gene {k}" for k in range(size)]}, ("site", "gene", "day"))
    result, tables = fm.tucker_stability(x, 2, n_resamples=10, rng=0), fm.statis_dual(x)
    for name in ("loadings", "frequencies", "intervals", "loading_frequencies"):
        assert_legible(getattr(fm.plot, name)(result, mode="gene"))
    for ax in (fm.plot.biplot(result), fm.plot.compromise(tables), fm.plot.trajectories(tables)):
        assert_legible(ax)


@may_degenerate
def test_empty_and_single_models_draw():
    results = [
        fm.tucker_stability(normal(30, 20, 10), 2, n_resamples=4, rng=0),
        fm.sparse_tucker(normal(30, 20, 10), 2),
        fm.tucker(normal(5, 4), 1),
        fm.statis_dual([normal(9, 3)], 1),
    ]
    for result in results:
        figure = fm.plot.overview(result)
        figure.canvas.draw()
        assert len(figure.axes) >= 3
    with pytest.raises(TypeError, match="shows a RankSelection, not a TuckerFit"):
        fm.plot.scree(results[2])
