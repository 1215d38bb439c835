"""Source NAT between Linux hosts, by the requirements of RFC 4787, 5382 and 5508."""

import socket

import pytest
from lab import (FAMILIES, Capture, Office, TcpServer, UdpServer, curl, endpoint, nginx, payload,
                 wait_for)
from lab.traffic import accept, ask, exchange, listen, readable
from scapy.all import IP, UDP

every_family = pytest.mark.parametrize("family", FAMILIES)
every_mapping = pytest.mark.parametrize("mapping", ["endpoint-independent", "per-destination"])


def seen_as(sender, receiver):
    """Sends a datagram between two sockets, and returns the source with which it arrives."""
    sender.sendto(b"who am I?", receiver.getsockname())
    return receiver.recvfrom(100)[1][:2]


@every_mapping
@pytest.mark.parametrize("device, workers", [("af_packet", 1), ("af_packet", 3), ("tap", 3)])
def test_tcp_udp_and_ping_leave_from_the_public_address(lab, device, workers, mapping):
    office = Office(lab, device)
    servers = TcpServer(office.remote, 7), UdpServer(office.remote, 7)
    lab.weir(office.snat(mapping=mapping), workers)
    data = payload(300_000)
    pings = Capture(office.remote, "icmp[icmptype] = icmp-echo or icmp6[0] = 128")
    for family in FAMILIES:
        for host in (office.pc1, office.pc2) * 3:
            assert exchange(host.connect(office.remote.ip[family], 7), data) == data
            assert ask(host.connect_udp(office.remote.ip[family], 7)) == b"hello"
            host.ping(office.remote.ip[family])
    public = set(office.public.values())
    assert [{address for address, _ in server.peers} for server in servers] == [public, public]
    assert {packet.payload.src for packet in pings.wait(12)} == public


@every_family
def test_a_mapping_is_independent_of_the_destination_and_keeps_its_port(lab, office, family):
    lab.weir(office.snat(), workers=3)
    outside = [host.udp(family) for host in (office.remote, office.stranger) * 4]
    first, second = office.pc1.udp(family, 5000), office.pc2.udp(family, 5000)
    assert {seen_as(first, peer) for peer in outside} == {(office.public[family], 5000)}
    [(address, port)] = {seen_as(second, peer) for peer in outside}
    assert address == office.public[family] and port != 5000


def test_a_tcp_mapping_is_independent_of_the_destination(lab, office):
    servers = {host: TcpServer(host, 7) for host in (office.remote, office.stranger)}
    lab.weir(office.snat(), workers=3)
    for inside in (office.pc1, office.pc2):
        for host in servers:
            assert ask(inside.connect(host.ip[4], 7, source_port=5000)) == b"hello"
    one, other = (server.peers for server in servers.values())
    assert one == other and one[0] == (office.public[4], 5000) != one[1]


def test_two_hosts_ping_with_the_same_identifier(lab, office):
    weir = lab.weir(office.snat(), workers=3)
    for host in (office.pc1, office.pc2):
        host.ping(office.remote.ip[4], "-e", 77)
    assert len({flow["reply"]["dst"] for flow in weir.flows()}) == 2


def test_a_host_keeps_one_address_of_the_pool(lab, office):
    lab.weir(office.snat({"addresses": ["198.51.100.16/29"]}), workers=3)
    peer = office.remote.udp(4)
    used = set()
    for number in range(100, 120):
        address = office.lan.address(4, number)
        office.pc1.configure(f"address add {address}/24 dev eth0")
        [public] = {seen_as(office.pc1.udp(4, address=address), peer)[0] for _ in range(5)}
        used.add(public)
    assert len(used) > 1


@every_family
@pytest.mark.parametrize("filtering, admitted", [
    ("address-and-port-dependent", {b"same"}),
    ("address-dependent", {b"same", b"other port"}),
    ("endpoint-independent", {b"same", b"other port", b"other host"}),
])
def test_filtering(lab, office, family, filtering, admitted):
    weir = lab.weir(office.snat(filtering=filtering), workers=3)
    inside = office.pc1.udp(family)
    senders = {b"same": office.remote.udp(family), b"other port": office.remote.udp(family),
               b"other host": office.stranger.udp(family)}
    mapped = seen_as(inside, senders[b"same"])
    for name, sender in senders.items():
        sender.sendto(name, mapped)
    arrived = dict(inside.recvfrom(100) for _ in admitted)
    assert arrived == {name: senders[name].getsockname() for name in admitted}
    wait_for(lambda: weir.dropped("filtered") == len(senders) - len(admitted), "the rest")
    assert not readable(inside)
    for name in admitted:
        assert seen_as(inside, senders[name]) == mapped


