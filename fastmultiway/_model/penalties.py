"""Reading the penalties of a sparse model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._data import checks
from .._data.labels import Labels
from .protocol import Model
from .significance import read_rate


class Penalties(NamedTuple):
    """Per mode, at most one of ``l1``, ``automatic`` and ``counts`` is asked for."""

    whole_rows: bool
    l1: tuple[float, ...]
    l2: tuple[float, ...]
    automatic: tuple[bool, ...]
    counts: tuple[int, ...]
    refit: bool
    false_discovery: float | None
    multiple: float | None = None  # Of the automatic penalties, on a path.

    @property
    def penalised(self) -> tuple[bool, ...]:
        return tuple(map(any, zip(self.l1, self.automatic, self.counts, strict=True)))


def _by_mode(option: Any, name: str, labels: Labels, spared: tuple[int, ...]) -> list[Any]:
    """One value for all modes skips the ``spared`` ones."""
    values = labels.per_mode(option, name)
    if isinstance(option, Mapping) or checks.is_sequence(option):
        return values
    return [None if mode in spared else value for mode, value in enumerate(values)]


def read_penalties(
    model: Model,
    labels: Labels,
    center: tuple[int, ...],
    l1: Any,
    l2: Any,
    n_nonzero: Any,
    penalty: Any,
    refit: Any,
    false_discovery: Any,
) -> Penalties:
    whole_rows = checks.choice(penalty, "penalty", ("loadings", "rows")) == "rows"
    if not checks.is_sequence(l1) and not isinstance(l1, Mapping | str | None):
        checks.real(l1, "l1")
    spared = skipped = model.unreduced + model.smooth()
    if checks.is_auto(l1):
        l1 = None if n_nonzero is not None else l1
        # A centred mode holds samples. Where every mode is centred, the first one does.
        every = len({*spared, *center}) == len(labels.shape)
        spared += center[:1] if every else center
    lassos, ridges = _by_mode(l1, "l1", labels, spared), labels.per_mode(l2, "l2", 0.0)
    counts, automatic = _by_mode(n_nonzero, "n_nonzero", labels, skipped), []
    for mode, (size, rank) in enumerate(zip(labels.shape, model.ranks, strict=True)):
        where = labels.phrase(mode)
        automatic.append(isinstance(lassos[mode], str))
        if automatic[mode]:
            checks.choice(lassos[mode], f"l1 for {where}, unless a number,", ("auto",))
        given = None if automatic[mode] else lassos[mode]
        lassos[mode] = 0.0 if given is None else checks.real(given, f"l1 for {where}")
        if counts[mode] is None:
            counts[mode] = 0
        elif lassos[mode] or automatic[mode]:
            raise ValueError(f"Both l1 and n_nonzero are given for {where}. Give only one.")
        else:
            fewest = min(rank, size) if whole_rows else 1
            counts[mode] = checks.whole(counts[mode], f"n_nonzero for {where}", fewest, size)
        penalised = lassos[mode] or automatic[mode] or counts[mode]
        ridges[mode] = checks.real(ridges[mode], f"l2 for {where}", 1e12) * bool(penalised)
        if penalised and mode in model.smooth():
            raise ValueError(
                f"{where.capitalize()} is smooth, so it cannot be sparse too. Give l1 or n_nonzero "
                "only for the other modes."
            )
        if penalised and mode in model.unreduced:
            checks.within_square(size, f"A penalty on the unreduced {where}")
    rate = read_rate(false_discovery)
    if rate is not None and not any(automatic):
        raise ValueError('false_discovery sets the level of l1="auto", but no mode has that.')
    parts = tuple(lassos), tuple(ridges), tuple(automatic), tuple(counts)
    return Penalties(whole_rows, *parts, checks.flag(refit, "refit"), rate)
