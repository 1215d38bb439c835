"""Real clients during bounded floods of forged SYNs, and the guards of a service."""

import socket

import pytest
from lab import VIP, Site, TcpServer, curl, nginx, wait_for
from lab.flood import Flood, forged_route
from lab.traffic import ask

FLOWS = 1024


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


def knock(host, port=7):
    """Starts a connection without waiting for it."""
    attempt = host.bound(socket.SOCK_STREAM, host.ip[4])
    attempt.setblocking(False)
    attempt.connect_ex((VIP[4], port))
    return attempt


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


@pytest.mark.parametrize("synproxy", ["off", "always"])
@pytest.mark.parametrize("setting, reason", [("deny", "denied"), ("allow", "not-allowed")])
def test_a_list_keeps_one_client_out(site, synproxy, setting, reason):
    listed = site.flooder if setting == "deny" else site.client
    weir = start(site, synproxy=synproxy, **{setting: [f"{listed.ip[4]}/32"]})
    knock(site.flooder)
    weir.wait_for_drop(reason)
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    assert weir.stats()["flows"]["created"] == 1


@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_the_connection_limit_frees_a_place_when_one_closes(site, synproxy):
    weir = start(site, synproxy=synproxy, max_connections=3)
    connections = [site.client.connect(VIP[4], 7) for _ in range(3)]
    assert all(ask(connection) == b"hello" for connection in connections)
    with knock(site.client):
        weir.wait_for_drop("connection-limit")
    connections.pop().close()
    wait_for(lambda: any("time-wait" in flow["state"] for flow in weir.flows()), "the close")
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"


@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_a_hasty_source_is_slowed_and_others_are_not(site, synproxy):
    weir = start(site, synproxy=synproxy, source_rate={"rate": 1, "burst": 5})
    for _ in range(100):
        knock(site.flooder)
    weir.wait_for_drop("source-rate", 50)
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
