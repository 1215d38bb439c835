"""`weir doctor` on made-up machines."""

import json
import re
import shutil

import pytest

from lab.daemon import merged
from lab.support import run_program

CARD = "0000:3b:00.0"
PCI = "sys/bus/pci/devices"
CPU = "sys/devices/system/cpu"
GRUB = "GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX "
CONFIG = {"workers": [2, 3], "control": {"cpu": 0}, "memory": {"hugepages": "required"},
          "ports": {"wan": {"device": f"pci:{CARD},some=argument"}}}


class Link(str):
    """The target of a symbolic link."""


def pages(node, count, free=None, size=2048):
    directory = f"sys/devices/system/node/node{node}/hugepages/hugepages-{size}kB"
    return {f"{directory}/nr_hugepages": count,
            f"{directory}/free_hugepages": count if free is None else free}


def card(address=CARD, driver="vfio-pci", node=1, kind="0x020000"):
    return {f"{PCI}/{address}/class": kind, f"{PCI}/{address}/numa_node": node,
            f"{PCI}/{address}/driver": driver and Link(f"../../drivers/{driver}"),
            f"{PCI}/{address}/iommu_group/devices/{address}": ""}


def cpuinfo(flags="sse4_2 avx2 aes constant_tsc", vendor="GenuineIntel"):
    return {"proc/cpuinfo": f"vendor_id\t: {vendor}\nvmx flags\t: ept\nflags\t\t: fpu {flags}"}


def irq(number, cpus, handler="ahci"):
    return {f"proc/irq/{number}/smp_affinity_list": cpus, f"proc/irq/{number}/{handler}/.keep": ""}


def mate(driver, kind):
    return card("0000:3b:00.1", driver, kind=kind) | {
        f"{PCI}/{CARD}/iommu_group/devices/0000:3b:00.1": ""}


# Two nodes of two cores. CPUs N and N+4 are the threads of core N.
HEALTHY = {
    f"{CPU}/online": "0-7", f"{CPU}/isolated": "2-3,6-7", f"{CPU}/nohz_full": "2-3,6-7",
    **{f"{CPU}/cpu{cpu}/node{cpu % 4 // 2}": "" for cpu in range(8)},
    **{f"{CPU}/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}"
       for cpu in range(8)},
    "sys/devices/system/node/node0/cpulist": "0-1,4-5",
    "sys/devices/system/node/node1/cpulist": "2-3,6-7",
    **pages(0, 4), **pages(1, 1024), **card(), **cpuinfo(), **irq(24, "0-1"),
    "sys/bus/pci/drivers/vfio-pci/bind": "",
    "proc/meminfo": "MemTotal:  16000000 kB\nMemAvailable:  8000000 kB",
    "proc/cmdline": "ro quiet", "proc/sys/kernel/timer_migration": 1,
    "proc/net/dev": "Inter-|\n face |\n    lo: 0 0\n eth10: 0 0",
}
NO_IOMMU = {f"{PCI}/{CARD}/iommu_group/devices/{CARD}": None}
NOT_ISOLATED = {f"{CPU}/isolated": "", f"{CPU}/nohz_full": "(null)",
                "proc/sys/kernel/timer_migration": 0}
CLUSTER = {"cluster": {"node": "a", "key-file": "/etc/weir/cluster.key", "nodes": {
    "a": {"address": "10.9.0.1:7400", "backup": "b"},
    "b": {"address": "10.9.0.2:7400", "backup": "a"}}}}
BUFFERS = {"proc/sys/net/ipv4/tcp_rmem": "4096\t131072\t6291456",
           "proc/sys/net/ipv4/tcp_wmem": "4096\t16384\t4194304"}


def device(value):
    return {"ports": {"wan": {"device": value}}}


def doctor(directory, changes, settings=None):
    root = directory / "a [root]*"
    shutil.rmtree(root, ignore_errors=True)
    for name, content in (HEALTHY | changes).items():
        if content is None:
            continue
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            (root / name).symlink_to(content)
        else:
            (root / name).write_text(f"{content}\n")
    return examine(directory, root, settings)


def examine(directory, root, settings=None):
    file = directory / "weir.yaml"
    file.write_text(json.dumps(merged(CONFIG, settings or {})))
    return run_program("weir", "doctor", "-c", file, "--root", root)


def findings(done):
    """Each is a verdict, a check, a text and a command."""
    return re.findall(r"^(ok|warning|error) +(\w+) +(.*)\n(?: +\$ (.*)\n)?", done.stdout, re.M)


