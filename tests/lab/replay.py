"""Runs scapy packets through `weir replay`, and checks what holds for every run.

    result = replay(config, [("wan", IP(...) / UDP(...)), 30.0, ("lan", ...)], workers=3)
    [request] = result["lan"]
    assert result.drops == {"no-flow": 1}

A `Dialogue` is for packets that depend on what weir sent before.
"""

import json
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scapy.all import Ether, rdpcap

from .checksums import check_checksums
from .daemon import merged
from .support import PATIENCE, Json, balanced, nonzero_drops, program, worker_cpus

Packet = Any
# A packet that arrives on a port, or a pause in seconds. Bytes are a whole frame.
Step = tuple[str, Packet] | float

START = 1_700_000_000  # the clock at the first step
PCAP_HEADER = struct.pack("<IHHiIII", 0xa1b23c4d, 2, 4, 0, 0, 262144, 1)
SENDER_MAC = "02:00:00:00:00:aa"


@dataclass
class Result:
    packets: dict[str, list[Packet]]
    stats: Json
    output: str  # stdout and stderr

    def __getitem__(self, port: str) -> list[Packet]:
        return self.packets[port]

    @property
    def drops(self) -> dict[str, int]:
        return nonzero_drops(self.stats)

    @property
    def frames(self) -> dict[str, list[bytes]]:
        return {port: [bytes(packet) for packet in sent] for port, sent in self.packets.items()}


def frame(packet: Packet) -> bytes:
    """Adds an Ethernet header where there is none."""
    if isinstance(packet, (bytes, Ether)):
        return bytes(packet)
    return bytes(Ether(src=SENDER_MAC, dst="02:00:00:00:00:01") / packet)


def captures(steps: Sequence[Step], gap: float) -> dict[str, bytes]:
    files: dict[str, bytearray] = {}
    clock = START * 10**9
    for step in steps:
        if isinstance(step, tuple):
            data = frame(step[1])
            record = struct.pack("<IIII", *divmod(clock, 10**9), len(data), len(data)) + data
            files.setdefault(step[0], bytearray(PCAP_HEADER)).extend(record)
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
        command = [program("weir"), "replay", "-c", str(file), "--out", str(out),
                   "--seed", str(seed), *arguments]
        command += ["--burst", str(burst)] if burst else []
        command += ["--spray"] if spray else []
        for port, path in inputs:
            command += ["--in", f"{port}={path}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
        assert done.returncode == 0, f"weir replay exited with {done.returncode}:\n{done.stderr}"
        result = Result({path.stem: list(rdpcap(str(path))) for path in out.glob("*.pcap")},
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


class Dialogue:
    """Replays everything so far at each turn, which the fixed seed makes repeatable."""

    def __init__(self, config: Json, **options: Any) -> None:
        self.config, self.options = config, options
        self.steps: list[Step] = []
        self.seen: dict[str, int] = {}

    def pause(self, seconds: float) -> None:
        self.steps.append(seconds)

    def send(self, port: str, *packets: Packet) -> Result:
        """The result has only the packets that are new, but the counters of the whole dialogue."""
        self.steps += [(port, packet) for packet in packets]
        result = replay(self.config, self.steps, **self.options)
        new = {name: sent[self.seen.get(name, 0):] for name, sent in result.packets.items()}
        self.seen = {name: len(sent) for name, sent in result.packets.items()}
        return replace(result, packets=new)
