"""Every CPU target and algorithm against the oracle, forward and backward."""

import re
import subprocess

import numpy as np
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._install.build import CORE
from tf_partial_sum._install.loader import NATIVE
from tf_partial_sum._routes.native import library

SHARED_OUT = {
    "elements_per_worker": 1,
    "bundle_elements": 64,
    "piece_elements": 1,
    "streamed_bytes": 0,
    "streamed_output_bytes": 0,
    "narrowest_single_head": 1,
    "rows_of_single_head": 0,
}
NEVER = 2**20
INDIRECT = SHARED_OUT | {"direct_rows_per_range": -1, "widest_scatter": 0, "ranges_per_chunk": 3}
# For each, the thresholds, and strategies that they must lead to for ranges and for ids.
ALGORITHMS = {
    "default": ({}, set(), {"sort"}),
    "direct_and_scatter": (
        SHARED_OUT
        | {"direct_rows_per_range": NEVER, "widest_scatter": NEVER, "tiny_rows_per_pair": NEVER}
        | {"flat_rows_per_group": NEVER, "narrowest_buffered_bytes": 0},
        {"direct"},
        {"direct"},
    ),
    "pyramid_in_stages": (
        INDIRECT
        | {"coarse_entries_per_range": NEVER, "tile_bytes": 1, "tiny_rows_per_pair": 0}
        | {"greatest_32_bit_index": 0, "flat_rows_per_group": 0, "picked_weight_bytes": 0},
        {"pyramid"},
        {"sort"},
    ),
    "coarse_tiles": (
        INDIRECT | {"coarse_entries_per_range": 0, "tile_bytes": 2000, "tile_reaches": 0},
        {"coarse", "tiles"},
        {"sort"},
    ),
}

pytestmark = pytest.mark.usefixtures("cpu_target")


@pytest.fixture(params=ALGORITHMS)
def algorithm(request, grouping, tune):
    thresholds, for_ranges, for_ids = ALGORITHMS[request.param]
    tune(**thresholds)
    library.strategies_taken()
    yield
    expected = {"ranges": for_ranges, "ids": for_ids}.get(grouping, set())
    # The long groups are only two draws.
    assert library.strategies_taken() >= expected or "long_groups" in request.node.name


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("grouping", problems.GROUPINGS)
class TestAgainstOracle:
    def test_floats(self, grouping, random, run_eagerly):
        for dtype in problems.FLOATS:
            for name in problems.FOR_FLOATS:
                problems.check(problems.draw(random, grouping, [name], dtype), run_eagerly)

    def test_weights(self, grouping, random, run_eagerly):
        for dtype in problems.FLOATS:
            for names in [*([name] for name in problems.WEIGHTED), problems.WEIGHTED]:
                problems.check(problems.draw(random, grouping, names, dtype, True), run_eagerly)

    def test_heads(self, grouping, random, run_eagerly):
        for name in ("sum", "mean", "attention"):
            dtype = problems.FLOATS[random.integers(len(problems.FLOATS))]
            problem = problems.draw(
                random, grouping, [name], dtype, True, [9, 40, 300], [1, 3, 8, 17], heads=True
            )
            problems.check(problem, run_eagerly)

    def test_several_at_once(self, grouping, random, run_eagerly):
        for dtype in problems.FLOATS * 2:
            names = random.choice(problems.FOR_FLOATS, 4).tolist()
            problems.check(problems.draw(random, grouping, names, dtype), run_eagerly)

    def test_integers(self, grouping, random, run_eagerly):
        for dtype in problems.INTEGERS:
            for names in (problems.FOR_INTEGERS, ["sum"], ["mean"]):
                problem = problems.draw(random, grouping, names, dtype, sizes=(0, 9, 40, 150))
                problems.check(problem, run_eagerly)

    def test_long_groups(self, grouping, random, run_eagerly):
        names = ["mean", "max", "argmin", "std", "logsumexp"]
        for width in (1, 3):
            problem = problems.draw(
                random, grouping, names, np.float32, sizes=[5000], widths=[width]
            )
            problems.check(problem, run_eagerly)


@pytest.mark.parametrize("width", [3, 5, 6, 7])
def test_narrow_rows_that_do_not_divide_a_vector(width, random, tune, run_eagerly):
    tune(flat_rows_per_group=0, tiny_rows_per_pair=0)
    for dtype in (np.float32, np.float64, np.float16, np.uint8, np.int64):
        names = problems.FOR_FLOATS if dtype in problems.FLOATS else problems.FOR_INTEGERS
        for some in ([name for name in names if name != "prod"], ["prod"]):
            problem = problems.draw(random, "splits", some, dtype, sizes=[40, 600], widths=[width])
            problems.check(problem, run_eagerly)


