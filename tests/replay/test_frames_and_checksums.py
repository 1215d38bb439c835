"""Frames as they really come: VLANs, jumbo, padding, options, and checksums right or wrong."""

from functools import partial

from scapy.all import (Dot1AD, Dot1Q, Ether, IPOption, IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop,
                       IPv6ExtHdrRouting, Raw)

from lab.checksums import word
from lab.daemon import merged
from lab.gateway_fixture import (EVERY_MODE, GATEWAY_PATHS, NAT64, PATHS, handshake, office,
                                 outward, segment, with_mtus)
from lab.packets import icmp, ip, ping, pong, resealed, udp, with_word
from lab.rows import Row, check, framed, on
from lab.support import payload

OUT = outward()
BOTH_WAYS = [way for path in PATHS.values() for way in (path, path.back)]
MACS = {"src": "02:00:00:00:00:aa", "dst": "02:00:00:00:00:01"}


def with_checksum(make, offset, change):
    """Applies `change` to the transport checksum at this offset of the payload."""
    def changed(leg):
        packet = make(leg)
        data, at = bytes(packet), leg.header_size + offset
        protocol = data[9 if leg.family == 4 else 6]
        return ip(leg, protocol=protocol) / Raw(
            with_word(data, at, change(word(data, at)))[leg.header_size:])
    return changed


def off_by_some(checksum):
    return (checksum + 0x1234 - 1) % 0xffff + 1


def test_a_wrong_checksum_stays_wrong_by_as_much():
    wrong = partial(with_checksum, change=off_by_some)
    rows = [row for path in PATHS.values() for row in handshake(path)]
    for path in PATHS.values():
        rows += 2 * [path.row(wrong(udp, 6)), path.back.row(wrong(udp, 6))]
        rows += [path.row(wrong(segment("A", 1001, 5001), 16)),
                 path.back.row(wrong(segment("A", 5001, 1001), 16))]
    for path in GATEWAY_PATHS.values():
        rows += [path.row(wrong(ping, 2)), path.back.row(wrong(pong, 2))]
    check(EVERY_MODE, rows)


def test_wrong_checksums_of_an_error_and_its_quote_stay_wrong_by_as_much():
    def refusal(leg):
        quote = bytes(with_checksum(udp, 6, off_by_some)(leg.back))
        return icmp(leg, *((3, 3) if leg.family == 4 else (1, 4)), 0, quote)

    check(EVERY_MODE, [row for path in GATEWAY_PATHS.values() for row in (
        path.row(udp), path.back.row(with_checksum(refusal, 2, off_by_some)))])


def test_a_zero_udp_checksum_stays_zero_in_ipv4():
    unsummed = with_checksum(udp, 6, lambda _: 0)
    check(EVERY_MODE, [path.row(unsummed) for path in 2 * BOTH_WAYS
                       if path.near.family == path.far.family == 4])


def test_a_udp_checksum_that_comes_to_zero_is_sent_as_ffff():
    rows = []
    for path in 2 * BOTH_WAYS:
        filler = bytes(udp(path.far, bytes(2)))[-4:-2]
        rows.append(path.row(partial(udp, data=filler)))
        assert bytes(rows[-1].leave[0][1])[-4:-2] == b"\xff\xff"
    check(EVERY_MODE, rows)


def test_an_ipv4_header_checksum_that_comes_to_zero_is_sent_as_zero():
    rows = []
    for path in 2 * [way for way in BOTH_WAYS if way.near.family == way.far.family == 4]:
        ident = word(bytes(udp(path.far, ttl=63, ident=0)), 10)
        rows.append(path.row(partial(udp, ident=ident)))
        assert word(bytes(rows[-1].leave[0][1]), 10) == 0
    check(EVERY_MODE, rows)


def decorated(make):
    def build(leg):
        packet = make(leg)
        if leg.family == 6:
            return (ip(leg) / IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting(segleft=0)
                    / IPv6ExtHdrDestOpt() / packet.payload)
        packet.options = [IPOption(bytes.fromhex("94040000")),
                          IPOption(bytes.fromhex("0707 04 00000000"))]
        return packet
    return build


