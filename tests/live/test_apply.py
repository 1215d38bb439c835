"""What programs drive weir with: `apply`, `backend set`, dry runs and the reasons of refusals."""

import json
import re
import signal

import pytest
import yaml

from lab import VIP, Site, TcpServer, wait_for
from lab.daemon import merged
from lab.rpc import Rpc, request
from lab.steered import PAIR, Steered
from lab.support import ROOT, run_program
from lab.traffic import echoes

A, B, C = (f"10.0.0.{number}:7" for number in (11, 12, 13))
MIB = 1 << 20


@pytest.fixture(scope="module")
def site(module_lab):
    site = Site(module_lab, servers=2)
    for server in site.servers:
        TcpServer(server, 7)
    site.start = {"pools": site.pools,
                  "announce": {"enabled": True, "linger": "0s", "stall": "60s"},
                  "services": {"web": site.service(4, 7) | {"backends": [A]}}}
    site.daemon = module_lab.weir(site.start)
    return site


@pytest.fixture
def weir(site):
    site.daemon.reload(site.start)
    return site.daemon


def changed(weir, changes):
    return merged(merged(weir.base, weir.config), changes)


def with_backends(weir, *backends):
    return changed(weir, {"services": {"web": {"backends": list(backends)}}})


def written(weir, content):
    file = weir.file.with_name("next.yaml")
    file.write_bytes(content if isinstance(content, bytes) else yaml.safe_dump(content).encode())
    return file


def backends(weir, key="drain"):
    return {backend["address"]: backend[key] for backend in weir.service("web")["backends"]}


def refusal(weir, *words):
    """The error, once both outputs are seen to agree on it."""
    done = weir.attempt("--json", *words)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["code"]) == (1, -32000)
    assert done.stderr.endswith(f" [{error['data']['reason']}]\n")
    return error


def test_applying_the_same_file_twice_changes_nothing(site, weir):
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    file = written(weir, with_backends(weir, B))
    assert weir.ctl("apply", file)["changes"] == [f"service web: backend {A}: removed",
                                                  f"service web: backend {B}: added"]
    assert weir.ctl("apply", file)["changes"] == [] and weir.log().count(f"applied {file}") == 1
    assert backends(weir) == {B: False} and echoes(connection, 100)
    assert len(weir.ctl("reload")["changes"]) == 2


@pytest.mark.parametrize("save", [
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.encode("utf-16"),
    lambda text: text.encode().ljust(32 * MIB, b"#"),
], ids=["windows", "utf-16", "largest"])
def test_a_file_is_read_as_weirs_own_would_be(weir, save):
    file = written(weir, save(yaml.safe_dump(with_backends(weir, A, B))))
    with file.open() as content:
        done = run_program("weirctl", "-s", weir.socket, "apply", "-", stdin=content)
    assert (done.returncode, done.stdout) == (0, f"service web: backend {B}: added\n")


def test_errors_name_the_users_file_and_nothing_changes(weir):
    text = yaml.safe_dump(with_backends(weir, B, "app.test:80"))
    line = text.splitlines().index("    - app.test:80") + 1
    done = run_program("weirctl", "-s", weir.socket, "apply", written(weir, text.encode()).name,
                       cwd=weir.file.parent)
    assert done.returncode == 1 and done.stderr.startswith(f"next.yaml:{line}:7: backends: ")
    assert 'write a name as {dns: "app.test:80"}' in done.stderr
    assert "limit of 32 MiB" in weir.attempt("apply", "/dev/zero").stderr
    missing = weir.attempt("apply", weir.file.with_name("missing"))
    assert missing.returncode == 2 and "missing: No such file" in missing.stderr
    assert backends(weir) == {A: False}


def test_a_program_sends_a_file_as_text_in_pieces(weir):
    text = json.dumps(with_backends(weir, B))
    with Rpc(weir) as rpc:
        upload = rpc.call("apply", text=text[:50], more=True)["upload"]
        assert len(rpc.call("apply", text=text[50:], upload=upload)["changes"]) == 2
        for params, code in (({"text": "", "upload": upload}, -32000), ({}, -32602),
                             ({"base64": "not base64"}, -32602), ({"text": ""}, -32000)):
            rpc.send(request("apply", **params))
            assert rpc.receive()["error"]["code"] == code


def test_backend_set_keeps_what_stays_and_lets_the_rest_finish(site, weir):
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    assert len(weir.ctl("backend", "set", "web", f"{{address: '{B}', weight: 5}}")["changes"]) == 2
    assert echoes(connection, 100)
    assert weir.ctl("backend", "set", "web", C, B)["changes"] == [
        f"service web: backend {C}: added"]
    assert weir.ctl("backend", "set", "web", B, C)["changes"] == []
    for bad in ("10.0.0.999", A, "{dns: 'a..b'}", "{weight: 1}"):
        assert refusal(weir, "backend", "set", "web", A, bad)["data"]["reason"] == "invalid"
    assert backends(weir, "weight") == {B: 5, C: 1}


