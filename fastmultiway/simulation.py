"""Data with a known sparse structure."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._algebra.components import MAX_COMPONENTS
from ._algebra.ranks import read_ranks
from ._algebra.tensors import contracted, expand
from ._data import checks
from ._data.checks import Array, Seed
from ._data.labels import Labels
from ._data.results import Report, Result
from ._kernels.linalg import orthonormalize


@dataclass(frozen=True, eq=False, repr=False)
class TuckerSimulation(Result):
    """A simulated tensor ``x``, with its ``signal``, ``core``, ``factors`` and ``supports``."""

    x: Array
    signal: Array
    core: Array
    factors: tuple[Array, ...]
    supports: tuple[Array, ...]

    def __post_init__(self) -> None:
        """Simulated data are the caller's to change."""

    def _brief(self) -> str:
        return f"shape={self.x.shape}, ranks={self.core.shape}"

    def _report(self) -> Report:
        return _describe("Simulated Tucker data", self, {"Ranks": str(self.core.shape)})

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return _cells_and_supports(self)


@dataclass(frozen=True, eq=False, repr=False)
class CPSimulation(Result):
    """A simulated tensor ``x``, with its ``signal``, ``weights``, ``factors`` and ``supports``."""

    x: Array
    signal: Array
    weights: Array
    factors: tuple[Array, ...]
    supports: tuple[Array, ...]

    def __post_init__(self) -> None:
        """Simulated data are the caller's to change."""

    def _brief(self) -> str:
        return f"shape={self.x.shape}, rank={len(self.weights)}"

    def _report(self) -> Report:
        return _describe("Simulated CP data", self, {"Rank": str(len(self.weights))})

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return _cells_and_supports(self)


def _describe(title: str, data: TuckerSimulation | CPSimulation, ranks: dict[str, str]) -> Report:
    active = tuple(int(support.sum()) for support in data.supports)
    return Report(title, {"Shape": str(data.x.shape), **ranks, "Active rows": str(active)})


def _cells_and_supports(
    data: TuckerSimulation | CPSimulation,
) -> tuple[dict[str, Any], dict[str, Any]]:
    coords = Labels(data.x.shape).coords()
    variables = {"x": (list(coords), data.x), "signal": (list(coords), data.signal)}
    for name, support in zip(coords, data.supports, strict=True):
        variables[f"{name}_support"] = [name], support
    return variables, coords


@dataclass(frozen=True, eq=False, repr=False)
class TablesSimulation(Result):
    """Simulated ``tables``, their true unit-length ``axes``, and the variables in ``support``."""

    tables: tuple[Array, ...]
    axes: Array
    support: Array

    def __post_init__(self) -> None:
        """Simulated data are the caller's to change."""

    def _brief(self) -> str:
        return f"{len(self.tables)} tables, {len(self.axes)} variables"

    def _report(self) -> Report:
        facts = {
            "Rows": str(tuple(map(len, self.tables))),
            "Variables": f"{len(self.axes)}, of which {self.support.sum()} are active",
        }
        return Report("Simulated tables", facts)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        table = np.repeat(np.arange(len(self.tables)), [len(t) for t in self.tables])
        variables = {
            "data": (("row", "variable"), np.vstack(self.tables)),
            "axes": (("variable", "axis"), self.axes),
            "support": ("variable", self.support),
        }
        return variables, {"table": ("row", table)}


def _noisy(signal: Array, noise_sd: float, missing: float, rng: "np.random.Generator") -> Array:
    noise_sd, missing = checks.real(noise_sd, "noise_sd"), checks.real(missing, "missing", 0.99)
    x = rng.standard_normal(signal.shape)
    x *= noise_sd
    x += signal
    if missing:
        x[rng.random(x.shape) < missing] = np.nan
    return x


def _sizes(values: Any, name: str, least: int) -> tuple[int, ...]:
    if not checks.is_sequence(values) or len(values) < 2:
        raise ValueError(f"{name} must be a sequence of two or more sizes, not {values!r}.")
    return tuple(checks.whole(size, f"Each size in {name}", least) for size in values)