def _problem(random, names, dtype, rows, width, groups, **keywords):
    x = problems.draw_data(random, (rows, width), dtype, names)
    upstreams = [random.normal(size=(groups, width)).astype(dtype) for _ in names]
    return problems.Problem(x, names, 0, keywords, upstreams)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("rare", [1, 0, 70])
def test_a_bundle_full_of_tiny_groups_with_a_few_others(width, rare, random, run_eagerly):
    for names, extra in ((["sum"], 0.1), (["max"], 1), (["mean", "var"], 0.3)):
        lengths = 1 + random.poisson(extra, 700)
        lengths[random.integers(0, 700, 3)] = rare
        problem = _problem(random, names, np.float32, lengths.sum(), width, 700, lengths=lengths)
        problems.check(problem, run_eagerly)


@pytest.mark.parametrize("grouping", ["lengths", "ids"])
def test_bytes_that_are_folded_as_words(grouping, random, run_eagerly):
    for width in (4, 8, 12, 32, 100, 300):
        for names in (["sum"], ["min", "max", "sum"]):
            problem = problems.draw(random, grouping, names, np.uint8, False, [9, 1500], [width])
            problems.check(problem, run_eagerly)
    x = np.arange(8, dtype=np.uint8).reshape(2, 4)
    filled = tps.pool(x, "max", lengths=[0, 2], empty=200)
    np.testing.assert_array_equal(filled, [[200] * 4, x[1]])


@pytest.mark.parametrize("name", ["sum", "mean"])
def test_wide_rows_are_added_in_float32_only_if_every_group_is_short(name, random, run_eagerly):
    ids = random.integers(-1, 99, 3000)
    problem = _problem(random, [name], np.float32, len(ids), 70, 100, ids=ids, num_groups=100)
    library.strategies_taken()
    with tf.device("CPU"):
        tps.pool(problem.x, name, **problem.keywords)
    assert library.strategies_taken() == {"scatter"}
    problems.check(problem, run_eagerly)

    # Added in order and in float32, each half of this group would lose all but its first row.
    ids = np.where(random.random(3000) < 0.8, 0, ids)
    x = np.full((3000, 70), 2.0**-24, np.float32)
    ids[[0, 1500]], x[[0, 1500]] = 0, 1
    exact = getattr(x[ids == 0].astype(np.float64), name)(0)
    np.testing.assert_allclose(tps.pool(x, name, ids=ids, num_groups=100)[0], exact, 1e-5)


@pytest.mark.parametrize("names", [["sum"], ["max"], ["mean", "std"]])
def test_a_streamed_gradient_whose_rows_are_not_whole_lines(names, random, tune, run_eagerly):
    tune(streamed_output_bytes=0)
    lengths = np.array([3, 0, 45, 1, 1, 700, 20, 41, 2])
    joined_or_buffered = (np.float32, 101), (np.float16, 129), (np.float64, 33), (np.float32, 23)
    whole_vectors = (np.float32, 24), (np.float16, 48), (np.float64, 12)
    half_vectors = (np.float32, 100), (np.float32, 28), (np.float16, 40), (np.float64, 14)
    for dtype, width in joined_or_buffered + whole_vectors + half_vectors:
        problem = _problem(random, names, dtype, lengths.sum() + 2, width, 9, lengths=lengths)
        problems.check(problem, run_eagerly)


@pytest.mark.parametrize("name", ["sum", "max"])
def test_a_streamed_gradient_of_short_groups_of_narrow_rows(name, random, tune, run_eagerly):
    tune(streamed_output_bytes=0)
    lengths = random.permutation([*random.integers(0, 4, 299), 70])
    for dtype, widths in {
        np.float32: (6, 7, 8, 13, 16),
        np.float64: (3, 7),
        np.float16: (7,),
    }.items():
        for width in widths:
            problem = _problem(random, [name], dtype, lengths.sum(), width, 300, lengths=lengths)
            problems.check(problem, run_eagerly)


def test_a_streamed_gradient_by_unsorted_ids(random, tune, run_eagerly):
    tune(streamed_output_bytes=0)
    keywords = {"ids": random.integers(-1, 9, 701), "num_groups": 9}
    for dtype, width in (np.float32, 23), (np.float32, 24), (np.float16, 62), (np.float16, 63):
        problems.check(_problem(random, ["mean"], dtype, 701, width, 9, **keywords), run_eagerly)