def test_backend_set_waits_for_the_backends_that_have_gone(site, weir):
    weir.text("flows", "flush", "--service", "web")
    with site.client.connect(VIP[4], 7) as connection:
        assert echoes(connection, 100)
        for _ in range(2):
            error = refusal(weir, "backend", "set", "web", B, "--wait", "1ms")
            assert error["data"]["reason"] == "timeout" and "1 open flow" in error["message"]
        assert backends(weir) == {B: False} and echoes(connection, 100)
        assert weir.ctl("backend", "set", "web", A, "--wait", "1ms")["changes"]
        weir.text("backend", "set", "web", B)
    assert weir.ctl("backend", "set", "web", B, "--wait")["changes"] == []


def test_a_drain_ends_with_its_backends_removal_and_the_command_says_so(weir):
    weir.text("backend", "set", "web", A, B)
    weir.text("backend", "drain", "web", B)
    assert weir.ctl("backend", "set", "web", A, B, C)["warnings"] == []
    for words in (["reload", "--dry-run"], ["backend", "set", "web", A]):
        assert f"backend {B} loses its drain" in weir.attempt(*words).stderr
    weir.text("backend", "set", "web", A, B)
    assert backends(weir) == {A: False, B: False}


def test_a_reload_warns_of_a_checks_missing_program(weir):
    health = {"type": "exec", "command": ["/no/such/program"]}
    weir.write(merged(weir.config, {"services": {"web": {"health": health}}}))
    assert '"/no/such/program" does not exist' in weir.attempt("reload").stderr


def test_a_backend_that_leaves_still_answers_the_datagrams_that_it_has(site, weir):
    first, second = (server.udp(4, 53) for server in site.servers)
    weir.text("service", "add", "dns", json.dumps(
        site.service(4, 53, protocol="udp") | {"backends": ["10.0.0.11"]}))
    flow = site.client.connect_udp(VIP[4], 53)
    flow.send(b"question")
    peer = first.recvfrom(100)[1]
    with Rpc(weir) as rpc:
        for changes in (2, 0):
            result = rpc.call("backend.set", service="dns", addresses=["10.0.0.12"])
            assert len(result["changes"]) == changes
        first.sendto(b"answer", peer)
    assert flow.recv(100) == b"answer"
    wait_for(lambda: len(weir.service("dns")["backends"]) == 1, "the first to be removed")
    flow.send(b"next")
    assert second.recv(100) == b"next"


def observed(weir):
    return (weir.text("config", "show"), weir.ctl("announcements")["state"] == "drained",
            weir.flow_tuples("--state", "established"), weir.file.read_text(),
            sorted(weir.file.parent.glob("*.yaml*")), (weir.file.parent / "logs").exists())


def test_a_dry_run_of_every_command_foretells_it_and_changes_nothing(site, weir):
    assert echoes(site.client.connect(VIP[4], 7), 100)
    logged = changed(weir, {"nat-log": {"file": str(weir.file.parent / "logs/nat.jsonl")}})
    commands = [
        ["flows", "flush", "--state", "established"],
        ["backend", "add", "web", B], ["backend", "weight", "web", B, 4],
        ["backend", "drain", "web", B, "--wait"], ["backend", "enable", "web", B],
        ["backend", "remove", "web", B], ["backend", "set", "web", B, C],
        ["service", "add", "other", "{listen: '203.0.113.11:7', pool: local4}"],
        ["service", "remove", "other"], ["timeouts", "set", "udp", "1m"], ["node", "drain"],
        ["node", "enable"], ["reload"], ["apply", written(weir, logged)], ["config", "save"]]
    listed = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", weir.text("--help"), re.MULTILINE)
    assert len(commands) == sum("--cluster" in weir.text("help", *name.split()) for name in listed)
    for words in commands:
        before = observed(weir)
        dry = weir.ctl(*words, "--dry-run")
        assert observed(weir) == before and dry.pop("dry_run") is True, words
        real = weir.ctl(*words)
        assert observed(weir) != before, words
        if words == ["config", "save"]:
            assert len(dry["changes"]) == 1 and "nat-log.file" in dry["changes"][0]
        else:
            assert dry == real, words


def test_a_dry_run_names_all_that_needs_a_restart(weir):
    file = written(weir, merged(with_backends(weir, A, B), {"idle": "poll",
                                                            "ports": {"wan": {"mtu": 1400}}}))
    data = refusal(weir, "apply", file, "--dry-run")["data"]
    assert data["reason"] == "needs-restart"
    assert f"service web: backend {B}: added" in data["changes"]
    assert data["restart"] == ['changing "idle" needs a restart',
                               'changing the mtu of port "wan" needs a restart']
    assert refusal(weir, "apply", file)["data"]["restart"] == data["restart"]
    assert backends(weir) == {A: False}


