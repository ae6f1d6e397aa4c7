"""Data and assertions that several test modules use."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmultiway as fm

ROOT = Path(__file__).parents[1]
TUTORIAL = json.loads((ROOT / "examples" / "tutorial_data.json").read_text(encoding="utf-8"))

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Needs fork, signals and /proc")
may_degenerate = pytest.mark.filterwarnings("ignore::fastmultiway.DegeneracyWarning")
may_not_converge = pytest.mark.filterwarnings("ignore::fastmultiway.ConvergenceWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def reference(name):
    if "FASTMULTIWAY_REFERENCE" not in os.environ:
        pytest.skip("FASTMULTIWAY_REFERENCE is not set")
    return Path(os.environ["FASTMULTIWAY_REFERENCE"], name)


def cases(name):
    return json.loads(reference(f"{name}.json").read_text(encoding="utf-8"))["cases"]


def long_frame(name):
    return pd.read_csv(reference(f"data/{name}.csv"), dtype=dict.fromkeys(range(3), str))


@functools.cache
def real(name):
    frame = long_frame(name)
    return fm.from_long(frame, frame.columns[:3], "value")


def error_to(signal, fit):
    return np.linalg.norm(fit.reconstruct() - signal) / np.linalg.norm(signal)


def close(found, expected, tolerance=1e-10):
    """Equal within this share of the largest expected value."""
    expected = np.asarray(expected, float)
    assert np.shape(found) == expected.shape
    scale = np.nanmax(np.abs(expected), initial=0.0)
    np.testing.assert_allclose(found, expected, rtol=0.0, atol=tolerance * scale)


def close_up_to_sign(found, expected, tolerance):
    close(found * np.sign((found * np.array(expected)).sum(0)), expected, tolerance)


def assert_orthonormal(*factors):
    for factor in factors:
        close(factor.T @ factor, np.eye(factor.shape[1]), 1e-12)


def assert_identical(a, b):
    """Bit for bit, through every field of a result."""
    if dataclasses.is_dataclass(a):
        assert type(a) is type(b)
        for field in dataclasses.fields(a):
            assert_identical(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple | list):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_equal(a, b)


def python(*arguments, cwd=None, timeout=400, **environment):
    """Run Python in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout,
        cwd=cwd, env={**os.environ, "MPLBACKEND": "agg", **environment},
    )  # fmt: skip
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_code(code, **options):
    return python(
        "-c", f"import numpy as np, fastmultiway as fm\n{textwrap.dedent(code)}", **options
    )
