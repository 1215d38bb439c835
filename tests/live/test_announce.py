"""The routes that one weir, in no cluster, leaves for the routing daemon."""

import json
import signal
import subprocess

import pytest

from lab import FAMILIES, VIP, Site, TcpServer, program, wait_for
from lab.threads import frozen
from lab.traffic import ask

POOL = {"10.1.0.1", "10.1.0.2/31", "10.1.0.4/30", "10.1.0.8"}


def table(lab):
    """What the kernel holds. `ip` fails on a table that has never had a route."""
    shown = [lab.gateway.attempt("ip", f"-{family}", "-j", "route", "show", "table", 7400)
             for family in FAMILIES]
    return {route["dst"] for done in shown if done.returncode == 0
            for route in json.loads(done.stdout)}


def wait_for_table(lab, expected):
    wait_for(lambda: table(lab) == expected, f"the routes {expected}")


def start(site, announce=True, workers=1, **settings):
    return site.lab.weir({"announce": announce, "pools": site.pools,
                          "services": {"echo": site.service(4, 7, **settings)}}, workers)


def everything(site):
    return {VIP[4], *site.local.values()}


def test_every_kind_of_address_is_announced_and_follows_reloads(lab):
    site = Site(lab)
    many = {f"r{n}": {"inside": f"10.7.{n // 256}.{n % 256}", "out": "wan",
                      "outside": f"172.16.{n // 256}.{n % 256}"} for n in range(1100)}
    config = {"announce": True, "pools": {"local4": {"addresses": ["10.1.0.1-10.1.0.8"]}},
              "services": {"echo": site.service(6, 7, to_family=4)}}
    weir = lab.weir(config | {"static-nat": many})
    expected = POOL | {VIP[6]} | {rule["outside"] for rule in many.values()}
    assert table(lab) == expected
    listed = weir.ctl("announcements")
    assert listed["state"] == "announcing" and len(listed["announcements"]) == len(expected)
    assert VIP[6] not in lab.gateway.run("ip", "-6", "route")
    weir.reload(config)
    assert table(lab) == POOL | {VIP[6]}
    assert ["10.1.0.4/30", "active", "100"] in map(str.split,
                                                   weir.text("announcements").splitlines())
    assert "announce: true" in weir.text("config", "show")
    weir.write(config | {"announce": False})
    assert 'changing "announce" needs a restart' in weir.attempt("reload").stderr


def test_a_service_address_needs_a_healthy_backend(lab):
    site = Site(lab)
    weir = start(site, health={"type": "tcp", "interval": "100ms", "fall": 20, "rise": 1})
    pools = set(site.local.values())
    assert table(lab) == pools  # not even on trust, before the checks have a verdict
    TcpServer(site.server, 7)
    wait_for_table(lab, everything(site))
    weir.text("backend", "drain", "echo", site.server.ip[4])
    assert table(lab) == everything(site)
    site.server.nft("table ip t { chain i { type filter hook input priority 0; "
                    "tcp dport 7 reject with tcp reset; }; }")
    wait_for_table(lab, pools)
    site.server.nft("delete table ip t")
    wait_for_table(lab, everything(site))


def test_each_address_of_a_dnat_service_needs_a_backend_of_its_family(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    start(site, mode="dnat", listen=[f"{VIP[4]}:7", "203.0.113.11:8", f"[{VIP[6]}]:7"],
          backends=list(site.server.ip.values()),
          health={"type": "tcp", "interval": "100ms", "fall": 20, "rise": 1})
    wait_for_table(lab, everything(site) | {"203.0.113.11", VIP[6]})
    site.server.nft("table ip6 t { chain i { type filter hook input priority 0; "
                    "tcp dport 7 reject with tcp reset; }; }")
    wait_for_table(lab, everything(site) | {"203.0.113.11"})


def test_a_drained_node_announces_nothing_and_forwards_on_and_a_killed_one_leaves_nothing(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    weir = start(site)
    assert weir.ctl("node", "drain")["changes"] == ["node: drained"]
    weir.text("reload")
    assert table(lab) == set() and weir.ctl("announcements")["state"] == "drained"
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    assert weir.ctl("node", "drain")["changes"] == []
    weir.text("node", "enable")
    assert table(lab) == everything(site)
    weir.end(signal.SIGKILL)
    assert table(lab) == set()


def test_a_clean_stop_withdraws_first(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    weir = start(site, {"enabled": True, "linger": "1m"})
    assert table(lab) == everything(site)
    weir.process.popen.send_signal(signal.SIGTERM)
    wait_for_table(lab, set())
    assert weir.ctl("announcements")["state"] == "stopping"
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    weir.stop()  # the second signal does not wait for the minute


def test_a_stalled_worker_withdraws_everything_though_control_waits_for_it(lab):
    site = Site(lab)
    weir = start(site, workers=2)
    assert table(lab) == everything(site)
    with frozen(weir, "weir-worker-1"):
        listing = subprocess.Popen([program("weirctl"), "-s", weir.socket, "flows"],
                                   stdout=subprocess.DEVNULL)
        wait_for_table(lab, set())
        assert "worker 1 has stalled" in weir.log() and listing.poll() is None
    assert listing.wait() == 0
    wait_for_table(lab, everything(site))


def test_nothing_is_announced_unless_asked_for(lab):
    weir = start(Site(lab), announce=None)
    assert table(lab) == set() and weir.ctl("announcements")["state"] == "off"
    refused = weir.attempt("node", "drain")
    assert refused.returncode == 1 and "announce: true" in refused.stderr


@pytest.mark.parametrize("mishap", [
    "route flush table 7400", "link set weir-routes0 down", "link delete weir-routes0",
    f"route delete {VIP[4]} table 7400"])
def test_routes_that_the_kernel_drops_come_back(lab, mishap):
    site = Site(lab)
    weir = start(site)
    wait_for_table(lab, everything(site))
    lab.gateway.configure(mishap)
    weir.process.wait_for_output("table 7400 had lost announced routes")
    wait_for_table(lab, everything(site))


@pytest.mark.parametrize("mishap", ["link set weir-routes0 down", "link delete weir-routes0"])
def test_routes_that_were_due_while_the_tap_was_away_are_announced(lab, mishap):
    site = Site(lab)
    weir = start(site)
    wait_for_table(lab, everything(site))
    weir.text("node", "drain")
    lab.gateway.configure(mishap)
    weir.text("node", "enable")
    wait_for_table(lab, everything(site))
