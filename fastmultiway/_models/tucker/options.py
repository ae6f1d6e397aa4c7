"""Reading which Tucker model is meant: its ranks and its constraints."""

import dataclasses
from typing import Any

import numpy as np

from ..._algebra.ranks import Ranks
from ..._data.labels import Labels
from ..._model.options import read_modes
from ..._model.smooth import read_smooth
from .model import Tucker
from .nonnegative import NonnegativeTucker
from .smooth import SmoothTucker


def constrained(ranks: Ranks, labels: Labels, nonnegative: Any, smooth: Any) -> Tucker:
    """A model of these ranks, in which every mode is reduced."""
    modes, splines = read_modes(nonnegative, labels, "nonnegative"), read_smooth(smooth, labels)
    if modes and splines:
        raise ValueError(
            "A Tucker model cannot be both smooth and nonnegative. Choose one, or use cp, which "
            "takes both."
        )
    if modes:
        core = isinstance(nonnegative, bool | np.bool_)
        return NonnegativeTucker(ranks, modes=tuple(sorted(modes)), core=core)
    if splines:
        return SmoothTucker(ranks, splines=splines)
    return Tucker(ranks)


def read_model(
    ranks: Any, labels: Labels, *, nonnegative: Any = False, smooth: Any = None
) -> Tucker:
    plain = Tucker.read(ranks, labels)
    if smooth is None and nonnegative is False:
        return plain
    model = dataclasses.replace(
        constrained(plain.ranks, labels, nonnegative, smooth), unreduced=plain.unreduced
    )
    for mode in model.smooth():
        most = min(model.largest_ranks(labels.shape)[mode], labels.shape[mode] - 1)
        if model.ranks[mode] > most:
            raise ValueError(
                f"{labels.phrase(mode).capitalize()} is smooth, so it must be reduced, to a rank "
                f"of at most {most}."
            )
    return model


def take_model(ranks: Any, labels: Labels, options: dict[str, Any]) -> Tucker:
    """As `read_model`, removing the model's own options from ``options``."""
    own = {key: options.pop(key) for key in read_model.__kwdefaults__ or () if key in options}
    return read_model(ranks, labels, **own)
