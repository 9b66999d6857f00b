"""Refuses a hopeless number of groups at once, where TensorFlow's allocator would first wait."""

import os

import tensorflow as tf


def check_room(groups: int, size: int) -> None:
    """`size` is the least number of bytes that a call with so many groups needs."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        message = (
            f"{groups} groups need at least {size >> 20} MiB, and this machine has "
            f"{memory >> 20} MiB; is there a stray huge id or num_groups?"
        )
        raise tf.errors.ResourceExhaustedError(None, None, message)
