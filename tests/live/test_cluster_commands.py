"""Commands that reach every node, and nodes that stand in for each other."""

import signal
import subprocess

from lab import VIP, TcpServer, wait_for
from lab.daemon import merged
from lab.steered import Steered
from lab.support import program
from lab.traffic import curl, echoes, exchange

FIRST, SECOND = "10.0.0.11:7", "10.0.0.12:7"


def three_nodes(lab, backends=(FIRST, SECOND)):
    cluster = Steered(lab)
    for node in cluster.nodes.values():
        del node["backup"]
    for server in cluster.servers:
        TcpServer(server, 7)
    cluster.config = {"services": {"web": cluster.service(4, 7) | {"backends": list(backends)}},
                      "control": {"metrics": "127.0.0.1:9480"}}
    return cluster, *cluster.start_all()


def connect_via(cluster, node, count=1):
    cluster.requests_via(node)
    connections = [cluster.client.connect(VIP[4], 7) for _ in range(count)]
    assert all(echoes(connection, 100) for connection in connections)
    return connections


def draining(weir):
    return [backend["drain"] for backend in weir.service("web")["backends"]]


def took(result):
    return {node["name"]: node["took"] for node in result["nodes"]}


def test_a_third_node_stands_in_and_is_released(lab):
    cluster, a, b, c = three_nodes(lab)
    connections = connect_via(cluster, "a", 20)
    cluster.stop("b", signal.SIGKILL)
    connections += connect_via(cluster, "a", 20)
    wait_for(lambda: c.flow_tuples() == a.flow_tuples(), "c to stand in")
    b = cluster.start("b")
    wait_for(lambda: len(b.flows()) == 40 and c.flows() == [], "c to be released")

    cluster.stop("b", signal.SIGKILL)
    wait_for(lambda: len(c.flows()) == 40, "c to stand in again")
    cluster.stop("a", signal.SIGKILL)
    cluster.requests_via("c")
    cluster.replies_via("c", "a")
    assert all(map(echoes, connections))


def test_a_drain_waits_for_flows_that_only_other_nodes_have(lab):
    cluster, a, b, c = three_nodes(lab, [FIRST])
    connections = connect_via(cluster, "b", 3)
    # Just after a start, a may get copies too, until the nodes have settled.
    wait_for(lambda: len(c.flows()) == 3 and not a.flows(), "the copies")
    result = a.ctl("backend", "drain", "web", FIRST)
    assert (a.flows(), result["open"], took(result)) == ([], 3, dict.fromkeys("abc", True))
    assert draining(b) == draining(c) == [True]
    assert "still has 3 open flows" in a.attempt("backend", "drain", "web", FIRST,
                                                 "--wait=200ms").stderr
    waiting = subprocess.Popen([program("weirctl"), "-s", a.socket, "backend", "drain", "web",
                                FIRST, "--wait"], stdout=subprocess.PIPE, text=True)
    for connection in connections:
        assert waiting.poll() is None and exchange(connection, b"last") == b"last"
    assert "drained" in waiting.communicate(timeout=60)[0] and waiting.returncode == 0
    c.text("backend", "enable", "web", FIRST)
    assert draining(a) == draining(b) == [False]


def test_a_node_that_was_down_is_named_and_gets_the_drain_later(lab):
    cluster, a, b, c = three_nodes(lab)
    cluster.stop("c")
    cluster.settle()
    result = a.attempt("backend", "drain", "web", FIRST, "--wait")
    assert result.returncode == 0 and "node c did not take it: it is down" in result.stderr
    result = a.attempt("backend", "weight", "web", SECOND, "5", "--cluster")
    assert result.returncode == 1 and "node b took it" in result.stdout
    c = cluster.start("c")
    wait_for(lambda: draining(c) == [True, False], "the drain to reach c")
    wait_for(lambda: cluster.peer("a", "c")["differs_in"] == ["services"], "the weights to differ")
    a.text("backend", "weight", "web", SECOND, "5", "--cluster")
    wait_for(lambda: cluster.peer("a", "c")["config_differs"] is False, "them to agree")
    c.reload(cluster.config | {"firewall": [{"deny": "tcp/25"}]})
    wait_for(lambda: "firewall" in cluster.peer("a", "c")["differs_in"], "the firewalls to differ")
    assert "forwarding" not in cluster.peer("a", "c")["differs_in"]


