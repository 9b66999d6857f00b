"""Durations as users hold them, as Python integers of attoseconds. Free of TensorFlow."""

import datetime
import re
from fractions import Fraction
from typing import Any

import numpy as np

from tf_partial_sum._operands.frames import belongs_to

_ATTOSECONDS = {
    **{unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])},
    **{"m": 60 * 10**18, "h": 3600 * 10**18, "D": 86400 * 10**18, "W": 604800 * 10**18},
}
# The words of pandas, which may not be installed. All but the first of each may end in an s.
_SPELLINGS = {
    "W": "w week",
    "D": "d day",
    "h": "h hr hour",
    "m": "m min minute",
    "s": "s sec second",
    "ms": "ms milli millisecond",
    "us": "us µs μs micro microsecond",
    "ns": "ns nano nanosecond",
}
_UNITS = {
    word + ending: _ATTOSECONDS[unit]
    for unit, words in _SPELLINGS.items()
    for at, word in enumerate(words.split())
    for ending in ("", "s")[: 1 + bool(at)]
}
_NUMBER = r"\d+\.?\d*|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([^\W\d]+)[\s,+]*")
_CLOCK = re.compile(rf"(\d+):(\d+):({_NUMBER})$")
_ISO = re.compile(r"P([\d.WD]*)(?:T([\d.HMS]+))?")
_MONTHS = ("M", "MS")  # as pandas reads them in `rolling`


def tick_of(dtype: np.dtype[Any]) -> int:
    unit, count = np.datetime_data(dtype)
    if unit not in _ATTOSECONDS:
        raise ValueError(f"{dtype} has no fixed length; use weeks or a shorter unit")
    return count * _ATTOSECONDS[unit]


def length_of(name: str, value: Any) -> int | None:
    """None unless it is a duration."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "m" and not value.ndim:
        value = value[()]
    if belongs_to(value, "pyarrow", "DurationScalar") and value.is_valid:
        value = np.timedelta64(value.value, value.type.unit)
    if isinstance(value, str):
        return _parse(name, value)
    if isinstance(value, np.timedelta64):
        return int(value.astype(np.int64)) * tick_of(value.dtype)
    if isinstance(value, datetime.timedelta):
        microseconds = int(value // datetime.timedelta(microseconds=1))
        return microseconds * _ATTOSECONDS["us"] + getattr(value, "nanoseconds", 0) * 10**9
    if belongs_to(value, "pandas.tseries.offsets", "BaseOffset"):
        return int(value.nanos) * _ATTOSECONDS["ns"]  # which raises if it has no fixed length
    return None


def _parse(name: str, given: str) -> int:
    sign, text = -1 if given.strip().startswith("-") else 1, given.strip().lstrip("+- ")
    if iso := _ISO.fullmatch(text):
        text = "".join(iso.groups("")).lower()
    text = _CLOCK.sub(r"\1h\2m\3s", "1" * text.isalpha() + text)
    parts = _PART.findall(text)
    is_known = all(unit.lower() in _UNITS and unit not in _MONTHS for _, unit in parts)
    if not parts or not is_known or _PART.sub("", text):
        raise ValueError(
            f'{name} = {given!r} is not a duration of a fixed length, such as "7D", "1h30min" or '
            '"250ms". Months and years have none.'
        )
    return sign * round(sum(Fraction(number) * _UNITS[unit.lower()] for number, unit in parts))
