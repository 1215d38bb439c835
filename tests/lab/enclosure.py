"""Runs a process in PID and mount namespaces of its own, so that nothing it made outlives it.

    the process that was started: passes signals on, and gives the exit status
      `- the namespaces' init: ends what is left when the run or that process has ended
           `- the run, with its own /proc, /dev/shm and /run/netns

As a program, it runs its arguments that way. It imports nothing of the lab, and so needs no scapy.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
PR_SET_PDEATHSIG = 1
SI_KERNEL = 0x80
INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
ORPHANED = signal.SIGUSR1
GRACE = 5.0  # seconds in which a tool can put a setting of the host back
MOUNTS = """
mount --make-rslave /
mount -t proc proc /proc
mount -t tmpfs -o nosuid,nodev shm /dev/shm
mkdir -p /run/netns
mount -t tmpfs -o mode=755 netns /run/netns
"""

libc = ctypes.CDLL(None)


def supervise(child: int) -> int:
    """Passes interrupts on, and returns the child's exit status as a shell gives it."""
    while (event := signal.sigwaitinfo({signal.SIGCHLD, ORPHANED, *INTERRUPTS})).si_signo \
            != ORPHANED:
        # What a terminal sends has reached the child as well. A script would ignore SIGINT.
        if event.si_signo in INTERRUPTS and event.si_code != SI_KERNEL:
            os.kill(child, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status
    return 1


def end_the_rest() -> None:
    """Asks the namespace's processes to end. The kernel kills those that outlast its init."""
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            with suppress(ProcessLookupError):
                os.kill(int(name), signal.SIGTERM)
    deadline = time.monotonic() + GRACE
    with suppress(ChildProcessError):
        while (left := deadline - time.monotonic()) > 0:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                signal.sigtimedwait({signal.SIGCHLD}, left)


def enclose() -> None:
    """Returns in the new namespaces, or at once without the right to make them."""
    if libc.unshare(CLONE_NEWNS | CLONE_NEWPID) != 0:
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, ORPHANED, *INTERRUPTS})
    parent = os.pidfd_open(os.getpid())
    if init := os.fork():
        os._exit(supervise(init))
    libc.prctl(PR_SET_PDEATHSIG, ORPHANED, 0, 0, 0)
    if select.select([parent], [], [], 0)[0]:
        os._exit(1)
    os.close(parent)
    subprocess.run(["sh", "-ec", MOUNTS], check=True)
    if run := os.fork():
        status = supervise(run)
        end_the_rest()
        os._exit(status)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if __name__ == "__main__":
    enclose()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
