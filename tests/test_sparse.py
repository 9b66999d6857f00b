import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import tf_partial_sum as tps


def forms_of(dense, random):
    csr, coo = scipy.sparse.csr_array(dense), scipy.sparse.coo_matrix(dense)
    order = random.permutation(coo.nnz)
    places = np.stack([coo.row, coo.col], 1).astype(np.int64)
    return [
        tps.CSR(csr.data, csr.indices, csr.indptr, csr.shape),
        tf.SparseTensor(places[order], coo.data[order], coo.shape),
        *(csr, csr.tocsc(), coo, csr.tolil()),
    ]


@pytest.mark.parametrize("axis", [None, 0, 1, -1, -2, (0, 1)])
@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex128])
def test_against_scipy(axis, name, dtype, random):
    dense = (random.integers(-99, 99, (9, 14)) * (random.random((9, 14)) < 0.4)).astype(dtype)
    dense[-1], dense[:, -1] = 0, 0
    reference = scipy.sparse.csr_array(dense.astype(complex))
    expected = getattr(reference, name)(None if axis == (0, 1) else axis)
    if dtype == np.int8:
        expected = np.trunc(np.round(expected.real, 9)).astype(np.int64).astype(dtype)
    for matrix in forms_of(dense, random):
        result = tps.sparse_reduce(matrix, name, axis)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, 1e-6, 1e-12)
        kept = tps.sparse_reduce(matrix, name, axis, keepdims=True)
        assert kept.shape == dense.sum(axis, keepdims=True).shape


@pytest.mark.parametrize(("axis", "expected"), [(1, [0.25, 0.25, 0.5]), (0, [0.5, 2, 2])])
def test_the_gradient_reaches_the_stored_values(axis, expected, run):
    def gradient(values, indices, indptr):
        with tf.GradientTape() as tape:
            tape.watch(values)
            means = tps.sparse_reduce(tps.CSR(values, indices, indptr, (2, 4)), "mean", axis)
        return tape.gradient(means, values, tf.range(1.0, 5 - 2 * axis))

    assert run(gradient, [1.0, 2.0, 4.0], [0, 3, 3], [0, 2, 3]).tolist() == expected


def test_the_dense_matrix_is_never_built():
    matrix = tf.SparseTensor([[5, 2**40]], [6.0], [8, 2**41])
    assert tps.sparse_reduce(matrix, axis=1).numpy().tolist() == [0] * 5 + [6, 0, 0]
    assert tps.sparse_reduce(matrix, "mean") == 6 / 2**44


def test_a_matrix_with_nothing_in_it():
    assert tps.sparse_reduce(scipy.sparse.csr_array((2, 0)), "mean", 1).numpy().tolist() == [0, 0]


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (tps.CSR([1.0], [-1], [0, 1], (1, 2)), "indices reach"),
        (tps.CSR([1.0], [2], [0, 1], (1, 2)), "indices reach"),
        (tps.CSR([1.0], [0], [0, 1], (2, 2)), "indptr has"),
        (tps.CSR([1.0, 2.0], [0, 1], [0, 1], (1, 2)), "indptr must rise"),
        (tps.CSR([1.0, 2.0], [0, 1], [0, 3, 2], (2, 2)), "indptr must rise"),
        (tf.SparseTensor([[-1, 0]], [1.0], [2, 2]), "indices reach"),
    ],
)
def test_a_malformed_matrix(matrix, message, axis):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tps.sparse_reduce(matrix, axis=axis)


def test_a_malformed_matrix_on_every_route(run_to_raise):
    def total(indices):
        return tps.sparse_reduce(tps.CSR([1, 2], indices, [0, 1, 2], (2, 2)), "sum", 0)

    assert run_to_raise(total, [0, 0]).tolist() == [3, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices (reach|must lie)"):
        run_to_raise(total, [0, -1])


def test_the_matrix_is_checked_before_its_indptr_serves_as_splits(run_to_raise):
    def totals(indptr):
        return tps.sparse_reduce(tps.CSR([1.0, 2.0], [0, 1], indptr, (2, 2)), "sum", 1)

    with pytest.raises(tf.errors.InvalidArgumentError, match="indptr must rise") as caught:
        run_to_raise(totals, [0, 3, 2])
    assert "= 3 is past" not in caught.value.message


def test_bad_arguments():
    matrix = scipy.sparse.eye(2)
    with pytest.raises(ValueError, match="sum and mean"):
        tps.sparse_reduce(matrix, "max")
    with pytest.raises(ValueError, match="axis must be"):
        tps.sparse_reduce(matrix, axis=2)
    with pytest.raises(ValueError, match="must have shape"):
        tps.sparse_reduce(tf.SparseTensor([[0, 0, 0]], [1.0], [1, 1, 1]))
    with pytest.raises(TypeError, match="not a ndarray"):
        tps.sparse_reduce(np.eye(2))
