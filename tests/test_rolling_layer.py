"""RollingPooling: Keras masks, dtypes and batches that cut a series."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from test_rolling import assert_as_defined, draw

import tf_partial_sum as tps
from tf_partial_sum.layers import RollingPooling


def test_the_layer_with_masks_and_queries(random):
    x, window, _, operands, _ = draw(np.random.default_rng(1), 1, [20])
    x, names = np.nan_to_num(x) + 5, ["max", "count"]
    carried, operands["mask"] = random.random((2, *x.shape[:2])) < 0.8
    operands["times"] = np.nan_to_num(operands["times"])
    inputs = keras.layers.Masking(dtype="float64")(np.where(carried[..., None], x, 0))
    layer = RollingPooling(window, names, "left", 3, dtype="float64")
    options = {"closed": "left", "max_rows": 3, "mask": carried & operands["mask"]}
    result = layer(inputs, **operands)
    assert_as_defined(tf.split(result, 2, -1), x, window, names, **operands | options)
    assert getattr(result, "_keras_mask", None) is None
    del operands["at"], operands["at_keys"]
    result = layer(inputs, **operands)
    assert_as_defined(tf.split(result, 2, -1), x, window, names, **operands | options)
    np.testing.assert_array_equal(result._keras_mask, options["mask"])


def test_the_layer_takes_the_mask_of_its_queries_and_keys_that_are_missing():
    at = tf.constant([[9.0, np.nan]])
    at._keras_mask = tf.constant([[True, False]])
    keywords = {"times": [[1, 2, 3]], "keys": [["a", None, "a"]], "at_keys": [["a", "a"]]}
    result = RollingPooling(None, "sum")(np.array([[1.0, 2, 4]]), at=at, **keywords)
    assert result.numpy().tolist() == [[5, 0]]
    assert result._keras_mask.numpy().tolist() == [[True, False]]


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_the_layer_never_rounds_a_time(dtype):
    x, times = keras.Input((None, 1)), keras.Input((None,), dtype=dtype)
    model = keras.Model([x, times], RollingPooling(2, "sum", dtype="mixed_float16")(x, times=times))
    result = model([np.ones((1, 3, 1)), np.array([[2**50 + 3, 2**50, 2**50 + 1]], dtype)])
    assert (result.dtype, result.numpy().ravel().tolist()) == (tf.float16, [1, 1, 2])


def test_mistakes_with_the_layer():
    with pytest.raises(TypeError, match="must be a number in their unit"):
        RollingPooling("3h")
    with pytest.raises(ValueError, match="feature axis"):
        RollingPooling(2, ["sum", "max"])(np.ones((1, 3)))
    x, times = keras.Input((1,)), keras.Input((), dtype="int64")
    model = keras.Model([x, times], RollingPooling(2)(x, times=times))
    with pytest.raises(ValueError, match="predict is cutting"):
        model.predict([np.ones((40, 1)), np.arange(40)], verbose=0)
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="fit or evaluate is cutting"):
        model.fit([np.ones((40, 1)), np.arange(40)], np.ones(40), verbose=0)
    with pytest.raises(ValueError, match="is a NumPy masked array"):
        RollingPooling(2)(np.ma.array([[1.0, 999, 4]], mask=[[0, 1, 0]]))
    with pytest.raises(TypeError, match="times is float16, so it has been rounded"):
        RollingPooling(2)(np.ones((1, 3)), times=tf.ones([1, 3], tf.float16))
    with pytest.raises(TypeError, match="Give times and at one dtype"):
        RollingPooling(2)(x, times=times, at=keras.Input(()))


def test_keras_masks_of_other_ranks():
    tokens = keras.layers.Masking()(np.ones((2, 2, 2, 1)))
    at = keras.layers.Masking(-1)(np.array([[-1.0, -1], [0, 1]]))
    result = RollingPooling(None, "sum")(tokens, times=[[0.0, 1], [0, 1]], at=at)
    assert result[:, :, 0, 0].numpy().tolist() == [[0, 0], [1, 2]]


def test_the_layer_warns_of_a_cut_table_after_a_whole_one():
    amounts, times = keras.Input((1,)), keras.Input((), dtype="int64")
    model = keras.Model([amounts, times], tps.layers.RollingPooling(3)(amounts, times=times))
    table = [np.ones((40, 1)), np.arange(40)]
    model.predict(table, batch_size=40, verbose=0)
    with pytest.warns(UserWarning, match="predict is cutting the rows into batches of 32"):
        model.predict(table, verbose=0)


@pytest.mark.parametrize("names", [(), ("times",)])
def test_the_layer_warns_of_series_of_one_row(names):
    columns = {name: keras.Input((1,), dtype="int64") for name in names}
    with pytest.warns(UserWarning, match="series of one row each"):
        tps.layers.RollingPooling(3)(keras.Input((1,)), **columns)
