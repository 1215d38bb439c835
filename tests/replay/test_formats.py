"""`weir replay` itself: the files that it reads and writes, its clock, and its errors."""

import json
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from scapy.all import ARP, IP, TCP, UDP, Dot1Q, Ether, IPv6, fragment

from lab import endpoint, program
from lab.packets import one_hop_on
from lab.replay import START, frame, replay, replay_files

CONFIG = {
    "ports": {
        "wan": {"device": "pci:0000:3b:00.0", "addresses": ["198.51.100.1/24", "2001:db8:1::1/64"]},
        "lan": {"device": "tap:lan0", "addresses": ["10.0.0.1/24", "fd00:2::1/64"]},
        "dmz": {"device": {"parent": "lan", "vlan": 100}, "addresses": ["10.0.1.1/24"]},
    },
    "forwarding": True,
}
GATEWAY = CONFIG | {
    "forwarding": False,
    "pools": {"public": {"addresses": ["198.51.100.16"]}},
    "snat": {"office": {"from": ["10.0.0.0/24"], "out": "wan", "pool": "public"}},
}
BALANCER = CONFIG | {
    "pools": {"local": {"addresses": ["10.0.0.100"]}},
    "services": {"web": {"listen": "203.0.113.10:80", "pool": "local",
                         "backends": ["10.0.0.11:80", "10.0.0.12:80"]}},
}
OUTWARD = {4: IP(src="10.0.0.11", dst="198.51.100.2") / UDP(sport=5000, dport=9) / b"hello",
           6: IPv6(src="fd00:2::11", dst="2001:db8:1::2") / UDP(sport=5000, dport=9) / b"hello"}
INWARD = IP(src="198.51.100.2", dst="10.0.0.11") / UDP(sport=9, dport=5000) / b"welcome"
ETHERTYPES = {4: b"\x08\x00", 6: b"\x86\xdd"}
SECOND = 10**9
ETHERNET = 1

# The link type's number, and its header for a family.
LINKS = {
    "ethernet": (ETHERNET, lambda family: bytes(range(2, 14)) + ETHERTYPES[family]),
    "cooked": (113, lambda family: struct.pack("!HHH8s", 0, 1, 6, b"\2" * 6) + ETHERTYPES[family]),
    "cooked-v2": (276, lambda family: ETHERTYPES[family] + struct.pack(
        "!HIHBB8s", 0, 3, 1, 0, 6, b"\2" * 6)),
    "raw": (101, lambda family: b""),
    "macos-loopback": (0, lambda family: struct.pack("<I", {4: 2, 6: 30}[family])),
    "big-endian-freebsd-loopback": (0, lambda family: struct.pack(">I", {4: 2, 6: 28}[family])),
    "openbsd-loopback": (108, lambda family: struct.pack("!I", {4: 2, 6: 24}[family])),
}


def pcap(records, link=ETHERNET, order="<", digits=6, snap=262144):
    """Each record is nanoseconds since START, and bytes."""
    magic = {6: 0xa1b2c3d4, 9: 0xa1b23c4d}[digits]
    return struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, link) + b"".join(
        struct.pack(order + "IIII", START + time // SECOND, time % SECOND // 10**(9 - digits),
                    len(data[:snap]), len(data)) + data[:snap] for time, data in records)


def pcapng(records, link=ETHERNET, order="<", digits=6):
    def block(kind, layout, *fields, tail=b""):
        body = struct.pack(order + layout, *fields) + tail + bytes(-len(tail) % 4)
        size = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + size + body + size

    return (block(0x0a0d0d0a, "IHHq", 0x1a2b3c4d, 1, 0, -1)
            + block(1, "HHIHHB3xI", link, 0, 0, 9, 1, digits, 0)
            + b"".join(block(6, "IIIII", 0, *divmod((START * SECOND + time) // 10**(9 - digits),
                                                    2**32), len(data), len(data), tail=data)
                       for time, data in records))


def in_turn(*packets):
    return pcap([(number * SECOND, frame(packet)) for number, packet in enumerate(packets)])


def payloads(result, port):
    return [data[14:] for data in result.frames[port]]


def times(result, port):
    return [int((Decimal(packet.time) - START) * SECOND) for packet in result[port]]


@pytest.fixture
def run(tmp_path):
    def run_captures(config=CONFIG, arguments=(), **contents):
        for port, content in contents.items():
            (tmp_path / f"{port}-in").write_bytes(content)
        return replay_files(config, [(port, tmp_path / f"{port}-in") for port in contents],
                            arguments=arguments)
    return run_captures


