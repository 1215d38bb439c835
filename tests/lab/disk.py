"""A file system that soon runs full."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .daemon import Weir
from .namespace import Namespace


@contextmanager
def small_disk(machine: Namespace, weir: Weir, directory: Path) -> Iterator[Path]:
    """Mounts 64 KiB where only this weir sees it. The path that it gives outlasts weir."""
    directory.mkdir(exist_ok=True)
    inside = ["nsenter", "--mount", "--target", weir.process.popen.pid]
    machine.run(*inside, "mount", "-t", "tmpfs", "-o", "size=64k", "none", directory)
    holder = machine.spawn(*inside, "sh", "-c", "echo entered; exec sleep 600")
    holder.wait_for_output("entered")
    try:
        yield Path(f"/proc/{holder.popen.pid}/root{directory}")
    finally:
        holder.stop()


def fill(file: Path) -> None:
    """Makes the file take all that is left of a small disk."""
    with open(file, "wb", buffering=0) as filler:
        filler.write(bytes(1 << 20))
    if os.statvfs(file).f_bavail:
        raise OSError(errno.EFBIG, "the disk is not a small one", str(file))


def private_disk(machine: Namespace, size: str) -> Path:
    """A file system that lasts as long as the machine, and is mounted nowhere else."""
    directory = machine.directory / "disk"
    directory.mkdir()
    holder = machine.spawn("unshare", "--mount", "sh", "-c",
                           f"mount -t tmpfs -o size={size} none {directory} && echo mounted && "
                           "exec sleep 600")
    holder.wait_for_output("mounted")
    return Path(f"/proc/{holder.popen.pid}/root{directory}")
