"""The layers on their own: values against the oracle, masks, ragged input and mistakes."""

import keras
import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf

from tf_partial_sum.layers import (
    AttentionPooling,
    EmbeddingBag,
    GroupBroadcast,
    GroupPooling,
    GroupSoftmax,
)

BATCHES = [(), (2,)]


def masked(x, mask):
    """The tensor with a Keras mask, as an Embedding or a Masking layer leaves it."""
    x = tf.identity(x)
    x._keras_mask = tf.convert_to_tensor(mask)
    return x


def mask_of(x):
    mask = getattr(x, "_keras_mask", None)
    return None if mask is None else mask.numpy().tolist()


def close(actual, expected, scale=0):
    problems.assert_close(actual, np.asarray(expected, np.float64), np.float32, scale=scale)


class Draw:
    """A grouping, a Keras mask and a `mask`, with the rows that they leave unused."""

    def __init__(self, random, grouping, batch):
        batch = (2,) if grouping == "whole" else batch
        self.front, self.axis = (*batch, 9), len(batch)
        self.keywords = problems.draw_grouping(random, grouping, batch, 9)
        self.carried, self.keywords["mask"] = random.random((2, *self.front)) < 0.85
        self.for_oracle = self.keywords | {"mask": self.carried & self.keywords["mask"]}
        self.unused = np.ones(self.front, bool)
        for where, _, rows in oracle.each_group(self.front, self.axis, **self.for_oracle):
            self.unused[where][rows] = False
        counts = self.pool(np.ones(self.front), "count")
        self.output_mask = (counts > 0).tolist() if batch and grouping != "whole" else None

    def data(self, random):
        x = random.normal(size=(*self.front, 3)).astype(np.float32)
        return np.where(self.unused[..., None], np.nan, x)

    def pool(self, x, name, **more):
        return oracle.pool(x, name, self.axis, **self.for_oracle, **more)

    def assert_pooled(self, result, x, names, **more):
        expected, scale = (
            np.concatenate(
                [of(x, name, self.axis, **self.for_oracle, **more) for name in names], -1
            )
            for of in (oracle.pool, oracle.result_scales)
        )
        close(result, expected, scale)


def draws(random, grouping):
    return [Draw(random, grouping, batch) for batch in BATCHES * 3]


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_group_pooling(grouping, random):
    for draw in draws(random, grouping):
        x, weights = draw.data(random), random.uniform(0.5, 2, draw.front)
        for name in problems.FOR_FLOATS:
            result = GroupPooling(name)(masked(x, draw.carried), **draw.keywords)
            draw.assert_pooled(
                result, x, [name], empty=0 if np.isinf(oracle.EMPTY.get(name, 0)) else None
            )
            assert mask_of(result) == draw.output_mask
        for name in problems.WEIGHTED:
            result = GroupPooling(name)(masked(x, draw.carried), weights=weights, **draw.keywords)
            draw.assert_pooled(result, x, [name], weights=weights)
        names = ["std", "count", "max"]
        result = GroupPooling(names, empty=7)(masked(x, draw.carried), **draw.keywords)
        draw.assert_pooled(result, x, names, empty=7)


@pytest.mark.parametrize("units", [None, 4])
@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_attention_pooling(grouping, units, random):
    for draw in draws(random, grouping):
        x, layer = draw.data(random), AttentionPooling(units)
        layer.build(x.shape)
        layer.set_weights([random.normal(size=weight.shape) for weight in layer.weights])
        with tf.GradientTape() as tape:
            tape.watch(inputs := masked(x, draw.carried))
            result = layer(inputs, **draw.keywords)
        of_x, *of_weights = tape.gradient(result, [inputs, *layer.weights])

        clean = np.nan_to_num(x).astype(np.float64)
        *hidden, query = layer.get_weights()
        features = np.tanh(clean @ hidden[0] + hidden[1]) if units else clean
        logits = (features @ query)[..., 0]
        draw.assert_pooled(result, x, ["attention"], weights=logits)
        assert mask_of(result) == draw.output_mask
        upstream = np.ones(result.shape)
        _, of_logits = oracle.gradients(
            clean, "attention", draw.axis, upstream, weights=logits, **draw.for_oracle
        )
        of_query = of_logits.ravel() @ features.reshape(-1, len(query))
        close(of_weights[-1][:, 0], of_query, scale=1)  # every group adds to it
        assert all(np.isfinite(gradient).all() for gradient in of_weights)
        assert not of_x.numpy()[draw.unused].any()


