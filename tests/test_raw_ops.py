"""Fuzzes the raw ops: whatever they are sent, they return or raise, and the process lives.

FUZZ_ROUNDS sets a longer run.
"""

import os

import numpy as np
import problems
import pytest
import tensorflow as tf

from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.native import library

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1500))
NAMES = list(REDUCTIONS)
DTYPES = [*problems.FLOATS, np.int8, np.int64, np.uint64, np.bool, np.complex64]
EXTREMES = [-1, -2, 0, 1, 7, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError, ValueError, TypeError)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def sound_arguments(random, op):
    if op == "window_ranges":
        dtypes = [np.int64, np.uint64, np.float64]
        return {
            "times": np.sort(random.integers(0, 20, 12)).astype(pick(random, dtypes)),
            "window": np.array(3, pick(random, dtypes)),
            "lengths": pick(random, [[], [np.array([5, 0, 6])]]),
            "closed": pick(random, ["right", "left", "both", "neither"]),
        }
    if op == "rolling_ranges":
        dtype = pick(random, [np.int64, np.uint64, np.float64])
        arguments = {"window": np.array(3), "closed": "both", "max_rows": 2}
        for names, count in [(("times", "keys", "mask"), 30), (("at", "at_keys", "at_mask"), 5)]:
            for name, own in zip(names, (dtype, np.int64, bool), strict=True):
                arguments[name] = [random.integers(0, 9, (2, count)).astype(own)]
        return arguments
    if op == "pool_last_rows":
        arguments = {"x": random.normal(size=(2, 40, 1)), "reduction": pick(random, ["max", "std"])}
        return arguments | {"size": 5, "lag": 1, "min_count": 2, "ddof": 1, "empty": 0, "axis": -2}
    if op == "update_rows":
        count, dtype = random.integers(1, 5), pick(random, [np.float32, np.float64])
        return {
            "variables": [np.ones((6, 3), dtype)] * count,
            "values": random.normal(size=(9, 3)).astype(dtype),
            "rows": random.integers(0, 6, 9, pick(random, [np.int32, np.int64])),
            "settings": np.full(5, 0.5, dtype),
            "has_padding": random.random() < 0.5,
        }
    if op == "sort_edges":
        ids, gather = random.integers(-1, 5, (2, 9), pick(random, [np.int32, np.int64]))
        masks = pick(random, [[], [random.random(9) < 0.7]])
        return {"ids": ids, "gather": gather, "mask": masks, "by_rows": random.random() < 0.5}
    grouping, weighted = pick(random, problems.GROUPINGS), random.random() < 0.3
    names = random.choice(
        problems.WEIGHTED if weighted else problems.FOR_FLOATS, random.integers(1, 3)
    ).tolist()
    dtype = pick(random, problems.FLOATS)
    problem = problems.draw(random, grouping, names, dtype, weighted, (0, 1, 9), (1, 3, 4))
    given = problem.keywords
    grouping = next(
        (name for name in ("ranges", "splits", "lengths", "ids") if name in given), "whole"
    )

    def listed(name):
        return [np.asarray(given[name])] if name in given else []

    arguments = {"groups": listed(grouping), "mask": listed("mask"), "axis": [problem.axis]}
    arguments["grouping"] = grouping
    if op == "scan":
        x, reverse, exclusive = problem.x.astype(np.float32), *(random.random(2) < 0.5).tolist()
        name = "sum" if weighted else pick(random, ["sum", "prod", "min", "max"])
        order = {"reverse": reverse, "exclusive": exclusive or weighted}
        return arguments | order | {"x": x, "weights": [x] * weighted, "reductions": [name]}
    if op != "spread":
        arguments |= {"x": problem.x, "num_groups": listed("num_groups")}
    if op == "select":
        real = tf.float64 if dtype == np.float64 else tf.float32
        statistics, types = pick(
            random,
            [
                (["quantile", "lower", "nunique"], [real, tf.int64, tf.int64]),
                (["fraction", "upper", "quantile"], [real, tf.int64, real]),
                (["top", "top_place", "top_source"], [dtype, tf.int64, tf.int64]),
            ],
        )
        arguments |= {"gather": listed("gather"), "statistics": statistics, "Tresults": types}
        quantiles = {"numerators": [1, 0, 9], "denominators": [2, 1, 9]}
        return arguments | quantiles | {"empty": np.arange(3), "k": 2, "skipna": False}
    if op == "log_softmax":
        return arguments | {"x": problem.x.astype(pick(random, [np.float32, np.float64]))}
    if op != "softmax":
        arguments |= {"weights": listed("weights"), "gather": listed("gather"), "reductions": names}
    if grouping == "ids" and op != "softmax" and "gather" in given:
        edges = given["ids"], given["gather"], arguments["mask"]
        for by_rows in (False, True):
            arguments["gather"].append(library.ops.partial_sum_sort_edges(*edges, by_rows).numpy())
    if op == "pool":
        types = [tf.int64 if name.startswith(("arg", "count")) else dtype for name in names]
        arguments |= {"empty": [1] * len(names), "Tresults": types}
        if random.random() < 0.3:
            arguments |= {"skipna": not weighted, "min_count": 2, "ddof": int(not weighted)}
    if op == "spread":
        arguments |= {"upstreams": problem.upstreams, "x_shape": np.array(problem.x.shape)}
        arguments |= {"x": [problem.x], "sparse": "gather" in given and random.random() < 0.5}
    return arguments


