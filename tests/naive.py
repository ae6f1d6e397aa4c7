"""Slow, plain NumPy versions of the methods, which share no code with the package."""

import numpy as np


def mode_product(x, matrix, mode):
    return np.moveaxis(np.tensordot(matrix, x, (1, mode)), 0, mode)


def expand(core, factors):
    for mode, factor in enumerate(factors):
        core = mode_product(core, factor, mode)
    return core


def project(x, factors, skip=None):
    for mode, factor in enumerate(factors):
        x = x if mode == skip else mode_product(x, factor.T, mode)
    return x


def rows(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def leading(matrix, rank):
    return np.linalg.svd(matrix, full_matrices=False)[0][:, :rank]


def hooi_sse(x, ranks, sweeps=200):
    factors = [leading(rows(x, mode), rank) for mode, rank in enumerate(ranks)]
    for _ in range(sweeps):
        for mode, rank in enumerate(ranks):
            factors[mode] = leading(rows(project(x, factors, mode), mode), rank)
    return np.square(x - expand(project(x, factors), factors)).sum()


def preprocess(x, center=(), scale=()):
    for mode in center:
        x = x - np.nanmean(x, mode, keepdims=True)
    for mode in scale:
        others = tuple(m for m in range(x.ndim) if m != mode)
        x = x / np.sqrt(np.nanmean(x**2, others, keepdims=True))
    return x


def jaccard(supports):
    sets = [set(np.flatnonzero(support)) for support in supports]
    return np.array([[len(a & b) / len(a | b) if a | b else 1.0 for b in sets] for a in sets])


def distance_to_optimality(gram, rhs, b, l1, l2):
    """How far zero is from the elastic net's subdifferential at b."""
    slope = 2.0 * (b @ gram - rhs + l2 * b)
    return np.where(b == 0.0, np.abs(slope) - l1, np.abs(slope + l1 * np.sign(b))).max()


def statis_dual(tables, scale=True):
    """RV, weights and the compromise."""
    crosses = [np.corrcoef(t.T) if scale else np.cov(t.T, bias=True) for t in tables]
    units = np.array([s.ravel() / np.linalg.norm(s) for s in crosses])
    rv = units @ units.T
    first = np.linalg.eigh(rv)[1][:, -1]
    weights = first / first.sum()
    return rv, weights, np.tensordot(weights, crosses, 1)


def sparse_axes_objective(matrix, axes, l1, l2):
    """The least objective of Zou, Hastie and Tibshirani with each θ along its axis."""
    lengths, curvature = np.ones(axes.shape[1]), np.diag(axes.T @ matrix @ axes) + l2
    sizes = np.asarray(l1) * np.abs(axes).sum(0)
    for _ in range(3000):
        u, _, v = np.linalg.svd(matrix @ (axes * lengths), full_matrices=False)
        pull = np.diag((u @ v).T @ matrix @ axes)
        lengths = np.maximum(pull - sizes / 2.0, 0.0) / curvature
    return (curvature * lengths**2 - 2.0 * pull * lengths + sizes * lengths).sum()
