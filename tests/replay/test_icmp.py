"""ICMP errors that pass through weir, and those that it sends."""

from functools import partial

from scapy.all import IPOption_NOP, IPv6ExtHdrDestOpt, Raw

from lab.daemon import merged
from lab.gateway_fixture import (BACKEND, EVERY_MODE, GATEWAY_PATHS, NAT64, OWN, PATHS, PORTS,
                                 REMOTE, SERVICE, handshake, office, outward, segment, services,
                                 with_mtus)
from lab.packets import Leg, crossed, cut, icmp, ip, ping, pong, routed, tcp, udp
from lab.replay import replay
from lab.rows import ARRANGEMENTS, Path, Row, check, dropped, on
from lab.support import payload

EXPIRED, REFUSED = {4: (11, 0, 0), 6: (3, 0, 0)}, {4: (3, 3, 0), 6: (1, 4, 0)}
TOO_BIG = {4: (3, 4, 1380), 6: (2, 0, 1400)}
ROUTERS = {"wan": {4: "203.0.113.99", 6: "2001:db8:9::99"},
           "lan": {4: "10.0.0.254", 6: "fd00::9:9"}, "dmz": {4: "10.0.1.2", 6: "fd00:0:0:1::2"}}
BOTH_WAYS = [way for path in PATHS.values() for way in (path, path.back)]
OUT = outward()


def shown_as(path, router):
    """A router is hidden if the endpoint beyond it is, but NAT64 can name IPv4 routers."""
    if path == NAT64.back:
        return f"64:ff9b::{router}"
    return router if path.near.src == path.far.src else path.far.src


def error(path, headers, make, from_router=False, quoted=None):
    """An error that travels `path`, about a packet that went the other way."""
    def build(leg, sender):
        quote = make(leg.back)
        if leg is path.far:
            crossed(quote, path.near.family, 0)
        size = None if quoted is None else leg.header_size + quoted
        return icmp(leg.but(src=sender), *headers[leg.family], bytes(quote)[:size])

    router = ROUTERS[path.near.port][path.near.family]
    came = build(path.near, router if from_router else path.near.src)
    left = build(path.far, shown_as(path, router) if from_router else path.far.src)
    return Row([(path.near.port, came)],
               [(path.far.port, crossed(routed(left), path.near.family, 0))])


def test_errors_are_translated_inside_and_out_in_every_mode_whoever_sends_them():
    rows = [row for path in PATHS.values() for row in (*handshake(path), path.row(udp))]
    for path in BOTH_WAYS:
        data = segment("A", 1001, 5001, data=payload(99))
        rows += [error(path, REFUSED, udp), error(path, EXPIRED, udp, from_router=True),
                 error(path, TOO_BIG, data, from_router=True, quoted=40),
                 error(path, REFUSED, data, quoted=8)]
    check(EVERY_MODE, rows)


def test_an_error_about_a_ping_gets_back_the_identifier_of_its_sender():
    check(EVERY_MODE, [row for path in GATEWAY_PATHS.values() for row in (
        path.row(ping), error(path.back, EXPIRED, ping, from_router=True),
        error(path, EXPIRED, pong, from_router=True))])


def test_errors_reach_the_backend_that_returns_directly():
    rows, config = [], {}
    for family in (4, 6):
        near = Leg("wan", REMOTE[family], 4000, SERVICE[family], 80)
        config |= services(f"dsr{family}", Path(near, near.but(dst=BACKEND[family])), mode="dsr")
        path = Path(near, near.but(port="lan"))
        rows += [path.row(tcp), error(path, TOO_BIG, tcp, from_router=True)]
    for result in check(PORTS | {"services": config}, rows):
        assert [frame[2:6].hex() for frame in result.frames["lan"]] == 2 * ["0a0000c8"] + 2 * [
            "00010200"]


