"""What the command line tells each part."""

from typing import NamedTuple

from benchmarks.cpu.report import Targets


class Pace(NamedTuple):
    rounds: int
    seconds: float  # that a contender runs in each


class Options(NamedTuple):
    targets: Targets
    quick: bool = False
    tensorflow_only: bool = False
    sketches: bool = False
    chart: str | None = None

    @property
    def pace(self) -> Pace:
        return Pace(1, 0.06) if self.quick else Pace(3, 0.15)
