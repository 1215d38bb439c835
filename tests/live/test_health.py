"""Health checks of real servers, and what their verdicts do to real traffic."""

import socket
import time
from collections import Counter

import pytest

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, curl, nginx, wait_for
from lab.steered import Steered
from lab.traffic import ask

# A long timeout, so that a busy machine fails no healthy backend.
QUICK = {"interval": "50ms", "timeout": "5s", "fall": 2, "rise": 2}
BY_FILE = QUICK | {"type": "http", "path": "/health", "port": 80, "expect": "ready"}


@pytest.fixture
def site(lab):
    return Site(lab, servers=2)


def start(site, service, workers=1):
    return site.lab.weir({"pools": site.pools, "services": {"web": service}}, workers)


def backends(weir):
    return weir.service("web")["backends"]


def settle(weir, *verdicts):
    """Waits until checks have given these verdicts, and returns the backends."""
    def settled():
        found = backends(weir)
        checked = all(each["health"] == "down" or each["check"]["passes"] for each in found)
        return checked and tuple(each["health"] for each in found) == verdicts and found
    return wait_for(settled, f"the verdicts {verdicts}")


def serve(site):
    for server in site.servers:
        nginx(server, {"health": b"ready"})


def report(server, text):
    """Changes the file that BY_FILE fetches, in one step."""
    root = server.directory / "nginx-80"
    (root / "next").write_text(text)
    (root / "next").replace(root / "health")


def answers(site, count=6, family=4):
    return Counter(curl(site.client, VIP[family]).decode().strip() for _ in range(count))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stopped_server_gets_no_requests_until_it_is_back(site, family):
    nginx(site.servers[1])
    weir = start(site, site.service(family, 80, scheduler="round-robin",
                                    health=QUICK | {"type": "tcp"}))
    assert settle(weir, "down", "up")[0]["check"]["cause"] == "Connection refused"
    assert answers(site, family=family) == {"server2": 6}
    assert "is down: Connection refused" in weir.log()
    assert "Connection refused" in weir.text("services")

    nginx(site.server)
    settle(weir, "up", "up")
    assert answers(site, family=family) == {"server1": 3, "server2": 3}
    assert " is up" in weir.log()


@pytest.mark.parametrize("framing", ["", "ssi on;", "ssi on; chunked_transfer_encoding off;"],
                         ids=["length", "chunked", "close"])
def test_http_judges_status_and_body(site, framing):
    nginx(site.servers[0], {"health": b"." * 100_000 + b"ready"},
          extra=f"ssi_types *; {framing}")
    nginx(site.servers[1])
    weir = start(site, site.service(4, 80, health=BY_FILE))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "HTTP status 404"
    report(site.server, "starting")
    assert settle(weir, "down", "down")[0]["check"]["cause"] == "the body lacks the expected text"


def tls_settings(site, kind):
    key, certificate = site.lab.directory / "key.pem", site.lab.directory / "certificate.pem"
    site.server.run("openssl", "req", "-x509", "-newkey", kind, "-nodes", "-subj", "/CN=test",
                    "-keyout", key, "-out", certificate)
    return f"ssl_certificate {certificate}; ssl_certificate_key {key};"


def test_https_passes_with_tls_1_0_and_a_small_key(site):
    site.servers.pop()
    nginx(site.server, port=443, listen="ssl", extra=tls_settings(site, "rsa:768")
          + "ssl_protocols TLSv1; ssl_ciphers ECDHE-RSA-AES128-SHA:@SECLEVEL=0;")
    weir = start(site, site.service(4, 443, health=QUICK | {"type": "https"}))
    settle(weir, "up")


@pytest.mark.parametrize("version, family, kind", [
    ("proxy-v2", 4, "http"), ("proxy-v1", 6, "http"), ("proxy-v2", 6, "https")])
def test_checks_send_the_proxy_header_to_the_services_port_only(site, version, family, kind):
    site.servers.pop()
    tls = tls_settings(site, "ed25519") if kind == "https" else ""
    nginx(site.server, listen="proxy_protocol" + " ssl" * bool(tls),
          extra=tls + "location = /from { return 200 $proxy_protocol_addr; }")
    nginx(site.server, port=81)
    check = QUICK | {"type": kind, "path": "/from", "expect": site.lan.address(family, 1)}
    checks = {"usual": check, "named": check | {"port": 80},
              "other": QUICK | {"type": "http", "port": 81}}
    weir = site.weir(**{
        name: site.service(family, port, to_port=80, client_address=version, health=health)
        for port, (name, health) in enumerate(checks.items(), 80)})
    for name in checks:
        wait_for(lambda: weir.service(name)["backends"][0]["check"]["passes"], f"{name} to pass")


def test_a_tcp_check_sends_the_proxy_header_too(site):
    lines = []
    TcpServer(site.server, 80, lambda connection: lines.append(connection.recv(200)))
    start(site, site.service(4, 80, client_address="proxy-v1", health=QUICK | {"type": "tcp"}))
    assert wait_for(lambda: lines, "a check")[0].startswith(b"PROXY TCP4 10.0.0.1 10.0.0.11 ")


