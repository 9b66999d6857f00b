"""Calls our ops, and reads recorded ones. cc/tensorflow/ops.cc defines them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import Plan, plan_for
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.native import library
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import shape_tensor


def listed(optional: Any) -> list[Any]:
    return [] if optional is None else [optional]


def counted(grouping: Grouping) -> Grouping:
    """Under XLA, shapes cannot depend on values."""
    if grouping.kind != "ids" or grouping.num_groups is not None or not tracing_for_xla():
        return grouping
    ids = tf.get_static_value(grouping.index)
    if ids is None:
        raise ValueError(
            "under XLA, ids need num_groups (or num_segments), as shapes cannot depend on values; "
            "pass it, or turn XLA off with jit_compile=False"
        )
    count = min(int(ids.max(initial=-1)) + 1, tf.int64.max)
    return grouping._replace(num_groups=scalar(count, tf.int64))


def no_sorted_edges() -> tf.Tensor:
    return tf.zeros([3, 0], tf.int32)


def _gather_operands(grouping: Grouping, by_group: bool, by_row: bool = False) -> list[tf.Tensor]:
    """In a graph, the edges follow the gather, sorted by an op that all calls over them share."""
    ids, gather, masks = grouping.index, grouping.gather, listed(grouping.mask)
    if gather is None or grouping.kind != "ids" or tf.executing_eagerly():
        return listed(gather)
    if any(tf.convert_to_tensor(operand).shape.rank != 1 for operand in (ids, gather)):
        return [gather]
    sort = functools.partial(library.ops.partial_sum_sort_edges, ids, gather, masks)
    first = sort(by_rows=False) if by_group else no_sorted_edges()
    return [gather, first, sort(by_rows=True)] if by_row else [gather, first]


def pool(
    x: tf.Tensor, grouping: Grouping, weights: tf.Tensor | None, plan: Plan, name: str | None = None
) -> list[tf.Tensor]:
    kind, index, num_groups, mask, _, axis, dense_table = counted(grouping)
    results: list[tf.Tensor] = library.ops.partial_sum_pool(
        x,
        listed(index),
        listed(num_groups),
        listed(mask),
        listed(weights),
        _gather_operands(grouping, by_group=True),
        kind,
        listed(axis),
        plan.reductions,
        plan.empty_bits,
        plan.dtypes,
        plan.fault,
        *plan.missing,
        dense_table,
        name,
    )
    return results


def reduce(
    reduction: str, x: tf.Tensor, grouping: Grouping, weights: tf.Tensor | None = None
) -> tf.Tensor:
    plan = plan_for((reduction,), (None,), x.dtype, weights is not None)
    return pool(x, grouping, weights, plan)[0]


def spread(
    reductions: Sequence[str],
    upstreams: Sequence[tf.Tensor],
    x_shape: tf.Tensor,
    grouping: Grouping,
    x: tf.Tensor | None = None,
    weights: tf.Tensor | None = None,
    sparse: bool = False,
    gradients: str = "both",
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
    """The gradient of `pool` for x, the rows that it is for if sparse, and that for the weights.

    With `gradients` of "x" or "weights" the other is not computed, and has no elements.
    """
    needs_x = weights is not None or not all(REDUCTIONS[name].is_linear for name in reductions)
    x_gradient, rows, weights_gradient = library.ops.partial_sum_spread(
        upstreams,
        x_shape,
        [x] if needs_x else [],
        listed(grouping.index),
        listed(grouping.mask),
        listed(weights),
        _gather_operands(grouping, by_group=needs_x, by_row=gradients != "weights"),
        grouping.kind,
        listed(grouping.axis),
        reductions,
        sparse,
        gradients,
        grouping.dense_table,
    )
    return x_gradient, rows, weights_gradient


def to_rows(per_group: tf.Tensor, like: tf.Tensor, grouping: Grouping) -> tf.Tensor:
    """Gives each row the value of its group, or 0 if it has none."""
    return spread(["sum"], [per_group], shape_tensor(like), grouping)[0]


def softmax(
    x: tf.Tensor, grouping: Grouping, name: str | None = None, log: bool = False
) -> tf.Tensor:
    """The op for the logarithm is a shortcut."""
    grouping = counted(grouping)
    return (library.ops.partial_sum_log_softmax if log else library.ops.partial_sum_softmax)(
        x,
        listed(grouping.index),
        listed(grouping.num_groups),
        listed(grouping.mask),
        grouping.kind,
        listed(grouping.axis),
        name,
    )


def window_ranges(
    times: tf.Tensor,
    window: tf.Tensor,
    lengths: tf.Tensor | None,
    closed: str,
    name: str | None = None,
) -> tf.Tensor:
    return library.ops.partial_sum_window_ranges(times, window, listed(lengths), closed, name)


class Recorded(NamedTuple):
    """The operands of a recorded Pool, Spread, Softmax or Select."""

    reductions: list[str]
    upstreams: list[tf.Tensor]
    x_shape: Any  # a Spread's
    x: tf.Tensor | None
    grouping: Grouping
    weights: tf.Tensor | None


# For each op, its inputs after any upstreams, with the attribute that counts an optional one.
_GROUPING = {"groups": "Tgroups", "num_groups": "Nnum_groups", "mask": "Nmask"}
_EXTRAS = {"weights": "Tweights", "gather": "Tgather"}
_INPUTS: dict[str, dict[str, str | None]] = {
    "PartialSum>Pool": {"x": None, **_GROUPING, **_EXTRAS},
    "PartialSum>Spread": {
        "x_shape": None,
        "x": "Nx",
        "groups": "Tgroups",
        "mask": "Nmask",
        **_EXTRAS,
    },
    "PartialSum>Softmax": {"x": None, **_GROUPING},
    "PartialSum>LogSoftmax": {"x": None, **_GROUPING},
    "PartialSum>Scan": {"x": None, "groups": "Tgroups", "mask": "Nmask", "weights": "Tweights"},
    "PartialSum>Select": {"x": None, **_GROUPING, "gather": "Tgather", "empty": None},
}


def input_numbers(op: tf.Operation) -> dict[str, int]:
    """Where the operands that an op has are among its inputs."""
    present = [
        name for name, count in _INPUTS[op.type].items() if count is None or op.get_attr(count)
    ]
    first = op.get_attr("N") if op.type == "PartialSum>Spread" else 0
    return {name: at for at, name in enumerate(present, first)}


def missing_of(op: Any) -> Missing:
    """Of a recorded Pool."""
    return Missing(*map(op.get_attr, Missing._fields))


def read_op(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> Recorded:
    """Reads an op's attributes, with `inputs` in the place of its own."""
    numbers = input_numbers(op)
    operand = {name: inputs[at] for name, at in numbers.items()}.get
    grouping = Grouping(
        tf.compat.as_str(op.get_attr("grouping")),
        operand("groups"),
        operand("num_groups"),
        operand("mask"),
        operand("gather"),
        next(iter(op.get_attr("axis")), None),
        "gather" in numbers and op.get_attr("dense_table"),
    )
    names = [] if op.type.endswith(("Softmax", "Select")) else op.get_attr("reductions")
    return Recorded(
        [tf.compat.as_str(name) for name in names],
        list(inputs[: min(numbers.values())]),
        operand("x_shape"),
        operand("x"),
        grouping,
        operand("weights"),
    )