@pytest.mark.parametrize("grouping", ["splits", "lengths", "ids", "whole"])
def test_group_softmax(grouping, random):
    for draw in draws(random, grouping):
        x = draw.data(random)
        expected = np.zeros(x.shape)
        for where, _, rows in oracle.each_group(draw.front, draw.axis, **draw.for_oracle):
            expected[where][rows] = np.exp(x[where][rows]) / np.exp(x[where][rows]).sum(0)
        result = GroupSoftmax()(masked(x, draw.carried), **draw.keywords)
        close(result, expected)
        assert mask_of(result) == draw.for_oracle["mask"].tolist()


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_embedding_bag(grouping, random):
    for draw in draws(random, grouping):
        tokens = np.where(draw.unused, -1, random.integers(0, 6, draw.front))
        layer = EmbeddingBag(6, 3, ["sum", "mean"], embeddings_initializer="glorot_normal")
        weights = random.uniform(0.5, 2, draw.front)
        with tf.GradientTape() as tape:
            result = layer(masked(tokens, draw.carried), weights=weights, **draw.keywords)
        table, more = layer.get_weights()[0], {"gather": tokens, "weights": weights}
        draw.assert_pooled(result, table, layer.reduce, **more)
        assert mask_of(result) == draw.output_mask
        gradient = tape.gradient(result, layer.embeddings)
        upstream = np.ones((*result.shape[:-1], 3))
        expected = [
            oracle.gradients(table, name, draw.axis, upstream, **draw.for_oracle, **more)
            for name in layer.reduce
        ]
        close(tf.convert_to_tensor(gradient), expected[0][0] + expected[1][0])


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_the_gradient_of_an_embedding_bag_has_each_used_row_once(policy, wrap):
    layer = EmbeddingBag(1000, 2, "sum", mask_zero=True, dtype=policy)

    def gradient_for(tokens):
        with tf.GradientTape() as tape:
            result = layer(tokens)
        return tape.gradient(result, layer.embeddings)

    gradient = wrap(gradient_for)(tf.constant([[7, 900, 7], [900, 7, 0]]))
    assert isinstance(gradient, tf.IndexedSlices)
    rows = zip(gradient.indices.numpy().tolist(), gradient.values.numpy().tolist(), strict=True)
    assert sorted(rows) == [(7, [3, 3]), (900, [2, 2])]


@pytest.mark.usefixtures("on_the_cpu")  # NumPy sees only copies of a GPU's memory
def test_an_embedding_bag_does_not_copy_its_table_after_a_sparse_update():
    layer = EmbeddingBag(2**18, 16, embeddings_initializer="zeros")
    tokens = tf.constant([[1, 2]])
    layer(tokens)
    layer.embeddings.value.scatter_add(tf.IndexedSlices(tf.ones([1, 16]), tf.constant([1])))
    assert layer(tokens).numpy().tolist() == [[0.5] * 16]
    # Two reads share their memory only if the layer has left copy-on-read mode.
    reads = [layer.embeddings.value.read_value() for _ in range(2)]
    assert np.shares_memory(*(np.asarray(memoryview(read)) for read in reads))


def test_a_trailing_empty_bag_keeps_its_place():
    layer = EmbeddingBag(3, 1, "sum", embeddings_initializer=keras.initializers.Constant(0))
    layer.build((None,))
    layer.set_weights([np.array([[1], [2], [4]])])
    assert layer(np.array([0, 2, 1], np.uint8), lengths=[2, 1, 0]).numpy().tolist() == [
        [5],
        [2],
        [0],
    ]


@pytest.mark.parametrize(
    ("reduce", "mask", "expected"),
    [("max", [True, True, False], -2), ("mean", [False] * 3, 0), ("logsumexp", [False] * 3, 0)],
)
def test_a_keras_mask_alone_is_honoured(reduce, mask, expected):
    result = GroupPooling(reduce)(masked([[[-4.0], [-2.0], [0.0]]], [mask]))
    assert result.numpy().tolist() == [[expected]]
    assert mask_of(result) is None


def test_a_masked_float16_mean_does_not_overflow():
    x = masked(np.full((1, 101, 1), 1000, np.float32), [[True] * 100 + [False]])
    result = GroupPooling(dtype="mixed_float16")(x)
    assert result.dtype == tf.float16
    assert result.numpy().tolist() == [[1000]]


def test_mixed_precision_does_not_round_the_weights():
    layer = GroupPooling(dtype="mixed_float16")
    assert layer(np.array([[1.0, 5.0]]), weights=np.array([[3e5, 1e5]])).numpy().tolist() == [2]


def test_integers_stay_integers_unless_there_is_a_list():
    x = np.array([[[1], [2]]])
    assert GroupPooling("mean")(x).numpy().tolist() == [[1]]
    assert GroupPooling(["mean", "count"])(x).numpy().tolist() == [[1.5, 2]]
    assert GroupPooling(["any", "all"])(x > 1).numpy().tolist() == [[1, 0]]


