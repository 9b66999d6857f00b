"""Whole training steps of models with a large table, beside the same models on stock ops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import assert_agree, milliseconds
from benchmarks.cpu.report import print_header, print_row

# A model and its inputs.
Side = tuple[keras.Model, Any]
# The targets of the loss, our side and the stock one.
Match = tuple[Any, Side, Side]


class StockSum(keras.layers.Layer):
    """It is given ids in the place of the lengths, made outside the clock."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def call(self, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(rows, lengths, self.groups)


def _bags() -> Match:
    work = workloads.bags()
    tokens, groups = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")

    def side(pooled: Any, index: Any) -> Side:
        model = keras.Model([tokens, groups], keras.layers.Dense(1)(pooled))
        return model, [tf.constant(work.rows), tf.constant(index)]

    bags = tps.layers.EmbeddingBag(*work.x.shape, "sum")(tokens, lengths=groups)
    stock = StockSum(work.groups)(keras.layers.Embedding(*work.x.shape)(tokens), groups)
    return tf.ones([work.groups]), side(bags, work.keywords["lengths"]), side(stock, work.ids)


# The match, the optimizer, and the target against stock ops.
CASES: dict[str, tuple[Callable[[], Match], str, float | None]] = {
    "bags, SGD": (_bags, "sgd", 2),
    "bags, Adam": (_bags, "adam", None),
}


def _step(side: Side, optimizer: str, targets: Any, jit_compile: bool = False) -> Callable[[], Any]:
    model, inputs = side
    model.compile(optimizer, "mse")
    return partial(tf.function(model.train_step, jit_compile=jit_compile), (inputs, targets))


def run(labels: Sequence[str], options: Options) -> None:
    print_header(["Training step", "vs stock ops", "vs stock ops under XLA", "Ours, ms"])
    for label in labels:
        make, optimizer, target = CASES[label]
        targets, ours, stock = make()
        stock[0].set_weights(ours[0].get_weights())
        # With SGD, because Keras's Adam squares the repeated rows of a sparse gradient apart.
        for side in (ours, stock):
            _step(side, "sgd", targets)()
        assert_agree("a stock step", [ours[0](ours[1])], [stock[0](stock[1])], 1e-3)
        steps = {}
        for family, side in {"ours": ours, "TF": stock, "XLA": stock}.items():
            steps[family] = _step(side, optimizer, targets, family == "XLA")
            steps[family]()
        times = milliseconds(steps, options.pace._replace(seconds=3 * options.pace.seconds))
        ratios = [
            options.targets.at_least(times[peer], times, aim)
            for peer, aim in (("TF", target), ("XLA", None))
        ]
        print_row(label, *ratios, f"{times['ours']:.3g}")
