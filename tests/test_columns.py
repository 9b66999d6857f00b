"""Masked arrays, nullable columns, categories and integer masks, in every function and layer."""

import datetime
import re
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._operands import frames

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.float32([[1], [2], [4], [8]])
COLUMNS = {
    "list": list,
    "objects": lambda values: np.array(values, object),
    "pandas": lambda values: pd.Series(pd.array(values)),
    "pandas index": lambda values: pd.Index(pd.array(values)),
    "pandas objects": lambda values: pd.Series(pd.array(values)).astype(object),
    "arrow in pandas": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
}
FRAMES = {
    "pandas": lambda columns: pd.DataFrame(columns, dtype=object).convert_dtypes(),
    "arrow in pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


BAG, ATTENTION = tps.layers.EmbeddingBag(4, 1, "sum"), tps.layers.AttentionPooling()
BAG.build((4,))
ATTENTION.build((4, 1))
TAKE_DATA_AND_IDS = {
    "pool": lambda x, ids: tps.pool(x, "sum", ids=ids),
    "traced": lambda x, ids: tf.function(lambda: tps.pool(x, "sum", ids=ids))(),
    "softmax": lambda x, ids: tps.softmax(x, ids=ids),
    "segment_sum": tps.segment_sum,
    "unsorted_segment_max": lambda x, ids: tps.unsorted_segment_max(x, ids, 3),
    "GroupPooling": lambda x, ids: tps.layers.GroupPooling()(x, ids=ids),
    "GroupSoftmax": lambda x, ids: tps.layers.GroupSoftmax()(x, ids=ids),
    "AttentionPooling": lambda x, ids: ATTENTION(x, ids=ids),
}
TAKE_IDS = {**TAKE_DATA_AND_IDS, "EmbeddingBag": lambda _, ids: BAG(np.arange(4), ids=ids)}
TAKE_A_MASK = {
    "pool": lambda mask: tps.pool(X, lengths=[4], mask=mask),
    "softmax": lambda mask: tps.softmax(X, lengths=[4], mask=mask),
    "GroupPooling": lambda mask: tps.layers.GroupPooling()(X, lengths=[4], mask=mask),
    "GroupSoftmax": lambda mask: tps.layers.GroupSoftmax()(X, lengths=[4], mask=mask),
    "AttentionPooling": lambda mask: ATTENTION(X, lengths=[4], mask=mask),
    "EmbeddingBag": lambda mask: BAG(np.arange(4), lengths=[4], mask=mask),
}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


@each("function", TAKE_IDS)
def test_a_missing_id_is_no_group(function):
    forms = [make([1, None, 0, 1]) for make in COLUMNS.values()]
    forms += [np.ma.masked_equal(np.uint8([1, 2, 0, 1]), 2), [1, np.nan, 0, 1]]
    for ids in forms:
        np.testing.assert_array_equal(function(X, ids), function(X, [1, -1, 0, 1]), str(ids))


@pytest.mark.parametrize("make", [list, pa.array, pl.Series])
def test_word_ids_of_a_batch(make):
    ids = make([[None, 0, 0, 1], [None, None, None, None]])
    for function in (tps.pool, tps.layers.GroupPooling()):
        assert function(np.stack([X, X]), ids=ids)[..., 0].numpy().tolist() == [[3, 8], [0, 0]]


@each("make", COLUMNS)
def test_large_integers_are_never_rounded(make):
    big = 2**60 + 1
    assert tps.pool(pd.Series(pd.array([big, 1])), "max").numpy() == big
    with pytest.raises(tf.errors.InvalidArgumentError, match=str(big)):
        tps.pool([1.0, 2.0], ids=make([big, None]), num_groups=2)
    with pytest.raises(ValueError, match=r"x\[1\] is missing.*would be rounded"):
        tps.pool(make([big, None]), "max")
    with pytest.raises(ValueError, match="would be rounded"):
        tps.window_ranges(make([big, None]), 1)


@each("make", COLUMNS)
def test_float_ids_stay_refused(make):
    with pytest.raises(TypeError, match="must be integers, not float64"):
        tps.pool([1.0, 2.0], ids=make([0.5, None]))


def test_floats_from_a_missing_id_name_the_nullable_dtype():
    with pytest.raises(TypeError, match="Int64"):
        tps.pool([1.0, 2.0], ids=pd.Series([0, None]))


@each("function", TAKE_IDS)
def test_categories_are_their_codes(function):
    labels = ["b", None, "a", "b"]
    arrow = pa.DictionaryArray.from_arrays([1, None, 0, 1], ["a", "b"])
    for ids in (
        pd.Categorical(labels),
        pd.Series(labels, dtype="category"),
        pd.CategoricalIndex([2.5, None, 0.5, 2.5]),
        pd.Series(pd.arrays.ArrowExtensionArray(arrow)),
        pl.Series(labels, dtype=pl.Enum(["a", "b"])),
        arrow,
        pa.DictionaryArray.from_arrays([1, 2, 0, 1], ["a", "b", None]),
        pa.chunked_array([arrow[:2], pa.DictionaryArray.from_arrays([1, 0], ["b", "a"])]),
        pd.Categorical([1, None, 0, 1]),
    ):
        np.testing.assert_array_equal(function(X, ids), function(X, [1, -1, 0, 1]), str(ids))


@pytest.mark.parametrize("make", [pd.Categorical, lambda ids: pa.array(ids).dictionary_encode()])
def test_integer_categories_are_their_values_with_a_warning(make):
    with pytest.warns(UserWarning, match=r"cat\.codes"):
        sums = tps.pool(X[:, 0], "sum", ids=make([3, None, 1, 3]))
    assert sums.numpy().tolist() == [0, 4, 0, 9]


@each("make", FRAMES)
def test_frames_are_arrays_with_nan(make):
    frame = make({"a": [1.5, None, 3.0], "b": [1, 2, 4]})
    for function in (tps.pool, tps.layers.GroupPooling()):
        np.testing.assert_array_equal(function(frame, lengths=[2, 1]), [[np.nan, 1.5], [3, 4]])
    sums = tps.pool([1, 2, 4], "sum", ranges=make({"start": [0, 1], "end": [2, 3]}))
    assert sums.numpy().tolist() == [3, 6]


@each("make", COLUMNS)
def test_columns_as_every_operand(make):
    sums = tps.pool(
        make([1.0, 2.0, None]),
        "sum",
        gather=make([1, 0, 2, 2, 0]),
        lengths=make([3, 1, 1]),
        mask=make([True, True, False, True, True]),
        weights=make([2.0, 1.0, 1.0, 1.0, None]),
    )
    np.testing.assert_array_equal(sums, [5, np.nan, np.nan])
    matrix = tps.CSR(make([1.0, None]), make([0, 1]), make([0, 1, 2]), (2, 2))
    np.testing.assert_array_equal(tps.sparse_reduce(matrix, axis=0), [1, np.nan])
    ranges = tps.window_ranges(make([0, 1, 1]), 5, lengths=make([2, 1]))
    assert ranges.numpy().tolist() == [[0, 1], [0, 2], [2, 3]]


@each("make", COLUMNS)
@pytest.mark.parametrize("name", ["lengths", "splits", "gather", "mask"])
def test_other_missing_entries_are_refused(make, name):
    with pytest.raises(ValueError, match=re.escape(f"{name}[1] is missing")):
        tps.pool([1.0, 2.0], **{name: make([1, None])})


def test_missing_tokens_are_refused():
    with pytest.raises(ValueError, match=re.escape("tokens[1] is missing")):
        tps.layers.EmbeddingBag(4, 1)(pd.array([1, None]), lengths=[2])


@each("function", TAKE_DATA_AND_IDS)
def test_masked_data_is_refused_unless_it_is_unused(function):
    masked = np.ma.masked_equal(X, 2)
    with pytest.raises(ValueError, match="x is a NumPy masked array"):
        function(masked, [0, 0, 1, 1])
    for x, ids in ((masked, [0, -1, 1, 1]), (np.ma.array(X), [0, 0, 1, 1])):
        np.testing.assert_array_equal(function(x, ids), function(X, ids))


MASKED = np.ma.masked_equal([0, 1, 1, 2], 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda: tps.pool([MASKED, MASKED]),
        lambda: tps.pool([1.0, np.ma.masked]),
        lambda: tps.pool(MASKED, gather=[1]),
        lambda: tps.pool(MASKED, mask=[1, 1, 0, 1]),
        *(
            lambda name=name: tps.pool(X[:, 0], **{name: MASKED})
            for name in ("weights", "gather", "lengths", "splits")
        ),
        lambda: tps.pool(X[:, 0], mask=MASKED > 0),
        lambda: tps.pool(tf.ragged.constant([[1.0] * 4]), weights=[MASKED]),
        lambda: tps.window_ranges(MASKED, 1),
        lambda: tps.window_ranges(MASKED.astype("M8[D]"), np.timedelta64(1, "D")),
        lambda: tps.sparse_reduce(tps.CSR(MASKED, [0] * 4, [0, 4], (1, 1))),
        lambda: tps.layers.GroupPooling()(X, lengths=[4], weights=MASKED),
        lambda: tps.layers.EmbeddingBag(4, 1)(MASKED, lengths=[4]),
    ],
)
def test_a_mask_is_never_dropped(function):
    with pytest.raises(ValueError, match="is a NumPy masked array"):
        function()