@pytest.fixture
def attempt(tmp_path):
    """Runs the bare command, in a directory that has weir.yaml and one.pcap."""
    (tmp_path / "weir.yaml").write_text(json.dumps(CONFIG))
    (tmp_path / "one.pcap").write_bytes(in_turn(OUTWARD[4]))

    def run_command(*words, stdin=b""):
        done = subprocess.run([program("weir"), "replay", "-c", "weir.yaml", *words], input=stdin,
                              cwd=tmp_path, capture_output=True, timeout=60)
        return done.returncode, done.stderr.decode()
    return run_command


def sent(directory):
    return json.loads((directory / "stats.json").read_text())["packets"]["sent"]


@pytest.mark.parametrize("container", [pcap, pcapng])
@pytest.mark.parametrize("name", LINKS)
def test_every_link_type_gives_the_same_packets(run, name, container):
    link, header = LINKS[name]
    result = run(lan=container([(0, header(family) + bytes(packet))
                                for family, packet in OUTWARD.items()], link))
    assert payloads(result, "wan") == [one_hop_on(packet) for packet in OUTWARD.values()]


@pytest.mark.parametrize("digits", [6, 9])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("container", [pcap, pcapng])
def test_times_keep_the_precision_of_the_file(run, container, order, digits):
    stamps = [0, 123_456_789, 5 * SECOND + 999_999_999]
    result = run(lan=container([(time, frame(OUTWARD[4])) for time in stamps], order=order,
                               digits=digits))
    assert times(result, "wan") == [time - time % 10**(9 - digits) for time in stamps]


def test_inputs_merge_by_time_whatever_their_precision(run):
    answer = frame(IP(src="198.51.100.2", dst="198.51.100.16") / UDP(sport=9, dport=5000))
    result = run(GATEWAY, lan=pcap([(2000, frame(OUTWARD[4]))]),
                 wan=pcap([(1999, answer), (2001, answer)], digits=9))
    assert times(result, "lan") == [2001]
    assert result.stats["packets"]["dropped"] == 1


def test_the_clock_never_goes_back(run):
    result = run(lan=pcap([(time * SECOND, frame(OUTWARD[4])) for time in (5, 3, 6)]))
    assert times(result, "wan") == [5 * SECOND, 5 * SECOND, 6 * SECOND]


@pytest.mark.parametrize("pause, expired", [(290.0, 0), (310.0, 1), (30 * 365 * 86400.0, 1)])
def test_flows_time_out_by_the_clock_of_the_capture(pause, expired):
    other = IP(src="10.0.0.12", dst="198.51.100.2") / UDP(sport=6000, dport=9)
    flows = replay(GATEWAY, [("lan", OUTWARD[4]), pause, ("lan", other)]).stats["flows"]
    assert (flows["expired"], flows["active"]) == (expired, 2 - expired)


def test_what_waits_at_the_end_stays_held():
    first = fragment(OUTWARD[4] / bytes(100), 64)[0]
    result = replay(GATEWAY, [("lan", first)])
    assert (result.stats["packets"]["held"], result.drops) == (1, {})
    assert "1 still held" in result.output


def test_packets_cut_by_the_snap_length_are_counted_with_advice(run):
    result = run(lan=pcap([(0, frame(OUTWARD[4] / bytes(200))), (0, frame(OUTWARD[4]))], snap=96))
    assert (result.drops, len(result["wan"])) == ({"truncated": 1}, 1)
    assert "-s 0" in result.output


def test_frames_cut_within_their_link_header_are_counted(run):
    assert run(lan=pcap([(0, b""), (0, bytes(13))])).drops == {"truncated": 2}


@pytest.mark.parametrize("size, length", [(1461, None), (4000, 0), (65000, None), (150000, 0)])
def test_segmentation_offload_is_counted_with_advice(run, size, length):
    head = IP(src="10.0.0.11", dst="198.51.100.2", len=length or 0) / TCP(flags="A")
    if length is None:
        head.len = 40 + size
    result = run(lan=pcap([(0, frame(head) + bytes(size))]))
    assert result.drops == {"over-mtu": 1}
    assert "TSO" in result.output


def test_a_vlan_has_its_own_file_and_takes_frames_with_or_without_the_tag(run):
    packet = IP(src="10.0.1.5", dst="198.51.100.2") / UDP(sport=5000, dport=9)
    tagged, stray = (Ether(src="02:00:00:00:00:aa", dst="02:00:00:00:00:01") / Dot1Q(vlan=vlan)
                     / packet for vlan in (100, 7))
    inward = IP(src="198.51.100.2", dst="10.0.1.5") / UDP(sport=9, dport=5000)
    result = run(dmz=in_turn(packet, tagged), lan=in_turn(tagged, stray), wan=in_turn(inward))
    assert payloads(result, "wan") == [one_hop_on(packet)] * 3
    assert result.drops == {"unknown-vlan": 1}
    assert ([each.vlan for each in result["dmz"]], result["lan"]) == ([100], [])


