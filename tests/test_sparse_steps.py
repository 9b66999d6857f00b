"""Keras's SGD on the table of a sparse bag, against NumPy and against TensorFlow's own scatter."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import ops_of

import tf_partial_sum as tps
from tf_partial_sum.layers import EmbeddingBag

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def used_bag(start, **options):
    bag = EmbeddingBag(*start.shape, "sum", weights=start, sparse=True, **options)
    bag.lookup(np.array([0]))
    return bag


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 19, 64])
def test_a_step_subtracts_each_use_of_a_row(width, dtype, way, run, random):
    expected = random.integers(0, 9, (50, width)).astype(dtype)
    bag, optimizer = used_bag(expected, dtype=dtype), keras.optimizers.SGD(0.5)
    optimizer.build(bag.weights)

    def step(tokens, upstream):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((bag(tokens) + bag.lookup(tokens[:, 0])) * upstream)
        optimizer.apply(tape.gradient(loss, bag.weights), bag.weights)
        return tf.convert_to_tensor(bag.embeddings)

    tokens, upstream = random.integers(0, 40, (30, 3)), random.integers(-4, 5, (30, width))
    found = run(step, tokens, upstream.astype(dtype))
    np.subtract.at(expected, tokens[:, [0, 0, 1, 2]], upstream[:, None] / 2)
    np.testing.assert_array_equal(found, expected)


class Unbuilt(keras.Model):
    """`fit` makes its table while it traces."""

    def __init__(self, sparse):
        super().__init__()
        self.bag = EmbeddingBag(9, 2, embeddings_initializer="ones", sparse=sparse)

    def call(self, tokens):
        return self.bag(tokens)


@pytest.mark.parametrize("sparse", [False, True])
def test_only_a_sparse_bag_takes_the_shortcut_and_only_where_it_may(sparse, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    model, data = Unbuilt(sparse), (tf.constant([[1, 2, 2]]), tf.zeros([1, 2]))
    model.compile(keras.optimizers.SGD(0.75), "mse", jit_compile=False)
    model.fit(*data, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0][:4, 0], [1, 0.75, 0.5, 1], 1e-6)
    assert ("PartialSum>UpdateRows" in ops_of(lambda: model.train_step(data))) == sparse
    with tps.portable():
        assert not any("PartialSum" in op for op in ops_of(lambda: model.train_step(data)))


@pytest.mark.parametrize(
    ("values", "indices", "dtype"),
    [
        ([[1.0, 2.0]], [2], "float32"),
        (tf.constant(3.0), tf.constant([0, 2]), "float32"),
        (tf.ones([2, 1, 2]), tf.constant([[1], [1]]), "float32"),
        (tf.ones([2, 2], tf.float16), tf.constant([1, 1]), "float16"),
        (tf.ones([0, 2]), tf.zeros([0], tf.int32), "float32"),
    ],
)
def test_other_scatters_are_as_tensorflow_has_them(values, indices, dtype):
    start, slices = np.ones((3, 2), dtype), tf.IndexedSlices(values, indices)
    table = used_bag(start, dtype=dtype).embeddings.value
    expected = tf.Variable(start).scatter_sub(slices)
    np.testing.assert_array_equal(table.scatter_sub(slices, use_locking=True), expected)


def test_a_bad_row_is_named_and_nothing_is_written(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    table = used_bag(np.ones((3, 2), "f")).embeddings.value
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[1\] = -1 is not in"):
        table.scatter_sub(tf.IndexedSlices(tf.ones([2, 2]), tf.constant([0, -1])))
    assert (table.numpy() == 1).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_the_table_takes_its_own_steps(clone):
    table = used_bag(np.ones((2, 1), "f")).embeddings.value
    other = clone(table)
    other.scatter_sub(tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0])))
    assert (table.numpy().tolist(), other.numpy().tolist()) == ([[1], [1]], [[0], [1]])


def test_running_the_result_in_a_session_runs_the_update():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        table = used_bag(np.ones((2, 1), "f")).embeddings.value
        session.run(table.initializer)
        session.run(table.scatter_sub(tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0]))))
        assert session.run(table).tolist() == [[0], [1]]
