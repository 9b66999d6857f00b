"""Every route against the oracle. test_kernels.py goes deeper into the CPU's algorithms."""

import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps

SMALL = {"sizes": (9, 40), "widths": (1, 3)}


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
class TestAgainstOracle:
    def test_floats(self, grouping, random, run):
        dtype = problems.FLOATS[problems.GROUPINGS.index(grouping) % 4]
        names = [name for name in problems.FOR_FLOATS if name != "prod"]
        problems.check(problems.draw(random, grouping, names, dtype, **SMALL), run)
        problems.check(problems.draw(random, grouping, ["prod"], np.float32, **SMALL), run)

    def test_weights(self, grouping, random, run):
        problem = problems.draw(random, grouping, problems.WEIGHTED, np.float32, True, **SMALL)
        problems.check(problem, run)

    def test_weights_for_heads(self, grouping, random, run):
        dtype = problems.FLOATS[problems.GROUPINGS.index(grouping) % 4]
        names = [*problems.WEIGHTED, *problems.BESIDE_WEIGHTS]
        problems.check(
            problems.draw(random, grouping, names, dtype, True, **SMALL, heads=True), run
        )

    def test_integers(self, grouping, random, run):
        dtype = problems.INTEGERS[problems.GROUPINGS.index(grouping)]
        problems.check(problems.draw(random, grouping, problems.FOR_INTEGERS, dtype, **SMALL), run)


@pytest.mark.parametrize("grouping", ["splits", "lengths", "ids", "whole"])
def test_softmax(grouping, random, run):
    x, mask = random.normal(size=(2, 30, 3)) * 200, random.random((2, 30)) < 0.8
    x[~mask], x[0, :, 0] = np.nan, -np.inf
    keywords = problems.draw_grouping(random, grouping, (2,), 30) | {"mask": mask}
    ones = np.ones(oracle.pool(x, "sum", 1, **keywords).shape)
    expected, _ = oracle.gradients(x, "logsumexp", 1, ones, **keywords)
    actual = run(lambda x: tps.softmax(x, **keywords), x)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize("grouping", ["ranges", "ids"])
def test_any_and_all(grouping, random, run):
    x, keywords = random.random((12, 5)) < 0.5, problems.draw_grouping(random, grouping, (), 12)
    names = problems.FOR_BOOLS
    for name, result in zip(names, run(lambda x: tps.pool(x, names, **keywords), x), strict=True):
        expected = oracle.pool(x, name, 0, **keywords)
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex(dtype, run):
    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total, mean = tps.pool(x, ["sum", "mean"], lengths=[2, 0, 1], empty=3 - 1j)
        return total, mean, tape.gradient(mean, x, tf.constant([2j, 5, 1], dtype))

    total, mean, gradient = run(compute, np.array([1 + 2j, 3 - 6j, 1j, 9], dtype))
    assert total.tolist() == [4 - 4j, 3 - 1j, 1j]
    assert mean.tolist() == [2 - 2j, 3 - 1j, 1j]
    assert gradient.tolist() == [1j, 1j, 1, 0]


@pytest.mark.parametrize("grouping", ["ranges", "lengths", "ids"])
def test_non_finite_values_stay_in_their_groups(grouping, random, run):
    x = random.normal(size=(300, 2))
    x.flat[random.choice(x.size, 9)] = [np.nan, np.inf, -np.inf] * 3
    starts = random.integers(0, 240, 200)
    keywords = {
        "ranges": {"ranges": np.stack([starts, starts + random.integers(0, 60, 200)], 1)},
        "lengths": {"lengths": np.full(20, 14)},
        "ids": {"ids": random.integers(0, 30, 300), "num_groups": 30},
    }[grouping]
    names = ["sum", "prod", "min", "max", "argmin", "argmax", "var", "logsumexp"]
    for name, result in zip(names, run(lambda x: tps.pool(x, names, **keywords), x), strict=True):
        expected = oracle.pool(x, name, 0, **keywords)
        np.testing.assert_allclose(result, expected, rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("name", ["sum", "max", "var", "logsumexp"])
@pytest.mark.parametrize("outlier", [np.nan, 1e30])
def test_an_upstream_outlier_reaches_only_its_range(name, outlier, random, run):
    x = random.normal(size=400).astype(np.float32)
    ranges = np.stack([np.arange(300), np.arange(300) + 100], 1)
    upstream = np.ones(300, np.float32)
    expected, _ = oracle.gradients(x, name, 0, upstream, ranges=ranges)
    scale, _ = oracle.gradient_scales(x, name, 0, upstream, ranges=ranges)
    upstream[150] = outlier

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.pool(x, name, ranges=ranges)
        return tape.gradient(result, x, tf.constant(upstream))

    outside = np.r_[:150, 250:400]
    problems.assert_close(
        run(gradient, x)[outside], expected[outside], np.float32, name, scale[outside]
    )


def test_empty_replaces_the_value_of_empty_groups(run):
    names = ["sum", "prod", "max", "argmax", "logsumexp", "last", "count"]
    keywords = {"lengths": [1, 0, 1], "mask": [True, False], "empty": 7}
    results = run(lambda x: tps.pool(x, names, **keywords), [2.0, 3.0])
    assert [result.tolist() for result in results] == [
        [first, 7, 7] for first in (2, 2, 2, 0, 2, 2, 1)
    ]


def test_weights_that_leave_a_group_empty(run):
    def compute(x):
        def pool(name, weights):
            return tps.pool(x, name, lengths=[2, 1], weights=weights, empty=-1)

        logits = [-np.inf, -np.inf, 0]
        return pool("mean", [1, -1, 2]), pool("sqrt_n", [0, 0, 2]), pool("attention", logits)

    assert np.array(run(compute, [3.0, 4.0, 5.0])).tolist() == [[-1, 5]] * 3


def test_a_zero_weight_is_not_a_mask(run):
    assert np.isnan(run(lambda x: tps.pool(x, "sum", weights=[0, 1]), [np.nan, 1.0]))
