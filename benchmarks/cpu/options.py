"""What the command line tells each part."""

from typing import NamedTuple

from benchmarks.cpu.report import Targets


class Pace(NamedTuple):
    rounds: int
    seconds: float  # that a contender runs in each

    def finer(self) -> "Pace":
        """For near ties, which one quiet moment on a shared machine would otherwise decide."""
        return Pace(3 * self.rounds, self.seconds / 3)


class Options(NamedTuple):
    targets: Targets
    quick: bool = False
    tensorflow_only: bool = False
    sketches: bool = False
    chart: str | None = None

    @property
    def pace(self) -> Pace:
        return Pace(1, 0.06) if self.quick else Pace(3, 0.15)
