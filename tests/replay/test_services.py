"""FULLNAT and DNAT: the bytes, the choice of ports and backends, and what refuses a flow."""

from collections import Counter

import pytest
from scapy.all import ICMP, TCP, UDP, Ether

from lab import FAMILIES, VIP, endpoint
from lab.replay import SENDER_MAC, frame
from lab.stage import (BACKENDS, CLIENT, LOCAL, Call, Stage, datagram, flags_of, ip, service, site,
                       source_of, target_of)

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
    stage = start(**{f"{protocol}{family}": service(family, mode, protocol=protocol)
                     for protocol in ("tcp", "udp") for family in FAMILIES})
    for family in FAMILIES:
        call, backend = Call(stage, family), (BACKENDS[family][0], 8080)
        client, vip = call.client.here, call.client.there
        first = call.client.segment("S")
        [sent] = call.send(first)
        local = source_of(sent)
        assert local[0] == LOCAL[family] if mode == "fullnat" else local == client
        assert bytes(sent.payload) == translated(first, local, backend)
        for end, flags, data in [("server", "SA", b""), ("client", "A", b""),
                                 ("client", "PA", b"odd"), ("server", "PA", b"even"),
                                 ("server", "FA", b""), ("client", "FA", b""),
                                 ("server", "A", b"")]:
            packet = getattr(call, end).segment(flags, data)
            [sent] = call.send(packet)
            ends = (local, backend) if end == "client" else (vip, client)
            assert bytes(sent.payload) == translated(packet, *ends)
        for _ in range(2):
            [sent] = stage.send(request := datagram(client, vip))
            assert bytes(sent.payload) == translated(request, source_of(sent), backend)
            [sent] = stage.send(reply := datagram(backend, source_of(sent), b"hello"))
            assert bytes(sent.payload) == translated(reply, vip, client)
    result = stage.finish()
    assert (result.drops, result.stats["flows"]["created"]) == ({}, 4)


def test_fullnat_reaches_backends_of_the_other_family(start):
    stage = start(web4=service(4, backends=BACKENDS[6][:1]),
                  web6=service(6, backends=BACKENDS[4][:1]))
    for family, other in ((4, 6), (6, 4)):
        call = Call(stage, family).open()
        assert (call.server.here, call.server.there[0]) == ((BACKENDS[other][0], 80), LOCAL[other])
        call.talk()
        call.close()


def converse_in_bursts(workers, burst):
    """Many calls in step, with every segment twice, so that a burst opens flows and uses them."""
    config = site(plain=service(4), nat=service(4, "dnat", port=81), six=service(6, port=82),
                  proxied=service(4, port=83, synproxy="always", client_address="toa"))
    with Stage(config, workers, ["--burst", str(burst)]) as stage:
        # A segment's call is told by the top of its client's sequence numbers.
        calls = [Call(stage, 6 if number % 4 == 2 else 4, 80 + number % 4, 2000 + number,
                      isn=number << 24) for number in range(20)]
        said = []
        for side, flags in [("client", "S"), ("client", "A"), ("server", "SA"), ("client", "PA"),
                            ("server", "FA"), ("client", "FA"), ("server", "A")]:
            segments = [frame(getattr(call, side).segment(flags, b"x" * ("P" in flags)))
                        for call in calls]
            sent = stage.send(*(each for each in segments for _ in range(2)), gap_ms=0)
            for packet in sent:
                number = packet.ack if packet.payload.dst in CLIENT.values() else packet.seq
                calls[number >> 24].deliver([packet])
            said.append(sorted(map(bytes, sent)))
        assert {call.server.stream for call in calls} == {b"x"}
        result = stage.finish()
        assert result.stats["flows"]["closed"] == len(calls)
        return said, result.drops


@pytest.mark.parametrize("workers", [1, 3])
def test_bursts_of_1_and_64_give_the_same_bytes(workers):
    assert converse_in_bursts(workers, 1) == converse_in_bursts(workers, 64)


def test_a_repeated_syn_keeps_its_backend_and_port(start):
    stage = start(web=service(backends=4, scheduler="round-robin"))
    sent = stage.send(syn(1), syn(1), gap_ms=0) + stage.wait(3) + stage.send(syn(1))
    assert len(sent) == 3 and len({(source_of(each), target_of(each)) for each in sent}) == 1


def test_every_pool_address_and_port_serves_every_backend_and_none_twice(start):
    pool = {"addresses": ["10.0.0.100-10.0.0.101"], "ports": "5000-5006"}
    stage = start({"pools": {"local": pool}}, web=service(backends=1),
                  other=service(backends=[endpoint(BACKENDS[4][1], 8080)], port=81))
    sent = stage.send(*(syn(port, (VIP[4], to)) for port in range(1, 21) for to in (80, 81)))
    assert sorted((source_of(each), target_of(each)[0]) for each in sent) == [
        ((f"10.0.0.{host}", port), backend)
        for host in (100, 101) for port in range(5000, 5007) for backend in BACKENDS[4][:2]]
    answers = stage.send(*(ip(each.payload.dst, each.payload.src) / TCP(
        sport=each.dport, dport=each.sport, flags="SA", ack=1) for each in sent))
    assert sorted((each.dport, each.sport) for each in answers) == [
        (port, to) for port in range(1, 15) for to in (80, 81)]
    assert stage.finish().drops == {"ports-exhausted": 12}


