"""`weir import` on files in the dialects of IPVS, Alibaba's LVS, DPVS and keepalived."""

import os
from functools import partial
from pathlib import Path

import pytest
import yaml

from lab.support import run_program

SAMPLES = Path(__file__).parent / "samples"
weir = partial(run_program, "weir")
WEB = "virtual_server 203.0.113.1 80 {\nprotocol TCP\n"


def imported(directory, text):
    """The configuration, which `weir check` has accepted, and the notes by line."""
    (directory / "old").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = weir("import", "old", cwd=directory)
    assert result.returncode == 0, result.stderr
    checked = weir("check", "-c", "/dev/stdin", input=result.stdout)
    assert checked.returncode == 0, checked.stderr
    notes = result.stderr.splitlines()
    assert all(f"# {note}\n" in result.stdout for note in notes)
    return yaml.safe_load(result.stdout), notes


def test_ipvsadm_save(tmp_path):
    config, notes = imported(tmp_path, (SAMPLES / "ipvsadm-save.txt").read_text())
    assert notes == []
    assert config["pools"] == {"local-1": {"addresses": ["10.0.0.101-10.0.0.102"]}}
    assert config["services"] == {
        "tcp-203.0.113.1-80": {
            "listen": "203.0.113.1:80", "mode": "dnat", "scheduler": "round-robin",
            "persistence": {"timeout": "10m", "ipv4-prefix": 24},
            "backends": [{"address": "10.0.0.11:8080", "weight": 3, "max-connections": 500},
                         {"address": "10.0.0.12:8080", "weight": 0}]},
        "udp-203.0.113.1-53": {
            "listen": "203.0.113.1:53", "protocol": "udp", "mode": "gue", "gue-port": 7000,
            "one-packet": True, "backends": ["10.0.0.21:53"]},
        "tcp-2001:db8:9::1": {
            "listen": "[2001:db8:9::1]:*", "mode": "dsr", "scheduler": "source-hash",
            "persistence": {"timeout": "1m", "ipv6-prefix": 64}, "backends": ["2001:db8::21"]},
        "tcp-203.0.113.2-443": {
            "listen": "203.0.113.2:443", "pool": "local-1", "scheduler": "least-connections",
            "client-address": "toa", "synproxy": "always",
            "timeouts": {"tcp-established": "1m30s"}, "backends": ["10.0.0.31:443"]},
    }


def test_keepalived(tmp_path):
    config, notes = imported(tmp_path, (SAMPLES / "keepalived.conf").read_text())
    defaults = {"interval": "30s500ms", "timeout": "5s", "fall": 2, "rise": 1,
                "on-down": "reset"}
    pair = {"pool": "inside", "scheduler": "source-hash", "client-address": "proxy-v2",
            "synproxy": "always", "deny": ["192.0.2.7", "192.0.2.8/31"],
            "health": {"type": "tcp", "port": 9000, **defaults}, "backends": ["10.0.0.31:443"]}
    assert notes == []
    assert config["pools"] == {"inside": {"addresses": ["10.0.0.101-10.0.0.104"]}}
    assert config["services"] == {
        "tcp-203.0.113.1-80": {
            "listen": "203.0.113.1:80", "mode": "dnat", "scheduler": "round-robin",
            "persistence": "6m",
            "health": {"type": "http", "path": "/healthz", "host": "shop.example",
                       "status": [200, "301-302"], "expect": "all well", "interval": "2s500ms",
                       "timeout": "2s", "fall": 4, "rise": 1, "on-down": "reset"},
            "backends": [{"address": "10.0.0.11:8080", "weight": 3, "max-connections": 500},
                         {"address": "10.0.0.99:80", "backup": True, "health": "none"}]},
        "tcp-pair": {"listen": ["203.0.113.2:443", "203.0.113.3:443"], **pair},
        "udp-203.0.113.4-53": {
            "listen": "203.0.113.4:53", "protocol": "udp", "mode": "dnat",
            "scheduler": "least-connections", "backends": ["10.0.0.41:53"],
            "health": {"type": "udp", "send": "hex:00ff01", "expect": "ok", **defaults}},
    }


