"""One test for each function of _internals.py, which names what an upgrade has taken away."""

import collections
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import ops_of
from tensorflow.core.protobuf import saved_model_pb2

import tf_partial_sum as tps
from tf_partial_sum import _internals as internals
from tf_partial_sum.layers import EmbeddingBag, GroupPooling

# Keras has methods of these names.
NAMES = ["build", "build_from_config", "export", "predict", "save"]


def test_each_function_has_its_test():
    functions = [
        name
        for name, function in inspect.getmembers(internals, callable)
        if inspect.getmodule(function) is internals and not name.startswith("_")
    ]
    assert functions
    assert [name for name in functions if f"test_{name}" not in globals()] == []


def test_keras_variable():
    weight = keras.layers.Layer().add_weight(shape=(1,))
    assert isinstance(weight, internals.KERAS_VARIABLE)
    assert isinstance(keras.Variable([1.0]), internals.KERAS_VARIABLE)


def test_shape_of():
    assert internals.shape_of(tf.ones([2, 3])) == (2, 3)
    assert internals.shape_of(tf.Variable([1, 2])) == (2,)
    assert internals.shape_of(tf.Variable([1, 2], shape=tf.TensorShape(None))) is None
    shapes = []
    for shape in ([None, 3], None):
        ops_of(lambda x: shapes.append(internals.shape_of(x)), tf.TensorSpec(shape))
    assert shapes == [(None, 3), None]


def test_keep_from_autograph():
    files = []

    class Rows:
        def __array__(self, dtype=None, copy=None):
            files.extend(frame.filename for frame in inspect.stack(0))
            return np.ones(3)

    tf.function(lambda: tps.pool(Rows()))()
    assert tps.pool.__code__.co_filename in files  # and not a rewritten copy of that file


def test_tracing_for_xla():
    def ask():
        return tf.constant(internals.tracing_for_xla())

    assert not ask()
    assert not tf.function(ask)()
    assert tf.function(ask, jit_compile=True)()
    assert tf.function(lambda: tf.function(ask)(), jit_compile=True)()


class Bags(tf.Module):
    def __init__(self):
        self.table = tf.Variable([1.0, 2.0, 4.0])

    def pool(self, tokens):
        return tps.pool(self.table, "sum", gather=tokens)


@pytest.fixture(params=["keras-layer", "keras-variable", "tensorflow-layer", "tensorflow-variable"])
def saved_bags(request, tmp_path):
    """Saves a function as `serve` in tmp_path, and gives the original."""
    saver, source = request.param.split("-")
    spec, tokens = tf.TensorSpec([None, 2], tf.int32), tf.constant([[0, 2]])
    module = Bags()
    module.model = keras.Sequential([keras.Input((2,), dtype="int32"), EmbeddingBag(3, 1)])
    function = module.model if source == "layer" else module.pool
    assert "DisableCopyOnRead" in ops_of(lambda tokens: function(tokens), spec)
    if saver == "tensorflow":
        module.serve = tf.function(lambda tokens: function(tokens), input_signature=[spec])
        module.serve(tokens)  # a trace from before the save must not be the one that is saved
        tf.saved_model.save(module, tmp_path)
    elif source == "layer":
        module.model.export(str(tmp_path))
    else:
        archive = keras.export.ExportArchive()
        archive.track(module)
        archive.add_endpoint("serve", function, [spec])
        archive.write_out(str(tmp_path))
    return function


def test_tracing_for_a_saved_model(saved_bags, tmp_path):
    """XLA has no kernel for DisableCopyOnRead, and a saved model may be compiled later."""
    saved = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    bodies = [
        {node.op for node in body.node_def}
        for body in saved.meta_graphs[0].graph_def.library.function
    ]
    # Not the whole file: TensorFlow's own function that writes a checkpoint has the op.
    assert {"DisableCopyOnRead" in ops for ops in bodies if "PartialSum>Pool" in ops} == {False}


def test_a_saved_gather_can_be_compiled(saved_bags, tmp_path):
    loaded, tokens = tf.saved_model.load(tmp_path), tf.constant([[0, 2]])
    compiled = tf.function(lambda tokens: loaded.serve(tokens), jit_compile=True)
    np.testing.assert_allclose(compiled(tokens), saved_bags(tokens), 1e-6)


