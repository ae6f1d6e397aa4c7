"""Large, complete cells whose centring and scaling are left to whatever reads them.

Contractions fold the steps into their small matrices, and slabs are preprocessed as they are read.
Any other reader calls `plain`, which makes the one copy.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._kernels.pending import Step
from .checks import Array, within_limit

PENDING_CELLS = 1 << 20  # Fewer stay in the cache, where a copy costs less than folding does.
_SLAB_CELLS = 1 << 16
# Each slab costs the interpreter some work, which threads cannot share. So slabs grow with the
# tensor, up to a size that still fits the last cache.
_MANY_SLABS, _LARGEST_SLAB = 64, 1 << 20
_SLAB_ROWS = 16  # Where a mode has many, so that a slab across the storage order uses whole lines.
_SHORT_RUN = 64  # NumPy is slow to broadcast a number over fewer cells.
NO_COPY = (
    "Above it, data must be complete and contiguous float32 or float64, with means under 10,000 "
    "SDs, and be fitted by tucker or cp in two or more long, reduced modes, with no weights, "
    "smoothing or non-negative Tucker factors. Or analyse a part of them."
)

Where = tuple[slice, ...]


class ModeStep(NamedTuple):
    """What is still to be done along one mode: any centring, and then a factor for each row."""

    factors: Array
    shares: Array | None = None  # Each row's weight in the means. They sum to 1.
    means: Array | None = None  # They broadcast against the cells, and are stored in their order.


class Pending:
    """``(raw − every mode's means) × every mode's factors``. It never writes to ``raw``."""

    def __init__(self, raw: Array, steps: dict[int, ModeStep]) -> None:
        self.raw, self.steps = raw, steps
        self.shape, self.ndim, self.size, self.flags = raw.shape, raw.ndim, raw.size, raw.flags
        self.table: Array = self._table() if raw.flags.c_contiguous else self.T.table

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the addresses, which mean nothing in another process, or the copy."""
        return Pending, (self.raw, self.steps)

    @property
    def T(self) -> "Pending":
        steps = {
            self.ndim - 1 - mode: step if step.means is None else step._replace(means=step.means.T)
            for mode, step in self.steps.items()
        }
        return self.with_steps(steps, self.raw.T)

    def with_steps(self, steps: dict[int, ModeStep], raw: Array | None = None) -> "Pending":
        """Other steps on the same cells, or on another view of them."""
        return Pending(self.raw if raw is None else raw, steps)

    def _patch_fields(self) -> list[int]:
        return [0, 0, 0]

    def _raw_part(self, where: Where) -> Array:
        return np.array(self.raw[where], np.float64, order="C")

    def _table(self) -> Array:
        """The steps as the kernels read them, which is in the order of storage."""
        fields = [len(self.steps), *self._patch_fields()]
        for mode, (factors, shares, means) in self.steps.items():
            addresses = (0 if a is None else a.ctypes.data for a in (shares, means, factors))
            fields += Step(*view_from(self.shape, mode), *addresses)
        return np.array(fields, np.int64)

    def __getitem__(self, where: Where) -> Array:
        """A slab, preprocessed, as float64 in C order."""
        cells = self._raw_part(where)
        for step in self.steps.values():
            if step.means is not None:
                cells -= part_of(step.means, where)
        for mode, step in self.steps.items():
            factors = step.factors[where[mode] if mode < len(where) else ...]
            if (factors != 1.0).any():
                before, size, after = view_from(cells.shape, mode)
                if after < _SHORT_RUN < before * after:
                    factors, size, after = factors.repeat(after), size * after, 1
                view = cells.reshape(before, size, after)
                view *= factors[:, None]
        return cells

    def take(self, rows: Array, mode: int) -> Array:
        """These rows of a mode, preprocessed."""
        return self[(*[slice(None)] * mode, rows)]  # type: ignore[arg-type]

    @cached_property
    def _copy(self) -> Array:
        within_limit(self.shape, "A preprocessed copy of x", NO_COPY)
        return self[()]


Cells: TypeAlias = Array | Pending


def is_large(cells: Cells) -> bool:
    """Whether steps on these cells are better left pending."""
    return cells.size >= PENDING_CELLS and (cells.flags.c_contiguous or cells.flags.f_contiguous)


def as_pending(cells: Cells) -> Pending:
    return cells if isinstance(cells, Pending) else Pending(cells, {})


def plain(cells: Cells) -> Array:
    """The cells as an array. Pending ones are copied, once."""
    return cells._copy if isinstance(cells, Pending) else cells


def as_double(cells: Cells) -> Array:
    """The cells as float64 in C order, for a reader that takes nothing else."""
    within_limit(cells.shape, "A copy of x", NO_COPY)
    return np.ascontiguousarray(plain(cells), np.float64)


def times_rows(cells: Cells, mode: int, factors: Array) -> Cells:
    """The cells with each row of a mode multiplied by its factor. Large ones are not copied."""
    if not isinstance(cells, Pending) and not is_large(cells):
        return cells * factors.reshape(-1, *[1] * (cells.ndim - 1 - mode))
    cells = as_pending(cells)
    step = cells.steps.get(mode) or ModeStep(np.ones(len(factors)))
    return cells.with_steps(cells.steps | {mode: step._replace(factors=step.factors * factors)})


def view_from(shape: Sequence[int], mode: int) -> tuple[int, int, int]:
    return math.prod(shape[:mode]), shape[mode], math.prod(shape[mode + 1 :])


def part_of(values: Array, where: Where) -> Array:
    """The part of an array that broadcasts against a slab as the whole does against all cells."""
    pairs = zip(where, values.shape, strict=False)
    return values[tuple(rows if size > 1 else slice(None) for rows, size in pairs)]


def slabs(shape: Sequence[int], mode: int, thickness: int = 1) -> Iterator[Where]:
    """Cut a tensor along a mode, into parts that are small beside it, or so many times thicker."""
    size, cells = shape[mode], math.prod(shape)
    wanted = max(thickness * _SLAB_CELLS, min(cells // _MANY_SLABS, _LARGEST_SLAB))
    step = max(1, wanted * size // cells, min(_SLAB_ROWS, size // 128))
    for start in range(0, size, step):
        yield (*[slice(None)] * mode, slice(start, start + step))