def test_pooling_words_then_sentences_passes_the_mask_down():
    mask = [[[True, True], [True, False], [False, False]]]
    words = masked([[[[1.0], [3.0]], [[8.0], [np.nan]], [[np.nan], [np.nan]]]], mask)
    sentences = GroupPooling(axis=2)(words)
    assert mask_of(sentences) == [[True, True, False]]
    assert GroupPooling()(sentences).numpy().tolist() == [[5]]
    assert mask_of(AttentionPooling()(words)) == [[True, True, False]]
    assert mask_of(EmbeddingBag(2, 1, mask_zero=True)(np.array(mask, int))) == [[True, True, False]]


def test_a_mask_of_earlier_axes_is_passed_on():
    x = masked([[[1.0, 2.0, 4.0], [np.nan] * 3]], [[True, False]])
    result = GroupPooling("sum", axis=-1)(x, lengths=[2, 1])
    assert result.numpy().tolist() == [[[3, 4], [0, 0]]]
    assert mask_of(result) == [[True, False]]


def test_ragged_input_gives_what_lengths_give(random):
    values, lengths = random.normal(size=(6, 2)).astype(np.float32), [3, 0, 2, 1]
    tokens = np.array([1, 0, 2, 3, 3, 0])
    for layer, flat in [
        (GroupPooling(["mean", "logsumexp"]), values),
        (AttentionPooling(3), values),
        (EmbeddingBag(4, 2, mask_zero=True), tokens),
    ]:
        ragged, expected = (
            tf.RaggedTensor.from_row_lengths(flat, lengths),
            layer(flat, lengths=lengths),
        )
        close(layer(ragged), expected)
        nested = layer(tf.RaggedTensor.from_row_lengths(ragged, [1, 3]))
        assert nested.row_lengths().numpy().tolist() == [1, 3]
        close(nested.values, expected)
    shares = GroupSoftmax()(tf.RaggedTensor.from_row_lengths(values, lengths))
    close(shares.values, GroupSoftmax()(values, lengths=lengths))


def test_ragged_input_in_a_functional_model():
    inputs = keras.Input((None, 1), ragged=True)
    model = keras.Sequential([inputs, GroupPooling(["sum", "max"]), keras.layers.Dense(1)])
    assert model.layers[0].output.shape == (None, 2)
    model.set_weights([np.array([[1.0], [10.0]]), np.zeros(1)])
    model.compile("sgd", "mse")
    x = tf.ragged.constant([[[1.0], [2.0]], [], [[4.0]]], ragged_rank=1)
    assert model.predict(x, verbose=0).tolist() == [[23], [0], [44]]
    assert model.fit(x, np.array([23.0, 3.0, 44.0]), verbose=0).history["loss"] == [3]


def test_a_symbolic_mask_can_be_an_argument_and_survives_saving(tmp_path):
    x, lengths = keras.Input((None, 1)), keras.Input((3,), dtype="int32")
    words = GroupPooling("sum")(x, lengths=lengths)
    assert words._keras_mask.shape == (None, 3)
    model = keras.Model([x, lengths], GroupPooling("min")(words * 2, mask=words._keras_mask))
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert reloaded([np.ones((1, 5, 1)), np.array([[2, 0, 3]])]).numpy().tolist() == [[4]]


def test_configs_are_a_stored_format():
    uniform = keras.initializers.serialize(keras.initializers.RandomUniform(seed=1))
    for kind, config in [
        (
            GroupPooling,
            {"reduce": ["sum", "max"], "axis": -2, "empty": -1.5, "mask_empty": False}
            | {"skipna": True, "min_count": 2, "ddof": 1},
        ),
        (AttentionPooling, {"units": 3, "num_heads": 2, "mask_empty": False}),
        (GroupBroadcast, {"axis": 1}),
        (GroupSoftmax, {"axis": 1}),
        (
            EmbeddingBag,
            {"input_dim": 5, "output_dim": 2, "reduce": "max", "mask_zero": True}
            | {"embeddings_initializer": uniform, "sparse": True}
            | {"embeddings_regularizer": keras.regularizers.serialize(keras.regularizers.L2(0.5))}
            | {"embeddings_constraint": keras.constraints.serialize(keras.constraints.NonNeg())},
        ),
    ]:
        stored = keras.saving.serialize_keras_object(kind(**config))
        assert stored["registered_name"] == f"tf_partial_sum>{kind.__name__}"
        restored = keras.saving.deserialize_keras_object(stored).get_config()
        assert {
            key: restored[key] for key in restored.keys() - {"name", "trainable", "dtype"}
        } == config


