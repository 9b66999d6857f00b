"""scan: by the CPU's shortcut, as a GPU composes it, and on the portable route."""

import dataclasses
import itertools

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
from tf_partial_sum._routes.native import shortcuts

GROUPINGS = ["splits", "lengths", "ids", "sorted_ids", "whole"]
ORDERS = [{"reverse": a, "exclusive": b} for a, b in itertools.product([False, True], repeat=2)]
COMMON = ["sum", "mean", "prod", "min", "max", "count"]
NAN = np.nan


def draw(random, grouping, names, dtype, **sizes):
    sizes = {"sizes": (0, 1, 6, 13, 13), "widths": (1, 1, 2, 4, 5)} | sizes
    while "gather" in (problem := problems.draw(random, grouping, names, dtype, **sizes)).keywords:
        pass
    return problem


def expected_scan(problem, name, upstream, options, reverse, exclusive):
    """The result, the gradient, and the scale of each."""
    x, axis = problem.x, problem.axis
    is_float, empty = x.dtype in problems.FLOATS, options.empty
    data = x.reshape(*x.shape[: axis + 1], int(np.prod(x.shape[axis + 1 :])))
    data, upstream = data.astype(np.float64 if is_float else x.dtype), upstream.reshape(data.shape)
    empty = oracle.EMPTY.get(name, 0) if empty is None else empty
    result = np.full(data.shape, empty, np.int64 if name in oracle.INDEX_VALUED else data.dtype)
    scale, gradient, of_gradient = np.zeros((3, *data.shape))
    with np.errstate(all="ignore"):
        for front, _, rows in oracle.each_group(x.shape, axis, **problem.keywords):
            for at, row in enumerate(rows):
                if not (taken := rows[at + exclusive :] if reverse else rows[: at + 1 - exclusive]):
                    continue
                own = name, data[front][taken], np.ones((len(taken), 1))
                if not is_float:
                    result[front][row] = oracle.reduce_rows(*own, taken)
                    continue
                result[front][row] = options.forward(oracle.reduce_rows, empty)(*own, taken)
                if name not in oracle.INDEX_VALUED:
                    scale[front][row] = options.forward(oracle.scale_of_result, 0)(*own, taken)
                    pulls = (gradient, oracle.pull_back), (of_gradient, oracle.scale_of_pull_back)
                    for total, formula in pulls:
                        total[front][taken] += options.backward(formula)(
                            *own, upstream[front][row]
                        )[0]
    return [each.reshape(x.shape) for each in (result, scale, gradient, of_gradient)]


def check(problem, random, run, wrap=lambda function, *arguments: function):
    is_float, order = problem.x.dtype in problems.FLOATS, ORDERS[random.integers(4)]
    options = Options(is_float and random.random() < 0.4, empty=[None, None, 1][random.integers(3)])
    problem = with_gaps(random, problem) if options.skipna else problem
    x, names, axis, keywords, _ = dataclasses.astuple(problem)
    upstream = random.normal(size=x.shape).astype(x.dtype if is_float else np.float32)
    smooth = [is_float and name not in oracle.INDEX_VALUED for name in names]
    keywords.pop("num_groups", None)

    def compute(x, keywords):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x] * is_float)
            given = {"axis": axis, "empty": options.empty, "skipna": options.skipna}
            results = tps.scan(x, names, **keywords, **order, **given)
        chosen = list(itertools.compress(results, smooth))
        return results, [
            tape.gradient(chosen, x, [tf.constant(upstream)] * len(chosen))
        ] if chosen else []

    results, gradients = run(wrap(compute, x, keywords), x, keywords)
    label, parts = f"{order}, {options}: {problem}", []
    for name, result in zip(names, results, strict=True):
        expected, scale, *part = expected_scan(problem, name, upstream, options, **order)
        assert result.dtype == (np.int64 if name in oracle.INDEX_VALUED else x.dtype), label
        problems.assert_close(result, expected, x.dtype, f"{name}, {label}", scale)
        parts.append(part)
    for gradient in gradients:
        expected, scale = np.sum(parts, 0)
        problems.assert_close(gradient, expected, x.dtype, f"gradient, {label}", scale)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_every_reduction(grouping, way, random, run_eagerly):
    for name in COMMON * 3 if way == "shortcut" else problems.FOR_FLOATS:
        dtype = problems.FLOATS[random.choice(4, p=[0.4, 0.4, 0.1, 0.1])]
        check(draw(random, grouping, [name], dtype), random, run_eagerly)
    for name in COMMON if way == "shortcut" else random.choice(problems.FOR_INTEGERS, 4).tolist():
        dtype = problems.INTEGERS[random.integers(8)]
        check(draw(random, grouping, [name], dtype), random, run_eagerly)


