"""What the metrics port and the listeners do at their limits."""

import os
import resource
import select
import socket
from pathlib import Path

import pytest

from lab import curl, wait_for
from lab.rpc import Rpc, request
from lab.steered import PORT, Steered
from lab.traffic import read_all, readable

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
