"""Stores what this release promises to keep: python tests/store_release.py VERSION

stored/write.py makes the files that every set has. This adds those for what came after 0.1.0.
"""

import inspect
import json
import re
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from stored import write
from tensorflow.python.framework import op_def_registry

import tf_partial_sum as tps

TESTS = Path(__file__).parent
OPS = re.findall(r'REGISTER_OP\("(.*)"\)', (TESTS.parent / "cc/tensorflow/ops.cc").read_text())
X = np.float32([[3, -1], [1, np.nan], [4, 5], [2, 6], [-2, 0.5]])
EVENTS = {
    "bags": np.int32([[1, 2, 0], [3, 3, 4], [0, 0, 0], [2, 0, 0]]),
    "items": np.int32([4, 1, 2, 2]),
    "keys": np.int64([7, 7, 9, 7]),
    "receivers": np.int32([1, 0, 1, 3]),
    "senders": np.int32([0, 2, 3, 1]),
    "times": np.int64([30, 10, 20, 25]),
}
TARGETS = np.float32([[1], [-1], [0.5], [2]])


def op_definitions():
    return {name: json_format.MessageToDict(op_def_registry.get(name)) for name in OPS}


def signatures():
    others = {"layers.EmbeddingBag.lookup": tps.layers.EmbeddingBag.lookup}
    for name in tps.optimizers.__all__:
        others[f"optimizers.{name}"] = getattr(tps.optimizers, name).__init__
    return write.signatures() | {
        name: [
            f"{each.kind.name} {each.replace(annotation=each.empty)}"
            for each in inspect.signature(function).parameters.values()
        ]
        for name, function in others.items()
    }


def every_layer_option():
    given = {
        name: keras.Input(array.shape[1:], dtype=array.dtype.name, name=name)
        for name, array in EVENTS.items()
    }
    edges = {"gather": given["senders"], "ids": given["receivers"]}
    table = tps.layers.EmbeddingBag(
        6,
        4,
        mask_zero=True,
        embeddings_regularizer=keras.regularizers.L2(0.01),
        embeddings_constraint=keras.constraints.MaxNorm(3, axis=1),
        weights=np.random.normal(size=(6, 4)),
        sparse=True,
    )
    nodes = table(given["bags"]) + table.lookup(given["items"])
    spread = tps.layers.GroupPooling(
        ["std", "p75"], empty=0.25, skipna=True, min_count=2, ddof=1, mask_empty=False
    )
    rolling = tps.layers.RollingPooling(15, ["max", "median"], "left", 2, empty=-1.0, skipna=True)
    decaying = tps.layers.RollingPooling(None, halflife=5)
    features = [
        spread(nodes, like=nodes, **edges),
        tps.layers.AttentionPooling(num_heads=2)(nodes, query=nodes, **edges),
        tps.layers.GroupBroadcast()(nodes, ids=given["senders"]),
        rolling(nodes, times=given["times"], keys=given["keys"]),
        decaying(nodes, times=given["times"]),
    ]
    return keras.Model(given, keras.layers.Dense(1)(keras.ops.concatenate(features, -1)))


def predictions_around_a_step(model):
    """The second depends on the optimizer's state."""
    before = model(EVENTS)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(EVENTS) - TARGETS) ** 2) + sum(model.losses)
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return np.stack([before, model(EVENTS)])


def every_function(x):
    ids, times = tf.constant([1, 0, 1, -1, 1]), tf.constant([5, 1, 2, 2, 4], tf.int64)
    edges = {"ids": ids, "gather": tf.constant([4, 2, 0, 0, 3])}
    gaps = {"skipna": True, "min_count": 2, "ddof": 1, "empty": 7}
    with tf.GradientTape() as tape:
        tape.watch(x)
        whole = tf.where(tf.math.is_nan(x), 0.0, x)
        heads = whole[..., None] * [1.0, -0.5]
        logits = tps.dot(heads[:2], heads, **edges)
        results = {
            "dot": logits,
            "heads": tps.pool(heads, "attention", weights=logits, num_groups=2, **edges),
            "weighted_std": tps.pool(whole, "std", weights=tf.abs(whole), lengths=[3, 2]),
            "skipna": tps.pool(x, "var", lengths=[3, 2], **gaps),
            "median": tps.pool(x, "median", ranges=[[0, 4], [1, 5], [1, 2]], **gaps),
            "top_k": tps.top_k(whole, 2, ids=ids, empty=-9)[0],
            "broadcast": tps.broadcast(whole[:2], ids=ids),
            "log_softmax": tps.log_softmax(whole, lengths=[3, 2]),
            "scan": tps.scan(whole, "max", ids=ids, reverse=True, exclusive=True),
            "last_rows": tps.rolling(whole, 3, "std", ddof=1),
            "rolling": tps.rolling(x, 3, times=times, keys=ids, max_rows=2, skipna=True),
            "as_of": tps.rolling(whole, None, "sum", times=times, at=[0, 4], halflife=2),
        }
        total = sum(tf.reduce_sum(result**2) for result in results.values())
    nunique = tps.pool(x, "nunique", splits=[0, 2, 5])
    return results | {"gradient": tf.convert_to_tensor(tape.gradient(total, x)), "nunique": nunique}


def save_functions(folder):
    """A function that was traced before the save keeps the ops that only the CPU has."""
    module, spec = tf.Module(), tf.TensorSpec([None, 2])
    module.anywhere = tf.function(every_function, [spec], autograph=False)
    module.on_the_cpu = tf.function(every_function, autograph=False).get_concrete_function(spec)
    tf.saved_model.save(module, folder)


def save_lazy_step(folder):
    """With the definitions of its ops, and what two steps give."""
    table, optimizer = tf.Variable(np.nan_to_num(X)), tps.optimizers.LazyAdam(0.1, weight_decay=0.5)
    optimizer.build([table])

    def step():
        slopes = tps.log_softmax(tps.rolling(table, 2, axis=1), ids=[1, 0, 1, 0, 1], num_groups=2)
        optimizer.apply([tf.IndexedSlices(slopes, tf.constant([3, 0, 3, 1, 0]))], [table])
        return table.read_value()

    module = tf.Module()
    module.state = [table, *(each.value for each in optimizer.variables)]
    module.step = tf.function(step, autograph=False).get_concrete_function()
    tf.saved_model.save(module, folder / "lazy_step")
    used = {op.type for op in module.step.graph.get_operations()}
    ops = {name: definition for name, definition in op_definitions().items() if name in used}
    write_lines(
        folder / "lazy_step.json", ops | {"tables": [step().numpy().tolist() for _ in "12"]}
    )


def write_lines(path, content):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(version):
    write.main(version)
    folder = TESTS / "stored" / version
    save_lazy_step(folder)
    save_functions(folder / "functions")
    results = every_function(tf.constant(X))
    predictions = {}
    for name in tps.optimizers.__all__:
        model = every_layer_option()
        model.compile(getattr(tps.optimizers, name)(0.1, weight_decay=0.01), "mse")
        model.fit(EVENTS, TARGETS, epochs=2, shuffle=False, verbose=0)
        model.save(folder / f"{name}.keras")
        predictions[name] = predictions_around_a_step(model).tolist()
    for name, content in {
        "ops": op_definitions(),
        "signatures": signatures(),
        "functions": {name: result.numpy().tolist() for name, result in results.items()},
        "training": predictions,
    }.items():
        write_lines(folder / f"{name}.json", content)


if __name__ == "__main__":
    main(*sys.argv[1:])
