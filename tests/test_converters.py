"""Portable models in LiteRT, with built-in ops only, and in ONNX Runtime."""

import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import oracle
import problems
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tf_partial_sum as tps

POOLED = ["sum", "mean", "max"]
GROUPS = 4


def to_litert(model, folder):
    tps.export(model, folder / "model", portable=True)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.canonicalizing_inf_as_min_max_float = False
    runner = Interpreter(model_content=converter.convert()).get_signature_runner("serving_default")
    return lambda batch: runner(**batch)["output_0"]


def to_onnx(model, folder):
    with tps.portable():
        model.export(folder / "model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda batch: session.run(None, batch)[0]


@pytest.fixture(params=[to_litert, to_onnx], ids=["litert", "onnx"])
def convert(request, tmp_path):
    """convert(function, example, is_static) gives a function from a batch to the result."""

    def convert(function, example, is_static=False):
        def shape_of(name, array):
            known = array.ndim if is_static else int(name in ("x", "ranges"))
            return (None,) * (array.ndim - known) + array.shape[array.ndim - known :]

        inputs = {
            name: keras.Input(batch_shape=shape_of(name, array), dtype=array.dtype.name, name=name)
            for name, array in example.items()
        }
        model = keras.Model(inputs, function(**inputs))
        model(tf.nest.map_structure(np.zeros_like, example))  # or Keras refuses to write ONNX
        return request.param(model, tmp_path)

    return convert


def draw(random, grouping, batch, rows):
    """The second group is empty, and rows that are masked hold NaN."""
    x, mask = random.normal(size=(*batch, rows, 3)), random.random((*batch, rows)) < 0.8
    x[~mask] = np.nan
    ranges = np.sort(random.integers(0, rows + 1, (*batch, GROUPS, 2)))
    ranges[..., 1, :] = -1
    lengths = random.integers(0, rows // 3 + 1, (*batch, GROUPS)) * [1, 0, 1, 1]
    indices = {
        "ranges": ranges,
        "lengths": lengths,
        "splits": np.cumsum(np.insert(lengths, 0, 0, -1), -1),
        "ids": random.choice([-1, 0, 2, 3], (*batch, rows)),
    }
    chosen = {grouping: np.int32(indices[grouping])} if grouping in indices else {}
    return {"x": np.float32(x), "mask": mask, **chosen}


def count_of(keywords):
    return {"num_groups": GROUPS} if "ids" in keywords else {}


def expected(names, x, **keywords):
    results = [oracle.pool(x, name, x.ndim - 2, **keywords, **count_of(keywords)) for name in names]
    return np.concatenate(results, -1)


def pooling(x, **keywords):
    return tps.layers.GroupPooling(POOLED)(x, **keywords, **count_of(keywords))


@pytest.mark.parametrize(
    ("grouping", "batch"), [("lengths", ()), ("ids", (2,)), ("ranges", (2,)), ("mask", (2,))]
)
def test_group_pooling_at_any_size(grouping, batch, convert, random):
    converted = convert(pooling, draw(random, grouping, batch, 9))
    for rows in (9, 700, 1):
        given = draw(random, grouping, batch, rows)
        np.testing.assert_allclose(converted(given), expected(POOLED, **given), 1e-5, 1e-5)


def test_the_mask_of_pooled_groups_reaches_the_next_layer(convert, random):
    def words_then_sentence(x, **keywords):
        return tps.layers.GroupPooling("mean")(tps.layers.GroupPooling("max")(x, **keywords))

    given = draw(random, "lengths", (2,), 30)
    has_rows = expected(["count"], **given)[..., 0] > 0
    means = expected(["mean"], expected(["max"], **given), mask=has_rows)
    np.testing.assert_allclose(convert(words_then_sentence, given)(given), means, 1e-5, 1e-6)


def test_missing_values_and_scans(convert):
    def scans(both):
        return tf.concat(tps.scan(both[0], ["sum", "prod"], lengths=both[1], reverse=True), 2)

    def features(x, lengths):
        running = keras.layers.Lambda(scans, output_shape=(5, 2))
        options = {"skipna": True, "min_count": 2, "ddof": 1, "empty": -1}
        pooled = tps.layers.GroupPooling(["mean", "var"], **options)(x, lengths=lengths)
        return keras.ops.concatenate([pooled, running([x, lengths])], 1)

    x = np.float32([[np.nan, 4, 2, np.nan, np.inf], [1, 2, 3, 4, 5]])
    given = {"x": x[..., None], "lengths": np.int32([[3, 2], [1, 4]])}
    wanted = [
        [[3, 2], [-1, -1], [np.nan] * 2, [6, 8], [2, 2], [np.nan] * 2, [np.inf] * 2],
        [[-1, -1], [3.5, 5 / 3], [1, 1], [14, 120], [12, 60], [9, 20], [5, 5]],
    ]
    np.testing.assert_allclose(convert(features, given, is_static=True)(given), wanted, 1e-6)


def test_rolling_windows_by_key_and_time(convert, random):
    times, keys = np.int32(random.integers(0, [[[20]], [[2]]], (2, 2, 12)))
    given = {"x": np.float32(random.normal(size=(2, 12, 3))), "times": times, "keys": keys}
    layer = tps.layers.RollingPooling(9)
    converted = convert(lambda x, **events: layer(x, **events), given, is_static=True)
    ages = times[..., None] - times[:, None]
    holds = (ages >= 0) & (ages < 9) & (keys[..., None] == keys[:, None])
    means = holds @ given["x"] / holds.sum(-1, keepdims=True)
    np.testing.assert_allclose(converted(given), means, 1e-5, 1e-6)


def test_a_bad_index_turns_its_group_nan(convert):
    given = {"x": np.float32([[1], [2], [4]]), "lengths": np.int32([2, 2])}
    results = convert(pooling, given, is_static=True)(given)
    np.testing.assert_array_equal(results, [[3, 1.5, 2], [np.nan] * 3])


OTHERS = [name for name in problems.FOR_FLOATS if name not in ("sum", "mean", "max")]


# In parts, because the time of a conversion grows with the square of the graph.
@pytest.mark.parametrize(
    "names", [OTHERS[::3], OTHERS[1::3], OTHERS[2::3], ["mean", "attention"]], ids="-".join
)
@pytest.mark.parametrize("grouping", ["splits", "ranges"])
def test_the_other_reductions(grouping, names, convert, random):
    given = draw(random, grouping, (), 15)
    given["x"][2], given["mask"][2] = [np.nan, np.inf, -np.inf], True
    weights = np.float32(random.uniform(0.5, 2, 15))
    options = {"weights": weights} if "attention" in names else {"empty": 7}

    def pool(tensors):
        results = tps.pool(**tensors, reduce=names, **options)
        return tf.concat([tf.cast(result, tf.float32) for result in results], -1)

    wanted = expected(names, **given, **options)
    layer = keras.layers.Lambda(pool, lambda _: wanted.shape)
    converted = convert(lambda **inputs: layer(inputs), given, is_static=True)
    np.testing.assert_allclose(converted(given), wanted, 1e-5, 1e-5)


def test_order_statistics_at_any_size(convert, random):
    def statistics(given):
        pooled = tps.pool(**given, reduce=["p30", "nunique"], skipna=True, empty=7)
        results = [*(result[:, None] for result in pooled), *tps.top_k(**given, k=2)]
        return tf.concat([tf.cast(result, tf.float32) for result in results], 1)

    layer = keras.layers.Lambda(statistics, lambda _: (None, 6, 3))
    converted = convert(lambda **inputs: layer(inputs), draw(random, "ranges", (), 9))
    for rows in (9, 100):
        given = draw(random, "ranges", (), rows)
        given["x"] = given["x"].round(1)
        given["x"][::4] = [np.nan, np.inf, -np.inf]
        np.testing.assert_allclose(converted(given), statistics(given), 1e-5, 1e-6)


def test_from_groups_to_rows_and_back(convert, random):
    def attend(given):
        x, edges = tf.reshape(given["x"], [-1, 3, 1]), {"ids": given["ids"], "mask": given["mask"]}
        queries = np.float32(np.arange(3 * GROUPS).reshape(GROUPS, 3, 1) / 9)
        logits = tps.log_softmax(tps.dot(queries, x, **edges), **edges, num_groups=GROUPS)
        pooled = tps.pool(x, "mean", weights=tf.exp(logits), **edges, num_groups=GROUPS)
        return tf.concat([tps.broadcast(pooled[..., 0], **edges), logits], -1)

    layer = keras.layers.Lambda(attend, lambda _: (None, 6))
    converted = convert(lambda **inputs: layer(inputs), draw(random, "ids", (), 9))
    for rows in (9, 100):
        given = draw(random, "ids", (), rows)
        np.testing.assert_allclose(converted(given), attend(given), 1e-5, 1e-6)


@pytest.mark.parametrize("kind", ["AttentionPooling", "GroupSoftmax", "EmbeddingBag"])
def test_the_other_layers(kind, convert, random):
    given = draw(random, "lengths", (), 30)
    layer = getattr(tps.layers, kind)(*([5, 3] if kind == "EmbeddingBag" else []))
    if kind == "EmbeddingBag":
        given["x"] = np.int32(random.integers(0, 5, 30))

    def apply(x, **keywords):
        return layer(x, **keywords)

    converted = convert(apply, given, is_static=True)
    native = apply(**{name: tf.constant(array) for name, array in given.items()})
    np.testing.assert_allclose(converted(given), native, 1e-5, 1e-6)


def test_attention_on_a_graph_of_any_size_in_litert(random, tmp_path):
    given = {"x": np.float32(random.normal(size=(8, 4))), "ids": np.int32(random.integers(0, 7, 8))}
    x, ids = keras.Input((4,), name="x"), keras.Input((), dtype="int32", name="ids")
    attended = tps.layers.AttentionPooling(num_heads=2)(x, query=x, gather=7 - ids, ids=ids)
    model = keras.Model({"ids": ids, "x": x}, attended)
    np.testing.assert_allclose(to_litert(model, tmp_path)(given), model(given), 1e-5, 1e-6)


def test_a_float16_table(convert):
    def bags(tokens):
        return tps.pool(np.float16([[1], [2], [4]]), "sum", gather=tokens, lengths=[2, 1])

    given, layer = {"tokens": np.int32([2, 0, 1])}, keras.layers.Lambda(bags, lambda _: (2, 1))
    converted = convert(lambda tokens: keras.ops.cast(layer(tokens), "float32"), given, True)
    assert converted(given).tolist() == [[5], [2]]


def test_a_float16_table_as_an_input(convert):
    given = {"x": np.float32([[1], [2], [4]]), "tokens": np.int32([2, 0, 1])}

    def bags(pair):
        sums = tps.pool(tf.cast(pair[0], tf.float16), "sum", gather=pair[1], lengths=[2, 1])
        return tf.cast(sums, tf.float32)

    layer = keras.layers.Lambda(bags, lambda _: (2, 1))
    assert convert(lambda x, tokens: layer([x, tokens]), given, True)(given).tolist() == [[5], [2]]


def test_float16_weights_from_a_saved_model_to_onnx(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(np.tile(np.float16([[1], [2], [4]]), (2_000_000, 1)))
    module.bags = tf.function(
        lambda tokens: tps.pool(module.table, "sum", gather=tokens, lengths=[2, 1]),
        input_signature=[tf.TensorSpec([3], tf.int32)],
    )
    tps.export(module, tmp_path / "model", portable=True)
    options = ["--saved-model", tmp_path / "model", "--output", tmp_path / "model.onnx"]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"tokens": np.int32([2, 0, 1])})[0].tolist() == [[5], [2]]


def test_a_number_of_groups_that_only_the_run_reveals(convert):
    given = {"x": np.float32([[1], [2], [4]]), "ids": np.int32([2, 0, 2])}
    converted = convert(lambda x, ids: tps.layers.GroupPooling("sum")(x, ids=ids), given)
    assert converted(given).tolist() == [[2], [0], [5]]
