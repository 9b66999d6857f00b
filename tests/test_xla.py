"""What is particular to XLA. The `run` fixture takes most other tests through it too."""

import os
import subprocess
import sys

import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from test_derivatives import SMOOTH, Smooth

import tf_partial_sum as tps
from tf_partial_sum._install import build

pytestmark = [
    pytest.mark.skipif(not build.has_xla(), reason="XLA takes kernels from 2.21 on"),
    pytest.mark.usefixtures("on_the_cpu"),  # only there can XLA raise
]

compiled = tf.function(jit_compile=True, autograph=False)
SMALL = {"sizes": (9, 40), "widths": (1, 3, 4)}


def with_gradient(function):
    def compute(x, *others):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x, *others)
            loss = tf.reduce_sum(result * result)
        return result, tape.gradient(loss, x)

    return compute


def test_forward_and_backward_are_one_custom_call_each():
    function = compiled(with_gradient(lambda x: tps.pool(x, "max", lengths=[2, 1])))
    text = function.experimental_get_compiler_ir(tf.ones([3, 2]))("optimized_hlo")
    assert text.count('custom_call_target="partial_sum"') == 2


def run_with_dynamic_shapes(random):
    """Like `run`, but random dimensions have a larger bound, with junk in the padding."""

    def run(function, x, arrays):
        arrays = arrays | {"x": x}
        shapes = {name: np.int32(array.shape) for name, array in arrays.items()}
        padded = {}
        for name, array in arrays.items():
            extra = [(0, random.choice([0, 1, 3])) for _ in array.shape]
            junk = np.nan if array.dtype.kind == "f" else random.choice([1, 100])
            padded[name] = np.pad(array, extra, constant_values=junk)

        def compute(padded, true_shapes):
            cut = dict(padded)
            for name, array in padded.items():
                for axis in np.flatnonzero(shapes[name] != array.shape):
                    size = true_shapes[name][axis]
                    cut[name] = xla.set_dynamic_dimension_size(cut[name], axis, size)
                cut[name].set_shape([None] * array.shape.rank)
            return function(cut.pop("x"), cut)

        return tf.nest.map_structure(np.asarray, compiled(compute)(padded, shapes))

    return run


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
@pytest.mark.parametrize("weighted", [False, True])
def test_bounded_dynamic_shapes(grouping, weighted, random):
    lists = [problems.WEIGHTED] * 2 if weighted else (["mean"], ["std", "argmax", "last"])
    for names, heads in zip(lists, [False, weighted and grouping in ("ids", "whole")], strict=True):
        problem = problems.draw(random, grouping, names, np.float32, weighted, **SMALL, heads=heads)
        problems.check(problem, run_with_dynamic_shapes(random))


@pytest.mark.parametrize("kept", [0, 4, 7])
def test_after_boolean_mask_and_unique(kept, random):
    x, labels = random.normal(size=(7, 2)), random.integers(10, 13, 7)
    keep = random.permutation(7) < kept

    def compute(x, labels, keep):
        distinct, ids = tf.unique(labels)
        keywords = {"ids": tf.boolean_mask(ids, keep), "num_groups": tf.size(distinct)}
        rows = tf.boolean_mask(x, keep)
        return tps.pool(rows, "mean", **keywords), tps.softmax(rows, **keywords)

    means, shares = compiled(compute)(x, labels, keep)
    distinct = list(dict.fromkeys(labels))
    keywords = {"ids": np.int64(list(map(distinct.index, labels[keep])))}
    keywords["num_groups"] = len(distinct)
    problems.assert_close(means, oracle.pool(x[keep], "mean", 0, **keywords), x.dtype)
    expected, _ = oracle.gradients(x[keep], "logsumexp", 0, np.ones(means.shape), **keywords)
    problems.assert_close(shares, expected, x.dtype)


@pytest.mark.parametrize("shape", [[None, 2], None], ids=["known rank", "unknown rank"])
def test_a_dynamic_batch_in_a_graph_that_was_traced_outside_xla(shape):
    traced = tf.function(lambda x, w: tps.pool(x, "sum", weights=w, mask=w > 0), autograph=False)
    traced = traced.get_concrete_function(tf.TensorSpec(shape), tf.TensorSpec(shape))

    def compute(x, keep):
        return traced(*[tf.boolean_mask(x, keep)] * 2)

    x, keep = tf.constant([[1.0, 2], [9, 9], [3, -4]]), tf.constant([True, False, True])
    assert compiled(compute)(x, keep).numpy().tolist() == [5, 9]


