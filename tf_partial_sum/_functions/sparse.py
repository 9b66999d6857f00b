"""Sums and means of sparse matrices."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._functions.pool import pool
from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.foreign import refuse_foreign
from tf_partial_sum._operands.inputs import as_axis, as_data, as_index
from tf_partial_sum._routes.dispatch import zero_if


class CSR(NamedTuple):
    """A matrix in compressed sparse rows.

    Row `r` has `values[indptr[r]:indptr[r + 1]]`, in the columns that `indices` gives.
    """

    values: Any
    indices: Any
    indptr: Any
    shape: Any


class _Entries(NamedTuple):
    """Stored values, and for each axis what `pool` needs to group them by their place along it."""

    values: tf.Tensor
    shape: tf.Tensor
    by_axis: list[dict[str, Any]]
    checks: list[tuple[tf.Tensor, list[Any]]]  # a condition, and the message if it fails


def _within(name: str, indices: tf.Tensor, sizes: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
    # Without a sign, a negative index is the greatest, so one reduction checks both ends.
    unsigned = tf.bitcast(indices, tf.uint32 if indices.dtype == tf.int32 else tf.uint64)
    worst = tf.cast(tf.bitcast(pool(unsigned, "max", axis=0), indices.dtype), tf.int64)
    fits = tf.reduce_all((worst >= 0) & (worst < sizes)) | (tf.size(indices, tf.int64) == 0)
    return fits, [f"{name} reach", worst, "but must be 0 or more and below", sizes]


def _vector(name: str, tensor: tf.Tensor, size: int | None = None) -> tf.Tensor:
    if not tensor.shape.is_compatible_with([size]):
        raise ValueError(f"{name} of a matrix must have shape {[size]}, not {tensor.shape}")
    return tf.ensure_shape(tensor, [size])


def _read_csr(matrix: CSR) -> _Entries:
    values = _vector("the values", as_data(matrix.values))
    indices = _vector("the indices", as_index("indices", matrix.indices), values.shape[0])
    indptr = _vector("the indptr", as_index("indptr", matrix.indptr))
    shape = tf.cast(_vector("the shape", as_index("shape", matrix.shape), 2), tf.int64)
    count, size, columns = (tf.size(each, tf.int64) for each in (values, indptr, indices))
    first, last = (tf.cast(tf.reduce_sum(end), tf.int64) for end in (indptr[:1], indptr[-1:]))
    rises = tf.reduce_all(indptr[:-1] <= indptr[1:]) & (first == 0) & (last == count)
    checks = [
        (size == shape[0] + 1, ["indptr has", size, "entries for a matrix of shape", shape]),
        (rises, ["indptr must rise from 0 to the", count, "stored values:", indptr]),
        (columns == count, ["there are", columns, "indices for", count, "values"]),
        _within("indices", indices, shape[1]),
    ]
    by_axis = [{"splits": indptr}, {"ids": indices, "num_groups": shape[1]}]
    return _Entries(values, shape, by_axis, checks)


def _read_coordinates(matrix: tf.SparseTensor, kept: int | None) -> _Entries:
    shape = _vector("the shape", matrix.dense_shape, 2)
    by_axis = [
        {"ids": matrix.indices[:, axis], "num_groups": shape[axis]} if axis == kept else {}
        for axis in (0, 1)
    ]
    return _Entries(matrix.values, shape, by_axis, [_within("indices", matrix.indices, shape)])


def _read(matrix: Any, kept: int | None) -> _Entries:
    if isinstance(matrix, CSR):
        return _read_csr(matrix)
    if isinstance(matrix, tf.SparseTensor):
        return _read_coordinates(matrix, kept)
    if not hasattr(matrix, "tocsr"):
        refuse_foreign("matrix", matrix)
        raise TypeError(
            "matrix must be a tf.SparseTensor, a tps.CSR or a SciPy sparse matrix, "
            f"not a {type(matrix).__name__}"
        )
    by_columns = matrix.format == "csc"
    rows = matrix.T if by_columns else matrix.tocsr()
    stored = slice(rows.indptr[-1])
    entries = _read_csr(CSR(rows.data[stored], rows.indices[stored], rows.indptr, rows.shape))
    if by_columns:
        return entries._replace(shape=entries.shape[::-1], by_axis=entries.by_axis[::-1])
    return entries


def _zero_if_sound(checks: list[tuple[tf.Tensor, list[Any]]], dtype: tf.DType) -> tf.Tensor:
    fault = (
        "the sparse matrix is malformed: its indices must lie within its shape, and an indptr must "
        "rise from 0 to the number of values. Outside XLA, the error says where"
    )
    return zero_if(tf.reduce_all([condition for condition, _ in checks]), dtype, fault)


def _kept_axis(axis: Any) -> int | None:
    given = [0, 1] if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    axes = [as_axis(one) for one in given]
    if not axes or any(one not in (-2, -1, 0, 1) for one in axes):
        raise ValueError(f"axis must be 0, 1, -1, -2 or None for a matrix, not {axis!r}")
    return next(iter({0, 1} - {one % 2 for one in axes if one is not None}), None)


def sparse_reduce(
    matrix: Any,
    reduce: str = "sum",
    axis: int | None = None,
    keepdims: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """The dense sum or mean of a sparse matrix. Implicit zeros count.

    Args:
        matrix: A 2-D `tf.SparseTensor` in any order, a `CSR` or a SciPy sparse matrix.
        reduce: "sum" or "mean". An integer mean truncates toward zero.
        axis: The axis to reduce, or None for both.
        keepdims: Whether reduced axes stay, with length 1.
        name: A name for the op.

    >>> matrix = tps.CSR([1.0, 2.0, 4.0], [0, 3, 3], [0, 2, 3], (2, 4))
    >>> tps.sparse_reduce(matrix, "mean", axis=1).numpy().tolist()
    [0.75, 1.0]
    """
    if reduce not in ("sum", "mean"):
        raise ValueError(f"sparse_reduce has the reductions sum and mean, not {reduce!r}")
    kept = _kept_axis(axis)
    values, shape, by_axis, checks = _read(matrix, kept)
    dtype = values.dtype
    if reduce == "mean" and dtype.is_floating:
        values = tf.cast(values, accumulator(dtype))
    elif reduce == "mean" and dtype.is_integer and dtype.size < 8:
        values = tf.cast(values, tf.int64)
    # `tf.debugging.Assert` would wrap each in a conditional, which takes longer than the check.
    asserts = [tf.raw_ops.Assert(condition=holds, data=message) for holds, message in checks]
    with tf.control_dependencies(asserts):
        zero = None if tf.executing_eagerly() else _zero_if_sound(checks, values.dtype)
    if kept is None:
        result = pool(values, "sum", name=name)
    else:
        # The matrix is checked before `pool` can blame its grouping. XLA needs a value for that.
        with tf.control_dependencies(asserts):
            checked = values + zero if tracing_for_xla() else values
            result = pool(checked, "sum", **by_axis[kept], name=name)
    if reduce == "mean":
        sizes = tf.cast(tf.maximum(shape, 1), result.dtype)
        for reduced in {0, 1} - {kept}:
            result = (tf.truncatediv if dtype.is_integer else tf.divide)(result, sizes[reduced])
    result = tf.cast(result if zero is None else result + zero, dtype)
    if not keepdims:
        return result
    return tf.reshape(result, [1, 1]) if kept is None else tf.expand_dims(result, 1 - kept)
