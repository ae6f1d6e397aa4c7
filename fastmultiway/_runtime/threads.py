"""Using threads without harming the program around us.

Numba's threading layers and BLAS are shared by the whole process. GNU OpenMP dies in a forked
child, the workqueue layer aborts when two threads enter it, and BLAS pools fight with both.
"""

import contextlib
import functools
import itertools
import multiprocessing
import numbers
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba

from .._compiler.target import COMPILER_LOCK

_FORKED_WITHOUT_EXEC = 0x40  # A flag in the ninth field of Linux's /proc/self/stat.


def _born_by_fork() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


class _Process:
    forked = _born_by_fork()
    team = threading.Lock()
    blas = threading.Condition()
    blas_users: list[int] = []  # noqa: RUF012
    blas_threads: tuple[int, ...] = ()  # What each library had before it was held.


def resolve_workers(workers: int | None) -> int:
    if workers is None:
        # Asking Numba for its thread count would start its threading layer.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        configured: int = numba.config.NUMBA_NUM_THREADS
        return min(configured, int(limit) or configured) if limit.isdecimal() else configured
    if isinstance(workers, bool) or not isinstance(workers, numbers.Integral):
        raise TypeError(f"workers must be a whole number or None, not {workers!r}.")
    if workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}. None uses every core.")
    return int(workers)


@functools.cache
def start_layer() -> None:
    with COMPILER_LOCK:
        unset = multiprocessing.get_start_method(allow_none=True) is None
        numba.get_num_threads()
        if unset:  # Numba fixes the start method as a side effect. Leave the choice open.
            multiprocessing.set_start_method(None, force=True)


@contextlib.contextmanager
def _lead_team(workers: int) -> Iterator[bool]:
    lock = _Process.team
    if not lock.acquire(blocking=False):
        yield False
        return
    try:
        start_layer()
        previous = numba.get_num_threads()
        wanted = min(workers, previous)
        if wanted == previous:
            yield wanted > 1
            return
        numba.set_num_threads(wanted)
        try:
            yield True
        finally:
            numba.set_num_threads(previous)
    finally:
        lock.release()


_ALONE = contextlib.nullcontext(False)


def team(workers: int | None, worthwhile: bool) -> contextlib.AbstractContextManager[bool]:
    """Say whether the caller may run parallel kernels. Serial ones give the same results."""
    if workers is None and not worthwhile:
        return _ALONE
    count = resolve_workers(workers)
    return _lead_team(count) if worthwhile and count > 1 and not _Process.forked else _ALONE


def team_size() -> int:
    """How many threads the caller has, once `team` has said that it may run in parallel."""
    return int(numba.get_num_threads())


def _limits_one_thread(pool: Any) -> bool:
    """Whether threadpoolctl sets this library's limit for the calling thread alone."""
    on_openmp = pool.internal_api == "openblas" and pool.threading_layer == "openmp"
    return pool.internal_api == "mkl" or (on_openmp and sys.platform != "win32")


@functools.cache
def _blas_pools() -> tuple[list[Any], list[Any]]:
    """The libraries with one limit for the process, and those with one for each thread."""
    import scipy.linalg  # noqa: F401  (The controller sees only libraries that are loaded.)
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    own = list(filter(_limits_one_thread, pools))
    return [pool for pool in pools if pool not in own], own


def _set_limits(pools: list[Any], counts: Iterable[int]) -> tuple[int, ...]:
    """Returns the limits that they had. All are read first, since two may share an OpenMP."""
    before = tuple(pool.get_num_threads() for pool in pools)
    for pool, count in zip(pools, counts, strict=False):
        pool.set_num_threads(count)
        # threadpoolctl ignores other threads until the one that set OpenBLAS's limit lets go.
        # Any thread may be the last to leave `serial_blas`.
        if hasattr(pool, "clear_controlling_thread"):
            pool.clear_controlling_thread()
    return before


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that results do not depend on its thread count."""
    me = threading.get_ident()
    with _Process.blas:
        shared, own = _blas_pools()
        if not _Process.blas_users:
            _Process.blas_threads = _set_limits(shared, itertools.repeat(1))
        own_threads = _set_limits(own, itertools.repeat(1))
        _Process.blas_users.append(me)
    try:
        yield
    finally:
        with _Process.blas:
            _Process.blas_users.remove(me)
            _set_limits(own, own_threads)
            if not _Process.blas_users:
                _set_limits(shared, _Process.blas_threads)
            _Process.blas.notify_all()


def holds_blas() -> bool:
    """Whether this thread is inside `serial_blas`."""
    return threading.get_ident() in _Process.blas_users


def _before_fork() -> None:
    # A child would inherit the locks of BLAS or the compiler, held by a thread that it lacks.
    # A thread inside `serial_blas` may be compiling, so wait for BLAS first.
    _Process.blas.acquire()
    me = threading.get_ident()
    if me not in _Process.blas_users:
        _Process.blas.wait_for(lambda: not _Process.blas_users)
    COMPILER_LOCK.acquire()


def _after_fork() -> None:
    COMPILER_LOCK.release()
    _Process.blas.release()


def _in_child() -> None:
    _after_fork()
    _Process.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
