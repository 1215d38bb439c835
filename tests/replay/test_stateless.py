"""Static NAT: any protocol, no state, and NPTv6."""

from functools import partial
from ipaddress import ip_address

import pytest
from scapy.all import Raw

from lab.checksums import checksum
from lab.daemon import merged
from lab.gateway_fixture import (EVERY_MODE, INSIDE, OUTSIDE, PORTS, PUBLIC, STATIC, TARGET,
                                 handshake, insider, outward, segment, static)
from lab.packets import FRESH, Leg, cut, icmp, ip, ping, pong, routed, udp, with_word
from lab.rows import Path, Row, check, dropped, on
from lab.support import payload

CONFIG = PORTS | STATIC
BOTH_WAYS = [path for family in (4, 6) for path in (static(family), static(family).back)]


def carrying(protocol):
    return lambda leg: ip(leg, protocol=protocol) / Raw(payload(24))


def summed(protocol):
    """UDP-Lite and DCCP have a pseudo-header, and their checksum where UDP has."""
    def make(leg):
        pseudo = ip_address(leg.src).packed + ip_address(leg.dst).packed + bytes(
            [0, protocol, 0, 24])
        body = with_word(payload(24), 6, 0)
        return ip(leg, protocol=protocol) / Raw(with_word(body, 6, checksum(pseudo + body)))
    return make


def test_any_protocol_and_mid_stream_packets_pass_without_state():
    makers = [udp, ping, pong, segment("A", 7, 9, data=b"mid-stream"), segment("R", 3),
              *map(carrying, (4, 47, 50, 132, 253)), *map(summed, (33, 136))]
    rows = [path.row(make) for path in BOTH_WAYS for make in makers]
    rows.append(static(4).row(lambda leg: icmp(leg, 13, 0, 1, bytes(12))))
    for result in check(CONFIG, rows):
        assert result.stats["flows"]["created"] == result.stats["packets"]["handed_off"] == 0


def test_lone_fragments_pass_at_once():
    rows = []
    for path in BOTH_WAYS:
        # In pieces of 8 bytes, TCP's checksum lies in the third.
        for make, step in ((partial(udp, data=payload(3000)), 1200),
                           (partial(ping, data=payload(3000)), 1200),
                           (segment("A", 1, 1, data=payload(12)), 8)):
            mtu = step + (20 if path.near.family == 4 else 48)
            rows += [Row([(path.near.port, came)], [(path.far.port, left)]) for came, left in zip(
                cut(make(path.near), mtu)[:3], cut(path.passed(make), mtu))]
    check(CONFIG, rows)


def test_every_address_of_a_prefix_and_a_single_address_are_mapped():
    pairs = [("10.8.0.0", "192.0.2.0"), ("10.8.0.255", "192.0.2.255"),
             ("10.0.1.9", "198.51.100.9")]
    paths = [Path(static(4).near.but(src=inside), static(4).far.but(src=outside))
             for inside, outside in pairs]
    config = PORTS | {"routes": [*PORTS["routes"], {"to": "10.8.0.0/16", "via": "10.0.1.2"}],
                      "static-nat": {
        "many": {"inside": "10.8.0.0/24", "outside": "192.0.2.0/24", "out": "wan"},
        "one": {"inside": "10.0.1.9", "outside": "198.51.100.9", "out": "wan"}}}
    check(config, [*(way.row(udp) for path in paths for way in (path, path.back)),
                   dropped(static(4).near.but(src="10.8.1.0"), udp, "no-rule")])


def test_a_hundred_thousand_mappings_load_and_translate():
    inside, outside = ip_address("10.64.0.0"), ip_address("100.64.0.0")
    rules = {f"m{n}": {"inside": str(inside + n), "outside": str(outside + 3 * n), "out": "wan"}
             for n in range(100000)}
    paths = [Path(static(4).near.but(src=str(inside + n)),
                  static(4).far.but(src=str(outside + 3 * n))) for n in (0, 54321, 99999)]
    check(PORTS | {"routes": [*PORTS["routes"], {"to": "10.64.0.0/10", "via": "10.0.1.2"}],
                   "static-nat": rules},
          [way.row(udp) for path in paths for way in (path, path.back)], arrangements=[{}])


def test_neutral_prefix_translation_leaves_checksums_alone():
    def path(inside, outside):
        return Path(static(6).near.but(src=inside), static(6).far.but(src=outside))

    # The first is the example of RFC 6296. Behind a /64, a word of the identifier changes.
    paths = [path("fd01:203:405:1::1234", "2001:db8:1:d550::1234"),
             path("fd02::1:0:0:5", "2001:db8:2:0:cf48::5"),
             path("fd02::ffff:1:0:5", "2001:db8:2:0:ffff:cf48:0:5")]
    config = merged(PORTS, {
        "ports": {"wan": {"addresses": ["2001:db8:7::1/64"]}},
        "routes": [{"to": "::/0", "via": "2001:db8:7::fe"},
                   {"to": "fd00::/12", "via": "fd00:0:0:1::2"}],
        "static-nat": {name: {"inside": inside, "outside": outside, "out": "wan",
                              "checksum-neutral": True} for name, inside, outside in (
            ("site", "fd01:203:405::/48", "2001:db8:1::/48"),
            ("subnet", "fd02::/64", "2001:db8:2::/64"))}})
    for each in paths:
        assert bytes(udp(each.near))[40:] == bytes(udp(each.far))[40:]
    check(config, [*(way.row(udp) for each in paths for way in (each, each.back)),
                   dropped(paths[0].near.but(src="fd01:203:405:ffff::1"), udp, "untranslatable")])


