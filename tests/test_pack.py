import numpy as np
import pandas as pd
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
    "ragged": lambda: tf.ragged.constant(NESTED, tf.int64, 1, row_splits_dtype=tf.int32),
    "ragged features": lambda: tf.ragged.constant(NESTED, tf.int64),
}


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


def test_strings_and_sequences_with_no_rows():
    assert listed(tps.pack([["a", "bc"], []], pad_multiple=4)) == [[b"a", b"bc"], []]
    [batch] = tps.pack([[], np.zeros((0, 3), np.int8)])
    assert (batch["values"].shape, batch["values"].dtype) == ((0, 3), tf.int8)


@pytest.mark.parametrize(
    ("sequences", "keywords", "error", "message"),
    [
        ([], {}, ValueError, "no sequences"),
        ([1, 2], {}, ValueError, r"sequences\[0\] must have at least one dimension"),
        ([[[1]], [[1, 2]]], {}, ValueError, r"sequences\[1\] has \[1, 2\]"),
        ([[[1], [1, 2]]], {}, ValueError, r"sequences\[0\] must be rectangular"),
        (tf.ragged.constant([[[1], [1, 2]]]), {}, ValueError, "first dimension"),
        ({"a": [[1]]}, {}, TypeError, "not a dict"),
        ([[1], [2]], {"targets": [1]}, ValueError, "1 entries for 2 sequences"),
        ([[1]], {"batch_size": 0}, ValueError, "batch_size must be 1 or more"),
        ([[1]], {"pad_multiple": 2.0}, TypeError, "pad_multiple must be an integer"),
    ],
)
def test_bad_input(sequences, keywords, error, message):
    with pytest.raises(error, match=message):
        tps.pack(sequences, **keywords)
