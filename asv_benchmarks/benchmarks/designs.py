"""Simulated studies with untidy noise. Their modes are subjects, variables and times."""

from typing import NamedTuple

import numpy as np

import fastmultiway as fm

RANKS, ACTIVE = (3, 3, 2), 20
OPTIONS = {"center": 0, "l1": {1: "auto"}}


class Noise(NamedTuple):
    """How noise of variance about 1 departs from being equal, independent and normal."""

    freedom: float = np.inf  # Of Student's t.
    serial: float = 0.0  # The correlation of neighbouring times.
    unequal: float = 0.0  # The SD of the variables' log SDs.
    shared: float = 0.0  # The share of the variance that a subject's variable keeps over time.
    wild_cells: float = 0.0  # The share of cells that are 10 SDs out.
    wild_subject: float = 1.0  # The first subject's SD.

    def draw(self, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
        cells = rng.standard_normal(shape)
        if self.freedom < np.inf:
            cells *= np.sqrt((self.freedom - 2) / rng.chisquare(self.freedom, shape))
        lags = np.abs(np.subtract.outer(*[np.arange(shape[2])] * 2))
        cells = cells @ np.linalg.cholesky(self.serial**lags).T
        cells = (1 - self.shared) ** 0.5 * cells + self.shared**0.5 * rng.normal(
            size=(*shape[:2], 1)
        )
        cells *= rng.lognormal(0.0, self.unequal, (shape[1], 1))
        cells[0] *= self.wild_subject
        return cells + np.where(rng.random(shape) < self.wild_cells, np.copysign(10.0, cells), 0.0)


NOISES = {
    "plain": Noise(),
    "unequal": Noise(unequal=0.5),
    "serial": Noise(serial=0.6),
    "subject effect": Noise(shared=0.3),
    "heavy tails": Noise(freedom=3),
    "wild cells": Noise(wild_cells=0.01),
    "wild subject": Noise(wild_subject=5.0),
    "omics": Noise(freedom=5, serial=0.5, unequal=0.5),
    "counts": None,
}


def messy(
    name: str, seed: int, strength: float = 1.0, shape: tuple[int, int, int] = (40, 200, 8)
) -> tuple[np.ndarray, np.ndarray]:
    """The data and their signal, which has this root mean square in the first 20 variables."""
    rng, signal = np.random.default_rng(seed), np.zeros(shape)
    slices = np.linalg.qr(rng.normal(size=(6, 3)))[0] * [1.0, 0.8, 0.6]
    slope = np.linspace(-1.0, 1.0, shape[2])
    times = np.column_stack([np.ones_like(slope), slope / slope.std()])
    factors = rng.normal(size=(shape[0], 3)), rng.normal(size=(ACTIVE, 3)), times
    active = np.einsum("pqr,ip,jr,kq->ijk", slices.reshape(3, 2, 3), *factors, optimize=True)
    signal[:, :ACTIVE] = strength * active / np.sqrt(np.square(active).mean())
    if (noise := NOISES[name]) is not None:
        return signal + noise.draw(shape, rng), signal
    rates = rng.lognormal(2.0, 1.5, (shape[1], 1)) * np.exp(signal / 2.0)
    return np.log1p(rng.poisson(rates * rng.gamma(10 / 3, 0.3, shape))), signal


def row_f1(selected: np.ndarray) -> float:
    return fm.support_scores(selected, np.arange(len(selected)) < ACTIVE).f1


# The decay of the variables' components, the noise SD, and the chance of each further loading.
STRUCTURES = {
    "clean": (1.0, 1.0, 0.0),
    "overlap": (1.0, 1.0, 0.15),
    "uneven": (0.5, 1.0, 0.15),
    "faint": (0.5, 3.0, 0.15),
}


def simple_structure(name: str, seed: int, noise: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """60 × 40 × 12 cells of ranks (4, 4, 3), and their variables' sparse loadings."""
    (decay, noise_sd, further), rng = STRUCTURES[name], np.random.default_rng(seed)

    def sparse_factor(size: int, rank: int) -> np.ndarray:
        used = np.eye(rank + 1, rank, dtype=bool)[rng.permutation(size) % (rank + 1)]
        values = rng.normal(size=used.shape)
        return np.where(
            used | (rng.random(used.shape) < further), values + np.sign(values) / 2, 0.0
        )

    factors = [rng.normal(size=(60, 4)), sparse_factor(40, 4), sparse_factor(12, 3)]
    core = rng.normal(size=(4, 4, 3)) * decay ** np.arange(4.0)[:, None]
    core[0] /= decay
    signal = fm.multi_mode_product(core, factors)
    return signal + noise * noise_sd * rng.normal(size=signal.shape), factors[1]


def aligned(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The true columns in the order and sign of those found. Zero where there is no partner."""
    from scipy.optimize import linear_sum_assignment

    cosines = found.T @ truth / np.linalg.norm(truth, axis=0)
    ours, theirs = linear_sum_assignment(np.abs(cosines), maximize=True)
    result = np.zeros_like(found)
    result[:, ours] = truth[:, theirs] * np.sign(cosines[ours, theirs])
    return result


def loading_f1(found: np.ndarray, truth: np.ndarray) -> float:
    hits = np.count_nonzero(found * aligned(truth, found))
    return 2.0 * hits / (np.count_nonzero(found) + np.count_nonzero(truth))


def largest_cosine(factor: np.ndarray) -> float:
    return float(np.abs(np.tril(factor.T @ factor, -1)).max(initial=0.0))


def coverage(result: fm.TuckerStability, truth: fm.TuckerFit) -> float:
    """The share of the truth's non-zero loadings of variables and times that intervals cover."""
    covered = []
    for mode in (1, 2):
        wanted = aligned(truth.factors[mode], result.fit.factors[mode])
        low, high = result.intervals(mode)
        covered.extend(((low <= wanted) & (wanted <= high))[wanted != 0.0])
    return float(np.mean(covered)) if covered else 0.0


def dropout(seed: int) -> np.ndarray:
    """Rank one and flat in time, with 100, 100, 50, 25, 10 and 5% of 200 subjects seen."""
    rng = np.random.default_rng(seed)
    x = rng.normal(np.outer(*rng.normal(size=(2, 200)))[..., None], 2.5, (200, 200, 6))
    places = rng.permuted(np.tile(np.arange(200), (6, 1)), axis=1).T
    return np.where((places < [200, 200, 100, 50, 20, 10])[:, None], x, np.nan)


def with_shuffled_copies(x: np.ndarray, seed: int) -> np.ndarray:
    """Each variable again, with its subjects in an order of its own."""
    orders = np.random.default_rng(seed).random(x.shape[:2]).argsort(0)
    return np.hstack([x, np.take_along_axis(x, orders[..., None], 0)])
