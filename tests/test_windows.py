import datetime
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_partial_sum as tps

CLOSED = ["right", "left", "both", "neither"]


def members(ranges):
    return [list(range(start, end)) for start, end in np.asarray(ranges).tolist()]


def brute_force(times, window, closed, lengths):
    series = np.repeat(np.arange(len(lengths)), lengths)

    def holds(age):
        is_recent = age <= window if closed in ("left", "both") else age < window
        return is_recent and (age >= 0 if closed in ("right", "both") else age > 0)

    found = [
        [other for other in np.flatnonzero(series == own) if holds(times[row] - times[other])]
        for row, own in enumerate(series)
    ]
    return found + [[]] * (len(times) - len(series))


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize(
    ("dtype", "window"), [("int32", 0), ("uint8", 4), ("int64", 2.5), ("float32", 3)]
)
def test_against_brute_force(closed, dtype, window, random, run, tune):
    tune(elements_per_worker=1)
    lengths = [0, 40, 1, 0, 25]
    times = np.concatenate([*(np.sort(random.integers(0, 30, size)) for size in lengths), [9, 3]])

    def compute(times, lengths):
        return tps.window_ranges(times, window, closed=closed, lengths=lengths)

    ranges = run(compute, times.astype(dtype), lengths)
    assert ranges.dtype == np.int64
    assert members(ranges) == brute_force(times.tolist(), window, closed, lengths)


@pytest.mark.parametrize(
    ("times", "window", "starts"),
    [
        ([1.7e9, 1.7e9 + 1, 1.7e9 + 2], 1.5, [0, 0, 1]),
        ([2**62, 2**62 + 1, 2**62 + 2], 2, [0, 0, 1]),
        ([-(2**63), -(2**63) + 1, 2**63 - 1], 2**63 - 1, [0, 0, 2]),
        (np.uint64([0, 1, 2**64 - 1]), 5, [0, 0, 2]),
        ([1, 2, 3], np.inf, [0, 0, 0]),
        ([1e300, 1e300], 1, [0, 0]),
        ([], 1, []),
    ],
)
def test_times_are_neither_rounded_nor_wrapped(times, window, starts, run):
    assert run(lambda: tps.window_ranges(times, window))[:, 0].tolist() == starts


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("unit", ["m", "ns"])
@pytest.mark.parametrize(
    "window", [np.timedelta64(1, "h"), datetime.timedelta(seconds=90), pd.Timedelta(60 * 10**9 + 1)]
)
def test_dates_agree_with_pandas(closed, unit, window, random):
    minutes = np.datetime64("2013-01-01T00:00") + np.cumsum(random.integers(1, 4, 200))
    values = pd.Series(random.normal(size=200), pd.DatetimeIndex(minutes.astype("datetime64[ns]")))
    ranges = tps.window_ranges(minutes.astype(f"datetime64[{unit}]"), window, closed=closed)
    expected = values.rolling(pd.Timedelta(window), closed=closed).max()
    np.testing.assert_array_equal(tps.pool(values, "max", ranges=ranges, empty=np.nan), expected)


def test_pandas_times_with_a_zone_and_months():
    zoned = pd.Series(pd.date_range("2013-03-10", periods=4, freq="h", tz="America/New_York"))
    assert tps.window_ranges(zoned, pd.Timedelta(hours=2))[:, 0].numpy().tolist() == [0, 0, 1, 2]
    months = np.array(["2013-01", "2013-02", "2013-03"], "datetime64[M]")
    assert tps.window_ranges(months, np.timedelta64(30, "D"))[:, 0].numpy().tolist() == [0, 1, 1]


DAYS = np.array(["2013-01-01", "NaT"], "datetime64[D]")
INVALID = tf.errors.InvalidArgumentError


@pytest.mark.parametrize(
    ("error", "message", "times", "window", "keywords"),
    [
        (ValueError, "window = -1 is not 0 or more", [1], -1, {}),
        (ValueError, "window = nan", [1], np.nan, {}),
        (ValueError, "is not 0 or more", DAYS[:1], datetime.timedelta(-1), {}),
        (ValueError, "closed must be one of", [1], 1, {"closed": "open"}),
        (ValueError, "times must be a vector", [[1]], 1, {}),
        (ValueError, "times[1] is NaT", DAYS, np.timedelta64(1, "D"), {}),
        (ValueError, "no fixed length", DAYS[:1], np.timedelta64(1, "M"), {}),
        (TypeError, "need a timedelta window", DAYS[:1], 1, {}),
        (TypeError, "needs dates for times", [1], np.timedelta64(1, "D"), {}),
        (INVALID, "times[2] = 2 is less than the 3 before it", [1, 3, 2], 1, {}),
        (INVALID, "times[0] is NaN", [np.nan], 1, {}),
        (INVALID, "lengths[1] = 2 starts at row 1", [1, 2], 1, {"lengths": [1, 2]}),
    ],
)
def test_errors(error, message, times, window, keywords):
    with pytest.raises(error, match=re.escape(message)):
        tps.window_ranges(times, window, **keywords)
