"""A brute-force `pool` in NumPy and Python integers, one group at a time.

It shares no code with the package. Gradients are the textbook formulas; test_derivatives.py checks
the package against finite differences too.
"""

import math

import numpy as np

INDEX_VALUED = ("argmin", "argmax", "count")
EMPTY = {"prod": 1, "argmin": -1, "argmax": -1, "logsumexp": -np.inf, "all": True}


def members(rows, count, ranges=None, splits=None, lengths=None, ids=None):
    """The rows of each group of one example."""
    if ranges is not None:
        return [list(range(start, end)) for start, end in ranges.tolist()]
    if lengths is not None:
        splits = np.concatenate([[0], np.cumsum(lengths.astype(np.int64))])
    if splits is not None:
        return [list(range(splits[at], splits[at + 1])) for at in range(len(splits) - 1)]
    if ids is not None:
        return [np.flatnonzero(ids == group).tolist() for group in range(count)]
    return [list(range(rows))]


def each_group(shape, axis, mask=None, num_groups=None, **grouping):
    """Yields (the index of a slice, a group's number, its unmasked rows)."""
    mask = None if mask is None else np.broadcast_to(mask, shape[: axis + 1])
    for front in np.ndindex(*shape[:axis]):
        own = {
            name: index[front[: index.ndim - (2 if name == "ranges" else 1)]]
            for name, index in grouping.items()
        }
        for group, rows in enumerate(members(shape[axis], num_groups, **own)):
            yield front, group, [row for row in rows if mask is None or mask[(*front, row)]]


def count_groups(num_groups=None, **grouping):
    for name, index in grouping.items():
        if name == "ids":
            return (
                int(index.astype(np.int64).max(initial=-1)) + 1
                if num_groups is None
                else num_groups
            )
        return index.shape[-2] if name == "ranges" else index.shape[-1] - (name == "splits")
    return 1


def _wrap(number, dtype):
    info = np.iinfo(dtype)
    return (number - info.min) % 2**info.bits + info.min


def _of_integers(name, column, dtype):
    numbers = [int(number) for number in column]
    if name == "mean":
        return abs(sum(numbers)) // len(numbers) * (1 if sum(numbers) > 0 else -1)
    return _wrap(sum(numbers) if name == "sum" else math.prod(numbers), dtype)


def _softmax(logits):
    top = logits.max(0)
    shares = np.exp(logits - top)
    return np.where(top == -np.inf, 0, shares / shares.sum(0))


def _divisor(name, w):
    return {"sum": 1.0, "mean": w.sum(), "sqrt_n": np.sqrt((w * w).sum())}[name]


def _deviations(x, w):
    x = x - x[w.argmax()]  # so that equal rows give exactly 0
    return x - (w * x).sum(0) / w.sum()


def reduce_rows(name, x, w, rows):
    """Reduces [rows, columns]. None stands for an empty result."""
    if name in ("first", "last"):
        return x[0 if name == "first" else -1]
    if name in ("argmin", "argmax"):
        return np.array(rows)[getattr(x, name)(0)]
    if name == "count":
        return len(x)
    if x.dtype.kind in "iu" and name in ("sum", "mean", "prod"):
        return np.array([_of_integers(name, column, x.dtype) for column in x.T], x.dtype)
    if name == "attention":
        return None if w.max() == -np.inf else (_softmax(w) * x).sum(0)
    if name in ("sum", "mean", "sqrt_n"):
        return None if _divisor(name, w) == 0 else (w * x).sum(0) / _divisor(name, w)
    if name == "logsumexp":
        top = x.max(0)
        return np.where(np.isinf(top), top, top + np.log(np.exp(x - top).sum(0)))
    if name in ("var", "std"):
        if w.sum() == 0:
            return None
        variance = (w * _deviations(x, w) ** 2).sum(0) / w.sum()
        return variance if name == "var" else np.sqrt(variance)
    return getattr(x, name)(0)


def pull_back(name, x, w, upstream):
    """The gradients for the [rows, columns] of one group, and each column's for its weights."""
    result = reduce_rows(name, x, w, None)
    if result is None:
        return 0 * x, 0 * x
    if name == "attention":
        return upstream * _softmax(w), upstream * _softmax(w) * (x - result)
    if name in ("sum", "mean", "sqrt_n"):
        divisor = _divisor(name, w)
        growth = {"sum": 0, "mean": 1, "sqrt_n": w / divisor}[name]
        return upstream * w / divisor, upstream * (x - result * growth) / divisor
    if name in ("var", "std"):
        deviations, variance = _deviations(x, w), reduce_rows("var", x, w, None)
        slope = 1 if name == "var" else np.where(result == 0, 0, 1 / (2 * result))
        slope = upstream * slope / w.sum()
        return slope * 2 * w * deviations, slope * (deviations**2 - variance)
    if name in ("first", "last"):
        share = (np.arange(len(x)) == (0 if name == "first" else len(x) - 1))[:, None]
    elif name in ("min", "max"):
        tied = (x == result) | np.isnan(x)
        share = tied / tied.sum(0)
    elif name == "prod":
        share = np.stack([np.delete(x, row, 0).prod(0) for row in range(len(x))])
    else:
        share = _softmax(x)
    return upstream * share, 0 * x


def scale_of_result(name, x, w, rows):
    """The size of the terms behind one group's result, which their roundings are a share of."""
    if name in ("sum", "mean", "sqrt_n", "attention"):
        return reduce_rows(name, np.abs(x), w if name == "attention" else np.abs(w), rows)
    if name in ("min", "max", "first", "last", "prod"):  # nothing cancels
        return 0
    top = np.abs(x).max(0)
    return {"var": top * top, "logsumexp": top + 1}.get(name, top)


