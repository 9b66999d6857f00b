"""Message passing and attention over the edges of a graph, beside stock TensorFlow and XLA."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.contender import Contender
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import by_family, race
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.workloads import Array

NODES, EDGES = 20_000, 400_000
FAMILIES = ("ours", "ours under XLA", "TF", "XLA")

# It takes the floats, which all get gradients, and then the indices by name.
Function = Callable[..., tf.Tensor]


class Match(NamedTuple):
    floats: list[Array]
    indices: dict[str, Array]
    ours: Function
    stock: dict[str, Function]  # by formulation


def _normals(*shapes: tuple[int, ...]) -> list[Array]:
    random = workloads.generator()
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def _edges() -> dict[str, Array]:
    senders, receivers = workloads.generator().integers(0, NODES, (2, EDGES), np.int32)
    return {"gather": senders, "ids": receivers}


def _at_nodes(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, ids, NODES)


def _less_greatest(logits: tf.Tensor, ids: tf.Tensor, groups: int) -> tf.Tensor:
    greatest = tf.math.unsorted_segment_max(tf.stop_gradient(logits), ids, groups)
    return logits - tf.gather(greatest, ids)


def _attend(x: Any, logits: Any, gather: Any, ids: Any) -> tf.Tensor:
    return tps.pool(x, "attention", weights=logits, gather=gather, ids=ids, num_groups=NODES)


def _stock_attend(divides_last: bool, x: Any, logits: Any, gather: Any, ids: Any) -> tf.Tensor:
    weights = tf.exp(_less_greatest(logits, ids, NODES))
    totals = _at_nodes(weights, ids)
    if not divides_last:
        weights /= tf.gather(totals, ids)
    if logits.shape.rank < x.shape.rank:
        weights, totals = weights[..., None], totals[..., None]
    sums = _at_nodes(tf.gather(x, gather) * weights, ids)
    return tf.math.divide_no_nan(sums, totals) if divides_last else sums


STOCK_ATTENTION: dict[str, Function] = {
    "softmax first": functools.partial(_stock_attend, False),
    "division last": functools.partial(_stock_attend, True),
}


def _attention(heads: int, width: int, per_feature: bool = False) -> Match:
    logits = (EDGES, heads, width) if per_feature else (EDGES, heads)
    return Match(_normals((NODES, heads, width), logits), _edges(), _attend, STOCK_ATTENTION)


def _dot_attention(heads: int, width: int) -> Match:
    def ours(queries: Any, keys: Any, values: Any, **edges: Any) -> tf.Tensor:
        return _attend(values, tps.dot(queries, keys, **edges), **edges)

    def stock(attend: Function, queries: Any, keys: Any, values: Any, **edges: Any) -> tf.Tensor:
        products = tf.gather(queries, edges["ids"]) * tf.gather(keys, edges["gather"])
        return attend(values, tf.reduce_sum(products, -1), **edges)

    forms = {name: functools.partial(stock, attend) for name, attend in STOCK_ATTENTION.items()}
    return Match(_normals(*[(NODES, heads, width)] * 3), _edges(), ours, forms)


def _aggregation(name: str) -> Match:
    def stock(x: Any, gather: Any, ids: Any) -> tf.Tensor:
        sums = _at_nodes(tf.gather(x, gather), ids)
        if name == "sum":
            return sums
        return sums / tf.maximum(_at_nodes(tf.ones([EDGES, 1]), ids), 1)

    def ours(x: Any, **edges: Any) -> tf.Tensor:
        return tps.pool(x, name, **edges, num_groups=NODES)

    return Match(_normals((NODES, 64)), _edges(), ours, {"unsorted_segment": stock})


def _workload(name: str) -> workloads.Workload:
    """A number for each head of each edge is what a graph network normalizes."""
    return workloads.scattered(EDGES, NODES, 4) if name == "edges" else workloads.WORKLOADS[name]()


def _grouping(work: workloads.Workload) -> dict[str, Array]:
    """The peers get ids, made outside the clock."""
    return {"ids": work.ids} | ({} if work.lengths is None else work.keywords)


def _broadcast(workload: str) -> Match:
    work = _workload(workload)

    def ours(x: Any, ids: Any, lengths: Any = None) -> tf.Tensor:
        if lengths is None:
            return tps.broadcast(x, ids=ids)
        return tps.broadcast(x, lengths=lengths, num_rows=len(work.x))

    def stock(x: Any, ids: Any, lengths: Any = None) -> tf.Tensor:
        return tf.gather(x, ids)

    return Match(_normals((work.groups, work.x.shape[1])), _grouping(work), ours, {"gather": stock})


def _log_softmax(workload: str) -> Match:
    work = _workload(workload)

    def stock(x: Any, ids: Any, lengths: Any = None) -> tf.Tensor:
        gaps = _less_greatest(x, ids, work.groups)
        totals = tf.math.unsorted_segment_sum(tf.exp(gaps), ids, work.groups)
        return gaps - tf.gather(tf.math.log(totals), ids)

    def ours(x: Any, ids: Any, lengths: Any = None) -> tf.Tensor:
        if lengths is None:
            return tps.log_softmax(x, ids=ids, num_groups=work.groups)
        return tps.log_softmax(x, lengths=lengths)

    return Match([work.x], _grouping(work), ours, {"unsorted_segment": stock})


# The match, and the targets with backward against TF and XLA.
CASES: dict[str, tuple[Callable[[], Match], float | None, float | None]] = {
    **{
        f"attention, {heads} × {width}": (functools.partial(_attention, heads, width), 8, 2.5)
        for heads, width in [(4, 16), (3, 20), (6, 12), (8, 8), (1, 100)]
    },
    "attention by dot, 4 × 16": (functools.partial(_dot_attention, 4, 16), None, 2),
    "attention by feature, 4 × 16": (functools.partial(_attention, 4, 16, True), None, 1.3),
    **{
        f"{name} of neighbours": (functools.partial(_aggregation, name), None, None)
        for name in ("sum", "mean")
    },
    **{
        f"{name}, {workload}": (functools.partial(make, workload), 1, 1)
        for name, make in [("broadcast", _broadcast), ("log_softmax", _log_softmax)]
        for workload in ("graphs", "narrow", "edges")
    },
}


def contenders(match: Match) -> list[Contender]:
    """Everything is an argument, so that nothing is folded into a constant."""
    floats = [tf.constant(array) for array in match.floats]
    indices = {name: tf.constant(array) for name, array in match.indices.items()}
    upstream = tf.constant(_normals(match.ours(*floats, **indices).shape)[0])

    def contender(family: str, formulation: str, function: Function) -> Contender:
        def with_backward(floats: Any, indices: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(floats)
                result = function(*floats, **indices)
            # The layer before needs a dense gradient.
            return [result, *map(tf.convert_to_tensor, tape.gradient(result, floats, upstream))]

        trace = tf.function(jit_compile=family.endswith("XLA"), autograph=False)
        forward = trace(lambda floats, indices: [function(*floats, **indices)])
        return Contender(
            family,
            formulation,
            functools.partial(forward, floats, indices),
            functools.partial(trace(with_backward), floats, indices, upstream),
        )

    return [
        contender(family, formulation, function)
        for family in FAMILIES
        for formulation, function in (
            {"": match.ours} if family.startswith("ours") else match.stock
        ).items()
    ]


def run(labels: Sequence[str], options: Options) -> None:
    print_header(
        ["With backward", "vs TF", "Under XLA, vs XLA", *(f"{name}, ms" for name in FAMILIES)]
    )
    for label in labels:
        make, over_tf, over_xla = CASES[label]
        times = by_family(race(contenders(make()), True, 1e-4, options.pace))
        print_row(
            label,
            options.targets.at_least(times["TF"], times, over_tf),
            options.targets.at_least(times["XLA"], {"ours": times["ours under XLA"]}, over_xla),
            *(figure(times[family]) for family in FAMILIES),
        )
