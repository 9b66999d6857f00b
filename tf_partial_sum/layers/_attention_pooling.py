"""AttentionPooling: a weighted mean of each group, with learnt weights."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.geometry import Shape
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_positive
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._layer_call import LayerCall
from tf_partial_sum.layers._like import both, count_rows, mask_up_to


@register
class AttentionPooling(GroupLayer):
    """Learns a logit for each row, and sums each group's rows by the softmax of their logits.

    A row's key is the row itself, or with `units` it is `tanh(row · kernel + bias)`. With no
    `query`, a head's logit is the dot product of the whole key and a learnt vector. With one, it is
    the scaled dot product of the head's parts of the key and of a learnt projection of the query.

    Args:
        units: The width of the keys, if they are not the rows.
        num_heads: The features are split into this many parts, each with its own logit.
        mask_empty: As in `GroupPooling`.

    Call arguments:
        inputs: A dense or ragged float tensor with the rows on its second to last axis. Its Keras
            mask is honoured. Rows that are masked or in no group may hold anything, even NaN.
        ranges, splits, lengths, ids, num_groups, mask, gather: As in `tps.pool`.
        like: As in `GroupPooling`.
        query: One vector of any width for each group. With `ids` it gives their number too. Its
            Keras mask is passed on. A layer takes it in every call or in none, and not with
            `ranges`.
        return_attention_scores: Whether to also return each row's share of its group, with
            `num_heads` in place of the features. Not with `ranges`.

    Shapes:
        Packed, `[N, F]` becomes `[G, F]`. With a batched grouping, `[B, N, F]` becomes `[B, G, F]`,
        whose Keras mask marks the groups that have rows. With none, it becomes `[B, F]`.

    >>> tps.layers.AttentionPooling(8)(np.ones((5, 3)), lengths=[2, 3]).shape
    TensorShape([2, 3])
    """

    def __init__(
        self, units: int | None = None, num_heads: int = 1, mask_empty: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units = None if units is None else as_positive("units", units)
        self.num_heads = as_positive("num_heads", num_heads)
        self.mask_empty = bool(mask_empty)

    def build(
        self,
        inputs_shape: Any,
        ranges_shape: Shape = None,
        splits_shape: Shape = None,
        lengths_shape: Shape = None,
        ids_shape: Shape = None,
        like_shape: Shape = None,
        gather_shape: Shape = None,
        query_shape: Shape = None,
    ) -> None:
        if len(inputs_shape) < 2 or inputs_shape[-1] is None:
            raise ValueError(
                "AttentionPooling needs rows and then a known number of features, "
                f"but the input has shape {list(inputs_shape)}"
            )
        features = inputs_shape[-1]
        width, self._takes_query = self.units or features, query_shape is not None
        for name, size in {"features": features, "units": width if query_shape else 0}.items():
            if size % self.num_heads:
                raise ValueError(f"num_heads = {self.num_heads} must divide the {size} {name}")
        if self.units is not None:
            self.kernel = self.add_weight(shape=(features, self.units), name="kernel")
            self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        if query_shape is None:
            # It has no bias, because a softmax ignores one.
            self.query = self.add_weight(shape=(width, self.num_heads), name="query")
        elif not query_shape or query_shape[-1] is None:
            raise ValueError(
                f"query needs a known number of features, but has shape {list(query_shape)}"
            )
        else:
            self.query_kernel = self.add_weight(shape=(query_shape[-1], width), name="query_kernel")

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
        gather: Any = None,
        like: Any = None,
        query: Any = None,
        return_attention_scores: bool = False,
    ) -> Any:
        x = self._autocast(inputs)
        if not x.dtype.is_floating:
            raise TypeError(f"AttentionPooling needs float data, not {x.dtype.name}; cast it first")
        if self._takes_query != (query is not None):
            raise ValueError(
                f"this layer was built {'with' if self._takes_query else 'without'} a query, and "
                "its weights depend on that. Use a layer for each."
            )
        if ranges is not None and (query is not None or return_attention_scores):
            raise ValueError(
                "a row may lie in several ranges, so they take no query and give no scores. List "
                "the rows of each range in gather, and pass their lengths."
            )
        grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
        if query is not None and ids is not None and num_groups is None and like is None:
            count = count_rows("query", query, max(query.shape.rank - 2, 0))
            grouping = grouping._replace(num_groups=count)
        is_nested = grouping.index is None and isinstance(x, tf.Tensor) and x.shape.rank > 3
        axis = -2 if is_nested and gather is None else None
        call = LayerCall(x, grouping, mask, keras_mask(inputs), None, gather, axis, like)
        if call.feature_rank != 1:
            raise ValueError(
                f"AttentionPooling needs one feature axis after the rows, but the rows of the "
                f"input of shape {x.shape.as_list()} lie on axis {call.axis}. Packed rows need a "
                "grouping, and a padded batch needs a mask or a grouping of shape [batch, ...]."
            )
        asks = mask_up_to(query, query.shape.rank - 1) if isinstance(query, tf.Tensor) else None
        logits = self._logits(call) if query is None else self._logits_for(query, asks, call)
        heads = call.attend(self._split(call.x), logits)
        outputs = call.per_group(_reshaped(heads, 2, [x.shape[-1]]))
        outputs = with_keras_mask(outputs, both(call.output_mask(self.mask_empty), asks))
        if not return_attention_scores:
            return outputs
        scores = tf.cast(call.softmax_of(logits), x.dtype)
        return outputs, with_keras_mask(scores, call.mask_of_rows())

    def _split(self, x: tf.Tensor) -> tf.Tensor:
        return _reshaped(x, 1, [self.num_heads, x.shape[-1] // self.num_heads])

    def _keys(self, call: LayerCall, meets_weights: bool) -> tf.Tensor:
        """One for each row of the input, before any gather."""
        x = _only(call.used(), call.x) if meets_weights else call.x
        if self.units is not None:
            x = tf.tanh(x @ tf.cast(self.kernel, x.dtype) + tf.cast(self.bias, x.dtype))
        # A softmax magnifies the rounding of large logits, so they are never 16-bit floats.
        return tf.cast(x, accumulator(x.dtype))

    def _logits(self, call: LayerCall) -> tf.Tensor:
        keys = self._keys(call, meets_weights=True)
        return call.gathered(keys @ tf.cast(self.query, keys.dtype))

    def _logits_for(self, query: Any, asks: tf.Tensor | None, call: LayerCall) -> tf.Tensor:
        """`asks` is the Keras mask of the query."""
        keys = self._keys(call, meets_weights=self.units is not None)
        query, has_rows = call.flat_groups("query", query), call.has_rows()
        if isinstance(query, tf.RaggedTensor) or not has_rows.shape.is_compatible_with(
            query.shape[:-1]
        ):
            raise ValueError(
                f"query must have one vector for each group, shape {has_rows.shape.as_list()} and "
                f"then its features, not {query.shape.as_list()}"
            )
        # If only a run reveals too few queries, they are left for `dot` to report, not broadcast.
        has_rows = tf.slice(has_rows, [0] * has_rows.shape.rank, tf.shape(query)[:-1])
        scale = (keys.shape[-1] // self.num_heads) ** -0.5
        kernel = tf.cast(self.query_kernel, keys.dtype) * scale
        queries = tf.tensordot(_only(both(has_rows, asks), tf.cast(query, keys.dtype)), kernel, 1)
        return call.dot(self._split(queries), self._split(keys))

    def get_config(self) -> dict[str, Any]:
        options = {"units": self.units, "num_heads": self.num_heads, "mask_empty": self.mask_empty}
        return {**super().get_config(), **options}


def _only(is_used: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """An unused row has a zero gradient, but 0 · NaN would still reach that of a kernel."""
    return tf.where(is_used[..., tf.newaxis], x, tf.zeros([], x.dtype))


def _reshaped(x: tf.Tensor, axes: int, sizes: list[int]) -> tf.Tensor:
    """With these sizes in place of the last so many axes."""
    reshaped = tf.reshape(x, tf.concat([tf.shape(x)[:-axes], sizes], 0))
    reshaped.set_shape([*x.shape[:-axes], *sizes])
    return reshaped
