"""drops, flows --count-by and --follow, trace, capture, top and metrics."""

import itertools
import json
import re
import signal
import socket
import struct
import subprocess
import time
from datetime import datetime, timezone

import pytest

from lab import VIP, Site, TcpServer, UdpServer, curl, wait_for
from lab.rpc import Rpc, request
from lab.support import ROOT
from lab.threads import frozen
from lab.traffic import ask, listen
from lab.watch import Watch, top

CLIENT = "198.51.100.2"
ODD = 'a"b\\n} %s,:{] é$(x)\\'


@pytest.fixture(scope="module")
def world(module_lab):
    site = Site(module_lab)
    UdpServer(site.server, 53)
    services = {ODD: site.service(4, 53, protocol="udp"),
                "shut": site.service(4, 54, protocol="udp", deny=[CLIENT])}
    return site, module_lab.weir({"pools": site.pools, "services": services,
                                  "control": {"metrics": "127.0.0.1:9480"}}, workers=2)


def watch(world, *words):
    return Watch(world[0].lab.gateway, world[1], *words)


def talk(world, port):
    assert ask(world[0].client.connect_udp(VIP[4], 53, port)) == b"hello"


def knock(world, port):
    world[0].client.connect_udp(VIP[4], 54, port).send(b"x")


def test_drops_have_a_rate_and_an_example(world):
    weir = world[1]
    start = time.time()
    knock(world, 4000)
    weir.wait_for_drop("denied")
    drop, = (drop for drop in weir.ctl("drops")["drops"] if drop["reason"] == "denied")
    assert drop["example"]["packet"].startswith(f"udp {CLIENT}:4000 > {VIP[4]}:54")
    assert drop["example"]["port"] == "wan" and drop["example"]["packet"] in weir.text("drops")
    assert drop["example"]["age_ms"] <= 1000 * (time.time() - start + 1)
    knocker = world[0].client.connect_udp(VIP[4], 54)
    wait_for(lambda: knocker.send(b"x") and any(
        drop["rate"] for drop in weir.ctl("drops")["drops"] if drop["reason"] == "denied"
    ), "a rate")


def test_flows_are_counted_and_followed(world):
    weir = world[1]
    weir.text("flows", "flush")
    log = watch(world, "--json", "flows", "--follow", "--service", ODD)
    words = watch(world, "flows", "--follow", "--source", ":4101", "--limit", 2)
    start = datetime.now(timezone.utc)
    for port in range(4100, 4105):
        talk(world, port)
    flows = weir.flows()
    # Listings are written and printed without jansson, and must not differ for it.
    assert weir.text("--json", "flows", "--limit", 1).replace("00E9", "00e9").startswith(
        json.dumps(flows[0]).split("age_ms")[0])
    explained = weir.ctl("explain", "udp", *flows[0]["original"].values())["flow"]
    assert list(explained) == list(flows[0])
    assert all(explained[key] == flows[0][key] for key in explained if not key.endswith("_ms"))
    for by, group in {"state": {"state": "established"}, "source": {"source": CLIENT},
                      "service": {"service": ODD, "rule": None},
                      "backend": {"service": ODD, "backend": "10.0.0.11:53", "rule": None}}.items():
        assert weir.ctl("flows", "--count-by", by)["counts"] == [group | {"flows": 5}]
    for row in weir.ctl("flows", "--count-by", "worker")["counts"]:
        assert row["flows"] == sum(flow["worker"] == row["worker"] for flow in flows)
    assert ODD in weir.text("flows", "--count-by", "service")
    weir.text("flows", "flush")
    events = log.wait(10)
    log.stop()
    assert [event["event"] for event in events] == ["opened"] * 5 + ["closed"] * 5
    for half in events[:5], events[5:]:
        assert sorted(e["reply"]["dst"] for e in half) == sorted(f["reply"]["dst"] for f in flows)
    assert start <= datetime.fromisoformat(events[0]["time"]) <= datetime.now(timezone.utc)
    assert f" opened udp {CLIENT}:4101 > {VIP[4]}:53 as 10.0.0.100:" in words.finish().lines()[0]


def test_trace_follows_packets_through_translation(world):
    trace = watch(world, "--json", "trace", "dst", "host", VIP[4], "--count", 9)
    for port in range(4200, 4208):
        talk(world, port)
    knock(world, 4208)
    stories = {}
    for event in trace.finish().events():
        stories.setdefault(event["packet"], []).append(event)
    assert sorted(stories) == list(range(1, 10))
    for number in range(1, 9):
        first, last = stories[number][0], stories[number][-1]
        assert (first["event"], first["port"]) == ("received", "wan")
        assert (last["event"], last["port"]) == ("forwarded", "lan")
        assert "> 10.0.0.11:53" in last["text"]
    assert stories[9][-1]["reason"] == "denied"


