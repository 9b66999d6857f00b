"""The errors that only a run reveals, in the words of cc/core/validation.cc."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla


def require(holds: tf.Tensor, message: str, **values: Any) -> tf.Tensor:
    """Returns `holds`, but first raises where an entry is false, if the runtime can raise.

    The message may quote `values`, and `{at}`, the place of the first false entry. Functions among
    them are called with that entry's flat index.
    """
    if tracing_for_xla():
        return holds
    all_hold = tf.reduce_all(holds)
    if tf.executing_eagerly() and all_hold:
        return holds
    first = tf.argmin(tf.concat([tf.reshape(tf.cast(holds, tf.int32), [-1]), [0]], 0))
    if "{at}" in message:
        shape = tf.maximum(tf.shape(holds, tf.int64), 1)
        values = {
            "at": first // tf.math.cumprod(shape, exclusive=True, reverse=True) % shape
        } | values
    values = {name: value(first) if callable(value) else value for name, value in values.items()}
    if tf.executing_eagerly():
        texts = {name: np.asarray(value).tolist() for name, value in values.items()}
        raise tf.errors.InvalidArgumentError(None, None, message.format(**texts))
    # The values follow the message, because a graph that formats strings could never be compiled.
    data = [message, *(part for name, value in values.items() for part in (f"{name}:", value))]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=all_hold, data=data, summarize=8)]):
        return tf.identity(holds)


def reserve(shape: tf.Tensor) -> list[tf.Operation]:
    """Ops that raise ResourceExhaustedError unless so many floats fit in memory."""
    if tracing_for_xla():
        return []
    # The assertion keeps the allocation in a graph, and converters drop the two together.
    return [tf.raw_ops.Assert(condition=True, data=[tf.fill(shape, 0.0)])]


def entry(tensor: tf.Tensor) -> Any:
    """For `require`: the entry of `tensor` at the fault."""

    def read(index: tf.Tensor) -> tf.Tensor:
        # With no fault, the index is one past the end.
        return tf.gather(
            tf.concat([tf.reshape(tensor, [-1]), tf.zeros([1], tensor.dtype)], 0), index
        )

    return read
