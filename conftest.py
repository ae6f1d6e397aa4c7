"""Shared by the tests and the docstring examples.

With ``NUMBA_DISABLE_JIT=1``, kernels run as Python, hundreds of times slower. Then tests are
skipped if they are marked ``needs_jit``, or are listed in `SLOW_LIST`, or run out of time.
"""

import signal
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

from fastmultiway._compiler.target import INTERPRETED

matplotlib.use("agg")

SLOW_LIST = Path(__file__).parent / "tests" / "slow_without_jit.txt"
TOO_SLOW = "Too slow without the JIT. --list-slow records that."
RETRY = 0.02  # Seconds between attempts to stop a test that has outlasted the patience.


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Run only the tests that also run without the JIT."
    )
    parser.addoption(
        "--patience",
        type=float,
        default=0.0,
        help="Without the JIT, skip a test once it has taken this many seconds of CPU time.",
    )
    parser.addoption(
        "--list-slow",
        action="store_true",
        help=f"Add the tests that outlast --patience to {SLOW_LIST.name}.",
    )


def pytest_collection_modifyitems(config, items):
    if INTERPRETED or config.getoption("quick"):
        slow = set(SLOW_LIST.read_text(encoding="utf-8").splitlines())
        for item in items:
            if item.get_closest_marker("needs_jit") or item.nodeid in slow:
                item.add_marker(pytest.mark.skip(reason="Slow, or needs compiled kernels"))


@pytest.hookimpl(wrapper=True)
def limit_time(item):
    patience = item.config.getoption("patience")
    if not (INTERPRETED and patience):
        return (yield)

    def give_up(_, frame):
        # Raising inside an import or a finaliser of another package would break later tests.
        if frame.f_globals.get("__name__", "").startswith("fastmultiway."):
            pytest.skip(TOO_SLOW)

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, patience, RETRY)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0.0)


pytest_runtest_setup = pytest_runtest_call = limit_time


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item, call):
    # Tests that share a slow fixture all end here, with the first one's error.
    if call.excinfo and TOO_SLOW in str(call.excinfo.value) and item.config.getoption("list_slow"):
        with SLOW_LIST.open("a", encoding="utf-8") as listed:
            print(item.nodeid, file=listed)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
