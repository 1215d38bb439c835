"""Fragments: reassembled where ports matter, cut again on the way out, and bounded."""

import random
from functools import partial

import pytest
from scapy.all import IP, IPOption, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, Raw, fragment6

from lab.gateway_fixture import (BACKEND, EVERY_MODE, NAT64, PATHS, PORTS, REMOTE, SERVICE,
                                 handshake, office, outward, segment, services, with_mtus)
from lab.packets import FRESH, ID, Leg, cut, ip, piece, ping, pong, routed, udp
from lab.replay import replay
from lab.rows import ARRANGEMENTS, Path, Row, check, framed, identification, on, unframed
from lab.support import payload

STATEFUL = {name: path for name, path in PATHS.items() if "static" not in name}
OUT = outward()
LARGE = partial(udp, data=payload(3001))


def shuffled(pieces):
    return random.Random(len(pieces)).sample(pieces, len(pieces))


def in_pieces(path, make, order=list, mtu=1400):
    """What leaves is no larger than what came, but for the headers that IPv6 adds."""
    came, left = cut(make(path.near), mtu), path.passed(make)
    size = max(map(len, came)) + (28 if path.far.family > path.near.family else 0)
    if path.far.family < path.near.family:
        left.flags = 0
    keeps_id = path.near.src == path.far.src or path == NAT64.back
    return Row(on(path.near.port, order(came)),
               on(path.far.port, cut(left, size, ID if keeps_id else FRESH)))


@pytest.mark.parametrize("order", [list, lambda pieces: pieces[::-1], shuffled],
                         ids=["in order", "reversed", "shuffled"])
def test_fragments_are_translated_in_any_order_in_every_mode(order):
    large = partial(udp, data=payload(6001))
    check(EVERY_MODE, [in_pieces(way, large, order)
                       for path in STATEFUL.values() for way in (path, path.back)])


def test_fragmented_tcp_and_pings_are_translated():
    rows = []
    for path in (PATHS["snat4"], PATHS["snat6"], NAT64):
        rows += [*handshake(path), in_pieces(path, segment("A", 1001, 5001, data=payload(3000))),
                 in_pieces(path, partial(ping, data=payload(3000))),
                 in_pieces(path.back, partial(pong, data=payload(3000)))]
    check(EVERY_MODE, rows)


def test_headers_may_be_split_over_tiny_fragments():
    path = PATHS["dnat4"]
    syn = segment("S", 1000, mss=1400)
    check(EVERY_MODE, [Row(on("wan", cut(syn(path.near), 28)[::-1]), [("lan", path.passed(syn))])])


def test_the_largest_datagrams_pass():
    ipv4, ipv6 = partial(udp, data=payload(65507)), partial(udp, data=payload(65527))
    overlong = cut(ipv6(NAT64.near), 1400)
    check(EVERY_MODE, [
        in_pieces(PATHS["snat4"], ipv4, shuffled), in_pieces(PATHS["snat6"], ipv6, shuffled),
        in_pieces(NAT64, ipv4, shuffled), in_pieces(NAT64.back, ipv4, shuffled),
        Row(on("lan", overlong), drops={"untranslatable": len(overlong)})])


def test_fragments_reach_a_backend_that_returns_directly():
    near = Leg("wan", REMOTE[4], 4000, SERVICE[4], 80)
    backend = Path(near, near.but(dst=BACKEND[4]))
    check(PORTS | {"services": services("web", backend, mode="dsr")},
          [in_pieces(Path(near, near.but(port="lan")), LARGE, shuffled)])
    tunnelled = ip(Leg("lan", "10.0.0.1", 0, BACKEND[4], 0), df=False, protocol=4) / Raw(
        bytes(routed(LARGE(near))))
    check(PORTS | {"services": services("web", backend, mode="ipip")},
          [Row(on("wan", cut(LARGE(near), 1400)[::-1]), on("lan", cut(tunnelled, 1500, FRESH)))])