def _draw_support(
    size: int, share: Any, mode: int, least: int, rng: "np.random.Generator"
) -> Array:
    count = round(checks.real(share, "active", 1.0, positive=True) * size)
    if count < least:
        raise ValueError(
            f"active leaves {count} rows in mode {mode}, fewer than its rank, {least}. Raise it."
        )
    support = np.zeros(size, bool)
    support[rng.permutation(size)[:count]] = True
    return support


def simulate_tucker(
    shape: Any,
    ranks: Any,
    *,
    active: Any = 1.0,
    noise_sd: float = math.sqrt(0.5),
    core_sd: float = 1.0,
    orthonormal: bool = False,
    missing: float = 0.0,
    rng: Seed = None,
) -> TuckerSimulation:
    """Draw a Tucker model with normal core and loadings, some rows zero, and add noise.

    Parameters
    ----------
    shape : sequence of int
    ranks : int, sequence or dict
    active : float, sequence or dict
        The share of each mode's rows that are not zero. It must leave as many as the rank.
    noise_sd, core_sd : float
    orthonormal : bool
        Make the factors orthonormal, rather than standard normal.
    missing : float
        The chance that a cell is NaN.
    rng : int, Generator or None

    Returns
    -------
    TuckerSimulation

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(0.6, 0.5, 0.5), rng=0)
    >>> [int(support.sum()) for support in sim.supports]
    [30, 15, 5]
    """
    labels = Labels(_sizes(shape, "shape", 1))
    checks.whole(len(labels.shape), "The number of modes", 2, checks.MAX_MODES)
    checks.within_limit(labels.shape, "The tensor", "Choose a smaller shape.")
    ranks, random = read_ranks(ranks, labels), checks.generator(rng)
    core = checks.real(core_sd, "core_sd") * random.standard_normal(ranks)
    factors, supports = [], []
    for mode, share in enumerate(labels.per_mode(active, "active", 1.0)):
        size, rank = labels.shape[mode], ranks[mode]
        checks.within_limit((size, rank), "A factor", "Choose a lower rank.")
        support = _draw_support(size, share, mode, rank, random)
        factor, rows = np.zeros((size, rank)), random.standard_normal((support.sum(), rank))
        factor[support] = orthonormalize(rows) if checks.flag(orthonormal, "orthonormal") else rows
        factors.append(factor)
        supports.append(support)
    signal = expand(core, factors)
    x = _noisy(signal, noise_sd, missing, random)
    return TuckerSimulation(x, signal, core, tuple(factors), tuple(supports))


def _columns_at(cosine: float, count: int, rank: int, rng: "np.random.Generator") -> Array:
    """Unit columns, each pair of which has this cosine. Too short ones have it only roughly."""
    columns = rng.standard_normal((count, rank))
    columns = orthonormalize(columns) if count >= rank else columns
    # The symmetric square root of a matrix with 1 on its diagonal and the cosine elsewhere.
    along, across = math.sqrt(1.0 + (rank - 1) * cosine), math.sqrt(1.0 - cosine)
    return across * columns + (along - across) * columns.mean(1, keepdims=True)


