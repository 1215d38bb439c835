"""FULLNAT and DNAT: the bytes, the choice of ports and backends, and what refuses a flow."""

from collections import Counter

import pytest
from scapy.all import ICMP, TCP, UDP, Ether

from lab import FAMILIES, VIP, endpoint
from lab.replay import SENDER_MAC, frame
from lab.scripted_tcp import (BACKENDS, CLIENT, LOCAL, Connection, PipedWeir, datagram, flags_of,
                              ip, service, site, source_of, target_of)

MODES = ("fullnat", "dnat")


def translated(packet, source, target):
    expected = packet.copy()
    (expected.src, expected.sport), (expected.dst, expected.dport) = source, target
    setattr(expected, "hlim" if ":" in source[0] else "ttl", 63)
    return bytes(expected)


def syn(port, target=(VIP[4], 80), source=CLIENT[4]):
    return ip(source, target[0]) / TCP(sport=port, dport=target[1])


@pytest.mark.parametrize("mode", MODES)
def test_only_addresses_ports_and_the_ttl_change(start, mode):
    weir = start(**{f"{protocol}{family}": service(family, mode, protocol=protocol)
                    for protocol in ("tcp", "udp") for family in FAMILIES})
    for family in FAMILIES:
        conn, backend = Connection(weir, family), (BACKENDS[family][0], 8080)
        client, vip = conn.client.here, conn.client.there
        first = conn.client.segment("S")
        [sent] = conn.send(first)
        local = source_of(sent)
        assert local[0] == LOCAL[family] if mode == "fullnat" else local == client
        assert bytes(sent.payload) == translated(first, local, backend)
        for end, flags, data in [("server", "SA", b""), ("client", "A", b""),
                                 ("client", "PA", b"odd"), ("server", "PA", b"even"),
                                 ("server", "FA", b""), ("client", "FA", b""),
                                 ("server", "A", b"")]:
            packet = getattr(conn, end).segment(flags, data)
            [sent] = conn.send(packet)
            ends = (local, backend) if end == "client" else (vip, client)
            assert bytes(sent.payload) == translated(packet, *ends)
        for _ in range(2):
            [sent] = weir.send(request := datagram(client, vip))
            assert bytes(sent.payload) == translated(request, source_of(sent), backend)
            [sent] = weir.send(reply := datagram(backend, source_of(sent), b"hello"))
            assert bytes(sent.payload) == translated(reply, vip, client)
    result = weir.finish()
    assert (result.drops, result.stats["flows"]["created"]) == ({}, 4)


def test_fullnat_reaches_backends_of_the_other_family(start):
    weir = start(web4=service(4, backends=BACKENDS[6][:1]),
                 web6=service(6, backends=BACKENDS[4][:1]))
    for family, other in ((4, 6), (6, 4)):
        conn = Connection(weir, family).open()
        assert (conn.server.here, conn.server.there[0]) == ((BACKENDS[other][0], 80), LOCAL[other])
        conn.talk()
        conn.close()


def converse_in_bursts(workers, burst):
    """Connections in step, with every segment twice, so that a burst opens flows and uses them."""
    config = site(plain=service(4), nat=service(4, "dnat", port=81), six=service(6, port=82),
                  proxied=service(4, port=83, synproxy="always", client_address="toa"))
    with PipedWeir(config, workers, ["--burst", str(burst)]) as weir:
        # A segment's connection is told by the top of its client's sequence numbers.
        conns = [Connection(weir, 6 if number % 4 == 2 else 4, 80 + number % 4, 2000 + number,
                            isn=number << 24) for number in range(20)]
        said = []
        for side, flags in [("client", "S"), ("client", "A"), ("server", "SA"), ("client", "PA"),
                            ("server", "FA"), ("client", "FA"), ("server", "A")]:
            segments = [frame(getattr(conn, side).segment(flags, b"x" * ("P" in flags)))
                        for conn in conns]
            sent = weir.send(*(each for each in segments for _ in range(2)), gap_ms=0)
            for packet in sent:
                number = packet.ack if packet.payload.dst in CLIENT.values() else packet.seq
                conns[number >> 24].deliver([packet])
            said.append(sorted(map(bytes, sent)))
        assert {conn.server.stream for conn in conns} == {b"x"}
        result = weir.finish()
        assert result.stats["flows"]["closed"] == len(conns)
        return said, result.drops


@pytest.mark.parametrize("workers", [1, 3])
def test_bursts_of_1_and_64_give_the_same_bytes(workers):
    assert converse_in_bursts(workers, 1) == converse_in_bursts(workers, 64)


def test_a_repeated_syn_keeps_its_backend_and_port(start):
    weir = start(web=service(backends=4, scheduler="round-robin"))
    sent = weir.send(syn(1), syn(1), gap_ms=0) + weir.wait(3) + weir.send(syn(1))
    assert len(sent) == 3 and len({(source_of(each), target_of(each)) for each in sent}) == 1


def test_every_pool_address_and_port_serves_every_backend_and_none_twice(start):
    pool = {"addresses": ["10.0.0.100-10.0.0.101"], "ports": "5000-5006"}
    weir = start({"pools": {"local": pool}}, web=service(backends=1),
                 other=service(backends=[endpoint(BACKENDS[4][1], 8080)], port=81))
    sent = weir.send(*(syn(port, (VIP[4], to)) for port in range(1, 21) for to in (80, 81)))
    assert sorted((source_of(each), target_of(each)[0]) for each in sent) == [
        ((f"10.0.0.{host}", port), backend)
        for host in (100, 101) for port in range(5000, 5007) for backend in BACKENDS[4][:2]]
    answers = weir.send(*(ip(each.payload.dst, each.payload.src) / TCP(
        sport=each.dport, dport=each.sport, flags="SA", ack=1) for each in sent))
    assert sorted((each.dport, each.sport) for each in answers) == [
        (port, to) for port in range(1, 15) for to in (80, 81)]
    assert weir.finish().drops == {"ports-exhausted": 12}