@pytest.mark.parametrize("grouping", ["lengths", "ids"])
def test_lists_on_every_route(grouping, random, run):
    names = ["prod", "max", "mean", "argmin" if grouping == "ids" else "std"]
    check(draw(random, grouping, names, np.float32, sizes=[9]), random, run)


@pytest.mark.parametrize("route", ["native", "portable"])
def test_composed_under_xla(route, random, run_eagerly, monkeypatch):
    def wrap(function, *arguments):
        return tf.function(
            tps.portable()(function) if route == "portable" else function, jit_compile=True
        )

    monkeypatch.setattr(shortcuts, "are_usable", lambda: False)
    check(draw(random, "splits", ["prod", "sum"], np.float32, sizes=[6]), random, run_eagerly, wrap)


@pytest.mark.parametrize(("knows_rank", "grouping"), [(False, "splits"), (True, "ids")])
def test_unknown_shapes(knows_rank, grouping, way, random, run_eagerly):
    def wrap(function, *arguments):
        def spec(array):
            return tf.TensorSpec([None] * array.ndim if knows_rank else None, array.dtype)

        return tf.function(function, input_signature=tf.nest.map_structure(spec, arguments))

    names = ["prod", "min"] if knows_rank else ["mean", "argmax"]
    check(draw(random, grouping, names, np.float64, sizes=[13]), random, run_eagerly, wrap)


def test_as_pandas_gives_it(way, random):
    frame, ids = pd.DataFrame(random.uniform(0.5, 1.5, (500, 3))), random.integers(0, 20, 500)
    groups = frame.groupby(ids)
    for name in ("sum", "prod", "min", "max"):
        expected = getattr(groups, f"cum{name}")()
        np.testing.assert_allclose(tps.scan(frame, name, ids=ids), expected, 1e-12)
    places = tps.scan(ids, "count", ids=ids, exclusive=True, reverse=True)
    np.testing.assert_array_equal(places, groups.cumcount(ascending=False))
    gaps = frame.mask(random.random(frame.shape) < 0.5)
    groups, options = gaps.groupby(ids), {"ids": ids, "skipna": True, "empty": NAN}
    np.testing.assert_array_equal(tps.scan(gaps, "last", **options), groups.ffill())
    np.testing.assert_array_equal(tps.scan(gaps, "first", reverse=True, **options), groups.bfill())
    for name, expected in [
        ("median", groups.expanding().median()),
        ("p90", groups.expanding().quantile(0.9)),
    ]:
        expected = expected.droplevel(0).sort_index()
        np.testing.assert_allclose(tps.scan(gaps, name, **options), expected, 1e-12)


