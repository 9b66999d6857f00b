"""Medians, percentiles, nunique and top_k, against NumPy, pandas and polars."""

import keras
import ml_dtypes
import numpy as np
import oracle
import pandas as pd
import polars as pl
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps

PERCENTS = {"median": 50, "p0": 0, "p25": 25, "p90": 90, "p99.9": 99.9, "p100": 100}
NAN, INF = np.nan, np.inf
SIZES, WIDTHS = (0, 1, 9, 40, 150, 600), (1, 1, 2, 4)


def each_column(x, axis, gather=None, **grouping):
    """Yields a place in the result, and the rows, values and elements of x that are there."""
    elements = np.arange(x.size).reshape(x.shape)
    front = x.shape[: axis + 1] if gather is None else gather.shape
    for where, group, rows in oracle.each_group(front, axis, **grouping):
        own = elements[where][rows] if gather is None else elements[gather[where][rows]]
        for column in np.ndindex(own.shape[1:]):
            picked = own[(..., *column)]
            yield (*where, group, *column), np.array(rows, int), x.ravel()[picked], picked


def with_group_axis(array, problem):
    is_whole = not {"ranges", "splits", "lengths", "ids"} & set(problem.keywords)
    return np.expand_dims(array, problem.axis) if is_whole else array


def expected_quantile(problem, percent, upstream, skipna, min_count):
    """NumPy's percentile, and the gradient that a stable sort gives."""
    upstream = with_group_axis(upstream, problem).astype(float)
    result, gradient = np.full(upstream.shape, -7.0), np.zeros(problem.x.size)
    for place, _, values, elements in each_column(problem.x, problem.axis, **problem.keywords):
        values = values.astype(float)
        kept = ~np.isnan(values) | (not skipna)
        values, elements = values[kept], elements[kept]
        if len(values) < min_count:
            continue
        result[place] = np.percentile(values, percent)
        at = round((len(values) - 1) * percent / 100, 9)
        at = np.sum(~np.isnan(values)) if np.isnan(values).any() else at
        elements = elements[np.argsort(values, kind="stable")]
        gradient[elements[int(at)]] += upstream[place] * (1 - at % 1)
        gradient[elements[int(np.ceil(at))]] += upstream[place] * (at % 1)
    return result, gradient.reshape(problem.x.shape)


def draw(random, grouping, dtype, count):
    problem = problems.draw(random, grouping, ["sum"] * count, dtype, False, SIZES, WIDTHS)
    if dtype in problems.FLOATS and random.random() < 0.6:
        problem.x[random.random(problem.x.shape) < random.choice([0.01, 0.3])] = NAN
    return problem


def call_with_gradient(run, problem, function):
    """function(x, **keywords) gives a list, whose front has the problem's upstream gradients."""
    arrays = {name: value for name, value in problem.keywords.items() if name != "num_groups"}

    def compute(x, arrays):
        with tf.GradientTape() as tape:
            tape.watch([x] * x.dtype.is_floating)
            count = problem.keywords.get("num_groups")
            results = function(x, axis=problem.axis, num_groups=count, **arrays)
        if not x.dtype.is_floating:
            return results, x
        upstreams = list(map(tf.constant, problem.upstreams))
        gradient = tape.gradient(list(results[: len(upstreams)]), x, upstreams)
        return results, tf.convert_to_tensor(gradient)

    return run(compute, problem.x, arrays)


def check_pool(random, grouping, run):
    is_float = random.random() < 0.75
    dtypes = problems.FLOATS if is_float else problems.INTEGERS
    dtype = dtypes[random.integers(len(dtypes))]
    names = random.choice(list(PERCENTS), random.integers(1, 3) * is_float).tolist()
    problem = draw(random, grouping, dtype, len(names))
    options = {"skipna": bool(random.integers(2)), "min_count": int(random.choice([1, 1, 3]))}
    (*results, distinct), gradient = call_with_gradient(
        run, problem, lambda x, **k: tps.pool(x, [*names, "nunique"], empty=-7, **options, **k)
    )
    distinct = with_group_axis(distinct, problem)
    assert distinct.dtype == np.int64
    for place, _, values, _ in each_column(problem.x, problem.axis, **problem.keywords):
        values = values.astype(float) if is_float else values
        values = values[~np.isnan(values)] if options["skipna"] else values
        count = len(np.unique(values)) if len(values) >= options["min_count"] else -7
        assert distinct[place] == count, problem
    total = 0
    for name, result, upstream in zip(names, results, problem.upstreams, strict=True):
        expected, part = expected_quantile(problem, PERCENTS[name], upstream, **options)
        assert result.dtype == dtype
        problems.assert_close(with_group_axis(result, problem), expected, dtype, problem, 1)
        total += part
    if is_float:
        problems.assert_close(gradient, total, dtype, problem, 1)
        assert not gradient[total == 0].any(), problem


