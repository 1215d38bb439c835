"""`kernel-routes`: weir follows a table that `ip` or BIRD fills.

WEIR_ROUTES=1000000 loads that many IPv4 routes and a fifth as many IPv6 ones, and prints the times.
"""

import ipaddress
import json
import os
import random
import signal
import socket
import struct
import time
from contextlib import contextmanager

import pytest

from lab import FAMILIES, TcpServer, program, wait_for
from lab.bird import birdc, start_bird
from lab.site import service_at
from lab.traffic import curl, echo, echoes, readable
from lab.uplinks import Uplinks

FOLLOW = {"kernel-routes": {"table": 100}, "control": {"metrics": "127.0.0.1:9480"}}
KERNEL_TABLE = "protocol kernel { kernel table 100; ipv4 { export all; }; }"


def learned(weir, *prefix):
    return [row for row in weir.ctl("routes", *prefix)["routes"]
            if row["origin"] in ("kernel", "saved")]


def metric(lab, name):
    text = curl(lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    return next(int(line.split()[1]) for line in text.splitlines() if line.startswith(name + " "))


def count(lab, family):
    return metric(lab, f'weir_routes{{origin="kernel",family="ipv{family}"}}')


def paths_of_weir(weir):
    """For each prefix, its paths in order of preference."""
    table = {}
    for row in learned(weir):
        table.setdefault(row["to"], []).append(
            (row["metric"], row["type"], row["via"], row["port"], row["weight"]))
    return table


def paths_of_kernel(lab):
    table = {}
    for family in FAMILIES:
        shown = lab.gateway.attempt("ip", f"-{family}", "-j", "route", "show", "table", 100)
        for route in json.loads(shown.stdout) if shown.returncode == 0 else []:
            to = Uplinks.default[family] if route["dst"] == "default" else route["dst"]
            kind = route.get("type", "unicast")
            for hop in route.get("nexthops", [route]):
                if kind != "unicast" or hop["dev"].startswith("weir-"):
                    table.setdefault(str(ipaddress.ip_network(to)), []).append((
                        route.get("metric", 0), kind,
                        hop.get("gateway") or hop.get("via", {}).get("host"),
                        hop["dev"][5:] if kind == "unicast" else None, hop.get("weight", 1)))
    return table


def wait_for_agreement(lab, weir):
    def comparable(table):
        # The paths of an IPv6 route are listed from the one that was added last.
        return {to: sorted(paths, key=str) if ":" in to else paths for to, paths in table.items()}

    wanted = comparable(paths_of_kernel(lab))
    try:
        wait_for(lambda: comparable(paths_of_weir(weir)) == wanted, "weir to agree with the kernel")
    except TimeoutError:
        assert comparable(paths_of_weir(weir)) == wanted


def random_command(rng):
    family = rng.choice(FAMILIES)
    hops = ["via fe80::1 dev weir-wan", "via fe80::1 dev weir-wan2", "via 2001:db8:1::fe"]
    if family == 4:
        hops = [hop.replace("via", "via inet6") for hop in hops[:1]] + [
            "via 198.51.100.253", "via 198.51.100.254", "via 192.0.2.252"]
    to = rng.choice({4: ["0.0.0.0/0", "100.64.0.0/10", "100.64.1.0/24", "100.64.1.1/32"],
                     6: ["::/0", "2001:db8:a::/48", "2001:db8:a::1/128"]}[family])
    verb = rng.choice(["add", "append", "prepend", "replace", "replace", "del", "del"])
    shape = rng.randrange(8)
    # The kernel's listing hides an IPv6 route that lies between the paths of another.
    rest = f"{to} table 100 metric {rng.choice([20, 32]) + (family == 6 and shape < 2)}"
    if shape == 0:
        return f"route {verb} {rng.choice(['blackhole', 'unreachable', 'prohibit'])} {rest}"
    if shape == 1:
        return f"route {verb} {rest}" + " dev weir-lan" * (verb != "del")
    if shape < 5:
        return f"route {verb} {rest} {rng.choice(hops)}"
    return f"route {verb} {rest} " + " ".join(
        f"nexthop {hop} weight {rng.randint(1, 2)}" for hop in rng.sample(hops, 2))


def bare_gateway(lab):
    lab.network("lan", "10.0.0.0/24", "fd00:2::/64")
    lab.network("wan", "198.51.100.0/24", "2001:db8:1::/64")
    lab.network("wan2", "192.0.2.0/24", "2001:db8:2::/64")
    return lab.weir(FOLLOW)


def test_the_table_is_the_kernels_after_random_changes(lab):
    weir = bare_gateway(lab)
    rng = random.Random(int(os.environ.get("WEIR_SEED", 1)))
    for _ in range(int(os.environ.get("WEIR_STEPS", 15))):
        commands = "".join(random_command(rng) + "\n" for _ in range(12))
        lab.gateway.attempt("ip", "-force", "-batch", "-", stdin=commands.encode())
        wait_for_agreement(lab, weir)
    assert len(paths_of_weir(weir)) > 3
    weir.reload({"control": FOLLOW["control"]})
    wait_for(lambda: not learned(weir), "the routes to go")
    weir.reload(FOLLOW)
    wait_for_agreement(lab, weir)
    # The main table also has the routes that weir gives the host.
    weir.reload(FOLLOW | {"kernel-routes": {"table": 254},
                          "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.252"}]})
    lab.gateway.configure("route add 100.65.0.0/24 via 192.0.2.9")
    wait_for(lambda: [row["to"] for row in learned(weir)] == ["100.65.0.0/24"], "the main table")


