"""broadcast, dot and log_softmax, which give a result for each row."""

import re

import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf
from conftest import runner
from test_derivatives import Smooth
from test_portable import compiled, with_unknown_ranks, with_unknown_sizes
from test_vectorize import assert_vectorizes

import tf_partial_sum as tps

DISJOINT = ["splits", "lengths", "ids", "sorted_ids", "whole"]
POOL_AND_SPREAD = "PartialSum>Pool", "PartialSum>Spread"
INF, NAN = np.inf, np.nan


class Case:
    """A function of `point` and `arrays`, with its result and gradients by the oracle."""

    may_be_trivial = False

    def check(self, run):
        is_smooth = self.dtype in problems.FLOATS

        def compute(point, arrays):
            point = [point[name] for name in self.point]
            with tf.GradientTape() as tape:
                tape.watch(point if is_smooth else [])
                result = self.apply(*point, **arrays)
            if not is_smooth:
                return [result]
            gradients = tape.gradient(result, point, tf.constant(self.upstream))
            return [result, *map(tf.convert_to_tensor, gradients)]

        found = run(compute, self.point, self.arrays)
        assert len(found) == len(self.expected)
        for at, (actual, (wanted, scale)) in enumerate(zip(found, self.expected, strict=True)):
            assert actual.dtype == self.dtype
            problems.assert_close(actual, wanted, self.dtype, f"output {at}: {self.problem}", scale)

    def draw(self, random, grouping, dtype, gathers=False, suits=lambda problem: True):
        """What no group uses holds NaN."""
        while True:
            sizes = {"sizes": (0, 1, 9, 9, 40, 40, 150), "widths": (1, 3, 4, 17), "heads": True}
            problem = problems.draw(random, grouping, ["sum"], dtype, **sizes)
            if ("gather" in problem.keywords) != gathers or not suits(problem):
                continue
            self.counts = oracle.pool(problem.x, "count", problem.axis, **problem.keywords)
            if self.may_be_trivial or (self.counts > 1).any():
                break
        self.problem, self.dtype, self.arrays = problem, dtype, dict(problem.keywords)
        self.arrays.pop("num_groups", None)
        return problem.x, problem.axis, problem.keywords

    def draw_upstream(self, random, unused):
        self.upstream = np.where(unused, NAN, random.normal(size=unused.shape)).astype(self.dtype)
        return self.upstream


class Broadcast(Case):
    def __init__(self, random, grouping, dtype):
        rows, self.axis, keywords = self.draw(random, grouping, dtype)
        x = np.asarray(problems.draw_data(random, self.counts.shape, dtype, []))
        self.rows, self.point = rows.shape[self.axis], {"x": x}
        self.expected = [(oracle.broadcast(x, rows.shape, self.axis, **self.arrays), 0)]
        if dtype in problems.FLOATS:
            x[self.counts == 0] = NAN
            upstream = self.draw_upstream(random, np.isnan(rows))
            scale = oracle.broadcast(abs(x), rows.shape, self.axis, **self.arrays)
            self.expected = [
                (self.expected[0][0], scale),
                [
                    oracle.pool(each, "sum", self.axis, **keywords)
                    for each in (upstream, abs(upstream))
                ],
            ]

    def apply(self, x, **arrays):
        is_known = "ids" in arrays or "mask" in arrays
        return tps.broadcast(x, **arrays, axis=self.axis, num_rows=None if is_known else self.rows)


