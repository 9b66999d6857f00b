"""The drop-ins against their tf.math namesakes."""

import numpy as np
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps

NAMES = [name for name in tps.__all__ if "segment_" in name]


def outcome(function, data, *arguments):
    with tf.GradientTape() as tape:
        if data.dtype.is_floating:
            tape.watch(data)
        result = function(data, *arguments)
        loss = result * tf.cast(
            tf.reshape(tf.range(tf.size(result)) % 3, result.shape), result.dtype
        )
    return result, *([tape.gradient(loss, data)] if data.dtype.is_floating else [])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "dtype", [*problems.FLOATS, np.int8, np.uint8, np.int32, np.int64, np.complex64]
)
def test_values_dtypes_and_gradients(name, dtype, random):
    kind = np.dtype(dtype).kind
    data = tf.constant(random.integers(1, 4, (3, 4, 2)).astype(dtype))
    if name.startswith("unsorted"):
        arguments = np.array([[4, 0, 0, 2], [2, -1, 4, 0], [5, 5, 1, 4]]), 7
    else:
        data, arguments = tf.reshape(data, [12, 2]), (np.repeat([0, 1, 3, 6], 3),)
    if (kind in "iu" and "sqrt_n" in name) or (kind == "c" and name[-3:] in ("min", "max")):
        with pytest.raises(TypeError):
            getattr(tps, name)(data, *arguments)
        return
    # tf.math lacks some kernels for these two, so its float32 ones stand in.
    stand_in = dtype is problems.FLOATS[3] or kind == "c"
    expected = outcome(
        getattr(tf.math, name), tf.cast(data, tf.float32) if stand_in else data, *arguments
    )
    for ours, theirs in zip(
        outcome(getattr(tps, name), data, *arguments), expected, strict=not stand_in
    ):
        assert ours.dtype == (data.dtype if stand_in else theirs.dtype)
        tolerance = problems.TOLERANCES.get(data.dtype.name, 1e-6)
        np.testing.assert_allclose(
            ours.numpy().astype(complex), tf.convert_to_tensor(theirs), tolerance
        )


def test_sorted_functions_take_any_ids(run):
    data = [[1, 2, 3, 4], [4, -3, 2, -1], [5, 6, 7, 8], [9, 9, 9, 9]]
    sums = run(lambda data, ids: tps.segment_sum(data, ids, num_segments=3), data, [2, 0, 0, -1])
    assert sums.tolist() == [[9, 3, 9, 7], [0, 0, 0, 0], [1, 2, 3, 4]]


def test_ids_of_any_rank(run):
    def compute(data, ids):
        return tps.unsorted_segment_sum(data, ids, 4), tps.unsorted_segment_sum(data, ids[0, 1], 2)

    flat, whole = run(compute, [[1, 2], [3, 4]], [[0, 1], [1, 2]])
    assert flat.tolist() == [1, 5, 4, 0]
    assert whole.tolist() == [[[0, 0], [0, 0]], [[1, 2], [3, 4]]]


def test_int64_stays_exact():
    data, ids = np.array([2**60 + 1, -(2**60), 2**62 + 1]), [0, 0, 1]
    assert tps.segment_sum(data, ids).numpy().tolist() == [1, 2**62 + 1]
    assert tps.segment_mean(data, ids).numpy().tolist() == [0, 2**62 + 1]
    assert tps.unsorted_segment_max(data, ids, 2).numpy().tolist() == [2**60 + 1, 2**62 + 1]
    assert tps.unsorted_segment_mean(data, ids, 1 + 1).numpy()[0] == 0.5
    assert tps.unsorted_segment_mean(np.uint8([200, 101]), [0, 0], 1).numpy()[0] == 150.5


def test_ids_must_be_a_prefix_of_the_data():
    data, ids = tf.ones([3, 2]), tf.zeros([2, 3], tf.int32)
    unknown = [tf.TensorSpec(None), tf.TensorSpec(None, tf.int32)]
    with pytest.raises(ValueError, match="prefix"):
        tps.segment_sum(data, ids)
    with pytest.raises(tf.errors.InvalidArgumentError, match="prefix"):
        tf.function(lambda *both: tps.segment_sum(*both), input_signature=unknown)(data, ids)


def test_ragged_data_is_refused():
    with pytest.raises(TypeError, match="must be dense"):
        tps.unsorted_segment_sum(tf.ragged.constant([[1.0], []]), [0, 1], 2)
