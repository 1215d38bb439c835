"""A lone node that is killed and started again."""

import fcntl
import hashlib
import os
import signal
import socket
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, endpoint, program, wait_for
from lab.daemon import merged
from lab.direct import DirectServer
from lab.disk import fill, private_disk
from lab.journal import METRICS, await_journal, state_file_metric
from lab.long_connections import allow_many_descriptors
from lab.site import Office
from lab.support import payload
from lab.traffic import abort, accept, ask, echo, echoes, listen, readable

# How far a connection moves between being written and the crash. See docs/testing.md.
MOVED = int(os.environ.get("WEIR_MOVED_MB", 8)) << 20


def start(lab, config, workers=1):
    return lab.weir(merged(config, METRICS), workers)


def metric(lab, name):
    return state_file_metric(lab.gateway, name)


def await_written(lab):
    await_journal(lab.gateway)


def crash(lab, weir, workers=1, config=None):
    weir.end(signal.SIGKILL)
    return start(lab, config or weir.config, workers)


def state_file(weir):
    return Path(weir.ctl("config", "show")["state_file"])


def unacknowledged(connection):
    return any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))


def echo_after_line(connection):
    while connection.recv(1) not in (b"\n", b""):
        pass
    echo(connection)


def echoing(site, **changes):
    TcpServer(site.server, 7)
    UdpServer(site.server, 7)
    return merged({"pools": site.pools, "services": {
        name: site.service(4, 7, protocol=name) for name in ("tcp", "udp")}}, changes)


