"""Real clients during bounded floods of forged SYNs, and the guards of a service."""

import socket

import pytest
from lab import VIP, Site, TcpServer, curl, nginx, wait_for
from lab.flood import Flood, forged_route
from lab.traffic import ask, listen

FLOWS = 1024
FEW_FLOWS = 128


@pytest.fixture
def site(lab):
    site = Site(lab)
    site.flooder = lab.host("flooder", site.wan, 66)
    nginx(site.server)
    TcpServer(site.server, 7)
    return site


def start(site, mode="fullnat", workers=3, **settings):
    return site.lab.weir({
        "memory": {"flows": FLOWS}, "pools": site.pools, "routes": [forged_route(site.flooder)],
        "services": {"web": site.service(4, 80, mode, **settings),
                     "echo": site.service(4, 7, mode, **settings)}}, workers)


def start_small(site, **settings):
    return site.lab.weir({
        "memory": {"flows": FEW_FLOWS}, "pools": site.pools, "routes": [forged_route(site.flooder)],
        "services": {"web": site.service(4, 80, **settings), "held": site.service(4, 9)}})


def pressure(weir):
    """How many flows have found the table full."""
    stats = weir.stats()
    return stats["drops"]["flow-table-full"] + stats["flows"]["evicted"]


def fill_table(site, weir):
    """Established flows take every record that a service may have."""
    listen(site.server, 9)

    def is_full():
        missing = FEW_FLOWS - sum(flow["state"] == "established" for flow in weir.flows())
        for _ in range(min(missing, 32)):
            site.client.knock(VIP[4], 9)
        return missing <= 0

    wait_for(is_full, "the table to fill", timeout=60)


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_a_flood_leaves_no_state_and_real_requests_succeed(site, mode):
    weir = start(site, mode, synproxy="always")
    flood = Flood(site.flooder, VIP[4], 80, count=30_000, rate=15_000)
    requests = 0
    while not (flood.done and requests):
        assert curl(site.client, VIP[4]) == b"server1\n"
        requests += 1
    stats = weir.stats()
    assert stats["packets"]["consumed"] > 10 * FLOWS
    assert stats["flows"]["created"] == site.server.counter("TcpPassiveOpens") == requests


def test_auto_turns_on_under_a_flood_and_off_after_it(site):
    weir = start(site, synproxy="auto", synproxy_auto={"syn-rate": 500},
                 timeouts={"tcp-syn-sent": "1s", "tcp-syn-received": "1s"})

    def switches():
        return [line for line in weir.log().splitlines() if "web" in line and "proxy" in line]

    def serve_until_switch(count):
        def switched():
            assert curl(site.client, VIP[4]) == b"server1\n"
            return len(switches()) == count
        wait_for(switched, "the SYN proxy to switch", timeout=60)

    flood = Flood(site.flooder, VIP[4], 80, count=100_000, rate=3000)
    serve_until_switch(1)
    created, sent = weir.stats()["flows"]["created"], flood.sent
    wait_for(lambda: flood.sent > sent + 2000, "more of the flood")
    assert weir.stats()["flows"]["created"] <= created + 1
    flood.stop()
    serve_until_switch(2)
    assert curl(site.client, VIP[4]) == b"server1\n"


def test_without_the_proxy_a_flood_evicts_only_unanswered_flows(site):
    weir = start(site)
    connections = [site.client.connect(VIP[4], 7) for _ in range(20)]
    assert all(ask(connection) == b"hello" for connection in connections)
    flood = Flood(site.flooder, VIP[4], 80, count=10 * FLOWS, rate=10_000)
    wait_for(lambda: flood.done, "the flood to end")
    assert weir.stats()["flows"]["created"] > 3 * FLOWS
    assert all(ask(connection) == b"hello" for connection in connections)
    assert curl(site.client, VIP[4]) == b"server1\n"


@pytest.mark.parametrize("full", [False, True], ids=["room", "full"])
def test_a_flood_does_not_starve_the_host(site, full):
    site.lab.ports["wan"]["host-allow"] = ["tcp/22"]
    weir = start_small(site, health={"type": "http", "interval": "100ms", "timeout": "20s"})
    sshd = listen(site.lab.gateway, 22)

    def check():
        return weir.service("web")["backends"][0]["check"]

    def host_is_served(passes):
        with site.client.connect(site.wan.address(4, 1), 22) as client, sshd.accept()[0] as server:
            server.sendall(b"hello")
            assert client.recv(5) == b"hello"
        return check()["passes"] >= passes

    if full:
        fill_table(site, weir)
    flood = Flood(site.flooder, VIP[4], 80, count=1_000_000, rate=10_000)
    wait_for(lambda: pressure(weir) > 10 * FEW_FLOWS, "the flood to press on the table")
    passes = check()["passes"] + 10
    wait_for(lambda: host_is_served(passes), "ten more health checks", timeout=60)
    flood.stop()
    assert check()["failures"] == 0


def test_the_hosts_unanswered_flows_give_way_only_to_its_own(site):
    weir = start_small(site)
    fill_table(site, weir)
    site.server.udp(4, 53)
    sender = site.lab.gateway.open_socket(socket.AF_INET, socket.SOCK_DGRAM)

    def hosts_flows():
        return [flow for flow in weir.flows() if flow["protocol"] == "udp"]

    sender.sendto(b"?", (site.server.ip[4], 53))
    wait_for(hosts_flows, "the host's flow")
    before = pressure(weir)
    Flood(site.flooder, VIP[4], 80, count=100, rate=10_000)
    wait_for(lambda: pressure(weir) >= before + 100, "the flood to end")
    assert len(hosts_flows()) == 1

    for _ in range(FEW_FLOWS):  # more than the reserve holds
        with site.lab.gateway.open_socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
            other.sendto(b"?", (site.server.ip[4], 53))
    assert curl(site.lab.gateway, site.server.ip[4]) == b"server1\n"

    # The host's closed flow may be given up, but its place in the reserve is not for a service.
    before = pressure(weir)
    Flood(site.flooder, VIP[4], 80, count=100, rate=10_000)
    wait_for(lambda: pressure(weir) >= before + 100, "the flood to end")
    assert len(weir.flows()) - len(hosts_flows()) <= FEW_FLOWS


@pytest.mark.parametrize("synproxy", ["off", "always"])
@pytest.mark.parametrize("setting, reason", [("deny", "denied"), ("allow", "not-allowed")])
def test_a_list_keeps_one_client_out(site, synproxy, setting, reason):
    listed = site.flooder if setting == "deny" else site.client
    weir = start(site, synproxy=synproxy, **{setting: [f"{listed.ip[4]}/32"]})
    site.flooder.knock(VIP[4], 7)
    weir.wait_for_drop(reason)
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    assert weir.stats()["flows"]["created"] == 1


@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_the_connection_limit_frees_a_place_when_one_closes(site, synproxy):
    weir = start(site, synproxy=synproxy, max_connections=3)
    connections = [site.client.connect(VIP[4], 7) for _ in range(3)]
    assert all(ask(connection) == b"hello" for connection in connections)
    with site.client.knock(VIP[4], 7):
        weir.wait_for_drop("connection-limit")
    connections.pop().close()
    wait_for(lambda: any("time-wait" in flow["state"] for flow in weir.flows()), "the close")
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"


@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_a_hasty_source_is_slowed_and_others_are_not(site, synproxy):
    weir = start(site, synproxy=synproxy, source_rate={"rate": 1, "burst": 5})
    for _ in range(100):
        site.flooder.knock(VIP[4], 7)
    weir.wait_for_drop("source-rate", 50)
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
