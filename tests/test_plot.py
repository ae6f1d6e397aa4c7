"""Figures: every result has one, and its text is legible and as typed."""

import itertools
import types

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Annotation

import fastmultiway as fm
from fastmultiway._data.labels import Labels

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


def study(days, genes=8, subjects=20):
    x = fm.simulate_tucker((subjects, genes, len(days)), 2, active=(1, 0.5, 1), rng=0).x
    coords = {"gene": [f"g{k}" for k in range(genes)], "day": days}
    coords["arm"] = "subject", ["a", "b"] * (subjects // 2)
    return xr.DataArray(x, coords, ("subject", "gene", "day"))


def ticks(axis):
    axis.figure.canvas.draw()
    return [label.get_text() for label in axis.get_ticklabels()]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("days", "places"),
    [
        ([30, 1, 7, 2], [1, 2, 7, 30]),
        (["30", "1", "7", "2.5"], [1, 2.5, 7, 30]),
        (pd.to_datetime([30, 1, 7, 2], unit="D"), np.array([1, 2, 7, 30], "M8[D]")),
        (pd.period_range("2020", periods=4, freq="Y")[[3, 0, 2, 1]], range(4)),
        (pd.CategoricalIndex(list("azcy"), list("zyca"), ordered=True), range(4)),
    ],
)
def test_an_ordered_mode_is_drawn_on_its_own_axis(days, places):
    fit = fm.tucker(study(days), 2)
    ax = fm.plot.loadings(fit, mode="day")
    assert_legible(ax)
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), places)
    close(ax.lines[1].get_ydata(), fit.factors[2][[1, 3, 2, 0], 1])


def test_numbers_that_only_name_rows_get_no_curve():
    x = study([1, 2, 3]).assign_coords(subject=range(101, 121))
    for fit in (fm.tucker(x, 2), fm.tucker(x.rename(subject="cow"), 2)):
        assert fm.plot.loadings(fit).images
    assert fm.plot.loadings(fm.tucker(x.rename(day="treatment"), 2), mode=2).images
    assert fm.plot.loadings(fm.tucker(x, 2, center="day"), mode=2).lines
    waves = np.sin(np.outer(np.linspace(0.0, 3.0, 50), [1, 2]))
    assert fm.plot.loadings(fm.tucker(waves @ normal(2, 6), 2)).lines


def test_bands_and_leading_rows_come_from_the_resamples():
    result = fm.tucker_stability(study([0, 1, 5, 9], genes=200), 2, n_resamples=10, rng=0)
    ax = fm.plot.loadings(result, mode="day", level=0.9)
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[:, 1]) == set(result.intervals("day", 0.9)[..., 0].flat)
    assert legend_of(ax)[-1] == "90% interval"
    ax = fm.plot.loadings(result, mode="gene", component=2, n_rows=12)
    column = result.fit.loadings("gene")[2][result.loading_frequency("gene")[:, 1] >= 0.8]
    expected = column[column.abs().nlargest(12).index].sort_values(ascending=False)
    assert ticks(ax.yaxis) == list(expected.index)
    close([bar.get_width() for bar in ax.patches], expected)


@pytest.mark.parametrize("name", ["loadings", "frequencies", "intervals", "loading_frequencies"])
def test_every_row_drawn_of_a_long_mode_is_named(name):
    result = fm.tucker_stability(study([0, 1, 5], genes=200), 2, n_resamples=5, rng=0)
    for given in (None, pyplot.subplots(figsize=(4, 3), layout="constrained")[1]):
        ax = getattr(fm.plot, name)(result, mode="gene", ax=given)
        assert len(ticks(ax.yaxis)) == int(abs(np.diff(ax.get_ylim())[0])) >= 10


def test_scores_are_coloured_by_label():
    fit = fm.tucker(study([1, 2, 3]).assign_coords(subject=list("ABCDEFGHIJKLMNOPQRST")), 2)
    arm = pd.Series(["$x^$", "_b"] * 9 + ["$x^$", None], fit.labels.rows(0), name="arm")
    ax = fm.plot.scores(fit, arm[::-1])
    assert_legible(ax)
    assert legend_of(ax) == ["$x^$", "_b", "Missing"]
    close(ax.collections[0].get_offsets(), fit.factors[0][::2])
    assert legend_of(fm.plot.scores(fit, "arm")) == ["a", "b"]
    close(fm.plot.scores(fit, np.arange(20.0)).collections[0].get_array(), range(20))
    ax = fm.plot.scores(fit, "arm", axes=2)
    close(ax.collections[0].get_offsets()[:, 1], fit.factors[0][:, 1])
    assert ticks(ax.xaxis) == ["a", "b"]


