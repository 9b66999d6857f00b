"""Input in the forms that users have gives the same result as a clean tensor."""

import numpy as np
import oracle
import pandas as pd
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps

X = [1.0, 2.0, 4.0]
INDICES = {"ranges": [[0, 2], [2, 3]], "splits": [0, 2, 3], "lengths": [2, 1], "ids": [0, 0, 1]}


@pytest.mark.parametrize("grouping", INDICES)
def test_any_integer_dtype_and_container(grouping):
    index = INDICES[grouping]
    forms = [index, tuple(index), tf.Variable(index), np.array(index, ">i4")]
    forms += [pd.DataFrame(index) if grouping == "ranges" else pd.Series(index)]
    forms += [make(index, dtype) for dtype in problems.INTEGERS for make in (np.array, tf.constant)]
    for form in forms:
        assert tps.pool(X, "sum", **{grouping: form}).numpy().tolist() == [3, 4], form


def test_data_in_any_container():
    for x in (
        X,
        np.array([4.0, 2.0, 1.0])[::-1],
        pd.Series(X),
        tf.Variable(X),
        list(map(tf.constant, X)),
    ):
        assert tps.pool(x, "sum", lengths=[2, 1]).numpy().tolist() == [3, 4]


def test_lists_that_hold_symbolic_tensors(run):
    def compute(x, cut):
        return tps.pool(x, "sum", ranges=[[0, cut], [cut, 3]], weights=[x[0], 1.0, 1.0])

    assert run(compute, X, 2).tolist() == [3, 4]


def test_a_list_of_weights_keeps_float64():
    assert tps.pool(np.ones(1), "sum", weights=[0.1]).numpy() == 0.1


def test_an_empty_list_counts_as_integer():
    assert tps.pool(X, ranges=[]).shape == tps.pool(X, lengths=[]).shape == [0]
    assert tps.pool([X, X], ranges=[[], []]).shape == [2, 0]
    assert tps.pool([], ids=[], mask=[], num_groups=2).numpy().tolist() == [0, 0]
    assert tps.pool(X, gather=[], lengths=[0]).numpy().tolist() == [0]


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
@pytest.mark.parametrize("grouping", ["ranges", "splits", "lengths", "ids", "whole"])
def test_zero_sized_tensors(shape, grouping, random, run):
    keywords = problems.draw_grouping(random, grouping, shape[:1], shape[1])
    x, names = np.ones(shape, np.float32), ["mean", "max", "prod", "argmin"]
    upstream = np.ones(oracle.pool(x, "sum", 1, **keywords).shape, np.float32)
    problems.check(problems.Problem(x, names, 1, keywords, [upstream] * 4), run)


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
@pytest.mark.parametrize("known", ["sizes", "rank", "nothing"])
def test_unknown_shapes(grouping, known, random):
    def run(function, *arguments):
        def spec(array):
            shape = {"sizes": array.shape, "rank": [None] * array.ndim, "nothing": None}[known]
            return tf.TensorSpec(shape, array.dtype)

        traced = tf.function(function).get_concrete_function(
            *tf.nest.map_structure(spec, arguments)
        )
        results = traced(*tf.nest.map_structure(tf.constant, arguments))
        for symbolic, result in zip(traced.structured_outputs[0], results[0], strict=True):
            assert symbolic.shape.is_compatible_with(result.shape)
            assert known != "sizes" or symbolic.shape.is_fully_defined()
            assert known == "nothing" or symbolic.shape.rank is not None
        return tf.nest.map_structure(np.asarray, results)

    problems.check(problems.draw(random, grouping, ["mean", "max"], np.float32, sizes=[9]), run)


@pytest.mark.parametrize(
    ("shape", "keywords", "result"),
    [
        ((5,), {}, ()),
        ((4, 5), {}, (4,)),
        ((4, 5, 6), {}, (4, 6)),
        ((4, 5, 6, 7), {"axis": -2}, (4, 5, 7)),
        ((4, 5, 6), {"lengths": [1, 1]}, (2, 5, 6)),
        ((4, 5, 6), {"lengths": [[1, 1]] * 4}, (4, 2, 6)),
        ((4, 5, 6), {"lengths": [1, 1], "axis": np.int64(-1)}, (4, 5, 2)),
        ((4, 5), {"gather": [[0, 1, 2]] * 7}, (7, 5)),
        ((4,), {"ids": [0, 5, -1, 2]}, (6,)),
        ((2,), {"ids": [-1, -7]}, (0,)),
    ],
)
def test_default_axis_and_shape(shape, keywords, result):
    assert tps.pool(np.ones(shape), **keywords).shape == result
    traced = tf.function(lambda x: tps.pool(x, **keywords), input_signature=[tf.TensorSpec(None)])
    assert traced(tf.ones(shape)).shape == result


def test_a_list_of_reductions_gives_a_tuple():
    assert isinstance(tps.pool(X, ["sum"]), tuple)
    assert [float(result) for result in tps.pool(X, ("max", "sum", "max"))] == [4, 7, 4]


def test_the_sign_of_an_empty_zero_is_kept():
    signs = [np.signbit(tps.pool(X, lengths=[0], empty=zero)[0]) for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_a_list_of_tensors_keeps_their_gradients(run):
    def gradients(a, b):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            total = tps.pool([*X, 8.0], "sum", weights=[a * 2, b * 2, a * b, 1])
        return tape.gradient(total, [a, b])

    assert run(gradients, 1.0, 2.0) == [10, 8]


def test_a_list_of_mixed_integers(run):
    assert tps.pool(X, "sum", splits=[*np.uint64([0, 2]), 3]).numpy().tolist() == [3, 4]
    sums = run(lambda a, b: tps.pool(X, "sum", splits=[0, a, b]), np.int32(2), np.int64(3))
    assert sums.tolist() == [3, 4]
