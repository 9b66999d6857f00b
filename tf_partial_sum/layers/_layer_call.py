"""One call of a layer, with the Keras masks that come in and go out."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_mask
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes import dispatch
from tf_partial_sum.layers._arguments import hidden_entries
from tf_partial_sum.layers._cut_batches import guard_packed


class LayerCall:
    """`x` and `grouping` are flat for a ragged input. `grouping.mask` joins all the masks."""

    def __init__(
        self,
        x: Any,
        grouping: Grouping,
        mask: Any,
        carried: Any,
        weights: Any = None,
        gather: Any = None,
        axis: int | None = None,
    ) -> None:
        """`carried` is the input's Keras mask, which Keras may have passed as `mask` too."""
        mask = None if mask is carried else mask
        call = read_call(x, grouping, mask, weights, gather, axis)
        self._call = call._replace(hidden=call.hidden or hidden_entries.get())
        if call.geometry is None:
            raise ValueError("a layer needs to know the ranks of its input and its grouping")
        self.x, self.grouping, self._nesting = call.x, call.grouping, call.nesting
        _, self.batch_rank, self.axis = call.geometry
        self._carried, self._outer_mask = carried, None
        self._has_own_mask = self._masks_rows = mask is not None
        if self._nesting is not None:
            carried = self._nesting.flat("the Keras mask", carried)
        if carried is not None:
            self._join(as_mask(carried)[0])
        if grouping.index is not None and self.axis == 0:
            guard_packed(grouping.index)

    def _shape(self) -> tf.Tensor:
        """The shape with one entry per row."""
        rows = self.x if self.grouping.gather is None else self.grouping.gather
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
        joined = mask if self.grouping.mask is None else self.grouping.mask & mask
        self.grouping = self.grouping._replace(mask=joined)

    def _unmasked(self) -> tf.Tensor:
        return tf.ones(self._shape(), tf.bool) if self.grouping.mask is None else self.grouping.mask

    def used(self) -> tf.Tensor:
        """Marks the unmasked rows that are in a group. They must follow the batch dimensions."""
        if self.grouping.index is None:
            return self._unmasked()
        covered = _covered(self.grouping.kind, self.grouping.index, self._shape()[-1])
        return covered if self.grouping.mask is None else covered & self.grouping.mask

    def with_weights(self, weights: tf.Tensor) -> "LayerCall":
        """Takes flat weights that have the right shape and dtype."""
        self._call = self._call._replace(weights=weights)
        return self

    def pool(self, names: tuple[str, ...], empty: Any) -> list[Any]:
        # An infinite default is 0 here, so that padding stays finite.
        empties = tuple(
            0 if empty is None and math.isinf(REDUCTIONS[name].empty) else empty for name in names
        )
        return dispatch.pool(self._call._replace(grouping=self.grouping), names, empties)

    def softmax(self) -> Any:
        return dispatch.softmax(self._call._replace(grouping=self.grouping))

    def mask_of_rows(self) -> Any:
        """The Keras mask of an output that has the rows of the input."""
        is_joined = self._has_own_mask and self._nesting is None
        return self.grouping.mask if is_joined else self._carried

    def output_mask(self) -> tf.Tensor | None:
        """Marks the groups that have rows, unless each group is an example of its own."""
        if self._nesting is not None:
            return None
        group_axis = self.axis - (self.grouping.index is None)
        if not self.batch_rank and not (self._masks_rows and group_axis > 0):
            return self._outer_mask
        return _reduce("any", self._unmasked(), self.grouping, self.axis)


def _reduce(name: str, x: tf.Tensor, grouping: Grouping, axis: int | None = None) -> tf.Tensor:
    return dispatch.pool(read_call(x, grouping, axis=axis, warns=False), (name,), (None,))[0]


def _covered(kind: str, index: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Whether each row is in a group. A bad index is left for the pooling to report."""
    if kind == "ids":
        return index >= 0
    index, places = tf.cast(index, tf.int64), tf.range(rows)
    if kind == "lengths":
        return places < tf.reduce_sum(index, -1, keepdims=True)
    if kind == "splits":
        return (index[..., :1] <= places) & (places < index[..., -1:])

    def up_to_each_row(bounds: tf.Tensor) -> tf.Tensor:
        ids = tf.where(bounds < rows, bounds, tf.constant(-1, tf.int64))
        ones = tf.ones_like(ids, tf.int32)
        return tf.cumsum(_reduce("sum", ones, Grouping("ids", ids, rows)), -1)

    return up_to_each_row(index[..., 0]) > up_to_each_row(index[..., 1])