# Each line, and what must be said of it.
LOSSY_IPVSADM = [
    ("-A -t 203.0.113.1:0 -s rr -p 5", "is split around"),
    ("-A -t 203.0.113.1:80 -s rr", "ignores weights"),
    ("-a -t 203.0.113.1:80 -r 10.0.0.1:80 -m -w 1 -y 5", '"-y 5" is not carried over'),
    ("-a -t 203.0.113.1:80 -r 10.0.0.2:80 -m -w 2", None),
    ("-a -t 203.0.113.1:80 -r 10.0.0.2:80 -m -w 2", "repeats"),
    ("-a -t 203.0.113.1:80 -r 10.0.0.3:80 -g", "a service has one mode"),
    ("-a -t 203.0.113.1:80 -r [fd00::3]:80 -m", "is IPv6, unlike its service"),
    ("-a -t 203.0.113.1:80 -r web1:http -m", "ipvsadm-save -n"),
    ("-a -t 203.0.113.9:80 -r 10.0.0.1:80 -m", "no -A line"),
    ("-A -f 7 -s rr", "only TCP and UDP services"),
    ("-D -t 203.0.113.1:80", "only commands that add"),
    ("ipvsadm -A -u 203.0.113.2:53 --scheduler=dh", "maglev takes its place"),
    ("-a -u 203.0.113.2:53 -r 10.0.0.1:53 -i --tun-type gre", "by nothing else"),
    ("-A -t 203.0.113.3:80 -s wrr", 'put yours in the pool "change-me"'),
    ("-a -t 203.0.113.3:80 -r 10.0.0.1:80 -b --novel 1", '"--novel 1" is not carried over'),
]
LOSSY_KEEPALIVED = [
    ("vrrp_instance one {", "needs a virtual_router_id and an interface"),
    ("  authentication { auth_pass secret }", None),
    ("}", None),
    ("$PORT=80", "not expanded"),
    ("include nowhere/*.conf", "no such file"),
    ("virtual_server fwmark 1 { lb_algo rr }", "listen on an address"),
    ("virtual_server group missing {}", "no such group"),
    ("virtual_server 203.0.113.2 80 { protocol SCTP }", "TCP or UDP"),
    ("virtual_server 203.0.113.1 80 {", None),
    ("  protocol TCP", None),
    ("  lb_kind NAT", "a later line replaces it"),
    ("  lb_kind DR", None),
    ("  syn_proxy", "needs TCP, and NAT or FULLNAT"),
    ("  real_server 10.0.0.1 81 {", "port 81 is not carried over"),
    ("    weight heavy", "not a whole number"),
    ("    uthreshold 5 inhibit_on_failure", 'from "inhibit_on_failure" on'),
    ("    SSL_GET {", None),
    ("      url { path /first", None),
    ("            digest 00 }", "no digest"),
    ("      url { path /second }", "one path"),
    ("    }", None),
    ("    MISC_CHECK { misc_path /bin/true }", "one health check"),
    ("  }", None),
    ("  real_server 10.0.0.2 80 { PING_CHECK }", None),
    ("}", None),
    ("}", "closes nothing"),
]


@pytest.mark.parametrize("rows", [LOSSY_IPVSADM, LOSSY_KEEPALIVED], ids=["ipvsadm", "keepalived"])
def test_everything_left_out_is_named_by_line(tmp_path, rows):
    config, notes = imported(tmp_path, "\n".join(line for line, _ in rows))
    expected = [(number, cause) for number, (_, cause) in enumerate(rows, 1) if cause]
    assert [int(note.split(":")[1]) for note in notes] == [number for number, _ in expected], notes
    for note, (_, cause) in zip(notes, expected):
        assert cause in note
    assert "secret" not in "".join(notes)
    backends = config["services"]["tcp-203.0.113.1-80"]["backends"]
    assert len(backends) == 2


