"""Direct return, persistence, port ranges, one-packet scheduling and backend limits."""

from collections import Counter

import pytest
from scapy.all import IP, TCP

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, endpoint, payload, wait_for
from lab.traffic import ask, echo, exchange

NAMES = 9000, 9001, 9002  # the servers answer on these ports with their name and the port
DIRECT = 7


def serve_name(host, port):
    name = f"{host.name}:{port}".encode()
    TcpServer(host, port, lambda connection: (connection.sendall(name), echo(connection)))
    UdpServer(host, port, lambda _: name)


def return_directly(site, host):
    """The host has the service's addresses, and a way of its own to the client."""
    host.sysctl({"ipv4.conf.all.arp_ignore": 1, "ipv4.conf.all.arp_announce": 2,
                 "ipv4.conf.all.rp_filter": 0, "ipv4.conf.eth0.rp_filter": 0})
    host.configure(*(f"address add {VIP[family]} dev lo" for family in FAMILIES))
    host.attach("eth1", site.wan, 50)


@pytest.fixture(scope="module")
def site(module_lab):
    site = Site(module_lab, servers=3)
    for host in site.servers:
        for port in NAMES:
            serve_name(host, port)
    site.direct = module_lab.host("direct", site.lan, 50)
    return_directly(site, site.direct)
    limited = [{"address": endpoint(host.ip[4], NAMES[0]), "max-connections": limit}
               for host, limit in zip(site.servers, (1, 2))]
    turns = {"to_port": NAMES[0], "scheduler": "round-robin"}
    site.daemon = site.weir(
        3,
        sticky=site.service(4, 1, persistence="10m", **turns),
        each=site.service(4, 2, protocol="udp", one_packet=True, **turns),
        limited=site.service(4, 3, backends=limited),
        some=site.service(4, f"{NAMES[0]}-{NAMES[1]}", backends=[site.server.ip[4]]),
        every=site.service(6, "*", "dnat", protocol="udp", backends=[site.server.ip[6]]),
        direct_udp=site.service(4, DIRECT, "dsr", protocol="udp", backends=[site.direct.ip[4]]),
        **{f"direct{family}": site.service(family, DIRECT, "dsr", backends=[site.direct.ip[family]])
           for family in FAMILIES})
    return site


def name_at(site, port):
    with site.client.connect(VIP[4], port) as connection:
        return connection.recv(100).decode()


def states_at(site, port):
    return [flow["state"] for flow in site.daemon.flows()
            if flow["original"]["dst"].endswith(f":{port}")]


def test_a_backend_sees_the_client_and_answers_it_directly(site):
    server, data = TcpServer(site.direct, DIRECT), payload(300_000)
    for family in FAMILIES:
        assert exchange(site.client.connect(VIP[family], DIRECT), data) == data
    assert [address for address, _ in server.peers] == list(site.client.ip.values())
    wait_for(lambda: states_at(site, DIRECT) == ["time-wait"] * 2, "weir to see both close")

    listener, client = site.direct.udp(4, DIRECT, VIP[4]), site.client.connect_udp(VIP[4], DIRECT)
    client.send(b"question")
    assert listener.recvfrom(100) == (b"question", client.getsockname())
    listener.sendto(b"answer", client.getsockname())
    assert client.recv(100) == b"answer"


def test_a_client_keeps_its_backend_on_every_worker_until_that_is_drained(site):
    [first] = {name_at(site, 1) for _ in range(40)}
    assert {flow["worker"] for flow in site.daemon.flows()
            if flow["original"]["dst"] == endpoint(VIP[4], 1)} == {0, 1, 2}
    [host] = [host for host in site.servers if first.startswith(host.name)]
    site.daemon.text("backend", "drain", "sticky", endpoint(host.ip[4], NAMES[0]))
    [second] = {name_at(site, 1) for _ in range(10)}
    site.daemon.text("backend", "enable", "sticky", endpoint(host.ip[4], NAMES[0]))
    assert {name_at(site, 1) for _ in range(10)} == {second} != {first}


def test_a_range_passes_its_ports_and_no_others(site):
    assert [name_at(site, port) for port in NAMES[:2]] == ["server1:9000", "server1:9001"]
    before = site.daemon.dropped("no-rule")
    site.client.inject(bytes(IP(src=site.client.ip[4], dst=VIP[4]) / TCP(dport=NAMES[2])), VIP[4])
    site.daemon.wait_for_drop("no-rule", before + 1)
    for port in NAMES:
        assert ask(site.client.connect_udp(VIP[6], port)) == f"server1:{port}".encode()


def test_one_socket_has_its_datagrams_spread(site):
    client = site.client.connect_udp(VIP[4], 2)
    assert Counter(ask(client) for _ in range(30)) == {
        f"{host.name}:9000".encode(): 10 for host in site.servers}


def test_backends_take_no_more_than_their_limit(site):
    connections = [site.client.connect(VIP[4], 3) for _ in range(3)]
    names = [connection.recv(100).decode() for connection in connections]
    assert sorted(names) == ["server1:9000", "server2:9000", "server2:9000"]
    with pytest.raises(ConnectionRefusedError):
        name_at(site, 3)
    assert exchange(connections[0], b"bye") == b"bye"
    wait_for(lambda: "time-wait" in states_at(site, 3), "weir to see the connection close")
    assert name_at(site, 3) == names[0]
