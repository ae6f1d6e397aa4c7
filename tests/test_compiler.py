"""What a contributor may do to kernels. Each either works, or fails at once and says why."""

import textwrap
from typing import NamedTuple

import numpy as np
import pytest
from numba import njit, prange
from numba.core.errors import TypingError

from fastmultiway._compiler.arrays import ConstMatrix, ConstVector, Matrix, Vector, as_int, flat
from fastmultiway._compiler.decorators import call_python, kernel, parallel_kernel, routine
from fastmultiway._compiler.lanes import LANES, add_lanes, load, splat, store
from fastmultiway._kernels import linalg
from fastmultiway._runtime.threads import start_layer

from .support import close, normal, python, run_code

needs_jit = pytest.mark.needs_jit

HEADER = """
import math
import numpy as np
from fastmultiway._compiler.arrays import *
from fastmultiway._compiler.decorators import inline, kernel, routine
"""


@pytest.fixture
def write(tmp_path):
    def write_module(name, source):
        path = tmp_path / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(source), encoding="utf-8")

    return write_module


@pytest.fixture
def run(tmp_path):
    # With -B, since Python's own cache misses an edit of equal length within a second.
    return lambda **environment: python("-B", "main.py", cwd=tmp_path, **environment)


@needs_jit
@pytest.mark.parametrize(
    ("imports", "callee"),
    [
        ("from outside.helpers import double", "double"),
        ("from outside import helpers", "helpers.double"),
        ("import outside.helpers", "outside.helpers.double"),
    ],
)
def test_kernels_outside_the_package_call_each_other_however_imported(write, run, imports, callee):
    helper = "@routine\ndef double(x: float) -> float:\n    return 2.0 * x"
    write("outside/helpers", helper)
    caller = f"@kernel\ndef f(x: float) -> float:\n    return {callee}(x) + 1.0"
    write("main", f"{imports}\n{caller}\nprint(f(3.0))")
    assert run().startswith("7.0\n")
    assert run() == "7.0\n"
    write("outside/helpers", helper.replace("2.0", "5.0"))
    assert run().startswith("16.0\n")


@needs_jit
def test_an_edited_constant_is_never_stale(write, run):
    constants = """
        A = {}
        B = {}
        C = np.array([{}.0])
        D = {}

        @inline
        def hidden():
            return D
    """
    main = """
        import outside.constants
        from outside.constants import A, C, hidden

        @kernel
        def f() -> float:
            return A + 10 * outside.constants.B + 100 * C[0] + 1000 * hidden()

        print(f())
    """
    write("main", main)
    for digits in ("1111", "2111", "2211", "2221", "2222"):
        write("outside/constants", constants.format(*digits))
        assert run().startswith(f"{digits[::-1]}.0\n")
    write("outside/constants", constants.format(*digits) + "\n        UNRELATED = 1")
    assert run() == "2222.0\n"


@needs_jit
def test_reordered_fields_are_never_stale(write, run):
    main = """
        from typing import NamedTuple

        class Pair(NamedTuple):
            {}: float
            {}: float

        @kernel
        def f(pair: Pair) -> float:
            return pair.a - pair.b

        print(f(Pair(a=5.0, b=3.0)))
    """
    for order in ("ab", "ba"):
        write("main", main.format(*order))
        assert run().startswith("2.0\n")


@needs_jit
def test_a_kernel_with_no_file_compiles():
    code = "@kernel\ndef f(x: int) -> int:\n    return x + 1\nprint(f(1))"
    assert run_code(HEADER + code).startswith("2\n")


@needs_jit
def test_lapack_is_linked_from_the_cache():
    code = (
        "from fastmultiway._kernels.linalg import eigh; print(eigh(np.eye(30) + 1)[0][0].round())"
    )
    run_code(code)
    assert run_code(code) == "31.0\n"


def test_kernels_of_one_name_stay_apart():
    def adder(amount):
        @routine
        def add(x: float) -> float:
            return x + amount

        return add

    one, ten = adder(1.0), adder(10.0)

    @kernel
    def both(x: float) -> tuple[float, float]:
        return one(x), ten(x)

    assert both(1.0) == (2.0, 11.0)


def test_a_plain_numba_function_can_call_a_kernel():
    assert njit(lambda values: linalg.cutoff(values, 1))(np.array([1.0, -3.0, 2.0])) == 2.0


class Rows(NamedTuple):
    given: ConstVector
    out: Vector


class Weighted(NamedTuple):
    rows: Rows
    weight: float


@routine
def _copy_weighted(job: Weighted) -> None:
    for i in range(job.rows.out.size):
        job.rows.out[i] = job.weight * job.rows.given[i]