def test_included_files_are_read_and_named(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.conf").write_text("real_server 10.0.0.1 80 {\nwarmup 1\n}\n")
    (tmp_path / "parts/b.conf").write_text("real_server 10.0.0.2 80\ninclude b.conf\n")
    config, notes = imported(
        tmp_path, f"{WEB}include parts/*.conf\nomega\n}}\n")
    assert config["services"]["tcp-203.0.113.1-80"]["backends"] == ["10.0.0.1:80", "10.0.0.2:80"]
    assert [note.split(" ")[0] for note in notes] == ["old:4:", "parts/a.conf:2:",
                                                      "parts/b.conf:2:"]


def test_only_plain_files_are_included(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    _, notes = imported(tmp_path, f"{WEB}include pipe\nreal_server 10.0.0.1 80\n}}\n")
    assert notes == ['old:3: "pipe" is not carried over: it is not a plain file']


def test_includes_start_from_a_directory_of_any_name_or_from_the_current_one(tmp_path):
    directory = tmp_path / "lb[1]"
    directory.mkdir()
    (directory / "main").write_text("include part\n")
    (directory / "part").write_text(WEB + "}")
    for result in (weir("import", directory / "main"),
                   weir("import", "-", input="include part\n", cwd=directory)):
        assert list(yaml.safe_load(result.stdout)["services"]) == ["tcp-203.0.113.1-80"]


def test_a_denied_prefix_is_denied_whole(tmp_path):
    prefixes = ["2001:db8::/32", "10.0.0.0/8"]
    config, notes = imported(tmp_path, "-A -t 203.0.113.1:80\n" + "".join(
        f"-U -t 203.0.113.1:80 -k {prefix}\n" for prefix in prefixes))
    assert (config["services"]["tcp-203.0.113.1-80"]["deny"], notes) == (prefixes, [])


def test_every_pool_gets_a_name_of_its_own_that_weir_accepts(tmp_path):
    names = ["local-2", '""', "x" * 200, "change-me"]
    fullnat = "protocol TCP\nlb_kind FNAT\nreal_server 10.0.1.1 80\n"
    config, notes = imported(tmp_path, "".join(
        f"local_address_group {name} {{\n10.0.0.{port}\n}}\n"
        f"virtual_server 203.0.113.1 {port} {{\n{fullnat}laddr_group_name {name}\n}}\n"
        for port, name in enumerate(names, 1)) + f"virtual_server 203.0.113.1 9 {{ {fullnat} }}")
    assert list(config["pools"]) == ["local-2", "local-3", "local-4", "change-me", "local-5"]
    assert len(notes) == 1 and 'put yours in the pool "local-5"' in notes[0]


def test_a_server_that_is_repeated_without_its_port_does_not_cost_the_service(tmp_path):
    config, notes = imported(tmp_path, "-A -t 203.0.113.1:80\n" + "".join(
        f"-a -t 203.0.113.1:80 -r {server} -m\n" for server in ("10.0.0.1:80", "10.0.0.1")))
    assert config["services"]["tcp-203.0.113.1-80"]["backends"] == ["10.0.0.1:80"]
    assert notes == ["old:3: this server is not carried over: it repeats another"]


def test_hostile_text_stays_in_its_comment_or_value(tmp_path):
    config, _ = imported(
        tmp_path, WEB + 'x\u2028idle:\u0085poll\n'
        'real_server 10.0.0.1 80 { HTTP_GET { url { regex "a: b # c\'" } } }\n}')
    assert "idle" not in config
    assert config["services"]["tcp-203.0.113.1-80"]["health"]["expect"] == "a: b # c'"


@pytest.mark.parametrize("text, cause", [
    ("", "no service could be imported"),
    ("Prot LocalAddress:Port Scheduler Flags\nTCP  203.0.113.1:80 rr\n", "ipvsadm-save -n"),
], ids=["empty", "listing"])
def test_a_file_without_services_is_refused(text, cause):
    result = weir("import", "-", input=text)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_it_takes_exactly_one_file():
    assert weir("import").returncode == 2
    assert weir("import", "a", "b").returncode == 2


def only_service(directory, text):
    config, notes = imported(directory, text)
    [service] = config["services"].values()
    return service, "\n".join(notes)


def test_a_sorry_server_does_not_move_the_health_check_and_is_not_checked(tmp_path):
    service, notes = only_service(tmp_path, """virtual_server 203.0.113.1 80 {
        lb_kind DR
        protocol TCP
        real_server 10.0.0.1 80 { TCP_CHECK { connect_port 80 } }
        sorry_server 10.0.0.9 8080
    }""")
    assert service["health"]["type"] == "tcp" and "port" not in service["health"]
    assert service["backends"][1] == {"address": "10.0.0.9", "backup": True, "health": "none"}


@pytest.mark.parametrize("joint", [";", " && ", " ; "])
def test_commands_may_share_a_line(tmp_path, joint):
    commands = ["ipvsadm -A -t 203.0.113.1:80 -s wrr -p",
                "ipvsadm -a -t 203.0.113.1:80 -r 10.0.0.1"]
    service, notes = only_service(tmp_path, joint.join(commands) + " # -w 5; -m\n")
    assert (service, notes) == only_service(tmp_path, "\n".join(commands))
    assert service["persistence"] == "6m" and not notes


def test_a_weight_or_a_granularity_that_does_not_fit_is_named(tmp_path):
    service, notes = only_service(tmp_path, "-A -t 203.0.113.1:80 -s wrr -p 60 -M 24\n"
                                            "-a -t 203.0.113.1:80 -r 10.0.0.1 -w 100000\n")
    assert service["backends"][0]["weight"] == 65535
    assert "is lowered to 65535" in notes and "IPv4 takes a netmask" in notes


@pytest.mark.parametrize("line, backends", [
    ("ipvsadm -a -t 203.0.113.1:80 -r 10.0.0.2 2>&1 -m", 2),
    ('echo "old; ipvsadm -a -t 203.0.113.1:80 -r 10.0.0.2 -m"', 1),
    ("test -e spare && ipvsadm -a -t 203.0.113.1:80 -r 10.0.0.2 -m", 1)])
def test_a_line_is_cut_only_where_the_shell_would_run_both_parts(tmp_path, line, backends):
    service, notes = only_service(tmp_path, "ipvsadm -C; ipvsadm -A -t 203.0.113.1:80 -s rr; "
                                  f"ipvsadm -a -t 203.0.113.1:80 -r 10.0.0.1 -m\n{line}\n")
    assert len(service["backends"]) == backends and notes


def test_vrrp_instances_become_one_role_with_a_port_for_each_interface(tmp_path):
    config, notes = imported(tmp_path, (SAMPLES / "keepalived-pair.conf").read_text())
    assert [note.split(": ")[-1] for note in notes] == [
        "weir runs no scripts on events",
        "virtual_ipaddress_excluded joins virtual-addresses, which adverts list; beside "
        "keepalived, both may be master for a moment until weir repeats keepalived's list"]
    assert config["vrrp"] == {"id": 51, "priority": 150, "version": 2, "preempt": True,
                              "password": "topsecre", "peers": ["10.0.0.3"]}
    assert {name: {key: value for key, value in port.items() if key.startswith("v")}
            for name, port in config["ports"].items()} == {
        "eth0": {"virtual-addresses": ["192.0.2.1", "203.0.113.1", "fe80::1", "2001:db8:9::1"],
                 "vrrp-ipv6-id": 61},
        "enp59s0f1np1": {"virtual-addresses": ["10.0.0.1"], "vrrp-id": 52},
        "eth2": {"virtual-addresses": ["10.0.1.1"]}}
    assert "10.0.0.2/24" in config["ports"]["enp59s0f1np1"]["addresses"]


def instance(name, number, settings=""):
    return (f"vrrp_instance {name} {{\ninterface {name}\nvirtual_router_id {number}\n{settings}\n"
            f"virtual_ipaddress {{\n10.0.{number}.1\n}}\n}}\n")


@pytest.mark.parametrize("text, vrrp, causes", [
    (instance("a", 1), {"version": 2, "preempt": True}, []),
    (instance("a", 1, "nopreempt\nadvert_int 1.6"), {"version": 2, "interval": "2s"}, []),
    (instance("a", 1, "state MASTER\nnopreempt"), {"version": 2, "preempt": True, "priority": 254},
     ["255 becomes 254"]),
    ("global_defs {\nvrrp_version 3\n}\n"
     + instance("a", 1, "nopreempt\nauthentication {\nauth_type PASS\nauth_pass secret\n}"),
     {"interval": "1s"}, ["keepalived ignores it too"]),
    (instance("a", 1, "nopreempt\nauthentication {\nauth_type AH\nauth_pass secret\n}\nuse_vmac"),
     {"version": 2}, ["no AH", "own MAC"]),
    (instance("a", 1, "nopreempt") + instance("b", 2, "priority 90"), {"version": 2},
     ["one role covers the node", "one priority for all"]),
])
def test_keepaliveds_vrrp_defaults_apply_and_losses_are_named(tmp_path, text, vrrp, causes):
    config, notes = imported(tmp_path, text)
    assert config["vrrp"] == {"id": 1} | vrrp
    assert len(notes) == len(causes) and all(map(str.__contains__, notes, causes)), notes
    assert "secret" not in "".join(notes)
