"""A VPP behind two memif ports, with no other device, and its kinds of NAT."""

import re
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lab import Lab, Process, wait_for

from . import layout
from .generator import last_words
from .machine import MEGABYTE, device_cpu
from .model import Failure, Settings

STARTUP = """
unix {{ nodaemon runtime-dir {directory} cli-listen {directory}/cli.sock }}
cpu {{ main-core {cpu} }}
memory {{ main-heap-size {heap}M main-heap-page-size {pages} }}
buffers {{ page-size {pages} }}
plugins {{
    plugin default {{ disable }}
    plugin memif_plugin.so {{ enable }}
    plugin {plugin}_plugin.so {{ enable }}
}}
"""
# In the mount namespace that `ip netns exec` makes: no PCI device, and no file left in /dev/shm.
CONFINE = ('for d in /sys/bus/pci /dev/vfio /dev/shm; do '
           '[ ! -d $d ] || mount -t tmpfs none $d || exit; done; exec "$@"')
# Telnet's way to say that the terminal is vppctl. Each answer then ends with a NUL.
AS_VPPCTL = b"\xff\xfa\x18\x00vppctl\xff\xf0"
CLIENTS, SERVERS = PORTS = [f"memif{side.number + 1}/0" for side in layout.SIDES]
PATIENCE = 120
TIMEOUT = 86400  # however slow the machine, no session ends in the middle of a trial


@dataclass(frozen=True)
class Nat:
    kind: str  # the generator's name for it
    plugin: str
    commands: Callable[[int], list[str]]
    sessions: str | None  # the command that counts them


def twice_nat(flows: int) -> list[str]:
    backends = " ".join(f"local {backend}:{layout.BACKEND_PORT} probability 1"
                        for backend in layout.BACKENDS)
    return [f"nat44 plugin enable sessions {layout.capacity(flows)}",
            f"set nat timeout tcp-transitory {TIMEOUT}",
            f"set interface nat44 in {SERVERS} out {CLIENTS}",
            f"nat44 add address {layout.pool(flows).replace('-', ' - ')} twice-nat",
            "nat44 add load-balancing static mapping protocol tcp external "
            f"{layout.SERVICE}:{layout.SERVICE_PORT} {backends} twice-nat out2in-only"]


def source_nat(name: str, timeouts: str, limits: str = "") -> Callable[[int], list[str]]:
    return lambda flows: [f"{name} plugin enable sessions {layout.capacity(flows)} {limits}",
                          f"set {timeouts} timeout udp {TIMEOUT}",
                          f"set interface {name} in {CLIENTS} out {SERVERS}",
                          f"{name} add address {layout.pool(flows).replace('-', ' - ')}"]


def policy_nat(mappings: int) -> list[str]:
    return [f"set pnat translation interface {port} match {end} {old + number} "
            f"rewrite {end} {new + number} in" for number in range(mappings)
            for port, end, old, new in ((CLIENTS, "src", layout.CLIENT_FIRST, layout.POOL_FIRST),
                                        (SERVERS, "dst", layout.POOL_FIRST, layout.CLIENT_FIRST))]


TWICE_NAT = Nat("twice-nat", "nat", twice_nat, "show nat44 summary")
NAT44_ED = Nat("snat", "nat", source_nat("nat44", "nat"), "show nat44 summary")
NAT44_EI = Nat("snat", "nat44_ei",
               source_nat("nat44 ei", "nat44 ei", "users 16384 user-sessions 1024"),
               "show nat44 ei sessions")
PNAT = Nat("static", "pnat", policy_nat, None)


def heap_size(flows: int) -> int:
    return 256 * MEGABYTE + 600 * flows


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
            if complaint := self.ask(command):
                raise Failure(f"VPP refused `{command}`: {complaint}")

    def find(self, command: str, pattern: str) -> re.Match[str]:
        answer = self.ask(command)
        if not (found := re.search(pattern, answer)):
            raise Failure(f"VPP gave an unknown answer to `{command}`: {answer[:200]}")
        return found

    def heap_used(self) -> int:
        used = self.find("show memory main-heap", r"used: ([\d.]+)([KMG])")
        return int(float(used[1]) * (1024 << 10 * "KMG".index(used[2])))

    def graph_cycles(self, packets: int) -> float:
        """Cycles a packet since `clear runtime`, in every node but the ports' own."""
        nodes = re.findall(r"^(\S+) +active +\d+ +(\d+) +\d+ +(\S+)", self.ask("show runtime"),
                           re.MULTILINE)
        if sum(int(vectors) for name, vectors, _ in nodes if name == "ip4-rewrite") != packets:
            raise Failure(f"VPP's graph does not account for {packets} packets: {nodes}")
        return sum(int(vectors) * float(clocks) for name, vectors, clocks in nodes
                   if not name.startswith("memif")) / packets

    def check_sessions(self, nat: Nat, flows: int) -> None:
        if nat.sessions:
            held = int(self.find(nat.sessions, r"(?:total sessions|vpp_main): (\d+)")[1])
            if held != flows:
                raise Failure(f"VPP holds {held} sessions, not {flows}")


@contextmanager
def vpp(settings: Settings, lab: Lab, nat: Nat, flows: int) -> Iterator[Vpp]:
    namespace = lab.gateway
    startup, address = namespace.directory / "startup.conf", namespace.directory / "cli.sock"
    startup.write_text(STARTUP.format(
        directory=namespace.directory, cpu=device_cpu(), heap=heap_size(flows) // MEGABYTE,
        pages="default" if settings.quick else "2M", plugin=nat.plugin))
    process = namespace.spawn("sh", "-c", CONFINE, "sh", settings.vpp, "-c", startup)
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
