"""A compile cache that never serves stale code and never stops a fit."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from importlib.util import resolve_name
from typing import Any

from llvmlite import binding
from numba import config
from numba.core.caching import FunctionCache, NullCache

CPU_FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)


@functools.cache
def fingerprint(module: str) -> str:
    """Hash a kernel module, the kernel modules that it imports, and the compiler's target."""
    source = inspect.getsource(sys.modules[module])
    names = re.findall(r"^from (\.[\w.]+) import", source, re.MULTILINE)
    imported = (fingerprint(resolve_name(name, module.rpartition(".")[0])) for name in names)
    target = f"{config.CPU_NAME} {CPU_FEATURES} {config.BOUNDSCHECK}"
    return hashlib.sha256("".join([source, target, *imported]).encode()).hexdigest()[:12]


@functools.cache
def _announce() -> None:
    print(
        "fastmultiway: compiling kernels for this machine. Later runs load them from the cache.",
        file=sys.stderr,
    )


class _ForgivingCache(FunctionCache):
    """Treats a damaged or unwritable cache as an empty one."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            compiled = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any]) -> Any:
    # Numba checks only the function's own file. The file name carries everything else.
    stamp = fingerprint(function.__module__)
    function.__qualname__ = f"{function.__name__}_{stamp}"
    try:
        return _ForgivingCache(function)
    except RuntimeError:  # No folder is writable.
        _announce()
        return NullCache()
