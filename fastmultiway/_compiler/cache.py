"""A compile cache that never serves stale code and never stops a fit.

Numba's own key is the kernel's file, so it misses a constant or a helper from another file, and it
recompiles a whole file for one edit. Ours is a hash of exactly what goes into the machine code.
"""

import contextlib
import functools
import hashlib
import importlib.resources
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

from .target import DESCRIPTION


@functools.cache
def _toolchain() -> bytes:
    """Stands for this package's source, the target and the versions. Numba checks its own."""
    files = sorted(importlib.resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    versions = f"{sys.implementation.cache_tag} {np.__version__} {DESCRIPTION}"
    return hashlib.sha256(sources + versions.encode()).digest()


def fingerprint(description: Iterable[str]) -> str:
    return hashlib.sha256(_toolchain() + "\n".join(description).encode()).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    print(
        "fastmultiway: compiling kernels for this machine. Later runs load them from the cache.",
        file=sys.stderr,
    )


class _ForgivingCache(FunctionCache):
    """Keyed on a fingerprint alone. Treats a damaged or unwritable cache as an empty one."""

    def __init__(self, function: Callable[..., Any], stamp: str) -> None:
        super().__init__(function)
        name = f"{function.__name__}-{stamp}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=stamp)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return codegen.magic_tuple()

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


def cache_for(function: Callable[..., Any], stamp: str) -> Any:
    try:
        return _ForgivingCache(function, stamp)
    except RuntimeError:  # No folder is writable, or the function has no file.
        _announce()
        return NullCache()