def test_auto_takes_each_packet_on_the_port_that_routes_back_to_its_source(run):
    request = Ether(src="02:00:00:00:00:aa", dst="ff:ff:ff:ff:ff:ff") / ARP(
        hwsrc="02:00:00:00:00:aa", psrc="198.51.100.2", pdst="198.51.100.1")
    stranger = IP(src="192.0.2.9", dst="10.0.0.11") / UDP()
    result = run(auto=in_turn(OUTWARD[4], INWARD, stranger, request))
    assert payloads(result, "lan") == [one_hop_on(INWARD)]
    assert payloads(result, "wan")[0] == one_hop_on(OUTWARD[4])
    assert result["wan"][1][ARP].op == 2
    assert result.drops == {"reverse-path": 1}


def test_the_summary_explains_replies_to_another_nat(run):
    reply = IP(src="198.51.100.2", dst="198.51.100.16") / UDP(sport=9, dport=5000)
    foreign = IP(src="198.51.100.2", dst="198.51.100.16") / UDP(sport=9, dport=61234)
    assert "cannot match" not in run(GATEWAY, auto=in_turn(OUTWARD[4], reply)).output
    assert "2 of the dropped packets look like replies that cannot match" in run(
        GATEWAY, auto=in_turn(OUTWARD[4], reply, foreign, INWARD)).output


@pytest.mark.parametrize("ip", [IP(src="198.51.100.2", dst="203.0.113.10"),
                                IPv6(src="2001:db8:1::2", dst="2001:db8::10")], ids=["4", "6"])
def test_the_summary_explains_a_capture_of_one_side(run, ip):
    def site(**settings):
        web = BALANCER["services"]["web"] | {"listen": endpoint(ip.dst, 80)} | settings
        return BALANCER | {"services": {"web": web}}

    syn, data = ip / TCP(seq=4294967295), ip / TCP(flags="PA", seq=0, ack=71, window=9) / b"GET"
    result = run(site(), ["--trace"], wan=in_turn(syn, data))
    assert result.drops == {"tcp-handshake": 1} and "handshakes cannot finish" in result.output
    assert "seq 4294967295 win 8192 len 0" in result.output
    assert "seq 0 ack 71 win 9 len 3" in result.output
    advised = run(site(), shlex.split(result.output.splitlines()[-1]), wan=in_turn(syn, data))
    assert not advised.drops and len(advised["lan"]) == 1 and "TCP was" not in advised.output
    assert "SYN proxy answers" in run(site(synproxy="always"), wan=in_turn(syn, data)).output
    assert "no connection begins" in run(site(), wan=in_turn(data)).output


def test_a_filter_selects_packets_and_the_trace_keeps_their_numbers(run):
    dying = IP(src="10.0.0.11", dst="198.51.100.2", ttl=1) / UDP(sport=5000, dport=9)
    result = run(arguments=["--trace", "--filter", "ip"],
                 lan=in_turn(OUTWARD[6], OUTWARD[4], dying))
    lines = [line.strip().split(";")[0] for line in result.output.splitlines() if "-in#" in line]
    tuple_text = "udp 10.0.0.11:5000 > 198.51.100.2:9"
    assert lines == [f"0.000000 lan-in#2 received on lan: {tuple_text}, 47 bytes",
                     f"0.000000 lan-in#2 forwarded to wan: {tuple_text}, 47 bytes",
                     f"1.000000 lan-in#3 received on lan: {tuple_text}, 42 bytes",
                     f"1.000000 lan-in#3 dropped as ttl-expired: {tuple_text}, 42 bytes"]
    assert "weir#1 forwarded to lan: icmp 10.0.0.1 > 10.0.0.11" in result.output


def syns(**options):
    return replay(BALANCER, [("wan", IP(src="198.51.100.2", dst="203.0.113.10") / TCP(
        sport=1024 + number, dport=80)) for number in range(150)], gap=1e-6, **options)


def test_the_seed_alone_decides_the_bytes():
    first = syns(workers=3, seed=7)
    assert len(first["lan"]) == 150
    assert syns(workers=3, seed=7).frames == first.frames
    assert syns(workers=3, seed=8).frames != first.frames


