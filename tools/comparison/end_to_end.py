"""Packets a second through a contender on one CPU, from the generator on another, over memif."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from lab import Lab, Weir, wait_for

from . import layout
from .generator import generator, last_words
from .in_process import weir_memory
from .machine import MEGABYTE, device_cpu, generator_cpu, hugepages
from .model import MPPS, WAITING, Failure, Figures, Settings, Trial, summary
from .vpp import TWICE_NAT, heap_size, vpp

ROUND, ROUNDS = 500_000, 20

# Runs a contender behind the lab's memif sockets, with room for that many flows.
Device = Callable[[Settings, Lab, int], AbstractContextManager[None]]


@contextmanager
def weir_device(settings: Settings, lab: Lab, flows: int) -> Iterator[None]:
    base = {"workers": [device_cpu()], "idle": "poll",
            "control": {"cpu": generator_cpu(), "state-file": "off"},
            "memory": {"hugepages": "off" if settings.quick else "required",
                       "flows": layout.capacity(flows)}}
    devices = [f"memif:{path}" for path in layout.memif_sockets(lab)]
    weir = Weir(lab.gateway, base, layout.weir_fullnat(flows, devices))
    try:
        yield
    except Failure as failure:
        raise Failure(f"{failure}; weir's drops: {weir.drops()}") from None
    held = weir.stats()["flows"]["active"]
    weir.stop()
    if held != flows:
        raise Failure(f"weir holds {held} flows, not {flows}")


@contextmanager
def vpp_device(settings: Settings, lab: Lab, flows: int) -> Iterator[None]:
    with vpp(settings, lab, TWICE_NAT, flows) as running:
        yield
        running.check_sessions(TWICE_NAT, flows)


@contextmanager
def testpmd_device(settings: Settings, lab: Lab, _flows: int) -> Iterator[None]:
    memory = ["--no-huge", "--no-shconf", "-m256"] if settings.quick else ["--in-memory"]
    process = lab.gateway.spawn(
        "stdbuf", "-oL", "dpdk-testpmd", *memory, "--no-pci", "--no-telemetry",
        f"--lcores=0@{generator_cpu()},1@{device_cpu()}",
        *(f"--vdev=net_memif{number},role=server,socket={path},socket-abstract=no"
          for number, path in enumerate(layout.memif_sockets(lab))),
        "--", "--forward-mode=io", "--burst=64", "--total-num-mbufs=8192", "--no-mlockall",
        "--no-flush-rx", "--disable-link-check", "--stats-period=3600")
    wait_for(lambda: "forwarding - ports" in process.output() or process.popen.poll() is not None,
             "testpmd to start")
    if process.popen.poll() is not None:
        raise Failure(f"testpmd did not start: {last_words(process.output())}")
    yield
    process.stop()


KINDS: dict[Device, str] = {weir_device: "fullnat", vpp_device: TWICE_NAT.kind,
                            testpmd_device: "wire"}


def behind_memif(device: Device, wanted_flows: int) -> Trial:
    def run(settings: Settings) -> Figures:
        flows = settings.flows(wanted_flows)
        memory = max(weir_memory(flows), heap_size(flows)) + 256 * MEGABYTE
        with hugepages(settings, memory), Lab() as lab:
            kind = KINDS[device]
            with device(settings, lab, flows):
                # It outlasts the device, as testpmd can crash when its peer goes.
                load = lab.cleanup.enter_context(
                    generator(lab.switch, kind, flows, *layout.memif_sockets(lab)))
                load.establish()
                counts = [10_000] if settings.quick else [ROUND] * ROUNDS
                timings = [load.order("stream", count) for count in counts]
        return (summary(MPPS, *(each.packets / each.seconds / 1e6 for each in timings)) |
                summary(WAITING, *(100 * each.idle_cycles / each.cycles for each in timings)))

    return Trial(run, needs_vpp=device is vpp_device)
