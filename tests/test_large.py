"""Large, complete data are read where they lie, and give what a preprocessed copy gives."""

import pickle
import signal
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmultiway as fm
from fastmultiway._algebra import long_mode
from fastmultiway._algebra.subspaces import SubspaceFitter
from fastmultiway._algebra.tensors import contracted
from fastmultiway._data import checks, observed, pending
from fastmultiway._data.labels import Labels
from fastmultiway._data.observed import NO_WEIGHT, RowWeights, Source
from fastmultiway._data.patched import patch
from fastmultiway._model import row_test
from fastmultiway._model.standard_rows import Standardizer
from fastmultiway._models.tucker import sparse_fitter
from fastmultiway._runtime import tasks

STEPS = [
    ((0,), (1,)), ((1,), ()), ((), (2,)), ((2,), (0, 1)), ((0, 2), (1,)), ((1,), (1,)),
    ((), (2, 0, 1)),
]  # fmt: skip
LAYOUTS = {"C": np.array, "F": np.asfortranarray, "float32": lambda x: x.astype(np.float32)}


@pytest.fixture
def both(monkeypatch):
    """Runs a function on the copying path, and then with any data counting as large."""

    def run(function):
        copied = function()
        with monkeypatch.context() as patch:
            patch.setattr(observed, "PARALLEL_CELLS", 1)
            patch.setattr(pending, "PENDING_CELLS", 1)
            patch.setattr(pending, "_SLAB_CELLS", 100)
            return copied, function()

    return run


