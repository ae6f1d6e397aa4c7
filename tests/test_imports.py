"""Imports run one way, no model imports another, and only the compiler uses Numba's internals."""

import ast
from importlib.util import resolve_name

import pytest

from .support import ROOT

PACKAGE = ROOT / "fastmultiway"
TOP_LEVEL = "the modules at the top level"
# A part may import from earlier lines. Parts on one line may not import each other.
LAYERS = [
    {"_compiler"},
    {"_kernels"},
    {"_runtime"},
    {"_data"},
    {"_algebra"},
    {"_model"},
    {"_selection", "_stability"},
    {f"_models.{path.parent.name}" for path in PACKAGE.glob("_models/*/__init__.py")},
    {TOP_LEVEL},
    {"plot"},
    {"__init__"},
]
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}
PUBLIC_NUMBA = {"config", "from_dtype", "get_num_threads", "prange", "set_num_threads", "types"}


def part_of(name):
    """The part of the package that holds a dotted name, such as ``fastmultiway._data.labels``."""
    first, second, *_ = *name.split(".")[1:], "", ""
    if first == "_models":
        return f"_models.{second}"
    if (PACKAGE / first / "__init__.py").exists():
        return first or "__init__"
    return TOP_LEVEL if first != "__init__" and (PACKAGE / f"{first}.py").exists() else "__init__"


def imports_of(module, source):
    """Every name that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def is_allowed(module, name):
    library, _, inside = name.partition(".")
    if library in ("numba", "llvmlite"):
        public = library == "numba" and inside in ("", *PUBLIC_NUMBA)
        return public or part_of(module) == "_compiler"
    if library != "fastmultiway" or inside == "__version__":
        return True
    user, used = part_of(module), part_of(name)
    return user == used or HEIGHTS[user] > HEIGHTS[used]


def forbidden(module, source):
    return [name for name in imports_of(module, source) if not is_allowed(module, name)]


def test_imports_run_one_way():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        if names := forbidden(module, path.read_text(encoding="utf-8")):
            found[module] = names
    assert found == {}


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("_kernels.linalg", "from .._data import checks"),
        ("_data.arrays", "def late():\n    import fastmultiway.plot"),
        ("_models.statis.fit", "from ..tucker.fit import TuckerFit"),
        ("_models.statis.fit", "from .. import tucker"),
        ("_models.tucker.fit", "from ... import scoring"),
        ("_selection.folds", "from .._stability.driver import resample"),
        ("scoring", "from . import tucker"),
        ("_kernels.linalg", "from numba.core import cgutils"),
    ],
)
def test_the_check_finds_wrong_imports(module, source):
    assert len(forbidden(f"fastmultiway.{module}", source)) == 1
