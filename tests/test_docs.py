"""The examples, and the code in the README and the manual."""

import pytest

from asv_benchmarks.gallery import PAGES, code_of, figures_of, run

from .support import ROOT, python

pytestmark = pytest.mark.needs_jit

TRUE_TAXA = ", ".join(f"taxon{k}" for k in range(1, 11))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["quickstart.py"], "Receptor component 3"),
        (["tucker3_tutorial.py"], "The elbow of its printed table is (2, 2, 1)"),
        (["sparse_statis_dual.py"], "flavanoids"),
        (["fluorescence.py"], "Split halves"),
        (["longitudinal_study.py"], f"stable taxa: {TRUE_TAXA}\n"),
        (["bootstrap_study.py", "--draws", "1"], "parametric"),
    ],
)
def test_examples_run(arguments, expected, tmp_path):
    assert expected in python(ROOT / "examples" / arguments[0], *arguments[1:], cwd=tmp_path)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if code_of(page)])
def test_each_page_runs_in_an_empty_folder(name, tmp_path, monkeypatch):
    monkeypatch.delenv("FASTMULTIWAY_REFERENCE", raising=False)
    run(PAGES[name], tmp_path)
    if name != "README.md":  # Which borrows its figures.
        assert figures_of(PAGES[name]) <= {path.name for path in tmp_path.iterdir()}


def test_the_manual_shows_every_figure_that_it_keeps():
    shown = set().union(*map(figures_of, PAGES.values()))
    assert shown == {path.name for path in (ROOT / "docs" / "figures").iterdir()}
