"""The rules for shapes, free of any framework. cc/core/shapes.cc has them for the ops."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# None stands for an unknown size or rank.
Shape = tuple[int | None, ...] | None


class Geometry(NamedTuple):
    """Tuples and numbers, or tensors where the shapes were tensors."""

    data: Any  # the shape of x after the gather
    batch_rank: Any
    axis: Any  # of the rows, from the front


class Sizes:
    """What the rules do with shapes. This is for tuples, and _routes/sizes.py for tensors."""

    def rank(self, shape: Any) -> Any:
        return len(shape)

    def last(self, shape: Any) -> Any:
        return shape[-1]

    def join(self, front: Any, back: Any) -> Any:
        return front + back

    def least(self, a: Any, b: Any) -> Any:
        return min(a, b)

    def most(self, a: Any, b: Any) -> Any:
        return max(a, b)

    def less(self, shape: Any, amount: int) -> Any:
        return tuple(None if size is None else size - amount for size in shape)

    def stretched(self, shape: Any, data: Any, axis: Any) -> Any:
        """With the size of the data for each 1, but for one along the axis."""
        return tuple(
            data[at] if size == 1 and at != axis and at < len(data) else size
            for at, size in enumerate(shape)
        )

    def both(self, a: Any, b: Any) -> Any:
        return a and b

    def fit(self, a: Any, b: Any) -> Any:
        return len(a) == len(b) and all(None in (m, n) or m == n for m, n in zip(a, b, strict=True))

    def require(self, holds: Any, message: str, **values: Any) -> None:
        if not holds:
            texts = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
            raise ValueError(message.format(**texts))


_SQUEEZE = (
    " If {name} is a column, squeeze its last axis, or declare it as keras.Input((), ...), "
    "not keras.Input((1,), ...)."
)


def _batch_hint(kind: str, index: Any) -> str:
    if not isinstance(index, tuple) or kind == "ranges" or len(index) < 2:
        return ""
    rule = (
        f". The leading dimensions of {kind}, of shape {list(index)}, are batch dimensions: each "
        "example has its own groups, and the rows lie on the next axis of x."
    )
    return rule + _SQUEEZE.format(name=kind) * (index[-1] == 1)


def column_warning(kind: str, shapes: Mapping[str, Shape]) -> str | None:
    """A column of ids fits a column of data, but as a batch whose examples have one row each."""
    index, rows = shapes.get(kind), shapes.get("gather", shapes["x"])
    if kind not in ("ids", "lengths") or index is None or rows is None or len(index) != len(rows):
        return None
    if len(index) < 2 or (index[-1], rows[-1]) != (1, 1) or index[-2] == 1:
        return None
    return (
        f"{kind} of shape {list(index)} has a batch dimension, so this is {index[-2] or 'several'} "
        "batches of one row each, and no two rows are pooled." + _SQUEEZE.format(name=kind)
    )


def _batch_rank(kind: str, index: Any, sizes: Sizes) -> Any:
    """Checks what it can of the grouping's shape alone."""
    if index is None:
        return 0
    rank = sizes.rank(index)
    if kind == "ranges":
        message = "ranges must have shape [..., groups, 2], not {shape}"
        sizes.require(sizes.both(rank >= 2, sizes.fit(index[-1:], (2,))), message, shape=index)
        return rank - 2
    sizes.require(rank > 0, kind + " must have at least one dimension")
    if kind == "splits":
        sizes.require(sizes.last(index) != 0, "splits needs at least one boundary")
    return rank - 1


def _check_batch(kind: str, index: Any, x: Any, batch_rank: Any, sizes: Sizes) -> None:
    message = kind + " of shape {shape} has batch dimensions {batch}, but x has shape {x}"
    message, batch = message + _batch_hint(kind, index), index[:batch_rank]
    sizes.require(sizes.fit(batch, x[:batch_rank]), message, shape=index, batch=batch, x=x)