def test_windows_over_a_dynamic_number_of_rows():
    def compute(x, times):
        is_known = ~tf.math.is_nan(x)
        ranges = tps.window_ranges(tf.boolean_mask(times, is_known), 2)
        return tps.pool(tf.boolean_mask(x, is_known), "sum", ranges=ranges)

    sums, gradient = compiled(with_gradient(compute))(
        tf.constant([1, np.nan, 2, 4]), tf.constant([0, 9, 1, 5])
    )
    assert sums.numpy().tolist() == [1, 3, 4]
    assert tf.convert_to_tensor(gradient).numpy().tolist() == [8, 0, 6, 8]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ranges": [[0, 3]]}, "ends past the 2 rows of x"),
        ({"gather": [2]}, "is not one of the 2 rows of x"),
        ({"ids": [0, 0, 0], "num_groups": 1}, "ids has 3 entries for the 2 rows"),
    ],
)
def test_indices_are_checked_against_the_true_size(keywords, message):
    function = compiled(lambda x: tps.pool(tf.boolean_mask(x, x > 1), "sum", **keywords))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        function(tf.constant([1.0, 2.0, 4.0])).numpy()


def test_indices_are_checked_when_the_result_is_empty():
    function = compiled(lambda x: tps.pool(x, "sum", ids=[0], num_groups=0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="not below num_groups = 0"):
        function(tf.ones([1])).numpy()


@pytest.mark.parametrize("function", [tps.pool, tps.softmax])
def test_ids_need_num_groups(function):
    def compute(ids):
        return function(tf.ones([2]), ids=ids)

    ids, remedy = tf.constant([0, 1]), "ids need num_groups .* pass it"
    with pytest.raises(ValueError, match=remedy):
        compiled(compute)(ids)
    traced = tf.function(compute).get_concrete_function(ids)
    with pytest.raises(tf.errors.UnimplementedError, match=remedy):
        compiled(lambda ids: traced(ids))(ids)
    assert compiled(lambda: compute([0, 1]))().numpy().tolist() == [1, 1]


def test_num_groups_may_be_an_argument():
    function = compiled(lambda count: tps.pool([1, 2], "sum", ids=[1, 1], num_groups=count))
    assert function(tf.constant(2)).numpy().tolist() == [0, 3]
    assert function(tf.constant(3)).numpy().tolist() == [0, 3, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_groups = -1 is negative"):
        function(tf.constant(-1))


def test_a_result_or_scratch_beyond_memory_is_refused():
    function = compiled(lambda x: tps.pool(x, "sum", ids=[0, 1], num_groups=2**50))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        function(tf.ones([2, 64]))
    # The result takes a quarter of the memory, and is never touched. The groups' bounds take twice.
    count = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
    function = compiled(lambda x: tps.pool(x, "first", ids=[0, 1], num_groups=count))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="stray huge id or num_groups"):
        function(tf.ones([2], tf.int8))


def test_the_gradient_of_a_gather_is_dense():
    bags = with_gradient(lambda table: tps.pool(table, "sum", gather=[2, 0, 2], lengths=[1, 2]))
    _, gradient = compiled(bags)(tf.Variable([1.0, 2.0, 4.0]))
    assert gradient.numpy().tolist() == [10, 0, 18]


class Bags(tf.Module):
    def __init__(self):
        self.table = tf.Variable([1.0, 2.0, 4.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)] * 2)
    def __call__(self, gather, lengths):
        bags = with_gradient(lambda table: tps.pool(table, "sum", gather=gather, lengths=lengths))
        return bags(self.table)


def test_a_saved_model_that_was_traced_outside_xla(tmp_path):
    tf.saved_model.save(Bags(), tmp_path)
    model = tf.saved_model.load(tmp_path)
    sums, gradient = compiled(lambda *inputs: model(*inputs))(
        tf.constant([2, 0, 2]), tf.constant([1, 2])
    )
    assert sums.numpy().tolist() == [4, 5]
    assert gradient.indices.numpy().tolist() == [0, 1, 2]
    assert gradient.values.numpy().tolist() == [10, 0, 18]


