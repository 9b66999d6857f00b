"""A program: every function gives the same results after each of TensorFlow's NumPy behaviors.

They cannot be turned off again, so test_numpy_behavior.py runs this in a process of its own.
"""

import contextlib
import itertools

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps

X = np.array([[3, 1], [4, 1], [5, 9], [2, 6], [5, 3]])
WEIGHTS = np.array([0.1, 2, 3, 1, 1])
IDS = np.array([2, 0, 0, -1, 2])
GROUPINGS = [
    {"ranges": np.array([[0, 4], [1, 1], [2, 5]])},
    {"lengths": np.int32([2, 0, 3]), "mask": IDS >= 0},
    {"splits": np.array([0, 2, 5]), "gather": np.int32([4, 0, 0, 1, 2])},
    {"ids": IDS},
]
FOR_INTEGERS = ["sum", "mean", "prod", "min", "max", "argmin", "argmax", "first", "last", "count"]
FOR_FLOATS = [*FOR_INTEGERS, "sqrt_n", "var", "std", "logsumexp"]


def with_derivatives(function, *arrays, order=1):
    sources = [tf.convert_to_tensor(array) for array in arrays]
    with tf.GradientTape() as outer:
        outer.watch(sources if order > 1 else [])
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tf.nest.flatten(function(*sources))
            squares = [tf.square(result) for result in results if result.dtype.is_floating]
        first = [tf.convert_to_tensor(each) for each in tape.gradient(squares, sources)]
    return results, first, outer.gradient(first, sources) if order > 1 else []


def pooling():
    for dtype, grouping in zip([np.float64, np.float32, np.float16], GROUPINGS, strict=False):
        yield lambda dtype=dtype, grouping=grouping: with_derivatives(
            lambda x: tps.pool(x, FOR_FLOATS, **grouping), (X / 7).astype(dtype)
        )
    dtypes = [np.int8, np.int32, np.int64, np.uint64]
    for dtype, grouping in zip(dtypes, GROUPINGS, strict=True):
        x = (X * (np.iinfo(dtype).max // 9 // 2)).astype(dtype)
        yield lambda x=x, grouping=grouping: tps.pool(x, FOR_INTEGERS, **grouping, empty=7)
    weighted = ["sum", "mean", "sqrt_n", "attention"]
    yield lambda: with_derivatives(
        lambda x, w: tps.pool(x, weighted, weights=w, **GROUPINGS[0]), X / 7, WEIGHTS, order=2
    )
    yield lambda: with_derivatives(
        lambda x: tps.pool(x, ["prod", "max", "std", "logsumexp"], ids=IDS), X / 7, order=2
    )
    yield lambda: with_derivatives(lambda x: tps.softmax(x, ids=IDS), np.float32(X))
    yield lambda: tps.pool(X > 3, ["any", "all"], axis=0)
    yield lambda: tps.pool(X * 1j, "mean", ids=IDS, num_groups=4, empty=2j)
    yield lambda: tps.pool(X, "max", ids=np.uint64(IDS + 1), empty=2**40)
    yield lambda: tps.pool(tf.constant([1.5, 2]), ids=tf.constant([0, 1]), weights=tf.ones([2]))
    yield lambda: tps.pool(tf.RaggedTensor.from_row_lengths(X, [2, 0, 3]), ["argmax", "sum"])


def to_rows():
    for x, grouping in zip([X[:3] / 7, X[:3] << 40, np.uint64(X[:2])], GROUPINGS, strict=False):
        grouping = {name: index for name, index in grouping.items() if name != "gather"}
        yield lambda x=x, grouping=grouping: tps.broadcast(x, **grouping)
    yield lambda: with_derivatives(lambda x: tps.log_softmax(x, ids=abs(IDS)), np.float32(X))
    yield lambda: with_derivatives(lambda q, x: tps.dot(q, x, ids=IDS), X[:3] / 7, X / 7, order=2)
    yield lambda: with_derivatives(
        lambda x, w: tps.pool(x, "std", weights=w, mask=[IDS >= 0]),
        np.float32([X, X * X]),
        np.float32([X]),
    )


def the_others():
    yield lambda: tps.unsorted_segment_mean(X << 40, IDS, 4)
    yield lambda: tps.unsorted_segment_mean(np.uint64(X), IDS, 4)
    yield lambda: tps.unsorted_segment_max(X, np.stack([IDS, IDS], 1), 4)
    yield lambda: tps.segment_prod(X * 1j, IDS)
    for times, window in itertools.product([np.int64, np.uint64, np.float64], [2**40, 2.5]):
        yield lambda times=times, window=window: tps.window_ranges(
            times([0, 1, 2**40, 2**41]), window, lengths=[3, 1]
        )
    yield lambda: tps.rolling(np.float32(X), 2, ["std", "argmax"], closed="left")
    for times in (np.uint64(IDS + 1), IDS / 2):
        events = {"times": times, "keys": IDS % 2, "at": times[:2], "at_keys": IDS[:2]}
        yield lambda events=events: tps.rolling(X, 2**40, "sum", max_rows=2, halflife=2, **events)
    for values, axis in zip([np.float16, np.int8, np.uint64], [0, 1, None], strict=True):
        matrix = tps.CSR(values([1, 2, 40]), np.int32([0, 3, 3]), np.int32([0, 2, 3]), (2, 4))
        yield lambda matrix=matrix, axis=axis: tps.sparse_reduce(matrix, "mean", axis)
    yield lambda: tps.sparse_reduce(
        tf.SparseTensor([[0, 1]], [2.0], np.array([2, 2**40])), "mean", 1
    )
    yield lambda: tps.layers.GroupPooling(["mean", "count"])(np.float32(X), ids=IDS)


def in_graphs():
    def compute(x, ids, ranges):
        matrix = tps.CSR(x[:, 0], ids + 1, np.array([0, 2, 5]), (2, 4))
        return (
            tps.pool(x, "std", ids=ids, num_groups=3),
            tps.pool(x, "max", ranges=ranges),
            tps.sparse_reduce(matrix, axis=1),
        )

    arrays = np.float32(X), IDS, GROUPINGS[0]["ranges"]
    specs = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in arrays]
    yield lambda: tf.function(compute, specs, autograph=False)(*arrays)
    lengths = np.array([2, 3])
    mean = tf.function(lambda x: tps.pool(x, lengths=lengths), autograph=False, jit_compile=True)
    yield lambda: mean(X)
    of_any_rank = [tf.TensorSpec(None, tf.int64)] * 2
    total = tf.function(lambda x, ids: tps.pool(x, "sum", ids=ids), of_any_rank, autograph=False)
    yield lambda: total(X, IDS)


def outcomes():
    for route in (contextlib.nullcontext, tps.portable):
        for case in itertools.chain(pooling(), to_rows(), the_others(), in_graphs()):
            with route():
                results = tf.nest.flatten(case())
            yield [np.asarray(result) for result in results]


if __name__ == "__main__":
    expected = list(outcomes())
    for mode in ("legacy", "all", "safe"):
        tf.experimental.numpy.experimental_enable_numpy_behavior(dtype_conversion_mode=mode)
        for at, (results, wanted) in enumerate(zip(outcomes(), expected, strict=True)):
            for result, one in zip(results, wanted, strict=True):
                if one.dtype.kind == "f":  # a tape may add gradients in another order
                    rounding = 16 * np.finfo(one.dtype).eps
                    result = np.where(np.isclose(result, one, rounding, rounding), one, result)
                np.testing.assert_array_equal(result, one, f"{mode}, case {at}", strict=True)
        print(mode)
