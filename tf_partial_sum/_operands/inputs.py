"""Turns what users pass into the tensors and numbers that the routes take."""

import contextlib
import numbers
import operator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import KERAS_VARIABLE, is_guessing_dtypes, tracing_for_xla
from tf_partial_sum._operands import arrays, frames
from tf_partial_sum._operands.dtypes import KINDS, accumulator
from tf_partial_sum._operands.foreign import refuse_foreign
from tf_partial_sum._operands.reductions import FLOAT, INTEGER

_TENSORS = (tf.Tensor, tf.Variable, KERAS_VARIABLE)
_SCALARS = (int, float, complex, str, bytes, range, np.inexact, np.bool_)
_NOT_NUMBERS = "OSUTMm"
_REALS = ("weights", "queries")
# An error in a logit is the relative error of its share.
_LOGIT_ERROR = 1e-6


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, KERAS_VARIABLE) else value


def holds_tensors(value: Any) -> bool:
    """NumPy would cut them off from their gradients."""
    kinds = set(map(type, tf.nest.flatten(value)))
    return any(issubclass(kind, (*_TENSORS, tf.RaggedTensor)) for kind in kinds)


def _alike(tensors: list[Any]) -> list[Any]:
    if len({tensor.dtype for tensor in tensors}) == 1:
        return tensors
    dtype = tf.float64 if any(tensor.dtype.is_floating for tensor in tensors) else tf.int64
    return [tf.cast(tensor, dtype) for tensor in tensors]


def _is_plain(value: Any) -> bool:
    """Whether TensorFlow would read it as it is meant."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind not in _NOT_NUMBERS
    return isinstance(value, _SCALARS + _TENSORS)


def _read_plain(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        parts = tf.nest.flatten(value)
        kinds = set(map(type, parts))
        if kinds <= ({int} if name == "ids" else {int, float, bool}):
            return value
        if any(issubclass(kind, _TENSORS) for kind in kinds):
            return [as_plain(name, _unwrapped(part)) for part in value]
        if all(map(_is_plain, parts)) and not (name == "ids" and float in kinds):
            return value
        for part in parts:
            refuse_foreign(name, part)
    else:
        refuse_foreign(name, value)
        if tf.is_tensor(value) or not (hasattr(value, "__array__") or value is None):
            return value
    return _only_numbers(name, as_array(name, value))


def as_plain(name: str, value: Any) -> Any:
    """The one way in. What is masked, nullable or categorical comes out as a NumPy array."""
    return value if _is_plain(value) else _read_plain(name, value)


def as_array(name: str, value: Any) -> np.ndarray:
    """The same for an operand that may hold dates or strings."""
    refuse_foreign(name, value)
    return arrays.filled(name, arrays.read(name, value))


def as_ragged_lists(name: str, value: Any) -> Any:
    """The same for a mask or weights whose rows differ in length."""
    is_list = isinstance(value, list | tuple)
    if is_list and holds_tensors(value):
        return [as_ragged_lists(name, _unwrapped(part)) for part in value]
    is_nested = is_list or frames.lists_of(frames.storage_of(value))
    return arrays.as_lists(name, value) if is_nested else value


def as_ragged(name: str, value: Any, depth: int) -> Any:
    """What `as_ragged_lists` gave, with `depth` ragged dimensions. With none it is one row."""
    if isinstance(value, list) and depth and not holds_tensors(value):
        value = tf.ragged.constant(value, tf.float64 if name in _REALS else None, depth)
    elif isinstance(value, list) and depth:
        rows = _alike([as_ragged(name, row, depth - 1) for row in value])
        if depth > 1:
            rows = [row.with_row_splits_dtype(tf.int64) for row in rows]
        lengths = [row.nrows() if depth > 1 else tf.size(row, tf.int64) for row in rows]
        value = tf.RaggedTensor.from_row_lengths(tf.concat(rows, 0), lengths, validate=False)
    elif not depth:
        value = _tensor(name, value, tf.bool if name == "mask" else tf.float32)
    if getattr(value, "ragged_rank", 0) != depth or value.shape.rank == 0:
        raise ValueError(f"{name} must be ragged too, with one entry per row")
    return value


def _only_numbers(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in _NOT_NUMBERS:
        return array
    arrays.refuse_dates(name, array)
    remedy = f". {arrays.TO_NUMBER_IDS}" if name == "ids" else ""
    raise TypeError(f"{name} must hold numbers of at most 64 bits, not {array.dtype}{remedy}")


def _tensor(name: str, value: Any, dtype_if_empty: tf.DType) -> tf.Tensor:
    """Keeps the full precision of Python numbers."""
    if not isinstance(value, tf.Tensor):
        if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
            raise TypeError(f"{name} must be dense here, not a {type(value).__name__}")
        value = as_plain(name, _unwrapped(value))
        if not tf.is_tensor(value):
            kinds = set(map(type, tf.nest.flatten(value)))
            if any(issubclass(kind, _TENSORS) for kind in kinds):
                value = tf.stack(_alike([_tensor(name, part, tf.int64) for part in value]))
            else:
                value = _only_numbers(name, arrays.of_scalars(name, value, kinds))
        value = tf.convert_to_tensor(value)
    return tf.cast(value, dtype_if_empty) if value.shape.num_elements() == 0 else value


def as_data(x: Any) -> tf.Tensor:
    if isinstance(x, tf.Tensor):
        return x
    if isinstance(x, tf.SparseTensor):
        raise TypeError("x is a SparseTensor; use sparse_reduce, or pool its values")
    if isinstance(x, tf.RaggedTensor):
        raise TypeError("the data must be dense here; tps.pool takes a RaggedTensor")
    return tf.convert_to_tensor(as_plain("x", x))


def as_table(x: Any) -> tf.Tensor | tf.Variable:
    """The x of a gather. A variable stays one, since reading it may copy it."""
    x = _unwrapped(x)
    return x if isinstance(x, tf.Variable) else as_data(x)


def not_integers(name: str, dtype: tf.DType) -> TypeError:
    if dtype.is_floating:
        remedy = (
            ': floats may already have been rounded. For a keras.Input, set dtype="int32". For a '
            'pandas column that a missing value has made float, use astype("Int64").'
        )
    elif dtype == tf.string:
        remedy = ". " + (arrays.TO_NUMBER_IDS if name == "ids" else "Look their numbers up first.")
    else:
        remedy = "; cast them first"
    return TypeError(f"{name} must be integers, not {dtype.name}{remedy}")


def as_index(name: str, value: Any) -> tf.Tensor:
    """An int32 or int64 tensor."""
    if isinstance(value, tf.Tensor) and (value.dtype is tf.int32 or value.dtype is tf.int64):
        return value
    index = _tensor(name, value, tf.int64)
    if KINDS.get(index.dtype) != INTEGER and not is_guessing_dtypes():
        raise not_integers(name, index.dtype)
    if name == "ranges" and index.shape.rank and index.shape[-1] == 0:
        return tf.zeros(tf.concat([tf.shape(index), [2]], 0), tf.int64)  # no pairs at all
    if index.dtype in (tf.int32, tf.int64):
        return index
    signed = tf.cast(index, tf.int64)
    if name == "ids" and index.dtype == tf.uint64:
        # Elsewhere a number that wraps is refused, but a negative id would be dropped.
        return tf.where(signed < 0, np.int64(tf.int64.max), signed)
    return signed


def on_the_host() -> Any:
    """For sizes, which the host would get back from a GPU only after all that is queued there."""
    return contextlib.nullcontext() if tracing_for_xla() else tf.device("CPU:0")


def as_count(name: str, value: Any) -> tf.Tensor:
    """An int64 scalar."""
    with on_the_host():
        if type(value) is int and 0 <= value < 2**63:  # the general way doubles a small eager call
            return tf.convert_to_tensor(np.array(value, np.int64))
        count = tf.cast(as_index(name, value), tf.int64)
    if count.shape.rank not in (0, None):
        raise ValueError(f"{name} must be a scalar, not of shape {count.shape}")
    if not tf.is_tensor(value) and value < 0:
        raise ValueError(f"{name} = {value} is negative")
    return count


def as_mask(value: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The bools, and whether they came from 0 and 1 alone, if only a run can tell."""
    mask = _tensor("mask", value, tf.bool)
    if mask.dtype == tf.bool:
        return mask, None
    if KINDS.get(mask.dtype) != INTEGER:
        if is_guessing_dtypes():
            return tf.cast(mask, tf.bool), None
        raise TypeError(
            f"mask must be bool, or integers 0 and 1, not {mask.dtype.name}: a float mask may be "
            "additive, where 0 keeps a row. Compare it, as in mask > 0 or mask == 0."
        )
    message = (
        "an integer mask may hold only 0 and 1. Compare it, as in mask != 0; for lengths use "
        "tf.sequence_mask, and for weights use weights=."
    )
    bools, known = tf.cast(mask, tf.bool), tf.get_static_value(mask)
    if known is not None:
        if np.any((known != 0) & (known != 1)):
            raise ValueError(message)
        return bools, None
    is_sound = tf.reduce_all(tf.equal(tf.cast(bools, mask.dtype), mask))
    checks = [] if tracing_for_xla() else [tf.raw_ops.Assert(condition=is_sound, data=[message])]
    with tf.control_dependencies(checks):
        return tf.identity(bools), is_sound


