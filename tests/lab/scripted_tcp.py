"""Conversations with one `weir replay` through a pipe, for tests that play both ends of TCP.

    with PipedWeir(site(web=service())) as weir:
        conn = Connection(weir).open()
        [request] = conn.up("PA", b"hello")
        assert weir.wait(60) == []
        assert weir.finish().drops == {}

The network is that of `lab.site`. A packet arrives on the port that routes back to its source.
"""

import json
import os
import select
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from scapy.all import ICMP, IP, TCP, UDP, Ether, IPv6

from .checksums import check_checksums
from .daemon import merged
from .replay import PCAP_HEADER, START, Packet, Result, frame, record
from .site import VIP, service_at
from .support import PATIENCE, Json, balanced, endpoint, weir_command, worker_cpus

CLIENT = {4: "192.0.2.7", 6: "2001:db8:c::7"}
LOCAL = {4: "10.0.0.100", 6: "fd00:2::100"}
BACKENDS = {4: [f"10.0.0.{number}" for number in range(11, 15)],
            6: [f"fd00:2::{number}" for number in range(11, 15)]}
# The answer to it says that replay has dealt with all before it. Its port is written last.
MARK = b"has everything been said?"
PINGS = [frame(IP(src="10.0.0.2", dst="10.0.0.1") / ICMP() / text) for text in (MARK, MARK[::-1])]

Options = dict[str, Any]
LINUX: Options = {"MSS": 1460, "SAckOK": b"", "Timestamp": None, "WScale": 7}


def service(family: int = 4, mode: str = "fullnat", backends: int | list[Any] = 1,
            port: int | str = 80, **settings: object) -> Json:
    if isinstance(backends, int):
        backends = [endpoint(address, 8080) if mode in ("fullnat", "dnat") else address
                    for address in BACKENDS[family][:backends]]
    return service_at(family, port, mode, "local", backends, settings)


def site(changes: Json | None = None, **services: Json) -> Json:
    return merged({
        "memory": {"flows": 4096, "neighbors": 256},
        "ports": {"wan": {"device": "tap:wan",
                          "addresses": ["198.51.100.1/24", "2001:db8:1::1/64"]},
                  "lan": {"device": "tap:lan", "addresses": ["10.0.0.1/24", "fd00:2::1/64"]}},
        "routes": [{"to": "0.0.0.0/0", "via": "198.51.100.254"},
                   {"to": "::/0", "via": "2001:db8:1::fe"}],
        "pools": {"local": {"addresses": list(LOCAL.values())}},
        "services": services,
    }, changes or {})