class Dot(Case):
    def __init__(self, random, grouping, dtype):
        def suits(problem):
            """There is no argument for the axis, and the features have one of their own."""
            given, rank = problem.keywords, problem.x.ndim
            if "gather" in given:
                return rank > 1
            ranks = [given[name].ndim for name in ("splits", "lengths", "ids") if name in given]
            return rank > problem.axis + 1 and problem.axis == min(ranks or [2, rank - 1]) - 1

        gathers = grouping == "ids" or random.random() < 0.4
        x, axis, keywords = self.draw(random, grouping, dtype, gathers, suits)
        queries = np.where(self.counts == 0, NAN, random.normal(size=self.counts.shape))
        self.point = {"queries": queries.astype(dtype), "x": x}
        rows = x[np.clip(keywords["gather"], 0, len(x) - 1)] if gathers else x
        grouping = {name: array for name, array in self.arrays.items() if name != "gather"}
        used = oracle.broadcast(self.counts > 0, rows.shape, axis, **grouping)
        upstream = self.draw_upstream(random, ~used[..., 0])

        def expect(queries, x, rows, upstream):
            terms = oracle.broadcast(queries, rows.shape, axis, **grouping) * np.float64(rows)
            return (
                np.where(used, terms, 0).sum(-1),
                oracle.pool(x, "sum", axis, weights=upstream, **keywords),
                oracle.gradients(x, "sum", axis, queries, weights=upstream, **keywords)[0],
            )

        operands = self.point["queries"], x, rows, upstream
        self.expected = list(zip(expect(*operands), expect(*map(abs, operands)), strict=True))

    apply = staticmethod(tps.dot)


class LogSoftmax(Case):
    def __init__(self, random, grouping, dtype):
        x, self.axis, keywords = self.draw(random, grouping, dtype)
        self.count, is_unused = keywords.get("num_groups"), np.isnan(x)
        x = np.where(random.random(x.shape) < 0.2, -INF, x * random.choice([1, 300]))
        self.point = {"x": np.where(is_unused, NAN, x).astype(dtype)}
        upstream = self.draw_upstream(random, is_unused)
        result, gradient = oracle.log_softmax(self.point["x"], self.axis, upstream, **keywords)
        self.expected = [(result, 1), (gradient, np.nansum(abs(np.float64(upstream))))]

    def apply(self, x, **arrays):
        return tps.log_softmax(x, **arrays, axis=self.axis, num_groups=self.count)


CASES = [
    *((Broadcast, grouping) for grouping in problems.GROUPINGS),
    *((kind, grouping) for kind in (Dot, LogSoftmax) for grouping in DISJOINT),
]
SOME = [
    *((Broadcast, grouping) for grouping in ("ranges", "ids", "whole")),
    *((kind, grouping) for kind in (Dot, LogSoftmax) for grouping in ("lengths", "ids", "whole")),
]


@pytest.mark.parametrize(("kind", "grouping"), CASES)
def test_against_the_oracle(kind, grouping, random, run, monkeypatch):
    for turn in range({"eager": 10, "portable": 3}.get(run.route, 1)):
        monkeypatch.setattr(kind, "may_be_trivial", turn > 0)
        kind(random, grouping, problems.FLOATS[random.integers(4)]).check(run)


def natively(shape_of):
    def run(function, *arguments):
        tensors = tf.nest.map_structure(tf.constant, arguments)
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec(shape_of(a), a.dtype), tensors)
        results = tf.function(function, autograph=False).get_concrete_function(*specs)(*tensors)
        return [result.numpy() for result in results]

    return run


UNKNOWN = {
    "sizes": natively(lambda tensor: [None] * tensor.shape.rank),
    "ranks": natively(lambda _: None),
    "portable_sizes": with_unknown_sizes,
    "portable_ranks": with_unknown_ranks,
}


