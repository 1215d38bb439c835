"""Checksums worked out from scratch, with nothing in common with weir's code."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

ICMP, TCP, UDP, FRAGMENT, ICMPV6 = 1, 6, 17, 44, 58
EXTENSION_HEADERS = (0, 43, 60)
CHECKSUM_OFFSETS = {ICMP: 2, TCP: 16, UDP: 6, ICMPV6: 2}
ERROR_TYPES = {ICMP: (3, 11, 12), ICMPV6: (1, 2, 3, 4)}


def checksum(data: bytes) -> int:
    total: int = sum(word for (word,) in struct.iter_unpack("!H", data + bytes(len(data) % 2)))
    while total > 0xffff:
        total = (total & 0xffff) + (total >> 16)
    return total ^ 0xffff


def word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset:offset + 2], "big")


def zeroed(data: bytes, offset: int) -> bytes:
    return data[:offset] + bytes(2) + data[offset + 2:]


@dataclass
class Datagram:
    addresses: bytes
    protocol: int
    body: bytes
    cut: bool  # shorter than its header says, as a quoted packet may be
    identity: bytes = b""
    offset: int = 0
    more: bool = False


def parse_ipv4(packet: bytes) -> Datagram:
    header = packet[:(packet[0] & 15) * 4]
    assert word(header, 10) == checksum(zeroed(header, 10)), f"IPv4 checksum of {packet.hex()}"
    return Datagram(header[12:20], header[9], packet[len(header):word(header, 2)],
                    len(packet) < word(header, 2), header[4:6], (word(header, 6) & 0x1fff) * 8,
                    bool(header[6] & 0x20))


def parse_ipv6(packet: bytes) -> Datagram:
    end = 40 + word(packet, 4)
    found = Datagram(packet[8:40], packet[6], packet[40:end], len(packet) < end)
    while found.protocol in (*EXTENSION_HEADERS, FRAGMENT) and found.body and not found.offset:
        header, size = found.body, (found.body[1] + 1) * 8
        if found.protocol == FRAGMENT:
            found.identity, found.offset, size = header[4:8], word(header, 2) & ~7, 8
            found.more = bool(header[3] & 1)
        found.protocol, found.body = header[0], header[size:]
    return found


def parse(packet: bytes) -> Datagram:
    return parse_ipv4(packet) if packet[0] >> 4 == 4 else parse_ipv6(packet)


def check_transport(datagram: Datagram) -> None:
    protocol, body = datagram.protocol, datagram.body
    if protocol not in CHECKSUM_OFFSETS or datagram.cut or datagram.offset or datagram.more:
        return
    offset = CHECKSUM_OFFSETS[protocol]
    if protocol == UDP and word(body, offset) == 0 and len(datagram.addresses) == 8:
        return
    pseudo = b"" if protocol == ICMP else datagram.addresses + struct.pack(
        "!HI", protocol, len(body))
    expected = checksum(pseudo + zeroed(body, offset)) or (0xffff if protocol == UDP else 0)
    assert word(body, offset) == expected, f"checksum should be {expected:#06x} in {datagram}"
    if body[0] in ERROR_TYPES.get(protocol, ()):
        check_transport(parse(body[8:]))


def check_checksums(frames: Iterable[bytes]) -> None:
    """Asserts every checksum, also in quoted packets and in datagrams sent as fragments."""
    pieces: dict[bytes, dict[int, Datagram]] = {}
    for frame in frames:
        start = 18 if word(frame, 12) == 0x8100 else 14
        if word(frame, start - 2) not in (0x0800, 0x86dd):
            continue
        datagram = parse(frame[start:])
        key = datagram.addresses + datagram.identity
        pieces.setdefault(key, {})[datagram.offset] = datagram
        if whole := reassemble(pieces[key]):
            del pieces[key]
            check_transport(whole)


def reassemble(pieces: dict[int, Datagram]) -> Datagram | None:
    body = b""
    while (piece := pieces.get(len(body))) and piece.body:
        body += piece.body
        if not piece.more:
            return Datagram(piece.addresses, pieces[0].protocol, body, piece.cut)
    return None
