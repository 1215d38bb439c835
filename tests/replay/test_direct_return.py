"""Direct server return: by MAC, and in IPIP and GUE tunnels of either family."""

import pytest
from scapy.all import ICMP, TCP, UDP, ICMPv6PacketTooBig, IPv6

from lab import FAMILIES, VIP
from lab.checksums import parse
from lab.packets import one_hop_on
from lab.scripted_tcp import (BACKENDS, CLIENT, Connection, datagram, flags_of, ip, service,
                              target_of)

OWN = {4: "10.0.0.1", 6: "fd00:2::1"}
MAC = "02:00:00:00:00:11"


def test_by_mac_only_the_frame_and_the_ttl_change(start):
    weir = start({"neighbors": {BACKENDS[family][0]: MAC for family in FAMILIES}},
                 **{f"{protocol}{family}": service(family, "dsr", protocol=protocol)
                     for protocol in ("tcp", "udp") for family in FAMILIES})
    for family in FAMILIES:
        client = Connection(weir, family).client
        packets = [client.segment("S"), client.segment("A"), client.segment("PA", b"data"),
                   datagram(client.here, client.there), client.segment("FA")]
        assert [(each.dst, bytes(each.payload)) for each in weir.send(*packets)] == [
            (MAC, one_hop_on(each)) for each in packets]


@pytest.mark.parametrize("mode", ["ipip", "gue"])
def test_a_tunnel_carries_the_packet_whole_and_tells_the_client_its_mtu(start, mode):
    rows = [(inner, outer) for inner in FAMILIES for outer in FAMILIES]
    weir = start(**{f"web{inner}{outer}": service(inner, mode, BACKENDS[outer][:1], outer,
                                                  **({"gue_port": 7000} if mode == "gue" else {}))
                    for inner, outer in rows})
    for inner, outer in rows:
        client, protocol = Connection(weir, inner, outer).client, {4: 4, 6: 41}[inner]
        [sent] = weir.send(syn := client.segment("S"))
        tunnel = parse(bytes(sent.payload))
        assert (sent.payload.src, sent.payload.dst) == (OWN[outer], BACKENDS[outer][0])
        if mode == "gue":
            assert sent[UDP].dport == 7000
            assert tunnel.body[8:] == bytes([0, protocol, 0, 0]) + one_hop_on(syn)
        else:
            assert (tunnel.protocol, tunnel.body) == (protocol, one_hop_on(syn))
        mtu = 1500 - (len(sent.payload) - len(syn))
        room = mtu - len(client.segment("A"))
        fitting, = weir.send(client.segment("A", bytes(room)))
        [error] = weir.send(client.segment("A", bytes(room + 1)))
        assert len(fitting.payload) == 1500
        assert mtu == (error[ICMP].nexthopmtu if inner == 4 else error[ICMPv6PacketTooBig].mtu)


def test_gue_gives_clients_their_own_source_ports(start_alone):
    weir = start_alone(web4=service(4, "gue"), web6=service(6, "gue"))
    for family, pattern in ((4, "192.0.{}.7"), (6, "2001:db8:c::{}")):
        sent = weir.send(*(Connection(weir, family, source=pattern.format(number))
                           .client.segment("S")
                           for number in range(2, 22)))
        ports = {each[UDP].sport for each in sent}
        assert len(ports) > 15 and min(ports) >= 49152


def test_an_icmp_error_about_a_reply_goes_to_the_backend_that_sent_it(start):
    weir = start(web=service(6, "dsr", 4))
    client = Connection(weir, 6).client
    [syn] = weir.send(client.segment("S"))
    error = (ip("2001:db8:9::1", VIP[6]) / ICMPv6PacketTooBig(mtu=1300)
             / IPv6(src=VIP[6], dst=CLIENT[6]) / TCP(sport=80, dport=40000, flags="A"))
    assert [(each.dst, bytes(each.payload)) for each in weir.send(error)] == [
        (syn.dst, one_hop_on(error))]


def test_the_clients_packets_alone_tell_the_state(start):
    weir = start(web=service(4, "dsr", timeouts={"tcp-established": 500}))
    idle, closed, reset = (Connection(weir, source_port=port).client for port in (1, 2, 3))
    for client in (idle, closed, reset):
        client.ack = 7777
        weir.send(client.segment("S"), client.segment("PA", b"data"))
    weir.send(closed.segment("FA"), reset.segment("R"), idle.segment("R", seq=5),
              idle.segment("S", seq=5), idle.segment("FA", seq=2**31))
    assert weir.wait(499) == []
    resets = weir.wait(2)
    assert flags_of(resets) == ["RA", "RA"]
    assert [(target_of(each), each.seq) for each in resets] == [(idle.here, 7777),
                                                                (idle.there, idle.seq)]
    assert weir.finish().stats["flows"]["active"] == 0


@pytest.mark.parametrize("mode", ["dsr", "ipip"])
def test_an_answer_may_come_long_after_the_client_has_half_closed(start, mode):
    weir = start(web=service(4, mode))
    client = Connection(weir).client
    client.ack = 7777
    weir.send(client.segment("S"), client.segment("PA", b"question"), client.segment("FA"))
    assert weir.wait(600) == []
    client.ack += 1000
    assert flags_of(weir.send(client.segment("A"))) == ["A"]


@pytest.mark.parametrize("mode", ["ipip", "gue"])
@pytest.mark.parametrize("outer", FAMILIES)
def test_a_routers_too_big_about_the_tunnel_reaches_the_client(start, mode, outer):
    weir = start(**{f"web{inner}": service(inner, mode, BACKENDS[outer][:1])
                    for inner in FAMILIES})
    for inner in FAMILIES:
        client = Connection(weir, inner).client
        _, sent = weir.send(client.segment("S"), data := client.segment("A", bytes(1350)))
        complaint = ICMP(type=3, code=4, nexthopmtu=1400) if outer == 4 else ICMPv6PacketTooBig(
            mtu=1400)
        [error] = weir.send(ip(BACKENDS[outer][3], OWN[outer]) / complaint
                            / bytes(sent.payload)[:500])
        assert (error.payload.src, error.payload.dst) == (VIP[inner], CLIENT[inner])
        assert 1400 - (len(sent.payload) - len(data)) == (
            error[ICMP].nexthopmtu if inner == 4 else error[ICMPv6PacketTooBig].mtu)
        assert one_hop_on(data)[:100] in bytes(error)
