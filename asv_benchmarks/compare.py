"""Race the peers, then rewrite the tables in docs/performance.md and the README's chart.

Run it as ``python -m asv_benchmarks.compare`` on a quiet machine. Given words, it runs only the
rows whose names hold one of them, and only prints. The amino rows need the data that
``FASTMULTIWAY_REFERENCE`` names.
"""

import contextlib
import io
import math
import platform
import signal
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
from .benchmarks.job import Job
from .benchmarks.trilinear import DATA
from .benchmarks.workloads import JOBS, TENSORS, normal
from .process import process_costs
from .report import DOCS, rewrite, table

Rivals = Callable[[Job], dict[str, peers.Rival]]
_OMICS = ("omics", "omics, visits missing")
RACES: list[tuple[Rivals, list[str]]] = [  # Jobs on the same data share a race.
    *((peers.dense, [f"tucker, one start, {k}", f"tucker, default, {k}"]) for k in TENSORS),
    (peers.dense, ["tucker, 20% missing"]),
    *((peers.omics, [f"tucker, one start, {k}"]) for k in _OMICS),
    (peers.grid, ["select_ranks, one start", "select_ranks, default"]),
    (peers.omics, ["select_ranks, omics"]),
    (peers.refits, ["tucker_stability, bootstrap", "tucker_stability, rows"]),
    *((peers.omics_refits, [f"tucker_stability, {k}"]) for k in _OMICS),
    *((cp_peers.cp, [f"cp, one start, {k}", f"cp, default, {k}"]) for k in DATA),
    (cp_peers.cp, ["cp, kinetic, from one start"]),
    (cp_peers.refits, ["cp_stability"]),
    (cp_peers.nonnegative_tucker, ["tucker, non-negative, amino"]),
    (cp_peers.parafac2, ["parafac2, one start, amino"]),
    (peers.sparse_pca, ["sparse_statis_dual"]),
    *((peers.product, [f"mode_product, mode {mode}"]) for mode in range(3)),
    (peers.elastic_net, ["elastic_net"]),
    (peers.jaccard, ["pairwise_jaccard"]),
    (peers.long_table, ["from_long"]),
]
HEADLINES = {
    "tucker, one start, 50x30x10": "Tucker, 50 × 30 × 10",
    "tucker, one start, 300x300x300": "Tucker, 300 × 300 × 300",
    "tucker, one start, omics": "Tucker, 100 × 5,000 × 8, centred and scaled",
    "tucker, one start, omics, visits missing": "The same, a fifth of visits missing",
    "tucker_stability, omics": "Stability, 100 × 5,000 × 8, 100 resamples",
    "tucker_stability, omics, visits missing": "Stability, a fifth of visits missing",
    "select_ranks, default": "Rank selection, the tutorial's grid",
    "cp, one start, amino": "CP, 5 × 201 × 61",
    "cp, one start, 100x100x100, congruence 0.5": "CP, 100 × 100 × 100",
    "sparse_statis_dual": "Sparse STATIS-dual",
}
_ROUNDS, _SPELL, _REST = 5, 0.1, 0.1
_BUDGET = 1.5  # Seconds. A race starts no further round after these.
_GRACE = 0.3  # Seconds that a rival may lag the fastest before it is stopped, for its imports.


class Outcome(NamedTuple):
    ours: float
    peer: str
    theirs: float
    excess_loss: float

    def cells(self) -> list[str]:
        ours, theirs = (
            f"{1e3 * s:.3g}" if s < 0.9 else f"{1e3 * s:,.0f}" for s in (self.ours, self.theirs)
        )
        loss = "" if math.isnan(self.excess_loss) else f"{self.excess_loss:+.0e}"
        ratio = self.theirs / self.ours
        return [ours, self.peer, theirs, f"{ratio:.{1 if ratio >= 1 else 2}f}×", loss]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The best time in a spell of calls, and their result."""
    time.sleep(_REST)  # The other side's idle threads spin for a while.
    times: list[float] = []
    while sum(times) < _SPELL:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def _give_up(*_: Any) -> None:
    raise TimeoutError


def fastest(rivals: dict[str, peers.Rival]) -> tuple[str, float, Any]:
    """The fastest rival's name, time and result. One that has already lost is stopped."""
    best: tuple[str, float, Any] = "", math.inf, None
    signal.signal(signal.SIGALRM, _give_up)
    for name, rival in rivals.items():
        # pyttb prints as it starts.
        with contextlib.suppress(TimeoutError), contextlib.redirect_stdout(io.StringIO()):
            signal.setitimer(
                signal.ITIMER_REAL, best[1] + _REST + _SPELL + _GRACE if best[0] else 0
            )
            seconds, result = timed(rival.run)
            signal.setitimer(signal.ITIMER_REAL, 0)
            best = (name, seconds, result) if seconds < best[1] else best
    return best


def race(rivals_for: Rivals, names: list[str]) -> dict[str, Outcome]:
    """The sides take turns, so that a slow spell of the machine hits them all."""
    jobs = [JOBS[name]() for name in names]
    ours, results = zip(*(timed(job.run) for job in jobs), strict=True)
    rivals = rivals_for(jobs[0])
    peer, theirs, result = fastest(rivals)
    rival, end = rivals[peer], time.perf_counter() + _BUDGET
    for _ in range(_ROUNDS):
        ours = tuple(min(best, timed(job.run)[0]) for best, job in zip(ours, jobs, strict=True))
        if time.perf_counter() + theirs > end:
            break
        theirs = min(theirs, timed(rival.run)[0])
    loss = rival.loss(result)
    return {
        name: Outcome(
            seconds, peer, theirs * rival.repeats, (job.loss(own) - loss) / (abs(loss) or 1.0)
        )
        for name, job, seconds, own in zip(names, jobs, ours, results, strict=True)
    }


@numba.njit(parallel=True, fastmath=True)
def _read(cells: np.ndarray) -> float:
    return cells.sum()


def hardware_shares(outcomes: dict[str, Outcome]) -> str:
    cells, square = normal(300**3), normal(2000, 2000)
    bandwidth = cells.nbytes / min(timed(lambda: _read(cells))[0] for _ in range(_ROUNDS))
    peak = 2 * 2000**3 / min(timed(lambda: square @ square)[0] for _ in range(_ROUNDS))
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
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    ax, ratios = figure.subplots(), [outcomes[n].theirs / outcomes[n].ours for n in HEADLINES]
    ax.bar_label(ax.barh(list(HEADLINES.values()), ratios, color="#0072B2"), fmt=" %.0f×")
    ax.set(xlabel="Times faster than the Python peer", xlim=(0, 1.12 * max(ratios)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore")
    outcomes: dict[str, Outcome] = {}
    for rivals_for, names in RACES:
        if wanted := [name for name in names if not words or any(word in name for word in words)]:
            outcomes |= race(rivals_for, wanted)
            for name in wanted:
                print(name, *outcomes[name].cells(), sep=" | ", flush=True)
    if not words:
        header = ["Job", "Ours, ms", "Peer", "Peer, ms", "Ratio", "Excess loss"]
        rows = [[name, *outcome.cells()] for name, outcome in outcomes.items()]
        rewrite("performance.md", "peers", f"{machine()}\n\n{table(header, rows)}")
        rewrite("performance.md", "hardware", hardware_shares(outcomes))
        chart(outcomes, DOCS / "figures" / "speed.png")
        rewrite("performance.md", "process", process_costs())


if __name__ == "__main__":
    main(sys.argv[1:])
