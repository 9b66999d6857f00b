"""RollingPooling: `rolling` as a layer."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.durations import length_of
from tf_partial_sum._operands.events import read_rolling
from tf_partial_sum._operands.geometry import Shape
from tf_partial_sum._operands.inputs import as_constant, as_mask, as_numbers, as_positive
from tf_partial_sum._operands.keys import read_keys
from tf_partial_sum._operands.missing import read_missing
from tf_partial_sum._operands.reductions import REDUCTIONS, names_of
from tf_partial_sum._operands.times import Clock, check_closed
from tf_partial_sum._routes.rolling import check_rolling, pool_windows
from tf_partial_sum.layers._arguments import hidden_entries, is_symbolic
from tf_partial_sum.layers._base import GroupLayer, register
from tf_partial_sum.layers._cut_batches import guard_table
from tf_partial_sum.layers._group_pooling import read_reduce, side_by_side
from tf_partial_sum.layers._like import both, mask_up_to


def _number(name: str, value: Any) -> Any:
    if length_of(name, value) is not None:
        raise TypeError(
            f"a layer's times are numbers, so {name} must be a number in their unit, not {value!r}"
        )
    return None if value is None else as_constant(name, value)


def _is_on_the_host(value: Any) -> bool:
    return not (value is None or tf.is_tensor(value) or is_symbolic(value))


def _mask_of(operand: Any) -> tf.Tensor | None:
    """The Keras mask, in the operand's own shape."""
    return None if operand is None else mask_up_to(operand, operand.shape.rank)


