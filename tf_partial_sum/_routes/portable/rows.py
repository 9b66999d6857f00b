"""The functions that give a result for each row, in stock ops."""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._routes.portable.folds import Parts, gather_repeatedly, owners, place, take
from tf_partial_sum._routes.portable.layout import CheckedSizes, dimensions, extent, length
from tf_partial_sum._routes.portable.matrix import Matrix, nan_unless, narrow, widen
from tf_partial_sum._routes.portable.reductions import log_shares, shares
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size, with_groups_of

_TOO_MANY = "{rows} rows are too many: the portable route takes fewer than 2**31"


def _finish(matrix: Matrix, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """A bad bound leaves it open which rows were meant, so it spoils its whole example."""
    layout, width = matrix.layout, length(rows, 1)
    examples = tf.reshape(rows, [layout.batch, layout.outer * layout.rows, width])
    examples = nan_unless(tf.reduce_all(matrix.bounds.sound, -1, keepdims=True), examples)
    return narrow(tf.reshape(examples, [layout.all_rows, width]), dtype)


def _normalize(
    call: Call, formula: Callable[[Parts, tf.Tensor], tf.Tensor], unused: float
) -> tf.Tensor:
    matrix = Matrix(call)
    picks = matrix.picks
    ordered = formula(matrix.segments, take(matrix.x, picks, -math.inf))
    places = place(tf.range(length(picks)) + 1, picks, picks >= 0, matrix.layout.all_rows) - 1
    result = _finish(matrix, take(ordered, places, unused), call.x.dtype)
    return tf.reshape(result, dimensions(call.x))


def softmax(call: Call, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "softmax"):
        return _normalize(call, shares, 0)


def log_softmax(call: Call, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "log_softmax"):
        return _normalize(call, log_shares, -math.inf)


def _used_rows(matrix: Matrix, rows: tf.Tensor) -> tf.Tensor:
    return take(rows, tf.where(matrix.used, matrix.numbers[:, 0], -1), 0)


def _to_rows(matrix: Matrix, per_group: tf.Tensor) -> tf.Tensor:
    bounds, rows = matrix.bounds, matrix.layout.all_rows
    if bounds.covered is None:
        return _used_rows(matrix, _down_the_tree(matrix, per_group))
    ids = bounds.ids
    if ids is None:
        ids = owners(tf.concat([[0], bounds.ends, [rows + 1]], 0), rows + 1)[:-1]
    return take(per_group, tf.where(matrix.used, ids, -1), 0, gather_repeatedly)


def _down_the_tree(matrix: Matrix, per_range: tf.Tensor) -> tf.Tensor:
    """Each range adds its value to the nodes that a pool would read."""
    tree = matrix.tree
    senders = tf.zeros_like(tree.picks) + tf.range(length(tree.picks))[:, None]
    nodes = Grouping("ids", tf.reshape(tree.picks, [-1]), tf.cast(sum(tree.sizes), tf.int64))
    messages = Matrix(read_call(per_range, nodes, gather=tf.reshape(senders, [-1])))
    return tree.descend(messages.sum(messages.x))


def broadcast(call: Call, rows: Size, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "broadcast"):
        x, grouping, geometry, sizes = call.x, call.grouping, call.geometry, CheckedSizes()
        operands = [x, *(operand for _, operand in grouping.named())]
        is_static = all(operand.shape.is_fully_defined() for operand in operands)
        if geometry is None or tf.is_tensor(rows) or not is_static:
            geometry = sizes.geometry_of_broadcast(x, grouping, rows)
        shape, _, axis = geometry
        count = rows if tf.is_tensor(rows) else scalar(rows, tf.int64)
        sizes.require(count <= tf.int32.max, _TOO_MANY, rows=count)
        with tf.control_dependencies(sizes.checks):
            # It stands for data with these rows. LiteRT fails on it if its sizes are int64.
            front = shape[: axis + 1]
            stand_in = tf.zeros(
                tf.cast(front, tf.int32) if tf.is_tensor(front) else front, tf.int32
            )
            if call.geometry is not None:
                stand_in.set_shape(call.geometry.data[: axis + 1])
            grouping = with_groups_of(x, grouping)._replace(mask=None)
            matrix = Matrix(read_call(stand_in, grouping, call.grouping.mask, axis=-1, warns=False))
            width = extent(x, axis + int(grouping.index is not None))
            per_group = widen(tf.reshape(x, [length(matrix.sound), width]))
        return tf.reshape(_finish(matrix, _to_rows(matrix, per_group), x.dtype), shape)


def dot(call: Call, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "dot"):
        matrix = Matrix(call._replace(grouping=with_groups_of(call.queries, call.grouping)))
        layout = matrix.layout
        with tf.control_dependencies(layout.checks):
            queries = widen(tf.reshape(call.queries, [length(matrix.sound), layout.width]))
        terms = _to_rows(matrix, nan_unless(matrix.sound, queries)) * _used_rows(matrix, matrix.x)
        terms = tf.reshape(_finish(matrix, terms, terms.dtype), layout.data_shape())
        return tf.cast(tf.reduce_sum(terms, -1), call.x.dtype)
