"""What commands changed, and what weir found out, over a restart; and edits under `config save`."""

import re
import signal

import pytest

from lab import VIP, Site, TcpServer, wait_for
from lab.daemon import merged
from lab.traffic import echoes

FIRST, SECOND, THIRD = (f"10.0.0.{number}" for number in (11, 12, 13))


@pytest.fixture
def site(lab):
    site = Site(lab, servers=3)
    for server in site.servers:
        TcpServer(server, 7)
    return site


def start(site, changes=None):
    backends = [f"{FIRST}:7", f"{SECOND}:7"]
    return site.lab.weir(merged({
        "announce": {"enabled": True, "linger": "0s"}, "pools": site.pools,
        "services": {"web": site.service(4, 80, backends=backends),
                     "old": site.service(4, 81, backends=backends)}}, changes or {}))


def run_every_command(weir):
    """Returns what they changed, as `config diff` words it."""
    weir.text("backend", "remove", "web", FIRST)
    weir.text("backend", "add", "web", f"{THIRD}:7", "--weight", 4)
    weir.text("backend", "weight", "web", SECOND, 7)
    weir.text("backend", "drain", "web", SECOND)
    weir.text("service", "remove", "old")
    weir.text("service", "add", "new",
              f"{{listen: '{VIP[4]}:82', pool: local4, backends: ['{FIRST}:7']}}")
    weir.text("timeouts", "set", "udp", "9s")
    weir.text("node", "drain")
    return set(weir.ctl("config", "diff")["differences"])


def logged(weir, verb):
    return set(re.findall(f"{verb} what a command had changed: (.*)", weir.log()))


def is_drained(weir):
    return weir.ctl("announcements")["state"] == "drained"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
def test_a_restart_resumes_what_was_running_until_a_reload(site, how):
    weir = start(site)
    changes, shown = run_every_command(weir), weir.text("config", "show")
    assert len(changes) == 7
    for _ in range(2):
        weir.end(how)
        weir = start(site)
        assert weir.text("config", "show") == shown and is_drained(weir)
        assert (logged(weir, "resumed"), logged(weir, "dropped")) == (changes, set())
    weir.text("reload")
    weir.text("backend", "enable", "web", SECOND)
    weir.text("node", "enable")
    weir.end(how)
    weir = start(site)
    assert weir.text("config", "diff") == "" and not is_drained(weir)


def test_a_saved_drain_follows_the_file_and_the_nodes_is_never_in_it(site):
    def drains():
        return weir.service("web")["backends"][0]["drain"]

    weir = start(site)
    shown = weir.text("config", "show")
    weir.text("node", "drain")
    assert (weir.text("config", "show"), weir.text("config", "diff")) == (shown, "")
    weir.text("backend", "drain", "web", FIRST)
    weir.text("config", "save")
    assert weir.file.read_text().count("drain:") == 1
    weir.text("backend", "enable", "web", FIRST)
    assert not drains()
    weir.text("reload")
    assert drains()
    weir.reload(weir.config)
    assert not drains() and is_drained(weir)


def test_connections_stay_with_what_a_command_added(site):
    weir = start(site)
    run_every_command(weir)
    connections = [site.client.connect(VIP[4], port) for port in (80, 82)]
    assert all(map(echoes, connections))
    weir.stop()
    weir = start(site)
    assert all(map(echoes, connections))
    assert sorted((flow["service"], flow["backend"]) for flow in weir.flows()) == [
        ("new", f"{FIRST}:7"), ("web", f"{THIRD}:7")]


def test_a_changed_file_wins_but_for_drains_and_the_log_lists_what_is_dropped(site):
    weir = start(site)
    changes = run_every_command(weir)
    weir.stop()
    weir = start(site, {"icmp-rate": 5})
    drains = {change for change in changes if "drain" in change}
    assert (logged(weir, "resumed"), logged(weir, "dropped")) == (drains, changes - drains)
    assert set(weir.ctl("config", "diff")["differences"]) == drains and is_drained(weir)


