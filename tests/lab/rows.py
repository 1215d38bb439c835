"""Replay tests as rows: what arrives, and the exact bytes that leave or the reason for the drop.

    check(config, [path.row(udp), 301.0, path.back.dropped(udp, "filtered")])

Every row must hold however the packets reach the workers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from scapy.all import IP, Ether, IPv6

from .checksums import FRAGMENT, word
from .packets import FRESH, Leg, Maker, crossed, resealed, routed, with_word
from .replay import Packet, Result, Step, replay
from .support import Json

ARRANGEMENTS: list[dict[str, Any]] = [{}, {"burst": 64}, {"workers": 3},
                                      {"workers": 3, "spray": True}]
Sent = tuple[str, Packet]  # a port, and an IP packet as scapy or as bytes


@dataclass
class Row:
    arrive: Sequence[Sent]
    leave: Sequence[Sent] = ()
    drops: dict[str, int] = field(default_factory=dict)


def on(port: str, packets: Sequence[Packet]) -> list[Sent]:
    return [(port, packet) for packet in packets]


@dataclass(frozen=True)
class Path:
    """A flow's packets as they come to weir, and as they leave it."""

    near: Leg
    far: Leg

    @property
    def back(self) -> "Path":
        return Path(self.far.back, self.near.back)

    def passed(self, make: Maker) -> Packet:
        return crossed(routed(make(self.far)), self.near.family)

    def row(self, make: Maker) -> Row:
        return Row([(self.near.port, make(self.near))], [(self.far.port, self.passed(make))])

    def dropped(self, make: Maker, reason: str) -> Row:
        return dropped(self.near, make, reason)


def dropped(leg: Leg, make: Maker, reason: str) -> Row:
    return Row([(leg.port, make(leg))], drops={reason: 1})


def framed(packet: Packet) -> bytes:
    data = bytes(packet)
    if isinstance(packet, Ether):
        return data
    return bytes.fromhex("020000000001 0200000000aa" + ("0800" if data[0] >> 4 == 4 else "86dd")
                         ) + data


def unframed(frame: bytes) -> bytes:
    return frame[18 if word(frame, 12) == 0x8100 else 14:]


def identification(packet: bytes) -> int | None:
    if packet[0] >> 4 == 4:
        return word(packet, 4)
    return int.from_bytes(packet[44:48], "big") if packet[6] == FRAGMENT else None


def renumbered(packet: bytes, ident: int) -> bytes:
    if packet[0] >> 4 == 4:
        return resealed(with_word(packet, 4, ident))
    return packet[:44] + ident.to_bytes(4, "big") + packet[48:]


def shown(packet: bytes | None) -> str:
    return repr((IP if packet[0] >> 4 == 4 else IPv6)(packet))[:700] if packet else "nothing"


def compare(rows: Sequence[Row], result: Result, options: dict[str, Any]) -> None:
    sent = {port: iter(frames) for port, frames in result.frames.items()}
    for number, row in enumerate(rows):
        fresh = None
        for port, packet in row.leave:
            expected, actual = bytes(packet), unframed(next(sent[port], b""))
            if actual and identification(expected) == FRESH:
                fresh = fresh or identification(actual)
                expected = renumbered(expected, fresh or 0)
            if actual != expected:
                raise AssertionError(f"row {number} with {options}, on {port}, drops {result.drops}"
                                     f"\nexpected {shown(expected)}\ngot      {shown(actual)}")
    for port, frames in sent.items():
        assert not (extra := next(frames, None)), f"{options}, on {port}: {shown(unframed(extra))}"
    assert result.drops == dict(sum((Counter(row.drops) for row in rows), Counter())), options


def check(config: Json, script: Sequence[Row | float], *,
          arrangements: Sequence[dict[str, Any]] = tuple(ARRANGEMENTS)) -> list[Result]:
    """A number among the rows is a pause in seconds."""
    steps: list[Step] = []
    rows = []
    for row in script:
        if isinstance(row, Row):
            steps += [(port, framed(packet)) for port, packet in row.arrive]
            rows.append(Row((), [(port, bytes(packet)) for port, packet in row.leave], row.drops))
        else:
            steps.append(row)
    results = []
    for options in arrangements:
        # The expected bytes say what each checksum must be, right or wrong.
        results.append(replay(config, steps, gap=1e-6, checksums=False, **options))
        compare(rows, results[-1], options)
    return results
