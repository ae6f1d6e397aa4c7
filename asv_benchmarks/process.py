"""Costs that only a new process shows: the first call, and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastmultiway as fm

from .benchmarks.suite import MAIN_JOB
from .report import table

_EXTRA_MEMORY = """
import sys, pathlib, numpy as np, fastmultiway as fm
def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
fm.tucker(np.random.default_rng(0).normal(size=(60, 60, 60)), 2, n_starts=2, tol=1e-3)
x = np.load(sys.argv[1], mmap_mode=sys.argv[2] or None)
x.sum()
before = peak()
fm.tucker(x, 10)
print((peak() - before) / x.nbytes)
"""


def _python(*arguments: str, **environment: str) -> tuple[float, str]:
    start, command = time.perf_counter(), [sys.executable, "-c", *arguments]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    return time.perf_counter() - start, printed


def process_costs() -> str:
    """Memory is read from Linux's /proc."""
    x, rows = fm.simulate_tucker((300, 300, 300), 10, rng=0).x, []
    layouts = {"C order": x, "Fortran order": x.T, "memory-mapped": x, "float32": np.float32(x)}
    with tempfile.TemporaryDirectory() as folder:
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        _python(MAIN_JOB, **bytecode)
        for cache in ("empty", "warm"):
            seconds = _python(MAIN_JOB, NUMBA_CACHE_DIR=folder, **bytecode)[0]
            rows.append([f"First call, {cache} cache", f"{seconds:.1f} s"])
        for name, cells in layouts.items():
            np.save(path := str(Path(folder, "x.npy")), cells)
            share = float(_python(_EXTRA_MEMORY, path, "r" * (name == "memory-mapped"))[1])
            rows.append([f"Extra memory, {name}", f"{share:.2f} of the tensor"])
    return table(["Cost", "Measured"], rows)
