"""Stores what this release promises to keep: python tests/stored/write.py VERSION"""

import inspect
import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.python.framework import op_def_registry

import tf_partial_sum as tps
from tf_partial_sum._reductions import BOOL, FLOAT, REDUCTIONS

OPS = [f"PartialSum>{name}" for name in ("Pool", "Spread", "Softmax", "WindowRanges")]
BATCH = {
    "spans": np.int32([[[0, 2], [1, 4], [0, 0]]]),
    "tokens": np.int32([[3, 1, 4, 0]]),
}
X = np.float32([[3, -1], [1, 5], [4, 5], [2, 6]])


def op_definitions():
    return {name: json_format.MessageToDict(op_def_registry.get(name)) for name in OPS}


def signatures():
    """For each public callable, the name, kind and default of its parameters."""
    public = {name: getattr(tps, name) for name in tps.__all__ if callable(getattr(tps, name))}
    for name in tps.layers.__all__:
        layer = getattr(tps.layers, name)
        public |= {f"layers.{name}": layer.__init__, f"layers.{name}.call": layer.call}
    return {
        name: [
            f"{each.kind.name} {each.replace(annotation=each.empty)}"
            for each in inspect.signature(function).parameters.values()
        ]
        for name, function in public.items()
    }


def every_layer():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    spans = keras.Input((None, 2), dtype="int32", name="spans")
    rows = keras.layers.Embedding(5, 2, "he_normal", mask_zero=True)(tokens)
    words = tps.layers.GroupPooling(["mean", "max"], axis=1, empty=-1.5)(rows, ranges=spans)
    bags = tps.layers.EmbeddingBag(5, 2, ["sum", "min"], True, "he_normal")(tokens)
    outputs = {
        "words": words,
        "shares": tps.layers.GroupSoftmax(axis=1)(words),
        "sentences": tps.layers.AttentionPooling(3)(words, mask=words._keras_mask),
        "bags": bags,
    }
    return keras.Model({"spans": spans, "tokens": tokens}, outputs)


def every_op(x):
    floats = [name for name, each in REDUCTIONS.items() if FLOAT in each.kinds]
    floats.remove("attention")
    bools = [name for name, each in REDUCTIONS.items() if each.kinds == (BOOL,)]
    results = {}
    for grouping, keywords in {
        "ranges": {"ranges": tps.window_ranges(tf.range(tf.shape(x)[0]), 2, lengths=[3, 1])},
        "splits": {"splits": [0, 3, 3, 4], "mask": [True, False, True, True]},
        "lengths": {"lengths": [1, 3], "gather": [2, 2, 0, 1]},
        "ids": {"ids": [1, -1, 1, 0], "num_groups": 3},
        "whole": {"axis": 0},
    }.items():
        with tf.GradientTape() as tape:
            tape.watch(x)
            pooled = dict(zip(floats, tps.pool(x, floats, empty=7, **keywords), strict=True))
            pooled["attention"] = tps.pool(x, "attention", weights=x[:, 0], **keywords)
        gradient = tape.gradient([each for each in pooled.values() if each.dtype == x.dtype], x)
        pooled |= zip(bools, tps.pool(x > 2, bools, **keywords), strict=True)
        pooled["gradient"] = tf.convert_to_tensor(gradient)
        results |= {f"{grouping}_{name}": result for name, result in pooled.items()}
    return results | {"softmax": tps.softmax(x, ids=[1, -1, 1, 0])}


def main(version):
    folder = Path(__file__).with_name(version)
    folder.mkdir()
    keras.utils.set_random_seed(0)
    model = every_layer()
    model.save(folder / "model.keras")
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("layers", model, [tf.nest.map_structure(tf.type_spec_from_value, BATCH)])
    archive.add_endpoint("ops", every_op, [tf.TensorSpec([None, 2])])
    archive.write_out(str(folder / "saved_model"), verbose=False)
    results = model(BATCH) | every_op(tf.constant(X))
    for name, content in {
        "ops": op_definitions(),
        "signatures": signatures(),
        "results": {name: result.numpy().tolist() for name, result in results.items()},
    }.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