def test_tshark_reads_a_capture(world, tmp_path):
    file = tmp_path / "out.pcapng"
    capture = watch(world, "capture", f"udp and dst host {VIP[4]}", "-w", file, "--count", 2)
    talk(world, 4300)
    knock(world, 4301)
    assert capture.finish().lines() == ["weirctl: 4 frames captured, 0 lost"]
    shown = subprocess.run(["tshark", "-n", "-r", file, "-Tfields", "-eframe.interface_name",
                            "-eip.dst", "-eframe.comment"], capture_output=True, text=True)
    rows = [line.split("\t") for line in shown.stdout.splitlines()]
    assert [row[:2] for row in rows] == [["wan", VIP[4]], ["lan", "10.0.0.11"], ["wan", VIP[4]],
                                         ["(dropped)", VIP[4]]], shown.stderr
    assert "dropped as denied" in rows[3][2]


def test_a_client_that_falls_behind_is_told_what_it_lost(world):
    site, weir = world
    capture = watch(world, "--json", "capture", "udp dst port 54")
    capture.process.popen.send_signal(signal.SIGSTOP)
    # From many ports, so that some packets change workers.
    senders = [site.client.connect_udp(VIP[4], 54) for _ in range(20)]
    before = weir.dropped("denied")
    try:
        wait_for(lambda: all(sender.send(bytes(1400)) for sender in senders * 10)
                 and weir.dropped("denied") - before > 3000, "more than fits", 60)
    finally:
        capture.process.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: '"lost"' in capture.process.output(), "word of the loss")
    wait_for(lambda: sum(event.get("count", 1) for event in capture.events())
             == 2 * (weir.dropped("denied") - before), "every event to be shown or counted")
    capture.stop()


def test_a_follower_that_falls_behind_is_told_how_many_events_it_lost(world):
    site, weir = world
    weir.text("flows", "flush")
    log = watch(world, "--json", "flows", "--follow")
    pacer = watch(world, "flows", "--follow", "--source", ":4350", "--limit", 1)
    raw = site.client.open_socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    before, ports = weir.stats()["flows"]["created"], itertools.cycle(range(10000, 60000))

    def opened():
        return weir.stats()["flows"]["created"] - before

    def open_some():
        for port in itertools.islice(ports, 500):
            raw.sendto(struct.pack("!HHHH", port, 53, 8, 0), (VIP[4], 0))
        return opened()

    log.process.popen.send_signal(signal.SIGSTOP)
    try:
        # Each makes two events of about 300 bytes, and 4 MiB of those may wait.
        wait_for(lambda: open_some() > 10000, "more than fits", 120)
        weir.text("flows", "flush")
        # Followers take turns, so weir has been through the events of both once this one ends.
        knocker = site.client.connect_udp(VIP[4], 53, 4350)
        wait_for(lambda: knocker.send(b"x") and pacer.lines(), "weir to catch up")
    finally:
        log.process.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: '"lost"' in log.process.output(), "word of the loss")
    wait_for(lambda: sum(event.get("count", 1) for event in log.events())
             == 2 * opened() - weir.stats()["flows"]["active"], "every event to be accounted for")
    log.stop()
    weir.text("flows", "flush")


def test_seats_are_few_and_come_free(world):
    weir = world[1]
    traces = [watch(world, "trace", "port 9") for _ in range(4)]
    assert "watching already" in weir.attempt("trace", "--count", 0).stderr
    for trace in traces:
        trace.process.stop(signal.SIGKILL)
    wait_for(lambda: weir.attempt("trace", "--count", 0).returncode == 0, "a free seat")
    with Rpc(weir) as rpc:
        rpc.send([request("trace")])
        assert "batch" in rpc.receive()[0]["error"]["message"]


@pytest.mark.parametrize("words, cause", [
    (["trace", "port", "and"], "bad filter"), (["trace", "ip6 protochain 6"], "protochain"),
    (["capture"], "-w FILE"), (["capture", "-w", "/nonexistent/x"], "cannot write"),
    (["flows", "--count-by", "colour"], "not `colour`"), (["top"], "needs a terminal"),
])
def test_bad_usage(world, words, cause):
    done = world[1].attempt(*words)
    assert done.returncode == 2 and cause in done.stderr


