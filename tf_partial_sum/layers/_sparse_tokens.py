"""A `tf.SparseTensor` of tokens as flat values and the ids of their bags."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_data, as_index, on_the_host
from tf_partial_sum._routes.dispatch import zero_if


class SparseTokens:
    """A bag is the stored values along the last axis. They may be stored in any order."""

    def __init__(self, tokens: tf.SparseTensor, given: Grouping, like: Any) -> None:
        if given.index is not None or like is not None:
            name = "like" if given.index is None else given.kind
            raise ValueError(f"sparse tokens have their own groups, so they take no {name}")
        if not tokens.shape.rank:
            raise ValueError("a layer needs to know the rank of sparse tokens")
        self._tokens, self.values = tokens, as_index("tokens", tokens.values)
        ids = tf.zeros_like(self.values, tf.int64)
        for axis in range(tokens.shape.rank - 1):
            ids = ids * tokens.dense_shape[axis] + tokens.indices[:, axis]
        with on_the_host():
            self._front = tokens.dense_shape[:-1]
            self.grouping = Grouping("ids", ids, tf.reduce_prod(self._front))

    def flat(self, name: str, per_token: Any) -> tf.Tensor | None:
        """The entries of a mask or of weights that go with the stored tokens."""
        if per_token is None:
            return None
        tokens = self._tokens
        if not isinstance(per_token, tf.SparseTensor):
            per_token = as_data(per_token)
        if not per_token.shape.is_compatible_with(tokens.shape):
            raise ValueError(
                f"{name} must have the shape of the sparse tokens, {tokens.shape}, not "
                f"{per_token.shape}"
            )
        if not isinstance(per_token, tf.SparseTensor):
            return tf.gather_nd(per_token, tokens.indices)
        self.values += _zero_if_equal(name, per_token.indices, tokens.indices, self.values.dtype)
        return per_token.values

    def per_bag(self, flat: tf.Tensor) -> tf.Tensor:
        with on_the_host():
            shape = tf.concat([self._front, tf.shape(flat, tf.int64)[1:]], 0)
        result = tf.reshape(flat, shape)
        result.set_shape(self._tokens.shape[:-1].concatenate(flat.shape[1:]))
        return result


def _zero_if_equal(name: str, given: tf.Tensor, wanted: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    count = tf.minimum(tf.shape(given)[0], tf.shape(wanted)[0])
    holds = tf.equal(tf.size(given), tf.size(wanted)) & tf.reduce_all(
        tf.equal(given[:count], wanted[:count])
    )
    fault = f"sparse {name} must have the indices of the sparse tokens, in the same order"
    check = tf.debugging.Assert(holds, [fault])
    with tf.control_dependencies([] if check is None else [check]):
        return zero_if(holds, dtype, fault)
