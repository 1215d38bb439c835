"""Connections whose service, backend or rule has left the file: over restarts, and in commands."""

import pytest

from lab import VIP, Site, TcpServer, wait_for
from lab.daemon import merged
from lab.rpc import Rpc, request
from lab.support import PATIENCE
from lab.traffic import abort, ask, echoes, readable
from lab.watch import Watch

FIRST = "10.0.0.11:7"
OTHER_BACKEND = {"services": {"web": {"backends": ["10.0.0.12:7"]}}}
NO_SERVICE = {"services": {"web": None}}
either_way = pytest.mark.parametrize("reloads", [True, False], ids=["reloaded", "while-stopped"])


def start(lab, **settings):
    """The service `web`, with one connection."""
    site = Site(lab)
    TcpServer(site.server, 7)
    weir = site.weir(2, web=site.service(4, 7, **settings))
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    return site, weir, connection


def described(weir, *filters):
    """Each flow with its owner and timeout, and the ports in use."""
    return sorted((str(flow["original"]), flow["service"], flow["backend"], flow["rule"],
                   flow["idle_ms"] + flow["expires_ms"]) for flow in weir.flows(*filters)
                  ), weir.ports_in_use()


def restart_twice(lab, weir, config, reloads):
    """The second start reads what a weir wrote that never had the owner."""
    if reloads:
        weir.reload(config)
    for workers in (3, 1):
        weir.stop()
        weir = lab.weir(config, workers)
    return weir


def is_reset(connection):
    assert readable(connection, PATIENCE)
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    return True


@either_way
@pytest.mark.parametrize("ending", [f"backend remove web {FIRST}", "service remove web"])
def test_a_removed_backend_keeps_its_connection_over_restarts(lab, reloads, ending):
    _, weir, connection = start(lab, timeouts={"tcp-established": "1h"})
    config, before = weir.config, described(weir)
    weir = restart_twice(lab, weir, merged(config, OTHER_BACKEND), reloads)
    assert described(weir, "--service", "web", "--backend", FIRST) == before
    assert weir.service("web")["open"] == 1 and echoes(connection, 100)
    weir.reload(config)
    waited = weir.attempt("backend", "drain", "web", FIRST, "--wait", "100ms")
    assert waited.returncode == 1 and "still has 1 open flow" in waited.stderr
    weir.text(*ending.split())
    assert is_reset(connection)
    wait_for(lambda: not weir.flows() and not any(weir.ports_in_use()), "the port to return")


@either_way
@pytest.mark.parametrize("mode, words", [("fullnat", ["--backend", FIRST]),
                                         ("dnat", ["--service", "web"])])
def test_a_removed_service_keeps_its_connection_over_restarts(lab, reloads, mode, words):
    _, weir, connection = start(lab, mode=mode, timeouts={"tcp-established": "9h"})
    before = described(weir)
    weir = restart_twice(lab, weir, merged(weir.config, NO_SERVICE), reloads)
    assert described(weir, "--service", "web") == before and echoes(connection, 100)
    assert weir.ctl("flows", "flush", *words) == {"flushed": 1} and is_reset(connection)
    wait_for(lambda: "no service is named" in weir.attempt("flows", "--service", "web").stderr,
             "the name to be forgotten")


@either_way
@pytest.mark.parametrize("mapping", ["endpoint-independent", "per-destination"])
@pytest.mark.parametrize("renamed", [False, True], ids=["removed", "renamed"])
def test_a_removed_rule_keeps_its_connections_over_restarts(lab, office, reloads, mapping, renamed):
    TcpServer(office.remote, 7)
    config = office.snat(mapping=mapping, host_flows=8, timeouts={"tcp-established": "9h"})
    weir = lab.weir(config, 2)
    connections = [office.pc1.connect(office.remote.ip[4], 7) for _ in range(8)]
    assert all(echoes(each, 100) for each in connections)
    flows, ports = described(weir)
    rules = {"office4": None, "new": config["snat"]["office4"] if renamed else None}
    weir = restart_twice(lab, weir, merged(config, {"snat": rules}), reloads)
    # With no rule to hand a pool's ports out, no mapping has to reserve them.
    unmapped = mapping == "endpoint-independent" and not renamed
    assert described(weir, "--rule", "office4") == (flows, [0, 0] if unmapped else ports)
    assert all(echoes(each, 100) for each in connections)
    assert weir.ctl("flows", "flush", "--rule", "office4") == {"flushed": 8}
    assert all(map(is_reset, connections))
    if renamed:
        assert all(ask(office.pc1.connect(office.remote.ip[4], 7)) == b"hello" for _ in range(8))


@pytest.mark.parametrize("by_command", [True, False], ids=["command", "reload"])
def test_a_follower_goes_on_when_its_service_is_removed_and_comes_back(lab, by_command):
    site, weir, connection = start(lab, timeouts={"tcp-close": "100ms"})
    config = weir.config
    log = Watch(lab.gateway, weir, "--json", "flows", "--follow", "--service", "web")
    if by_command:
        weir.text("service", "remove", "web")
    else:
        weir.reload(merged(config, NO_SERVICE))
        abort(connection)
    wait_for(lambda: weir.attempt("flows", "--service", "web").returncode, "the name to go")
    weir.reload(config)
    assert echoes(site.client.connect(VIP[4], 7), 100)
    assert [(event["event"], event["service"]) for event in log.wait(2)[:2]] == [
        ("closed", "web"), ("opened", "web")]
    log.stop()


def test_a_follower_goes_on_when_its_rule_is_removed(lab, office):
    TcpServer(office.remote, 7)
    weir = lab.weir(office.snat())
    assert echoes(connection := office.pc1.connect(office.remote.ip[4], 7), 100)
    log = Watch(lab.gateway, weir, "--json", "flows", "--follow", "--rule", "office4")
    weir.reload(merged(weir.config, {"snat": {"office4": None}}))
    assert weir.ctl("flows", "flush", "--rule", "office4") == {"flushed": 1}
    assert is_reset(connection)
    assert [(event["event"], event["rule"]) for event in log.wait(1)] == [("closed", "office4")]
    log.stop()


def test_a_name_that_has_come_back_finds_its_old_and_its_new_flows(lab):
    site, weir, _old = start(lab)
    config = weir.config
    weir.reload(merged(config, NO_SERVICE))
    weir.reload(config)
    new = site.client.connect(VIP[4], 7)
    assert echoes(new, 100) and len(weir.flows("--service", "web")) == 2


@pytest.mark.parametrize("change", [
    OTHER_BACKEND, NO_SERVICE, {"services": {"web": {"backends": [FIRST, "10.0.0.11:8"]}}}],
    ids=["backend-removed", "service-removed", "address-now-ambiguous"])
def test_a_drain_goes_on_waiting_over_a_reload(lab, change):
    _, weir, connection = start(lab)
    with Rpc(weir) as patient, Rpc(weir) as hasty:
        patient.send(request("backend.drain", service="web", address="10.0.0.11", wait=True))
        wait_for(lambda: weir.service("web")["backends"][0]["drain"], "the drain")
        hasty.send(request("backend.drain", service="web", address="10.0.0.11", wait="2s"))
        weir.reload(merged(weir.config, change))
        assert "still has 1 open flow" in hasty.receive()["error"]["message"]
        assert echoes(connection, 100)
        connection.close()
        assert patient.receive()["result"]["open"] == 0
