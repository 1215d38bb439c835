"""The programs of an earlier release, built from git history and kept in the build directory."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from .support import QUICK_CPPFLAGS, ROOT, program

FIRST_RELEASE = "83bf910"


def is_in_history(commit: str) -> bool:
    return bool(shutil.which("git")) and subprocess.run(
        ["git", "-C", ROOT, "cat-file", "-e", f"{commit}^{{commit}}"],
        capture_output=True).returncode == 0


def read(commit: str, path: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, "show", f"{commit}:{path}"], text=True)


def build(commit: str) -> Path:
    """Returns the directory that holds its weir and weirctl."""
    place = Path(program("releases"), commit)
    source, output = place / "source", place / "source/build"
    place.mkdir(parents=True, exist_ok=True)
    with open(place / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (place / "weir").exists():
            return place
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir()
        subprocess.check_call(["git", "-C", ROOT, "archive", "-o", place / "source.tar", commit])
        shutil.unpack_archive(place / "source.tar", source)
        # Unoptimized, which builds soonest. A later compiler may find new things to warn of.
        subprocess.check_call(["meson", "setup", output, source, "-Doptimization=0",
                               "-Ddebug=false", "-Dwerror=false", "-Dtests=false",
                               "-Dman=disabled", f"-Dc_args={QUICK_CPPFLAGS}"])
        subprocess.check_call(["ninja", "-C", output, "weir", "weirctl"])
        for name in ("weirctl", "weir"):
            (output / name).rename(place / name)
        shutil.rmtree(source)
        (place / "source.tar").unlink()
        # Under sudo, the build directory's owner must still be able to remove it.
        owner = place.parent.parent.stat()
        for directory in (place.parent, place):
            os.chown(directory, owner.st_uid, owner.st_gid)
    return place


@contextmanager
def programs_of(directory: Path) -> Iterator[None]:
    """Meanwhile, the lab starts that directory's weir and weirctl."""
    with mock.patch.dict(os.environ, WEIR_BUILD=str(directory)):
        yield
