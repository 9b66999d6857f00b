"""Order statistics, missing values and rolling on a GPU, beside NumPy and pandas.

tests/cuda/ crosses the kernels with every dtype and grouping. These reach each op's glue.
"""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from test_gpu import gpu, pytestmark  # noqa: F401

import tf_partial_sum as tps

ROWS, GROUPS, WIDTH = 90, 5, 3
KINDS = ["ids", "ids to count", "splits", "ranges"]


def draw(random, kind):
    """Data with ties, the keywords of a grouping, and the rows of each group, which has some."""
    x = random.integers(0, 30, (ROWS, WIDTH)).astype(np.float32)
    if kind.startswith("ids"):
        ids = random.permutation(ROWS) % (GROUPS + 1) - 1
        keywords = {"ids": ids} | ({"num_groups": GROUPS} if kind == "ids" else {})
        return x, keywords, [np.flatnonzero(ids == group) for group in range(GROUPS)]
    splits = 15 * np.arange(GROUPS + 1) + random.integers(0, 8, GROUPS + 1)
    ranges = np.stack([splits[:-1] // (2 if kind == "ranges" else 1), splits[1:]], 1)
    keywords = {kind: ranges if kind == "ranges" else splits}
    return x, keywords, [np.arange(*bounds) for bounds in ranges]


@pytest.mark.parametrize("kind", KINDS)
def test_order_statistics(kind, random, run):
    x, keywords, groups = draw(random, kind)

    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tps.pool(x, ["median", "p90", "nunique"], **keywords)
        return *results, tape.gradient(results[0], x), *tps.top_k(x, 2, **keywords)

    median, p90, distinct, gradient, top, places = run(compute, x)
    shares = np.zeros_like(x)
    for at, rows in enumerate(groups):
        np.testing.assert_allclose([median[at], p90[at]], np.quantile(x[rows], [0.5, 0.9], 0), 1e-6)
        assert distinct[at].tolist() == [len(set(column)) for column in x[rows].T]
        winners = rows[np.argsort(-x[rows], 0, stable=True)[:2]]
        assert places[at].tolist() == winners.tolist()
        assert top[at].tolist() == np.take_along_axis(x, winners, 0).tolist()
        for rank in ((len(rows) - 1) // 2, len(rows) // 2):
            shares[rows[np.argsort(x[rows], 0, stable=True)[rank]], range(WIDTH)] += 0.5
    assert gradient.tolist() == shares.tolist()


@pytest.mark.parametrize("kind", ["ids", "ranges"])
def test_missing_values(kind, random, run):
    x, keywords, groups = draw(random, kind)
    x[random.random(x.shape) < 0.3] = np.nan
    x[groups[0][3:], 0] = np.nan
    names = ["mean", "max", "std", "median", "count"]
    options = {"skipna": True, "min_count": 4, "ddof": 1, "empty": np.nan}
    results = run(lambda x: tps.pool(x, names, **options, **keywords), x)
    for at, rows in enumerate(groups):
        expected = pd.DataFrame(x[rows]).agg(names)
        expected.loc[names[:-1], expected.loc["count"] < 4] = np.nan
        np.testing.assert_allclose([result[at] for result in results], expected, 1e-5)


def test_rolling_and_scan(random, run):
    x, times = random.normal(size=ROWS), random.integers(0, 60, ROWS)
    keys = random.choice([-(2**62), 0, 2**62], ROWS)

    def compute(x, times, keys):
        windows = tps.rolling(x, 9, ["sum", "median"], times=times, keys=keys)
        later = tps.rolling(x, 9, "sum", times=times, keys=keys, at=times + 2, at_keys=keys)
        return *windows, later, tps.scan(x, "max", ids=keys // 2**62 + 1)

    sums, medians, later, peaks = run(compute, x, times, keys)
    for row in range(ROWS):
        is_own, age = keys == keys[row], times[row] - times
        window, next_one = (x[is_own & (age + by >= 0) & (age + by < 9)] for by in (0, 2))
        expected = window.sum(), np.median(window), next_one.sum(), x[: row + 1][is_own[: row + 1]]
        actual = [sums[row], medians[row], later[row], peaks[row]]
        np.testing.assert_allclose(actual, [*expected[:3], expected[3].max()], atol=1e-12)


def test_bad_input_raises_and_the_next_op_works():
    x = tf.constant([1.0, 2.0, 4.0])
    median = tf.function(lambda ranges: tps.pool(x, "median", ranges=ranges))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"ranges\[1\] = \[1, 4\) ends past"):
        median(tf.constant([[0, 1], [1, 4]]))
    assert median(tf.constant([[0, 1], [1, 3]])).numpy().tolist() == [1, 3]
    sums = tf.function(lambda times: tps.rolling(x, 2, "sum", times=times))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"times\[1\] is NaN"):
        sums(tf.constant([0, np.nan, 2], tf.float64))
    assert sums(tf.constant([0, 1, 2], tf.float64)).numpy().tolist() == [1, 3, 6]
