"""A VPP behind two memif ports, with no other device, and its kinds of NAT."""

import os
import re
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lab import Lab, Process, wait_for

from . import layout
from .generator import last_words
from .machine import MEGABYTE, device_cpu, worker_cpus
from .model import Failure, Settings

STARTUP = """
unix {{ nodaemon runtime-dir {directory} cli-listen {directory}/cli.sock }}
cpu {{ main-core {cpu} {workers} }}
memory {{ main-heap-size {heap}M main-heap-page-size {pages} }}
buffers {{ page-size {pages} }}
plugins {{
    plugin default {{ disable }}
    plugin memif_plugin.so {{ enable }}
    {plugins}
}}
"""
# In the mount namespace that `ip netns exec` makes: no PCI device, and no file left in /dev/shm.
# VPP wants a CPU for its idle main thread alone, so it is shown a list with spare ones. Under
# `use-pthreads` it does not try to run there, and its workers are placed once they have started.
CONFINE = ('for d in /sys/bus/pci /dev/vfio /dev/shm; do '
           '[ ! -d $d ] || mount -t tmpfs none $d || exit; done; '
           'mount --bind "$0" /sys/devices/system/cpu/online && exec "$@"')
# Telnet's way to say that the terminal is vppctl. Each answer then ends with a NUL.
AS_VPPCTL = b"\xff\xfa\x18\x00vppctl\xff\xf0"
CLIENTS, SERVERS = PORTS = [f"memif{side.number + 1}/0" for side in layout.SIDES]
PATIENCE = 120
TIMEOUT = 86400  # however slow the machine, no session ends in the middle of a trial


@dataclass(frozen=True)
class Nat:
    kind: str  # the generator's name for it
    plugins: str
    commands: Callable[[int], list[str]]
    sessions: str | None  # the command that counts them


def service(flows: int, option: str = "") -> list[str]:
    backends = " ".join(f"local {backend}:{layout.BACKEND_PORT} probability 1"
                        for backend in layout.BACKENDS)
    return [f"nat44 plugin enable sessions {layout.capacity(flows)}",
            f"set nat timeout tcp-transitory {TIMEOUT}",
            f"set interface nat44 in {SERVERS} out {CLIENTS}",
            "nat44 add load-balancing static mapping protocol tcp external "
            f"{layout.SERVICE}:{layout.SERVICE_PORT} {backends} {option} out2in-only"]


def pool(flows: int) -> str:
    return layout.pool(flows).replace("-", " - ")


def twice_nat(flows: int) -> list[str]:
    return [*service(flows, "twice-nat"), f"nat44 add address {pool(flows)} twice-nat"]


def buckets(flows: int) -> int:
    return 1 << (layout.capacity(flows) - 1).bit_length()


def tunnels(flows: int) -> list[str]:
    vip = f"{layout.SERVICE}/32 protocol tcp port {layout.SERVICE_PORT}"
    return [f"lb conf ip4-src-address {layout.SIDES[1].subnet}.1 buckets {buckets(flows)} "
            f"timeout {TIMEOUT}",
            f"lb vip {vip} encap gre4 new_len 1024",
            f"lb as {vip} {' '.join(layout.BACKENDS)}"]


def nat64(flows: int) -> list[str]:
    router, count = f"{layout.CLIENT_SUBNET6}2", buckets(flows) // 2
    return [f"set interface ip address {CLIENTS} {layout.CLIENT_SUBNET6}1/64",
            f"set ip neighbor {CLIENTS} {router} {layout.SIDES[0].router_mac} static",
            f"ip route add {layout.CLIENTS6} via {router} {CLIENTS}",
            f"nat64 plugin enable bib-buckets {count} st-buckets {count}",
            f"set interface nat64 in {CLIENTS}",
            f"set interface nat64 out {SERVERS}",
            f"nat64 add prefix {layout.NAT64_PREFIX}",
            f"nat64 add pool address {pool(flows)}"]


def source_nat(name: str, timeouts: str, limits: str = "") -> Callable[[int], list[str]]:
    return lambda flows: [f"{name} plugin enable sessions {layout.capacity(flows)} {limits}",
                          f"set {timeouts} timeout udp {TIMEOUT}",
                          f"set interface {name} in {CLIENTS} out {SERVERS}",
                          f"{name} add address {pool(flows)}"]


def policy_nat(mappings: int) -> list[str]:
    return [f"set pnat translation interface {port} match {end} {old + number} "
            f"rewrite {end} {new + number} in" for number in range(mappings)
            for port, end, old, new in ((CLIENTS, "src", layout.CLIENT_FIRST, layout.POOL_FIRST),
                                        (SERVERS, "dst", layout.POOL_FIRST, layout.CLIENT_FIRST))]


TWICE_NAT = Nat("twice-nat", "nat", twice_nat, "show nat44 summary")
DNAT = Nat("dnat", "nat", service, "show nat44 summary")
GRE = Nat("gre", "lb", tunnels, None)
NAT64 = Nat("nat64", "nat64", nat64, None)
NAT44_ED = Nat("snat", "nat", source_nat("nat44", "nat"), "show nat44 summary")
# Loaded alone, nat44_ei puts its hand-off before the node that reads the ports.
NAT44_EI = Nat("snat", "nat44_ei nat",
               source_nat("nat44 ei", "nat44 ei", "users 16384 user-sessions 1024"),
               "show nat44 ei sessions")
