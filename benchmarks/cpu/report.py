"""Markdown tables, and marks against targets."""

from collections.abc import Sequence


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def at_least(ratio: float, target: float | None) -> str:
    """As in "3.9× (3.5 ✓)"."""
    verdict = "" if target is None else f" ({target:g} {'✓' if ratio >= target else '**missed**'})"
    return f"{figure(ratio)}×{verdict}"


def at_most(ratio: float, target: float) -> str:
    return f"{ratio:.2f}× (≤ {target:g} {'✓' if ratio <= target else '**missed**'})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
