"""Trouble on weir's side of a health check, which must cost no backend its connections."""

import signal
import socket
import time
from contextlib import contextmanager

import pytest

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, curl, endpoint, wait_for
from lab.long_connections import LongConnections, EchoServer
from lab.steered import Steered
from lab.threads import frozen
from lab.traffic import ask

CHECK = {"type": "tcp", "interval": "200ms", "timeout": "700ms", "fall": 2}
# The harshest setting, under which one wrong verdict ends everything.
HARSH = CHECK | {"on-down": "reset"}


def backends(weir, service="echo"):
    return weir.service(service)["backends"]


def wait_until_all(weir, condition, what):
    wait_for(lambda: all(map(condition, backends(weir))), what)


def wait_until_healthy(weir):
    wait_until_all(weir, lambda each: each["check"]["passes"] and each["eligible"]
                   and each["health"] == "up", "every backend to pass")


def wait_until_missed(weir):
    wait_until_all(weir, lambda each: each["health"] == "down" or not each.get("reachable", True),
                   "the checks to miss")


def switch_port(lab, machine, interface):
    """The name of the cable's other end."""
    index = machine.run("ip", "-o", "link", "show", interface).split("@if")[1].split(":")[0]
    return next(line.split()[1].split("@")[0]
                for line in lab.switch.run("ip", "-o", "link").splitlines()
                if line.startswith(f"{index}:"))


@contextmanager
def unplugged(lab, machine, interface):
    port = switch_port(lab, machine, interface)
    lab.switch.configure(f"link set {port} down")
    yield
    lab.switch.configure(f"link set {port} up")


@contextmanager
def blocked(lab, machine, network):
    """The link stays up, as while spanning tree listens."""
    port = switch_port(lab, machine, network.interface)
    lab.switch.configure(f"link set {port} nomaster")
    yield
    lab.switch.configure(f"link set {port} master br-{network.name}")


def start(site, health, **config):
    for server in site.servers:
        EchoServer(server, 7)
    weir = site.lab.weir({"pools": site.pools, **config,
                          "services": {"echo": site.service(4, 7, health=health)}})
    wait_until_healthy(weir)
    return weir


def connections_from(client):
    connections = LongConnections(client)
    connections.open(20, VIP[4], 7)
    return connections


@pytest.mark.parametrize("health", [CHECK, HARSH], ids=["keep", "reset"])
def test_a_link_that_is_down_and_then_blocked_fails_no_backend(lab, health):
    site = Site(lab)
    weir = start(site, health, control={"metrics": "127.0.0.1:9480"})
    connections = connections_from(site.client)
    with blocked(lab, lab.gateway, site.lan):
        with unplugged(lab, lab.gateway, "lan0"):
            wait_until_missed(weir)
            assert backends(weir)[0]["check"]["cause"].endswith("the link of port lan is down")
            assert b'weir_service_unreachable_backends{service="echo"} 1' in curl(
                lab.gateway, "127.0.0.1", "/metrics", 9480)
        wait_until_all(weir, lambda each: "since its link came up" in each["check"]["cause"],
                       "a check on the blocked link")
    assert connections.check() == 20
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    assert f"{site.server.ip[4]}:7 is down" not in weir.log()


def test_a_link_that_comes_late_after_a_restart_ends_no_connection(lab):
    site = Site(lab, servers=2)
    weir = start(site, HARSH)
    connections = connections_from(site.client)
    connections.check()
    assert weir.end(signal.SIGTERM) == 0
    with unplugged(lab, lab.gateway, "lan0"):
        weir = lab.weir(weir.config)
        wait_until_missed(weir)
    assert connections.check() == 20
    assert [each["check"]["failures"] for each in backends(weir)] == [0, 0]


def test_a_link_on_which_everything_falls_silent_ends_no_connection_even_over_a_restart(lab):
    site = Site(lab, servers=2)
    weir = start(site, HARSH)
    connections = connections_from(site.client)
    with blocked(lab, lab.gateway, site.lan):
        wait_until_all(weir, lambda each: each["health"] == "down", "the verdicts")
        weir.stop()
        weir = lab.weir(weir.config)
        assert [(each["health"], each["reachable"]) for each in backends(weir)] == [
            ("down", False)] * 2
    assert connections.check() == 20
    wait_until_healthy(weir)


@pytest.mark.parametrize("servers", [1, 2])
def test_a_host_that_dies_on_a_working_link_is_blamed(lab, servers):
    site = Site(lab, servers=servers)
    weir = start(site, HARSH)
    connections = connections_from(site.client)
    doomed = backends(weir)[0]["open"]
    with unplugged(lab, site.server, "eth0"):
        wait_for(lambda: len(connections.broken) == doomed, "the resets")
        assert (backends(weir)[0]["health"], backends(weir)[0]["reachable"]) == ("down", True)


