"""Flows on several nodes. The tests steer each direction themselves, so no router is involved."""

import signal
import socket
import time
from contextlib import suppress

import pytest

from lab import FAMILIES, TcpServer, endpoint, payload, wait_for
from lab.nodes import KEY
from lab.site import VIP
from lab.steered import PUBLIC, Steered
from lab.traffic import (UdpServer, accept, ask, curl, echo, echoes, exchange, listen,
                         wait_for_answer)

PAIR = {"a": "b", "b": "a"}


def echo_after_header(connection):
    line = b""
    while not line.endswith(b"\n"):
        line += connection.recv(1)
    if line.startswith(b"PROXY TCP"):
        echo(connection)


def wait_for_same_flows(*weirs, count):
    def agree():
        first, *others = (weir.flow_tuples() for weir in weirs)
        return len(first) == count and all(other == first for other in others)

    try:
        wait_for(agree, "the same flows")
    except TimeoutError:
        pytest.fail("\n".join(f"{weir.flow_tuples()}\n{weir.text('cluster')}" for weir in weirs))


def echo_cluster(lab, backups=PAIR, **settings):
    cluster = Steered(lab, backups)
    for server in cluster.servers:
        TcpServer(server, 7)
        TcpServer(server, 8, echo_after_header)
        UdpServer(server, 7)
    cluster.config = {"services": {"tcp": cluster.service(4, 7, **settings),
                                   "udp": cluster.service(4, 7, protocol="udp")}}
    return cluster


def test_every_kind_of_fullnat_flow_moves_between_nodes_with_different_workers(lab):
    cluster = echo_cluster(lab, {"a": "b", "b": "c", "c": "a"})
    kinds = {1: {}, 2: {"synproxy": "always"}, 3: {"client_address": "proxy-v1", "to_port": 8},
             4: {"synproxy": "always", "client_address": "proxy-v1", "to_port": 8},
             5: {"client_address": "toa"}, 6: {"protocol": "udp"}}
    services = {f"s{family}-{port}": cluster.service(family, port, **settings)
                for family in FAMILIES for port, settings in kinds.items()}
    cluster.config = {"services": services}
    a = cluster.start("a", 2)
    # One more service in front, so that the ids differ.
    cluster.config = {"services": {"first": cluster.service(4, 99)} | services}
    b, c = cluster.start("b", 3), cluster.start("c", 1)
    cluster.settle()
    connections = [cluster.client.connect(VIP[family], port, kind=socket.SOCK_DGRAM if port == 6
                                          else socket.SOCK_STREAM)
                   for family in FAMILIES for port in kinds for _ in range(2)]
    assert all(echoes(connection, 100) for connection in connections)
    wait_for_same_flows(a, b, count=len(connections))
    assert b.flow_tuples("--service", "s6-3") == a.flow_tuples("--service", "s6-3") != []
    assert c.flows() == []

    cluster.requests_via("c")
    assert all(map(echoes, connections))
    assert cluster.counter("c", "questions_answered") == len(connections)

    cluster.stop("a", signal.SIGKILL)
    cluster.replies_via("b", "a")
    assert all(map(echoes, connections))

    a = cluster.start("a", 3)
    cluster.settle()
    assert a.flow_tuples() == b.flow_tuples()
    cluster.replies_via("a", "a")
    cluster.requests_via("a")
    assert all(map(echoes, connections))

    # Each FIN passes through a node that does not see the other.
    cluster.requests_via("c")
    for connection in connections:
        if connection.type == socket.SOCK_STREAM:
            assert exchange(connection, b"last") == b"last"

    def still_open():
        return [(node, flow["service"], flow["state"]) for node, weir in cluster.weirs.items()
                for flow in weir.flows("--protocol", "tcp")
                if flow["state"] not in ("time-wait", "last-ack")]

    with suppress(TimeoutError):
        wait_for(lambda: not still_open(), "the flows to close")
    assert still_open() == []
    b.text("flows", "flush")
    wait_for_same_flows(a, b, c, count=0)


