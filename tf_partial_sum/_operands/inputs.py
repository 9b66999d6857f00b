"""Turns what users pass into the tensors and numbers that the routes take."""

import numbers
import operator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import is_guessing_dtypes
from tf_partial_sum._operands.dtypes import KINDS, accumulator
from tf_partial_sum._operands.reductions import FLOAT, INTEGER

_TENSORS = (tf.Tensor, tf.Variable, keras.Variable)


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, keras.Variable) else value


def _stack(name: str, parts: Any) -> tf.Tensor:
    """A list that holds tensors. NumPy would cut them off from their gradients."""
    tensors = [_tensor(name, part, tf.int64) for part in parts]
    if len({tensor.dtype for tensor in tensors}) > 1:
        dtype = tf.float64 if any(tensor.dtype.is_floating for tensor in tensors) else tf.int64
        tensors = [tf.cast(tensor, dtype) for tensor in tensors]
    return tf.stack(tensors)


def _array(name: str, value: Any, kinds: set[type]) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind == "f" and all(issubclass(kind, numbers.Integral) for kind in kinds):
            array = np.asarray(value, np.int64)  # NumPy joins uint64 and int in a float
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be rectangular, and fit one dtype: {error}") from None
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"{name} must hold numbers of at most 64 bits, not {array.dtype}")
    return array


def _tensor(name: str, value: Any, dtype_if_empty: tf.DType) -> tf.Tensor:
    """Keeps the full precision of Python numbers."""
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise TypeError(f"{name} must be dense here, not a {type(value).__name__}")
    value = _unwrapped(value)
    if not tf.is_tensor(value):
        kinds = set(map(type, tf.nest.flatten(value)))
        has_tensors = any(issubclass(kind, _TENSORS) for kind in kinds)
        value = _stack(name, value) if has_tensors else _array(name, value, kinds)
    tensor = tf.convert_to_tensor(value)
    return tf.cast(tensor, dtype_if_empty) if tensor.shape.num_elements() == 0 else tensor


def as_data(x: Any) -> tf.Tensor:
    if isinstance(x, tf.Tensor):
        return x
    if isinstance(x, tf.SparseTensor):
        raise TypeError("x is a SparseTensor; use sparse_reduce, or pool its values")
    if isinstance(x, tf.RaggedTensor):
        raise TypeError("the data must be dense here; tps.pool takes a RaggedTensor")
    return tf.convert_to_tensor(x)


def as_table(x: Any) -> tf.Tensor | tf.Variable:
    """The x of a gather. A variable stays one, since reading it may copy it."""
    x = _unwrapped(x)
    return x if isinstance(x, tf.Variable) else as_data(x)


def as_index(name: str, value: Any) -> tf.Tensor:
    """An int32 or int64 tensor."""
    if isinstance(value, tf.Tensor) and (value.dtype is tf.int32 or value.dtype is tf.int64):
        return value
    index = _tensor(name, value, tf.int64)
    if KINDS.get(index.dtype) != INTEGER and not is_guessing_dtypes():
        raise TypeError(
            f"{name} must be integers, not {index.dtype.name}: floats may already have been "
            'rounded. For a keras.Input, set dtype="int32".'
        )
    if name == "ranges" and index.shape.rank and index.shape[-1] == 0:
        return tf.zeros(tf.concat([tf.shape(index), [2]], 0), tf.int64)  # no pairs at all
    if index.dtype in (tf.int32, tf.int64):
        return index
    signed = tf.cast(index, tf.int64)
    if name == "ids" and index.dtype == tf.uint64:
        # Elsewhere a number that wraps is refused, but a negative id would be dropped.
        return tf.where(signed < 0, tf.constant(tf.int64.max, tf.int64), signed)
    return signed


def as_count(name: str, value: Any) -> tf.Tensor:
    """An int64 scalar."""
    count = as_index(name, value)
    if count.shape.rank not in (0, None):
        raise ValueError(f"{name} must be a scalar, not of shape {count.shape}")
    if not tf.is_tensor(value) and value < 0:
        raise ValueError(f"{name} = {value} is negative")
    return tf.cast(count, tf.int64)


def as_mask(value: Any) -> tf.Tensor:
    mask = _tensor("mask", value, tf.bool)
    if mask.dtype != tf.bool and not is_guessing_dtypes():
        raise TypeError(f"mask must be bool, not {mask.dtype.name}; compare it with 0, or cast it")
    return tf.cast(mask, tf.bool)


def as_weights(value: Any, data: tf.DType) -> tf.Tensor:
    weights = _tensor("weights", value, tf.float32)
    if KINDS.get(weights.dtype) not in (FLOAT, INTEGER):
        raise TypeError(f"weights must be real numbers, not {weights.dtype.name}")
    return tf.cast(weights, accumulator(data))


def as_numbers(name: str, value: Any) -> tf.Tensor:
    """An int64, uint64 or float64 tensor, with nothing rounded."""
    tensor = _tensor(name, value, tf.int64)
    if KINDS.get(tensor.dtype) not in (FLOAT, INTEGER):
        raise TypeError(f"{name} must be integers or floats, not {tensor.dtype.name}")
    if tensor.dtype == tf.uint64:
        return tensor
    return tf.cast(tensor, tf.float64 if tensor.dtype.is_floating else tf.int64)


def as_constant(name: str, value: Any) -> Any:
    """A Python number that is known at trace time."""
    known = tf.get_static_value(value) if tf.is_tensor(value) else value
    if isinstance(known, np.ndarray | np.generic) and np.ndim(known) == 0:
        known = known.item()
    if not isinstance(known, numbers.Complex):
        raise TypeError(f"{name} must be one number that is known at trace time, not {value!r}")
    return known


def as_positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be 1 or more, not {value}")
    return operator.index(value)


def as_axis(value: Any) -> int | None:
    return None if value is None else operator.index(as_constant("axis", value))
