"""Figures. Each function takes a result and optional Matplotlib axes, and returns the axes.

Labels are drawn as typed. Where they would overlap, some are left out, and enlarging the figure
brings them back. Components and axes are numbered from 1, as in tables.
"""

from .._data.notices import optional

optional("matplotlib")

from ._choices import path, scree  # noqa: E402
from ._models import biplot, core, diagnostics, loadings, shares  # noqa: E402
from ._overview import overview  # noqa: E402
from ._stability import (  # noqa: E402
    frequencies,
    intervals,
    jaccard_histogram,
    jaccard_matrix,
    loading_frequencies,
    stable_shares,
    support_sizes,
)
from ._statis import compromise, interstructure, trajectories, weights  # noqa: E402

__all__ = [
    "biplot",
    "compromise",
    "core",
    "diagnostics",
    "frequencies",
    "interstructure",
    "intervals",
    "jaccard_histogram",
    "jaccard_matrix",
    "loading_frequencies",
    "loadings",
    "overview",
    "path",
    "scree",
    "shares",
    "stable_shares",
    "support_sizes",
    "trajectories",
    "weights",
]
