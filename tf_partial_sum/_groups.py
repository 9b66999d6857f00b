"""How a call groups its rows, and the rules for shapes.

cc/core/shapes.cc applies the same rules at run time, when all sizes are known.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._operands import as_axis, as_count, as_index, as_mask

# None stands for an unknown size or rank.
Shape = tuple[int | None, ...] | None


class Groups(NamedTuple):
    grouping: str  # "ranges", "splits", "lengths", "ids" or "whole"
    index: tf.Tensor | None = None  # type: ignore[assignment]  # tuple.index is of no use here
    num_groups: tf.Tensor | None = None
    mask: tf.Tensor | None = None
    gather: tf.Tensor | None = None
    axis: int | None = None

    def dynamic_data_shape(self, x_shape: tf.Tensor) -> tf.Tensor:
        """The int64 shape of x after the gather."""
        if self.gather is None:
            return x_shape
        return tf.concat([tf.shape(self.gather, tf.int64), x_shape[1:]], 0)

    def dynamic_axis(self, rank: tf.Tensor) -> tf.Tensor:
        """The axis, counted from the front, of data whose rank is known only at run time."""
        if self.axis is not None:
            return self.axis % rank
        if self.gather is not None:
            return tf.rank(self.gather) - 1
        if self.grouping == "whole":
            return tf.minimum(rank - 1, 1)
        return tf.rank(self.index) - (2 if self.grouping == "ranges" else 1)


def read_groups(
    groupings: dict[str, Any], num_groups: Any, mask: Any, gather: Any, axis: Any
) -> Groups:
    given = [name for name, value in groupings.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"give at most one grouping, not {' and '.join(given)}")
    grouping = given[0] if given else "whole"
    if num_groups is not None and grouping != "ids":
        raise ValueError("num_groups goes with ids only")
    return Groups(
        grouping,
        as_index(grouping, groupings[grouping]) if given else None,
        None if num_groups is None else as_count("num_groups", num_groups),
        None if mask is None else as_mask(mask),
        None if gather is None else as_index("gather", gather),
        as_axis(axis),
    )


def shape_of(tensor: tf.Tensor | None) -> Shape:
    # It takes a tenth of the time of tuple(tensor.shape), which shows in a small eager call.
    return None if tensor is None else tensor._shape_tuple()


def _fits(a: tuple[int | None, ...], b: tuple[int | None, ...]) -> bool:
    return bool(tf.TensorShape(a).is_compatible_with(b))


def _batch_rank(grouping: str, index: tuple[int | None, ...]) -> int:
    if grouping == "ranges":
        if len(index) < 2 or index[-1] not in (2, None):
            raise ValueError(f"ranges must have shape [..., groups, 2], not {list(index)}")
        return len(index) - 2
    if not index:
        raise ValueError(f"{grouping} must have at least one dimension")
    if grouping == "splits" and index[-1] == 0:
        raise ValueError("splits needs at least one boundary")
    return len(index) - 1


def resolve_axis(
    grouping: str,
    axis: int | None,
    x: Shape,
    index: Shape,
    mask: Shape,
    weights: Shape,
    gathers: bool,
    gather: Shape,
) -> int | None:
    """Checks the shapes. Counts the axis from the front, unless an unknown rank is in the way."""
    if x == ():
        raise ValueError("x must have at least one dimension")
    if gather == ():
        raise ValueError("gather must have at least one dimension")
    if grouping != "whole" and index is None:
        return axis
    batch_rank = 0 if index is None else _batch_rank(grouping, index)
    if x is None or (gathers and gather is None):
        return axis
    data = x if gather is None else gather + x[1:]
    if axis is None:
        if gather is None and index is None and len(data) > 3:
            raise ValueError(f"give an axis to pool x of shape {list(data)}")
        whole_axis = min(len(data) - 1, 1)
        axis = len(gather) - 1 if gather else whole_axis if index is None else batch_rank
    front = axis + len(data) if axis < 0 else axis
    if not batch_rank <= front < len(data):
        raise ValueError(
            f"axis {axis} is not an axis of x, of shape {list(data)}, "
            f"after its {batch_rank} batch dimensions"
        )
    if gather and front != len(gather) - 1:
        raise ValueError(f"axis {axis} is not the last axis of gather, of shape {list(gather)}")
    if index and not _fits(index[:batch_rank], data[:batch_rank]):
        raise ValueError(
            f"{grouping} of shape {list(index)} has batch dimensions {list(index[:batch_rank])}, "
            f"but x has shape {list(data)}"
        )
    if index and grouping == "ids" and not _fits(index[-1:], (data[front],)):
        raise ValueError(f"ids has {index[-1]} entries for the {data[front]} rows of x")
    for name, shape in (("mask", mask), ("weights", weights)):
        if shape is not None and not _fits(shape, data[: front + 1]):
            raise ValueError(
                f"{name} must have one entry per row, shape {list(data[: front + 1])}, "
                f"not {list(shape)}"
            )
    return front