def test_a_healthy_machine_passes_every_check(tmp_path):
    done = doctor(tmp_path, {})
    assert (done.returncode, done.stderr) == (0, "")
    assert [finding[:2] for finding in findings(done)] == [("ok", check) for check in (
        "cpus", "features", "memory", "hugepages", "hugepages", "iommu", "device", "numa",
        "siblings", "isolation", "interrupts", "timers")]
    assert done.stdout.endswith("\n0 errors, 0 warnings\n")


@pytest.mark.parametrize("changes, settings", [
    (pages(1, 0) | pages(1, 1, size=1048576), {}),
    (pages(1, 0), {"memory": {"hugepages": "off"}}),
    (card(driver="mlx5_core") | NO_IOMMU, {}),
    (card(node=-1), {}),
    (mate("pcieport", "0x060400"), {}),
    (mate(None, "0x020000"), {}),
    (irq(25, "0-7") | {"proc/irq/25/effective_affinity_list": 1}, {}),
    (irq(0, "0-7") | {"proc/irq/5/smp_affinity_list": "0-7"}, {}),
    ({}, device("af_packet:eth10")),
    (BUFFERS, CLUSTER),
])
def test_what_is_no_fault(tmp_path, changes, settings):
    done = doctor(tmp_path, changes, settings)
    assert {finding[0] for finding in findings(done)} == {"ok"}, done.stdout


@pytest.mark.parametrize("changes, settings, verdict, text, command", [
    ({}, {"workers": [2, 9]}, "error cpus", "CPU 9, which this machine lacks; it has 0-7", ""),
    ({f"{CPU}/online": "1-7", f"{CPU}/cpu0/online": 0}, {}, "error cpus", "is offline", ""),
    ({}, {"workers": [2, 2]}, "warning cpus", "threads share a CPU", ""),
    (cpuinfo("sse4_2 avx2 vaes constant_tsc"), {}, "warning features", "lacks aes", ""),
    ({}, {"memory": {"flows": 400_000_000, "hugepages": "off"}}, "error memory",
     "this machine has 15625 MiB; lower `memory.flows`", ""),
    ({"proc/meminfo": "MemTotal: 16000000 kB\nMemAvailable: 10240 kB"},
     {"memory": {"hugepages": "off"}}, "warning memory", "10 MiB are available", ""),
    (pages(0, 1024) | pages(1, 10), {}, "error hugepages", "node 1 has 20 MiB", "node1/hugepages"),
    (pages(1, 0), {"memory": {"hugepages": "auto"}}, "warning hugepages", "node 1 has 0", "echo "),
    (card(node=0), {}, "error hugepages", "node 0 has 8 MiB", "node0/hugepages"),
    (pages(0, 0), {}, "error hugepages", "node 0 has 0 MiB", "node0/hugepages"),
    (NO_IOMMU, {}, "error iommu", "needs an IOMMU", GRUB + 'intel_iommu=on"'),
    (NO_IOMMU | cpuinfo(vendor="AuthenticAMD"), {}, "error iommu", "in the firmware, and", ""),
    (NO_IOMMU | {"proc/cmdline": "intel_iommu=on"}, {}, "error iommu", "in the firmware, and", ""),
    (card(driver="igb_uio") | NO_IOMMU, {}, "warning iommu", "writing to any", "intel_iommu=on"),
    (mate("ixgbe", "0x020000"), {}, "error iommu", "0000:3b:00.1 is in its IOMMU group", ""),
    ({}, device("pci:0000:7f:00.0"), "error device", "no such PCI device", ""),
    (card(driver="nvme", kind="0x010802"), {}, "error device", "not a network card", ""),
    (card(driver="ice"), {}, "error device", "bound to ice, not to vfio-pci",
     f"dpdk-devbind.py --bind=vfio-pci {CARD}"),
    (card(driver=None) | {"sys/bus/pci/drivers/vfio-pci/bind": None}, {}, "error device",
     "bound to no driver", "modprobe vfio-pci && dpdk-devbind.py"),
    (card(driver="ice") | {f"{PCI}/{CARD}/net/eno1": "", "sys/class/net/eno1/flags": "0x1003"}, {},
     "error device", "takes away the kernel's interface eno1", "dpdk-devbind.py"),
    (card(driver="i\x1b[2Jce"), {}, "error device", "bound to i?[2Jce", "dpdk-devbind.py"),
    (mate("ice", "0x020000"),
     device({"bond": [f"pci:{CARD}", "pci:0000:3b:00.1"], "mode": "lacp"}),
     "error device", "port wan, pci:0000:3b:00.1: it is bound to ice", "vfio-pci 0000:3b:00.1"),
    ({}, device("af_packet:eth1"), "error device", "no such interface", ""),
    (card(node=0) | pages(0, 64), {}, "warning numa",
     "node 0, and CPU 2-3 is not; choose `workers` from 0-1,4-5", ""),
    ({"sys/class/net/eth10/device/numa_node": 0}, device("af_xdp:eth10"), "warning numa",
     "on NUMA node 0", ""),
    ({}, {"workers": [2, 6]}, "warning siblings", "CPUs 2,6 are threads of one core", ""),
    ({}, {"control": {"cpu": 7}}, "warning siblings", "CPUs 3,7 are threads of one core", ""),
    (NOT_ISOLATED | {f"{CPU}/isolated": "5"}, {}, "warning isolation", "may run on CPU 2-3,6-7",
     GRUB + 'isolcpus=managed_irq,domain,2-3,5-7 nohz_full=2-3,5-7 rcu_nocbs=2-3,5-7"'),
    (NOT_ISOLATED | {f"{CPU}/isolated": "2-3,6-7"}, {}, "warning isolation", "timer tick",
     "nohz_full=2-3,6-7"),
    (irq(100, "0-7") | irq(31, "3"), {}, "warning interrupts", "IRQ 31 100",
     "for irq in 31 100; do echo 0-1,4-5 > /proc/irq/$irq/smp_affinity_list; done"),
    ({"proc/sys/kernel/timer_migration": 0}, {}, "warning timers", "timers stay",
     "sysctl -w kernel.timer_migration=1"),
    (NOT_ISOLATED | {"proc/sys/kernel/timer_migration": 1}, {}, "warning timers", "to busy ones",
     "sysctl -w kernel.timer_migration=0"),
    (BUFFERS | {"proc/sys/net/ipv4/tcp_wmem": "4096\t16384\t65536"}, CLUSTER, "warning sockets",
     "stops at 64 KiB", "sysctl -w net.ipv4.tcp_wmem='4096 16384 4194304'"),
])
def test_a_fault_is_named_with_its_mend(tmp_path, changes, settings, verdict, text, command):
    done = doctor(tmp_path, changes, settings)
    [found] = [finding for finding in findings(done) if " ".join(finding[:2]) == verdict]
    assert text in found[2] and command in found[3] and bool(command) == bool(found[3])
    assert done.returncode == verdict.startswith("error"), done.stdout
    assert not re.search("mitigations|nospectre|nopti|noiommu|iommu=(off|pt)", done.stdout)


