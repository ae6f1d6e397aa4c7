"""Layouts, magnitudes, degenerate data, refusals and limits, across the public functions."""

import numpy as np
import pytest
import scipy.sparse

import fastmultiway as fm

from . import naive
from .support import (
    assert_identical,
    assert_orthonormal,
    close,
    may_degenerate,
    may_not_converge,
    normal,
)

RANKS = (3, 2, 2)
SIGNAL = fm.simulate_tucker((16, 12, 6), RANKS, active=(1, 0.7, 1), noise_sd=0.2, rng=0).x
COUNTS = np.round(500.0 * SIGNAL)  # Exact in every type, and too large to square in int16.
FITS = {  # Each gives figures that have no units.
    "tucker": lambda x: fm.tucker(x, RANKS).core_shares,
    "preprocessed": lambda x: fm.tucker(x, RANKS, center=0, scale=1).core_shares,
    "hosvd": lambda x: fm.hosvd(x, RANKS).core_shares,
    "sparse_tucker": lambda x: fm.sparse_tucker(x, RANKS).factors[1],
    "rows": lambda x: fm.sparse_tucker(x, RANKS, penalty="rows").factors[1],
    "select_ranks": lambda x: fm.select_ranks(x, 3).explained,
    "path": lambda x: fm.sparse_tucker_path(x, RANKS, n_penalties=4).best.factors[1],
    "stability": lambda x: fm.tucker_stability(x, RANKS, n_resamples=4, rng=0).loadings[1],
    "mode_spectrum": lambda x: (s := fm.mode_spectrum(x)[1]) / s[0],
    "anova": lambda x: (s := np.array([*fm.multiway_anova(x).values()])) / s.max(),
}
TABLE_FITS = {
    "statis": lambda x: fm.statis(x, scale=False).axes,
    "statis_dual": lambda x: fm.statis_dual(x).rv,
    "sparse_statis_dual": lambda x: fm.sparse_statis_dual(x, scale=False).axes,
    "statis_stability": lambda x: fm.statis_dual_stability(x, n_resamples=4, rng=0).loadings,
}
every_fit = pytest.mark.parametrize("fit", (FITS | TABLE_FITS).values(), ids=FITS | TABLE_FITS)


def layouts(x, folder):
    np.save(folder / "x.npy", x)
    unaligned = np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)
    yield from (np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1], unaligned)
    yield np.load(folder / "x.npy", mmap_mode="r")
    yield from (x.astype(kind) for kind in (">f8", np.float32, np.int16, np.longdouble, object))


@every_fit
def test_layouts_and_types(fit, tmp_path):
    expected = fit(COUNTS)
    for x in layouts(COUNTS, tmp_path):
        before = np.array(x)
        close(fit(x), expected, 1e-9)
        np.testing.assert_array_equal(x, before)


def test_large_layouts_lists_and_booleans(tmp_path):
    x = np.round(100.0 * fm.simulate_tucker((70, 60, 40), RANKS, rng=0).x)
    expected = fm.tucker(x, RANKS)
    for given in (*layouts(x, tmp_path), x.tolist()):
        fit = fm.tucker(given, np.array(RANKS, np.uint8))
        close(fit.core, expected.core, 1e-9)
        assert fit.ranks == RANKS
    assert_identical(fm.tucker(SIGNAL > 0, RANKS), fm.tucker(1.0 * (SIGNAL > 0), RANKS))


@every_fit
def test_magnitudes(fit):
    for unit in (1e-100, 1e100):
        close(fit(unit * SIGNAL), fit(SIGNAL), 1e-6)
    for unit in (1e-200, 1e200):
        with pytest.raises(ValueError, match="to square safely"):
            fit(unit * SIGNAL)


@pytest.mark.parametrize("method", [fm.tucker, fm.hosvd])
@pytest.mark.parametrize("shape", [(9, 8, 7), (70, 60, 50)])
def test_tiny_components_are_recovered(method, shape):
    diagonal, core = np.array([1.0, 1e-3, 1e-7, 1e-10]), np.zeros((4, 4, 4))
    np.fill_diagonal(core, diagonal)
    fit = method(naive.expand(core, [np.linalg.qr(normal(n, 4))[0] for n in shape]), 4)
    close(fit.singular_values[0], diagonal, 1e-14)
    assert fit.sse < 1e-28


