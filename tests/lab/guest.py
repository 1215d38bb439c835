"""A QEMU guest on the lab's networks: Debian's kernel, an IOMMU and two NUMA nodes.

    guest = Guest(lab, [Nic(site.lan)])
    guest.modprobe("virtio_net", "ipip")
    guest.run("ip", "link", "set", guest.interface(0), "up")

It sees the host's /usr and /etc and the build directory, read-only. `guest.directory` has the same
path on both sides, and both can write there.
"""

import itertools
import json
import shlex
import shutil
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .kernel import Kernel, Unavailable
from .network import Lab, Network
from .support import program, wait_for

QEMU = "qemu-system-x86_64"
PATIENCE = 240.0  # the CPU is emulated
CPUS = {0: [0, 1], 1: [2, 3]}  # by NUMA node
LACP_GROUP_MASK = 1 << 2  # a bridge otherwise keeps frames for 01:80:c2:00:00:02 to itself
# With fixed addresses, QEMU translates a program once and not each time that it starts. The rest is
# work that is slow on an emulated CPU.
QUICKER = "norandmaps mitigations=off no5lvl init_on_alloc=0 cryptomgr.notests"

INIT = """
# DPDK loads no driver from under a directory that all may write.
/busybox chmod 755 /
/busybox mkdir -p /proc /sys /dev /run /tmp /var
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox mount -t devtmpfs dev /dev
/busybox ln -s /run /var/run
for name in bin sbin lib lib64; do /busybox ln -s usr/$name /$name; done
{mounts}
export PATH=/usr/sbin:/usr/bin
cd {directory}
: >booted
# Each line on the console names a script to start.
while read -r job; do
    (/bin/sh "$job.sh" >"$job.out" 2>&1 </dev/null; echo $? >"$job.status") &
done
"""


@dataclass
class Nic:
    """A virtio card with Toeplitz RSS."""
    network: Network
    node: int = 0
    queues: int = 1


class Job:
    """A command that has been started in the guest."""

    def __init__(self, guest: "Guest", stem: Path) -> None:
        self.guest, self.stem = guest, stem

    def read(self, suffix: str) -> str:
        self.guest.check_alive()
        file = self.stem.with_suffix(suffix)
        return file.read_text(errors="replace") if file.exists() else ""

    def output(self) -> str:
        return self.read(".out")

    def wait(self) -> int:
        return int(wait_for(lambda: self.read(".status"), "a command in the guest", PATIENCE))

    def wait_for_output(self, text: str) -> None:
        wait_for(lambda: text in self.output() or self.read(".status"), repr(text), PATIENCE)
        assert text in self.output(), f"it ended early:\n{self.output()}"

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        pid = wait_for(lambda: self.read(".pid"), "the command to start", PATIENCE)
        self.guest.shell(f"kill {pid.strip()} || true")
        return self.wait()


