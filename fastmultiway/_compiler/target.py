"""What kernels are compiled for: the processor, and Numba's switches for debugging."""

from llvmlite import binding
from numba import config
from numba.core.compiler_lock import global_compiler_lock

COMPILER_LOCK = global_compiler_lock

INTERPRETED = bool(config.DISABLE_JIT)  # Kernels run as Python.
CHECKED = INTERPRETED or bool(config.BOUNDSCHECK)  # Kernels check shapes as well as indices.

CPU_FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
LANES = 8 if "+avx512f" in CPU_FEATURES else 4  # The float64 values in a vector register.

DESCRIPTION = f"{config.CPU_NAME} {CPU_FEATURES} {config.BOUNDSCHECK} {config.OPT}"
