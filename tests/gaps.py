"""Data with NaN in it, and the oracle's formulas for one column at a time."""

import dataclasses

import numpy as np


@dataclasses.dataclass
class Options:
    """`forward` and `backward` turn a formula into an `each` for the oracle."""

    skipna: bool = False
    min_count: int = 1
    ddof: int = 0
    empty: float | None = None

    def columns(self, name, x):
        """Yields each column that is not empty, its rows, and the factor that `ddof` gives."""
        for column in range(x.shape[1]):
            kept = np.flatnonzero(~np.isnan(x[:, column]) | (not self.skipna))
            ddof = self.ddof * (name in ("var", "std"))
            if len(kept) >= max(1 if name == "count" else self.min_count, ddof + 1):
                ratio = len(kept) / (len(kept) - ddof)
                yield [column], kept, np.sqrt(ratio) if name == "std" else ratio

    def forward(self, formula, empty):
        def each(name, x, w, rows):
            results = np.full(x.shape[1], empty, np.float64)
            for column, kept, factor in self.columns(name, x):
                value = formula(name, x[kept][:, column], w[kept], np.array(rows)[kept])
                results[column] = empty if value is None else value * factor
            return results

        return each

    def backward(self, formula):
        def each(name, x, w, upstream):
            parts = np.zeros((2, *x.shape))
            for column, kept, factor in self.columns(name, x):
                own = formula(name, x[kept][:, column], w[kept], upstream[column] * factor)
                parts[:, kept, column[0]] = np.squeeze(np.broadcast_arrays(*own), -1)
            return parts

        return each


def with_gaps(random, problem):
    """Some columns have no NaN, and some have little else."""
    x = problem.x
    rates = random.choice([0, 0.2, 0.9], x.shape[-1:] if x.ndim > problem.axis + 1 else ())
    return dataclasses.replace(
        problem, x=np.where(random.random(x.shape) < rates, np.nan, x).astype(x.dtype)
    )
