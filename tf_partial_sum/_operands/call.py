"""The operands of one call, checked against each other."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._internals import shape_of
from tf_partial_sum._operands.geometry import Geometry, Shape, Sizes, geometry_of
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import (
    as_axis,
    as_data,
    as_index,
    as_mask,
    as_table,
    as_weights,
)
from tf_partial_sum._operands.ragged import Nesting


class Call(NamedTuple):
    """For ragged input, the operands are its flat values."""

    x: Any  # a tensor, or for a gather perhaps a variable, which each route reads in its own way
    grouping: Grouping
    weights: tf.Tensor | None
    geometry: Geometry | None  # None if a rank is unknown
    nesting: Nesting | None


@functools.lru_cache(maxsize=1024)
def _geometry(kind: str, axis: int | None, *shapes: tuple[str, Shape]) -> Geometry | None:
    return geometry_of(kind, axis, dict(shapes), Sizes())


def read_call(
    x: Any,
    grouping: Grouping,
    mask: Any = None,
    weights: Any = None,
    gather: Any = None,
    axis: Any = None,
) -> Call:
    """Raises ValueError if the shapes do not fit."""
    nesting, axis = None, as_axis(axis)
    if isinstance(x, tf.RaggedTensor) or isinstance(gather, tf.RaggedTensor):
        nesting = Nesting(x, gather, grouping, axis)
        mask, weights = nesting.flat("mask", mask), nesting.flat("weights", weights)
        x, gather = (nesting.values, None) if gather is None else (x, nesting.values)
        grouping, axis = Grouping("splits", nesting.splits), 0
    x = as_data(x) if gather is None else as_table(x)
    mask = None if mask is None else as_mask(mask)
    gather = None if gather is None else as_index("gather", gather)
    weights = None if weights is None else as_weights(weights, x.dtype)
    kind, index, num_groups = grouping[:3]
    operands = Grouping(kind, index, num_groups, mask, gather).named(weights)
    shapes = [(name, shape_of(operand)) for name, operand in operands]
    geometry = _geometry(kind, axis, ("x", shape_of(x)), *shapes)
    axis = axis if geometry is None else geometry.axis
    return Call(
        x, Grouping(kind, index, num_groups, mask, gather, axis), weights, geometry, nesting
    )
