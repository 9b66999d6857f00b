"""GroupPooling: `pool` as a layer."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.geometry import Shape
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_axis, as_constant
from tf_partial_sum._operands.missing import Missing, read_missing
from tf_partial_sum._operands.reductions import BOOL, PLACE, REDUCTIONS, names_of
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._layer_call import LayerCall


def read_reduce(reduce: str | Sequence[str]) -> str | list[str]:
    """The `reduce` of a layer, as its config holds it."""
    names = names_of(reduce)
    if isinstance(reduce, str):
        return reduce
    for name in names:
        if REDUCTIONS[name].family == PLACE:
            raise ValueError(
                f"{name!r} gives positions, which a list of reductions would round to floats; "
                "give it a layer of its own"
            )
    return list(names)


def side_by_side(results: list[Any], dtype: str) -> Any:
    return tf.concat([tf.cast(result, dtype) for result in results], results[0].shape.rank - 1)


@register
class GroupPooling(GroupLayer):
    """Reduces each group of rows to one row, as `tps.pool` does.

    Args:
        reduce: A reduction of `tps.pool`, or a list of them without "argmin" and "argmax". The
            results of a list are concatenated on the last axis, in the layer's compute dtype.
        axis: The axis of the rows. It defaults to the first after the grouping's batch dimensions,
            and with no grouping to 1.
        empty: The result for a group with no rows. Unlike in `tps.pool`, that of "logsumexp"
            defaults to 0.
        mask_empty: Whether the output's Keras mask leaves out the empty groups of a padded batch.
            Turn it off if they are real data, such as nodes with no edges.
        skipna, min_count, ddof: As in `tps.pool`. They do not change the output's Keras mask.

    Call arguments:
        inputs: A dense or ragged tensor. Its Keras mask is honoured.
        ranges, splits, lengths, ids, num_groups, mask, weights, gather: As in `tps.pool`.
        like: A tensor with as many rows as the result, in place of `num_groups`. Its Keras mask is
            passed on.

    Shapes:
        Packed, `[N, F]` becomes `[G, F]`. With a batched grouping, `[B, N, F]` becomes `[B, G, F]`,
        whose Keras mask marks the groups that have rows. With none, it becomes `[B, F]`.

    >>> atoms = np.array([[1.0], [2.0], [4.0]])
    >>> tps.layers.GroupPooling(["sum", "max"])(atoms, lengths=[2, 1]).numpy().tolist()
    [[3.0, 2.0], [4.0, 4.0]]
    """

    def __init__(
        self,
        reduce: str | Sequence[str] = "mean",
        axis: int | None = None,
        empty: float | None = None,
        *,
        skipna: bool = False,
        min_count: int = 1,
        ddof: int = 0,
        mask_empty: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.reduce = read_reduce(reduce)
        self.axis = as_axis(axis)
        self.empty = None if empty is None else as_constant("empty", empty)
        self.skipna, self.min_count, self.ddof = read_missing(skipna, min_count, ddof)
        self.mask_empty = bool(mask_empty)

    def build(
        self,
        inputs_shape: Shape,
        ranges_shape: Shape = None,
        splits_shape: Shape = None,
        lengths_shape: Shape = None,
        ids_shape: Shape = None,
        like_shape: Shape = None,
        gather_shape: Shape = None,
    ) -> None:
        """It names one more shape for Keras to keep."""

    def _missing(self) -> Missing:
        return Missing(self.skipna, self.min_count, self.ddof)

    def _typical_input_dtype(self) -> str:
        is_bool = any(REDUCTIONS[name].kinds == (BOOL,) for name in names_of(self.reduce))
        return "bool" if is_bool else self.compute_dtype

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
        weights: Any = None,
        gather: Any = None,
        like: Any = None,
    ) -> Any:
        x = self._autocast(inputs)
        is_list = not isinstance(self.reduce, str)
        if is_list and x.dtype.is_integer:  # the result is float, so a mean must not be truncated
            x = tf.cast(x, accumulator(tf.as_dtype(self.compute_dtype)))
        grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
        call = LayerCall(x, grouping, mask, keras_mask(inputs), weights, gather, self.axis, like)
        if is_list and call.feature_rank == 0:
            raise ValueError(
                f"a list of reductions needs a feature axis after the rows, but the input has "
                f"shape {x.shape.as_list()}; add one with keras.ops.expand_dims(inputs, -1)"
            )
        results = call.pool(self.reduce, self.empty, self._missing())
        outputs = side_by_side(results, self.compute_dtype) if is_list else results[0]
        return with_keras_mask(outputs, call.output_mask(self.mask_empty))

    def get_config(self) -> dict[str, Any]:
        reduce = read_reduce(self.reduce)  # a plain list, not the one that Keras tracks
        options = {"axis": self.axis, "empty": self.empty, "mask_empty": self.mask_empty}
        return {**super().get_config(), "reduce": reduce, **options, **self._missing()._asdict()}
