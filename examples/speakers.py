"""Tells which of nine speakers said an utterance, by pooling its 7 to 29 frames.

The data is Japanese Vowels (M. Kudo, J. Toyama and M. Shimbo, 1999), which sktime ships.
"""

import argparse

import keras
import numpy as np
from sktime.datasets import load_japanese_vowels

import tf_partial_sum as tps
from tf_partial_sum.__main__ import report


def load(split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """The utterances, each of shape [frames, 12], and their speakers from 0 to 8."""
    tables, speakers = load_japanese_vowels(split=split, return_type="df-list")
    return [table.to_numpy(np.float32) for table in tables], speakers.astype(int) - 1


def build_model() -> keras.Model:
    frames = keras.Input((12,), name="values")  # of all the utterances of a batch, end to end
    lengths = keras.Input((), dtype="int32", name="lengths")
    hidden = keras.layers.Dense(64, activation="relu")(frames)
    utterances = tps.layers.GroupPooling(["mean", "max"])(hidden, lengths=lengths)
    logits = keras.layers.Dense(9)(utterances)
    return keras.Model({"lengths": lengths, "values": frames}, logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    report()
    keras.utils.set_random_seed(0)
    model = build_model()
    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    # On a GPU Keras compiles each shape with XLA, and the padding keeps the shapes few.
    train = tps.pack(*load("train"), shuffle=True, pad_multiple=128)
    model.fit(train, epochs=epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(tps.pack(*load("test"), pad_multiple=128), verbose=0)
    print(f"test accuracy: {accuracy:.2f}")


if __name__ == "__main__":
    main()
