"""Large cells that are read in place, with a few of them changed."""

from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .pending import ModeStep, Pending, Where, view_from


class Patch(NamedTuple):
    """What to add to some raw cells."""

    places: Array  # In the order of storage, and rising.
    values: Array


class Patched(Pending):
    """As `Pending`, with the patch added to ``raw`` first."""

    def __init__(self, raw: Array, steps: dict[int, ModeStep], patch: Patch) -> None:
        self.patch = patch
        super().__init__(raw, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return Patched, (self.raw, self.steps, self.patch)

    def with_steps(self, steps: dict[int, ModeStep], raw: Array | None = None) -> "Patched":
        return Patched(self.raw if raw is None else raw, steps, self.patch)

    def _patch_fields(self) -> list[int]:
        return [len(self.patch.places), *(part.ctypes.data for part in self.patch)]

    def _raw_part(self, where: Where) -> Array:
        """``where`` picks rising rows of one mode."""
        cells, mode = super()._raw_part(where), max(len(where) - 1, 0)
        rows, in_c_order = np.arange(self.shape[mode])[where[-1:]], self.flags.c_contiguous
        before, size, after = view_from(self.shape, mode)[:: 1 if in_c_order else -1]
        # In each slice before the mode, the patch has one run between the first row and the last.
        bounds = (size * np.arange(before)[:, None] + [rows[0], rows[-1] + 1]) * after
        starts, stops = np.searchsorted(self.patch.places, bounds).T
        counts = stops - starts
        near = np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)
        order: Any = "C" if in_c_order else "F"
        index = list(np.unravel_index(self.patch.places[near], self.shape, order))
        row, index[mode] = index[mode], np.searchsorted(rows, index[mode])
        inside = rows[index[mode]] == row
        cells[tuple(part[inside] for part in index)] += self.patch.values[near[inside]]
        return cells


def patch(cells: Pending, index: Array, changes: Array) -> Patched:
    """Change some cells by these amounts, which are in preprocessed units.

    ``index`` has a line for each mode. The means are then out of date.
    """
    for mode, step in cells.steps.items():
        changes = changes / step.factors[index[mode]]
    order: Any = "C" if cells.flags.c_contiguous else "F"
    places = np.ravel_multi_index(tuple(index), cells.shape, order=order)
    rising = np.argsort(places)
    return Patched(cells.raw, cells.steps, Patch(places[rising], changes[rising]))
