"""What the result of every multiway model can do."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._algebra.splines import Splines
from .._algebra.tensors import expand, identity, row_squares
from .._data import checks
from .._data.arrays import read_like
from .._data.checks import Array
from .._data.labels import Labels, Mode
from .._data.matching import broadcast_like, laid_out_as
from .._data.preprocessing import Preprocessing, other_modes
from .._data.results import Report, Result, convergence, percent
from .._kernels.products import PARALLEL_CELLS
from .._runtime.threads import serial_blas, team
from .curves import read_positions, scores_elsewhere, with_new_positions
from .noise import BISQUARE, NoiseScales, Roles
from .protocol import Model
from .scoring import Scoring

_EXACT = 1e-6  # Of the data's size. A residual below this makes no outlier.
_MAD = 1.4826  # Takes a median absolute deviation to an SD.
_OUTLYING, _LEAST_RATIO = 3.5, 2.0  # A row's log mean square, in SDs; and over the median's.
_HIGH_LEVERAGE = 0.5  # A sample above this, and 3 times the mean, has a component to itself.


def _outlying(squares: Array) -> Array:
    """Which mean squares are far above the others."""
    if not (squares > 0.0).any():
        return squares > 0.0
    logs = np.log(squares[squares > 0.0])
    center = np.median(logs)
    reach = max(_OUTLYING * _MAD * np.median(np.abs(logs - center)), math.log(_LEAST_RATIO))
    return squares > np.exp(center + reach)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiwayFit(Result):
    """A multiway model: a core, multiplied by one factor along each mode.

    Attributes
    ----------
    sse, total_ss : float
        Residual and total sums of squares of the preprocessed data, over observed cells and
        under any ``cell_weights``.
    converged : bool
    n_iter : int
        Sweeps that the winning start took.
    """

    reduced: tuple[Array | None, ...]  # The factors, with None for an unreduced mode.
    sse: float
    total_ss: float
    converged: bool
    n_iter: int
    labels: Labels
    preprocessing: Preprocessing
    n_missing: int
    unobserved: tuple[Array, ...]
    _scoring: Scoring
    _splines: tuple[Splines, ...] = ()

    def _core(self) -> Array:
        """The core, or its diagonal."""
        raise NotImplementedError

    def _model(self) -> Model:
        """The model that gave this result."""
        raise NotImplementedError

    @cached_property
    def factors(self) -> tuple[Array, ...]:
        """One ``(I_n, R_n)`` matrix for each mode. That of an unreduced mode is the identity."""
        pairs = zip(self.reduced, self.labels.shape, strict=True)
        return tuple(identity(size) if factor is None else factor for factor, size in pairs)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The number of components in each mode."""
        pairs = zip(self.reduced, self.labels.shape, strict=True)
        return tuple(size if factor is None else factor.shape[1] for factor, size in pairs)

    @property
    def explained(self) -> float:
        """``1 - sse / total_ss``."""
        return 1.0 - self.sse / self.total_ss

    @property
    def means(self) -> Array:
        """What centring took off. The model is of ``(x - means) / scales``."""
        return self._broadcastable(self.preprocessing.offset)

    @property
    def scales(self) -> Array:
        """What scaling divided by, with 0 for a constant slice. It broadcasts against ``x``."""
        return self._broadcastable(self.preprocessing.unit)

    def _broadcastable(self, values: Array) -> Array:
        return values if values.ndim else values.reshape((1,) * len(self.reduced))

    @property
    def robust(self) -> bool:
        """Whether outlying cells and samples were weighted down."""
        return self._scoring.noise is not None

    @property
    def smooth(self) -> tuple[int, ...]:
        """The positions of the modes whose loadings are smooth."""
        return tuple(splines.mode for splines in self._splines)

    def curves(self, mode: Mode, at: Any) -> Array:
        """A smooth mode's loadings at any positions. Beyond the fitted range they stay level.

        Parameters
        ----------
        mode : int or str
        at : array-like of shape (n,)
            Numbers or dates, as the mode's labels are. Without those, row k lies at k.

        Returns
        -------
        ndarray of shape (n, ranks[mode])
        """
        mode = self.labels.mode(mode)
        if mode not in self.smooth:
            raise ValueError(
                f"{self.labels.phrase(mode).capitalize()} is not smooth, so it has loadings only "
                "at its own rows. Name it in smooth."
            )
        splines = self._splines[self.smooth.index(mode)]
        positions = read_positions(at, self.labels, splines, "at")
        with serial_blas():
            loadings = splines.interpolation(positions).T @ self.factors[mode]
        return np.maximum(loadings, 0.0) if mode in self._scoring.nonnegative else loadings

    def reconstruct(self, *, workers: int | None = None) -> Array:
        """The fitted array in the original units, with NaN for rows that were never observed."""
        with team(workers, math.prod(self.labels.shape) >= PARALLEL_CELLS) as parallel:
            cells = self.preprocessing.undo(expand(self._core(), self.reduced, parallel))
        for mode, rows in enumerate(self.unobserved):
            np.moveaxis(cells, mode, 0)[rows] = np.nan
        return cells

    def loadings(self, mode: Mode) -> Any:
        """A mode's factor as a pandas frame, with components numbered from 1."""
        mode = self.labels.mode(mode)
        checks.within_limit(self.factors[mode].shape, "The loadings", "This mode is unreduced.")
        return self.labels.frame(mode, self.factors[mode])

    def transform(
        self, new: Any, mode: Mode = 0, *, cell_weights: Any = None, as_frame: bool = False
    ) -> Any:
        """Scores for new rows of one mode, on the scale of ``factors[mode]``.

        A new row goes through what the fit's own rows did, so those get their loadings back.

        Parameters
        ----------
        new : array-like
            In the original units, with the fit's rows in every other mode. Labelled input is
            matched by label. It may have gaps; a row with no observed cell scores zero. A smooth
            mode may have other labels, such as the days on which new subjects were seen.
        mode : int or str
        cell_weights : array-like, optional
            Of the new cells. The default is the fit's, if they were the same for all its rows.
        as_frame : bool
            Return a pandas frame with the new rows' labels.

        Returns
        -------
        ndarray of shape (new rows, ranks[mode])
        """
        mode, core = self.labels.mode(mode), self._core()
        if self.reduced[mode] is None and self.ranks[mode] ** 2 > core.size:
            raise ValueError(
                f"{self.labels.phrase(mode).capitalize()} is unreduced, so new rows have no "
                f"unique scores. Give it a rank of {core.size // self.ranks[mode]} or less."
            )
        like, moved = self._labels_for(new, mode)
        values, labels = read_like(new, like, "new", mode)
        weights = (
            None
            if cell_weights is None
            else broadcast_like(cell_weights, new, labels, "cell_weights", mode)
        )
        scores = np.zeros((values.shape[mode], 0))
        if core.size and moved:
            with serial_blas():
                model, steps = (core, self.reduced), self.preprocessing
                scores = scores_elsewhere(values, weights, mode, moved, model, steps, self._scoring)
        elif core.size:
            cells = self.preprocessing.apply(values, mode, self._scoring.all_weights(mode, weights))
            with serial_blas():
                scores = self._scoring.scores(values, cells, mode, core, self.reduced, weights)
        return labels.frame(mode, scores) if checks.flag(as_frame, "as_frame") else scores

    def _labels_for(self, new: Any, mode: int) -> tuple[Labels, dict[int, tuple[Splines, Array]]]:
        """The labels that new rows must match, and any other positions that they were seen at."""
        if mode in self.smooth:
            raise ValueError(
                f"{self.labels.phrase(mode).capitalize()} is smooth, so its loadings follow from "
                "their positions. Use curves(mode, at)."
            )
        if self.preprocessing.smoothed and mode != self.preprocessing.samples:
            raise ValueError(
                "This fit's means are smooth curves, so only new rows of "
                f"{self.labels.phrase(self.preprocessing.samples)} can be scored."
            )
        if not self.smooth:
            return self.labels, {}
        return with_new_positions(new, self.labels, self._splines, mode)

    def _residuals(self, x: Any) -> tuple[Array, Array]:
        """The preprocessed data, and their residuals."""
        cells = self.preprocessing.apply(read_like(x, self.labels, "x")[0])
        residuals = expand(self._core(), self.reduced)
        return cells, np.subtract(cells, residuals, out=residuals)

    def _noise_floor(self) -> float:
        return _EXACT * math.sqrt(self.total_ss / (math.prod(self.labels.shape) - self.n_missing))

    def outliers(self, x: Any) -> Array:
        """Which cells of ``x`` lie so far from the model that a robust fit gives them no weight.

        That is 4.685 noise SDs, where a cell's SD is its sample's scale times its variable's.
        Returns a boolean array laid out like ``x``. Gaps are False.
        """
        residuals = self._residuals(x)[1]
        for weights in (self._scoring.weights, self._scoring.row_weights):
            residuals *= 1.0 if weights is None else np.sqrt(weights)
        roles = Roles.usual(self.preprocessing, residuals.ndim)
        noise = self._scoring.noise or NoiseScales.estimate(residuals, roles, self._noise_floor())
        return laid_out_as(x, np.abs(noise.standardized(residuals)) >= BISQUARE, self.labels)

    def _leverage(self, mode: int) -> Array:
        factor = self.reduced[mode]
        if factor is None or not factor.size:
            return np.full(self.labels.shape[mode], float(factor is None))
        with serial_blas():
            basis, singular, _ = np.linalg.svd(factor, full_matrices=False)
        return np.square(basis[:, singular > 1e-12 * singular[0]]).sum(1)

    def _row_columns(self, mode: int) -> dict[str, Array]:
        """What else the fit knows of each row."""
        return {}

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
            Per row: ``explained``, the residual sum of squares ``sse``, ``leverage``, and whether
            it is an ``outlier``. That is a row with a far larger residual than the others, or a
            sample that has a component nearly to itself.
        """
        mode = self.labels.mode(mode)
        cells, residuals = self._residuals(x)
        total = row_squares(cells, mode)
        sse = row_squares(residuals, mode)
        leverage = self._leverage(mode)
        squares = sse / np.maximum(
            np.count_nonzero(cells == cells, other_modes(mode, cells.ndim)), 1
        )
        outlier = _outlying(squares) & (squares > self._noise_floor() ** 2)
        if mode == self.preprocessing.samples:
            outlier |= leverage > max(_HIGH_LEVERAGE, 3.0 * leverage.mean())
        columns = {
            "explained": 1.0 - sse / np.where(total > 0.0, total, np.nan),
            "sse": sse,
            "leverage": leverage,
            "outlier": outlier,
        }
        return self.labels.table(mode, columns | self._row_columns(mode))

    def _brief(self) -> str:
        return f"shape={self.labels.shape}, ranks={self.ranks}, explained={self.explained:.4f}"

    def _report(self) -> Report:
        labels, steps = self.labels, self.preprocessing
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
        if self.smooth:
            facts["Smooth"] = ", ".join(map(labels.title, self.smooth))
        if self.robust:
            facts["Loss"] = "robust; the sums of squares count outliers in full"
        return Report("Multiway model", facts)

    def _component_axis(self, mode: int) -> str:
        """The name of a mode's components in `to_xarray`."""
        return f"{self.labels.name(mode)}_component"

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        keys, coords = ("sse", "total_ss", "explained", "converged"), self.labels.coords()
        variables: dict[str, Any] = {key: getattr(self, key) for key in keys}
        for mode, factor in enumerate(self.reduced):
            name, axis = self.labels.name(mode), self._component_axis(mode)
            coords[axis] = np.arange(1, self.ranks[mode] + 1)
            if factor is not None:
                variables[f"{name}_loadings"] = (name, axis), factor
        return variables, coords
