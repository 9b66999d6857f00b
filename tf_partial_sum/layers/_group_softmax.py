"""GroupSoftmax: `softmax` as a layer."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.geometry import Shape
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_axis
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._layer_call import LayerCall


@register
class GroupSoftmax(GroupLayer):
    """The softmax within each group, as `tps.softmax` gives it.

    Args:
        axis: The axis of the rows. It defaults to the first after the grouping's batch dimensions,
            and with no grouping to 1.

    Call arguments:
        inputs: Dense or ragged logits. Their Keras mask is honoured and passed on, with `mask`.
        splits, lengths, ids, num_groups, mask: As in `tps.softmax`.

    Shapes:
        The output has the input's shape. A row that is masked or in no group gets 0.

    >>> tps.layers.GroupSoftmax()(np.array([3.0, 3.0, 7.0]), lengths=[2, 1]).numpy().tolist()
    [0.5, 0.5, 1.0]
    """

    def __init__(self, axis: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = as_axis(axis)

    def _takes_like(self) -> bool:
        """Its result does not depend on the number of groups."""
        return False

    def build(self, inputs_shape: Shape) -> None:  # type: ignore[override]
        """Keras refuses a shape for `ranges`, which `call` does not take."""

    def call(
        self,
        inputs: Any,
        *,
        splits: Any = None,
        lengths: Any = None,
        ids: Any = None,
        num_groups: Any = None,
        mask: Any = None,
    ) -> Any:
        grouping = read_grouping(None, splits, lengths, ids, num_groups)
        # Rounding large logits would lose their differences, so the shares are rounded instead.
        given = getattr(inputs, "dtype", None)
        wide = "float64" if tf.float64 in (given, self.compute_dtype) else "float32"
        logits = self._autocast(inputs, None if given == self.compute_dtype else wide)
        call = LayerCall(logits, grouping, mask, keras_mask(inputs), axis=self.axis)
        return with_keras_mask(tf.cast(call.softmax(), self.compute_dtype), call.mask_of_rows())

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}
