"""The result of choosing a CP rank."""

import math
from dataclasses import dataclass
from typing import Any

from ..._data.checks import Array
from ..._data.notices import optional
from ..._data.results import Report, Table, percent
from ..._selection.result import RankSelection
from .fit import CPFit

_EVIDENCE = ("core_consistency", "split_half", "degenerate", "n_agreeing")


@dataclass(frozen=True, eq=False, repr=False)
class CPRankSelection(RankSelection):
    """CP models of rising rank, the evidence on each, and the one that was chosen.

    Attributes
    ----------
    fit : CPFit
    reason : str
        Which rule picked the rank, and why.
    sse, explained, core_consistency, degenerate, n_agreeing : ndarray
        For ranks 1, 2, and so on. Here a model that lost a component is degenerate too.
    split_half : ndarray
        The median score of three splits of the samples. NaN for ranks far into the noise, and
        where a half would have too few samples.
    """

    fit: CPFit
    core_consistency: Array
    split_half: Array
    degenerate: Array
    n_agreeing: Array

    @property
    def rank(self) -> int:
        """The chosen rank."""
        return self.fit.rank

    def _columns(self) -> dict[str, Array]:
        columns = {"rank": self.candidates[:, 0], **super()._columns()}
        del columns["component_sum"]
        return columns | {key: getattr(self, key) for key in _EVIDENCE}

    def table(self, best: bool = False) -> Any:
        """A pandas frame with a row for each rank. Each is the ``best`` of its size."""
        return optional("pandas").DataFrame(self._columns(), copy=True)

    def _brief(self) -> str:
        return f"rank={self.rank} by {self.criterion!r}, of {len(self.sse)} models"

    def _report(self) -> Report:
        facts = {
            "Data": self.fit._report().facts["Data"],
            "Chosen": f"rank {self.rank}, explaining {percent(self.fit.explained)}",
            "Reason": self.reason,
        }
        rows = [
            [
                k + 1,
                percent(share),
                f"{self.core_consistency[k]:.3g}",
                "" if math.isnan(self.split_half[k]) else f"{self.split_half[k]:.2f}",
                self.n_agreeing[k],
                "yes" * bool(self.degenerate[k]),
            ]
            for k, share in enumerate(self.explained)
        ]
        header = ["rank", "explained", "core consistency", "split halves", "starts that agree"]
        return Report("CP rank selection", facts, [Table("Models", [*header, "degenerate"], rows)])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        columns = self._columns()
        ranks = columns.pop("rank")
        variables = {key: ("rank", value) for key, value in columns.items()}
        return {**variables, "chosen": self.rank}, {"rank": ranks}