def test_ragged_input_and_bools(run):
    def compute(values):
        x = tf.RaggedTensor.from_row_lengths(values, [2, 0, 3])
        results = tps.scan(x, ["argmax", "sum"], exclusive=True, empty=-5)
        results += tps.scan(x > 2, ["any", "all", "sum", "mean"], mask=x != 9)
        return [result.flat_values for result in results], results[0].row_lengths()

    results, lengths = run(compute, [1.0, 3, 4, 9, 2])
    assert lengths.tolist() == [2, 0, 3]
    assert [each.dtype.name for each in results[2:]] == ["bool", "bool", "int64", "float32"]
    assert [each.tolist() for each in results] == [
        [-5, 0, -5, 0, 1],
        [-5, 1, -5, 4, 13],
        [0, 1, 1, 0, 1],
        [0, 0, 1, 1, 0],
        [0, 1, 1, 0, 1],
        [0, 0.5, 1, 0, 0.5],
    ]


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "logsumexp"])
def test_second_derivatives_and_forward_mode(name, way, random):
    cases = list(zip(ORDERS, GROUPINGS[1:], strict=True))
    for order, grouping in cases if way == "shortcut" and name in COMMON else cases[1:3]:
        smooth = Smooth(random, grouping, [name], False)
        problem = draw(random, grouping, [name], np.float64, sizes=[7], widths=[1, 3])
        problem.keywords.pop("num_groups", None)
        x = random.uniform(0.5, 2, problem.x.shape)
        x *= random.random(x.shape) > 0.2 if name == "prod" else 1
        smooth.point = [tf.constant(np.where(np.isnan(problem.x), NAN, x))]
        smooth.direction = [tf.constant(random.normal(size=x.shape))]
        given = problem.keywords | order | {"axis": problem.axis, "empty": 0}
        smooth.pool = lambda x, given=given: [tps.scan(x, name, **given)]
        smooth.assert_slope(smooth.hessian_times_direction(*smooth.point), smooth.gradient)
        with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
            results = smooth.pool(*smooth.point)
        smooth.assert_slope(accumulator.jvp(results), smooth.pool)


