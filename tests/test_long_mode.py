"""A tensor with one long mode is fitted through a few passes, to what ordinary sweeps give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmultiway as fm
from fastmultiway._algebra import long_mode
from fastmultiway._data import observed, pending
from fastmultiway._data.labels import Labels

LAYOUTS = {"C": np.array, "F": np.asfortranarray, "float32": lambda x: x.astype(np.float32)}


@pytest.fixture
def any_size(monkeypatch):
    """Small data count as large, and their longest mode as long."""
    monkeypatch.setattr(observed, "PARALLEL_CELLS", 1)
    monkeypatch.setattr(pending, "PENDING_CELLS", 1)
    monkeypatch.setattr(long_mode, "_FEWEST_CELLS", 1)
    monkeypatch.setattr(long_mode, "_LONG", 1)


def noisy(shape, ranks, noise=1.0, **options):
    return fm.simulate_tucker(shape, ranks, noise_sd=noise, rng=0, **options).x


def slack(x, fit):
    """The most that any one factor could still gain, as a share of the SSE."""
    gains = []
    for mode, factor in enumerate(fit.factors):
        y = x
        for other, basis in enumerate(fit.factors):
            if other != mode:
                y = np.moveaxis(np.tensordot(y, basis, (other, 0)), -1, other)
        values = np.linalg.svd(np.moveaxis(y, mode, 0).reshape(len(factor), -1), compute_uv=False)
        gains.append(np.square(values[: factor.shape[1]]).sum() - np.square(fit.core).sum())
    return max(gains) / fit.sse


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize(
    ("center", "scale"), [((), ()), ((0,), (1,)), ((0, 2), (2, 1)), ((2, 1), (0,))]
)
def test_a_pass_multiplies_by_the_preprocessed_unfolding(any_size, center, scale, mode, layout):
    rng = np.random.default_rng(0)
    x = LAYOUTS[layout](rng.normal(3.0, 1.0, (5, 11, 3)))
    data = observed.Source(x, Labels(x.shape), center, scale).checked()
    rows = np.moveaxis(data.values, mode, 0).reshape(x.shape[mode], -1).astype(np.float64)
    directions = rng.standard_normal((rows.shape[1], 4))
    scores, images = long_mode._multiply(data.cells, mode, directions, False)
    assert_allclose(scores, rows @ directions, atol=1e-10)
    assert_allclose(images, rows.T @ rows @ directions, atol=1e-9)


@pytest.mark.parametrize("start", ["auto", "random", "hosvd"])
@pytest.mark.parametrize("scale", [None, 1])
def test_a_small_fit_is_stationary(any_size, start, scale):
    x = noisy((7, 30, 4), (2, 2, 2))
    x /= np.sqrt(np.square(x).mean((0, 2), keepdims=True))
    init = fm.hosvd(x, (2, 2, 2)) if start == "hosvd" else start
    fit = fm.tucker(x, (2, 2, 2), n_starts=1, init=init, scale=scale)
    assert fit.converged and slack(x, fit) < 1e-9
    assert_allclose(fit.sse, np.square(x - fit.reconstruct()).sum(), rtol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((30, 2000, 6), (4, 5, 3)), ((2000, 30, 6), (3, 3, 2)), ((30, 6, 2000), (4, 3, 9)),
        ((9, 1500, 5, 4), (3, 4, 2, 2)), ((30, 2000, 6), (4, 5, 6)), ((30, 2000, 6), (1, 1, 1)),
    ],
)  # fmt: skip
@pytest.mark.needs_jit
def test_fits_match_ordinary_sweeps(monkeypatch, shape, ranks, layout):
    x = LAYOUTS[layout](noisy(shape, ranks, 2.0))
    fit = fm.tucker(x, ranks, n_starts=1)
    assert_array_equal(fit.core, fm.tucker(x, ranks, n_starts=1, workers=1).core)
    monkeypatch.setattr(long_mode, "_FEWEST_CELLS", np.inf)
    swept = fm.tucker(x, ranks, n_starts=1)
    assert_allclose(fit.sse, swept.sse, rtol=1e-9)
    assert_allclose(fit.core, swept.core, atol=1e-3 * np.abs(swept.core).max())
    for ours, theirs in zip(fit.factors, swept.factors, strict=True):
        assert_allclose(ours, theirs, atol=1e-3)
        assert_allclose(ours.T @ ours, np.eye(ours.shape[1]), atol=1e-12)


@pytest.mark.needs_jit
def test_components_of_pure_noise_converge_after_directions_are_forgotten():
    x = noisy((30, 2000, 6), (2, 2, 2))
    fit = fm.tucker(x, (5, 5, 3), n_starts=1)
    assert fit.converged and fit.n_iter > long_mode._MOST_KEPT and slack(x, fit) < 1e-9
    assert_allclose(fit.sse, np.square(x - fit.reconstruct()).sum(), rtol=1e-10)


@pytest.mark.parametrize("ranks", [(3, 3, 2), (5, 6, 3)])
@pytest.mark.parametrize("noise", [0.0, 1e-6, 1e-3])
@pytest.mark.needs_jit
def test_nearly_exact_data_keep_their_digits(noise, ranks):
    x = noisy((30, 2000, 6), (3, 3, 2), noise)
    fit = fm.tucker(x, ranks, n_starts=1)
    assert fit.converged and fit.sse <= x.size * noise**2 + 1e-24 * fit.total_ss
    assert_allclose(fit.sse, np.square(x - fit.reconstruct()).sum(), 1e-6, 1e-24 * fit.total_ss)


@pytest.mark.parametrize("n_starts", [1, "auto"])
@pytest.mark.parametrize("row", [100, 777, 1999])
@pytest.mark.needs_jit
def test_a_component_in_one_row_is_found_among_weaker_ones(row, n_starts):
    x, rng = noisy((30, 2000, 6), (4, 4, 3)), np.random.default_rng(row)
    own = np.outer(rng.standard_normal(30), rng.standard_normal(6))
    x[:, row] += own * np.linalg.norm(x) / np.linalg.norm(own)
    assert np.abs(fm.tucker(x, (2, 2, 2), n_starts=n_starts).factors[1][row, 0]) > 0.9


@pytest.mark.parametrize("unit", [1e-100, 1.0, 1e100])
@pytest.mark.needs_jit
def test_structure_in_a_corner_is_found(unit):
    x = np.zeros((30, 2000, 6))
    x[10:, 1900:, 3:] = noisy((20, 100, 3), (2, 2, 2))
    expected = fm.tucker(x[10:, 1900:, 3:], (2, 2, 2)).sse
    assert_allclose(fm.tucker(x * unit, (2, 2, 2), n_starts=1).sse / unit**2, expected, rtol=1e-8)


@pytest.mark.needs_jit
def test_a_finished_fit_restarts_where_it_is():
    x = noisy((30, 2000, 6), (4, 5, 3), 5.0)
    fit = fm.tucker(x, (4, 5, 3), n_starts=1, tol=1e-13)
    again = fm.tucker(x, (4, 5, 3), init=fit)
    assert again.n_iter <= 2 and again.sse <= fit.sse * (1.0 + 1e-12)
    with pytest.warns(fm.ConvergenceWarning):
        assert fm.tucker(x, (4, 5, 3), n_starts=1, max_iter=1).n_iter == 1
