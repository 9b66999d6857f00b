"""AttentionPooling: a weighted mean of each group, with learnt weights."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_positive
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._layer_call import LayerCall


@register
class AttentionPooling(GroupLayer):
    """Learns a logit for each row, and sums each group's rows by the softmax of their logits.

    Args:
        units: The logit is `row · query`, or with this many units `tanh(row · kernel + bias) ·
            query`.

    Call arguments:
        inputs: A dense or ragged float tensor with the rows on its second to last axis. Its Keras
            mask is honoured. Rows that are masked or in no group may hold anything, even NaN.
        ranges, splits, lengths, ids, num_groups, mask: As in `tps.pool`.

    Shapes:
        Packed, `[N, F]` becomes `[G, F]`. With a batched grouping, `[B, N, F]` becomes `[B, G, F]`,
        whose Keras mask marks the groups that have rows. With none, it becomes `[B, F]`.

    >>> tps.layers.AttentionPooling(8)(np.ones((5, 3)), lengths=[2, 3]).shape
    TensorShape([2, 3])
    """

    def __init__(self, units: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = None if units is None else as_positive("units", units)

    def _add_weights(self, inputs_shape: Any) -> None:
        if len(inputs_shape) < 2 or inputs_shape[-1] is None:
            raise ValueError(
                "AttentionPooling needs rows and then a known number of features, "
                f"but the input has shape {list(inputs_shape)}"
            )
        features = inputs_shape[-1]
        if self.units is not None:
            self.kernel = self.add_weight(shape=(features, self.units), name="kernel")
            self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        # It has no bias, because a softmax ignores one.
        self.query = self.add_weight(shape=(self.units or features, 1), name="query")

    def call(
        self,
        inputs: Any,
        *,
        ranges: Any = None,
        splits: Any = None,
        lengths: Any = None,
        ids: Any = None,
        num_groups: Any = None,
        mask: Any = None,
    ) -> Any:
        x = self._autocast(inputs)
        if not x.dtype.is_floating:
            raise TypeError(f"AttentionPooling needs float data, not {x.dtype.name}; cast it first")
        grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
        axis = (
            -2 if grouping.index is None and isinstance(x, tf.Tensor) and x.shape.rank > 3 else None
        )
        call = LayerCall(x, grouping, mask, keras_mask(inputs), axis=axis)
        if call.axis != call.x.shape.rank - 2:
            raise ValueError(
                f"AttentionPooling needs one feature axis after the rows, but the rows of the "
                f"input of shape {x.shape.as_list()} lie on axis {call.axis}. Packed rows need a "
                "grouping, and a padded batch needs a mask or a grouping of shape [batch, ...]."
            )
        # An unused row has a zero gradient, but 0 · NaN would still reach the kernel's.
        logits = self._logits(tf.where(call.used()[..., tf.newaxis], call.x, tf.zeros([], x.dtype)))
        [outputs] = call.with_weights(logits).pool(("attention",), None)
        return with_keras_mask(outputs, call.output_mask())

    def _logits(self, x: tf.Tensor) -> tf.Tensor:
        if self.units is not None:
            x = tf.tanh(x @ tf.cast(self.kernel, x.dtype) + tf.cast(self.bias, x.dtype))
        # A softmax magnifies the rounding of large logits, so they are never 16-bit floats.
        dtype = accumulator(x.dtype)
        return tf.squeeze(tf.cast(x, dtype) @ tf.cast(self.query, dtype), -1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
