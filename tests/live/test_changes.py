"""Changes to a running weir, by reload and by command, under real traffic."""

import json
import os
import re
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path
from statistics import median

import pytest

from lab import VIP, Site, TcpServer, UdpServer, endpoint, nginx, program, wait_for
from lab.daemon import merged
from lab.disk import fill, small_disk
from lab.rpc import Rpc, request
from lab.traffic import ask, url

FIRST, SECOND = "10.0.0.11", "10.0.0.12"


def say_name(host):
    def serve(connection):
        while connection.recv(100):
            connection.sendall(host.ip[4].encode())
    return serve


def start(lab, workers=1, **more):
    """Services `tcp` and `udp` on port 7, whose two servers answer with their addresses."""
    site = Site(lab, servers=2)
    for host in site.servers:
        TcpServer(host, 7, say_name(host))
        UdpServer(host, 7, lambda _, host=host: host.ip[4].encode())
    weir = lab.weir({**more, "pools": site.pools, "services": {
        name: site.service(4, 7, protocol=name) for name in ("tcp", "udp")}}, workers)
    return site, weir


def connect_to(site, address, kind=socket.SOCK_STREAM):
    """A connection that has been given to this backend."""
    def attempt():
        connection = site.client.connect(VIP[4], 7, kind=kind)
        return connection if ask(connection).decode() == address else connection.close()
    return wait_for(attempt, f"a connection to {address}")


def answering(site):
    """The backends that 30 new connections reach."""
    names = set()
    for _ in range(30):
        with site.client.connect(VIP[4], 7) as connection:
            names.add(ask(connection).decode())
    return names


def backend(weir, name, address):
    [found] = [row for row in weir.service(name)["backends"] if row["address"] == f"{address}:7"]
    return found


def with_backends(config, name, *backends):
    return merged(config, {"services": {name: {"backends": list(backends)}}})


def moves_to(flow, address):
    """A datagram may be in flight while its flow ends, so this asks until it is answered."""
    flow.settimeout(0.2)
    try:
        return ask(flow).decode() == address
    except TimeoutError:
        return False


def test_a_reload_says_what_it_changed(lab):
    site, weir = start(lab)
    assert weir.text("reload") == "nothing changed\n"
    weir.write(with_backends(weir.config, "tcp", f"{SECOND}:7"))
    [change] = weir.ctl("reload")["changes"]
    assert "tcp" in change and f"{FIRST}:7" in change and change in weir.log()
    assert answering(site) == {SECOND}


def test_a_bad_reload_names_its_cause_and_changes_nothing(lab):
    site, weir = start(lab)
    connection = connect_to(site, FIRST)
    running, without_tcp = weir.text("config", "show"), merged(weir.config, {"services": None})
    for change, cause in (({"timeouts": {"upd": "1s"}}, r"weir\.yaml:\d+:\d+: .*udp"),
                          ({"memory": {"flows": 99999}}, r"memory.*restart"),
                          (None, "No such file")):
        if change:
            weir.write(merged(without_tcp, change))
        else:
            weir.file.unlink()
        done = weir.attempt("reload")
        assert done.returncode == 1 and re.search(cause, done.stderr), done.stderr
        assert weir.text("config", "show") == running
    assert ask(connection).decode() == FIRST


def test_backends_are_added_and_weighed(lab):
    site, weir = start(lab)
    weir.text("backend", "remove", "tcp", f"{SECOND}:7")
    assert answering(site) == {FIRST}
    weir.text("backend", "add", "tcp", f"{SECOND}:7", "--weight", 5, "--max-connections", 900)
    added = backend(weir, "tcp", SECOND)
    assert (added["weight"], added["max_connections"]) == (5, 900)
    assert weir.text("backend", "weight", "tcp", FIRST, 0) == (
        f"service tcp: backend {FIRST}:7: weight: 1 -> 0\n")
    assert answering(site) == {SECOND}


def test_a_drain_lets_connections_finish_and_says_when(lab):
    site, weir = start(lab, workers=3)
    connection = connect_to(site, FIRST)
    assert weir.ctl("backend", "drain", "tcp", f"{FIRST}:7")["open"] == 1
    assert answering(site) == {SECOND}
    late = weir.attempt("backend", "drain", "--wait", "100ms", "tcp", f"{FIRST}:7")
    assert late.returncode == 1 and "still has 1 open" in late.stderr
    assert "finished draining" not in weir.log() and "draining" in weir.text("services")
    with Rpc(weir) as rpc:
        rpc.send(request("backend.drain", service="tcp", address=f"{FIRST}:7", wait=True))
        assert ask(connection).decode() == FIRST
        connection.close()
        assert rpc.receive()["result"]["open"] == 0
    assert weir.log().count(f"backend {FIRST}:7 has finished draining") == 1
    weir.text("backend", "enable", "tcp", f"{FIRST}:7")
    assert answering(site) == {FIRST, SECOND}


