"""Answers to a switch's or router's MLD queries, as scapy reads them."""

from ipaddress import ip_address

import pytest
from scapy.all import (Ether, ICMPv6MLQuery, ICMPv6MLQuery2, ICMPv6MLReport, ICMPv6MLReport2,
                       ICMPv6MRD_Advertisement, IPv6,
                       IPv6ExtHdrHopByHop, RouterAlert, in6_chksum)

from lab.replay import replay

MAC, LINK_LOCAL = "02:00:00:00:00:42", "fe80::ff:fe00:42"
CONFIG = {
    "ports": {"wan": {"device": "tap:wan", "mac": MAC, "addresses": ["2001:db8:1::1/64"]},
              "lan": {"device": "tap:lan", "addresses": ["fd00:2::2/64"]}},
    "pools": {"local": {"addresses": ["fd00:2::100"]},
              "public": {"addresses": ["2001:db8:1::1000/120"]}},
    "services": {name: {"listen": f"[{address}]:80", "pool": "local", "backends": ["fd00:2::11"]}
                 for name, address in (("near", "2001:db8:1::ab:cdef"), ("routed", "2001:db8::7"))},
}
GROUPS = sorted(["ff02::1:ff00:1", "ff02::1:ff00:42", "ff02::1:ffab:cdef",
                 *(f"ff02::1:ff00:{0x1000 + number:x}" for number in range(256))])


def query(message, alert=True, **changes):
    packet = Ether(src="02:00:00:00:00:aa", dst="33:33:00:00:00:01") / IPv6(
        **{"src": "fe80::1", "dst": "ff02::1", "hlim": 1} | changes)
    if alert:
        packet /= IPv6ExtHdrHopByHop(options=RouterAlert())
    return "wan", packet / message


def answers(steps, config=CONFIG, **options):
    """Packets keep the clock going while a long answer is sent."""
    idle = query(ICMPv6MLQuery2(mladdr="ff05::1"))
    result = replay(config, [*steps, *[idle] * 50], checksums=False, **options)
    assert not result.drops and not result.frames["lan"]
    for packet in result["wan"]:
        message = bytes(packet[IPv6ExtHdrHopByHop].payload)
        assert (packet.src, packet[IPv6].src, packet.hlim) == (MAC, LINK_LOCAL, 1)
        assert RouterAlert in packet and len(packet[IPv6]) <= 1280
        assert in6_chksum(58, packet[IPv6ExtHdrHopByHop].payload, message) == 0
    return result["wan"]


def records(packet):
    """Each one's group and type. scapy takes only the first apart."""
    report = bytes(packet[ICMPv6MLReport2])
    assert len(report) == 8 + 20 * packet.records_number
    return [(str(ip_address(report[at + 4:at + 20])), report[at])
            for at in range(8, len(report), 20)]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_general_query_gets_each_group_of_the_port_once(workers):
    reports = answers([query(ICMPv6MLQuery2())], workers=workers, spray=True)
    assert {(each.dst, each[IPv6].dst) for each in reports} == {("33:33:00:00:00:16", "ff02::16")}
    assert sorted(sum(map(records, reports), [])) == [(group, 2) for group in GROUPS]


def test_a_version_1_querier_gets_version_1():
    reports = answers([query(ICMPv6MLQuery())])
    assert sorted(each[ICMPv6MLReport].mladdr for each in reports) == GROUPS
    assert all(each[IPv6].dst == each.mladdr for each in reports)


def test_version_2_returns_once_the_old_querier_has_been_silent():
    one = {"mladdr": GROUPS[0]}
    reports = answers([query(ICMPv6MLQuery(**one)), 250.0, query(ICMPv6MLQuery2(**one)), 20.0,
                       query(ICMPv6MLQuery2(**one))])
    assert [ICMPv6MLReport2 in each for each in reports] == [False, False, True]


def test_a_query_for_one_group_is_answered_only_if_it_is_weirs():
    [report] = answers([query(ICMPv6MLQuery2(mladdr=group), dst=group)
                        for group in ("ff02::1:ff00:7", "ff02::1:ffab:cdef", "ff0e::1:ff00:1")])
    assert records(report) == [("ff02::1:ffab:cdef", 2)]


def test_only_a_port_with_too_many_groups_says_that_it_routes_multicast():
    asked = [query(ICMPv6MLQuery2())]
    wide = {"static-nat": {"all": {"inside": "fd00:2::1:0:0/96", "outside": "2001:db8:1::1:0:0/96",
                                   "out": "wan"}}}
    assert not any(ICMPv6MRD_Advertisement in each for each in answers(asked))
    assert [each[IPv6].dst for each in answers(asked, CONFIG | wide)
            if ICMPv6MRD_Advertisement in each] == ["ff02::6a"]


def test_a_query_that_could_have_come_from_afar_or_is_damaged_is_dropped():
    steps = [query(ICMPv6MLQuery2(), hlim=2), query(ICMPv6MLQuery2(), src="2001:db8:1::2"),
             query(ICMPv6MLQuery2(), alert=False), query(ICMPv6MLQuery2(cksum=1)),
             query(ICMPv6MLQuery() / b"ab")]
    result = replay(CONFIG, steps, checksums=False)
    assert result.drops == {"malformed": len(steps)} and not result.frames["wan"]
