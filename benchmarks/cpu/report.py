"""Markdown tables that print as they grow, and marks against targets."""

import sys
from collections.abc import Sequence


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(header: Sequence[str], caption: str = "") -> None:
    print(f"\n{caption}\n" if caption else "")
    print_row(*header)
    print_row(*["---"] * len(header))


class Targets:
    """Writes figures. If targets are shown, each has its verdict, as in "3.9× (3.5 ✓)"."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self.verdicts: list[bool] = []

    def mark(self, text: str, target: str, is_met: bool) -> str:
        if not self.shown:
            return text
        self.verdicts.append(is_met)
        return f"{text} ({target} {'✓' if is_met else '**missed**'})"

    def at_least(self, ratio: float, target: float | None) -> str:
        text = f"{figure(ratio)}×"
        return text if target is None else self.mark(text, f"{target:g}", ratio >= target)

    def at_most(self, ratio: float, target: float) -> str:
        return self.mark(f"{ratio:.2f}×", f"≤ {target:g}", ratio <= target)