def test_the_hessian_of_a_product_with_a_zero(run):
    def hessian(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                total = tf.reduce_sum(tps.scan(x, "prod"))
            gradient = inner.gradient(total, x)
        return outer.jacobian(gradient, x)

    assert run(hessian, [2.0, 0.0, 5.0]).tolist() == [[0, 6, 0], [6, 0, 2], [0, 2, 0]]


def test_the_gradient_of_a_long_product(way):
    """Over its ranges, that would take 10¹⁰ steps."""
    x = tf.ones([150_000])
    with tf.GradientTape() as tape:
        tape.watch(x)
        products = tps.scan(x, "prod")
    np.testing.assert_array_equal(tape.gradient(products, x), np.arange(150_000, 0, -1))


def test_a_part_of_a_float32_product_may_overflow(way):
    x = tf.constant([0.0] + [2.0] * 255)
    with tf.GradientTape() as tape:
        tape.watch(x)
        products = tps.scan(x, "prod")
    assert not products.numpy().any()
    assert not tape.gradient(products, x)[1:].numpy().any()


def test_order_statistics_from_the_end(run):
    def compute(x):
        options = {"ids": [0, 1, 0, 0, 0, 1], "reverse": True, "exclusive": True}
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tps.scan(x, ["median", "nunique"], mask=[1, 1, 1, 0, 1, 1], **options)
        return *results, tape.gradient(results[0], x)

    results = [each.tolist() for each in run(compute, [1, 2, 3, NAN, 5, 7])]
    assert results == [[4, 7, 5, 0, 0, 0], [2, 1, 1, 0, 0, 0], [0, 0, 0.5, 0, 1.5, 1]]


def test_a_nan_or_a_huge_value_stays_in_its_group(way):
    x, ids = tf.constant([1e30, 1, NAN, 2, np.inf, 3]), [0, 1, 0, 1, 0, 1]
    for name, values, slopes in [
        ("sum", [1, 3, 6], [3, 2, 1]),
        ("prod", [1, 2, 6], [9, 4, 2]),
        ("max", [1, 2, 3], [1, 1, 1]),
    ]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.scan(x, name, ids=ids)
        gradient = tape.gradient(result, x, tf.constant([NAN, 1] * 3))
        assert (result[1::2].numpy().tolist(), gradient[1::2].numpy().tolist()) == (values, slopes)
        assert np.isnan(result[2::2]).all()


def test_a_long_float32_sum_is_accurate(way):
    sums = tps.scan(tf.concat([[1.0], tf.fill([2**16], 5.9e-8)], 0))
    np.testing.assert_allclose(sums, 1 + 5.9e-8 * np.arange(2**16 + 1), 1e-5)


def test_wide_rows_on_every_target(cpu_target, random):
    x = random.normal(size=(12, 1100)).astype(np.float32)
    expected = np.concatenate([np.cumsum(x[:5], 0, "d"), np.cumsum(x[5:], 0, "d")])
    np.testing.assert_allclose(tps.scan(x, lengths=[5, 7]), expected, 1e-5, 1e-5)


def test_a_vectorized_map(way, random):
    def scan_and_differentiate(operands):
        x, ids = operands
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tps.scan(x, ["prod", "max", "std"], ids=ids, reverse=True)
        return results, tape.gradient(results, x)

    operands = random.normal(size=(3, 4, 2)), random.integers(-1, 2, (3, 4))
    assert_vectorizes(scan_and_differentiate, tuple(map(tf.constant, operands)))


def test_an_export_has_no_op_that_a_gpu_lacks(tmp_path):
    module = tf.Module()
    module.scan = tf.function(lambda x: tps.scan(x, lengths=[2, 1]), [tf.TensorSpec([3])])
    tf.saved_model.save(module, tmp_path)
    assert b"PartialSum>Scan" not in (tmp_path / "saved_model.pb").read_bytes()
    assert tf.saved_model.load(tmp_path).scan([1.0, 2, 4]).numpy().tolist() == [1, 3, 4]


def test_export_warns_of_a_shortcut_that_was_traced_earlier(tmp_path, monkeypatch):
    module = tf.Module()
    with monkeypatch.context() as patch:
        patch.setattr(shortcuts, "are_usable", lambda: True)  # as where no GPU is visible
        both = tf.function(lambda x: tps.scan(x) + tps.rolling(x, 2))
        module.both = both.get_concrete_function(tf.TensorSpec([3]))
    with pytest.warns(UserWarning, match="PoolLastRows, PartialSum>Scan, which a GPU lacks"):
        tps.export(module, tmp_path)


def test_rows_with_no_groups_at_all(way):
    for grouping in ({"lengths": []}, {"splits": [1]}, {"ids": [-1, -1]}):
        assert tps.scan([2.0, 3.0], "prod", **grouping).numpy().tolist() == [1, 1]


def test_ids_of_any_size(way):
    ids = [[2**63 - 1, 7, -(2**63), 2**63 - 1, 7], [2**40, -1, 0, 0, 2**40 + 1]]
    sums = tps.scan([[1, 2, 4, 8, 16]] * 2, ids=ids)
    assert sums.numpy().tolist() == [[1, 2, 0, 9, 18], [1, 0, 4, 12, 16]]


def test_mistakes(way):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"lengths\[1\] = 2 starts at row 2"):
        tps.scan([1.0, 2, 3], lengths=[2, 2])
    with pytest.raises(ValueError, match="'attention' needs weights, which scan does not take"):
        tps.scan([1.0], "attention")
    with pytest.raises(ValueError, match="ids has 1 entries for the 2 rows"):
        tps.scan([1.0, 2], ids=[0])
    with pytest.raises(TypeError, match="'std' needs float data"):
        tps.scan([1, 2], "std")
    with pytest.raises(TypeError, match="reverse must be True or False"):
        tps.scan([1, 2], reverse=-1)


@pytest.mark.parametrize(("name", "empty"), [("sum", None), ("prod", 0)])
def test_a_bad_bound_gives_nan_where_nothing_can_raise(name, empty):
    @tf.function(jit_compile=True)
    @tps.portable()
    def scan(lengths):
        return tps.scan(tf.fill([2, 2], 2.0), name, lengths=lengths, empty=empty)

    np.testing.assert_array_equal(scan(tf.constant([[1, 2], [2, 0]])), [[NAN, NAN], [2, 4]])
