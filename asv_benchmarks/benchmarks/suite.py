"""What asv tracks: time, peak memory and quality for each job, and the cost of a first call."""

import tracemalloc
from functools import partial
from typing import ClassVar

import numpy as np

import fastmultiway as fm

from .workloads import JOBS, RANKS, draw, normal

MAIN_JOB = """
import fastmultiway as fm
x = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=0.6, rng=0).x
fm.tucker_stability(x, (5, 4, 3), center=0, rng=0)
"""


class Jobs:
    params: ClassVar = list(JOBS)
    param_names: ClassVar = ["job"]

    def setup(self, name: str) -> None:
        self.job = JOBS[name]()
        self.result = self.job.run()

    def time_run(self, name: str) -> None:
        self.job.run()

    def peakmem_run(self, name: str) -> None:
        self.job.run()

    def track_loss(self, name: str) -> float:
        return float(self.job.loss(self.result))


class Helpers:
    """Calls that take a fit, or that have no quality to track."""

    params: ClassVar = [
        "mode_spectrum", "multiway_anova", "unfold", "simulate_tucker", "support_stability",
        "reconstruct", "transform", "diagnostics", "rotate", "simulate_tables", "support_scores",
        "subspace_distance", "congruence",
    ]  # fmt: skip
    param_names: ClassVar = ["call"]

    def setup(self, name: str) -> None:
        x, supports = draw("wide", 0).x, normal(10_000, 400) > 1.0
        fit = fm.tucker(x, RANKS)
        self.call = {
            "mode_spectrum": lambda: fm.mode_spectrum(x),
            "multiway_anova": lambda: fm.multiway_anova(x),
            "unfold": lambda: fm.unfold(x, 1),
            "simulate_tucker": lambda: draw("wide", 1),
            "support_stability": lambda: fm.support_stability(supports).jaccard,
            "simulate_tables": lambda: fm.simulate_tables(rng=0),
            "support_scores": lambda: fm.support_scores(supports[0], supports[1]),
            "subspace_distance": lambda: fm.subspace_distance(fit.factors[1], x[0, :, :4]),
            "congruence": lambda: fm.congruence(fit.factors[1], x[0, :, :4]),
            "reconstruct": fit.reconstruct,
            "transform": lambda: fit.transform(x),
            "diagnostics": lambda: fit.diagnostics(x, 1),
            "rotate": lambda: fit.rotate("both"),
        }[name]
        self.call()

    def time_call(self, name: str) -> None:
        self.call()

    def peakmem_call(self, name: str) -> None:
        self.call()


class ExtraMemory:
    """The peak that a centred and scaled call allocates, as a share of the tensor's own size."""

    params: ClassVar = [
        ["tucker, one start", "tucker", "cp", "sparse", "sparse, auto", "resamples",
         "resamples, auto"],
        ["C order", "Fortran order", "float32"],
    ]  # fmt: skip
    param_names: ClassVar = ["call", "layout"]
    unit = "share of the tensor"

    def setup(self, name: str, layout: str) -> None:
        shape, ranks = (300, 5000, 8), (5, 5, 3)
        x = fm.simulate_tucker(shape, ranks, active=(1.0, 0.05, 1.0), noise_sd=1.0, rng=0).x + 5.0
        x = np.asarray(
            x, np.float32 if layout == "float32" else None, "F" if "Fortran" in layout else "C"
        )
        l1 = {1: "auto" if name.endswith("auto") else 8.0}
        method = {
            "tucker, one start": partial(fm.tucker, x, ranks, n_starts=1),
            "tucker": partial(fm.tucker, x, ranks),
            "cp": partial(fm.cp, x, 3),
            "sparse": partial(fm.sparse_tucker, x, ranks, l1=l1),
            "resamples": partial(fm.tucker_stability, x, ranks, l1=l1, n_resamples=4, rng=0),
        }[name.removesuffix(", auto")]
        self.call, self.size = partial(method, center=0, scale=1, workers=1), x.nbytes
        self.call()

    def track_share(self, name: str, layout: str) -> float:
        tracemalloc.start()
        try:
            self.call()
            return tracemalloc.get_traced_memory()[1] / self.size
        finally:
            tracemalloc.stop()


class FirstCall:
    repeat = rounds = 1
    warmup_time = 0.0

    def setup(self) -> None:
        fm.precompile()

    def timeraw_warm_cache(self) -> str:
        return MAIN_JOB

    def timeraw_empty_cache(self) -> tuple[str, str]:
        empty = (
            "import os, tempfile\n"
            "globals()['folder'] = tempfile.TemporaryDirectory()\n"
            "os.environ['NUMBA_CACHE_DIR'] = folder.name"
        )
        return MAIN_JOB, empty
