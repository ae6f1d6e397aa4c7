"""The result of a Tucker fit."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._algebra.tensors import (
    expand,
    identity,
    project_on,
    residual_blocks,
    row_squares,
    rows_along,
)
from ..._data import checks
from ..._data.arrays import read_like
from ..._data.checks import Array
from ..._data.labels import Labels, Mode
from ..._data.notices import optional
from ..._data.observed import Observed
from ..._data.preprocessing import Preprocessing
from ..._data.results import Report, Result, Table, convergence, freeze, percent
from ..._kernels.products import PARALLEL_CELLS
from ..._runtime.threads import serial_blas, team
from .rotation import TARGETS, simplify
from .scores import least_squares_scores
from .workspace import Solution, gap_share


@dataclass(frozen=True, eq=False, repr=False)
class TuckerFit(Result):
    """A Tucker model: ``core`` multiplied by one factor along each mode.

    Attributes
    ----------
    core : ndarray of shape ``ranks``
    sse, total_ss : float
        Residual and total sums of squares of the preprocessed data, over observed cells.
    converged : bool
    n_iter : int
        Sweeps that the winning start took.
    """

    core: Array
    reduced: tuple[Array | None, ...]  # The factors, with None for an unreduced mode.
    sse: float
    total_ss: float
    converged: bool
    n_iter: int
    labels: Labels
    preprocessing: Preprocessing
    n_missing: int
    unobserved: tuple[Array, ...]

    @classmethod
    def of(cls, data: Observed, solution: Solution, **more: Any) -> Self:
        factors, core, sse, converged, n_iter = solution
        return cls(
            core, tuple(factors), sse, data.total, converged, n_iter,
            data.labels, data.preprocessing, data.gaps.size, data.unobserved, **more,
        )  # fmt: skip

    @cached_property
    def factors(self) -> tuple[Array, ...]:
        """One ``(I_n, R_n)`` matrix for each mode. That of an unreduced mode is the identity."""
        pairs = zip(self.reduced, self.labels.shape, strict=True)
        return tuple(identity(size) if factor is None else factor for factor, size in pairs)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The number of components in each mode."""
        return self.core.shape

    @property
    def explained(self) -> float:
        """``1 - sse / total_ss``."""
        return 1.0 - self.sse / self.total_ss

    def _orthogonal_form(self) -> tuple[Array, tuple[Array | None, ...]]:
        """The same model with orthonormal factors."""
        return self.core, self.reduced

    @cached_property
    def core_shares(self) -> Array:
        """Each core cell's share of the total sum of squares. They add up to `explained`."""
        squares = np.square(self._orthogonal_form()[0])
        shares = squares * (self.explained / (squares.sum() or 1.0))
        freeze(shares)
        return shares

    @property
    def component_shares(self) -> tuple[Array, ...]:
        """Per mode, each component's share of the total sum of squares."""
        return tuple(rows_along(self.core_shares, m).sum(1) for m in range(self.core.ndim))

    @property
    def singular_values(self) -> tuple[Array, ...]:
        """Per mode, the singular values of the core's unfolding."""
        unfoldings = (rows_along(self.core, mode) for mode in range(self.core.ndim))
        with serial_blas():
            return tuple(np.linalg.svd(rows, compute_uv=False) for rows in unfoldings)

    def reconstruct(self, *, workers: int | None = None) -> Array:
        """The fitted array in the original units, with NaN for rows that were never observed."""
        with team(workers, math.prod(self.labels.shape) >= PARALLEL_CELLS) as parallel:
            cells = self.preprocessing.undo(expand(self.core, self.reduced, parallel))
        for mode, rows in enumerate(self.unobserved):
            np.moveaxis(cells, mode, 0)[rows] = np.nan
        return cells

    def loadings(self, mode: Mode) -> Any:
        """A mode's factor as a pandas frame, with components numbered from 1."""
        mode = self.labels.mode(mode)
        checks.within_limit(self.factors[mode].shape, "The loadings", "This mode is unreduced.")
        return self.labels.frame(mode, self.factors[mode])

    def _gap_share(self) -> float:
        return gap_share(self.sse, self.total_ss)

    def _scores(self, cells: Array, mode: int) -> Array:
        return least_squares_scores(cells, mode, self.core, self.reduced, self._gap_share())

    def transform(self, new: Any, mode: Mode = 0) -> Array:
        """Scores for new rows of one mode, on the scale of ``factors[mode]``.

        Parameters
        ----------
        new : array-like
            In the original units, with the fit's rows in every other mode. Labelled input is
            matched by label. It may have gaps; a row with no observed cell scores zero.
        mode : int or str

        Returns
        -------
        ndarray of shape (new rows, ranks[mode])
        """
        mode = self.labels.mode(mode)
        if self.reduced[mode] is None and self.ranks[mode] ** 2 > self.core.size:
            raise ValueError(
                f"{self.labels.phrase(mode).capitalize()} is unreduced, so new rows have no "
                f"unique scores. Give it a rank of {self.core.size // self.ranks[mode]} or less."
            )
        cells = self.preprocessing.apply(read_like(new, self.labels, "new", mode)[0], mode)
        with serial_blas():
            return self._scores(cells, mode)

    def diagnostics(self, x: Any, mode: Mode) -> Any:
        """How well each row of a mode is fitted, and how much it pulls on the fit.

        Parameters
        ----------
        x : array-like
            The data that were fitted, in the original units.
        mode : int or str

        Returns
        -------
        pandas.DataFrame
            Per row: ``explained``, the residual sum of squares ``sse``, and ``leverage``.
        """
        mode = self.labels.mode(mode)
        cells = self.preprocessing.apply(read_like(x, self.labels, "x")[0])
        total, sse = np.zeros((2, cells.shape[mode]))
        for where, block in residual_blocks(cells, self.core, self.reduced):
            rows = where[mode] if mode < len(where) else slice(None)
            sse[rows] += row_squares(block, mode)
            total[rows] += row_squares(cells[where], mode)
        basis = self._orthogonal_form()[1][mode]
        columns = {
            "explained": 1.0 - sse / np.where(total > 0.0, total, np.nan),
            "sse": sse,
            "leverage": np.ones_like(sse) if basis is None else np.square(basis).sum(1),
        }
        return optional("pandas").DataFrame(columns, index=self.labels.index(mode))

    def _rotatable(self, modes: tuple[int, ...] | None) -> tuple[int, ...]:
        reduced = tuple(m for m, factor in enumerate(self.reduced) if factor is not None)
        return reduced if modes is None else modes

    def rotate(self, target: str = "factors", *, modes: Any = None) -> Self:
        """An equivalent fit with simpler structure, by varimax.

        Parameters
        ----------
        target : {"factors", "core", "both"}
            What to simplify. The rest of the model turns to match, so the fit is unchanged.
        modes : mode or sequence of modes, optional
            The modes that may turn. The default is every reduced mode without a penalty.
        """
        target = checks.choice(target, "target", TARGETS)
        chosen = self._rotatable(None if modes is None else self.labels.modes(modes, "modes"))
        turns = simplify(self.core, self.factors, chosen, target) if self.core.size else {}
        rotations = [turns.get(mode) for mode in range(self.core.ndim)]
        reduced = tuple(
            kept if turn is None else project_on(factor, [None, turn])
            for kept, factor, turn in zip(self.reduced, self.factors, rotations, strict=True)
        )
        return dataclasses.replace(self, core=project_on(self.core, rotations), reduced=reduced)

    def _brief(self) -> str:
        return f"shape={self.labels.shape}, ranks={self.ranks}, explained={self.explained:.4f}"

    def _report(self) -> Report:
        labels, steps = self.labels, self.preprocessing
        modes = range(self.core.ndim)
        names = f" ({' x '.join(labels.names)})" if labels.names else ""
        done = [f"centred across {labels.title(m)}" for m in steps.center]
        done += [f"scaled within {labels.title(m)}" for m in steps.scale]
        facts = {
            "Data": " x ".join(map(str, labels.shape)) + names,
            "Missing cells": f"{self.n_missing:,}",
            "Preprocessing": ", ".join(done) or "none",
            "Ranks": str(self.ranks),
            "Explained": percent(self.explained),
            "SSE": f"{self.sse:.6g} of {self.total_ss:.6g}",
            "Converged": convergence(self.converged, self.n_iter),
        }
        shares = self.component_shares
        rows = [
            [r + 1, *(percent(shares[m][r]) if r < self.ranks[m] else "" for m in modes)]
            for r in range(max(self.ranks))
        ]
        header = ["component", *map(labels.title, modes)]
        return Report("Tucker model", facts, [Table("Share of the sum of squares", header, rows)])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names = [self.labels.name(mode) for mode in range(self.core.ndim)]
        axes = [f"{name}_component" for name in names]
        variables: dict[str, Any] = {
            "core": (axes, self.core),
            "core_shares": (axes, self.core_shares),
        }
        variables |= {
            key: getattr(self, key) for key in ("sse", "total_ss", "explained", "converged")
        }
        coords = self.labels.coords()
        for name, axis, factor, shares in zip(
            names, axes, self.reduced, self.component_shares, strict=True
        ):
            coords[axis] = np.arange(1, len(shares) + 1)
            variables[f"{name}_shares"] = axis, shares
            if factor is not None:
                variables[f"{name}_loadings"] = (name, axis), factor
        return variables, coords
