"""JAX's contender."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cpu.contender import Contender, Primitives, compose
from benchmarks.cpu.workloads import Array, Workload


@functools.lru_cache(1)
def _operands(work: Workload) -> Any:
    sizes = np.maximum(np.bincount(work.ids, minlength=work.groups), 1)[:, None]
    return jax.tree.map(jnp.array, (work.table, work.ids, sizes.astype(work.x.dtype), work.rows))


def contenders(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    options = {"indices_are_sorted": work.lengths is not None, "mode": "promise_in_bounds"}

    def forward(x: Any, ids: Any, sizes: Any, rows: Any) -> list[Any]:
        def reduce(name: str, values: Any) -> Any:
            if name == "mean":
                return reduce("sum", values) / sizes
            return getattr(jax.ops, f"segment_{name}")(values, ids, work.groups, **options)

        peer = Primitives(reduce, lambda of: of.at[ids].get(**options), jax.lax.stop_gradient, jnp)
        return compose(names, x if rows is None else x.at[rows].get(mode=options["mode"]), peer)

    def with_backward(upstream: Any, x: Any, *indices: Any) -> list[Any]:
        results, pull_back = jax.vjp(lambda x: forward(x, *indices), x)
        return [*results, *pull_back([upstream] * len(results))]

    operands = jnp.array(upstream), *_operands(work)
    first, second = jax.jit(forward), jax.jit(with_backward)
    yield Contender(
        "JAX",
        "segment",
        lambda: jax.block_until_ready(first(*operands[1:])),
        lambda: jax.block_until_ready(second(*operands)),
    )