def simulate_cp(
    shape: Any,
    rank: int,
    *,
    congruence: Any = 0.0,
    active: Any = 1.0,
    nonnegative: bool = False,
    noise_sd: float = math.sqrt(0.5),
    missing: float = 0.0,
    rng: Seed = None,
) -> CPSimulation:
    """Draw a CP model whose components are equally large and equally alike, and add noise.

    Each component has a mean square of 1 over the active cells.

    Parameters
    ----------
    shape : sequence of int
        Three or more sizes.
    rank : int
    congruence : float, sequence or dict
        The cosine between any two columns of a factor, from 0 to below 1. It is exact in a mode
        with at least ``rank`` active rows.
    active : float, sequence or dict
        The share of each mode's rows that are not zero.
    nonnegative : bool
        Take the loadings' absolute values, which raises their congruence.
    noise_sd : float
    missing : float
        The chance that a cell is NaN.
    rng : int, Generator or None

    Returns
    -------
    CPSimulation
        Its factors have unit columns, so ``(weights, list(factors))`` is a TensorLy CP tensor.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> first = fm.simulate_cp((20, 15, 10), 3, congruence=0.5, rng=0).factors[0]
    >>> round(float(first[:, 0] @ first[:, 1]), 6)
    0.5
    """
    labels = Labels(_sizes(shape, "shape", 1))
    checks.whole(len(labels.shape), "The number of modes", 3, checks.MAX_MODES)
    rank = checks.whole(rank, "rank", 1, MAX_COMPONENTS)
    checks.within_limit(labels.shape, "The tensor", "Choose a smaller shape.")
    longest = max(labels.shape)
    rows = max(longest, math.prod(labels.shape) // longest)
    checks.within_limit((rows, rank), "The components", "Choose a lower rank.")
    nonnegative, random = checks.flag(nonnegative, "nonnegative"), checks.generator(rng)
    shares, factors, supports = labels.per_mode(active, "active", 1.0), [], []
    for mode, cosine in enumerate(labels.per_mode(congruence, "congruence", 0.0)):
        if checks.real(cosine, "congruence", 1.0) == 1.0:
            raise ValueError("congruence must be below 1, or all components would be the same.")
        supports.append(_draw_support(labels.shape[mode], shares[mode], mode, 1, random))
        factor = np.zeros((labels.shape[mode], rank))
        factor[supports[-1]] = _columns_at(cosine, supports[-1].sum(), rank, random)
        factors.append((np.abs(factor) if nonnegative else factor) / np.linalg.norm(factor, axis=0))
    weights = np.full(rank, math.sqrt(math.prod(int(support.sum()) for support in supports)))
    signal = expand(weights, factors)
    x = _noisy(signal, noise_sd, missing, random)
    return CPSimulation(x, signal, weights, tuple(factors), tuple(supports))


def simulate_tables(
    n_rows: Any = (60, 80, 100, 70),
    n_variables: int = 100,
    n_components: int = 2,
    *,
    n_active: int | None = None,
    noise_sd: float = 0.5,
    missing: float = 0.0,
    rng: Seed = None,
) -> TablesSimulation:
    """Draw tables that share sparse axes, each on its own block of variables.

    An active variable is a latent score times a loading of size 0.7 to 1.3, plus noise. Latent
    SDs fall from 1 on the first axis toward 0.6, and vary by up to 20% between tables.

    Parameters
    ----------
    n_rows : sequence of int
        The rows of each table.
    n_variables, n_components : int
    n_active : int, optional
        Variables on each axis. The default is a tenth of all, if they fit, and at least two.
    noise_sd : float
    missing : float
        The chance that a cell is NaN.
    rng : int, Generator or None

    Returns
    -------
    TablesSimulation

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tables((30, 40), 50, 3, n_active=5, rng=0)
    >>> sim.tables[1].shape, int(sim.support.sum())
    ((40, 50), 15)
    """
    sizes, n_variables = _sizes(n_rows, "n_rows", 2), checks.whole(n_variables, "n_variables")
    n_components = checks.whole(n_components, "n_components", 1, n_variables)
    room = n_variables // n_components
    n_active = min(room, max(2, n_variables // 10)) if n_active is None else n_active
    n_active = checks.whole(n_active, "n_active", 1, room)
    checks.within_limit(
        (sum(sizes) + n_components, n_variables), "The tables", "Make them smaller."
    )
    random, loadings = checks.generator(rng), np.zeros((n_variables, n_components))
    blocks = random.permutation(n_variables)[: n_components * n_active].reshape(n_components, -1)
    for axis, block in enumerate(blocks):
        loadings[block, axis] = random.uniform(0.7, 1.3, n_active) * random.choice(
            (-1, 1), n_active
        )
    spread, tables = 1.0 - 0.4 * np.arange(n_components) / n_components, []
    for size in sizes:
        scores = random.standard_normal((size, n_components))
        scores *= spread * random.uniform(0.8, 1.2, n_components)
        tables.append(_noisy(contracted(scores, loadings.T, 1), noise_sd, missing, random))
    axes = loadings / np.linalg.norm(loadings, axis=0)
    return TablesSimulation(tuple(tables), axes, np.asarray(loadings.any(1)))