class Guest:
    def __init__(self, lab: Lab, nics: Sequence[Nic], name: str = "guest") -> None:
        """Returns once it has booted. Raises Unavailable if this machine cannot run it."""
        for needed in (QEMU, "busybox", "cpio", "depmod"):
            if not shutil.which(needed):
                raise Unavailable(f"{needed} is not installed")
        self.lab, self.nics, self.kernel = lab, nics, Kernel()
        self.directory = lab.directory / name
        self.directory.mkdir()
        self.console = self.directory / "console.log"
        self.serial = itertools.count()
        self.shares = [Path("/usr"), Path("/etc"), Path(program(".")), self.directory]
        self.kernel.write_initramfs(self.directory / "initramfs", self.init_script())
        with self.console.open("wb") as console:
            self.qemu = subprocess.Popen(lab.switch.command(*self.arguments()),
                                         stdin=subprocess.PIPE, stdout=console, stderr=console,
                                         start_new_session=True, bufsize=0)
        lab.cleanup.callback(self.qemu.communicate)
        lab.cleanup.callback(self.qemu.kill)
        wait_for(lambda: self.check_alive() and (self.directory / "booted").exists(),
                 "the guest to boot", PATIENCE)

    def init_script(self) -> str:
        mounts = []
        for number, path in enumerate(self.shares):
            options = "rw" if path == self.directory else "ro,cache=loose"
            where = shlex.quote(str(path))
            mounts += [f"/busybox mkdir -p {where}",
                       f"/busybox mount -t 9p -o trans=virtio,msize=512000,{options} "
                       f"share{number} {where}"]
        return INIT.format(mounts="\n".join(mounts), directory=self.directory)

    def arguments(self) -> list[object]:
        words: list[object] = [
            QEMU, "-machine", "q35,kernel-irqchip=split", "-accel", "tcg,thread=multi",
            "-cpu", "max", "-smp", "4,sockets=2,cores=2", "-m", "2G", "-nodefaults", "-no-reboot",
            "-nic", "none", "-display", "none", "-serial", "stdio",
            "-qmp", f"unix:{self.directory}/monitor,server=on,wait=off",
            "-device", "intel-iommu,intremap=on,caching-mode=on",
            "-kernel", self.kernel.image, "-initrd", self.directory / "initramfs",
            # On a busy host the kernel would find its timer too slow, and panic.
            "-append", "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt no_timer_check "
                       + QUICKER,
        ]
        for node, cpus in CPUS.items():
            words += ["-object", f"memory-backend-ram,id=m{node},size=1G",
                      "-numa", f"node,nodeid={node},cpus={cpus[0]}-{cpus[-1]},memdev=m{node}"]
        for number, path in enumerate(self.shares):
            mode = "" if path == self.directory else ",readonly=on"
            words += ["-fsdev", f"local,id=f{number},path={path},security_model=none,"
                                f"multidevs=remap{mode}",
                      "-device",
                      f"virtio-9p-pci,fsdev=f{number},mount_tag=share{number},bus=pcie.0"]
        for number, nic in enumerate(self.nics):
            words += self.plug(number, nic)
        return words

    def plug(self, number: int, nic: Nic) -> list[str]:
        """Makes the card's tap. A card has a NUMA node only behind an expander bridge."""
        tap, several = self.lab.switch_port(), nic.queues > 1
        self.lab.switch.configure(
            f"tuntap add {tap} mode tap vnet_hdr" + " multi_queue" * several,
            f"link set {tap} mtu {nic.network.mtu} master br-{nic.network.name} up",
            f"link set {tap} type bridge_slave group_fwd_mask {LACP_GROUP_MASK}")
        return [
            "-device", f"pxb-pcie,id=pxb{number},bus_nr={self.bus(number) - 1},"
                       f"numa_node={nic.node},bus=pcie.0",
            "-device", f"pcie-root-port,id=rp{number},chassis={number + 1},bus=pxb{number}",
            "-netdev", f"tap,id=n{number},ifname={tap},script=no,downscript=no,vhost=off,"
                       f"queues={nic.queues}",
            "-device", f"virtio-net-pci,id=card{number},netdev=n{number},bus=rp{number},"
                       f"disable-legacy=on,speed=10000,duplex=full,"
                       f"iommu_platform=on,romfile=,vectors={2 * nic.queues + 2}"
                       + ",mq=on,rss=on,hash=on" * several,
        ]

    @staticmethod
    def bus(number: int) -> int:
        return 0x41 + 0x10 * number

    def pci_address(self, number: int) -> str:
        return f"0000:{self.bus(number):02x}:00.0"

    def set_link(self, number: int, up: bool) -> None:
        """Pulls a card's cable, or puts it back."""
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("r") as answers:
            monitor.settimeout(PATIENCE)
            monitor.connect(str(self.directory / "monitor"))
            for request in ({"execute": "qmp_capabilities"},
                            {"execute": "set_link",
                             "arguments": {"name": f"card{number}", "up": up}}):
                monitor.sendall(json.dumps(request).encode())
                answer = next(each for each in map(json.loads, answers)
                              if "return" in each or "error" in each)
                assert "return" in answer, answer

    def check_alive(self) -> bool:
        assert self.qemu.poll() is None, f"QEMU ended:\n{self.console.read_text(errors='replace')}"
        return True

    def start(self, script: str) -> Job:
        stem = self.directory / f"job{next(self.serial)}"
        stem.with_suffix(".sh").write_text(f"set -e\necho $$ >{stem}.pid\n{script}\n")
        assert self.qemu.stdin
        self.qemu.stdin.write(f"{stem.name}\n".encode())
        return Job(self, stem)

    def shell(self, script: str) -> str:
        """Runs a script that must succeed, and returns its stdout and stderr."""
        job = self.start(script)
        assert job.wait() == 0, f"{script}: {job.output()}"
        return job.output()

    def spawn(self, *words: object) -> Job:
        return self.start("exec " + shlex.join(map(str, words)))

    def run(self, *words: object) -> str:
        return self.shell(shlex.join(map(str, words)))

    def modprobe(self, *modules: str) -> None:
        self.run("modprobe", "--dirname", self.kernel.root, "--all", *modules)

    def interface(self, number: int) -> str:
        """The kernel's name for a card, once virtio_net is loaded."""
        return self.shell(
            f"ls /sys/bus/pci/devices/{self.pci_address(number)}/virtio*/net").strip()

    def bind_to_vfio(self, number: int) -> None:
        address = self.pci_address(number)
        self.modprobe("vfio-pci", "vfio_iommu_type1")
        self.shell(f"cd /sys/bus/pci/devices/{address}\n"
                   f"echo vfio-pci >driver_override\n"
                   f"echo {address} >driver/unbind\n"
                   f"echo {address} >/sys/bus/pci/drivers_probe")

    def reserve_hugepages(self, node: int, count: int) -> None:
        self.shell(f"echo {count} >{self.hugepage_directory(node)}/nr_hugepages")

    def free_hugepages(self, node: int) -> int:
        return int(self.run("cat", f"{self.hugepage_directory(node)}/free_hugepages"))

    @staticmethod
    def hugepage_directory(node: int) -> str:
        return f"/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB"
