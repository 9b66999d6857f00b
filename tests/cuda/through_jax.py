"""Checks an XLA handler against the oracle in JAX, on a host that need not have TensorFlow.

python tests/cuda/through_jax.py cpu|gpu LIBRARY

LIBRARY holds cc/xla/ and a backend, built against `jax.ffi.include_dir()`.
"""

import ctypes
import itertools
import os
import sys
from pathlib import Path

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
import oracle

ROWS, GROUPS, WIDTH = 300, 20, 5
SCRATCH_BYTES = 1 << 22


def call(op, operands, results, target="partial_sum", **attributes):
    """`operands` are pairs of a name and an array, and `results` arrays of the right form."""
    names, arrays = zip(*operands, strict=True)
    forms = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    function = jax.ffi.ffi_call(target, forms)
    compiled = jax.jit(
        lambda *arrays: function(*arrays, op=op, operands=" ".join(names), **attributes)
    )
    return [np.asarray(result) for result in compiled(*arrays)]


def call_in_graph(op, operands, results, **attributes):
    scratch = np.empty(SCRATCH_BYTES, np.uint8)
    return call(op, operands, [*results, scratch], "partial_sum_graph", **attributes)[:-1]


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


def draw_groupings(random):
    splits = np.sort(random.integers(0, ROWS + 1, GROUPS + 1))
    return {
        "ranges": np.sort(random.integers(0, ROWS + 1, (GROUPS, 2))),
        "splits": splits,
        "lengths": np.diff(splits).astype(np.int32),
        "ids": random.integers(-1, GROUPS, ROWS),
    }


def check_pool_and_spread(random, call):
    for (grouping, index), extra in itertools.product(
        draw_groupings(random).items(), ["mask", "weights", "gather"]
    ):
        x = random.normal(size=(ROWS, WIDTH)).astype(np.float32)
        values = {
            "mask": random.random(ROWS) < 0.7,
            "weights": random.uniform(0.5, 2, ROWS).astype(np.float32),
            "gather": random.integers(0, ROWS, ROWS),
        }[extra]
        names = ["mean", "attention"] if extra == "weights" else ["sum", "max", "std"]
        keywords = {grouping: index, extra: values}
        keywords |= {"num_groups": GROUPS} if grouping == "ids" else {}
        operands = [("x", x), ("groups", index), (extra, values)]
        attributes = {"grouping": grouping, "reductions": " ".join(names)}

        expected = [oracle.pool(x, name, 0, **keywords).astype(x.dtype) for name in names]
        empty = np.zeros(len(names), np.int64)
        assert_close(call("pool", operands, expected, empty=empty, **attributes), expected)

        upstreams = random.normal(size=(len(names), GROUPS, WIDTH)).astype(x.dtype)
        parts = [
            oracle.gradients(x, name, 0, upstream, **keywords)
            for name, upstream in zip(names, upstreams, strict=True)
        ]
        sources = [x, values] if extra == "weights" else [x]
        operands += [("upstream", upstream) for upstream in upstreams]
        expected = [sum(part[at] for part in parts) for at in range(len(sources))]
        assert_close(call("spread", operands, sources, **attributes), expected)


def check_softmax(random, call):
    x, ids = random.normal(size=ROWS), random.integers(-1, GROUPS, ROWS)
    operands = [("x", x), ("groups", ids), ("num_groups", np.zeros((GROUPS, 0)))]
    expected, _ = oracle.gradients(x, "logsumexp", 0, np.ones(GROUPS), ids=ids, num_groups=GROUPS)
    assert_close(call("softmax", operands, [x], grouping="ids"), [expected])


