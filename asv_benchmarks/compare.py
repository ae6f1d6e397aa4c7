"""Race the peers, then rewrite the tables in docs/performance.md and the README's chart.

Run it as ``python -m asv_benchmarks.compare`` on a quiet machine. Given words, it runs only the
rows whose names hold one of them, and only prints. The amino rows need the data that
``FASTMULTIWAY_REFERENCE`` names.
"""

import contextlib
import io
import math
import platform
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import threadpoolctl
from llvmlite import binding
from matplotlib.figure import Figure

from . import cp_peers, peers
from .benchmarks.trilinear import DATA
from .benchmarks.workloads import JOBS, TENSORS, normal
from .process import process_costs
from .report import DOCS, rewrite, table

_ONE_START = dict(zip(TENSORS, (20, 8, 8, 8, 6, 6), strict=True))
_CP_ONE_START = dict(zip(DATA, (15, 15, 20, 15, 50), strict=True))
RACES: dict[str, tuple[Callable[..., dict[str, peers.Rival]], float]] = {  # With each target.
    **{f"tucker, one start, {name}": (peers.dense, _ONE_START[name]) for name in TENSORS},
    **{f"tucker, default, {name}": (peers.dense, 3) for name in TENSORS},
    "tucker, 20% missing": (peers.dense, 20),
    "select_ranks, one start": (peers.grid, 50),
    "select_ranks, default": (peers.grid, 10),
    "tucker_stability, bootstrap": (peers.refits, 10),
    "tucker_stability, rows": (peers.refits, 40),
    "sparse_statis_dual": (peers.sparse_pca, 20),
    **{f"mode_product, mode {mode}": (peers.product, 2) for mode in range(3)},
    "elastic_net": (peers.elastic_net, 8),
    "pairwise_jaccard": (peers.jaccard, 3),
    "from_long": (peers.long_table, 1),
    **{f"cp, one start, {name}": (cp_peers.cp, _CP_ONE_START[name]) for name in DATA},
    **{f"cp, default, {name}": (cp_peers.cp, 3) for name in DATA},
    "cp, kinetic, from one start": (cp_peers.cp, 30),
    "tucker, non-negative, amino": (cp_peers.nonnegative_tucker, 30),
    "parafac2, one start, amino": (cp_peers.parafac2, 20),
    "cp_stability": (cp_peers.refits, 50),
}
HEADLINES = {
    "tucker, one start, 50x30x10": "Tucker3, 50 × 30 × 10",
    "tucker, one start, 300x300x300": "Tucker3, 300 × 300 × 300",
    "tucker, 20% missing": "Tucker3, 20% missing",
    "select_ranks, default": "Rank selection",
    "tucker_stability, bootstrap": "Stability, 100 resamples",
    "cp, one start, amino": "CP, 5 × 201 × 61",
    "cp, one start, 100x100x100, congruence 0.5": "CP, 100 × 100 × 100",
    "sparse_statis_dual": "Sparse STATIS-dual",
}
_ROUNDS, _SPELL, _REST = 5, 0.25, 0.2


class Outcome(NamedTuple):
    ours: float
    peer: str
    theirs: float
    excess_loss: float


def best_time(call: Callable[[], Any]) -> float:
    time.sleep(_REST)  # The other side's idle threads spin for a while.
    times: list[float] = []
    while sum(times) < _SPELL:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def race(name: str) -> Outcome:
    """Both sides take turns, so that a slow spell of the machine hits both."""
    job = JOBS[name]()
    loss, rivals = job.loss(job.run()), RACES[name][0](job)
    with contextlib.redirect_stdout(io.StringIO()):  # pyttb prints as it starts.
        peer = min(rivals, key=lambda key: best_time(rivals[key].run))
    run = rivals[peer].run
    ours, theirs = np.min([(best_time(job.run), best_time(run)) for _ in range(_ROUNDS)], 0)
    their_loss = rivals[peer].loss(run())
    return Outcome(ours, peer, theirs, (loss - their_loss) / (abs(their_loss) or 1.0))


@numba.njit(parallel=True, fastmath=True)
def _read(cells: np.ndarray) -> float:
    return cells.sum()


def hardware_shares(outcomes: dict[str, Outcome]) -> str:
    cells, square = normal(300**3), normal(2000, 2000)
    bandwidth = cells.nbytes / min(best_time(lambda: _read(cells)) for _ in range(_ROUNDS))
    peak = 2 * 2000**3 / min(best_time(lambda: square @ square) for _ in range(_ROUNDS))
    work = {  # Bytes that must move, and operations on numbers or 64-bit words.
        **{f"mode_product, mode {m}": (8 * 310 * 300**2, 20 * 300**3) for m in range(3)},
        "pairwise_jaccard": (2e7 + 8e6, 3 * 500_500 * 313),
        "elastic_net": (2 * 8 * 16_000, math.nan),
    }
    rows = [
        [
            name,
            *(
                f"{n / outcomes[name].ours / most:.0%}".replace("nan%", "")
                for n, most in zip(needs, (bandwidth, peak), strict=True)
            ),
        ]
        for name, needs in work.items()
    ]
    header = [
        "Kernel",
        f"Share of {bandwidth / 1e9:.0f} GB/s",
        f"Share of {peak / 1e9:.0f} GFLOP/s",
    ]
    return table(header, rows)


def machine() -> str:
    blas = next(pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    packages = (
        "fastmultiway",
        "numba",
        "numpy",
        "tensorly",
        "pyttb",
        "tensortools",
        "scikit-learn",
        "pandas",
    )
    return (
        f"Measured on {numba.config.NUMBA_NUM_THREADS} cores of a {binding.get_host_cpu_name()} "
        f"processor ({platform.system()}, {platform.machine()}), with {blas['internal_api']} "
        f"{blas['version']} ({blas.get('architecture')} kernel), Python "
        f"{platform.python_version()}, {', '.join(f'{p} {version(p)}' for p in packages)}."
    )


def chart(outcomes: dict[str, Outcome], path: Path) -> None:
    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    ax, ratios = figure.subplots(), [outcomes[n].theirs / outcomes[n].ours for n in HEADLINES]
    ax.bar_label(ax.barh(list(HEADLINES.values()), ratios, color="#0072B2"), fmt=" %.0f×")
    ax.set(xlabel="Times faster than the fastest Python peer", xlim=(0, 1.12 * max(ratios)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore")
    outcomes, rows = {}, []
    for name, (_, target) in RACES.items():
        if not words or any(word in name for word in words):
            ours, peer, theirs, excess = outcomes[name] = race(name)
            times = [
                f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:,.0f}"
                for seconds in (ours, theirs)
            ]
            loss = "" if math.isnan(excess) else f"{excess:+.0e}"
            rows.append(
                [name, times[0], peer, times[1], f"{theirs / ours:.1f}×", f"{target}×", loss]
            )
            print(*rows[-1], sep=" | ", flush=True)
    if not words:
        header = ["Job", "Ours, ms", "Fastest peer", "Peer, ms", "Ratio", "Target", "Excess loss"]
        rewrite("performance.md", "peers", f"{machine()}\n\n{table(header, rows)}")
        rewrite("performance.md", "hardware", hardware_shares(outcomes))
        rewrite("performance.md", "process", process_costs())
        chart(outcomes, DOCS / "figures" / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1:])
