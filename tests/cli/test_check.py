"""`weir check`, on odd files and on large ones."""

import json
from ipaddress import IPv4Address

import pytest
import yaml

from lab.support import ROOT, assert_accepted, run_program

BALANCER = (ROOT / "config/balancer.yaml").read_text()
PORT = "ports: {wan: {device: tap:wan, addresses: [10.0.0.1/8]}}\n"
POOL = "pools: {p: {addresses: 192.0.2.1}}\n"
DEFAULT_ROUTE = "routes: [{to: 0.0.0.0/0, via: 10.0.0.254}]\n"
EXCEPT = "snat: {s: {from: 10.1.0.0/16, except: 10.2.0.0/16, out: wan, pool: p}}\n"


def check(directory, text):
    (directory / "weir.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run_program("weir", "check", "-c", "weir.yaml", cwd=directory)


def address(base, offset):
    return IPv4Address(base) + offset


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_errors_keep_their_place_in_any_encoding(tmp_path, encoding):
    text = "# Büro…\n" + PORT + "pools: {büro: {adresses: 10.0.0.2}}\nidle: never\n"
    result = check(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        'weir.yaml:3:16: unknown key "adresses"; did you mean "addresses"?',
        'weir.yaml:4:7: idle: "never" is not sleep or poll']


NOT_TEXT = "this is not text in UTF-8 or UTF-16 with a byte order mark; convert it with iconv"


@pytest.mark.parametrize("encoding, message", [
    ("cp1252", "2:4: invalid leading UTF-8 octet"),
    ("utf-16-le", "1:2: control character 0x00"), ("utf-16-be", "1:1: control character 0x00")])
def test_another_encoding_is_refused_at_its_first_byte(tmp_path, encoding, message):
    result = check(tmp_path, ("#\r\n# Büro…\r\n" + PORT).encode(encoding))
    assert (result.returncode, result.stderr) == (1, f"weir.yaml:{message}: {NOT_TEXT}\n")


@pytest.mark.parametrize("text, message", [
    ("#\r\n%TAG ! x\r\n---", "2:1: %TAG directives are not supported"),
    ("# 😀\r\nports:\r\n\ta: b", "3:1: a tab indents this line; YAML takes only spaces there"),
    ("#\r\n# 😀\x01", "2:4: control character 0x01: remove it")])
def test_bad_yaml_in_utf16_keeps_its_place_and_cause(tmp_path, text, message):
    assert check(tmp_path, text.encode("utf-16")).stderr == f"weir.yaml:{message}\n"


def test_json_indented_with_tabs_is_accepted(tmp_path):
    assert_accepted(check(tmp_path, json.dumps(yaml.safe_load(BALANCER), indent="\t")))


@pytest.mark.parametrize("path, cause", [
    ("missing.yaml", "No such file"), (".", "Is a directory"), ("/dev/zero", "limit of 32 MiB")])
def test_an_unreadable_file_names_its_cause(tmp_path, path, cause):
    result = run_program("weir", "check", "-c", path, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{path}:") and cause in result.stderr


def many_services():
    return "services:\n" + "".join(
        f"  s{i}:\n    listen: {address('172.16.0.0', i)}:80\n    mode: dnat\n    backends:\n"
        + "".join(f"      - {address('10.1.0.0', 17 * i + j)}:80\n" for j in range(17))
        for i in range(2300))


def many_mappings():
    return "static-nat:\n" + "".join(
        f"  m{i}: {{inside: {address('10.1.0.0', i)}, outside: {address('100.64.0.0', i)}, "
        "out: wan}\n" for i in range(100000))


def long_lists():
    prefixes = ", ".join(f"{address('16.0.0.0', i << 8)}/24" for i in range(100000))
    return (f"services:\n  s: {{listen: 192.0.2.1:80, mode: dnat,\n"
            f"    allow: [{prefixes}],\n    deny: [{prefixes}]}}\n")


@pytest.mark.parametrize("section", [many_services, long_lists])
def test_large_files_are_accepted(tmp_path, section):
    assert_accepted(check(tmp_path, PORT + section()))


def test_one_overlap_and_nothing_else_is_found_among_many_mappings(tmp_path):
    late = "  late: {inside: 10.200.0.1, outside: 100.64.1.0, out: wan}\n"
    result = check(tmp_path, PORT + many_mappings() + late)
    assert [line for line in result.stderr.splitlines() if "shares CPU" not in line] == [
        'weir.yaml:100003:39: outside: overlaps static-nat rule "m256" on line 259']


def test_a_default_may_be_written_as_off_or_on(tmp_path):
    service = ("services: {s: {listen: 192.0.2.1:80, mode: dnat, backends: [10.0.0.2], "
               "persistence: off}}\n")
    file = tmp_path / "weir.yaml"
    file.write_text(PORT + "control: {metrics: off, state-file: On}\n" + service)
    written = run_program("tests/rewrite_config", file)
    assert written.returncode == 0, written.stderr
    config = yaml.safe_load(written.stdout)
    assert "control" not in config and "persistence" not in config["services"]["s"]


def test_a_vlan_may_name_its_parent_in_any_case(tmp_path):
    assert_accepted(check(tmp_path, "ports: {wan: {device: tap:wan}, "
                                    "v: {device: {parent: WAN, vlan: 7}}}"))


@pytest.mark.parametrize("text, warnings", [
    ("pools: {p: {addresses: 10.0.0.0/24}}\nroutes: [{to: 0.0.0.0/0, via: 10.0.0.254}]\n"
     "services: {s: {listen: 192.0.2.1:80, pool: p, backends: [10.0.0.11, 10.0.1.11]}}",
     ["3:10: warning: this gateway is unreachable: its address lies in pool",
      "4:58: warning: this backend is unreachable: its address lies in pool"]),
    ("services: {s: {listen: 192.0.2.1:80, mode: dnat, health: {type: tcp, path: /up}}}",
     ["path and host have no effect"]),
    (POOL + DEFAULT_ROUTE + EXCEPT,
     ['4:39: warning: except: packets for these addresses are dropped, unless "forwarding"']),
    (POOL + DEFAULT_ROUTE + EXCEPT + "forwarding: true", []),
    (POOL + "snat: {s: {from: 10.1.0.0/16, out: wan, pool: p}}\nnat64: {n: {out: wan, pool: p}}",
     2 * ['warning: out: no IPv4 route uses port "wan"']),
    ("static-nat: {s: {inside: 'fd00::1', outside: '2001:db8::1', out: wan}}",
     ['warning: out: no IPv6 route uses port "wan"'])])
def test_a_setting_that_cannot_work_as_meant_gets_a_warning(tmp_path, text, warnings):
    result = check(tmp_path, PORT + text)
    assert result.returncode == 0
    assert all(warning in line
               for warning, line in zip(warnings, result.stderr.splitlines(), strict=True))


def test_a_service_that_takes_the_host_s_port_gets_a_warning(tmp_path):
    result = check(tmp_path, PORT.replace("}}", ", host-allow: [tcp/22]}}")
                   + "services: {all: {listen: '10.0.0.1:*', mode: dnat, backends: [10.0.0.9]}}")
    assert 'service "all" takes these packets instead of the host' in result.stderr


@pytest.mark.parametrize("health, warning", [
    ("type: exec, command: [sh]", None), ("type: exec, command: [/bin/sh]", None),
    ("type: exec, command: [no-such-program]", '"no-such-program" is not in /usr/local/sbin:'),
    ("type: exec, command: [/etc/passwd]", '"/etc/passwd" is not executable'),
    ("type: https, verify: true, ca-file: /no/ca.pem", 'ca-file "/no/ca.pem" does not exist')])
def test_a_check_that_lacks_its_file_gets_a_warning(tmp_path, health, warning):
    health = f"health: {{{health}}}"
    for keys in (f"backends: [10.0.0.5], {health}", f"backends: [{{dns: app, {health}}}]",
                 f"backends: [{{address: 10.0.0.5, {health}}}]"):
        result = check(tmp_path, PORT + DEFAULT_ROUTE + POOL +
                       f"services: {{web: {{listen: 192.0.2.9:80, pool: p, {keys}}}}}\n")
        assert result.returncode == 0, result.stderr
        assert warning in result.stdout if warning else result.stdout == "weir.yaml: ok\n"