def test_errors_reach_a_backend_through_its_tunnel():
    near = Leg("wan", REMOTE[4], 4000, SERVICE[4], 80)
    row = error(Path(near, near), TOO_BIG, tcp, from_router=True)
    for mode, overhead in (("ipip", 20), ("gue", 32)):
        config = services("web", Path(near, near.but(dst=BACKEND[4])), mode=mode)
        result = replay(PORTS | {"services": config}, [("wan", tcp(near)), *row.arrive], workers=3)
        assert result["lan"][1]["IP"].dst == BACKEND[4]
        assert result.frames["lan"][1][14 + overhead:] == bytes(row.leave[0][1])


def test_options_and_extension_headers_in_the_quote_are_passed_over():
    def with_extras(leg):
        packet = udp(leg)
        if leg.family == 6:
            return ip(leg) / IPv6ExtHdrDestOpt() / packet.payload
        packet.options = [IPOption_NOP()] * 8
        return packet

    check(EVERY_MODE, [row for path in (PATHS["snat4"], PATHS["snat6"]) for row in (
        path.row(udp), error(path.back, REFUSED, with_extras))])


def test_an_error_about_a_first_fragment_finds_its_flow():
    def first(leg):
        return Raw(cut(udp(leg, payload(900)), 300)[0])

    def build(leg):
        return icmp(leg, *EXPIRED[leg.family], bytes(first(leg.back)))

    check(EVERY_MODE, [row for path in (PATHS["snat4"], PATHS["snat6"])
                       for row in (path.row(udp), path.back.row(build))])


def test_icmp_extensions_stay_within_a_family_and_are_left_behind_across():
    def extended(leg):
        quote = bytes(udp(leg.back, payload(400)))[:128]
        return icmp(leg, 11, 0, 32 << 16, quote + bytes.fromhex("2000c5f2 00080101 00018101"))

    path = PATHS["snat4"]
    bare = icmp(NAT64.near.back, 3, 0, 0, bytes(udp(NAT64.near, payload(400)))[:148])
    check(EVERY_MODE, [path.row(udp), path.back.row(extended), NAT64.row(udp),
                       Row([("wan", extended(NAT64.far.back))], [("lan", routed(bare))])])


def test_an_error_that_comes_in_fragments_is_translated():
    rows = []
    for path in (PATHS["snat4"], PATHS["snat6"], NAT64):
        whole = error(path.back, REFUSED, partial(udp, data=payload(400)))
        rows += [path.row(udp), Row(on("wan", cut(whole.arrive[0][1], 200)), whole.leave)]
    check(EVERY_MODE, rows)


def test_an_error_without_a_flow_is_dropped_in_silence():
    check(EVERY_MODE | {"forwarding": True}, [
        Row(error(way, REFUSED, udp).arrive, drops={"no-flow": 1})
        for name in ("snat4", "snat6", "nat64", "fullnat44", "fullnat64")
        for way in (PATHS[name], PATHS[name].back)])


def test_an_error_must_go_to_the_sender_of_what_it_quotes_and_quote_its_ports():
    leg, quote = OUT.far.back, bytes(udp(OUT.far))
    check(office(), [OUT.row(udp), *(Row([("wan", packet)], drops={"malformed": 1}) for packet in (
        icmp(leg.but(dst="10.0.0.5"), 3, 3, 0, quote), icmp(leg, 3, 3, 0, quote[:27]),
        icmp(leg, 3, 3, 0, quote[:10]), icmp(leg, 3, 3, 0, b"")))])


def test_an_error_neither_ends_nor_refreshes_a_flow():
    rows = [*handshake(OUT), OUT.row(udp), OUT.row(ping)]
    errors = [error(OUT.back, REFUSED, make) for make in (tcp, udp, ping)]
    errors += [error(OUT, REFUSED, make) for make in (tcp, udp, pong)]
    replies = [(segment("A", 5001, 1001), "no-flow"), (udp, "filtered"), (pong, "no-flow")]
    check(office(timeouts={"udp": 20, "icmp": 20, "tcp-established": 20}), [
        *rows, *errors, 15.0, *(OUT.back.row(make) for make, _ in replies), 15.0, *errors, 7.0,
        *(OUT.back.dropped(*reply) for reply in replies)])


