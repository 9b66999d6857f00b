"""EmbeddingBag's sparse gradient, lookup, sparse tokens, regularizer, constraint and weights."""

import warnings

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
from conftest import ROUTES
from test_layers import Draw, close, mask_of, masked

import tf_partial_sum as tps
from tf_partial_sum.layers import EmbeddingBag

POWERS = 2.0 ** np.arange(6, dtype=np.float32)[:, None]


def bag_of_powers(reduce="sum", **options):
    return EmbeddingBag(6, 1, reduce, weights=POWERS, **options)


def with_slices(layer, function):
    """The function's result, and the rows and the dense form of the table's gradient."""

    def compute(*arguments):
        with tf.GradientTape() as tape:
            result = function(*arguments)
        slices = tape.gradient(result, layer.embeddings)
        return result, slices.indices, tf.convert_to_tensor(slices)

    return compute


@pytest.mark.parametrize(
    ("route", "grouping", "batch", "reduce", "weights_are"),
    [
        ("xla", "lengths", (), "sum", "fixed"),
        ("xla", "ids", (2,), "sum", "absent"),
        ("xla", "whole", (), "sum", "fixed"),
        ("xla", "ranges", (), "sum", "fixed"),
        ("xla", "splits", (2,), "mean", "fixed"),
        ("xla", "ids", (), "sum", "learnt"),
        ("xla", "lengths", (), "attention", "learnt"),
        ("xla", "ranges", (2,), "std", "absent"),
        ("xla", "whole", (), "logsumexp", "absent"),
        ("portable", "ranges", (), "mean", "learnt"),
        ("portable", "whole", (), "logsumexp", "absent"),
        ("graph", "splits", (), "mean", "learnt"),
    ],
)
def test_a_sparse_gradient_lists_the_used_rows_alone(
    route, grouping, batch, reduce, weights_are, random
):
    draws = (Draw(random, grouping, batch) for _ in range(100))
    draw = next(each for each in draws if each.unused.any() and np.sum(~each.unused) > 3)
    table = random.standard_normal((30, 3), "f")
    layer = EmbeddingBag(30, 3, reduce, weights=table, sparse=True)
    tokens = np.where(
        draw.unused, random.choice([-1, 3, 99], draw.front), random.integers(9, 20, draw.front)
    )
    weights = np.where(draw.unused, np.nan, random.uniform(0.5, 2, draw.front)).astype("f")
    more = {"gather": tokens} | ({} if weights_are == "absent" else {"weights": weights})
    upstream = random.standard_normal(draw.pool(table, reduce, **more).shape, "f")

    def compute(tokens, weights):
        with tf.GradientTape() as tape:
            tape.watch(weights if weights_are == "learnt" else [])
            given = None if weights_are == "absent" else weights
            result = layer(masked(tokens, draw.carried), weights=given, **draw.keywords)
        slices, of_weights = tape.gradient(result, [layer.embeddings.value, weights], upstream)
        return result, slices.indices, tf.convert_to_tensor(slices), of_weights

    result, rows, *gradients = ROUTES[route](compute)(tf.constant(tokens), tf.constant(weights))
    draw.assert_pooled(result, table, [reduce], empty=0, **more)
    assert set(rows.numpy()) == set(tokens[~draw.unused])
    expected = oracle.gradients(table, reduce, draw.axis, upstream, **draw.for_oracle, **more)
    for at in range(2 if weights_are == "learnt" else 1):
        close(gradients[at], expected[at], scale=1)


def test_a_call_with_no_token_has_a_gradient_of_zeros(run):
    layer = bag_of_powers("mean", mask_zero=True, sparse=True)
    for tokens in (np.zeros((2, 3), int), np.zeros((2, 0), int), np.zeros((0, 3), int)):
        result, rows, gradient = run(with_slices(layer, layer), tokens)
        assert result.tolist() == [[0]] * len(tokens)
        assert not rows.any()
        assert not gradient.any()


def test_bags_and_lookups_share_one_sparse_gradient(run):
    layer = bag_of_powers(sparse=True, mask_zero=True)

    def total(tokens, items):
        return layer(tokens) + layer(tokens[:, :1]) * layer.lookup(items)

    result, rows, gradient = run(with_slices(layer, total), [[1, 2], [2, 0]], np.int64([4, 1]))
    assert result.tolist() == [[6 + 2 * 16], [4 + 4 * 2]]
    assert set(rows) == {1, 2, 4}
    assert gradient[:, 0].tolist() == [0, 1 + 16 + 4, 1 + 1 + 2, 0, 2, 0]