def test_https_names_the_host_in_tls_and_in_the_request(site):
    nginx(site.servers[0], port=443, listen="ssl",
          extra=tls_settings(site, "ed25519") + "ssl_protocols TLSv1.3;"
          'location = /names { return 200 "$ssl_server_name $http_host"; }')
    nginx(site.servers[1], port=443)
    weir = start(site, site.service(6, 443, health=QUICK | {
        "type": "https", "path": "/names", "host": "shop.example",
        "expect": "shop.example shop.example"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"].startswith("TLS: ")


@pytest.mark.parametrize("family", FAMILIES)
def test_udp_needs_the_expected_reply(site, family):
    UdpServer(site.servers[0], 53, bytes.upper)
    weir = start(site, site.service(family, 53, protocol="udp", health=QUICK | {
        "type": "udp", "send": "marco", "expect": "MARCO"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "Connection refused"
    UdpServer(site.servers[1], 53)
    wait_for(lambda: "lacks" in backends(weir)[1]["check"]["cause"], "the wrong reply")
    settle(weir, "up", "down")


@pytest.mark.parametrize("family", FAMILIES)
def test_ping_notices_a_silent_host(site, family):
    site.servers[1].sysctl({"ipv4.icmp_echo_ignore_all": 1, "ipv6.icmp.echo_ignore_all": 1})
    weir = start(site, site.service(family, 80, mode="dsr",
                                    health=QUICK | {"type": "ping", "timeout": "300ms"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "no answer within 300 ms"


def test_fewer_failures_than_fall_remove_no_backend(site):
    statuses = iter([503, 503, 200] * 3)

    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 %d X\r\n\r\n" % next(statuses, 200))

    TcpServer(site.servers[0], 80, answer)
    nginx(site.servers[1])
    weir = start(site, site.service(4, 80, health=QUICK | {"type": "http", "fall": 3}))
    wait_for(lambda: backends(weir)[0]["check"]["passes"] > 3, "the end of the script")
    assert backends(weir)[0]["check"]["failures"] == 6
    assert "is down" not in weir.log()


def test_the_backup_serves_only_while_nothing_else_can(site):
    serve(site)
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    service["backends"][1] = {"address": service["backends"][1], "backup": True}
    weir = start(site, service)
    for text, verdict, serving in [("ready", "up", "server1"), ("no", "down", "server2"),
                                   ("ready", "up", "server1")]:
        report(site.server, text)
        settle(weir, verdict, "up")
        assert answers(site) == {serving: 6}


def test_with_no_healthy_backend_a_service_refuses_at_once_unless_it_fails_open(site):
    for server in site.servers:
        nginx(server)
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    weir = start(site, service)
    settle(weir, "down", "down")
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(VIP[4], 80)
    assert site.client.counter("TcpExtTCPSynRetrans") == 0

    weir.reload(weir.config | {"services": {"web": service | {"fail-open": True}}})
    assert [each["health"] for each in backends(weir)] == ["down", "down"]
    assert answers(site) == {"server1": 3, "server2": 3}


def name_each_message(server):
    def answer(connection):
        while connection.recv(4096):
            connection.sendall(server.name.encode())

    TcpServer(server, 7, answer)
    UdpServer(server, 7, lambda _: server.name.encode())


def flow_to_each(site, protocol):
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    connections = [site.client.connect(VIP[4], 7, kind=kind) for _ in range(8)]
    flows = {ask(connection): connection for connection in connections}
    return flows[b"server1"], flows[b"server2"]


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_a_failure_ends_or_moves_only_that_backends_flows(site, protocol, mode):
    serve(site)
    for server in site.servers:
        name_each_message(server)
    health = BY_FILE | ({"on-down": "reset"} if protocol == "tcp" else {})
    weir = start(site, site.service(4, 7, mode, protocol=protocol, scheduler="round-robin",
                                    health=health), workers=3)
    settle(weir, "up", "up")
    doomed, spared = flow_to_each(site, protocol)
    report(site.server, "no")
    settle(weir, "down", "up")
    if protocol == "tcp":
        with pytest.raises(ConnectionResetError):
            doomed.recv(1)
    else:
        wait_for(lambda: ask(doomed) == b"server2", "the flow to move")
    assert ask(spared) == b"server2"


def fall_silent(server):
    server.nft("table inet t { chain i { type filter hook input priority 0; tcp dport 7 drop; }; }")


def assert_reset(connection):
    with pytest.raises(ConnectionResetError):
        ask(connection)


@pytest.mark.parametrize("mode, settings", [
    ("fullnat", {"synproxy": "always"}), ("dnat", {}), ("dsr", {})])
def test_a_failed_backend_keeps_its_connections_while_it_answers_them(site, mode, settings):
    serve(site)
    for server in site.servers:
        name_each_message(server)
        if mode == "dsr":
            server.attach("eth1", site.wan, 10 + site.servers.index(server))
            server.configure(f"address add {VIP[4]} dev lo")
            server.sysctl({"ipv4.conf.all.rp_filter": 0, "ipv4.conf.eth0.rp_filter": 0})
    service = site.service(4, 7, mode, scheduler="round-robin", health=BY_FILE, **settings)
    weir = start(site, service, workers=2)
    settle(weir, "up", "up")
    kept, spared = flow_to_each(site, "tcp")
    weir.text("backend", "drain", "web", service["backends"][0])
    (site.server.directory / "nginx-80/health").unlink()
    settle(weir, "down", "up")
    waited = weir.attempt("backend", "drain", "web", service["backends"][0], "--wait=1s")
    assert "open flows" in waited.stderr
    assert ask(kept) == b"server1"
    weir.stop()
    weir = start(site, service)
    assert [backend["health"] for backend in backends(weir)] == ["down", "up"]
    assert ask(kept) == b"server1"

    fall_silent(site.server)
    assert_reset(kept)
    assert ask(spared) == b"server2"


def test_a_failed_backend_that_leaves_the_file_is_still_watched_after_restarts(site):
    serve(site)
    for server in site.servers:
        name_each_message(server)
    service = site.service(4, 7, scheduler="round-robin", health=BY_FILE)
    weir = start(site, service)
    settle(weir, "up", "up")
    kept, _ = flow_to_each(site, "tcp")
    (site.server.directory / "nginx-80/health").unlink()
    settle(weir, "down", "up")
    for _ in range(2):
        weir.stop()
        weir = start(site, service | {"backends": service["backends"][1:]})
        assert ask(kept) == b"server1"
    fall_silent(site.server)
    assert_reset(kept)


def test_a_node_that_sees_only_requests_resets_only_what_is_unanswered(lab):
    cluster = Steered(lab, {"a": "b", "b": "a"})
    serve(cluster)
    for server in cluster.servers:
        name_each_message(server)
    cluster.config = {"services": {"web": cluster.service(4, 7, scheduler="round-robin",
                                                          health=BY_FILE)}}
    nodes = cluster.start_all()
    for node in nodes:
        settle(node, "up", "up")
    kept, _ = flow_to_each(cluster, "tcp")
    wait_for(lambda: nodes[1].service("web")["open"] == 8, "the copies")
    cluster.requests_via("b")
    report(cluster.servers[0], "no")
    for node in nodes:
        settle(node, "down", "up")
    for _ in range(4):
        assert ask(kept) == b"server1"
        time.sleep(2)
    fall_silent(cluster.servers[0])
    assert_reset(kept)


def test_an_address_stays_announced_for_the_connections_of_failed_backends(site):
    site.servers.pop()
    serve(site)
    name_each_message(site.server)
    weir = site.lab.weir({"announce": True, "pools": site.pools,
                          "services": {"web": site.service(4, 7, health=BY_FILE)}})

    def role():
        return next((each["role"] for each in weir.ctl("announcements")["announcements"]
                     if each["prefix"].startswith(VIP[4])), None)

    wait_for(lambda: role() == "active", "the route")
    with site.client.connect(VIP[4], 7) as connection:
        report(site.server, "no")
        wait_for(lambda: role() == "last-resort", "the route to be a last resort")
        assert ask(connection) == b"server1"
    wait_for(lambda: role() is None, "the route to go with the connection")


@pytest.mark.parametrize("how", ["start", "restart", "reload", "command"])
def test_a_new_backend_takes_no_flows_before_it_has_passed(site, how):
    nginx(site.server)
    service = site.service(4, 80, scheduler="round-robin",
                           health={"type": "tcp", "interval": "1h", "timeout": "10s"})
    ready, unready = service["backends"]
    weir = start(site, service if how == "start" else service | {"backends": [ready]})
    wait_for(lambda: backends(weir)[0]["check"]["passes"], "the first check")
    if how == "restart":
        weir.stop()
        weir = start(site, service)
    elif how == "reload":
        weir.reload(weir.config | {"services": {"web": service}})
    elif how == "command":
        weir.text("backend", "add", "web", unready)
    assert answers(site) == {"server1": 6}

    weir.text("backend", "drain", "web", ready)
    nginx(site.servers[1])
    assert answers(site) == {"server2": 6}


def test_recovery_keeps_the_weight_and_drain_that_were_set_meanwhile(site):
    serve(site)
    report(site.server, "no")
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    weir = start(site, service)
    settle(weir, "down", "up")
    weir.text("backend", "weight", "web", service["backends"][0], 3)
    weir.text("backend", "drain", "web", service["backends"][0])
    report(site.server, "ready")
    settle(weir, "up", "up")
    assert answers(site) == {"server2": 6}
    weir.text("backend", "enable", "web", service["backends"][0])
    assert answers(site, 8) == {"server1": 6, "server2": 2}


def test_a_backend_that_weir_cannot_check_stays_in_service(site):
    serve(site)
    weir = site.lab.weir({"ports": {"lan": {"host-interface": "none"}}, "pools": site.pools,
                          "services": {"web": site.service(4, 80, health=BY_FILE | {"fall": 1})}})
    weir.process.wait_for_output("is not being checked: cannot connect: Network is unreachable")
    for backend in backends(weir):
        assert (backend["health"], backend["check"]["failures"]) == ("up", 0)
    assert curl(site.client, VIP[4]).startswith(b"server")