def test_a_tape_outside_the_compiled_function():
    bags = compiled(lambda table: tps.pool(table, "max", gather=[2, 0, 1], lengths=[2, 1]))
    _, gradient = with_gradient(bags)(tf.constant([1.0, 2.0, 4.0]))
    assert tf.convert_to_tensor(gradient).numpy().tolist() == [0, 4, 8]


def test_inside_a_loop_and_a_branch():
    def rounds(x, count):
        def step(at, x):
            def mix():
                return tps.pool(x, "sum", ids=[1, 0, 0], num_groups=3)

            return at + 1, tf.cond(at < count, mix, lambda: x)

        return tf.while_loop(lambda at, _: at < 3, step, (0, x), maximum_iterations=3)[1]

    result, gradient = compiled(with_gradient(rounds))(tf.constant([1.0, 2, 4]), tf.constant(2))
    assert result.numpy().tolist() == [1, 6, 0]
    assert gradient.numpy().tolist() == [2, 12, 12]


def smooth_problem(random, grouping, weighted):
    names = problems.WEIGHTED if weighted else SMOOTH
    if grouping == "ranges":
        names = ["sum", "mean", "sqrt_n", "first", "last"]
    return Smooth(random, grouping, names, weighted)


DIFFERENTIABLE = [("ranges", False), ("lengths", True), ("ids", False), ("whole", True)]


@pytest.mark.parametrize(("grouping", "weighted"), DIFFERENTIABLE)
def test_second_order(grouping, weighted, random):
    smooth = smooth_problem(random, grouping, weighted)
    smooth.assert_slope(compiled(smooth.hessian_times_direction)(*smooth.point), smooth.gradient)


@pytest.mark.parametrize(("grouping", "weighted"), DIFFERENTIABLE)
def test_forward_mode(grouping, weighted, random):
    smooth = smooth_problem(random, grouping, weighted)

    def tangents(point):
        with tf.autodiff.ForwardAccumulator(point, smooth.direction) as accumulator:
            results = smooth.pool(*point)
        return accumulator.jvp(results)

    smooth.assert_slope(compiled(tangents)(smooth.point), smooth.pool)


def test_a_second_derivative_that_cannot_compile_says_so(random):
    smooth = Smooth(random, "ranges", ["var"], False)
    with pytest.raises(ValueError, match="jit_compile=False"):
        compiled(smooth.hessian_times_direction)(*smooth.point)


@pytest.mark.parametrize("scale", [1, 1e-38], ids=["normal", "denormal"])
def test_the_bits_are_those_of_the_ordinary_kernels(scale, random, tune):
    tune(elements_per_worker=1)
    x = tf.constant((random.normal(size=(50_000, 5)) * scale).astype(np.float32))

    def pool(x):
        return tps.pool(x, "sum", lengths=[1] * 999 + [49_000])

    assert compiled(pool)(x).numpy().tobytes() == pool(x).numpy().tobytes()


LATE_IMPORT = """
import tensorflow as tf
tf.function(lambda x: x + 1, jit_compile=True)(tf.ones([2]))
import tf_partial_sum as tps

def pool(x, ids, count=None):
    return tps.pool(x * 2, "sum", ids=ids, num_groups=count) + 1

x, ids = tf.constant([1.0, 2.0, 4.0]), tf.constant([1, 0, 1])
print(tf.function(pool, jit_compile=True)(x, ids, tf.constant(3)).numpy().tolist())
tf.config.optimizer.set_jit("autoclustering")
clustered = tf.function(pool)
print([clustered(x, ids) for _ in range(3)][-1].numpy().tolist())
"""


def test_a_late_import_and_automatic_clustering():
    flags = {"TF_XLA_FLAGS": "--tf_xla_cpu_global_jit --tf_xla_min_cluster_size=1"}
    done = subprocess.run(
        [sys.executable, "-c", LATE_IMPORT], env=os.environ | flags, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["[5.0, 11.0, 1.0]", "[5.0, 11.0]"], done.stderr


def test_a_loop_that_never_runs_may_raise_for_its_body():
    def total(x, ranges, rounds):
        def step(at, total):
            return at + 1, total + tps.pool(x, "sum", ranges=ranges)

        return tf.while_loop(lambda at, _: at < rounds, step, (0, tf.zeros([1])))[1]

    arguments = tf.ones([2]), tf.constant([[0, 9]]), tf.constant(0)
    assert tf.function(total)(*arguments).numpy().tolist() == [0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="ends past"):
        compiled(total)(*arguments).numpy()
