"""Backends from DNS, against dnsmasq on the loopback of weir's own namespace."""

import signal
import socket
import struct

import pytest

from lab import VIP, Site, TcpServer, UdpServer, ab, curl, nginx, wait_for
from lab.dnsmasq import Dnsmasq
from lab.journal import await_journal
from lab.traffic import ask, echoes

A, B, C = (f"10.0.0.{number}" for number in (11, 12, 13))


def service(port, *names, **settings):
    return {"listen": f"{VIP[4]}:{port}", "pool": "both",
            "backends": [{"dns": name} for name in names]} | settings


def config(site, resolvers, **services):
    return {"pools": {"both": {"addresses": list(site.local.values())},
                      "four": {"addresses": ["10.0.0.101"]}},
            "control": {"metrics": "127.0.0.1:9480"}, "resolvers": resolvers, "services": services}


def backends(weir, name, key="drain"):
    return {backend["address"]: backend[key] for backend in weir.service(name)["backends"]}


def wait_for_backends(weir, name, addresses):
    try:
        wait_for(lambda: backends(weir, name) == dict.fromkeys(addresses, False), "the backends")
    except TimeoutError as error:
        raise AssertionError(f"{backends(weir, name)}\n{weir.log()}") from error


def wait_for_cause(weir, name, cause):
    wait_for(lambda: cause in (weir.service(name)["dns"][0]["cause"] or ""), repr(cause))


def test_a_rolling_replacement_of_every_backend_fails_no_request(lab):
    site = Site(lab, servers=4)
    running = [nginx(server) for server in site.servers]
    addresses = [server.ip[4] for server in site.servers]
    dns = Dnsmasq(lab.gateway)
    dns.serve({"app.test": addresses[:2]})
    weir = lab.weir(config(site, [dns.address], web=service(80, "app.test:80")), workers=2)
    wait_for_backends(weir, "web", [f"{address}:80" for address in addresses[:2]])

    load = site.client.spawn("ab", "-q", "-r", "-c", 8, "-t", 120, "-n", 1_000_000,
                             f"http://{VIP[4]}/")
    for gone in range(2):
        present = addresses[gone + 1:gone + 3]
        wait_for(lambda: all(backends(weir, "web", "created").values()), "requests on each")
        dns.serve({"app.test": present})
        wait_for_backends(weir, "web", [f"{address}:80" for address in present])
        running[gone].stop(signal.SIGKILL)
    wait_for(lambda: all(backends(weir, "web", "created").values()), "requests on each")
    load.stop(signal.SIGINT)
    assert "Failed requests:        0\n" in load.output() and "Non-2xx" not in load.output()
    assert ab(site.client, VIP[4], 50, 4)["Failed requests"] == "0"
    assert f"backend {A}:80 has left app.test:80" in weir.log()


@pytest.fixture(scope="module")
def world(module_lab):
    site = Site(module_lab, servers=3)
    for server in site.servers:
        TcpServer(server, 7)
        UdpServer(server, 7, lambda _, name=server.name: name.encode())
    dns = Dnsmasq(module_lab.gateway)
    return site, dns, module_lab.weir(config(site, [dns.address]))


def test_a_backend_that_leaves_is_drained_and_then_forgotten(world):
    site, dns, weir = world
    dns.serve({"app.test": [A]})
    weir.reload(config(site, [dns.address], tcp=service(7, "app.test"),
                       udp=service(7, "App.Test.", protocol="udp")))
    wait_for_backends(weir, "tcp", [A])
    wait_for_backends(weir, "udp", [A])
    connection, flow = site.client.connect(VIP[4], 7), site.client.connect_udp(VIP[4], 7)
    assert echoes(connection, 100) and ask(flow) == b"server1"

    dns.serve({"app.test": [B]})
    wait_for(lambda: backends(weir, "tcp") == {A: True, B: False}, "the drain")
    assert "[from-dns]" in weir.attempt("backend", "enable", "tcp", A).stderr
    wait_for_backends(weir, "udp", [B])
    assert ask(flow) == b"server2"
    assert echoes(connection, 100) and backends(weir, "tcp", "eligible") == {A: False, B: True}
    connection.close()
    wait_for_backends(weir, "tcp", [B])


