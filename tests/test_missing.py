"""skipna, min_count, ddof, a NaN as `empty` of a list, and sums of bools."""

import dataclasses

import keras
import numpy as np
import oracle
import pandas as pd
import problems
import pytest
import tensorflow as tf
from gaps import Options, with_gaps
from test_derivatives import Smooth
from test_vectorize import assert_vectorizes

import tf_partial_sum as tps

NAN = np.nan


def check(problem, options, run, wrap=lambda function, *arguments: function):
    x, names, axis, keywords, upstreams = dataclasses.astuple(problem)
    arrays = {name: value for name, value in keywords.items() if name != "num_groups"}
    smooth = [at for at, name in enumerate(names) if name not in oracle.INDEX_VALUED]
    fixed = dataclasses.asdict(options) | {"axis": axis, "num_groups": keywords.get("num_groups")}

    def compute(x, arrays):
        sources = [x, *([arrays["weights"]] if "weights" in arrays else [])]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tps.pool(x, names, **arrays, **fixed)
        if not smooth:
            return results, []
        chosen = [results[at] for at in smooth], [tf.constant(upstreams[at]) for at in smooth]
        return results, list(
            map(tf.convert_to_tensor, tape.gradient(chosen[0], sources, chosen[1]))
        )

    results, gradients = run(wrap(compute, x, arrays), x, arrays)
    for name, result in zip(names, results, strict=True):
        is_index, empty = name in oracle.INDEX_VALUED, options.empty
        assert result.dtype == (np.int64 if is_index else x.dtype), problem
        if empty is None or (is_index and np.isnan(empty)):
            empty = oracle.EMPTY.get(name, 0)
        expected, scale = (
            oracle.pool(x, name, axis, empty=fill, each=options.forward(formula, fill), **keywords)
            for formula, fill in ((oracle.reduce_rows, empty), (oracle.scale_of_result, 0))
        )
        problems.assert_close(result, expected, x.dtype, f"{name}, {options}: {problem}", scale)
    parts, scales = (
        [
            oracle.gradients(x, names[at], axis, upstreams[at], each=each, **keywords)
            for at in smooth
        ]
        for each in map(options.backward, (oracle.pull_back, oracle.scale_of_pull_back))
    )
    for which, gradient in enumerate(gradients):
        expected, scale = (sum(part[which] for part in each) for each in (parts, scales))
        label = f"gradient {which}, {options}: {problem}"
        problems.assert_close(gradient, expected, x.dtype, label, scale)
    if gradients and options.skipna:
        assert not gradients[0][np.isnan(x.astype(np.float64))].any(), problem


def draw(random, grouping, names, dtype=None, weighted=False, **sizes):
    dtype = dtype or problems.FLOATS[random.choice(4, p=[0.45, 0.35, 0.1, 0.1])]
    sizes = {"sizes": (0, 1, 9, 40, 40), "widths": (1, 2, 3, 4, 5)} | sizes
    problem = problems.draw(random, grouping, names, dtype, weighted, heads=True, **sizes)
    options = Options(
        random.random() < 0.8,
        int(random.choice([1, 1, 2, 4])),
        0 if weighted else int(random.choice([0, 1, 3])),
        [None, None, -3, NAN][random.integers(4)],
    )
    return with_gaps(random, problem) if options.skipna else problem, options


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_every_reduction(grouping, random, run_eagerly):
    for name in problems.FOR_FLOATS * 2:
        check(*draw(random, grouping, [name]), run_eagerly)
    for name in problems.WEIGHTED * 2:
        beside = [str(random.choice(problems.BESIDE_WEIGHTS))] * (random.random() < 0.3)
        check(*draw(random, grouping, [name, *beside], weighted=True), run_eagerly)


def draw_list(random, grouping, weighted):
    names = random.choice(problems.WEIGHTED if weighted else problems.FOR_FLOATS, 3).tolist()
    return draw(random, grouping, names, random.choice(problems.FLOATS[:2]), weighted)


@pytest.mark.parametrize("weighted", [False, True])
def test_lists_on_every_route(weighted, random, run):
    for grouping in random.choice(problems.GROUPINGS, 2, replace=False):
        check(*draw_list(random, grouping, weighted), run)