def test_a_weighted_gradient_is_streamed_through_a_buffer(random, tune, run_eagerly):
    tune(streamed_output_bytes=0, narrowest_single_head=NEVER)
    lengths = np.array([3, 0, 45, 1, 1, 700, 20, 41, 2])
    for dtype, width in (np.float32, 101), (np.float16, 129), (np.float64, 33):
        weights = random.random(lengths.sum()).astype(dtype)
        keywords = {"lengths": lengths, "weights": weights}
        problems.check(
            _problem(random, ["mean"], dtype, len(weights), width, 9, **keywords), run_eagerly
        )


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", ["sum", "mean", "max"])
def test_results_that_the_fold_writes_itself(name, streams, random, tune, run_eagerly):
    """Among short groups are empty ones, some of several chunks, and one that is cut in pieces."""
    tune(bundle_results=64, **({"streamed_output_bytes": 0} if streams else {}))
    lengths = np.concatenate([random.integers(0, 4, 40), [64, 65, 1100, 2, 130, 1]])
    widths = {np.float32: (20, 37, 64, 100, 260), np.float64: (10, 67), np.float16: (24, 50, 264)}
    for dtype in widths:
        for width in widths[dtype]:
            problem = _problem(random, [name], dtype, lengths.sum(), width, 46, lengths=lengths)
            problems.check(problem, run_eagerly)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_scatter_at_every_part_of_a_vector(name, random, tune, run_eagerly):
    tune(**SHARED_OUT, widest_scatter=NEVER)
    library.strategies_taken()
    for dtype in (np.float32, np.float64, np.int32, np.int64):
        for width in (*range(1, 10), 15, 39):
            problem = problems.draw(random, "ids", [name], dtype, sizes=[300], widths=[width])
            problems.check(problem, run_eagerly)
    assert "scatter" in library.strategies_taken()


@pytest.mark.parametrize(("name", "strategy"), [("sum", "scatter"), ("last", "sort")])
def test_unsorted_ids_in_more_groups_than_the_caches_hold(name, strategy, random):
    ids, x = random.integers(0, 300_000, 400_000), random.integers(0, 1000, 400_000)
    expected = np.zeros(300_000, np.int64)
    if name == "sum":
        np.add.at(expected, ids, x)
    else:
        expected[ids] = x
    library.strategies_taken()
    with tf.device("CPU"):
        actual = tps.pool(x, name, ids=ids, num_groups=len(expected))
    np.testing.assert_array_equal(actual, expected)
    assert strategy in library.strategies_taken()


@pytest.mark.parametrize(
    ("names", "weighted"),
    [(["std"], False), (["var", "argmax", "std", "first"], False), (["attention", "mean"], True)],
)
def test_bands_of_columns(names, weighted, random, tune, run_eagerly):
    tune(**ALGORITHMS["pyramid_in_stages"][0])
    forward, backward = set(), set()
    for dtype in problems.FLOATS * 3:
        problem = problems.draw(random, "ranges", names, dtype, weighted, [9, 40], [19, 70])
        library.strategies_taken()
        tps.pool(problem.x, names, axis=problem.axis, **problem.keywords)
        taken = library.strategies_taken()
        problems.check(problem, run_eagerly)
        if weighted and problem.x.itemsize > 2:  # those states are small enough
            assert "bands" not in taken
        forward |= taken
        backward |= library.strategies_taken() - taken
    assert "bands" in backward
    assert "bands" in forward or weighted


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_bits_do_not_depend_on_the_threads(grouping, random, tune):
    for names in (["sum"], ["mean", "std", "logsumexp"]) * 3:
        problem = problems.draw(
            random, grouping, names, np.float32, sizes=[20000], widths=[1, 5, 32]
        )
        x = tf.constant(problem.x)
        outcomes = set()
        for elements_per_worker in (1, 2**40, 1):
            tune(elements_per_worker=elements_per_worker)
            with tf.GradientTape() as tape:
                tape.watch(x)
                results = tps.pool(x, names, axis=problem.axis, **problem.keywords)
            gradient = tape.gradient(list(results), x, list(map(tf.constant, problem.upstreams)))
            arrays = (tf.convert_to_tensor(tensor).numpy() for tensor in (*results, gradient))
            outcomes.add(b"".join(array.tobytes() for array in arrays))
        assert len(outcomes) == 1, problem


@pytest.mark.parametrize("name", problems.FOR_FLOATS)
def test_equal_columns_give_equal_bits(name, random):
    lengths = np.arange(1, 12)
    x = random.standard_normal((lengths.sum(), 1), np.float32).repeat(100, 1)
    result = tps.pool(x, name, lengths=lengths).numpy()
    np.testing.assert_array_equal(result, result[:, :1].repeat(100, 1))


def test_weights_of_zero_sum_to_plus_zero():
    x, weights = -np.ones(48, np.float32), np.zeros(48, np.float32)
    assert not np.signbit(tps.pool(x, "sum", lengths=[16, 32], weights=weights)).any()