def test_a_file_that_was_changed_back_after_a_reload_counts_as_changed(site):
    weir = start(site)
    weir.reload(weir.config | {"icmp-rate": 5})
    weir.text("backend", "weight", "web", FIRST, 7)
    weir.stop()
    weir = start(site)
    assert weir.text("config", "diff") == "" and len(logged(weir, "dropped")) == 1


def test_neither_the_files_layout_nor_the_cpus_that_weir_chose_are_a_change(site):
    weir = start(site, {"workers": None})
    weir.text("backend", "weight", "web", FIRST, 7)
    weir.stop()
    weir = start(site, {"workers": None, "x-unused": "anything", "icmp-rate": 1000})
    assert len(logged(weir, "resumed")) == 1 and weir.service("web")["backends"][0]["weight"] == 7


def test_without_a_state_file_the_stop_lists_what_is_dropped(site):
    off = {"control": {"state-file": "off"}}
    weir = start(site, off)
    changes = run_every_command(weir)
    weir.stop()
    assert logged(weir, "dropped") == changes | {"node: drained"}
    assert start(site, off).text("config", "diff") == ""


def test_a_dead_backend_stays_out_until_it_passes(site):
    health = {"type": "tcp", "interval": "100ms", "fall": 1}
    checked = {"services": {"web": {"backends": [f"{FIRST}:7", f"{SECOND}:9"], "health": health}}}

    def verdicts():
        return [backend["health"] for backend in weir.service("web")["backends"]]

    weir = start(site, checked)
    wait_for(lambda: verdicts() == ["up", "down"], "the verdicts")
    weir.stop()
    # No check can give a verdict now.
    health |= {"interval": "1h", "timeout": "1h", "fall": 1000}
    site.servers[1].nft("table ip t { chain i { type filter hook input priority 0; drop; }; }")
    weir = start(site, checked)
    assert verdicts() == ["up", "down"]
    assert all(echoes(site.client.connect(VIP[4], 80), 10) for _ in range(10))
    weir.stop()
    site.servers[1].nft("delete table ip t")
    TcpServer(site.servers[1], 9)
    health |= {"interval": "100ms", "timeout": "100ms"}
    weir = start(site, checked)
    wait_for(lambda: verdicts() == ["up", "up"], "the backend to come back")


def test_a_syn_proxy_that_a_flood_turned_on_stays_on(site):
    proxied = {"services": {"web": {"synproxy": "auto", "synproxy-auto": {"syn-rate": 1}}}}

    def is_active():
        return weir.service("web")["synproxy"]["active"]

    weir = start(site, proxied)
    wait_for(lambda: echoes(site.client.connect(VIP[4], 80), 10) and is_active(), "the proxy")
    weir.stop()
    weir = start(site, proxied)
    assert is_active()


EDITS = [lambda text: text.replace("65536", "65537"), lambda text: text[:-9], lambda text: ""]


def test_a_save_does_not_overwrite_an_edit_unless_forced(site):
    weir = start(site)
    for weight, edit in enumerate(EDITS, 2):
        weir.text("backend", "weight", "web", FIRST, weight)
        edited = edit(weir.file.read_text())
        weir.file.write_text(edited)
        refused = weir.attempt("config", "save")
        assert refused.returncode == 1 and weir.file.read_text() == edited
        assert "has changed since" in refused.stderr and "--force" in refused.stderr
        with open(weir.ctl("config", "save", "--force")["backup"]) as backup:
            assert backup.read() == edited
        assert weir.text("config", "diff") == ""


def test_an_edit_that_says_what_runs_is_no_obstacle_to_a_save(site):
    weir = start(site)
    weir.text("timeouts", "set", "udp", "9s")
    weir.write(weir.config | {"timeouts": {"udp": "9s"}})
    assert weir.ctl("config", "save")["backup"]


def test_only_a_reload_that_succeeds_lets_an_edit_be_saved_over(site):
    weir = start(site)
    weir.write(weir.config | {"idle": "poll"})
    assert weir.attempt("reload").returncode == weir.attempt("config", "save").returncode == 1
    weir.reload(merged(weir.config, {"idle": None, "icmp-rate": 5}))
    weir.file.write_text(weir.file.read_text())
    weir.text("config", "save")
    assert "icmp-rate: 5" in weir.file.read_text()