def test_refusals_can_be_told_apart(site, weir):
    assert echoes(site.client.connect(VIP[4], 7), 100)
    weir.text("backend", "add", "web", "10.0.0.11:8")
    weir.write(merged(site.start, {"icmp-rate": 5}))
    for reason, words in [
            ("not-found", "backend set none 10.0.0.1"), ("not-found", "service remove none"),
            ("not-found", f"backend remove web {C}"), ("ambiguous", "backend drain web 10.0.0.11"),
            ("exists", f"backend add web {A}"), ("exists", "service add web {}"),
            ("invalid", "service add new {}"), ("invalid", f"backend add web {VIP[4]}"),
            ("file-changed", "config save"), ("not-configured", "reload --cluster"),
            ("not-configured", "vrrp"), ("timeout", f"backend drain web {A} --wait 1ms")]:
        assert refusal(weir, *words.split())["data"]["reason"] == reason, words
    weir.text("backend", "enable", "web", A)
    reasons = re.findall(r'X\([A-Z_]+, "([a-z-]+)"\)',
                         (ROOT / "include/weir/control/commands.h").read_text())
    section = (ROOT / "docs/control.md").read_text().split("## Refusals")[1].split("\n#")[0]
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", section, re.MULTILINE)) == sorted(reasons)


def test_what_was_applied_outlasts_a_restart_and_a_crash(lab):
    site = Site(lab)
    start = {"pools": site.pools, "services": {"web": site.service(4, 7)}}
    weir = lab.weir(start)
    vlan = {"ports": {"a": {"device": {"parent": "lan", "vlan": 5}, "addresses": ["10.5.0.1/24"]}}}
    applied = merged(with_backends(weir, B, {"address": C, "drain": True}), vlan)
    weir.text("apply", written(weir, applied))
    weir.text("backend", "drain", "web", B)
    for how in (signal.SIGKILL, signal.SIGTERM):
        weir.end(how)
        weir = lab.weir(start)
        assert weir.ctl("apply", written(weir, applied))["changes"] == []
    weir.text("apply", written(weir, with_backends(weir, B, C)))
    assert backends(weir) == {B: True, C: False}

    # Its own file counts as loaded, so that a later command's change is kept too.
    edited = merged(start, {"icmp-rate": 5})
    weir.write(edited)
    weir.text("apply", weir.file)
    weir.text("backend", "add", "web", C)
    weir.end(signal.SIGKILL)
    assert backends(lab.weir(edited)) == {A: False, C: False}


def test_a_cluster_takes_one_nodes_file_on_all_nodes_or_on_none(lab):
    cluster = Steered(lab, PAIR)
    cluster.config = {"services": {"web": cluster.service(4, 7) | {"backends": [A]}}}
    a, b = cluster.start_all()
    routes = b.ctl("routes")
    mine = merged(with_backends(a, A, B), {"routes": []})
    file = written(a, yaml.safe_dump(mine).encode() + b"#" * 5 * MIB)
    assert "node b would take it, with these" in a.text("apply", file, "--cluster", "--dry-run")
    assert a.ctl("backend", "drain", "web", A, "--dry-run")["nodes"][1]["took"]
    assert backends(a) == backends(b) == {A: False}
    assert [node["took"] for node in a.ctl("apply", file, "--cluster")["nodes"]] == [True, True]
    assert backends(a) == backends(b) == {A: False, B: False}
    assert b.ctl("routes") == routes != a.ctl("routes")
    again = b.ctl("apply", file, "--cluster")["nodes"]
    assert [node["result"]["changes"] for node in again] == [[], []]
    wait_for(lambda: cluster.peer("a", "b")["config_differs"] is False, "them to agree")

    with Rpc(a) as rpc:
        rpc.send({"jsonrpc": "2.0", "method": "backend.set",
                  "params": {"service": "web", "addresses": [C], "cluster": True}})
    wait_for(lambda: backends(a) == backends(b) == {C: False}, "a change whose sender has left")
    for node in a, b:
        node.reload(merged(node.config, {"resolvers": ["127.0.0.1:8600"]}))
    # Only on b does a former backend stand in for the name.
    a.text("backend", "set", "web", A, "{dns: app.invalid}")
    a.text("backend", "set", "web", "{dns: app.invalid}")
    waiting = ["backend", "set", "web", "{dns: app.invalid}", "--cluster", "--wait", "1ms"]
    assert refusal(a, *waiting)["data"]["reason"] == "timeout" and backends(a) == {}
    assert len(a.ctl("backend", "set", "web", C, "--cluster", "--wait")["nodes"]) == 2
    b.text("service", "remove", "web")
    error = refusal(a, "backend", "set", "web", A, "--cluster")
    assert error["data"]["reason"] == "not-found" and "node b refuses" in error["message"]
    assert backends(a) == {C: False}
    cluster.stop("b")
    cluster.settle()
    done = a.attempt("--json", "backend", "set", "web", A, "--cluster")
    assert done.returncode == 1 and backends(a) == {A: False}
    assert [node["reason"] for node in json.loads(done.stdout)["nodes"]] == [None, "unreachable"]
