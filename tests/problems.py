"""Seeded random problems, and their comparison with the oracle."""

import dataclasses

import ml_dtypes
import numpy as np
import oracle
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._operands import reductions
from tf_partial_sum._operands.reductions import REDUCTIONS


def _unweighted(kind):
    return [
        name
        for name, row in REDUCTIONS.items()
        if kind in row.kinds and row.weights != reductions.REQUIRED
    ]


FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
GROUPINGS = ["ranges", "spans", "sliding", "splits", "lengths", "ids", "sorted_ids", "whole"]
FOR_FLOATS = _unweighted(reductions.FLOAT)
FOR_INTEGERS = _unweighted(reductions.INTEGER)
FOR_BOOLS = _unweighted(reductions.BOOL)
WEIGHTED = [name for name, row in REDUCTIONS.items() if row.weights != reductions.NEVER]
BESIDE_WEIGHTS = [name for name, row in REDUCTIONS.items() if row.ignores_weights]
WIDTHS = [1, 1, 2, 3, 4, 8, 16, 17, 35, 64, 100]
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def draw_grouping(random, grouping, batch, rows):
    """The keywords of a grouping. "spans" are ranges in order, with gaps and padding, and
    "sliding" ones have starts and ends that ascend."""
    count = int(random.choice([0, 1, 2, 5, 21, 40], p=[0.02, 0.08, 0.2, 0.3, 0.3, 0.1]))
    cuts = np.sort(random.integers(0, rows + 1, (*batch, count + 1)))
    if random.random() < 0.5:
        cuts[..., 0], cuts[..., -1] = 0, rows
    if grouping in ("ranges", "spans", "sliding"):
        ranges = random.integers(0, rows + 1, (*batch, count, 2))
        ranges = np.sort(ranges.reshape(*batch, 2 * count) if grouping == "spans" else ranges)
        ranges = ranges.reshape(*batch, count, 2)
        ranges = np.sort(ranges, -2) if grouping == "sliding" else ranges
        ranges[random.random((*batch, count)) < 0.15] = random.choice([-1, 0, rows + 7])
        keywords = {"ranges": ranges}
    elif grouping in ("ids", "sorted_ids"):
        ids = random.integers(0, count + 1, (*batch, rows))
        ids = np.sort(ids) if grouping == "sorted_ids" else ids
        keywords = {"ids": np.where(ids == count, -1, ids)}
    else:
        keywords = {"splits": {"splits": cuts}, "lengths": {"lengths": np.diff(cuts)}, "whole": {}}
        keywords = keywords[grouping]
    dtype = random.choice([np.int32, np.int64])
    keywords = {name: index.astype(dtype) for name, index in keywords.items()}
    return keywords | ({"num_groups": count} if "ids" in keywords else {})


def draw_data(random, shape, dtype, names):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = random.integers(info.min, info.max, shape, dtype, endpoint=True)
        return values if random.random() < 0.5 else values % 3
    if "prod" in names:  # factors that leave the product in range and exact
        return random.choice([1, -1, 2, 0.5, 0], shape, p=[0.5, 0.39, 0.05, 0.05, 0.01]).astype(
            dtype
        )
    values = random.normal(size=shape)
    return (np.round(values * 2) if random.random() < 0.3 else values).astype(dtype)


def draw_scales(random, shape, dtype):
    """Powers of two, which keep ties. Half are 1, and the others as small as the dtype allows."""
    exponents = random.integers(1, 9 if dtype == np.float16 else 25, shape)
    return 0.5 ** (exponents * random.integers(0, 2, shape))


@dataclasses.dataclass
class Problem:
    x: np.ndarray
    names: list
    axis: int
    keywords: dict
    upstreams: list

    def __str__(self):
        shapes = {name: np.shape(value) for name, value in self.keywords.items()}
        return f"{self.names} of {self.x.dtype} {self.x.shape}, axis {self.axis}, {shapes}"


def with_ones(random, shape, axis):
    """Some sizes become 1, but not that of the rows."""
    return tuple(
        size if at == axis or random.random() < 0.7 else 1 for at, size in enumerate(shape)
    )


