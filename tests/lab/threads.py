"""Single threads of a running weir."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from .daemon import Weir

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


def thread_named(weir: Weir, name: str) -> Path:
    """Its directory under /proc."""
    threads = Path(f"/proc/{weir.process.popen.pid}/task").iterdir()
    return next(each for each in threads if (each / "comm").read_text().strip() == name)


def sleeps(weir: Weir, name: str) -> int:
    """How often the thread has given up its CPU."""
    status = (thread_named(weir, name) / "status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


@contextmanager
def frozen(weir: Weir, name: str) -> Iterator[None]:
    """Stops the thread, as a debugger does."""
    thread = int(thread_named(weir, name).name)
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip(f"cannot stop a thread: {os.strerror(ctypes.get_errno())}")
    ptrace(PTRACE_INTERRUPT, thread, None, None)
    os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)