PNAT = Nat("static", "pnat", policy_nat, None)


def heap_size(flows: int, workers: int = 1) -> int:
    return 256 * MEGABYTE + 700 * flows * workers


class Vpp:
    def __init__(self, process: Process, cli: socket.socket) -> None:
        self.process, self.cli = process, cli
        self.heap_without_nat = 0

    def ask(self, command: str) -> str:
        answer = b""
        with suppress(ConnectionError):
            self.cli.sendall(f"{command}\n".encode())
            while not answer.endswith(b"\0") and (more := self.cli.recv(1 << 16)):
                answer += more
        if not answer.endswith(b"\0"):
            raise Failure(f"VPP ended at `{command}`: {last_words(self.process.output())}")
        return answer[:-1].decode(errors="replace").strip()

    def configure(self, *commands: str) -> None:
        for command in commands:
            if (complaint := self.ask(command)) and not complaint.startswith("lb_vip_add ok"):
                raise Failure(f"VPP refused `{command}`: {complaint}")

    def find(self, command: str, pattern: str) -> re.Match[str]:
        answer = self.ask(command)
        if not (found := re.search(pattern, answer)):
            raise Failure(f"VPP gave an unknown answer to `{command}`: {answer[:200]}")
        return found

    def heap_used(self) -> int:
        used = self.find("show memory main-heap", r"used: ([\d.]+)([KMG])")
        return int(float(used[1]) * (1024 << 10 * "KMG".index(used[2])))

    def place_workers(self, cpus: list[int]) -> None:
        threads = re.findall(r"vpp_wk_\d+ +workers +(\d+)", self.ask("show threads"))
        if len(threads) != len(cpus):
            raise Failure(f"VPP has {len(threads)} workers, not {len(cpus)}")
        for thread, cpu in zip(threads, cpus):
            os.sched_setaffinity(int(thread), {cpu})

    def graph_cycles(self, packets: int, workers: int) -> float:
        """Cycles a packet since `clear runtime`, in every thread's nodes but the ports' own."""
        nodes = re.findall(r"^(\S+) +active +\d+ +(\d+) +\d+ +(\S+)", self.ask("show runtime"),
                           re.MULTILINE)
        sent = {version: [int(vectors) for name, vectors, _ in nodes
                          if name == f"ip{version}-rewrite"] for version in (4, 6)}
        if sum(sent[4] + sent[6]) != packets or len(sent[4]) != workers:
            raise Failure(f"VPP's graph does not account for {packets} packets: {nodes}")
        return sum(int(vectors) * float(clocks) for name, vectors, clocks in nodes
                   if not name.startswith("memif")) / packets

    def check_sessions(self, nat: Nat, flows: int) -> None:
        if nat.sessions:
            held = sum(map(int, re.findall(r"(?:total sessions|vpp_main|vpp_wk_\d+): (\d+)",
                                           self.ask(nat.sessions))))
            if held != flows:
                raise Failure(f"VPP holds {held} sessions, not {flows}")


@contextmanager
def vpp(settings: Settings, lab: Lab, nat: Nat, flows: int, workers: int = 1) -> Iterator[Vpp]:
    """One worker is its main thread."""
    namespace = lab.gateway
    startup, address = namespace.directory / "startup.conf", namespace.directory / "cli.sock"
    startup.write_text(STARTUP.format(
        directory=namespace.directory, cpu=device_cpu(),
        plugins=" ".join(f"plugin {name}_plugin.so {{ enable }}" for name in nat.plugins.split()),
        workers=f"use-pthreads workers {workers}" if workers > 1 else "",
        heap=heap_size(flows, workers) // MEGABYTE, pages="default" if settings.quick else "2M"))
    cpus = namespace.directory / "cpus"
    cpus.write_text(f"0-{device_cpu() + workers}\n")
    process = namespace.spawn("sh", "-c", CONFINE, cpus, settings.vpp, "-c", startup)
    lab.cleanup.callback(process.stop, signal.SIGKILL)  # it can hang on SIGTERM
    with socket.socket(socket.AF_UNIX) as cli:
        wait_for(lambda: process.popen.poll() is not None or cli.connect_ex(str(address)) == 0,
                 "VPP to start", PATIENCE)
        if process.popen.poll() is not None:
            raise Failure(f"VPP did not start: {last_words(process.output())}")
        cli.settimeout(PATIENCE)
        cli.sendall(AS_VPPCTL)
        running = Vpp(process, cli)
        running.ask("show version")  # takes the telnet options with it
        if workers > 1:
            running.place_workers(worker_cpus(workers))
        for side, port, memif in zip(layout.SIDES, PORTS, layout.memif_sockets(lab)):
            running.configure(
                f"create memif socket id {side.number + 1} filename {memif}",
                f"create interface memif socket-id {side.number + 1} hw-addr {side.mac} master",
                f"set interface ip address {port} {side.address}",
                f"set interface state {port} up",
                f"set ip neighbor {port} {side.router} {side.router_mac} static",
                f"ip route add {side.beyond} via {side.router} {port}")
        running.heap_without_nat = running.heap_used()
        running.configure(*nat.commands(flows))
        yield running
