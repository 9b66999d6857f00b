"""Trains a model, exports it both ways, and serves each from a process without this package."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import tf_partial_sum as tps

# All that a server needs. It reads a batch as JSON, and prints the predictions.
SERVER = """
import json, pathlib, sys
import tensorflow as tf

folder = pathlib.Path(sys.argv[1])
library = folder / "assets.extra/libtf_partial_sum.so"
if library.exists():
    tf.load_op_library(str(library))
model = tf.saved_model.load(folder)
batch = {name: tf.constant(value) for name, value in json.load(sys.stdin).items()}
print(json.dumps(model.serve(batch).numpy().tolist()))
"""


def build_model() -> keras.Model:
    values = keras.Input((1,), name="values")
    lengths = keras.Input((), dtype="int32", name="lengths")
    pooled = tps.layers.GroupPooling(["min", "mean", "max"])(values, lengths=lengths)
    return keras.Model({"lengths": lengths, "values": values}, keras.layers.Dense(1)(pooled))


def serve(folder: Path, batch: dict[str, np.ndarray]) -> np.ndarray:
    request = json.dumps({name: array.tolist() for name, array in batch.items()})
    reply = subprocess.check_output(
        [sys.executable, "-c", SERVER, folder], input=request, text=True
    )
    return np.array(json.loads(reply))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    keras.utils.set_random_seed(0)
    # The task: the spread of a set of numbers, from its least to its greatest.
    sets = [np.float32(np.random.normal(size=(size, 1))) for size in np.random.randint(1, 20, 1024)]
    spreads = np.array([np.ptp(numbers, axis=0) for numbers in sets])
    model = build_model()
    model.compile(keras.optimizers.Adam(0.05), "mse")
    batches = tps.pack(sets, spreads, shuffle=True, pad_multiple=128)
    model.fit(batches, epochs=10, shuffle=False, verbose=0)

    batch = {"lengths": np.int32([3, 2]), "values": np.float32([[1], [-1], [0], [2], [3]])}
    expected = model(batch).numpy()
    print(f"trained:  {expected.ravel().round(2)}")
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("native", "portable"):
            tps.export(model, Path(folder, kind), portable=kind == "portable")
            served = serve(Path(folder, kind), batch)
            np.testing.assert_allclose(served, expected, rtol=1e-5)
            print(f"{kind + ':':9} {served.ravel().round(2)}")


if __name__ == "__main__":
    main()