def test_neither_the_burst_nor_the_trace_changes_the_bytes():
    single, bursts = syns(burst=1), syns(burst=64)
    assert bursts.frames == single.frames == syns(arguments=["--trace"]).frames
    assert (len(set(times(single, "lan"))), len(set(times(bursts, "lan")))) == (150, 3)


def test_packets_reach_their_owners_unless_sprayed():
    steered, sprayed = syns(workers=3), syns(workers=3, spray=True)
    assert all(worker["received"] > 20 for worker in steered.stats["workers"])
    assert steered.stats["packets"]["handed_off"] == 0
    assert sprayed.stats["packets"]["handed_off"] > 50
    assert len(sprayed["lan"]) == 150


def test_an_empty_capture_gives_empty_files(run):
    assert run(lan=pcap([])).frames == {"wan": [], "lan": [], "dmz": []}


def test_inputs_may_follow_one_option_and_come_from_a_pipe(attempt, tmp_path):
    done = attempt("--in", "lan=one.pcap", "wan=-", "--out", "a/b", stdin=in_turn(INWARD))
    assert done == (0, "")
    assert sent(tmp_path / "a/b") == 2


def test_a_capture_that_ends_within_a_packet_gives_the_rest_and_a_warning(attempt, tmp_path):
    status, errors = attempt("--in", "lan=-", "--out", "out", stdin=in_turn(*[OUTWARD[4]] * 3)[:-5])
    assert (status, sent(tmp_path / "out")) == (0, 2)
    assert "ends in the middle of packet 3" in errors


def test_a_damaged_capture_gives_what_came_before_and_fails(attempt, tmp_path):
    status, errors = attempt("--in", "lan=-", "--out", "out",
                             stdin=in_turn(OUTWARD[4]) + b"\x7f" * 100)
    assert (status, sent(tmp_path / "out")) == (1, 1)
    assert "past packet 1" in errors


def test_an_input_is_never_overwritten(attempt, tmp_path):
    (tmp_path / "one.pcap").rename(tmp_path / "wan.pcap")
    status, errors = attempt("--in", "lan=wan.pcap", "--out", ".")
    assert status == 1 and "would be overwritten" in errors
    assert (tmp_path / "wan.pcap").read_bytes() == in_turn(OUTWARD[4])


def test_a_full_disk_is_an_error(attempt, tmp_path):
    (tmp_path / "wan.pcap").symlink_to("/dev/full")
    status, errors = attempt("--in", "lan=one.pcap", "--out", ".")
    assert status == 1 and "No space left" in errors


@pytest.mark.parametrize("words, stdin, status, cause", [
    ("--in eth0=one.pcap --out out", b"", 1, '"eth0", but the choices are dmz, lan, wan, and auto'),
    ("--in lan=missing --out out", b"", 1, "cannot read missing: No such file"),
    ("--in lan=weir.yaml --out out", b"", 1, "not an uncompressed pcap or pcapng capture"),
    ("--in lan=- --out out", b"", 1, "not an uncompressed pcap or pcapng capture"),
    ("--in lan=- --out out", pcap([], link=105), 1, "link type 802.11"),
    ("--in lan=one.pcap --out out --filter prot", b"", 1, "syntax error"),
    ("--in lan=one.pcap --out weir.yaml/out", b"", 1, "Not a directory"),
    ("--in one.pcap --out out", b"", 2, "--in takes PORT=CAPTURE"),
    ("--in lan=- wan=- --out out", b"", 2, "only one capture"),
    ("--in lan=one.pcap", b"", 2, "--out DIR is missing"),
    ("--in lan=one.pcap --out out --burst 65", b"", 2, "from 1 to 64"),
    ("--in lan=one.pcap --out out --seed -1", b"", 2, "--seed takes a number"),
])
def test_errors_name_their_cause(attempt, tmp_path, words, stdin, status, cause):
    found, errors = attempt(*words.split(), stdin=stdin)
    assert found == status and cause in errors
    assert not (tmp_path / "out").exists()


def test_it_needs_no_privileges():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o777)
        shutil.copy(program("weir"), directory)
        (directory / "weir.yaml").write_text(json.dumps(CONFIG))
        done = subprocess.run("./weir replay -c weir.yaml --in lan=- --out .".split(),
                              input=in_turn(OUTWARD[4]), cwd=directory, capture_output=True,
                              env={"XDG_RUNTIME_DIR": name}, timeout=60,
                              user=None if os.geteuid() else "nobody")
        assert (done.returncode, done.stderr, sent(directory)) == (0, b"", 1)