def draw(
    random,
    grouping,
    names,
    dtype,
    weighted=False,
    sizes=(0, 1, 9, 40, 150, 600),
    widths=WIDTHS,
    heads=False,
):
    """Rows that no group uses hold NaN, and their gather indices are out of range.

    Groups differ widely in the scale of their rows and of their upstream gradients. With
    `heads`, the weights and the mask take any shape that `pool` allows, and not only the op.
    """
    batch = [(), (), (2,), (2, 1)][random.integers(4)] if grouping != "whole" else ()
    outer = (3,) if random.random() < 0.2 else ()
    front = (*batch, *outer, int(random.choice(sizes)))
    width = int(random.choice(widths))
    inner = () if width == 1 and random.random() < 0.5 else (2, 2) if width == 4 else (width,)
    if heads and random.random() < 0.7:
        inner = (int(random.integers(2, 5)), *inner)
    axis = len(front) - 1
    keywords = draw_grouping(random, grouping, batch, front[-1])
    if random.random() < 0.3:
        keywords["mask"] = random.random(with_ones(random, front, axis) if heads else front) < 0.7
    groups = list(oracle.each_group(front, axis, **keywords))
    scales = np.zeros(front)
    for (where, _, rows), scale in zip(
        groups, draw_scales(random, len(groups), dtype), strict=True
    ):
        scales[where][rows] = scale
    unused, is_scaled = scales == 0, dtype in FLOATS and "prod" not in names
    if weighted:
        shape = front
        if heads:
            rank = min(len(inner), random.choice([0, 1, 1, 1, 2, 3]))
            shape = with_ones(random, (*front, *inner[:rank]), axis)
        shared = tuple(at for at in range(axis) if shape[at] == 1)
        is_idle = unused.all(shared, keepdims=True)[(..., *[None] * (len(shape) - len(front)))]
        weights = np.where(is_idle, np.nan, random.uniform(0.25, 2, shape))
        keywords["weights"] = weights.astype(np.float64 if dtype == np.float64 else np.float32)
    if random.random() < 0.25:
        table = int(random.choice([1, 7, 3000 // width]))
        x = draw_data(random, (table, *inner), dtype, names)
        if "prod" in names and dtype in FLOATS:  # rows repeat, and their powers would overflow
            x = np.sign(x)
        gather = np.where(unused, random.choice([-1, table]), random.integers(0, table, front))
        keywords["gather"] = gather.astype(random.choice([np.int32, np.int64]))
        of_table = np.ones(table)
        of_table[gather[~unused]] = scales[~unused]
        scales = of_table
    else:
        x = draw_data(random, (*front, *inner), dtype, names)
        if dtype in FLOATS:
            x[unused] = np.nan
    if is_scaled:
        x = (x * scales.reshape(scales.shape + (1,) * len(inner))).astype(dtype)
    shape = oracle.pool(x, "count", axis, **keywords).shape
    of_groups = draw_scales(random, shape[: len(shape) - len(inner)] + (1,) * len(inner), dtype)
    upstreams = [np.asarray(random.normal(size=shape) * of_groups).astype(dtype) for _ in names]
    return Problem(x, names, axis, keywords, upstreams)


def assert_close(actual, expected, dtype, label="", scale=0):
    """A float may differ by a few roundings of itself and of its `scale`; the rest is exact.

    `scale` is the size of the terms that may have cancelled in each entry, as the oracle gives it.
    """
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected), label
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, str(label))
        return
    tolerance, limits = TOLERANCES[np.dtype(dtype).name], ml_dtypes.finfo(dtype)
    with np.errstate(over="ignore"):
        expected = np.where(np.isinf(np.asarray(expected).astype(dtype)), np.inf, 1) * expected
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    # The roundings of a long group mostly cancel, so the sum of its terms would allow too much.
    scale = np.fmin(scale, sizes.max(initial=1))
    # Only float16 keeps its subnormal numbers, which are normal in float32.
    underflow = float(limits.smallest_subnormal if dtype == np.float16 else limits.tiny)
    allowed = tolerance * (sizes + scale) + underflow
    actual = actual.astype(np.float64)
    wrong = ~np.isclose(actual, expected, 0, allowed, equal_nan=True)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{label}: {wrong.sum()} of {wrong.size} are wrong. At {at}, {actual[at]} is not "
            f"within {allowed[at]:.3g} of {expected[at]}"
        )


def check(problem, run):
    """Compares results and gradients with the oracle's. `run` is the fixture of that name."""
    x, names, axis, keywords, upstreams = dataclasses.astuple(problem)
    arrays = {name: value for name, value in keywords.items() if name != "num_groups"}
    smooth = [at for at, name in enumerate(names) if name not in oracle.INDEX_VALUED]
    smooth = smooth if x.dtype in FLOATS else []

    def compute(x, arrays):
        sources = [x, *([arrays["weights"]] if "weights" in arrays else [])] if smooth else []
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tps.pool(x, names, axis=axis, num_groups=keywords.get("num_groups"), **arrays)
        if not smooth:
            return results, []
        chosen = [results[at] for at in smooth], [tf.constant(upstreams[at]) for at in smooth]
        return results, list(
            map(tf.convert_to_tensor, tape.gradient(chosen[0], sources, chosen[1]))
        )

    results, gradients = run(compute, x, arrays)
    for name, result in zip(names, results, strict=True):
        assert result.dtype == (np.int64 if name in oracle.INDEX_VALUED else x.dtype), problem
        scale = oracle.result_scales(x, name, axis, **keywords) if result.dtype in FLOATS else 0
        expected = oracle.pool(x, name, axis, **keywords)
        assert_close(result, expected, x.dtype, f"{name}: {problem}", scale)
    parts = [oracle.gradients(x, names[at], axis, upstreams[at], **keywords) for at in smooth]
    scales = [
        oracle.gradient_scales(x, names[at], axis, upstreams[at], **keywords) for at in smooth
    ]
    for which, gradient in enumerate(gradients):
        expected, scale = (sum(part[which] for part in each) for each in (parts, scales))
        assert_close(gradient, expected, x.dtype, f"gradient {which}: {problem}", scale)
        if which or "gather" not in keywords:
            unused = np.isnan(keywords["weights"] if which else x.astype(np.float64))
            assert not gradient[unused].any(), f"an unused row has a gradient: {problem}"