@pytest.mark.parametrize("knows_rank", [False, True])
def test_unknown_shapes(knows_rank, random, run_eagerly):
    def wrap(function, *arguments):
        def spec(array):
            return tf.TensorSpec([None] * array.ndim if knows_rank else None, array.dtype)

        return tf.function(function, input_signature=tf.nest.map_structure(spec, arguments))

    for at, grouping in enumerate(problems.GROUPINGS):
        check(*draw_list(random, grouping, at % 4 == 0), run_eagerly, wrap)


@pytest.mark.parametrize("dtype", problems.FLOATS[:2])
def test_the_kernels_of_every_target(dtype, cpu_target, random):
    x = np.where(random.random((3000, 19)) < 0.3, NAN, 100 + random.normal(size=(3000, 19)))
    x[1000:1400], ends = NAN, np.arange(1, 3001)
    windows = np.stack([np.maximum(ends - 300, 0), ends], 1)[::7]
    names = ["count", "sum", "mean", "min", "max", "std"]
    for width in (1, 3, 19):
        frame = pd.DataFrame(x[:, :width].astype(dtype).astype(np.float64))
        rolling = frame.rolling(300, min_periods=2)
        expected = [
            frame.rolling(300, 0).count(),
            *(getattr(rolling, name)() for name in names[1:]),
        ]
        for order in (np.arange(len(windows)), random.permutation(len(windows))):
            options = {"skipna": True, "min_count": 2, "ddof": 1, "empty": NAN}
            results = tps.pool(frame.astype(dtype), names, ranges=windows[order], **options)
            for name, result, wanted in zip(names, results, expected, strict=True):
                np.testing.assert_allclose(result, wanted.values[::7][order], 2e-5, err_msg=name)


@pytest.mark.usefixtures("on_the_cpu")
def test_a_count_of_float32_stays_exact():
    rows = 2**24 + 3
    gather = tf.pad(tf.zeros([rows], tf.int32), [[0, 1]], constant_values=1)
    assert tps.pool([1.0, NAN], "count", gather=gather, skipna=True).numpy() == rows


