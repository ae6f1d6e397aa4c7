"""Reading which Tucker model is meant: its ranks and its constraints."""

import dataclasses
from typing import Any

from ..._algebra.ranks import Ranks
from ..._data.labels import Labels
from ..._model.smooth import read_smooth
from .model import Tucker
from .smooth import SmoothTucker


def constrained(ranks: Ranks, labels: Labels, smooth: Any) -> Tucker:
    """A model of these ranks, in which every mode is reduced."""
    if splines := read_smooth(smooth, labels):
        return SmoothTucker(ranks, splines=splines)
    return Tucker(ranks)


def read_model(ranks: Any, labels: Labels, *, smooth: Any = None) -> Tucker:
    plain = Tucker.read(ranks, labels)
    if smooth is None:
        return plain
    model = dataclasses.replace(constrained(plain.ranks, labels, smooth), unreduced=plain.unreduced)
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
