"""`weir lookup` on deterministic rules, and on logs that are whole, damaged or from a pair."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
from datetime import datetime

import pytest

from lab.gateway_fixture import office
from lab.nat_log import lookup
from lab.support import run_program

PUBLIC = ("203.0.113.99", 40000)
A, B = "100.64.0.7", "100.64.0.8"
POOL = {"pool": "public", "addresses": [{"first": PUBLIC[0], "count": 1}], "first_port": 1024,
        "last_port": 65535, "standby": False}


def at(clock):
    return f"2026-05-01T{clock}.000Z"


def run(name, *events, node="", nodes=1, standby=False):
    """The lines of a run. An event is its time, its name and its members."""
    start = events[0][0]
    first = [(start, "start", {"forwarding": False}),
             (start, "restating", {"node": node, "nodes": nodes}),
             (start, "pool-start", POOL | {"standby": standby}),
             (start, "restated", {"since": at(start)})]
    return [json.dumps({"time": at(clock), "run": name * 12, "seq": seq, "event": event, **members},
                       separators=(",", ":")) + "\n"
            for seq, (clock, event, members) in enumerate([*first, *events], 1)]


def mark(clock):
    return clock, "mark", {}


def stop(clock):
    return clock, "stop", {"forwarding": False}


def block(clock, phase, host, since=None):
    return clock, f"block-{phase}", {"public": PUBLIC[0], "first_port": 39936, "last_port": 40447,
                                     "inside": host, "since": at(since or clock)}


def flow(clock, host, protocol, remote):
    return clock, "flow-start", {"public": PUBLIC[0], "port": PUBLIC[1], "protocol": protocol,
                                 "inside": host, "inside_port": 5000, "remote": remote,
                                 "remote_port": 443}


def mapping(clock, phase, host, since=None, **more):
    return clock, f"mapping-{phase}", {"public": PUBLIC[0], "port": PUBLIC[1], "protocol": "tcp",
                                       "inside": host, "inside_port": 5000,
                                       "since": at(since or clock), **more}


HANDOVER = run("a", block("12:00:00", "start", A), block("12:03:10", "end", A, "12:00:00"),
               block("12:03:40", "start", B), mark("12:10:00"), stop("12:20:00"))


@pytest.fixture
def site(tmp_path):
    def write(more=(), **rule):
        config = office(addresses=[PUBLIC[0]], **{"from": ["100.64.0.0/26"], **rule})
        file = tmp_path / "weir.yaml"
        file.write_text(json.dumps(config | {"nat-log": {"file": str(tmp_path / "nat.jsonl")},
                                             "control": {"socket": str(tmp_path / "socket")},
                                             **dict(more)}))
        return file
    return write


@pytest.fixture
def ask(site, tmp_path):
    def ask(lines, clock, *options):
        (tmp_path / "nat.jsonl").write_text("".join(lines))
        return lookup(site(port_block=512), PUBLIC, "--at", f"2026-05-01 {clock} UTC", *options)
    return ask


def record(config, *lines, modified="12:30:00"):
    """Writes weir's history of its rules. A line is (since, rules), an until, or raw bytes."""
    def ms(clock):
        return int(datetime.fromisoformat(f"2026-05-01T{clock}+00:00").timestamp() * 1000)

    name = hashlib.sha256(bytes(config.with_name("socket"))).hexdigest()[:8]
    file = config.with_name(f"weir-{name}.rules")
    file.write_bytes(b"".join((line if isinstance(line, bytes) else json.dumps(
        {"until": ms(line)} if isinstance(line, str) else {"since": ms(line[0]), "rules": line[1]}
    ).encode()) + b"\n" for line in lines))
    os.utime(file, (0, ms(modified) // 1000))
    return file


def subscribers(prefix, **more):
    return {"pools": [POOL | {"deterministic": {"from": [prefix], "ipv4_prefix": 32,
                                                "ipv6_prefix": 64, "nat64": False}}], **more}


def uncertain(*hosts):
    return 3, [f"{host} (uncertain)" for host in hosts]


@pytest.mark.parametrize("clock, answer", [
    ("12:02", (0, [A])), ("12:03", uncertain(A, B)), ("12:03:09", (0, [A])), ("12:03:20", (1, [])),
    ("12:03:40", (0, [B])), ("12:19", (0, [B])), ("12:21", uncertain()),
    ("11:00", uncertain())])
def test_a_block_that_changes_hands(ask, clock, answer):
    assert ask(HANDOVER, clock) == answer


def test_rotated_and_compressed_files_are_read_in_any_order_and_twice(ask, tmp_path):
    for name, module, part in (("-20260501.gz", gzip, HANDOVER[:5]), (".2.xz", lzma, HANDOVER[3:6]),
                               (".7.bz2", bz2, HANDOVER[6:8])):
        (tmp_path / f"nat.jsonl{name}").write_bytes(module.compress("".join(part).encode()))
    assert ask([], "12:02") == (0, [A]) and ask([], "12:05") == (0, [B])
    (tmp_path / "nat.jsonl.2.xz").write_bytes((tmp_path / "nat.jsonl.2.xz").read_bytes()[:40])
    assert ask([], "12:02") == uncertain(A)


def test_lines_may_have_been_written_anew_by_another_program(ask):
    def rewritten(line):
        line = line.replace("T12:", " 17:").replace('.000Z"', '+05:00"')
        return json.dumps(json.loads(line), sort_keys=True) + "\r\n"

    assert ask(["\ufeff", *map(rewritten, reversed(HANDOVER))], "12:03:09") == (0, [A])


def test_a_missing_line_is_noticed(ask):
    assert ask(HANDOVER[:5] + HANDOVER[7:], "12:05") == uncertain(A)
    assert ask(HANDOVER[:6] + [HANDOVER[6][:90] + "\n"] + HANDOVER[7:], "12:05") == uncertain()


def test_a_line_that_is_missing_within_a_restatement_s_first_instant_is_noticed(ask):
    log = run("a", mark("12:00:00"), ("12:01:00", "restating", {"node": "", "nodes": 1}),
              mapping("12:01:00", "held", A), ("12:01:00", "restated", {"since": at("12:01:00")}),
              mark("12:10:00"))
    assert ask(log, "12:05") == (0, [A])
    assert ask(log[:6] + log[7:], "12:05") == uncertain()


def test_a_block_may_change_hands_within_an_instant(ask):
    start, end = block("12:00:00", "start", A), block("12:00:00", "end", A)
    assert ask(run("a", start, end, start, mark("12:10:00")), "12:05") == (0, [A])
    log = run("a", start, block("12:03:00", "end", A, "12:00:00"), block("12:03:00", "start", B),
              mark("12:10:00"))
    assert ask(log[:6] + log[7:], "12:03:00.000") == uncertain(A)


def test_a_crash_leaves_doubt_unless_the_block_came_back(ask):
    crashed = run("a", block("12:00:00", "start", A), mark("12:03:00"))
    assert ask(crashed, "12:02") == (0, [A]) and ask(crashed, "12:03") == uncertain(A)
    without = crashed + run("b", mark("12:03:30"), mark("12:10:00"))
    assert ask(without, "12:03") == uncertain(A) and ask(without, "12:04") == (1, [])
    restored = crashed + run("b", block("12:03:30", "held", A), mark("12:10:00"))
    assert ask(restored, "12:03") == (0, [A])


def test_a_whole_run_may_be_missing_between_two_files(ask, tmp_path):
    crashed = run("a", block("12:00:00", "start", A), mark("12:03:00"))
    later = run("c", block("12:30:00", "held", A), mark("12:40:00"))
    assert ask(HANDOVER + later, "12:25") == (1, [])
    for earlier, answer in ((crashed, uncertain(A)), (HANDOVER, uncertain())):
        (tmp_path / "nat.jsonl.2").write_text("".join(earlier))
        assert ask(later, "12:25") == answer


def test_a_standby_s_log_is_not_believed_alone(ask, tmp_path):
    standby = run("b", block("12:00:00", "start", A), mark("12:10:00"), node="b", nodes=2,
                  standby=True)
    assert ask(standby, "12:02") == uncertain(A)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/log").write_text("".join(run(
        "a", block("12:00:00", "start", A), block("12:03:10", "end", A, "12:00:00"),
        block("12:03:40", "start", B), mark("12:10:00"), node="a", nodes=2)))
    assert ask(standby, "12:02", "--log", tmp_path / "a") == (0, [A])
    assert ask(standby, "12:05", "--log", tmp_path / "a") == uncertain(A, B)