def test_a_wait_ends_when_the_drain_is_undone(lab):
    site, weir = start(lab)
    connect_to(site, FIRST)
    with Rpc(weir) as rpc:
        rpc.send(request("backend.drain", service="tcp", address=f"{FIRST}:7", wait=True))
        wait_for(lambda: backend(weir, "tcp", FIRST)["drain"], "the drain")
        weir.text("backend", "enable", "tcp", f"{FIRST}:7")
        assert "enabled" in rpc.receive()["error"]["message"]


def test_the_operators_drain_outlasts_a_reload_and_the_files_follows_the_file(lab):
    site, weir = start(lab)
    plain = weir.config
    weir.text("backend", "drain", "tcp", f"{FIRST}:7")
    weir.reload(with_backends(plain, "tcp", {"address": f"{SECOND}:7", "drain": True},
                              {"address": f"{FIRST}:7", "weight": 3}))
    assert backend(weir, "tcp", FIRST)["weight"] == 3 and backend(weir, "tcp", SECOND)["drain"]
    weir.reload(plain)
    assert backend(weir, "tcp", FIRST)["drain"] and not backend(weir, "udp", FIRST)["drain"]
    assert answering(site) == {SECOND}


def test_a_rolling_restart_with_drain_fails_no_request(lab):
    site = Site(lab, servers=3)
    servers = {host: nginx(host) for host in site.servers}
    weir = lab.weir({"pools": site.pools, "services": {"web": site.service(4, 80)}}, workers=3)
    load = site.client.spawn("ab", "-q", "-r", "-c", 10, "-t", 600, "-n", 500000, url(VIP[4]))

    def wait_for_load_on(address):
        def created():
            return {row["address"]: row["created"] for row in weir.service("web")["backends"]}
        enough = created()[address] + 100
        wait_for(lambda: created()[address] > enough, f"requests to {address}")

    for host, server in servers.items():
        address = endpoint(host.ip[4], 80)
        wait_for_load_on(address)
        assert "drained" in weir.text("backend", "drain", "web", address, "--wait")
        server.stop(signal.SIGKILL)
        nginx(host)
        weir.text("backend", "enable", "web", address)
        wait_for_load_on(address)
    load.stop(signal.SIGINT)
    assert re.search(r"Failed requests: +0\n", load.output()), load.output()


@pytest.mark.parametrize("workers", [1, 3])
def test_removing_a_backend_resets_its_tcp_and_moves_its_udp(lab, workers):
    site, weir = start(lab, workers)
    doomed, spared = connect_to(site, FIRST), connect_to(site, SECOND)
    flow = connect_to(site, FIRST, socket.SOCK_DGRAM)
    for name in ("tcp", "udp"):
        weir.text("backend", "remove", name, f"{FIRST}:7")
    with pytest.raises(ConnectionResetError):
        doomed.recv(1)
    wait_for(lambda: not site.server.run("ss", "-Htn", "state", "established"), "the server's end")
    wait_for(lambda: moves_to(flow, SECOND), "the flow to move")
    assert ask(spared).decode() == SECOND


def test_a_backend_that_a_reload_removes_finishes_its_tcp(lab):
    site, weir = start(lab)
    connection, flow = connect_to(site, FIRST), connect_to(site, FIRST, socket.SOCK_DGRAM)
    weir.reload(with_backends(with_backends(weir.config, "tcp", f"{SECOND}:7"),
                              "udp", f"{SECOND}:7"))
    wait_for(lambda: moves_to(flow, SECOND), "the flow to move")
    assert ask(connection).decode() == FIRST
    [listed] = weir.flows("--service", "tcp", "--backend", FIRST)
    assert listed["backend"] == f"{FIRST}:7"
    assert weir.ctl("flows", "flush", "--backend", FIRST) == {"flushed": 1}
    with pytest.raises(ConnectionResetError):
        connection.recv(1)


def roll_back(weir):
    config = weir.config
    weir.reload(with_backends(config, "tcp", f"{SECOND}:7"))
    weir.reload(config)


