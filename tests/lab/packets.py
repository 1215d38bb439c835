"""Packets of either family, described by where they go, and what a translator makes of them."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any

from scapy.all import IP, TCP, UDP, IPv6, Raw

from .checksums import FRAGMENT, ICMP, ICMPV6, checksum, word, zeroed
from .replay import Packet

ID = 77
FRESH = 0xf4e5  # in an expected packet: any identification, but one for all of a datagram


@dataclass(frozen=True)
class Leg:
    """One direction of a flow on one port. A ping's identifier is its client's port."""

    port: str
    src: str
    sport: int
    dst: str
    dport: int

    @property
    def back(self) -> "Leg":
        return Leg(self.port, self.dst, self.dport, self.src, self.sport)

    @property
    def family(self) -> int:
        return 6 if ":" in self.src else 4

    @property
    def header_size(self) -> int:
        return 20 if self.family == 4 else 40

    def but(self, **changes: Any) -> "Leg":
        return replace(self, **changes)


Maker = Callable[[Leg], Packet]


def ip(leg: Leg, ttl: int = 64, tos: int = 0, df: bool = True, protocol: int | None = None,
       ident: int = ID) -> Packet:
    if leg.family == 6:
        chosen = {} if protocol is None else {"nh": protocol}
        return IPv6(src=leg.src, dst=leg.dst, hlim=ttl, tc=tos, **chosen)
    chosen = {} if protocol is None else {"proto": protocol}
    return IP(src=leg.src, dst=leg.dst, ttl=ttl, tos=tos, id=ident, flags=2 * df, **chosen)


def udp(leg: Leg, data: bytes = b"datagram", **fields: Any) -> Packet:
    return ip(leg, **fields) / UDP(sport=leg.sport, dport=leg.dport) / Raw(data)


def tcp(leg: Leg, flags: str = "S", seq: int = 1000, ack: int = 0, data: bytes = b"",
        mss: int | None = None, **fields: Any) -> Packet:
    return ip(leg, **fields) / TCP(sport=leg.sport, dport=leg.dport, flags=flags, seq=seq, ack=ack,
                                   options=[("MSS", mss)] if mss else []) / Raw(data)


def icmp(leg: Leg, kind: int, code: int, rest: int, body: bytes, **fields: Any) -> Packet:
    """`rest` is the header's second word."""
    message = struct.pack("!BBHI", kind, code, 0, rest) + body
    pseudo = b"" if leg.family == 4 else (ip_address(leg.src).packed + ip_address(leg.dst).packed
                                          + struct.pack("!HH", len(message), ICMPV6))
    return ip(leg, protocol=ICMP if leg.family == 4 else ICMPV6, **fields) / Raw(
        with_word(message, 2, checksum(pseudo + message)))


def ping(leg: Leg, data: bytes = b"ping", **fields: Any) -> Packet:
    return icmp(leg, 8 if leg.family == 4 else 128, 0, leg.sport << 16 | 1, data, **fields)


def pong(leg: Leg, data: bytes = b"ping", **fields: Any) -> Packet:
    return icmp(leg, 0 if leg.family == 4 else 129, 0, leg.dport << 16 | 1, data, **fields)


def with_word(data: bytes, offset: int, value: int) -> bytes:
    return data[:offset] + value.to_bytes(2, "big") + data[offset + 2:]


def resealed(ipv4: bytes) -> bytes:
    return with_word(ipv4, 10, checksum(zeroed(ipv4[:(ipv4[0] & 15) * 4], 10)))


def crossed(packet: Packet, source_family: int, ident: int = FRESH) -> Packet:
    """Sets DF and the identification of an IPv4 packet that was an IPv6 one (RFC 7915)."""
    if packet.version == 4 and source_family == 6:
        packet.flags, packet.id = ("DF", 0) if len(packet) > 1260 else (0, ident)
    return packet


def routed(packet: Packet) -> Packet:
    field = "ttl" if packet.version == 4 else "hlim"
    setattr(packet, field, getattr(packet, field) - 1)
    return packet


def one_hop_on(packet: Packet) -> bytes:
    return bytes(routed(packet.copy()))


def piece(datagram: bytes, start: int, end: int, ident: int = ID, more: bool | None = None
          ) -> bytes:
    """The fragment with these bytes of the payload of a datagram that has a plain header."""
    size = 20 if datagram[0] >> 4 == 4 else 40
    header, data = datagram[:size], datagram[size + start:size + end]
    more = size + end < len(datagram) if more is None else more
    if size == 40:
        return (header[:4] + struct.pack("!HB", 8 + len(data), FRAGMENT) + header[7:]
                + struct.pack("!BBHI", header[6], 0, start | more, ident) + data)
    marks = word(header, 6) & 0x4000 | more << 13 | start // 8
    return resealed(header[:2] + struct.pack("!HHH", 20 + len(data), ident, marks) + header[8:]
                    + data)


def cut(packet: Packet, mtu: int, ident: int = ID) -> list[bytes]:
    datagram = bytes(packet)
    header, overhead = (20, 20) if datagram[0] >> 4 == 4 else (40, 48)
    step = (mtu - overhead) // 8 * 8
    return [piece(datagram, start, start + step, ident)
            for start in range(0, len(datagram) - header, step)]