@pytest.mark.parametrize("width", [1, 2, 3, 16])
@pytest.mark.parametrize("grouping", ["lengths", "ids", "ranges"])
def test_a_long_float32_sum_stays_accurate(grouping, width):
    rows = 2_000_000 // width
    index = {
        "lengths": [rows],
        "ids": np.arange(rows)[::-1] // (rows - 5),
        "ranges": [[1, rows]] * 9,
    }
    count = {"lengths": rows, "ids": rows - 5, "ranges": rows - 1}[grouping]
    sums = tps.pool(np.full((rows, width), 0.1, np.float32), "sum", **{grouping: index[grouping]})
    np.testing.assert_allclose(sums[0], count * float(np.float32(0.1)), rtol=1e-5)


@pytest.mark.parametrize("dtype", problems.FLOATS[2:])
def test_every_16_bit_float_survives_and_means_round_to_even(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    pairs = np.stack([values[:-1], values[1:]], 1)
    with np.errstate(all="ignore"):
        wide = pairs.astype(np.float32)
        means = (wide.sum(1) / 2).astype(dtype)
        # TensorFlow's threads flush float32's subnormal numbers to zero.
        normal = ~(np.abs(wide) < np.finfo(np.float32).tiny).any(1)
        for name, expected in (("max", wide.max(1)), ("mean", means.astype(np.float32))):
            actual = tps.pool(pairs, name).numpy().astype(np.float32)
            np.testing.assert_array_equal(actual[normal], expected[normal])


@pytest.mark.parametrize("width", [2, 8, 64])
@pytest.mark.parametrize("dtype", problems.FLOATS[2:])
def test_the_gradient_of_a_16_bit_sum_copies_every_pair_of_numbers(dtype, width, random):
    values = np.arange(2**16, dtype=np.uint16)
    # Read as float32, some pairs are subnormal and some NaN.
    bits = np.stack([values, 0 * values, values[::-1], values], 1).reshape(-1, width)
    lengths = random.integers(1, 4, len(bits))
    ids = np.arange(len(bits)).repeat(lengths)
    shuffled, mask = random.permutation(ids), random.random(len(ids)) < 0.8
    x = tf.zeros([len(ids), width], dtype)
    for grouping, expected in [
        ({"lengths": lengths}, bits[ids]),
        ({"lengths": lengths, "mask": mask}, bits[ids] * mask[:, None]),
        ({"ids": shuffled, "num_groups": len(bits)}, bits[shuffled]),
    ]:
        with tf.device("CPU"), tf.GradientTape() as tape:
            tape.watch(x)
            sums = tps.pool(x, "sum", **grouping)
        with tf.device("CPU"):
            gradient = tape.gradient(sums, x, tf.bitcast(bits, dtype))
        np.testing.assert_array_equal(gradient.numpy().view(np.uint16), expected)


@pytest.mark.parametrize("gather", [False, True])
@pytest.mark.parametrize(
    ("dtype", "rows", "upstreams", "expected"),
    [
        (tf.float16, [2, 3], {"prod": 30_720, "sum": -40_960}, [51_200, 20_480]),
        (tf.float16, [1], {"first": 40_000, "last": 40_000, "sum": -40_000}, [40_000]),
        (tf.bfloat16, [1, 17], {"prod": 17, "sum": -288}, [1, -272]),
        (tf.bfloat16, [1], {"first": 256, "last": 1, "sum": -256}, [1]),
        (tf.bfloat16, [1], {"max": 256, "mean": 1, "sum": -256}, [1]),
    ],
)
def test_the_gradient_of_a_16_bit_list_is_rounded_once(dtype, rows, upstreams, expected, gather):
    x = tf.constant(rows, dtype)
    with tf.GradientTape() as tape:
        tape.watch(x)
        picks = np.arange(len(rows)) if gather else None
        results = tps.pool(x, list(upstreams), lengths=[len(rows)], gather=picks)
    given = [tf.constant([value], dtype) for value in upstreams.values()]
    gradient = tf.convert_to_tensor(tape.gradient(list(results), x, given))
    assert tf.cast(gradient, tf.float32).numpy().tolist() == expected


def test_no_target_exports_code_that_the_linker_could_hand_to_another():
    table = subprocess.check_output(["nm", "-C", "-g", "--defined-only", NATIVE / CORE], text=True)
    targets = [
        part
        for part in table.split("\n\n")
        if re.search(r"::Add(Folds|Steps|Overlaps|Index)", part)
    ]
    assert len(targets) >= 4 * len(library.cpu_targets())
    for part in targets:
        assert len(re.findall(r"^\w+ [TW] ", part, re.MULTILINE)) == 1, part
