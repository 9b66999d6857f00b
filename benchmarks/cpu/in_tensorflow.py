"""Our own contenders, and stock TensorFlow with and without XLA."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu.contender import Contender, Primitives, compose
from benchmarks.cpu.workloads import Array, Workload

# How many times our time in a graph we may take under XLA.
XLA_ALLOWANCE = 1.2


@functools.lru_cache(1)
def _data(work: Workload) -> tf.Tensor:
    return tf.constant(work.x)


def _traced(
    family: str,
    formulation: str,
    function: Callable[..., Sequence[tf.Tensor]],
    x: tf.Tensor,
    indices: dict[str, Array],
    upstream: tf.Tensor,
) -> Contender:
    """Everything is an argument, so that nothing is folded into a constant."""

    def with_backward(x: tf.Tensor, upstream: tf.Tensor, **indices: tf.Tensor) -> list[Any]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = list(function(x, **indices))
        upstreams = [tf.reshape(upstream, result.shape) for result in results]
        return [*results, tape.gradient(results, x, upstreams)]

    trace = tf.function(jit_compile=family.endswith("XLA"), autograph=False)
    forward, both = trace(lambda x, **indices: function(x, **indices)), trace(with_backward)
    tensors = {name: tf.constant(index) for name, index in indices.items()}
    return Contender(
        family, formulation, lambda: forward(x, **tensors), lambda: both(x, upstream, **tensors)
    )


def ours(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    indices = {name: value for name, value in work.keywords.items() if np.ndim(value)}
    options = {name: value for name, value in work.keywords.items() if not np.ndim(value)}

    def pool(x: tf.Tensor, **indices: tf.Tensor) -> Any:
        return tps.pool(x, names, **indices, **options)

    operands = _data(work), indices, tf.constant(upstream)
    for family in ("ours", "ours under XLA"):
        yield _traced(family, "pool", pool, *operands)


def stock(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    x, upstream = tf.reshape(_data(work), work.table.shape), tf.constant(upstream)
    sizes = np.maximum(np.bincount(work.ids + 1, minlength=work.groups + 1)[1:, None], 1)
    indices = {"ids": work.ids, "sizes": sizes.astype(work.x.dtype)}
    indices |= {} if work.rows is None else {"rows": work.rows}

    def with_segments(is_sorted: bool) -> Callable[..., list[Any]]:
        def function(x: Any, ids: Any, sizes: Any, rows: Any = None) -> list[Any]:
            def reduce(name: str, values: tf.Tensor) -> tf.Tensor:
                if is_sorted:
                    result = getattr(tf.math, f"segment_{name}")(values, ids)
                    return tf.ensure_shape(result, [work.groups, None])
                if name == "mean":
                    return reduce("sum", values) / sizes
                return getattr(tf.math, f"unsorted_segment_{name}")(values, ids, work.groups)

            peer = Primitives(reduce, lambda of: tf.gather(of, ids), tf.stop_gradient, tf.math)
            results = compose(names, x if rows is None else tf.gather(x, rows), peer)
            return [tf.reshape(result, upstream.shape) for result in results]

        return function

    def fused(x: Any, ids: Any, rows: Any) -> list[Any]:
        reduce = getattr(tf.sparse, f"segment_{names[0]}")
        result = reduce(x, rows, ids, sparse_gradient="gather" in work.keywords)
        return [tf.reshape(result, upstream.shape)]

    def differences(x: Any, ranges: Any) -> list[Any]:
        totals = tf.pad(tf.cumsum(x), [[1, 0], [0, 0]])
        return [tf.gather(totals, ranges[:, 1]) - tf.gather(totals, ranges[:, 0])]

    for family in ("TF", "XLA"):
        yield _traced(family, "unsorted_segment", with_segments(False), x, indices, upstream)
    if work.lengths is None:
        return
    yield _traced("TF", "segment", with_segments(True), x, indices, upstream)
    if list(names) in (["sum"], ["mean"]) and x.dtype.is_floating:
        rows = np.arange(len(work.ids), dtype=np.int32) if work.rows is None else work.rows
        yield _traced("TF", "sparse.segment", fused, x, {"ids": work.ids, "rows": rows}, upstream)
    if list(names) == ["sum"] and "ranges" in work.keywords:
        yield _traced("inexact", "cumsum", differences, x, work.keywords, upstream)
