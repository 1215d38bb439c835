"""A host from scratch: what `weir doctor` advises, then bonded cards against Linux.

    weir: card 0 --- wire0 --- card 2 :Linux's bond or bridge: card 4 --- trunk --- client
          card 1 --- wire1 --- card 3                                       `- VLAN 200 --- server
"""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from lab import VIP, TcpServer, endpoint, payload, wait_for
from lab.guest import PATIENCE, Guest, Nic
from lab.guest_weir import GuestWeir
from lab.site import LAN, WAN
from lab.traffic import ask, exchange

WEIRS, PEERS, UPLINK = (0, 1), (2, 3), 4
LACP_TIMEOUT = 3  # seconds, at the fast rate that the Linux bond asks for
SYNCHRONIZED = 0x38  # in sync, collecting and distributing
EXPIRED_OR_DEFAULTED = 0xc0


class Machine:
    def __init__(self, lab):
        wires = [lab.network(f"wire{number}", *WAN, None) for number in range(2)]
        self.trunk = lab.network("trunk", *WAN, None)
        self.lan = self.trunk.vlan("lan", 200, *LAN)
        self.lan_port = lab.ports["lan"] | {"host-interface": "none"}
        self.client = lab.host("client", self.trunk, 2)
        self.server = lab.host("server", self.lan, 11)
        TcpServer(self.server, 7)
        TcpServer(self.client, 7)
        self.guest = guest = Guest(lab, [*(Nic(wire, 1, 2) for wire in wires),
                                         *map(Nic, wires), Nic(self.trunk)])
        guest.modprobe("virtio_net", "bonding", "bridge", "vfio-pci", "vfio_iommu_type1")
        self.peers = [guest.interface(number) for number in PEERS]
        self.ip("link add switch up type bridge mcast_snooping 0",
                f"link set {guest.interface(UPLINK)} master switch up")
        self.weir = GuestWeir(guest)
        self.configure("lacp")
        self.first_visit = self.doctor()
        self.first_start = self.weir.spawn()
        self.first_start.wait()
        self.follow_advice()

    def follow_advice(self):
        """The guest has no boot loader, and dpdk-devbind.py is very slow on its emulated CPU."""
        commands = re.findall(r"^ +\$ (.*)", self.first_visit[1], re.MULTILINE)
        self.guest.shell("\n".join(command for command in commands
                                   if "grub" not in command and "devbind" not in command))
        for number in WEIRS:
            assert f"dpdk-devbind.py --bind=vfio-pci {self.guest.pci_address(number)}" in commands
            self.guest.bind_to_vfio(number)

    def ip(self, *lines):
        self.guest.shell("ip -batch - <<END\n" + "\n".join(lines) + "\nEND")

    def configure(self, mode, vlan=True):
        """A VLAN makes the cards promiscuous. Without one, the client is also the backend."""
        members = [f"pci:{self.guest.pci_address(number)}" for number in WEIRS]
        inside, backend = (self.lan, self.server) if vlan else (self.trunk, self.client)
        self.weir.write({
            "workers": [2, 3],
            "memory": {"hugepages": "required", "flows": 10000},
            "ports": {"trunk": {"device": {"bond": members, "mode": mode}, "host-interface": "none",
                                "addresses": self.trunk.addresses(1)}}
            | ({"lan": self.lan_port} if vlan else {}),
            "pools": {"local": {"addresses": [inside.address(4, 100)]}},
            "services": {"echo": {"listen": endpoint(VIP[4], 7), "pool": "local",
                                  "backends": [backend.ip[4]]}},
        })

    def doctor(self):
        job = self.weir.spawn("doctor")
        return job.wait(), job.output()

    def bond(self):
        return self.weir.port("trunk")

    def wait_for_states(self, *states):
        wait_for(lambda: tuple(member["state"] for member in self.bond()["members"]) == states,
                 f"the members to be {states}", PATIENCE / 4)

    def linux_agrees(self):
        """Whether both of its links aggregate, and neither has missed weir's LACP frames."""
        report = self.guest.run("cat", "/proc/net/bonding/lag")
        states = list(map(int, re.findall(r"port state: (\d+)", report)))
        return len(states) == 4 and all(
            state & (SYNCHRONIZED | EXPIRED_OR_DEFAULTED) == SYNCHRONIZED for state in states)

    def aggregate(self):
        self.ip("link add lag type bond mode 802.3ad lacp_rate fast miimon 100 "
                "xmit_hash_policy layer3+4",
                *(f"link set {peer} master lag" for peer in self.peers),
                "link set lag master switch up")

    def serve(self, mode, links_come_late=False, vlan=True):
        self.configure(mode, vlan)
        for card in (*WEIRS, *PEERS):
            self.guest.set_link(card, not links_come_late)
        with self.weir.running():
            assert not links_come_late or self.bond()["link"] == "down"
            for card in (*WEIRS, *PEERS):
                self.guest.set_link(card, True)
            yield self

    def connect(self):
        connection = self.client.connect(VIP[4], 7)
        connection.settimeout(PATIENCE / 4)
        return connection

    @contextmanager
    def connections(self):
        """Enough for both members to have some. Gives a function that checks them all."""
        def check():
            assert [ask(each) for each in opened] == [b"hello"] * len(opened)

        with ExitStack() as stack:
            opened = [stack.enter_context(self.connect()) for _ in range(24)]
            check()
            yield check