def test_a_lost_gateway_or_route_fails_no_backend_and_others_take_the_new_flows(lab):
    site = Site(lab, servers=2)
    near, router = site.servers
    beyond = lab.network("beyond", "10.0.1.0/24", "fd00:3::/64", None)
    router.route_for(beyond, 1)
    far = lab.host("far", beyond, 11)
    for server in (near, far):
        EchoServer(server, 7)
        UdpServer(server, 7, lambda _, name=server.name: name.encode())
    both = {"backends": [near.ip[4], far.ip[4]], "health": HARSH, "scheduler": "round-robin"}
    config = {"pools": site.pools, "routes": [{"to": beyond.subnet[4], "via": router.ip[4]}],
              "services": {"echo": site.service(4, 7, **both),
                           "udp": site.service(4, 7, protocol="udp", **both)}}
    weir = lab.weir(config)
    wait_until_healthy(weir)
    wait_for(lambda: all(each["eligible"] for each in backends(weir, "udp")), "both backends")
    connections = connections_from(site.client)
    datagrams = {ask(flow): flow for flow in (site.client.connect_udp(VIP[4], 7) for _ in "12")}

    def moved():
        datagrams[b"far"].settimeout(0.2)
        try:
            return ask(datagrams[b"far"]) == b"server1"
        except socket.timeout:
            return False

    def assert_avoided():
        wait_for(lambda: not backends(weir)[1]["eligible"], "the far backend to be avoided")
        assert backends(weir)[1]["health"] == "up"
        assert all(ask(site.client.connect(VIP[4], 7)) == b"hello" for _ in range(4))

    with unplugged(lab, router, "eth0"):
        assert_avoided()
        assert f"gateway {router.ip[4]} does not answer" in weir.log()
        wait_for(moved, "the UDP flow to move")
    wait_until_healthy(weir)
    weir.reload(config | {"routes": []})
    assert_avoided()
    weir.reload(config)
    assert connections.check() == 20


def add_management_network(machine):
    """Its default routes lead nowhere."""
    machine.configure("link add management up type veth peer name nowhere", "link set nowhere up",
                      "address add 192.0.2.2/24 dev management", "route add default via 192.0.2.1",
                      "address add fd00:7::2/64 dev management nodad",
                      "route add default via fd00:7::1")


@pytest.mark.parametrize("mishap", ["link set weir-lan down", "link delete weir-lan"])
def test_checks_do_not_count_without_the_host_interface(lab, mishap):
    site = Site(lab)
    weir = start(site, HARSH)
    connections = connections_from(site.client)
    add_management_network(lab.gateway)
    lab.gateway.configure(mishap)
    wait_until_all(weir, lambda each: (each["check"]["cause"] or "").startswith("cannot"),
                   "a check that cannot be made")
    assert connections.check() == 20
    assert backends(weir)[0]["health"] == "up"


def test_checks_go_the_way_of_flows_whatever_routes_the_machine_has(lab):
    site = Site(lab)
    beyond = lab.network("beyond", "10.0.1.0/24", "fd00:3::/64", None)
    site.server.route_for(beyond, 1)
    far = lab.host("far", beyond, 11)
    TcpServer(far, 7)
    UdpServer(far, 7)
    add_management_network(lab.gateway)
    lab.gateway.sysctl({"ipv4.conf.all.rp_filter": 1})
    services = {
        f"{kind}{family}": site.service(family, port, backends=[endpoint(far.ip[family], 7)],
                                        health=CHECK | {"type": kind})
        for port, kind in enumerate(("tcp", "udp", "ping"), 1) for family in FAMILIES}
    routes = [{"to": "0.0.0.0/0", "via": site.server.ip[4]},
              {"to": "::/0", "via": site.server.ip[6]}]
    weir = lab.weir({"pools": site.pools, "services": services, "routes": routes})
    for name in services:
        wait_for(lambda: backends(weir, name)[0]["check"]["passes"], f"{name} to pass")


@pytest.mark.parametrize("thread", ["weir-worker-0", "weir-host"])
def test_a_stalled_thread_fails_no_backend(lab, thread):
    site = Site(lab)
    weir = start(site, HARSH | {"fall": 1, "timeout": "2s"})
    connections = connections_from(site.client)
    with frozen(weir, thread):
        weir.process.wait_for_output("cannot reach it: weir is stalled or overloaded")
    assert connections.check() == 20


def state(weir):
    return weir.ctl("announcements")["state"]


