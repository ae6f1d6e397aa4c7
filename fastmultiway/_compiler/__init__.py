"""Decorators, the cache and vector types: the only user of Numba's internals."""