def in_turn(always, others):
    """Each of SOME on these routes, and on one of the others, which are slow to trace."""
    return [
        (kind, grouping, route)
        for at, (kind, grouping) in enumerate(SOME)
        for route in [*always, others[(at + at // 3) % 3]]
    ]


@pytest.mark.parametrize(
    ("kind", "grouping", "route"),
    in_turn(["sizes", "ranks"], ["portable_xla", "portable_sizes", "portable_ranks"]),
)
def test_in_other_graphs(kind, grouping, route, random):
    kind(random, grouping, np.float32).check(UNKNOWN.get(route, compiled))


@pytest.mark.parametrize("route", ["ranks", "portable_ranks"])
@pytest.mark.parametrize("shape", [(5, 3), (2, 5, 4, 3)])
def test_a_dot_with_no_grouping_at_any_rank(shape, route, random):
    x, axis = random.normal(size=shape), min(len(shape) - 2, 1)
    queries, mask = x.sum(axis), np.reshape(np.arange(5) != 2, (*[1] * axis, 5))
    expected = (x * np.expand_dims(queries, axis)).sum(-1)
    expected[(slice(None),) * axis + (2,)] = 0
    [found] = UNKNOWN[route](lambda q, x, mask: [tps.dot(q, x, mask=mask)], queries, x, mask)
    np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("grouping", ["ranges", "lengths", "ids"])
def test_integers_are_exact(grouping, random, run):
    few = random.choice(problems.INTEGERS, 1).tolist()
    for dtype in problems.INTEGERS if run.route in ("eager", "portable") else few:
        Broadcast(random, grouping, dtype).check(run)


def test_bools_and_complex_numbers(run):
    def compute(flags, numbers):
        return [
            tps.broadcast(x, ranges=[[0, 2], [1, 3], [1, 2]], num_rows=4) for x in (flags, numbers)
        ]

    flags, numbers = run(compute, [True, False, True], np.complex64([1 + 2j, 4j, 8]))
    assert flags.tolist() == [True, True, False, False]
    assert numbers.tolist() == [1 + 2j, 9 + 6j, 4j, 0]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"lengths": [[1, 0], [1, 2]]}, [[1, 0, 0], [4, 8, 8]]),
        ({"splits": [1, 2, 3], "axis": -1}, [[0, 1, 2], [0, 4, 8]]),
        ({"ranges": [[9, 9], [1, 2]]}, [[0, 0], [4, 8]]),
        ({"lengths": [0, 0]}, []),
        ({"lengths": [1, 1], "mask": [0, 1, 1]}, [[0, 0], [4, 8], [0, 0]]),
        ({"num_rows": 1}, [[[1, 2]], [[4, 8]]]),
        ({"mask": [[True, False]]}, [[[1, 2], [0, 0]], [[4, 8], [0, 0]]]),
    ],
)
def test_the_number_of_rows(keywords, expected, run):
    def compute(x):
        result = tps.broadcast(x, **keywords)
        assert result.shape.is_fully_defined()
        return result

    assert run(compute, [[1.0, 2], [4, 8]]).tolist() == expected


@pytest.mark.parametrize("route", ["sizes", "ranks", "portable_sizes"])
def test_a_number_of_rows_that_only_the_run_reveals(route):
    def compute(x, lengths, rows):
        return [tps.broadcast(x, lengths=lengths, num_rows=each) for each in (None, rows)]

    found = UNKNOWN[route](compute, [3.0, 5.0], [2, 1], 4)
    assert [each.tolist() for each in found] == [[3, 3, 5], [3, 3, 5, 0]]


def test_xla_cannot_know_where_the_last_group_ends():
    function = tf.function(lambda lengths: tps.broadcast([1.0], lengths=lengths), jit_compile=True)
    with pytest.raises(ValueError, match="needs num_rows or a mask"):
        function(tf.constant([2]))