def test_top_in_tmux(world, tmp_path):
    def screen():
        return tmux("capture-pane", "-p").stdout

    talk(world, 4400)
    knock(world, 4401)
    with top(world[1], tmp_path) as tmux:
        wait_for(lambda: "denied" in screen(), "the drops")
        for text in ("PORTS", "BUSY%", ODD, "10.0.0.11:53", "local4", "q quit"):
            assert text in screen()
        tmux("send-keys", "6")
        wait_for(lambda: "PORTS" not in screen() and "DROPS" in screen(), "one section")
        tmux("send-keys", "q")
        wait_for(lambda: tmux("has-session").returncode, "top to end")


def test_top_ranks_by_rate(world):
    with Rpc(world[1]) as rpc:
        rpc.send(request("top"))
        connection = world[0].client.connect_udp(VIP[4], 53)
        frame = wait_for(lambda: ask(connection) and next(
            (frame for frame in rpc.receive()["params"]["events"]
             if frame["services"]["rows"][0]["packets"]), None), "traffic to show")
    assert frame["services"]["rows"][0]["service"] == ODD
    busy = [row["busy_percent"] for row in frame["workers"]["rows"]]
    assert 0 <= min(busy) < 100 and max(busy) <= 100


def test_promtool_accepts_metrics_and_alerts(world, lab):
    site, weir = world
    talk(world, 4500)
    text = curl(site.lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    subprocess.run(["promtool", "check", "rules", ROOT / "config/alerts.yml"], check=True)
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    label = "service=" + json.dumps(ODD, ensure_ascii=False)
    carried = samples[f'weir_service_bytes_total{{{label},direction="in"}}']
    assert int(carried) == weir.service(ODD)["bytes_in"]
    assert int(samples['weir_drops_total{reason="denied"}']) == weir.dropped("denied")
    assert int(samples['weir_port_receive_packets_total{port="wan"}']) > 0
    lab.network("lan", "10.0.0.0/24", "fd00:2::/64")
    lab.weir({"vrrp": {"id": 1}, "control": {"metrics": "127.0.0.1:9480"},
              "resolvers": ["127.0.0.1"], "services": {
                  "web": {"listen": "10.0.0.9:80", "mode": "dnat", "backends": {"dns": "app."}}},
              "nat-log": {"file": str(lab.directory / "nat.jsonl")}})
    wait_for(lambda: lab.daemons[0].ctl("vrrp")["state"] == "master", "the election")
    of_pair = curl(lab.gateway, "127.0.0.1", "/metrics", 9480)
    subprocess.run(["promtool", "check", "metrics"], input=of_pair, check=True)
    assert b"\nweir_vrrp_master 1\n" in of_pair
    names = set(re.findall(r"# TYPE (\w+)", text + of_pair.decode()))
    assert set(re.findall(r"`(weir_\w+)`", (ROOT / "docs/metrics.md").read_text())) >= names
    for _ in range(6):  # more than may run at once
        assert curl(site.lab.gateway, "127.0.0.1", "/metrics", 9480)


def test_one_command_finds_a_table_that_is_too_small(lab):
    site = Site(lab)
    TcpServer(site.server, 80)
    weir = lab.weir({"pools": site.pools, "services": {"web": site.service(4, 80)},
                     "memory": {"flows": 4}})
    assert all(ask(site.client.connect(VIP[4], 80)) for _ in range(4))
    assert weir.ctl("explain", "tcp", f"{CLIENT}:99", f"{VIP[4]}:80")["reason"] == "flow-table-full"
    assert not weir.dropped("flow-table-full")
    site.client.attempt("curl", "-q", "--noproxy", "*", "--max-time", 0.3, f"http://{VIP[4]}/")
    weir.wait_for_drop("flow-table-full")
    assert f"> {VIP[4]}:80 SYN" in weir.text("drops") and "memory.flows" in weir.text("drops")


def test_the_closed_flows_of_a_removed_backend_keep_their_owner(lab):
    site = Site(lab)
    listen(site.server, 80)
    web = site.service(4, 80, timeouts={"tcp-close": "100ms"})
    weir = site.weir(web=web)
    connections = [site.client.connect(VIP[4], 80) for _ in range(600)]
    weir.reload({"pools": site.pools, "services": {"web": web | {"backends": ["10.0.0.99:80"]}}})
    log = Watch(lab.gateway, weir, "--json", "flows", "--follow", "--service", "web")
    # Ids are reclaimed every second, which falls due before so many events have been read.
    with frozen(weir, "weir"):
        for connection in connections:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()
        time.sleep(1.1)
    assert {event["backend"] for event in log.wait(600)} == {"10.0.0.11:80"}
