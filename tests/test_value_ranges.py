"""The ranges of values that the reference states, from just inside and from outside."""

import numpy as np
import pytest

import tf_partial_sum as tps


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("std", [1e19, -1e19], 1e19),
        ("std", [1e20, -1e20], np.inf),
        ("std", [1e-18, -1e-18], 1e-18),
        ("mean", [1e38, 2e38], 1.5e38),
        ("mean", [2e38, 2e38], np.inf),
    ],
)
def test_sums_and_squares_must_fit_float32(name, x, expected, run):
    np.testing.assert_allclose(run(lambda x: tps.pool(x, name), np.float32(x)), expected, 1e-6)


@pytest.mark.parametrize(("weight", "expected"), [(1e19, 2**0.5), (1e20, 0), (1e-18, 2**0.5)])
def test_the_squares_of_the_weights_of_sqrt_n_must_fit(weight, expected, run):
    result = run(lambda w: tps.pool([1.0, 1.0], "sqrt_n", weights=w), np.float32([weight] * 2))
    np.testing.assert_allclose(result, expected, 1e-6)


@pytest.mark.usefixtures("on_the_cpu")
def test_squares_that_underflow_are_zero(run):
    """A GPU keeps subnormal numbers."""
    assert run(lambda x: tps.pool(x, "std"), np.float32([1e-20, -1e-20])) == 0
    assert run(lambda w: tps.pool([1.0, 1.0], "sqrt_n", weights=w), np.float32([1e-20] * 2)) == 0


@pytest.mark.parametrize(("dtype", "pairs"), [(np.float32, 37), (np.float64, 300)])
def test_a_product_holds_if_that_of_any_of_its_rows_fits(dtype, pairs, run):
    x = np.tile(dtype([10, 0.1]), pairs)
    np.testing.assert_allclose(run(lambda x: tps.pool(x, "prod"), x), 1, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "rows", "expected"),
    [
        ("bfloat16", 255, 255),
        ("bfloat16", 301, 300),
        ("float16", 2047, 2047),
        ("float16", 2049, 2048),
    ],
)
def test_a_layer_rounds_a_count_in_a_list_to_its_dtype(dtype, rows, expected):
    x = np.ones((rows, 1), np.float32)
    alone, listed = (
        tps.layers.GroupPooling(names, dtype=dtype)(x, lengths=[rows])[0, -1]
        for names in ("count", ["max", "count"])
    )
    assert (float(alone), float(listed)) == (rows, expected)
