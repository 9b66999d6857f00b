"""Keeps memory flat when eager calls keep changing `empty`.

It is an attribute of the op, and TensorFlow keeps a kernel of 40 KiB for each set of attributes.
"""

import tensorflow as tf

from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.plan import Plan, with_empty
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.scalars import scalar

_MOST_KERNELS = 32
_with_kernel: set[tuple[int, ...]] = set()


def may_have_kernel(plan: Plan) -> bool:
    if len(_with_kernel) < _MOST_KERNELS:
        _with_kernel.add(plan.empty_bits)
    return plan.empty_bits in _with_kernel


def pool_then_fill(
    x: tf.Tensor, grouping: Grouping, weights: tf.Tensor | None, plan: Plan, name: str | None
) -> list[tf.Tensor]:
    """A group is empty, by whichever rule, if its result follows `empty`."""
    results = ops.pool(x, grouping, weights, with_empty(plan, 0), name)
    probes = ops.pool(x, grouping, weights, with_empty(plan, 1), name)
    return [
        tf.where(
            tf.equal(result, tf.zeros_like(result)) & tf.not_equal(result, probe),
            scalar(empty, result.dtype),
            result,
        )
        for result, probe, empty in zip(results, probes, plan.empties, strict=True)
    ]