def test_ports_return_to_the_pool_when_flows_expire(start):
    stage = start({"pools": {"local": {"ports": "5000-5003"}}}, web4=service(4), web6=service(6))
    for first in (100, 200):
        sent = stage.send(*(syn(first + number, (VIP[family], 80), CLIENT[family])
                            for family in FAMILIES for number in range(4)))
        assert len({source_of(each) for each in sent}) == 8
        stage.wait(31)
    flows = stage.finish().stats["flows"]
    assert (flows["active"], flows["stubs"], flows["expired"]) == (0, 0, 16)


def test_two_dnat_services_to_one_backend_do_not_share_a_reply_tuple(start):
    stage = start(**{f"web{port}": service(mode="dnat", port=port) for port in (80, 81, 82)})
    for source_port in range(1, 5):
        calls = [Call(stage, 4, port, source_port, isn=port * 10**6).open()
                 for port in (80, 81, 82)]
        assert calls[0].server.there == calls[0].client.here
        assert len({call.server.there for call in calls}) == 3
        for call in calls:
            call.talk()


def test_a_backend_that_calls_its_own_dnat_service_sees_the_service_as_its_client(start):
    call = Call(start(web=service(mode="dnat")), source=BACKENDS[4][0]).open()
    assert call.server.there[0] == VIP[4]
    call.talk()


def test_replies_can_go_to_the_mac_that_the_client_came_from(start_alone):
    stage = start_alone(plain=service(reply_via="sender"), routed=service(port=82),
                        proxied=service(port=81, reply_via="sender", synproxy="always"))
    for port in (80, 81, 82):
        [answer] = Call(stage, port=port).open().down("PA", b"hello")
        assert (answer[Ether].dst == SENDER_MAC) == (port != 82)


def test_a_port_range_keeps_the_port_unless_the_backend_names_one(start):
    stage = start(some=service(port="1000-1999", backends=BACKENDS[4][:1]),
                  fixed=service(port="2000-2001"),
                  every=service(6, "dnat", BACKENDS[6][:1], "*", protocol="udp"))
    sent = stage.send(*(syn(7, (VIP[4], port)) for port in (999, 1000, 1999, 2000, 2001, 2002)))
    assert [each.dport for each in sent if each[TCP].flags.S] == [1000, 1999, 8080, 8080]
    for port in (1, 53, 65535):
        [request] = stage.send(datagram((CLIENT[6], 7), (VIP[6], port)))
        [reply] = stage.send(datagram(target_of(request), source_of(request)))
        assert (request.dport, source_of(reply)) == (port, (VIP[6], port))


@pytest.mark.parametrize("mode", MODES)
def test_one_packet_schedules_each_datagram_and_passes_each_answer(start, mode):
    stage = start(dns=service(4, mode, 4, protocol="udp", one_packet=True, scheduler="round-robin"))
    client, vip = (CLIENT[4], 5353), (VIP[4], 80)
    sent = stage.send(*[datagram(client, vip)] * 8, gap_ms=0)
    assert Counter(each.payload.dst for each in sent) == dict.fromkeys(BACKENDS[4], 2)
    answers = stage.send(*(datagram(target_of(each), source_of(each)) for each in sent))
    assert [(source_of(each), target_of(each)) for each in answers] == [(vip, client)] * 8
    stage.wait(16)
    assert stage.finish().stats["flows"]["active"] == 0


def test_one_packet_goes_on_scheduling_after_a_datagram_that_was_too_big(start_alone):
    stage = start_alone({"ports": {"lan": {"mtu": 1300}}},
                        dns=service(backends=4, protocol="udp", one_packet=True,
                                    scheduler="round-robin"))
    client, vip = (CLIENT[4], 5353), (VIP[4], 80)
    [error] = stage.send(datagram(client, vip, bytes(1400)))
    assert error[ICMP].nexthopmtu == 1300
    assert {each.payload.dst for each in stage.send(*[datagram(client, vip)] * 4)} == {*BACKENDS[4]}


def test_a_full_backend_is_passed_over_and_a_full_service_refuses_at_once(start):
    backends = [{"address": address, "max-connections": limit}
                for address, limit in zip(BACKENDS[4], (1, 3))]
    stage = start(web=service(backends=backends))
    calls = [Call(stage, source_port=port).open() for port in range(1, 5)]
    assert Counter(call.server.here[0] for call in calls) == dict(zip(BACKENDS[4], (1, 3)))
    [refusal] = Call(stage, isn=77).up("S")
    assert (refusal[TCP].flags, refusal[TCP].ack) == ("RA", 78)
    calls[2].close()
    assert Call(stage).open().server.here == calls[2].server.here
    assert stage.finish().drops == {"no-backend": 1}


def test_a_service_without_a_backend_refuses_at_once(start_alone):
    drained = [{"address": BACKENDS[4][0], "drain": True}]
    stage = start_alone(web=service(backends=drained),
                        dns=service(backends=drained, protocol="udp"))
    assert flags_of(stage.send(syn(1))) == ["RA"]
    [error] = stage.send(ip(CLIENT[4], VIP[4]) / UDP(sport=1, dport=80))
    assert (error.payload.src, error[ICMP].type, error[ICMP].code) == (VIP[4], 3, 3)
