"""What pandas, polars and Arrow say of their own columns. NumPy alone would round or drop it.

None of them is imported here: a value can only belong to a library that its owner has loaded.
"""

import sys
from typing import Any, NamedTuple

import numpy as np


def belongs_to(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def _is_arrow(value: Any) -> bool:
    return belongs_to(value, "pyarrow", "Array", "ChunkedArray")


def _is_polars(value: Any) -> bool:
    return belongs_to(value, "polars", "Series")


def _is_pandas(value: Any) -> bool:
    return belongs_to(value, "pandas.api.extensions", "ExtensionArray")


def storage_of(value: Any) -> Any:
    """The array in which pandas keeps a column, or a table of plain numbers. Else the value."""
    if belongs_to(value, "pandas", "DataFrame"):
        is_plain = all(isinstance(each, np.dtype) and each.kind in "iuf" for each in value.dtypes)
        return value.to_numpy() if is_plain else value
    if belongs_to(value, "pandas", "Series", "Index"):
        value = value.to_numpy() if isinstance(value.dtype, np.dtype) else value.array
    is_arrow = _is_pandas(value) and belongs_to(value.dtype, "pandas", "ArrowDtype")
    return value.__arrow_array__() if is_arrow else value


def columns_of(frame: Any) -> list[Any] | None:
    """None unless it is a table."""
    if belongs_to(frame, "pandas", "DataFrame"):
        return [column for _, column in frame.items()]
    if belongs_to(frame, "polars", "DataFrame"):
        return list(frame.get_columns())
    return list(frame.columns) if belongs_to(frame, "pyarrow", "Table", "RecordBatch") else None


def column_names(frame: Any) -> list[Any]:
    """Empty unless it is a table."""
    if belongs_to(frame, "pyarrow", "Table", "RecordBatch"):
        return list(frame.column_names)
    return [] if columns_of(frame) is None else list(frame.columns)


class Lists(NamedTuple):
    """A column of lists."""

    values: Any  # the entries of all the lists, as one column
    lengths: np.ndarray  # 0 for a missing list
    missing: np.ndarray
    size: int | None  # of every list, if the column's type says so


def lists_of(column: Any) -> Lists | None:
    """None for other values."""
    if _is_polars(column) and belongs_to(column.dtype, "polars", "List", "Array"):
        size = getattr(column.dtype, "size", None)
        lengths = (column.list if size is None else column.arr).len().fill_null(0)
        values = column.filter(lengths > 0).explode()  # which may give a null for an empty list
    elif _is_arrow(column) and hasattr(column.type, "value_field"):
        size, whole = getattr(column.type, "list_size", None), _whole(column)
        values, lengths = whole.flatten(), whole.value_lengths().fill_null(0)
    else:
        return None
    return Lists(values, np.asarray(lengths, np.int64), np.asarray(column.is_null()), size)


def _whole(arrow: Any) -> Any:
    return arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow


def codes_of(column: Any) -> np.ndarray | None:
    """The int64 codes of categories, of any value where one is missing. None for other values."""
    if belongs_to(column, "pandas", "Categorical"):
        return np.asarray(column.codes, np.int64)
    if _is_polars(column) and belongs_to(column.dtype, "polars", "Categorical", "Enum"):
        return np.asarray(column.to_physical().fill_null(0), np.int64)
    if _is_arrow(column) and belongs_to(column.type, "pyarrow", "DictionaryType"):
        # Each chunk may have its own dictionary, and joining them makes one.
        return np.asarray(_whole(column).indices.fill_null(0), np.int64)
    return None


def present_and_missing(column: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The entries that a column has, in their own dtype, and where it has none."""
    if _is_polars(column):
        return np.asarray(column.drop_nulls()), np.asarray(column.is_null())
    if _is_arrow(column):
        if belongs_to(column.type, "pyarrow", "DictionaryType"):  # which may hold the null itself
            column = column.cast(column.type.value_type)
        return np.asarray(column.drop_null()), np.asarray(column.is_null())
    if _is_pandas(column):
        is_zoned = belongs_to(column.dtype, "pandas", "DatetimeTZDtype")
        dtype = column.dtype.base if is_zoned else getattr(column.dtype, "numpy_dtype", None)
        return np.asarray(column.dropna(), dtype), np.asarray(column.isna())
    return None


def is_missing(entry: Any) -> bool:
    """For one Python object."""
    if isinstance(entry, float | np.floating):
        return bool(np.isnan(entry))
    pandas = sys.modules.get("pandas")
    return entry is None or (pandas is not None and (entry is pandas.NA or entry is pandas.NaT))


def has_zone(column: Any) -> bool:
    """Whether the type of a column, or of the first one within it, names a time zone."""
    column = storage_of(column)
    if (lists := lists_of(column)) is not None:
        return has_zone(lists.values)
    if parts := column if isinstance(column, list | tuple) else columns_of(column):
        return has_zone(parts[0])
    kind = column.type if _is_arrow(column) else getattr(column, "dtype", None)
    return any(getattr(kind, name, None) is not None for name in ("tz", "time_zone"))


def numbered(column: Any) -> tuple[np.ndarray, list[Any]] | None:
    """For strings or categories: a code for each, or -1, and the label of each code. Else None."""
    if belongs_to(column, "pandas", "Series", "Index"):
        column = column.array
    if _is_pandas(column) and column.dtype.kind in "OSU" and str(column.dtype) != "object":
        codes, labels = column.factorize()
        return np.asarray(codes, np.int64), labels.tolist()
    if _is_polars(column) and belongs_to(column.dtype, "polars", "String", "Categorical", "Enum"):
        labels = column.unique().drop_nulls().cast(str)
        codes = column.cast(sys.modules["polars"].Enum(labels)).to_physical().cast(int)
        return np.asarray(codes.fill_null(-1)), labels.to_list()
    if _is_arrow(column) and belongs_to(column.type, "pyarrow", "DictionaryType"):
        column = column.cast(column.type.value_type)  # its labels may repeat, or hold the null
    if _is_arrow(column) and str(column.type) in ("string", "large_string", "string_view"):
        encoded = _whole(column).dictionary_encode()
        return np.asarray(encoded.indices.fill_null(-1), np.int64), encoded.dictionary.to_pylist()
    return None
