"""Refuses a hopeless number of groups at once, where TensorFlow's allocator would first wait."""

import os

import tensorflow as tf

HUGE_ID_ADVICE = (
    "; is there a stray huge id or num_groups? tf.unique renumbers hashed or sparse ids from 0"
)


def check_room(groups: int, size: int) -> None:
    """`size` is the least number of bytes that a call with so many groups needs."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        message = (
            f"{groups} groups need at least {size >> 20} MiB, and this machine has "
            f"{memory >> 20} MiB{HUGE_ID_ADVICE}"
        )
        raise tf.errors.ResourceExhaustedError(None, None, message)
