"""EmbeddingBag: an embedding and its pooling in one step."""

import math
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
    tracing_for_a_saved_model,
    tracing_for_xla,
    with_keras_mask,
)
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_array, as_index, as_positive
from tf_partial_sum._operands.reductions import names_of
from tf_partial_sum._routes.distinct import distinct_rows, take
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._group_pooling import read_reduce, side_by_side
from tf_partial_sum.layers._layer_call import LayerCall
from tf_partial_sum.layers._like import both, mask_up_to
from tf_partial_sum.layers._sparse_steps import take_over_scatter_sub
from tf_partial_sum.layers._sparse_tokens import SparseTokens

# Each holds every integer up to this one.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
_SUMS_OF_POWERS = keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2


@tf.custom_gradient
def _with_loud_overflow(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """`LossScaleOptimizer` checks only one of the repeats of a row, so an overflow goes to all."""

    def gradient(upstream: Any) -> tf.Tensor:
        upstream = tf.convert_to_tensor(upstream)
        is_finite = tf.reduce_all(tf.math.is_finite(upstream))
        return tf.where(is_finite, upstream, tf.constant(math.nan, upstream.dtype))

    return tf.identity(x), gradient


@register
class EmbeddingBag(GroupLayer):
    """Pools the embeddings of each group of tokens, without building one for every token.

    Outside XLA the table's gradient is a `tf.IndexedSlices` that has each row once for each call.
    To train a large table, set `sparse` and use `tps.optimizers.LazyAdam`.

    Args:
        input_dim: The rows of the table. Tokens are integers below it.
        output_dim: The width of an embedding.
        reduce: A reduction or a list of them, as in `GroupPooling`.
        mask_zero: Whether token 0 is padding.
        embeddings_initializer: A Keras initializer for the table, or its name.
        embeddings_regularizer: Each call applies it to the distinct rows that it used.
        embeddings_constraint: The optimizer applies it to the whole table after each step.
        weights: The table to start from, of shape `[input_dim, output_dim]`.
        sparse: Whether the gradient stays a `tf.IndexedSlices` under XLA and on the portable route
            too. It then has a row for each token.

    Call arguments:
        inputs: Dense, ragged or sparse integer tokens, pooled along the last axis. Their Keras mask
            is honoured. A token that is masked or in no group may have any value. Sparse tokens
            take no grouping, and weights or a mask that are dense or have the same indices.
        ranges, splits, lengths, ids, num_groups, mask, weights: As in `tps.pool`.
        like: As in `GroupPooling`.
        lookup: What the method `lookup` passes, so that a functional model can record it.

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
        *,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        weights: Any = None,
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = as_positive("input_dim", input_dim)
        self.output_dim = as_positive("output_dim", output_dim)
        self.reduce = read_reduce(reduce)
        self.mask_zero = bool(mask_zero)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        self.sparse = bool(sparse)
        if weights is not None:
            table = self._read_table(weights)
            # Keras would drop an assignment, if this runs while it builds a model.
            self._add_table(lambda shape, dtype: tf.cast(table, dtype))

    def _read_table(self, weights: Any) -> Any:
        """Keras's `Embedding` takes a list of one table too."""
        table = as_array("weights", weights)
        shape = self.input_dim, self.output_dim
        if table.shape not in (shape, (1, *shape)):
            raise ValueError(
                f"weights must be a table of shape {list(shape)}, not {list(table.shape)}. The "
                "weights of tokens are an argument of the call."
            )
        return table.reshape(shape)

    @property
    def compute_dtype(self) -> str:
        """A Sequential with no `keras.Input` casts its input to this, which must not round it."""
        return "int64" if starts_a_sequential_without_input(self) else str(super().compute_dtype)

    def _input_name(self) -> str:
        return "tokens"

    def _typical_input_dtype(self) -> str:
        return "int32"

    def _add_weights(self, inputs_shape: Any) -> None:
        if not self.weights:
            self._add_table(self.embeddings_initializer)

    def _add_table(self, initializer: Any) -> None:
        self.embeddings = self.add_weight(
            shape=(self.input_dim, self.output_dim),
            initializer=initializer,
            constraint=self.embeddings_constraint,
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

    def lookup(self, tokens: Any) -> Any:
        """The embedding of each dense or ragged token, from the same table, on a new last axis.

        The result keeps the tokens' Keras mask, and with `mask_zero` leaves token 0 out of it.
        """
        return self(tokens, lookup=True)

    def compute_output_spec(self, inputs: Any, **keywords: Any) -> Any:
        with keras.StatelessScope():  # which drops the regularizer's loss of this trace
            return super().compute_output_spec(inputs, **keywords)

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
        lookup: bool = False,
    ) -> Any:
        if inputs.dtype.is_floating and not is_guessing_dtypes():
            raise TypeError(
                f"tokens must be integers, not {inputs.dtype.name}: floats may already have been "
                'rounded. Start the model with keras.Input(..., dtype="int32").'
            )
        self._warn_if_rounded()
        if self.sparse:  # not in `build`, as Keras may make the variable later
            take_over_scatter_sub(self.embeddings.value)
        grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
        mask = None if mask is keras_mask(inputs) else mask
        if lookup:
            if any(each is not None for each in (grouping.index, mask, weights, like)):
                raise ValueError("a lookup takes tokens alone")
            return self._look_up(inputs)
        if inputs.shape.rank == 1 and grouping.index is None:
            warnings.warn(
                f"tokens of shape {inputs.shape.as_list()} with no grouping are pooled into one "
                "bag. For one token in each example, call layer.lookup(tokens).",
                stacklevel=1,
            )
        if isinstance(inputs, tf.SparseTensor):
            return self._pool_sparse(SparseTokens(inputs, grouping, like), mask, weights)
        tokens = inputs if isinstance(inputs, tf.RaggedTensor) else as_index("tokens", inputs)
        tokens = with_keras_mask(tokens, keras_mask(inputs))
        call = LayerCall(self.embeddings, grouping, mask, None, weights, tokens, like=like)
        if call.grouping.index is not None and call.batch_rank == 0 and call.axis > 0:
            raise ValueError(
                f"tokens of shape {tokens.shape.as_list()} need {call.grouping.kind} with their "
                "batch dimensions. For the sequence lengths of a padded batch, pass "
                "mask=tf.sequence_mask(lengths, width) or set mask_zero=True."
            )
        return with_keras_mask(self._pool(call), call.output_mask())

    def _pool(self, call: LayerCall) -> Any:
        if self.mask_zero:
            call.restrict(tf.not_equal(call.grouping.gather, 0))
        if self.sparse:
            call.keep_gradient_sparse()
        results = call.pool(names_of(self.reduce), None)
        if self._is_regularized():
            self._regularize(call.grouping.gather, call.pooled_rows())
        if isinstance(self.reduce, str):
            return self._output(results[0])
        return self._output(side_by_side(results, self.compute_dtype))

    def _output(self, result: Any) -> Any:
        result = self._autocast(result)
        if self.sparse and result.dtype == tf.float16 and not tracing_for_a_saved_model():
            return tf.ragged.map_flat_values(_with_loud_overflow, result)
        return result

    def _pool_sparse(self, tokens: SparseTokens, mask: Any, weights: Any) -> tf.Tensor:
        mask, weights = tokens.flat("mask", mask), tokens.flat("weights", weights)
        call = LayerCall(
            self.embeddings, tokens.grouping, mask, None, weights, tokens.values, may_be_cut=False
        )
        bags = tokens.per_bag(self._pool(call))
        is_padded = bags.shape.rank > 2
        return with_keras_mask(bags, tokens.per_bag(call.has_rows()) if is_padded else None)

    def _look_up(self, inputs: Any) -> Any:
        if isinstance(inputs, tf.RaggedTensor):
            return inputs.with_flat_values(self._look_up(inputs.flat_values))
        tokens = as_index("tokens", inputs)
        carried = mask_up_to(inputs, tokens.shape.rank)
        rows = self._output(take(self.embeddings, tokens, carried, self.sparse))
        mask = both(carried, tf.not_equal(tokens, 0) if self.mask_zero else None)
        if self._is_regularized():
            self._regularize(tokens, mask)
        return with_keras_mask(rows, mask)

    def _is_regularized(self) -> bool:
        return self.embeddings_regularizer is not None and self.embeddings.trainable

    def _regularize(self, tokens: tf.Tensor, used: tf.Tensor | None) -> None:
        tokens = tokens if used is None else tf.where(used, tokens, -1)
        rows, _ = distinct_rows(tf.reshape(tokens, [-1]))
        is_row = rows >= 0
        values = take(self.embeddings, rows, is_row, self.sparse)
        # Rows of zeros add nothing to these, which spares XLA a dynamic shape.
        if not (tracing_for_xla() and type(self.embeddings_regularizer) in _SUMS_OF_POWERS):
            values = tf.boolean_mask(values, is_row)
        penalty = self.embeddings_regularizer(values)
        self.add_loss(tf.where(tf.reduce_any(is_row), penalty, tf.zeros_like(penalty)))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_dim": self.input_dim,
            "output_dim": self.output_dim,
            "reduce": read_reduce(self.reduce),
            "mask_zero": self.mask_zero,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "embeddings_regularizer": keras.regularizers.serialize(self.embeddings_regularizer),
            "embeddings_constraint": keras.constraints.serialize(self.embeddings_constraint),
            "sparse": self.sparse,
        }