def check_top_k(random, grouping, run):
    dtypes = problems.FLOATS if random.random() < 0.6 else problems.INTEGERS
    dtype, k = dtypes[random.integers(len(dtypes))], int(random.choice([0, 1, 3, 3, 12]))
    while "gather" in (problem := draw(random, grouping, dtype, 1)).keywords:
        pass
    shape = with_group_axis(problem.upstreams[0], problem).shape
    shape = (*shape[: problem.axis + 1], k, *shape[problem.axis + 1 :])
    values, places = np.full(shape, 7, dtype), np.full(shape, -1)
    upstream, gradient = random.integers(1, 4, shape), np.zeros(problem.x.size)
    for place, rows, own, elements in each_column(problem.x, problem.axis, **problem.keywords):
        keys = own.astype(float) if dtype in problems.FLOATS else own
        order = (len(own) - 1 - np.argsort(keys[::-1], kind="stable"))[::-1][:k]
        at = (*place[: problem.axis + 1], slice(len(order)), *place[problem.axis + 1 :])
        values[at], places[at] = own[order], rows[order]
        gradient[elements[order]] += upstream[at]
    if grouping == "whole":
        values, places, upstream = (one.squeeze(problem.axis) for one in (values, places, upstream))
    problem.upstreams = [upstream.astype(dtype)]
    found, of_x = call_with_gradient(run, problem, lambda x, **g: tps.top_k(x, k, empty=7, **g))
    assert (found[0].dtype, found[1].dtype) == (dtype, np.int64)
    np.testing.assert_array_equal(found[1], places, str(problem))
    problems.assert_close(
        found[0], values.astype(float) if dtype in problems.FLOATS else values, dtype
    )
    if dtype in problems.FLOATS:
        problems.assert_close(of_x, gradient.reshape(problem.x.shape), dtype, problem)


@pytest.mark.parametrize("check", [check_pool, check_top_k])
@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_against_numpy(grouping, check, run, random):
    for _ in range({"eager": 10, "portable": 3}.get(run.route, 1)):
        check(random, grouping, run)


@pytest.mark.parametrize("steps", [0, 32])
def test_sorting_all_rows_once(steps, cpu_target, tune, run_eagerly, random):
    tune(sorted_rows_per_range=-1, steps_per_sliding_rank=steps, elements_per_worker=1)
    for grouping in ["sliding", "sliding", "ranges", "lengths"]:
        check_pool(random, grouping, run_eagerly)
        check_top_k(random, grouping, run_eagerly)


@pytest.mark.parametrize("window", [3, 50, 2500])
@pytest.mark.parametrize("kind", ["noise", "ties", "offset", "swing"])
def test_windows_against_pandas(kind, window, random):
    rows = np.arange(12_000)
    x = {
        "noise": random.normal(size=len(rows)),
        "ties": random.integers(0, 3, len(rows)) / 10,
        "offset": np.where(rows % 999, 2.0**50 + random.integers(0, 500, len(rows)), 0),
        "swing": (-1.0) ** rows * rows,
    }[kind]
    x[random.random(len(x)) < 0.05] = NAN
    ranges = np.stack([np.maximum(rows + 1 - window, 0), rows + 1], 1)
    options = {"ranges": ranges, "skipna": True, "min_count": 2, "empty": NAN}
    median, p90, distinct = tps.pool(x, ["median", "p90", "nunique"], **options)
    rolling = pd.Series(x).rolling(window, min_periods=2)
    np.testing.assert_allclose(median, rolling.median(), 1e-15, 1e-15)
    np.testing.assert_allclose(p90, rolling.quantile(0.9), 1e-12, 1e-9)
    for start, end in ranges[::97]:
        series = pd.Series(x[start:end])
        assert distinct[end - 1] == (series.nunique() if series.count() > 1 else 0)


