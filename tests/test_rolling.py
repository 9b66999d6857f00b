"""rolling on every route, against its definition. test_rolling_frames.py has pandas and polars."""

import itertools
import re

import numpy as np
import pytest
import tensorflow as tf
from conftest import ops_of

import tf_partial_sum as tps

CLOSED = ["right", "left", "both", "neither"]
# Each takes the values of a column's window in the order of time, their weights and their rows.
DEFINITIONS = {
    "sum": lambda values, weights, rows: values @ weights,
    "mean": lambda values, weights, rows: np.average(values, weights=weights),
    "min": lambda values, weights, rows: values.min(),
    "max": lambda values, weights, rows: values.max(),
    "argmax": lambda values, weights, rows: rows[values.argmax()],
    "first": lambda values, weights, rows: values[0],
    "last": lambda values, weights, rows: values[-1],
    "median": lambda values, weights, rows: np.median(values),
    "nunique": lambda values, weights, rows: len(np.unique(values)),
    "count": lambda values, weights, rows: len(values),
}


def windows_of(rows, window, times=None, keys=None, at=None, at_keys=None, **options):
    """For each result of one example, its rows in the order of time, and their ages."""
    keys, mask = np.zeros(rows) if keys is None else keys, options.get("mask", np.ones(rows, bool))
    if times is None:
        times = np.array([np.sum(mask[:row] & (keys[:row] == keys[row])) for row in range(rows)])
    if at is None:
        at, at_keys = np.where(mask, times, 0), np.where(mask, keys, np.nan)
    closed, window = options.get("closed", "right"), np.inf if window is None else window
    for now, key in zip(at, np.zeros(len(at)) if at_keys is None else at_keys, strict=True):
        ages = now - np.where(mask, times, 0)
        holds = mask & (keys == key) & (ages >= 0 if closed in ("right", "both") else ages > 0)
        holds &= ages <= window if closed in ("left", "both") else ages < window
        held = np.flatnonzero(holds)
        held = held[np.argsort(-ages[held], kind="stable")][-options.get("max_rows", rows) :]
        yield held, ages[held]


def defined(x, window, name, **options):
    """For `[batch, rows, columns]` data, whose operands are `[batch, count]`."""
    results = []
    for example, table in enumerate(x):
        own = {key: each[example] if np.ndim(each) else each for key, each in options.items()}
        for rows, ages in windows_of(len(table), window, **own):
            for column in table[rows].T:
                kept = ~np.isnan(column) if options.get("skipna") else np.ones(len(rows), bool)
                weights = 0.5 ** (ages[kept] / options.get("halflife", np.inf))
                ddof = options.get("ddof", 0) if name == "std" else 0
                if kept.sum() < max(options.get("min_count", 1), ddof + 1) and name != "count":
                    results.append({"argmax": -1, "nunique": 0}.get(name, options.get("empty", 0)))
                elif name == "std":
                    results.append(column[kept].std(ddof=ddof))
                else:
                    results.append(DEFINITIONS[name](column[kept], weights, rows[kept]))
    return np.reshape(results, (len(x), np.shape(options.get("at", x))[1], x.shape[2]))


def draw(random, turn, sizes=(0, 1, 7, 7, 7, 40, 40, 40, 40, 40)):
    """The turns go through the operands, and the rest is left to chance."""
    shape = random.integers(1, 4), random.choice(sizes)
    x = random.normal(size=(*shape, random.integers(1, 3)))
    x[random.random(x.shape) < 0.05] = np.nan
    dtype, operands = random.choice([np.int32, np.int64, np.float64]), {}
    if turn % 4 != 3:
        operands["times"] = random.integers(-10, 10, shape).astype(dtype)
    if turn % 2:
        operands["keys"] = random.integers(-1, 2, shape) * 2**40
    if turn % 4 == 1 or turn % 8 == 2:
        operands["at"] = random.integers(-12, 12, (shape[0], random.choice([0, 9, 9]))).astype(
            dtype
        )
        if "keys" in operands:
            operands["at_keys"] = random.integers(-1, 3, operands["at"].shape) * 2**40
    if random.random() < 0.5:
        operands["mask"] = random.random(shape) < 0.8
        x[~operands["mask"]] = np.nan
        if "times" in operands and dtype == np.float64:
            operands["times"][~operands["mask"]] = np.nan
    choices = {"max_rows": 3, "skipna": True, "min_count": 2, "ddof": 1, "empty": np.nan}
    options = {name: value for name, value in choices.items() if random.random() < 0.4}
    options["closed"] = CLOSED[random.integers(4)]
    names = random.choice([*DEFINITIONS, "std"], 2, replace=False).tolist()
    if turn % 3 == 0:
        names, options["halflife"] = ["sum", "mean", "count"], 2.5
    return x, [None, 0, 2.5, 4, 6][random.integers(5)], names, operands, options


