"""What the metrics port, listeners, a peer's link, memif and the state file do at their limits."""

import os
import resource
import select
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

import pytest

import test_memif as memif
from lab import VIP, Site, curl, wait_for
from lab.rpc import Rpc, request
from lab.steered import PORT, Steered
from lab.traffic import read_all, readable
from test_announce import frozen
from test_replication_link import frame, hello, name, say

METRICS = ("127.0.0.1", 9480)
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: weir\r\n\r\n"
MIB = 1 << 20


@pytest.fixture(scope="module")
def node(module_lab):
    """A scrape of it is far more than the kernel buffers."""
    cluster = Steered(module_lab, {"a": "b", "b": "a"})
    backends = [f"10.0.0.11:{port}" for port in range(1, 1001)]
    cluster.config = {"control": {"metrics": "127.0.0.1:9480"},
                      "services": {"big": cluster.service(4, 7) | {"backends": backends}}}
    cluster.machines["b"].sysctl({"ipv4.tcp_wmem": "4096 16384 16384",
                                  "ipv4.tcp_rmem": "4096 16384 16384"})
    return cluster, cluster.start("b")


def connect(node, said=b"", to=METRICS, machine="b"):
    connection = node[0].machines[machine].open_socket(socket.AF_INET, socket.SOCK_STREAM)
    connection.connect(to)
    connection.sendall(said)
    return connection


def status(node, said):
    with connect(node, said) as connection:
        return int(connection.recv(100).split()[1])


def has_ended(connection):
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


def descriptors(weir):
    return [int(name) for name in os.listdir(f"/proc/{weir.process.popen.pid}/fd")]


@pytest.mark.parametrize("said, expected", [
    (b"GET /metrics?x=1 HTTP/1.0\n\n", 200),
    (b"GET http://weir:9480/metrics HTTP/1.1\r\n\r\n", 200),
    (SCRAPE[:-2] + b"X: ".ljust(8192 - len(SCRAPE) - 2, b"x") + b"\r\n\r\n", 200),
    (SCRAPE[:-2] + b"X: ".ljust(8193 - len(SCRAPE) - 2, b"x") + b"\r\n\r\n", 431),
    (SCRAPE[:-2] + b"X: y\r\n" * 1400, 431),
    (b"G" * 8193, 431),
    (b"GET / HTTP/1.1\r\n\r\n", 404),
    (b"GET http://[ HTTP/1.1\r\n\r\n", 404),
    (b"POST /metrics HTTP/1.1\r\n\r\n", 501),
    (b"GET /metrics\r\n\r\n", 400),
    (b"\0\r\n", 400),
    (b"\r\n", 400),
], ids=lambda value: repr(value)[:32])
def test_a_request_for_metrics_gets_its_status(node, said, expected):
    assert wait_for(lambda: (found := status(node, said)) != 503 and found, "a place") == expected


def test_a_scraper_that_only_writes_costs_no_memory(node):
    before = node[1].resident()
    with connect(node, SCRAPE) as deaf:
        wait_for(lambda: readable(deaf), "the answer to begin")
        deaf.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(64):
                deaf.sendall(bytes(MIB))
        assert node[1].resident() - before < 16 * MIB


def test_a_fifth_scrape_waits_its_turn_and_silent_connections_make_way(node):
    weir = node[1]
    wait_for(lambda: status(node, SCRAPE) == 200, "a place")
    before = len(descriptors(weir))
    wait_for(lambda: not node[0].machines["b"].run("ss", "-Htn", "sport = 9480"), "no connection")
    slow = [connect(node, SCRAPE) for _ in range(4)]
    assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in slow)
    silent = [connect(node, b"GET") for _ in range(100)]
    assert status(node, SCRAPE) == 503
    assert all(map(has_ended, silent[:40])) and len(descriptors(weir)) <= before + 64
    assert read_all(slow[0]).endswith(b'backend="10.0.0.11:1000"} 1\n')
    assert b"weir_flows" in curl(node[0].machines["b"], "127.0.0.1", "/metrics", 9480)
    for connection in slow + silent:
        connection.close()


def test_a_request_that_trickles_is_cut_off(node):
    with connect(node) as trickler, pytest.raises(ConnectionError):
        wait_for(lambda: not trickler.send(b"x"), "the end")


