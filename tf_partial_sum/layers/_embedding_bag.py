"""EmbeddingBag: an embedding and its pooling in one step."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._internals import (
    floats_fed_to_integer_models,
    is_guessing_dtypes,
    keras_mask,
    starts_a_sequential_without_input,
    with_keras_mask,
)
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_index, as_positive
from tf_partial_sum._operands.reductions import names_of
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._group_pooling import read_reduce, side_by_side
from tf_partial_sum.layers._layer_call import LayerCall

# Each holds every integer up to this one.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


@register
class EmbeddingBag(GroupLayer):
    """Pools the embeddings of each group of tokens, without building one for every token.

    Outside XLA the table's gradient is a `tf.IndexedSlices` that has each row once.

    Args:
        input_dim: The rows of the table. Tokens are integers below it.
        output_dim: The width of an embedding.
        reduce: A reduction or a list of them, as in `GroupPooling`.
        mask_zero: Whether token 0 is padding.
        embeddings_initializer: A Keras initializer for the table, or its name.

    Call arguments:
        inputs: Dense or ragged integer tokens, pooled along the last axis. Their Keras mask is
            honoured. A token that is masked or in no group may have any value.
        ranges, splits, lengths, ids, num_groups, mask, weights: As in `tps.pool`.
        like: As in `GroupPooling`.

    Shapes:
        Packed, `[N]` becomes `[G, output_dim]`. With a batched grouping, `[B, N]` becomes
        `[B, G, output_dim]`, whose Keras mask marks the groups that have tokens. With none, it
        becomes `[B, output_dim]`.

    >>> bag = tps.layers.EmbeddingBag(9, 1, "sum", mask_zero=True, embeddings_initializer="ones")
    >>> bag(np.array([[4, 7, 4], [2, 0, 0]])).numpy().tolist()
    [[3.0], [1.0]]
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        reduce: str | Sequence[str] = "mean",
        mask_zero: bool = False,
        embeddings_initializer: Any = "uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = as_positive("input_dim", input_dim)
        self.output_dim = as_positive("output_dim", output_dim)
        self.reduce = read_reduce(reduce)
        self.mask_zero = bool(mask_zero)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)

    @property
    def compute_dtype(self) -> str:
        """A Sequential with no `keras.Input` casts its input to this, which must not round it."""
        return "int64" if starts_a_sequential_without_input(self) else str(super().compute_dtype)

    def _input_name(self) -> str:
        return "tokens"

    def _typical_input_dtype(self) -> str:
        return "int32"

    def _add_weights(self, inputs_shape: Any) -> None:
        self.embeddings = self.add_weight(
            shape=(self.input_dim, self.output_dim),
            initializer=self.embeddings_initializer,
            autocast=False,  # a cast would read the whole table, and make its gradient dense
            name="embeddings",
        )

    def _warn_if_rounded(self) -> None:
        for dtype in floats_fed_to_integer_models():
            # No error, as the tokens may all be small, or be made after the cast.
            if self.input_dim - 1 > _EXACT_UP_TO[dtype]:
                warnings.warn(
                    f"an outer Sequential casts the tokens to {dtype}, which rounds those above "
                    f'{_EXACT_UP_TO[dtype]}. Start it with keras.Input(..., dtype="int32").',
                    stacklevel=1,
                )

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
        like: Any = None,
    ) -> Any:
        if inputs.dtype.is_floating and not is_guessing_dtypes():
            raise TypeError(
                f"tokens must be integers, not {inputs.dtype.name}: floats may already have been "
                'rounded. Start the model with keras.Input(..., dtype="int32").'
            )
        self._warn_if_rounded()
        tokens = inputs if isinstance(inputs, tf.RaggedTensor) else as_index("tokens", inputs)
        grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
        tokens = with_keras_mask(tokens, keras_mask(inputs))
        call = LayerCall(self.embeddings, grouping, mask, None, weights, tokens, like=like)
        if call.grouping.index is not None and call.batch_rank == 0 and call.axis > 0:
            raise ValueError(
                f"tokens of shape {tokens.shape.as_list()} need {call.grouping.kind} with their "
                "batch dimensions. For the sequence lengths of a padded batch, pass "
                "mask=tf.sequence_mask(lengths, width) or set mask_zero=True."
            )
        if self.mask_zero:
            call.restrict(tf.not_equal(call.grouping.gather, 0))
        results = call.pool(names_of(self.reduce), None)
        if isinstance(self.reduce, str):
            return with_keras_mask(self._autocast(results[0]), call.output_mask())
        return with_keras_mask(side_by_side(results, self.compute_dtype), call.output_mask())

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_dim": self.input_dim,
            "output_dim": self.output_dim,
            "reduce": read_reduce(self.reduce),
            "mask_zero": self.mask_zero,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
        }
