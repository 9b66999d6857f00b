"""TensorFlow's raw ops for compressed sparse rows. XLA has no kernels for them.

Their product is threaded, and so is several times as fast as the segment ops for a sum.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.cpu.contender import Contender
from benchmarks.cpu.workloads import Array, Workload


def matrix(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> tf.Tensor:
    """The rows must ascend."""
    indices = tf.cast(tf.stack([rows, columns], 1), tf.int64)
    return tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=indices, values=values, dense_shape=shape
    )


def transposed(sparse: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.SparseMatrixTranspose(input=sparse, type=tf.float32)


def times(sparse: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.SparseMatrixMatMul(a=sparse, b=dense)


def order_of(ids: tf.Tensor, bound: int) -> tf.Tensor:
    """A transpose is a counting sort, and far faster than `tf.argsort`."""
    count = ids.shape[0]
    by_id = transposed(matrix(tf.range(count), ids, tf.ones(count), (count, bound)))
    parts = tf.raw_ops.CSRSparseMatrixComponents(csr_sparse_matrix=by_id, index=0, type=tf.float32)
    return parts.col_inds


def contenders(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    """Both matrices are made outside the clock, and the calls are eager."""
    if list(names) not in (["sum"], ["mean"]) or work.x.dtype != np.float32 or work.lengths is None:
        return
    rows = np.arange(len(work.ids), dtype=np.int32) if work.rows is None else work.rows
    sizes = work.lengths[work.ids] if names[0] == "mean" else np.ones(len(rows))
    sums = matrix(work.ids, rows, np.float32(1 / sizes), (work.groups, len(work.table)))
    forward = functools.partial(times, sums, tf.constant(work.table))
    backward = functools.partial(times, transposed(sums), tf.constant(upstream))
    yield Contender("TF CSR", "product", lambda: [forward()], lambda: [forward(), backward()])
