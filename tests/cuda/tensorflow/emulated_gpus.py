"""A pytest plugin for TensorFlow with the emulated cards, and an op library with no CPU kernels."""

import contextlib
import ctypes
import os
import zlib

import keras
import pytest
import tensorflow as tf

from tf_partial_sum._routes import choice
from tf_partial_sum._routes.native import library

CARDS = range(2)
FIELDS = {
    "launches": "kernels and fills",
    "waits": "times that a thread blocked on a stream",
    "events": "that ops recorded",
    "downloaded_bytes": "of the tensors that TensorFlow moved to the host",
    "uploaded_bytes": "of all copies from the host",
    "blocks": "of memory that are in use",
}


class Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in FIELDS]


_cards = ctypes.CDLL(os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"])
_cards.emulated_counts.restype = Counts

# There is no CPU backend to ask, and conftest.py asks as it loads.
library.cpu_targets = list
library.tuning = lambda name: ctypes.c_int64()


def counter(card):
    """Gives a function for the counts from now on."""
    start = _cards.emulated_counts(card)

    def counted():
        now = _cards.emulated_counts(card)
        return Counts(*(getattr(now, name) - getattr(start, name) for name in FIELDS))

    return counted


@contextlib.contextmanager
def streams_held():
    """Meanwhile the cards do no work, unless a thread blocks for it."""
    _cards.emulated_hold(True)
    try:
        yield
    finally:
        _cards.emulated_hold(False)


@contextlib.contextmanager
def allocation_refused(number):
    """Of the requests for device memory from now on, this one fails."""
    _cards.emulated_refuse_allocation(number)
    try:
        yield
    finally:
        _cards.emulated_refuse_allocation(-1)


def pytest_configure():
    assert len(tf.config.list_physical_devices("GPU")) == len(CARDS)
    assert library.kernel_devices() == {"GPU"}, "an op could fall back to the CPU"
    # XLA cannot compile for these cards, and Keras would choose it for any GPU.
    keras.Model._resolve_auto_jit_compile = lambda model: False
    choice._xla_has_kernels = lambda: pytest.fail("a test of XLA needs 'xla' in its name")


def needs_the_cpu(item):
    has_way = "way" in item.fixturenames
    return "on_the_cpu" in item.fixturenames or (
        has_way and item.callspec.params["way"] == "shortcut"
    )


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not needs_the_cpu(item)]


def on_the_host(create, **options):
    """The stock ops that update a variable have no kernels for these cards."""
    with tf.device("CPU:0"):
        return create(**options)


@pytest.fixture(autouse=True)
def card(request):
    """The test's name chooses one of the cards, and no op of ours may run on the other."""
    chosen = zlib.crc32(request.node.name.encode()) % len(CARDS)
    if "gpu" in request.fixturenames:
        chosen = tf.DeviceSpec.from_string(request.getfixturevalue("gpu")).device_index
    here, elsewhere = counter(chosen), counter(1 - chosen)
    with tf.device(f"GPU:{chosen}"), tf.variable_creator_scope(on_the_host):
        yield chosen
    request.node.user_properties.append(("launches", (chosen, here().launches)))
    assert elsewhere().launches == 0 or "every_gpu" in request.node.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("", [])
    counts = [
        value for report in reports for key, value in report.user_properties if key == "launches"
    ]
    for card in CARDS:
        launches = [count for chosen, count in counts if chosen == card and count]
        terminalreporter.line(f"GPU:{card} ran {sum(launches)} launches for {len(launches)} tests")
