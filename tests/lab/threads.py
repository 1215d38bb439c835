"""Single threads of a running weir."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from .daemon import Weir
from .support import wait_for

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


def thread_named(weir: Weir, name: str) -> Path:
    """Its directory under /proc."""
    threads = Path(f"/proc/{weir.process.popen.pid}/task").iterdir()
    return next(each for each in threads if (each / "comm").read_text().strip() == name)


def sleeps(weir: Weir, name: str) -> int:
    """How often the thread has given up its CPU."""
    status = (thread_named(weir, name) / "status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


def reads(weir: Weir, name: str) -> int:
    """How often the thread has called read()."""
    counts = thread_named(weir, name) / "io"
    if not counts.exists():
        pytest.skip("this kernel does not count a thread's system calls")
    return int(counts.read_text().split("syscr:")[1].split()[0])


def waited_on(weir: Weir, name: str) -> list[str]:
    """What the descriptors are that the thread gives to ppoll() when it next sleeps."""
    def call() -> list[str] | None:
        words = (thread / "syscall").read_text().split()
        return words if len(words) > 3 and 0 < int(words[2], 16) < 100 else None

    thread = thread_named(weir, name)
    address, count = (int(word, 16) for word in wait_for(call, "the thread to wait")[1:3])
    with open(thread / "mem", "rb", buffering=0) as memory:
        memory.seek(address)
        return [os.readlink(thread / "fd" / str(descriptor))
                for descriptor, in struct.iter_unpack("i4x", memory.read(8 * count))]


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