def test_strangers_on_the_cluster_port_make_way_before_a_peer_does(node):
    cluster, weir = node
    address = (cluster.sync.address(4, 22), PORT)
    before = len(descriptors(weir))
    with connect(node, to=address, machine="a"):
        strangers = [connect(node, to=address) for _ in range(100)]
        wait_for(lambda: all(map(has_ended, strangers[:37])), "the oldest to be closed")
        assert len(descriptors(weir)) <= before + 64
        wait_for(lambda: "peer a is down" in weir.log(), "the peer's connection to end")
    assert cluster.peer("b", "a")["problem"] == "it did not say hello"
    wait_for(lambda: cluster.counter("b", "connections_refused") == 101, "all to be counted")


def test_a_fifth_follower_and_a_long_filter_are_refused(node):
    weir = node[1]
    with ExitStack() as stack:
        for expected in 4 * ["events"] + ["4 clients are watching already"]:
            rpc = stack.enter_context(Rpc(weir))
            rpc.send(request("flows", follow=True))
            assert expected in str(rpc.receive())
    assert weir.attempt("trace", "--count", 0, "udp".ljust(4096)).returncode == 0
    assert "longer than 4096 bytes" in weir.attempt("trace", "--count", 0, "udp".ljust(4097)).stderr


@pytest.mark.parametrize("number, size, kind", [(132095, 1024, 8), (132096, 1, 4), (0, 1025, 4)])
def test_a_peers_names_are_limited_in_number_and_size(node, number, size, kind):
    """A name that passes lets the empty flow after it, of kind 8, end the link."""
    cluster = node[0]
    say(cluster, hello(b"a") + name(number, 3, b"x" * size) + frame(8, b""))
    assert f"a frame of kind {kind} that makes no sense" in cluster.peer("b", "a")["problem"]


def peak_memory(weir):
    status = Path(f"/proc/{weir.process.popen.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


def test_a_peer_that_outruns_the_workers_costs_no_memory(node):
    cluster, weir = node
    questions = frame(12, bytes([0, socket.IPPROTO_TCP]) + bytes(12)) * 4_000_000
    Path(f"/proc/{weir.process.popen.pid}/clear_refs").write_text("5")
    before = peak_memory(weir)
    with frozen(weir, "weir-worker-0"):
        say(cluster, hello(b"a") + questions)
        assert peak_memory(weir) - before < 16 * MIB
    assert "silent" in cluster.peer("b", "a")["problem"]


def wakeups(weir):
    """Times that the control core has slept."""
    status = Path(f"/proc/{weir.process.popen.pid}/status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


def test_no_listener_spins_while_descriptors_have_run_out(node):
    cluster, weir = node
    pid = weir.process.popen.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        rpc, scraper = Rpc(weir), connect(node, SCRAPE)
        rpc.send(request("pools"))
        connect(node, to=(cluster.sync.address(4, 22), PORT))
        before = wakeups(weir)
        wait_for(lambda: wakeups(weir) > before + 100, "the control core to sleep")
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    with rpc, scraper:
        assert "result" in rpc.receive() and scraper.recv(12) == b"HTTP/1.1 200"


def test_a_state_file_fills_a_smaller_table_and_no_more(lab):
    site = Site(lab)
    site.server.udp(4, 9)
    config = {"pools": site.pools, "services": {"sink": site.service(4, 9, protocol="udp")},
              "control": {"state-file": str(lab.directory / "state")}}
    weir = lab.weir(config)
    for _ in range(100):
        site.client.connect_udp(VIP[4], 9).send(b"x")
    wait_for(lambda: weir.stats()["flows"]["active"] == 100, "every flow to open")
    weir.stop()
    weir = lab.weir(config | {"memory": {"flows": 64}})
    flows = weir.stats()["flows"]
    assert flows["active"] == flows["capacity"] < 100
    assert "the flow table is too small for them all" in weir.log()


def test_a_memif_client_has_at_most_64_regions(lab):
    memif.start(lab)
    client = memif.Client(lab)
    client.control.send(struct.pack("<HH", memif.INIT, 0x200).ljust(128, b"\0"))
    for index in range(65):
        assert client.control.recv(128)[0] != memif.DISCONNECT
        message = struct.pack("<HHQ", memif.ADD_REGION, index, memif.REGION)
        socket.send_fds(client.control, [message.ljust(128, b"\0")], [client.file])
    assert b"more than 64" in client.control.recv(128)
