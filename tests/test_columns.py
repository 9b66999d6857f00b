"""Masked arrays, nullable columns, categories and integer masks, in every function and layer."""

import datetime
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_partial_sum as tps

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
            for name in ("weights", "mask", "gather", "lengths", "splits")
        ),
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
