"""Everything that passes between threads, at once and under traffic. `tools/races` runs these."""

import itertools
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from lab import VIP, Site, UdpServer, curl, payload, wait_for
from lab.crowd import EchoServer
from lab.daemon import merged
from lab.rpc import Rpc, request
from lab.steered import Steered
from lab.traffic import ask, exchange

RELOADS = int(os.environ.get("WEIR_RELOADS", 150))
MIB = 1 << 20


@contextmanager
def meanwhile(*steps):
    """Repeats each in a thread, with the round's number. Gives the rounds that each has done."""
    rounds, over = [0] * len(steps), Event()

    def repeat(index):
        while not over.is_set():
            steps[index](rounds[index])
            rounds[index] += 1

    with ThreadPoolExecutor(len(steps)) as pool:
        threads = [pool.submit(repeat, index) for index in range(len(steps))]
        try:
            yield rounds
            wait_for(lambda: all(rounds) or any(each.done() for each in threads), "a round of each")
        finally:
            over.set()
        for thread in threads:
            thread.result()


def traffic(client):
    """Steps that fail on any loss or change: UDP is never sent again."""
    flows = [client.connect_udp(VIP[4], 7) for _ in range(8)]
    lasting = client.connect(VIP[4], 7)

    def datagrams(number):
        sent = [(flow, payload(200, 100 * number + index)) for index, flow in enumerate(flows * 4)]
        for flow, data in sent:
            flow.send(data)
        # In any order, because veth reorders when a sender moves to another CPU.
        assert {(flow, flow.recv(2000)) for flow, _ in sent} == set(sent), f"round {number}"

    def segments(number):
        data = payload(1000, number)
        assert ask(lasting, data) == data

    def connections(number):
        with client.entered():
            connection = socket.create_connection((VIP[4], 7), 20)
        assert exchange(connection, payload(100, number)) == payload(100, number)

    return datagrams, segments, connections


def serve(servers):
    for server in servers:
        EchoServer(server, 7)
        UdpServer(server, 7)


def variants(network, base):
    """Each makes weir give up or take on ids, schedules, routes, timeouts or whole tables."""
    first, second = base["services"]["tcp"]["backends"]
    return [merged(base, change) for change in (
        {"services": {"tcp": {"backends": [first]}}},
        {"services": {"tcp": {"scheduler": "least-connections"}, "six": network.service(6, 7)}},
        {"services": {"tcp": {"backends": [second], "synproxy": "always"}},
         "timeouts": {"tcp-time-wait": "1s"}},
        {"services": {"tcp": {"persistence": "1s", "scheduler": "round-robin"}},
         "routes": [{"to": "192.0.2.0/24", "via": network.client.ip[4]}]},
        {"services": {"tcp": {"mode": "fullnat", "max-connections": 100000}}})]


def test_reloads_under_load_lose_no_packet_and_keep_no_memory(lab):
    site = Site(lab, servers=2)
    serve(site.servers)
    base = {"pools": site.pools, "timeouts": {"tcp-time-wait": "2s"}, "services": {
        name: site.service(4, 7, protocol=name) for name in ("tcp", "udp")}}
    files = itertools.cycle(variants(site, base))
    weir = lab.weir(base, 3)
    steps = traffic(site.client)

    def reload(count):
        for file in itertools.islice(files, count):
            weir.write(file)
            assert rpc.call("reload")["changes"]
        return weir.resident()

    with Rpc(weir) as rpc, meanwhile(*steps) as rounds:
        warm = reload(max(50, RELOADS // 10))
        growth = reload(RELOADS) - warm
    resent, needless = (sum(host.counter(name) for host in (site.client, *site.servers))
                        for name in ("TcpRetransSegs", "TcpExtTCPDSACKOldSent"))
    print(f"{RELOADS} reloads: {growth} bytes more; {32 * rounds[0]} datagrams, {rounds[1]} "
          f"segments, {rounds[2]} connections; {resent} resent, {needless} received twice")
    assert set(weir.drops()) <= {"not-unicast", "other-mac"}
    # A sanitizer keeps what is freed, and finds leaks by itself.
    assert growth < 2 * MIB or "TSAN_OPTIONS" in os.environ


def looks(weir, machine):
    """A step that runs every command which reaches into a worker."""
    calls = [request(method) for method in (
        "stats", "drops", "ports", "workers", "services", "pools", "neighbors", "cluster", "flows")]
    calls += [request("flows", count_by="source"), request("flows.flush", state="time-wait"),
              request("explain", protocol="tcp", source="198.51.100.9", destination=f"{VIP[4]}:7")]
    streams = [request("flows", follow=True), request("capture", filter="udp"), request("trace")]

    def step(number):
        with Rpc(weir) as rpc, Rpc(weir) as watcher:
            watcher.send(streams[number % len(streams)])
            assert "params" in watcher.receive()
            rpc.send(calls)
            assert all("result" in response for response in rpc.receive())
        assert b"weir_flows" in curl(machine, "127.0.0.1", "/metrics", 9480)

    return step


def test_commands_reloads_and_replication_at_once_disturb_no_traffic(lab):
    cluster = Steered(lab, {"a": "b", "b": "a"})
    serve(cluster.servers)
    cluster.config = {
        "announce": True, "control": {"metrics": "127.0.0.1:9480"},
        "services": {name: cluster.service(4, 7, protocol=name) for name in ("tcp", "udp")}}
    files = variants(cluster, cluster.config)
    a, b = cluster.start_all(a=3, b=2)

    def reload(number):
        for weir in (a, b):
            weir.reload(files[number % len(files)])

    steps = [reload, *(looks(cluster.weirs[node], cluster.machines[node]) for node in "ab")]
    with meanwhile(*steps, *traffic(cluster.client)) as rounds:
        wait_for(lambda: min(rounds) >= RELOADS // 30, "enough rounds", 10 * RELOADS)
    assert a.stats()["packets"]["handed_off"] and cluster.counter("b", "copies_made")
