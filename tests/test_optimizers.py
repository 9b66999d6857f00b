"""The lazy optimizers against their rules in NumPy, and against Keras's on dense gradients."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import ROUTES

from tf_partial_sum._routes.distinct import distinct_rows
from tf_partial_sum._routes.native import library
from tf_partial_sum.layers import EmbeddingBag
from tf_partial_sum.optimizers import LazyAdagrad, LazyAdam

RATE = 0.1


class NumPyLazy:
    """A gradient is a dense array, and marks for the rows that it lists."""

    def __init__(self, kind, values, **options):
        self.kind, self.options, self.steps, self.pending = kind, options, 0, []
        self.values = [each.astype(np.float64) for each in values]
        self.slots = [np.zeros((3, *each.shape)) for each in values]
        self.averages = None

    def clipped(self, gradients):
        if limit := self.options.get("clipvalue"):
            return [each.clip(-limit, limit) for each in gradients]
        norms = [np.linalg.norm(each) for each in gradients]
        if "global_clipnorm" in self.options:
            norms = [np.linalg.norm(norms)] * len(norms)
        limit = self.options.get("clipnorm") or self.options.get("global_clipnorm") or np.inf
        return [each / max(1, norm / limit) for each, norm in zip(gradients, norms, strict=True)]

    def apply(self, gradients, marks):
        self.pending.append((gradients, marks))
        if len(self.pending) < self.options.get("gradient_accumulation_steps", 1):
            return
        gradients, marks = (zip(*each, strict=True) for each in zip(*self.pending, strict=True))
        scale = self.options.get("loss_scale_factor", 1)
        gradients = self.clipped([np.mean(each, 0) / scale for each in gradients])
        self.pending, self.steps = [], self.steps + 1
        for x, slots, gradient, rows in zip(self.values, self.slots, gradients, marks, strict=True):
            for row in np.flatnonzero(np.any(rows, 0)):
                x[row] *= 1 - RATE * self.options.get("weight_decay", 0)
                x[row] -= RATE * self.direction(gradient[row], slots[:, row])
        pairs = zip(self.averages or self.values, self.values, strict=True)
        self.averages = [(average + x) / 2 for average, x in pairs]

    def direction(self, gradient, slots):
        if self.kind is LazyAdagrad:
            slots[0] += gradient**2
            return gradient / np.sqrt(0.1 + slots[0] + 1e-7)
        slots[0] = 0.9 * slots[0] + 0.1 * gradient
        slots[1] = 0.5 * slots[1] + 0.5 * gradient**2
        slots[2] = np.maximum(slots[1], slots[2]) if self.options.get("amsgrad") else slots[1]
        correction = np.sqrt(1 - 0.5**self.steps) / (1 - 0.9**self.steps)
        return correction * slots[0] / (np.sqrt(slots[2]) + 1e-7)


def make(kind, **options):
    """With this `beta_2` the second moment falls quickly, so that `amsgrad` matters."""
    return kind(
        RATE, **options, **({"beta_2": 0.5} if issubclass(kind, keras.optimizers.Adam) else {})
    )


OPTIONS = [
    (LazyAdam, {}),
    (LazyAdagrad, {"weight_decay": 0.5, "clipvalue": 1.0}),
    (LazyAdam, {"amsgrad": True, "weight_decay": 0.5, "clipnorm": 3.0}),
    (LazyAdagrad, {"global_clipnorm": 2.0, "loss_scale_factor": 2.0}),
    (LazyAdam, {"gradient_accumulation_steps": 2, "weight_decay": 0.5, "global_clipnorm": 2.0}),
    (LazyAdam, {"use_ema": True, "ema_momentum": 0.5}),
]
each_option = pytest.mark.parametrize(
    ("kind", "options"), OPTIONS, ids=["-".join([kind.__name__, *more]) for kind, more in OPTIONS]
)


@each_option
@pytest.mark.parametrize("route", ["eager", "graph", "xla"])
def test_sparse_steps(kind, options, route, way, random):
    """A matrix, a vector and a cube have sparse gradients, and the last variable a dense one."""
    start = [random.standard_normal(shape, "f") for shape in [(12, 3), (12,), (12, 2, 2), (2, 3)]]
    variables = [keras.Variable(each) for each in start]
    optimizer, expected = make(kind, **options), NumPyLazy(kind, start, **options)
    optimizer.build(variables)

    def step(rows, values):
        sparse = [
            tf.IndexedSlices(each, tf.cast(rows, dtype), tf.shape(variable))
            for each, dtype, variable in zip(
                values, ["int32", "int64", "int32"], start, strict=False
            )
        ]
        optimizer.apply([*sparse, values[-1]], variables)

    step = ROUTES[route](step)
    for _ in range(6):
        rows = random.integers(0, 11, 6)
        values = [random.standard_normal((6, *each.shape[1:]), "f") for each in start[:-1]]
        values.append(random.standard_normal(start[-1].shape, "f"))
        step(tf.constant(rows), [tf.constant(each) for each in values])
        picks = np.arange(12)[:, None] == rows
        dense = [np.tensordot(picks, each, 1) for each in values[:-1]]
        expected.apply([*dense, values[-1]], [*[picks.any(1)] * 3, np.ones(2, bool)])
    optimizer.finalize_variable_values(variables)
    finals = expected.averages if options.get("use_ema") else expected.values
    for variable, final in zip(variables, finals, strict=True):
        np.testing.assert_allclose(variable.numpy(), final, atol=1e-5)
    assert (variables[0].numpy()[11] == start[0][11]).all()


@each_option
def test_dense_steps_are_those_of_keras(kind, options, random):
    start, results = random.standard_normal((2, 4, 3), "f"), []
    gradients = random.standard_normal((4, 2, 4, 3), "f")
    for each in (kind, getattr(keras.optimizers, kind.__name__.removeprefix("Lazy"))):
        variables, optimizer = [keras.Variable(x) for x in start], make(each, **options)
        optimizer.exclude_from_weight_decay(variables[1:])
        for gradient in gradients:
            optimizer.apply(tf.unstack(gradient), variables)
        results.append([variable.numpy() for variable in (*variables, *optimizer.variables)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_schedule_and_a_tensorflow_variable_with_a_gradient_of_no_rows(run):
    table = tf.Variable(np.ones((3, 1)))
    optimizer = LazyAdam(keras.optimizers.schedules.PiecewiseConstantDecay([0], [9.0, 0.5]), 0, 0)
    optimizer.build([table])

    def step(values, rows):
        optimizer.apply_gradients([(tf.IndexedSlices(values, rows), table)])
        return table.read_value()

    assert run(step, np.ones((0, 1)), np.zeros(0, int)).tolist() == [[1]] * 3
    np.testing.assert_allclose(run(step, np.ones((1, 1)), [1]), [[1], [0.5], [1]], 1e-6)


@pytest.mark.parametrize("row", [3, -2])
def test_a_row_outside_the_variable(row, way, run_to_raise):
    table, optimizer = keras.Variable(np.ones((3, 1), "f")), LazyAdam()
    optimizer.build([table])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"= {row} is not"):
        run_to_raise(
            lambda rows: optimizer.apply([tf.IndexedSlices(tf.ones([1, 1]), rows)], [table]) or (),
            [row],
        )


@pytest.mark.parametrize("kind", [LazyAdam, LazyAdagrad])
@pytest.mark.parametrize(("dtype", "width"), [("float32", 1), ("float32", 37), ("float64", 16)])
def test_many_rows_with_many_repeats(kind, dtype, width, cpu_target, random, tune):
    tune(elements_per_worker=1000)
    start = random.standard_normal((700, width)).astype(dtype)
    table, optimizer = keras.Variable(start), make(kind, weight_decay=0.5)
    expected = NumPyLazy(kind, [start], weight_decay=0.5)
    for _ in range(2):
        rows, dense = random.zipf(1.2, 3000) % 700, np.zeros(start.shape)
        values = random.integers(1, 9, (3000, width)).astype(dtype)
        optimizer.apply([tf.IndexedSlices(tf.constant(values), tf.constant(rows))], [table])
        np.add.at(dense, rows, values)
        expected.apply([dense], [dense.any(1)])
    np.testing.assert_allclose(table.numpy(), expected.values[0], atol=1e-6)


def test_a_float64_table_keeps_the_digits_of_its_settings(way):
    table, optimizer = tf.Variable(np.ones((2, 1))), LazyAdam(epsilon=1e-50)
    optimizer.apply([tf.IndexedSlices(tf.constant([[1.0], [0.0]], tf.float64), [0, 1])], [table])
    assert optimizer.variables[2].numpy().tolist() == [[1 - 0.9], [0]]
    assert table.numpy()[1] == 1


def test_a_step_leaves_what_was_read_before_it(way, run):
    table, optimizer = tf.Variable([[1.0], [2.0]]), LazyAdagrad(1.0, 9.0)
    optimizer.build([table])
    earlier = table.read_value()

    def step(values):
        before = table.read_value()
        optimizer.apply([tf.IndexedSlices(values, tf.constant([1]))], [table])
        return tf.concat([before, table], 1)

    np.testing.assert_allclose(run(step, [[4.0]]), [[1, 1], [2, 1.2]], 1e-6)
    assert earlier.numpy().tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variables": [0, 0]}, "given twice"),
        ({"variables": [0, 1, 2]}, "a slot must have shape"),
        ({"variables": [0, 3]}, "of the gradient's dtype"),
        ({"variables": [4, 5]}, "must have rows"),
        ({"variables": [0, 1, 2, 4, 5]}, "up to 3 slots"),
        ({"values": np.ones((2, 3), "f")}, "values of a sparse gradient must have shape"),
        ({"rows": [[0, 1]]}, "indices of a sparse gradient"),
        ({"rows": [0, -1]}, r"indices\[1\] = -1 is not in \[0, 3\)"),
        ({"rows": [-1, 3], "has_padding": True}, r"indices\[1\] = 3 is not"),
        ({"settings": [1.0]}, "settings must have shape"),
    ],
)
@pytest.mark.usefixtures("on_the_cpu")
def test_the_op_checks_all_before_it_writes(change, message):
    forms = [((3, 2), "f"), ((3, 2), "f"), ((2, 2), "f"), ((3, 2), "d"), ((), "f"), ((), "f")]
    variables = [tf.Variable(np.ones(*form)) for form in forms]
    given = {"variables": [0, 1], "values": np.ones((2, 2), "f"), "rows": [0, 1]}
    given |= {"settings": [1.0] * 5, "has_padding": False} | change
    given["variables"] = [variables[at].handle for at in given["variables"]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        library.ops.partial_sum_update_rows(**given)
    assert all((each.numpy() == 1).all() for each in variables)


def test_distinct_rows_under_xla_with_indices_that_collide(random):
    find = tf.function(distinct_rows, jit_compile=True)
    for stride in (1, 4001, 4001 * 4000 * 3999, 2**40):
        indices = random.integers(0, 700, 1000) * stride
        rows, places = (each.numpy() for each in find(tf.constant(indices)))
        np.testing.assert_array_equal(rows[places], indices)
        np.testing.assert_array_equal(np.sort(rows[rows != -1]), np.unique(indices))


def test_a_dynamic_number_of_rows_under_xla(way):
    table, optimizer = keras.Variable(np.zeros((4, 1), "f")), LazyAdagrad(1.0, 9.0)
    optimizer.build([table])

    @tf.function(jit_compile=True)
    def step(rows):
        rows = tf.boolean_mask(rows, rows > 0)
        optimizer.apply([tf.IndexedSlices(tf.cast(rows, tf.float32)[:, None], rows)], [table])

    step(tf.constant([0, 2, 0, 3, 2]))
    np.testing.assert_allclose(table.numpy()[:, 0], [0, 0, -4 / 5, -3 / 18**0.5], 1e-6)


ROWS = 1009


def recommender(**options):
    keras.utils.set_random_seed(0)
    history, item = keras.Input((3,), dtype="int32"), keras.Input((), dtype="int32")
    table = EmbeddingBag(ROWS, 4, mask_zero=True, sparse=True, **options)
    parts = [table(history), table(history[:, 1:]), table.lookup(item + 1)]
    return keras.Model([history, item], keras.ops.sum(parts[0] * parts[1] + parts[2], 1))


def batch(random):
    inputs = random.integers(0, 9, (4, 3), np.int32), random.integers(0, 9, 4, np.int32)
    return inputs, random.random(4, "f")


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize("kind", [LazyAdam, LazyAdagrad])
def test_training_goes_on_after_a_reload(kind, jit_compile, random, tmp_path):
    model, (first, second) = recommender(), (batch(random) for _ in range(2))
    model.compile(kind(RATE, weight_decay=0.1), "mse", jit_compile=jit_compile)
    [start] = model.get_weights()
    model.fit(*first, verbose=0)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(reloaded.optimizer) is kind
    for each in (model, reloaded):
        each.fit(*second, shuffle=False, verbose=0)
    np.testing.assert_allclose(reloaded.get_weights(), model.get_weights(), atol=1e-7)
    used = {*np.concatenate([np.append(x[0], x[1] + 1) for x, _ in (first, second)])} - {0}
    assert {*np.flatnonzero((model.get_weights()[0] != start).any(1))} == used


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
def test_dynamic_loss_scaling_skips_an_overflow_and_stays_lazy(jit_compile, random, tmp_path):
    batches, tables = [batch(random) for _ in range(3)], []
    for policy in ("float32", "mixed_float16"):
        model, optimizer = recommender(dtype=policy), LazyAdam(RATE, weight_decay=0.5, epsilon=0.01)
        if policy == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, 256.0)
            # Only the first example overflows, and the next repeats its rows.
            repeats = [np.repeat(each[:2], 2, 0) for each in batches[0][0]]
            batches.insert(1, (repeats, np.float32([1e9, 0, 0, 0])))
        model.compile(optimizer, "mse", jit_compile=jit_compile)
        for each in batches:
            model.train_on_batch(*each)
        tables += model.get_weights()
    model.save(tmp_path / "model.keras")
    optimizer = keras.saving.load_model(tmp_path / "model.keras").optimizer
    assert (float(optimizer.scale_loss(1.0)), type(optimizer.inner_optimizer)) == (128, LazyAdam)
    np.testing.assert_allclose(*tables, atol=1e-3)


@pytest.mark.parametrize(
    ("optimizer", "scatters"),
    [
        (keras.optimizers.SGD, 1),
        (lambda: LazyAdagrad(clipvalue=1.0), 2),
        (lambda: LazyAdam(weight_decay=0.1, global_clipnorm=1.0, loss_scale_factor=8.0), 3),
    ],
    ids=["SGD", "LazyAdagrad", "LazyAdam"],
)
@pytest.mark.usefixtures("on_the_cpu")
def test_under_xla_only_updates_in_place_write_a_table(optimizer, scatters, way, random):
    model, data = recommender(embeddings_regularizer="l2"), batch(random)
    model.compile(optimizer(), "mse")
    step, data = (
        tf.function(model.train_step, jit_compile=True),
        tf.nest.map_structure(tf.constant, data),
    )
    step(data)
    program = step.experimental_get_compiler_ir(data)(stage="optimized_hlo")
    writers = re.findall(rf"= \(?\w+\[{ROWS}\b\S* (?!parameter)([\w-]+)\(", program)
    is_one_call = way == "shortcut" and scatters > 1
    assert ("output_to_operand_aliasing" in program) == is_one_call
    expected = [] if is_one_call else ["scatter"] * scatters
    assert [each for each in writers if each != "fusion"] == expected
    inputs = re.findall(rf"\[{ROWS},4\]\S* parameter\((\d+)\)", program[program.index("ENTRY") :])
    assert len(inputs) == scatters
    assert set(inputs) <= set(re.findall(r"\((\d+), \{\}, \w+-alias\)", program))


@pytest.mark.usefixtures("on_the_cpu")
def test_outside_xla_a_step_leaves_the_table_and_its_slots_where_they_are(way, random):
    model = recommender(embeddings_regularizer="l2")
    model.compile(LazyAdam(weight_decay=0.1), "mse", jit_compile=False)

    def addresses():
        model.train_on_batch(*batch(random))
        variables = (*model.weights, *model.optimizer.variables[2:])
        return [
            np.asarray(memoryview(each.value.read_value_no_copy())).ctypes.data
            for each in variables
        ]

    assert addresses() == addresses() == addresses()
