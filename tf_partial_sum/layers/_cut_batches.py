"""Keras and tf.distribute cut batches along axis 0, which in a packed batch runs through groups."""

import warnings

import tensorflow as tf

from tf_partial_sum._callers import is_predicting
from tf_partial_sum._groups import Groups

_BY_PREDICT = (
    "ids ascend from above 0, so predict has probably cut packed arrays in the middle of a group. "
    "Pass a tf.data.Dataset of whole batches, as tps.pack makes, or call predict_on_batch. If the "
    "first groups really are empty, give num_groups."
)
_BY_STRATEGY = (
    "A packed batch is pooled on several replicas. tf.distribute cuts the batches of a plain "
    "dataset in the middle of groups, and the results are then wrong. Either give the model a "
    "leading axis of packs, with tps.pack(...).padded_batch(replicas), or make the dataset with "
    "strategy.distribute_datasets_from_function. If you did that, ignore this warning."
)


def guard_packed(groups: Groups) -> Groups:
    """The groups of a packed batch, once they are checked for signs of a cut."""
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        # Padding can make each piece look like a whole batch, so the values cannot tell.
        warnings.warn(_BY_STRATEGY, stacklevel=1)
    ids = groups.index
    if ids is None or groups.grouping != "ids" or groups.num_groups is not None:
        return groups  # the other groupings differ in length from the rows, so Keras refuses them
    # Outside `predict`, ids that ascend from above 0 are taken at their word.
    if not is_predicting():
        return groups
    is_cut = tf.reduce_any(ids[:1] > 0) & tf.reduce_all(ids[:-1] <= ids[1:])
    with tf.control_dependencies([tf.debugging.Assert(~is_cut, [_BY_PREDICT])]):
        return groups._replace(index=tf.identity(ids))
