"""What a cluster must come through with no connection broken, for its test and its demo."""

import signal
from collections.abc import Iterator

from .cluster import Cluster
from .long_connections import LongConnections, EchoServer
from .site import VIP
from .support import Json, wait_for

# The family, port and settings of each service.
SERVICES: dict[str, tuple[int, int, Json]] = {
    "plain": (4, 7001, {}),
    "ipv6": (6, 7002, {}),
    "proxied": (4, 7003, {"synproxy": "always"}),
    "header": (4, 7004, {"client_address": "proxy-v1"}),
}
ECHO_PORT = 7


def open_connections(connections: LongConnections, count: int) -> None:
    for family, port, settings in SERVICES.values():
        connections.open(count // len(SERVICES), VIP[family], port, "client_address" in settings)


def failover_scenario(cluster: Cluster, connections: LongConnections) -> Iterator[tuple[str, str]]:
    """Does one thing at a time. Yields what that was, and the nodes that should now serve."""
    for server in cluster.servers:
        EchoServer(server, ECHO_PORT)
    for name, (family, port, settings) in SERVICES.items():
        cluster.add_service(name, family, port, ECHO_PORT, **settings)
    cluster.start("a")
    cluster.start("b")
    yield "a and b start", "ab"
    open_connections(connections, 1000)
    yield "the client connects", "ab"
    cluster.start("c")
    yield "c joins", "abc"
    open_connections(connections, 120)
    yield "more connect, so that c owns flows too", "abc"
    cluster.weirs["a"].text("node", "drain")
    yield "a is drained", "bc"
    cluster.weirs["a"].text("node", "enable")
    yield "a is enabled", "abc"
    cluster.stop("b", signal.SIGKILL)
    yield "b gets SIGKILL", "ac"
    cluster.start("b")
    yield "b returns", "abc"
    cluster.cut("a")
    wait_for(lambda: all(cluster.peer("a", other)["state"] == "down" for other in "bc"),
             "a to lose its peers")
    open_connections(connections, 60)
    connections.check()
    cluster.heal("a")
    yield "a's replication link is cut, more connect, and it heals", "abc"
    for node in "abc":
        cluster.stop(node)
        yield f"{node} stops", "abc".replace(node, "")
        cluster.start(node)
        yield f"{node} starts again", "abc"
