"""The SYN proxy for routed servers, with Linux at both ends."""

import signal

import pytest

from lab import FAMILIES, Site, TcpServer, UdpServer, wait_for
from lab.flood import Flood, forged_route
from lab.long_connections import LongConnections
from lab.pair import ECHO_PORT, Pair, PairTraffic
from lab.site import LAN
from lab.traffic import ask, echoes, listen, tcp_options


def protect(**settings):
    return {"protect": {"servers": {"to": list(LAN), "out": "wan", **settings}}}


def rule(weir):
    return weir.ctl("protect")["rules"][0]


def test_servers_are_reached_by_cookie_and_reach_out(lab):
    site = Site(lab)
    inside, outside = TcpServer(site.server, 7), TcpServer(site.client, 7)
    UdpServer(site.server, 7)
    weir = lab.weir(protect(synproxy="always"), workers=3)
    for family in FAMILIES:
        server, client = site.server.ip[family], site.client.ip[family]
        connection = site.client.connect(server, 7)
        assert echoes(connection) and tcp_options(connection) >= {"sack", "timestamps", "wscale"}
        assert inside.peers[-1] == connection.getsockname()[:2]
        assert echoes(site.server.connect(client, 7)) and outside.peers[-1][0] == server
        assert ask(site.client.connect_udp(server, 7)) == b"hello"
        assert "1 received" in site.client.ping(server)
        with pytest.raises(ConnectionError):
            site.client.connect(server, 8).recv(1)
    assert rule(weir)["cookies_accepted"] == 4
    assert weir.ctl("explain", "tcp", site.client.ip[4], f"{site.server.ip[4]}:22")["cookie"]


def test_connections_that_are_older_than_the_proxy_go_on_when_their_clients_speak(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    weir = lab.weir({"forwarding": True}, workers=3)
    connections = [site.client.connect(site.server.ip[family], 7) for family in FAMILIES * 2]
    site.server.nft("table inet lossy { chain input { type filter hook input priority 0; "
                    "tcp flags ack drop; }; }")
    connections.append(site.client.connect(site.server.ip[4], 7))  # half-open at the server
    weir.reload(protect(synproxy="always"))
    site.server.nft("delete table inet lossy")
    for connection, size in zip(reversed(connections), (1, 1, 1, 100_000, 100_000)):
        assert echoes(connection, size)
    assert len(weir.flows("--state", "established")) == len(connections)


def test_one_servers_flood_leaves_its_neighbor_alone(lab):
    site = Site(lab, servers=2)
    flooder = lab.host("flooder", site.wan, 66)
    victim, neighbor = (server.ip[4] for server in site.servers)
    for server in site.servers:
        TcpServer(server, 7)
    unanswered = listen(site.server, 80)
    weir = lab.weir(protect(**{"synproxy-auto": {"syn-rate": 100}})
                    | {"routes": [forged_route(flooder)]}, workers=2)
    old = site.client.connect(victim, 7)
    flood = Flood(flooder, victim, 80, 60_000, 1000)
    weir.process.wait_for_output(f"protect servers: SYN proxy on for {victim}")
    assert rule(weir)["flooded_addresses"] == [victim] and victim in weir.text("protect")
    assert all(echoes(site.client.connect(neighbor, 7), 100) for _ in range(10))
    assert rule(weir)["cookies_accepted"] == 0
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(neighbor, 8)
    wait_for(lambda: echoes(site.client.connect(victim, 7)) and rule(weir)["cookies_accepted"],
             "a connection by cookie")
    assert echoes(old)
    flood.stop()
    unanswered.close()


def test_proxied_connections_outlive_a_failover(lab):
    pair = Pair(lab)
    PairTraffic(pair)
    shared = {family: pair.wan.address(family, 9) for family in FAMILIES}
    pair.config |= protect(synproxy="always") | {
        "ports": {"wan": {"virtual-addresses": list(shared.values())}}}
    pair.client.configure(*(f"route add {prefix} via {via}"
                            for prefix, via in zip(LAN, shared.values())))
    master = pair.start("a")
    pair.start("b")
    pair.expect(a="master", b="backup")
    connections = LongConnections(pair.client)
    for family in FAMILIES:
        connections.open(10, pair.servers[0].ip[family], ECHO_PORT)
    assert connections.check() == 20 and rule(master)["cookies_accepted"] == 20
    wait_for(lambda: len(pair.weirs["b"].flows("--state", "established")) >= 20, "the copies")
    pair.stop("a", signal.SIGKILL)
    pair.expect(b="master")
    assert connections.check() == 20
    connections.stop()
