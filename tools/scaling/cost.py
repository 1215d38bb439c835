"""What one step costs, and how that is read from a running weir."""

import os
import re
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lab import Weir

RUNS = 21


class Cost(NamedTuple):
    step: str
    items: int
    cpu_ms: float
    memory_mib: float


def proc_file(weir: Weir, name: str) -> Path:
    return Path("/proc", str(weir.process.popen.pid), name)


def cpu_ms(weir: Weir) -> float:
    """Of the first thread, which is the control core's. Workers poll, so theirs says nothing."""
    return int(proc_file(weir, "schedstat").read_text().split()[0]) / 1e6


def peak_mib(weir: Weir) -> float:
    """Zero once it has ended."""
    peak = re.search(r"VmHWM:\s*(\d+)", proc_file(weir, "status").read_text())
    return int(peak[1]) / 1024 if peak else 0


def since_start(weir: Weir, step: str, items: int) -> Cost:
    return Cost(step, items, cpu_ms(weir), peak_mib(weir))


class Meter:
    """Counts CPU time and the peak of resident memory from its making."""

    def __init__(self, weir: Weir) -> None:
        self.weir = weir
        proc_file(weir, "clear_refs").write_text("5")  # the peak starts again
        self.peak, self.first_ms = 0.0, cpu_ms(weir)

    def read(self, step: str, items: int) -> Cost:
        self.peak = max(self.peak, peak_mib(self.weir))
        return Cost(step, items, cpu_ms(self.weir) - self.first_ms, self.peak)


def of_step(weir: Weir, step: str, items: int, action: Callable[[], object]) -> Cost:
    meter = Meter(weir)
    action()
    return meter.read(step, items)


def of_median(weir: Weir, step: str, items: int, action: Callable[[int], object]) -> Cost:
    """For a step so short that any periodic task would outweigh it. `action` gets 1, 2, 3..."""
    costs = [of_step(weir, step, items, partial(action, run)) for run in range(1, RUNS + 1)]
    return sorted(costs)[RUNS // 2]


def of_stop(weir: Weir, step: str, items: int) -> Cost:
    """It is reaped last, because its figures go with it."""
    meter, process = Meter(weir), weir.process.popen
    weir.stopped = True
    process.send_signal(signal.SIGTERM)
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        meter.read(step, items)
        time.sleep(0.002)
    cost = meter.read(step, items)
    assert process.wait() == 0, weir.log()
    return cost