def test_the_protocol_and_the_remote_end_tell_flows_apart(ask):
    log = run("a", flow("12:00:00", A, "tcp", "192.0.2.1"), flow("12:00:01", B, "tcp", "192.0.2.2"),
              flow("12:00:02", B, "udp", "192.0.2.1"), mark("12:10:00"))
    assert ask(log, "12:05", "--protocol", "tcp") == uncertain(A, B)
    assert ask(log, "12:05", "--protocol", "TCP", "--remote", "192.0.2.1:443") == (0, [A])
    assert ask(log, "12:05", "--protocol", "udp") == (0, [B])


def test_a_mapping_overrules_the_block_around_it_while_the_port_is_its_alone(ask):
    def log(**more):
        return run("a", block("12:00:00", "start", B), mapping("12:01:00", "start", A, "12:00:00"),
                   mapping("12:05:00", "end", A, "12:00:00", **more), mark("12:10:00"))

    assert ask(log(), "12:02", "--protocol", "tcp") == (0, [A])
    assert ask(log(), "12:02", "--protocol", "udp") == (0, [B])
    assert ask(log(), "12:02") == uncertain(A, B)
    for clock in ("12:00:30", "12:05:00.000"):
        assert ask(log(), clock, "--protocol", "tcp") == uncertain(A, B)
    assert ask(log(shared=True), "12:02", "--protocol", "tcp") == uncertain(A, B)