def test_a_node_that_sees_one_direction_or_none_keeps_a_live_flow(lab):
    cluster = echo_cluster(lab, {"a": "b", "b": "c", "c": "a"}, timeouts={"tcp-established": "2s"})
    a, b, c = cluster.start_all(b=2)
    connection = cluster.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    cluster.requests_via("c")
    cluster.replies_via("b", "a")
    until = time.monotonic() + 6  # beyond the timeout and the grace
    while time.monotonic() < until:
        assert echoes(connection, 20_000)
        time.sleep(0.1)
    assert [weir.stats()["flows"]["expired"] for weir in (a, b, c)] == [0, 0, 0]
    # Left idle it does time out, and its owner says so, at a number that the client accepts.
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    wait_for_same_flows(a, b, c, count=0)


def test_traffic_that_a_dead_node_had_not_reported_still_renews_a_flow(lab):
    cluster = echo_cluster(lab, timeouts={"tcp-established": "8s"})
    a, b = cluster.start_all()
    connection = cluster.client.connect(VIP[4], 7)
    opened = time.monotonic()
    wait_for_same_flows(a, b, count=1)
    time.sleep(max(0, opened + 3.3 - time.monotonic()))  # a reports after 4 s
    assert echoes(connection, 100)
    cluster.stop("a", signal.SIGKILL)
    cluster.requests_via("b")
    cluster.replies_via("b", "a")
    time.sleep(max(0, opened + 10.7 - time.monotonic()))  # beyond the timeout and the grace
    assert echoes(connection, 100)


def test_an_owner_that_is_cut_off_resets_nothing_and_is_caught_up(lab):
    cluster = echo_cluster(lab, timeouts={"tcp-established": "3s"})
    a, b = cluster.start_all()
    moved = cluster.client.connect(VIP[4], 7)
    assert echoes(moved, 100)
    wait_for_same_flows(a, b, count=1)
    cluster.requests_via("b")
    cluster.replies_via("b", "a")
    cluster.cut("a")
    wait_for(lambda: echoes(moved, 100) and a.stats()["flows"]["expired"], "a to give the flow up")
    fresh = cluster.client.connect(VIP[4], 7)
    assert "silent" in a.log() and cluster.peer("a", "b")["state"] == "down"
    cluster.heal("a")
    wait_for(lambda: echoes(moved, 100) and echoes(fresh, 100) and len(a.flows()) == 2, "a's flows")
    cluster.requests_via("a")
    cluster.replies_via("a", "a")
    assert echoes(moved) and echoes(fresh)


def test_a_state_file_keeps_a_nodes_flows_and_a_backup_ends_none_of_anothers(lab):
    cluster = echo_cluster(lab)
    cluster.config["control"] = {"state-file": str(lab.directory / "flows")}
    a, b = cluster.start("a", 2), cluster.start("b", changes={"control": None})
    cluster.settle()
    connections = []
    for node in "ab":
        cluster.requests_via(node)
        connections.append(cluster.client.connect(VIP[4], 7))
        assert echoes(connections[-1], 100)
    wait_for_same_flows(a, b, count=2)
    a.stop()
    cluster.replies_via("b", "a")
    assert all(map(echoes, connections))
    a = cluster.start("a", 3)
    cluster.settle()
    assert "restored 2 of 2 flows" in a.log()
    wait_for_same_flows(a, b, count=2)
    cluster.requests_via("a")
    cluster.replies_via("a", "a")
    assert all(map(echoes, connections))

    b.text("service", "remove", "tcp")
    with pytest.raises(ConnectionResetError):
        connections[1].recv(1)
    wait_for_same_flows(a, b, count=1)
    assert echoes(connections[0])


def connect_via(cluster, nodes):
    connections = []
    for node in nodes:
        cluster.requests_via(node)
        connections.append(cluster.client.connect(VIP[4], 7))
        assert echoes(connections[-1], 100)
    return connections


def restart(cluster, nodes):
    for node in nodes:
        cluster.stop(node)
    weirs = [cluster.start(node, 2) for node in nodes]
    cluster.settle()
    return weirs


