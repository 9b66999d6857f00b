"""That the parts of each example fit together. A stream is checked as its batches are made."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_partial_sum._functions.packing.examples import Examples, is_rows


def check_examples(examples: Examples, numbers: tf.Tensor, offsets: Mapping[str, str]) -> None:
    """`numbers` are the places of the examples among all, for the messages."""
    fields = examples.named_fields()
    _check_names(fields, offsets)
    for name, other in offsets.items():
        _check_row_numbers(name, fields[name], other, fields[other].row_lengths(), numbers)
    if examples.targets is None:
        if examples.weights is not None:
            raise ValueError("sample_weights need targets or row_targets")
        return
    rows = [field for field in fields.values() if is_rows(field)]
    pairs = zip(tf.nest.flatten(examples.targets), examples.weights_by_output(), strict=True)
    for target, weights in pairs:
        if is_rows(target):
            _check_lengths("row targets", target, rows, numbers)
        if weights is not None and not (weights.dtype.is_numeric or weights.dtype.is_bool):
            raise TypeError(f"sample_weights must be numbers, not {weights.dtype.name}")
        if is_rows(weights):
            _check_lengths("sample weights", weights, [target] * is_rows(target), numbers)


def _check_names(fields: dict[str, Any], offsets: Mapping[str, str]) -> None:
    for name, field in fields.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a field must be a string, not {name!r}")
        if is_rows(field) and f"{name}_lengths" in fields:
            raise ValueError(
                f"a batch has the lengths of {name!r} in '{name}_lengths'; rename that"
            )
    for name, other in offsets.items():
        for each in (name, other):
            if each not in fields:
                raise ValueError(f"offsets names {each!r}, but the fields are {list(fields)}")
        if not is_rows(fields[other]):
            raise ValueError(f"offsets points into {other!r}, which has scalars and no rows")


def _check_row_numbers(
    name: str, field: Any, other: str, sizes: tf.Tensor, numbers: tf.Tensor
) -> None:
    values = field.values if is_rows(field) else field
    if not values.dtype.is_integer and values.shape.num_elements() != 0:
        raise TypeError(f"{name!r} must hold integer row numbers, not {values.dtype.name}")
    if is_rows(field):
        owners = field.value_rowids()
        sizes, numbers = tf.gather(sizes, owners), tf.gather(numbers, owners)
    values = tf.reshape(tf.cast(values, tf.int64), [-1, values.shape[1:].num_elements() or 1])
    sizes, numbers = (each[: tf.shape(values)[0], tf.newaxis] for each in (sizes, numbers))
    _refuse(
        (values < 0) | (values >= sizes),
        ["example ", numbers, " has the row number ", values, f" in {name}, and "],
        [sizes, f" rows in {other}"],
    )


def _check_lengths(name: str, given: Any, candidates: list[Any], numbers: tf.Tensor) -> None:
    if not candidates:
        raise ValueError(f"there are {name} for each row, but nothing that they go with has rows")
    lengths, wanted = given.row_lengths(), tf.stack([each.row_lengths() for each in candidates])
    closest = wanted[tf.argmin(tf.math.count_nonzero(wanted != lengths, 1))]
    _refuse(
        closest != lengths,
        ["example ", numbers, " has ", lengths],
        [f" {name} for ", closest, " rows"],
    )


def _refuse(is_wrong: tf.Tensor, *parts: Any) -> None:
    """The message has the texts, and the entry of each tensor at the first wrong place."""

    def message() -> tf.Tensor:
        place = tf.where(is_wrong)[0]
        return tf.strings.join(
            [
                part
                if isinstance(part, str)
                else tf.as_string(tf.gather_nd(tf.broadcast_to(part, tf.shape(is_wrong)), place))
                for part in tf.nest.flatten(parts)
            ]
        )

    is_sound = ~tf.reduce_any(is_wrong)
    if not tf.executing_eagerly():
        tf.debugging.Assert(is_sound, [tf.cond(is_sound, lambda: tf.constant(""), message)])
    elif not is_sound:
        raise ValueError(message().numpy().decode())