@kernel
def _weigh_twice(job: Weighted) -> Rows:
    _copy_weighted(job)
    _copy_weighted(Weighted(Rows(job.rows.out, job.rows.out), job.weight))
    return job.rows


@pytest.mark.parametrize("writable", [True, False])
def test_const_fields_take_any_array_and_others_only_writable_ones(writable):
    given = np.arange(3.0)
    given.setflags(write=writable)
    close(_weigh_twice(Weighted(Rows(given, np.empty(3)), 2.0)).out, [0.0, 4.0, 8.0])
    given.setflags(write=False)
    for out in (given, np.empty(3, np.float32), np.empty(6)[::2]):
        with pytest.raises(TypeError, match="No matching definition"):
            _weigh_twice(Weighted(Rows(given, out), 2.0))


@routine
def _copy_cell(job: Weighted, i: int) -> None:
    job.rows.out[i] = job.weight * job.rows.given[i]


@parallel_kernel
def _copy_in_parallel(rows: Rows, weight: float) -> None:
    for i in prange(rows.out.size):
        _copy_cell(Weighted(rows, weight), as_int(i))


def test_named_tuples_cross_into_parallel_loops():
    rows = Rows(np.arange(5.0), np.empty(5))
    start_layer()
    _copy_in_parallel(rows, 2.0)
    close(rows.out, 2.0 * rows.given)


@routine
def _call_thrice(identity: int, count: Vector) -> None:
    for _ in range(3):
        call_python(identity)
        count[0] += 1.0


@kernel
def _call_through_a_routine(identity: int, count: Vector) -> None:
    _call_thrice(identity, count)


def test_a_python_call_can_stop_a_kernel():
    count = np.zeros(1)

    def stop_after_two():
        if count[0] == 2.0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        _call_through_a_routine(id(stop_after_two), count)
    assert count[0] == 2.0


def test_annotations_that_name_no_one_type_are_refused():
    def loose(x: np.ndarray) -> None: ...
    def bare(x) -> None: ...

    for function in (loose, bare):
        with pytest.raises(TypeError, match=f"kernel {function.__name__}, 'x' must be annotated"):
            kernel(function)


@kernel
def _factorial(n: int) -> int:
    return n * _factorial(n - 1) if n else 1


@kernel
def _flat_corner(matrix: Matrix) -> Vector:
    return flat(matrix[:, 1:])


@kernel
def _store_to_const(matrix: ConstMatrix) -> None:
    store(matrix, 0, 0, splat(0.0))


@needs_jit
def test_misuse_is_named():
    with pytest.raises(TypeError, match="calls itself"):
        _factorial(3)
    with pytest.raises(TypeError, match="Declare it with @kernel"):
        linalg.dot(np.ones(2), np.ones(2))
    with pytest.raises(TypingError, match="C order"):
        _flat_corner(np.ones((2, 3)))
    with pytest.raises(TypingError, match="store to a Matrix"):
        _store_to_const(np.ones((1, LANES)))


@needs_jit
@pytest.mark.parametrize("switch", ["NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT"])
def test_wrong_shapes_raise_when_checks_are_on(write, run, switch):
    main = """
        from fastmultiway._compiler.lanes import LANES, load
        from fastmultiway._kernels.matmul import cross, matmul, matmul_into

        @kernel
        def attempt(case: int, a: Matrix) -> None:
            if case == 0: matmul(a, a)
            if case == 1: cross(a, transpose(a))
            if case == 2: matmul_into(a, transpose(a), new_matrix(3, 3))
            if case == 3: matrix_at(a, 1, 2, LANES)
            if case == 4: matrix_at(a, -1, 1, 1)
            if case == 5: load(a, 0, 1)
            if case == 6: matmul(a, matrix_at(a, 0, LANES, 2))

        for case in range(7):
            try:
                attempt(case, np.ones((2, LANES)))
                print("fine")
            except (ValueError, IndexError) as error:
                print(str(error).split()[0])
    """
    write("main", main)
    expected = ["matmul", "cross", "matmul_into", "matrix_at:", "matrix_at:", "index", "fine"]
    assert run(**{switch: "1"}).splitlines()[:7] == expected


@kernel
def _edges(zero: float, seed: int, matrix: ConstMatrix) -> tuple[float, float, int, float]:
    first = second = splat(1.0)
    first += load(matrix, 0, 0)
    wrapped = np.uint64(seed) * np.uint64(3) >> np.uint64(60)
    return 1.0 / max(0.0, zero), zero / zero, np.int64(wrapped), add_lanes(second)


def test_arithmetic_is_the_same_compiled_or_not():
    infinite, undefined, wrapped, total = _edges(0.0, -1, normal(1, LANES))
    assert (infinite, wrapped, total) == (np.inf, 15, LANES) and np.isnan(undefined)
