"""`weir import` carries what keepalived and IPVS do without being told, or says that it cannot."""

import re

import pytest

from test_import import WEB, imported, only_service

REAL = "real_server 10.0.0.1 80\n"


def web(directory, settings="", real=""):
    return only_service(directory, f"{WEB}{settings}\nreal_server 10.0.0.1 80 {{\n{real}\n}}\n}}")


def seconds(duration):
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(\D+)", duration))


def test_without_a_protocol_it_is_udp(tmp_path):
    service, notes = only_service(tmp_path, f"virtual_server 203.0.113.1 53 {{\nops\n{REAL}}}")
    assert service["protocol"] == "udp" and service["one-packet"]
    assert notes.startswith("old:1: it has no protocol, so it is UDP")


@pytest.mark.parametrize("text", [
    "virtual_server 203.0.113.1 0 {\nprotocol TCP\nreal_server 10.0.0.1 0\n}",
    "virtual_server 203.0.113.1 {\nprotocol TCP\npersistence_timeout 0\nreal_server 10.0.0.1\n}",
    "virtual_server_group g {\n203.0.113.1 80\n203.0.113.2\n}\n"
    "virtual_server group g {\nprotocol TCP\nreal_server 10.0.0.1\n}",
    "-A -t 203.0.113.1:0"], ids=["port 0", "no port", "one of a group", "ipvsadm"])
def test_port_0_forces_persistence(tmp_path, text):
    config, [note] = imported(tmp_path, text)
    assert {service["persistence"] for service in config["services"].values()} == {"6m"}
    assert "only with persistence" in note


def test_a_netmask_turns_persistence_on_in_keepalived_but_not_in_ipvsadm(tmp_path):
    service, _ = web(tmp_path, "persistence_granularity 255.255.255.0")
    assert service["persistence"] == {"timeout": "6m", "ipv4-prefix": 24}
    service, notes = only_service(tmp_path, "-A -t 203.0.113.1:80 -M 255.255.255.0")
    assert "persistence" not in service and "without -p" in notes


def test_a_persistence_past_the_limit_is_lowered_and_not_lost(tmp_path):
    service, notes = web(tmp_path, "persistence_timeout 2678400")
    assert seconds(service["persistence"]) == 14 * 86400 and "is lowered" in notes


def test_on_port_0_nat_keeps_the_clients_port_but_checks_the_servers(tmp_path):
    service, notes = only_service(tmp_path, "virtual_server 203.0.113.1 0 {\nprotocol TCP\n"
                                            "real_server 10.0.0.1 80 { TCP_CHECK }\n}")
    assert (service["backends"], service["health"]["port"]) == (["10.0.0.1"], 80)
    assert "port 80 is not carried over" in notes


def test_a_service_on_port_0_gets_the_ports_that_no_other_has(tmp_path):
    config, [note] = imported(tmp_path, "".join(
        f"-A -{flag} 203.0.113.1:{port} -p\n-a -{flag} 203.0.113.1:{port} -r 10.0.0.{number} -m\n"
        for number, (flag, port) in enumerate(
            [("t", 443), ("t", 0), ("t", 80), ("t", 81), ("t", 65535), ("u", 53)], 1)))
    rest = config["services"].pop("tcp-203.0.113.1")
    assert {service["listen"].split(":")[1]: service["backends"][0][-1]
            for service in config["services"].values()} == {
        "80": "3", "81": "4", "443": "1", "65535": "5", "53": "6"}
    assert rest["listen"] == [f"203.0.113.1:{ports}" for ports in ("1-79", "82-442", "444-65534")]
    assert rest["backends"] == ["10.0.0.2"] and "persistence" in rest
    assert note.startswith("old:3: service tcp-203.0.113.1 is split")


def test_a_group_is_one_service_without_the_addresses_that_others_have(tmp_path):
    config, notes = imported(tmp_path, (
        f"{WEB}{REAL}}}\n"
        "virtual_server_group web {\n203.0.113.1-2 80\n203.0.113.1 443\n2001:db8::1 443\n"
        "203.0.113.2 0\nfwmark 1\n}\n"
        "virtual_server group web {\nprotocol TCP\nlb_kind DR\npersistence_timeout 60\n"
        "real_server 10.0.0.1 80 { TCP_CHECK }\n}\n"))
    web, rest = (config["services"][name] for name in ("tcp-web", "tcp-web-any-port"))
    assert web["listen"] == ["203.0.113.2:80", "203.0.113.1:443", "[2001:db8::1]:443"]
    assert rest["listen"] == ["203.0.113.2:1-79", "203.0.113.2:81-65535"]
    for service in (web, rest):
        assert (service["backends"], service["health"]["port"]) == (["10.0.0.1"], 80)
    assert "203.0.113.1:80 is left out of service tcp-web" in "".join(notes)
    assert "list the addresses and ports that your rules mark" in "".join(notes)


