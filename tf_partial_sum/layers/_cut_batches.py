"""Keras and tf.distribute cut batches along axis 0, which in a packed batch runs through groups."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._internals import running_predict, running_training

_BY_PREDICT = (
    "predict is cutting packed arrays every {size} rows, in the middle of groups. Pass a "
    "tf.data.Dataset of whole batches, as tps.pack makes, or call predict_on_batch."
)
_OF_WINDOWS = (
    "{method} is cutting the rows into batches of {size}, and a window sees only its own batch. "
    "Pass batch_size=len(x), a tf.data.Dataset whose batches hold their history, or a padded batch "
    "of series. After a failed fit, compile the model again."
)
_BY_STRATEGY = (
    "A packed batch is pooled on several replicas. tf.distribute cuts the batches of a plain "
    "dataset in the middle of groups, and the results are then wrong. Either give the model a "
    "leading axis of packs, with tps.pack(...).padded_batch(replicas), or make the dataset with "
    "strategy.distribute_datasets_from_function. If you did that, ignore this warning."
)


def _size_of_cut_batches(running: tuple[Any, int] | None) -> int | None:
    """The batch size, if Keras is cutting arrays into several batches."""
    inputs, size = running or ((), 0)
    shapes = (getattr(each, "shape", ()) for each in keras.tree.flatten(inputs))
    return int(size) if any(shape and shape[0] > size for shape in shapes) else None


def _warn_of_replicas() -> None:
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        # Padding can make each piece look like a whole batch, so the values cannot tell.
        warnings.warn(_BY_STRATEGY, stacklevel=1)


def _is_fed(tensor: tf.Tensor) -> bool:
    return not tf.executing_eagerly() and tf.get_static_value(tensor) is None


def guard_packed(index: tf.Tensor) -> None:
    """Looks for signs that the packed batch with this grouping is a piece of a larger one.

    Targets of another length stop `fit` from cutting it.
    """
    _warn_of_replicas()
    size = _size_of_cut_batches(running_predict()) if _is_fed(index) else None
    if size and index.shape[0] == size:
        raise ValueError(_BY_PREDICT.format(size=size))


def guard_table(rows: tf.Tensor) -> None:
    """The same for windows down a table, which has a target for each row."""
    _warn_of_replicas()
    if not _is_fed(rows):
        return
    for method, running in (("predict", running_predict), ("fit or evaluate", running_training)):
        if size := _size_of_cut_batches(running()):
            message = _OF_WINDOWS.format(method=method, size=size)
            if rows.shape[0] == size:
                raise ValueError(message)
            if rows.shape[0] is None:  # after a call of another size, so these may be other rows
                warnings.warn(message, stacklevel=1)
