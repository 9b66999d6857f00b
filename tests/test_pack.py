import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_partial_sum as tps


def unpack(inputs):
    ends = np.cumsum(inputs["lengths"])
    return [rows.tolist() for rows in np.split(inputs["values"], ends)[:-1]]


def listed(dataset):
    return [rows for inputs in dataset.as_numpy_iterator() for rows in unpack(inputs)]


@pytest.mark.parametrize("pad_multiple", [None, 1, 8])
@pytest.mark.parametrize("inner", [(), (3,), (2, 2)])
def test_every_sequence_comes_once_with_its_target(inner, pad_multiple, random):
    sequences = [random.normal(size=(random.integers(0, 6), *inner)) for _ in range(23)]
    dataset = tps.pack(sequences, range(23), batch_size=5, shuffle=True, pad_multiple=pad_multiple)
    assert len(dataset) == 5
    assert dataset.element_spec[0]["values"] == tf.TensorSpec((None, *inner), tf.float64)
    seen = []
    for inputs, targets in dataset.as_numpy_iterator():
        assert list(inputs) == ["lengths", "values"]
        assert unpack(inputs) == [sequences[target].tolist() for target in targets]
        padding = inputs["values"][inputs["lengths"].sum() :]
        assert not padding.any()
        assert len(padding) == -inputs["lengths"].sum() % (pad_multiple or 1)
        seen += targets.tolist()
    assert sorted(seen) == list(range(23))


def test_a_seed_fixes_the_orders_and_each_pass_has_a_new_one():
    sequences = [[number] for number in range(30)]
    one, other = (tps.pack(sequences, shuffle=True, seed=4) for _ in range(2))
    first, second = listed(one), listed(one)
    assert first != second
    assert [first, second] == [listed(other), listed(other)]
    assert listed(tps.pack(sequences, batch_size=7)) == sequences


NESTED = [[[1, 2], [3, 4]], [], [[5, 2**40]]]
FORMS = {
    "lists": lambda: NESTED,
    "generator": lambda: (rows for rows in NESTED),
    "tensors": lambda: [tf.constant(rows, tf.int64) for rows in NESTED],
    "tables": lambda: [pd.DataFrame(rows) for rows in NESTED],
    "object array": lambda: np.array([np.array(rows) for rows in NESTED], object),
    "arrow": lambda: pa.array(NESTED),
    "arrow chunks": lambda: pa.chunked_array([pa.array([[[0, 0]], *NESTED])[1:2], NESTED[1:]]),
    "arrow in pandas": lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(NESTED))),
    "polars": lambda: pl.Series(NESTED),
    "nullable tables": lambda: [pd.DataFrame(rows, dtype="Int64") for rows in NESTED],
    "ragged": lambda: tf.ragged.constant(NESTED, tf.int64, 1, row_splits_dtype=tf.int32),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices(FORMS["ragged"]()),
    "dataset of ragged": lambda: tf.data.Dataset.from_tensor_slices(FORMS["ragged features"]()),
    "dataset of any shape": lambda: tf.data.Dataset.from_generator(
        lambda: NESTED, output_signature=tf.TensorSpec(None, tf.int64)
    ),
    "ragged features": lambda: tf.ragged.constant(NESTED, tf.int64),
}


@pytest.mark.filterwarnings("ignore:the dataset does not declare")
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_sequences(form):
    dataset = tps.pack(FORMS[form](), batch_size=2)
    assert dataset.element_spec == {
        "lengths": tf.TensorSpec([None], tf.int64),
        "values": tf.TensorSpec([None, 2], tf.int64),
    }
    assert listed(dataset) == NESTED


def test_forms_of_targets():
    targets = {"kind": ("a", "b"), "size": pd.Series([2.5, 4.0], [9, 0])}
    [(_, packed)] = tps.pack([[1], [2]], targets).as_numpy_iterator()
    assert packed["kind"].tolist() == [b"a", b"b"]
    assert packed["size"].tolist() == [2.5, 4.0]


def test_missing_floats_are_nan():
    sequences = pa.array([[1.0, None], [2.0]], pa.list_(pa.float32()))
    [(inputs, targets)] = tps.pack(sequences, pd.array([None, 0.5], "Float32"))
    np.testing.assert_array_equal(inputs["values"].numpy(), np.float32([1, np.nan, 2]), strict=True)
    np.testing.assert_array_equal(targets.numpy(), np.float32([np.nan, 0.5]), strict=True)


def test_a_tuple_of_targets_is_one_for_each_output():
    [(_, (kinds, sizes))] = tps.pack([[1]] * 3, (np.arange(3), np.ones((3, 2))))
    assert (kinds.numpy().tolist(), sizes.shape) == ([0, 1, 2], (3, 2))


def test_a_tuple_that_is_also_one_array_warns():
    with pytest.warns(UserWarning, match="pass a dict"):
        [(_, targets)] = tps.pack([[1.0], [1.0]], (np.array([0, 1]), np.array([10, 11])))
    assert targets.numpy().tolist() == [[0, 1], [10, 11]]


def test_strings_and_sequences_with_no_rows():
    assert listed(tps.pack([["a", "bc"], []], pad_multiple=4)) == [[b"a", b"bc"], []]
    [batch] = tps.pack([[], np.zeros((0, 3), np.int8)])
    assert (batch["values"].shape, batch["values"].dtype) == ((0, 3), tf.int8)


@pytest.mark.parametrize(
    ("sequences", "keywords", "error", "message"),
    [
        ([], {}, ValueError, "no sequences"),
        ([1, 2], {}, ValueError, r"sequences\[0\] must have at least one dimension"),
        ([{"x": [1]}], {}, ValueError, r"sequences\[0\] is a dict.* a dict of lists"),
        ([[[1]], [[1, 2]]], {}, ValueError, r"sequences\[1\] has \[1, 2\]"),
        ([[[1], [1, 2]]], {}, ValueError, r"sequences\[0\] must be rectangular"),
        (tf.ragged.constant([[[1], [1, 2]]]), {}, ValueError, "first dimension"),
        (pa.array([[1], None]), {}, ValueError, r"sequences\[1\] is missing"),
        (pa.array([[2**60 + 1], [None]]), {}, ValueError, "would be rounded"),
        ([np.ma.masked_equal([1, 2], 2)], {}, ValueError, r"sequences\[0\] is a NumPy masked"),
        ([[1]], {"targets": np.ma.masked_all(1)}, ValueError, "targets is a NumPy masked"),
        ([[1]], {"targets": np.zeros(1, "M8[D]")}, TypeError, "their integers"),
        (pd.DataFrame({"a": [[1]]}), {}, TypeError, "not a table"),
        ({"a": {"b": [[1]]}}, {}, TypeError, "not a dict"),
        ([[1], [2]], {"targets": [1]}, ValueError, "1 entries for 2 sequences"),
        ([[1]], {"batch_size": 0}, ValueError, "batch_size must be 1 or more"),
        ([[1]], {"pad_multiple": 2.0}, TypeError, "pad_multiple must be an integer"),
    ],
)
def test_bad_input(sequences, keywords, error, message):
    with pytest.raises(error, match=message):
        tps.pack(sequences, **keywords)
