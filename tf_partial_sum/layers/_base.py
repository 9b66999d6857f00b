"""What the layers share: the backend check, dtypes, and symbolic calls."""

import contextlib
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.foreign import NEEDS_TENSORFLOW
from tf_partial_sum._operands.geometry import Shape
from tf_partial_sum._operands.inputs import as_data
from tf_partial_sum.layers._arguments import check_one_input, read_arguments, warn_if_count_is_lost

# A `.keras` file names a layer as "tf_partial_sum>GroupPooling", whichever module holds it.
register = keras.saving.register_keras_serializable("tf_partial_sum")


def _without_remat() -> contextlib.AbstractContextManager[Any]:
    """Rematerialization hands `call` copies without their masks, and drops the output's mask."""
    return keras.RematScope(None) if hasattr(keras, "RematScope") else contextlib.nullcontext()


class GroupLayer(keras.layers.Layer):
    """A layer whose `call` takes groupings as keywords, and sets its output's mask itself."""

    def __init__(self, **kwargs: Any) -> None:
        backend = keras.backend.backend()
        if backend != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs the TensorFlow backend, but Keras runs on "
                f"{backend!r}. {NEEDS_TENSORFLOW}"
            )
        with _without_remat():
            # Autocast would round the weights, and Keras would do it before `call` sees them.
            super().__init__(**{"autocast": False, **kwargs})
        # The ranks and ragged ranks of the inputs that a model has declared.
        self._ragged_forms: frozenset[tuple[int, int]] = frozenset()

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, *others: Any, **keywords: Any) -> Any:
        check_one_input(type(self).__name__, self._input_name(), inputs, others, keywords)
        if self._takes_like():
            warn_if_count_is_lost(inputs, keywords)
        with read_arguments(self._input_name(), inputs, keywords) as (inputs, keywords):
            return super().__call__(inputs, **keywords)

    def _autocast(self, x: Any, dtype: Any = None) -> Any:
        if isinstance(x, tf.RaggedTensor):
            self._check_ragged_rank(x)
        else:
            x = as_data(x)
        return tf.cast(x, dtype or self.compute_dtype) if x.dtype.is_floating else x

    def _check_ragged_rank(self, x: tf.RaggedTensor) -> None:
        """Keras does not, and the wrong dimension would be pooled."""
        declared = [ragged for rank, ragged in self._ragged_forms if rank == x.shape.rank]
        if declared and x.ragged_rank not in declared:
            raise ValueError(
                f"the model declares an input with ragged_rank={declared[0]}, but this one has "
                f"{x.ragged_rank}; make it with tf.ragged.constant(..., ragged_rank={declared[0]})"
            )

    def _takes_like(self) -> bool:
        return True

    def _input_name(self) -> str:
        return "x"

    def _typical_input_dtype(self) -> str:
        return str(self.compute_dtype)

    def build(
        self,
        inputs_shape: Shape,
        ranges_shape: Shape = None,
        splits_shape: Shape = None,
        lengths_shape: Shape = None,
        ids_shape: Shape = None,
        like_shape: Shape = None,
    ) -> None:
        """Keras keeps the shapes that are named here, for the `summary` of a subclassed model."""
        self._add_weights(inputs_shape)

    def _add_weights(self, inputs_shape: Any) -> None:
        pass

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Keras's default would put the mask of the rows onto the groups."""

    def compute_output_shape(self, inputs_shape: Shape, **shapes: Shape) -> Shape:
        if not self.built:
            self.build(
                inputs_shape, **{name: shapes[name] for name in shapes.keys() & {"query_shape"}}
            )
        keywords = {
            name.removesuffix("_shape"): keras.KerasTensor(
                shape, self.compute_dtype if name == "query_shape" else "int32"
            )
            for name, shape in shapes.items()
            if shape is not None
        }
        inputs = keras.KerasTensor(inputs_shape, self._typical_input_dtype())
        return tuple(self.compute_output_spec(inputs, **keywords).shape)

    def compute_output_spec(self, inputs: Any, **keywords: Any) -> Any:
        """Traces `call`, so that a mistake shows when the model is put together."""
        arguments = {"inputs": inputs, **keywords}
        if arguments.get("mask") is keras_mask(inputs):
            arguments["mask"] = None
        masks = {name: keras_mask(value) for name, value in arguments.items()}

        @tf.function(autograph=False)
        def trace(tensors: dict[str, Any], mask_tensors: dict[str, Any]) -> tuple[Any, Any]:
            carried = masks | mask_tensors
            given = arguments | {
                name: with_keras_mask(each, carried[name]) for name, each in tensors.items()
            }
            outputs = self.call(given.pop("inputs"), **given)
            return outputs, tf.nest.map_structure(keras_mask, outputs)

        specs = _specs_of(arguments)
        if isinstance(spec := specs.get("inputs"), tf.RaggedTensorSpec):
            self._ragged_forms |= {(spec.shape.rank, spec.ragged_rank)}
        traced = trace.get_concrete_function(specs, _specs_of(masks)).structured_outputs
        return tf.nest.map_structure(_symbolic, *traced)


@register
class KerasMask(keras.Operation):
    """Puts an output's mask into a functional model's graph, so that it can be an argument."""

    def __init__(self, rank: int, name: str | None = None) -> None:
        with _without_remat():
            super().__init__(name=name)
        self.rank = rank

    def call(self, x: Any) -> Any:
        return keras_mask(x)

    def compute_output_spec(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape[: self.rank], "bool")


def _symbolic(tensor: Any, mask: Any) -> keras.KerasTensor:
    shape, dtype = tensor.shape.as_list(), tensor.dtype.name
    if isinstance(tensor, tf.RaggedTensor):
        symbol = keras.KerasTensor(shape, dtype, ragged=True, ragged_rank=tensor.ragged_rank)
    else:
        symbol = keras.KerasTensor(shape, dtype)
    if mask is None or isinstance(mask, tf.RaggedTensor):
        return symbol
    return with_keras_mask(symbol, KerasMask(mask.shape.rank)(symbol))


def _specs_of(values: dict[str, Any]) -> dict[str, tf.TypeSpec]:
    return {
        name: _spec_of(value)
        for name, value in values.items()
        if isinstance(value, keras.KerasTensor)
    }


def _spec_of(tensor: keras.KerasTensor) -> tf.TypeSpec:
    # Keras 3.5 marks a dense tensor times a number as sparse, so there only a run can tell.
    if tensor.sparse and not (keras.KerasTensor((1,)) * 2).sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if not getattr(tensor, "ragged", False):
        return tf.TensorSpec(tensor.shape, tensor.dtype)
    # keras.Input records no ragged rank: the innermost unknown size stands for it.
    unknown = [axis for axis, size in enumerate(tensor.shape) if size is None]
    return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, tensor.ragged_rank or max([1, *unknown]))
