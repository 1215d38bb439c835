"""Source NAT: mapping, filtering, hairpinning, timeouts, and which rule claims a packet."""

from functools import partial

import pytest
from scapy.all import Raw

from lab.daemon import merged
from lab.gateway_fixture import (BACKEND, EVERY_MODE, GATEWAY_PATHS, INSIDE, OUTSIDE, OWN, PATHS,
                                 PUBLIC, REMOTE, STATIC, TARGET, handshake, office, outward,
                                 segment, services, static, towards)
from lab.packets import Leg, icmp, ip, ping, pong, tcp, udp
from lab.rows import Path, Row, check, dropped

FILTERINGS = ["address-and-port-dependent", "address-dependent", "endpoint-independent"]
STRANGER = {4: "203.0.113.6", 6: "2001:db8:9::6"}
NEIGHBOR = {4: "10.0.0.6", 6: "fd00::6"}
OUT = outward()


def from_neighbor(path, port, public_port=None):
    return Path(path.near.but(src=NEIGHBOR[path.near.family], sport=port),
                path.far.but(sport=public_port or port))


def test_tcp_udp_and_ping_pass_both_ways_in_every_mode():
    rows = []
    for name, path in PATHS.items():
        rows += handshake(path)
        rows += [path.row(segment("PA", 1001, 5001, data=b"odd", tos=0xba)),
                 path.back.row(segment("PA", 5001, 1004, data=b"even"))]
        rows += 2 * [path.row(udp), path.back.row(partial(udp, tos=0x29))]
        if name in GATEWAY_PATHS:
            rows += [path.row(ping), path.back.row(pong)]
    check(EVERY_MODE, rows)


def test_an_endpoint_has_one_mapping_towards_every_destination():
    paths = [towards(outward(family, 900, 2000), dst=dst, dport=port)
             for family in (4, 6) for dst in (REMOTE[family], STRANGER[family])
             for port in range(7000, 7004)]
    rows = [path.row(make) for path in paths for make in (udp, tcp, ping)]
    rows += [path.back.row(make) for path in paths for make in (udp, pong)]
    for result in check(office("2000-2000"), rows):
        assert result.stats["flows"]["mappings"] == 6


def test_a_mapped_port_is_never_given_to_a_second_endpoint():
    other = towards(from_neighbor(OUT, 4000), dst=STRANGER[4])
    check(office("4000-4000"), [row for make in (udp, tcp, ping) for row in (
        OUT.row(make), other.dropped(make, "ports-exhausted"))])


def test_each_protocol_has_mappings_and_filters_of_its_own():
    other = from_neighbor(OUT, 5000, 4000)
    check(office("4000-4000", filtering="endpoint-independent"),
          [OUT.row(udp), OUT.back.dropped(tcp, "filtered"), other.row(tcp), other.row(ping)])


def test_per_destination_mapping_uses_a_port_again_elsewhere():
    first, second = outward(4, 900, 2000), towards(from_neighbor(OUT, 901, 2000), dport=7001)
    check(office("2000-2000", mapping="per-destination"), [
        first.row(udp), second.row(udp), first.back.row(udp), second.back.row(udp),
        from_neighbor(OUT, 902).dropped(udp, "ports-exhausted")])


@pytest.mark.parametrize("filtering", FILTERINGS)
def test_filtering_decides_who_may_use_a_mapping(filtering):
    rows = []
    for family in (4, 6):
        path = outward(family)
        senders = [path, towards(path, dport=7001), towards(path, dst=STRANGER[family])]
        for make, answer in ((udp, udp), (tcp, segment("SA", 5000, 1001))):
            rows.append(path.row(make))
            for strictness, sender in enumerate(senders):
                if strictness > FILTERINGS.index(filtering):
                    rows.append(sender.back.dropped(make, "filtered"))
                else:
                    rows += [sender.back.row(make), sender.row(answer)]
            rows.append(outward(family, 4001).back.dropped(make, "filtered"))
    check(office(filtering=filtering), rows)


def test_an_address_is_let_in_only_while_it_has_a_flow():
    other = towards(OUT, dst=STRANGER[4])
    check(office(filtering="address-dependent"), [
        OUT.row(udp), 200.0, other.row(udp), 200.0,
        OUT.back.dropped(udp, "filtered"), towards(other, dport=1).back.row(udp)])


def hairpin(family):
    return Path(Leg("lan", INSIDE[family], 4000, PUBLIC[family], 5000),
                Leg("lan", PUBLIC[family], 4000, NEIGHBOR[family], 5000))


