"""Resampling schemes. Each gives weights on the rows, which are all 1 if it draws noise instead."""

from typing import Any, NamedTuple

import numpy as np

from .._data import checks
from .._data.checks import Array
from .._data.labels import Labels, match_key, mention
from .._data.matching import per_row

WEIGHTING = ("bootstrap", "bayesian", "pairs")
REBUILDING = ("residual", "parametric")


def read_scheme(resampling: Any, n_resamples: Any) -> tuple[str, int]:
    scheme = checks.choice(resampling, "resampling", WEIGHTING + REBUILDING)
    count = checks.whole(n_resamples, "n_resamples", 2, checks.MAX_RESAMPLES)
    if scheme == "pairs" and count % 2:
        raise ValueError(f"Pairs come in twos, so n_resamples must be even. Use {count + 1}.")
    return scheme, count


def _codes(values: Any, rows: Labels, name: str) -> tuple[Array, list[Any]]:
    """Number the distinct labels in order of first appearance."""
    keys = list(map(match_key, per_row(values, rows, name)))
    if None in keys:
        raise ValueError(
            f"{name} has missing labels, for rows "
            f"{mention(row for row, key in zip(rows.rows(0), keys, strict=True) if key is None)}. "
            "Give every row one."
        )
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.array([numbers[key] for key in keys]), list(numbers)


class Design(NamedTuple):
    """The units that a scheme draws: rows, or clusters of rows, within strata."""

    scheme: str
    unit_of_row: Array
    strata: tuple[Array, ...]  # The units in each.

    @classmethod
    def read(cls, scheme: str, rows: Labels, strata: Any, groups: Any) -> "Design":
        size = rows.shape[0]
        if groups is not None and scheme in REBUILDING:
            raise ValueError(
                f"groups draws whole clusters of rows, but resampling={scheme!r} draws no rows. "
                'Use "bootstrap", "bayesian" or "pairs".'
            )
        units, names = (np.arange(size), []) if groups is None else _codes(groups, rows, "groups")
        layers, titles = (
            (np.zeros(size, int), []) if strata is None else _codes(strata, rows, "strata")
        )
        layer_of_unit = np.empty(units.max() + 1, int)
        layer_of_unit[units] = layers
        if (split := np.unique(units[layer_of_unit[units] != layers])).size:
            raise ValueError(
                f"Each of the groups must lie within one stratum, but "
                f"{mention(names[u] for u in split)} do not."
            )
        members = np.split(
            np.argsort(layer_of_unit, kind="stable"), np.cumsum(np.bincount(layer_of_unit))[:-1]
        )
        lonely = [k for k, member in enumerate(members) if len(member) < 2]
        if scheme in WEIGHTING and len(lonely) == len(members):
            raise ValueError(
                "There is nothing to resample: it takes two rows, or groups, within a stratum."
            )
        if scheme == "pairs" and lonely:
            raise ValueError(
                f"Pairs cannot halve a stratum of one: {mention(titles[k] for k in lonely)}. "
                "Merge it with another."
            )
        return cls(scheme, units, tuple(members))

    def weights(self, count: int, rng: "np.random.Generator") -> Array:
        """A ``(count, rows)`` matrix. Rows 2k and 2k + 1 of pairs are complementary."""
        if self.scheme in REBUILDING:
            return np.broadcast_to(1.0, (count, len(self.unit_of_row)))
        rows_in = np.bincount(self.unit_of_row)
        weights = np.empty((count, len(rows_in)))
        for units in self.strata:
            size = len(units)
            if self.scheme == "bootstrap":
                draws = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
                weights[:, units] = np.bincount(draws.ravel(), minlength=draws.size).reshape(
                    count, size
                )
            elif self.scheme == "bayesian":
                shares = rng.standard_exponential((count, size))
                weights[:, units] = shares / np.average(shares, 1, rows_in[units], keepdims=True)
            else:
                places = rng.permuted(np.tile(np.arange(size), (count // 2, 1)), axis=1)
                weights[0::2, units] = places < size // 2
                weights[1::2, units] = places >= size - size // 2
        return weights[:, self.unit_of_row]
