"""What the layers share: the backend check, dtypes, and symbolic calls."""

from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._groups import Shape

# A `.keras` file names a layer as "tf_partial_sum>GroupPooling", whichever module holds it.
register = keras.saving.register_keras_serializable("tf_partial_sum")


class GroupLayer(keras.layers.Layer):
    """A layer whose `call` takes groupings as keywords, and sets its output's mask itself."""

    def __init__(self, **kwargs: Any) -> None:
        backend = keras.backend.backend()
        if backend != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs the TensorFlow backend, but Keras runs on "
                f"{backend!r}. Set KERAS_BACKEND=tensorflow before Keras is first imported."
            )
        # Autocast would round the weights, and Keras would do it before `call` sees them.
        super().__init__(**{"autocast": False, **kwargs})

    def _autocast(self, x: Any) -> Any:
        return tf.cast(x, self.compute_dtype) if x.dtype.is_floating else x

    def _typical_input_dtype(self) -> str:
        return str(self.compute_dtype)

    def build(
        self,
        inputs_shape: Shape,
        ranges_shape: Shape = None,
        splits_shape: Shape = None,
        lengths_shape: Shape = None,
        ids_shape: Shape = None,
    ) -> None:
        """Keras keeps the shapes that are named here, for the `summary` of a subclassed model."""
        self._add_weights(inputs_shape)

    def _add_weights(self, inputs_shape: Any) -> None:
        pass

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Keras's default would put the mask of the rows onto the groups."""

    def compute_output_shape(self, inputs_shape: Shape, **grouping_shapes: Shape) -> Shape:
        groupings = {
            name.removesuffix("_shape"): keras.KerasTensor(shape, "int32")
            for name, shape in grouping_shapes.items()
            if shape is not None
        }
        inputs = keras.KerasTensor(inputs_shape, self._typical_input_dtype())
        return tuple(self.compute_output_spec(inputs, **groupings).shape)

    def compute_output_spec(self, inputs: Any, **keywords: Any) -> keras.KerasTensor:
        """Traces `call`, so that a mistake shows when the model is put together."""
        arguments = {"inputs": inputs, **keywords}
        specs = {
            name: _spec_of(value)
            for name, value in arguments.items()
            if isinstance(value, keras.KerasTensor)
        }
        traced = tf.function(lambda tensors: self.call(**arguments | tensors), autograph=False)
        outputs = traced.get_concrete_function(specs).structured_outputs
        shape, dtype = outputs.shape.as_list(), outputs.dtype.name
        if isinstance(outputs, tf.RaggedTensor):
            return keras.KerasTensor(shape, dtype, ragged=True, ragged_rank=outputs.ragged_rank)
        return keras.KerasTensor(shape, dtype)


def _spec_of(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if not getattr(tensor, "ragged", False):
        return tf.TensorSpec(tensor.shape, tensor.dtype)
    # keras.Input records no ragged rank: the innermost unknown size stands for it.
    unknown = [axis for axis, size in enumerate(tensor.shape) if size is None]
    return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, tensor.ragged_rank or max(1, *unknown))