def test_a_client_on_the_subnet_of_the_target_is_answered_through_weir():
    paths = [Path(Leg("dmz", client, 4000, OUTSIDE[family], 7000),
                  Leg("dmz", OUTSIDE[family], 4000, TARGET[family], 7000))
             for family, client in ((4, "10.0.1.5"), (6, "fd00:0:0:1::5"))]
    check(CONFIG, [row for path in paths for row in (
        *handshake(path), path.row(udp), path.back.row(udp), path.row(ping), path.back.row(pong),
        path.dropped(carrying(47), "untranslatable"))])


def test_two_mapped_hosts_reach_each_other_by_their_outside_addresses():
    path = Path(Leg("dmz", "10.0.1.134", 4000, OUTSIDE[4], 7000),
                Leg("dmz", "192.0.2.6", 4000, TARGET[4], 7000))
    check(CONFIG, [path.row(ping), path.back.row(pong), path.row(carrying(47)),
                   path.back.row(udp), *handshake(path)])


def test_a_mapped_host_answers_source_nat_and_nat64_at_their_public_addresses():
    to_nat = Path(Leg("dmz", TARGET[4], 9, PUBLIC[4], 2000),
                  Leg("lan", OUTSIDE[4], 9, INSIDE[4], 4000))
    from_ipv6 = Path(Leg("lan", "fd00::2:5", 4000, "64:ff9b::c000:205", 7000),
                     Leg("dmz", "198.51.100.18", 2002, TARGET[4], 7000))
    check(merged(EVERY_MODE, {"snat": {"office": {"filtering": "endpoint-independent"}}}), [
        outward(4, 4000, 2000).row(udp), to_nat.row(udp), to_nat.back.row(udp),
        from_ipv6.row(udp), from_ipv6.back.row(udp)])


def test_fragmented_replies_to_an_inside_client_never_leave_untranslated():
    rows = []
    for path in (insider(4), insider(6)):
        reply = partial(udp, data=payload(2000))
        rows += [path.row(udp), Row(on("dmz", cut(reply(path.far.back), 1500)),
                                    on("lan", cut(path.back.passed(reply), 1500, FRESH)))]
    check(CONFIG | {"forwarding": True}, rows)


def test_messages_whose_quote_cannot_be_translated_do_not_pass():
    path = static(4)
    quote = bytes(udp(path.near.back, payload(900)))
    error = icmp(path.near, 3, 3, 0, quote)
    check(CONFIG, [
        *(path.dropped(lambda leg: icmp(leg, kind, 0, 0, quote), "untranslatable")
          for kind in (4, 5)),
        Row(on("dmz", cut(error, 576)[:1]), drops={"untranslatable": 1})])


def test_an_inside_router_with_an_outside_address_keeps_it_in_errors():
    path = static(4)

    def expiry(sender, leg):
        return icmp(leg.but(src=sender), 11, 0, 0, bytes(udp(leg.back)))

    check(CONFIG, [Row([("dmz", expiry(router, path.near))],
                       [("wan", routed(expiry(shown, path.far)))])
                   for router, shown in (("10.0.1.140", "192.0.2.12"), ("10.0.1.2", OUTSIDE[4]))])


@pytest.mark.parametrize("first_rule", ["wan", "lan"])
def test_a_host_with_two_uplinks_answers_from_the_address_that_was_called(first_rule):
    """The lan stands for the second uplink. Its client calls the host's address on the first."""
    rules = {"wan": {"inside": TARGET[4], "outside": OUTSIDE[4], "out": "wan"},
             "lan": {"inside": TARGET[4], "outside": "192.0.2.200", "out": "lan"}}
    config = PORTS | {"static-nat": {first_rule: rules[first_rule]} | rules, "routes": [
        *PORTS["routes"], {"to": "172.16.0.0/12", "via": "10.0.0.254"}]}
    rows = []
    for port in range(4000, 4008):
        near = Leg("lan", "172.16.0.9", port, OUTSIDE[4], 53)
        path = Path(near, near.but(port="dmz", dst=TARGET[4]))
        rows += [path.row(udp), path.back.row(udp)]
    large = partial(udp, data=payload(2000), df=False)
    rows.append(Row(on("dmz", cut(large(path.back.near), 1500)),
                    on("lan", cut(routed(large(path.back.far)), 1500, FRESH))))
    unasked = Leg("dmz", TARGET[4], 53, "172.16.0.9", 5000)
    rows += [Path(unasked, unasked.but(port="lan", src="192.0.2.200")).row(udp), static(4).row(udp)]
    check(config, rows)
