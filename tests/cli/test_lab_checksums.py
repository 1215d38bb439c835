"""The checksum oracle of the replay tests accepts what scapy builds and notices a changed bit."""

import pytest
from lab.checksums import check_checksums
from scapy.all import (ICMP, IP, TCP, UDP, Dot1Q, Ether, ICMPv6DestUnreach, IPv6,
                       IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, fragment, fragment6)

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4, V6 = IP(src="192.0.2.1", dst="192.0.2.2"), IPv6(src="2001:db8::1", dst="2001:db8::2")
DATAGRAMS = {
    "header": [IP(src="192.0.2.1", dst="192.0.2.2", proto=47)],
    "tcp": [V4 / TCP() / b"odd"],
    "vlan": [Dot1Q(vlan=5) / V4 / UDP() / b"data"],
    "extension": [V6 / IPv6ExtHdrDestOpt() / UDP() / b"data"],
    "icmp": [V4 / ICMP(type=3) / V4 / UDP() / b"data"],
    "icmpv6": [V6 / ICMPv6DestUnreach() / V6 / UDP() / b"data"],
    "fragments": fragment(V4 / UDP() / bytes(3000), 1000)[::-1],
    "fragments6": fragment6(V6 / IPv6ExtHdrFragment() / UDP() / bytes(3000), 1280),
}


@pytest.mark.parametrize("name", DATAGRAMS)
def test_a_changed_bit_is_noticed(name):
    *frames, last = [bytes(ETHER / packet) for packet in DATAGRAMS[name]]
    check_checksums([*frames, last])
    with pytest.raises(AssertionError):
        check_checksums([*frames, last[:-1] + bytes([last[-1] ^ 1])])


def test_a_wrong_checksum_in_a_quoted_packet_is_noticed():
    with pytest.raises(AssertionError):
        check_checksums([bytes(ETHER / V4 / ICMP(type=3) / V4 / UDP(chksum=1))])