def test_a_stranger_connects_to_an_open_tcp_mapping(lab, office):
    TcpServer(office.remote, 7)
    lab.weir(office.snat(filtering="endpoint-independent"), workers=3)
    assert ask(office.pc1.connect(office.remote.ip[4], 7, source_port=5000)) == b"hello"
    TcpServer(office.pc1, 5000)
    assert ask(office.stranger.connect(office.public[4], 5000)) == b"hello"


def test_simultaneous_open(lab, office):
    weir = lab.weir(office.snat(), workers=3)
    office.remote.nft("table ip hide { chain out { type filter hook output priority 0; "
                      "tcp flags rst drop; }; }")
    inside = office.pc1.knock(office.remote.ip[4], 6000, source_port=5000)
    wait_for(weir.flows, "the inside host's SYN")
    outside = office.remote.connect(office.public[4], 5000, source_port=6000)
    outside.send(b"hello")
    assert inside.recv(10) == b"hello"


@every_family
def test_hairpinning_shows_both_hosts_their_public_endpoints(lab, office, family):
    lab.weir(office.snat(filtering="endpoint-independent"), workers=3)
    one, other, peer = (host.udp(family) for host in (office.pc1, office.pc2, office.remote))
    public = {one: seen_as(one, peer), other: seen_as(other, peer)}
    for sender, receiver in [(one, other), (other, one), (one, one)]:
        sender.sendto(b"hello", public[receiver])
        assert receiver.recvfrom(10)[1][:2] == public[sender]


def test_hairpinning_under_strict_filtering_needs_both_to_send(lab, office):
    weir = lab.weir(office.snat(), workers=3)
    one, other, peer = (host.udp(4) for host in (office.pc1, office.pc2, office.remote))
    public = {one: seen_as(one, peer), other: seen_as(other, peer)}
    one.sendto(b"knock", public[other])
    weir.wait_for_drop("filtered")
    for sender, receiver in [(other, one), (one, other)]:
        sender.sendto(b"hello", public[receiver])
        assert receiver.recvfrom(10) == (b"hello", public[sender])


def test_tcp_hairpinning(lab, office):
    TcpServer(office.remote, 7)
    lab.weir(office.snat(filtering="endpoint-independent"), workers=3)
    assert ask(office.pc1.connect(office.remote.ip[4], 7, source_port=5000)) == b"hello"
    server = TcpServer(office.pc1, 5000)
    assert ask(office.pc2.connect(office.public[4], 5000, source_port=6000)) == b"hello"
    assert server.peers == [(office.public[4], 6000)]


def test_per_destination_reuses_a_port_towards_other_destinations(lab, office):
    lab.weir(office.snat({"ports": "2000-2000"}, mapping="per-destination"))
    for _ in range(5):
        inside, peer = office.pc1.udp(4), office.remote.udp(4)
        assert seen_as(inside, peer) == (office.public[4], 2000)
        peer.sendto(b"answer", (office.public[4], 2000))
        assert inside.recv(10) == b"answer"


@pytest.mark.parametrize("limit", ["host_flows", "host_ports"])
def test_a_host_at_its_limit_does_not_hinder_another(lab, office, limit):
    weir = lab.weir(office.snat(**{limit: 5}), workers=3)
    peer = office.remote.udp(4)
    mapped = {inside: seen_as(inside, peer) for inside in [office.pc1.udp(4) for _ in range(5)]}
    office.pc1.udp(4).sendto(b"one too many", peer.getsockname())
    weir.wait_for_drop("host-limit")
    assert seen_as(office.pc2.udp(4), peer)[0] == office.public[4]
    assert {inside: seen_as(inside, peer) for inside in mapped} == mapped