def test_connections_of_every_mode_outlive_crashes_with_other_worker_counts(lab):
    site = Site(lab)
    direct = lab.host("direct", site.lan, 20)
    direct.attach("eth1", site.wan, 20)
    DirectServer(direct, VIP)
    for port in (1, 2, 3):
        TcpServer(direct, port)
    TcpServer(site.server, 7)
    TcpServer(site.server, 8, echo_after_line)
    UdpServer(site.server, 7)
    kinds = [{"mode": "dnat"}, {}, {"synproxy": "always"}, {"mode": "dnat", "synproxy": "always"},
             {"client_address": "toa"}, {"client_address": "proxy-v1", "to_port": 8},
             {"client_address": "proxy-v1", "to_port": 8, "synproxy": "always"}]
    config = {"pools": site.pools | {"public4": {"addresses": [site.wan.address(4, 16)]},
                                     "public6": {"addresses": [site.wan.address(6, 16)]}},
              "nat64": {"six": {"prefix": "2001:db8:64::/96", "out": "wan", "pool": "public4"}},
              "services": {}, "snat": {}}
    ends = [(site.server, "2001:db8:64::c633:6402", 9, kind)
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    TcpServer(site.client, 9)
    UdpServer(site.client, 9)
    for family in FAMILIES:
        services = [site.service(family, port, mode, backends=[direct.ip[family]])
                    for port, mode in enumerate(("dsr", "ipip", "gue"), 1)] + [
            site.service(family, port, **{"to_port": 7} | kind) for port, kind in enumerate(
                [*kinds, {"to_family": 10 - family}, {"protocol": "udp"},
                 {"protocol": "udp", "mode": "dnat"}], 4)]
        for port, service in enumerate(services, 1):
            config["services"][f"{family}-{port}"] = service
            ends.append((site.client, VIP[family], port,
                         socket.SOCK_DGRAM if "protocol" in service else socket.SOCK_STREAM))
        config["snat"][f"out{family}"] = {"from": [site.lan.subnet[family]], "out": "wan",
                                          "pool": f"public{family}"}
        ends += [(site.server, site.client.ip[family], 9, kind)
                 for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    weir = start(lab, config, 2)
    connections = [host.connect(address, port, kind=kind)
                   for host, address, port, kind in ends for _ in range(2)]
    assert all(echoes(connection, 100) for connection in connections)
    await_written(lab)
    before = weir.flow_tuples(), weir.ports_in_use()
    for workers in (3, 1):
        assert all(echoes(connection, 400_000) for connection in connections)
        # Twice, so that the second run is left with numbers that it has never confirmed.
        weir = crash(lab, crash(lab, weir, 2), workers)
        assert f"restored {len(connections)} of {len(connections)} flows" in weir.log()
        assert (weir.flow_tuples(), weir.ports_in_use()) == before
    assert all(map(echoes, connections))
    assert "tcp-out-of-window" not in weir.drops()
    for connection in connections:
        connection.close()
    wait_for(lambda: {flow["state"] for flow in weir.flows() if flow["protocol"] == "tcp"}
             == {"time-wait"}, "weir to see them close")


PIECE = payload(1 << 20)


def pour(source, sink, size):
    """Whether that much arrives unchanged."""
    def pieces():
        return (number.to_bytes(8, "big") + PIECE[8:] for number in range(size >> 20))

    def send():
        digest = hashlib.sha1()
        for piece in pieces():
            source.sendall(piece)
            digest.update(piece)
        return digest.digest()

    with ThreadPoolExecutor(1) as pool:
        sent, digest, left = pool.submit(send), hashlib.sha1(), size
        while left and (data := sink.recv(min(left, 1 << 20))):
            digest.update(data)
            left -= len(data)
        return sent.result() == digest.digest()


def open_pairs(site, listener, ports):
    pairs = []
    for port in ports:
        client, server = site.client.connect(VIP[4], port), accept(listener)
        if port == 3:
            assert len(server.recv(28)) == 28
        pairs.append((client, server))
    return pairs


@pytest.fixture
def streams(lab):
    """A plain, a SYN-proxied and a PROXY-protocol connection, written before they carry data."""
    site = Site(lab)
    listener = listen(site.server, 7)
    weir = start(lab, {"pools": site.pools, "services": {
        "plain": site.service(4, 1, to_port=7),
        "proxied": site.service(4, 2, to_port=7, synproxy="always"),
        "named": site.service(4, 3, to_port=7, client_address="proxy-v2")}})
    pairs = open_pairs(site, listener, (1, 2, 3))
    await_written(lab)
    return weir, pairs


@pytest.mark.parametrize("between", ["nothing", "a-clean-restart", "the-loss-of-shared-memory"])
def test_a_server_may_be_the_first_to_speak_on_a_connection_that_has_moved_far(lab, streams,
                                                                               between):
    weir, pairs = streams
    assert all(pour(*pair, MOVED) and pour(*reversed(pair), MOVED) for pair in pairs)
    weir.end(signal.SIGKILL)
    if between == "the-loss-of-shared-memory":
        weir.remove_shared_memory()
    if between == "a-clean-restart":
        start(lab, weir.config, 3).stop()
    weir = start(lab, weir.config, 2)
    assert all(pour(server, client, 1 << 20) for client, server in pairs)
    assert all(pour(client, server, 1 << 20) for client, server in pairs)
    # Without proof that the connection is still the same one, the client is asked first.
    assert ("tcp-out-of-window" in weir.drops()) == (between == "the-loss-of-shared-memory")


def test_a_crash_in_the_midst_of_streams_in_both_directions_damages_none(lab, streams):
    weir, pairs = streams
    directions = [*pairs, *((server, client) for client, server in pairs)]

    def keep_pouring(direction):
        while not restarted:
            assert pour(*direction, 4 << 20)
        return pour(*direction, 4 << 20)

    restarted = False
    with ThreadPoolExecutor(len(directions)) as pool:
        try:
            poured = pool.map(keep_pouring, directions)
            wait_for(lambda: all(weir.service(name)["bytes_out"] > MOVED
                                 for name in ("plain", "proxied", "named")), "data")
            crash(lab, weir, 2)
        finally:
            restarted = True
        assert all(poured)


def test_a_reset_with_numbers_that_weir_does_not_know_ends_the_flow(lab, streams):
    weir, pairs = streams
    assert all(pour(*pair, 2 << 20) and pour(*reversed(pair), 2 << 20) for pair in pairs)
    weir = crash(lab, weir)
    for leaves, stays in (pairs[0], reversed(pairs[1]), pairs[2]):
        abort(leaves)
        with pytest.raises(ConnectionResetError):
            stays.recv(1)
    wait_for(lambda: [flow["state"] for flow in weir.flows()] == ["close"] * 3, "the flows to end")


def test_a_mapping_keeps_its_port_and_its_filter(lab):
    office = Office(lab)
    first, second = UdpServer(office.remote, 7), UdpServer(office.remote, 8)
    weir = start(lab, office.snat({"ports": "2000-2999"}, filtering="address-dependent"), 3)
    inside = office.pc1.udp(4)
    inside.sendto(b"?", (office.remote.ip[4], 7))
    inside.recv(100)
    await_written(lab)
    weir = crash(lab, weir, 2)
    for host in (office.stranger, office.remote):
        host.connect_udp(office.public[4], first.peers[0][1]).send(host.ip[4].encode())
    assert inside.recv(100).decode() == office.remote.ip[4]
    weir.wait_for_drop("filtered")
    inside.sendto(b"?", (office.remote.ip[4], 8))
    inside.recv(100)
    assert second.peers == first.peers


def test_clients_of_short_connections_verdicts_and_removed_owners_are_kept(lab):
    site = Site(lab, servers=4)
    for server in site.servers[:3]:
        TcpServer(server, 7, lambda peer, name=server.ip[4]: peer.send(name.encode()))
    TcpServer(site.server, 8)
    health = {"type": "tcp", "interval": "100ms", "fall": 1}
    config = {"pools": site.pools, "services": {
        "app": site.service(4, 7, scheduler="round-robin", persistence="10m", health=health),
        "old": site.service(4, 8, backends=[endpoint(site.server.ip[4], 8)])}}
    others = [lab.host(f"other{number}", site.wan, number) for number in (3, 4)]

    def backend_of(host):
        with host.connect(VIP[4], 7) as connection:
            return connection.recv(100)

    def verdicts():
        return [backend["health"] for backend in weir.service("app")["backends"]]

    weir = start(lab, config, 2)
    wait_for(lambda: verdicts() == ["up", "up", "up", "down"], "the verdicts")
    chosen = {host: backend_of(host) for host in others}
    weir.text("flows", "flush", "--service", "app")
    chosen[site.client] = backend_of(site.client)
    kept = site.client.connect(VIP[4], 8)
    assert echoes(kept, 100)
    weir.reload(merged(weir.config, {"services": {"old": None}}))
    await_written(lab)
    await_written(lab)
    health |= {"interval": "1h", "timeout": "1h", "fall": 1000}
    weir = crash(lab, weir, 3, merged(config, {"services": {"old": None}}))
    assert weir.stats()["flows"]["persistent_clients"] == 3 and verdicts()[3] == "down"
    assert all(backend_of(host) == chosen[host] for host in chosen for _ in range(3))
    assert echoes(kept) and len(weir.flows("--service", "old")) == 1


@pytest.fixture
def faulty(lab, monkeypatch):
    """Starts weir with its state on a disk that is stuck while `faulty.stuck` exists."""
    def start_on_it(config, workers=1):
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", program("tests/faulty_disk.so"))
            patch.setenv("DISK_STUCK", str(start_on_it.stuck))
            return start(lab, merged(config, {"control": {"state-file": str(file)}}), workers)

    file = lab.directory / "disk" / "state"
    start_on_it.stuck = file.with_name("stuck")
    yield start_on_it
    start_on_it.stuck.unlink(missing_ok=True)


@pytest.mark.parametrize("mode", ["fullnat", "snat"])
def test_no_port_goes_to_a_second_user_however_little_the_file_has_heard(lab, faulty, mode):
    if mode == "fullnat":
        site = Site(lab)
        host, server, target = site.client, UdpServer(site.server, 7), VIP[4]
        site.pools["local4"]["ports"] = "5000-5039"
        config = {"pools": site.pools, "services": {"app": site.service(4, 7, protocol="udp")}}
    else:
        office = Office(lab)
        host, server, target = office.pc1, UdpServer(office.remote, 7), office.remote.ip[4]
        config = office.snat({"ports": "5000-5039"})

    def take_ports(first):
        for port in range(first, first + 8):
            assert ask(host.connect_udp(target, 7, port)) == b"hello"

    def flush(first):
        for port in range(first, first + 8):
            weir.text("flows", "flush", "--source", endpoint(host.ip[4], port))

    weir = faulty(config, 2)
    take_ports(1100)  # end long before the crash
    flush(1100)
    take_ports(1200)  # end when the file can no longer be told
    take_ports(1300)  # go on
    await_written(lab)
    await_written(lab)
    faulty.stuck.touch()
    flush(1200)
    take_ports(1400)  # are too young
    weir = crash(lab, weir)
    assert sorted(flow["original"]["src"] for flow in weir.flows()) == [
        endpoint(host.ip[4], port) for port in range(1300, 1308)]
    take_ports(1500)
    assert sorted(port for _, port in server.peers) == list(range(5000, 5040))


def test_without_shared_memory_the_file_itself_says_what_has_ended(lab):
    site = Site(lab)
    weir = start(lab, echoing(site), 2)
    closed, reset, kept = (site.client.connect(VIP[4], 7) for _ in range(3))
    assert ask(site.client.connect_udp(VIP[4], 7)) == b"hello"
    await_written(lab)
    closed.close()
    abort(reset)
    weir.text("flows", "flush", "--service", "udp")
    wait_for(lambda: weir.stats()["flows"]["closed"] == 2, "weir to see them close")
    await_written(lab)
    weir.remove_shared_memory()
    weir = crash(lab, weir)
    assert "restored 1 of 1 flows" in weir.log() and echoes(kept)


@pytest.mark.parametrize("settings", [{}, {"synproxy": "always"}, {"client-address": "toa"}],
                         ids=["plain", "proxied", "toa"])
def test_a_connection_that_ended_while_weir_was_down_gives_way_to_the_next(lab, settings):
    site = Site(lab)
    weir = start(lab, echoing(site, services={"tcp": settings}))
    old = site.client.connect(VIP[4], 7, 4000)
    await_written(lab)
    assert echoes(old, 1_000_000)
    weir.end(signal.SIGKILL)
    abort(old)
    assert len(start(lab, weir.config).flows()) == 1
    assert echoes(site.client.connect(VIP[4], 7, 4000))


def test_a_torn_end_loses_only_itself(lab):
    site = Site(lab)
    weir = start(lab, echoing(site))
    file = state_file(weir)
    connections = [site.client.connect(VIP[4], 7, 4000 + number) for number in range(10)]
    await_written(lab)
    weir.end(signal.SIGKILL)
    whole = file.read_bytes()
    ends = sorted(whole.index((4000 + number).to_bytes(2, "big") + b"\0\7") for number in range(10))
    flipped = whole[:ends[7]] + b"\xff" + whole[ends[7] + 1:]
    for content, count in ((whole[:ends[0]], 0), (whole[:ends[4]], 4), (flipped, 7),
                           (whole + bytes(4096), 10), (whole + b"\xff" * 9, 10)):
        weir.remove_shared_memory()
        file.write_bytes(content)
        file.chmod(0o600)
        weir = start(lab, weir.config)
        assert "are torn" in weir.log() and len(weir.flows()) == count
        weir.end(signal.SIGKILL)
    start(lab, weir.config)
    assert all(map(echoes, connections))


def start_and_kill(lab, weir, when):
    killed = lab.gateway.attempt("env", f"DISK_KILLS={when}",
                                 f"LD_PRELOAD={program('tests/faulty_disk.so')}",
                                 program("weir"), "run", "-c", weir.file)
    assert killed.returncode == -signal.SIGKILL


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_between_the_restore_and_the_first_journal_loses_nothing(lab, how):
    site = Site(lab)
    weir = start(lab, echoing(site))
    weir.text("timeouts", "set", "udp", "99s")
    connections = [site.client.connect(VIP[4], 7, kind=kind)
                   for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    assert all(map(echoes, connections))
    await_written(lab)
    before = weir.flow_tuples()
    for when in ("restored", "forwarding"):
        weir.end(how)
        start_and_kill(lab, weir, when)
        weir = start(lab, weir.config)
        assert weir.flow_tuples() == before and "1m39s" in weir.text("config", "diff")
        # A run that has forwarded may have left the file's numbers behind.
        is_trusted = (how, when) == (signal.SIGTERM, "restored")
        assert ("did not stop cleanly" not in weir.log()) == is_trusted
        assert all(map(echoes, connections))


@pytest.mark.parametrize("when", ["restoring", "running"])
def test_flows_that_weir_crashes_with_again_are_not_tried_twice(lab, monkeypatch, when):
    site = Site(lab)
    weir = start(lab, echoing(site))
    weir.text("timeouts", "set", "udp", "99s")
    file = state_file(weir)
    connection = site.client.connect(VIP[4], 7)
    await_written(lab)
    lab.gateway.run("prlimit", "--core=0", "--pid", weir.process.popen.pid)
    weir.end(signal.SIGSEGV)
    if when == "running":
        weir = start(lab, weir.config)
        assert echoes(connection)
        lab.gateway.run("prlimit", "--core=0", "--pid", weir.process.popen.pid)
        assert weir.end(signal.SIGABRT) == -signal.SIGABRT
    else:
        start_and_kill(lab, weir, when)
    weir = start(lab, weir.config)
    assert f"because weir crashed with them; it is now {file}.crashed" in weir.log()
    assert weir.flows() == [] and "1m39s" in weir.text("config", "diff")
    connection = site.client.connect(VIP[4], 7)
    await_written(lab)
    crash(lab, weir)
    assert echoes(connection)


def test_a_stuck_disk_holds_up_neither_packets_nor_commands(lab, faulty):
    site = Site(lab)
    weir = faulty(echoing(site))
    delays = metric(lab, "delays_total")
    faulty.stuck.touch()
    connection = site.client.connect(VIP[4], 7)
    wait_for(lambda: metric(lab, "delays_total") > delays, "weir to notice")
    assert "a crash would end connections that are over 2 s old" in weir.log()
    for seconds in (97, 98, 99):
        weir.text("timeouts", "set", "udp", f"{seconds}s")
    assert echoes(connection) and metric(lab, "lag_seconds") > 2
    faulty.stuck.unlink()
    await_written(lab)
    weir = crash(lab, weir)
    assert echoes(connection) and "1m39s" in weir.text("config", "diff")


def test_a_full_disk_is_reported_and_outlasted(lab):
    site = Site(lab)
    disk = private_disk(lab.gateway, "64k")
    weir = start(lab, echoing(site, control={"state-file": str(disk / "state")}))
    connections = [site.client.connect(VIP[4], 7)]
    await_written(lab)

    def overflow():
        fill(disk / "filler")
        errors = metric(lab, "errors_total")
        opened = [site.client.connect(VIP[4], 7) for _ in range(100)]
        wait_for(lambda: metric(lab, "errors_total") > errors, "weir to notice")
        assert f"end connections: cannot write {disk}/state: No space left" in weir.log()
        assert all(echoes(connection, 100) for connection in opened)
        return opened

    connections += overflow()
    (disk / "filler").unlink()
    await_written(lab)
    assert "the state file is current again" in weir.log()
    weir = crash(lab, weir)
    assert all(echoes(connection, 100) for connection in connections)
    overflow()
    weir.end(signal.SIGKILL)
    (disk / "filler").unlink()
    weir = start(lab, weir.config)
    assert all(echoes(connection, 100) for connection in connections)
    weir.stop()


def test_on_a_full_disk_no_command_costs_a_flow_and_one_that_is_not_stored_says_so(lab):
    site = Site(lab)
    disk = private_disk(lab.gateway, "256k")
    weir = start(lab, echoing(site, control={"state-file": str(disk / "state")}))
    kept = site.client.connect(VIP[4], 7)
    await_written(lab)
    fill(disk / "filler")
    younger = [site.client.connect(VIP[4], 7) for _ in range(100)]
    wait_for(lambda: metric(lab, "errors_total"), "weir to notice")
    assert echoes(younger[-1], 100)

    def set_weight(weight):
        done = weir.attempt("backend", "weight", "tcp", site.server.ip[4], weight)
        assert done.returncode == 0
        return "a crash may undo this change" in done.stderr

    def weight():
        return weir.service("tcp")["backends"][0]["weight"]

    unstored = next(each for each in range(2, 100) if set_weight(each))
    assert unstored > 3 and "a crash would undo what commands have changed" in weir.log()
    # The second run starts on the full disk, and has only the file of the first.
    for _ in range(2):
        weir = crash(lab, weir)
        assert "lacks the flows that began once it could not be written" in weir.log()
        assert echoes(kept) and weight() == unstored - 1
        assert set_weight(200)
    (disk / "filler").unlink()
    await_written(lab)
    weir = crash(lab, weir)
    assert echoes(kept) and weight() == 200
    weir.end(signal.SIGKILL)
    (disk / "state").unlink()
    assert "did not stop cleanly, and there are no flows" in start(lab, weir.config).log()


def test_the_file_shrinks_with_the_flows_and_short_connections_never_reach_it(lab):
    allow_many_descriptors()
    site = Site(lab)
    weir = start(lab, echoing(site), 2)
    file, kept = state_file(weir), site.client.connect(VIP[4], 7)
    for _ in range(300):
        with site.client.connect(VIP[4], 7) as short:
            assert echoes(short, 10)
    await_written(lab)
    assert file.stat().st_size < 10_000
    for port in range(10_000, 16_000):
        with site.client.connect_udp(VIP[4], 7, port) as flow:
            flow.send(b"?")
            assert port % 50 or readable(flow, 20)
    await_written(lab)
    assert file.stat().st_size > 300_000
    weir.text("flows", "flush", "--service", "udp")
    wait_for(lambda: file.stat().st_size < 200_000, "the file to be begun anew")
    weir = crash(lab, weir)
    assert len(weir.flows()) == 1 and echoes(kept)


@pytest.mark.parametrize("cause", ["firewall", "flush"])
def test_both_ends_of_a_restored_connection_are_reset_though_they_are_idle(lab, cause):
    office = Office(lab)
    listeners = {host: listen(host, 7) for host in (office.remote, office.pc2)}
    config = office.snat() | {"firewall": [{"allow": "all"}], "services": {
        name: {"listen": endpoint(office.public[4], port), "mode": "dnat", "synproxy": proxy,
               "backends": [endpoint(office.pc2.ip[4], 7)]}
        for name, port, proxy in (("plain", 1, "off"), ("proxied", 2, "always"))}}
    del config["snat"]["office6"], config["pools"]["public6"]
    office.remote.run("ip", "-6", "route", "replace", office.lan.subnet[6], "via",
                      office.wan.address(6, 1))
    weir = start(lab, config, 3)
    pairs = [(client.connect(address, port), accept(listeners[server]))
             for client, address, port, server in (
                 (office.pc1, office.remote.ip[4], 7, office.remote),
                 (office.pc1, office.remote.ip[6], 7, office.remote),
                 (office.remote, office.public[4], 1, office.pc2),
                 (office.remote, office.public[4], 2, office.pc2),
                 (office.pc1, office.public[4], 1, office.pc2))]
    await_written(lab)
    for one, other in pairs + [pair[::-1] for pair in pairs]:
        one.sendall(b"moved")
        assert other.recv(5) == b"moved"
    wait_for(lambda: not any(map(unacknowledged, sum(pairs, ()))), "the ends to fall silent")
    if cause == "firewall":
        crash(lab, weir, 2, config | {"firewall": [{"deny": "all"}]})
    else:
        crash(lab, weir, 2).text("flows", "flush")
    for end in sum(pairs, ()):
        with pytest.raises(ConnectionResetError):
            end.recv(1)