def test_hairpinned_fragments_and_pings_to_weir_come_back_in_fragments():
    hairpin = Path(OUT.near.but(dst=OUT.far.src, dport=4000),
                   Leg("lan", OUT.far.src, 4000, OUT.near.src, 4000))
    to_weir, data = OUT.near.but(dst="10.0.0.1"), payload(4000)
    check(office(), [in_pieces(hairpin, LARGE, shuffled), Row(
        on("lan", cut(ping(to_weir, data, df=False), 1500)),
        on("lan", cut(pong(to_weir.back, data, df=False), 1500)))])


def test_what_may_be_fragmented_is_cut_to_the_mtu_in_order():
    make = partial(udp, data=payload(8000), df=False)
    rows = [Row([(path.near.port, make(path.near))],
                on("wan", cut(path.passed(make), 1500, ident)))
            for path, ident in ((PATHS["snat4"], FRESH), (PATHS["static4"], ID))]
    came, left = bytes(make(PATHS["static4"].near)), bytes(PATHS["static4"].passed(make))
    rows.append(Row([("dmz", piece(came, 800, 2800))],
                    on("wan", [piece(left, 800, 2280), piece(left, 2280, 2800)])))
    check(with_mtus(EVERY_MODE, lan=9000, dmz=9000), rows)


def test_senders_behind_one_address_do_not_share_an_identification():
    make = partial(udp, data=payload(1600), df=False)
    legs = [OUT.near.but(src=f"10.0.0.{host}", sport=4000 + host) for host in range(2, 10)]
    steps = [("lan", framed(packet))
             for leg in legs for packet in (make(leg), *cut(make(leg), 1000))]
    for options in ARRANGEMENTS[::2]:
        sent = replay(with_mtus(office(), lan=9000), steps, **options).frames["wan"]
        assert len({identification(unframed(frame)) for frame in sent}) == len(sent) / 2 == 16


def test_only_options_that_ask_for_it_are_copied_into_later_fragments():
    path = PATHS["static4"]
    packet = udp(path.near, payload(2000), df=False)
    packet.options = [IPOption(bytes.fromhex("94040000")), IPOption(bytes.fromhex("4404 0500"))]
    first, second = replay(with_mtus(EVERY_MODE, dmz=9000), [("dmz", packet)]).frames["wan"]
    assert (first[34:42].hex(), second[34:42].hex()) == ("9404000044040500", "9404000001010101")


def test_hop_by_hop_options_stay_in_front_of_the_fragment_header():
    def pieces(leg, **fields):
        return fragment6(ip(leg, **fields) / IPv6ExtHdrHopByHop() / IPv6ExtHdrFragment(id=ID)
                         / LARGE(leg).payload, 1400)

    path = PATHS["dnat6"]
    check(EVERY_MODE, [Row(on("wan", pieces(path.near)[::-1]),
                           on("lan", pieces(path.far, ttl=63)))])


def test_an_atomic_fragment_does_not_wait():
    def atomic(leg):
        return ip(leg) / IPv6ExtHdrFragment(id=ID) / udp(leg).payload

    check(EVERY_MODE, [PATHS["snat6"].row(atomic),
                       Row([("lan", atomic(NAT64.near))], [("wan", NAT64.passed(udp))])])


def test_a_congestion_mark_on_any_fragment_survives():
    rows = []
    for path in (PATHS["snat4"], PATHS["snat6"]):
        capable, marked = (in_pieces(path, partial(LARGE, tos=tos)) for tos in (0xba, 0xbb))
        rows += [capable, Row([*capable.arrive[:2], marked.arrive[2]], marked.leave)]
    check(EVERY_MODE, rows)


def spans(path, ident, *ranges):
    datagram = bytes(LARGE(path.near))
    return on(path.near.port, [piece(datagram, start, end, ident, *more)
                               for start, end, *more in ranges])


