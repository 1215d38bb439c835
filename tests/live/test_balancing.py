"""Real clients reach real servers, on every kind of device and with any number of workers."""

from collections import Counter

import pytest
from lab import (FAMILIES, VIP, Lab, Site, TcpServer, UdpServer, ab, curl, endpoint, nginx,
                 payload, wait_for)
from lab.site import LAN
from lab.traffic import ask, exchange

FILE = payload(3_000_000)
PORTS = {"fullnat": 8001, "dnat": 8002}
every_mode = pytest.mark.parametrize("mode", PORTS)
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module", params=[f"{device}-{workers}" for workers in (1, 3)
                                        for device in ("tap", "af_packet", "af_xdp")])
def site(request):
    device, workers = request.param.split("-")
    with Lab() as lab:
        site = Site(lab, device, servers=2)
        for server in site.servers:
            nginx(server, {"file": FILE})
            UdpServer(server, 80)
            TcpServer(server, 7)
        site.weir(int(workers), **{
            f"{name}-{mode}{family}": site.service(family, port + offset, mode, to_port,
                                                   protocol=protocol)
            for mode, port in PORTS.items() for family in FAMILIES
            for name, protocol, offset, to_port in [("web", "tcp", 0, 80), ("udp", "udp", 0, 80),
                                                    ("echo", "tcp", 100, 7)]})
        yield site


@every_mode
@every_family
class TestEveryDevice:
    def test_a_download_matches_byte_for_byte(self, site, mode, family):
        assert curl(site.client, VIP[family], "/file", PORTS[mode]) == FILE

    def test_both_directions_at_once(self, site, mode, family):
        assert exchange(site.client.connect(VIP[family], PORTS[mode] + 100), FILE) == FILE

    def test_the_server_sees_the_client_only_in_dnat(self, site, mode, family):
        seen = curl(site.client, VIP[family], "/peer", PORTS[mode]).decode()
        expected = site.client.ip if mode == "dnat" else site.local
        assert seen == expected[family]

    def test_every_udp_flow_gets_its_answers(self, site, mode, family):
        for size in range(0, 1400, 35):
            with site.client.connect_udp(VIP[family], PORTS[mode]) as flow:
                assert [ask(flow, payload(size)), ask(flow, b"more")] == [payload(size), b"more"]


@every_mode
@every_family
@pytest.mark.parametrize("device", ["tap", "af_packet"])
def test_one_armed(lab, device, mode, family):
    lan = lab.network("lan", *LAN, device)
    client, server = lab.host("client", lan, 2), lab.host("server", lan, 11)
    nginx(server, {"file": FILE})
    vip = lan.address(family, 10)
    lab.weir({"pools": {"local": {"addresses": [lan.address(family, 100)]}},
              "services": {"web": {"listen": endpoint(vip, 80), "mode": mode,
                                   **({"pool": "local"} if mode == "fullnat" else {}),
                                   "backends": [endpoint(server.ip[family], 80)]}}}, workers=3)
    assert curl(client, vip, "/file") == FILE


def test_five_thousand_clients_through_dnat_on_default_settings(lab):
    site = Site(lab, servers=2)
    for server in site.servers:
        nginx(server)
    lab.weir({"memory": None, "workers": None, "services": {"web": site.service(4, 80, "dnat")}})
    report = ab(site.client, VIP[4], requests=100_000, concurrency=5000)
    assert (report["Complete requests"], report["Failed requests"]) == ("100000", "0")


@every_mode
def test_many_short_connections_across_workers(lab, mode):
    site = Site(lab, servers=2)
    for server in site.servers:
        nginx(server)
    weir = site.weir(workers=3, web=site.service(4, 80, mode))
    report = ab(site.client, VIP[4], requests=5000, concurrency=100)
    assert (report["Complete requests"], report["Failed requests"]) == ("5000", "0")
    assert all(worker["flows"] > 0 for worker in weir.stats()["workers"])


class TestSchedulers:
    """server1 has weight 1 and server2 weight 3. Each answers with its name."""

    @pytest.fixture
    def site(self, lab):
        site = Site(lab, servers=2)
        for server in site.servers:
            name = server.name.encode()
            UdpServer(server, 7, lambda _, name=name: name)
            TcpServer(server, 7, lambda peer, name=name: (peer.send(name), peer.recv(1)))
        return site

    def start(self, site, scheduler, protocol="udp", workers=3):
        backends = [{"address": endpoint(server.ip[4], 7), "weight": weight}
                    for server, weight in zip(site.servers, (1, 3))]
        return site.weir(workers, names=site.service(4, 7, protocol=protocol, scheduler=scheduler,
                                                     backends=backends))

    def choices(self, site, count):
        names = []
        for port in range(20000, 20000 + count):
            with site.client.connect_udp(VIP[4], 7, port) as flow:
                names.append(ask(flow))
        return names

    def test_round_robin_follows_the_weights(self, site):
        self.start(site, "round-robin", workers=1)
        assert Counter(self.choices(site, 40)) == {b"server1": 10, b"server2": 30}

    def test_maglev_follows_the_weights_and_outlasts_a_restart(self, site):
        weir = self.start(site, "maglev")
        before = self.choices(site, 400)
        assert 50 < before.count(b"server1") < 150
        weir.stop()
        self.start(site, "maglev", workers=2)
        assert self.choices(site, 400) == before

    def test_source_hash_keeps_a_client_on_one_server(self, site):
        self.start(site, "source-hash")
        chosen = []
        for number in range(100, 160):
            address = site.wan.address(4, number)
            site.client.configure(f"address add {address}/24 dev eth0")
            flows = [site.client.udp(4, address=address) for _ in range(4)]
            for flow in flows:
                flow.connect((VIP[4], 7))
            [name] = set(map(ask, flows))
            chosen.append(name)
        assert 0 < chosen.count(b"server1") < chosen.count(b"server2")

    def test_least_connections_fills_the_server_that_was_emptied(self, site):
        weir = self.start(site, "least-connections", "tcp")

        def open_connections(count):
            connections = (site.client.connect(VIP[4], 7) for _ in range(count))
            return {connection: connection.recv(10) for connection in connections}

        first = open_connections(16)
        assert Counter(first.values()) == {b"server1": 4, b"server2": 12}
        for connection, name in first.items():
            if name == b"server1":
                connection.close()
        wait_for(lambda: sum("time-wait" in flow["state"] for flow in weir.flows()) == 4, "closes")
        assert list(open_connections(4).values()) == [b"server1"] * 4
