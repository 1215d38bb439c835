"""Port blocks, deterministic NAT and the NAT log, with Linux hosts, logrotate and collectors."""

import os
import re
import signal
import subprocess

import pytest
from lab import Capture, TcpServer, UdpServer, curl, endpoint, wait_for
from lab.disk import fill, private_disk
from lab.nat_log import lines, lookup, now
from lab.pair import EXAMPLE, Pair
from lab.traffic import ask

PC1, PC2 = ["10.0.0.11"], ["10.0.0.12"]
FIELDS = ["nat_event", "port_range_start", "port_range_end", "srcaddrv6",
          "post_nat_source_ipv6_address"]


def seen_as(sender, receiver, through=None):
    """The source with which a datagram arrives."""
    address, port = receiver.getsockname()[:2]
    sender.sendto(b"who am I?", (through or address, port))
    return receiver.recvfrom(100)[1][:2]


@pytest.fixture
def log(lab):
    return lab.directory / "log/nat.jsonl"


def logged(config, file):
    return config | {"nat-log": {"file": str(file)}}


def test_blocks_are_taken_logged_and_given_back_in_every_family(lab, office, log):
    config = logged(office.snat(port_block=8), log) | {"timeouts": {"udp/53": "1s"}}
    config["nat64"] = {"v6only": {"out": "wan", "pool": "public4", "port-block": 8}}
    weir = lab.weir(config, workers=3)
    peer4, peer6, dns = office.remote.udp(4), office.remote.udp(6), office.remote.udp(4, 53)
    first = [seen_as(office.pc1.udp(4), peer4) for _ in range(9)]
    assert len({port // 8 for _, port in first}) == 2
    assert lookup(weir.file, first[8]) == (0, PC1)
    [flow] = weir.flows("--public", endpoint(*first[8]))
    assert flow["reply"]["dst"] == endpoint(*first[8])
    assert weir.flows("--public", PC1[0]) == []
    for peer, through in ((peer6, None), (peer4, f"64:ff9b::{office.remote.ip[4]}")):
        one, other = (seen_as(host.udp(6), peer, through) for host in (office.pc1, office.pc2))
        assert one[1] // 8 == other[1] // 8
        assert lookup(weir.file, one) == (0, [office.lan.subnet[6]])
    assert len(lines(log, "block")) == 4

    weir.text("timeouts", "set", "udp/53", "1h")
    query, asked = seen_as(office.pc2.udp(4), dns), now()
    weir.text("timeouts", "set", "udp/53", "100ms")
    [end] = wait_for(lambda: lines(log, "block-end"), "the block to be given back")
    assert end["inside"] == PC2[0] and len(weir.flows()) == 13
    assert lookup(weir.file, query, "--at", asked) == (0, PC2)
    assert lookup(weir.file, query) == (1, [])


def test_a_block_outlasts_a_restart_and_a_crash(lab, office, log):
    server = TcpServer(office.remote, 7)
    config = logged(office.snat(port_block=64), log)
    weir = lab.weir(config, workers=2)
    connections, times = [], []
    for how, workers in ((signal.SIGTERM, 3), (signal.SIGKILL, 1)):
        connections.append(office.pc1.connect(office.remote.ip[4], 7))
        assert ask(connections[-1]) == b"hello"
        times.append(now())
        wait_for(lambda: max(flow["age_ms"] for flow in weir.flows()) > 2500 * (len(times) - 1),
                 "a flow that outlives a crash")
        weir.end(how)
        weir = lab.weir(config, workers)
    assert ask(connections[0]) == ask(office.pc1.connect(office.remote.ip[4], 7)) == b"hello"
    assert len({port // 64 for _, port in server.peers}) == 1
    for time in (*times, now()):
        assert lookup(weir.file, server.peers[0], "--at", time) == (0, PC1)


def test_a_connection_keeps_the_timeout_by_port_of_a_removed_rule_over_a_restart(lab, office):
    TcpServer(office.remote, 7)
    weir = lab.weir(office.snat(timeouts={"tcp/7": "3h"}))
    assert ask(office.pc1.connect(office.remote.ip[4], 7)) == b"hello"
    weir.reload({})
    weir.stop()
    [flow] = lab.weir({}).flows("--protocol", "tcp")
    assert flow["idle_ms"] + flow["expires_ms"] == 3 * 3600 * 1000


def test_a_block_and_its_record_outlast_a_failover(lab):
    pair = Pair(lab)
    server, host = TcpServer(pair.client, 7), pair.servers[0]
    blocks = {name: {"port-block": 64} for name in EXAMPLE["snat"]}
    logs = {node: lab.directory / f"{node}.jsonl" for node in "ab"}
    for node, file in logs.items():
        pair.start(node, logged({"snat": blocks}, file))
        pair.expect(a="master", **({"b": "backup"} if node == "b" else {}))
    pair.settle()
    connection, config = host.connect(pair.client.ip[4], 7), pair.weirs["b"].file
    assert ask(connection) == b"hello"
    wait_for(lambda: lines(logs["b"], "block"), "the backup to have the block")
    before = now()
    assert lookup(config, server.peers[0], "--at", before, "--log", logs["a"]) == (0, [host.ip[4]])
    pair.stop("a", signal.SIGKILL)
    pair.expect(b="master")
    assert ask(connection) == ask(host.connect(pair.client.ip[4], 7)) == b"hello"
    assert server.peers[0][1] // 64 == server.peers[1][1] // 64
    wait_for(lambda: lookup(config, server.peers[1]) == (0, [host.ip[4]]), "b's log to be sure")
    assert lookup(config, server.peers[0], "--at", before) == (3, [f"{host.ip[4]} (uncertain)"])


def test_a_deterministic_rule_that_changes_is_known_for_each_time(lab, office, log):
    server, peer = TcpServer(office.remote, 7), office.remote.udp(4)

    def config(ports):
        return office.snat({"ports": ports}, deterministic=True)

    weir = lab.weir(config("2000-6095"), workers=3)
    public = seen_as(office.pc2.udp(4), peer)
    assert public[1] in range(2192, 2208) and lookup(weir.file, public) == (0, PC2)
    weir.reload(logged(config("2000-6095"), log))
    connection = office.pc2.connect(office.remote.ip[4], 7)
    assert ask(connection) == b"hello"
    before = now()
    weir.reload(logged(config("2016-6111"), log))
    assert ask(connection) == b"hello"
    assert lookup(weir.file, public, "--at", before) == (0, PC2)
    wait_for(lambda: lookup(weir.file, public, "--protocol", "udp") == (0, PC1), "the new rule")
    assert lookup(weir.file, server.peers[0]) == (3, [f"{pc[0]} (uncertain)" for pc in (PC1, PC2)])
    assert lookup(weir.file, server.peers[0], "--protocol", "tcp") == (0, PC2)
    assert lines(log, "block") == []


def test_without_a_log_the_running_rule_answers_and_not_an_edited_file(lab, office):
    weir = lab.weir(office.snat({"ports": "2000-6095"}, deterministic=True))
    public = seen_as(office.pc2.udp(4), office.remote.udp(4))
    weir.write(office.snat({"ports": "2016-6111"}, deterministic=True))
    os.utime(weir.file, (0, 0))
    before = now()
    assert lookup(weir.file, public) == lookup(weir.file, public, "--at", before) == (0, PC2)
    weir.text("reload")
    assert lookup(weir.file, public) == (0, PC1)
    wait_for(lambda: lookup(weir.file, public, "--at", before) == (0, PC2), "the history")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_applied_rule_is_known_after_weir_has_gone_and_come_back(lab, office, how):
    weir = lab.weir(office.snat({"ports": "2016-6111"}, deterministic=True))
    original, applied = weir.file.read_text(), lab.directory / "applied.yaml"
    applied.write_text(original.replace("2016-6111", "2000-6095"))
    first = now()
    weir.text("apply", applied)
    public, second = seen_as(office.pc2.udp(4), office.remote.udp(4)), now()
    [history] = lab.gateway.directory.glob("*.rules")
    wait_for(lambda: history.stat().st_mtime > float(second) + 0.01, "weir to vouch for its rules")
    weir.end(how)
    down = now()

    def answers():
        return [lookup(weir.file, public, "--at", time) for time in (first, second, down)]

    assert answers() == [(0, PC1), (0, PC2), (3, [f"{PC1[0]} (uncertain)"])]
    lab.weir(weir.config).stop()
    assert answers() == [(0, PC1), (0, PC2), (3, [f"{PC1[0]} (uncertain)"])]


def test_a_change_of_rules_that_a_full_disk_keeps_out_of_the_history_leaves_doubt(lab, office):
    disk = private_disk(lab.gateway, "256k")
    control = {"control": {"state-file": str(disk / "state")}}
    weir = lab.weir(office.snat({"ports": "2016-6111"}, deterministic=True) | control)
    [history] = wait_for(lambda: [file for file in disk.glob("*.rules") if file.stat().st_size],
                         "the history")
    with history.open("a") as file:
        file.write("\n" * (-history.stat().st_size % os.sysconf("SC_PAGESIZE")))
    fill(disk / "filler")
    weir.reload(office.snat({"ports": "2000-6095"}, deterministic=True) | control)
    public, then = seen_as(office.pc2.udp(4), office.remote.udp(4)), now()
    wait_for(lambda: history.stat().st_ctime > float(then) + 0.01, "another try")
    weir.end(signal.SIGTERM)
    assert "will be uncertain about this time" in weir.process.output()
    assert lookup(weir.file, public, "--at", then) == (3, [f"{PC2[0]} (uncertain)"])


def test_a_stop_that_loses_records_is_a_failure(lab, office):
    disk = private_disk(lab.gateway, "256k")
    weir = lab.weir(logged(office.snat(port_block=1), disk / "nat.jsonl"))
    fill(disk / "filler")
    peer = office.remote.udp(4)
    for _ in range(100):
        seen_as(office.pc1.udp(4), peer)
    assert weir.end(signal.SIGTERM) == 1
    assert "the NAT log has lost records" in weir.process.output()


@pytest.mark.parametrize("method", ["create", "copytruncate"])
def test_logrotate_loses_nothing(lab, office, log, method):
    weir = lab.weir(logged(office.snat(), log), workers=2)
    rules = lab.directory / "logrotate.conf"
    rules.write_text(f"{log} {{\n rotate 9\n compress\n {method}\n}}\n")
    peer, seen = office.remote.udp(4), []
    for host in (office.pc1, office.pc2, office.pc1):
        seen.append((seen_as(host.udp(4), peer), now(), [host.ip[4]]))
        wait_for(lambda: lines(log, "restated") and lines(log, "mapping-start"), "the records")
        assert len(lines(log, "mapping")) == len(seen)
        assert lookup(weir.file, seen[-1][0]) == (0, seen[-1][2])
        wait_for(lambda: lines(log)[-1]["event"] == "mark", "a line after the question's time")
        subprocess.run(["logrotate", "-f", "-s", lab.directory / "state", rules], check=True)
        wait_for(lambda: lines(log, "restated"), "the new file")
    assert len(list(log.parent.glob("*.gz"))) == 3
    for public, time, host in seen:
        assert lookup(weir.file, public, "--at", time) == (0, host)
    for old in log.parent.glob("*.gz"):
        old.unlink()
    assert lookup(weir.file, seen[1][0]) == (0, PC2)


def test_a_full_disk_and_a_dead_collector_stop_no_traffic(lab, office):
    disk = private_disk(lab.gateway, "256k")
    weir = lab.weir(office.snat(port_block=1) | {
        "control": {"metrics": "127.0.0.1:9480"},
        "nat-log": {"file": str(disk / "nat.jsonl"), "ipfix": "127.0.0.1:4739"}}, workers=2)
    fill(disk / "filler")
    peer = office.remote.udp(4)
    seen = [seen_as(office.pc1.udp(4), peer) for _ in range(100)]
    time = now()
    weir.process.wait_for_output("cannot write the NAT log")
    assert lookup(weir.file, seen[-1], "--at", time) == (3, [])
    weir.process.wait_for_output("the IPFIX collector 127.0.0.1:4739 misses records")
    page = curl(lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    assert re.findall(r'errors_total\{to="(\w+)"\} [1-9]', page) == ["file", "ipfix"]
    (disk / "filler").unlink()
    weir.process.wait_for_output("is written again")
    assert len(lines(disk / "nat.jsonl", "block-start")) == 100
    assert lookup(weir.file, seen[-1], "--at", time) == (0, PC1)


def test_a_log_that_cannot_be_opened_refuses_the_reload(lab, office):
    weir = lab.weir(office.snat())
    weir.write(logged(office.snat(), lab.directory))
    done = weir.attempt("reload")
    assert done.returncode == 1 and "cannot open the NAT log" in done.stderr


def test_tshark_and_nfdump_read_the_ipfix_records(lab, office):
    UdpServer(office.remote, 7)
    collected = lab.directory / "nfdump"
    collected.mkdir()
    collector = lab.gateway.spawn("nfcapd", "-b", "127.0.0.1", "-p", 4739, "-w", collected)
    wait_for(lambda: lab.gateway.run("ss", "-Hlun", "sport = 4739"), "the collector")
    capture = Capture(lab.gateway, "udp port 4739", "lo")
    config = office.snat({"ports": "2000-2000"}) | {"nat-log": {"ipfix": "127.0.0.1:4739"}}
    config["snat"]["office6"]["port-block"] = 64
    config["pools"]["public6"]["ports"] = "3000-3063"
    config["pools"]["shared"] = {"addresses": ["198.51.100.17"], "ports": "4000-4000"}
    config["nat64"] = {"v6only": {"out": "wan", "pool": "shared", "mapping": "per-destination"}}
    weir = lab.weir(config)
    for remote in (office.remote.ip[4], office.remote.ip[6], f"64:ff9b::{office.remote.ip[4]}"):
        assert ask(office.pc1.connect_udp(remote, 7, 5000 + len(remote))) == b"hello"
    weir.text("flows", "flush")
    weir.stop()
    wait_for(lambda: lab.gateway.run("ss", "-Hlun", "sport = 4739").split()[1] == "0", "nfcapd")
    collector.stop()

    def decoded():
        out = lab.gateway.run("tshark", "-r", capture.file, "-Tfields",
                              *(f"-ecflow.{field}" for field in FIELDS))
        columns = zip(*(row.split("\t") for row in out.splitlines()))
        values = [sorted(" ".join(column).replace(",", " ").split()) for column in columns]
        return values if values and len(values[0]) == 6 else None

    assert wait_for(decoded, "the capture") == [
        ["16", "17", "6", "7", "8", "9"], 2 * ["3000"], 2 * ["3063"],
        2 * ["fd00:2::"] + 2 * [office.pc1.ip[6]], 2 * [office.public[6]]]
    rows = lab.gateway.run("nfdump", "-q", "-6", "-R", collected, "-o", "fmt:%sa %sp %xsa %xsp")
    *sessions, block, _ = sorted((row.split() for row in rows.splitlines()),
                                 key=lambda row: -int(row[1]))
    assert block[0] == "fd00:2::"
    assert sessions == (2 * [[office.pc1.ip[6], "5021", "198.51.100.17", "4000"]]
                        + 2 * [[PC1[0], "5012", office.public[4], "2000"]])
