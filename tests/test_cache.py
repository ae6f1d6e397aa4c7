"""The compile cache, on a copy of the package."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from .support import ROOT, run_code

pytestmark = pytest.mark.needs_jit

# A small kernel, with callees in another folder.
CALL = "print('Result', fm._kernels.linalg.cutoff(np.array([1.0, 3.0, 2.0]), 1))"


@pytest.fixture
def package(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastmultiway", tmp_path / "fastmultiway", ignore=skipped)


def run_in(package, code=CALL, **environment):
    return run_code(code, cwd=package.parent, **{"NUMBA_CACHE_DIR": "", **environment})


def test_compiles_once_and_again_after_a_callee_changes(package):
    code = "print('Result', fm.elastic_net([[1.0]], [3.0], l1=2.0))"
    assert "compiling" in run_in(package, code)
    assert run_in(package, code) == "Result [2.]\n"
    source = package / "_kernels" / "coordinate_descent.py"
    text = source.read_text(encoding="utf-8")
    source.write_text(
        text.replace("return value - choose(", "return value + choose("), encoding="utf-8"
    )
    assert "Result [4.]" in run_in(package, code)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_files_are_replaced(package, pattern):
    run_in(package)
    for path in package.rglob(pattern):
        path.write_bytes(path.read_bytes()[:40])
    printed = run_in(package)
    assert "compiling" in printed and "Result 2.0" in printed
    assert run_in(package) == "Result 2.0\n"


def test_works_with_nowhere_to_write(package):
    # A file where each folder should be stops even the superuser.
    for folder in ("_compiler", "_kernels"):
        blocker = package / folder / "__pycache__"
        blocker.touch()
    assert "Result 2.0" in run_in(package, HOME=str(blocker), XDG_CACHE_HOME=str(blocker))


def test_eight_processes_start_cold_at_once(package):
    with ThreadPoolExecutor(8) as pool:
        assert all("Result 2.0" in printed for printed in pool.map(run_in, [package] * 8))
    assert run_in(package) == "Result 2.0\n"


def test_precompile_leaves_nothing_to_compile():
    run_code("fm.precompile()")
    assert run_code("from tests.jobs import fingerprint; fingerprint()", cwd=ROOT) == ""
