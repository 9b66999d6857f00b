"""Keras layers that pool over groups. Importing them registers them for `load_model`."""

from tf_partial_sum.layers._attention_pooling import AttentionPooling
from tf_partial_sum.layers._embedding_bag import EmbeddingBag
from tf_partial_sum.layers._group_broadcast import GroupBroadcast
from tf_partial_sum.layers._group_pooling import GroupPooling
from tf_partial_sum.layers._group_softmax import GroupSoftmax
from tf_partial_sum.layers._rolling_pooling import RollingPooling

__all__ = [
    "AttentionPooling",
    "EmbeddingBag",
    "GroupBroadcast",
    "GroupPooling",
    "GroupSoftmax",
    "RollingPooling",
]
