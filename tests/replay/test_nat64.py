"""NAT64: prefixes, headers, sizes, and the ICMP tables of RFC 7915."""

from functools import partial

from scapy.all import UDP, Raw

from lab.daemon import merged
from lab.gateway_fixture import EVERY_MODE, NAT64, PORTS, handshake
from lab.packets import FRESH, ID, Leg, crossed, cut, icmp, ip, ping, pong, routed, udp
from lab.rows import Path, Row, check, dropped, on
from lab.support import payload

BACK = NAT64.back


def sized(size, **fields):
    """A datagram that has this size as IPv4."""
    return partial(udp, data=payload(size - 28), **fields)


def test_every_prefix_length_of_rfc_6052_embeds_the_address():
    examples = {  # of 192.0.2.33
        "3fff:1::/32": "3fff:1:c000:221::", "3fff:2:100::/40": "3fff:2:1c0:2:21::",
        "3fff:3:122::/48": "3fff:3:122:c000:2:2100::",
        "3fff:4:122:300::/56": "3fff:4:122:3c0:0:221::",
        "3fff:5:122:344::/64": "3fff:5:122:344:c0:2:2100:0",
        "3fff:6:122:344::/96": "3fff:6:122:344::c000:221"}
    config = PORTS | {"pools": {"public": {"addresses": [NAT64.far.src]}}, "nat64": {
        f"rule{n}": {"prefix": prefix, "out": "wan", "pool": "public",
                     "filtering": "endpoint-independent"} for n, prefix in enumerate(examples)}}
    rows = []
    for port, address in enumerate(examples.values(), 4000):
        path = Path(NAT64.near.but(sport=port, dst=address),
                    NAT64.far.but(sport=port, dst="192.0.2.33"))
        unasked = Path(path.near.but(dport=1), path.far.but(dport=1)).back
        rows += [path.row(udp), path.back.row(udp), unasked.row(udp), *handshake(path)]
    check(config, rows)


def test_only_listed_clients_and_sound_addresses_are_translated():
    check(merged(EVERY_MODE, {"nat64": {"v6only": {"from": ["fd00::2:0/112"]}}}), [
        NAT64.row(udp), dropped(NAT64.near.but(src="fd00::3:5"), udp, "no-rule"),
        *(dropped(NAT64.near.but(dst=f"64:ff9b::{address}"), udp, reason) for address, reason in (
            ("127.0.0.1", "bad-address"), ("224.0.0.1", "bad-address"),
            ("0.0.0.0", "bad-address"), ("10.0.1.5", "no-rule")))])


def test_ipv6_hosts_hairpin_through_their_ipv4_mappings():
    path = Path(Leg("lan", "fd00::2:5", 4000, "64:ff9b::c633:6412", 5000),
                Leg("lan", "64:ff9b::c633:6412", 4000, "fd00::2:6", 5000))
    check(merged(EVERY_MODE, {"pools": {"mapped": {"ports": "1024-65535"}}}),
          [path.back.dropped(udp, "filtered"), path.row(udp), path.back.row(udp)])


def test_packets_of_up_to_1260_bytes_may_be_fragmented_as_ipv4():
    rows = [NAT64.row(sized(size)) for size in (1259, 1260, 1261, 1480)]
    results = check(EVERY_MODE, rows)
    assert [str(packet["IP"].flags) for packet in results[0]["wan"]] == ["", "", "DF", "DF"]
    assert results[0]["wan"][0].id != results[0]["wan"][1].id


def too_big(path, make, sender, mtu):
    leg, came = path.near, make(path.near)
    kind, code, room = (3, 4, 548) if leg.family == 4 else (2, 0, 1232)
    answer = icmp(leg.back.but(src=sender), kind, code, mtu, bytes(came)[:room], ident=0)
    return Row([(leg.port, came)], [(leg.port, answer)], {"too-big": 1})


def test_a_1500_byte_ipv6_link_is_reported_as_1480_and_takes_that_much_with_df():
    check(EVERY_MODE, [NAT64.row(udp), BACK.row(sized(1480)),
                       too_big(BACK, sized(1481), "198.51.100.1", 1480)])


def test_a_narrow_ipv4_link_is_reported_20_bytes_wider_but_never_below_1280():
    def config(mtu):
        return merged(PORTS, {"ports": {"wan": {"mtu": mtu, "addresses": ["198.51.100.1/24"]}},
                              "routes": PORTS["routes"][:1], "nat64": EVERY_MODE["nat64"],
                              "pools": {"mapped": EVERY_MODE["pools"]["mapped"]}})

    check(config(1400), [NAT64.row(sized(1400)), too_big(NAT64, sized(1401), "fd00::1:1", 1420)])
    check(config(905), [too_big(NAT64, sized(1261), "fd00::1:1", 1280),
                        Row([("lan", sized(1260)(NAT64.near))],
                            on("wan", cut(NAT64.passed(sized(1260)), 905, FRESH)))])


