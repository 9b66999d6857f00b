"""Every private name of TensorFlow and Keras that the package needs.

tests/test_internals.py has a test for each, which fails by name when an upgrade takes one away.
"""

import inspect
import itertools
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError
from keras.src import backend
from keras.src.backend.common import global_state
from keras.src.models import functional
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.core import config as autograph
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.framework import kernels
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.ops.parallel_for import pfor
from tensorflow.python.saved_model import save_context

# In Keras 3.5 the public keras.Variable is a subclass, which a layer's weights are not.
KERAS_VARIABLE = backend.Variable


def shape_of(tensor: tf.Tensor | tf.Variable) -> tuple[int | None, ...] | None:
    """None stands for an unknown size or rank."""
    if isinstance(tensor, tf.Tensor):
        # It takes a tenth of the time of tuple(tensor.shape), which shows in a small eager call.
        return tensor._shape_tuple()
    return None if tensor.shape.rank is None else tuple(tensor.shape)


def keep_from_autograph(package: str) -> None:
    """As Keras is kept. Converting ours would take seconds of the first trace, for nothing."""
    autograph.CONVERSION_RULES = (autograph.DoNotConvert(package), *autograph.CONVERSION_RULES)


def tracing_for_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def tracing_for_a_saved_model() -> bool:
    return bool(save_context.in_save_context())


def is_for_forward_mode(upstream: tf.Tensor) -> bool:
    """Whether TensorFlow wants this gradient only to transpose it into a tangent."""
    return tf.is_symbolic_tensor(upstream) and "forwardprop_aid" in upstream.name


def unwanted_gradients(op: tf.Operation) -> tuple[int, ...]:
    """The inputs whose gradient a tape will drop. `tf.gradients` and a function do not tell."""
    return getattr(op, "skip_input_indices", None) or ()


def read_without_copy(variable: tf.Variable) -> tf.Tensor:
    """After a sparse update, a plain read copies the whole of a variable."""
    return getattr(variable, "read_value_no_copy", variable.value)()


def is_plain_variable(variable: Any) -> bool:
    """Whether it is all in the one buffer of its handle, unlike those of `tf.distribute`."""
    made_in_a_trace = polymorphic_function.UnliftedInitializerVariable
    return type(variable) in (resource_variable_ops.ResourceVariable, made_in_a_trace)


def forget_python_numbers() -> None:
    """Eager TensorFlow otherwise keeps a tensor for every Python number that it has met."""
    pywrap_tfe.TFE_ClearScalarCache()


def devices_with_kernel(op: str) -> frozenset[str]:
    found = kernels.get_registered_kernels_for_op(op).kernel
    return frozenset(kernel.device_type for kernel in found)


def ops_of_saved_model(serialized: bytes) -> set[str]:
    [meta_graph] = saved_model_pb2.SavedModel.FromString(serialized).meta_graphs
    graph = meta_graph.graph_def
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return {node.op for body in bodies for node in body}


def assets_of_saved_model(serialized: bytes) -> set[str]:
    meta_graphs = saved_model_pb2.SavedModel.FromString(serialized).meta_graphs
    return {asset.filename for graph in meta_graphs for asset in graph.asset_file_def}


def shards_of_checkpoint(index: bytes) -> int:
    """How many data files go with this `.index` file, or 0 if it is damaged."""
    # Its first entry is an empty key in two bytes, the size of the header, and the header.
    if len(index) < 3 or any(index[:2]):
        return 0
    try:
        return int(
            tensor_bundle_pb2.BundleHeaderProto.FromString(index[3 : 3 + index[2]]).num_shards
        )
    except DecodeError:
        return 0


def vectorizes(op: str) -> Callable[..., Any]:
    """Registers a function as the form of this op in `tf.vectorized_map`."""
    return pfor.RegisterPFor(op)


def loop_output(tensor: tf.Tensor, is_stacked: bool = True) -> Any:
    """What such a function returns. A stacked tensor has the loop as its first dimension."""
    return pfor.wrap(tensor, is_stacked)


def keras_mask(tensor: Any) -> Any:
    # Keras hands `call` this mask only for some mixes of tensor and other arguments.
    return getattr(tensor, "_keras_mask", None)


def with_keras_mask(tensor: Any, mask: Any) -> Any:
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def models_match_inputs_by_name() -> bool:
    """Older versions of Keras take the entries of an OrderedDict by position."""
    return hasattr(functional, "_match_expected_structure")


