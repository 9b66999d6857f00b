"""What `min_count` and `ddof` do to a result, or to its upstream gradient."""

import tensorflow as tf

from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.reductions import COUNT, REDUCTIONS
from tf_partial_sum._routes.scalars import scalar


def ddof_of(name: str, missing: Missing) -> int:
    return missing.ddof if REDUCTIONS[name].ddof_power else 0


def fewest_rows(name: str, missing: Missing) -> int:
    """A column with fewer is empty."""
    if REDUCTIONS[name].family == COUNT:
        return 1
    return max(missing.min_count, ddof_of(name, missing) + 1)


def has_enough(counts: tf.Tensor, name: str, missing: Missing) -> tf.Tensor:
    return counts >= scalar(fewest_rows(name, missing), tf.int64)


def with_ddof(values: tf.Tensor, counts: tf.Tensor, name: str, missing: Missing) -> tf.Tensor:
    if not (ddof := ddof_of(name, missing)):
        return values
    dtype = accumulator(values.dtype)
    divisors = tf.maximum(counts - scalar(ddof, tf.int64), scalar(1, tf.int64))
    ratio = tf.cast(counts, dtype) / tf.cast(divisors, dtype)
    factor = ratio if REDUCTIONS[name].ddof_power == 1 else tf.sqrt(ratio)
    return tf.cast(tf.cast(values, dtype) * factor, values.dtype)
