"""The kernel's own traffic through weir's ports."""

import json
import socket

import pytest

from lab import FAMILIES, Site, TcpServer, curl, nginx, payload, wait_for
from lab.threads import frozen
from lab.traffic import exchange, listen

FILE = payload(2_000_000)
DEVICES = ["tap", "af_packet"]


def show(namespace, *words):
    return json.loads(namespace.run("ip", "-j", *words))


def addresses(namespace, interface):
    [link] = show(namespace, "address", "show", interface)
    return {f"{each['local']}/{each['prefixlen']}" for each in link["addr_info"]}


def routes(namespace, interface):
    return {route["dst"] for family in FAMILIES
            for route in show(namespace, f"-{family}", "route", "show", "dev", interface)}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_reaches_others_from_the_ports_address(lab, device, workers):
    site = Site(lab, device)
    nginx(site.server, {"file": FILE})
    site.weir(workers)
    for family in FAMILIES:
        server = site.server.ip[family]
        assert curl(lab.gateway, server, "/file") == FILE
        assert curl(lab.gateway, server, "/peer").decode().endswith(site.lan.address(family, 1))
        assert "DUP" not in lab.gateway.run("ping", "-c3", "-i0.01", "-s3000", server)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", DEVICES)
def test_others_reach_only_what_is_allowed(lab, device, family):
    site = Site(lab, device)
    lab.ports["wan"]["host-allow"] = ["tcp/22"]
    weir = site.weir(2)
    allowed, closed = listen(lab.gateway, 22), listen(lab.gateway, 23)
    address = site.wan.address(family, 1)
    site.client.knock(address, 23)
    weir.wait_for_drop("no-rule")
    site.client.connect(address, 22).sendall(b"hello")
    assert allowed.accept()[0].recv(5) == b"hello"
    closed.setblocking(False)
    with pytest.raises(BlockingIOError):
        closed.accept()


def test_jumbo_frames_reach_the_kernel(lab):
    site = Site(lab, mtu=9000)
    TcpServer(site.server, 7)
    site.weir()
    lab.gateway.run("ping", "-c1", "-Mdo", "-s8972", site.server.ip[4])
    connection = lab.gateway.open_socket(socket.AF_INET, socket.SOCK_STREAM)
    connection.connect((site.server.ip[4], 7))
    assert exchange(connection, FILE) == FILE


def test_the_interface_mirrors_the_port_through_reloads_and_goes_with_weir(lab):
    site, gateway = Site(lab), lab.gateway
    lab.ports["wan"]["mac"] = "02:00:00:00:00:77"
    lab.ports["lan"]["host-interface"] = "none"
    weir = lab.weir({"routes": [{"to": "192.0.2.0/24", "via": "198.51.100.2"},
                                {"to": "2001:db8:9::/48", "via": "2001:db8:1::2"}]})
    [link] = [each for each in show(gateway, "link") if each["ifname"].startswith("weir-")]
    assert (link["ifname"], link["address"], link["mtu"]) == ("weir-wan", "02:00:00:00:00:77", 1500)
    assert addresses(gateway, "weir-wan") == set(site.wan.addresses(1))
    assert routes(gateway, "weir-wan") == {*site.wan.subnet.values(), "192.0.2.0/24",
                                           "2001:db8:9::/48"}

    gateway.configure("route add 203.0.113.0/24 dev weir-wan")
    weir.reload({"ports": {"wan": {"addresses": ["198.51.100.9/25", "198.51.100.1/24"]}},
                 "routes": [{"to": "0.0.0.0/0", "via": "198.51.100.2"}]})
    assert addresses(gateway, "weir-wan") == {"198.51.100.9/25", "198.51.100.1/24"}
    assert routes(gateway, "weir-wan") == {"198.51.100.0/25", "198.51.100.0/24", "default",
                                           "203.0.113.0/24"}
    gateway.run("ping", "-c1", site.client.ip[4])
    assert "host interface" not in weir.log()
    weir.stop()
    assert "weir-wan" not in gateway.run("ip", "link")


def test_an_interface_has_the_same_index_at_each_start_unless_another_has_taken_it(lab):
    def index():
        return show(lab.gateway, "link", "show", "weir-lan")[0]["ifindex"]

    Site(lab)
    weir, first = lab.weir({}), index()
    weir.stop()
    weir = lab.weir({"ports": {"wan": {"host-interface": "none"}}})
    assert index() == first
    weir.stop()
    lab.gateway.configure(f"link add squatter index {first} type bridge")
    lab.weir({})
    assert index() != first


def test_the_machines_own_default_route_stays_in_front(lab):
    Site(lab)
    lab.gateway.configure("link add own0 up type veth peer name own1", "link set own1 up",
                          "address add 192.0.2.2/24 dev own0",
                          "route add default via 192.0.2.1 metric 20100")
    lab.weir({"routes": [{"to": "0.0.0.0/0", "via": "198.51.100.2"}]})
    assert "default" in routes(lab.gateway, "weir-wan")
    assert show(lab.gateway, "route", "get", "203.0.113.1")[0]["dev"] == "own0"


def test_weir_outlives_the_removal_of_an_interface(lab):
    site = Site(lab)
    weir = site.weir()
    lab.gateway.configure("link delete weir-wan")
    weir.process.wait_for_output("weir-wan was removed")
    lab.gateway.run("ping", "-c1", site.server.ip[4])


def test_the_kernel_is_served_while_the_control_core_is_held_up(lab):
    site = Site(lab)
    weir = site.weir()
    with frozen(weir, "weir"):
        assert "3 received" in lab.gateway.run("ping", "-c3", "-i0.01", "-w10", site.server.ip[4])


@pytest.mark.parametrize("mishap", [["link set weir-lan down", "link set weir-lan up"],
                                    ["address flush dev weir-lan"], ["route flush dev weir-lan"],
                                    ["route delete 172.20.0.0/16"]])
def test_addresses_and_routes_that_the_kernel_drops_come_back(lab, mishap):
    def held():
        return addresses(lab.gateway, "weir-lan"), routes(lab.gateway, "weir-lan")

    Site(lab)
    weir = lab.weir({"routes": [{"to": f"172.{net}.0.0/16", "via": "10.0.0.11"}
                                for net in (19, 20)]})
    before = held()
    assert "had lost" not in weir.log()
    lab.gateway.configure(*mishap)
    weir.process.wait_for_output("the host interface weir-lan had lost addresses or routes")
    wait_for(lambda: held() == before, "them to come back")