def test_groups_of_any_length_against_polars(cpu_target, random):
    ids = random.permutation(
        np.repeat(np.arange(12), [1, 7, 8, 9, 33, 64, 65, 128, 129, 256, 257, 9000])
    )
    x = np.float32(random.normal(size=len(ids)).round(2))
    column = pl.col("x")
    expected = (
        pl.DataFrame({"id": ids, "x": x})
        .group_by("id")
        .agg(
            median=column.median(),
            p10=column.quantile(0.1, "linear"),
            nunique=column.n_unique(),
            top=column.sort(descending=True).head(5),
        )
        .sort("id")
    )
    names = ["median", "p10", "nunique"]
    for name, result in zip(names, tps.pool(x, names, ids=ids), strict=True):
        np.testing.assert_allclose(result, expected[name], 1e-6, 1e-6)
    values, places = (result.numpy() for result in tps.top_k(x, 5, ids=ids))
    assert [row[used].tolist() for row, used in zip(values, places >= 0, strict=True)] == expected[
        "top"
    ].to_list()


def check_special_values(dtype, run, **grouping):
    big = ml_dtypes.finfo(dtype).max
    x = np.array([INF, INF, -INF, 1, 1, INF, -big, big, 0.0, -0.0, NAN, -NAN], dtype)
    names = ["median", "p0", "p100", "nunique"]
    *results, (_, places) = run(
        lambda x: [*tps.pool(x, names, **grouping), tps.top_k(x, 2, **grouping)], x
    )
    np.testing.assert_array_equal(
        [result[-6:].astype(float) for result in results],
        [
            [INF, -INF, INF, 0, 0, NAN],
            [INF, -INF, 1, -float(big), 0, NAN],
            [INF, 1, INF, float(big), 0, NAN],
            [1, 2, 2, 2, 1, 1],
        ],
    )
    assert places[-6:].ravel().tolist() == [0, 1, 3, 2, 5, 4, 7, 6, 8, 9, 10, 11]


def test_infinities_zeros_and_huge_gaps(run):
    check_special_values(np.float32, run, lengths=[2] * 6)


@pytest.mark.parametrize("dtype", problems.FLOATS)
@pytest.mark.parametrize("first", [[0, 1], [0, 12]], ids=["sliding", "any"])
@pytest.mark.parametrize("run", ["eager", "portable"], indirect=True)
def test_special_values_in_ranges_that_overlap(run, first, dtype, tune):
    tune(sorted_rows_per_range=-1)
    check_special_values(dtype, run, ranges=[first, *np.arange(0, 12, 2)[:, None] + [0, 2]])


@pytest.mark.parametrize("slides", [True, False])
@pytest.mark.parametrize("run", ["eager", "portable"], indirect=True)
def test_ranges_whose_total_length_is_ten_billion(run, slides, random):
    length = 100_001
    starts = np.arange(length) if slides else random.permutation(length)

    def compute(x, ranges):
        with tf.GradientTape() as tape:
            tape.watch(x)
            median, distinct = tps.pool(x, ["median", "nunique"], ranges=ranges)
        return median, distinct, tps.top_k(x, 1, ranges=ranges)[1], tape.gradient(median, x)

    rows = np.arange(2 * length)
    found = run(compute, np.float32(rows), np.stack([starts, starts + length], 1))
    is_middle = np.isin(rows, starts + length // 2)
    expected = starts + length // 2, length, starts[:, None] + length - 1, is_middle
    for result, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, right)


def test_a_bad_index_gives_nan_where_nothing_can_raise():
    @tf.function(jit_compile=True)
    @tps.portable()
    def compute(x, splits, gather):
        by_gather = tps.pool(x, "median", lengths=[2, 1], gather=gather)
        return tps.pool(x, "median", splits=splits), tps.top_k(x, 1, splits=splits)[0], by_gather

    found = compute(*map(tf.constant, ([1.0, 2, 4], [0, 2, 1, 3], [0, 3, 2])))
    expected = [1.5, NAN, NAN], [[2], [NAN], [NAN]], [NAN, 4]
    for result, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, right)


def test_an_infinite_upstream_reaches_only_the_rows_read(run):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            medians = tps.pool(x, "median", lengths=[3, 2, 0])
        return tape.gradient(medians, x, tf.constant([INF, 2.0, NAN]))

    found = run(gradient, np.float32([3, 1, 2, 5, 5, 9]))
    assert found.tolist() == [0, 0, INF, 1, 1, 0]


