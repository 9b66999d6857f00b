"""Logits that are more precise than the data keep their differences."""

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps

X = np.float32([[0], [1], [3], [2]])
SMALL = np.array([0.0, 5.0, 1.0, -1.0])
SHARE = 1 / (1 + np.exp(-5))


@pytest.mark.parametrize(
    "keywords",
    [
        {"axis": 0},
        {"ranges": [[0, 2], [1, 4], [0, 0]]},
        {"ids": [1, 1, -1, 0], "num_groups": 3, "mask": [True, True, True, False]},
        {"lengths": [2, 2], "gather": [3, 1, 1, 0]},
    ],
    ids=["whole", "ranges", "ids", "gather"],
)
def test_an_offset_changes_no_result_or_gradient(keywords, run, run_eagerly):
    def compute(x, logits):
        with tf.GradientTape() as tape:
            tape.watch([x, logits])
            result = tps.pool(x, "attention", weights=logits, empty=-1, **keywords)
        return result, *map(tf.convert_to_tensor, tape.gradient(result, [x, logits]))

    found = run(compute, X, SMALL + 1.7e9)
    assert [each.dtype for each in found] == [np.float32, np.float32, np.float64]
    for ours, expected in zip(found, run_eagerly(compute, X, np.float32(SMALL)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize(
    "logits", [[1.7e9, 1.7e9 + 5], np.array([1.7e9, 1.7e9 + 5]), np.int32([17e8, 17e8 + 5])]
)
def test_every_way_to_pass_them(logits):
    x, total = np.float32([0, 1]), np.float32(1.7e9)
    results = tps.pool(x, ["sum", "attention"], weights=logits)
    np.testing.assert_allclose(results, [total, SHARE], 1e-6)
    ragged = tps.pool(tf.ragged.constant([x.tolist()]), "attention", weights=[logits])
    layer = tps.layers.GroupPooling("attention")(x, lengths=[2], weights=logits)
    bag = tps.layers.EmbeddingBag(2, 1, "attention", embeddings_initializer=lambda *_, **__: X[:2])
    bagged = bag(np.arange(2), lengths=[2], weights=logits)[0]
    np.testing.assert_allclose([ragged, layer, bagged], SHARE, 1e-6)


def test_unknown_ranks_and_a_later_axis():
    specs = [tf.TensorSpec(None, dtype) for dtype in (tf.float32, tf.float64)]
    traced = tf.function(
        lambda x, logits: tps.pool(x, "attention", weights=logits, lengths=[2], axis=-2),
        input_signature=specs,
    )
    np.testing.assert_allclose(traced(X[None], SMALL[None] + 1.7e9), [[[SHARE]]], 1e-6)


def test_the_softmax_layer_rounds_the_shares_and_not_the_logits():
    shares = tps.layers.GroupSoftmax()(SMALL[:2] + 1.7e9, lengths=[2])
    assert shares.dtype == tf.float32
    np.testing.assert_allclose(shares, [1 - SHARE, SHARE], 1e-6)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "bfloat16"])
def test_a_16_bit_softmax_layer_does_not_narrow_the_logits(policy):
    layer, logits = tps.layers.GroupSoftmax(dtype=policy), [3000.25, 3005.25]
    dense = layer(tf.constant(logits), lengths=[2])
    for shares in (dense, layer(tf.ragged.constant([logits])).values):
        assert shares.dtype == layer.compute_dtype
        np.testing.assert_allclose(tf.cast(shares, tf.float32), [1 - SHARE, SHARE], 1e-2)
