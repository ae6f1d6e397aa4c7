"""A new model in one file, which "Adding a model" in docs/architecture.md walks through."""

from dataclasses import dataclass

import numpy as np

import fastmultiway as fm
from fastmultiway._algebra.workspace import Solution
from fastmultiway._data.arrays import read_array
from fastmultiway._model.options import read_effort, read_source
from fastmultiway._model.protocol import Model
from fastmultiway._model.result import MultiwayFit
from fastmultiway._model.sparse_fit import SparseFit
from fastmultiway._runtime.tasks import Runner
from fastmultiway._selection.ranks import Grid, choose_ranks
from fastmultiway._stability.multiway import Resampling, find_stability
from fastmultiway._stability.multiway_result import MultiwayStability


@dataclass(frozen=True)
class Greedy(Model):
    """Rank-one terms of three modes, each fitted to what those before it left."""

    def fit(self, data, effort, start=None, parallel=False):
        weights, left, terms = np.broadcast_to(data.all_weights, data.values.shape), data.values, []
        for _ in range(self.ranks[0]):
            rows = [
                np.moveaxis(left * weights, m, 0).reshape(n, -1) for m, n in enumerate(left.shape)
            ]
            a, b, c = (np.linalg.svd(r, full_matrices=False)[0][:, 0] for r in rows)
            for _ in range(20):
                a = np.einsum("ijk,j,k", weights * left, b, c) / np.einsum(
                    "ijk,j,k", weights, b**2, c**2
                )
                b = np.einsum("ijk,i,k", weights * left, a, c) / np.einsum(
                    "ijk,i,k", weights, a**2, c**2
                )
                c = np.einsum("ijk,i,j", weights * left, a, b) / np.einsum(
                    "ijk,i,j", weights, a**2, b**2
                )
            left = left - np.einsum("i,j,k", a, b, c)
            terms.append((a, b, c))
        factors = [np.column_stack(columns) for columns in zip(*terms, strict=True)]
        lengths = [np.linalg.norm(factor, axis=0) for factor in factors]
        units = [factor / length for factor, length in zip(factors, lengths, strict=True)]
        return Solution(units, np.prod(lengths, 0), data.squares(left), True, 20)

    def n_parameters(self, shape):
        return self.ranks[0] * (sum(shape) - 2)

    def result(self, solution, fields):
        kind = SparseGreedyFit if "penalty" in fields else GreedyFit
        return kind(sizes=solution.core, **fields)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GreedyFit(MultiwayFit):
    sizes: np.ndarray

    def _core(self):
        return self.sizes

    def _model(self):
        return Greedy(self.ranks)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseGreedyFit(SparseFit, GreedyFit):
    pass


def test_it_gets_ranks_stability_figures_and_files(tmp_path):
    sim = fm.simulate_tucker((14, 12, 5), 1, active=(1, 0.5, 1), noise_sd=0.01, rng=0)
    values, labels = read_array(sim.x)
    grid = Grid(tuple(Greedy((rank,) * 3) for rank in (1, 2, 3)))
    source, effort = read_source(values, labels, 0, None), read_effort(1, 1e-8, 100, 0)
    choice = choose_ranks(grid, source, "auto", False, effort, Runner())
    assert choice.ranks == (1, 1, 1) and choice.fit.explained > 0.9
    plan, options = Resampling.read(labels, 4, rng=0), {"l1": {1: "auto"}, "penalty": "rows"}
    model = Greedy(choice.ranks)
    result = find_stability(MultiwayStability, model, values, labels, plan, Runner(), **options)
    np.testing.assert_array_equal(result.modes[1].stable, sim.supports[1])
    for found in (choice, choice.fit, result):
        assert fm.plot.overview(found).axes
        found.save(tmp_path / "result.npz")
        assert fm.load(tmp_path / "result.npz").summary() == found.summary()
    np.testing.assert_allclose(choice.fit.transform(sim.x), choice.fit.factors[0], atol=1e-6)
