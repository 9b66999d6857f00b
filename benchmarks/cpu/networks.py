"""Whole training steps of graph networks, beside the same networks on stock ops.

Both sides are compiled alike. The stock side gets the degrees from outside the clock. Fixed edges
are constants on both sides, and sorted by their receivers.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import csr, sketches, workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import assert_agree, milliseconds
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.scratch import peak_megabytes
from examples import solubility

NODES, EDGES, WIDTH, HEADS, CLASSES = 20_000, 400_000, 64, 4, 8

# A model and its inputs.
Side = tuple[keras.Model, Any]


class Match(NamedTuple):
    loss: str
    targets: tf.Tensor
    ours: Side
    stock: Side
    without_aggregation: Side | None = None


def _gather(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Its gradient is summed up at once. TensorFlow would first join those of all the uses."""

    @tf.custom_gradient
    def gather(table: tf.Tensor) -> Any:
        size = tf.shape(table)[0]
        return tf.gather(table, rows), lambda dy: tf.math.unsorted_segment_sum(dy, rows, size)

    return gather(table)


class StockAttention(keras.layers.Layer):
    """As `AttentionPooling(num_heads=HEADS)`. The total divides the nodes, not the edges."""

    def build(self, values_shape: Any) -> None:
        self.query_kernel = self.add_weight(shape=(WIDTH, WIDTH))

    def call(self, values: tf.Tensor, query: tf.Tensor, gather: Any, ids: Any) -> tf.Tensor:
        nodes, heads = tf.shape(query)[0], [-1, HEADS, WIDTH // HEADS]
        queries = tf.reshape(query @ (self.query_kernel * heads[-1] ** -0.5), heads)
        sent = _gather(tf.reshape(values, heads), gather)
        logits = tf.reduce_sum(sent * _gather(queries, ids), -1, keepdims=True)
        tops = tf.math.unsorted_segment_max(tf.stop_gradient(logits), ids, nodes)
        weights = tf.exp(logits - tf.gather(tops, ids))
        sums = tf.math.unsorted_segment_sum(sent * weights, ids, nodes)
        totals = tf.math.unsorted_segment_sum(weights, ids, nodes)
        return tf.reshape(tf.math.divide_no_nan(sums, totals), [-1, WIDTH])


class StockMean(keras.layers.Layer):
    def __init__(self, edges: np.ndarray) -> None:
        super().__init__()
        degrees = np.bincount(edges[1], minlength=NODES)
        self.shares = tf.constant(1 / np.maximum(degrees, 1)[:, None], tf.float32)

    def call(self, nodes: tf.Tensor, gather: tf.Tensor, ids: tf.Tensor, like: Any) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(_gather(nodes, gather), ids, NODES) * self.shares


def _times(matrix: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def times(x: tf.Tensor) -> Any:
        return csr.times(matrix, x), partial(csr.times, csr.transposed(matrix))

    return times(nodes)


class CsrMean(StockMean):
    """Outside XLA this is the fastest stock form. TensorFlow merges the sorts of the two layers."""

    def call(self, nodes: tf.Tensor, gather: tf.Tensor, ids: tf.Tensor, like: Any) -> tf.Tensor:
        gather, ids = (tf.ensure_shape(each, [EDGES]) for each in (gather, ids))
        order = csr.order_of(ids, NODES)
        gather, ids = tf.gather(gather, order), tf.gather(ids, order)
        # Shares in the matrix would be no faster, as each edge would have to gather its own.
        return _times(csr.matrix(ids, gather, tf.ones(EDGES), (NODES, NODES)), nodes) * self.shares


class FixedCsrMean(keras.layers.Layer):
    """Its edges are sorted constants, so TensorFlow makes both matrices once."""

    def call(self, nodes: tf.Tensor, **unused: Any) -> tf.Tensor:
        gather, ids = _by_receiver(_edges())
        shares = np.float32(1 / np.bincount(ids)[ids])
        return _times(csr.matrix(ids, gather, shares, (NODES, NODES)), nodes)


class OurFixedMean(keras.layers.Layer):
    """It has the same constants."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = tps.layers.GroupPooling("mean")

    def call(self, nodes: tf.Tensor, **unused: Any) -> tf.Tensor:
        gather, ids = map(tf.constant, _by_receiver(_edges()))
        return self.mean(nodes, gather=gather, ids=ids, like=nodes)


class StockSum(keras.layers.Layer):
    """As `GroupPooling("sum")`, but it is given ids in the place of the lengths."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def call(
        self,
        x: tf.Tensor,
        gather: Any = None,
        ids: Any = None,
        like: Any = None,
        lengths: Any = None,
    ) -> tf.Tensor:
        if gather is None:
            return tf.math.unsorted_segment_sum(x, lengths, self.groups)
        sent = _gather(x, tf.maximum(gather, 0))
        return tf.math.unsorted_segment_sum(sent, ids, tf.shape(like)[0])


def _edges() -> np.ndarray:
    """Senders and receivers, in no order."""
    return workloads.generator().integers(0, NODES, (2, EDGES), np.int32)


def _by_receiver(edges: np.ndarray) -> np.ndarray:
    return edges[:, np.argsort(edges[1], kind="stable")]


def _node_classifier(layer: Callable[[Any, Any, Any], Any]) -> Side:
    edges = _edges()
    inputs = [keras.Input((WIDTH,)), *(keras.Input((), dtype="int32") for _ in edges)]
    nodes, senders, receivers = inputs
    for _ in range(2):
        nodes = keras.layers.ReLU()(layer(nodes, senders, receivers))
    model = keras.Model(inputs, keras.layers.Dense(CLASSES, "softmax")(nodes))
    return model, [tf.constant(each) for each in (workloads.data(NODES, WIDTH), *edges)]


def _node_match(ours: Side, stock: Side) -> Match:
    labels = tf.constant(workloads.generator().integers(0, CLASSES, NODES))
    return Match("sparse_categorical_crossentropy", labels, ours, stock)


def _attention(jit_compile: bool) -> Match:
    def side(make: Callable[[], keras.layers.Layer]) -> Side:
        def layer(nodes: Any, senders: Any, receivers: Any) -> Any:
            values = keras.layers.Dense(WIDTH)(nodes)
            return make()(values, query=nodes, gather=senders, ids=receivers)

        return _node_classifier(layer)

    ours = partial(tps.layers.AttentionPooling, num_heads=HEADS)
    return _node_match(side(ours), side(StockAttention))


def _mean_match(ours: keras.layers.Layer, stock: keras.layers.Layer) -> Match:
    def side(mean: keras.layers.Layer) -> Side:
        def layer(nodes: Any, senders: Any, receivers: Any) -> Any:
            values = keras.layers.Dense(WIDTH)(nodes)
            return mean(values, gather=senders, ids=receivers, like=nodes)

        return _node_classifier(layer)

    match = _node_match(side(ours), side(stock))
    return match._replace(without_aggregation=_node_classifier(_dense_alone))


def _mean(jit_compile: bool) -> Match:
    stock = StockMean if jit_compile else CsrMean  # XLA has no kernel for the fused sum
    return _mean_match(tps.layers.GroupPooling("mean"), stock(_edges()))


def _fixed_mean(jit_compile: bool) -> Match:
    return _mean_match(OurFixedMean(), FixedCsrMean())


def _dense_alone(nodes: Any, senders: Any, receivers: Any) -> Any:
    return keras.layers.Dense(WIDTH)(nodes)


def _sketched_sums() -> Callable[[], Any]:
    """The four sums of two layers and their gradients, over edges that are sorted already."""
    nodes, sums = workloads.data(NODES, WIDTH), []
    for gather, ids in map(_by_receiver, (_edges(), _edges()[::-1])):
        lengths = np.bincount(ids, minlength=NODES)
        keywords = {"lengths": lengths, "gather": gather}
        work = workloads.Workload(nodes, keywords, NODES, lengths)
        [sketch] = sketches.contenders(work, ["sum"], nodes)
        assert_agree("sketch", [tps.pool(nodes, "sum", **keywords)], sketch.forward(), 1e-5)
        sums += [sketch.forward] * 2
    return lambda: [each() for each in sums]


_molecules = cache(solubility.load)


def _solubility(size: int, jit_compile: bool) -> Match:
    inputs, targets = next(iter(solubility.batches(_molecules("train"), size=size)))
    ids = np.repeat(np.arange(size), inputs["atoms_lengths"])
    ids = np.pad(ids, (0, len(inputs["atoms"]) - len(ids)), constant_values=-1)
    ours = solubility.build_model(tps.layers.GroupPooling("sum")), inputs
    stock = solubility.build_model(StockSum(size)), inputs | {"atoms_lengths": tf.constant(ids)}
    return Match("mse", targets, ours, stock)


class Case(NamedTuple):
    make: Callable[[bool], Match]
    jit_compile: bool
    speed: float | None  # the target against stock ops
    memory: float | None  # the most that ours may take of their peak


CASES = {
    f"{name}, {way}": Case(make, way == "XLA", speed, memory)
    for name, make, speeds, memory in [
        ("graph attention", _attention, {"graph": 5, "XLA": 2}, 0.33),
        ("mean aggregation", _mean, {"graph": 4, "XLA": 2}, None),
        ("mean aggregation, fixed edges", _fixed_mean, {"graph": 4}, None),
        ("solubility, 128 molecules", partial(_solubility, 128), {"graph": 1, "XLA": 1}, None),
    ]
    for way, speed in speeds.items()
}


def _step(side: Side, match: Match, jit_compile: bool) -> Callable[[], Any]:
    model, inputs = side
    model.compile("adam", match.loss)
    model.optimizer.build(model.trainable_weights)
    return partial(tf.function(model.train_step, jit_compile=jit_compile), (inputs, match.targets))


def _outputs_and_momenta(side: Side, step: Callable[[], Any]) -> list[Any]:
    """After a first step, Adam's moments hold the gradients."""
    model, inputs = side
    outputs = model(inputs)
    step()
    return [outputs, *(each.value for each in model.optimizer.variables if "momentum" in each.name)]


def run(labels: Sequence[str], options: Options) -> None:
    print_header(["Training step", "vs stock ops", "Ours, ms", "Peak memory vs stock", "Ours, MB"])
    for label in labels:
        case = CASES[label]
        keras.utils.set_random_seed(0)
        match = case.make(case.jit_compile)
        sides = {"ours": match.ours, "stock": match.stock}
        match.stock[0].set_weights(match.ours[0].get_weights())
        steps = {name: _step(side, match, case.jit_compile) for name, side in sides.items()}
        assert_agree(
            "stock", *(_outputs_and_momenta(sides[name], steps[name]) for name in sides), 1e-3
        )
        if options.sketches and match.without_aggregation:
            steps["rest"] = _step(match.without_aggregation, match, case.jit_compile)
            steps["sums"] = _sketched_sums()
        times = milliseconds(steps, options.pace._replace(seconds=3 * options.pace.seconds))
        if "sums" in times:
            times["sketch"] = times["rest"] + times["sums"]
        memory = ["", ""]
        if case.memory:
            ours, stock = (peak_megabytes(steps[name])[0] for name in sides)
            memory = [options.targets.at_most(ours / stock, case.memory), figure(ours)]
        speed = options.targets.at_least(times["stock"], times, case.speed)
        print_row(label, speed, f"{times['ours']:.3g}", *memory)