def assert_as_defined(results, x, window, names, **keywords):
    for name, result in zip(names, results, strict=True):
        expected = defined(x, window, name, **keywords)
        np.testing.assert_allclose(result, expected, 1e-11, 1e-12, err_msg=name, strict=False)
        assert result.shape == expected.shape


def test_against_the_definition(run, random, tune):
    tune(elements_per_worker=16)
    for turn in range({"eager": 80, "portable": 16}.get(run.route, 8)):
        x, window, names, operands, options = draw(random, turn)

        def compute(x, operands, window=window, names=names, options=options):
            return tps.rolling(x, window, names, **operands, **options)

        assert_as_defined(run(compute, x, operands), x, window, names, **operands, **options)


@pytest.mark.parametrize("way", ["sizes", "ranks", "portable under XLA"])
def test_unknown_shapes_and_stock_ops_under_xla(way, random):
    for turn in {"sizes": (1, 6), "ranks": (3, 5), "portable under XLA": (9,)}[way]:
        x, window, names, operands, options = draw(random, turn, [7])

        def compute(x, operands, window, names=names[:2], options=options):
            return tps.rolling(x, window, names, **operands, **options)

        arguments = x, operands, np.float64(np.inf if window is None else window)
        specs = tf.nest.map_structure(
            lambda each: tf.TensorSpec(None if way == "ranks" else [None] * each.ndim, each.dtype),
            arguments,
        )
        is_compiled = way not in ("sizes", "ranks")
        compute = tps.portable()(compute) if is_compiled else compute
        traced = tf.function(compute, None if is_compiled else specs, False, is_compiled)
        results = [result.numpy() for result in traced(*arguments)]
        assert_as_defined(results, x, window, names[:2], **operands, **options)