def test_a_wait_does_not_vouch_for_a_node_that_is_cut_off(lab):
    cluster, a, b, c = three_nodes(lab)
    cluster.cut("c")
    result = a.attempt("backend", "drain", "web", FIRST, "--wait")
    assert result.returncode == 1 and "node c is silent" in result.stderr
    cluster.heal("c")
    wait_for(lambda: draining(c) == [True, False], "the drain to reach c")
    assert "drained" in a.text("backend", "drain", "web", FIRST, "--wait")


def test_a_wait_that_times_out_names_a_silent_node(lab):
    cluster, a, b, c = three_nodes(lab, [FIRST])
    connections = connect_via(cluster, "c")
    wait_for(a.flows, "the copy")
    cluster.cut("c")
    result = a.attempt("backend", "drain", "web", FIRST, "--wait=200ms")
    assert "goes on draining; node c is silent" in result.stderr and all(map(echoes, connections))


def test_a_wait_that_times_out_names_the_nodes_that_were_killed(lab):
    cluster, a, b, c = three_nodes(lab, [FIRST])
    connections = connect_via(cluster, "a")
    for weir in (b, c):
        weir.end(signal.SIGKILL)
    result = a.attempt("backend", "drain", "web", FIRST, "--wait=200ms")
    assert result.returncode == 1 and f"still has {len(connections)} open flow" in result.stderr
    assert all(f"node {node} did not take it" in result.stderr for node in "bc")


def test_draining_every_node_is_warned_of(lab):
    cluster = Steered(lab)
    cluster.config = {"announce": True}
    a, b, c = cluster.start_all()
    assert "every node" not in a.attempt("node", "drain").stderr
    assert "the routes of every node" in a.attempt("node", "drain", "--cluster").stderr


def test_configurations_that_differ_are_shown_until_a_command_evens_them(lab):
    cluster, a, b, c = three_nodes(lab)

    def differing():
        page = curl(cluster.machines["a"], "127.0.0.1", "/metrics", 9480).decode().splitlines()
        return [peer for peer in "bc"
                if f'weir_cluster_peer_config_differs{{peer="{peer}"}} 0' not in page]

    c.reload(merged(c.config, {"services": {"web": {"backends": [SECOND, FIRST]}}}))
    b.text("backend", "add", "web", "10.0.0.13:7")
    wait_for(lambda: differing() == ["b"], "b alone to differ")
    assert "CONFIGURATION DIFFERS IN\nb     services" in a.text("cluster")
    result = b.attempt("backend", "add", "web", "10.0.0.13:7", "--cluster")
    assert result.returncode == 1 and "node b did not take it" in result.stderr
    wait_for(lambda: differing() == [], "all to agree")
    assert "ITS CONFIGURATION" not in a.text("cluster")
    assert "no service" in a.attempt("service", "remove", "nothing", "--cluster").stderr

    settings = f"{{listen: '203.0.113.11:7', pool: local4}} #{'.' * 10000}"
    added = a.ctl("service", "add", "long", settings, "--cluster")
    assert took(added) == dict.fromkeys("abc", True)
    a.text("backend", "remove", "web", "10.0.0.13:7", "--cluster")  # no host has that address
    connect_via(cluster, "b")
    assert took(a.ctl("flows", "flush", "--cluster")) == dict.fromkeys("abc", True)
    assert b.flows() == []


def test_copies_keep_the_name_of_a_backend_that_has_been_removed(lab):
    cluster, a, b, c = three_nodes(lab, [FIRST])
    connections = connect_via(cluster, "a", 2)
    cluster.config["services"] = {}
    for weir in (a, b, c):
        weir.reload(merged(weir.config, {"services": {"web": None}}))
    cluster.stop("b", signal.SIGKILL)
    wait_for(lambda: len(c.flows("--service", "web")) == 2, "named copies on the stand-in")
    cluster.config["control"]["state-file"] = "off"
    b = cluster.start("b")  # it has never had the service
    wait_for(lambda: [(flow["service"], flow["backend"]) for flow in b.flows()]
             == [("web", FIRST)] * 2, "named copies on the backup")

    cluster.stop("a", signal.SIGKILL)
    cluster.stop("c", signal.SIGKILL)
    cluster.replies_via("b", "a")
    cluster.requests_via("b")
    b.reload(merged(b.config, {"services": {"web": cluster.service(4, 7)}}))
    assert b.ctl("backend", "drain", "web", FIRST)["open"] == 2
    assert all(map(echoes, connections))