@pytest.mark.parametrize("names", [["sum"], ["mean", "sqrt_n"], ["std", "max"], ["prod", "last"]])
def test_second_derivatives_and_forward_mode(names, random):
    for at, grouping in enumerate(["ranges", "ids", "lengths", "whole"]):
        smooth = Smooth(random, grouping, names, False)
        [x] = smooth.point
        smooth.point = [tf.where(random.random(x.shape) < 0.3, np.float64(NAN), x)]
        smooth.keywords |= {"skipna": True, "min_count": 1 + at % 2, "ddof": at // 2}
        smooth.assert_slope(smooth.hessian_times_direction(*smooth.point), smooth.gradient)
        with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
            results = smooth.pool(*smooth.point)
        smooth.assert_slope(accumulator.jvp(results), smooth.pool)


@pytest.mark.parametrize("name", ["mean", "std"])
def test_derivatives_through_a_gather_on_every_route(name, run):
    def derivatives(table):
        with tf.autodiff.ForwardAccumulator(table, tf.constant([1.0, 10, 100])) as accumulator:
            with tf.GradientTape() as tape:
                tape.watch(table)
                result = tps.pool(table, name, gather=[2, 0, 1], skipna=True, ddof=1)
                loss = result**2
            gradient = tf.convert_to_tensor(tape.gradient(loss, table))
        return list(map(tf.convert_to_tensor, accumulator.jvp([result, gradient])))

    tangent, curvature = run(derivatives, [1, NAN, 3])
    expected = {"mean": (50.5, [50.5, 0, 50.5]), "std": (99 / 2**0.5, [-99, 0, 99])}[name]
    np.testing.assert_allclose([tangent, *curvature], [expected[0], *expected[1]], 1e-5)


@pytest.mark.parametrize("gather", [None, [4, 4, 0, 1, 2]])
def test_a_vectorized_map(gather, random):
    def pool_and_differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            options = {"ids": [0, 1, 0, 0, 1], "gather": gather, "skipna": True, "min_count": 2}
            results = [tps.pool(x, names, ddof=1, **options) for names in ("mean", ["var", "last"])]
        return results, tf.convert_to_tensor(tape.gradient(results, x))

    x = np.where(random.random((3, 5, 2)) < 0.3, NAN, random.normal(size=(3, 5, 2)))
    assert_vectorizes(pool_and_differentiate, tf.constant(x))


@pytest.mark.parametrize("min_count", [1, 3])
def test_groups_and_windows_as_pandas_gives_them(min_count, random):
    frame = pd.DataFrame(np.where(random.random((300, 4)) < 0.4, NAN, random.normal(size=(300, 4))))
    ids = random.permutation(300) % 60
    options = {"skipna": True, "min_count": min_count, "ddof": 1, "empty": NAN}
    names = ["sum", "prod", "min", "max", "first", "last"]
    for name, result in zip(names, tps.pool(frame, names, ids=ids, **options), strict=True):
        expected = getattr(frame.groupby(ids), name)(min_count=min_count)
        np.testing.assert_allclose(result, expected, 1e-12, 1e-12, err_msg=name)
    names, ranges = ["count", "sum", "mean", "var", "std", "max"], tps.window_ranges(range(300), 5)
    for name, result in zip(names, tps.pool(frame, names, ranges=ranges, **options), strict=True):
        expected = getattr(frame.rolling(5, min_periods=min_count * (name != "count")), name)()
        np.testing.assert_allclose(result, expected, 1e-7, 1e-7, err_msg=name)


def test_an_infinity_is_not_missing(run):
    x, names = [NAN, -np.inf, NAN, -np.inf, np.inf, 1, NAN], ["max", "argmax", "mean", "count"]

    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tps.pool(x, names, lengths=[4, 3], skipna=True)
        return results, tape.gradient(results[0], x)

    results, gradient = run(compute, x)
    np.testing.assert_array_equal(results, [[-np.inf, np.inf], [1, 4], [-np.inf, np.inf], [2, 2]])
    assert gradient.tolist() == [0, 0.5, 0, 0.5, 1, 0, 0]


def test_ragged_input(run):
    def compute(values):
        x = tf.RaggedTensor.from_row_lengths(values, [2, 4, 1, 0])
        return tps.pool(x, ["argmin", "std", "count"], skipna=True, ddof=1, min_count=2, empty=NAN)

    places, spreads, counts = run(compute, [NAN, 5, NAN, 7, 1, 4, NAN])
    assert (places.tolist(), counts.tolist()) == ([-1, 2, -1, -1], [1, 3, 0, 0])
    np.testing.assert_allclose(spreads, [NAN, 3, NAN, NAN], 1e-6)


def test_data_that_is_not_float(run):
    def compute(integers, pairs, bools):
        options = {"lengths": [1, 3], "skipna": True, "min_count": 2}
        return (
            tps.pool(integers, ["sum", "min"], empty=-7, **options),
            tps.pool(pairs, ["mean", "last"], empty=1j, **options),
            tps.pool(bools, ["all", "any", "sum", "mean"], empty=NAN, **options),
        )

    pairs = np.array([1, 2 + 2j, 4, complex(0, NAN)])
    integers, pairs, bools = run(compute, np.int8([1, 2, 3, 4]), pairs, [True, False, True, True])
    np.testing.assert_array_equal(integers, [[-7, 9], [-7, 2]])
    np.testing.assert_array_equal(pairs, [[1j, 3 + 1j], [1j, 4]])
    np.testing.assert_allclose(np.float64(bools), [[1, 0], [0, 1], [0, 2], [NAN, 2 / 3]], 1e-6)


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_the_sum_and_mean_of_bools(grouping, random, run_eagerly):
    for _ in range(6):
        x, _, axis, keywords, _ = dataclasses.astuple(
            problems.draw(random, grouping, [], np.uint8, widths=(1, 3))
        )
        total, mean = tps.pool(x % 2 > 0, ["sum", "mean"], axis=axis, **keywords)
        assert (total.dtype, mean.dtype) == (tf.int64, tf.float32)
        np.testing.assert_array_equal(total, oracle.pool(x % 2.0, "sum", axis, **keywords))
        np.testing.assert_allclose(mean, oracle.pool(x % 2.0, "mean", axis, **keywords), 1e-6)


def test_logits_keep_their_precision():
    logits = np.array([1.7e9, 1.7e9 + 9, 1.7e9 + 5])
    result = tps.pool([0.0, NAN, 1.0], "attention", weights=logits, skipna=True)
    np.testing.assert_allclose(result, 1 / (1 + np.exp(-5)), 1e-6)


@pytest.mark.parametrize("name", ["mean", "prod"])
def test_a_table_is_neither_copied_nor_given_a_dense_gradient(name):
    @tf.function(input_signature=[tf.TensorSpec([2**40, 2]), tf.TensorSpec([6], tf.int64)])
    def gradient(table, gather):
        with tf.GradientTape() as tape:
            tape.watch(table)
            result = tps.pool(table, name, gather=gather, lengths=[2, 4], skipna=True)
        return tape.gradient(result, table)

    traced = gradient.get_concrete_function()
    assert isinstance(traced.structured_outputs, tf.IndexedSlices)
    tensors = [tensor for op in traced.graph.get_operations() for tensor in op.outputs]
    assert [tensor.op.type for tensor in tensors if tensor.shape[:1] == [2**40]] == ["Placeholder"]


@pytest.mark.parametrize("name", ["mean", "prod"])
def test_a_bad_index_is_named_and_not_skipped(name):
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"gather\[1\] = 5 is not one of the 2"
    ):
        tps.pool([1.0, NAN], name, gather=[0, 5, 9], ids=[0, 0, -1], skipna=True)


