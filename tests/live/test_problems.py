"""Faults around weir that Linux hosts really have: what names them, and what must raise no alarm.

    far --- router --- wan --- weir --- lan --- server1, server2
                               |
                             narrow (MTU 1300) --- near
"""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace

import pytest

from lab import VIP, Site, TcpServer, curl, endpoint, wait_for
from lab.flood import Flood
from lab.pair import Pair
from lab.support import FAMILIES
from lab.traffic import ask, echoes, listen
from lab.watch import Watch, top

FAR = ("192.0.2.0/24", "2001:db8:3::/64")
DEAD = {4: "198.18.0.0/24", 6: "2001:db8:4::/64"}
NO_ERRORS = """table inet errors {{ chain errors {{ type filter hook {} priority 0;
    icmp type destination-unreachable drop; icmpv6 type packet-too-big drop; }}; }}"""


def send_much(connection):
    connection.recv(1)
    connection.sendall(bytes(20_000))
    connection.recv(1)


@pytest.fixture(scope="module")
def world(module_lab):
    lab, site = module_lab, Site(module_lab, servers=2)
    beyond = lab.network("beyond", *FAR, device=None)
    narrow = lab.network("narrow", "10.0.2.0/24", "fd00:5::/64", mtu=1300)
    router = lab.host("router", site.wan, 254)
    router.route_for(beyond, 254)
    near = lab.host("near", narrow, 2)
    near.configure(*(f"route replace default via {narrow.address(family, 1)} advmss 1440"
                     for family in FAMILIES))
    for server in site.servers:
        TcpServer(server, 7)
        TcpServer(server, 9, send_much)
    services = {f"{mode}{family}": site.service(family, port, mode, 7 if port < 3 else port)
                for family in FAMILIES
                for port, mode in enumerate(["fullnat", "dnat", "dsr", "ipip", "gue"], 1)}
    # A server remembers an MTU for each pool address, so the two paths have a pool each.
    apart = {"addresses": [site.lan.address(family, 101) for family in FAMILIES]}
    services |= {f"much{family}{port}": site.service(family, port, pool=pool or f"local{family}",
                                                     backends=[endpoint(server.ip[family], 9)])
                 for family in FAMILIES for port, server, pool in
                 [(10, site.server, None), (11, site.servers[1], None), (12, site.server, "apart")]}
    services |= {"proxied": site.service(4, 6, "fullnat", 7, synproxy="always"),
                 "mirror": site.service(4, 7, reply_via="sender"),
                 "absent": site.service(4, 8, backends=["10.0.0.99:7"])}
    routes = [{"to": to, "via": router.ip[family]} for family, to in zip(FAMILIES, FAR)]
    routes += [{"to": DEAD[family], "via": site.wan.address(family, 99)} for family in FAMILIES]
    weir = lab.weir({"pools": site.pools | {"apart": apart}, "services": services,
                     "routes": routes, "forwarding": [["lan", "wan"], ["wan", "lan"]],
                     "control": {"metrics": "127.0.0.1:9480"}}, workers=2)
    return SimpleNamespace(lab=lab, site=site, weir=weir, router=router, near=near,
                           far=lab.host("far", beyond, 2, router=254),
                           gone=lab.host("gone", beyond, 3, router=254))


def problems(weir):
    return {each["problem"]: each for each in weir.ctl("problems")["problems"]}


def examples(weir, problem):
    return [each["text"] for each in problems(weir).get(problem, {}).get("examples", [])]


def explain(world, source, destination, *options):
    return world.weir.ctl("explain", "tcp", source, destination, *options)


def loss(told):
    return told["fate"], told["lost"], told["reason"], told["cause"]


def test_explain_follows_the_reply(world):
    def to_port(port):
        return explain(world, "100.64.0.1", f"{VIP[4]}:{port}", "--port", "wan")

    unrouted = ("dropped", "reply", "no-route", "no route leads back to 100.64.0.1")
    assert [loss(to_port(port)) for port in (1, 2, 6)] == [unrouted] * 3
    assert loss(explain(world, "100.64.0.1", "10.0.0.11:7", "--port", "wan")) == unrouted
    # Direct return and `reply-via: sender` need no route.
    assert [to_port(port)["fate"] for port in (3, 4, 5, 7)] == ["forwarded"] * 4
    text = world.weir.text("explain", "tcp", "100.64.0.1", f"{VIP[4]}:1", "--port", "wan")
    assert "its reply is dropped as no-route: no route leads back" in text
    assert "forwarded" not in text
    world.site.client.configure("address add 100.64.0.1/32 dev lo")
    with world.site.client.bound(socket.SOCK_STREAM, "100.64.0.1") as connection:
        connection.setblocking(False)
        connection.connect_ex((VIP[4], 1))
        world.weir.wait_for_drop("no-route")