def _check_per_row(shapes: Mapping[str, Any], geometry: Geometry, sizes: Sizes) -> None:
    data, _, axis = geometry
    per_row = data[: axis + 1]
    for name in ("mask", "weights"):
        if (shape := shapes.get(name)) is None:
            continue
        rank = sizes.most(sizes.rank(shape), axis + 1) if name == "weights" else axis + 1
        message = name + " must have one entry per row, shape {wanted}, not {shape}"
        values = {"wanted": per_row, "shape": shape}
        if isinstance(shape, tuple) and shape[axis + 1 :] == (1,) and len(shape) > len(data[:rank]):
            message += "." + _SQUEEZE.format(name=name)
        elif isinstance(shape, tuple) and rank > axis + 1:
            message += ". For heads more sizes may follow, each 1 or that of the data, {data}"
            values["data"] = data
        sizes.require(sizes.fit(sizes.stretched(shape, data, axis), data[:rank]), message, **values)


def _check_per_group(
    name: str, kind: str, shapes: Mapping[str, Any], geometry: Geometry, sizes: Sizes
) -> None:
    """The operand must have the shape that pooling the data would give."""
    (data, batch_rank, axis), shape = geometry, shapes[name]
    if kind == "whole":
        groups = data[:0]
    elif kind == "ids":
        groups = sizes.join(shape, (1,))[: axis + 1][-1:]  # any number of them
    else:
        groups = sizes.less(shapes[kind][batch_rank : batch_rank + 1], int(kind == "splits"))
    wanted = sizes.join(sizes.join(data[:axis], groups), data[axis + 1 :])
    message = name + " must have one entry per group, shape {wanted}, not {shape}"
    sizes.require(sizes.fit(shape, wanted), message, wanted=wanted, shape=shape)


def geometry_of(
    kind: str, axis: int | None, shapes: Mapping[str, Any], sizes: Sizes
) -> Geometry | None:
    """Checks the shapes, and works out the geometry unless an unknown rank is in the way.

    `shapes` has "x", and whichever there are of "gather", "mask", "weights", "queries" and the
    grouping.
    """
    rank, fit, require = sizes.rank, sizes.fit, sizes.require
    x, gather, index = shapes["x"], shapes.get("gather"), shapes.get(kind)
    for name in ("x", "gather"):
        if shapes.get(name) is not None:
            require(rank(shapes[name]) > 0, name + " must have at least one dimension")
    batch_rank = _batch_rank(kind, index, sizes)
    if any(name in shapes and shapes[name] is None for name in ("x", "gather", kind)):
        return None

    data = x if gather is None else sizes.join(gather, x[1:])
    if axis is not None:
        front = axis + rank(data) if axis < 0 else axis
    elif gather is not None:
        front = rank(gather) - 1
    elif index is not None:
        front = batch_rank
    elif "queries" in shapes:  # the last axis is not one of rows
        front = sizes.least(sizes.most(rank(data) - 2, 0), 1)
    else:
        require(rank(data) <= 3, "give an axis to pool x of shape {shape}", shape=data)
        front = sizes.least(rank(data) - 1, 1)
    named = front if axis is None else axis
    require(
        sizes.both(batch_rank <= front, front < rank(data)),
        "axis {axis} is not an axis of x, of shape {shape}, after its {batch} batch dimensions"
        + _batch_hint(kind, index),
        axis=named,
        shape=data,
        batch=batch_rank,
    )
    if gather is not None:
        message = "axis {axis} is not the last axis of gather, of shape {shape}"
        require(fit((front + 1,), (rank(gather),)), message, axis=named, shape=gather)

    if index is not None:
        _check_batch(kind, index, data, batch_rank, sizes)
    if index is not None and kind == "ids":
        message = "ids has {entries} entries for the {rows} rows of x" + _batch_hint(kind, index)
        entries, rows = sizes.last(index), sizes.last(data[: front + 1])
        require(fit((entries,), (rows,)), message, entries=entries, rows=rows)
    geometry = Geometry(data, batch_rank, front)
    _check_per_row(shapes, geometry, sizes)
    if "queries" in shapes:
        message = "dot needs an axis of features after that of the rows, but x has shape {shape}"
        require(front + 1 < rank(data), message + _batch_hint(kind, index), shape=x)
    if shapes.get("queries") is not None:
        _check_per_group("queries", kind, shapes, geometry, sizes)
    return geometry


