"""Small things that the rest of the lab shares."""

import os
import random
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
# For the builds that tests make.
QUICK_CPPFLAGS = "-include " + shlex.quote(str(ROOT / "tests/unused_intrinsics.h"))
FAMILIES = (4, 6)
PATIENCE = 20.0  # seconds; only a failing test waits this long


def program(name: str) -> str:
    return str(Path(os.environ.get("WEIR_BUILD", ROOT / "build")).resolve() / name)


def weir_command() -> list[str]:
    """Starts weir with few drivers, which is quicker, unless the test preloads something itself."""
    library = program("tests/few_drivers.so")
    usable = "LD_PRELOAD" not in os.environ and Path(library).exists()
    return ["env", f"LD_PRELOAD={library}"] * usable + [program("weir")]


def run_program(name: str, *words: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs one of the built programs, which may fail. The options are subprocess.run's."""
    options.setdefault("timeout", 3 * PATIENCE)
    command = weir_command() if (name, *words[:1]) == ("weir", "replay") else [program(name)]
    return subprocess.run([*command, *map(str, words)], capture_output=True, encoding="utf-8",
                          **options)


def assert_accepted(check: subprocess.CompletedProcess[str]) -> None:
    """`weir check` had no complaint, but that a machine with one CPU must share it."""
    complaints = [line for line in check.stderr.splitlines() if "shares CPU" not in line]
    assert (check.returncode, complaints) == (0, [])


def endpoint(address: str, port: int | str) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def payload(size: int, seed: int = 0) -> bytes:
    """Bytes without a period, so that a shifted or repeated piece shows."""
    return random.Random(seed).randbytes(size)


def worker_cpus(count: int) -> list[int]:
    """A value for `workers` that suits this machine, however few CPUs it has."""
    cpus = sorted(os.sched_getaffinity(0), reverse=True)
    return [cpus[worker % len(cpus)] for worker in range(count)]


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    return value


def balanced(stats: Json) -> bool:
    """Whether every packet is accounted for, which must hold whenever weir is at rest."""
    packets = stats["packets"]
    came = packets["received"] + packets["generated"]
    went = packets["sent"] + packets["consumed"] + packets["dropped"] + packets["held"]
    return bool(came == went and packets["dropped"] == sum(stats["drops"].values()))


def nonzero_drops(stats: Json) -> dict[str, int]:
    return {reason: count for reason, count in stats["drops"].items() if count}


def exit_on_signals() -> None:
    """Makes SIGTERM and SIGHUP unwind like Ctrl-C, so that open labs are cleaned up."""
    def interrupt(_number: int, _frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    # SIGINT too, because a shell's background jobs inherit it ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