def test_the_flows_of_dead_and_removed_nodes_outlive_a_restart_of_all_the_others(lab):
    cluster = echo_cluster(lab, {"a": "b", "b": "c", "c": "a"})
    a, b, c = cluster.start_all()
    connections = connect_via(cluster, "abc")
    wait_for(lambda: all(len(weir.flows()) == 2 for weir in (a, b, c)), "the copies")
    cluster.stop("a", signal.SIGKILL)
    wait_for_same_flows(b, c, count=3)
    before = c.flow_tuples()

    del cluster.nodes["a"], cluster.nodes["c"]["backup"]
    for pool in cluster.pools.values():
        del pool["nodes"]["a"]
    b, c = restart(cluster, "bc")
    assert b.flow_tuples() == c.flow_tuples() == before
    cluster.replies_via("b", "a")
    assert all(map(echoes, connections))

    cluster.stop("b", signal.SIGKILL)
    c, = restart(cluster, "c")
    assert c.flow_tuples() == before
    for owner in "ab":
        cluster.replies_via("c", owner)
    assert all(map(echoes, connections))


@pytest.mark.parametrize("peer_restarts", [False, True])
def test_neither_a_flow_nor_a_copy_comes_back_that_has_ended_on_the_peer(lab, peer_restarts):
    cluster = echo_cluster(lab)
    a, b = cluster.start_all(a=2)
    living = connect_via(cluster, "ab")
    ending = connect_via(cluster, "ab")
    wait_for_same_flows(a, b, count=4)
    # A younger flow might not have reached the backup, and is kept for that reason.
    time.sleep(1.5)
    cluster.stop("a")
    if peer_restarts:
        b, = restart(cluster, "b")
    for connection in ending:
        b.text("flows", "flush", "--source", endpoint(*connection.getsockname()))
    wait_for(lambda: len(b.flows()) == 2, "their end")
    before = b.flow_tuples()
    a = cluster.start("a", 3)
    cluster.settle()
    assert "restored 4 of 4 flows" in a.log()
    wait_for_same_flows(a, b, count=2)
    assert a.flow_tuples() == before and all(map(echoes, living))


