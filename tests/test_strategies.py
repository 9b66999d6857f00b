"""Each strategy at the size where it is chosen. test_kernels.py forces them on small inputs."""

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

ROWS = 60_000
ENDS = np.arange(1, ROWS + 1)
# For each strategy forward, what the gradient takes, and starts and ends that lead to them.
RANGES = {
    "direct": ("tiles", lambda random: (ENDS - 3, ENDS)),
    "sliding": ("tiles", lambda random: (ENDS - 700, ENDS)),
    "tiles": ("tiles", lambda random: (ENDS - random.integers(0, 300, ROWS), ENDS)),
    "pyramid": ("pyramid", lambda random: np.sort(random.integers(0, ROWS + 1, (2, ROWS)), 0)),
    "coarse pyramid": (
        "coarse pyramid",
        lambda random: np.sort(random.integers(0, ROWS + 1, (2, 500)), 0),
    ),
}

pytestmark = pytest.mark.usefixtures("cpu_target")


@pytest.fixture(autouse=True)
def forget_earlier_strategies():
    library.strategies_taken()


def sums_and_gradient(x, ranges, upstream):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        sums = tps.pool(x, "sum", ranges=ranges)
    taken = library.strategies_taken()
    return sums, tape.gradient(sums, x, tf.constant(upstream)), taken


def exact_sums_and_gradient(x, ranges, upstream):
    totals = np.cumsum(np.insert(x, 0, 0, 0), 0, np.float64)
    steps = np.zeros(totals.shape)
    np.add.at(steps, ranges[:, 0], upstream)
    np.subtract.at(steps, ranges[:, 1], upstream)
    return totals[ranges[:, 1]] - totals[ranges[:, 0]], np.cumsum(steps, 0)[:-1]


@pytest.mark.parametrize("width", [1, 6, 20])
@pytest.mark.parametrize("forward", RANGES)
def test_ranges_take_their_strategy_and_add_up(forward, width, random):
    backward, draw = RANGES[forward]
    ranges = np.maximum(np.stack(draw(random), 1), 0)
    x, upstream = (
        np.float32(random.integers(-9, 9, (size, width))) for size in (ROWS, len(ranges))
    )
    *results, taken = sums_and_gradient(x, ranges, upstream)
    assert (taken, library.strategies_taken()) == (set(forward.split()), set(backward.split()))
    for result, exact in zip(results, exact_sums_and_gradient(x, ranges, upstream), strict=True):
        np.testing.assert_array_equal(result, exact)


@pytest.mark.parametrize("width", [1, 6])
@pytest.mark.parametrize("ends_move", [True, False], ids=["prefixes", "copies"])
def test_many_tenths_stay_accurate_in_both_directions(ends_move, width):
    rows = 400_000
    ends = np.arange(1, rows + 1) if ends_move else np.full(rows, rows)
    ranges, tenths = np.stack([0 * ends, ends], 1), np.full((rows, width), 0.1, np.float32)
    *results, taken = sums_and_gradient(tenths, ranges, tenths)
    assert taken == {"sliding"}
    for result, exact in zip(results, exact_sums_and_gradient(tenths, ranges, tenths), strict=True):
        np.testing.assert_allclose(result, exact, rtol=1e-5)


@pytest.mark.parametrize("width", [1, 6])
@pytest.mark.parametrize("lengths", ["half", "random", "all"])
def test_the_gradient_of_long_ranges_with_many_starts_stays_accurate(lengths, width, random):
    rows = 1_000_000
    ends = np.arange(1, rows + 1)
    starts = {"half": ends - rows // 2, "random": random.integers(0, ends), "all": 0 * ends}
    ranges = np.stack([starts[lengths].clip(0), ends], 1)
    values = np.full((rows, width), 1.1, np.float32)
    gradient = sums_and_gradient(values, ranges, values)[1]
    np.testing.assert_allclose(gradient, exact_sums_and_gradient(values, ranges, values)[1], 1e-5)


@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.parametrize("later_windows", [1, 900])
def test_a_masked_window_after_a_gap(width, later_windows, random):
    starts = np.concatenate([np.arange(900), 50_000 + np.arange(later_windows)])
    ranges = np.stack([starts, starts + 64], 1)
    ranges = np.repeat(ranges, 10, 0)  # so that they are too many to be coarse
    x = random.integers(-9, 9, (51_000, width)).astype(np.float32)
    mask = np.ones(len(x), bool)
    mask[50_000:50_064] = False
    sums = tps.pool(x, "sum", ranges=ranges, mask=mask)
    assert library.strategies_taken() == {"sliding"}
    totals = np.cumsum(np.pad(x * mask[:, None], [(1, 0), (0, 0)]), 0)
    np.testing.assert_array_equal(sums, totals[ranges[:, 1]] - totals[ranges[:, 0]])


@pytest.mark.parametrize("width", [20, 100])
@pytest.mark.parametrize(
    ("step", "longest", "takes_bands"),
    [(5, 5, False), (500, 3000, False), (5, 300, True)],
    ids=["disjoint", "few", "many"],
)
def test_the_gradient_of_a_small_weighted_table(step, longest, takes_bands, width, random):
    rows, table = 200_000, 50
    ends = np.arange(step, rows + 1, step)
    ranges = np.stack([ends - random.integers(1, longest + 1, len(ends)), ends], 1).clip(0)
    gather = random.integers(1, table, rows)
    x, weights, upstream = (
        np.float32(random.integers(-2, 3, shape))
        for shape in [(table, width), rows, (len(ranges), width)]
    )
    sources = tf.constant(x), tf.constant(weights)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        sums = tps.pool(sources[0], "sum", ranges=ranges, gather=gather, weights=sources[1])
    of_x, of_weights = tape.gradient(sums, sources, tf.constant(upstream))
    assert ("bands" in library.strategies_taken()) == takes_bands
    of_entries = exact_sums_and_gradient(x[gather], ranges, upstream)[1]
    exact = np.zeros(x.shape)
    np.add.at(exact, gather, of_entries * weights[:, None])
    np.testing.assert_array_equal(of_x.indices, np.arange(1, table))
    np.testing.assert_array_equal(of_x.values, exact[1:])
    np.testing.assert_array_equal(of_weights, (of_entries * x[gather]).sum(1))


@pytest.mark.parametrize(
    ("reduce", "expected"), [("sum", {"scatter"}), ("std", {"sort", "direct"})]
)
def test_unsorted_ids(reduce, expected, random):
    tps.pool(random.normal(size=1000), reduce, ids=random.integers(0, 50, 1000))
    assert library.strategies_taken() == expected