def test_dropped_variables_are_not_named():
    x = study([1, 2, 3])
    fit = fm.sparse_tucker(x, 2, penalty="rows", n_nonzero={"gene": 3})
    tables = fm.sparse_statis_dual(x, 2, n_nonzero=2)
    drawn = [(fm.plot.biplot(fit), fit.supports[1])]
    drawn += [(draw(tables), tables.support) for draw in (fm.plot.compromise, fm.plot.trajectories)]
    for ax, kept in drawn:
        assert {text.get_text() for text in ax.texts} & {*x.gene.values} == {*x.gene.values[kept]}


def test_only_ordered_tables_are_joined():
    ordered, unordered = (fm.statis_dual(study(days), 2) for days in ([3, 1, 2], list("cab")))
    line = fm.plot.trajectories(ordered, rows="g1").lines[0]
    places = dict(zip(ordered.table_labels.rows(0), ordered.partial_coordinates[:, 1], strict=True))
    close(line.get_xydata(), [places[day] for day in (1, 2, 3)])
    assert all(len(line.get_xdata()) == 2 for line in fm.plot.trajectories(unordered).lines)


def test_the_figures_of_statis():
    fit = fm.statis_dual(study([1, 2, 3]), 2)
    heights = [bar.get_height() for bar in fm.plot.scree(fit).patches]
    close(heights, np.linalg.eigvalsh(fit.compromise)[::-1] / np.trace(fit.compromise))
    close(fm.plot.rv(fit).images[0].get_array(), fit.rv)
    close(fm.plot.individuals(fit).collections[2].get_offsets(), fit.scores[2])
    assert legend_of(fm.plot.individuals(fit, "arm")) == ["a", "b"]


def test_profiles_follow_each_tables_own_rows():
    times = [np.arange(count) / 2.0 for count in (8, 9, 11)]
    tables = [pd.DataFrame(np.outer(np.sin(t), [1, 2, 4]), pd.Index(t, name="t")) for t in times]
    fit = fm.parafac2(tables, 1)
    for line, time, scores, weights in zip(
        fm.plot.profiles(fit).lines, times, fit.scores, fit.weights, strict=False
    ):
        close(line.get_xydata(), np.c_[time, scores * weights])
    assert "t" in [ax.get_xlabel() for ax in fm.plot.overview(fit).axes]


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_split_halves_are_aligned(model):
    x = study([1, 2, 4, 8]).copy(data=fm.simulate_cp((20, 8, 4), 2, rng=0).signal)
    halves = fm.split_half(x, 2, model=model, n_splits=3, rng=0)
    close(fm.plot.split_half(halves).collections[0].get_offsets()[:, 1], halves.scores)
    curves = [line.get_ydata() for line in fm.plot.split_half(halves, mode="day").lines]
    close(curves[2:4], curves[:2], 1e-4)
    for dots in fm.plot.split_half(halves, mode="gene").collections:
        close(*np.array(dots.get_offsets()).T, 1e-4)


def test_the_evidence_on_a_cp_rank():
    choice = fm.select_cp_rank(fm.simulate_cp((20, 8, 6), 2, rng=0).x, 3)
    ax = fm.plot.scree(choice)
    close(ax.lines[1].get_xydata(), np.c_[1:4, np.maximum(choice.core_consistency, 0.0)])
    assert "Chosen: 2" in legend_of(ax)


def test_an_overview_of_one_mode():
    for kind in ("tucker", "tucker_stability", "rank_selection"):
        figure = fm.plot.overview(result_of(kind), mode="$gene^$")
        figure.canvas.draw()
        titles = [ax.get_title() for ax in figure.axes]
        assert "Loadings of $gene^$" in titles and not any("_day" in title for title in titles)


@may_degenerate
def test_an_empty_model_says_so():
    noise = normal(30, 20, 10)
    resampled = {"n_resamples": 3, "rng": 0}
    for result in (
        fm.sparse_tucker(noise, 2),
        fm.tucker_stability(noise, 2, **resampled),
        fm.sparse_statis_dual(noise),
        fm.statis_dual_stability(noise, **resampled),
    ):
        for mode in (None, 0):
            figure = fm.plot.overview(result, mode=mode)
            figure.canvas.draw()
            assert any("is empty" in text.get_text() for ax in figure.axes for text in ax.texts)


def test_a_new_model_needs_only_labels_and_factors():
    fit = types.SimpleNamespace(labels=Labels((20, 4)), factors=(normal(20, 2), normal(4, 2)))
    titles = [ax.get_title() for ax in fm.plot.overview(fit).axes]
    assert titles[:2] == ["Scores of mode_0", "Loadings of mode_1"]
    fit._panels = lambda: [("scores", {"mode": 1})]
    assert [ax.get_title() for ax in fm.plot.overview(fit).axes] == ["Scores of mode_1"]
