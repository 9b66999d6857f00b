"""Times, windows and halflives as numbers in one unit, with nothing rounded."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands import arrays
from tf_partial_sum._operands.dates import Dates, dates_of, in_unit
from tf_partial_sum._operands.durations import length_of, tick_of
from tf_partial_sum._operands.foreign import refuse_foreign
from tf_partial_sum._operands.inputs import as_constant, as_numbers, holds_tensors

CLOSED = ("right", "left", "both", "neither")


def check_closed(closed: Any) -> None:
    if closed not in CLOSED:
        raise ValueError(f"closed must be one of {', '.join(CLOSED)}, not {closed!r}")


class Clock(NamedTuple):
    """What the times count in."""

    unit: np.dtype[Any] | None = None  # of dates
    has_times: bool = True
    is_open: bool = False  # there is not one time, so a length of either kind will do

    def ticks(self, name: str, value: Any) -> tuple[int, int] | None:
        """A duration as a fraction of ticks. None for a number."""
        length = length_of(name, value)
        if length is not None and self.unit is not None:
            return length, tick_of(self.unit)
        if self.is_open:
            return None if length is None else (length, 1)
        if self.unit is not None:
            raise TypeError(
                f'{self.unit} times need a timedelta {name} or a string like "3h", not {value!r}'
            )
        if length is None:
            return None
        remedy = (
            "they are numbers. Give it as a number in their unit"
            if self.has_times
            else "there are none. Pass times=, such as a frame's index, or a number of rows"
        )
        raise TypeError(f"{name} = {value!r} needs dates for times, but {remedy}.")

    def window(
        self, window: Any, closed: str, may_be_endless: bool = False
    ) -> tuple[tf.Tensor, str]:
        """The scalar, and the ends that it is then closed on."""
        if window is None and may_be_endless:
            window = math.inf
        elif (ticks := self.ticks("window", window)) is not None:
            if ticks[0] < 0:
                raise ValueError(f"window = {window} is not 0 or more")
            whole, rest = divmod(ticks[0], ticks[1])
            if rest or whole > tf.uint64.max:  # no time lies on its left end, which is further
                closed = {"right": "both", "neither": "left"}.get(closed, closed)
            window = np.uint64(min(whole, tf.uint64.max))
        # The general way would take a third of a small eager call.
        if type(window) is float or (type(window) is int and abs(window) < 2**63):
            length = tf.convert_to_tensor(np.array(window))
        else:
            length = as_numbers("window", window)
        if length.shape.rank not in (0, None):
            raise ValueError(f"window must be a scalar, not of shape {length.shape}")
        known = tf.get_static_value(length)
        if known is not None and not known >= 0:
            raise ValueError(f"window = {known} is not 0 or more")
        return length, closed

    def halflife(self, halflife: Any) -> float:
        ticks = self.ticks("halflife", halflife)
        length = as_constant("halflife", halflife) if ticks is None else ticks[0] / ticks[1]
        if not (isinstance(length, numbers.Real) and float(length) > 0):
            raise ValueError(f"halflife = {halflife} is not more than 0")
        return float(length)


def read_column(name: str, value: Any) -> Any:
    """Dates, or an array whose missing entries are masked, or tensors as they came."""
    for part in tf.nest.flatten(value)[:1]:
        refuse_foreign(name, part)
    if tf.is_tensor(value) or holds_tensors(value):
        return value
    array = value if isinstance(value, np.ma.MaskedArray) else arrays.read(name, value)
    if array.dtype.kind in "SUT" or (array.dtype == object and _holds_text(array)):
        raise TypeError(f"{name} holds strings. Parse them first, as with pandas.to_datetime.")
    return dates_of(name, value, array) or array


def _holds_text(array: np.ndarray) -> bool:
    return any(isinstance(entry, str) for entry in np.ma.compressed(array)[:1])


def is_blank(column: Any) -> bool:
    """Whether it has no entry that would tell dates from numbers."""
    return isinstance(column, np.ndarray) and not np.ma.count(column)


class Times(NamedTuple):
    """By the name of the operand."""

    tensors: dict[str, tf.Tensor]  # of one dtype
    missing: dict[str, np.ndarray]  # the entries whose numbers mean nothing, if there are any
    clock: Clock


def read_times(operands: Mapping[str, Any]) -> Times:
    """Takes the times, and any others that they are compared with. None stands for no operand."""
    columns = {name: read_column(name, each) for name, each in operands.items() if each is not None}
    kinds = {
        name: column.kind if isinstance(column, Dates) else "numbers"
        for name, column in columns.items()
        if not is_blank(column)
    }
    if len(set(kinds.values())) > 1:
        raise TypeError(" but ".join(f"{name} holds {kind}" for name, kind in kinds.items()))
    units = [column.values.dtype for column in columns.values() if isinstance(column, Dates)]
    clock = Clock(
        np.result_type(*units) if units else None, bool(columns), bool(columns and not kinds)
    )
    tensors, missing = {}, {}
    for name, column in columns.items():
        if isinstance(column, Dates):
            values = in_unit(name, column, np.result_type(*units)).values
            column, missing[name] = values.astype(np.int64), np.isnat(values)
        elif np.ma.isMaskedArray(column) or is_blank(column):
            missing[name] = np.ma.getmaskarray(column)
            column = np.zeros(column.shape, np.int64) if is_blank(column) else column.filled(0)
        tensors[name] = as_numbers(name, column)
    missing = {name: marks for name, marks in missing.items() if marks.any()}
    return Times(_alike(tensors), missing, clock)


def _alike(tensors: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    dtypes = {tensor.dtype for tensor in tensors.values()}
    if len(dtypes) <= 1:
        return tensors
    dtype, least, most = (
        (tf.float64, -(2**53), 2**53) if tf.float64 in dtypes else (tf.uint64, 0, math.inf)
    )
    for name, tensor in tensors.items():
        if tensor.dtype == dtype or tensor.shape.num_elements() == 0:
            continue
        known = tf.get_static_value(tensor)
        if known is None or not np.all((least <= known) & (known <= most)):
            raise TypeError(
                f"{name} is {tensor.dtype.name}, and may not fit the {dtype.name} that it is "
                f"compared with. Give {' and '.join(tensors)} one dtype."
            )
    return {name: tf.cast(tensor, dtype) for name, tensor in tensors.items()}