def test_explain_asks_the_next_hops(world):
    def gateway(family):
        protocol = "ARP" if family == 4 else "neighbor discovery"
        address = world.site.wan.address(family, 99)
        return f"gateway {address} on port wan does not answer {protocol}"

    alive = explain(world, world.far.ip[4], f"{VIP[4]}:1")
    assert (alive["fate"], alive["back"]["next_hop"]["state"]) == ("forwarded", "reachable")
    cases = {("198.18.0.1", f"{VIP[4]}:{port}"): ("reply", gateway(4)) for port in (1, 2, 6)}
    cases |= {
        ("2001:db8:4::1", f"[{VIP[6]}]:1"): ("reply", gateway(6)),
        ("10.0.0.11", "198.18.0.1:80"): ("packet", gateway(4)),
        ("198.51.100.2", f"{VIP[4]}:8"):
            ("packet", "backend 10.0.0.99 on port lan does not answer ARP"),
        # It answered a moment ago, so the table still has it as reachable.
        (world.far.ip[4], f"{VIP[4]}:1"):
            ("reply", "gateway 198.51.100.254 on port wan does not answer ARP")}
    world.router.nft("table arp deaf { chain input { type filter hook input priority 0; drop; }; }")
    try:
        with ThreadPoolExecutor(len(cases)) as pool:
            told = list(pool.map(lambda ends: loss(explain(world, *ends)), cases))
    finally:
        world.router.nft("delete table arp deaf")
    assert told == [("dropped", lost, "neighbor-unresolved", cause)
                    for lost, cause in cases.values()]
    wait_for(lambda: explain(world, world.far.ip[4], f"{VIP[4]}:1")["fate"] == "forwarded",
             "the gateway to answer again")


def test_trace_shows_the_numbers_of_tcp(world):
    trace = Watch(world.lab.gateway, world.weir, "--json", "trace", "port 4001", "--count", 4)
    assert ask(world.site.client.connect(VIP[4], 1, 4001)) == b"hello"
    events = {event["packet"]: event for event in trace.finish().events()}
    syn, answer, _, data = (events[number] for number in range(1, 5))
    assert syn["ack"] is None and answer["ack"] == data["seq"] == (syn["seq"] + 1) % 2**32
    assert f", seq {syn['seq']} win " in syn["text"]
    assert f", seq {data['seq']} ack {(answer['seq'] + 1) % 2**32} win " in data["text"]
    assert " len 5;" in data["text"]


def test_black_holes_are_named_and_their_likenesses_are_not(world):
    def two_examples(name):
        wait_for(lambda: len(examples(weir, name)) >= 2, "the examples")
        return set(examples(weir, name))

    weir, (heeding, deaf) = world.weir, world.site.servers
    assert echoes(world.far.connect(VIP[4], 1)) and not problems(weir)
    deaf.nft(NO_ERRORS.format("input"))
    world.router.nft(NO_ERRORS.format("output"))
    world.router.configure("link set eth1 mtu 1300")
    # This one vanishes once it has asked, so its segments are repeated in vain too.
    vanishing = world.gone.connect(VIP[4], 10)
    world.gone.nft("table inet gone { chain input { type filter hook input priority 0; drop; }; }")
    vanishing.send(b"x")
    for family in FAMILIES:
        world.far.connect(VIP[family], 10).send(b"x")
        world.near.connect(VIP[family], 11).send(b"x")
        assert ask(world.near.connect(VIP[family], 12), b"x")
    wait_for(lambda: {name: each["count"] for name, each in problems(weir).items()}
             == {"too-big-ignored": 2, "mtu-black-hole": 2}, "both kinds in both families", 40)
    assert two_examples("mtu-black-hole") == {
        f"packets of 1500 bytes from {heeding.ip[family]} do not reach {world.far.ip[family]} "
        "beyond port wan, but small ones do" for family in FAMILIES}
    assert two_examples("too-big-ignored") == {
        f"{deaf.ip[family]} on port lan repeats packets of {size} bytes to "
        f"{world.site.local[family]}, though told that 1300 fit"
        for family, size in [(4, 1480), (6, 1500)]}
    for name in ("mtu-black-hole", "too-big-ignored"):
        wait_for(lambda: f"warning: {name}: " in weir.log(), "the log")
        assert weir.log().count(f"{name}: ") <= 2 and "`clamp-mss`" in weir.text("problems")
        assert f'weir_problems_total{{problem="{name}"}} 2\n'.encode() in curl(
            world.lab.gateway, "127.0.0.1", "/metrics", 9480)


