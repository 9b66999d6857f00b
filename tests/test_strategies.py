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


def attention_and_gradients(x, logits, gather, ids, upstream):
    """In float64, for logits of [edges, heads, 1] or of a weight for each feature."""

    def by(index, terms, count):
        totals = np.zeros((count, *terms.shape[1:]))
        np.add.at(totals, index, terms)
        return totals

    shares = np.exp(np.float64(logits))
    shares /= by(ids, shares, len(upstream))[ids]
    result = by(ids, shares * x[gather], len(upstream))
    of_logits = shares * upstream[ids] * (x[gather] - result[ids])
    of_logits = of_logits if logits.shape[2] > 1 else of_logits.sum(2, keepdims=True)
    return result, by(gather, shares * upstream[ids], len(x)), of_logits


@pytest.mark.parametrize(
    ("heads", "width", "weights"), [(4, 16, 1), (3, 20, 1), (40, 3, 1), (1, 300, 1), (7, 39, 39)]
)
def test_attention_over_the_edges_of_a_skewed_graph(heads, width, weights, random, tune):
    nodes, edges = 300, 6000
    gather, ids = (random.zipf(1.5, (2, edges)) - 1) % nodes
    x, upstream = random.standard_normal((2, nodes, heads, width), np.float32)
    logits = random.standard_normal((edges, heads, weights), np.float32)
    outcomes = []
    for elements_per_worker in (1, 2**40):
        tune(elements_per_worker=elements_per_worker)
        sources = tf.constant(x), tf.constant(logits)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = tps.pool(
                sources[0],
                "attention",
                weights=sources[1],
                gather=gather,
                ids=ids,
                num_groups=nodes,
            )
        assert library.strategies_taken() == {"sort", "direct", "heads"}
        gradients = tape.gradient(result, sources, tf.constant(upstream))
        assert library.strategies_taken() == {"sort", "direct", "heads"}
        outcomes.append([result, *map(tf.convert_to_tensor, gradients)])
    exact = attention_and_gradients(x, logits, gather, ids, upstream)
    for shared, alone, expected in zip(*outcomes, exact, strict=True):
        np.testing.assert_array_equal(shared, alone)
        np.testing.assert_allclose(shared, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("gather", [None, np.arange(12)], ids=["rows", "table"])
@pytest.mark.parametrize("heads", [2, 3, 4])
@pytest.mark.parametrize("width", [1, 2, 3, 8, 20])
def test_a_head_that_is_not_finite_leaves_its_neighbours_alone(width, heads, gather, random):
    x = random.standard_normal((12, heads, width), np.float32)
    logits = random.standard_normal((12, heads), np.float32)

    def attend(x, logits):
        sources = tf.constant(x), tf.constant(logits)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = tps.pool(
                sources[0], "attention", weights=sources[1], lengths=[4, 4, 4], gather=gather
            )
        return [
            tf.convert_to_tensor(each).numpy() for each in (result, *tape.gradient(result, sources))
        ]

    clean = attend(x, logits)
    x[0, 1], logits[4, 1], logits[8:, 1] = np.inf, np.nan, -np.inf
    spoiled = attend(x, logits)
    for before, after in zip(clean, spoiled, strict=True):
        np.testing.assert_array_equal(np.delete(after, 1, 1), np.delete(before, 1, 1))
    np.testing.assert_array_equal(spoiled[0][:, 1, 0], [np.inf, np.nan, 0])
    assert not spoiled[1][8:, 1].any()
    assert not spoiled[2][8:, 1].any()


@pytest.mark.parametrize("is_padded", [False, True])
def test_the_gradient_of_a_mean_of_neighbours_does_not_sort_the_ids(is_padded, random):
    gather, ids = random.integers(0, 50, (2, 1000))
    used = (random.random(1000) < 0.8) | (not is_padded)
    x, upstream = map(tf.constant, random.normal(size=(2, 50, 20)))
    with tf.GradientTape() as tape:
        tape.watch(x)
        means = tps.pool(x, "mean", gather=np.where(used, gather, -1), ids=np.where(used, ids, -1))
    library.strategies_taken()
    gradient = tf.convert_to_tensor(tape.gradient(means, x, upstream))
    assert library.strategies_taken() == {"scatter"}
    exact = np.zeros(x.shape)
    np.add.at(exact, gather[used], (upstream.numpy() / np.bincount(ids[used])[:, None])[ids[used]])
    np.testing.assert_allclose(gradient, exact, atol=1e-12)


@pytest.mark.parametrize("width", [1, 20])
@pytest.mark.parametrize("weights", ["even", "growing"])
def test_a_weighted_variance_is_accurate_far_from_zero_and_from_a_light_row(weights, width, random):
    rows = 100_000 if weights == "even" else 100
    x = np.float32(1000 + random.normal(size=(rows, width)) / 100)
    weights = np.float32(random.random(rows) if weights == "even" else 1.9 ** np.arange(rows))
    x[0], weights[0] = -1e6, 1e-20
    mean = np.average(np.float64(x), 0, np.float64(weights))
    exact = np.average((x - mean) ** 2, 0, np.float64(weights))
    np.testing.assert_allclose(tps.pool(x, "var", lengths=[rows], weights=weights)[0], exact, 1e-5)


@pytest.mark.parametrize("table", [1000, 40_000, 3_000_000])
def test_the_gradient_of_a_table_whose_first_rows_are_read_most(table, random):
    gather = (random.zipf(1.1, 50_000) - 1) % table
    x, upstream = tf.zeros([table]), np.float32(random.integers(-9, 9, 5000))
    with tf.GradientTape() as tape:
        tape.watch(x)
        sums = tps.pool(x, "sum", gather=gather, lengths=np.full(5000, 10))
    gradient = tape.gradient(sums, x, tf.constant(upstream))
    rows = np.unique(gather)
    np.testing.assert_array_equal(gradient.indices, rows)
    np.testing.assert_array_equal(gradient.values, np.bincount(gather, upstream.repeat(10))[rows])
