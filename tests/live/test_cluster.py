"""Three nodes behind an ECMP router, with real BIRD."""

import signal

from lab import VIP, wait_for
from lab.cluster import SHARES, Cluster
from lab.failover_scenario import failover_scenario
from lab.long_connections import LongConnections, EchoServer
from lab.nodes import CONVERGENCE


def test_no_connection_breaks_as_nodes_come_and_go(lab):
    cluster = Cluster(lab)
    connections = LongConnections(cluster.client)
    for event, serving in failover_scenario(cluster, connections):
        print(event)
        cluster.settle_on(serving)
        before = {node: cluster.weirs[node].stats()["packets"]["sent"] for node in serving}
        alive = connections.check()
        for node in serving:
            sent = cluster.weirs[node].stats()["packets"]["sent"] - before[node]
            assert sent >= alive // 5, f"{node} carries no share after: {event}"
    assert alive == 1180
    connections.stop()


def test_dnat_and_source_nat_move_to_the_backup_of_their_active_node(lab):
    cluster = Cluster(lab)
    backend, inside = cluster.servers
    public, nat64 = "203.0.113.64/30", "64:ff9b::/96"
    rule = {"out": "fabric", "pool": "public", "active": "c"}
    cluster.add_service("direct", 4, 7, 7, mode="dnat", active="b", backends=[backend.ip[4]])
    cluster.config |= {"pools": {"public": {"addresses": [public]}}, "nat64": {"v6only": rule},
                       "snat": {"office": rule | {"from": [inside.ip[4]]}}}
    cluster.steer(backend.ip[4], VIP[4], 100)
    cluster.steer(inside.ip[4], "203.0.113.64", 101)

    def wait_for_routes(service, gateway):
        def routed():
            routes = cluster.routes()
            return [routes.get(VIP[4]), cluster.steered(100),
                    routes.get(public), routes.get(nat64), cluster.steered(101)]

        try:
            wait_for(lambda: routed() == [service] * 2 + [gateway] * 3, "the routes", CONVERGENCE)
        except TimeoutError as error:
            raise AssertionError(f"the routes lead to {routed()}\n{cluster.report()}") from error

    a, b, _ = (cluster.start(node) for node in "abc")
    wait_for_routes("b", "c")
    roles = dict.fromkeys(SHARES["a"], "active") | dict.fromkeys([*SHARES["c"], public, nat64],
                                                                 "standby")
    wait_for(lambda: {row["prefix"]: row["role"] for row in a.ctl("announcements")["announcements"]}
             == roles, "a to announce its own routes and c's", CONVERGENCE)
    assert a.ctl("pools")["pools"][0]["addresses"] == ["10.1.0.0-10.1.0.3", "fd00:1::-fd00:1::3"]
    a.text("config", "save")
    assert a.ctl("reload")["changes"] == []
    a.write(cluster.config | {"cluster": {"nodes": {"a": {"address": "10.9.0.11:7401"}}}})
    assert "this node's own address" in a.attempt("reload").stderr
    EchoServer(backend, 7)
    EchoServer(cluster.client, 7)
    inbound, office = LongConnections(cluster.client), LongConnections(inside)
    inbound.open(20, VIP[4], 7)
    office.open(20, cluster.client.ip[4], 7)
    assert inbound.check() == office.check() == 20
    assert ":7" in cluster.client.run("ss", "-Htn", "dst", public)

    b.text("node", "drain")
    wait_for_routes("c", "c")
    assert inbound.check() == 20
    b.text("node", "enable")
    wait_for_routes("b", "c")
    cluster.stop("c", signal.SIGKILL)
    wait_for_routes("b", "a")
    office.open(20, cluster.client.ip[4], 7)
    assert (inbound.check(), office.check()) == (20, 40)
    cluster.settle()
    assert cluster.peer("b", "a")["is_backup"]
    # The stand-in has the flows and the standby routes.
    cluster.stop("b", signal.SIGKILL)
    wait_for_routes("a", "a")
    assert (inbound.check(), office.check()) == (20, 40)
    assert "backup is not up" in a.attempt("node", "drain").stderr
    inbound.stop()
    office.stop()


def test_a_node_is_added_by_a_reload_and_another_is_removed(lab):
    cluster = Cluster(lab)
    for server in cluster.servers:
        EchoServer(server, 7)
    cluster.add_service("echo", 4, 7, 7)
    nodes = {"b": {"backup": "a"}}
    cluster.config |= {"cluster": {"nodes": nodes | {"c": None}},
                       "pools": {"local": {"nodes": {"c": None}}}}

    def wait_for_service(serving):
        wait_for(lambda: cluster.routes().get(VIP[4]) == serving, serving, CONVERGENCE)

    for node in "ab":
        cluster.start(node)
    wait_for_service("ab")
    connections = LongConnections(cluster.client)
    connections.open(100, VIP[4], 7)
    cluster.config |= {"cluster": {"nodes": nodes}, "pools": {}}
    for node in "ab":
        cluster.weirs[node].write(cluster.config)
    assert "node b took it" in cluster.weirs["a"].attempt("reload", "--cluster").stdout
    cluster.start("c")
    wait_for_service("abc")
    cluster.settle()
    assert connections.check() == 100

    # Its share of the pool stays routed for as long as connections use it.
    cluster.stop("a")
    nodes = {"a": None, "b": {"backup": "c"}, "c": {"backup": "b"}}
    cluster.config |= {"cluster": {"nodes": nodes}, "pools": {"local": {"nodes": {"a": None}}}}
    for node in "bc":
        cluster.weirs[node].reload(cluster.config)
    cluster.settle()
    wait_for_service("bc")
    assert connections.check() == 100
    cluster.stop("b")
    wait_for_service("c")
    assert connections.check() == 100
    connections.stop()
