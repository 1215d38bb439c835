"""What is compared: parts, which have rows, which have a trial for each contender."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


class Failure(Exception):
    """A trial could not be run, or its contender did not do the work."""


@dataclass(frozen=True)
class Settings:
    vpp: Path | None
    quick: bool

    def flows(self, wanted: int) -> int:
        return min(wanted, 2000) if self.quick else wanted


@dataclass(frozen=True)
class Metric:
    unit: str
    more_is_better: bool = False
    has_ratio: bool = True


CYCLES = Metric("cycles a packet")
BYTES = Metric("bytes a flow")
MPPS = Metric("Mpps", more_is_better=True)
WAITING = Metric("% of its time", more_is_better=True, has_ratio=False)
GBITS = Metric("Gbit/s", more_is_better=True)
TRANSACTIONS = Metric("transactions/s", more_is_better=True)
LATENCIES = {percent: Metric(f"µs at p{percent}") for percent in (50, 90, 99)}
REQUESTS = Metric("requests/s", more_is_better=True)
REPEATED_SYNS = Metric("repeated SYNs", has_ratio=False)
FAILED_REQUESTS = Metric("failed requests", has_ratio=False)


@dataclass(frozen=True)
class Figure:
    best: float
    median: float


Figures = dict[Metric, Figure]


def combined(metric: Metric, figures: Sequence[Figure]) -> Figure:
    """The best of the best, and the median of the medians."""
    better = max if metric.more_is_better else min
    return Figure(better(figure.best for figure in figures),
                  statistics.median(figure.median for figure in figures))


def summary(metric: Metric, *samples: float) -> Figures:
    return {metric: combined(metric, [Figure(sample, sample) for sample in samples])}


@dataclass(frozen=True)
class Trial:
    """Starts a contender, measures it, and ends it."""
    run: Callable[[Settings], Figures]
    needs_vpp: bool = False


@dataclass(frozen=True)
class Goal:
    """A bound on the ratio, or with `absolute` on the first contender's own figure."""
    bound: float
    at_most: bool = False
    absolute: bool = False

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.at_most else value >= self.bound


@dataclass(frozen=True)
class Line:
    label: str
    metric: Metric
    goal: Goal | None = None


@dataclass(frozen=True)
class Row:
    name: str
    trials: Sequence[Trial]
    lines: Sequence[Line]
    flows: int = 0


@dataclass(frozen=True)
class Part:
    """One table. Its ratios say how many times as good the first contender is as the second."""
    name: str
    title: str
    contenders: Sequence[str]
    rows: Sequence[Row]
    packages: Sequence[str] = ()


@dataclass
class Outcome:
    """What one contender's trials of one row gave."""
    rounds: list[Figures] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def figure(self, metric: Metric) -> Figure | None:
        return combined(metric, [each[metric] for each in self.rounds]) if self.rounds else None


# For each row that was run, by its name, in the order of its part's contenders.
Results = dict[str, list[Outcome]]
