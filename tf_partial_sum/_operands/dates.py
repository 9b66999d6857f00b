"""Dates as users hold them, as NumPy's. Free of TensorFlow."""

import datetime
from typing import Any, NamedTuple

import numpy as np

from tf_partial_sum._operands import arrays, frames
from tf_partial_sum._operands.durations import tick_of

_SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class Dates(NamedTuple):
    """They may also be durations, such as the time since a start."""

    values: np.ndarray  # NaT where one is missing, and in UTC if they have a zone
    is_zoned: bool

    @property
    def kind(self) -> str:
        """Only those of one kind can be compared."""
        if self.values.dtype.kind == "m":
            return "durations"
        return f"dates {'with' if self.is_zoned else 'without'} a time zone"

    def show(self, at: int) -> str:
        return f"{self.values[at]}{' UTC' * self.is_zoned}"


def dates_of(name: str, given: Any, array: np.ndarray) -> Dates | None:
    """Takes an operand, and what `arrays.read` has made of it. None unless it holds dates."""
    is_zoned = frames.has_zone(given)
    if array.dtype == object:
        entries = np.ma.compressed(array).tolist()
        if not entries or not all(isinstance(entry, _SCALARS) for entry in entries):
            return None
        converted = [_from_scalar(entry) for entry in entries]
        kinds = {each.kind for each in converted}
        if len(kinds) > 1:
            raise TypeError(f"{name} mixes {' and '.join(sorted(kinds))}")
        unit = np.result_type(*{each.values.dtype for each in converted})
        present = np.array([in_unit(name, each, unit).values for each in converted])
        missing, is_zoned = np.ma.getmaskarray(array), converted[0].is_zoned
        array = np.full(array.shape, "NaT", present.dtype)
        array[~missing] = present
    if array.dtype.kind not in "Mm":
        return None
    values = arrays.filled(name, array)
    is_coarse = np.datetime_data(values.dtype)[0] in ("Y", "M", "generic")
    return Dates(
        values.astype("M8[D]") if is_coarse and values.dtype.kind == "M" else values, is_zoned
    )


def _from_scalar(entry: Any) -> Dates:
    offset = entry.utcoffset() if isinstance(entry, datetime.datetime) else None
    if frames.belongs_to(entry, "pandas", "Timestamp", "Timedelta"):  # which keeps nanoseconds
        value = entry.to_numpy()
    elif offset is not None:
        value = np.datetime64(entry.replace(tzinfo=None)) - np.timedelta64(offset)
    elif isinstance(entry, datetime.timedelta | np.timedelta64):
        value = np.timedelta64(entry)
    else:
        value = np.datetime64(entry)
    return Dates(value, offset is not None)


def in_unit(name: str, dates: Dates, dtype: np.dtype[Any]) -> Dates:
    """The unit must be no coarser than theirs."""
    if dates.values.dtype == dtype:
        return dates
    scale = tick_of(dates.values.dtype) // tick_of(dtype)
    beyond = (abs(dates.values.astype(np.int64)) > (2**63 - 1) // scale).ravel()
    if beyond.any():
        shown = dates._replace(values=dates.values.ravel()).show(int(beyond.argmax()))
        raise ValueError(
            f"{name} holds {shown}, which does not fit {dtype}, the unit of the other dates. "
            "Cast those to a coarser one."
        )
    return dates._replace(values=dates.values.astype(dtype))