@every_mapping
def test_running_out_of_ports_refuses_only_the_new_flow(lab, office, mapping):
    weir = lab.weir(office.snat({"ports": "2000-2003"}, mapping=mapping))
    peer, late = office.remote.udp(4), office.pc2.udp(4)
    mapped = {inside: seen_as(inside, peer) for inside in [office.pc1.udp(4) for _ in range(4)]}
    assert {port for _, port in mapped.values()} == {2000, 2001, 2002, 2003}
    late.sendto(b"one too many", peer.getsockname())
    weir.wait_for_drop("ports-exhausted")
    assert {inside: seen_as(inside, peer) for inside in mapped} == mapped
    weir.reload(weir.config | {"timeouts": {"udp": "300ms"}})
    wait_for(lambda: not weir.flows(), "the flows to expire")
    assert seen_as(late, peer) in mapped.values()


@every_mapping
def test_a_flush_returns_every_port(lab, office, mapping):
    weir = lab.weir(office.snat(mapping=mapping), workers=3)
    for family in FAMILIES * 10:
        seen_as(office.pc1.udp(family), office.remote.udp(family))
    assert weir.ports_in_use() == [10, 10]
    weir.text("flows", "flush")
    wait_for(lambda: weir.ports_in_use() == [0, 0], "the ports to be returned")


@every_mapping
@pytest.mark.parametrize("device", ["tap", "af_packet"])
def test_the_pool_may_be_the_address_of_the_port(lab, device, mapping):
    office = Office(lab, device)
    office.public = {family: office.wan.address(family, 1) for family in FAMILIES}
    nginx(office.remote)
    lab.weir(office.snat(mapping=mapping), workers=3)
    for family, own in office.public.items():
        assert curl(office.pc1, office.remote.ip[family], "/peer").decode() == own
        office.pc1.ping(office.remote.ip[family])
        office.remote.ping(own)


def test_excepted_destinations_are_routed_untranslated(lab, office):
    config = office.snat()
    config["snat"]["office4"]["except"] = [f"{office.stranger.ip[4]}/32"]
    lab.weir(config | {"forwarding": [["lan", "wan"]]})
    inside = office.pc1.udp(4)
    assert seen_as(inside, office.stranger.udp(4)) == inside.getsockname()
    assert seen_as(inside, office.remote.udp(4))[0] == office.public[4]


def test_nothing_is_routed_in_from_outside(lab, office):
    weir = lab.weir(office.snat() | {"forwarding": [["lan", "wan"]]})
    inside = office.pc1.udp(4)
    office.stranger.udp(4).sendto(b"hello", inside.getsockname())
    weir.wait_for_drop("no-rule")
    assert not readable(inside)


def test_an_inside_source_is_not_believed_from_outside(lab, office):
    weir = lab.weir(office.snat() | {"routes": [{"to": "0.0.0.0/0", "via": office.remote.ip[4]}]})
    forged = IP(src=office.pc1.ip[4], dst="192.0.2.1") / UDP()
    office.stranger.inject(bytes(forged), "192.0.2.1")
    weir.wait_for_drop("reverse-path")
    assert weir.flows() == []


def test_what_cannot_be_translated_does_not_leave(lab, office):
    weir = lab.weir(office.snat() | {"forwarding": True})
    receiver = office.remote.bound(socket.SOCK_RAW, office.remote.ip[4], protocol=47)
    office.pc1.bound(socket.SOCK_RAW, office.pc1.ip[4], protocol=47).sendto(
        bytes(20), (office.remote.ip[4], 0))
    weir.wait_for_drop("untranslatable")
    assert not readable(receiver)


@every_family
@pytest.mark.parametrize("client", ["remote", "pc2", "pc1"])
def test_port_forwarding_works_from_outside_from_inside_and_from_the_target(
        lab, office, family, client):
    forward = {"listen": endpoint(office.public[family], 8080), "mode": "dnat",
               "backends": [endpoint(office.pc1.ip[family], 80)]}
    listener = listen(office.pc1, 80)
    lab.weir(office.snat() | {"services": {"forward": forward}}, workers=3)
    connection = getattr(office, client).connect(office.public[family], 8080)
    served = accept(listener)
    served.send(b"hello")
    assert connection.recv(10) == b"hello"
    assert served.getpeername()[0].endswith(connection.getsockname()[0]) == (client == "remote")


def test_a_forwarded_port_is_never_handed_out(lab, office):
    forward = {"listen": endpoint(office.public[4], 5000), "protocol": "udp", "mode": "dnat",
               "backends": [endpoint(office.pc2.ip[4], 53)]}
    lab.weir(office.snat() | {"services": {"forward": forward}}, workers=3)
    assert seen_as(office.pc1.udp(4, 5000), office.remote.udp(4))[1] != 5000
