"""The operands of one call, checked against each other."""

import functools
import warnings
from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._internals import shape_of
from tf_partial_sum._operands.geometry import Geometry, Shape, Sizes, column_warning, geometry_of
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import (
    as_axis,
    as_data,
    as_index,
    as_mask,
    as_queries,
    as_table,
    as_weights,
)
from tf_partial_sum._operands.masked import Hidden, unmask
from tf_partial_sum._operands.ragged import Nesting


class Call(NamedTuple):
    """For ragged input, the operands are its flat values."""

    x: Any  # a tensor, or for a gather perhaps a variable, which each route reads in its own way
    grouping: Grouping
    weights: tf.Tensor | None
    geometry: Geometry | None  # None if a rank is unknown
    nesting: Nesting | None
    logits: tf.Tensor | None = None  # the weights as they came, if `weights` has rounded them
    is_mask_sound: tf.Tensor | None = None  # for an integer mask that only a run can check
    hidden: Hidden | None = None  # checked last, as a layer may yet leave more rows out
    queries: tf.Tensor | None = None  # of a dot
    has_sparse_gradient: bool = False  # for the table, even under XLA and on the portable route


@functools.lru_cache(maxsize=1024)
def _geometry(
    kind: str, axis: int | None, *shapes: tuple[str, Shape]
) -> tuple[Geometry | None, str | None]:
    return geometry_of(kind, axis, dict(shapes), Sizes()), column_warning(kind, dict(shapes))


def read_call(
    x: Any,
    grouping: Grouping,
    mask: Any = None,
    weights: Any = None,
    gather: Any = None,
    axis: Any = None,
    warns: bool = True,
    queries: Any = None,
) -> Call:
    """Raises ValueError if the shapes do not fit."""
    nesting, axis = None, as_axis(axis)
    (x, mask, weights, gather), hidden = unmask(x=x, mask=mask, weights=weights, gather=gather)
    if isinstance(x, tf.RaggedTensor) or isinstance(gather, tf.RaggedTensor):
        nesting = Nesting(x, gather, grouping, axis)
        mask, weights = nesting.flat("mask", mask), nesting.flat("weights", weights)
        if queries is not None:
            if gather is None:
                nesting.require_features()
            queries = nesting.flat_groups("queries", queries)
        x, gather = (nesting.values, None) if gather is None else (x, nesting.values)
        grouping, axis = Grouping("splits", nesting.splits), 0
    kind, index, num_groups = grouping[:3]
    logits = is_mask_sound = None
    if mask is not None:
        mask, is_mask_sound = as_mask(mask)
    if gather is not None:
        x, gather = as_table(x), as_index("gather", gather)
    else:
        x = as_data(x)
    if weights is not None:
        weights, logits = as_weights(weights, x.dtype)
    if queries is not None:
        queries = as_queries(queries, x.dtype)
    operands = Grouping(kind, index, num_groups, mask, gather).named(weights, queries)
    shapes = [(name, shape_of(operand)) for name, operand in operands]
    geometry, warning = _geometry(kind, axis, ("x", shape_of(x)), *shapes)
    if warning and warns:
        warnings.warn(warning, stacklevel=3)
    axis = axis if geometry is None else geometry.axis
    grouping = Grouping(kind, index, num_groups, mask, gather, axis, grouping.dense_table)
    return Call(x, grouping, weights, geometry, nesting, logits, is_mask_sound, hidden, queries)