@register
class RollingPooling(GroupLayer):
    """Reduces a trailing window for each row, as `tps.rolling` does.

    Args:
        window: A number in the unit of the times, or without times of rows. None is the whole past.
        reduce: A reduction of `tps.rolling`, or a list of them without "argmin" and "argmax". The
            results of a list are concatenated on the last axis, in the layer's compute dtype.
        closed, max_rows, halflife, skipna, min_count, ddof: As in `tps.rolling`.
        empty: The result for a window with no rows. That of "logsumexp" defaults to 0.

    Call arguments:
        inputs: The data. Its Keras mask is honoured and passed on, with `mask`.
        times, keys, at, at_keys, mask: As in `tps.rolling`. The layer never rounds a time, but
            `fit` and `predict` cast NumPy floats to float32, so give epoch times as int64. With
            `at`, the output has the Keras mask of that.

    Shapes:
        `[B, N, F]` with `[B, N]` times or none keeps its shape, and so does `[N, F]` with `[N]`
        times or keys. With `at`, its last size stands in the place of N.

    >>> amounts, times = np.array([[[1.0], [2.0], [4.0]]]), np.array([[0, 50, 70]])
    >>> tps.layers.RollingPooling(60, ["sum", "count"])(amounts, times=times).numpy().tolist()
    [[[1.0, 1.0], [3.0, 2.0], [6.0, 2.0]]]
    """

    def __init__(
        self,
        window: float | None,
        reduce: str | Sequence[str] = "mean",
        closed: str = "right",
        max_rows: int | None = None,
        halflife: float | None = None,
        empty: float | None = None,
        skipna: bool = False,
        min_count: int = 1,
        ddof: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.window, self.halflife = _number("window", window), _number("halflife", halflife)
        self.reduce, self.closed = read_reduce(reduce), closed
        self.max_rows = None if max_rows is None else as_positive("max_rows", max_rows)
        self.empty = None if empty is None else as_constant("empty", empty)
        self.skipna, self.min_count, self.ddof = read_missing(skipna, min_count, ddof)
        check_closed(closed)
        check_rolling(names_of(reduce), halflife is not None)
        Clock().window(self.window, closed, may_be_endless=True)
        if halflife is not None:
            Clock().halflife(halflife)

    def __call__(self, inputs: Any, *others: Any, **keywords: Any) -> Any:
        """Keras would lose what is missing. A missing key travels as the Keras mask of the keys."""
        for name in ("times", "at"):
            if _is_on_the_host(keywords.get(name)):
                keywords[name] = as_numbers(name, keywords[name])
        keys, at_keys = keywords.get("keys"), keywords.get("at_keys")
        is_read = _is_on_the_host(keys) or _is_on_the_host(at_keys)
        if is_read and keys is not None and not is_symbolic([keys, at_keys]):
            for name, found in zip(("keys", "at_keys"), read_keys(keys, at_keys), strict=False):
                present = both(found.present, keras_mask(keywords[name]))
                keywords[name] = with_keras_mask(tf.identity(found.values), present)
        return super().__call__(inputs, *others, **keywords)

    def _takes_like(self) -> bool:
        return False

    def build(  # type: ignore[override]
        self,
        inputs_shape: Shape,
        times_shape: Shape = None,
        keys_shape: Shape = None,
        at_shape: Shape = None,
        at_keys_shape: Shape = None,
    ) -> None:
        """It names the shapes for Keras to keep."""

    def call(
        self,
        inputs: Any,
        *,
        times: Any = None,
        keys: Any = None,
        at: Any = None,
        at_keys: Any = None,
        mask: Any = None,
    ) -> Any:
        if isinstance(inputs, tf.RaggedTensor):
            raise TypeError("RollingPooling takes a dense input; pad it, and pass a mask")
        x, is_list = self._autocast(inputs), not isinstance(self.reduce, str)
        carried = keras_mask(inputs)
        mask, is_mask_sound = (None, None) if mask is None or mask is carried else as_mask(mask)
        for name, each in (("times", times), ("at", at)):
            if each is not None and each.dtype in (tf.float16, tf.bfloat16):
                raise TypeError(
                    f"{name} is {each.dtype.name}, so it has been rounded. Give it as int64, or "
                    "make the model or layer around this one with autocast=False."
                )
        ranks = [each.shape.rank for each in (x, times, keys, mask) if each is not None]
        if None in ranks:
            raise ValueError("a layer needs to know the ranks of its input, times and keys")
        axis = (ranks[1:] or [min((x if carried is None else carried).shape.rank, 2)])[0] - 1
        if 0 < axis < ranks[0] and x.shape[axis] == 1 and x.shape[0] != 1 and at is None:
            warnings.warn(
                f"an input of shape {x.shape.as_list()} is read as series of one row each. For "
                "windows down a table, give times or keys as vectors, as keras.Input(()) does.",
                stacklevel=1,
            )
        if is_list and axis + 1 == ranks[0]:
            raise ValueError(
                f"a list of reductions needs a feature axis after the rows, but the input has "
                f"shape {x.shape.as_list()}; add one with keras.ops.expand_dims(inputs, -1)"
            )
        if mask is not None and mask.shape.rank != axis + 1:
            raise ValueError(f"mask must have one entry per row, shape {x.shape[: axis + 1]}")
        if axis == 0:
            guard_table(x)
        mask = both(mask, mask_up_to(with_keras_mask(x, carried), axis + 1))
        mask, at_mask = both(mask, _mask_of(times)), _mask_of(at)
        given = {"times": times, "keys": keys, "mask": mask, "at": at, "at_keys": at_keys}
        given |= {"has_key": _mask_of(keys), "at_mask": at_mask, "has_at_key": _mask_of(at_keys)}
        options = self.window, self.closed, self.max_rows, self.halflife
        call = read_rolling(x, given, *options, axis, hidden_entries.get())
        # An infinite default is 0 here, so that padding stays finite.
        empties = {
            name: 0 if self.empty is None and math.isinf(REDUCTIONS[name].empty) else self.empty
            for name in names_of(self.reduce)
        }
        missing = read_missing(self.skipna, self.min_count, self.ddof)
        reduce = read_reduce(self.reduce)
        results = pool_windows(call._replace(is_mask_sound=is_mask_sound), reduce, empties, missing)
        is_float = is_list or results[0].dtype.is_floating
        outputs = side_by_side(results, self.compute_dtype) if is_float else results[0]
        return with_keras_mask(outputs, mask if at is None else at_mask)

    def get_config(self) -> dict[str, Any]:
        names = "window", "closed", "max_rows", "halflife", "empty", "skipna", "min_count", "ddof"
        options = {name: getattr(self, name) for name in names}
        return {**super().get_config(), "reduce": read_reduce(self.reduce), **options}