@pytest.mark.parametrize(
    "grouping",
    [{"lengths": [2] * 6}, {"ids": [5, 5, 4, 4, 3, 3, 2, 2, 1, 1, 0, 0, -1], "num_groups": 6}],
)
def test_log_softmax_of_extreme_logits(grouping, run, way):
    def compute(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.log_softmax(x, **grouping)
        return result, tape.gradient(result, x, upstream)

    x = np.float32([3e38, 3e38, 1e9, 0, -INF, -INF, -INF, 7, INF, 1, NAN, 1, 5])
    upstream = np.float32([1, 0, 0, 1, NAN, NAN, 0, 1, 0, 1, 1, 1, NAN])
    result, gradient = run(compute, x, upstream)
    half = np.log(0.5)
    expected = [half, half, 0, -1e9, -INF, -INF, -INF, 0, 0, -INF, NAN, NAN, -INF]
    np.testing.assert_allclose(result, expected, 1e-6)
    np.testing.assert_allclose(
        gradient[[*range(10), 12]], [0.5, -0.5, -1, 1, 0, 0, 0, 0, 0, 1, 0], 1e-6
    )


def test_log_softmax_of_a_row_alone_is_exactly_0_and_so_is_its_gradient(run, way):
    def compute(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.log_softmax(x, ids=[2, 0, 1], num_groups=4)
        return tf.stack([result, tape.gradient(result, x, upstream)])

    assert run(compute, [0.0, -3.0, 1e30], [0.0, 5.0, 0.0]).tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize("grouping", DISJOINT)
def test_log_softmax_with_and_without_the_shortcut(grouping, way, random, run_eagerly):
    for dtype in problems.FLOATS:
        LogSoftmax(random, grouping, dtype).check(run_eagerly)
    traced = tf.function(lambda x: tps.log_softmax(x, axis=0)).get_concrete_function([1.0])
    assert ("PartialSum>LogSoftmax" in str(traced.graph.as_graph_def())) == (way == "shortcut")


def test_ragged_input():
    x = tf.ragged.constant([[[1.0, 2], [3, 4]], [], [[5, 6]]], ragged_rank=1)
    queries = [[1, 10], [0, 0], [2, 0]]
    assert tps.dot(queries, x, mask=[[0, 1], [], [1]]).to_list() == [[0, 43], [], [10]]
    bags = tf.ragged.constant([[2, 0], [], [1]])
    assert tps.dot(queries, x.values, gather=bags).to_list() == [[65, 21], [], [6]]
    nested = tf.RaggedTensor.from_row_lengths(x, [1, 2])
    assert tps.dot([queries[:1], queries[1:]], nested).to_list() == [[[21, 43]], [[], [10]]]
    logits = tf.ragged.constant([[0.0, -200], [], [3]])
    assert tps.log_softmax(logits).to_list() == [[0, -200], [], [0]]


class SmoothCase(Smooth):
    def __init__(self, random, kind, grouping):
        self.case = case = kind(random, grouping, np.float64)
        self.problem = case.problem
        draws = [np.where(np.isnan(a), a, random.normal(size=a.shape)) for a in case.point.values()]
        self.point = list(map(tf.constant, draws))
        self.direction = [tf.constant(random.normal(size=part.shape)) for part in draws]

    def pool(self, *point):
        return [tf.maximum(self.case.apply(*point, **self.case.arrays), -1e3)]


@pytest.mark.parametrize(
    ("kind", "grouping", "route"), in_turn(["eager"], ["xla", "portable", "graph"])
)
def test_second_order_and_forward_mode(kind, grouping, route, random):
    smooth = SmoothCase(random, kind, grouping)

    def derivatives():
        with tf.autodiff.ForwardAccumulator(smooth.point, smooth.direction) as accumulator:
            results = smooth.pool(*smooth.point)
        return accumulator.jvp(results), smooth.hessian_times_direction(*smooth.point)

    tangents, curvatures = runner(route)(derivatives)
    smooth.assert_slope(tangents, smooth.pool)
    smooth.assert_slope(curvatures, smooth.gradient)


@pytest.mark.parametrize("varying", [["queries"], ["x"], ["ids", "gather", "mask"]], ids="-".join)
def test_a_vectorized_map(varying, random):
    operands = {
        "queries": random.normal(size=(2, 3, 2, 4)),
        "x": random.normal(size=(2, 5, 2, 4)),
        "ids": random.integers(-1, 3, (2, 8)),
        "gather": random.integers(0, 5, (2, 8)),
        "mask": random.random((2, 8)) < 0.8,
    }
    operands = {name: tf.constant(value) for name, value in operands.items()}

    def compute(own):
        queries, x, ids, gather, mask = (
            {name: a[0] for name, a in operands.items()} | own
        ).values()
        with tf.GradientTape() as tape:
            tape.watch([queries, x])
            logits = tps.dot(queries, x, ids=ids, gather=gather, mask=mask)
            results = [
                tps.pool(x, "attention", weights=logits, ids=ids, gather=gather, num_groups=3),
                tps.log_softmax(logits, ids=ids, num_groups=3),
                tps.broadcast(queries, ids=ids, mask=mask) ** 2,
            ]
        return results, list(map(tf.convert_to_tensor, tape.gradient(results, [queries, x])))

    assert_vectorizes(compute, {name: operands[name] for name in varying})


def attention_step(watched, **options):
    """The graph of a step on 1,000 edges of 10 nodes, with 4 heads of 16 features."""

    def step(nodes, senders, receivers):
        edges = {"gather": senders, "ids": receivers}
        with tf.GradientTape() as tape:
            tape.watch(sources := [nodes[name] for name in watched])
            logits = tps.dot(nodes["queries"], nodes["keys"], **edges)
            result = tps.pool(nodes["values"], "attention", weights=logits, **edges, num_groups=10)
        return tape.gradient(result, sources)

    nodes = dict.fromkeys(["queries", "keys", "values"], tf.TensorSpec([10, 4, 16]))
    index = tf.TensorSpec([1000], tf.int32)
    return (
        tf.function(step, autograph=False, **options)
        .get_concrete_function(nodes, index, index)
        .graph
    )


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
def test_graph_attention_has_nothing_of_edges_times_features(jit_compile):
    graph = attention_step(["queries", "keys", "values"], jit_compile=jit_compile)
    # The only unknown size is that of a sparse gradient, which lists each node at most once.
    shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
    assert max(np.prod([size or 10 for size in shape]) for shape in shapes) == 1000 * 4
    assert sum(op.type in POOL_AND_SPREAD for op in graph.get_operations()) == 5


@pytest.mark.parametrize(
    ("watched", "backward"),
    [("values", ["x"]), ("queries", ["weights", "pool"]), ("keys", ["weights", "x"])],
)
def test_only_the_gradients_that_a_tape_wants_are_computed(watched, backward):
    steps = [
        op.get_attr("gradients").decode() if op.type == "PartialSum>Spread" else "pool"
        for op in attention_step([watched]).get_operations()
        if op.type in POOL_AND_SPREAD
    ]
    assert steps == ["weights", "pool", *backward]


def test_the_gradient_of_a_dot_lists_each_gathered_row_once():
    table = tf.Variable(tf.ones([1000, 2]))
    with tf.GradientTape() as tape:
        products = tps.dot([[1, 2], [4, 8]], table, gather=[900, 3, 900, -1], lengths=[1, 2])
    gradient = tape.gradient(products, table)
    assert gradient.indices.numpy().tolist() == [3, 900]
    assert gradient.values.numpy().tolist() == [[4, 8], [5, 10]]


TWO, FOUR = np.ones((2, 3), np.float32), np.ones((4, 3), np.float32)
NESTED = [[[1.0, 2, 3]], [[4, 5, 6]]]
BAD_SHAPES = [
    (tps.broadcast, "one entry per group, shape [3, 3], not [2, 3]", {"lengths": [1, 1, 1]}),
    (tps.broadcast, "one entry per group, shape [1, 3], not [2, 3]", {"splits": [0, 1]}),
    (tps.broadcast, "has batch dimensions [3], but x has shape [2, 3]", {"ids": [[0]] * 3}),
    (tps.broadcast, "is no place for the rows of x, of shape [2, 3]", {"ids": [[[0]]]}),
    (tps.broadcast, "shape [..., groups, 2], not [2]", {"ranges": [0, 1]}),
    (tps.broadcast, "ids must have at least one dimension", {"ids": 0}),
    (tps.broadcast, "ids has 2 entries, but num_rows = 3", {"ids": [0, 1], "num_rows": 3}),
    (tps.broadcast, "one entry per row, shape [2], not [3]", {"ids": [0, 1], "mask": [True] * 3}),
    (tps.broadcast, "one entry per row, shape [2, 4], not [4]", {"mask": [True] * 4}),
    (tps.broadcast, "give an axis", {"x": TWO[None], "num_rows": 2}),
    (tps.broadcast, "num_rows = -1 is negative", {"num_rows": -1}),
    (tps.dot, "one entry per group, shape [3, 3], not [2, 3]", {"lengths": [1, 1, 1]}),
    (tps.dot, "one entry per group, shape [2, 2], not [2, 3]", {"x": FOUR[:, :2], "ids": [0] * 4}),
    (tps.dot, "one entry per group, shape [3], not [2, 3]", {}),
    (tps.dot, "ids has 2 entries for the 4 rows", {"ids": [0, 1]}),
    (tps.dot, "needs an axis of features", {"queries": TWO[:, 0], "x": FOUR[:, 0], "ids": [0] * 4}),
]


def as_arrays(operands):
    return {name: np.array(value) for name, value in operands.items()}


def with_defaults(function, operands):
    return ({"queries": TWO, "x": FOUR} if function is tps.dot else {"x": TWO}) | operands


@pytest.mark.parametrize(("function", "message", "operands"), BAD_SHAPES)
def test_a_bad_shape(function, message, operands):
    operands = with_defaults(function, operands)
    with pytest.raises(ValueError, match=re.escape(message)):
        function(**operands)
    with pytest.raises(tf.errors.InvalidArgumentError):
        UNKNOWN["ranks"](lambda given: [function(**given)], as_arrays(operands))


@pytest.mark.parametrize(("function", "message", "operands"), BAD_SHAPES[::6])
def test_a_bad_shape_in_a_portable_graph(function, message, operands):
    operands = as_arrays(with_defaults(function, operands))
    words = re.split(r"[\d\[]", message)[0]  # the values come after the message
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        with_unknown_ranks(lambda given: function(**given), operands)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "needs num_rows or a mask", lambda: tps.broadcast(TWO)),
        (ValueError, "but is a scalar", lambda: tps.broadcast(TWO, mask=True)),
        (TypeError, "needs numbers or bools", lambda: tps.broadcast(["a"], ids=[0])),
        (TypeError, "needs a dense x", lambda: tps.broadcast(tf.ragged.constant([[1]]), ids=[0])),
        (TypeError, "dot needs float data, but x is int32", lambda: tps.dot([1], [[1]])),
        (TypeError, "queries must be real", lambda: tps.dot([1j], [[1.0]])),
        (
            ValueError,
            r"x of shape .2, None, None.*ragged_rank=1",
            lambda: tps.dot(TWO, tf.ragged.constant(NESTED)),
        ),
        (TypeError, "not None", lambda: tps.dot(None, FOUR)),
        (TypeError, "log_softmax needs float data", lambda: tps.log_softmax([1], axis=0)),
        (ValueError, "log_softmax needs a grouping", lambda: tps.log_softmax(TWO)),
    ],
)
def test_other_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("function", "message", "operands"),
    [
        (tps.broadcast, "ids[1] = 2 is not below num_groups = 2", {"ids": [0, 2]}),
        (tps.broadcast, "lengths[1] = -2 is negative", {"lengths": [3, -2]}),
        (tps.broadcast, "splits[2] = 1 is less than the 3", {"splits": [0, 3, 1]}),
        (tps.broadcast, "[1, 5) ends past the 4 rows", {"ranges": [[0, 1], [1, 5]], "num_rows": 4}),
        (tps.dot, "ids[3] = 2 is not below num_groups = 2", {"ids": [0, 0, 1, 2]}),
        (tps.dot, "gather[1] = 4 is not one of the 4 rows", {"gather": [0, 4], "ids": [0, 1]}),
    ],
)
def test_a_bad_index(function, message, operands, run_to_raise):
    operands = with_defaults(function, operands)
    x = operands.pop("x")
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(message)):
        run_to_raise(lambda x: function(x=x, **operands), x)


def test_the_portable_route_refuses_rows_that_int32_would_wrap():
    with tps.portable(), pytest.raises(tf.errors.InvalidArgumentError, match="4294967297 rows are"):
        tps.broadcast([1.0], lengths=[1], num_rows=2**32 + 1)


def test_where_a_portable_graph_cannot_raise_results_turn_nan():
    def compute(ids, gather):
        rows = tps.broadcast([[1.0, 2], [4, 8]], ids=ids)
        return rows, tps.dot(TWO, FOUR, gather=gather, lengths=[1, 1])

    rows, products = compiled(compute, [[0, 2], [1, 1]], [0, 4])
    np.testing.assert_array_equal(rows, [[NAN, NAN], [8, 8]])
    np.testing.assert_array_equal(products, [3, NAN])