@pytest.mark.parametrize("filtering", FILTERINGS)
def test_hairpinned_packets_come_from_the_public_endpoint(filtering):
    rows = []
    for family in (4, 6):
        path = hairpin(family)
        for make in (udp, tcp):
            # The neighbor learns its public endpoint, as from a STUN server.
            rows.append(from_neighbor(outward(family), 5000).row(make))
            rows.append(path.row(make) if filtering == "endpoint-independent"
                        else path.dropped(make, "filtered"))
        rows += [path.back.row(udp), path.row(udp), path.back.row(tcp),
                 path.row(segment("SA", 1000, 1001)), path.back.row(segment("SA", 1000, 1001)),
                 path.row(segment("PA", 1001, 1001, data=b"hello"))]
    check(office(filtering=filtering), rows)


def test_an_endpoint_reaches_its_own_mapping():
    path = Path(hairpin(4).near.but(dport=4000), hairpin(4).far.but(dst=INSIDE[4], dport=4000))
    check(office(), [path.row(udp), path.row(udp)])


def test_hairpinned_errors_are_translated_twice():
    path = hairpin(4)

    def refusal(leg):
        return icmp(leg, 3, 3, 0, bytes(udp(leg.back)))

    check(office(), [path.back.dropped(udp, "filtered"), path.row(udp), path.back.row(refusal)])


def test_simultaneous_open_establishes_a_connection():
    check(office(), [
        OUT.row(segment("S", 1000)), OUT.back.row(segment("S", 5000)),
        OUT.row(segment("SA", 1000, 5001)), OUT.back.row(segment("SA", 5000, 1001)),
        7000.0, OUT.row(segment("PA", 1001, 5001, data=b"still here"))])


def test_an_unsolicited_syn_gets_no_answer():
    check(office(), [OUT.back.dropped(tcp, "filtered"), 7.0,
                     OUT.back.dropped(segment("A", 1, 1), "no-flow"), *handshake(OUT)])


def test_default_timeouts_are_those_of_the_rfcs():
    def lasts(seconds, opening, make, reason):
        """A reply passes just before the timeout, and on a second flow fails just after it."""
        return [*opening(OUT), *opening(outward(4, 4001)), seconds - 1.0, OUT.back.row(make), 3.0,
                outward(4, 4001).back.dropped(make, reason), 8000.0]

    def closed(path):
        return [*handshake(path), path.row(segment("FA", 1001, 5001)),
                path.back.row(segment("FA", 5001, 1002)), path.row(segment("A", 1002, 5002))]

    check(office(), [
        *lasts(300, lambda path: [path.row(udp)], udp, "filtered"),
        *lasts(60, lambda path: [path.row(ping)], pong, "no-flow"),
        *lasts(240, lambda path: [path.row(tcp)], segment("SA", 5000, 1001), "no-flow"),
        *lasts(240, closed, segment("FA", 5001, 1002), "no-flow"),
        *lasts(7440, handshake, segment("A", 5001, 1001), "no-flow")])


def test_packets_in_either_direction_refresh_a_flow():
    check(office(timeouts={"udp": "10s"}), [
        OUT.row(udp), 8.0, OUT.row(udp), 8.0, OUT.back.row(udp), 8.0, OUT.back.row(udp),
        12.0, OUT.back.dropped(udp, "filtered"), OUT.row(udp)])


def test_a_reset_is_translated_and_only_one_in_the_window_ends_the_flow():
    check(office(), [
        *handshake(OUT), OUT.back.dropped(segment("R", 2**31), "tcp-bad-reset"), 300.0,
        OUT.back.row(segment("R", 5001)), 9.0, OUT.back.row(segment("R", 5001)), 12.0,
        OUT.back.dropped(segment("R", 5001), "no-flow")])


def test_a_closed_connection_can_be_opened_again_at_once():
    check(office(), [*handshake(OUT), OUT.row(segment("R", 1001)), *handshake(OUT), 300.0,
                     OUT.back.row(segment("A", 5001, 1001))])


def test_the_outside_can_open_a_closed_connection_again_while_its_mapping_lives():
    rows = []
    for port in range(4000, 4008):
        path = outward(4, port)
        rows += [towards(path, dport=7001).row(tcp), path.row(segment("S", 1000)),
                 path.back.row(segment("RA", 0, 1001)), path.back.row(segment("S", 9000))]
    check(office(filtering="endpoint-independent"), rows)


def test_a_ping_may_have_identifier_zero():
    path = outward(4, 0, 2000)
    check(office("2000-2000"), [path.row(ping), path.back.row(pong), path.row(ping),
                                path.dropped(lambda leg: pong(leg.but(dport=0)), "no-flow")])


