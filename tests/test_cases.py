"""Small inputs that other libraries get wrong, on every route."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from numpy import inf, nan

import tf_partial_sum as tps


def case(x, name, right, gradient=None, upstream=None, dtype=np.float32, **keywords):
    return np.array(x, dtype), name, keywords, right, gradient, upstream


CASES = {
    "empty range": case([5, 6, 7], "sum", [11, 0, 7], ranges=[[0, 2], [2, 2], [2, 3]]),
    "padding ranges": case([5, 6], "max", [0, 0, 0], [0, 0], ranges=[[-1, -1], [0, 0], [9, 9]]),
    "cancellation": case([1e9, 1, 2], "sum", [3], ranges=[[1, 3]]),
    "nan leaks": case([nan, 1, 2], "sum", [3], [0, 1, 1], ranges=[[1, 3]]),
    "uncovered rows": case([2, 4, 6, 8], "mean", [3, 6], [0.5, 0.5, 1, 0], ranges=[[0, 2], [2, 3]]),
    "overlap in backward": case([1, 9, 2], "max", [9, 9], [0, 2, 0], ranges=[[0, 2], [1, 3]]),
    "degenerate splits": case([1, 2, 4], "sum", [], [0, 0, 0], splits=[0]),
    "empty max": case([-3, -1, -5], "max", [-1, 0, -5], ids=[0, 0, 2], num_groups=3),
    "empty mean": case([-3, -1, -5], "mean", [-2, 0, -5], ids=[0, 0, 2], num_groups=3),
    "trailing empty bag": case([1, 2, 4], "sum", [5, 2, 0], gather=[0, 2, 1], lengths=[2, 1, 0]),
    "gaps in ids": case([1, 2, 4], "sum", [3, 0, 0, 4], ids=[0, 0, 3], num_groups=4),
    "negative id": case([1, 10, 100], "sum", [1, 100], [1, 0, 1], ids=[0, -1, 1], num_groups=2),
    "bfloat16 accumulator": case([3] * 1000, "mean", 3, dtype=ml_dtypes.bfloat16),
    "float16 accumulator": case([1] * 5000, "sum", 5000, dtype=np.float16),
    "float16 accumulator in backward": case(
        [1], "sum", [1] * 5000, [5000], dtype=np.float16, ranges=[[0, 1]] * 5000
    ),
    "integer overflow": case([200, 100], "mean", 150, dtype=np.uint8),
    "int64 overflow": case([2**63 - 1, 2**63 - 3], "mean", 2**63 - 2, dtype=np.int64),
    "integers truncate": case([-3, -4], "mean", -3, dtype=np.int32),
    "int64 past 2^53": case([2**60, 1], "sum", 2**60 + 1, dtype=np.int64),
    "variance": case([10001, 10002, 10003], "var", 2 / 3, [-2 / 3, 0, 2 / 3]),
    "std at zero": case([3, 3], "std", 0, [0, 0]),
    "max of nan": case([4, nan, 9, nan], "max", nan, [0, 0.5, 0, 0.5]),
    "argmax of nan": case([4, nan, 9, nan], "argmax", 1),
    "max of -inf": case([-inf, -inf], "max", -inf, [0.5, 0.5]),
    "large logsumexp": case([1000, 1000], "logsumexp", 1000 + np.log(2), [0.5, 0.5]),
    "logsumexp of -inf": case([-inf, -inf], "logsumexp", -inf, [0, 0]),
    "prod with a zero": case([2, 0, 5], "prod", 0, [0, 10, 0]),
    "ties": case([7, 7, 1], "max", 7, [-0.5, -0.5, 0], upstream=-1),
    "batched ids": case(
        [[1, 2, 4], [8, 16, 32]], "sum", [[3, 4], [8, 48]], ids=[[0, 0, 1], [0, 1, 1]], num_groups=2
    ),
    "lengths": case([1, 2, 4], "sum", [3, 4], lengths=[2, 1]),
    "mask": case([-4, -2, 0], "max", -2, [0, 1, 0], mask=[True, True, False]),
    "all masked": case([-4, -2, 0], "mean", 0, [0, 0, 0], mask=[False] * 3),
    "masked float16": case(
        [1000] * 101, "mean", 1000, dtype=np.float16, mask=[True] * 100 + [False]
    ),
}


@pytest.mark.parametrize("label", CASES)
def test_case(label, run):
    x, name, keywords, right, gradient, upstream = CASES[label]

    def compute(x):
        if gradient is None:
            return [tps.pool(x, name, **keywords)]
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.pool(x, name, **keywords) * (upstream or 1)
        return [result * (upstream or 1), tape.gradient(result, x)]

    for actual, expected in zip(run(compute, x), [right, gradient], strict=False):
        assert actual.shape == np.shape(expected)
        if x.dtype.kind in "iu":
            assert actual.tolist() == expected
        else:
            np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=2e-7)


def test_hessian_of_a_product_with_a_zero(run):
    def hessian(x):
        rows = []
        for row in range(3):
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    product = tps.pool(x, "prod")
                partial = inner.gradient(product, x)[row]
            rows.append(outer.gradient(partial, x))
        return tf.stack(rows)

    assert run(hessian, [2.0, 0.0, 5.0]).tolist() == [[0, 5, 0], [5, 0, 2], [0, 2, 0]]


def test_sparse_upstream(run):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            picked = tf.gather(tps.pool(x, "sum", ids=[0, 0, 1], num_groups=2), [1, 1])
        return tf.convert_to_tensor(tape.gradient(picked, x))

    assert run(gradient, [1.0, 2.0, 4.0]).tolist() == [0, 0, 2]


def test_the_three_row_example(run):
    data = [[1, 1, 1], [10, 10, 10], [100, 100, 100]]
    assert run(tps.dynamic_partial_sum, data, [[0, 2], [2, 3]]).tolist() == [[11] * 3, [100] * 3]


def test_a_constant_num_groups_keeps_its_dependencies_and_can_be_fed():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        holds = tf.compat.v1.placeholder(tf.bool, [])
        with tf.control_dependencies([tf.Assert(holds, ["no groups today"])]):
            count = tf.identity(tf.constant(2, tf.int64))
        sums = tps.pool([1.0, 2.0, 4.0], "sum", ids=[0, 1, 0], num_groups=count)
        assert session.run(sums, {count: 3}).tolist() == [5, 2, 0]
        with pytest.raises(tf.errors.InvalidArgumentError, match="no groups today"):
            session.run(sums, {holds: False})


def test_a_graph_works_out_num_groups_on_the_host():
    @tf.function(input_signature=[tf.TensorSpec([None]), tf.TensorSpec([None], tf.int64)])
    def sums(x, ids):
        with tf.device("GPU:0"):
            return tps.pool(x, "sum", ids=ids, num_groups=tf.shape(x)[0])

    [pool] = [op for op in sums.get_concrete_function().graph.get_operations() if "Pool" in op.type]
    assert (pool.device, pool.inputs[2].device) == ("/device:GPU:0", "/device:CPU:0")
