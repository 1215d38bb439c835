"""weir on PCI cards behind vfio-pci, with hugepages on two NUMA nodes and real RSS."""

import json

import pytest

from lab import FAMILIES, VIP, TcpServer, ab, curl, nginx, payload, wait_for
from lab.guest import CPUS, PATIENCE, Guest, Nic
from lab.guest_weir import GuestWeir
from lab.site import LAN, WAN
from lab.support import endpoint
from lab.traffic import exchange

WORKERS = [CPUS[0][1], *CPUS[1]]
NODES = [0, 1, 1]
HUGEPAGES = 220  # on each node
FILE = payload(300_000)


class Machine:
    """wan is on node 0 and lan on node 1. A third card has fewer queues than there are workers."""

    def __init__(self, lab):
        self.networks = {
            "wan": lab.network("wan", *WAN, None),
            "lan": lab.network("lan", *LAN, None),
            "dmz": lab.network("dmz", "10.0.1.0/24", "fd00:3::/64", None),
        }
        wan, lan, dmz = self.networks.values()
        self.client = lab.host("client", wan, 2)
        self.servers = {"lan": lab.host("server", lan, 11), "dmz": lab.host("far", dmz, 11)}
        for server in self.servers.values():
            nginx(server, {"file": FILE})
        self.guest = Guest(lab, [Nic(wan, 0, 4), Nic(lan, 1, 4), Nic(dmz, 1, 1)])
        self.weir = GuestWeir(self.guest)
        for number in range(3):
            self.guest.bind_to_vfio(number)
        for node in CPUS:
            self.guest.reserve_hugepages(node, HUGEPAGES)

    def port(self, name):
        return {"device": f"pci:{self.guest.pci_address(list(self.networks).index(name))}",
                "addresses": self.networks[name].addresses(1), "host-interface": "none"}

    def configure(self, inside, **changes):
        network, server = self.networks[inside], self.servers[inside]
        config = {
            "workers": WORKERS,
            "memory": {"hugepages": "required", "flows": 30000},
            "ports": {name: self.port(name) for name in ("wan", inside)},
            "pools": {"local": {"addresses": [network.address(each, 100) for each in FAMILIES]}},
            "services": {f"web{each}": {"listen": endpoint(VIP[each], 80), "pool": "local",
                                        "backends": [endpoint(server.ip[each], 80)]}
                         for each in FAMILIES},
        }
        self.weir.write(config | changes)

    def spawn(self, inside, **changes):
        self.configure(inside, **changes)
        return self.weir.spawn()

    def serve(self, inside, **changes):
        self.configure(inside, **changes)
        with self.weir.running():
            yield self


class TestWithRss:
    @pytest.fixture(scope="class")
    def running(self, machine):
        yield from machine.serve("lan")

    def test_memory_lies_in_hugepages_on_each_workers_node(self, running):
        status = running.weir.ctl("workers")
        assert status["hugepages"]
        for field in ("numa_node", "flows_node", "mbufs_node"):
            assert [worker[field] for worker in status["workers"]] == NODES, field
        for node in CPUS:
            assert running.guest.free_hugepages(node) < HUGEPAGES

    def test_each_card_has_a_queue_a_worker_and_weirs_key(self, running):
        ports = {port["name"]: (port["driver"], port["numa_node"], port["queues"], port["rss"])
                 for port in running.weir.ctl("ports")["ports"]}
        assert ports == {"wan": ("net_virtio", 0, 3, True), "lan": ("net_virtio", 1, 3, True)}

    @pytest.mark.parametrize("family", FAMILIES)
    def test_fullnat_uses_every_queue_and_hands_off_nothing(self, running, family):
        before = running.weir.ctl("stats")
        assert curl(running.client, VIP[family], "/file") == FILE
        report = ab(running.client, VIP[family], 200, 8)
        assert (report["Complete requests"], report["Failed requests"]) == ("200", "0")
        after = running.weir.ctl("stats")
        for old, new in zip(before["workers"], after["workers"]):
            assert new["flows"] > old["flows"] and new["received"] > old["received"] + 100
        assert after["packets"]["handed_off"] == 0
        for name in ("wan", "lan"):
            samples = running.weir.port(name)["counters"]
            assert samples["rss_checked"] > samples["rss_misplaced"] == 0


class TestWithOneQueue:
    @pytest.fixture(scope="class")
    def running(self, machine):
        machine.weir.every_driver = True  # of which only the right one may take the cards
        yield from machine.serve("dmz")
        machine.weir.every_driver = False

    def test_workers_without_a_queue_still_send(self, running):
        assert curl(running.client, VIP[4], "/file") == FILE
        assert ab(running.client, VIP[4], 100, 8)["Failed requests"] == "0"
        stats = running.weir.ctl("stats")
        assert all(worker["flows"] > 0 for worker in stats["workers"])
        assert stats["packets"]["handed_off"] > 0