def geometry_of_broadcast(
    kind: str, axis: int | None, shapes: Mapping[str, Any], rows: Any, sizes: Sizes
) -> Geometry | None:
    """The same, where "x" has an entry for each group, and the data is the result."""
    x, index, require = shapes["x"], shapes.get(kind), sizes.require
    batch_rank = _batch_rank(kind, index, sizes)
    if any(name in shapes and shapes[name] is None for name in ("x", kind)):
        return None

    adds_axis = index is None
    rank = sizes.rank(x) + int(adds_axis)
    if axis is not None:
        front = axis + rank if axis < 0 else axis
    elif adds_axis:
        require(rank <= 3, "give an axis to broadcast x of shape {shape}", shape=x)
        front = sizes.least(rank - 1, 1)
    else:
        front = batch_rank
    require(
        sizes.both(batch_rank <= front, front < rank),
        "axis {axis} is no place for the rows of x, of shape {shape}, after its {batch} batch "
        "dimensions" + _batch_hint(kind, index),
        axis=front if axis is None else axis,
        shape=x,
        batch=batch_rank,
    )
    data = sizes.join(sizes.join(x[:front], (rows,)), x[front + int(not adds_axis) :])
    geometry = Geometry(data, batch_rank, front)
    if index is not None:
        _check_batch(kind, index, x, batch_rank, sizes)
        _check_per_group("x", kind, shapes, geometry, sizes)
    if kind == "ids":
        message, entries = "ids has {entries} entries, but num_rows = {rows}", sizes.last(index)
        require(sizes.fit((entries,), (rows,)), message, entries=entries, rows=rows)
    _check_per_row(shapes, geometry, sizes)
    return geometry


def geometry_of_rolling(
    axis: int | None, x: Any, rows: Mapping[str, Any], queries: Mapping[str, Any], sizes: Sizes
) -> Geometry | None:
    """The same, for the shapes of operands with an entry for each row, or for each query.

    The first of `rows` tells the default axis. Each operand has some of the dimensions before it.
    """
    rank, require, operands = sizes.rank, sizes.require, {**rows, **queries}
    for name, shape in {"x": x, **operands}.items():
        if shape is not None:
            require(rank(shape) > 0, name + " must have at least one dimension")
    if x is None or any(shape is None for shape in operands.values()):
        return None

    lead = next(iter(rows), None)
    hint = "" if lead is None or axis is not None else _batch_hint(lead, rows[lead])
    if axis is not None:
        front = axis + rank(x) if axis < 0 else axis
    else:
        front = 0 if lead is None else rank(rows[lead]) - 1
    message = "axis {axis} is not an axis of x, of shape {shape}" + hint
    require(
        sizes.both(front >= 0, front < rank(x)),
        message,
        axis=front if axis is None else axis,
        shape=x,
    )
    batch_rank = 0
    for name, shape in operands.items():
        own = sizes.least(rank(shape) - 1, front)
        count, unit = (x[: front + 1], "row") if name in rows else (operands["at"], "time of at")
        wanted = sizes.join(x[:own], count[-1:])
        message = f"{name} must have one entry per {unit}" + ", shape {wanted}, not {shape}" + hint
        require(
            sizes.fit(sizes.stretched(shape, wanted, own), wanted),
            message,
            wanted=wanted,
            shape=shape,
        )
        batch_rank = sizes.most(batch_rank, own)
    return Geometry(x, batch_rank, front)
