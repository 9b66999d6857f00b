"""Markdown tables that print as they grow, and marks against targets."""

import sys
from collections.abc import Mapping, Sequence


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
    """Writes figures. If targets are shown, each has its verdict, as in "3.9× (3.5 ✓)".

    Beside a miss stands the same figure for the sketch, if there is one.
    """

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self.verdicts: list[bool] = []
        # For each miss that a sketch shares, whether that came closer. If not, it shows less.
        self.shared_misses: list[bool] = []

    def mark(self, text: str, target: str, is_met: bool, sketch: str = "") -> str:
        if not self.shown:
            return text
        self.verdicts.append(is_met)
        return f"{text} ({target} {'✓' if is_met else f'**missed**{sketch}'})"

    def _beside(self, sketch: float, is_met: bool, is_closer: bool) -> str:
        self.shared_misses += [] if is_met else [is_closer]
        return f", sketch {figure(sketch)}×{' ✓' * is_met}"

    def at_least(self, peer: float, times: Mapping[str, float], target: float | None) -> str:
        """How many times as fast as the peer we are."""
        ratio, beside = peer / times["ours"], ""
        if target is None:
            return f"{figure(ratio)}×"
        if ratio < target and "sketch" in times:
            sketch = peer / times["sketch"]
            beside = self._beside(sketch, sketch >= target, sketch > ratio)
            if sketch >= target and (dispatched := times.get("dispatched sketch")):
                beside += f", dispatched {peer / dispatched:.2f}×"
        return self.mark(f"{figure(ratio)}×", f"{target:g}", ratio >= target, beside)

    def at_most(self, ratio: float, target: float, sketch: float | None = None) -> str:
        beside = ""
        if ratio > target and sketch:
            beside = self._beside(sketch, sketch <= target, sketch < ratio)
        return self.mark(f"{ratio:.2f}×", f"≤ {target:g}", ratio <= target, beside)