def test_a_masked_array_with_its_mask():
    x = np.ma.masked_equal([2.0, -999, 4, 6], -999)
    for function in (tps.pool, tps.layers.GroupPooling()):
        assert function(x, lengths=[2, 2], mask=~x.mask).numpy().tolist() == [2, 5]


# Keywords that leave out row 2 of 4, and keywords that use it.
WITHOUT_AND_WITH = [
    ({"ids": [0, 0, -1, 1]}, {"ids": [0, -1, 0, 1]}),
    ({"lengths": [1, 1]}, {"lengths": [1, 2]}),
    ({"splits": [3, 4]}, {"splits": [2, 3]}),
    ({"splits": [0, 2]}, {"splits": [0, 3]}),
    ({"ranges": [[0, 2], [1, 2], [3, 4], [9, 9]]}, {"ranges": [[0, 2], [2, 3]]}),
    ({"mask": [1, 1, 0, 1]}, {"mask": [1, 0, 1, 1]}),
    ({"lengths": [3], "mask": [1, 1, 0, 1]}, {"lengths": [3], "mask": [1, 1, 1, 0]}),
]


@pytest.mark.parametrize(("without", "using"), WITHOUT_AND_WITH)
@pytest.mark.parametrize("axis", [0, -1, 1])
def test_a_masked_entry_is_refused_only_in_a_group(axis, without, using, run):
    plain = np.float32([[1, 2, 4, 8]] * 2 if axis == 1 else [1, 2, 4, 8])
    masked = np.ma.masked_equal(plain, 4)
    if axis == 1 and "mask" in using:
        without, using = (each | {"mask": [each["mask"]] * 2} for each in (without, using))
    for function in (
        lambda x, **k: tps.pool(x, axis=axis, **k),
        tps.layers.GroupPooling(axis=axis),
    ):
        for name in ("x", "weights"):

            def compute(value, keywords, function=function, name=name):
                x, weights = (value, None) if name == "x" else (plain, value)
                return run(lambda: function(x, weights=weights, **keywords))

            np.testing.assert_array_equal(compute(masked, without), compute(plain, without))
            with pytest.raises(ValueError, match=f"{name} is a NumPy masked array"):
                compute(masked, using)


