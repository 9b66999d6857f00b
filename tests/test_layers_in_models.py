"""One check for every layer, in each style of model, on packed and padded batches."""

import dataclasses
import itertools
import json
import pickle
import subprocess
import sys

import graph_network
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum.layers import (
    AttentionPooling,
    EmbeddingBag,
    GroupPooling,
    GroupSoftmax,
    RollingPooling,
)
from tf_partial_sum.optimizers import LazyAdam

WIDTH, TOKENS, BATCH = 3, 7, 4
LENGTHS = np.array([3, 1, 5, 2, 4, 2, 1, 4], np.int32)
TARGETS = np.linspace(-1, 1, len(LENGTHS), dtype=np.float32)[:, None]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(0)


# For each kind, its layer, and what the layer and its weights make of the rows of one group.
KINDS = {
    "GroupPooling": (
        lambda: GroupPooling(["mean", "max"], empty=-np.inf),
        lambda x: np.concatenate([x.mean(0), x.max(0)]),
    ),
    "AttentionPooling": (
        lambda: AttentionPooling(4),
        lambda x, kernel, bias, query: (softmax(np.tanh(x @ kernel + bias) @ query) * x).sum(0),
    ),
    "GroupSoftmax": (GroupSoftmax, lambda x: softmax(x).max(0)),
    "RollingPooling": (
        lambda: RollingPooling(2),
        lambda x: np.concatenate([x[:1], (x[1:] + x[:-1]) / 2]).max(0),
    ),
    "EmbeddingBag": (
        lambda: EmbeddingBag(TOKENS, 4, mask_zero=True, embeddings_initializer="he_normal"),
        lambda tokens, table: table[tokens].mean(0),
    ),
}
# These keep the rows, so a max follows them.
BY_ROW = ("GroupSoftmax", "RollingPooling")
FORMS = [
    ("sequential", "padded"),
    ("functional", "padded"),
    ("functional", "packed"),
    ("subclassed", "padded"),
    ("subclassed", "packed"),
]
# graph_network.py, which has this layer and the call keywords and options of the others.
GRAPH = "GroupBroadcast"
CASES = [(kind, *form) for kind in KINDS for form in FORMS] + [(GRAPH, *form) for form in FORMS[1:]]
# A bag with every option, beside a lookup from its table, which a lazy optimizer trains.
TABLE = "EmbeddingBag+lookup"
CASES += [(TABLE, "functional", "padded"), (TABLE, "subclassed", "packed")]
# Some of the sequences are too short for this one.
COUNTING = "GroupPooling+missing"
CASES += [(COUNTING, "sequential", "padded"), (COUNTING, "functional", "packed")]
LAYERS = KINDS | {
    COUNTING: (
        lambda: GroupPooling("std", empty=-1, skipna=True, min_count=3, ddof=1),
        lambda x: x.std(0, ddof=1) if len(x) >= 3 else np.full(WIDTH, -1),
    )
}


def bag_with_options():
    return EmbeddingBag(
        TOKENS,
        4,
        mask_zero=True,
        embeddings_regularizer=keras.regularizers.L2(0.01),
        embeddings_constraint=keras.constraints.MaxNorm(1, axis=1),
        weights=np.random.default_rng(0).uniform(-0.7, 0.7, (TOKENS, 4)),
        sparse=True,
    )


def stack_of(kind, packed):
    """The layers from the input to the output. Padding is zero, and Masking finds it."""
    if kind == GRAPH:
        return graph_network.make_layers(TOKENS, packed)
    if kind == TABLE:
        return [bag_with_options(), GroupPooling("max"), keras.layers.Dense(1)]
    layers = [] if packed or kind == "EmbeddingBag" else [keras.layers.Masking()]
    layers += [] if kind == "EmbeddingBag" else [keras.layers.Dense(WIDTH)]
    layers += [LAYERS[kind][0](), *([GroupPooling("max")] if kind in BY_ROW else [])]
    return [*layers, keras.layers.Dense(1)]


