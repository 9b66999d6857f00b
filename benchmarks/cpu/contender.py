"""What is timed, and the formulas that peers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Contender(NamedTuple):
    """Both calls block until done. They return the results, and then any gradient."""

    family: str
    formulation: str
    forward: Callable[[], Sequence[Any]]
    with_backward: Callable[[], Sequence[Any]] | None


class Primitives(NamedTuple):
    """What a peer has."""

    reduce: Callable[[str, Any], Any]  # sum, mean, min or max
    to_rows: Callable[[Any], Any]
    constant: Callable[[Any], Any]  # stops the gradient
    math: Any  # has exp, log and sqrt


def compose(names: Sequence[str], x: Any, peer: Primitives) -> list[Any]:
    """The stable formulas for std and logsumexp. A mean is computed once."""
    mean = peer.reduce("mean", x) if {"mean", "std"} & set(names) else None

    def result(name: str) -> Any:
        if name == "std":
            centred = x - peer.to_rows(peer.constant(mean))
            return peer.math.sqrt(peer.reduce("mean", centred * centred))
        if name == "logsumexp":
            top = peer.reduce("max", peer.constant(x))
            return top + peer.math.log(peer.reduce("sum", peer.math.exp(x - peer.to_rows(top))))
        return mean if name == "mean" else peer.reduce(name, x)

    return [result(name) for name in names]