def test_lists_bools_and_ragged_input(run):
    def compute(x, flags):
        ragged = tf.RaggedTensor.from_row_lengths(x, [3, 0, 2])
        mixed = tps.pool(ragged, ["mean", "median", "nunique", "argmax"], empty=NAN)
        return *mixed, tps.pool(flags, "nunique", lengths=[2, 2]), *tps.top_k(ragged, 2)

    results = run(compute, np.float32([1, 7, 1, 4, 6]), [True, True, False, True])
    expected = [[3, NAN, 5], [1, NAN, 5], [2, 0, 2], [1, -1, 1], [1, 2]]
    expected += [[[7, 1], [0, 0], [6, 4]], [[1, 0], [-1, -1], [1, 0]]]
    for result, right in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, right)


def test_top_k_of_nested_ragged_input_is_ragged():
    values, places = tps.top_k(tf.ragged.constant([[[1, 5, 2], [4]], [], [[3, 9]]]), 2)
    assert values.to_list() == [[[5, 2], [4, 0]], [], [[9, 3]]]
    assert places.to_list() == [[[1, 2], [0, -1]], [], [[1, 0]]]


def loss(x, **grouping):
    results = [*tps.pool(x, ["median", "p80"], **grouping)]
    results += [] if "gather" in grouping else [tps.top_k(x, 2, **grouping)[0]]
    return sum(tf.reduce_sum(tf.sin(result)) for result in results)


def gradient_of(x, **grouping):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = loss(x, **grouping)
    return tf.convert_to_tensor(tape.gradient(total, x))


GROUPINGS = {
    "ranges": {"ranges": [[0, 6], [2, 7], [3, 3]]},
    "gather": {"ids": [1, 0, 1, 1, -1], "num_groups": 3, "gather": [6, 2, 0, 6, 99]},
}


