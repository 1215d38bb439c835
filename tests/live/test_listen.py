"""One service on several addresses, ports and protocols, between Linux clients and servers."""

import json
import signal

import yaml

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, endpoint, wait_for
from lab.direct import DirectServer
from lab.pair import Pair
from lab.traffic import ask, echoes

PORTS = (80, 443)


def serve_names(host):
    """Each answer names the host and the port."""
    for port in PORTS:
        name = f"{host.name} {port}".encode()

        def answer(connection, name=name):
            while connection.recv(100):
                connection.send(name)

        TcpServer(host, port, answer)
        UdpServer(host, port, lambda _, name=name: name)


def service(addresses, backends, **settings):
    return {"listen": [endpoint(addresses[family], port) for family in FAMILIES for port in PORTS],
            "protocol": ["tcp", "udp"], "scheduler": "round-robin", "persistence": "1h",
            "backends": backends} | settings


def connections(client, address):
    return [(port, connect(address, port)) for port in PORTS
            for connect in (client.connect, client.connect_udp)]


def server_of(opened):
    """The one that answers all of them, each on the port that the client asked for."""
    answers = [(port, *ask(connection).decode().split()) for port, connection in opened]
    assert all(str(port) == served for port, _, served in answers), answers
    [name] = {name for _, name, _ in answers}
    return name


def test_a_client_has_one_server_everywhere_through_commands_reloads_and_a_restart(lab):
    site = Site(lab, servers=2)
    for server in site.servers:
        serve_names(server)
    web = service(VIP, [server.ip[4] for server in site.servers], pool="local4", synproxy="always")
    weir = site.weir(workers=3)
    weir.text("service", "add", "web", json.dumps(web))
    opened = {family: connections(site.client, VIP[family]) for family in FAMILIES}
    servers = {family: server_of(opened[family]) for family in FAMILIES}

    shown = weir.service("web")
    assert (shown["addresses"], shown["protocols"]) == (web["listen"], web["protocol"])
    assert (shown["protocol"], shown["open"]) == ("tcp,udp", 8)
    assert ",".join(web["listen"]) in weir.text("services")
    assert len(weir.flows("--service", "web")) == 8
    told = weir.text("explain", "udp", endpoint(site.client.ip[6], 9), endpoint(VIP[6], 443))
    assert f"10.0.0.1{servers[6][-1]}:443" in told
    weir.text("config", "save")
    assert yaml.safe_load(weir.file.read_text())["services"]["web"] == web

    more = web | {"listen": ["203.0.113.11:80", *web["listen"]]}
    weir.reload({"pools": site.pools, "services": {"web": more}})
    assert server_of([(80, site.client.connect("203.0.113.11", 80))]) == servers[4]
    assert ["web", "203.0.113.11:80"] in map(str.split, weir.text("services").splitlines())
    weir.reload({"pools": site.pools, "services": {"web": web}})
    flows = weir.flow_tuples("--protocol", "udp")
    assert len(flows) == 4
    weir.stop()
    weir = site.weir(workers=2, web=web)
    assert weir.flow_tuples("--protocol", "udp") == flows
    for family in FAMILIES:
        assert server_of(opened[family] + connections(site.client, VIP[family])) == servers[family]

    weir.text("backend", "drain", "web", f"10.0.0.1{servers[4][-1]}")
    for family in FAMILIES:
        assert server_of(connections(site.client, VIP[family])) != servers[4]


def test_direct_return_sends_both_families_to_servers_that_are_listed_once(lab):
    site = Site(lab, servers=2)
    back = lab.network("back", "192.0.2.0/24", "2001:db8:3::/64", device=None)
    site.client.attach("eth1", back, 2)
    site.client.sysctl({"ipv4.conf.all.rp_filter": 0, "ipv4.conf.eth1.rp_filter": 0})
    servers = []
    for number, server in enumerate(site.servers, 11):
        DirectServer(server, VIP)
        server.attach("eth1", back, number)
        server.configure(*(f"route add {site.client.ip[family]} via {back.address(family, 2)}"
                           for family in FAMILIES))
        servers.append([TcpServer(server, port) for port in PORTS])
    site.weir(workers=2, web=service(VIP, [server.ip[4] for server in site.servers], mode="dsr"))
    for family in FAMILIES:
        assert all(echoes(site.client.connect(VIP[family], port)) for port in PORTS)
        assert sorted([address for port in server for address, _ in port.peers].count(
            site.client.ip[family]) for server in servers) == [0, 2]


def test_a_pair_fails_over_with_every_address(lab):
    pair = Pair(lab)
    for server in pair.servers:
        serve_names(server)
    backends = [server.ip[family] for server in pair.servers for family in FAMILIES]
    pair.config = {"services": {"web": service(pair.vip, backends, mode="dnat")}}
    pair.start("a")
    pair.expect(a="master")
    pair.start("b")
    pair.settle()
    opened = {family: connections(pair.client, pair.vip[family]) for family in FAMILIES}
    servers = {family: server_of(opened[family]) for family in FAMILIES}
    flows = pair.weirs["a"].flow_tuples("--service", "web")
    wait_for(lambda: pair.weirs["b"].flow_tuples("--service", "web") == flows, "the copies")
    pair.stop("a", signal.SIGKILL)
    pair.expect(b="master")
    for family in FAMILIES:
        fresh = connections(pair.client, pair.vip[family])
        assert server_of(opened[family] + fresh) == servers[family]