def test_order_statistics_have_a_sparse_gradient_too(run):
    layer = bag_of_powers("median", sparse=True, mask_zero=True)
    result, rows, gradient = run(with_slices(layer, layer), [[4, 1, 2], [3, 0, 1]])
    assert result.tolist() == [[4], [5]]
    assert set(rows) == {1, 2, 3, 4}
    assert gradient[:, 0].tolist() == [0, 0.5, 1, 0.5, 0, 0]


@pytest.mark.parametrize("token", [-1, 6])
def test_a_bad_token_is_refused(token, run_to_raise):
    layer = bag_of_powers(sparse=True, embeddings_regularizer="l2")
    for function in (layer, layer.lookup):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"= {token} is not one of the 6"):
            run_to_raise(with_slices(layer, function), [[1, token]])


def test_a_lookup_is_an_embedding():
    layer = bag_of_powers(mask_zero=True, dtype="mixed_bfloat16")
    rows = layer.lookup(np.uint8([[3, 0], [5, 1]]))
    assert rows.dtype == tf.bfloat16
    assert rows.numpy().tolist() == [[[8], [1]], [[32], [2]]]
    assert mask_of(rows) == [[True, False], [True, True]]
    assert layer.lookup(tf.constant(2)).numpy().tolist() == [4]
    assert layer.lookup([2, 1]).numpy().tolist() == [[4], [2]]
    assert layer.lookup(tf.ragged.constant([[1, 2], []])).to_list() == [[[2], [4]], []]
    rows = layer.lookup(masked([2, -7, 0], [True, False, True]))
    assert rows.numpy().tolist() == [[4], [0], [1]]
    assert mask_of(rows) == [True, False, False]


