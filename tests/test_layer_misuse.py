"""What Keras and other frameworks can hand over by mistake."""

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf_partial_sum as tps

FUNCTIONS = {
    "pool": lambda value: tps.pool(value),
    "weights": lambda value: tps.pool([1.0], weights=value),
    "ids": lambda value: tps.softmax([1.0], ids=value),
    "in a list": lambda value: tps.pool([1.0], splits=[0, value]),
    "segment_sum": lambda value: tps.segment_sum(value, [0]),
    "sparse_reduce": tps.sparse_reduce,
    "window_ranges": lambda value: tps.window_ranges(value, 1),
    "times": lambda value: tps.rolling([1.0], 1, times=value),
    "keys": lambda value: tps.rolling([1.0], 1, keys=value),
    "pack": tps.pack,
}
LAYERS = {
    "GroupPooling": tps.layers.GroupPooling,
    "GroupBroadcast": tps.layers.GroupBroadcast,
    "GroupSoftmax": tps.layers.GroupSoftmax,
    "AttentionPooling": tps.layers.AttentionPooling,
    "EmbeddingBag": lambda: tps.layers.EmbeddingBag(4, 2),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_symbols_of_other_frameworks(function):
    with pytest.raises(TypeError, match=r"tps\.layers"):
        function(keras.Input(()))
    with pytest.raises(TypeError, match="needs the TensorFlow backend"):
        jax.jit(function)(np.ones(1))
    with pytest.raises(TypeError, match="Lambda"):
        function(tf_keras.Input(()))


def test_functions_work_in_a_lambda_of_tf_keras():
    inputs = [tf_keras.Input((1,)), tf_keras.Input((), dtype="int32")]
    model = tf_keras.Model(
        inputs, tf_keras.layers.Lambda(lambda pair: tps.segment_sum(*pair))(inputs)
    )
    assert model([tf.ones([3, 1]), tf.constant([1, 0, 1])]).numpy().tolist() == [[1], [2]]


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_grouping_among_the_inputs_names_the_keywords(make, is_symbolic):
    x, ids = np.ones((3, 2)), np.zeros(3, int)
    if is_symbolic:
        x, ids = keras.Input((2,)), keras.Input((), dtype="int32")
    for arguments in ([[x, ids]], [x, ids], [{"x": x, "ids": ids}]):
        with pytest.raises(TypeError, match="ids=ids"):
            make()(*arguments)


def test_a_list_of_like_tensors_is_stacked_only_beside_a_grouping():
    layer, rows = tps.layers.GroupPooling("sum"), [tf.constant([1, 2]), tf.constant([4, 0])]
    assert layer(rows, lengths=tf.constant([2])).numpy().tolist() == [[5, 2]]
    with pytest.raises(TypeError, match="ids=ids"):
        layer(rows)


def test_a_column_of_ids_warns_that_it_is_a_batch():
    x, ids = np.ones((3, 1), np.float32), np.array([[0], [0], [1]])
    with pytest.warns(UserWarning, match="3 batches of one row"):
        assert tps.pool(x, ids=ids).shape == (3, 2)
    with pytest.warns(UserWarning, match="batches of one row"):
        tps.layers.GroupPooling()(keras.Input((1,)), ids=keras.Input((1,), dtype="int32"))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_batch_of_single_steps_does_not_warn():
    tps.layers.GroupPooling()(np.ones((3, 1, 2)), ids=np.zeros((3, 1), int))


def test_float_ids_in_a_function_named_build_from_config():
    def build_from_config():
        return tps.pool([1.0, 2.0], ids=tf.constant([0.0, 1.5]))

    with pytest.raises(TypeError, match="must be integers"):
        build_from_config()
