"""Compiling ahead of time."""

from .._compiler.decorators import KERNELS
from .threads import start_layer


def precompile() -> None:
    """Compile every kernel now, into the cache that later processes load from.

    Call it once before a cluster job, on the kind of machine that will run it, so that the
    workers do not each compile. Numba's ``NUMBA_CACHE_DIR`` chooses where the cache is.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.precompile()
    """
    start_layer()
    for kernel in KERNELS:
        if kernel.function.__module__.startswith("fastmultiway."):  # Not those of its users.
            kernel.load()