@pytest.mark.parametrize("name, expected", [("a.b", "udp-a.b"), ("a" * 128, "udp-line-4")],
                         ids=["its own", "too long"])
def test_a_groups_service_gets_a_valid_name(tmp_path, name, expected):
    config, _ = imported(tmp_path, f"virtual_server_group {name} {{\n203.0.113.1 53\n}}\n"
                                   f"virtual_server group {name} {{\n{REAL}}}")
    assert list(config["services"]) == [expected]


@pytest.mark.parametrize("text", [
    f"virtual_server fwmark 1 {{\n{REAL}}}\n{WEB}{REAL}}}",
    "-A -f 1 -s rr\n-a -f 1 -r 10.0.0.1:0 -g\n-A -t 203.0.113.1:80"], ids=["keepalived", "ipvsadm"])
def test_a_firewall_mark_is_told_how_to_become_a_service(tmp_path, text):
    assert "listen: [192.0.2.1:80, 192.0.2.1:443]" in imported(tmp_path, text)[1][0]


def test_alibabas_unnamed_method_is_fullnat(tmp_path):
    service, notes = only_service(tmp_path, "-A -t 203.0.113.1:80 -s wrr\n"
                                            "-a -t 203.0.113.1:80 -r 10.0.0.1:8080 (null) -w 100\n")
    assert service.get("mode", "fullnat") == "fullnat" and service["client-address"] == "toa"
    assert service["backends"] == [{"address": "10.0.0.1:8080", "weight": 100}]
    assert 'old:2: "(null)" is read as FULLNAT' in notes


# The last three are what keepalived makes of the rest: delay_loop, retry and delay_before_retry.
@pytest.mark.parametrize("settings, checker, loop, retries, delay", [
    ("", "TCP_CHECK { }", 60, 1, 1),
    ("", "PING_CHECK { retry 0 }", 60, 0, 1),
    ("delay_loop 30", "HTTP_GET { url { path / }\nnb_get_retry 3 }", 30, 3, 3),
    ("delay_loop 30\nretry 2\ndelay_before_retry 5", "TCP_CHECK { }", 30, 2, 5),
    ("delay_loop 30\nretry 2", "retry 4\nTCP_CHECK { delay_before_retry 0 }", 30, 4, 0),
    ("delay_loop 1", "TCP_CHECK { retry 3\ndelay_before_retry 3 }", 1, 3, 3),
    ("delay_loop 10", "DNS_CHECK { }", 10, 3, 10),
    ("delay_loop 6", "TCP_CHECK { nb_get_retry 5 }", 6, 1, 1),
    ("delay_loop 6\nretry 0", "TCP_CHECK { }", 6, 1, 1)])
def test_a_death_is_noticed_as_soon_as_keepalived_would_and_after_no_fewer_tries(
        tmp_path, settings, checker, loop, retries, delay):
    health = web(tmp_path, settings, checker)[0]["health"]
    interval, timeout = seconds(health.get("interval", "2s")), seconds(health["timeout"])
    fall = health.get("fall", 3)
    refused = loop + retries * delay
    assert refused / 2 <= fall * interval <= refused
    assert (interval + (fall - 1) * max(interval, timeout) + timeout
            <= refused + (retries + 1) * timeout)
    assert fall > retries and interval <= loop and timeout == 5


@pytest.mark.parametrize("settings, real, on_down", [
    ("", "", "reset"),
    ("inhibit_on_failure", "", "keep"),
    ("", "inhibit_on_failure", "keep"),
    ("inhibit_on_failure", "inhibit_on_failure off", "reset"),
    ("inhibit_on_failure\nexpire_quiescent_conn", "", "reset")])
def test_a_failure_ends_connections_unless_it_is_inhibited(tmp_path, settings, real, on_down):
    service, notes = web(tmp_path, settings, f"TCP_CHECK {{ }}\n{real}")
    assert (service["health"].get("on-down", "keep"), notes) == (on_down, "")


@pytest.mark.parametrize("text", [
    f"{WEB}{REAL}}}\nglobal_defs {{\nlvs_timeouts tcp 36000 udp 0\nlvs_timeouts tcpfin 30\n}}",
    "ipvsadm --set 36000 30 0 && ipvsadm -C\nipvsadm -A -t 203.0.113.1:80"],
    ids=["keepalived", "ipvsadm"])
