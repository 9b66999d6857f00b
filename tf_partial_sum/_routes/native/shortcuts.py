"""The ops that only the CPU has. What they compute can also be composed from the others."""

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_a_saved_model

OPS = {
    "PartialSum>LogSoftmax",
    "PartialSum>Scan",
    "PartialSum>PoolLastRows",
    "PartialSum>UpdateRows",
}


def are_usable() -> bool:
    """An export may run on a GPU too."""
    return not (tf.config.get_visible_devices("GPU") or tracing_for_a_saved_model())