def complaint(leg, make, header, reason):
    came = make(leg)
    answer = icmp(leg.back.but(src=OWN[leg.port][leg.family]), *header,
                  bytes(came)[:548 if leg.family == 4 else 1232], ident=0)
    return Row([(leg.port, came)], [(leg.port, answer)], {reason: 1})


def test_time_exceeded_quotes_the_packet_as_its_sender_wrote_it():
    last = partial(udp, ttl=1, data=payload(1400))
    rows = []
    for path in PATHS.values():
        expiries = [complaint(leg, last, EXPIRED[leg.family], "ttl-expired")
                    for leg in (path.near, path.far.back)]
        rows += [expiries[0], path.row(partial(udp, ttl=2)), *expiries]
    check(EVERY_MODE, rows)


def test_too_big_is_built_afresh_and_allows_for_the_change_of_family():
    rows = [path.row(udp) for path in PATHS.values()]
    for path in (way for way in BOTH_WAYS if way.far.port == "wan"):
        leg, room = path.near, 1400 - path.far.header_size - 8
        header = (*TOO_BIG[leg.family][:2], room + 8 + leg.header_size)
        rows += [path.row(partial(udp, data=payload(room))),
                 complaint(leg, partial(udp, data=payload(room + 1), tos=0xb8), header, "too-big")]
    check(with_mtus(EVERY_MODE, wan=1400), rows)


def test_too_big_about_a_fragment_has_no_fragment_bits_of_its_own():
    leg = PATHS["static4"].near
    first, second, _ = cut(udp(leg, payload(3000)), 1500)
    check(with_mtus(EVERY_MODE, wan=1400), [
        complaint(leg, lambda _: first, (3, 4, 1400), "too-big"),
        Row([("dmz", second)], drops={"too-big": 1})])


def test_no_error_is_sent_about_an_error():
    stale = icmp(OUT.far.back, 3, 3, 0, bytes(udp(OUT.far)), ttl=1)
    check(office(), [OUT.row(udp), Row([("wan", stale)], drops={"ttl-expired": 1})])


def test_errors_are_rate_limited_and_can_be_turned_off():
    probes = [("lan", udp(OUT.near, ttl=1))] * 30
    for rate, sent in ((10, 10 + 5 + 10), (0, 0)):
        result = replay(office() | {"icmp-rate": rate}, [*probes, 0.5, *probes, 60.0, *probes],
                        gap=1e-6)
        assert (len(result["lan"]), result.drops) == (sent, {"ttl-expired": 90})


def test_a_packet_without_a_route_is_dropped_in_silence():
    check(office() | {"routes": []}, [dropped(outward(family).near, udp, "no-route")
                                      for family in (4, 6)], arrangements=ARRANGEMENTS[:1])


def test_the_mss_is_clamped_both_ways_in_every_mode_and_never_raised():
    def clamped(path, flags, seq, ack):
        mss = 1400 - path.far.header_size - 20
        return Row([(path.near.port, tcp(path.near, flags, seq, ack, mss=1460))],
                   [(path.far.port, path.passed(segment(flags, seq, ack, mss=mss)))])

    config = merged(EVERY_MODE, {"ports": {"wan": {"mtu": 1400, "clamp-mss": True}}})
    check(config, [row for name, path in PATHS.items() if "insider" not in name for row in (
        clamped(path, "S", 1000, 0), clamped(path.back, "SA", 5000, 1001))])
    check(merged(office(), {"ports": {"lan": {"clamp-mss": 1200}}}), [
        Row([("lan", tcp(OUT.near, mss=1201))], [("wan", OUT.passed(partial(tcp, mss=1200)))]),
        OUT.back.row(segment("SA", 5000, 1001, mss=536))])