def test_routes_that_the_kernel_removes_in_silence_go_too(lab):
    weir = bare_gateway(lab)
    lab.gateway.configure(
        "nexthop add id 1 via 198.51.100.253 dev weir-wan",
        "nexthop add id 2 via 198.51.100.254 dev weir-wan", "nexthop add id 3 group 1/2",
        "route add 100.64.1.0/24 nhid 1 table 100", "route add 100.64.2.0/24 nhid 3 table 100",
        "route add 100.64.3.0/24 via 192.0.2.252 table 100",
        "route add 100.64.4.0/24 dev lo table 100",
        "route add 100.64.5.0/24 dev weir-wan table 101")
    wait_for_agreement(lab, weir)
    assert len(learned(weir)) == 4
    assert "100.64.4.0/24 is not used: it leads through no host interface" in weir.log()
    lab.gateway.configure("nexthop del id 1")
    wait_for_agreement(lab, weir)
    lab.gateway.configure("link set weir-wan2 down")
    wait_for_agreement(lab, weir)
    assert [(row["to"], row["via"]) for row in learned(weir)] == [
        ("100.64.2.0/24", "198.51.100.254")]


@contextmanager
def stopped(weir):
    weir.process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        weir.process.popen.send_signal(signal.SIGCONT)


def new_route(to, length, via, interface):
    """RTM_NEWROUTE for table 100, with RTA_DST, RTA_GATEWAY and RTA_OIF."""
    family = socket.AF_INET if len(to) == 4 else socket.AF_INET6
    body = struct.pack("8BI", family, length, 0, 0, 100, 4, 0, 1, 0) + b"".join(
        struct.pack("HH", 4 + len(value), kind) + value
        for kind, value in ((1, to), (5, via), (4, struct.pack("I", interface))))
    return struct.pack("IHHII", 16 + len(body), 24, 0x401, 0, 0) + body