def mutate(random, value):
    if isinstance(value, list):
        if value and random.random() < 0.7:
            at = random.integers(len(value))
            return [*value[:at], mutate(random, value[at]), *value[at + 1 :]]
        return pick(random, [[], value * 2, [np.arange(3)]])
    if isinstance(value, str):
        return pick(random, [*NAMES, "ranges", "splits", "lengths", "ids", "whole", ""])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return pick(random, EXTREMES)
    if not isinstance(value, np.ndarray):
        return pick(random, DTYPES)
    kind = random.integers(5)
    if kind == 0:
        return np.resize(value, random.integers(0, 4, random.integers(0, 5)))
    if kind == 1:
        return value.astype(pick(random, DTYPES))
    if kind == 2:
        return pick(random, [value[None], value[..., None], value.T, value.ravel()[1:]])
    spoiled = value.copy()
    # A size of billions is sound, and would only take long.
    extremes = [
        number
        for number in EXTREMES
        if abs(number) // 2**30 not in (1, 2) or value.dtype == np.int32
    ]
    if spoiled.size:
        spoiled.flat[random.integers(spoiled.size)] = np.array(pick(random, extremes)).astype(
            value.dtype
        )
    return spoiled


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "op", ["pool", "spread", "softmax", "select", "window_ranges", "rolling_ranges"]
)
def test_no_input_ends_the_process(op, random):
    call, refused = getattr(library.ops, f"partial_sum_{op}"), 0
    for turn in range(ROUNDS):
        arguments = sound_arguments(random, op)
        for name in random.choice(list(arguments), random.integers(0, 3)):
            arguments[name] = mutate(random, arguments[name])
        if op == "update_rows":
            variables = list(map(tf.Variable, arguments["variables"]))
            arguments["variables"] = [each.handle for each in variables]
        if abs(arguments.get("k", 0)) // 2**30 in (1, 2):  # sound, and would only take long
            continue
        try:
            if turn % 10:
                call(**arguments)
            else:  # through the shape function too
                tf.function(lambda given=arguments: call(**given), autograph=False)()
        except REFUSALS:
            refused += 1
    assert 0.1 < refused / ROUNDS < 0.9, "the fuzzer must reach both the checks and the kernels"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(
    "op", ["log_softmax", "scan", "pool_last_rows", "sort_edges", "update_rows"]
)
def test_nor_for_the_ops_that_only_the_cpu_has(op, random):
    test_no_input_ends_the_process(op, random)