def example_of_each_row(lengths, x):
    """In Keras's own ops, which a fresh process can load."""
    ops = keras.ops
    ends = ops.cumsum(ops.cast(lengths, "int32"))
    counts = ops.cumsum(ops.cast(ops.ones_like(ops.sum(x, -1)), "int32"))
    return ops.sum(ops.cast(ops.expand_dims(counts, 1) > ops.expand_dims(ends, 0), "int32"), 1)


@keras.saving.register_keras_serializable("tests")
def mse(targets, outputs):
    """Keras compiles a float16 mean with XLA, which the emulated cards lack."""
    return keras.losses.mean_squared_error(targets, keras.ops.cast(outputs, "float32"))


def through(layers, inputs):
    if isinstance(inputs, dict) and "receivers" in inputs:
        return graph_network.through(layers, inputs)
    x = inputs["values"] if isinstance(inputs, dict) else inputs
    if getattr(layers[0], "sparse", False):
        bag, pooling, dense = layers
        grouping = {"lengths": inputs["lengths"]} if isinstance(inputs, dict) else {}
        return dense(bag(x, **grouping) + pooling(bag.lookup(x), **grouping))
    for layer in layers:
        takes_lengths = isinstance(inputs, dict) and type(layer).__name__ in KINDS
        if takes_lengths and isinstance(layer, RollingPooling):
            x = layer(x, keys=example_of_each_row(inputs["lengths"], x))
        else:
            x = layer(x, lengths=inputs["lengths"]) if takes_lengths else layer(x)
    return x


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, kind, packed, **keywords):
        super().__init__(**keywords)
        self.kind, self.packed, self.stack = kind, packed, stack_of(kind, packed)

    def get_config(self):
        return {"kind": self.kind, "packed": self.packed}

    def call(self, inputs):
        return through(self.stack, inputs)


@dataclasses.dataclass
class Case:
    kind: str
    style: str
    layout: str

    def __post_init__(self):
        keras.utils.set_random_seed(0)
        random, packed = np.random.default_rng(0), self.layout == "packed"
        if self.kind in ("EmbeddingBag", TABLE, GRAPH):
            self.sequences = [random.integers(1, TOKENS, size, np.int32) for size in LENGTHS]
        else:
            self.sequences = [random.standard_normal((size, WIDTH), "f") for size in LENGTHS]
        dtype, inner = self.sequences[0].dtype.name, self.sequences[0].shape[1:]
        if self.kind == GRAPH:
            self.graphs = graph_network.draw(random, self.sequences, packed)
            self.batch, self.data = graph_network.batches(self.graphs, TARGETS, BATCH, packed)
            inputs = {
                name: keras.Input([None] * (array.ndim - 1), dtype=array.dtype.name, name=name)
                for name, array in self.batch.items()
            }
        elif packed:
            self.batch = {"lengths": LENGTHS, "values": np.concatenate(self.sequences)}
            self.data = [tps.pack(self.sequences, TARGETS, batch_size=BATCH, pad_multiple=16)]
            inputs = {
                "lengths": keras.Input((), dtype="int32", name="lengths"),
                "values": keras.Input(inner, dtype=dtype, name="values"),
            }
        else:
            self.batch = keras.utils.pad_sequences(self.sequences, dtype=dtype, padding="post")
            self.data = [self.batch, TARGETS]
            inputs = keras.Input((None, *inner), dtype=dtype)
        if self.style == "sequential":
            self.model = keras.Sequential([inputs, *stack_of(self.kind, packed)])
        elif self.style == "functional":
            self.model = keras.Model(inputs, through(stack_of(self.kind, packed), inputs))
        else:
            self.model = Subclassed(self.kind, packed)
            self.model(self.batch)
        name = self.kind.partition("+")[0]
        self.layer = next(each for each in self.model.layers if type(each).__name__ == name)

    def tensors(self):
        return tf.nest.map_structure(tf.constant, self.batch)

    def expected(self):
        """The model's outputs from its weights, one sequence at a time."""
        if self.kind == GRAPH:
            layers = [self.model.get_layer(name) for name in graph_network.WITH_WEIGHTS]
            return graph_network.expected(self.graphs, *(each.get_weights() for each in layers))
        *weights, kernel, bias = self.model.get_weights()
        sequences = self.sequences
        if self.kind == TABLE:
            pooled = [weights[0][each].mean(0) + weights[0][each].max(0) for each in sequences]
            return np.stack(pooled) @ kernel + bias
        if self.kind != "EmbeddingBag":
            sequences = [rows @ weights[0] + weights[1] for rows in sequences]
        pooled = [LAYERS[self.kind][1](rows, *self.layer.get_weights()) for rows in sequences]
        return np.stack(pooled) @ kernel + bias

    def check_training(self, tolerance=1e-5, jit_compile=False):
        """Returns the trained weights."""
        is_lazy = self.kind == TABLE
        optimizer = LazyAdam(0.02, epsilon=1e-3) if is_lazy else keras.optimizers.SGD(0.05)
        metrics = [mse] if is_lazy else None
        self.model.compile(optimizer, "mse", metrics=metrics, jit_compile=jit_compile)
        assert self.model.jit_compile == jit_compile
        before, first_loss = self.model.get_weights(), np.mean((self.expected() - TARGETS) ** 2)
        self.model.fit(*self.data, epochs=3, shuffle=False, verbose=0)
        loss = np.mean((self.expected() - TARGETS) ** 2)
        assert loss < first_loss
        # The first kernel is upstream of the layer, or else its table.
        assert np.abs(self.model.get_weights()[0] - before[0]).max() > 1e-4
        logs = self.model.evaluate(*self.data, verbose=0, return_dict=True)
        assert logs["mse" if is_lazy else "loss"] == pytest.approx(loss, abs=tolerance)
        if is_lazy:  # the regularizer and the constraint
            assert logs["loss"] > logs["mse"] + 0.02
            assert np.linalg.norm(self.layer.get_weights()[0], axis=1).max() < 1 + 1e-6
        predicted = self.model.predict(self.data[0], verbose=0).astype(np.float32)
        np.testing.assert_allclose(predicted, self.expected(), atol=tolerance)
        return self.model.get_weights()


