"""Whether a mode's rows have an order, and where they then lie along an axis."""

import numbers
import re
from typing import Any, NamedTuple

import numpy as np

from .._data.checks import Array
from .._data.labels import Labels
from ._canvas import date_ticks, whole_ticks
from ._text import name_ticks

# Numbers that only tell rows apart. A curve through them would show a trend that is not there.
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|subject|sample|patient|participant|individual|infant|animal|mouse|site"
    r"|gene|taxon|otu|variable|feature|item|batch)s?([ _.-]?(no|number))?)|.*[a-z]I[Dd]"
)
_CONTINUUM = re.compile(
    r"(?i)time|wave|freq|(?<![a-z])(t|second|minute|hour|day|week|month|quarter|year|age|date|visit"
    r"|occasion|period|session|step|lag|dose|depth|temperature|emission|excitation|nm)s?(?![a-z])"
)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")  # "007" is a code.
# Unlabelled rows are a spectrum or a series if this many follow each other this closely.
_FEWEST_IN_A_SERIES, _LEAST_AUTOCORRELATION = 20, 0.9
_DILUTION_RANGE = 100.0


class Scale(NamedTuple):
    """The place of each row, as numbers or dates, and names where places are only ranks."""

    places: Array
    names: Array | None = None
    unit: str = ""

    def _is_a_dilution(self) -> bool:
        """Whether the places span decades, in steps that are more even on a log scale."""
        places = np.unique(self.places).astype(float)
        if places[0] <= 0.0 or places[-1] < _DILUTION_RANGE * places[0]:
            return False
        linear, log = (np.diff(p).max() / np.ptp(p) for p in (places, np.log(places)))
        return bool(log < linear and np.median(places) < places[-1] / 10.0)

    def mark(self, axis: Any) -> None:
        if self.names is not None:
            name_ticks(axis, self.names)
        elif self.places.dtype.kind == "M":
            date_ticks(axis)
        elif self._is_a_dilution():
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        elif (self.places % 1 == 0).all():
            whole_ticks(axis)


def _is_number(label: Any) -> bool:
    if isinstance(label, str):
        return bool(_PLAIN_NUMBER.fullmatch(label))
    return isinstance(label, numbers.Real) and not isinstance(label, bool)


def _scale_of_labels(levels: Array) -> Scale | None:
    if levels.dtype.kind in "iufM":
        return Scale(levels)
    items = levels.tolist()
    if levels.dtype.kind == "m" or all(hasattr(item, "total_seconds") for item in items):
        days = np.array(levels, "timedelta64[us]") / np.timedelta64(1, "D")
        return (
            Scale(days, unit=" (days)")
            if days.max() >= 2.0
            else Scale(24.0 * days, unit=" (hours)")
        )
    if all(_is_number(item) for item in items):
        return Scale(np.array([float(item) for item in items]))
    if all(hasattr(item, "toordinal") for item in items):  # Dates, on their own zone's clock.
        local = [item.replace(tzinfo=None) if hasattr(item, "tzinfo") else item for item in items]
        return Scale(np.array(local, "datetime64[us]"))
    if all(hasattr(item, "start_time") or hasattr(item, "mid") for item in items):
        return Scale(np.argsort(np.argsort(levels)), np.sort(levels))  # Periods, intervals.
    return None


def _runs_smoothly(loadings: Array) -> bool:
    if len(loadings) < _FEWEST_IN_A_SERIES or not loadings.size:
        return False
    steps = np.square(np.diff(loadings, axis=0)).sum()
    spread = np.square(loadings - loadings.mean(0)).sum()
    return bool(steps < 2.0 * (1.0 - _LEAST_AUTOCORRELATION) * spread)


def any_scale(labels: Labels) -> Scale:
    """The scale of one mode that is known to be ordered: its labels' own, or even steps."""
    levels = labels.given(0)
    if (ranks := labels.ranks(0)) is not None:
        order = np.argsort(ranks)
        return Scale(np.argsort(order), labels.rows(0)[order])
    own = None if levels is None else _scale_of_labels(levels)
    return own or Scale(np.arange(labels.shape[0]), levels)


def _may_be_codes(places: Array, name: str, samples: bool) -> bool:
    if _CONTINUUM.search(name) or (places % 1).any():
        return False
    counts_rows = places.min() in (0, 1) and np.ptp(places) == len(places) - 1
    return bool(samples or counts_rows or _IDENTIFIER.fullmatch(name))


def scale_of(labels: Labels, loadings: Array | None = None, samples: bool = False) -> Scale | None:
    """The scale of one mode, or None if it has no order. ``samples`` are replicates."""
    levels = labels.given(0)
    if labels.shape[0] < 2:
        return None
    if labels.is_ordered(0):
        return any_scale(labels)
    scale = any_scale(labels) if levels is None else _scale_of_labels(levels)
    if scale is None or scale.names is not None or scale.places.dtype.kind == "M":
        return scale
    if levels is None or _may_be_codes(scale.places, labels.name(0), samples):
        along = None if loadings is None else loadings[np.argsort(scale.places)]
        return scale if along is not None and _runs_smoothly(along) else None
    return scale
