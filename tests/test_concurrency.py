"""Threads, processes, executors and interrupts."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import joblib
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, LocalCluster

import fastmultiway as fm
from asv_benchmarks.benchmarks.workloads import RANKS, SCHEMES, draw
from fastmultiway._runtime import threads
from fastmultiway._runtime.tasks import Runner
from fastmultiway._runtime.threads import serial_blas

from . import jobs
from .support import ROOT, assert_identical, linux_only, run_code

X = draw("paper", 0, missing=0.02).x
TABLES = fm.simulate_tables(n_variables=30, rng=0).tables

pytestmark = pytest.mark.needs_jit


def spread_work(**where):
    options = {"n_resamples": 10, "rng": 0, **where}
    return [
        *(fm.tucker_stability(X, RANKS, resampling=s, center=0, **options) for s in SCHEMES),
        fm.statis_dual_stability(TABLES, **options),
        fm.select_ranks(X, 2, criterion="cv", **where),
        fm.sparse_tucker_path(X, RANKS, criterion="cv", l1=[4.0, 6.0], **where),
        fm.sparse_statis_dual_path(TABLES, **where),
        fm.cp_stability(X, 1, center=0, **options),
        fm.select_cp_rank(X, 2, center=0, **where),
        fm.split_half(X, 1, n_splits=3, rng=0, **where),
    ]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with mock.patch.dict(os.environ):  # Dask limits threads in its parent's environment too.
        cluster = LocalCluster(host="127.0.0.1", **options)
    with cluster, Client(cluster) as client:
        yield client


def test_where_work_runs_changes_nothing(client):
    expected = spread_work(workers=1)
    assert_identical(spread_work(workers=3), expected)
    assert_identical(spread_work(executor=client.get_executor()), expected)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_identical(spread_work(executor=pool), expected)


def test_fits_are_identical_inside_any_harness(client):
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(jobs.fingerprint, range(8)), client.submit(jobs.fingerprint).result()]
    found += joblib.Parallel(2)(joblib.delayed(jobs.fingerprint)() for _ in range(2))
    assert {*found, jobs.fingerprint()} == {jobs.fingerprint(workers=1)}


@linux_only
def test_the_thread_limits_of_a_harness_hold(client):
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(jobs.threads_started)()]) == [0]
    assert client.submit(jobs.threads_started).result() == 0


def test_a_killed_dask_worker_loses_nothing(client, tmp_path):
    class Deadly(Executor):
        def submit(self, function, *arguments):
            return executor.submit(jobs.die_once, tmp_path / "died", function, *arguments)

    executor, expected = client.get_executor(), fm.tucker_stability(X, RANKS, rng=0)
    with mock.patch.dict(os.environ):
        assert_identical(fm.tucker_stability(X, RANKS, rng=0, executor=Deadly()), expected)
    assert (tmp_path / "died").exists()


def test_a_failing_task_raises_and_cancels_the_rest():
    class Failing(Executor):
        def submit(self, *_):
            futures.append(Future())
            if len(futures) == 3:
                futures[-1].set_exception(MemoryError("on the worker"))
            return futures[-1]

    futures = []
    with pytest.raises(MemoryError, match="on the worker"):
        fm.tucker_stability(X, RANKS, executor=Failing())
    assert sum(future.cancelled() for future in futures) == len(futures) - 1 > 3


@linux_only
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_every_layer_and_start_method(layer):
    printed = run_code(
        f"""
        import importlib, multiprocessing, numba
        from concurrent.futures import ThreadPoolExecutor
        from tests.jobs import fingerprint
        try:
            importlib.import_module("numba.np.ufunc.{layer}" + "pool" * {layer != "workqueue"})
        except ImportError:
            raise SystemExit(print("not installed"))
        found = {{fingerprint(), *ThreadPoolExecutor(3).map(fingerprint, range(6))}}
        assert numba.threading_layer() == "{layer}"
        assert multiprocessing.get_start_method(allow_none=True) is None
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(2) as pool:
                found.update(pool.map(fingerprint, range(2)))
        print(*found, fingerprint() in found, len(found))
        """,
        cwd=ROOT,
        NUMBA_THREADING_LAYER=layer,
        NUMBA_NUM_THREADS="3",
        OMP_NUM_THREADS="3",
        LD_LIBRARY_PATH=f"{sys.prefix}/lib",  # Where the tbb wheel puts its library.
    )
    if "not installed" in printed:
        pytest.skip(f"The {layer} layer is not installed")
    assert f"{jobs.fingerprint()} True 1" in printed


def test_blas_is_held_and_restored_from_any_thread():
    def counts():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    fm.statis_dual(TABLES)
    before, first, second = counts(), serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first.__enter__).result()
        assert pool.submit(counts).result() == {1}
        with second:
            pool.submit(first.__exit__, None, None, None).result()
            assert counts() == {1}
        assert counts() == pool.submit(counts).result() == before


class LimitOfEachThread(threading.local):
    """Stands for MKL."""

    count = 8

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


def test_a_limit_that_each_thread_keeps_reaches_workers_and_is_restored(monkeypatch):
    library = LimitOfEachThread()
    monkeypatch.setattr(threads, "_blas_pools", lambda: ([], [library]))
    with serial_blas():
        assert Runner(3).map(library.get_num_threads, [()] * 6) == [1] * 6
    other = serial_blas()
    with ThreadPoolExecutor(1) as pool:
        with serial_blas():
            pool.submit(other.__enter__).result()
        assert (library.count, pool.submit(library.get_num_threads).result()) == (8, 1)
        pool.submit(other.__exit__, None, None, None).result()
        assert pool.submit(library.get_num_threads).result() == 8


def test_the_callers_settings_are_left_alone():
    def settings():
        state = np.random.get_state()[1]  # noqa: NPY002
        return threadpoolctl.threadpool_info(), state.tolist(), threading.active_count()

    jobs.fingerprint()
    before = settings()
    jobs.fingerprint(), fm.simulate_tucker((5, 5), 2)
    assert settings() == before


@linux_only
def test_ctrl_c_stops_long_calls():
    # Each call would run for hours, so a missed interrupt ends in the subprocess's timeout.
    printed = run_code("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fm.precompile()
        noise = np.random.default_rng(0).normal(size=(90, 90, 90))
        x = fm.simulate_tucker((99, 99, 99), 4, rng=0).x
        for call in (
            lambda: fm.tucker(noise, 30, n_starts=100_000),
            lambda: fm.select_ranks(noise, 25, n_starts=1000),
            lambda: fm.tucker_stability(x, 4, n_resamples=50_000, resampling="residual"),
            lambda: fm.sparse_tucker_path(x, 4, n_penalties=10_000, criterion="cv"),
            lambda: fm.statis_dual_stability(noise, n_resamples=2000, retune=True, keep=0.9),
            lambda: fm.cp(noise, 30, n_starts=100_000),
            lambda: fm.cp_stability(x, 1, n_resamples=50_000, resampling="residual"),
            lambda: fm.select_cp_rank(noise, 200),
            lambda: fm.split_half(noise, 20, n_splits=10_000),
            lambda: fm.parafac2(noise, 20, n_starts=100_000),
        ):
            threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
            except KeyboardInterrupt:
                print("Stopped", fm.tucker(x, 4).converged)
    """)
    assert printed.count("Stopped True") == 10


@linux_only
def test_many_small_fits_leak_nothing():
    printed = run_code(
        """
        import gc, os, sys
        from numba.core.runtime import rtsys
        x = fm.simulate_tucker((6, 5, 4), 2, noise_sd=0.1, rng=0).x

        def live_after(count):
            for k in range(count):
                fm.tucker(x, 2, n_starts=1, rng=k)
                if k % 200 == 0:
                    fm.tucker_stability(x, 2, n_resamples=2, resampling="bayesian", rng=k)
                    fm.sparse_statis_dual(x, n_nonzero=2)
            gc.collect()
            kernels = rtsys.get_allocation_stats()
            threads = len(os.listdir("/proc/self/task"))
            return np.array([kernels.alloc - kernels.free, threads, sys.getallocatedblocks()])

        before = live_after(2000)
        kernels, threads, objects = live_after(100_000) - before
        print("Leaked", kernels, threads, objects > 1000)
        """,
        NUMBA_NRT_STATS="1",
    )
    assert "Leaked 0 0 False" in printed