def many_routes(lab, size):
    """IPv4 /24s and scattered IPv6 /48s, in batches. `ip` would take many times as long."""
    with lab.gateway.entered():
        wan = socket.if_nametoindex("weir-wan")
    routes = [new_route(struct.pack(">I", (11 << 24) + (i << 8)), 24,
                        bytes([198, 51, 100, 253 + i % 2]), wan) for i in range(size)]
    routes += [new_route(struct.pack(">3H10x", 0x2400 + i % 1021, i // 1021 * 41, i * 7919 % 65536),
                         48, struct.pack(">H12xH", 0xfe80, 1 + i % 2), wan)
               for i in range(size // 5)]
    return [b"".join(routes[start:start + 1000]) for start in range(0, len(routes), 1000)]


def add_routes(lab, batches):
    netlink = lab.gateway.open_socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    for batch in batches:
        netlink.send(batch)


def test_an_overrun_is_recovered_and_a_large_table_is_listed_in_pages(lab):
    weir = bare_gateway(lab)
    lab.gateway.configure("route add 100.64.0.0/24 via 198.51.100.254 table 100",
                          "route add 2001:db8:a::/48 via 2001:db8:1::fe table 100")
    wait_for_agreement(lab, weir)
    with stopped(weir):
        add_routes(lab, many_routes(lab, 50_000))
        lab.gateway.configure("route del 100.64.0.0/24 table 100",
                              "route del 2001:db8:a::/48 table 100")
    wait_for(lambda: (count(lab, 4), count(lab, 6)) == (50_000, 10_000)
             and not learned(weir, "100.64.0.1") + learned(weir, "2001:db8:a::1"), "all routes", 30)
    assert metric(lab, 'weir_kernel_routes_events_total{event="overruns"}') > 0
    assert [row["to"] for row in learned(weir, "11.0.0.0/13")] == [
        f"11.{i >> 8}.{i & 255}.0/24" for i in range(2048)]
    assert "198.51.100.254" in weir.text("routes", "11.0.1.7")


def session(name, address, local, remote, family, channel):
    return f"""protocol bgp {name} {{ local as {local}; neighbor {address} as {remote};
        connect delay time 1; connect retry time 1; keepalive time 1; error wait time 1, 2;
        ipv{family} {{ {channel} }}; }}\n"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
def test_bird_drives_weir_and_its_routes_outlast_a_restart(lab, how):
    net = Uplinks(lab)
    server = TcpServer(net.remote, 80)
    standby = [{"to": net.default[family], "via": net.third.ip[family]} for family in FAMILIES]
    config = net.snat() | FOLLOW | {"routes": standby, "ports": {"wan": {"host-allow": "tcp/179"}}}
    weir = lab.weir(config, workers=2)
    routers = {"first": net.first, "second": net.second}
    for router in routers.values():
        start_bird(router, 'protocol direct { ipv4; ipv6; interface "eth1"; }\n' + "".join(
            session(f"weir{family}", net.wan.address(family, 1), 65001, 65000, family,
                    "import none; export all;") for family in FAMILIES), router.ip[4])
    start_bird(lab.gateway, "".join(
        f"protocol kernel {{ kernel table 100; merge paths; "
        f"ipv{family} {{ export all; }}; }}\n"
        + "".join(session(f"{name}{family}", router.ip[family], 65000, 65001, family,
                          "import all; export none;") for name, router in routers.items())
        for family in FAMILIES), "198.51.100.1")
    wait_for(lambda: len(learned(weir)) == 4, "both routers' routes", 30)

    connections = [net.pc.connect(net.remote.ip[family], 80) for family in FAMILIES * 12]
    assert all(echoes(connection, 10) for connection in connections)
    assert {peer for peer, _ in server.peers} == set(net.public["wan"].values())
    assert len({net.gateway_of(weir, connection) for connection in connections}) == 4
    assert "203.0.113.0/24 (kernel, metric 32)" in weir.text("explain", "tcp", net.pc.ip[4],
                                                             f"{net.remote.ip[4]}:80")
    birdc(net.first, "disable", "all")
    wait_for(lambda: len(learned(weir)) == 2, "the withdrawal")
    net.fail(net.first)
    assert all(echoes(connection, 10) for connection in connections)

    if how == signal.SIGKILL:
        time.sleep(2.5)  # the age from which a flow and a route outlive a crash
    weir.end(how)
    birdc(lab.gateway, "disable", '"second*"')
    weir = lab.weir(config, workers=2)
    assert {row["origin"] for row in learned(weir)} == {"saved"}
    assert all(echoes(connection, 10) for connection in connections)
    birdc(lab.gateway, "enable", '"second*"')
    wait_for(lambda: {row["origin"] for row in learned(weir)} == {"kernel"}, "BIRD's routes", 30)
    assert all(echoes(connection, 10) for connection in connections)


def test_a_bgp_session_is_back_long_before_its_timers_would_notice_a_restart(lab):
    """The node's end is bound to its interface, and must still reach the router to close."""
    def start(machine, address, local, neighbor, remote, *more):
        start_bird(machine, f"""protocol static {{ ipv4; route 100.64.{local}.0/24 blackhole; }}
            protocol bgp peer {{ local as {local}; neighbor {neighbor} as {remote};
            hold time 600; connect delay time 1; connect retry time 1; {"".join(more)}
            ipv4 {{ import all; export all; }}; }}\n""" + KERNEL_TABLE, address)

    def await_session():
        wait_for(lambda: [row["origin"] for row in learned(weir, "100.64.2.1")] == ["kernel"],
                 "the router's route", 30)
        wait_for(lambda: "100.64.1.0/24" in birdc(net.first, "show", "route"), "the node's route")

    net = Uplinks(lab)
    config = FOLLOW | {"ports": {"wan": {"host-allow": "tcp/179"}}}
    weir = lab.weir(config)
    start(net.first, net.first.ip[4], 2, net.wan.address(4, 1), 1, "passive on;")
    start(lab.gateway, net.wan.address(4, 1), 1, net.first.ip[4], 2)
    await_session()
    for how in (signal.SIGTERM, signal.SIGKILL):
        weir.end(how)
        assert "weir-wan" not in lab.gateway.run("ip", "link")
        wait_for(lambda: "Established" not in birdc(lab.gateway, "show", "protocols"), "its end")
        weir = lab.weir(config)
        await_session()


def test_packets_and_checks_follow_a_link_local_gateway_and_a_blackhole(lab):
    net = Uplinks(lab)
    TcpServer(net.remote, 80)
    net.second.configure("address add fe80::2/64 dev eth0 nodad")
    services = {f"web{family}": service_at(family, 80, "dnat", "", [net.remote.ip[family]],
                                           {"health": {"type": "tcp", "interval": "200ms"}})
                for family in FAMILIES}
    weir = lab.weir(net.snat() | FOLLOW | {"services": services}, workers=2)
    lab.gateway.configure("route add 0.0.0.0/0 via inet6 fe80::2 dev weir-wan table 100",
                          "route add ::/0 via fe80::2 dev weir-wan table 100")
    wait_for_agreement(lab, weir)
    for family in FAMILIES:
        wait_for(lambda: weir.service(f"web{family}")["backends"][0]["check"]["passes"], "a check")
    weir.reload(net.snat() | FOLLOW)
    for family in FAMILIES:
        connection = net.pc.connect(net.remote.ip[family], 80)
        assert echoes(connection)
        before = weir.dropped("no-route")
        lab.gateway.configure(f"route add blackhole {net.remote.ip[family]} table 100")
        wait_for(lambda: connection.send(b"x") and weir.dropped("no-route") > before, "the drop")
        lab.gateway.configure(f"route del blackhole {net.remote.ip[family]} table 100")
        assert readable(connection, 10)
    weir.stop()
    assert "weir-" not in lab.gateway.run("ip", "-6", "rule")


@pytest.mark.skipif("WEIR_ROUTES" not in os.environ, reason="a longer run")
def test_a_full_table(lab):
    size = int(os.environ["WEIR_ROUTES"])
    net = Uplinks(lab)
    TcpServer(net.remote, 80, lambda connection: connection.settimeout(None) or echo(connection))
    config = net.snat() | FOLLOW
    weir = lab.weir(config, workers=2)
    lab.gateway.configure("route add 203.0.113.0/24 via 198.51.100.254 table 100")
    wait_for_agreement(lab, weir)
    connection = net.pc.connect(net.remote.ip[4], 80)
    batches, memory, began = many_routes(lab, size), weir.resident(), time.monotonic()
    add_routes(lab, batches)
    print(f"\nthe kernel took {time.monotonic() - began:.1f} s")
    wait_for(lambda: (count(lab, 4), count(lab, 6)) == (size + 1, size // 5), "all routes", 300)
    print(f"weir had all after {time.monotonic() - began:.1f} s, "
          f"in {(weir.resident() - memory) >> 20} MiB")
    assert echoes(connection)
    print("a change reached an open flow after, in ms:", time_changes(lab, net))
    weir.reload(net.snat() | {"control": FOLLOW["control"]})
    began = time.monotonic()
    weir.reload(config)
    wait_for(lambda: (count(lab, 4), count(lab, 6)) == (size + 1, size // 5), "all routes", 300)
    print(f"reading the full table took {time.monotonic() - began:.1f} s")
    began = time.monotonic()
    listed = lab.gateway.run(program("weirctl"), "-s", weir.socket, "routes", timeout=600)
    assert listed.count("kernel") == size + 1 + size // 5
    print(f"listing took {time.monotonic() - began:.1f} s")
    weir.stop()
    began = time.monotonic()
    weir = lab.weir(config, workers=2)
    print(f"the start with saved routes took {time.monotonic() - began:.1f} s")
    assert echoes(connection) and count(lab, 4) == size + 1


def time_changes(lab, net):
    """From just before `ip` starts, until a flow's datagrams get past a blackhole that has gone."""
    sink, flow = net.remote.udp(4, 9), net.pc.connect_udp(net.remote.ip[4], 9)
    times = []
    for _ in range(20):
        lab.gateway.configure(f"route add blackhole {net.remote.ip[4]} table 100")
        time.sleep(0.3)
        while readable(sink, 0):
            sink.recv(10)
        assert flow.send(b"x") and not readable(sink)
        began = time.monotonic()
        lab.gateway.configure(f"route del blackhole {net.remote.ip[4]} table 100")
        wait_for(lambda: any(flow.send(b"x") and readable(sink, 0.001) for _ in range(1000)), "it")
        times.append(round((time.monotonic() - began) * 1000))
    return sorted(times)