def test_a_masked_array_with_one_id_for_all_of_it():
    data = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    assert tps.unsorted_segment_sum(data, -1, 1).numpy().tolist() == [[0, 0, 0]]
    with pytest.raises(ValueError, match="masked"):
        tps.unsorted_segment_sum(data, 0, 1)


def test_unused_masked_entries_of_every_operand():
    x, tokens = np.ma.masked_equal([1.0, -999, 4], -999), np.ma.masked_equal([2, 0, 2], 0)
    assert tps.pool(x, "sum", gather=[2, 0, 1], lengths=[2]) == 5
    assert tps.pool(x, "sum", gather=tf.ragged.constant([[2, 0]])) == 5
    assert tps.pool(x.data, "sum", gather=tokens, ranges=[[2, 3]]) == 4
    assert tps.pool(x, "sum", mask=x > 0) == 5
    assert tps.pool([x, x], "sum", ranges=[[[0, 1]], [[2, 3]]]).numpy().tolist() == [[1], [4]]
    assert tps.pool(tf.ragged.constant([[1.0] * 3]), "sum", weights=[x], mask=[[1, 0, 1]]) == 5
    assert tps.softmax(x, lengths=[1], axis=0).numpy().tolist() == [1, 0, 0]
    assert tps.unsorted_segment_sum(x[None], [[0, -1, 0]], 1) == 5
    assert tps.window_ranges(x, 1, lengths=[1])[0].numpy().tolist() == [0, 1]
    bag = tps.layers.EmbeddingBag(3, 1, "sum", mask_zero=True, embeddings_initializer="ones")
    assert bag(tokens[None]) == 2


