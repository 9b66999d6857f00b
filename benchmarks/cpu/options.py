"""What the command line tells each part."""

from typing import NamedTuple

from benchmarks.cpu.report import Targets


class Options(NamedTuple):
    targets: Targets
    quick: bool = False
    tensorflow_only: bool = False
    chart: str | None = None

    @property
    def seconds(self) -> float:
        """How long a contender runs in each round."""
        return 0.04 if self.quick else 0.2