def starts_a_sequential_without_input(layer: keras.layers.Layer) -> bool:
    """Whether Keras is building a Sequential that has this layer, and no input yet, in front."""
    scopes = global_state.get_global_attribute("name_scope_stack")
    model = scopes[-1].caller if scopes else None
    return isinstance(model, keras.Sequential) and not model.built and model._layers[0] is layer


def floats_fed_to_integer_models() -> list[str]:
    """The float input dtypes of the running Sequentials whose first layer is a model of integers.

    A Sequential with no `keras.Input` takes floats, whatever such a model declares.
    """
    callers = [
        scope.caller for scope in global_state.get_global_attribute("name_scope_stack") or ()
    ]
    return [
        dtype
        for outer, inner in itertools.pairwise(callers)
        if isinstance(outer, keras.Sequential) and isinstance(inner, keras.Model)
        if outer.layers[:1] == [inner] and "int" in _input_dtype(inner)
        if "float" in (dtype := _input_dtype(outer))
    ]


class OptimizerStages(keras.optimizers.Optimizer):
    """Opens the stages of `apply` to a subclass, whose `update_step` must decay the weights."""

    def number_of(self, variable: Any) -> int:
        """Its place among the variables that the optimizer was built for, on any replica."""
        return int(self._get_variable_index(variable))

    def decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and bool(self._use_weight_decay(variable))

    def before_accumulating(self, gradients: list[Any], numbers: list[int]) -> None:
        """Sees the gradients before `gradient_accumulation_steps` makes them dense."""

    def clip(self, gradients: list[Any]) -> list[Any]:
        return list(super()._clip_gradients(gradients))

    def _backend_apply_gradients(self, grads: list[Any], trainable_variables: list[Any]) -> None:
        if self.gradient_accumulation_steps:
            self.before_accumulating(grads, [self.number_of(each) for each in trainable_variables])
        super()._backend_apply_gradients(grads, trainable_variables)

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        return self.clip(grads)

    def _apply_weight_decay(self, variables: list[Any]) -> None:
        pass


def slots_of(optimizer: keras.optimizers.Optimizer, variable: Any) -> list[Any]:
    """Adagrad's accumulator, or Adam's two moments and with `amsgrad` the peak of the second."""
    if isinstance(optimizer, keras.optimizers.Adagrad):
        lists = [optimizer._accumulators]
    else:
        lists = [optimizer._momentums, optimizer._velocities]
        lists += [optimizer._velocity_hats] if optimizer.amsgrad else []
    return [each[optimizer._get_variable_index(variable)] for each in lists]


def _input_dtype(model: keras.Model) -> str:
    """It is empty if the model declares no input."""
    first = next(iter(model._layers if isinstance(model, keras.Sequential) else model.layers), None)
    return str(first.output.dtype) if isinstance(first, keras.layers.InputLayer) else ""


def _arguments_of_running(*methods: Callable[..., Any]) -> dict[str, Any] | None:
    """For what Keras opens no scope and calls no hook. It knows a method by its very code."""
    codes = [inspect.unwrap(method).__code__ for method in methods]
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if any(frame.f_code is code for code in codes):
            return dict(frame.f_locals)
    return None


def _is_loading() -> bool:
    return _arguments_of_running(keras.saving.deserialize_keras_object) is not None


def _runs_an_override_of_build_from_config(frame: FrameType) -> bool:
    code = frame.f_code
    owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    if not isinstance(owner, keras.layers.Layer):
        return False
    return getattr(inspect.unwrap(owner.build_from_config), "__code__", None) is code


def is_guessing_dtypes() -> bool:
    """To load a subclassed model, Keras traces it on float32 inputs and throws the trace away.

    An error there would leave the model with random weights. Keras's symbolic scope is no sign of
    this: it also covers a new functional model, where a float index must be refused.
    """
    methods = keras.Model.build_from_config, keras.layers.Layer.build_from_config
    if _arguments_of_running(*methods) is not None:
        return True
    # Loading also runs the user's `from_config`, whose floats are no guess.
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return _is_loading() and any(map(_runs_an_override_of_build_from_config, frames))


def running_predict() -> tuple[Any, int] | None:
    """The input and batch size of `Model.predict`, whose layers see only the pieces that it cut."""
    given = _arguments_of_running(keras.Model.predict)
    return None if given is None else (given["x"], given["batch_size"] or 32)


def running_training() -> tuple[Any, int] | None:
    """The same for `Model.fit` and `Model.evaluate`."""
    given = _arguments_of_running(keras.Model.fit, keras.Model.evaluate)
    return None if given is None else (given["x"], given["batch_size"] or 32)
