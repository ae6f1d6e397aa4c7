"""Running independent tasks in the calling thread, on threads, or on the user's executor."""

import concurrent.futures as futures
import contextlib
import contextvars
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from .threads import holds_blas, resolve_workers, serial_blas, team_size

Outcome = TypeVar("Outcome")

SLICE_WORK = 1.5e9  # Multiplications in one call to a kernel: a fraction of a second.
_BAR_DELAY = 2.0

_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop", default=None)


def checkpoint() -> None:
    """Call between slices of long work, so that a thread ends when its caller has failed."""
    stop = _stop.get()
    if stop is not None and stop.is_set():
        raise futures.CancelledError


def steps_per_slice(cost: float) -> int:
    """How many steps of this cost are short enough for Ctrl-C to be prompt."""
    return int(SLICE_WORK / (cost + 1.0)) or 1


def slices(total: int, cost: float) -> Iterator[range]:
    """Cut ``total`` steps of this cost into ranges, with a `checkpoint` before each."""
    size = steps_per_slice(cost)
    for start in range(0, total, size):
        checkpoint()
        yield range(start, min(total, start + size))


class Progress:
    """A bar that by default appears only on long work, in a terminal or notebook.

    With no ``total``, it only counts.
    """

    def __init__(self, total: int | None, unit: str, show: bool | None) -> None:
        if show is not None and not isinstance(show, bool):
            raise TypeError(f"progress must be True, False or None, not {show!r}.")
        self.total, self.unit, self.show, self.done = total, unit, show, 0
        self.due = time.monotonic() + (0.0 if show else _BAR_DELAY)
        self.bar: Any = None

    def advance(self, count: int) -> None:
        self.done += count
        if self.bar is not None:
            self.bar.update(count)
        elif self.show is not False and time.monotonic() >= self.due:
            from tqdm.auto import tqdm

            # By default tqdm leaves a thread running, and makes a multiprocessing lock.
            bar = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
            hide = False if self.show else None
            self.bar = bar(total=self.total, initial=self.done, unit=self.unit, disable=hide)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


_sweeps: contextvars.ContextVar[Progress | None] = contextvars.ContextVar("sweeps", default=None)


@contextlib.contextmanager
def counting_sweeps(show: bool | None) -> Iterator[None]:
    """Show what this thread's solvers `report`. How many sweeps they will need is not known."""
    bar = Progress(None, "sweep", show)
    token = _sweeps.set(bar)
    try:
        bar.advance(0)
        yield
    finally:
        _sweeps.reset(token)
        bar.close()


def report(sweeps: int) -> None:
    """Count sweeps over the data, for any bar that `counting_sweeps` holds."""
    if (bar := _sweeps.get()) is not None:
        bar.advance(sweeps)


class Runner:
    """The caller's choice of where tasks run. It never changes what they return."""

    def __init__(
        self,
        workers: int | None = None,
        executor: futures.Executor | None = None,
        progress: bool | None = False,
    ) -> None:
        if executor is not None and not isinstance(executor, futures.Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
                "With Dask, pass client.get_executor()."
            )
        self.workers, self.executor, self.progress = resolve_workers(workers), executor, progress

    def unless_small(self, cost: float) -> "Runner":
        """Threads take longer to start than a few million multiplications do."""
        return self if cost >= 1e7 else Runner(1)

    def chunks(self, total: int, cost: float, most: int) -> list[range]:
        """Share out items of this cost, at most ``most`` to a task."""
        if self.executor is not None:  # Each task carries the data, so send few.
            count = 32
        else:
            count = max(-(-total // most), min(2 * self.workers, int(total * cost / 2e7)))
        count = max(1, min(count, total))
        return [range(k * total // count, (k + 1) * total // count) for k in range(count)]

    def run(
        self,
        function: Callable[..., Outcome],
        tasks: Sequence[tuple[Any, ...]],
        sizes: Sequence[int] | None = None,
        unit: str = "task",
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield each task's index and outcome as it ends. A failure cancels the rest."""
        sizes = [1] * len(tasks) if sizes is None else sizes
        with contextlib.ExitStack() as cleanup:
            bar = Progress(sum(sizes), unit, self.progress)
            cleanup.callback(bar.close)
            outcomes: Iterable[tuple[int, Outcome]]
            if self.executor is None and min(self.workers, len(tasks)) <= 1:
                outcomes = ((index, function(*task)) for index, task in enumerate(tasks))
            else:
                outcomes = _submit(self.executor or self._threads(cleanup), function, tasks)
                cleanup.callback(outcomes.close)
            for index, outcome in outcomes:
                bar.advance(sizes[index])
                yield index, outcome

    def map(
        self, function: Callable[..., Outcome], tasks: Sequence[tuple[Any, ...]], unit: str = "task"
    ) -> list[Outcome]:
        """Every task's outcome, in order."""
        if self.workers == 1 and self.executor is None and self.progress is False:
            return [function(*task) for task in tasks]
        outcomes = dict(self.run(function, tasks, unit=unit))
        return [outcomes[index] for index in range(len(tasks))]

    def _threads(self, cleanup: contextlib.ExitStack) -> futures.Executor:
        stop = threading.Event()
        pool = futures.ThreadPoolExecutor(self.workers, initializer=_stop.set, initargs=(stop,))
        cleanup.enter_context(pool)
        cleanup.callback(stop.set)
        return pool


def share(
    function: Callable[[Any], Outcome], items: Sequence[Any], parallel: bool
) -> list[Outcome]:
    """Each item's outcome, in order, on as many threads as the caller's `team` has."""
    if not parallel or len(items) < 2:
        return [function(item) for item in items]
    return Runner(team_size()).map(function, [(item,) for item in items])


def _with_serial_blas(function: Callable[..., Outcome], *task: Any) -> Outcome:
    with serial_blas():
        return function(*task)


def _submit(
    executor: futures.Executor, function: Callable[..., Outcome], tasks: Sequence[tuple[Any, ...]]
) -> Any:
    if holds_blas():  # The caller's limit reaches neither another process nor, in MKL, a thread.
        function = functools.partial(_with_serial_blas, function)
    pending: dict[futures.Future[Outcome], int] = {}
    try:
        for index, task in enumerate(tasks):
            pending[executor.submit(function, *task)] = index
        for future in futures.as_completed(list(pending)):
            yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()
