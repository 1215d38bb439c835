"""Backends that die with no health check: retries, ejection, a slow start, and drains."""

import re
import signal

import pytest
from lab import VIP, Site, TcpServer, UdpServer, nginx, wait_for
from lab.steered import Steered
from lab.traffic import ask, echoes, url

CONCURRENCY = 10


def backends(weir, service="web"):
    return weir.service(service)["backends"]


def test_killing_a_backend_under_ab_fails_only_the_requests_that_it_had_accepted(lab):
    site = Site(lab, servers=3)
    servers = [nginx(host) for host in site.servers]
    weir = site.weir(3, web=site.service(4, 80))
    load = site.client.spawn("ab", "-q", "-r", "-c", CONCURRENCY, "-t", 600, "-n", 500000,
                             url(VIP[4]))

    def serve_more():
        enough = weir.service("web")["created"] + 1000
        wait_for(lambda: weir.service("web")["created"] > enough, "more requests")

    serve_more()
    # Stopped first, so that all of ab's connections come to wait in its queue and can be counted.
    servers[0].popen.send_signal(signal.SIGSTOP)
    wait_for(lambda: len(site.server.run("ss", "-Htn", "state", "established").splitlines())
             == CONCURRENCY, "every client to wait for it")
    # Or its listener might take one more while its other sockets close.
    load.popen.send_signal(signal.SIGSTOP)
    servers[0].stop(signal.SIGKILL)
    load.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: backends(weir)[0]["ejections"], "its ejection")
    serve_more()
    load.stop(signal.SIGINT)

    # ab counts one reset request under each of these three.
    failed = re.search(r"Connect: (\d+), Receive: (\d+), Length: (\d+), Exceptions: (\d+)",
                       load.output())
    assert failed and failed[1] == "0", load.output()
    assert 0 < max(map(int, failed.groups())) <= CONCURRENCY, load.output()
    assert [row["connect_failures"] >= 5 for row in backends(weir)] == [True, False, False]
    assert re.search(r"backend 10.0.0.11:80 is ejected for 10 s: .*connection refused", weir.log())


def test_a_backend_is_ejected_by_what_others_serve_and_comes_back_slowly(lab):
    site = Site(lab, servers=2)
    good, bad = site.servers
    TcpServer(good, 7)
    UdpServer(good, 7)
    bad.nft("table inet bad { chain in { type filter hook input priority 0; tcp dport 9 drop; }; }")
    TcpServer(good, 9)
    plain = {"scheduler": "round-robin", "backends": [good.ip[4], bad.ip[4]]}
    web = site.service(4, 7, slow_start="1h", eject={"time": "1h", "max-time": "1h"}) | plain
    weir = lab.weir({"pools": site.pools, "services": {
        "web": web | {"listen": f"{VIP[4]}:7-8"},
        "silent": site.service(6, 9, "dnat", scheduler="round-robin"),
        "udp": site.service(6, 7, to_family=4, protocol="udp", scheduler="round-robin")}})

    for _ in range(12):
        with pytest.raises(ConnectionRefusedError):
            site.client.connect(VIP[4], 8)
    assert [(row["connect_failures"], row["ejected"]) for row in backends(weir)] == [(12, None)] * 2
    assert all(echoes(site.client.connect(VIP[6], 9), 100) for _ in range(2))
    assert all(ask(site.client.connect_udp(VIP[6], 7)) == b"hello" for _ in range(2))
    assert all(weir.service(name)["events"]["retries_succeeded"] for name in ("silent", "udp"))

    wait_for(lambda: echoes(site.client.connect(VIP[4], 7), 100) and backends(weir)[1]["ejected"],
             "an ejection")
    assert re.search(r"10.0.0.12 +ejected .* connection refused", weir.text("services", "web"))
    assert [row["eligible"] for row in backends(weir)] == [True, False]

    # Only the ejected backend has this port, so it gets a retry, and shows that it is alive.
    TcpServer(bad, 8)
    assert echoes(site.client.connect(VIP[4], 8), 100)
    wait_for(lambda: backends(weir)[1]["eligible"], "its return")
    assert [row["slow_start_percent"] for row in backends(weir)] == [None, 5]


def test_a_drain_keeps_its_clients_on_every_node_and_over_a_restart(lab):
    cluster = Steered(lab)
    for server in cluster.servers:
        TcpServer(server, 7, lambda peer, name=server.name: peer.sendall(name.encode()))
    cluster.config = {"services": {"web": cluster.service(4, 7) | {"persistence": "1h"}}}
    a, b, c = cluster.start_all()

    def server_via(node):
        cluster.requests_via(node)
        with cluster.client.connect(VIP[4], 7) as connection:
            return connection.recv(100).decode()

    home = server_via("b")
    index = [server.name for server in cluster.servers].index(home)
    drain = ("backend", "drain", "web", backends(a)[index]["address"])
    assert a.ctl(*drain, "--keep-clients")["clients"] == 1
    cluster.stop("b")
    b = cluster.start("b")
    assert all(backends(weir)[index]["keep_clients"] for weir in (a, b, c))
    assert "drain: keep-clients" in b.text("config", "show")
    assert [server_via("b") for _ in range(4)] == [home] * 4
    assert "1 persistent client" in a.attempt(*drain, "--keep-clients", "--wait=200ms").stderr
    a.text(*drain, "--wait")
    assert server_via("b") != home
