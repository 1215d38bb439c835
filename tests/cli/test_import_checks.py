"""`weir import` carries scripts, DNS and SMTP checks, `alpha`, quorums and checks that differ."""

import pytest

from test_import import WEB, only_service
from test_import_defaults import web


def servers(directory, settings, *reals):
    return only_service(directory, WEB + settings + "\n" + "".join(
        f"real_server 10.0.0.{number} 80 {{\n{real}\n}}\n"
        for number, real in enumerate(reals, 1)) + "}")


@pytest.mark.parametrize("settings, name, record, noted", [
    ("", ".", "SOA", False), ("name example.org\ntype aaaa", "example.org", "AAAA", False),
    ("name a..b\ntype PTR", ".", "SOA", True)])
def test_a_dns_check_asks_keepaliveds_question(tmp_path, settings, name, record, noted):
    service, notes = web(tmp_path, real=f"DNS_CHECK {{\n{settings}\n}}")
    health = service["health"]
    assert (health["type"], health["name"], health["record"]) == ("dns", name, record)
    assert len(notes.splitlines()) == 2 * noted


def test_an_smtp_check_takes_the_servers_own_host_block(tmp_path):
    service, notes = web(tmp_path, real="""SMTP_CHECK { helo_name "lb.example"
        host { connect_ip 10.9.9.9 }
        host { connect_ip 10.0.0.1
               connect_port 587 } }""")
    health = service["health"]
    assert [health[key] for key in ("type", "host", "port")] == ["smtp", "lb.example", 587]
    assert notes.endswith("only the server's own address") and "\n" not in notes


@pytest.mark.parametrize("path, command, cause", [
    ("/bin/check", ["/bin/check"], ""),
    ('"dig @10.0.0.1 10.0.0.10 110.0.0.1" # dns',
     ["dig", "@$(WEIR_ADDRESS)", "10.0.0.10", "110.0.0.1"], ""),
    (r"""'/bin/c "a b" #1 x\ y ""'""", ["/bin/c", "a b", "#1", "x y", ""], ""),
    (r'''"/bin/c 'a}' \"q\""''', ["/bin/c", "a}", '"q"'], ""),
    ("/bin/check lost", ["/bin/check"], "only within quotes"),
    ('"/bin/c > /dev/null"', ["/bin/c", ">", "/dev/null"], "no shell reads")])
def test_a_scripts_words_are_split_as_keepalived_splits_them(tmp_path, path, command, cause):
    service, notes = web(tmp_path, real=f"MISC_CHECK {{\nmisc_path {path}\nuser monitor\n}}")
    assert (service["health"]["command"], service["health"]["user"]) == (command, "monitor")
    assert cause in notes and bool(cause) == bool(notes)


def test_a_script_has_keepaliveds_defaults_but_never_root(tmp_path):
    service, notes = web(tmp_path, "delay_loop 7", "MISC_CHECK { misc_path /bin/c\nuser root\n"
                                                   "misc_dynamic }")
    assert service["health"] == {
        "type": "exec", "command": ["/bin/c"], "exit-status": [0, "3-255"], "interval": "7s",
        "timeout": "7s", "fall": 1, "rise": 1, "on-down": "reset"}
    assert "no check runs as root" in notes and "set no weight" in notes
    service, notes = only_service(tmp_path, "global_defs { script_user monitor }\n" + WEB + """
        real_server 10.0.0.1 80 { MISC_CHECK { misc_path /bin/c
                                               misc_timeout 3 } } }""")
    assert (service["health"]["user"], service["health"]["timeout"]) == ("monitor", "3s")


def test_servers_keep_what_differs_in_their_checks(tmp_path):
    script = 'MISC_CHECK {{ misc_path "/bin/c {}"\nuser monitor }}'.format
    service, notes = servers(tmp_path, "", script("10.0.0.1"), script("10.0.0.2"), script("x"), "")
    assert service["health"]["command"] == ["/bin/c", "$(WEIR_ADDRESS)"] and not notes
    assert service["backends"][:2] == ["10.0.0.1:80", "10.0.0.2:80"]
    assert service["backends"][2]["health"]["command"] == ["/bin/c", "x"]
    assert service["backends"][3]["health"] == "none"

    tcp = "TCP_CHECK {{ connect_port {} }}".format
    service, notes = servers(tmp_path, "", tcp(9001), tcp(9001), tcp(9002), "TCP_CHECK { }")
    assert service["health"]["port"] == 9001 and not notes
    assert service["backends"][1:] == ["10.0.0.2:80",
                                       {"address": "10.0.0.3:80", "health-port": 9002},
                                       {"address": "10.0.0.4:80", "health-port": 80}]


def test_under_direct_return_each_server_is_still_checked_on_its_port(tmp_path):
    service, _ = only_service(tmp_path, WEB + """lb_kind DR
        real_server 10.0.0.1 81 { TCP_CHECK }
        real_server 10.0.0.2 80 { TCP_CHECK } }""")
    assert "port" not in service["health"]
    assert service["backends"] == [{"address": "10.0.0.1", "health-port": 81}, "10.0.0.2:80"]


def test_a_marked_check_of_the_services_address_goes_by_way_of_the_server(tmp_path):
    service, notes = web(tmp_path, "lb_kind TUN", "TCP_CHECK { connect_ip 203.0.113.1\nfwmark 7 }")
    assert (service["health"]["target"], notes) == ("service", "")


@pytest.mark.parametrize("settings, real, checker, initial", [
    ("", "", "", None), ("alpha", "", "", "down"), ("alpha", "alpha off", "", None),
    ("", "alpha off", "alpha", "down")])
def test_alpha_is_inherited(tmp_path, settings, real, checker, initial):
    service, notes = web(tmp_path, settings, f"{real}\nTCP_CHECK {{ {checker} }}")
    assert (service["health"].get("initial"), notes) == (initial, "")


@pytest.mark.parametrize("settings, weights, least, cause", [
    ("quorum 1\nhysteresis 0", [1, 1], None, ""),
    ("quorum 2\nsorry_server 10.0.0.9 80", [1, 1, 1], 2, ""),
    ("quorum 150\nlb_algo rr", [100, 100, 100], 2, ""),
    ("quorum 100", [100, 100], None, ""),
    ("quorum 5", [4, 1, 1, 4], 2, "2 to 3 servers"),
    ("quorum 4\nhysteresis 1", [1] * 5, 3, "lost below a weight of 3"),
    ("quorum 3", [1, 1], None, "weigh less"),
    ("quorum 2\nlb_algo fo", [1, 1, 1], None, "are backups")])
def test_a_quorum_is_a_sum_of_weights(tmp_path, settings, weights, least, cause):
    service, notes = servers(tmp_path, settings, *(f"weight {each}\nTCP_CHECK" for each in weights))
    assert service.get("min-healthy") == least
    assert cause in notes and bool(cause) == bool(notes)


def test_a_check_without_any_port_is_left_out_but_not_its_server(tmp_path):
    service, notes = only_service(tmp_path, """virtual_server 203.0.113.1 {
        protocol TCP
        real_server 10.0.0.1 { TCP_CHECK } }""")
    assert service["backends"] == ["10.0.0.1"] and "no line gives it a port" in notes