def test_overlapping_fragments_condemn_their_datagram():
    cases = [[(0, 1200), (1192, 2400), (2400, 3009)], [(1200, 2400), (0, 1208), (2400, 3009)],
             [(0, 1200), (8, 16), (1200, 2400), (2400, 3009)], [(0, 1200), (0, 1192)],
             [(2400, 3009), (1200, 2400, False)], [(1200, 2400, False), (2400, 2800)],
             [(2400, 2800), (1200, 2400, False)]]
    check(EVERY_MODE, [Row(spans(PATHS[name], ident, *case), drops={"fragment-overlap": len(case)})
                       for name in ("snat4", "snat6") for ident, case in enumerate(cases)])


def test_a_repeated_fragment_is_dropped_alone():
    whole = in_pieces(OUT, LARGE)
    check(office(), [Row([whole.arrive[1], *whole.arrive], whole.leave, {"fragment-overlap": 1})])


def test_fragments_that_contradict_their_protocol_are_malformed():
    beyond = IP(bytes(LARGE(OUT.near))[:1020])
    beyond.frag, beyond.len, beyond.chksum = 8100, None, None
    check(office(), [Row(arrive, drops={"malformed": 1}) for arrive in (
        spans(OUT, 1, (0, 1001)), spans(OUT, 2, (8, 8)), spans(outward(6), 3, (0, 1001)),
        [("lan", beyond)])])


def test_a_fragment_from_another_port_does_not_join_a_datagram():
    whole = in_pieces(OUT, LARGE)
    forged = ("wan", whole.arrive[1][1][:-4] + b"evil")
    for result in check(office(), [Row([forged, *whole.arrive], whole.leave)]):
        assert result.stats["packets"]["held"] == 1


def test_fragments_wait_ten_seconds():
    whole = in_pieces(OUT, LARGE)
    for result in check(office(), [
            Row(whole.arrive[:2]), 9.9, Row(whole.arrive[2:], whole.leave),
            Row(whole.arrive[1:], drops={"fragment-timeout": 2}), 10.1,
            Row(whole.arrive[:1], drops={"fragment-timeout": 1}), 10.1, OUT.row(udp)]):
        assert result.stats["packets"]["held"] == 0


def test_a_datagram_may_have_256_fragments():
    most, more = (partial(udp, data=payload(8 * count - 8)) for count in (256, 257))
    check(office(), [
        Row(on("lan", cut(most(OUT.near), 28)), on("wan", cut(OUT.passed(most), 576, FRESH))),
        Row(on("lan", cut(more(OUT.near), 28)), drops={"fragment-limit": 257})],
        arrangements=ARRANGEMENTS[::3])


def test_a_flood_of_fragments_is_bounded_and_other_traffic_passes():
    datagram = bytes(LARGE(OUT.near))
    flood = [("lan", piece(datagram, 8, 16, ident)) for ident in range(1000, 1500)]
    for result in check(office() | {"memory": {"fragments": 64}}, [
            Row(flood, drops={"fragment-limit": 500 - 61}), OUT.row(udp), in_pieces(OUT, LARGE)]):
        assert result.stats["packets"]["held"] == 61


def test_a_long_header_does_not_make_many_fragments_of_few():
    leg = PATHS["fullnat66"].near
    data = bytes(udp(leg, payload(8000)))[40:]
    padding = Raw(bytes([44, 1224 // 8 - 1]) + bytes(1222))
    pieces = [ip(leg, protocol=0) / padding / IPv6ExtHdrFragment(nh=17, m=1) / data[:8]]
    pieces += [ip(leg, protocol=44)
               / IPv6ExtHdrFragment(nh=17, offset=at // 8, m=at + 1000 < len(data))
               / data[at:at + 1000] for at in range(8, len(data), 1000)]
    for each in pieces:
        each[IPv6ExtHdrFragment].id = 7
    result = replay(EVERY_MODE, on(leg.port, pieces))
    assert (result["lan"], result.drops) == ([], {"too-big": len(pieces)})