def scale_of_pull_back(name, x, w, upstream):
    """As `pull_back`, with the sizes of the terms added wherever it subtracts."""
    of_rows, of_columns = map(np.abs, pull_back(name, x, w, upstream))
    top = np.abs(x).max(0)
    if name in ("var", "std"):
        spread = reduce_rows(name, x, w, None)
        slope = 2 if name == "var" else np.where(spread == 0, 0, 1 / spread)
        slope = np.abs(upstream) * slope * top / w.sum()
        of_rows, of_columns = of_rows + slope * w, of_columns + slope * np.ptp(x, 0)
    elif name in ("mean", "sqrt_n", "attention"):
        of_columns = of_columns + of_rows * top / (1 if name == "attention" else np.abs(w))
    return of_rows, of_columns


def _prepare(x, axis, weights, gather):
    """The data as [..., rows, columns], in float64 if it is float, its weights as
    [..., rows, heads], the shape of a row, and that of the weights once they are repeated."""
    if x.dtype.kind not in "iubc":
        x = x.astype(np.float64)
    if gather is not None:
        x = x[np.clip(gather, 0, len(x) - 1)]
    front = x.shape[: axis + 1]
    weights = np.ones(front) if weights is None else weights.astype(np.float64)
    full = x.shape[: weights.ndim]
    return (
        x.reshape(*front, math.prod(x.shape[axis + 1 :])),
        np.broadcast_to(weights, full).reshape(*front, math.prod(full[axis + 1 :])),
        x.shape[axis + 1 :],
        full,
    )


def _each_head(data, weights):
    """Yields a head's number as a slice, and its columns."""
    heads = weights.shape[-1]
    for head in range(heads):
        width = data.shape[-1] // heads
        yield slice(head, head + 1), slice(head * width, (head + 1) * width)


def pool(
    x, name, axis, mask=None, weights=None, gather=None, empty=None, each=reduce_rows, **grouping
):
    """`axis` counts from the front. Float results are float64."""
    data, weights, inner, _ = _prepare(x, axis, weights, gather)
    grouping["num_groups"] = count = count_groups(**grouping)
    result = np.full(
        (*data.shape[:axis], count, data.shape[-1]),
        EMPTY.get(name, 0) if empty is None else empty,
        np.int64 if name in INDEX_VALUED else data.dtype,
    )
    with np.errstate(all="ignore"):
        for front, group, rows in each_group(data.shape, axis, mask, **grouping):
            for head, columns in _each_head(data, weights) if rows else ():
                value = each(name, data[front][rows, columns], weights[front][rows, head], rows)
                if value is not None:
                    result[front][group, columns] = value
    is_whole = len(grouping) == 1
    return result.reshape((*data.shape[:axis], *([] if is_whole else [count]), *inner))


def gradients(
    x, name, axis, upstream, mask=None, weights=None, gather=None, each=pull_back, **grouping
):
    """The float64 gradients for x and for the weights."""
    given = None if weights is None else weights.shape
    data, weights, inner, full = _prepare(x, axis, weights, gather)
    grouping["num_groups"] = count = count_groups(**grouping)
    upstream = upstream.astype(np.float64).reshape(*data.shape[:axis], count, data.shape[-1])
    of_data, of_weights = np.zeros(data.shape), np.zeros(weights.shape)
    with np.errstate(all="ignore"):
        for front, group, rows in each_group(data.shape, axis, mask, **grouping):
            for head, columns in _each_head(data, weights) if rows else ():
                own = data[front][rows, columns], weights[front][rows, head]
                of_rows, of_columns = each(name, *own, upstream[front][group, columns])
                of_data[front][rows, columns] += of_rows
                of_weights[front][rows, head] += of_columns.sum(1, keepdims=True)
    repeated = tuple(at for at, size in enumerate(given or ()) if size != full[at])
    of_weights = of_weights.reshape(full).sum(repeated, keepdims=True)
    of_data = of_data.reshape(*data.shape[:-1], *inner)
    if gather is None:
        return of_data, of_weights
    of_table = np.zeros(x.shape)
    np.add.at(of_table, np.clip(gather, 0, len(x) - 1), of_data)
    return of_table, of_weights


def broadcast(x, shape, axis, mask=None, **grouping):
    """`shape` is that of the result. Float results are float64."""
    x = x if x.dtype.kind in "iubc" else x.astype(np.float64)
    x, result = x if grouping else np.expand_dims(x, axis), np.zeros(shape, x.dtype)
    with np.errstate(all="ignore"):
        for front, group, rows in each_group(shape, axis, mask, x.shape[axis], **grouping):
            result[front][rows] += x[front][group]
    return result


def log_softmax(x, axis, upstream, mask=None, **grouping):
    """The float64 result, and the gradient for x."""
    result, gradient = np.full(x.shape, -np.inf), np.zeros(x.shape)
    with np.errstate(all="ignore"):
        for front, _, rows in each_group(x.shape, axis, mask, **grouping):
            if rows:
                logits, own = (each[front][rows].astype(np.float64) for each in (x, upstream))
                gaps, is_void = logits - logits.max(0), logits.max(0) == -np.inf
                logs = gaps - np.log(np.exp(gaps).sum(0))
                result[front][rows] = np.where(is_void, -np.inf, logs)
                gradient[front][rows] = np.where(is_void, 0, own - np.exp(logs) * own.sum(0))
    return result, gradient


def result_scales(x, name, axis, **keywords):
    """For each result, from its own group's rows alone."""
    return pool(x, name, axis, **keywords | {"empty": 0}, each=scale_of_result)


def gradient_scales(x, name, axis, upstream, **keywords):
    """For each entry of the gradients, from the groups that hold its row alone."""
    return gradients(x, name, axis, upstream, **keywords, each=scale_of_pull_back)