def test_a_huge_mean_is_centred_away():
    x = (SIGNAL + 1e9) - 1e9
    close(FITS["preprocessed"](x + 1e9), FITS["preprocessed"](x), 1e-8)
    close(fm.statis_dual(x + 1e9).axes, fm.statis_dual(x).axes, 1e-8)


DEGENERATE = {
    "a mode of size 1": (normal(8, 1, 5), (2, 1, 2)),
    "one cell": (np.ones((1, 1, 1)), 1),
    "ranks above the true ones": (fm.simulate_tucker((9, 8, 7), 2, noise_sd=0.0, rng=0).x, 4),
    "tied singular values": (np.einsum("ij,jk->ijk", np.eye(5), np.eye(5)), 3),
    "duplicate rows": (normal(2, 6, 5).repeat(4, 0), 3),
    "zero slices": (np.pad(normal(2, 2, 2), 2), 3),
    "constant": (np.ones((6, 5, 4)), 2),
}


@may_degenerate
@may_not_converge
@pytest.mark.parametrize(("x", "ranks"), DEGENERATE.values(), ids=DEGENERATE)
def test_degenerate_data(x, ranks):
    for method in (fm.tucker, fm.hosvd, fm.sparse_tucker):
        options = {"l1": 0.01} if method is fm.sparse_tucker else {}
        fit = method(x, ranks, **options)
        assert_identical(fit, method(x, ranks, **options))
        assert fit.sse == pytest.approx(np.square(x - fit.reconstruct()).sum(), 1e-6, 1e-20)
        assert np.isfinite(fit.transform(x)).all() and fit.summary()
        assert_orthonormal(*fit.factors * (not options))
    assert np.isfinite(fm.select_ranks(x, 3).sse).all()
    if x.size > 1:
        result = fm.tucker_stability(x, ranks, l1=0.01, n_resamples=6, rng=0)
        assert np.isfinite(result.loadings[0]).all()


def with_cell(value):
    x = SIGNAL.astype(np.result_type(SIGNAL, value))
    x[1, 2, 3] = value
    return x


@every_fit
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_cell(np.inf), r"infinite value at \(1, 2"),
        (with_cell(1j), "complex"),
        (SIGNAL[:0], "empty"),
        (0.0 * SIGNAL, "all zero|constant"),
        (np.nan * SIGNAL, "missing|never observed"),
        (SIGNAL.astype(str), "real numbers"),
        (scipy.sparse.csr_array(SIGNAL[0]), "sparse matrix|csr_array"),
    ],
)
def test_bad_data_are_refused(fit, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(x)


BAD_OPTIONS = {
    "ranks": [(2.5, 2, 2), (-1, 2, 2), (2, 2), (2, 2, 2, 2), (17, 5, 5), (5, 2, 2), "2", True],
    "center": [True, 3, "x", (0, 0)],
    "tol": [-1.0, np.nan, "small"],
    "max_iter": [0, 1.5],
    "n_starts": [0, "many"],
    "init": ["svd", [np.ones((3, 3))] * 3],
    "workers": [0, 1.5],
    "rng": [-1, "seed"],
    "l1": [-1.0, np.inf, (1.0, 1.0), {7: 1.0}, "none"],
    "l2": [-1.0, None],
    "n_nonzero": [0, 99, 2.5],
    "penalty": ["lasso"],
}


@pytest.mark.parametrize("method", [fm.sparse_tucker, fm.tucker_stability])
@pytest.mark.parametrize("name", BAD_OPTIONS)
def test_bad_options_are_named(method, name):
    for value in BAD_OPTIONS[name]:
        with pytest.raises((ValueError, TypeError), match=name):
            method(SIGNAL, **{"ranks": RANKS, name: value})


def test_kernels_refuse_shapes_that_do_not_fit():
    for call in (
        lambda: fm.mode_product(SIGNAL, np.ones((2, 5)), 1),
        lambda: fm.multi_mode_product(SIGNAL, [np.ones((2, 16))] * 3),
        lambda: fm.elastic_net(np.eye(3), np.ones((2, 4)), l1=1.0),
        lambda: fm.fold(np.ones((2, 5)), 0, (2, 2, 2)),
        lambda: fm.pairwise_jaccard([1, 0, 1]),
        lambda: fm.tucker(SIGNAL, RANKS).transform(SIGNAL[:, 1:]),
    ):
        with pytest.raises(ValueError, match="shape"):
            call()