def _reals(name: str, value: Any) -> tf.Tensor:
    tensor = _tensor(name, value, tf.float32)
    if KINDS.get(tensor.dtype) not in (FLOAT, INTEGER):
        raise TypeError(f"{name} must be real numbers, not {tensor.dtype.name}")
    return tensor


def as_queries(value: Any, data: tf.DType) -> tf.Tensor:
    require_floats("dot", data)
    return tf.cast(_reals("queries", value), data)


def require_floats(function: str, data: tf.DType) -> None:
    if KINDS.get(data) != FLOAT:
        raise TypeError(f"{function} needs float data, but x is {data.name}; cast it first")


def as_weights(value: Any, data: tf.DType) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The weights as the ops take them, and as they came if that is too coarse for logits."""
    given = _reals("weights", value)
    dtype = accumulator(data)
    if given.dtype == dtype:
        return given, None
    is_rounded = dtype == tf.float32 and given.dtype.size >= 4
    known = tf.get_static_value(given) if is_rounded and not tf.is_tensor(value) else None
    if known is not None:
        # Ordinary constants keep float64, which LiteRT lacks, out of the graph.
        with np.errstate(over="ignore", invalid="ignore"):
            is_rounded = bool(np.any(abs(known.astype(np.float32) - known) > _LOGIT_ERROR))
    return tf.cast(given, dtype), given if is_rounded else None


def as_numbers(name: str, value: Any) -> tf.Tensor:
    """An int64, uint64 or float64 tensor, with nothing rounded."""
    if isinstance(value, tf.Tensor) and value.dtype is tf.int64:
        return value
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