@pytest.mark.parametrize(
    ("name", "value"), [("mask", [True, False, False]), ("lengths", [1]), ("gather", [0])]
)
def test_a_trace_that_cannot_tell_warns_of_a_masked_array(name, value):
    x = np.ma.masked_invalid([1.0, np.nan, 3])
    with pytest.warns(UserWarning, match="cannot tell"):
        assert tf.function(lambda given: tps.pool(x, **{name: given}))(tf.constant(value)) == 1


@each("function", TAKE_A_MASK)
def test_an_integer_mask(function, run):
    expected = function([True, False, True, True])
    np.testing.assert_allclose(run(function, np.int64([1, 0, 1, 1])), expected, 1e-5)


@pytest.mark.parametrize("function", [tps.pool, tps.softmax])
def test_an_integer_mask_with_other_values(function, run):
    def compute():
        return run(lambda mask: function(X[:, 0], mask=mask), np.int32([0, -10000, 0, 1]))

    if run.route == "xla":
        assert np.isnan(compute()).all()
    else:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="only 0 and 1"):
            compute()


@pytest.mark.parametrize("make", [list, pa.array, pl.Series, tf.ragged.constant])
def test_masks_and_weights_of_ragged_data(make):
    x = tf.ragged.constant([[1.0, 2.0], [], [4.0]])
    keywords = {"mask": make([[1, 0], [], [1]]), "weights": make([[2.0, 1.0], [], [0.5]])}
    assert tps.pool(x, "sum", **keywords).numpy().tolist() == [2, 0, 2]
    assert tps.layers.GroupPooling("sum")(x, **keywords).numpy().tolist() == [2, 0, 2]


LIST_COLUMNS = {
    "polars": lambda rows: pl.Series(rows, dtype=pl.List(pl.Float32)),
    "polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float32, 2)),
    "arrow": lambda rows: pa.array([[0, 0], *rows], pa.list_(pa.float32()))[1:],
    "arrow fixed": lambda rows: pa.chunked_array([[], rows], pa.list_(pa.float32(), 2)),
}


@each("make", LIST_COLUMNS)
def test_a_list_column_is_read_whole(make, monkeypatch):
    calls, read = [], frames.present_and_missing
    monkeypatch.setattr(frames, "present_and_missing", lambda each: calls.append(1) or read(each))
    column, ragged = make([[1, 2]] * 50), tf.ragged.constant([[1.0, 1.0]] * 50)
    np.testing.assert_array_equal(tps.pool(column, axis=0).numpy(), np.float32([1, 2]), strict=True)
    assert tps.pool(ragged, "sum", weights=column).numpy().tolist() == [3] * 50
    assert next(iter(tps.pack(column, batch_size=2)))["values"].numpy().tolist() == [1, 2, 1, 2]
    assert len(calls) == 3


@each("make", LIST_COLUMNS)
def test_missing_lists_and_entries_are_nan(make):
    found = tps.pool(make([[1, None], None, [3, 4]]), lengths=[1, 1, 1])
    np.testing.assert_array_equal(found, [[1, np.nan], [np.nan] * 2, [3, 4]])


@pytest.mark.parametrize("kind", ["polars array", "arrow fixed"])
def test_an_empty_list_column_keeps_its_shape_and_dtype(kind):
    sums = tps.pool(LIST_COLUMNS[kind]([]), "sum", axis=0)
    np.testing.assert_array_equal(sums.numpy(), np.float32([0, 0]), strict=True)