def test_the_configuration_has_the_name_and_the_rest_has_the_addresses(world):
    site, dns, weir = world
    dns.serve({"app.test": [A, B, "fd00:2::d", "127.0.0.2", VIP[4]]})
    web = service(7, health={"type": "tcp", "interval": "50ms"},
                  backends=[{"dns": "app.test:7", "weight": 3}, f"{B}:7"])
    weir.reload(config(site, [dns.address], web=web, narrow=service(8, "app.test:7", pool="four")))
    wait_for_backends(weir, "web", [f"{A}:7", f"{B}:7", "[fd00:2::d]:7"])
    wait_for_backends(weir, "narrow", [f"{A}:7", f"{B}:7"])
    assert backends(weir, "web", "weight") == {f"{A}:7": 3, f"{B}:7": 1, "[fd00:2::d]:7": 3}
    assert backends(weir, "web", "dns")[f"{A}:7"] == "app.test:7"
    wait_for(lambda: all(check["passes"] for check in backends(weir, "web", "check").values()),
             "the checks")
    page = curl(site.lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    assert f'weir_backend_up{{service="web",backend="{A}:7"}} 1' in page
    assert 'weir_dns_up{service="web",name="app.test:7"} 1' in page

    weir.text("backend", "drain", "web", A)
    assert weir.ctl("config", "diff")["differences"] == []
    assert weir.ctl("apply", weir.file)["changes"] == weir.ctl("reload")["changes"] == []
    weir.text("config", "save")
    assert "app.test:7" in weir.file.read_text() and A not in weir.file.read_text()
    weir.text("backend", "add", "web", f"{C}:7")
    assert backends(weir, "web")[f"{A}:7"] is True
    for words in (["remove", "web", A], ["weight", "web", A, 2]):
        assert "[from-dns]" in weir.attempt("backend", *words).stderr


def test_a_failed_or_empty_answer_keeps_the_last_good_set(world):
    site, dns, weir = world
    names = {"gone": "there is no such name", "useless": "can use none of its addresses",
             "refused": "SERVFAIL or REFUSED"}
    dns.serve({"gone.test.": [A], "useless.test": [A], "refused.example": [A]})
    weir.reload(config(site, [dns.address], gone=service(1, "gone.test.:7"),
                       useless=service(2, "useless.test.:7"),
                       refused=service(3, "refused.example.:7")))
    for name in names:
        wait_for_backends(weir, name, [f"{A}:7"])
        assert weir.service(name)["dns"][0]["cause"] is None
    dns.serve({"useless.test": ["127.0.0.1"]})
    for name, cause in names.items():
        wait_for_cause(weir, name, cause)
        assert backends(weir, name) == {f"{A}:7": False}
        assert weir.service(name)["dns"][0]["failures"] > 0
    assert echoes(site.client.connect(VIP[4], 1), 100)
    page = curl(site.lab.gateway, "127.0.0.1", "/metrics", 9480).decode()
    assert 'weir_dns_up{service="gone",name="gone.test.:7"} 0' in page
    assert 'weir_dns_failures_total{service="gone",name="gone.test.:7"} 0' not in page


def test_srv_gives_ports_weights_and_priorities(world):
    site, _, weir = world
    targets = [("a", 7, 10, 60), ("a", 8, 10, 0), ("b", 7, 20, 5), ("c", 7, 30, 1),
               ("dangling", 7, 5, 1)]
    dns = Dnsmasq(site.lab.gateway, 8601, "--local-ttl=3600", "--cname=c.test,real.test",
                  f"--host-record=a.test,{A}", f"--host-record=b.test,{B}",
                  f"--host-record=real.test,{C}",
                  *(f"--srv-host=_echo._tcp.app.test,{host}.test,{port},{priority},{weight}"
                    for host, port, priority, weight in targets))
    weir.reload(config(site, [dns.address], srv=service(7, "_echo._tcp.app.test.")))
    order = [f"{A}:7", f"{A}:8", f"{B}:7", f"{C}:7"]
    wait_for_backends(weir, "srv", order)
    assert backends(weir, "srv", "weight") == dict(zip(order, [60, 1, 5, 1]))
    for drained, used in (([], order[:2]), (order[:2], [order[2]]), ([order[2]], [order[3]])):
        for address in drained:
            weir.text("backend", "drain", "srv", address)
        assert [at for at, ok in backends(weir, "srv", "eligible").items() if ok] == used

    # A name that fails is tried again after a second.
    weir.text("backend", "set", "srv", "{dns: _echo._tcp.app.test.}", "{dns: missing.test.}")
    wait_for(lambda: weir.service("srv")["dns"][1]["lookups"] >= 2, "a second lookup")
    assert weir.service("srv")["dns"][0]["lookups"] == 1


def reply_to(query, addresses):
    """To a question for A."""
    question = query[12:query.index(b"\0", 12) + 5]
    return query[:2] + struct.pack("!5H", 0x8180, 1, len(addresses), 0, 0) + question + b"".join(
        struct.pack("!3HIH", 0xc00c, 1, 1, 0, 4) + socket.inet_aton(at) for at in addresses)


def test_an_answer_that_is_cut_short_without_a_sign_is_asked_for_over_tcp(world):
    """As Consul cuts it by default."""
    site, _, weir = world
    addresses = [f"10.0.0.{number}" for number in range(110, 210)]

    def serve(connection):
        reply = reply_to(connection.recv(1000)[2:], addresses)
        connection.sendall(struct.pack("!H", len(reply)) + reply)
        connection.recv(1)

    UdpServer(site.lab.gateway, 8602, lambda query: reply_to(query, addresses[:70]))
    TcpServer(site.lab.gateway, 8602, serve)
    weir.reload(config(site, ["127.0.0.1:8602"], consul=service(7, "web.consul.", pool="four")))
    wait_for_backends(weir, "consul", addresses)


def test_a_service_keeps_its_backends_until_its_new_name_answers(world):
    site, dns, weir = world
    site.lab.gateway.bound(socket.SOCK_DGRAM, "127.0.0.1", 8603)
    silent = "127.0.0.1:8603"
    dns.serve({"new.test": [B]})
    weir.reload(config(site, [silent], moved=service(7, backends=[A])))
    weir.reload(config(site, [silent], moved=service(7, "new.test.")))
    assert weir.service("moved")["dns"][0]["lookups"] == 0
    assert backends(weir, "moved") == {A: False} and echoes(site.client.connect(VIP[4], 7), 100)
    weir.reload(config(site, [silent, dns.address], moved=service(7, "new.test.")))
    wait_for(lambda: backends(weir, "moved") == {A: True, B: False}, "the second resolver's answer")


def test_a_renamed_service_or_name_keeps_its_backends_while_the_resolver_is_silent(world):
    site, dns, weir = world
    site.lab.gateway.bound(socket.SOCK_DGRAM, "127.0.0.1", 8604)
    backup = {"address": C, "backup": True}

    def serving(**services):
        weir.reload(config(site, ["127.0.0.1:8604"], **services))
        return [[at for at, ok in backends(weir, name, "eligible").items() if ok]
                for name in services]

    def named(port, name, *more):
        return service(port, backends=[{"dns": name}, backup, *more])

    serving()
    dns.serve({"app.test": [A], "spare.test": [B]})
    spare = {"dns": "spare.test", "backup": True}
    weir.reload(config(site, [dns.address], web=named(7, "app.test", spare)))
    wait_for_backends(weir, "web", [A, B, C])
    assert serving(www=named(7, "app.test", spare), more=named(8, "app.test")) == [[A], [A]]
    assert serving(www=named(7, "typo.test")) == [[A]] and B not in backends(weir, "www")
    assert serving(web=named(7, "new.test"), apart=named(8, "apart.test")) == [[A], [C]]
    assert serving(web=service(7, backends=[B, backup])) == [[B]]
    assert weir.ctl("backend", "set", "web", "{dns: new.test}", C, "--dry-run")["changes"][0] == (
        f"service web: backend {B}: removed from the list, but serves until it is replaced from "
        "new.test")
    assert "former ones serve" in weir.attempt("backend", "set", "web", "{dns: new.test}", C,
                                               "--wait", "1ms").stderr
    assert serving(web=named(7, "new.test")) == [[B]]
    assert serving(web=service(7, backends=[A, B])) == [[A, B]]
    assert serving(web=service(7, backends=[A, {"dns": "new.test"}])) == [[A]]
    assert serving(web=service(7, backends=[A, B])) == [[A, B]]
    weir.text("backend", "drain", "web", A)
    assert serving(web=service(7, backends=[A, {"dns": "new.test"}])) == [[B]]


def test_a_listed_backend_that_dns_gives_too_is_not_said_to_have_gone(world):
    site, dns, weir = world
    dns.serve({"both.test": [A, B]})
    weir.reload(config(site, [dns.address], both=service(9, backends=[A, {"dns": "both.test"}])))
    wait_for_backends(weir, "both", [A, B])
    assert weir.ctl("backend", "remove", "both", A)["changes"] == [
        f"service both: backend {A}: removed from the list, but stays as an address of both.test"]
    assert backends(weir, "both", "dns") == {A: "both.test", B: "both.test"}


def test_what_has_left_serves_until_a_newcomer_passes_the_names_own_check(world):
    site, dns, weir = world
    check = {"type": "tcp", "port": 70, "interval": "50ms", "rise": 1}
    dns.serve({"swap.test": [A]})
    services = {
        initial: service(port, backends=[
            {"dns": "swap.test:7", "health": check | {"initial": initial}}])
        for port, initial in [(1, "down"), (2, "unknown")]}
    mute = {"type": "tcp", "port": 71, "expect": "never", "timeout": "60s", "interval": "60s"}
    services["mute"] = service(3, backends=[A], health=mute)
    TcpServer(site.servers[0], 70)
    TcpServer(site.servers[0], 71)
    weir.reload(config(site, [dns.address], **services))
    names = ["down", "unknown"]
    wait_for(lambda: all(backends(weir, name, "state") == {f"{A}:7": "up"} for name in names), "A")
    assert backends(weir, "mute", "state") == {A: "pending"}

    dns.serve({"swap.test": [B]})
    for port, name in enumerate(names, 1):
        wait_for(lambda: backends(weir, name, "state").get(f"{B}:7") == "down", "B to fail")
        # A verdict outlasts commits, though the service itself has no check.
        weir.text("backend", "add", "mute", f"10.0.0.{200 + port}")
        assert backends(weir, name, "health") == {f"{A}:7": "up", f"{B}:7": "down"}
        assert backends(weir, name, "eligible") == {f"{A}:7": True, f"{B}:7": False}
        with site.client.connect(VIP[4], port) as connection:
            assert echoes(connection, 100)
    TcpServer(site.servers[1], 70)
    for name in names:
        wait_for_backends(weir, name, [f"{B}:7"])


def test_what_drains_or_stands_in_outlasts_a_restart(lab):
    site = Site(lab, servers=2)
    for server in site.servers:
        TcpServer(server, 7)
    dns = Dnsmasq(lab.gateway)
    dns.serve({"app.test": [A]})
    weir = lab.weir(config(site, [dns.address], web=service(7, "app.test")))
    wait_for_backends(weir, "web", [A])
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    dns.serve({"app.test": [B]})
    wait_for(lambda: backends(weir, "web") == {A: True, B: False}, "the drain")
    await_journal(lab.gateway)
    dns.stop()
    for how, name in [(signal.SIGTERM, "app.test"), (signal.SIGKILL, "app.test"),
                      (signal.SIGKILL, "other.test"), (signal.SIGTERM, "other.test")]:
        weir.end(how)
        weir = lab.weir(config(site, [dns.address], web=service(7, name)))
        assert backends(weir, "web") == {A: True, B: False}
        assert backends(weir, "web", "open")[A] == 1 and echoes(connection, 100)
    connection.close()
    wait_for_backends(weir, "web", [B])
    assert echoes(site.client.connect(VIP[4], 7), 100)


def test_the_systems_resolver_search_domains_and_restarts(lab, monkeypatch):
    """As in a pod, with a headless service whose answer does not fit in a datagram."""
    site = Site(lab)
    TcpServer(site.server, 7)
    pods = [f"10.0.{number // 100 + 1}.{number % 100 + 1}" for number in range(300)]
    dns = Dnsmasq(lab.gateway, 53)
    dns.serve({"pods.shop.svc.test": pods, "one.shop.svc.test": [A], "one.test": [B]})
    resolv_conf = lab.directory / "resolv.conf"
    resolv_conf.write_text("nameserver 127.0.0.1\nsearch shop.svc.test svc.test test\n"
                           "options ndots:5\n")
    settings = config(site, None, pods=service(80, "pods.shop"), one=service(7, "one"))
    command = lab.gateway.command

    def start():
        with monkeypatch.context() as patch:
            patch.setattr(lab.gateway, "command", lambda *words: command(
                "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"', resolv_conf, *words))
            return lab.weir(settings)

    weir = start()
    wait_for_backends(weir, "pods", pods)
    wait_for_backends(weir, "one", [A])
    dns.serve({"pods.shop.svc.test": pods, "one.test": [B]})
    wait_for_cause(weir, "one", "no such name")
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection, 100)
    await_journal(lab.gateway)
    dns.stop()
    with lab.gateway.bound(socket.SOCK_DGRAM, "127.0.0.1", 53):
        weir.text("backend", "drain", "pods", pods[0])
        for how in (signal.SIGTERM, signal.SIGKILL):
            weir.end(how)
            weir = start()
            assert backends(weir, "pods") == dict.fromkeys(pods, False) | {pods[0]: True}
            assert backends(weir, "one", "open") == {A: 1} and echoes(connection, 100)
        resolv_conf.write_text("nameserver 127.0.0.1\nsearch test\n")
    dns.start()
    wait_for(lambda: backends(weir, "one") == {A: True, B: False}, "the new search domain")
