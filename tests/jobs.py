"""Work for other threads and processes, which must be able to import it."""

import hashlib
import os
import time

import numpy as np

import fastmultiway as fm


def fingerprint(_=None, **options):
    """A digest of small and large results, bit for bit."""
    small, large = (fm.simulate_tucker((n, n, 30), 3, active=0.6, rng=0).x for n in (20, 80))
    arrays = [
        fm.tucker(small, 3, **options).core,
        fm.tucker(large, 3, **options).core,
        fm.tucker(np.where(large > 9.0, np.nan, large), 3, n_starts=1, **options).core,
        fm.statis_dual(large.reshape(240, 400, 2), **options).axes,
        fm.hosvd(large, 3, **options).core,
        fm.sparse_tucker(large, 3, **options).core,
        fm.tucker_stability(small, 3, n_resamples=30, rng=0, **options).loadings[1],
        fm.cp(large, 2, n_starts=2, **options).factors[0],
        fm.parafac2(small, 2, n_starts=4, max_iter=10**5, **options).weights,
        fm.pairwise_jaccard(large.reshape(1600, -1) > 0.0, **options),
        fm.sparse_statis_dual(large[..., :4], n_nonzero=9).axes,
    ]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def threads_started(_=None):
    before = len(os.listdir("/proc/self/task"))
    fm.tucker(fm.simulate_tucker((80, 80, 30), 3, rng=0).x, 3)
    return len(os.listdir("/proc/self/task")) - before


def die_once(marker, function, *arguments):
    """The first task to get here kills its worker."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return function(*arguments)
    time.sleep(0.2)
    os._exit(1)
