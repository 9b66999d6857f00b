"""tf.vectorized_map and Jacobians, with the loop fallback forbidden."""

import numpy as np
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps


def assert_vectorizes(function, elements):
    vectorized = tf.vectorized_map(function, elements, fallback_to_while_loop=False)
    count = len(tf.nest.flatten(elements)[0])
    looped = [
        function(tf.nest.map_structure(lambda a, at=at: a[at], elements)) for at in range(count)
    ]
    expected = tf.nest.map_structure(lambda *parts: tf.stack(parts), *looped)
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, 1e-6), vectorized, expected)


def test_shared_ids():
    rows = tf.constant([[1, 2, 4], [8, 16, 32]])
    sums = tf.vectorized_map(lambda x: tps.pool(x, "sum", ids=[0, 0, 1]), rows, False)
    assert sums.numpy().tolist() == [[3, 4], [24, 32]]


@pytest.mark.parametrize("grouping", ["ranges", "splits", "lengths", "ids", "whole"])
@pytest.mark.parametrize("gathers", [False, True])
def test_any_operand_may_vary(grouping, gathers, random):
    operands = problems.draw_grouping(random, grouping, (3,), 8)
    count = operands.pop("num_groups", None)
    operands |= {"x": random.normal(size=(3, 8, 2)), "mask": random.random((3, 8)) < 0.8}
    operands |= {"weights": random.random((3, 8))}
    operands |= {"gather": random.integers(0, 8, (3, 8))} if gathers else {}
    operands = {name: tf.constant(value) for name, value in operands.items()}

    def pool_and_differentiate(varying):
        given = {name: value[0] for name, value in operands.items()} | varying
        with tf.GradientTape() as tape:
            tape.watch([given["x"], given["weights"]])
            results = tps.pool(reduce=["mean", "attention"], num_groups=count, axis=-2, **given)
        gradients = tape.gradient(results, [given["x"], given["weights"]])
        return results, list(map(tf.convert_to_tensor, gradients))

    for names in (["x"], [name for name in operands if name != "x"]):
        assert_vectorizes(pool_and_differentiate, {name: operands[name] for name in names})


def test_a_bad_gather_index_does_not_reach_the_next_table():
    with pytest.raises(tf.errors.InvalidArgumentError, match="gather"):
        tf.vectorized_map(
            lambda both: tps.pool(both[0], gather=both[1]),
            (tf.ones([2, 3]), tf.constant([[3], [0]])),
            False,
        )


def test_softmax_and_windows(random):
    assert_vectorizes(lambda x: tps.softmax(x, lengths=[1, 3]), tf.constant(random.random((3, 5))))
    times = tf.constant([[1, 2, 4, 3, 0], [1, 1, 0, 9, 2]])
    assert_vectorizes(lambda t: tps.window_ranges(t, 2), tf.sort(times))
    lengths = tf.constant([[3, 1], [2, 2]])
    assert_vectorizes(lambda both: tps.window_ranges(both[0], 2, lengths=both[1]), (times, lengths))


@pytest.mark.parametrize("gather", [None, [3, 3, 0, 1]])
def test_jacobian_and_hessian(gather, random):
    def jacobians(x, vectorized=True):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                result = tps.pool(x, "logsumexp", ranges=[[0, 3], [1, 4]], gather=gather)
            gradient = tf.convert_to_tensor(inner.gradient(result, x))
        return [tape.jacobian(of, x, experimental_use_pfor=vectorized) for of in (result, gradient)]

    x = tf.constant(random.normal(size=(4, 2)))
    traced = tf.function(jacobians, autograph=False).get_concrete_function(x)
    for looped, *vectorized in zip(jacobians(x, False), jacobians(x), traced(x), strict=True):
        assert np.any(looped)
        np.testing.assert_allclose(vectorized, [looped] * 2, atol=1e-14)
    # `jacobian` cannot be told not to fall back to a loop, but the loop shows in the graph.
    graph = traced.graph.as_graph_def()
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    assert [node.name for body in bodies for node in body if "While" in node.op] == []
