"""Centred and scaled fits to a memory-mapped float32 array of 2.5 billion cells.

Run ``python -m asv_benchmarks.huge [folder]`` on Linux, with 10 GB free in that folder. It is too
large for CI. The file is deleted afterwards.
"""

import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastmultiway as fm

from .report import table

SHAPE, RANK = (500, 50_000, 100), 3
_POLL = 0.01  # Seconds between readings of the memory.


def write_tensor(path: Path, shape: tuple[int, int, int]) -> np.ndarray:
    """A CP model in uniform noise, with a mean and a unit for each variable. Returns its scores."""
    rng = np.random.default_rng(0)
    scores, variables, times = (rng.standard_normal((n, RANK), np.float32) for n in shape)
    means, units = rng.uniform(1.0, 10.0, (2, shape[1], 1)).astype(np.float32)
    with path.open("wb") as file:
        for row in scores:
            noise = rng.random(shape[1:], np.float32)
            (((variables * row) @ times.T + 4.0 * noise + means) * units).tofile(file)
    return scores - scores.mean(0)


def _own_memory() -> int:
    """Resident bytes that no file backs, which leaves out the mapped array."""
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def _measured(fit: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the seconds that it took, and the whole process's peak memory meanwhile."""
    readings, done, start = [_own_memory()], threading.Event(), time.perf_counter()

    def watch() -> None:
        while not done.wait(_POLL):
            readings.append(_own_memory())

    threading.Thread(target=watch).start()
    try:
        return fit(), time.perf_counter() - start, max(readings)
    finally:
        done.set()


def huge_fits(folder: str | None = None, shape: tuple[int, int, int] = SHAPE) -> str:
    rows = []
    with tempfile.TemporaryDirectory(dir=folder) as own:
        scores = write_tensor(path := Path(own, "x.bin"), shape)
        x = np.memmap(path, np.float32, "r", shape=shape)
        for model in (fm.tucker, fm.cp):
            fit, seconds, peak = _measured(
                partial(model, x, RANK, center=0, scale=1, progress=True)
            )
            error = fm.subspace_distance(fit.factors[0], scores)
            figures = f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB", f"{fit.explained:.4f}"
            rows.append([f"`{model.__name__}`", *figures, f"{error:.1e}"])
    return table(["Fit", "Time", "Other memory", "Explained", "Error of the scores"], rows)


if __name__ == "__main__":
    print(huge_fits(*sys.argv[1:2]))