LAYOUTS = ["packed", "padded"]


@pytest.mark.parametrize(("kind", "style", "layout"), CASES)
def test_training_summary_and_config(kind, style, layout, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    case = Case(kind, style, layout)
    case.check_training()

    lines = []
    case.model.summary(print_fn=lambda text, **_: lines.extend(text.splitlines()))
    line = next(line for line in lines if f" {case.layer.name} " in line)
    size, front = ("None", "None, None") if style != "subclassed" else ("8", "8, 5")
    if layout == "packed":
        front = "None" if style != "subclassed" else str(LENGTHS.sum())
    if (kind, style) == (TABLE, "functional"):  # Keras shows the last call, which is the lookup
        size = front
    widths = {"GroupPooling": 2 * WIDTH, "EmbeddingBag": 4, TABLE: 4, GRAPH: 4}
    assert f"({front if kind in (*BY_ROW, GRAPH) else size}, {widths.get(kind, WIDTH)})" in line

    config = case.layer.get_config()
    assert type(case.layer).from_config(json.loads(json.dumps(config))).get_config() == config
    case.model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(reloaded(case.batch), case.expected(), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [*itertools.product([*KINDS, GRAPH], LAYOUTS), (TABLE, "packed"), (COUNTING, "packed")],
)
def test_xla_trains_to_the_same_weights(kind, layout):
    plain, compiled = (
        Case(kind, "functional", layout).check_training(jit_compile=flag) for flag in (False, True)
    )
    for expected, actual in zip(plain, compiled, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


POLICIES = ["mixed_float16", "mixed_bfloat16"]


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("kind", "layout", "policy"),
    [
        *itertools.product(KINDS, LAYOUTS, POLICIES),
        *zip([GRAPH] * 2, LAYOUTS, POLICIES, strict=True),
        (TABLE, "padded", "mixed_float16"),
        (COUNTING, "padded", "mixed_float16"),
    ],
    indirect=["policy"],
)
def test_mixed_precision(kind, layout, policy):
    case = Case(kind, "functional", layout)
    assert case.layer.output.dtype == policy.removeprefix("mixed_")
    assert all(weight.dtype == "float32" for weight in case.layer.weights)
    case.check_training({"mixed_float16": 0.01, "mixed_bfloat16": 0.05}[policy])


RELOAD = """
import pathlib, pickle, sys
import keras, numpy as np, tensorflow as tf
import tf_partial_sum

for folder in pathlib.Path(sys.argv[1]).iterdir():
    batch = pickle.loads((folder / "batch.pickle").read_bytes())
    exported = tf.saved_model.load(folder / "exported")
    np.save(folder / "exported.npy", exported.serve(batch))
    if (folder / "model.keras").exists():
        np.save(folder / "saved.npy", keras.saving.load_model(folder / "model.keras")(batch))
"""


def test_files_load_in_a_fresh_process(tmp_path):
    cases = {tmp_path / "_".join(case): Case(*case) for case in CASES}
    for folder, case in cases.items():
        folder.mkdir()
        (folder / "batch.pickle").write_bytes(pickle.dumps(case.batch))
        if case.style == "subclassed":  # Keras would guess float32 for every input
            signature = [tf.nest.map_structure(tf.TensorSpec.from_tensor, case.tensors())]
            case.model.export(folder / "exported", verbose=False, input_signature=signature)
        else:
            case.model.export(folder / "exported", verbose=False)
            case.model.save(folder / "model.keras")
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True, timeout=300)
    for folder, case in cases.items():
        for name in ["exported.npy", *(["saved.npy"] if case.style != "subclassed" else [])]:
            np.testing.assert_allclose(np.load(folder / name), case.expected(), atol=1e-5)