@pytest.mark.parametrize("name", ["mean", "prod"])
def test_a_bad_index_is_not_skipped_in_a_portable_graph(name):
    @tf.function(jit_compile=True)
    @tps.portable()
    def compiled(gather):
        return tps.pool([1.0, NAN], name, gather=gather, lengths=[2, 1], skipna=True)

    np.testing.assert_array_equal(compiled(tf.constant([0, 5, 0])), [NAN, 1])


def test_too_few_rows_do_not_hide_a_bad_index_in_a_portable_graph():
    @tf.function(jit_compile=True)
    @tps.portable()
    def compiled(splits, gather):
        x = [[1.0], [2.0], [4.0]]
        by_splits = tps.pool(x, ["mean", "median"], splits=splits, min_count=2)
        return *by_splits, tps.pool(x, "var", gather=gather, lengths=[2, 1, 1], ddof=1)

    results = compiled(tf.constant([0, 2, 1, 3]), tf.constant([0, 1, 7, 2]))
    np.testing.assert_array_equal(np.squeeze(results), [[1.5, NAN, NAN]] * 2 + [[0.5, NAN, 0]])


def test_a_mask_whose_wrong_shape_only_a_run_reveals():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.bool)])
    def pool(mask):
        return tps.pool([1.0, NAN, 2.0], "prod", mask=mask, skipna=True)

    with pytest.raises(tf.errors.InvalidArgumentError, match="mask must have one entry per row"):
        pool([True])


@pytest.mark.parametrize(
    ("error", "message", "keywords"),
    [
        (TypeError, "skipna must be one number", {"skipna": "yes"}),
        (TypeError, "skipna must be True or False", {"skipna": 2}),
        (TypeError, "min_count must be an integer", {"min_count": 1.5}),
        (ValueError, "min_count must be from 0", {"min_count": -1}),
        (ValueError, "ddof must be from 0", {"ddof": -1}),
        (ValueError, "with weights, var and std need ddof=0", {"ddof": 1, "weights": [1, 1]}),
    ],
)
def test_bad_options(error, message, keywords):
    with pytest.raises(error, match=message):
        tps.pool([1.0, 2.0], "std", **keywords)


def test_the_layer_keeps_its_options_in_a_file(tmp_path):
    inputs = keras.Input((None, 1))
    options = {"skipna": True, "min_count": 3, "ddof": 1, "empty": NAN}
    model = keras.Model(inputs, tps.layers.GroupPooling(["var", "count"], **options)(inputs))
    model.save(tmp_path / "model.keras")
    x = np.array([[1, NAN, 4, 7], [NAN, 1, 2, NAN], [NAN] * 4])[..., None]
    result = keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0)
    np.testing.assert_allclose(result, [[9, 3], [NAN, 2], [NAN, 0]], 1e-6)