def test_a_lookup_in_a_functional_model(tmp_path):
    tokens, layer = keras.Input((None,), dtype="int32"), bag_of_powers("mean", mask_zero=True)
    averaged = keras.layers.GlobalAveragePooling1D()(layer.lookup(tokens))
    keras.Model(tokens, [averaged, layer(tokens)]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert len(model.weights) == 1
    assert [each.tolist() for each in model.predict_on_batch(np.array([[1, 3, 0]]))] == [[[5]]] * 2


def test_one_token_for_each_example_warns():
    tokens = keras.Input((), dtype="int32")
    with pytest.warns(UserWarning, match="lookup"):
        bag_of_powers()(tokens)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert bag_of_powers().lookup(tokens).shape == (None, 1)
        bag_of_powers()(tokens, lengths=keras.Input((), dtype="int32"))


PLACES = [[2, 1], [0, 3], [2, 0], [0, 0]]  # not in order


def sparse(values, places=PLACES, shape=(4, 5)):
    return tf.SparseTensor(tf.cast(places, tf.int64), values, shape)


@pytest.mark.parametrize("route", ROUTES)
def test_sparse_tokens(route):
    layer, tokens, weights = (
        bag_of_powers(sparse=True),
        sparse([1, 0, 3, 1]),
        sparse([1.0, 2, 3, 4]),
    )
    pool = ROUTES[route](with_slices(layer, lambda tokens, weights: layer(tokens, weights=weights)))
    for given in (weights, tf.sparse.to_dense(tf.sparse.reorder(weights))):
        result, rows, gradient = pool(tokens, given)
        assert result.numpy().tolist() == [[2 + 8], [0], [2 + 24], [0]]
        assert set(rows.numpy()) == {0, 1, 3}
        assert gradient.numpy()[:, 0].tolist() == [2, 5, 0, 3, 0, 0]
    with tf.device("CPU"), pytest.raises(tf.errors.InvalidArgumentError, match="same order"):
        pool(tokens, tf.sparse.reorder(weights))


def test_sparse_tokens_of_a_higher_rank_mask_their_empty_bags():
    tokens = sparse([1, 2, 0, 3], [[0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 1, 0]], (2, 2, 2))
    bags = bag_of_powers(["sum", "max"], mask_zero=True)(tokens)
    assert bags.numpy().tolist() == [[[0, 0], [6, 4]], [[0, 0], [8, 8]]]
    assert mask_of(bags) == [[False, True], [False, True]]


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
def test_sparse_tokens_in_a_functional_model(jit_compile):
    tokens, weights = (
        keras.Input((5,), dtype=dtype, sparse=True) for dtype in ("int32", "float32")
    )
    bags = bag_of_powers("mean", sparse=True)(tokens, weights=weights)
    assert bags.shape == (None, 1)
    model = keras.Model([tokens, weights], bags)
    model.compile(tps.optimizers.LazyAdam(0.5), "mse", jit_compile=jit_compile)
    inputs = [tf.sparse.reorder(sparse(values)) for values in ([1, 2, 3, 1], [1.0, 1, 1, 3])]
    assert model.predict(inputs, batch_size=3, verbose=0).tolist() == [[2.5], [0], [5], [0]]
    model.fit(inputs, np.zeros((4, 1)), verbose=0)
    np.testing.assert_allclose(model.get_weights()[0][:, 0], [1, 1.5, 3.5, 7.5, 16, 32], 1e-4)


@pytest.mark.parametrize("kind", ["l2", "mean"])
def test_a_regularizer_sees_each_used_row_once(kind, run):
    regularizer = keras.regularizers.L2(0.5) if kind == "l2" else lambda rows: tf.reduce_mean(rows)
    layer = bag_of_powers(sparse=True, mask_zero=True, embeddings_regularizer=regularizer)

    def penalty(tokens, lengths):
        layer(tokens, lengths=lengths)
        return tf.add_n(layer.losses)

    loss, rows, gradient = run(with_slices(layer, penalty), [3, 1, 0, 3, 5, 99], [2, 2])
    assert set(rows) == {1, 3}
    assert loss == {"l2": (4 + 64) / 2, "mean": 5}[kind]
    assert gradient[[1, 3], 0].tolist() == {"l2": [2, 8], "mean": [0.5, 0.5]}[kind]


def test_a_regularizer_counts_each_call_of_a_trainable_layer():
    tokens, layer = keras.Input((2,), dtype="int32"), bag_of_powers(embeddings_regularizer="l1")
    model = keras.Model(tokens, [layer(tokens), layer.lookup(tokens[:, 0])])
    assert model.losses == []
    model(np.array([[1, 2], [1, 4]]))
    np.testing.assert_allclose(sorted(model.losses), [0.02, 0.22], 1e-6)
    layer.trainable = False
    model(np.array([[1, 2]]))
    assert model.losses == []


def test_a_regularizer_leaves_padding_out():
    layer = bag_of_powers(mask_zero=True, embeddings_regularizer=lambda rows: tf.reduce_mean(rows))
    layer.lookup([[2, 0]])
    assert layer.losses == [4]
    layer([[0, 0]])
    assert layer.losses == [0]


def test_weights_survive_the_build_of_a_model():
    class Tower(keras.layers.Layer):
        def build(self, shape):
            self.bag = bag_of_powers()

        def call(self, tokens):
            return self.bag(tokens)

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.tower = Tower()

        def call(self, tokens):
            return self.tower(tokens)

    assert Net()(np.array([[1, 2]])).numpy().tolist() == [[6]]


def test_a_constraint_holds_for_the_whole_table():
    layer = bag_of_powers(embeddings_constraint=keras.constraints.MaxNorm(5, axis=1))
    model = keras.Sequential([keras.Input((1,), dtype="int32"), layer])
    model.compile(tps.optimizers.LazyAdam(0.5), "mse")
    model.train_on_batch(np.array([[1]]), np.zeros((1, 1)))
    np.testing.assert_allclose(layer.get_weights()[0][:, 0], [1, 1.5, 4, 5, 5, 5], 1e-4)


@pytest.mark.parametrize("form", [[POWERS], POWERS.tolist(), tf.constant(POWERS)], ids=type)
def test_weights_are_the_first_table_and_no_part_of_the_config(form):
    layer = EmbeddingBag(6, 1, weights=form)
    np.testing.assert_array_equal(layer.get_weights(), [POWERS])
    assert layer(np.array([[1, 2]])).numpy().tolist() == [[3]]
    assert "weights" not in layer.get_config()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: EmbeddingBag(6, 2, weights=POWERS), ValueError, r"\[6, 2\], not \[6, 1\]"),
        (lambda: bag_of_powers()(sparse([1] * 4), lengths=[4]), ValueError, "take no lengths"),
        (lambda: bag_of_powers()(sparse([1] * 4), weights=[1.0] * 4), ValueError, "shape of the"),
        (lambda: bag_of_powers()(sparse([1.0] * 4)), TypeError, "must be integers"),
        (lambda: bag_of_powers().lookup(sparse([1] * 4)), TypeError, "must be dense"),
        (lambda: bag_of_powers()(POWERS > 0, lookup=True, lengths=[6]), ValueError, "alone"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
