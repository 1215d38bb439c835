"""Captures of real traffic, which are not part of the repository, against a model of a NAT."""

import os
import struct
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import pytest
from scapy.all import RawPcapReader

from lab.checksums import (CHECKSUM_OFFSETS, ERROR_TYPES, ICMP, ICMPV6, TCP, UDP, checksum, parse,
                           word)
from lab.daemon import merged
from lab.gateway_fixture import INSIDE, PORTS, PUBLIC, REMOTE, office, with_mtus
from lab.packets import FRESH, cut, resealed, with_word
from lab.replay import replay_files
from lab.rows import ARRANGEMENTS, Row, check, on, unframed

MTU = 9000
ACK = 0x10
LINK_HEADERS = {0: 4, 1: 14, 12: 0, 101: 0, 113: 16}

DIRECTORY = os.environ.get("WEIR_CAPTURES")
FILES = sorted(Path(DIRECTORY).glob("*.pcap*")) if DIRECTORY else []
pytestmark = pytest.mark.skipif(not FILES, reason="$WEIR_CAPTURES names no directory of captures")


@dataclass
class Captured:
    vlans: list[int]
    ip: bytes  # without padding, and shorter than `size` if the snap length cut it
    size: int

    @property
    def family(self):
        return self.ip[0] >> 4

    @property
    def addresses(self):
        return addresses_of(self.ip)


def read(path):
    with closing(RawPcapReader(str(path))) as reader:
        for data, details in reader:
            link = getattr(details, "linktype", None) or reader.linktype
            start, vlans = LINK_HEADERS[link], []
            while link == 1 and word(data, start - 2) in (0x8100, 0x88a8):
                vlans.append(word(data, start) & 0xfff)
                start += 4
            size = word(data, start + 2) if data[start] >> 4 == 4 else 40 + word(data, start + 4)
            yield Captured(vlans, data[start:start + size], size)


def address_span(ip):
    return (12, 4) if ip[0] >> 4 == 4 else (8, 16)


def addresses_of(ip):
    at, size = address_span(ip)
    return ip_address(ip[at:at + size]), ip_address(ip[at + size:at + 2 * size])


def compensated(data, offset, before, after, zero=0):
    """Changes a checksum by as much as what it covers has changed."""
    value = (word(data, offset) + checksum(after) - checksum(before)) % 0xffff
    return with_word(data, offset, value or zero)


def readdressed(ip, src, dst, hops=0):
    """What a NAT does, apart from ports. An error's quote gets the new destination as source."""
    old, (at, size) = parse(resealed(ip) if ip[0] >> 4 == 4 else ip), address_span(ip)
    new, ttl = ip_address(src).packed + ip_address(dst).packed, 8 if size == 4 else 7
    header, body = bytearray(ip[:len(ip) - len(old.body)]), old.body
    header[at:at + 2 * size] = new
    header[ttl] -= hops
    if size == 4:
        header = compensated(bytes(header), 10, ip[:len(header)], bytes(header))
    offset = CHECKSUM_OFFSETS.get(old.protocol, len(body))
    if old.offset or offset + 2 > len(body) or (old.protocol == UDP and not word(body, 6)):
        return bytes(header) + body
    if body[0] in ERROR_TYPES.get(old.protocol, ()):
        end = 8 + min(len(body) - 8, word(body, 10) if size == 4 else 40 + word(body, 12))
        body = body[:8] + readdressed(body[8:end], dst, addresses_of(body[8:])[1]) + body[end:]
    pseudo = (b"", b"") if old.protocol == ICMP else (old.addresses, new)
    return bytes(header) + compensated(body, offset, pseudo[0] + old.body, pseudo[1] + body,
                                       0xffff if old.protocol == UDP else 0)


def has_source_route(ip):
    if ip[0] >> 4 == 6:
        return ip[6] == 43 and ip[43] > 0
    options = ip[20:(ip[0] & 15) * 4].lstrip(b"\x01")
    while options and options[0] not in (0, 131, 137):
        options = options[options[1]:].lstrip(b"\x01")
    return bool(options and options[0])


def is_group(address):
    return address.is_multicast or str(address) == "255.255.255.255"


def is_local(address):
    return address.is_loopback or (address.version == 6 and address.is_link_local)


