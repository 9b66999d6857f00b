"""The rows and groups of one call of a layer, with the Keras masks that come in and go out."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._groups import Groups, read_groups
from tf_partial_sum._operands import as_mask
from tf_partial_sum._plan import checked
from tf_partial_sum._pool import pool_groups, pool_ragged, softmax_groups
from tf_partial_sum._ragged import RaggedRows
from tf_partial_sum.layers._cut_batches import guard_packed


def keras_mask(tensor: Any) -> Any:
    # Keras hands `call` this mask only for some mixes of tensor and other arguments.
    return getattr(tensor, "_keras_mask", None)


def with_keras_mask(tensor: Any, mask: Any) -> Any:
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


class Rows:
    """`x` and `groups` are flat for a ragged input. `groups.mask` joins all the masks."""

    def __init__(
        self,
        x: Any,
        groupings: dict[str, Any],
        num_groups: Any,
        mask: Any,
        carried: Any,
        axis: int | None = None,
        gather: Any = None,
    ) -> None:
        """`carried` is the input's Keras mask, which Keras may have passed as `mask` too."""
        mask = None if mask is carried else mask
        self._ragged, self._outer_mask, self._masks_rows = None, None, mask is not None
        if isinstance(x, tf.RaggedTensor) or isinstance(gather, tf.RaggedTensor):
            given = read_groups(groupings, num_groups, None, None, axis)
            self._ragged = RaggedRows(x, gather, given, mask)
            self.x, groups = self._ragged.x, self._ragged.groups
            carried = self._ragged.flat("the Keras mask", carried)
        else:
            self.x, groups = x, read_groups(groupings, num_groups, mask, gather, axis)
        self.groups = checked(groups, self.x)
        _, index, _, _, gather, axis = self.groups
        if axis is None or any(t.shape.rank is None for t in (self.x, index) if t is not None):
            raise ValueError("a layer needs to know the ranks of its input and its grouping")
        self.axis = axis
        self.batch_rank = 0 if index is None else index.shape.rank - 1
        self.batch_rank -= self.groups.grouping == "ranges"
        if carried is not None:
            self._join(as_mask(carried))
        if index is not None and axis == 0 and self._ragged is None:
            guard_packed(index)

    def _shape(self) -> tf.Tensor:
        """The shape with one entry per row."""
        rows = self.x if self.groups.gather is None else self.groups.gather
        return tf.shape(rows, tf.int64)[: self.axis + 1]

    def _join(self, carried: tf.Tensor) -> None:
        missing = self.axis + 1 - carried.shape.rank
        if missing < 0:
            raise ValueError(
                f"the input's Keras mask, of shape {carried.shape.as_list()}, has more than one "
                f"entry for each row along axis {self.axis}. Pool axis {carried.shape.rank - 1} "
                "first. A padded batch needs no lengths: its mask already says where it ends."
            )
        if missing:  # it masks whole sets of rows, such as the sentences of [batch, sentence, word]
            self._outer_mask = carried
            carried = tf.broadcast_to(carried[(..., *[tf.newaxis] * missing)], self._shape())
        self.restrict(carried, masks_rows=not missing)

    def restrict(self, mask: tf.Tensor, masks_rows: bool = True) -> None:
        self._masks_rows |= masks_rows
        joined = mask if self.groups.mask is None else self.groups.mask & mask
        self.groups = self.groups._replace(mask=joined)

    def _unmasked(self) -> tf.Tensor:
        return tf.ones(self._shape(), tf.bool) if self.groups.mask is None else self.groups.mask

    def used(self) -> tf.Tensor:
        """Marks the unmasked rows that are in a group. They must follow the batch dimensions."""
        if self.groups.index is None:
            return self._unmasked()
        covered = _covered(self.groups.grouping, self.groups.index, self._shape()[-1])
        return covered if self.groups.mask is None else covered & self.groups.mask

    def like_input(self, per_row: tf.Tensor) -> Any:
        return per_row if self._ragged is None else self._ragged.per_row(per_row)

    def pool(self, names: tuple[str, ...], empty: Any, weights: Any) -> list[Any]:
        # An empty logsumexp is 0 here, so that padding stays finite.
        empties = tuple(0 if empty is None and name == "logsumexp" else empty for name in names)
        if self._ragged is None:
            return pool_groups(self.x, self.groups, weights, names, empties, None)
        self._ragged.groups = self.groups
        return pool_ragged(self._ragged, weights, names, empties, None)

    def softmax(self) -> Any:
        return self.like_input(softmax_groups(self.x, self.groups, None))

    def output_mask(self) -> tf.Tensor | None:
        """Marks the groups that have rows, unless each group is an example of its own."""
        if self._ragged is not None:
            return None
        grouping, index, num_groups, *_ = self.groups
        group_axis = self.axis - (index is None)
        if not self.batch_rank and not (self._masks_rows and group_axis > 0):
            return self._outer_mask
        groups = Groups(grouping, index, num_groups, axis=self.axis)
        return pool_groups(self._unmasked(), groups, None, ("any",), (None,), None)[0]


def _covered(grouping: str, index: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Whether each row is in a group. A bad index is left for the pooling to report."""
    if grouping == "ids":
        return index >= 0
    index, places = tf.cast(index, tf.int64), tf.range(rows)
    if grouping == "lengths":
        return places < tf.reduce_sum(index, -1, keepdims=True)
    if grouping == "splits":
        return (index[..., :1] <= places) & (places < index[..., -1:])

    def up_to_each_row(bounds: tf.Tensor) -> tf.Tensor:
        ids = tf.where(bounds < rows, bounds, tf.constant(-1, tf.int64))
        ones, groups = tf.ones_like(ids, tf.int32), Groups("ids", ids, rows)
        return tf.cumsum(pool_groups(ones, groups, None, ("sum",), (None,), None)[0], -1)

    return up_to_each_row(index[..., 0]) > up_to_each_row(index[..., 1])