def test_options_and_extension_headers_stay_within_a_family_and_are_left_behind_across():
    rows = [row for path in PATHS.values() for row in handshake(path)]
    for path in PATHS.values():
        for way, make in ((path, udp), (path.back, udp),
                          (path, segment("A", 1001, 5001, data=b"odd"))):
            left = decorated(make) if way.near.family == way.far.family else make
            rows.append(Row([(way.near.port, decorated(make)(way.near))],
                            [(way.far.port, way.passed(left))]))
    check(EVERY_MODE, rows)


def test_source_routes_are_refused():
    packets = [ip(path.near) / IPv6ExtHdrRouting(addresses=["2001:db8:9::7"])
               / udp(path.near).payload for path in (outward(6), NAT64)]
    for kind in ("83", "89"):
        packets.append(udp(OUT.near))
        packets[-1].options = [IPOption(bytes.fromhex(kind + "0704cb007107"))]
    check(EVERY_MODE, [Row(on("lan", packets), drops={"source-route": 4})])


def test_padding_and_trailers_are_cut_off():
    rows = []
    for path in 2 * BOTH_WAYS:
        make = partial(udp, data=b"x")
        rows.append(Row([(path.near.port, bytes(make(path.near)) + payload(23))],
                        [(path.far.port, path.passed(make))]))
    check(EVERY_MODE, rows)


def test_jumbo_frames_pass_up_to_the_mtu_of_their_port():
    rows = [path.row(partial(udp, data=payload(8992 - max(path.near.header_size,
                                                          path.far.header_size))))
            for path in BOTH_WAYS]
    rows += [outward(family).dropped(partial(udp, data=payload(size)), "over-mtu")
             for family, size in ((4, 8973), (6, 8953))]
    check(with_mtus(EVERY_MODE, wan=9000, lan=9000, dmz=9000), rows)


def test_vlans_of_one_device_are_ports_of_their_own():
    config = merged(EVERY_MODE, {"ports": {
        "trunk": {"device": "tap:trunk"}, "lan": {"device": {"parent": "trunk", "vlan": 10}},
        "wan": {"device": {"parent": "trunk", "vlan": 4094}}}})
    tags = {"lan": 10, "wan": 4094}
    full = partial(udp, data=payload(1452))
    rows = [Row([("trunk", Ether(**MACS) / Dot1Q(vlan=tags[way.near.port], prio=5)
                  / full(way.near))], [(way.far.port, way.passed(full))])
            for path in (PATHS["snat4"], PATHS["snat6"], NAT64) for way in 2 * (path, path.back)]
    static = PATHS["static4"]
    rows += [Row([("dmz", Ether(**MACS) / Dot1Q(vlan=0, prio=3) / udp(static.near))],
                 [("wan", static.passed(udp))]),
             Row(on("trunk", [Ether(**MACS) / tag / udp(OUT.near) for tag in (
                 Dot1Q(vlan=11), Dot1Q(vlan=10) / Dot1Q(vlan=10), Dot1AD(vlan=10))]),
                 drops={"unknown-vlan": 3})]
    for result in check(config, rows):
        for port, tag in tags.items():
            assert {frame[12:16] for frame in result.frames[port]} == {
                b"\x81\x00" + tag.to_bytes(2, "big")}


def test_broken_headers_are_counted_by_reason_even_on_an_open_flow():
    sound, syn = bytes(udp(OUT.near)), bytes(segment("A", 1001, 5001)(OUT.near))
    six = bytes(udp(outward(6).near))
    broken = {
        "ip-checksum": [with_word(sound, 10, word(sound, 10) ^ 1)],
        "truncated": [sound[:-1], sound[:19], six[:-1], six[:39]],
        "malformed": [resealed(b"\x44" + sound[1:]), resealed(with_word(sound, 2, 19)),
                      resealed(with_word(sound, 2, 27)), with_word(sound, 24, 7),
                      with_word(sound, 24, 17), with_word(syn, 32, 0x4010),
                      with_word(syn, 32, 0x6010), six[:6] + b"\x3c" + six[7:],
                      Ether(framed(sound)[:14] + b"\x55" + sound[1:])],
        "not-ip": [Ether(**MACS, type=0x88cc) / Raw(bytes(46))]}
    check(office(), [*handshake(OUT), OUT.row(udp), outward(6).row(udp), *(
        Row(on("lan", packets), drops={reason: len(packets)})
        for reason, packets in broken.items())])
