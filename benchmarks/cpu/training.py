"""Whole training steps of Keras models, beside the same models on stock ops."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.race import assert_agree, milliseconds, progress
from benchmarks.cpu.report import at_least, print_table
from examples import solubility

# A model and its inputs.
Side = tuple[keras.Model, Any]
# A label, the target, the optimizer, the targets of the loss, our side and the stock one.
Match = tuple[str, float | None, str, Any, Side, Side]


class StockNeighbourSum(keras.layers.Layer):
    def call(self, atoms: tf.Tensor, senders: tf.Tensor, receivers: tf.Tensor) -> tf.Tensor:
        sent = tf.gather(atoms, tf.maximum(senders, 0))
        return tf.math.unsorted_segment_sum(sent, receivers, tf.shape(atoms)[0])


class StockSum(keras.layers.Layer):
    """It is given ids in the place of the lengths, made outside the clock."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def call(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(rows, lengths, self.groups)


def _solubility() -> Iterator[Match]:
    molecules = solubility.load("train")
    for size in (32, 1024):
        inputs, targets = next(iter(solubility.batches(molecules, size=size)))
        ids = np.repeat(np.arange(size), inputs["lengths"])
        ids = np.pad(ids, (0, len(inputs["values"]) - len(ids)), constant_values=-1)
        ours = solubility.build_model(solubility.NeighbourSum(), tps.layers.GroupPooling("sum"))
        stock = solubility.build_model(StockNeighbourSum(), StockSum(size))
        sides = (ours, inputs), (stock, inputs | {"lengths": tf.constant(ids)})
        yield f"solubility, {size:,} molecules, Adam", None, "adam", targets, *sides


def _bags() -> Iterator[Match]:
    work = workloads.bags()
    tokens, groups = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")

    def side(pooled: Any, index: Any) -> Side:
        model = keras.Model([tokens, groups], keras.layers.Dense(1)(pooled))
        return model, [tf.constant(work.rows), tf.constant(index)]

    bags = tps.layers.EmbeddingBag(*work.x.shape, "sum")(tokens, lengths=groups)
    stock = StockSum(work.groups)(keras.layers.Embedding(*work.x.shape)(tokens), groups)
    sides = side(bags, work.keywords["lengths"]), side(stock, work.ids)
    for name, target in (("SGD", 2), ("Adam", None)):
        yield f"bags, {name}", target, name, tf.ones([work.groups]), *sides


def _step(side: Side, optimizer: str, targets: Any, jit_compile: bool = False) -> Callable[[], Any]:
    model, inputs = side
    model.compile(optimizer, "mse")
    return partial(tf.function(model.train_step, jit_compile=jit_compile), (inputs, targets))


def run(options: argparse.Namespace) -> None:
    rows = []
    for matches in (_solubility, _bags):
        for label, target, optimizer, targets, ours, stock in (
            matches() if options.only in matches.__name__ else ()
        ):
            progress(label)
            stock[0].set_weights(ours[0].get_weights())
            # With SGD, because Keras's Adam squares the repeated rows of a sparse gradient apart.
            for side in (ours, stock):
                _step(side, "sgd", targets)()
            assert_agree("a stock step", [ours[0](ours[1])], [stock[0](stock[1])], 1e-3)
            steps = {}
            for family, side in {"ours": ours, "TF": stock, "XLA": stock}.items():
                steps[family] = _step(side, optimizer, targets, family == "XLA")
                steps[family]()
            times = milliseconds(steps, 0.5)
            aims = {"TF": target, "XLA": None}
            ratios = [at_least(times[peer] / times["ours"], aim) for peer, aim in aims.items()]
            rows.append([label, *ratios, f"{times['ours']:.3g}"])
    print_table(["Training step", "vs stock ops", "vs stock ops under XLA", "Ours, ms"], rows)
