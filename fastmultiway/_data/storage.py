"""Frozen records, and the ``.npz`` files that hold them.

A file has one JSON manifest, which describes a tree of records and names the arrays in it.
Class and field names are part of the format: renaming one needs a new version and a migration.
"""

import dataclasses
import json
import os
import uuid
import zipfile
import zoneinfo
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .checks import Array
from .spellings import READERS, spell

FORMAT_VERSION = 2
_MANIFEST = "fastmultiway"

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]

_KINDS: dict[str, type["Record"]] = {}
_MIGRATIONS: dict[tuple[str, int], Migration] = {}


def migration(kind: str, version: int) -> Callable[[Migration], Migration]:
    """Register a function that takes a record's fields from this format version to the next.

    Inner records are already up to date. A kind that no longer exists arrives as a dict.
    """
    return lambda function: _MIGRATIONS.setdefault((kind, version), function)


def _restore(kind: str, fields: Fields, version: int) -> Any:
    for step in range(version, FORMAT_VERSION):
        fields = _MIGRATIONS.get((kind, step), dict)(fields)
    return fields if kind not in _KINDS and version < FORMAT_VERSION else _KINDS[kind](**fields)


class Record:
    """Base of the frozen dataclasses that can be saved."""

    def __init_subclass__(cls) -> None:
        _KINDS.setdefault(cls.__name__, cls)

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without whatever properties have cached."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    if isinstance(value, np.str_):
        return str(value)
    if isinstance(value, np.generic):
        return {"scalar": _encode(np.asarray(value), arrays)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": each(value)}
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, Record):
        state = value.__getstate__()
        return {
            "record": [type(value).__name__, dict(zip(state, each(state.values()), strict=True))]
        }
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": each(value.items())}
    if (spelt := spell(value)) is not None:
        tag, content = spelt
        return {tag: content if isinstance(content, str) else each(content)}
    return str(value)  # Any other label is saved as it prints.


def _decode(node: Any, arrays: Mapping[str, Array], version: int) -> Any:
    def each(items: Any) -> list[Any]:
        return [_decode(item, arrays, version) for item in items]

    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag:
        case "array":
            return arrays[content]
        case "scalar":
            return _decode(content, arrays, version)[()]
        case "objects":
            return np.fromiter(each(content), object, len(content))
        case "record":
            kind, state = content
            return _restore(kind, dict(zip(state, each(state.values()), strict=True)), version)
        case "tuple":
            return tuple(each(content))
        case "dict":
            return dict(each(content))
    return READERS[tag](*each(content if isinstance(content, list) else [content]))


def save(record: Record, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"version": FORMAT_VERSION, "result": _encode(record, arrays)})
    arrays[_MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # Not the draft's.
    finally:
        if draft.exists():
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that its ``save`` method wrote. The file holds no pickle, so no code runs.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    result
        Of the kind that was saved, with its labels and methods.

    Raises
    ------
    ValueError
        If the file is damaged, is not ours, or has a newer format.

    Examples
    --------
    >>> import tempfile, fastmultiway as fm
    >>> fit = fm.tucker(fm.simulate_tucker((9, 8, 7), (2, 2, 2), rng=0).x, (2, 2, 2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.npz")
    ...     fm.load(f"{folder}/fit.npz").sse == fit.sse
    True
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                # NumPy reads only what a header asks for, and may never reach the checksum.
                if damaged := arrays.zip.testzip():
                    raise zipfile.BadZipFile(f"The checksum of {damaged} is wrong.")
                manifest = json.loads(arrays[_MANIFEST].tobytes())
                if manifest["version"] <= FORMAT_VERSION:
                    return _decode(manifest["result"], arrays, manifest["version"])
        except (ImportError, MemoryError, zoneinfo.ZoneInfoNotFoundError):
            raise
        except Exception as error:  # Zip, NumPy and JSON each fail in their own ways.
            raise ValueError(
                f"{path} is not a result saved by fastmultiway, or it is truncated or damaged."
            ) from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, newer than the {FORMAT_VERSION} that "
        "this release reads. Upgrade fastmultiway."
    )
