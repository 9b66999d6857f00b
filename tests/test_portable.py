"""What is particular to the portable route. The `run` fixture takes it through the shared tests."""

import re
import threading

import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf
from test_errors import AT_RUN_TIME, X

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library
from tf_partial_sum._routes.portable.folds import PIECE

NAN = np.nan
SMALL = {"sizes": (9, 40), "widths": (1, 3)}


def traced(specs_of=None, **options):
    """Like the `run` fixture, for a graph that is traced inside tps.portable()."""

    def run(function, *arguments):
        tensors = [tf.nest.map_structure(tf.constant, argument) for argument in arguments]
        specs = tf.nest.map_structure(specs_of, tensors) if specs_of else tensors
        with tps.portable():
            graph = tf.function(function, autograph=False, **options).get_concrete_function(*specs)
        assert not custom_ops(graph)
        return tf.nest.map_structure(lambda result: result.numpy(), graph(*tensors))

    return run


def eagerly(function, *arguments):
    with tps.portable():
        results = function(*(tf.nest.map_structure(tf.constant, one) for one in arguments))
    return tf.nest.map_structure(lambda result: result.numpy(), results)


compiled = traced(jit_compile=True)
with_unknown_sizes = traced(lambda tensor: tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype))
with_unknown_ranks = traced(lambda tensor: tf.TensorSpec(None, tensor.dtype))


def custom_ops(function):
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return {node.op for node in nodes if node.op.startswith("PartialSum>")}


def trace_sum(**options):
    function = tf.function(lambda x: tps.pool(x, "sum", lengths=[2, 1]), **options)
    return function.get_concrete_function(tf.TensorSpec([3]))


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
class TestAgainstOracle:
    def test_every_dtype(self, grouping, random):
        sizes = {"sizes": (0, 1, 9, 150, 600), "widths": (1, 3, 4)}
        smooth = [name for name in problems.FOR_FLOATS if name != "prod"]
        for dtype in problems.FLOATS:
            for names, weighted in ((smooth, False), (["prod"], False), (problems.WEIGHTED, True)):
                problem = problems.draw(random, grouping, names, dtype, weighted, **sizes)
                problems.check(problem, eagerly)
        for dtype in problems.INTEGERS:
            problem = problems.draw(random, grouping, problems.FOR_INTEGERS, dtype, **SMALL)
            problems.check(problem, eagerly)

    def test_unknown_shapes(self, grouping, random):
        for run in (with_unknown_sizes, with_unknown_ranks):
            names = random.choice(problems.FOR_FLOATS, 2).tolist()
            problems.check(problems.draw(random, grouping, names, np.float32, sizes=(0, 150)), run)


@pytest.mark.parametrize("grouping", ["ranges", "lengths", "ids"])
def test_xla_compiles_it(grouping, random):
    for names, dtype, weighted in (
        (problems.FOR_FLOATS, np.float32, False),
        (problems.WEIGHTED, np.float16, True),
        (problems.FOR_INTEGERS, np.uint64, False),
    ):
        problems.check(problems.draw(random, grouping, names, dtype, weighted, **SMALL), compiled)


@pytest.mark.parametrize("grouping", ["ranges", "lengths", "ids"])
def test_xla_compiles_a_graph_that_was_traced_outside_it(grouping, random):
    x, keywords = random.normal(size=(40, 2)), problems.draw_grouping(random, grouping, (), 40)
    index = keywords.pop(grouping)
    inner = tf.function(lambda x, index: tps.pool(x, "max", **{grouping: index}, **keywords))
    with tps.portable():
        inner = inner.get_concrete_function(x, index)
    expected = oracle.pool(x, "max", 0, **{grouping: index}, **keywords)
    np.testing.assert_array_equal(tf.function(inner, jit_compile=True)(x, index), expected)


