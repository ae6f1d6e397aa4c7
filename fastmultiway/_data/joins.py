"""Lining up tables whose labels differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .checks import Array, within_limit
from .keys import as_levels, match_key, mention, natural_order, repeats
from .labels import Coordinate
from .wide import Sheet


def _union(lists: Sequence[list[Any]]) -> list[Any]:
    """Every key. A new one goes before the known key that follows it in its own list."""
    merged = lists[0]
    for keys in lists[1:]:
        known = set(merged)
        waiting: list[Any] = []
        before: dict[Any, list[Any]] = {}
        for key in keys:
            if key in known:
                before[key], waiting = waiting, []
            else:
                waiting.append(key)
        merged = [new for key in merged for new in (*before.get(key, ()), key)] + waiting
    return merged


def _gathered(parts: Sequence[Array], places: Sequence[Array], size: int) -> Array:
    """For each joined column, its entry in the first part that has it."""
    alike = len({part.dtype for part in parts}) == 1
    covered = np.unique(np.concatenate([place[place >= 0] for place in places])).size == size
    cells = np.empty(size, parts[0].dtype if alike and covered else object)
    for part, place in zip(parts[::-1], places[::-1], strict=True):
        cells[place[place >= 0]] = (part if alike else as_levels(list(part)))[place >= 0]
    return cells


def _joined_notes(sheets: Sequence[Sheet], places: Sequence[Array], size: int) -> list[Coordinate]:
    found: dict[tuple[str, Any], list[tuple[Array, Array]]] = {}
    for sheet, place in zip(sheets, places, strict=True):
        for note in sheet.notes[1]:
            found.setdefault((note.name, note.role), []).append((note.values, place))
    return [
        Coordinate(name, (0,), _gathered([v for v, _ in parts], [p for _, p in parts], size), role)
        for (name, role), parts in found.items()
        if role == "note" or len(parts) == len(sheets)
    ]


def joined_columns(
    sheets: Sequence[Sheet], join: str, what: str, wheres: Sequence[str]
) -> list[Sheet]:
    """The tables with the columns that any has ("outer"), or that all have ("inner")."""
    columns = [np.asarray(sheet.columns) for sheet in sheets]
    lists = [list(map(match_key, labels)) for labels in columns]
    for keys, labels, where in zip(lists, columns, wheres, strict=True):
        if len(set(keys)) < len(keys):
            raise ValueError(
                f"The {what} of {where} have repeated labels, so they cannot be matched: "
                f"{mention(repeats(labels))}. Make them unique."
            )
    common = set(lists[0]).intersection(*lists[1:])
    keys = _union(lists) if join == "outer" else [key for key in lists[0] if key in common]
    if not keys:
        raise ValueError(f'No {what} are in every table. Check their labels, or use join="outer".')
    _refuse_near_misses(keys, what)
    height = sum(len(sheet.values) for sheet in sheets)
    within_limit([height, len(keys)], "The joined tables", "Do their labels match?")
    index = {key: at for at, key in enumerate(keys)}
    places = [np.array([index.get(key, -1) for key in own]) for own in lists]
    labels, notes = _gathered(columns, places, len(keys)), _joined_notes(sheets, places, len(keys))
    if len(keys) > len(lists[0]):
        ranks = next((note.values for note in notes if note.role == "rank"), None)
        order = natural_order(labels if ranks is None else ranks)
        if order is not None:
            labels, notes = labels[order], [note.take(order) for note in notes]
            places = [np.argsort(order)[place] for place in places]
    joined = []
    for sheet, place in zip(sheets, places, strict=True):
        values = np.full((len(sheet.values), len(keys)), np.nan)
        values[:, place[place >= 0]] = sheet.values[:, place >= 0]
        both = sheet.notes[0], tuple(notes)
        joined.append(sheet._replace(values=values, columns=labels, notes=both))
    return joined


def _refuse_near_misses(keys: Sequence[Any], what: str) -> None:
    """A join would silently keep apart 7 and "7", or "Oslo" and "oslo"."""
    seen: dict[str, Any] = {}
    for key in keys:
        if (first := seen.setdefault(str(key).casefold(), key)) is not key:
            raise ValueError(
                f"The {what} have labels that differ only in case or type: "
                f"{mention([first, key])}. Spell them alike, or rename one if they are different."
            )
