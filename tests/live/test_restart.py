"""Connections, mappings, persistence, drains and cookies over a stop and a start."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from lab import FAMILIES, Site, TcpServer, endpoint, program, wait_for
from lab.daemon import merged
from lab.disk import fill, small_disk
from lab.site import VIP, Office
from lab.steered import Steered
from lab.traffic import UdpServer, abort, ask, echoes, listen


def restart(lab, weir, workers, config=None):
    weir.stop()
    return lab.weir(config or weir.config, workers)


def test_connections_of_every_mode_outlive_restarts_with_other_worker_counts(lab):
    site = Site(lab, servers=2)
    services = {}
    for family in FAMILIES:
        services |= {
            f"fullnat{family}": site.service(family, 1, to_port=7),
            f"dnat{family}": site.service(family, 2, "dnat", to_port=7),
            f"proxied{family}": site.service(family, 3, to_port=7, synproxy="always"),
            f"crossing{family}": site.service(family, 4, to_port=7, to_family=10 - family),
            f"udp{family}": site.service(family, 5, to_port=7, protocol="udp"),
        }
    for server in site.servers:
        TcpServer(server, 7)
        UdpServer(server, 7)
    weir = site.weir(1, **services)
    connections = [site.client.connect(VIP[family], port, kind=socket.SOCK_DGRAM if port == 5
                                       else socket.SOCK_STREAM)
                   for family in FAMILIES for port in range(1, 6) for _ in range(3)]
    assert all(echoes(connection, 100) for connection in connections)
    before = weir.flow_tuples()
    in_use = weir.ports_in_use()
    for workers in (3, 2):
        weir = restart(lab, weir, workers)
        assert f"restored {len(connections)} of {len(connections)} flows" in weir.log()
        assert weir.flow_tuples() == before
        assert weir.ports_in_use() == in_use
        assert all(echoes(connection) for connection in connections)
    weir.text("flows", "flush")
    wait_for(lambda: not any(weir.ports_in_use()), "the ports to return")


def test_datagrams_that_arrive_during_a_start_stay_in_order(lab):
    site = Site(lab, servers=1)
    heard = [[] for _ in range(8)]

    def note(data):
        flow, number = struct.unpack("!II", data)
        heard[flow].append(number)
        return b""

    UdpServer(site.servers[0], 7, note)
    weir = site.weir(4, udp=site.service(4, 5, to_port=7, protocol="udp"))
    flows = [site.client.connect(VIP[4], 5, kind=socket.SOCK_DGRAM) for _ in heard]
    numbers = itertools.count()

    def send():
        # The kernel keeps frames in order only for one CPU.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        number = next(numbers)
        with contextlib.suppress(OSError):
            flows[number % len(flows)].send(struct.pack("!II", number % len(flows), number))
        time.sleep(0.001)

    site.client.repeat(send)
    for _ in range(3):
        latest = max(max(each, default=0) for each in heard)
        wait_for(lambda: all(each and each[-1] > latest + 500 for each in heard), "the datagrams")
        weir = restart(lab, weir, 4)
    assert [each == sorted(set(each)) for each in map(list, heard)] == [True] * len(heard)


def test_a_mapping_keeps_its_port_and_its_filter(lab):
    office = Office(lab)
    first, second = UdpServer(office.remote, 7), UdpServer(office.remote, 8)
    weir = lab.weir(office.snat({"ports": "2000-2999"}, filtering="address-dependent"), 3)
    inside = office.pc1.bound(socket.SOCK_DGRAM, office.pc1.ip[4])
    inside.sendto(b"?", (office.remote.ip[4], 7))
    inside.recv(100)
    [(_, port)] = first.peers
    weir = restart(lab, weir, 2)
    inside.sendto(b"?", (office.remote.ip[4], 8))
    inside.recv(100)
    assert second.peers == first.peers
    for host in (office.stranger, office.remote):
        host.connect_udp(office.public[4], port).send(host.ip[4].encode())
    assert inside.recv(100).decode() == office.remote.ip[4]
    weir.wait_for_drop("filtered")


def test_persistence_and_drains_are_kept(lab):
    site = Site(lab, servers=3)
    for server in site.servers:
        UdpServer(server, 7, lambda _data, name=server.ip[4]: name.encode())
    service = site.service(4, 7, protocol="udp", scheduler="round-robin", persistence="10m")
    weir = site.weir(2, app=service)
    chosen = ask(site.client.connect_udp(VIP[4], 7)).decode()
    drained = next(server.ip[4] for server in site.servers if server.ip[4] != chosen)
    weir.text("backend", "drain", "app", endpoint(drained, 7))
    weir.text("flows", "flush")
    weir = restart(lab, weir, 3)
    assert weir.stats()["flows"]["persistent_clients"] == 1
    assert {ask(site.client.connect_udp(VIP[4], 7)).decode() for _ in range(9)} == {chosen}
    assert [each["address"] for each in weir.service("app")["backends"] if each["drain"]] == [
        endpoint(drained, 7)]


@pytest.mark.parametrize("flows", [1000, 500_000], ids=["smaller-table", "larger-table"])
def test_the_ports_of_flows_that_ended_before_or_in_the_pause_are_still_used_last(lab, flows):
    site = Site(lab)
    server = UdpServer(site.server, 7)
    config = merged({"pools": site.pools, "services": {"app": site.service(4, 7, protocol="udp")}},
                    {"pools": {"local4": {"ports": "5000-5023"}}, "memory": {"flows": 200_000}})

    def take_ports(first):
        for port in range(first, first + 8):
            client = site.client.bound(socket.SOCK_DGRAM, site.client.ip[4], port)
            client.connect((VIP[4], 7))
            assert ask(client) == b"hello"

    weir = lab.weir(config, 2)
    take_ports(1100)
    weir.text("flows", "flush", "--service", "app")
    take_ports(1200)
    weir.stop()
    time.sleep(1)
    weir = lab.weir(merged(config, {"memory": {"flows": flows}, "timeouts": {"udp": "1s"}}), 1)
    assert "restored 0 of 8 flows" in weir.log()
    take_ports(1300)
    assert sorted(port for _, port in server.peers) == list(range(5000, 5024))


def clock_set(monkeypatch, offset):
    """What starts from now on finds the wall clock that far off, and the others as they are."""
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAKETIME", offset)
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")


@pytest.mark.parametrize("step", ["+0", "+2h", "-2h"])
def test_flows_and_cookies_outlive_a_restart_whatever_the_clock_does(lab, monkeypatch, step):
    site = Site(lab)
    TcpServer(site.server, 7)
    UdpServer(site.server, 7)
    weir = site.weir(1, app=site.service(4, 7, synproxy="always"),
                     udp=site.service(4, 7, protocol="udp"))
    opened = [site.client.connect(VIP[4], 7), site.client.connect_udp(VIP[4], 7)]
    assert all(map(echoes, opened))
    site.client.nft("table ip lose { chain out { type filter hook output priority 0; "
                    "tcp sport 4000 tcp flags & syn == 0 drop; }; }")
    opening = site.client.connect(VIP[4], 7, 4000)
    weir.stop()
    with monkeypatch.context() as patch:
        clock_set(patch, step)
        weir = lab.weir(weir.config, 2)
    assert "restored 2 of 2 flows" in weir.log()
    site.client.nft("delete table ip lose")
    assert all(map(echoes, [*opened, opening]))


def test_tcp_to_a_backend_that_has_left_the_file_runs_to_its_end(lab):
    site = Site(lab, servers=2)
    TcpServer(site.server, 7)
    first, second = ([endpoint(server.ip[4], 7)] for server in site.servers)
    configs = [{"pools": site.pools, "services": {"app": site.service(4, 7, backends=backends)}}
               for backends in (first, second)]
    weir = lab.weir(configs[0], 1)
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection)
    restart(lab, weir, 1, configs[1])
    assert echoes(connection)


@pytest.mark.parametrize("change", [{"listen": f"{VIP[4]}:8"}, {"listen": "203.0.113.11:7"},
                                    {"mode": "dsr", "pool": None}], ids=["port", "address", "mode"])
def test_of_a_service_that_has_moved_only_tcp_goes_on(lab, change):
    site = Site(lab)
    TcpServer(site.server, 7)
    UdpServer(site.server, 7)
    weir = site.weir(**{name: site.service(4, 7, protocol=name, backends=[site.server.ip[4]])
                        for name in ("tcp", "udp")})
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection) and echoes(site.client.connect_udp(VIP[4], 7))
    weir = restart(lab, weir, 1, merged(weir.config, {"services": {"tcp": change, "udp": change}}))
    assert echoes(connection) and [flow["protocol"] for flow in weir.flows()] == ["tcp"]


def crc32c(data):
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return crc ^ 0xffffffff


def format_1(version=1, age=0.0, protocol=17, end=b"\0"):
    """Written from docs/compatibility.md, so that a change of the format cannot pass unnoticed."""
    def tuple_of(src, dst, src_port, dst_port):
        return struct.pack("!4s4sHH", *map(socket.inet_aton, (src, dst)), src_port, dst_port)

    tcp_side = struct.pack("!IIIHBB", 1000, 1000, 0, 512, 7, 3)
    body = b"".join([
        b"weirflow", struct.pack("!IQ", version, int((time.time() - age) * 1000)), bytes(16),
        struct.pack("!BIH", 2, 1, 3), b"app",
        struct.pack("!BI", 3, 77), socket.inet_pton(socket.AF_INET6, "::ffff:10.0.0.11"),
        struct.pack("!HB", 7, 0),
        struct.pack("!BIIIIB", 7, 1 << 4 | 1 << 20, 77, 5000, 1000, protocol),
        tuple_of("198.51.100.2", VIP[4], 4000, 7), tuple_of("10.0.0.11", "10.0.0.100", 7, 5000),
        struct.pack("!BIIIIB", 7, 1 << 20, 77, 5000, 1000, 6),
        tuple_of("198.51.100.2", VIP[4], 4001, 7), tuple_of("10.0.0.11", "10.0.0.100", 7, 5001),
        tcp_side, tcp_side, struct.pack("!I", 999),
        end])
    return body + struct.pack("!I", crc32c(body))


@pytest.fixture
def stored(lab):
    """Starts weir on a state file with the given bytes."""
    site = Site(lab)
    file = lab.gateway.directory / "state" / "flows"
    config = {"pools": site.pools, "services": {"app": site.service(4, 7, protocol="udp")},
              "control": {"state-file": str(file)}}
    file.parent.mkdir()

    def start(content, mode=0o600, size=None):
        file.write_bytes(content)
        os.truncate(file, size or len(content))
        file.chmod(mode)
        return lab.weir(config, 2)

    start.file = file
    return start


def test_format_1_is_read(stored):
    weir = stored(format_1())
    assert sorted((flow["protocol"], flow["state"], flow["original"]["src"], flow["reply"]["dst"])
                  for flow in weir.flows()) == [
        ("tcp", "established", "198.51.100.2:4001", "10.0.0.100:5001"),
        ("udp", "established", "198.51.100.2:4000", "10.0.0.100:5000")]
    assert stored.file.read_bytes().startswith(b"weirjrnl")
    weir.stop()
    assert stored.file.stat().st_mode & 0o777 == 0o600


def remains(established_ms):
    """The records' end, and the option with the flags and timeouts of backend 77."""
    return struct.pack("!BBIIB10IB", 0, 11, 45, 77, 1, 1, 1, established_ms, *[1] * 7, 0)


