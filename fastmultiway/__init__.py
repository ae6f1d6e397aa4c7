"""Sparse, stable multiway statistics: Tucker, CP, PARAFAC2 and STATIS-dual."""

import importlib
from typing import Any

from ._data.notices import ConvergenceWarning, DegeneracyWarning
from ._data.storage import load
from ._models.cp.dense import cp
from ._models.cp.fit import CPFit, SparseCPFit
from ._models.cp.rank_result import CPRankSelection
from ._models.cp.selection import select_cp_rank
from ._models.cp.sparse import sparse_cp
from ._models.cp.stability import CPStability, cp_stability
from ._models.parafac2.dense import parafac2
from ._models.parafac2.fit import Parafac2Fit
from ._models.statis.dense import statis, statis_dual
from ._models.statis.fit import StatisFit
from ._models.statis.path import SparseStatisPath, sparse_statis_dual_path
from ._models.statis.sparse import sparse_statis_dual
from ._models.statis.sparse_fit import SparseStatisFit
from ._models.statis.stability import statis_dual_stability
from ._models.statis.stability_result import StatisStability
from ._models.tucker.dense import tucker
from ._models.tucker.fit import SparseTuckerFit, TuckerFit
from ._models.tucker.hosvd import hosvd, mode_spectrum
from ._models.tucker.path import SparseTuckerPath, sparse_tucker_path
from ._models.tucker.selection import select_ranks
from ._models.tucker.sparse import sparse_tucker
from ._models.tucker.stability import TuckerStability, tucker_stability
from ._runtime.warmup import precompile
from ._selection.criteria import pick_ranks
from ._selection.result import RankSelection
from ._stability.bounds import false_selection_bound
from ._stability.halves import SplitHalf
from ._stability.jaccard import pairwise_jaccard
from ._stability.metrics import SupportStability, support_stability
from .anova import multiway_anova
from .association import associate
from .compositions import clr
from .frames import from_long, from_tables
from .halves import split_half
from .products import fold, mode_product, multi_mode_product, unfold
from .regression import elastic_net
from .scoring import SupportScores, congruence, subspace_distance, support_scores
from .similarity import factor_match
from .simulation import (
    CPSimulation,
    TablesSimulation,
    TuckerSimulation,
    simulate_cp,
    simulate_tables,
    simulate_tucker,
)

__version__ = "0.2.0"

__all__ = [
    "CPFit",
    "CPRankSelection",
    "CPSimulation",
    "CPStability",
    "ConvergenceWarning",
    "DegeneracyWarning",
    "Parafac2Fit",
    "RankSelection",
    "SparseCPFit",
    "SparseStatisFit",
    "SparseStatisPath",
    "SparseTuckerFit",
    "SparseTuckerPath",
    "SplitHalf",
    "StatisFit",
    "StatisStability",
    "SupportScores",
    "SupportStability",
    "TablesSimulation",
    "TuckerFit",
    "TuckerSimulation",
    "TuckerStability",
    "associate",
    "clr",
    "congruence",
    "cp",
    "cp_stability",
    "elastic_net",
    "factor_match",
    "false_selection_bound",
    "fold",
    "from_long",
    "from_tables",
    "hosvd",
    "load",
    "mode_product",
    "mode_spectrum",
    "multi_mode_product",
    "multiway_anova",
    "pairwise_jaccard",
    "parafac2",
    "pick_ranks",
    "precompile",
    "select_cp_rank",
    "select_ranks",
    "simulate_cp",
    "simulate_tables",
    "simulate_tucker",
    "sparse_cp",
    "sparse_statis_dual",
    "sparse_statis_dual_path",
    "sparse_tucker",
    "sparse_tucker_path",
    "split_half",
    "statis",
    "statis_dual",
    "statis_dual_stability",
    "subspace_distance",
    "support_scores",
    "support_stability",
    "tucker",
    "tucker_stability",
    "unfold",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # On first use, since it imports Matplotlib.
        return importlib.import_module(f"{__name__}.plot")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
