"""Bad input gets an error that names the cause."""

import contextlib
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps

X = np.ones((10, 2), np.float32)

AT_CALL_TIME = [
    (ValueError, "unknown reduction 'avg'; choose from sum, mean", {"reduce": "avg"}),
    (ValueError, "unknown reduction []", {"reduce": []}),
    (ValueError, "at most one grouping, not splits and ids", {"splits": [0], "ids": [0] * 10}),
    (ValueError, "num_groups goes with ids", {"lengths": [1], "num_groups": 1}),
    (ValueError, "num_groups = -1 is negative", {"ids": [0] * 10, "num_groups": -1}),
    (ValueError, "num_groups must be a scalar", {"ids": [0] * 10, "num_groups": [1]}),
    (ValueError, "shape [..., groups, 2], not [2]", {"ranges": [0, 2]}),
    (ValueError, "shape [..., groups, 2], not [1, 3]", {"ranges": [[0, 1, 2]]}),
    (ValueError, "ranges must be rectangular", {"ranges": [[0, 1], [2]]}),
    (ValueError, "splits needs at least one boundary", {"splits": []}),
    (ValueError, "lengths must have at least one dimension", {"lengths": 3}),
    (ValueError, "ids has 2 entries for the 10 rows", {"ids": [0, 1]}),
    (ValueError, "has batch dimensions [3], but x has shape [10, 2]", {"lengths": [[1]] * 3}),
    (ValueError, "axis 2 is not an axis", {"axis": 2}),
    (ValueError, "after its 1 batch dimensions", {"lengths": [[1]] * 10, "axis": 0}),
    (ValueError, "give an axis", {"x": np.ones((1, 1, 1, 1))}),
    (ValueError, "x must have at least one dimension", {"x": 1.0}),
    (ValueError, "not the last axis of gather", {"gather": [0], "axis": 1}),
    (ValueError, "mask must have one entry per row, shape [10, 2]", {"mask": [True] * 10}),
    (ValueError, "weights must have one entry per row", {"weights": [1.0], "axis": 0}),
    (ValueError, "'max' takes no weights", {"reduce": ["sum", "max"], "weights": X}),
    (ValueError, "'attention' needs weights", {"reduce": "attention"}),
    (ValueError, "empty=nan does not fit the int64", {"reduce": "count", "empty": np.nan}),
    (ValueError, "empty=0.5 does not fit the int32", {"x": [1], "empty": 0.5}),
    (ValueError, "empty=-1 does not fit the uint8", {"x": np.uint8([1]), "empty": -1}),
    (ValueError, "empty=1000000.0 does not fit the float16", {"x": np.float16([1]), "empty": 1e6}),
    (ValueError, "empty=2 does not fit the bool", {"x": [True], "reduce": "any", "empty": 2}),
    (ValueError, "empty=1j does not fit the float32", {"empty": 1j}),
    (TypeError, "empty must be one number", {"empty": [1, 2]}),
    (TypeError, 'set dtype="int32"', {"ranges": [[0.0, 2.0]]}),
    (TypeError, "gather must be integers, not bool", {"gather": [True]}),
    (TypeError, "ids must hold numbers", {"ids": ["a"] * 10}),
    (TypeError, "tf.unique", {"ids": ["a"] * 10}),
    (TypeError, "tf.unique", {"ids": tf.constant(["a"] * 10)}),
    (TypeError, "tf.unique", {"ids": np.array(["a", None] * 5)}),
    (TypeError, "a float mask may be additive", {"mask": X}),
    (ValueError, "only 0 and 1", {"mask": [2] * 10, "axis": 0}),
    (ValueError, "[10, 1], are batch dimensions", {"ids": [[0]] * 10}),
    (ValueError, "ids is a column, squeeze", {"ids": [[0]] * 10}),
    (ValueError, "lengths is a column, squeeze", {"lengths": [[4], [6]]}),
    (ValueError, "weights is a column, squeeze", {"x": X[:, 0], "weights": X[:, :1]}),
    (ValueError, "mask is a column, squeeze", {"mask": X[:, :1] > 0, "lengths": [10]}),
    (ValueError, "mask must have one entry per row", {"mask": [[True]] * 10}),
    (ValueError, "weights must have one entry per row", {"weights": np.ones((10, 3)), "axis": 0}),
    (ValueError, "shape [10], not [10, 3]. For heads", {"weights": np.ones((10, 3)), "axis": 0}),
    (ValueError, "weights must have one entry per row", {"weights": X[..., None], "axis": 0}),
    (ValueError, "'count' takes no weights", {"reduce": ["count", "last"], "weights": X}),
    (TypeError, "'std' needs float data, but x is int32", {"x": [1], "reduce": "std"}),
    (TypeError, "weighted 'mean' needs float data", {"x": [1], "weights": [1.0]}),
    (TypeError, "'any' needs bool data", {"reduce": "any"}),
    (TypeError, "but x is bool", {"x": [True], "reduce": "prod"}),
    (TypeError, "but x is complex128", {"x": [1j], "reduce": "max"}),
    (TypeError, "but x is string", {"x": ["a"]}),
]

