"""The CPUs that the trials use, and the host's settings that they borrow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .model import Failure, Settings

HUGEPAGE = 2 << 20
MEGABYTE = 1 << 20


def device_cpu() -> int:
    return max(os.sched_getaffinity(0))


def generator_cpu() -> int:
    others = os.sched_getaffinity(0) - {device_cpu()}
    if not others:
        raise Failure("it takes two CPUs: one for the contender and one for the generator")
    return max(others)


def worker_cpus(workers: int) -> list[int]:
    return [device_cpu(), generator_cpu()] if workers > 1 else [device_cpu()]


def description() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    system = os.uname()
    return f"{model[1] if model else system.machine}, {os.cpu_count()} CPUs, Linux {system.release}"


def read_number(file: Path) -> int:
    return int(file.read_text())


@contextmanager
def at_least(setting: str, wanted: int) -> Iterator[None]:
    """Raises a sysctl of the host for a while."""
    file = Path("/proc/sys", *setting.split("."))
    before = read_number(file)
    if before >= wanted:
        yield
        return
    try:
        file.write_text(str(wanted))
        yield
    finally:
        file.write_text(str(before))


@contextmanager
def hugepages(settings: Settings, size: int) -> Iterator[None]:
    """Has that many bytes free in hugepages on the contender's NUMA node, unless it is quick."""
    if settings.quick:
        yield
        return
    node = next(Path(f"/sys/devices/system/cpu/cpu{device_cpu()}").glob("node*"), "/sys/kernel/mm")
    pool = Path(node, "hugepages/hugepages-2048kB")
    total, free = pool / "nr_hugepages", pool / "free_hugepages"
    wanted, before = -(-size // HUGEPAGE), read_number(total)
    try:
        total.write_text(str(before + max(wanted - read_number(free), 0)))
        if read_number(free) < wanted:
            raise Failure(f"it takes {size // MEGABYTE} MiB of hugepages, and the kernel found "
                          f"{read_number(free) * HUGEPAGE // MEGABYTE}")
        yield
    finally:
        total.write_text(str(before))