def test_ports_return_to_the_pool_when_flows_expire(start):
    weir = start({"pools": {"local": {"ports": "5000-5003"}}}, web4=service(4), web6=service(6))
    for first in (100, 200):
        sent = weir.send(*(syn(first + number, (VIP[family], 80), CLIENT[family])
                           for family in FAMILIES for number in range(4)))
        assert len({source_of(each) for each in sent}) == 8
        weir.wait(31)
    flows = weir.finish().stats["flows"]
    assert (flows["active"], flows["stubs"], flows["expired"]) == (0, 0, 16)


def test_two_dnat_services_to_one_backend_do_not_share_a_reply_tuple(start):
    weir = start(**{f"web{port}": service(mode="dnat", port=port) for port in (80, 81, 82)})
    for source_port in range(1, 5):
        conns = [Connection(weir, 4, port, source_port, isn=port * 10**6).open()
                 for port in (80, 81, 82)]
        assert conns[0].server.there == conns[0].client.here
        assert len({conn.server.there for conn in conns}) == 3
        for conn in conns:
            conn.talk()


def test_a_backend_that_calls_its_own_dnat_service_sees_the_service_as_its_client(start):
    conn = Connection(start(web=service(mode="dnat")), source=BACKENDS[4][0]).open()
    assert conn.server.there[0] == VIP[4]
    conn.talk()


def test_replies_can_go_to_the_mac_that_the_client_came_from(start_alone):
    weir = start_alone(plain=service(reply_via="sender"), routed=service(port=82),
                       proxied=service(port=81, reply_via="sender", synproxy="always"))
    for port in (80, 81, 82):
        [answer] = Connection(weir, port=port).open().down("PA", b"hello")
        assert (answer[Ether].dst == SENDER_MAC) == (port != 82)


def test_a_port_range_keeps_the_port_unless_the_backend_names_one(start):
    weir = start(some=service(port="1000-1999", backends=BACKENDS[4][:1]),
                 fixed=service(port="2000-2001"),
                 every=service(6, "dnat", BACKENDS[6][:1], "*", protocol="udp"))
    sent = weir.send(*(syn(7, (VIP[4], port)) for port in (999, 1000, 1999, 2000, 2001, 2002)))
    assert [each.dport for each in sent if each[TCP].flags.S] == [1000, 1999, 8080, 8080]
    for port in (1, 53, 65535):
        [request] = weir.send(datagram((CLIENT[6], 7), (VIP[6], port)))
        [reply] = weir.send(datagram(target_of(request), source_of(request)))
        assert (request.dport, source_of(reply)) == (port, (VIP[6], port))


@pytest.mark.parametrize("mode", MODES)
def test_one_packet_schedules_each_datagram_and_passes_each_answer(start, mode):
    weir = start(dns=service(4, mode, 4, protocol="udp", one_packet=True, scheduler="round-robin"))
    client, vip = (CLIENT[4], 5353), (VIP[4], 80)
    sent = weir.send(*[datagram(client, vip)] * 8, gap_ms=0)
    assert Counter(each.payload.dst for each in sent) == dict.fromkeys(BACKENDS[4], 2)
    answers = weir.send(*(datagram(target_of(each), source_of(each)) for each in sent))
    assert [(source_of(each), target_of(each)) for each in answers] == [(vip, client)] * 8
    weir.wait(16)
    assert weir.finish().stats["flows"]["active"] == 0


def test_one_packet_goes_on_scheduling_after_a_datagram_that_was_too_big(start_alone):
    weir = start_alone({"ports": {"lan": {"mtu": 1300}}},
                       dns=service(backends=4, protocol="udp", one_packet=True,
                                   scheduler="round-robin"))
    client, vip = (CLIENT[4], 5353), (VIP[4], 80)
    [error] = weir.send(datagram(client, vip, bytes(1400)))
    assert error[ICMP].nexthopmtu == 1300
    assert {each.payload.dst for each in weir.send(*[datagram(client, vip)] * 4)} == {*BACKENDS[4]}


def test_a_full_backend_is_passed_over_and_a_full_service_refuses_at_once(start):
    backends = [{"address": address, "max-connections": limit}
                for address, limit in zip(BACKENDS[4], (1, 3))]
    weir = start(web=service(backends=backends))
    conns = [Connection(weir, source_port=port).open() for port in range(1, 5)]
    assert Counter(conn.server.here[0] for conn in conns) == dict(zip(BACKENDS[4], (1, 3)))
    [refusal] = Connection(weir, isn=77).up("S")
    assert (refusal[TCP].flags, refusal[TCP].ack) == ("RA", 78)
    conns[2].close()
    assert Connection(weir).open().server.here == conns[2].server.here
    assert weir.finish().drops == {"no-backend": 1}


def test_a_service_without_a_backend_refuses_at_once(start_alone):
    drained = [{"address": BACKENDS[4][0], "drain": True}]
    weir = start_alone(web=service(backends=drained),
                       dns=service(backends=drained, protocol="udp"))
    assert flags_of(weir.send(syn(1))) == ["RA"]
    [error] = weir.send(ip(CLIENT[4], VIP[4]) / UDP(sport=1, dport=80))
    assert (error.payload.src, error[ICMP].type, error[ICMP].code) == (VIP[4], 3, 3)