@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize("grouping", ["ranges", "lengths"])
def test_a_nan_stays_out_of_the_gradient_of_other_groups(grouping, run):
    x = np.arange(1.0, 17.0)
    x[6] = NAN
    index = {"ranges": [[0, 6], [6, 7], [7, 16], [8, 12]], "lengths": [6, 1, 9]}[grouping]
    names, keywords = ["prod", "var", "logsumexp", "max"], {grouping: np.array(index)}

    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            results = tps.pool(x, names, **keywords)
        return [tape.gradient(result, x) for result in results]

    for name, gradient in zip(names, run(gradients, x), strict=True):
        expected, _ = oracle.gradients(x, name, 0, np.ones(len(index)), **keywords)
        np.testing.assert_allclose(gradient, expected, rtol=1e-10, atol=1e-15, err_msg=name)


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes])
@pytest.mark.parametrize("grouping", ["lengths", "ids", "ranges"])
def test_a_long_float32_sum_stays_accurate(grouping, run):
    rows = 2_000_000
    index = {"lengths": [rows - 9], "ids": np.arange(rows) < 9, "ranges": [[9, rows]]}[grouping]
    sums = run(
        lambda x, index: tps.pool(x, "sum", **{grouping: index}),
        np.full(rows, 0.1, np.float32),
        np.int32(index),
    )
    np.testing.assert_allclose(sums[0], (rows - 9) * float(np.float32(0.1)), rtol=1e-5)


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes, compiled])
@pytest.mark.parametrize("grouping", ["lengths", "ids", "ranges", "axis"])
def test_terms_below_the_rounding_of_a_sum_still_count(grouping, run):
    rows = 65_536
    x = np.zeros((rows, 3), np.float32)
    x[:, 0] = 5.9e-8
    # In the other columns whole pieces sum to such a term, so that every stage loses some.
    for column, piece in ((1, 128), (2, PIECE)):
        for power in range(4):
            x[: piece ** (power + 1) : piece**power, column] = 5.9e-8
    x[0] = 1
    index = {"lengths": [rows], "ids": np.zeros(rows, int), "ranges": [[0, rows]], "axis": 0}
    sums = run(lambda x: tps.pool(x, "sum", **{grouping: index[grouping]}), x)
    np.testing.assert_allclose(sums.ravel(), x.sum(0, np.float64), rtol=1e-5)


@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize(
    "keywords", [{"lengths": [10, 77, 37]}, {"ranges": [[0, 10], [10, 87], [87, 124]]}]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equal_huge_values_have_no_variance(dtype, keywords, run):
    largest = np.finfo(dtype).max
    x = np.repeat(dtype([largest, largest / 7e5, -largest]), [10, 77, 37])

    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tps.pool(x, ["var", "std"], **keywords, mask=np.arange(124) != 90)
        return *results, tape.gradient(results, x, [tf.constant([99] * 3, x.dtype)] * 2)

    for result in run(compute, x):
        np.testing.assert_array_equal(result, 0)


@pytest.mark.parametrize("run", [eagerly, traced(), compiled])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.int8, tf.complex64])
def test_a_gather_converts_only_the_rows_that_it_needs(dtype, run, monkeypatch):
    shapes = []
    for owner, name in ((tf, "cast"), (tf.math, "real")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda x, *rest, f=real: shapes.append(np.shape(x)) or f(x, *rest)
        )
    table = np.ones((1000, 2), dtype.as_numpy_dtype)
    sums = run(lambda table: tps.pool(table, "sum", gather=[5, 0, 5], lengths=[2, 1]), table)
    assert sums.tolist() == [[2, 2], [1, 1]]
    assert (3, 2) in shapes
    assert (1000, 2) not in shapes


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_a_saved_model_gathers_every_16_bit_float(dtype, tmp_path):
    table = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype)
    module = tf.Module()
    module.first = tf.function(
        lambda x: tps.pool(x, "first", gather=np.arange(2**16)[:, None]),
        input_signature=[tf.TensorSpec(table.shape, dtype)],
    )
    tps.export(module, tmp_path, portable=True)
    found = tf.saved_model.load(tmp_path).first(table).numpy()
    with np.errstate(invalid="ignore"):  # subnormal numbers may count as 0
        np.testing.assert_allclose(np.float32(found), np.float32(table), 0, 2e-38)


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes, compiled])
def test_a_gather_from_no_rows(run):
    def compute(table):
        with tf.GradientTape() as tape:
            tape.watch(table)
            total = tps.pool(table, "sum", gather=[3], mask=[False])
        return total, tape.gradient(total, table)

    total, gradient = run(compute, np.ones((0, 2), np.float16))
    assert (total.tolist(), gradient.shape) == ([0, 0], (0, 2))


@pytest.mark.parametrize(
    ("reduce", "keywords", "expected"),
    [
        ("sum", {"ranges": [[0, 2], [1, 3]]}, [1, 2, 1]),
        ("sum", {"gather": [[2, 2], [0, 2]]}, [1, 0, 3]),
        ("last", {"lengths": [2, 1]}, [0, 1, 1]),
    ],
)
def test_a_saved_branch_has_a_gradient(reduce, keywords, expected, tmp_path):
    module = tf.Module()
    module.pool = tf.function(
        lambda x: tf.cond(x[0] > 0, lambda: tps.pool(x, reduce, **keywords), lambda: x[:2]),
        input_signature=[tf.TensorSpec([3])],
    )
    tps.export(module, tmp_path, portable=True)
    loaded, x = tf.saved_model.load(tmp_path), tf.Variable([1.0, 2, 4])
    with tf.GradientTape() as tape:
        results = loaded.pool(x)
    assert tf.convert_to_tensor(tape.gradient(results, x)).numpy().tolist() == expected


