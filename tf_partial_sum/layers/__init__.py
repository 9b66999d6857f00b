"""Keras layers that pool over groups. Importing them registers them for `load_model`."""

from tf_partial_sum.layers._group_pooling import GroupPooling

__all__ = ["GroupPooling"]
