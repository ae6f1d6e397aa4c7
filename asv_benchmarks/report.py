"""Writing measured tables into the manual."""

from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def rewrite(page: str, name: str, text: str) -> None:
    """Replace what stands between two ``<!-- name -->`` lines."""
    mark = f"<!-- {name} -->"
    before, _, after = (DOCS / page).read_text(encoding="utf-8").split(mark)
    (DOCS / page).write_text(f"{before}{mark}\n\n{text}\n\n{mark}{after}", encoding="utf-8")
