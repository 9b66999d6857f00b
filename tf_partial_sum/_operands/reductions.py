"""The table of reductions, free of any framework.

A test holds it against that of cc/core/reductions.h, which also has the arithmetic.
"""

import functools
import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

# The kinds of data.
FLOAT, INTEGER, COMPLEX, BOOL = "float", "integer", "complex", "bool"
REAL = (FLOAT, INTEGER)
ANY = (FLOAT, INTEGER, COMPLEX, BOOL)
# The families.
FOLD, PRODUCT, PLACE, PICK, COUNT = "fold", "product", "place", "pick", "count"
QUANTILE, DISTINCT = ORDER_STATISTICS = "quantile", "distinct"  # which the op Select computes
# Whether there are weights. They need float data.
NEVER, OPTIONAL, REQUIRED = "never", "optional", "required"


class Reduction(NamedTuple):
    family: str
    kinds: tuple[str, ...]
    weights: str = NEVER
    is_linear: bool = False  # without weights
    empty: float = 0
    alias_of: str | None = None  # the name that the ops know it by
    of_bools: str | None = None  # the dtype of its result for bool data, which it takes as numbers
    ddof_power: float = 0  # it grows by this power of n / (n - ddof)
    quantile: Fraction | None = None

    @property
    def is_index(self) -> bool:
        """Whether the result is int64, and has no gradient."""
        return self.family in (PLACE, COUNT, DISTINCT)

    @property
    def ignores_weights(self) -> bool:
        """Whether it may share a list with weighted reductions, though it takes none itself."""
        return self.family in (PICK, COUNT)


@functools.lru_cache(maxsize=1024)
def _order_statistic(name: str) -> Reduction | None:
    if name == "nunique":
        return Reduction(DISTINCT, (*REAL, BOOL))
    percentile = re.fullmatch(r"p([0-9]+(\.[0-9]+)?)", "p50" if name == "median" else name)
    if not percentile or (quantile := Fraction(percentile[1]) / 100) > 1:
        return None
    return Reduction(QUANTILE, (FLOAT,), quantile=quantile.limit_denominator(2**31 - 1))


class _Table(dict[str, Reduction]):
    """It lists the reductions of the op Pool, and also looks up the order statistics."""

    def __missing__(self, name: str) -> Reduction:
        if row := _order_statistic(name):
            return row
        raise KeyError(name)


REDUCTIONS = _Table(
    {
        "sum": Reduction(FOLD, (*REAL, COMPLEX), OPTIONAL, is_linear=True, of_bools="int64"),
        "mean": Reduction(FOLD, (*REAL, COMPLEX), OPTIONAL, is_linear=True, of_bools="float32"),
        "sqrt_n": Reduction(FOLD, (FLOAT, COMPLEX), OPTIONAL, is_linear=True),
        "prod": Reduction(PRODUCT, REAL, empty=1),
        "min": Reduction(FOLD, REAL),
        "max": Reduction(FOLD, REAL),
        "argmin": Reduction(PLACE, REAL, empty=-1),
        "argmax": Reduction(PLACE, REAL, empty=-1),
        "var": Reduction(FOLD, (FLOAT,), OPTIONAL, ddof_power=1),
        "std": Reduction(FOLD, (FLOAT,), OPTIONAL, ddof_power=0.5),
        "logsumexp": Reduction(FOLD, (FLOAT,), empty=-math.inf),
        "attention": Reduction(FOLD, (FLOAT,), REQUIRED),
        "first": Reduction(PICK, ANY, is_linear=True),
        "last": Reduction(PICK, ANY, is_linear=True),
        "count": Reduction(COUNT, (*REAL, BOOL)),
        "any": Reduction(FOLD, (BOOL,), alias_of="max"),
        "all": Reduction(FOLD, (BOOL,), empty=1, alias_of="min"),
    }
)


def names_of(reduce: Any) -> tuple[str, ...]:
    """The one name, or the list of names, as a tuple of known ones."""
    names = tuple(reduce) if isinstance(reduce, list | tuple) else (reduce,)
    for name in names or [reduce]:
        if not isinstance(name, str) or not (name in REDUCTIONS or _order_statistic(name)):
            known = ", ".join([*REDUCTIONS, "nunique", "median", "p0 to p100 (such as p99.9)"])
            raise ValueError(f"unknown reduction {name!r}; choose from {known}")
    return names


def check_reductions(names: tuple[str, ...], kind: str | None, dtype: str, weighted: bool) -> None:
    """Raises unless there is this list of reductions of data of this kind."""
    uses_weights = any(REDUCTIONS[name].weights != NEVER for name in names)
    for name in names:
        if not (weighted and uses_weights and REDUCTIONS[name].ignores_weights):
            _check_reduction(name, kind, dtype, weighted)


def _check_reduction(name: str, kind: str | None, dtype: str, weighted: bool) -> None:
    reduction = REDUCTIONS[name]
    if weighted and reduction.weights == NEVER:
        takers = ", ".join(other for other, row in REDUCTIONS.items() if row.weights != NEVER)
        raise ValueError(f"{name!r} takes no weights; they go with {takers}")
    if not weighted and reduction.weights == REQUIRED:
        raise ValueError(f"{name!r} needs weights, which are its logits")
    kinds = (FLOAT,) if weighted else reduction.kinds + (BOOL,) * bool(reduction.of_bools)
    if kind not in kinds:
        raise TypeError(
            f"{'weighted ' * weighted}{name!r} needs {' or '.join(kinds)} data, "
            f"but x is {dtype}; cast it first"
        )