def fate(packet):
    """Why the packet cannot be translated, or None."""
    ip, (src, dst) = packet.ip, packet.addresses
    if len(packet.vlans) > 1:
        return "unknown-vlan"
    if packet.size > MTU or len(ip) < packet.size:
        return "over-mtu" if packet.size > MTU else "truncated"
    if packet.family == 4 and checksum(ip[:(ip[0] & 15) * 4]):
        return "ip-checksum"
    datagram = parse(ip)
    message = (datagram.protocol, datagram.body[0] if not datagram.offset else None)
    reasons = {"source-route": has_source_route(ip),
               "consumed": message in ((ICMPV6, 135), (ICMPV6, 136)),
               "not-unicast": is_group(dst), "bad-address": is_local(src) or is_local(dst),
               "ttl-expired": ip[8 if packet.family == 4 else 7] <= 1,
               "untranslatable": message in ((ICMP, 4), (ICMP, 5))}
    return next((reason for reason, holds in reasons.items() if holds), None)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_packet_of_a_file_is_translated_or_counted_under_a_true_reason(path):
    """Static NAT stands in front of every destination, so both directions are translated."""
    packets = list(read(path))
    targets = sorted({dst for _, dst in (packet.addresses for packet in packets)
                      if not is_group(dst) and not is_local(dst)}, key=str)
    inside = {target: ip_address({4: "100.64.0.2", 6: "fd77::2"}[target.version]) + n
              for n, target in enumerate(targets)}
    vlan = next((packet.vlans[0] for packet in packets if len(packet.vlans) == 1), 1)
    config = merged(PORTS, {
        "ports": {"dmz": None, "trunk": {"device": "tap:trunk", "mtu": MTU},
                  "wan": {"device": {"parent": "trunk", "vlan": vlan}},
                  "lan": {"addresses": ["100.64.0.1/16", "fd77::1/64"], "mtu": MTU}},
        "static-nat": {str(target): {"inside": str(address), "outside": str(target), "out": "wan"}
                       for target, address in inside.items()}})
    expected = [readdressed(packet.ip, packet.addresses[0], inside[packet.addresses[1]], 1)
                for packet in packets if not fate(packet)]
    fates = Counter(filter(None, map(fate, packets)))
    result = replay_files(config, [("wan", path)], checksums=False, workers=3, spray=True)
    assert [unframed(frame) for frame in result.frames["lan"]] == expected
    assert result.stats["packets"]["consumed"] == fates.pop("consumed", 0)
    assert result.drops == fates


def routable(packet):
    """Undoes what capturing did to a packet, and gives it a TTL that outlasts one hop."""
    ip = bytearray(packet.ip.ljust(packet.size, b"\0"))
    ip[8 if packet.family == 4 else 7] = 64
    return resealed(bytes(ip)) if packet.family == 4 else bytes(ip)


def conversations(path):
    """Yields the number of each packet's conversation, and whether its opener sent it."""
    known = {}
    for packet in read(path):
        ip = routable(packet)
        datagram = parse(ip)
        protocol, body = datagram.protocol, datagram.body
        if datagram.offset or datagram.more or has_source_route(ip):
            continue
        if protocol in (TCP, UDP):
            ports, opens = struct.unpack("!HH", body[:4]), protocol == UDP or body[13] & 0x17 == 2
        elif (protocol, body[0]) in ((ICMP, 8), (ICMP, 0), (ICMPV6, 128), (ICMPV6, 129)):
            ports, opens = 2 * (word(body, 4),), body[0] in (8, 128)
        else:
            continue
        ends = tuple(zip(packet.addresses, ports))
        key = (protocol, tuple(packet.vlans), frozenset(ends))
        if opens:
            known.setdefault(key, (len(known), ends))
        if key in known:
            yield known[key][0], known[key][1] == ends, ip


def test_real_conversations_pass_source_nat_whole():
    """Each is moved onto the test's addresses, since its replies must come to the pool."""
    rows, answered = [], set()
    for place, path in enumerate(FILES):
        for number, outward, ip in conversations(path):
            family = ip[0] >> 4
            remote = ip_address(REMOTE[family]) + (place << 8) + number
            came, left = ((INSIDE[family], remote), (PUBLIC[family], remote)) if outward else (
                (remote, PUBLIC[family]), (remote, INSIDE[family]))
            ports = ("lan", "wan") if outward else ("wan", "lan")
            arrive = [(ports[0], readdressed(ip, *came))]
            if not outward:
                answered.add(remote)
            datagram = parse(ip)
            early = datagram.protocol == TCP and remote not in answered and datagram.body[13] & ACK
            reason = "over-mtu" if len(ip) > MTU else "tcp-handshake" if early else None
            rows.append(Row(arrive, drops={reason: 1}) if reason else
                        Row(arrive, [(ports[1], readdressed(ip, *left, 1))]))
    assert rows
    check(with_mtus(office("1-65535"), lan=MTU, wan=MTU), rows, arrangements=ARRANGEMENTS[1::2])


def test_real_fragments_pass_source_nat_in_the_order_that_they_came():
    datagrams = {}
    for packet in (packet for path in FILES for packet in read(path) if packet.family == 4):
        if word(packet.ip, 6) & 0x3fff:
            key = (packet.addresses, word(packet.ip, 4))
            datagrams.setdefault(key, []).append(routable(packet))
    rows = []
    for pieces in datagrams.values():
        first, *rest = sorted(pieces, key=lambda piece: word(piece, 6) & 0x1fff)
        whole = first + b"".join(piece[20:] for piece in rest)
        whole = resealed(with_word(with_word(whole, 2, len(whole)), 6, word(whole, 6) & 0x4000))
        left = cut(readdressed(whole, PUBLIC[4], REMOTE[4], 1), max(map(len, pieces)), FRESH)
        rows.append(Row(on("lan", [readdressed(piece, INSIDE[4], REMOTE[4]) for piece in pieces]),
                        on("wan", left)))
    assert rows
    check(office("1-65535"), rows, arrangements=ARRANGEMENTS[::3])
