"""Whole training steps of a recommender with a large table, beside the same model on stock ops.

It has three weighted bags and a lookup, all from one table. Each step takes another batch, so that
its rows are not in the cache already.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import assert_agree, milliseconds
from benchmarks.cpu.report import print_header, print_row
from benchmarks.cpu.workloads import generator

ROWS, WIDTH, EXAMPLES, BATCHES = 1_000_000, 32, 1024, 16
MEAN_LENGTHS = 24, 12, 6


def draw_batch(random: np.random.Generator, rows: int) -> Any:
    """Stock ops get the ids of the bags ready made."""
    bags = []
    for mean in MEAN_LENGTHS:
        ids = np.sort(random.integers(0, EXAMPLES, mean * EXAMPLES, np.int32))
        tokens, weights = random.integers(0, rows, len(ids), np.int32), random.random(len(ids), "f")
        bags.append((tokens, weights, np.bincount(ids, minlength=EXAMPLES).astype(np.int32), ids))
    items, targets = random.integers(0, rows, EXAMPLES, np.int32), random.random(EXAMPLES, "f")
    return tf.nest.map_structure(tf.constant, ((items, *bags), targets))


class Ours(keras.Model):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.table = self.make_table(rows)
        self.head = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])

    def make_table(self, rows: int) -> keras.layers.Layer:
        return tps.layers.EmbeddingBag(rows, WIDTH, "sum", sparse=True)

    def look_up(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.table.lookup(tokens)

    def bag(self, tokens: tf.Tensor, weights: tf.Tensor, lengths: tf.Tensor, _: Any) -> tf.Tensor:
        return self.table(tokens, lengths=lengths, weights=weights)

    def call(self, inputs: Any) -> tf.Tensor:
        items, *bags = inputs
        return self.head(tf.concat([self.look_up(items), *(self.bag(*bag) for bag in bags)], 1))


class KerasEmbedding(Ours):
    def make_table(self, rows: int) -> keras.layers.Layer:
        table = keras.layers.Embedding(rows, WIDTH)
        table.build()
        return table

    def look_up(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.table(tokens)

    def bag(self, tokens: tf.Tensor, weights: tf.Tensor, _: Any, ids: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(self.look_up(tokens) * weights[:, None], ids, EXAMPLES)


class StockGather(KerasEmbedding):
    """Outside XLA, Keras's own lookup copies a table that has had a sparse update. Not so this."""

    def look_up(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.table.embeddings.value, tokens)


class Side(NamedTuple):
    model: type[Ours]
    optimizer: type[keras.optimizers.Optimizer]
    rows: int = ROWS


SGD, LAZY_ADAM = Side(Ours, keras.optimizers.SGD), Side(Ours, tps.optimizers.LazyAdam)
# Our side, the stock one, and the targets without XLA and with it.
RACES = {
    "bags, SGD, vs tf.gather": (SGD, Side(StockGather, keras.optimizers.SGD), (1.5, 1.2)),
    "bags, SGD, vs Embedding": (SGD, Side(KerasEmbedding, keras.optimizers.SGD), (1.5, 1.2)),
    "bags, LazyAdam, vs Adam": (LAZY_ADAM, Side(KerasEmbedding, keras.optimizers.Adam), (10, 10)),
}
GROWTHS = {"10× the table, SGD": SGD, "10× the table, LazyAdam": LAZY_ADAM}
CASES = RACES | GROWTHS


def _prepare(side: Side) -> tuple[keras.Model, list[Any]]:
    keras.utils.set_random_seed(0)
    random = generator()
    batches = [draw_batch(random, side.rows) for _ in range(BATCHES)]
    model = side.model(side.rows)
    model(batches[0][0])
    model.compile(side.optimizer(), "mse")
    model.optimizer.build(model.trainable_weights)
    return model, batches


def _gradients(model: keras.Model, batch: Any, jit_compile: bool) -> list[Any]:
    def compute(inputs: Any, targets: tf.Tensor) -> list[Any]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(inputs)[:, 0] - targets) ** 2)
        return [loss, *tape.gradient(loss, model.trainable_weights)]

    return tf.function(compute, jit_compile=jit_compile)(*batch)


def _step(model: keras.Model, batches: list[Any], jit_compile: bool) -> Callable[[], Any]:
    step, turns = tf.function(model.train_step, jit_compile=jit_compile), itertools.cycle(batches)
    for batch in batches[:3]:
        step(batch)
    return lambda: step(next(turns))


def _times(ours: Side, other: Side, options: Options) -> list[dict[str, float]]:
    """Without XLA and with it."""
    sides, times = {"ours": _prepare(ours), "other": _prepare(other)}, []
    for jit_compile in (False, True):
        if ours.rows == other.rows:
            sides["other"][0].set_weights(sides["ours"][0].get_weights())
            pair = [_gradients(model, batches[0], jit_compile) for model, batches in sides.values()]
            assert_agree("a stock step", *pair, 1e-3)
        steps = {name: _step(*side, jit_compile) for name, side in sides.items()}
        times.append(milliseconds(steps, options.pace))
    return times


def run(labels: Sequence[str], options: Options) -> None:
    ours_ms = ["Ours, ms", "Ours under XLA, ms"]
    if races := [label for label in labels if label in RACES]:
        print_header(["Training step", "vs stock", "Both under XLA", *ours_ms])
    for label in races:
        ours, stock, targets = RACES[label]
        times = _times(ours, stock, options)
        ratios = [
            options.targets.at_least(each["other"], each, target)
            for each, target in zip(times, targets, strict=True)
        ]
        print_row(label, *ratios, *(f"{each['ours']:.3g}" for each in times))
    if growths := [label for label in labels if label in GROWTHS]:
        print_header(["Change", "Time of a step", "Under XLA", *ours_ms])
    for label in growths:
        side = GROWTHS[label]
        times = _times(side._replace(rows=10 * side.rows), side, options)
        ratios = [options.targets.at_most(each["ours"] / each["other"], 1.5) for each in times]
        print_row(label, *ratios, *(f"{each['ours']:.3g}" for each in times))