def test_a_saved_16_bit_table_can_be_trained(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(np.float16([[1], [2], [4]]))
    module.bags = tf.function(
        lambda tokens: tps.pool(module.table, "sum", gather=tokens, ranges=[[0, 3], [1, 2]]),
        input_signature=[tf.TensorSpec([None], tf.int32)],
    )
    tps.export(module, tmp_path, portable=True)
    loaded = tf.saved_model.load(tmp_path)
    with tf.GradientTape() as tape:
        sums = loaded.bags([2, 0, 2])
    assert sums.numpy().tolist() == [[9], [1]]
    assert tape.gradient(sums, loaded.table).numpy().tolist() == [[2], [0], [2]]


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes, compiled])
@pytest.mark.parametrize(
    ("name", "reduce"), [("gather", "sum"), ("ranges", "sum"), ("ranges", "last")]
)
def test_the_gradient_of_a_row_in_many_groups_stays_accurate(name, reduce, run):
    upstream = np.full((65_536, 8), 5.9e-8, np.float32)
    upstream[0] = 1

    def gradient(x, index, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.pool(x, reduce, **{name: index})
        return tape.gradient(result, x, upstream)

    index = np.tile([0] if name == "gather" else [0, 1], (len(upstream), 1))
    found = run(gradient, np.ones((1, 8), np.float32), index, upstream)
    np.testing.assert_allclose(found[0], upstream.sum(0, np.float64), 1e-6)


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes, compiled])
def test_the_gradient_of_a_16_bit_table_is_dense_and_summed_in_float32(run):
    def gradient(table):
        with tf.GradientTape() as tape:
            tape.watch(table)
            total = tps.pool(table, "sum", gather=np.ones(5000, int))
        return tape.gradient(total, table)

    assert run(gradient, np.ones(3, np.float16)).tolist() == [0, 5000, 0]


def test_memory_does_not_follow_the_total_length_of_ranges():
    rows = 100_000  # one after another, these ranges would be 5 billion rows
    ends = np.arange(1, rows + 1)

    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            top = tps.pool(x, "max", ranges=np.stack([0 * ends, ends], 1))
        return top, tape.gradient(top, x)

    top, gradient = eagerly(compute, np.float32(-ends))
    assert (top == -1).all()
    assert gradient.tolist() == [rows] + [0] * (rows - 1)


@pytest.mark.parametrize(("message", "keywords"), AT_RUN_TIME)
def test_a_bad_index_raises(message, keywords):
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(message)):
        eagerly(lambda x: tps.pool(x, "count", **keywords), X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        traced()(lambda x: tps.pool(x, "count", **keywords), X)


def test_a_graph_reports_the_values_at_fault():
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        traced()(lambda x, ranges: tps.pool(x, ranges=ranges), X, np.array([[0, 1], [5, 12]]))
    assert "ends past the {rows} rows of x" in caught.value.message
    assert "[at:] [1] [start:] [5] [end:] [12] [rows:] [10]" in caught.value.message


@pytest.mark.parametrize(
    ("message", "operands"),
    [
        ("mask must have one entry per row", {"mask": np.ones((2, 10), bool)}),
        ("weights must have one entry per row", {"weights": np.ones(20, np.float32)}),
        ("entries for the {rows} rows", {"ids": np.zeros(9, np.int32)}),
        ("has batch dimensions", {"lengths": np.ones((5, 2), np.int32)}),
        ("ranges must have shape", {"ranges": np.zeros((1, 3), np.int32)}),
        ("at least one boundary", {"splits": np.zeros(0, np.int32)}),
        ("is not an axis of x", {"lengths": np.ones((10, 2, 1), np.int32)}),
        ("give an axis", {"x": np.ones((1, 1, 1, 1))}),
    ],
)
def test_shapes_that_only_the_run_reveals(message, operands):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        with_unknown_ranks(lambda given: tps.pool(**given), {"x": X} | operands)


@pytest.mark.parametrize("run", [eagerly, with_unknown_sizes])
@pytest.mark.parametrize("stray", [2 * 10**9, 2**63 - 1])
def test_a_stray_huge_id_is_refused(stray, run):
    error = tf.errors.ResourceExhaustedError if run is eagerly else tf.errors.InvalidArgumentError
    with pytest.raises(error, match="stray huge id"):
        run(lambda x, ids: tps.pool(x, ids=ids), np.ones((2, 640)), np.array([0, stray]))


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"ranges": [[0, 2], [1, 5], [2, 1], [-1, 1], [2, 3]]}, [3, NAN, NAN, NAN, 4]),
        ({"splits": [-1, 1, 3, 9]}, [NAN, 6, NAN]),
        ({"splits": [0, 2, 1, 3]}, [3, NAN, NAN]),
        ({"lengths": [1, -1, 1]}, [1, NAN, NAN]),
        ({"lengths": [2, 2**63 - 1, 2**63 - 1]}, [3, NAN, NAN]),
        ({"gather": [0, 3, 2, -1], "lengths": [1, 1, 1]}, [1, NAN, 4]),
        ({"gather": [[0, 1], [2, 2]], "ids": [[0, 2**40], [1, 1]]}, [[NAN, NAN], [0, 8]]),
    ],
)
def test_where_nothing_can_raise_results_turn_nan(keywords, expected):
    def pool(x, given):
        return tps.pool(x, "sum", **given, num_groups=2 if "ids" in given else None)

    given = {name: np.array(index) for name, index in keywords.items()}
    np.testing.assert_array_equal(compiled(pool, np.float32([1, 2, 4]), given), expected)


