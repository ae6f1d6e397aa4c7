"""The examples, and the code in the README and the manual."""

import re
import shutil

import pytest

from .support import ROOT, python, reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    for page in PAGES
}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["quickstart.py"], "Receptor component 4"),
        (["tucker3_tutorial.py"], "The elbow of its printed table is (2, 2, 1)"),
        (["sparse_statis_dual.py"], "flavanoids"),
        (["bootstrap_study.py", "--draws", "1"], "parametric"),
    ],
)
def test_examples_run(arguments, expected, tmp_path):
    assert expected in python(ROOT / "examples" / arguments[0], *arguments[1:], cwd=tmp_path)


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_the_code_of_each_page_runs(page, tmp_path):
    code = "\n".join(BLOCKS[page])
    for name in re.findall(r'read_csv\("(.*?)"', code):
        shutil.copy(reference(f"data/{name}"), tmp_path)
    assert "Traceback" not in python("-c", code, cwd=tmp_path)