def test_the_evidence_names_a_connection_once_and_only_the_options_that_help(site, tmp_path):
    def evidence(lines, clock, *options):
        (tmp_path / "nat.jsonl").write_text("".join(lines))
        return run_program("weir", "lookup", "-c", site({"workers": [0]}), "203.0.113.99:40000",
                           "--at", f"2026-05-01 {clock} UTC", *options).stderr

    shared = (run("a", block("12:00:00", "start", B), mapping("12:00:00", "start", A, shared=True),
                  stop("12:05:00"))
              + run("b", mapping("12:05:10", "start", A, "12:00:01"), mark("12:10:00")))
    text = evidence(shared, "12:02")
    assert text.count(f"{A}:5000 had it") == 1 and "until at least 2026-05-01T12:09:59" in text
    assert "then; --protocol may tell" in text and "shares CPU" not in text
    assert "cannot tell them apart" in evidence(shared, "12:02", "--protocol", "tcp")
    assert "then; a more exact --at may tell" in evidence(HANDOVER, "12:03")


def test_an_address_may_be_written_as_a_socket_of_both_families_has_it(site):
    assert lookup(site(deterministic=True), (f"::ffff:{PUBLIC[0]}", PUBLIC[1])) == (
        0, ["100.64.0.38"])


def test_a_static_rule_answers_beside_the_log(site, tmp_path):
    (tmp_path / "nat.jsonl").write_text("".join(HANDOVER))
    config = site({"static-nat": {
        "dmz": {"inside": "10.0.1.0/24", "outside": "192.0.2.0/24", "out": "wan"},
        "npt": {"inside": "fd01:203:405::/48", "outside": "2001:db8:5::/48", "out": "wan",
                "checksum-neutral": True}}})
    then = ("--at", "2026-05-01 12:02 UTC")
    assert lookup(config, ("192.0.2.7", 80), *then) == uncertain("10.0.1.7")
    record(config, ("12:00:00", {"static": [{"inside": "10.0.1.0/24", "outside": "192.0.2.0/24"}]}))
    assert lookup(config, ("192.0.2.7", 80), *then) == (0, ["10.0.1.7"])
    assert lookup(config, ("2001:db8:5:d54c::1234", 80)) == (0, ["fd01:203:405:1::1234"])