def test_the_advised_hugepages_are_just_enough_beside_those_in_use(tmp_path):
    def visit(count):
        done = doctor(tmp_path, pages(1, count, count - 100))
        return next(finding for finding in findings(done) if "node 1 has" in finding[2])

    _, _, text, command = visit(100)
    assert "perhaps by a running weir" in text
    advised = int(command.split()[1])
    assert (visit(advised)[0], visit(advised - 1)[0]) == ("ok", "error")


def test_it_never_isolates_every_cpu(tmp_path):
    done = doctor(tmp_path, NOT_ISOLATED | {f"{CPU}/online": "2-3"}, {"control": {"cpu": 2}})
    assert "no CPU would be left" in done.stdout and "isolcpus" not in done.stdout


def test_a_root_without_sys_is_refused_and_an_empty_one_survived(tmp_path):
    done = examine(tmp_path, tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "/sys: No such file or directory" in done.stderr
    (tmp_path / "sys").mkdir()
    assert "is /sys mounted?" in examine(tmp_path, tmp_path).stdout


@pytest.mark.parametrize("size, verdict, text", [
    (None, "error", "No such file"), (31, "error", "and has 31"), (32, "ok", "holds a key")])
def test_the_clusters_key_is_looked_for(tmp_path, size, verdict, text):
    key = tmp_path / "cluster.key"
    if size:
        key.write_bytes(bytes(size))
    config = merged(CONFIG | CLUSTER, {"cluster": {"key-file": str(key)}})
    done = run_program("weir", "doctor", "-c", "/dev/stdin", input=json.dumps(config))
    [found] = [finding for finding in findings(done) if finding[1] == "key"]
    assert found[0] == verdict and text in found[2]