class TestHostInterface:
    """lan's is virtio-user. The name of wan's is taken by a persistent tap, which it must use."""

    def ports(self, machine):
        return {"wan": machine.port("wan") | {"host-interface": "kept", "host-allow": ["tcp/22"]},
                "lan": machine.port("lan") | {"host-interface": "weir-lan", "mtu": 1400}}

    @pytest.fixture(scope="class")
    def running(self, machine):
        machine.guest.modprobe("tun", "vhost_net")
        machine.guest.run("ip", "tuntap", "add", "kept", "mode", "tap")
        TcpServer(machine.servers["lan"], 7)
        yield from machine.serve("lan", ports=self.ports(machine))
        assert "weir" not in machine.guest.run("ip", "-br", "link")

    @staticmethod
    def echo(machine, family):
        """What comes back when the guest's kernel sends FILE to the server."""
        guest, server = machine.guest, machine.servers["lan"].ip[family]
        (guest.directory / "sent").write_bytes(FILE)
        # Small reads and writes are slow on the shared directory.
        guest.shell(f"cp sent /tmp\nbusybox nc {server} 7 </tmp/sent >/tmp/back\ncp /tmp/back .")
        return (guest.directory / "back").read_bytes()

    def test_ports_and_the_log_say_what_is_in_use(self, running):
        ports = {port["name"]: (port["host_kind"], port["host_queue"], port["queues"], port["rss"])
                 for port in running.weir.ctl("ports")["ports"]}
        assert ports == {"wan": ("tap", False, 3, True), "lan": ("virtio-user", False, 3, True)}
        assert "using a tap for kept, not virtio-user: it cannot" in running.weir.job.output()

    def test_it_mirrors_the_port_and_offloads_nothing(self, running):
        port = running.weir.port("lan")
        [link] = json.loads(running.guest.run("ip", "-j", "address", "show", "weir-lan"))
        assert (link["address"], link["mtu"]) == (port["mac"], 1400)
        assert {"NOARP", "UP"} <= set(link["flags"])
        assert link["ifindex"] >= 32768  # chosen by its name, and not counted out by the kernel
        assert {f"{each['local']}/{each['prefixlen']}"
                for each in link["addr_info"]} == set(port["addresses"])
        features = running.guest.run("ethtool", "-k", "weir-lan")
        assert "tx-checksumming: off" in features and "tcp-segmentation-offload: off" in features

    @pytest.mark.parametrize("family", FAMILIES)
    def test_a_stream_passes_both_ways(self, running, family):
        assert self.echo(running, family) == FILE

    def test_the_tap_beside_it_works(self, running):
        running.guest.spawn("busybox", "nc", "-l", "-p", 22, "-e", "cat")
        wait_for(lambda: ":22 " in running.guest.run("ss", "-ltn"), "the listener", PATIENCE)
        connection = running.client.connect(running.networks["wan"].address(4, 1), 22)
        assert exchange(connection, b"hello") == b"hello"

    def test_it_outlasts_a_reload_that_takes_more_hugepages(self, running):
        """The driver then pauses the kernel's thread, and shares the memory anew."""
        before = running.guest.free_hugepages(1)
        running.configure(
            "lan", ports=self.ports(running),
            snat={"office": {"from": [LAN[0]], "out": "wan", "pool": "public",
                             "mapping": "endpoint-independent", "host-flows": 100}},
            pools={"public": {"addresses": [running.networks["wan"].address(4, 16)]}}, services={})
        running.weir.ctl("reload")
        assert running.guest.free_hugepages(1) < before
        assert self.echo(running, 4) == FILE

    def test_weir_outlives_its_removal(self, running):
        running.guest.run("ip", "link", "delete", "weir-lan")
        running.client.run("ping", "-c1", running.networks["wan"].address(4, 1))


def test_too_few_hugepages_are_named_with_their_node(machine):
    weir = machine.spawn("lan", memory={"hugepages": "required", "flows": 20_000_000})
    assert weir.wait() == 1
    assert f"NUMA node 0 has {2 * HUGEPAGES} MiB of free hugepages" in weir.output()
    assert "node0/hugepages/hugepages-2048kB/nr_hugepages" in weir.output()


@pytest.mark.parametrize("address, cause", [
    ("0000:00:01.0", "it is not a network card"),
    ("0000:7f:00.0", "no such PCI device"),
])
def test_a_card_that_cannot_be_had_is_explained(machine, address, cause):
    ports = {"wan": machine.port("wan") | {"device": f"pci:{address}"}, "lan": machine.port("lan")}
    weir = machine.spawn("lan", ports=ports)
    assert weir.wait() == 1
    assert cause in weir.output()