def test_without_df_only_what_exceeds_the_ipv6_minimum_is_fragmented():
    for limit, config in ((1280, EVERY_MODE), (1400, EVERY_MODE | {"ipv6-min-mtu": 1400})):
        large = sized(limit - 19, df=False)
        check(config, [NAT64.row(udp), BACK.row(sized(limit - 20, df=False)), Row(
            [("wan", large(BACK.near))], on("lan", cut(BACK.passed(large), limit, ID)))])


def test_a_missing_udp_checksum_is_computed_for_ipv6():
    def unsummed(data, surplus=b""):
        return ip(BACK.near) / UDP(sport=7000, dport=2002, len=8 + len(data), chksum=0) / Raw(
            data + surplus)

    large = payload(4001)
    with_surplus = routed(ip(BACK.far, protocol=17) / Raw(
        bytes(udp(BACK.far, b"odd"))[40:] + b"surplus"))
    check(EVERY_MODE, [
        NAT64.row(udp), Row([("wan", unsummed(b"datagram"))], [("lan", BACK.passed(udp))]),
        Row([("wan", unsummed(b"odd", b"surplus"))], [("lan", with_surplus)]),
        Row(on("wan", cut(unsummed(large), 1400)),
            on("lan", cut(BACK.passed(partial(udp, data=large)), 1428)))])


def test_an_echo_reply_of_nothing_but_zeros_keeps_a_valid_checksum():
    path = Path(Leg("lan", "10.0.0.5", 0, "203.0.113.5", 0),
                Leg("wan", "198.51.100.16", 2000, "203.0.113.5", 0))
    check(EVERY_MODE, [path.row(ping), NAT64.row(ping), BACK.row(partial(pong, data=bytes(8))),
                       path.back.row(lambda leg: icmp(leg, 0, 0, leg.dport << 16, bytes(8)))])


def error_row(path, came, left, data=b"datagram", room=None):
    """An error that travels `path`. Each header is (type, code, second word)."""
    arrive = [(path.near.port, icmp(path.near, *came, bytes(udp(path.near.back, data))))]
    if not left:
        return Row(arrive, drops={"untranslatable": 1})
    quote = bytes(crossed(udp(path.far.back, data), path.near.family, 0))[:room]
    return Row(arrive, [(path.far.port, crossed(routed(icmp(path.far, *left, quote)),
                                                path.near.family, 0))])


def test_icmpv4_errors_become_what_rfc_7915_says():
    unreachable = {0: 0, 1: 0, 3: 4, 5: 0, 6: 0, 7: 0, 8: 0, 9: 1, 10: 1, 11: 0, 12: 0, 13: 1,
                   15: 1}
    pointers = {0: 0, 1: 1, 2: 4, 3: 4, 8: 7, 9: 6, **dict.fromkeys(range(12, 16), 8),
                **dict.fromkeys(range(16, 20), 24)}
    table = {(3, code, 0): (1, to, 0) for code, to in unreachable.items()}
    table |= {(3, 2, 0): (4, 1, 6), (3, 14, 0): None, (3, 16, 0): None, (11, 0, 0): (3, 0, 0),
              (11, 1, 0): (3, 1, 0), (12, 1, 0): None, (12, 2, 8 << 24): (4, 0, 7),
              (12, 3, 0): None}
    table |= {(3, 4, mtu): (2, 0, told) for mtu, told in ((1400, 1420), (905, 1280), (0, 1280))}
    table |= {(12, 0, at << 24): (4, 0, pointers[at]) if at in pointers else None
              for at in range(22)}
    check(EVERY_MODE, [NAT64.row(udp), *(error_row(BACK, *pair) for pair in table.items())])


def test_icmpv6_errors_become_what_rfc_7915_says():
    pointers = {0: 0, 1: 1, 4: 2, 5: 2, 6: 9, 7: 8, **dict.fromkeys(range(8, 24), 12),
                **dict.fromkeys(range(24, 40), 16)}
    table = {(1, code, 0): (3, to, 0) for code, to in enumerate((1, 10, 1, 1, 3))}
    table |= {(1, code, 0): None for code in (5, 6, 7, 200)}
    table |= {(2, 0, 1500): (3, 4, 1480), (2, 0, 1280): (3, 4, 1260), (3, 0, 0): (11, 0, 0),
              (3, 1, 0): (11, 1, 0), (4, 1, 6): (3, 2, 0), (4, 2, 0): None}
    table |= {(4, 0, at): (12, 0, pointers[at] << 24) if at in pointers else None
              for at in range(42)}
    check(EVERY_MODE, [
        NAT64.row(udp), *(error_row(NAT64, *pair) for pair in table.items()),
        *(NAT64.dropped(lambda leg: icmp(leg, kind, 0, 0, bytes(48)), "untranslatable")
          for kind in (100, 130, 133, 137, 200))])


def test_a_translated_error_is_cut_to_the_size_that_its_family_allows():
    check(EVERY_MODE, [
        NAT64.row(udp), error_row(BACK, (3, 3, 0), (1, 4, 0), payload(1300), 1232),
        error_row(NAT64, (1, 4, 0), (3, 3, 0), payload(1100), 548)])
