"""Everything that passes between threads, at once and under traffic. `tools/races` runs these."""

import itertools
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

import pytest

from lab import VIP, Site, UdpServer, curl, payload, wait_for
from lab.daemon import merged
from lab.long_connections import EchoServer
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


@contextmanager
def on_one_cpu():
    """For this thread and those that it starts. Each CPU has a queue of its own behind a veth."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def serve(servers):
    for server in servers:
        EchoServer(server, 7)
        with on_one_cpu():
            UdpServer(server, 7)


def assert_echoed_in_order(flows, number):
    sent = [(flow, payload(200, 100 * number + index)) for index, flow in enumerate(flows * 4)]
    with on_one_cpu():
        for flow, data in sent:
            flow.send(data)
    places = {data: place for place, (_, data) in enumerate(sent)}
    assert [places.get(flow.recv(2000)) for flow, _ in sent] == list(range(len(sent))), number


def traffic(client):
    """Steps that fail on any loss, change or reordering: UDP is never sent again."""
    flows = [client.connect_udp(VIP[4], 7) for _ in range(8)]
    lasting = client.connect(VIP[4], 7)
    # Linux lets a new packet overtake those that have waited for ARP, so none may wait later.
    assert [ask(flow) for flow in flows] == [b"hello"] * len(flows)

    def segments(number):
        data = payload(1000, number)
        assert ask(lasting, data) == data

    def connections(number):
        with client.entered():
            connection = socket.create_connection((VIP[4], 7), 20)
        assert exchange(connection, payload(100, number)) == payload(100, number)

    return partial(assert_echoed_in_order, flows), segments, connections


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


def test_reloads_under_load_keep_every_packet_in_order_and_keep_no_memory(lab):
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
        sizes = [reload(max(50, RELOADS // 10)), *(reload(RELOADS // 3) for _ in range(3))]
    growth = [after - before for before, after in itertools.pairwise(sizes)]
    resent, needless = (sum(host.counter(name) for host in (site.client, *site.servers))
                        for name in ("TcpRetransSegs", "TcpExtTCPDSACKOldSent"))
    print(f"{RELOADS} reloads: {growth} bytes more; {32 * rounds[0]} datagrams, {rounds[1]} "
          f"segments, {rounds[2]} connections; {resent} resent, {needless} received twice")
    assert set(weir.drops()) <= {"not-unicast", "other-mac"}
    # A leak shows in every stretch, and pages that traffic first touches only in some.
    # A sanitizer keeps what is freed, and finds leaks by itself.
    assert min(growth) < MIB // 2 or "TSAN_OPTIONS" in os.environ


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_datagrams_keep_their_order_while_their_flow_opens_and_weir_asks_for_a_mac(lab, mode):
    site = Site(lab)
    serve(site.servers)
    addresses = [site.wan.address(4, number) for number in range(100, 140)]
    site.client.configure(*(f"address add {address}/24 dev eth0" for address in addresses))
    weir = site.weir(3, udp=site.service(4, 7, mode, protocol="udp"))
    assert ask(site.client.connect_udp(VIP[4], 7)) == b"hello"  # the hosts now know weir's MAC
    for number, address in enumerate(addresses):
        flows = [site.client.udp(4, address=address) for _ in range(8)]
        for flow in flows:
            flow.connect((VIP[4], 7))
        assert_echoed_in_order(flows, number)
    assert weir.stats()["packets"]["handed_off"]


def looks(weir, machine):
    """A step that runs every command which reaches into a worker."""
    calls = [request(method) for method in (
        "stats", "drops", "ports", "workers", "services", "pools", "neighbors", "cluster", "flows")]
    calls += [request("flows", count_by="source"), request("flows.flush", state="time-wait"),
              request("explain", protocol="tcp", source="198.51.100.9", destination=f"{VIP[4]}:7")]
    streams = [request("flows", follow=True), request("capture", filter="udp"), request("trace")]

    def step(number):
        with Rpc(weir) as rpc, Rpc(weir) as subscriber:
            subscriber.send(streams[number % len(streams)])
            assert "params" in subscriber.receive()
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