@pytest.mark.parametrize("end, timeout_ms", [(b"\0", 7_440_000), (remains(90_000), 90_000)],
                         ids=["first-release", "with-remains"])
def test_format_1_names_an_owner_that_the_configuration_lacks(stored, end, timeout_ms):
    body = format_1(end=end)[:-4].replace(b"\3app", b"\3old")
    [flow] = stored(body + struct.pack("!I", crc32c(body))).flows("--service", "old")
    assert (flow["protocol"], flow["backend"]) == ("tcp", "10.0.0.11:7")
    assert flow["idle_ms"] + flow["expires_ms"] == timeout_ms


def test_time_spent_stopped_counts_as_idle(stored):
    assert [flow["protocol"] for flow in stored(format_1(age=600)).flows()] == ["tcp"]


def clocks(boot_id):
    """The records' end, and the option that says when in which boot the file was written."""
    boot_ms = int(time.clock_gettime(time.CLOCK_BOOTTIME) * 1000)
    return struct.pack("!BBI36sQQB", 0, 1, 52, boot_id, boot_ms, 10**12, 0)


def test_the_wall_clock_gives_the_age_only_after_a_reboot(stored):
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    for boot_id, age, restored in ((this_boot, 7200, 2), (b"another", 7200, 0),
                                   (b"another", 600, 1), (b"another", -7200, 2)):
        weir = stored(format_1(age=age, end=clocks(boot_id)))
        assert len(weir.flows()) == restored
        weir.stop()


