"""Draw the manual's figures, by running its pages.

``python -m asv_benchmarks.gallery [PAGE ...]`` runs each page's code in an empty folder, and keeps
every file that the code saves and the page shows.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

from .report import DOCS

PAGES = {page.name: page for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]}
_COLOURS = 256  # A palette makes the files a third of the size.


def code_of(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))


def figures_of(page: Path) -> set[str]:
    return set(re.findall(r"\]\((?:docs/)?figures/(.*?)\)", page.read_text(encoding="utf-8")))


def run(page: Path, folder: Path) -> None:
    with contextlib.chdir(folder):
        exec(compile(code_of(page), page.name, "exec"), {"__name__": "__main__"})
    pyplot.close("all")


def main() -> None:
    for page in (PAGES[name] for name in sys.argv[1:] or PAGES):
        if figures_of(page):
            with tempfile.TemporaryDirectory() as folder:
                run(page, Path(folder))
                for drawn in Path(folder).glob("*.png"):
                    if drawn.name in figures_of(page):
                        small = (
                            Image.open(drawn)
                            .convert("RGB")
                            .quantize(_COLOURS, Image.Quantize.MAXCOVERAGE)
                        )
                        small.save(DOCS / "figures" / drawn.name, optimize=True)


if __name__ == "__main__":
    main()