class PipedWeir:
    def __init__(self, config: Json, workers: int = 1, arguments: Sequence[str] = ()) -> None:
        self.cleanup = ExitStack()
        self.directory = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.clock_ms = START * 1000
        self.unwritten = bytearray(PCAP_HEADER)
        self.unread: dict[int, bytearray] = {}
        self.skipped: set[int] = set()
        for port in config["ports"]:
            os.mkfifo(self.directory / f"{port}.pcap")
            pipe = os.open(self.directory / f"{port}.pcap", os.O_RDWR | os.O_NONBLOCK)
            self.cleanup.callback(os.close, pipe)
            self.unread[pipe] = bytearray()
        file = self.directory / "weir.yaml"
        file.write_text(json.dumps({"workers": worker_cpus(workers)} | config, indent=1))
        self.errors = self.cleanup.enter_context(open(self.directory / "errors", "w+"))
        self.process = self.cleanup.enter_context(subprocess.Popen(
            [*weir_command(), "replay", "-c", file, "--in", "auto=-", "--out", self.directory,
             *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors))
        self.cleanup.callback(self.process.kill)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin.fileno(), self.process.stdout.fileno()
        os.set_blocking(self.input, False)

    def __enter__(self) -> "PipedWeir":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self.cleanup:
            if not failure and self.process.returncode is None:
                self.finish()

    def queue(self, data: bytes) -> None:
        self.unwritten += record(self.clock_ms * 10**6, data)

    def pump(self) -> None:
        writing = [self.input] if self.unwritten else []
        readable, writable, _ = select.select([*self.unread, self.output], writing, [],
                                              3 * PATIENCE)
        assert readable or writable, "weir replay hangs"
        assert self.output not in readable, f"weir replay ended: {self.finish().output}"
        # Last port first: whatever was written before the mark is then there to be read.
        for pipe in reversed(self.unread):
            with suppress(BlockingIOError):
                self.unread[pipe] += os.read(pipe, 1 << 20)
        if writable:
            del self.unwritten[:os.write(self.input, self.unwritten)]

    def records(self, pipe: int) -> list[tuple[float, bytes]]:
        data, found = self.unread[pipe], []
        if pipe not in self.skipped and len(data) >= len(PCAP_HEADER):
            self.skipped.add(pipe)
            del data[:len(PCAP_HEADER)]
        while pipe in self.skipped and len(data) >= 16:
            seconds, nanoseconds, size = struct.unpack_from("<III", data)
            if len(data) < 16 + size:
                break
            found.append((seconds + nanoseconds / 1e9, bytes(data[16:16 + size])))
            del data[:16 + size]
        return found

    def exchange(self, packets: Sequence[Packet], gap_ms: int = 0) -> list[tuple[float, bytes]]:
        """What weir sends, with its times: the first port's frames, then the second's."""
        for packet in packets:
            self.queue(frame(packet))
            self.clock_ms += gap_ms
        # Replay holds a packet back until it has read the next, which the second ping is for.
        for ping in PINGS:
            self.clock_ms += 1
            self.queue(ping)
        self.clock_ms += 1
        sent: dict[int, list[tuple[float, bytes]]] = {pipe: [] for pipe in self.unread}
        while not any(data.endswith(MARK) for _, data in list(sent.values())[-1]):
            self.pump()
            for pipe, records in sent.items():
                records += self.records(pipe)
        found = [each for records in sent.values() for each in records
                 if not each[1].endswith((MARK, MARK[::-1]))]
        check_checksums(data for _, data in found)
        return found

    def send(self, *packets: Packet, gap_ms: int = 1) -> list[Packet]:
        """With no gap, the packets may share a burst."""
        answers = []
        for time, data in self.exchange(packets, gap_ms):
            answers.append(Ether(data))
            answers[-1].time = time
        return answers

    def wait(self, seconds: float) -> list[Packet]:
        self.clock_ms += round(seconds * 1000)
        return self.send()

    def finish(self) -> Result:
        output = self.process.communicate(timeout=3 * PATIENCE)[0].decode()
        output += Path(self.errors.name).read_text()
        assert self.process.returncode == 0, output
        stats = json.loads((self.directory / "stats.json").read_text())
        assert balanced(stats), f"the counters do not balance: {stats}"
        return Result({}, stats, output)


def ip(src: str, dst: str, **fields: Any) -> Packet:
    if ":" in src:
        return IPv6(src=src, dst=dst, **fields)
    return IP(src=src, dst=dst, **({"flags": "DF"} | fields))


def datagram(source: tuple[str, int], target: tuple[str, int], data: bytes = b"hi") -> Packet:
    return ip(source[0], target[0]) / UDP(sport=source[1], dport=target[1]) / data


def source_of(packet: Packet) -> tuple[str, int]:
    return packet.payload.src, packet.payload.sport


def target_of(packet: Packet) -> tuple[str, int]:
    return packet.payload.dst, packet.payload.dport


def options_of(packet: Packet) -> Options:
    return {kind: value for kind, value in packet[TCP].options if kind not in ("NOP", "EOL")}


def data_of(packet: Packet) -> bytes:
    return bytes(packet[TCP].payload)


def flags_of(packets: Sequence[Packet]) -> list[str]:
    return [str(packet[TCP].flags) for packet in packets]


def without(options: Options, *kinds: str) -> Options:
    return {kind: value for kind, value in options.items() if kind not in kinds}


def serial(number: int) -> int:
    return number % 2**32


class End:
    """Just enough of a TCP to number its segments and to put together what it is sent."""

    def __init__(self, here: tuple[str, int], there: tuple[str, int], isn: int, clock: int,
                 options: Options) -> None:
        self.here, self.there, self.options = here, there, options
        self.isn = self.seq = isn
        self.clock, self.echo, self.ack = clock, 0, 0
        self.stamps = "Timestamp" in options
        self.stream = b""

    def segment(self, flags: str, data: bytes = b"", extra: Sequence[Any] = (),
                **fields: Any) -> Packet:
        """One that is given its `seq` leaves the end as it was."""
        options = list(without(self.options, "Timestamp").items()) if "S" in flags else []
        if self.stamps:
            options.append(("Timestamp", (serial(self.clock), self.echo)))
        fields = {"ack": self.ack if "A" in flags else 0, "window": 1000,
                  "options": options + list(extra), **fields}
        if "seq" not in fields:
            fields["seq"] = self.seq
            self.seq = serial(self.seq + len(data) + ("S" in flags) + ("F" in flags))
            self.clock += 1
        fields |= {name: serial(fields[name]) for name in ("seq", "ack")}
        return ip(self.here[0], self.there[0]) / TCP(sport=self.here[1], dport=self.there[1],
                                                     flags=flags, **fields) / data

    def hear(self, packet: Packet) -> None:
        """Segments beyond a hole are lost."""
        tcp, stamp = packet[TCP], options_of(packet).get("Timestamp")
        if tcp.flags.S:
            self.ack = serial(tcp.seq + 1)
            self.stamps &= stamp is not None
        known = serial(self.ack - tcp.seq - bool(tcp.flags.S))
        if known <= len(data_of(packet)) and not tcp.flags.R:
            self.stream += data_of(packet)[known:]
            self.ack = serial(self.ack + len(data_of(packet)) - known + bool(tcp.flags.F))
            self.echo = stamp[0] if stamp else self.echo


class Connection:
    """A connection through a service. `server` is there once a backend has been sent a SYN."""

    server: End

    def __init__(self, weir: PipedWeir, family: int = 4, port: int = 80, source_port: int = 40000,
                 source: str | None = None, isn: int = 1000, clock: int = 500_000,
                 options: Options = LINUX, server_options: Options = LINUX,
                 server_isn: int = 7_000_000) -> None:
        self.weir, self.server_options, self.server_isn = weir, server_options, server_isn
        self.client = End((source or CLIENT[family], source_port), (VIP[family], port), isn, clock,
                          options)

    def deliver(self, packets: list[Packet]) -> list[Packet]:
        for packet in packets:
            if target_of(packet) == self.client.here:
                self.client.hear(packet)
                continue
            if packet[TCP].flags.S:
                agreed = {kind: value for kind, value in self.server_options.items()
                          if kind in options_of(packet)}
                self.server = End(target_of(packet), source_of(packet), self.server_isn,
                                  9_000_000, agreed)
            self.server.hear(packet)
        return packets

    def send(self, *packets: Packet) -> list[Packet]:
        return self.deliver(self.weir.send(*packets))

    def wait(self, seconds: float) -> list[Packet]:
        return self.deliver(self.weir.wait(seconds))

    def up(self, flags: str, data: bytes = b"", **fields: Any) -> list[Packet]:
        return self.send(self.client.segment(flags, data, **fields))

    def down(self, flags: str, data: bytes = b"", **fields: Any) -> list[Packet]:
        return self.send(self.server.segment(flags, data, **fields))

    def reach(self) -> Packet:
        """Goes as far as the backend's SYN, through the SYN proxy if there is one."""
        [packet] = self.up("S")
        if packet[TCP].flags.A:
            [packet] = self.up("A")
        assert packet[TCP].flags == "S"
        return packet

    def open(self) -> "Connection":
        self.reach()
        if flags_of(self.down("SA")) == ["SA"]:
            self.up("A")
        return self

    def talk(self) -> None:
        """Asserts that a request and its answer arrive in their place."""
        before = self.server.stream, self.client.stream
        assert self.up("PA", b"request")[-1][TCP].ack == self.server.seq
        assert self.down("PA", b"answer")[-1][TCP].ack == self.client.seq
        self.up("A")
        assert (self.server.stream, self.client.stream) == (before[0] + b"request",
                                                            before[1] + b"answer")

    def is_tracked(self) -> bool:
        """Asks with an ICMP error, which does not refresh the flow. For IPv4."""
        server = self.server
        quote = ip(server.there[0], server.here[0]) / TCP(
            sport=server.there[1], dport=server.here[1], seq=server.ack)
        return bool(self.weir.send(ip(server.here[0], server.there[0]) / ICMP(type=3, code=1)
                                   / bytes(quote)[:28]))

    def close(self) -> None:
        """The backend closes first, and so holds TIME_WAIT."""
        assert flags_of(self.down("FA") + self.up("FA") + self.down("A")) == ["FA", "FA", "A"]