def test_nothing_leaves_untranslated_even_with_forwarding():
    rows = []
    for path in (outward(4), outward(6), PATHS["nat64"]):
        leg = path.near
        rows += [Row([("lan", tcp(leg, "A", 1, 9))],
                     [("lan", tcp(leg.back, "R", 9, 0, ident=0))], {"no-flow": 1}),
                 dropped(leg, segment("R", 1), "no-flow"), dropped(leg, pong, "no-flow")]
        rows[-3].leave[0][1]["TCP"].window = 0
        rows += [dropped(leg, lambda leg: ip(leg, protocol=number) / Raw(bytes(20)),
                         "untranslatable") for number in (47, 50, 132)]
    rows += [OUT.dropped(lambda leg: icmp(leg, kind, 0, 0, bytes(28)), "untranslatable")
             for kind in (4, 5, 13, 15, 17)]
    check(EVERY_MODE | {"forwarding": True}, rows)


def plain(port, src, dst, out):
    near = Leg(port, src, 4000, dst, 7000)
    return Path(near, near.but(port=out))


def test_forwarding_routes_only_the_pairs_that_it_names():
    allowed = [plain("lan", INSIDE[family], TARGET[family], "dmz") for family in (4, 6)]
    excepted = plain("lan", INSIDE[4], "172.16.0.1", "wan")
    config = office(**{"except": ["172.16.0.0/12"]})
    check(config, [path.dropped(udp, "no-rule") for path in (*allowed, excepted)])
    check(config | {"forwarding": [["lan", "dmz"], ["lan", "wan"]]}, [
        *(path.row(udp) for path in (*allowed, excepted)), OUT.row(udp),
        *(path.back.dropped(udp, "no-rule") for path in (*allowed, excepted))])


def test_a_service_goes_before_static_nat_and_that_before_the_longest_prefix():
    service = Path(Leg("wan", REMOTE[4], 4000, OUTSIDE[4], 8000),
                   Leg("lan", REMOTE[4], 4000, "10.0.0.200", 9000))
    config = merged(office() | STATIC, {
        "forwarding": True,
        "pools": {"other": {"addresses": ["198.51.100.17"]}},
        "snat": {"rest": {"from": ["10.0.0.0/8"], "out": "wan", "pool": "other"}},
        "services": services("forward", service, mode="dnat")})
    check(config, [
        service.row(udp), service.back.row(udp), static(4).back.row(udp), static(4).row(udp),
        OUT.row(udp),
        Path(static(4).near.but(src="10.0.1.5"), static(4).far.but(src="198.51.100.17")).row(udp)])


def test_an_inside_source_is_believed_only_on_a_port_that_routes_back():
    rows = []
    for name in ("snat4", "snat6", "per-destination", "nat64", "static4", "static6"):
        path = PATHS[name]
        forged = dropped(path.near.but(port="wan"), udp, "reverse-path")
        rows += [forged, path.row(udp), forged, path.row(udp)]
    for family in (4, 6):
        rows += [dropped(Leg("wan", src[family], 1, dst[family], 2), udp, "reverse-path")
                 for src, dst in ((INSIDE, TARGET), (INSIDE, OUTSIDE), (TARGET, INSIDE))]
        rows += [dropped(PATHS[f"fullnat{family}{family}"].near.but(src=INSIDE[family]), udp,
                         "reverse-path"),
                 dropped(Leg("wan", INSIDE[family], 1, OWN["wan"][family], 1), ping,
                         "reverse-path")]
    check(EVERY_MODE | {"forwarding": True}, rows)


@pytest.mark.parametrize("family", [4, 6])
def test_a_service_believes_inside_clients_and_backends_only_on_their_own_ports(family):
    usual = PATHS[f"fullnat{family}{family}"]
    path = Path(usual.near.but(port="dmz", src=TARGET[family]), usual.far)
    config = merged(EVERY_MODE, {"snat": {"office": {"from": [BACKEND[family]]}}})
    rows = [path.row(udp)]
    for way, wrong_ports in 2 * [(path.back, ["wan", "dmz"]), (path, ["wan", "lan"])]:
        rows += [dropped(way.near.but(port=port), udp, "reverse-path") for port in wrong_ports]
        rows += [way.row(udp), way.row(udp)]
    check(config, rows)