def test_an_option_of_a_later_release_is_skipped(stored):
    assert len(stored(format_1(end=struct.pack("!BBI3sB", 0, 200, 3, b"new", 0))).flows()) == 2


def test_a_file_that_cannot_be_used_is_set_aside(stored):
    good = format_1()
    rows = [(good[:50] + b"?" + good[51:], 0o600, "the checksum is wrong"),
            (good[:-9], 0o600, "the checksum is wrong"),
            (good[:10], 0o600, "the checksum is wrong"),
            (b"", 0o600, "it is empty"),
            (b"ports: {}\n" * 9, 0o600, "not a state file"),
            (format_1(version=2), 0o600, "format 2 is newer"),
            (format_1(age=7200), 0o600, "it is stale"),
            (format_1(protocol=47), 0o600, "a record makes no sense"),
            (format_1(end=b"\x63\0"), 0o600, "a record makes no sense"),
            (format_1(end=remains(0)), 0o600, "a record makes no sense"),
            (good, 0o666, "others can write to it")]
    for number, (content, mode, cause) in enumerate(rows, 1):
        weir = stored(content, mode)
        assert cause in weir.log()
        assert stored.file.with_name(f"flows.rejected.{number}").read_bytes() == content
        assert weir.flows() == []
        weir.stop()