def test_is_for_forward_mode():
    """The gradient of a gather is sparse, but forward mode can only transpose a dense one."""

    def pool(table):
        return tps.pool(table, "sum", gather=[1, 1, 0])

    table = tf.constant([1.0, 5.0])
    with tf.autodiff.ForwardAccumulator(table, tf.constant([1.0, 10.0])) as accumulator:
        total = pool(table)
    assert accumulator.jvp(total) == 21
    backward = tf.function(lambda table: tf.gradients(pool(table), table)[0])
    assert isinstance(backward(table), tf.IndexedSlices)


def test_unwanted_gradients():
    found = []

    @tf.RegisterGradient("NotesUnwanted")
    def _(op, upstream):
        found.append(internals.unwanted_gradients(op))
        return upstream, upstream

    a, b = tf.constant(1.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(b)
        total = tf.constant(3.0)
        tf.__internal__.record_gradient("NotesUnwanted", [a, b], (), [total])
    tape.gradient(total, b)
    assert found == [(0,)]


def test_read_without_copy():
    table = tf.Variable(tf.zeros([64, 16]))
    table.scatter_add(tf.IndexedSlices(tf.ones([1, 16]), tf.constant([1])))

    def shares_memory(read):
        return np.shares_memory(*(np.asarray(memoryview(read(table))) for _ in range(2)))

    assert not shares_memory(tf.convert_to_tensor)
    assert shares_memory(internals.read_without_copy)
    assert tf.reduce_sum(internals.read_without_copy(table)) == 16


def test_is_plain_variable():
    traced = []
    tf.function(lambda: None if traced else traced.append(tf.Variable(1.0)), autograph=False)()
    assert internals.is_plain_variable(tf.Variable(1.0))
    assert internals.is_plain_variable(traced[0])
    with tf.distribute.MirroredStrategy(["CPU"]).scope():
        assert not internals.is_plain_variable(tf.Variable(1.0))


def test_forget_python_numbers():
    kept, addresses = [], []
    for step in (lambda: None, lambda: None, internals.forget_python_numbers):
        step()
        kept.append(tf.convert_to_tensor(123_456))
        addresses.append(np.asarray(memoryview(kept[-1])).ctypes.data)
    assert addresses[0] == addresses[1] != addresses[2]


def test_devices_with_kernel():
    assert "CPU" in internals.devices_with_kernel("PartialSum>Pool")
    assert internals.devices_with_kernel("DecodeJpeg") == {"CPU"}


def test_the_kernels_for_xla_are_found():
    assert "XLA_CPU_JIT" in internals.devices_with_kernel("PartialSum>Pool")


def test_ops_of_saved_model(tmp_path):
    module = tf.Module()
    module.serve = tf.function(lambda x: tf.sin(x), input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, tmp_path)
    ops = internals.ops_of_saved_model((tmp_path / "saved_model.pb").read_bytes())
    # Placeholders are in the main graph, and the rest in its functions.
    assert {"Placeholder", "Sin"} <= ops
    assert "Cos" not in ops


def test_assets_of_saved_model(tmp_path):
    (tmp_path / "words.txt").write_text("a")
    module = tf.Module()
    module.words = tf.saved_model.Asset(tmp_path / "words.txt")
    tf.saved_model.save(module, tmp_path / "model")
    graph = (tmp_path / "model/saved_model.pb").read_bytes()
    assert internals.assets_of_saved_model(graph) == {"words.txt"}


def test_shards_of_checkpoint(tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(2000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(table=tf.Variable(tf.zeros(2000))).write(str(tmp_path / "a"), options)
    count = internals.shards_of_checkpoint((tmp_path / "a.index").read_bytes())
    assert count == len(list(tmp_path.glob("a.data-*"))) > 1
    for damaged in (b"", b"some text", b"\0\0\2\xff\xff"):
        assert internals.shards_of_checkpoint(damaged) == 0


def test_vectorizes():
    rows = tf.constant([[1, 2, 4], [8, 16, 32]])
    sums = tf.vectorized_map(lambda x: tps.pool(x, "sum", lengths=[2, 1]), rows, False)
    assert sums.numpy().tolist() == [[3, 4], [24, 32]]


def test_loop_output():
    """The gradient of a gather has values that vary with the loop, and rows that do not."""

    def gradient(upstream):
        table = tf.ones([2])
        with tf.GradientTape() as tape:
            tape.watch(table)
            total = tps.pool(table, "sum", gather=[1, 0, 1])
        slices = tape.gradient(total, table, upstream)
        return slices.values, slices.indices

    values, rows = tf.vectorized_map(gradient, tf.constant([1.0, 10.0, 100.0]), False)
    assert values.numpy().tolist() == [[1, 2], [10, 20], [100, 200]]
    assert rows.numpy().tolist() == [[0, 1]] * 3


def test_keras_mask():
    x = tf.constant([[[1.0], [0.0]]])
    assert internals.keras_mask(x) is None
    assert internals.keras_mask(keras.layers.Masking()(x)).numpy().tolist() == [[True, False]]


def test_with_keras_mask():
    def mean(mask):
        x = internals.with_keras_mask(tf.constant([[[1.0], [5.0]]]), mask)
        return keras.layers.GlobalAveragePooling1D()(x).numpy().item()

    assert mean(tf.constant([[True, False]])) == 1
    assert mean(None) == 3


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_starts_a_sequential_without_input(policy, tmp_path):
    token = 2**24 + 1  # float32 rounds it down
    bag = EmbeddingBag(token + 1, 1, "sum", embeddings_initializer="zeros", dtype=policy)
    floats, model = bag.dtype_policy.compute_dtype, keras.Sequential([bag])
    assert bag.compute_dtype == floats
    model(np.array([[0]]))
    bag.embeddings.value.scatter_nd_update([[token]], [[1.0]])
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        result = each(np.array([[token], [token - 1]]))
        assert result.numpy().tolist() == [[1], [0]]
        assert result.dtype.name == each.layers[0].compute_dtype == floats


def nested(bag, *front):
    return keras.Sequential([*front, keras.Sequential([bag]), keras.layers.Identity()])


@pytest.mark.parametrize("wrapping", ["once", "twice", "built", "functional"])
def test_floats_fed_to_integer_models(wrapping):
    token = 2**24 + 1
    bag = EmbeddingBag(token + 1, 1, "sum", embeddings_initializer="zeros")
    inner = nested(bag) if wrapping == "twice" else keras.Sequential([bag])
    if wrapping == "built":
        inner(np.array([[0]]))
    if wrapping == "functional":
        tokens = keras.Input((1,), dtype="int32")
        inner = keras.Model(tokens, bag(tokens))
    with pytest.warns(UserWarning, match=r"casts the tokens to float32.*keras.Input"):
        keras.Sequential([inner, keras.layers.Identity()])(np.array([[token]]))


@pytest.mark.filterwarnings("error:an outer Sequential")
def test_a_nested_sequential_with_integer_input_or_few_tokens_keeps_them():
    token = 2**24 + 1
    for size, front in ((token + 1, [keras.Input((1,), dtype="int32")]), (token, [])):
        bag = EmbeddingBag(size, 1, "sum", embeddings_initializer="zeros")
        model = nested(bag, *front)
        model(np.array([[0]]))
        bag.embeddings.value.scatter_nd_update([[size - 1]], [[1.0]])
        assert model(np.array([[size - 1], [size - 2]])).numpy().tolist() == [[1], [0]]


def test_a_saved_model_that_may_round_its_tokens_opens_and_warns():
    model = nested(EmbeddingBag(300, 1), keras.Input((1,), dtype="int32"))
    config = keras.saving.serialize_keras_object(model)
    config["config"]["layers"][0]["config"]["dtype"] = "bfloat16"
    loaded = keras.saving.deserialize_keras_object(config)
    with pytest.warns(UserWarning, match="bfloat16, which rounds those above 256"):
        loaded(np.array([[257]]))


@keras.saving.register_keras_serializable("test_internals")
class Subclassed(keras.Model):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.bag, self.dense = EmbeddingBag(5, 2), keras.layers.Dense(1)

    def call(self, inputs):
        tokens, lengths = inputs
        return self.dense(self.bag(tokens, lengths=lengths))


@keras.saving.register_keras_serializable("test_internals")
class BuildsItself(Subclassed):
    def build_from_config(self, config):
        self([keras.ops.zeros(shape) for shape in config["input_shape"]])


@pytest.mark.parametrize("kind", [Subclassed, BuildsItself])
def test_is_guessing_dtypes(kind, tmp_path):
    model, batch = kind(), [np.array([4, 0, 2]), np.array([1, 2])]
    expected = model(batch)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(reloaded(batch), expected)
    with pytest.raises(TypeError, match="tokens must be integers"):
        reloaded([np.float32(batch[0]), batch[1]])


@pytest.mark.filterwarnings("ignore:.*unbuilt state")
def test_float_ids_are_refused_in_the_rest_of_loading():
    def build_from_config(self):
        tps.pool([1.0, 2.0], ids=tf.constant([0.0, 1.5]))

    class Pools(keras.layers.Layer):
        @classmethod
        def from_config(cls, config):
            build_from_config(cls())

    config = keras.saving.serialize_keras_object(Pools())
    with pytest.raises(TypeError, match="ids must be integers"):
        keras.saving.deserialize_keras_object(config, {"Pools": Pools})
    with pytest.raises(TypeError, match="must be integers"):
        BuildsItself().build_from_config({"input_shape": [(3,), (2,)]})


@pytest.mark.filterwarnings("ignore:The structure of")
def test_models_match_inputs_by_name():
    a, b = (keras.Input((), name=name) for name in "ab")
    model = keras.Model({"a": a, "b": b}, a - b)
    [difference] = model(collections.OrderedDict(b=tf.ones(1), a=tf.zeros(1))).numpy()
    assert internals.models_match_inputs_by_name() == (difference == -1)


def test_OptimizerStages():
    seen = []

    class Staged(internals.OptimizerStages, keras.optimizers.SGD):
        def before_accumulating(self, gradients, numbers):
            seen.append(numbers)

        def clip(self, gradients):
            return [2 * each for each in super().clip(gradients)]

    first, second = keras.Variable([1.0]), keras.Variable([1.0])
    optimizer = Staged(1.0, clipvalue=3, weight_decay=0.5, gradient_accumulation_steps=2)
    optimizer.exclude_from_weight_decay([first])
    optimizer.build([first, second])
    for _ in range(2):
        optimizer.apply([tf.constant([10.0])], [second])
    assert seen == [[1], [1]]
    assert second.numpy() == 1 - 2 * 3  # with no decay
    assert [optimizer.decays(each.value) for each in (first, second)] == [False, True]
    assert optimizer.number_of(second.value) == 1


def test_slots_of():
    variables = [keras.Variable([1.0]), keras.Variable([1.0, 1.0])]
    for optimizer, expected in [
        (keras.optimizers.Adagrad(initial_accumulator_value=1.0), [5]),
        (keras.optimizers.Adam(beta_1=0.5, beta_2=0.25), [1, 3]),
        (keras.optimizers.Adam(beta_1=0.5, beta_2=0.25, amsgrad=True), [1, 3, 3]),
    ]:
        optimizer.apply([tf.zeros([1]), tf.fill([2], 2.0)], variables)
        assert [slot.numpy()[1] for slot in internals.slots_of(optimizer, variables[1])] == expected


def test_running_predict():
    answers = []

    class Asks(keras.Model):
        def call(self, x):
            answers.append(internals.running_predict())
            return x

    x = np.ones((4, 1))
    for given, size in ((None, 32), (2, 2)):
        Asks().predict(x, given, verbose=0)
        assert answers[-1][0] is x
        assert answers[-1][1] == size
    Asks().predict_on_batch(x)
    assert answers[-1] is None


def test_running_training():
    answers = []

    def loss(targets, outputs):
        answers.append(internals.running_training())
        return outputs - targets

    x, model = np.ones((4, 1)), keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", loss, run_eagerly=True)
    for method, given, size in ((model.fit, None, 32), (model.evaluate, 2, 2)):
        method(x, x, given, verbose=0)
        assert answers[-1][0] is x
        assert answers[-1][1] == size
    model.train_on_batch(x, x)
    assert answers[-1] is None


@pytest.mark.parametrize("name", NAMES)
def test_the_name_of_a_caller_changes_nothing(name):
    def caller(self, x, batch_size):
        with pytest.raises(TypeError, match="ids"):
            tps.pool([1.0, 2.0], ids=tf.constant([0.0, 1.0]))
        with pytest.raises(TypeError, match="tokens must be integers"):
            EmbeddingBag(3, 1)(tf.ones([1, 2]))
        assert self.layers[0].compute_dtype == "float32"
        assert "DisableCopyOnRead" in ops_of(Bags().pool, tf.TensorSpec([2], tf.int32))
        pooled = tf.function(lambda x, ids: GroupPooling("sum")(x, ids=ids), autograph=False)
        assert pooled(x[:batch_size], tf.zeros([batch_size], tf.int32)).numpy().tolist() == [[2]]

    caller.__code__ = caller.__code__.replace(co_name=name)
    caller(keras.Sequential([EmbeddingBag(3, 1)]), tf.ones([6, 1]), 2)