def test_a_rule_is_not_believed_without_the_log_that_it_should_have(site):
    config = site(deterministic=True)
    record(config, ("12:00:00", subscribers("100.64.0.0/26", log=str(config.with_name("lost")))))
    assert lookup(config, PUBLIC, "--at", "2026-05-01 12:02 UTC") == uncertain("100.64.0.38")


def test_a_deterministic_rule_needs_no_log_and_answers_both_ways(site):
    config = site(deterministic=True)
    assert lookup(config, PUBLIC) == (0, ["100.64.0.38"])
    assert run_program("weir", "lookup", "-c", config, "100.64.0.38").stdout == (
        "203.0.113.99:39328-40335\n")
    assert lookup(config, (PUBLIC[0], 1023)) == (1, [])


def test_a_rule_is_said_to_be_younger_than_the_question(site):
    config = site({"nat-log": {}}, deterministic=True)
    os.utime(config, (0, 0))
    record(config, ("12:03:00", subscribers("100.64.0.0/26")))
    for clock, warns in (("12:02", True), ("12:04", False)):
        for asked in ("203.0.113.99:40000", "100.64.0.38"):
            done = run_program("weir", "lookup", "-c", config, asked, "--at",
                               f"2026-05-01 {clock} UTC")
            assert ("has none for that time" in done.stderr) == warns
            assert (done.returncode, "(uncertain)" in done.stdout) == (3 * warns, warns)


def test_the_history_of_the_rules_is_believed_only_as_far_as_it_goes(site):
    def at_times(*clocks):
        return [lookup(config, PUBLIC, "--at", f"2026-05-01 {clock} UTC") for clock in clocks]

    config = site({"nat-log": {}}, deterministic=True)
    first = "12:00:00", subscribers("100.64.0.0/27")
    second = "12:10:30", subscribers("100.64.0.0/28")
    by_first, by_second, by_file = "100.64.0.19", "100.64.0.9", "100.64.0.38"
    file = record(config, first, "12:10:30", second)
    assert at_times("12:05", "12:10", "12:20", "12:30") == [
        (0, [by_first]), uncertain(by_first), (0, [by_second]), uncertain(by_file)]
    file.rename(f"{file}.1")
    record(config, second, modified="12:40:00")
    assert at_times("12:05", "12:20", "12:30") == [(0, [by_first])] + 2 * [(0, [by_second])]
    os.remove(f"{file}.1")
    record(config, first, b'{"unt', "12:20:00")
    assert at_times("12:05") == [uncertain(by_file)]
    record(config, first, "12:20:00", second)  # the clock was set back
    assert at_times("12:15") == [uncertain(by_first)]


@pytest.mark.parametrize("words, status, cause", [
    (["203.0.113.99:40000", "--at", "2026-05-01 12:03"], 2, "has no zone"),
    (["203.0.113.99:40000", "--at", "2026-05-01", "12:03", "UTC"], 2, "put a time in quotes"),
    (["203.0.113.99:40000", "--at", "2999-05-01 12:03 UTC"], 1, "is in the future"),
    (["203.0.113.99"], 2, "give a port"), (["203.0.113.99:70000"], 2, "is not ADDR:PORT"),
    (["203.0.113.99:40000", "--log", "/nonexistent"], 1, "there is no log at /nonexistent")])
def test_a_question_that_cannot_be_answered_gets_the_cause(site, tmp_path, words, status, cause):
    (tmp_path / "nat.jsonl").write_text("".join(HANDOVER))
    done = run_program("weir", "lookup", "-c", site(), *words)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr


@pytest.mark.parametrize("missing", [slice(0, 3), slice(1, 3), slice(2, 3), slice(4, 5)])
def test_a_gap_in_the_millisecond_of_a_restatement_is_not_mended_by_it(ask, missing):
    lines = run("a", block("12:00:00", "start", A), mark("12:00:00"), mark("12:10:00"))
    del lines[missing]
    assert ask(lines, "12:05")[0] == 3
