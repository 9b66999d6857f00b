"""The table of reductions in Python, held against the one in C++ and against the ops."""

import pytest
import tensorflow as tf

from tf_partial_sum._operands.dtypes import KINDS, accumulator
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._operands.reductions import ANY, REDUCTIONS
from tf_partial_sum._routes.native import library


def names_for(known_as):
    return [name for name, row in REDUCTIONS.items() if (row.alias_of or name) == known_as]


def test_both_tables_have_the_same_reductions():
    assert list(library.reductions()) == [name for name in REDUCTIONS if names_for(name)]


@pytest.mark.parametrize("known_as", library.reductions())
def test_both_tables_have_the_same_row(known_as):
    rows = [REDUCTIONS[name] for name in names_for(known_as)]
    kinds = {kind: any(kind in row.kinds for row in rows) for kind in ANY}
    for row in rows:
        columns = ("family", "weights", "is_linear", "is_index")
        assert library.reductions()[known_as] == kinds | {at: getattr(row, at) for at in columns}


def succeeds(function, *arguments):
    try:
        function(*arguments)
    except (TypeError, ValueError, tf.errors.InvalidArgumentError):
        return False
    return True


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("known_as", library.reductions())
def test_the_op_takes_what_the_table_allows_and_computes_it(known_as, weighted):
    is_index = REDUCTIONS[known_as].is_index

    def run_op(dtype):
        x, weights = tf.ones([1], dtype), [tf.ones([1], accumulator(dtype))] * weighted
        types = [tf.int64 if is_index else dtype]
        [result] = library.ops.partial_sum_pool(
            x, [], [], [], weights, [], "whole", [], [known_as], [7], types
        )
        assert result.numpy() in (0, 1)

    for dtype in KINDS:
        allowed = [
            succeeds(plan_for, (name,), (None,), dtype, weighted) for name in names_for(known_as)
        ]
        is_cast_first = dtype == tf.bool and REDUCTIONS[known_as].of_bools is not None
        assert succeeds(run_op, dtype) == (any(allowed) and not is_cast_first), dtype