def study(shape=(12, 15, 5), mean=5.0, noise=0.1):
    """Two components, each on a third of the variables, whose means and units differ."""
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal((size, 2)) for size in shape)
    b = (b + np.sign(b)) * (np.arange(shape[1])[:, None] % 3 == [0, 1])
    x = np.einsum("ir,jr,kr->ijk", a, b, c) + noise * rng.standard_normal(shape)
    return (x + mean * rng.random((1, *shape[1:]))) * rng.uniform(0.5, 2.0, (shape[1], 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weighted", [None, 0, 1])
@pytest.mark.parametrize(("center", "scale"), STEPS)
def test_pending_cells_are_the_preprocessed_cells(both, center, scale, weighted, layout):
    x, rows = LAYOUTS[layout](study((6, 7, 4))), None
    if weighted is not None:
        rows = RowWeights(weighted, np.maximum(np.arange(x.shape[weighted]) % 3, NO_WEIGHT))
    copied, found = both(Source(x, Labels(x.shape), center, scale, None, rows).checked)
    assert isinstance(found.cells, pending.Pending) and found.cells.raw is x
    assert_allclose(found.total, copied.total, rtol=1e-11)
    assert_allclose(found.preprocessing.offset, copied.preprocessing.offset, atol=1e-12)
    assert_allclose(found.preprocessing.unit, copied.preprocessing.unit, rtol=1e-11)
    assert_allclose(found.values, copied.values, atol=1e-11)
    cells = pickle.loads(pickle.dumps(found.cells))
    for mode, size in enumerate(x.shape):
        matrix = np.random.default_rng(mode).standard_normal((size, 2))
        expected = np.moveaxis(np.tensordot(copied.values, matrix, (mode, 0)), -1, mode)
        assert_allclose(contracted(cells, matrix, mode), expected, atol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_patch_is_read_with_the_cells(layout):
    x, rng = LAYOUTS[layout](study((6, 7, 4))), np.random.default_rng(0)
    cells = pending.times_rows(pending.Pending(x, {}), 1, rng.uniform(1.0, 2.0, 7))
    changes = rng.standard_normal(x.shape) * (rng.random(x.shape) < 0.2)
    expected = pending.plain(cells) + changes
    patched = patch(cells, np.array(np.nonzero(changes)), changes[changes != 0.0])
    patched = pickle.loads(pickle.dumps(patched))
    assert_allclose(pending.plain(patched), expected)
    for mode, size in enumerate(x.shape):
        assert_allclose(patched.take(np.array([1, 3]), mode), expected.take([1, 3], mode))
        rows, matrix = np.moveaxis(expected, mode, 0).reshape(size, -1), rng.random((size, 2))
        assert_allclose(contracted(patched, matrix, mode), contracted(expected, matrix, mode))
        directions = rng.random((rows.shape[1], 2))
        images = long_mode._multiply(patched, mode, directions, False)[1]
        assert_allclose(images, rows.T @ rows @ directions)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wild", [40.0, 1e13])
@pytest.mark.parametrize(("center", "mode"), [((0,), 1), ((0,), 2), ((), 1)])
def test_rows_are_standardised_alike_in_place(both, center, mode, wild, layout):
    x, scales = study((40, 15, 5), noise=1.0), np.linspace(0.6, 2.5, 40)
    x[3, 4, 1], x[7, 0, 2] = wild, -40.0
    source = Source(LAYOUTS[layout](x), Labels(x.shape), center, (1,))
    standardizer = Standardizer(0, mode, bool(center), scales, x.shape[mode], 0.0)
    copied, found = both(lambda: standardizer.apply(source.checked().cells))
    assert isinstance(found.cells, pending.Pending) or wild > 40.0
    assert_allclose(found.variances, copied.variances, rtol=1e-6)
    assert_allclose(found.roles.arranged(pending.plain(found.cells)), copied.cells, atol=1e-5)


@pytest.mark.parametrize(("center", "scale"), STEPS)
def test_gaps_are_preprocessed_alike_in_slabs(both, center, scale):
    x = study((6, 9, 4))
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    whole, sliced = both(Source(x, Labels(x.shape), center, scale).checked)
    assert_allclose(sliced.values, whole.values, atol=1e-12)
    assert_allclose(sliced.preprocessing.offset, whole.preprocessing.offset, atol=1e-12)
    assert_allclose(sliced.preprocessing.unit, whole.preprocessing.unit, rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("model", "ranks"), [(fm.tucker, 2), (fm.tucker, (2, None, None)), (fm.cp, 2)]
)
def test_dense_fits_agree(both, model, ranks, layout):
    x = LAYOUTS[layout](study())
    copied, found = both(lambda: model(x, ranks, center=0, scale=1, n_starts=1))
    assert_allclose(found.sse, copied.sse, rtol=1e-8)
    assert_allclose(found.reconstruct(), copied.reconstruct(), atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("l1", ["auto", 1.0])
@pytest.mark.parametrize("model", [fm.sparse_tucker, fm.sparse_cp])
def test_sparse_fits_agree(both, monkeypatch, model, l1, layout):
    monkeypatch.setattr(row_test, "_POOLED_ROWS", 20)
    x = LAYOUTS[layout](study((12, 30, 5)))
    copied, found = both(lambda: model(x, 2, l1={1: l1}, center=0, scale=1, n_starts=1))
    assert_array_equal(found.factors[1] != 0.0, copied.factors[1] != 0.0)
    assert_allclose(found.sse, copied.sse, rtol=1e-7)
    assert_allclose(found.transform(x, 1), found.factors[1], atol=1e-4)
    if l1 == "auto":
        assert_allclose(found.p_values(1), copied.p_values(1), atol=1e-6)


@pytest.mark.parametrize("options", [{"l1": {2: 1.0}, "refit": False}, {"n_nonzero": {0: 8, 1: 9}}])
@pytest.mark.parametrize("model", [fm.sparse_tucker, fm.sparse_cp])
def test_penalties_stay_on_their_modes_in_fortran_order(both, model, options):
    x = np.asfortranarray(study())
    copied, found = both(lambda: model(x, 2, center=0, n_starts=1, **options))
    assert_allclose(found.l1, copied.l1, rtol=1e-4)
    for mode in range(3):
        assert_allclose(found.factors[mode], copied.factors[mode], atol=1e-4)
        assert_allclose(found.transform(x, mode), copied.transform(x, mode), atol=1e-4)


@pytest.mark.parametrize("scheme", ["bootstrap", "residual"])
@pytest.mark.parametrize("l1", ["auto", 1.0])
@pytest.mark.parametrize("model", [fm.tucker_stability, fm.cp_stability])
def test_resamples_agree(both, model, l1, scheme):
    x = np.asfortranarray(study(), np.float32) if l1 == "auto" else study()
    options = {"center": 0, "scale": 1, "n_starts": 1, "n_resamples": 3, "rng": 0, "workers": 1}
    copied, found = both(lambda: model(x, 2, l1={1: l1}, resampling=scheme, **options))
    assert_allclose(found.loadings[1], copied.loadings[1], atol=1e-3)


@pytest.mark.parametrize("l1", [2.0, "auto"])
@pytest.mark.parametrize("model", [fm.sparse_tucker, fm.sparse_cp])
@pytest.mark.needs_jit
def test_many_rows_are_solved_in_blocks_whatever_the_threads(monkeypatch, model, l1):
    monkeypatch.setattr(pending, "PENDING_CELLS", 1)
    x = study((16, 2500, 4), mean=0.0)
    one, two = (model(x, 2, l1={1: l1}, n_starts=1, workers=count) for count in (1, 2))
    assert_array_equal(one.factors[1], two.factors[1])
    assert_array_equal(one.factors[1].any(1), np.arange(2500) % 3 < 2)
    assert_allclose(one.sse, np.square(x - one.reconstruct()).sum(), rtol=1e-10)


def test_a_long_mode_reaches_its_leading_vectors():
    x = study((12, 1000, 6), mean=0.0, noise=1.0)
    a, b, c = fm.tucker(x, 2, n_starts=1, tol=1e-14).factors
    y = np.einsum("ijk,ip,kr->jpr", x, a, c).reshape(1000, -1)
    assert fm.subspace_distance(b, np.linalg.svd(y, full_matrices=False)[0][:, :2]) < 1e-6


def test_constant_slices_stay_zero(both):
    x = study()
    x[:, 3] = 1e9 / 3.0
    with pytest.warns(UserWarning, match="Constant slices"):
        copied, found = both(lambda: fm.tucker(x, 2, center=0, scale=1, n_starts=1))
    assert not found.factors[1][3].any()
    assert_allclose(found.sse, copied.sse, rtol=1e-9)


def test_means_that_dwarf_the_spread_get_a_copy(both):
    x = study(mean=1e9)
    copied, found = both(Source(x, Labels(x.shape), (0,), (1,)).checked)
    assert_allclose(found.cells, copied.cells, rtol=0.0, atol=0.0)


@pytest.mark.parametrize("model", [fm.tucker, fm.cp])
def test_exact_data_converge_under_large_means(both, model):
    x = study(mean=1e4, noise=0.0)
    _, found = both(lambda: model(x, 2, center=0, n_starts=1))
    assert found.converged and found.n_iter < 100 and found.sse < 1e-16 * found.total_ss


@pytest.mark.parametrize(("cell", "message"), [(np.inf, "infinite value"), (1e200, "too large")])
def test_faults_are_still_named(monkeypatch, cell, message):
    monkeypatch.setattr(observed, "PARALLEL_CELLS", 1)
    x = study()
    x[1, 2, 3] = cell
    with pytest.raises(ValueError, match=message):
        fm.tucker(x, 2, center=0, scale=1)


def test_the_limit_on_cells_holds_only_for_copies(both, monkeypatch, tmp_path):
    np.save(tmp_path / "x.npy", study().astype(np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    expected = fm.tucker(x, 2, center=0, scale=1, n_starts=1).sse
    monkeypatch.setattr(checks, "MAX_CELLS", x.size - 1)
    monkeypatch.setattr(observed, "PARALLEL_CELLS", 1)
    monkeypatch.setattr(pending, "PENDING_CELLS", 1)
    assert_allclose(fm.tucker(x, 2, center=0, scale=1, n_starts=1).sse, expected, rtol=1e-8)
    assert fm.cp(x, 2, center=0, scale=1, n_starts=1).converged
    for cells, options in [(x, {"robust": True}), (np.where(x > 9.0, np.nan, x), {})]:
        with pytest.raises(ValueError, match="above the limit"):
            fm.tucker(cells, 2, center=0, **options)


@pytest.mark.parametrize("model", [fm.tucker, fm.cp])
def test_a_bar_counts_the_sweeps(model, capsys):
    model(study(), 2, n_starts=1, progress=True)
    assert "sweep" in capsys.readouterr().err
    model(study(), 2, n_starts=1)
    assert not capsys.readouterr().err


def extra_memory(function, x):
    function()  # Compiling takes memory too.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [fm.tucker, fm.cp])
@pytest.mark.needs_jit
def test_centring_and_scaling_make_no_copy(model):
    x = study((150, 1500, 8))
    assert extra_memory(lambda: model(x, 2, center=0, scale=1, workers=1), x) < 0.15


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("l1", ["auto", {1: 6.0}])
@pytest.mark.needs_jit
def test_a_sparse_fit_makes_no_copy(l1, layout):
    sim = fm.simulate_tucker((200, 5000, 12), 3, active=(1.0, 0.05, 1.0), noise_sd=1.0, rng=0)
    x = LAYOUTS[layout](sim.x + 5.0)
    fit = partial(fm.sparse_tucker, x, 3, l1=l1, center=0, scale=1, workers=1)
    assert extra_memory(fit, x) < 0.15


@pytest.mark.needs_jit
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Needs a timer that sends signals")
def test_ctrl_c_in_a_kernel_that_returns_arrays_stays_an_interrupt():
    fitter = SubspaceFitter(observed.Observed.plain(study((100, 1000, 8))), (2, 2, 2))
    fitter.sketch(0)
    fitter.principal_axes()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                while True:
                    fitter.principal_axes()
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_sparse_fit_can_be_stopped_between_sweeps(monkeypatch):
    def stop():
        raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "SLICE_WORK", 1.0)
    monkeypatch.setattr(sparse_fitter, "checkpoint", stop)
    with pytest.raises(KeyboardInterrupt):
        fm.sparse_tucker(study(), 2, l1=1.0, n_starts=1)
