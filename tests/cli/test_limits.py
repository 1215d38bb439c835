"""Input past a limit of docs/limits.md is refused by name, within a cap on memory and CPU time."""

import resource
import subprocess

import pytest

from lab.support import program

MEMORY_CAP = 640 << 20  # of address space
CPU_CAP = 20  # seconds; only a failing test comes near it
PORT = "ports:\n  wan: {device: tap:wan, addresses: [10.0.0.1/8]}\n"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP, CPU_CAP))


def refusal(directory, text, name, *arguments):
    (directory / "input").write_text(text)
    done = subprocess.run([program(name), *arguments, "input"], cwd=directory, preexec_fn=cap,
                          capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr[:1000]
    assert len(done.stderr.splitlines()) <= 2002
    return done.stderr


def lines(count, pattern):
    """`{0}` is a number and `{1}` an address, each different on every line."""
    return "".join(pattern.format(i, f"10.{1 + (i >> 16)}.{i >> 8 & 255}.{i & 255}") + "\n"
                   for i in range(count))


def entries(key, count):
    return f"{key}:\n" + lines(count, "  k{0}: 1")


def items(count):
    return f"[{'1,' * count}]"


def health(setting):
    return f"services: {{a: {{listen: 192.0.2.1:80, mode: dnat, health: {{{setting}}}}}}}"


def port(setting):
    return f"  lan: {{{setting}}}"


CONFIGURATIONS = {
    "file": (lambda: "#" * (32 << 20), "limit of 32 MiB"),
    "aliases": (lambda: "x-0: &a0 [x]\n" + "".join(
        f"x-{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(40)),
        "limit of 4000000 values"),
    "merges": (lambda: "x-0: &a0 {a: 1}\n" + "".join(
        f"x-{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40)),
        "limit of 4000000 values"),
    "values": (lambda: "x-a: " + items(16_000_000), "limit of 4000000 values"),
    "firewall": (lambda: "firewall:\n" + lines(16_001, "- {{deny: all}}"), "limit of 16000"),
    "firewall lists": (lambda: "x-a: &a\n" + lines(1000, "- {1}") + "firewall:\n"
                       + lines(1000, "- {{source: *a, deny: all}}"), "limit of 1000000 ports"),
    "anchors": (lambda: "x-a:\n" + lines(250_001, "- &a{0}"), "limit of 250000 anchors"),
    "nesting": (lambda: "x-a: " + "[" * 1_000_000, "limit of 16 levels"),
    "value": (lambda: "x-a: " + "a" * 30_000_000, "limit of 4096 bytes"),
    "name": (lambda: f"pools: {{{'a' * 129}: {{addresses: 10.0.0.2}}}}", "limit of 128 bytes"),
    "port name": (lambda: f"  {'a' * 33}: {{device: tap:a}}", "limit of 32 bytes"),
    "health path": (lambda: health("type: http, path: /" + "a" * 1024), "limit of 1024 bytes"),
    "health send": (lambda: health("type: udp, send: " + "a" * 1025), "limit of 1024 bytes"),
    "health expect": (lambda: health("type: udp, expect: " + "a" * 1025), "limit of 1024 bytes"),
    "health host": (lambda: health("type: http, host: " + "a" * 256), "limit of 255 bytes"),
    "health status": (lambda: health("type: http, status: " + items(65)), "limit of 64"),
    "path": (lambda: f"control: {{state-file: /{'a' * 1024}}}", "limit of 1024 bytes"),
    "socket path": (lambda: f"control: {{socket: /{'a' * 107}}}", "limit of 107 bytes"),
    "device": (lambda: port("device: vdev:" + "a" * 1020), "limit of 1024 bytes"),
    "eal-args": (lambda: "eal-args: " + items(65), "limit of 64"),
    "eal-arg": (lambda: f"eal-args: [{'a' * 1025}]", "limit of 1024 bytes"),
    "errors": (lambda: lines(100_000, "k{0}: 1"), "the rest are left out"),
    "workers": (lambda: "workers: " + items(65), "65 are more than the limit of 64"),
    "nodes": (lambda: "cluster:\n" + entries(" nodes", 65), "limit of 64"),
    "ports": (lambda: lines(256, "  k{0}: 1"), "limit of 256"),
    "devices": (lambda: lines(32, "  k{0}: {{device: tap:k{0}}}"), "limit of 32 devices"),
    "bond": (lambda: port(f"device: {{bond: {items(9)}}}"), "limit of 8"),
    "addresses": (lambda: port("device: tap:lan, addresses: " + items(65)), "limit of 64"),
    "host-allow": (lambda: port("device: tap:lan, host-allow: " + items(257)), "limit of 256"),
    "routes": (lambda: "routes: " + items(65537), "limit of 65536"),
    "gateways": (lambda: "routes: [{to: 0.0.0.0/0, via: " + items(65) + "}]", "limit of 64"),
    "paths": (lambda: "x-all: &all\n" + lines(64, "- {1}") + "routes:\n" + lines(
        1025, "- {{to: {1}, via: *all, port: wan}}"), "each gateway counted"),
    "standbys": (lambda: "routes:\n" + lines(
        257, "- {{to: 0.0.0.0/0, via: {1}, port: wan, metric: {0}}}"), "limit of 256 gateways"),
    "neighbors": (lambda: entries("neighbors", 65536), "limit of 65535"),
    "pools": (lambda: entries("pools", 4097), "limit of 4096"),
    "pool entries": (lambda: "x-all: &all\n" + lines(5, "- {1}") + "pools:\n" + lines(
        3277, "  p{0}: {{addresses: *all}}"), "16384 entries over all pools"),
    "pool addresses": (lambda: "pools: {a: {addresses: [11.0.0.0/12, 12.0.0.1]}}",
                       "limit of 1048576 addresses"),
    "services": (lambda: entries("services", 10001), "limit of 10000"),
    "addresses of one": (lambda: "services:\n a:\n  listen:\n" + lines(1025, "  - {1}:80"),
                         "1025 are more than the limit of 1024"),
    "addresses of all": (lambda: "services:\n" + "".join(
        f" s{port}:\n  mode: dnat\n  listen:\n" + lines(1024, f"  - {{1}}:{port}")
        for port in range(1, 66)), "limit of 65536 addresses over all services"),
    "backends of one": (lambda: "services:\n a:\n  listen: 192.0.2.1:80\n  mode: dnat\n"
                        "  backends:\n" + lines(65536, "  - {1}"),
                        "limit of 65535 backends in a service"),
    "backends of all": (lambda: "x-all: &all\n" + lines(1000, "- {1}") + "services:\n" + lines(
        101, "  s{0}: {{listen: 192.0.2.1:1{0}, mode: dnat, backends: *all}}"),
        "limit of 100000 backends over all services"),
    "prefixes": (lambda: f"services: {{a: {{deny: {items(1_000_001)}}}}}", "limit of 1000000"),
    "snat": (lambda: entries("snat", 1025), "limit of 1024"),
    "nat64": (lambda: entries("nat64", 1025), "limit of 1024"),
    "static-nat": (lambda: entries("static-nat", 250_001), "limit of 250000"),
    "memory.flows": (lambda: "memory: {flows: 500000001}", "to 500000000"),
    "memory.neighbors": (lambda: "memory: {neighbors: 65536}", "to 65535"),
    "memory.fragments": (lambda: "memory: {fragments: 65536}", "to 65535"),
    "warnings": (lambda: "services:\n" + lines(
        1100, "  s{0}: {{listen: {1}:80, mode: dnat, backends: 192.0.2.1}}")
        + "  again: {listen: 10.1.0.0:80, mode: dnat}", "warning: too many to list"),
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_past_a_limit_is_refused(tmp_path, name):
    text, cause = CONFIGURATIONS[name]
    assert cause in refusal(tmp_path, PORT + text(), "weir", "check", "-c")


def test_what_aliases_kept_small_is_not_saved_too_large_to_load(tmp_path):
    text = "a" * 1000
    services = (f"x-a: &a {{mode: dnat, health: {{type: udp, path: /{text}, send: {text}, "
                f"expect: {text}, host: {text[:255]}}}}}\nservices:\n"
                + lines(10000, f"  {text[:100]}{{0}}: {{{{<<: *a, listen: {{1}}:80}}}}"))
    assert "could not read it again: the new file:1:1: the file is larger" in refusal(
        tmp_path, PORT + services, "tests/rewrite_config")


def test_weirctl_stops_reading_endless_settings():
    with open("/dev/zero") as endless:
        done = subprocess.run([program("weirctl"), "-s", "/missing", "service", "add", "a", "-"],
                              stdin=endless, preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 2 and "less than 1 MiB" in done.stderr


SERVICE = "virtual_server 203.0.113.1 80 {\n"
LOCAL_GROUP = ("local_address_group g{0} {{\n{1}\n}}\n"
               "virtual_server {1} 80 {{\nlb_kind FNAT\nladdr_group_name g{0}\n}}")
IMPORTS = {
    "file": (lambda: "\n" * (33 << 20), "limit of 32 MiB"),
    "line": (lambda: "a" * 16385, "input:1: more than the limit of 16384 bytes in a line"),
    "continued line": (lambda: "-A -t 203.0.113.1:80 \\\n" + "-o \\\n" * 5000, "bytes in a line"),
    "words": (lambda: "a\n" * 16_000_000, "input:4000001: more than the limit of 4000000 words"),
    "blocks": (lambda: "a {\n" * 17, "input:17: more than the limit of 16 nested blocks"),
    "notes": (lambda: SERVICE + "a\n" * 250_001, "limit of 250000 things that are not carried"),
    "includes": (lambda: "include none\n" * 20001, "limit of 20000 included files"),
    "services": (lambda: lines(10001, "virtual_server {1} 80 {{ protocol TCP }}"),
                 "input:10001: more than the limit of 10000 services"),
    "addresses of one": (
        lambda: "virtual_server_group all {\n10.0.0.0/12 80\n}\nvirtual_server group all",
        "input:2: more than the limit of 1024 addresses in a service"),
    "addresses of all": (lambda: "virtual_server_group all {\n10.0.0.0/22 80\n}\n"
                         + "virtual_server group all { protocol TCP }\n" * 65,
                         "limit of 65536 addresses over all services"),
    "backends of one": (lambda: SERVICE + lines(65536, "real_server {1} 80"),
                        "limit of 65535 backends in a service"),
    "backends of all": (lambda: (SERVICE + lines(50001, "real_server {1} 80") + "}\n") * 2,
                        "limit of 100000 backends over all services"),
    "groups": (lambda: "deny_address_group d {\n" + "nonsense\n" * 20000 + "}\n" + lines(
        5000, "virtual_server {1} 80 {{ daddr_group_name d }}"), "limit of 1000000 addresses"),
    "pools": (lambda: lines(4097, LOCAL_GROUP), "limit of 4096 pools"),
    "pool addresses": (lambda: "local_address_group g {\n11.0.0.0/12\n11.16.0.0/12\n}\n" + SERVICE
                       + "lb_kind FNAT\nladdr_group_name g\n}", "limit of 1048576 addresses"),
    "statuses": (lambda: SERVICE + "real_server 10.0.0.1 80 { HTTP_GET { url { status_code"
                 + " 200" * 65, "limit of 64 status codes"),
}


@pytest.mark.parametrize("name", IMPORTS)
def test_an_import_past_a_limit_is_refused(tmp_path, name):
    text, cause = IMPORTS[name]
    assert cause in refusal(tmp_path, text(), "weir", "import")


def test_includes_nest_eight_deep_and_no_further(tmp_path):
    for depth in range(1, 10):
        (tmp_path / str(depth)).write_text(f"include {depth + 1}\n")
    assert refusal(tmp_path, "include 1", "weir", "import") == (
        "8:1: more than the limit of 8 nested includes\n")


def test_included_files_count_towards_the_size(tmp_path):
    (tmp_path / "part").write_text(("#" * 1023 + "\n") * 1024)
    assert refusal(tmp_path, "include part\n" * 100, "weir", "import") == (
        "input:32: more than the limit of 33554432 bytes over all files\n")
