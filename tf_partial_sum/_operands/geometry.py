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


def geometry_of(
    kind: str, axis: int | None, shapes: Mapping[str, Any], sizes: Sizes
) -> Geometry | None:
    """Checks the shapes, and works out the geometry unless an unknown rank is in the way.

    `shapes` has "x", and whichever there are of "gather", "mask", "weights" and the grouping.
    """
    rank, fit, require = sizes.rank, sizes.fit, sizes.require
    x, gather, index = shapes["x"], shapes.get("gather"), shapes.get(kind)
    for name in ("x", "gather", kind):
        if shapes.get(name) is not None and name != "ranges":
            require(rank(shapes[name]) > 0, name + " must have at least one dimension")
    batch_rank = 0 if index is None else rank(index) - (2 if kind == "ranges" else 1)
    if index is not None and kind == "ranges":
        message = "ranges must have shape [..., groups, 2], not {shape}"
        require(sizes.both(batch_rank >= 0, fit(index[-1:], (2,))), message, shape=index)
    if index is not None and kind == "splits":
        require(sizes.last(index) != 0, "splits needs at least one boundary")
    if any(name in shapes and shapes[name] is None for name in ("x", "gather", kind)):
        return None

    data = x if gather is None else sizes.join(gather, x[1:])
    if axis is not None:
        front = axis + rank(data) if axis < 0 else axis
    elif gather is not None:
        front = rank(gather) - 1
    elif index is not None:
        front = batch_rank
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

    per_row = data[: front + 1]
    if index is not None:
        message = kind + " of shape {shape} has batch dimensions {batch}, but x has shape {x}"
        message += _batch_hint(kind, index)
        batch = index[:batch_rank]
        require(fit(batch, data[:batch_rank]), message, shape=index, batch=batch, x=data)
    if index is not None and kind == "ids":
        message = "ids has {entries} entries for the {rows} rows of x" + _batch_hint(kind, index)
        entries, rows = sizes.last(index), sizes.last(per_row)
        require(fit((entries,), (rows,)), message, entries=entries, rows=rows)
    for name in ("mask", "weights"):
        if (shape := shapes.get(name)) is not None:
            message = name + " must have one entry per row, shape {wanted}, not {shape}"
            if isinstance(shape, tuple) and shape[len(per_row) :] == (1,):
                message += "." + _SQUEEZE.format(name=name)
            require(fit(shape, per_row), message, wanted=per_row, shape=shape)
    return Geometry(data, batch_rank, front)
