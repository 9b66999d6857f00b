"""Finite differences of the first and second order, forward mode and Jacobians."""

import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps

SMOOTH = [name for name in problems.FOR_FLOATS if name not in oracle.INDEX_VALUED]
KINDS = [(name, False) for name in SMOOTH] + [(name, True) for name in problems.WEIGHTED]
STEP = 1e-6


class Smooth:
    """A problem without ties, as a function of x and any weights. Unused rows still hold NaN."""

    def __init__(self, random, grouping, names, weighted):
        sizes = {"sizes": [7], "widths": [1, 3], "heads": weighted}
        self.problem = problems.draw(random, grouping, names, np.float64, weighted, **sizes)
        x, self.keywords = self.problem.x, self.problem.keywords | {"empty": 0}
        self.point = [np.where(np.isnan(x), x, random.uniform(0.5, 2, x.shape))]
        self.point += [self.keywords.pop("weights")] if weighted else []
        self.direction = [tf.constant(random.normal(size=part.shape)) for part in self.point]
        self.point = list(map(tf.constant, self.point))

    def pool(self, x, weights=None):
        problem = self.problem
        return list(tps.pool(x, problem.names, weights=weights, axis=problem.axis, **self.keywords))

    def gradient(self, *point):
        """Of a loss whose upstream gradient itself depends on the point."""
        with tf.GradientTape() as tape:
            tape.watch(point)
            loss = sum(tf.reduce_sum(tf.sin(result)) for result in self.pool(*point))
        return list(map(tf.convert_to_tensor, tape.gradient(loss, point)))

    def slope_of(self, function):
        def at(step):
            return function(
                *(a + step * b for a, b in zip(self.point, self.direction, strict=True))
            )

        return [(a - b) / (2 * STEP) for a, b in zip(at(STEP), at(-STEP), strict=True)]

    def hessian_times_direction(self, *point):
        with tf.GradientTape() as tape:
            tape.watch(point)
            gradients = self.gradient(*point)
        return list(map(tf.convert_to_tensor, tape.gradient(gradients, point, self.direction)))

    def assert_slope(self, actual, function):
        for got, expected in zip(actual, self.slope_of(function), strict=True):
            assert not np.isnan(expected).any()
            np.testing.assert_allclose(got, expected, 1e-5, 1e-6, err_msg=str(self.problem))


@pytest.mark.parametrize(("name", "weighted"), KINDS)
def test_first_and_second_order(name, weighted, random):
    for grouping in problems.GROUPINGS * 2:
        smooth = Smooth(random, grouping, [name], weighted)
        pairs = zip(smooth.gradient(*smooth.point), smooth.direction, strict=True)
        along = sum(tf.reduce_sum(gradient * direction) for gradient, direction in pairs)
        smooth.assert_slope(
            [along], lambda *point, smooth=smooth: [tf.reduce_sum(tf.sin(smooth.pool(*point)))]
        )
        smooth.assert_slope(smooth.hessian_times_direction(*smooth.point), smooth.gradient)


@pytest.mark.parametrize("grouping", ["ranges", "ids", "whole"])
@pytest.mark.parametrize("weighted", [False, True])
def test_second_order_in_a_graph_of_unknown_shapes(grouping, weighted, random):
    smooth = Smooth(random, grouping, problems.WEIGHTED if weighted else SMOOTH, weighted)
    signature = [tf.TensorSpec(None, tf.float64)] * len(smooth.point)
    traced = tf.function(smooth.hessian_times_direction).get_concrete_function(*signature)
    smooth.assert_slope(traced(*smooth.point), smooth.gradient)


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
@pytest.mark.parametrize("weighted", [False, True])
def test_forward_mode(grouping, weighted, random):
    smooth = Smooth(random, grouping, problems.WEIGHTED if weighted else SMOOTH, weighted)
    with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
        results = smooth.pool(*smooth.point)
    smooth.assert_slope(accumulator.jvp(results), smooth.pool)


def test_forward_mode_through_a_gather_and_beside_integer_results(run):
    def pool(table):
        return tps.pool(table, ["max", "argmax"], gather=[2, 0, 1, 1], lengths=[2, 2])

    def tangent(table, pool=pool):
        with tf.autodiff.ForwardAccumulator(table, tf.constant([1.0, 10.0, 100.0])) as accumulator:
            top, _ = pool(table)
        return accumulator.jvp(top)

    assert run(tangent, [1.0, 5.0, 3.0]).tolist() == [100, 10]
    assert tangent(tf.constant([1.0, 5.0, 3.0]), tf.function(pool)).numpy().tolist() == [100, 10]


def test_forward_over_backward(random):
    smooth = Smooth(random, "lengths", ["std", "logsumexp"], False)
    with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
        gradients = smooth.gradient(*smooth.point)
    smooth.assert_slope(accumulator.jvp(gradients), smooth.gradient)


@pytest.mark.parametrize("grouping", ["lengths", "ids"])
def test_softmax_to_the_second_order(grouping, random):
    smooth = Smooth(random, grouping, ["sum"], False)
    smooth.keywords = problems.draw_grouping(random, grouping, (), 7) | {"mask": np.arange(7) != 2}
    smooth.point = [tf.constant(np.where(np.arange(7) == 2, np.nan, random.normal(size=7)))]
    smooth.direction = [tf.constant(random.normal(size=7))]
    smooth.pool = lambda x: [tps.softmax(x, **smooth.keywords)]
    with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
        results = smooth.pool(*smooth.point)
    smooth.assert_slope(accumulator.jvp(results), smooth.pool)
    smooth.assert_slope(smooth.hessian_times_direction(*smooth.point), smooth.gradient)


def test_the_gradient_of_a_gather_lists_each_used_row_once():
    table = tf.Variable(tf.ones([1000, 2]))
    with tf.GradientTape() as tape:
        bags = tps.pool(table, "sum", gather=[900, 3, 900, -1, 7], lengths=[1, 2])
    gradient = tape.gradient(bags, table)
    assert isinstance(gradient, tf.IndexedSlices)
    assert gradient.indices.numpy().tolist() == [3, 900]
    assert gradient.values.numpy().tolist() == [[1, 1], [2, 2]]
    assert gradient.dense_shape.numpy().tolist() == [1000, 2]


def test_the_gradient_of_a_table_with_many_rows(random):
    table, gather = tf.zeros([5_000_000]), random.integers(0, 5_000_000, 3000).repeat(2)
    with tf.GradientTape() as tape:
        tape.watch(table)
        total = tps.pool(table, "sum", gather=random.permutation(gather))
    gradient = tape.gradient(total, table)
    rows, counts = np.unique(gather, return_counts=True)
    np.testing.assert_array_equal(gradient.indices, rows)
    np.testing.assert_array_equal(gradient.values, counts)


def test_the_gradient_of_a_gather_in_a_branch(run):
    table = tf.Variable([1.0, 1.0])

    def gradient(taken):
        with tf.GradientTape() as tape:
            total = tf.cond(taken, lambda: tps.pool(table, "sum", gather=[0, 0]), lambda: 0.0)
        return tf.convert_to_tensor(tape.gradient(total, table))

    assert run(gradient, True).tolist() == [2, 0]