PADDED = np.ones((2, 5, 3), np.float32)
MISTAKES = {
    "float ranges": (
        lambda: GroupPooling()(keras.Input((None, 3)), ranges=keras.Input((None, 2))),
        (TypeError, 'dtype="int32"'),
    ),
    "float tokens": (
        lambda: EmbeddingBag(5, 2)(keras.Input((None,))),
        (TypeError, r'keras.Input\(..., dtype="int32"\)'),
    ),
    "sequence lengths": (
        lambda: GroupPooling()(PADDED, lengths=[5, 3]),
        (tf.errors.InvalidArgumentError, "tf.sequence_mask"),
    ),
    "sequence lengths and a mask": (
        lambda: GroupPooling()(keras.layers.Masking()(PADDED), lengths=[5, 3]),
        (ValueError, "needs no lengths"),
    ),
    "sequence lengths for attention": (
        lambda: AttentionPooling()(PADDED, lengths=[5, 3]),
        (ValueError, "a padded batch needs a mask"),
    ),
    "sequence lengths for bags": (
        lambda: EmbeddingBag(5, 2)(np.ones((2, 5), int), lengths=[2, 3]),
        (ValueError, "tf.sequence_mask"),
    ),
    "a token past the table": (
        lambda: EmbeddingBag(5, 2)(np.array([[1, 5]])),
        (tf.errors.InvalidArgumentError, "= 5"),
    ),
    "a bad range for attention": (
        lambda: AttentionPooling()(PADDED[0], ranges=[[-2, 9]]),
        (tf.errors.InvalidArgumentError, r"ranges\[0\]"),
    ),
    "attention with no rows": (lambda: AttentionPooling()(PADDED[0]), (ValueError, "grouping")),
    "attention on integers": (
        lambda: AttentionPooling()(PADDED.astype(int)),
        (TypeError, "float data"),
    ),
    "ragged features": (
        lambda: keras.Sequential([keras.Input((None, 1), ragged=True), GroupPooling()])(
            tf.ragged.constant([[[1.0], [2.0]]])
        ),
        (ValueError, "ragged_rank=1"),
    ),
    "two groupings": (
        lambda: GroupPooling()(PADDED, lengths=[2], splits=[0, 2]),
        (ValueError, "at most one"),
    ),
    "a list with no features": (
        lambda: GroupPooling(["sum", "max"])(keras.Input((None,))),
        (ValueError, "feature axis"),
    ),
    "a list with positions": (lambda: GroupPooling(["sum", "argmax"]), (ValueError, "its own")),
    "an unknown reduction": (lambda: EmbeddingBag(5, 2, "avg"), (ValueError, "choose from")),
    "no units": (lambda: AttentionPooling(0), (ValueError, "units must be 1 or more")),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_its_remedy(name):
    mistake, (error, message) = MISTAKES[name]
    with pytest.raises(error, match=message):
        mistake()


def test_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match="KERAS_BACKEND=tensorflow"):
        GroupPooling()


def model_with_ids(**keywords):
    x, ids = keras.Input((1,)), keras.Input((), dtype="int32")
    return keras.Model([x, ids], GroupPooling("sum")(x, ids=ids, **keywords))


@pytest.mark.parametrize("keywords", [{}, {"num_groups": 3}])
@pytest.mark.parametrize("ids", [np.arange(60) // 20, np.arange(60) % 3, 1 + np.arange(60) // 40])
def test_packed_arrays_cut_by_predict_are_refused(ids, keywords):
    model, arrays = model_with_ids(**keywords), [np.ones((60, 1)), ids]
    model.compile(jit_compile=False)  # on a GPU Keras would choose XLA, which needs num_groups
    with pytest.raises(ValueError, match=r"tps\.pack"):
        model.predict(arrays, verbose=0)
    for sums in (model.predict_on_batch(arrays), model.predict(arrays, batch_size=60, verbose=0)):
        np.testing.assert_array_equal(sums[:, 0], np.bincount(ids))


def test_a_sequential_needs_no_input_to_keep_its_tokens_whole():
    table = keras.initializers.Constant(np.arange(300.0)[:, None] % 2)
    model = keras.Sequential([EmbeddingBag(300, 1, "sum", False, table, dtype="mixed_bfloat16")])
    assert float(model(np.array([[257, 259, 2]]))[0, 0]) == 2


def test_output_shapes_before_the_build():
    assert AttentionPooling().compute_output_shape((None, 4, 3)) == (None, 3)
    assert EmbeddingBag(9, 2).compute_output_shape((None, 4)) == (None, 2)


def test_ids_under_xla_need_num_groups():
    arrays = [np.ones((3, 1)), np.array([1, 0, 1])]
    model = model_with_ids()
    model.compile(jit_compile=True)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="num_groups"):
        model.predict_on_batch(arrays)
    model = model_with_ids(num_groups=3)
    model.compile(jit_compile=True)
    assert model.predict_on_batch(arrays).tolist() == [[1], [2], [0]]
