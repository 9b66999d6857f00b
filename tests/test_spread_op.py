"""The op Spread itself: which gradients it computes, eagerly and under XLA."""

import numpy as np
import pytest
import tensorflow as tf

from tf_partial_sum._routes.native import library

IDS, GATHER = np.array([1, -1, 0, 1, 0]), np.array([2, 9, 0, 2, 1])


def spread(upstream, x, weights, gradients, sparse=False):
    return library.ops.partial_sum_spread(
        [upstream],
        tf.shape(x, tf.int64),
        [x],
        [IDS],
        [],
        weights,
        [GATHER],
        "ids",
        [],
        ["sum"],
        sparse,
        gradients,
    )


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("gradients", ["both", "x", "weights"])
def test_a_gradient_that_is_not_wanted_is_empty(gradients, jit_compile, random):
    upstream, x, weights = (random.normal(size=shape) for shape in [(2, 3, 4), (4, 3, 4), (5, 3)])
    used = IDS >= 0
    of_x, of_weights = np.zeros(x.shape), np.zeros(weights.shape)
    np.add.at(of_x, GATHER[used], upstream[IDS[used]] * weights[used, :, None])
    of_weights[used] = (upstream[IDS[used]] * x[GATHER[used]]).sum(-1)
    expected = [[] if gradients == "weights" else of_x, [], [] if gradients == "x" else of_weights]

    function = tf.function(spread, jit_compile=jit_compile, autograph=False)
    arguments = tf.constant(upstream), tf.constant(x), [tf.constant(weights)], gradients
    traced = function.get_concrete_function(*arguments).outputs
    for got, inferred, wanted in zip(
        tf.nest.flatten(function(*arguments)), traced, expected, strict=True
    ):
        assert got.shape == inferred.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([], ["weights"], "needs weights"),
        ([np.ones(5)], ["weights", True], "cannot be sparse"),
        ([np.ones((5, 4))], ["both"], r"not \[5, 4\]. For heads.*\[5, 3, 4\]"),
        ([np.ones((5, 3, 4, 2))], ["both"], r"not \[5, 3, 4, 2\]. For heads"),
    ],
)
def test_errors(weights, options, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        spread(np.ones((2, 3, 4)), np.ones((4, 3, 4)), weights, *options)