AT_RUN_TIME = [
    ("ranges[1] = [5, 12) ends past the 10 rows of x", {"ranges": [[0, 1], [5, 12]]}),
    ("ranges[0] = [3, 2) ends before it starts", {"ranges": [[3, 2]]}),
    ("ranges[0] = [-1, 2) starts before row 0", {"ranges": [[-1, 2]]}),
    ("ranges[9, 0] = [1, 3) ends past the 2 rows", {"ranges": [[[0, 2]]] * 9 + [[[1, 3]]]}),
    ("starts before row 0", {"ranges": np.uint64([[2**63, 2**63 + 1]])}),
    ("splits[1] = 11 is past the 10 rows", {"splits": [0, 11]}),
    ("splits[2] = 3 is less than the 4 before it", {"splits": [0, 4, 3]}),
    ("splits[0] = -1 is before row 0", {"splits": [-1, 4]}),
    ("lengths[1] = -2 is negative", {"lengths": [3, -2]}),
    ("mask=tf.sequence_mask", {"lengths": [6, 6]}),
    ("lengths[0] = 9223372036854775807", {"lengths": [2**63 - 1, 2**63 - 1, 2]}),
    ("ids[1] = 5 is not below num_groups = 2", {"ids": [0, 5] + [1] * 8, "num_groups": 2}),
    ("ids[9] = 2 is not below num_groups = 2", {"ids": [0] * 9 + [2], "num_groups": 2}),
    ("is not below num_groups = 2", {"ids": np.uint64([2**63] * 10), "num_groups": 2}),
    ("gather[1] = 10 is not one of the 10 rows", {"gather": [0, 10]}),
    ("gather[0, 1] = -1 is not one of the 10 rows", {"gather": [[0, -1]]}),
    ("ends past the 2 rows of gather", {"gather": [0, 1], "ranges": [[0, 3]]}),
]


@pytest.mark.parametrize(("error", "message", "keywords"), AT_CALL_TIME)
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_at_call_time(error, message, keywords, wrap):
    with pytest.raises(error, match=re.escape(message)):
        wrap(lambda: tps.pool(**{"x": X} | keywords))()


@pytest.mark.parametrize(("message", "keywords"), AT_RUN_TIME)
@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize("compiled", [None, False, True], ids=["eager", "graph", "xla"])
def test_at_run_time(message, keywords, name, compiled):
    def pool(x):
        return tps.pool(x, name, **keywords)

    # Under XLA only the CPU raises.
    device = tf.device("CPU") if compiled else contextlib.nullcontext()
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(message)), device:
        (pool if compiled is None else tf.function(pool, jit_compile=compiled))(X).numpy()


@pytest.mark.parametrize(
    ("message", "keywords"),
    [(message, keywords) for error, message, keywords in AT_CALL_TIME if "must have" in message],
)
def test_shapes_that_only_the_run_reveals(message, keywords):
    operands = {name: tf.constant(value) for name, value in ({"x": X} | keywords).items()}
    axis = keywords.get("axis")
    operands.pop("axis", None)
    unknown = {name: tf.TensorSpec(None, tensor.dtype) for name, tensor in operands.items()}
    traced = tf.function(lambda given: tps.pool(**given, axis=axis), input_signature=[unknown])
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(message)):
        traced(operands)


@pytest.mark.parametrize("hashed", [2**40, 0x5851F42D4C957F2D])
def test_hashed_ids_are_sent_to_tf_unique(hashed):
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"tf\.unique"):
        tps.pool(tf.ones([2, 640]), "sum", ids=[7, hashed])


@pytest.mark.parametrize("stray", [2_000_000_000, 2**40, 2**63 - 1])
def test_a_stray_huge_id_is_refused(stray):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tps.pool(tf.ones([2, 640]), "sum", ids=[0, stray])


def test_softmax_needs_groups_and_floats():
    with pytest.raises(ValueError, match="needs a grouping, a mask or an axis"):
        tps.softmax(X)
    with pytest.raises(TypeError, match="needs float data"):
        tps.softmax([1, 2], axis=0)


@pytest.mark.parametrize("name", ["ids", "weights"])
def test_a_column_that_only_the_run_reveals_is_named(name):
    function = tf.function(
        lambda x, column: tps.pool(x, axis=-1 if name == "ids" else 0, **{name: column})
    )
    column = tf.zeros([10, 1], tf.int32 if name == "ids" else tf.float32)
    traced = function.get_concrete_function(tf.TensorSpec(None), tf.TensorSpec(None, column.dtype))
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"If {name} is a column, squeeze"):
        traced(X if name == "ids" else X[:, 0], column)


@pytest.mark.parametrize("name", ["ids", "lengths", "splits"])
def test_a_column_for_a_vector_names_the_batch_rule(name):
    with pytest.raises(ValueError, match=r"not an axis.*are batch dimensions.*squeeze"):
        tps.pool(tf.ones([4]), **{name: np.zeros((4, 1), int)})
