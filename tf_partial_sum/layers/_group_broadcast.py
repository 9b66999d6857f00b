"""GroupBroadcast: `broadcast` as a layer."""

from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._internals import keras_mask, shape_of, with_keras_mask
from tf_partial_sum._operands.broadcast import read_broadcast
from tf_partial_sum._operands.geometry import Shape, Sizes, geometry_of_broadcast
from tf_partial_sum._operands.grouping import Grouping, read_grouping
from tf_partial_sum._operands.inputs import as_axis, as_mask
from tf_partial_sum._operands.masked import masked_message
from tf_partial_sum._operands.ragged import Nesting
from tf_partial_sum._routes import dispatch
from tf_partial_sum.layers._arguments import hidden_entries
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._cut_batches import guard_packed
from tf_partial_sum.layers._like import both, count_rows, mask_up_to, padded_to


@register
class GroupBroadcast(GroupLayer):
    """Gives each row the value of its group, as `tps.broadcast` does.

    Args:
        axis: The axis of the rows in the output. It defaults to the first after the grouping's
            batch dimensions, and with no grouping to 1.

    Call arguments:
        inputs: One entry for each group. One that its Keras mask leaves out counts as 0.
        ranges, splits, lengths, ids, num_rows, mask: As in `tps.broadcast`.
        like: A tensor with as many rows as the result, in place of `num_rows`. Its Keras mask is
            honoured. A ragged one is the grouping too.

    Shapes:
        Packed, `[G, F]` becomes `[N, F]`. With a batched grouping, `[B, G, F]` becomes `[B, N, F]`,
        and with none `[B, F]` does. The output's Keras mask leaves out the masked rows, and if the
        input has a mask, the rows that are in none of its groups.

    >>> means = np.array([[1.0], [4.0]])
    >>> tps.layers.GroupBroadcast()(means, lengths=[2, 1], like=np.ones((4, 1))).numpy().tolist()
    [[1.0], [1.0], [4.0], [0.0]]
    """

    def __init__(self, axis: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = as_axis(axis)

    def call(
        self,
        inputs: Any,
        *,
        ranges: Any = None,
        splits: Any = None,
        lengths: Any = None,
        ids: Any = None,
        num_rows: Any = None,
        mask: Any = None,
        like: Any = None,
    ) -> Any:
        if like is not None and num_rows is not None:
            raise ValueError("give like or num_rows, not both")
        if hidden := hidden_entries.get():
            raise ValueError(masked_message(next(iter(hidden))))
        x, carried = self._autocast(inputs), keras_mask(inputs)
        grouping = read_grouping(ranges, splits, lengths, ids, None)
        mask = None if mask is carried else mask
        if isinstance(like, tf.RaggedTensor):
            return self._to_ragged(x, Nesting(like, None, grouping, self.axis), mask)
        axis = self._axis_of_rows(x, grouping)
        if grouping.index is not None and axis == 0:
            guard_packed(grouping.index)
        if like is not None:
            num_rows = count_rows("like", like, axis)
        call, rows = read_broadcast(x, grouping, mask, num_rows, axis)
        mask = both(call.grouping.mask, mask_up_to(like, axis + 1))
        call = call._replace(grouping=call.grouping._replace(mask=mask))
        if carried is None:
            outputs = dispatch.broadcast(call, rows)
            if mask is not None:  # its batch dimensions may be 1
                mask = tf.broadcast_to(mask, tf.shape(outputs)[: axis + 1])
            return with_keras_mask(outputs, mask)

        rank = max(as_mask(carried)[0].shape.rank, axis + (grouping.index is not None))
        is_real = mask_up_to(inputs, rank)
        x = tf.where(padded_to(is_real, x.shape.rank), x, tf.zeros([], x.dtype))
        marks = read_broadcast(tf.cast(is_real, tf.float32), grouping, mask, rows, axis)
        outputs = dispatch.broadcast(call._replace(x=x), rows)
        return with_keras_mask(outputs, dispatch.broadcast(*marks) > 0)

    def _axis_of_rows(self, x: Any, grouping: Grouping) -> int:
        if isinstance(x, tf.RaggedTensor):
            raise TypeError("a ragged input needs a ragged like, with one more ragged dimension")
        shapes = {name: shape_of(operand) for name, operand in [("x", x), *grouping.named()]}
        geometry = geometry_of_broadcast(grouping.kind, self.axis, shapes, None, Sizes())
        if geometry is None:
            raise ValueError("a layer needs to know the ranks of its input and its grouping")
        return int(geometry.axis)

    def _to_ragged(self, x: Any, nesting: Nesting, mask: Any) -> tf.RaggedTensor:
        x, mask = nesting.flat_groups("the input", x), nesting.flat("mask", mask)
        rows = count_rows("like", nesting.values, 0)
        call = read_broadcast(x, Grouping("splits", nesting.splits), mask, rows, 0)
        return nesting.per_row(dispatch.broadcast(*call))

    def compute_output_shape(self, inputs_shape: Shape, **shapes: Shape) -> Shape:
        """Keras keeps neither `num_rows` nor the shape of `mask`."""
        if not any(shape is not None for shape in shapes.values()):
            inputs = keras.KerasTensor(inputs_shape, self.compute_dtype)
            unknown = keras.KerasTensor((), "int32")
            return tuple(self.compute_output_spec(inputs, num_rows=unknown).shape)
        return super().compute_output_shape(inputs_shape, **shapes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}