def test_a_file_of_any_size_is_refused_without_being_read(lab, stored):
    for size, cause in ((100 << 30, "not a state file"), (129 << 30, "larger than 128 GiB")):
        weir = stored(b"", size=size)
        status = Path(f"/proc/{weir.process.popen.pid}/status").read_text()
        assert cause in weir.log() and int(status.split("VmHWM:")[1].split()[0]) < 1 << 20
        weir.stop()


def test_a_full_disk_is_reported_and_leaves_the_old_file_and_no_other(lab, stored):
    weir = stored(format_1())
    with small_disk(lab.gateway, weir, stored.file.parent) as disk:
        (disk / "flows").write_text("older")
        fill(disk / "filler")
        assert weir.end(signal.SIGTERM) == 1
        assert f"cannot write {stored.file}: No space left on device" in weir.log()
        assert sorted(os.listdir(disk)) == ["filler", "flows"]
        assert (disk / "flows").read_text() == "older"


def test_a_start_that_fails_takes_nothing_from_the_next(lab):
    site = Site(lab, servers=2)
    UdpServer(site.servers[1], 7)
    weir = site.weir(echo=site.service(4, 7, protocol="udp", backends=[site.server.ip[4]]))
    good = weir.config
    weir.text("backend", "add", "echo", site.servers[1].ip[4])
    weir.text("backend", "remove", "echo", site.server.ip[4])
    assert ask(site.client.connect_udp(VIP[4], 7)) == b"hello"
    before = weir.flow_tuples(), weir.text("config", "show")
    weir.stop()
    listen(lab.gateway, 9100)
    weir.write(good | {"control": {"metrics": "127.0.0.1:9100"}})
    failed = lab.gateway.attempt(program("weir"), "run", "-c", weir.file)
    assert failed.returncode == 1 and b"cannot serve metrics" in failed.stderr
    weir = lab.weir(good)
    assert (weir.flow_tuples(), weir.text("config", "show")) == before


def test_a_crash_brings_back_no_ended_flows_of_the_stop_before(lab):
    site = Site(lab)
    UdpServer(site.server, 7)
    weir = site.weir(echo=site.service(4, 7, protocol="udp"))
    assert ask(site.client.connect_udp(VIP[4], 7)) == b"hello"
    weir = restart(lab, weir, 1)
    assert len(weir.flows()) == 1
    weir.text("flows", "flush")
    weir.end(signal.SIGKILL)
    assert lab.weir(weir.config).flows() == []


@pytest.fixture
def pair(lab):
    """Nodes a and b, and three connections of a's that are old enough to count as backed up."""
    cluster = Steered(lab, {"a": "b", "b": "a"})
    for server in cluster.servers:
        TcpServer(server, 7)
    cluster.config = {"services": {"tcp": cluster.service(4, 7, timeouts={"tcp-close": "1s"})}}
    a, b = cluster.start_all(a=2)
    connections = [cluster.client.connect(VIP[4], 7) for _ in range(3)]
    wait_for(lambda: [flow["age_ms"] > 2500 for flow in b.flows()] == [True] * 3
             and cluster.peer("a", "b")["lag_ms"] < 200, "the copies to age")
    return cluster, connections


def test_a_node_does_not_bring_back_what_ended_on_its_backup_meanwhile(pair):
    cluster, connections = pair
    cluster.stop("a")
    cluster.requests_via("b")
    cluster.replies_via("b", "a")
    abort(connections.pop())
    wait_for(lambda: len(cluster.weirs["b"].flows()) == 2, "the flow to end")
    assert "restored 3 of 3" in cluster.start("a", 3).log()
    cluster.settle()
    assert [len(weir.flows()) for weir in cluster.weirs.values()] == [2, 2]
    cluster.requests_via("a")
    cluster.replies_via("a", "a")
    assert all(map(echoes, connections))


def test_connections_outlive_a_restart_of_the_whole_cluster(pair):
    cluster, connections = pair
    cluster.stop("a")
    cluster.stop("b")
    assert [len(weir.flows()) for weir in cluster.start_all()] == [3, 3]
    assert all(map(echoes, connections))