def test_a_dynamic_number_of_rows_under_xla():
    @tf.function(jit_compile=True)
    def compute(x, times):
        x, times = tf.boolean_mask(x, times >= 0), tf.boolean_mask(times, times >= 0)
        return tps.rolling(x, 3, "sum", times=times), tps.rolling(x, 2, "sum")

    results = compute(tf.constant([1.0, 2, 4, 8]), tf.constant([5, -1, 3, 9]))
    assert [result.numpy().tolist() for result in results] == [[5, 4, 8], [1, 5, 12]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_last_rows_are_pool_over_their_ranges(dtype, cpu_target, random, tune):
    """Long enough for every way to cut the rows into blocks."""
    tune(elements_per_worker=1000)
    names = ["sum", "mean", "min", "max", "var", "std"]
    sizes = [(0, 3), (5, 1), (300, 7), (3000, 257), (9000, 1537), (20000, 6000), (2000, 10**12)]
    for turn, (rows, window) in enumerate(sizes):
        x = (random.normal(size=(2, rows, 1 + turn % 3 // 2)) + 1000).astype(dtype)
        x[0, rows // 2 : rows // 2 + 1], x[1, rows // 9 : rows // 9 + 1] = np.nan, 1e15
        closed, options = CLOSED[turn % 4], {"min_count": 1 + turn % 3, "ddof": turn % 2}
        ranges = tps.window_ranges(np.arange(rows), window, closed=closed)
        expected = tps.pool(x.astype(float), names, ranges=ranges, axis=1, empty=np.nan, **options)
        results = tps.rolling(x, window, names, closed=closed, axis=1, empty=np.nan, **options)
        for name, result, wanted in zip(names, results, expected, strict=True):
            assert result.dtype == dtype
            np.testing.assert_allclose(result, wanted, 200 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize(
    ("shape", "axis"), [((9,), 0), ((2, 9), 1), ((9, 2, 2), 0), ((3, 9, 1, 2), -3), ((9, 0), 0)]
)
def test_the_last_rows_along_any_axis(shape, axis, random, run):
    def compute(x, upstream):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            ours = tps.rolling(x, 3, "var", axis=axis, ddof=1)
            ranges = [[max(end - 3, 0), end] for end in range(1, 10)]
            by_ranges = tps.pool(x, "var", ranges=ranges, axis=axis, ddof=1)
        return [tf.stack([y, tape.gradient(y, x, upstream)]) for y in (ours, by_ranges)]

    np.testing.assert_allclose(*run(compute, *random.normal(size=(2, *shape))), 1e-9, 1e-12)


def test_only_the_last_rows_of_a_cpu_take_the_shortcut(tmp_path):
    def our_ops(**keywords):
        ops = ops_of(lambda x: tps.rolling(x, 3, **keywords), tf.TensorSpec([None]))
        return {op for op in ops if op.startswith("PartialSum")}

    is_on_a_gpu = bool(tf.config.get_visible_devices("GPU"))
    assert our_ops() == {"PartialSum>Pool" if is_on_a_gpu else "PartialSum>PoolLastRows"}
    assert our_ops(skipna=True) == {"PartialSum>Pool"}
    module = tf.Module()
    module.serve = tf.function(lambda x: tps.rolling(x, 2), [tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path)
    assert b"PoolLastRows" not in (tmp_path / "saved_model.pb").read_bytes()
    assert tf.saved_model.load(tmp_path).serve([1.0, 3.0]).numpy().tolist() == [1, 2]


GRADIENTS = {
    "rows": ("std", {"closed": "left", "ddof": 1, "min_count": 3}),
    "keys": ("max", {"keys": [[0, 1] * 4], "times": [[3, 1, 4, 1, 5, 9, 2, 6]]}),
    "median": ("median", {"keys": [[0, 1] * 4]}),
    "at": ("std", {"times": [[3, 1, 4, 1, 5, 9, 2, 6]], "at": [[4, 0, 6, 5]]}),
    "halflife": ("sum", {"mask": [[True] * 7 + [False]], "halflife": 2, "empty": np.nan}),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_derivatives_against_differences(case, run, random):
    name, keywords = GRADIENTS[case]
    keywords = {key: np.array(each) if np.ndim(each) else each for key, each in keywords.items()}
    x, direction = random.normal(size=(2, 1, 8, 1))
    # Over ranges, XLA has second derivatives only for what is linear.
    has_second = run.route != "xla"

    def loss_of(x):
        return np.nansum(defined(x, 4, name, **keywords) ** 2)

    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as tape:
                tape.watch(x)
                result = tps.rolling(x, 4, name, axis=1, **keywords)
                loss = tf.reduce_sum(tf.where(tf.math.is_nan(result), 0 * x[0, 0], result) ** 2)
            gradient = tape.gradient(loss, x)
            slope = tf.reduce_sum(gradient * direction)
        return gradient, tf.reduce_sum(
            outer.gradient(slope, x) * direction
        ) if has_second else slope

    gradient, curvature = run(derivatives, x)
    steps = 1e-6 * np.eye(8).reshape(8, *x.shape)
    expected = [(loss_of(x + step) - loss_of(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), expected, 1e-6, 1e-7)
    if has_second:
        bend = loss_of(x + 1e-4 * direction) - 2 * loss_of(x) + loss_of(x - 1e-4 * direction)
        np.testing.assert_allclose(curvature, bend / 1e-8, 1e-4)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_vectorized_map(keyed, random):
    x, keys = random.normal(size=(3, 9)), random.integers(0, 2, (3, 9)) * keyed

    def compute(pair):
        return tps.rolling(pair[0], 3, "std", keys=pair[1] if keyed else None)

    result = tf.vectorized_map(compute, (x, keys), fallback_to_while_loop=False)
    np.testing.assert_allclose(result, defined(x[..., None], 3, "std", keys=keys)[..., 0], 1e-12)


def test_axes_and_shared_operands(run, random):
    x, times = random.normal(size=(2, 3, 6, 2)), random.integers(0, 9, 6)
    keys, mask = random.integers(0, 2, (2, 6)), random.random((1, 3, 6)) < 0.7
    result = run(lambda x: tps.rolling(x, 4, times=times, keys=keys, mask=mask, axis=-2), x)
    operands = {"times": times, "keys": keys[:, None], "mask": mask}
    flat = {key: np.broadcast_to(each, (2, 3, 6)).reshape(6, 6) for key, each in operands.items()}
    np.testing.assert_allclose(
        result.reshape(6, 6, 2), defined(x.reshape(6, 6, 2), 4, "mean", **flat)
    )
    result = run(lambda x: tps.rolling(x, 4, "argmax", times=times, axis=2), x)
    expected = defined(x.reshape(6, 6, 2), 4, "argmax", times=flat["times"])
    np.testing.assert_array_equal(result.reshape(6, 6, 2), expected)


@pytest.mark.parametrize(
    ("times", "at", "window", "sums"),
    [
        ([2**62 + 2, 2**62, 2**62 + 1], None, 2, [5, 2, 6]),
        ([2**63 - 1, -(2**63), -(2**63) + 1], None, 2**63 - 1, [1, 2, 6]),
        (np.uint64([2**64 - 1, 0, 1]), [3], 5, [6]),
        ([0.0, -0.0, -1.0], None, 0.5, [3, 3, 4]),
        ([np.inf, -np.inf, 1.0], [np.inf, 0.0], None, [7, 2]),
        ([1, 2, 3], [2.5], 1, [2]),
    ],
)
def test_times_are_neither_rounded_nor_wrapped(times, at, window, sums, run):
    assert run(lambda: tps.rolling([1, 2, 4], window, "sum", times=times, at=at)).tolist() == sums


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_halflife_loses_nothing_at_epoch_times(dtype, random):
    """Each key has a stray time at the epoch itself, and a long gap."""
    epoch, step = (1_700_000_000 * 10**9, 1) if dtype == np.int64 else (1.7e9, 2**-20)
    times = epoch + step * (random.integers(0, 60, (1, 50)) + 10**12 * (np.arange(50) % 2))
    times[0, :2] = 0
    x, keys = random.normal(size=(1, 50, 1)), np.arange(50)[None] // 2 % 3
    options = {"times": times, "keys": keys, "halflife": 7 * step}
    assert_as_defined(
        tps.rolling(x, None, ["sum", "mean"], **options), x, None, ["sum", "mean"], **options
    )


def test_a_halflife_starts_again_at_each_key():
    keys = np.arange(10**5) // 2
    times = keys * 10**4 + np.arange(10**5) % 2
    result = tps.rolling(np.ones(10**5), None, "sum", times=times, keys=keys, halflife=1)
    np.testing.assert_allclose(result[1::2], 1.5, 1e-15)


def test_any_byte_of_a_mask_but_0_is_true():
    mask = np.uint8([255, 0, 2]).view(bool)
    assert tps.rolling([1, 2, 4], 2, "sum", mask=mask).numpy().tolist() == [1, 0, 5]


def test_a_mean_of_old_rows_outlives_their_weights():
    result = tps.rolling([3.0, np.nan], None, times=[0, 10**9], halflife=1, skipna=True)
    assert result.numpy().tolist() == [3, 3]


@pytest.mark.parametrize("options", [{}, {"keys": np.zeros(60, int)}, {"halflife": 3}])
def test_a_bad_value_reaches_only_its_windows(options, random):
    x, names = random.normal(size=60), ["mean", "sum" if "halflife" in options else "std"]
    clean = np.stack(tps.rolling(x, 5, names, **options))
    for bad in (np.nan, np.inf, 1e300):
        spoiled = np.stack(tps.rolling(np.where(np.arange(60) == 20, bad, x), 5, names, **options))
        assert np.flatnonzero((spoiled != clean).any(0)).tolist() == [20, 21, 22, 23, 24]


def test_dtypes(run):
    def compute(x):
        names = ["sum", "mean", "std", "count", "last"]
        return tps.rolling(x, 2, names, keys=[0, 0, 0], closed="left", empty=np.nan)

    for x, total in ((np.int8([1, 0, 1]), "int8"), (np.array([True, False, True]), "int64")):
        results = run(compute, x)
        assert [each.dtype for each in results] == [total, "float64", "float64", "int64", x.dtype]
        np.testing.assert_array_equal(results[1:3], [[np.nan, 1, 0.5], [np.nan, 0, 0.5]])
    halved = run(lambda x: tps.rolling(x, 2, "sum", halflife=1), np.float16([1, 1]))
    assert (halved.dtype, halved.tolist()) == (np.float16, [1, 1.5])


def test_string_tensors_as_keys():
    traced = tf.function(
        lambda keys, asked: tps.rolling(
            [1, 2, 4], None, "sum", times=[0, 0, 0], keys=keys, at=[0, 0, 0], at_keys=asked
        )
    )
    keys, asked = ["é", "b", "é"], ["b", "c", "é"]
    for pair in itertools.product([keys, tf.constant(keys)], [asked, tf.constant(asked)]):
        assert traced(*pair).numpy().tolist() == [2, 0, 5]
    with pytest.raises(TypeError, match="XLA has no strings"):
        tf.function(traced.python_function, jit_compile=True)(tf.constant(keys), asked)


INVALID = tf.errors.InvalidArgumentError


@pytest.mark.parametrize(
    ("error", "message", "keywords"),
    [
        (ValueError, "window = -1 is not 0 or more", {"window": -1}),
        (ValueError, "window must be a scalar", {"window": [1, 2]}),
        (ValueError, "closed must be one of", {"closed": "open"}),
        (ValueError, "max_rows must be 1 or more", {"max_rows": 0}),
        (ValueError, "halflife = 0 is not more than 0", {"halflife": 0}),
        (
            ValueError,
            "halflife goes with sum and mean, not with 'max'",
            {"halflife": 1, "reduce": "max"},
        ),
        (ValueError, "rolling does not take", {"reduce": "attention"}),
        (TypeError, "as frame['user'], not its name", {"keys": "user"}),
        (ValueError, "at needs times", {"at": [1]}),
        (ValueError, "at needs at_keys", {"times": [1, 2], "keys": [1, 2], "at": [1]}),
        (ValueError, "at_keys needs both", {"keys": [1, 2], "at_keys": [1]}),
        (ValueError, "times must have one entry per row, shape [2], not [3]", {"times": [1, 2, 3]}),
        (ValueError, "If times is a column, squeeze", {"times": [[1], [2]]}),
        (ValueError, "times[1] is missing", {"times": [1, None]}),
        (TypeError, "keys must be integers, not float64", {"keys": np.array([0.5, 1])}),
        (TypeError, "keys must be integers, not float32", {"keys": tf.constant([0.0, 1])}),
        (TypeError, "times is int64, and may not fit", {"times": [2**60, 0], "at": [0.5]}),
        (INVALID, "times[1] is NaN", {"times": [1, np.nan]}),
        (INVALID, "at[0] is NaN", {"times": [1, 2], "at": [np.nan]}),
    ],
)
@pytest.mark.parametrize("is_portable", [False, True])
def test_errors(error, message, keywords, is_portable):
    rolling = tps.portable()(tps.rolling) if is_portable else tps.rolling
    with pytest.raises(error, match=re.escape(message)):
        rolling([1.0, 2.0], **{"window": 1} | keywords)


def test_faults_that_only_a_run_reveals():
    def compute(x, window, times):
        return tps.rolling(x, window, "last", times=times)

    specs = [tf.TensorSpec([None]), tf.TensorSpec([]), tf.TensorSpec([None])]
    for function in (compute, tps.portable()(compute)):
        traced = tf.function(function, specs, autograph=False)
        with pytest.raises(INVALID, match="times must have one entry per row"):
            traced([1.0, 2.0], 1.0, [1.0])
        with pytest.raises(INVALID, match="is not 0 or more"):
            traced([1.0], -1.0, [1.0])
    compiled = tf.function(tps.portable()(compute), autograph=False, jit_compile=True)
    assert np.isnan(compiled(tf.ones([2]), 1.0, tf.constant([1.0, np.nan]))).all()