def widen(weir):
    weir.reload(merged(weir.config, {"services": {"tcp": {"listen": f"{VIP[4]}:7-8"}}}))


def bring_service_back(weir):
    config = weir.config
    weir.reload(merged(config, {"services": {"tcp": None}}))
    weir.reload(config)


@pytest.mark.parametrize("change, removal", [
    (roll_back, ["backend", "remove", "tcp", f"{FIRST}:7"]),
    (widen, ["backend", "remove", "tcp", f"{FIRST}:7"]),
    (bring_service_back, ["service", "remove", "tcp"])])
def test_a_backends_connections_from_before_a_reload_are_still_its_own(lab, change, removal):
    site, weir = start(lab)
    connection = connect_to(site, FIRST)
    change(weir)
    waited = weir.attempt("backend", "drain", "tcp", f"{FIRST}:7", "--wait", "100ms")
    assert "still has 1 open flow" in waited.stderr and "finished draining" not in weir.log()
    assert backend(weir, "tcp", FIRST)["open"] == 1
    assert ask(connection).decode() == FIRST
    weir.text(*removal)
    with pytest.raises(ConnectionResetError):
        connection.recv(1)


def test_connections_from_before_a_reload_keep_their_backend_over_a_restart(lab):
    site, weir = start(lab, control={"state-file": str(lab.gateway.directory / "state")})
    connection = connect_to(site, FIRST)
    widen(weir)
    weir.stop()
    weir = lab.weir(weir.config)
    assert ask(connection).decode() == FIRST
    weir.text("backend", "remove", "tcp", f"{FIRST}:7")
    with pytest.raises(ConnectionResetError):
        connection.recv(1)


def test_a_services_totals_outlast_its_backends_and_start_afresh_with_a_new_service(lab):
    site, weir = start(lab)
    connect_to(site, FIRST, socket.SOCK_DGRAM)
    totals = weir.service("udp")
    weir.text("backend", "remove", "udp", f"{FIRST}:7")
    # Through the second in which its id is reclaimed.
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        now = weir.service("udp")
        assert (now["packets_in"], now["bytes_out"]) == (totals["packets_in"], totals["bytes_out"])
        time.sleep(0.1)
    weir.text("service", "remove", "udp")
    weir.text("reload")
    assert weir.service("udp")["packets_in"] == 0 < totals["packets_in"]


def test_services_are_added_and_removed(lab):
    site, weir = start(lab)
    settings = f"listen: {VIP[4]}:8\npool: local4\nbackends: [{FIRST}:7]\n"
    subprocess.run([program("weirctl"), "-s", weir.socket, "service", "add", "new", "-"],
                   input=settings, text=True, check=True)
    connection = site.client.connect(VIP[4], 8)
    assert ask(connection).decode() == FIRST
    clash = weir.attempt("service", "add", "clash", settings)
    assert clash.returncode == 1 and "new" in clash.stderr
    weir.text("service", "add", "six", json.dumps(site.service(6, 7)))
    assert ask(site.client.connect(VIP[6], 7)).decode() in (FIRST, SECOND)
    weir.text("service", "remove", "new")
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    assert {row["name"] for row in weir.ctl("services")["services"]} == {"tcp", "udp", "six"}


def test_a_new_timeout_applies_to_open_flows(lab):
    site, weir = start(lab)
    connection = connect_to(site, FIRST)
    connect_to(site, FIRST, socket.SOCK_DGRAM)
    weir.text("timeouts", "set", "udp", "1h30m", "--service", "udp")
    weir.text("timeouts", "set", "udp", "1s")
    weir.text("timeouts", "set", "tcp-established", "1s")
    shown = weir.ctl("timeouts")
    assert shown["overrides"] == [{"service": "udp", "rule": None, "name": "udp", "ms": 5400000}]
    assert {"name": "udp", "services_ms": 1000, "rules_ms": 1000, "from": "global"} in (
        shown["timeouts"])
    assert re.search(r"^udp +- +udp +1h30m$", weir.text("timeouts"), re.MULTILINE)
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    assert weir.flows("--service", "udp")
    weir.text("timeouts", "set", "udp", "default", "--service", "udp")
    wait_for(lambda: not weir.flows("--service", "udp"), "the flows to expire")