def check_select(random, call):
    x = random.integers(0, 40, (ROWS, WIDTH)).astype(np.float32)
    ranges = random.integers(0, ROWS // 2, (GROUPS, 2)) + np.array([0, ROWS // 2])
    medians = np.stack([np.median(x[start:end], 0) for start, end in ranges])
    distinct = np.int64([[len(set(each)) for each in x[start:end].T] for start, end in ranges])
    operands = [("x", x), ("groups", ranges), ("empty", np.int64([0, 0]))]
    attributes = {"grouping": "ranges", "statistics": "quantile nunique", "skipna": False}
    attributes |= {
        "numerators": np.int64([1, 0]),
        "denominators": np.int64([2, 1]),
        "k": np.int64(0),
    }
    assert_close(call("select", operands, [medians, distinct], **attributes), [medians, distinct])


def check_rolling_ranges(random, call):
    times = random.integers(0, 200, ROWS)
    order = np.argsort(times, stable=True)
    ranges = np.searchsorted(times[order], np.stack([times[order] - 7, times[order]], 1), "right")
    expected = [order[None], ranges[None], np.argsort(order)[None]]
    operands = [("times", times[None]), ("window", np.int64(7))]
    attributes = {"closed": "right", "max_rows": np.int64(-1)}
    assert_close(call("rolling_ranges", operands, expected, **attributes), expected)


def check_window_ranges(random):
    times = np.sort(random.integers(0, 200, ROWS))
    expected = np.searchsorted(times, np.stack([times - 7, times], 1), "right")
    operands = [("times", times), ("window", np.int64(7))]
    assert_close(call("window_ranges", operands, [expected], closed="right"), [expected])


def sum_ranges(ranges, results, *more):
    operands = [("x", np.float32([1, 2, 4, np.nan])), ("groups", np.int32(ranges)), *more]
    attributes = {"grouping": "ranges", "reductions": "sum", "empty": np.int64([0])}
    return call("pool", operands, [np.zeros(results, np.float32)], **attributes)[0]


def check_dynamic_sizes():
    sums = sum_ranges([[0, 2], [1, 3], [9, 0]], 3, ("sizes", np.int64([3, 2, 2, 2])))
    assert sums[:2].tolist() == [3, 6]


def assert_refused(message, *arguments):
    with np.testing.assert_raises_regex((jax.errors.JaxRuntimeError, ValueError), message):
        sum_ranges(*arguments)


def check_faults(can_raise):
    assert_refused("result must have shape", [[0, 1], [1, 2]], 1)
    assert_refused("the size 5 is not from 0 to 4", [[0, 1]], 1, ("sizes", np.int64([5, 1, 2, 1])))
    if can_raise:
        assert_refused("ends past the 4 rows of x", [[0, 2], [1, 9]], 2)
    else:
        np.testing.assert_array_equal(sum_ranges([[0, 2], [1, 9]], 2), [3, np.nan])


def check_that_the_entry_refuses():
    for message, reduction, x, *more in [
        ("no 'max' of complex64 data", "max", np.complex64([1j])),
        ("no 'sum' of bool data", "sum", np.array([True])),
        ("mask must be bool, not uint8", "sum", np.float32([1]), ("mask", np.uint8([2]))),
    ]:
        attributes = {"grouping": "whole", "reductions": reduction, "empty": np.int64([0])}
        with np.testing.assert_raises_regex((jax.errors.JaxRuntimeError, ValueError), message):
            call("pool", [("x", x), *more], [x[0]], **attributes)


def main(device, library):
    platform = {"cpu": "cpu", "gpu": "CUDA"}[device]
    if device == "gpu":
        # XLA would otherwise capture no graph for a program of one call.
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_graph_min_graph_size=1"
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_device", jax.devices(device)[0])
    handlers = ctypes.CDLL(library)

    def register(target, symbol):
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(handlers, symbol)), platform)

    register("partial_sum", f"tps_xla_{device}")
    if device == "gpu":
        register("partial_sum_graph", "tps_xla_gpu_graph")
    random = np.random.default_rng(0)
    for way in [call, call_in_graph] if device == "gpu" else [call]:
        check_pool_and_spread(random, way)
        check_softmax(random, way)
        check_select(random, way)
        check_rolling_ranges(random, way)
    check_window_ranges(random)
    check_dynamic_sizes()
    check_that_the_entry_refuses()
    check_faults(can_raise=device == "cpu")
    print(f"the XLA handler agrees with the oracle on the {device.upper()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