def test_nat64_stands_by(lab):
    cluster = Steered(lab, PAIR)
    inside, remote = cluster.servers[0], cluster.client
    TcpServer(remote, 7)
    UdpServer(remote, 7)
    cluster.pools = {"public": {"addresses": [PUBLIC]}}
    cluster.config = {"nat64": {"six": {"prefix": "2001:db8:64::/96", "out": "wan",
                                        "pool": "public", "active": "a"}}}
    cluster.gateway_is("a")
    a, b = cluster.start_all(b=2)
    connections = [inside.connect(f"2001:db8:64::{remote.ip[4]}", 7, kind=kind)
                   for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    assert all(echoes(connection, 100) for connection in connections)
    wait_for_same_flows(a, b, count=2)
    cluster.stop("a", signal.SIGKILL)
    cluster.gateway_is("b")
    assert all(map(echoes, connections))
    assert b.stats()["flows"]["created"] == 2


def test_static_nat_does_not_wait_for_the_peers(lab):
    cluster = Steered(lab, {"a": "b", "b": "a"})
    TcpServer(cluster.servers[0], 7)
    cluster.config = {
        "static-nat": {out: {"inside": "10.0.0.11", "outside": outside, "out": out}
                       for out, outside in (("wan", PUBLIC), ("lan", "192.0.2.11"))},
        "pools": {"public": {"addresses": ["192.0.2.101"]}},
        "snat": {"office": {"from": ["10.0.0.0/24"], "out": "wan", "pool": "public",
                            "active": "a"}}}
    cluster.start_all()
    cluster.gateway_is("a")
    assert echoes(cluster.client.connect(PUBLIC, 7), 10)
    assert cluster.counter("a", "questions") == 0


def test_a_handshake_starts_on_one_node_and_ends_on_another(lab):
    cluster = echo_cluster(lab, synproxy="always")
    a, b = cluster.start_all()
    cluster.client.nft("table ip hold { chain o { type filter hook output priority 0; "
                       "tcp flags & syn == 0 drop; }; }")
    connection = cluster.client.connect(VIP[4], 7)
    cluster.requests_via("b")
    cluster.client.nft("delete table ip hold")
    assert ask(connection) == b"hello"
    events = b.service("tcp")["events"]
    assert (events["cookies_sent"], events["cookies_accepted"]) == (0, 1)


def test_dnat_and_source_nat_stand_by_with_their_mappings_and_persistence(lab):
    cluster = Steered(lab, PAIR)
    inside, remote = cluster.servers[0], cluster.client
    for server in cluster.servers:
        TcpServer(server, 7, lambda connection, name=server.name: (
            connection.sendall(name.encode()), echo(connection)))
    first, second = UdpServer(remote, 7), UdpServer(remote, 8)
    TcpServer(remote, 7)
    cluster.pools = {"public": {"addresses": [PUBLIC], "ports": "2000-2999"}}
    cluster.config = {
        "services": {"web": cluster.service(4, 7, mode="dnat", active="a", persistence="10m",
                                            scheduler="round-robin")},
        "snat": {"office": {"from": [cluster.lan.subnet[4]], "out": "wan", "pool": "public",
                            "active": "a"}}}
    cluster.gateway_is("a")
    a, b = cluster.start_all(a=3, b=2)
    # Another client takes the first turn, so that a fresh schedule would choose differently.
    remote.configure("address add 198.51.100.3/24 dev eth0")
    other = remote.bound(socket.SOCK_STREAM, "198.51.100.3")
    other.connect((VIP[4], 7))
    served = remote.connect(VIP[4], 7)
    backend = served.recv(100)
    outgoing, datagrams = inside.connect(remote.ip[4], 7), inside.udp(4)
    datagrams.sendto(b"?", (remote.ip[4], 7))
    datagrams.recv(100)
    wait_for_same_flows(a, b, count=4)

    cluster.stop("a", signal.SIGKILL)
    cluster.gateway_is("b")
    assert echoes(served) and echoes(outgoing)
    datagrams.sendto(b"?", (remote.ip[4], 8))
    datagrams.recv(100)
    assert second.peers == first.peers
    assert [remote.connect(VIP[4], 7).recv(100) for _ in range(4)] == [backend] * 4

    # A client that has no flow left is still remembered, and comes back to the active node.
    b.text("flows", "flush", "--service", "web")
    cluster.start("a", 2)
    cluster.settle()
    cluster.gateway_is("a")
    assert cluster.weirs["a"].stats()["flows"]["persistent_clients"] == 2
    assert echoes(outgoing) and remote.connect(VIP[4], 7).recv(100) == backend


def test_hosts_keep_their_address_at_the_backup_after_the_pool_has_grown(lab):
    cluster = Steered(lab, PAIR)
    inside, peer = cluster.servers[0], cluster.client.udp(4)
    hosts = [cluster.lan.address(4, number) for number in range(100, 130)]
    inside.configure(*(f"address add {host}/24 dev eth0" for host in hosts))
    cluster.pools = {"public": {"addresses": ["203.0.113.64/30"]}}
    cluster.config = {"snat": {"office": {"from": [cluster.lan.subnet[4]], "out": "wan",
                                          "pool": "public", "active": "a"}}}
    cluster.gateway_is("a")
    a, b = cluster.start_all(a=2, b=3)

    def seen_as(host):
        inside.udp(4, address=host).sendto(b"?", peer.getsockname())
        return peer.recvfrom(100)[1][0]

    before = list(map(seen_as, hosts))
    for weir in (a, b):
        weir.reload(weir.config | {"pools": {"public": {"addresses": ["203.0.113.64/29"]}}})
    wait_for_same_flows(a, b, count=len(hosts))
    cluster.stop("a", signal.SIGKILL)
    cluster.gateway_is("b")
    assert list(map(seen_as, hosts)) == before


def test_of_two_flows_that_were_given_one_tuple_the_older_wins(lab):
    cluster = Steered(lab, PAIR)
    server = cluster.servers.pop(0)
    cluster.servers = [server]
    listener = listen(server, 7)
    cluster.pools = {"local4": {"nodes": {"a": ["10.1.21.1"], "b": ["10.1.22.1"]},
                                "ports": "5000-5000"}}
    cluster.config = {"services": {"tcp": cluster.service(4, 7),
                                   "udp": cluster.service(4, 7, protocol="udp")}}
    UdpServer(server, 7)
    a, b = cluster.start_all(a=2, b=3)
    older = cluster.client.connect(VIP[4], 7)
    older_datagrams = cluster.client.connect_udp(VIP[4], 7)
    served = accept(listener)
    assert ask(older_datagrams) == b"hello"
    wait_for_same_flows(a, b, count=2)
    before = a.flow_tuples()

    cluster.cut("a")
    cluster.stop("a", signal.SIGKILL)
    a = cluster.start("a", 3)
    younger = cluster.client.connect_udp(VIP[4], 7)
    wait_for_answer(younger)  # once a has stopped waiting for b
    assert a.dropped("not-in-sync") and "going on without the flows that peer b" in a.log()
    cluster.heal("a")
    cluster.settle()
    wait_for(lambda: a.flow_tuples() == b.flow_tuples() == before, "the older flows to return")
    assert cluster.counter("a", "conflicts") == 1
    older.send(b"still here")
    assert served.recv(100) == b"still here" and ask(older_datagrams) == b"hello"


def test_a_port_that_is_used_again_is_copied_again(lab):
    cluster = echo_cluster(lab, scheduler="round-robin")
    cluster.pools["local4"] = {"nodes": {"a": ["10.1.21.1"], "b": ["10.1.22.1"]},
                               "ports": "5000-5003"}
    a, b = cluster.start_all(b=3)

    def wait_for_copies(state, count=None):
        wait_for(lambda: b.flow_tuples("--state", state) == a.flow_tuples("--state", state)
                 and count in (None, len(a.flows("--state", state))), "the copies")

    # Reuse within the lag is a documented loss, so each connection is copied before the next.
    for _ in range(20):
        assert exchange(cluster.client.connect(VIP[4], 7), b"once") == b"once"
        wait_for(lambda: {flow["state"] for flow in a.flows()} == {"time-wait"}, "the close")
        wait_for_copies("time-wait")
    connections = []
    for count in range(1, 7):
        connections.append(cluster.client.connect(VIP[4], 7))
        assert echoes(connections[-1], 100)
        wait_for_copies("established", count)
    assert len(b.flow_tuples("--state", "established")) == len(connections)


def test_ports_that_are_reused_faster_than_they_are_copied_leave_the_table_sound(lab):
    cluster = echo_cluster(lab, scheduler="round-robin")
    cluster.pools["local4"] = {"nodes": {"a": ["10.1.21.1"], "b": ["10.1.22.1"]},
                               "ports": "5000-5003"}
    a, b = cluster.start_all(b=3)
    for _ in range(600):
        assert exchange(cluster.client.connect(VIP[4], 7), b"once") == b"once"

    def flushed():
        for weir in (a, b):
            weir.text("flows", "flush")
        flows = b.stats()["flows"]
        return flows["active"] == flows["stubs"] == flows["ports_in_use"] == 0

    assert cluster.counter("b", "copies_made") > 0
    wait_for(flushed, "an empty table")


@pytest.mark.parametrize("key, complaint", [(b"short", "must hold 32 to 4096 bytes, and has 5"),
                                            (bytes(5000), "and has 5000")], ids=["short", "long"])
def test_a_key_of_the_wrong_size_is_refused(lab, key, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Steered(lab, PAIR).start("a", key=key)


def test_a_peer_with_the_wrong_key_learns_and_changes_nothing(lab):
    cluster = echo_cluster(lab, {"a": "b", "b": "c", "c": "a"})
    # The node in the middle of the names both dials and is dialled.
    a = cluster.start("a", changes={"control": {"metrics": "127.0.0.1:9480"}})
    b = cluster.start("b", key=payload(32, 1))
    c = cluster.start("c", key=KEY + b"\r\n")
    for weir in (a, b, c):
        wait_for(lambda: weir.ctl("cluster")["in_sync"], "the wait for peers to end")
    for node in "ab":
        cluster.requests_via(node)
        assert echoes(cluster.client.connect(VIP[4], 7), 100)
    wait_for_same_flows(a, c, count=1)  # c stands in
    assert len(b.flows()) == 1 and b.flow_tuples() != a.flow_tuples()
    assert cluster.peer("a", "c")["state"] == "up"
    for node, other in ("ab", "ba", "bc", "cb"):
        peer = cluster.peer(node, other)
        assert (peer["connections"], peer["sent"], peer["received"]) == (0, 0, 0)
        assert "is the key the same?" in peer["problem"]
    assert "is the key the same?" in a.text("cluster")
    page = curl(cluster.machines["a"], "127.0.0.1", "/metrics", 9480).decode().splitlines()
    assert {'weir_cluster_peer_up{peer="b"} 0', 'weir_cluster_peer_up{peer="c"} 1',
            'weir_cluster_events_total{event="copies_made"} 0',
            "weir_cluster_in_sync 1"} <= set(page)


def test_an_ack_flood_is_not_amplified(lab):
    cluster = echo_cluster(lab)
    a, b = cluster.start_all()
    stray = cluster.client.connect(VIP[4], 7)
    cluster.client.nft("table ip deaf { chain i { type filter hook input priority 0; "
                       "tcp flags & rst != 0 drop; }; }")
    a.text("flows", "flush")
    wait_for_same_flows(a, b, count=0)
    cluster.client.nft("delete table ip deaf")
    with pytest.raises(ConnectionResetError):  # once every peer has said no
        ask(stray)

    started, sent = time.monotonic(), 0
    while cluster.counter("a", "questions_withheld") < 10_000:
        assert sent < 500_000
        cluster.forge(range(sent, sent + 10_000), socket.IPPROTO_TCP, 7)
        sent += 10_000
    questions = cluster.counter("a", "questions")
    assert questions <= 4096 + 1000 * (time.monotonic() - started + 1)
    wait_for(lambda: a.stats()["packets"]["held"] == 0, "the held packets to go")
    # ARP, announcements and MLD account for a few.
    assert a.stats()["packets"]["generated"] <= cluster.counter("a", "questions") + 200
    assert a.flows() == b.flows() == []


def test_a_slow_peer_costs_bounded_memory_and_is_caught_up(lab):
    cluster = echo_cluster(lab)
    cluster.config["services"]["sink"] = cluster.service(4, 9, 9, protocol="udp")
    for server in cluster.servers:
        server.udp(4, 9)
    a, b = cluster.start_all()
    cluster.machines["a"].run("tc", "qdisc", "add", "dev", "sync0", "root", "tbf", "rate", "1mbit",
                              "burst", "10k", "latency", "200ms")
    sent = 0
    while not (peer := cluster.peer("a", "b"))["overflows"]:
        assert sent < 3_000_000 and peer["connections"] == 1
        cluster.forge(range(sent, sent + 20_000), socket.IPPROTO_UDP, 9)
        sent += 20_000
    connection = cluster.client.connect(VIP[4], 7)
    assert echoes(connection)
    peer = cluster.peer("a", "b")
    assert peer["state"] == "syncing" and peer["lag_ms"] > 0
    assert peer["queued_bytes"] < 8.1 * 2**20
    cluster.machines["a"].run("tc", "qdisc", "del", "dev", "sync0", "root")
    cluster.settle()
    wait_for(lambda: b.flow_tuples("--protocol", "tcp") == a.flow_tuples("--protocol", "tcp"),
             "the copy")