def test_the_timeouts_of_ipvs_are_carried(tmp_path, text):
    config, notes = imported(tmp_path, text)
    assert (config["timeouts"], notes) == ({"tcp-established": "10h", "tcp-fin-wait": "30s"}, [])


def test_the_rest_of_global_defs_is_named_but_not_quoted(tmp_path):
    config, notes = imported(tmp_path, "global_defs {\nsmtp_helo_name secret\n"
                                       "lvs_timeouts sctp udp 2678400\nlvs_sync_daemon eth0\n}\n"
                                       f"{WEB}{REAL}}}")
    assert seconds(config["timeouts"]["udp"]) == 14 * 86400
    assert [note.split(":")[1] for note in notes] == ["1", "3", "3", "4"]
    assert "secret" not in "".join(notes)


@pytest.mark.parametrize("checker", [
    "MISC_CHECK { misc_timeout 1 }", "MISC_CHECK { misc_path bin/x }",
    "FILE_CHECK { track_file f }", "BFD_CHECK { name b }",
    "UDP_CHECK { payload 00 }", "HTTP_GET { connect_port 80 }"])
def test_a_lost_checker_says_what_the_service_does_without_it(tmp_path, checker):
    service, notes = web(tmp_path, real=checker)
    assert "health" not in service
    assert "no health check, and sends clients to this server even when it is dead" in notes
    service, notes = web(tmp_path, real=checker + "\nTCP_CHECK { }")
    assert service["health"]["type"] == "tcp" and "other check alone decides" in notes


def test_of_several_checkers_the_most_thorough_is_kept(tmp_path):
    service, notes = web(tmp_path, real="""PING_CHECK { }
        TCP_CHECK { }
        HTTP_GET { url { status_code 500 }
                   url { path /up!down
                         status_code 200
                         status_code 404 } }""")
    assert (service["health"]["path"], service["health"]["status"]) == ("/up", [200, 404])
    assert len(notes.splitlines()) == 3


def test_a_virtual_servers_weight_is_that_of_servers_without_one(tmp_path):
    service, notes = web(tmp_path, "real_server 10.0.0.2 80 { weight 2 }\nweight 5")
    assert ([backend["weight"] for backend in service["backends"]], notes) == ([2, 5], "")


def test_the_failover_scheduler_uses_one_server_at_a_time(tmp_path):
    service, _ = web(tmp_path, "lb_algo fo\nreal_server 10.0.0.2 80 { weight 2 }")
    assert [backend.get("backup", False) for backend in service["backends"]] == [False, True]


def test_clearing_the_table_removes_what_came_before(tmp_path):
    service, notes = only_service(
        tmp_path, "-A -t 203.0.113.1:80\n-a -t 203.0.113.1:80 -r 10.0.0.1\n-C\n"
                  "-A -t 203.0.113.1:80\n-a -t 203.0.113.1:80 -r 10.0.0.2\n")
    assert service["backends"] == ["10.0.0.2"] and "a later -C removes it" in notes


@pytest.mark.parametrize("settings, real, key, value, cause", [
    ("sorry_server 127.0.0.1 80", "", "backends", ["10.0.0.1:80"],
     "loopback address, so clients are refused while every server is down"),
    ("real_server ::1 80", "", "backends", ["10.0.0.1:80"], "loopback"),
    ("sorry_server 10.0.0.1 80", "", "backends", ["10.0.0.1:80"], "set fail-open"),
    ("", "lb_kind DR", "mode", "dnat", "takes lvs_method"),
    ("lb_kind dr", "", "mode", "dsr", "only in capitals"),
    ("lb_kind TUN type gue", "", "mode", "ipip", "without a port"),
    ("sh-port\nlb_algo sh", "", "scheduler", "source-hash", "before the scheduler"),
    ("syn_proxy off", "", "synproxy", "always", "reads no value"),
    ("", "TCP_CHECK { connect_ip 10.0.0.9 }", "mode", "dnat", "the server's own address")])
def test_what_keepalived_reads_otherwise_than_it_looks(tmp_path, settings, real, key, value, cause):
    service, notes = web(tmp_path, settings, real)
    assert service[key] == value
    assert cause in notes and "\n" not in notes


@pytest.mark.parametrize("text, cause", [
    ("-A -t 203.0.113.1:21 -p", "FTP's data connections"),
    ("-A -u 203.0.113.1:53\n-a -u 203.0.113.1:53 -r 10.0.0.1 -b", "UOA"),
    (WEB + "sorry_server 10.0.0.1 80\n}", "ignores a virtual_server without a real_server")])
def test_what_no_line_asks_for_is_named_too(tmp_path, text, cause):
    assert cause in only_service(tmp_path, text)[1]
