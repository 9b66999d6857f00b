"""The gradients of our ops. Pool's is Spread, and the rest are built from those two."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import is_for_forward_mode, tracing_for_xla
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.native.tangents import differentiate_spread


def _by_input(op: tf.Operation, **gradients: Any) -> list[Any]:
    by_number = {at: gradients.get(name) for name, at in ops.input_numbers(op).items()}
    return [by_number.get(at) for at in range(len(op.inputs))]


def _dense(gradient: Any, output: tf.Tensor) -> tf.Tensor:
    if gradient is None:
        return tf.zeros_like(output)
    if isinstance(gradient, tf.IndexedSlices):
        shape = ops.shape_of(output)
        with on_the_host():
            rows = shape[0]
        return ops.reduce("sum", gradient.values, Grouping("ids", gradient.indices, rows))
    return gradient


@tf.RegisterGradient("PartialSum>Pool")
def _pool_gradient(op: tf.Operation, *gradients: Any) -> list[Any]:
    call = ops.read_op(op, op.inputs)
    x = op.inputs[0]
    used = [
        (name, _dense(gradient, output))
        for name, gradient, output in zip(call.reductions, gradients, op.outputs, strict=True)
        if gradient is not None and not REDUCTIONS[name].is_index
    ]
    if not used or not (x.dtype.is_floating or x.dtype.is_complex):
        return _by_input(op)
    names, upstreams = zip(*used, strict=True)
    shape = ops.shape_of(x)
    # TensorFlow cannot transpose a sparse gradient.
    sparse = call.grouping.gather is not None and not (
        is_for_forward_mode(upstreams[0]) or tracing_for_xla()
    )
    values, rows, weights = ops.spread(
        names, upstreams, shape, call.grouping, x, call.weights, sparse
    )
    if sparse:
        # tf.cond joins this with zeros whose dense shape is int32.
        is_huge = any((size or 0) > tf.int32.max for size in x.shape or ())
        values = tf.IndexedSlices(values, rows, shape if is_huge else tf.shape(x))
    return _by_input(op, x=values, weights=weights[0] if weights else None)


@tf.RegisterGradient("PartialSum>Spread")
def _spread_gradient(op: tf.Operation, of_x: Any, _: Any, of_weights: Any = None) -> list[Any]:
    call = ops.read_op(op, op.inputs)
    if call.x is not None and call.grouping.kind == "ranges" and tracing_for_xla():
        raise ValueError(
            f"XLA cannot compile second derivatives or forward mode of {call.reductions} over "
            "ranges, whose total length is not known; use another grouping or jit_compile=False"
        )
    x_shape = op.inputs[len(call.upstreams)]
    of_x = _dense(of_x, op.outputs[0])
    if op.get_attr("sparse"):
        of_x = ops.reduce("sum", of_x, Grouping("ids", op.outputs[1], x_shape[0]))
    if call.weights is not None:
        of_weights = _dense(of_weights, op.outputs[2])
    upstreams, x, weights = differentiate_spread(call, of_x, of_weights)
    return upstreams + _by_input(op, x=x, weights=weights)[len(upstreams) :]


@tf.RegisterGradient("PartialSum>Softmax")
def _softmax_gradient(op: tf.Operation, gradient: Any) -> list[Any]:
    grouping, dtype = ops.read_op(op, op.inputs).grouping, op.outputs[0].dtype
    shares = tf.cast(op.outputs[0], accumulator(dtype))
    # A row with no share must not pass on a NaN from upstream.
    scaled = tf.math.multiply_no_nan(tf.cast(_dense(gradient, shares), shares.dtype), shares)
    totals = ops.to_rows(ops.reduce("sum", scaled, grouping), shares, grouping)
    return _by_input(op, x=tf.cast(scaled - shares * totals, dtype))


tf.no_gradient("PartialSum>WindowRanges")