def prefixes(weir):
    return {each["prefix"].removesuffix("/32")
            for each in weir.ctl("announcements")["announcements"]}


def start_pair(lab, **settings):
    cluster = Steered(lab, {"a": "b", "b": "a"})
    for server in cluster.servers:
        EchoServer(server, 7)
    cluster.config = {"announce": {"enabled": True, "linger": "0s"},
                      "services": {"echo": cluster.service(4, 7, **settings)}}
    nodes = cluster.start_all()
    wait_for(lambda: all(VIP[4] in prefixes(node) for node in nodes), "the routes")
    return cluster, *nodes


@pytest.mark.parametrize("settings", [{}, {"health": CHECK}, {"health": HARSH}],
                         ids=["unchecked", "keep", "reset"])
def test_a_node_that_loses_its_lan_withdraws_and_its_flows_live_on_its_peer(lab, settings):
    cluster, a, b = start_pair(lab, **settings)
    connections = connections_from(cluster.client)
    wait_for(lambda: b.service("echo")["open"] == 20, "the copies")
    with unplugged(lab, cluster.machines["a"], "lan0"):
        wait_for(lambda: not prefixes(a), "a to withdraw")
        assert state(a) == "link-down" and VIP[4] in prefixes(b)
        cluster.requests_via("b")
        cluster.replies_via("b", "a")
        if settings:
            wait_until_missed(a)
        assert connections.check() == 20
    wait_for(lambda: VIP[4] in prefixes(a), "a to return")


def test_a_node_yields_only_to_a_backup_that_is_better_off(lab):
    cluster, a, b = start_pair(lab)
    with blocked(lab, cluster.machines["a"], cluster.lan):
        wait_for(lambda: state(a) == "link-down", "a to notice the silence")
    wait_for(lambda: state(a) == "announcing", "a to return")
    with unplugged(lab, cluster.machines["a"], "wan0"):
        wait_for(lambda: state(a) == "link-down", "a to yield")
        b.text("node", "drain")
        wait_for(lambda: VIP[4] in prefixes(a), "a to stand in for its drained backup")
        b.text("node", "enable")
        wait_for(lambda: state(a) == "link-down", "a to yield again")
        with unplugged(lab, cluster.machines["b"], "wan0"):
            wait_for(lambda: VIP[4] in prefixes(a) & prefixes(b), "both to serve the lan")


def test_a_lone_node_withdraws_only_what_needs_the_link(lab):
    site = Site(lab)
    dmz = lab.network("dmz", "10.0.1.0/24", "fd00:3::/64")
    lab.network("spare", "10.0.2.0/24", "fd00:4::/64")
    TcpServer(lab.host("other", dmz, 11), 7)
    other = site.service(4, 7, listen="203.0.113.11:7", backends=[dmz.address(4, 11)])
    weir = lab.weir({"announce": True, "pools": site.pools,
                     "services": {"echo": site.service(4, 7), "other": other}})
    everything = prefixes(weir)
    with unplugged(lab, lab.gateway, "spare0"), unplugged(lab, lab.gateway, "dmz0"):
        wait_for(lambda: prefixes(weir) == everything - {"203.0.113.11"}, "one address to go")
        for interface in ("lan0", "wan0"):
            with unplugged(lab, lab.gateway, interface):
                wait_for(lambda: state(weir) == "link-down", "everything to go")
            wait_for(lambda: VIP[4] in prefixes(weir), "the other to return")
    wait_for(lambda: prefixes(weir) == everything, "everything to return")


def test_a_backend_that_changes_its_mac_in_silence_keeps_its_connections(lab):
    site = Site(lab, servers=2)
    weir = start(site, HARSH | {"fall": 5})
    connections = [site.client.connect(VIP[4], 7) for _ in range(10)]
    passes = backends(weir)[0]["check"]["passes"]
    # With its entry for weir kept, it has no reason to send ARP.
    site.server.configure("link set eth0 address 02:00:00:00:00:78", *(
        f"neigh replace {address} lladdr {weir.port('lan')['mac']} dev eth0"
        for address in (site.lan.address(4, 1), site.local[4])))
    wait_for(lambda: backends(weir)[0]["check"]["passes"] > passes + 3, "further passes")
    assert all(ask(each) == b"hello" for each in connections)


def test_the_control_core_answers_while_a_worker_is_stalled_after_a_link_has_come_up(lab):
    """The announcements of a new link are repeated 4 s later, and each is the worker's to send."""
    weir = Site(lab).weir()
    weir.text("neighbors")  # by its answer, the worker has had its first turns
    with frozen(weir, "weir-worker-0"):
        time.sleep(4.5)
        assert "ports:" in weir.text("config", "show")