def test_a_full_listen_queue_is_not_taken_for_a_missing_route(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    ports = {"idle": 8, "busy": 9}
    listeners = {name: listen(site.server, port) for name, port in ports.items()}
    weir = lab.weir({"pools": site.pools, "services": {
        name: site.service(4, port, health={"type": "tcp", "port": 7, "interval": "100ms"})
        for name, port in ports.items()}})
    held = [site.client.connect(VIP[4], ports["busy"])]
    talker, _ = listeners["busy"].accept()
    for name, listener in listeners.items():
        listener.listen(0)
        held.append(site.client.connect(VIP[4], ports[name]))

    def causes():
        talker.send(b".")
        held.extend(site.client.knock(VIP[4], port) for port in ports.values())
        time.sleep(0.05)
        found = [weir.service(name)["backends"][0] for name in ports]
        return all(each["cause"] for each in found) and found

    idle, busy = wait_for(causes, "both to be named")
    assert idle["state"] == busy["state"] == "failing" and not examples(weir, "no-return-route")
    assert idle["cause"] == f"its listen queue is full, or no reply to {site.local[4]} reaches weir"
    assert "it replies on open flows" in busy["cause"]


def test_backends_that_do_not_work_say_since_when_and_why(lab, tmp_path):
    site = Site(lab, servers=3)
    good, lost, dying = site.servers
    for server in good, lost:
        TcpServer(server, 7)
    # It reaches the port's address, from which it is checked, but neither pool nor clients.
    lost.configure("route del default")
    checked = {"health": {"type": "tcp", "interval": "500ms", "timeout": "500ms", "rise": 1}}

    def service(port, *servers, mode="fullnat", **settings):
        return site.service(4, port, mode, backends=[endpoint(each.ip[4], 7) for each in servers],
                            **settings)

    services = {"fullnat": service(1, lost, **checked),
                "dnat": service(2, lost, mode="dnat", **checked),
                "proxied": service(3, lost, synproxy="always", **checked),
                "flooded": service(4, good, mode="dnat", **checked),
                "unrouted": service(5, good, **checked),
                "alone": service(6, dying), "checked": service(7, good, dying, **checked)}
    weir = lab.weir({"pools": {"local4": {"addresses": ["10.0.7.1"]}}, "services": services,
                     "control": {"metrics": "127.0.0.1:9480"}}, workers=2)

    def backend(name):
        return weir.service(name)["backends"][-1]

    def states():
        return {each["name"]: each["backends"][-1]["state"]
                for each in weir.ctl("services")["services"]}

    started = time.time()
    # No route leads back to these two, but that is not their backend's fault.
    flood = Flood(site.client, VIP[4], 4, 3000, 1000)
    site.client.configure("address add 100.64.0.1/32 dev lo")
    stranger = site.client.bound(socket.SOCK_STREAM, "100.64.0.1")
    stranger.setblocking(False)
    stranger.connect_ex((VIP[4], 5))
    expected = dict.fromkeys(["fullnat", "dnat", "proxied"], "no-return-route") | {
        "flooded": "up", "unrouted": "up", "alone": "failing", "checked": "down"}
    deadline = time.monotonic() + 40
    while not (flood.done and states() == expected) and time.monotonic() < deadline:
        for port in 1, 2, 3, 6:
            site.client.knock(VIP[4], port)
        time.sleep(0.5)
    assert states() == expected
    assert [backend(name)["downs"] for name in ("flooded", "unrouted")] == [0, 0]
    assert set(examples(weir, "no-return-route")) == {
        f"service {name}: backend 10.0.0.12:7 passes its check, but no reply to {to} reaches weir"
        for name, to in [("fullnat", "10.0.7.1"), ("proxied", "10.0.7.1"),
                         ("dnat", site.client.ip[4])]}
    assert "warning: no-return-route: service " in weir.log() and "route the pool" in weir.log()
    assert "state is no-return-route" in weir.text("explain", "tcp", site.client.ip[4],
                                                   f"{VIP[4]}:1")

    lost.configure("route add default via 10.0.0.1")
    assert all(ask(site.client.connect(VIP[4], port)) for port in (1, 2, 3))
    with listen(dying, 7):
        site.client.connect(VIP[4], 6)
        wait_for(lambda: set(states().values()) == {"up", "unchecked"}, "all to work")
        revived = time.time()
    wait_for(lambda: states()["checked"] == "down", "a second outage")
    down = backend("checked")
    since = datetime.fromisoformat(down["since"]).timestamp()
    assert started < revived - 0.002 <= since <= time.time()
    assert (down["downs"], down["downs_last_hour"]) == (2, 2) and "refused" in down["cause"]
    assert re.search(r"10.0.0.13:7 +down .* 2 +\d\S*s +.*refused", weir.text("services"))
    labels = 'service="checked",backend="10.0.0.13:7"'
    scrape = curl(lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    assert f"weir_backend_downs_total{{{labels}}} 2\n" in scrape
    assert re.findall("^weir_backend_down_timestamp.*", scrape, re.M) == [
        f'weir_backend_down_timestamp_seconds{{{labels},state="down",cause="{down["cause"]}"}} '
        f"{int(since)}"]
    with top(weir, tmp_path) as tmux:
        screen = wait_for(lambda: re.search(r"backends down: 1.*4 BACKENDS[^\n]*\n([^\n]*)",
                                            tmux("capture-pane", "-p").stdout, re.S), "top")
    assert re.match(r"10.0.0.13:7 checked \(2 down/h\)  DOWN for \S+: .*refused", screen[1])


def mac_of(host):
    return host.run("cat", "/sys/class/net/eth0/address").strip()


def test_a_host_that_silently_has_an_address_is_found(lab):
    site = Site(lab)
    vip = {family: site.wan.address(family, 10) for family in FAMILIES}
    claims = {(site.client, "wan", address) for address in vip.values()}
    claims |= {(site.server, "lan", address) for address in (*site.local.values(), "10.0.0.1")}
    for host, _, address in claims:
        host.configure(f"address add {address} dev eth0" + " nodad" * (":" in address))
    # As for direct return. Nobody asks for it on this link.
    site.server.configure(f"address add {VIP[4]} dev lo")
    weir = site.weir(routed=site.service(4, 80, "dsr"), **{
        f"web{family}": site.service(family, 80, listen=endpoint(vip[family], 80))
        for family in FAMILIES})
    expected = {f"{mac_of(host)} on port {port} claims weir's address {address}"
                for host, port, address in claims}
    wait_for(lambda: set(examples(weir, "address-conflict")) == expected, "every claim", 70)
    assert "warning: address-conflict: " in weir.log() and "arp_ignore" in weir.log()


def test_a_pair_names_a_stranger_but_not_the_peer(lab):
    pair = Pair(lab)
    a, b = pair.start("a"), pair.start("b")
    wait_for(lambda: sorted(pair.states().values()) == ["backup", "master"], "the roles", 30)
    # Each is master while they are apart, and hears the other's claims once they meet.
    pair.set_partition(True)
    pair.expect(a="master", b="master")
    pair.set_partition(False)
    wait_for(lambda: sorted(pair.states().values()) == ["backup", "master"], "one to yield", 30)
    master, backup = (a, b) if pair.states()["a"] == "master" else (b, a)
    pair.client.configure(f"address add {pair.vip[4]} dev eth0")
    master.text("node", "drain")
    claim = f"{mac_of(pair.client)} on port wan claims weir's address {pair.vip[4]}"
    assert wait_for(lambda: examples(backup, "address-conflict"), "the new master", 70) == [claim]
    assert set(examples(master, "address-conflict")) <= {claim}
