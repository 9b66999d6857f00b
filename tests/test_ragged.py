import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps

ROWS = [[1.0, 5.0, 3.0], [], [8.0, 2.0]]


def test_rows_are_groups():
    x = tf.ragged.constant(ROWS, row_splits_dtype=tf.int32)
    for pool in (tps.pool, tf.function(tps.pool)):
        results = pool(x, ["mean", "argmax", "argmin"], empty=9)
        assert [result.numpy().tolist() for result in results] == [[3, 9, 5], [1, 9, 0], [0, 9, 1]]
    assert tps.pool(x, "argmax", axis=-1).numpy().tolist() == [1, -1, 0]


def test_the_innermost_ragged_dimension_is_pooled():
    assert tps.pool(tf.ragged.constant([ROWS, [], [[7.0]]]), "sum").to_list() == [
        [9, 0, 10],
        [],
        [7],
    ]
    pairs = tf.RaggedTensor.from_uniform_row_length(tf.range(6.0), 2)
    for values in (pairs, pairs.to_tensor()):
        x = tf.RaggedTensor.from_row_lengths(values, [2, 1])
        assert tps.pool(x, "sum").numpy().tolist() == [[2, 4], [4, 5]]


def test_ragged_mask_weights_and_gather():
    x = tf.ragged.constant(ROWS)
    assert tps.pool(x, "argmax", mask=x < 5).numpy().tolist() == [2, -1, 1]
    assert tps.pool(x, "sum", weights=[[1, 0, 2], [], [0.5, 1]]).numpy().tolist() == [7, 0, 6]
    bags = tf.ragged.constant([[2, 0], [], [1, -1]])
    assert tps.pool([1, 2, 4], "sum", gather=bags, mask=bags >= 0).numpy().tolist() == [5, 0, 2]


def test_softmax_and_gradient():
    x = tf.ragged.constant(ROWS)
    with tf.GradientTape() as tape:
        tape.watch(x.values)
        result = tps.pool(x, "logsumexp")
    expected = np.concatenate([np.exp(row) / np.exp(row).sum() for row in ROWS])
    np.testing.assert_allclose(tape.gradient(result, x.values), expected, 1e-6)
    shares = tps.softmax(x)
    assert shares.row_lengths().numpy().tolist() == [3, 0, 2]
    np.testing.assert_allclose(shares.values, expected, 1e-6)


@pytest.mark.parametrize(
    ("error", "message", "keywords"),
    [
        (ValueError, "takes no lengths", {"lengths": [1]}),
        (ValueError, "innermost ragged axis, 1, not axis 0", {"axis": 0}),
        (ValueError, "mask must be ragged too", {"mask": np.ones(5, bool)}),
        (ValueError, "gather needs a dense x", {"gather": [0]}),
        (tf.errors.InvalidArgumentError, "same row lengths", {"weights": [[1, 1], [1], [1, 1]]}),
    ],
)
def test_errors(error, message, keywords):
    with pytest.raises(error, match=message):
        tps.pool(tf.ragged.constant(ROWS), **keywords)