def test_config_show_diff_and_save(lab):
    _, weir = start(lab)
    real = lab.directory / "real.yaml"
    original = "# a comment\n" + weir.file.read_text()
    real.write_text(original)
    real.chmod(0o640)
    os.chown(real, 1234, 5678)
    weir.file.unlink()
    weir.file.symlink_to(real)
    assert weir.text("config", "diff") == ""
    weir.text("backend", "weight", "tcp", f"{FIRST}:7", 9)
    weir.text("backend", "drain", "udp", f"{SECOND}:7")
    assert re.search(f"{FIRST}:7.*9", weir.text("config", "diff"))
    assert weir.ctl("config", "save") == {"path": str(real), "backup": f"{real}.bak.1"}
    status = real.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, 1234, 5678)
    assert weir.file.is_symlink() and real.read_text() == weir.text("config", "show")
    assert weir.text("config", "diff") == "" and weir.ctl("reload")["changes"] == []
    assert weir.ctl("config", "save")["backup"] is None
    weir.text("timeouts", "set", "udp", "9s")
    assert f"{real}.bak.2" in weir.text("config", "save")
    assert (lab.directory / "real.yaml.bak.1").read_text() == original
    assert len(list(lab.directory.glob("real.yaml*"))) == 3
    weir.stop()
    restarted = lab.gateway.spawn(program("weir"), "run", "-c", weir.file)
    restarted.wait_for_output("weir: ready")
    assert backend(weir, "tcp", FIRST)["weight"] == 9 and backend(weir, "udp", SECOND)["drain"]


def test_a_save_that_fails_says_why(lab):
    _, weir = start(lab)
    weir.file.unlink()
    weir.file.mkdir()
    done = weir.attempt("config", "save")
    assert done.returncode == 1 and "not a regular file" in done.stderr


def test_a_save_to_a_full_disk_says_so_and_leaves_the_file_alone(lab):
    _, weir = start(lab)
    with small_disk(lab.gateway, weir, lab.directory / "disk") as disk:
        original = weir.file.read_text()
        (disk / "weir.yaml").write_text(original)
        weir.file.unlink()
        weir.file.symlink_to(lab.directory / "disk/weir.yaml")
        fill(disk / "filler")
        weir.text("backend", "weight", "tcp", f"{FIRST}:7", 9)
        done = weir.attempt("config", "save")
        assert done.returncode == 1 and "weir.yaml: No space left on device" in done.stderr
        assert sorted(os.listdir(disk)) == ["filler", "weir.yaml"]
        assert (disk / "weir.yaml").read_text() == original and weir.text("config", "diff")
        (disk / "filler").unlink()
        weir.text("config", "save")
        assert (disk / "weir.yaml.bak.1").read_text() == original


def test_2300_services_with_39100_backends(lab):
    """Prints its times: run it with -s."""
    site = Site(lab)
    TcpServer(site.server, 7)
    services = {f"s{number}": {
        "listen": f"203.0.113.20:{1000 + number}", "pool": "local4",
        "backends": [f"172.16.{number % 256}.{host}:{1000 + number}" for host in range(1, 18)],
    } for number in range(2300)}
    began = time.monotonic()
    weir = lab.weir({"pools": site.pools, "routes": [{"to": "172.16.0.0/16", "via": FIRST}],
                     "services": services | {"echo": site.service(4, 7)}})

    def control_cpu():
        return int(Path(f"/proc/{weir.process.popen.pid}/schedstat").read_text().split()[0]) / 1e9

    times = {"start": [(time.monotonic() - began, control_cpu())]}
    connection = site.client.connect(VIP[4], 7)

    def timed(name, *words):
        began, used = time.monotonic(), control_cpu()
        weir.text(*words)
        times.setdefault(name, []).append((time.monotonic() - began, control_cpu() - used))
        assert ask(connection) == b"hello"

    for weight in range(2, 12):
        timed("backend weight", "backend", "weight", "s7", "172.16.7.1", weight)
        timed("backend add", "backend", "add", "s7", f"172.17.0.{weight}:80")
    listed = weir.ctl("services")["services"]
    assert len(listed) == 2301 and sum(len(row["backends"]) for row in listed) == 39100 + 11
    assert weir.service("s7")["backends"][0]["weight"] == 11
    timed("service add", "service", "add", "new", json.dumps(site.service(4, 8)))
    timed("reload", "reload")
    timed("services", "services")
    timed("config save", "config", "save")
    assert len(weir.service("s7")["backends"]) == 17
    assert set(weir.drops()) <= {"not-unicast", "other-mac"}
    for name, runs in times.items():
        elapsed, cpu = (1000 * median(column) for column in zip(*runs))
        print(f"{name}: {elapsed:.0f} ms, with {cpu:.0f} ms of the control core")