def test_where_nothing_can_raise_a_softmax_and_unsorted_times_turn_nan():
    def compute(x, lengths, times):
        windows = tps.window_ranges(times, 2)
        return tps.softmax(x, lengths=lengths), tps.pool(x[0], ranges=windows)

    shares, means = compiled(compute, np.ones((2, 2)), np.array([[3], [2]]), np.array([5, 4]))
    np.testing.assert_array_equal(shares, [[NAN, NAN], [0.5, 0.5]])
    assert np.isnan(means).all()


def test_xla_needs_num_groups():
    with pytest.raises(ValueError, match="need num_groups"):
        compiled(lambda x, ids: tps.pool(x, ids=ids), np.ones(2), np.array([0, 1]))


@pytest.mark.parametrize("run", [compiled, with_unknown_ranks])
def test_window_ranges_in_graphs(run):
    def windows(times, window, lengths):
        return tps.window_ranges(times, window, lengths=lengths)

    ranges = run(windows, np.array([0, 1, 1, 5, 2, 3, 0]), np.array(1.5), np.array([4, 0, 2]))
    assert ranges.tolist() == [[0, 1], [0, 3], [0, 3], [3, 4], [4, 5], [4, 6], [6, 6]]


class TestChoiceOfRoute:
    def test_the_block_ends_even_with_an_error(self):
        with pytest.raises(KeyError), tps.portable():
            with tps.portable():
                pass
            assert not custom_ops(trace_sum())
            raise KeyError
        assert custom_ops(trace_sum()) == {"PartialSum>Pool"}

    def test_other_threads_are_not_affected(self):
        found = []
        other = threading.Thread(target=lambda: found.extend(custom_ops(trace_sum())))
        with tps.portable():
            other.start()
            other.join()
        assert found == ["PartialSum>Pool"]

    def test_a_gradient_that_is_taken_after_the_block_has_stock_ops(self):
        @tf.function
        def gradient(x):
            with tps.portable():
                top = tps.pool(x, "max", lengths=[2, 1])
            return tf.gradients(top, x)[0]

        assert not custom_ops(gradient.get_concrete_function(tf.TensorSpec([3])))
        assert gradient(tf.constant([1.0, 2.0, 4.0])).numpy().tolist() == [0, 1, 1]

    def test_without_a_library(self, monkeypatch):
        monkeypatch.setattr(library, "path", None)
        monkeypatch.setattr(library, "ops", None)
        assert tps.segment_sum([1, 2, 4], [1, 0, 1]).numpy().tolist() == [2, 5]

    def test_without_xla_kernels(self, monkeypatch):
        monkeypatch.setattr(library, "kernel_devices", lambda: frozenset(["CPU"]))
        function = trace_sum(jit_compile=True)
        assert not custom_ops(function)
        assert function(tf.constant([1.0, 2.0, 4.0])).numpy().tolist() == [3, 4]
        assert custom_ops(trace_sum())

    @pytest.mark.filterwarnings("ignore:tf_partial_sum cannot use the GPU")
    def test_with_a_gpu_that_has_no_xla_kernels(self, monkeypatch):
        monkeypatch.setattr(library, "kernel_devices", lambda: frozenset(["CPU", "XLA_CPU_JIT"]))
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
        assert not custom_ops(trace_sum(jit_compile=True))