@pytest.mark.parametrize("grouping", GROUPINGS.values(), ids=GROUPINGS)
def test_second_order_and_forward_mode(grouping, run, random):
    def derivatives(x, direction):
        with tf.GradientTape() as tape:
            tape.watch(x)
            slope = tf.reduce_sum(gradient_of(x, **grouping) * direction)
        with tf.autodiff.ForwardAccumulator(x, direction) as forward:
            total = loss(x, **grouping)
        return tf.convert_to_tensor(tape.gradient(slope, x)), forward.jvp(total)

    x, direction = random.normal(size=(2, 7, 2))
    curvature, slope = run(derivatives, x, direction)
    for found, function in ((curvature, gradient_of), (slope, loss)):
        after, before = (
            function(tf.constant(x + step * direction), **grouping) for step in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(found, (after - before) / 2e-6, 1e-6, 1e-8)


@pytest.mark.parametrize("grouping", [*GROUPINGS.values(), {"axis": 0}], ids=[*GROUPINGS, "whole"])
def test_vectorized_map_and_jacobian(grouping, random):
    def each(x):
        return *tps.pool(x, ["p30", "nunique"], **grouping), gradient_of(x, **grouping)

    xs = tf.constant(random.normal(size=(3, 7, 2)))
    mapped = tf.vectorized_map(each, xs, fallback_to_while_loop=False)
    for found, expected in zip(mapped, zip(*map(each, xs), strict=True), strict=True):
        np.testing.assert_allclose(found, expected, 1e-12)
    with tf.GradientTape() as tape:
        tape.watch(x := xs[0])
        medians = tps.pool(x, "median", **grouping)
    np.testing.assert_allclose(np.tensordot(tape.jacobian(medians, x), x, 2), medians, 1e-12)


def test_a_vectorized_map_over_gathers_of_one_table(random):
    table, gathers = tf.constant(random.normal(size=(6, 2))), random.integers(0, 6, (3, 5))

    def each(gather):
        return gradient_of(table, gather=gather, lengths=[3, 2])

    mapped = tf.vectorized_map(each, gathers, fallback_to_while_loop=False)
    np.testing.assert_allclose(mapped, [each(gather) for gather in gathers], 1e-12)


def test_the_gradient_of_a_table_is_sparse():
    table = tf.Variable(np.float32(np.arange(2000).reshape(1000, 2)))
    with tf.GradientTape() as tape:
        medians = tps.pool(table, "median", gather=[[700, 5, 9], [9, 8, 700]])
    gradient = tape.gradient(medians, table)
    assert gradient.indices.numpy().tolist() == [5, 8, 9, 700]
    assert gradient.values.numpy().tolist() == [[0, 0], [0, 0], [2, 2], [0, 0]]


def outcomes(x, ranges):
    pooled = tps.pool(x, ["p40", "nunique"], ranges=ranges, skipna=True)
    return *pooled, *tps.top_k(x, 2, ranges=ranges), gradient_of(x, ranges=ranges)


def test_unknown_ranks(random):
    traced = tf.function(outcomes, [tf.TensorSpec(None, tf.float64), tf.TensorSpec(None, tf.int32)])
    given = tf.constant(random.normal(size=(9, 2))), tf.constant([[0, 9], [3, 4], [2, 2]])
    for found, expected in zip(traced(*given), outcomes(*given), strict=True):
        np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("grouping", ["ranges", "splits"])
def test_the_portable_route_under_xla(grouping):
    def compute(x, index):
        return *tps.pool(x, ["p40", "nunique"], **{grouping: index}), *tps.top_k(
            x, 3, **{grouping: index}
        )

    x = tf.constant([-0.0, 0.0, -0.0, 2, NAN, -INF, 2, 2])
    index = tf.constant([[0, 4], [2, 8], [5, 8]] if grouping == "ranges" else [0, 4, 4, 8])
    compiled = tf.function(tps.portable()(compute), jit_compile=True)
    for found, expected in zip(compiled(x, index), compute(x, index), strict=True):
        np.testing.assert_allclose(found, expected, 1e-6)


def test_dynamic_sizes_under_xla(random):
    def of_kept(x, kept, ranges, used):
        return outcomes(tf.boolean_mask(x, kept), tf.boolean_mask(ranges, used))

    given = (
        random.normal(size=(9, 2)),
        np.arange(9) % 3 > 0,
        [[0, 6], [0, 99], [2, 5]],
        [True, False, True],
    )
    given = list(map(tf.constant, given))
    compiled = tf.function(of_kept, jit_compile=True)
    for found, expected in zip(compiled(*given), of_kept(*given), strict=True):
        np.testing.assert_allclose(found, expected, 1e-12)


def test_layers_take_the_names(tmp_path):
    tokens, lengths = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    rows = tps.layers.EmbeddingBag(4, 1, "median")(tokens, lengths=lengths)
    pooled = tps.layers.GroupPooling(["p50", "nunique"], axis=0)(rows)
    model = keras.Model([tokens, lengths], pooled)
    model.set_weights([np.float32([[1], [2], [4], [8]])])
    model.save(tmp_path / "model.keras")
    given = [tf.constant([0, 1, 3, 2, 3, 1]), tf.constant([3, 2, 1])]
    assert keras.saving.load_model(tmp_path / "model.keras")(given).numpy().tolist() == [2, 2]


def test_a_bad_index_is_named(run_to_raise):
    for function in (
        lambda x, **g: tps.pool(x, "median", **g),
        lambda x, **g: tps.top_k(x, 1, **g),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"ranges\[1\] = \[2, 9\) ends"):
            run_to_raise(lambda x, r, f=function: f(x, ranges=r), [1.0, 2, 3], [[0, 1], [2, 9]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tps.pool([1.0], "p100.1"), ValueError, "unknown reduction 'p100.1'.*p0 to p100"),
        (lambda: tps.pool([1.0], "p-5"), ValueError, "unknown reduction"),
        (lambda: tps.pool([1], "median"), TypeError, "'median' needs float data"),
        (lambda: tps.pool([1j], "nunique"), TypeError, "but x is complex128"),
        (lambda: tps.pool([1.0], ["sum", "p5"], weights=[1]), ValueError, "'p5' takes no weights"),
        (lambda: tps.pool([1.0], "nunique", empty=NAN), ValueError, "does not fit the int64"),
        (lambda: tps.top_k([True], 1), TypeError, "top_k needs float or integer data"),
        (lambda: tps.top_k([1], -1), ValueError, "k must be from 0"),
        (lambda: tps.top_k([1], 1.5), TypeError, "k must be an integer"),
        (lambda: tps.top_k([1], 1, empty=0.5), ValueError, "int32 result of 'top_k'"),
        (lambda: tps.top_k([1], 2**55), tf.errors.ResourceExhaustedError, "more than any memory"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