@pytest.mark.parametrize("make", [pl.Series, pa.array, lambda rows: pl.Series(np.array(rows))])
def test_a_column_of_matrices(make):
    rows = np.arange(12).reshape(2, 3, 2).tolist()
    assert tps.pool(make(rows), lengths=[1, 1]).numpy().tolist() == rows


@pytest.mark.parametrize("make", [pl.Series, pa.array])
def test_lists_of_several_lengths_are_no_matrix(make):
    with pytest.raises(ValueError, match=r"rectangular.*\[1\] and \[3\]"):
        tps.pool(make([[1.0], [1.0, 2.0, 3.0]]))


@pytest.mark.parametrize("make", [tf.Variable, keras.Variable])
@pytest.mark.parametrize("function", [tps.pool, tps.layers.GroupPooling("sum")], ids=["f", "layer"])
def test_gradients_reach_the_tensors_in_a_list(function, make, run):
    variable = make([1.0, 3.0])
    rows = tf.ragged.constant([[1.0, 2], [3, 5], [], [1, 1], [2]])
    nested = tf.RaggedTensor.from_row_lengths(rows, [2, 0, 3])
    keywords = {"reduce": "sum"} if function is tps.pool else {}

    def gradients(mask):
        with tf.GradientTape(persistent=True) as tape:
            w, last = variable, [variable[0]]
            results = [
                function([w, w], lengths=[2], **keywords),
                function(tf.ones([2, 2]), weights=[w, w], **keywords),
                function(rows, weights=[w, w, [], [7, 7], last], **keywords),
                function(rows[:2], weights=(w, w), mask=[mask, [1, 0]], **keywords),
                function(nested, weights=[[w, w], [], [[], [7, 7], last]], **keywords).values,
            ]
        return [tf.convert_to_tensor(tape.gradient(result, variable)) for result in results]

    found = run(gradients, [False, True])
    np.testing.assert_array_equal(found, [[2, 2], [2, 2], [6, 7], [3, 2], [6, 7]])


@each("make", LIST_COLUMNS)
def test_an_empty_list_column_has_no_rows(make):
    assert tps.pool(make([]), lengths=[]).shape[0] == 0


def test_a_list_of_tensors_that_is_not_ragged_is_refused():
    with pytest.raises(ValueError, match="must be ragged too"):
        tps.pool(tf.ragged.constant([[1.0], [2.0]]), weights=[tf.constant(1.0)] * 2)


def test_a_layer_stacks_a_list_with_its_keras_masks():
    layer = tps.layers.GroupPooling("sum")
    assert layer([np.ones(3)] * 2, lengths=[2]).numpy().tolist() == [[2, 2, 2]]
    masked = keras.layers.Masking(7.0)(np.float32([[1], [7]]))
    assert layer([masked, tf.ones([2, 1])], lengths=[[2], [2]]).numpy().tolist() == [[[1]], [[2]]]


DAYS = pd.Series(pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-09"]))
ZONED = DAYS.dt.tz_localize("Asia/Tokyo")
DATES = [
    DAYS.to_numpy(),
    list(DAYS.to_numpy()),
    DAYS,
    ZONED,
    ZONED.convert_dtypes(dtype_backend="pyarrow"),
    DAYS.astype("date32[pyarrow]"),
    pl.Series(ZONED),
    pa.array(ZONED),
]


@pytest.mark.parametrize("dates", [*DATES, DAYS.diff(), DAYS.to_frame(), list(DAYS.dt.date)])
def test_dates_as_data_name_their_integers(dates):
    with pytest.raises(TypeError, match="Pass their integers"):
        tps.pool(dates, "first", lengths=[3])


@pytest.mark.parametrize("dates", DATES)
def test_dates_as_times(dates):
    assert tps.window_ranges(dates, datetime.timedelta(7))[:, 0].numpy().tolist() == [0, 0, 2]


def test_no_frame_library_is_needed():
    code = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None);"
        "import tf_partial_sum as tps;"
        "assert tps.pool([1, 2], 'sum', ids=[None, 0]).numpy().tolist() == [2]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
