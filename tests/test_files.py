"""A saved file gives back what was saved, or says that it cannot."""

import datetime
import json
import pickle
import zoneinfo
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmultiway as fm

from .results import result_of
from .support import assert_identical, normal

MADRID = zoneinfo.ZoneInfo("Europe/Madrid")
ZONES = st.sampled_from([
    None, MADRID, datetime.UTC, datetime.timezone(datetime.timedelta(hours=5.5)),
    dateutil.tz.gettz("America/New_York"),
])  # fmt: skip
UNITS = st.sampled_from(["s", "ms", "us", "ns"])
COUNTS = st.integers(0, 2 * 10**9)
TIMESTAMPS = st.builds(
    lambda count, unit, zone: pd.Timestamp(count, unit=unit, tz=zone), COUNTS, UNITS, ZONES
)
DURATIONS = st.builds(pd.Timedelta, COUNTS, UNITS).filter(lambda span: span.days < 10**4)
SIMPLE = [
    st.text().map(str.strip), st.integers(), st.floats(), st.booleans(), st.none(), st.binary(),
    st.decimals(allow_nan=False), st.fractions(), st.uuids(), st.complex_numbers(allow_nan=False),
    st.dates(), st.times(), st.timedeltas(datetime.timedelta(0), datetime.timedelta(10**4)),
    st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2030, 1, 1)),
    TIMESTAMPS, TIMESTAMPS.map(lambda moment: moment.to_pydatetime(warn=False)), DURATIONS,
    st.builds(np.datetime64, COUNTS, UNITS), st.builds(np.timedelta64, COUNTS, UNITS),
    st.builds(pd.Period, ordinal=st.integers(0, 500), freq=st.sampled_from(["D", "W", "Q-MAR"])),
    st.builds(lambda a: pd.Interval(a, a + 1.5, "left"), st.integers(0, 99)),
    (TIMESTAMPS | DURATIONS).map(lambda a: pd.Interval(a, a + pd.Timedelta(days=200))),
    st.sampled_from([pd.NaT, pd.NA, Path("runs/a.csv"), frozenset("ab")]),
]  # fmt: skip
LABELS = st.one_of(*SIMPLE, st.tuples(st.one_of(SIMPLE), st.one_of(SIMPLE)))


def saved(fit, folder):
    fit.save(folder / "fit.npz")
    return fm.load(folder / "fit.npz")


def described(label):
    """All that a label says: its type, value, resolution and offset, now and half a year on."""
    if isinstance(label, tuple):
        return tuple(map(described, label))
    if isinstance(label, pd.Interval):
        return described((label.left, label.right, label.closed))
    if isinstance(label, datetime.datetime) and label is not pd.NaT:
        later = pd.Timestamp(label) + pd.Timedelta(days=180)
        return type(label), label.isoformat(), getattr(label, "unit", None), later.isoformat()
    return type(label), label if isinstance(label, frozenset | datetime.time) else repr(label)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(LABELS, min_size=3, max_size=3))
def test_any_labels_survive(tmp_path_factory, labels):
    index = pd.Index(np.fromiter(labels, object), dtype=object, tupleize_cols=False)
    fit = saved(fm.hosvd(pd.DataFrame(normal(3, 2), index), 1), tmp_path_factory.getbasetemp())
    assert list(map(described, fit.labels.rows(0))) == list(map(described, labels))


ACROSS_A_CLOCK_CHANGE = pd.date_range("2020-10-25", periods=4, freq="h", tz=MADRID)
INDEXES = [
    ACROSS_A_CLOCK_CHANGE,
    ACROSS_A_CLOCK_CHANGE.insert(1, pd.NaT),
    pd.date_range("2020", periods=3, freq="ns", tz=MADRID),
    pd.date_range("2020", periods=3, freq="ns"),
    pd.timedelta_range("1ns", periods=3, freq="ns"),
    pd.period_range("2020", periods=3, freq="Q").insert(0, pd.NaT),
    pd.interval_range(0, 3),
    pd.IntervalIndex.from_breaks(pd.date_range("2020", periods=4, freq="6MS", tz=MADRID)),
    pd.CategoricalIndex(["mid", "low", "high"], ["low", "mid", "high"], ordered=True),
    pd.MultiIndex.from_product([["a", "b"], ACROSS_A_CLOCK_CHANGE], names=["site", "hour"]),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    pd.Index([1, "1", 2.5]),
    pd.Index([2**63 + 1, 2**63 + 2, 5], np.uint64),
]