def test_forwarding_judges_an_error_by_its_sender_too():
    def unreachable(sender):
        quoted = Leg("wan", REMOTE[4], 1, "172.16.0.9", 2)
        return lambda leg: icmp(leg.but(src=sender), 3, 3, 0, bytes(udp(quoted)))

    path = plain("lan", "172.16.0.9", REMOTE[4], "wan")
    from_dmz = plain("dmz", "172.16.0.9", REMOTE[4], "wan")
    check(office() | STATIC | {"forwarding": True}, [
        path.row(unreachable("10.0.0.250")),
        Row([("lan", unreachable(INSIDE[4])(path.near))],
            [("wan", path.passed(unreachable("172.16.0.9")))]),
        Row([("dmz", unreachable(TARGET[4])(from_dmz.near))],
            [("wan", from_dmz.passed(unreachable(OUTSIDE[4])))]),
        *(path.dropped(unreachable(sender), "bad-address")
          for sender in ("127.0.0.1", "224.0.0.1", "0.0.0.0"))])


def test_the_pool_may_be_the_address_of_the_port():
    own = OWN["wan"][4]
    forward = Path(Leg("wan", REMOTE[4], 4000, own, 2001),
                   Leg("lan", REMOTE[4], 4000, "10.0.0.200", 9000))
    config = merged(office("2000-2002", [own], **{"from": ["10.0.0.0/26"]}), {
        "ports": {"wan": {"host-allow": ["udp/2002"]}},
        "services": services("forward", forward, mode="dnat")})
    path = Path(OUT.near.but(sport=2001), OUT.far.but(src=own, sport=2000))
    check(config, [
        path.row(udp), path.back.row(udp), forward.row(udp), forward.back.row(udp),
        outward(4, 2002).dropped(udp, "ports-exhausted"),
        Row([("wan", ping(forward.near))], [("wan", pong(forward.near.back, df=False))])])


def test_a_forwarded_port_works_from_the_subnet_of_its_target_and_from_the_target():
    own, target = OWN["wan"][4], "10.0.0.20"
    paths = [Path(Leg("lan", client, port, own, 80), Leg("lan", own, port, target, 8080))
             for client, port in ((INSIDE[4], 4000), (target, 4001))]
    check(office() | {"services": services("forward", paths[0], mode="dnat")},
          [row for path in paths for row in (*handshake(path), path.row(udp), path.back.row(udp))])


def test_a_client_is_translated_just_where_the_servers_router_would_answer_it_directly():
    own, target, outside = OWN["wan"][4], "10.5.0.5", "192.0.2.200"
    routes = [{"to": "10.5.0.0/16", "via": "10.0.0.2"}, {"to": "10.6.0.0/16", "via": "10.0.0.2"},
              {"to": "10.7.0.0/16", "via": "10.0.0.3"}]
    config = office(**{"from": ["10.0.0.0/8"]})
    config["routes"] = config["routes"] + routes

    def paths(port, client, server, called, translated):
        return Path(Leg(port, client, 4000, called, 80),
                    Leg("lan" if server.startswith("10.") else "wan",
                        called if translated else client, 4000, server, 80))

    def rows(*ways):
        return [row for path in ways for row in (*handshake(path), path.row(udp),
                                                 path.back.row(udp))]

    static = {"static-nat": {"far": {"inside": target, "outside": outside, "out": "wan"}}}
    for port, client, translated in (("lan", INSIDE[4], True), ("lan", "10.6.0.6", True),
                                     ("lan", "10.7.0.7", False), ("dmz", "10.0.1.5", False)):
        path = paths(port, client, target, own, translated)
        check(config | {"services": services("forward", path, mode="dnat")}, rows(path))
        check(config | static, rows(paths(port, client, target, outside, translated)))
    # A server on the link answers through weir, and a router on an uplink must have a policy.
    for path in (paths("lan", "10.6.0.6", "10.0.0.20", own, False),
                 paths("wan", "198.51.100.77", "172.16.0.5", own, False)):
        check(config | {"services": services("forward", path, mode="dnat")}, rows(path))


def test_addresses_that_routers_do_not_forward_are_refused():
    leg4, leg6 = outward(4).near, outward(6).near
    check(office(**{"from": ["0.0.0.0/0", "::/0"]}), [
        *(dropped(leg, udp, "bad-address") for leg in (
            leg4.but(dst="127.0.0.1"), leg4.but(src="0.0.0.0"), leg4.but(src=OWN["lan"][4]),
            leg6.but(src="fe80::5"), leg6.but(dst="::1"), leg6.but(dst="::ffff:203.0.113.5"))),
        *(dropped(leg, udp, "not-unicast") for leg in (
            leg4.but(dst="224.0.0.251"), leg4.but(dst="255.255.255.255"),
            leg4.but(dst="198.51.100.255"), leg6.but(dst="ff0e::1")))])
