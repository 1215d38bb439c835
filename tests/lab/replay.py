"""Runs scapy packets through `weir replay`, and checks what holds for every run.

    result = replay(config, [("wan", IP(...) / UDP(...)), 30.0, ("lan", ...)], workers=3)
    [request] = result["lan"]
    assert result.drops == {"no-flow": 1}
"""

import json
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

from scapy.all import Ether, RawPcapReader, rdpcap

from .checksums import check_checksums
from .daemon import merged
from .support import Json, balanced, nonzero_drops, run_program, worker_cpus

Packet = Any
# A packet that arrives on a port, or a pause in seconds. Bytes are a whole frame.
Step = tuple[str, Packet] | float

START = 1_700_000_000  # the clock at the first step
PCAP_HEADER = struct.pack("<IHHiIII", 0xa1b23c4d, 2, 4, 0, 0, 262144, 1)
SENDER_MAC = "02:00:00:00:00:aa"


@dataclass
class Result:
    captures: dict[str, bytes]  # the file of each port
    stats: Json
    output: str  # stdout and stderr

    def __getitem__(self, port: str) -> list[Packet]:
        return list(rdpcap(BytesIO(self.captures[port])))

    @property
    def drops(self) -> dict[str, int]:
        return nonzero_drops(self.stats)

    @cached_property
    def frames(self) -> dict[str, list[bytes]]:
        """Much quicker than having scapy take them apart."""
        return {port: [data for data, _ in RawPcapReader(BytesIO(capture))]
                for port, capture in self.captures.items()}


def frame(packet: Packet) -> bytes:
    """Adds an Ethernet header where there is none."""
    if isinstance(packet, (bytes, Ether)):
        return bytes(packet)
    return bytes(Ether(src=SENDER_MAC, dst="02:00:00:00:00:01") / packet)


def record(clock_ns: int, data: bytes) -> bytes:
    return struct.pack("<IIII", *divmod(clock_ns, 10**9), len(data), len(data)) + data


def captures(steps: Sequence[Step], gap: float) -> dict[str, bytes]:
    files: dict[str, bytearray] = {}
    clock = START * 10**9
    for step in steps:
        if isinstance(step, tuple):
            files.setdefault(step[0], bytearray(PCAP_HEADER)).extend(record(clock, frame(step[1])))
        clock += round((gap if isinstance(step, tuple) else step) * 10**9)
    return {port: bytes(content) for port, content in files.items()}


def replay_files(config: Json, inputs: Sequence[tuple[str, Path]], *, workers: int = 1,
                 burst: int | None = None, spray: bool = False, seed: int = 1,
                 arguments: Sequence[str] = (), checksums: bool = True) -> Result:
    """`checksums=False` is for input whose checksums are wrong already."""
    base = {"workers": worker_cpus(workers), "memory": {"flows": 4096}}
    with tempfile.TemporaryDirectory() as directory:
        file, out = Path(directory, "weir.yaml"), Path(directory, "out")
        file.write_text(json.dumps(merged(base, config), indent=1))
        command = ["replay", "-c", file, "--out", out, "--seed", seed, *arguments]
        command += ["--burst", burst] if burst else []
        command += ["--spray"] if spray else []
        for port, path in inputs:
            command += ["--in", f"{port}={path}"]
        done = run_program("weir", *command)
        assert done.returncode == 0, f"weir replay exited with {done.returncode}:\n{done.stderr}"
        result = Result({path.stem: path.read_bytes() for path in out.glob("*.pcap")},
                        json.loads((out / "stats.json").read_text()), done.stdout + done.stderr)
    assert balanced(result.stats), f"the counters do not balance: {result.stats}"
    if checksums:
        for frames in result.frames.values():
            check_checksums(frames)
    return result


def replay(config: Json, steps: Sequence[Step], *, gap: float = 0.001, **options: Any) -> Result:
    """Packets arrive `gap` seconds apart. A pause counts only if a packet follows it."""
    with tempfile.TemporaryDirectory() as directory:
        inputs = []
        for port, content in captures(steps, gap).items():
            inputs.append((port, Path(directory, f"{port}.pcap")))
            inputs[-1][1].write_bytes(content)
        return replay_files(config, inputs, **options)
