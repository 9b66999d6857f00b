"""EmbeddingBag: an embedding and its pooling in one step."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._callers import is_guessing_dtypes, is_sequential_asking
from tf_partial_sum._operands import as_index, as_positive
from tf_partial_sum._reductions import names_of
from tf_partial_sum._tables import read_table
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._group_pooling import read_reduce, side_by_side
from tf_partial_sum.layers._rows import Rows, keras_mask, with_keras_mask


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
        return "int64" if is_sequential_asking() else str(super().compute_dtype)

    def _typical_input_dtype(self) -> str:
        return "int32"

    def _add_weights(self, inputs_shape: Any) -> None:
        self.embeddings = self.add_weight(
            shape=(self.input_dim, self.output_dim),
            initializer=self.embeddings_initializer,
            autocast=False,  # a cast would read the whole table, and make its gradient dense
            name="embeddings",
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
    ) -> Any:
        if inputs.dtype.is_floating and not is_guessing_dtypes():
            raise TypeError(
                f"tokens must be integers, not {inputs.dtype.name}: floats may already have been "
                'rounded. Start the model with keras.Input(..., dtype="int32").'
            )
        tokens = inputs if isinstance(inputs, tf.RaggedTensor) else as_index("inputs", inputs)
        groupings = {"ranges": ranges, "splits": splits, "lengths": lengths, "ids": ids}
        table = read_table(self.embeddings)
        rows = Rows(table, groupings, num_groups, mask, keras_mask(inputs), gather=tokens)
        if rows.groups.index is not None and rows.batch_rank == 0 and rows.axis > 0:
            raise ValueError(
                f"tokens of shape {tokens.shape.as_list()} need {rows.groups.grouping} with their "
                "batch dimensions. For the sequence lengths of a padded batch, pass "
                "mask=tf.sequence_mask(lengths, width) or set mask_zero=True."
            )
        if self.mask_zero:
            rows.restrict(tf.not_equal(rows.groups.gather, 0))
        results = rows.pool(names_of(self.reduce), None, weights)
        if isinstance(self.reduce, str):
            return with_keras_mask(self._autocast(results[0]), rows.output_mask())
        return with_keras_mask(side_by_side(results, self.compute_dtype), rows.output_mask())

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_dim": self.input_dim,
            "output_dim": self.output_dim,
            "reduce": read_reduce(self.reduce),
            "mask_zero": self.mask_zero,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
        }
