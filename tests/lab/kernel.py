"""Debian's kernel and a small initramfs for the guest. They are unpacked, never installed."""

import fcntl
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .support import program

# What the guest needs to mount the host's directories; it loads the rest from one of those.
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p")


class Unavailable(Exception):
    """This machine cannot run the guest, for the reason given."""


def output(*command: object, directory: Path | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, text=True)
    if done.returncode != 0:
        raise Unavailable(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def unpack(root: Path) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name)
        package = re.search(r"Depends: (\S+)", output("apt-cache", "depends", "linux-image-amd64"))
        if not package:
            raise Unavailable("apt knows no linux-image-amd64; run apt-get update")
        output("apt-get", "download", package[1], directory=scratch)
        output("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "root")
        [modules] = scratch.glob("root/lib/modules/*")
        output("depmod", "--basedir", scratch / "root", modules.name)
        (scratch / "root").rename(root)


class Kernel:
    """Kept under the build directory, so that only the first use downloads it."""

    def __init__(self) -> None:
        self.root = Path(program("guest-kernel"))
        with open(program("guest-kernel.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.root.exists():
                unpack(self.root)
        [self.image] = self.root.glob("boot/vmlinuz-*")
        self.version = self.image.name.removeprefix("vmlinuz-")

    def boot_modules(self) -> list[Path]:
        """In the order in which they load."""
        lines = output("modprobe", "--dirname", self.root, "--set-version", self.version,
                       "--show-depends", "--all", *BOOT_MODULES)
        return list(map(Path, dict.fromkeys(re.findall(r"^insmod (\S+)", lines, re.MULTILINE))))

    def write_initramfs(self, file: Path, script: str) -> None:
        """`script` runs under busybox as the first process, once the boot modules are in."""
        with tempfile.TemporaryDirectory() as name:
            tree, modules = Path(name), self.boot_modules()
            for source in [*modules, Path(shutil.which("busybox") or "/bin/busybox")]:
                shutil.copy(source, tree)
            loading = "".join(f"/busybox insmod /{module.name}\n" for module in modules)
            (tree / "init").write_text(f"#!/busybox sh\n{loading}{script}")
            (tree / "init").chmod(0o755)
            names = "\n".join(path.name for path in tree.iterdir())
            with file.open("wb") as archive:
                subprocess.run(["cpio", "--quiet", "-o", "-H", "newc"], input=names.encode(),
                               cwd=tree, stdout=archive, check=True)
