"""Figures. Each function takes a result and optional Matplotlib axes, and returns the axes.

A mode with numbers, dates or ordered categories for labels is drawn on its own axis, and a long one
by its leading rows. Labels are drawn as typed. Components are numbered from 1, as in tables.
"""

from .._data.notices import optional

optional("matplotlib")

from ._choices import path, scree  # noqa: E402
from ._halves import split_half  # noqa: E402
from ._loadings import loadings, profiles  # noqa: E402
from ._models import biplot, core, diagnostics, shares  # noqa: E402
from ._overview import overview  # noqa: E402
from ._scores import scores  # noqa: E402
from ._stability import (  # noqa: E402
    frequencies,
    intervals,
    jaccard_histogram,
    jaccard_matrix,
    loading_frequencies,
    stable_shares,
    support_sizes,
)
from ._statis import compromise, individuals, interstructure, rv, trajectories, weights  # noqa: E402

__all__ = [
    "biplot",
    "compromise",
    "core",
    "diagnostics",
    "frequencies",
    "individuals",
    "interstructure",
    "intervals",
    "jaccard_histogram",
    "jaccard_matrix",
    "loading_frequencies",
    "loadings",
    "overview",
    "path",
    "profiles",
    "rv",
    "scores",
    "scree",
    "shares",
    "split_half",
    "stable_shares",
    "support_sizes",
    "trajectories",
    "weights",
]