def test_xla_compiles_an_exported_embedding_bag(tmp_path):
    case = Case("EmbeddingBag", "functional", "packed")
    case.model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    compiled = tf.function(loaded.serve, jit_compile=True)
    np.testing.assert_allclose(compiled(case.tensors()), case.expected(), atol=1e-5)


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize("kind", ["GroupPooling", "AttentionPooling", "EmbeddingBag"])
def test_padded_groups_reach_neither_later_layers_nor_the_loss(kind, jit_compile, tmp_path):
    tokens, spans = keras.Input((None,), dtype="int32"), keras.Input((None, 2), dtype="int32")
    rows = (
        tokens if kind == "EmbeddingBag" else keras.layers.Embedding(5, 3, mask_zero=True)(tokens)
    )
    words = (GroupPooling() if kind == "GroupPooling" else KINDS[kind][0]())(rows, ranges=spans)
    words = keras.layers.Dense(1, bias_initializer="ones")(words)
    outputs = [words, keras.layers.GlobalAveragePooling1D()(words)]
    keras.Model([tokens, spans], outputs).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile("sgd", ["mse", None], jit_compile=jit_compile)

    # The second span has only padding in it, and the last two are empty.
    batch = [np.array([[1, 2, 3, 0]]), np.array([[[0, 2], [3, 4], [1, 3], [0, 0], [-1, -1]]])]
    is_real = np.array([[True, False, True, False, False]])
    each, mean = model.predict(batch, verbose=0)
    np.testing.assert_allclose(mean, each[is_real].mean(), rtol=1e-5)
    targets = [np.where(is_real, 0.0, 1e3)[..., None], mean]
    loss = model.fit(batch, targets, verbose=0).history["loss"]
    np.testing.assert_allclose(loss, np.mean(each[is_real] ** 2), rtol=1e-5)


@keras.saving.register_keras_serializable("tests")
class Messages(keras.Model):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.head = keras.layers.Dense(1)

    def call(self, inputs):
        x, gather, ids, mask = inputs
        return self.head(tps.pool(x, gather=gather, ids=ids, mask=mask))


def test_a_subclassed_model_that_calls_pool_keeps_its_weights(tmp_path):
    model, index = Messages(), np.array([1, 0, 1])
    batch = [np.float32([[1, 2], [3, 4]]), index, index, index > 0]
    expected = model(batch)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(batch), expected
    )