@pytest.mark.parametrize("index", INDEXES)
def test_an_index_comes_back_with_its_type(index, tmp_path):
    fit = fm.hosvd(pd.DataFrame(normal(len(index), 4), index), 2)
    again = saved(fit, tmp_path)
    found = again.loadings(0).index
    assert type(found) is type(index) and found.equals(index)
    assert list(map(described, found)) == list(map(described, index))
    assert found.names == index.names or index.nlevels == 1
    assert found.dtype == index.dtype or isinstance(index.dtype, pd.DatetimeTZDtype)
    xr.testing.assert_identical(again.to_xarray(), fit.to_xarray())


def test_dates_of_a_model_calendar(tmp_path):
    pytest.importorskip("cftime")
    days = xr.date_range("2001-02-29", periods=3, calendar="360_day")
    fit = saved(fm.hosvd(xr.DataArray(normal(3, 4), {"day": days}, ["day", "j"]), 1), tmp_path)
    assert list(fit.loadings("day").index) == list(days)


def test_labels_that_format_1_wrote_but_could_not_read(tmp_path):
    path = tmp_path / "fit.npz"
    fm.hosvd(pd.DataFrame(normal(2, 3), ["p", "q"]), 1).save(path)
    with np.load(path) as file:
        arrays = dict(file)
    ends = [{"datetime": "2020-01-01T00:00:00"}, {"datetime": "2020-02-01T00:00:00"}, "right"]
    old = json.dumps([{"interval": ends}, {"datetime": "NaT"}]).encode()
    manifest = arrays["fastmultiway"].tobytes().replace(b'["p", "q"]', old)
    np.savez(path, **arrays | {"fastmultiway": np.frombuffer(manifest, np.uint8)})
    month = pd.Interval(pd.Timestamp("2020-01"), pd.Timestamp("2020-02"))
    assert list(fm.load(path).labels.rows(0)) == [month, pd.NaT]


def test_a_flipped_bit_changes_nothing_or_is_refused(tmp_path):
    """One bit of each byte of the archive's structure, and some bits of a large member."""
    path, random = tmp_path / "fit.npz", np.random.default_rng(0)
    result = fm.support_stability(normal(300, 100) > 0.0)
    result.save(path)
    whole = path.read_bytes()
    places = [*range(200), *range(200, len(whole), 300), *range(len(whole) - 700, len(whole))]
    refused = 0
    for place in places:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            assert_identical(fm.load(path), result)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(places) / 2
    path.write_bytes(whole.replace(b"(300, 100)", b"(100, 100)"))
    with pytest.raises(ValueError, match="damaged"):
        fm.load(path)


def test_a_missing_folder_is_reported_by_the_users_path(tmp_path):
    path = tmp_path / "absent" / "fit.npz"
    with pytest.raises(FileNotFoundError) as caught:
        result_of("tucker").save(path)
    assert caught.value.filename == str(path)


def test_bad_files_are_refused(tmp_path):
    path = tmp_path / "fit.npz"
    result_of("tucker").save(path)
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"a,b\n1,2\n", pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a result saved by fastmultiway"):
            fm.load(path)
    np.savez(path, x=np.ones(3))
    with pytest.raises(ValueError, match="not a result saved by fastmultiway"):
        fm.load(path)
    np.savez(path, fastmultiway=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        fm.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    result_of("tucker").save(tmp_path / "fit.npz")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        result_of("statis").save(tmp_path / "fit.npz")
    assert_identical(fm.load(tmp_path / "fit.npz"), result_of("tucker"))
    assert len(list(tmp_path.iterdir())) == 1