def verdicts(report):
    return set(re.findall(r"^(ok|warning|error) +(\w+) ", report, re.MULTILINE))


def test_the_doctor_finds_what_a_fresh_host_lacks_and_run_says_the_same(machine):
    status, report = machine.first_visit
    assert status == 1
    assert {("error", "hugepages"), ("error", "device"), ("ok", "iommu"), ("ok", "numa"),
            ("warning", "isolation"), ("warning", "timers")} <= verdicts(report), report
    errors = re.findall(r"^error +\w+ +(.*)\n +\$ (.*)", report, re.MULTILINE)
    assert len(errors) == 4  # two cards; the node of the workers, and that of the control core
    assert machine.first_start.wait() == 1
    assert machine.first_start.output().splitlines() == [
        f"weir: error: {text}; run `{command}`" for text, command in errors]


def test_the_doctors_commands_mend_it(machine):
    status, report = machine.doctor()
    assert status == 0, report
    assert {("ok", "hugepages"), ("ok", "device"), ("ok", "interrupts"),
            ("ok", "timers")} <= verdicts(report), report


class TestLacp:
    @pytest.fixture(scope="class")
    def running(self, machine):
        machine.aggregate()
        for _ in machine.serve("lacp"):
            machine.wait_for_states("active", "active")
            wait_for(machine.linux_agrees, "Linux to aggregate", PATIENCE / 4)
            yield machine
        machine.ip("link delete lag")

    @staticmethod
    def assert_it_holds(running):
        log, until = running.weir.job.output(), time.monotonic() + LACP_TIMEOUT + 1
        while time.monotonic() < until:
            time.sleep(0.5)
            assert running.linux_agrees()
        assert running.weir.job.output() == log

    def test_it_holds_while_idle(self, running):
        self.assert_it_holds(running)

    def test_it_holds_under_load(self, running):
        def load(data):
            while True:
                assert exchange(running.connect(), data) == data
                if done.is_set():
                    return

        done = threading.Event()
        with ThreadPoolExecutor(4) as pool:
            loads = [pool.submit(load, payload(200_000, seed)) for seed in range(4)]
            try:
                self.assert_it_holds(running)
            finally:
                done.set()
        for each in loads:
            each.result()

    def test_both_members_carry_traffic_and_rss_steers_it_on_a_vlan_too(self, running):
        before = running.bond()
        with running.connections():
            after, stats = running.bond(), running.weir.ctl("stats")
        assert (after["queues"], after["rss"], after["speed_mbps"]) == (2, True, 20000)
        for old, new in zip(before["members"], after["members"], strict=True):
            for counter in ("rx_packets", "tx_packets"):
                assert new["counters"][counter] > old["counters"][counter] + 10
        assert all(worker["flows"] > 0 for worker in stats["workers"])
        assert stats["packets"]["handed_off"] == after["counters"]["rss_misplaced"] == 0

    def test_losing_either_member_breaks_no_connection(self, running):
        with running.connections() as check:
            for lost, states in enumerate([("down", "active"), ("active", "down")]):
                for card in (WEIRS[lost], PEERS[lost]):
                    running.guest.set_link(card, False)
                running.wait_for_states(*states)
                check()
                member = f"member pci:{running.guest.pci_address(lost)}"
                running.weir.job.wait_for_output(f"warning: port trunk: {member} is down")
                for card in (WEIRS[lost], PEERS[lost]):
                    running.guest.set_link(card, True)
                running.wait_for_states("active", "active")
                check()
        table = running.weir.text("ports")
        assert len(re.findall(r"^trunk +pci:\S+ +active +10,?000 ", table, re.MULTILINE)) == 2


def test_lacp_members_whose_links_come_late_take_the_bonds_frames(machine):
    machine.aggregate()
    try:
        for _ in machine.serve("lacp", links_come_late=True, vlan=False):
            machine.wait_for_states("active", "active")
            wait_for(machine.linux_agrees, "Linux to aggregate", PATIENCE / 4)
            with machine.connections():
                members = machine.bond()["members"]
            assert all(member["counters"]["rx_packets"] > 10 for member in members)
    finally:
        machine.ip("link delete lag")


class TestActiveBackup:
    @pytest.fixture(scope="class")
    def running(self, machine):
        machine.ip(*(f"link set {peer} master switch up" for peer in machine.peers))
        yield from machine.serve("active-backup", links_come_late=True)

    def test_the_standby_takes_over_and_tells_the_switch(self, running):
        """Only weir's end goes down, so the switch keeps the old path until it hears from weir."""
        running.wait_for_states("active", "standby")
        assert running.bond()["rss"]
        with running.connections() as check:
            running.guest.set_link(0, False)
            running.wait_for_states("down", "active")
            check()
            running.guest.set_link(0, True)
            running.wait_for_states("standby", "active")
            check()

    def test_connections_outlive_the_loss_of_every_member(self, running):
        with running.connections() as check:
            for card in WEIRS:
                running.guest.set_link(card, False)
            running.weir.job.wait_for_output("warning: port trunk: link is down")
            assert running.bond()["link"] == "down"
            running.guest.set_link(0, True)
            running.wait_for_states("active", "down")
            check()
