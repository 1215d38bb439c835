"""Cycles a packet without I/O: `weir bench`, and the sum over VPP's graph."""

import json
import subprocess

from lab import Lab, program

from .generator import generator, last_words
from .layout import memif_sockets
from .machine import MEGABYTE, device_cpu, hugepages
from .model import BYTES, CYCLES, MPPS, Failure, Figure, Figures, Settings, Trial, summary
from .vpp import Nat, heap_size, vpp

# Packets between two readings of VPP's counters. Filling has the rounds of `weir bench`. Steady
# rounds are longer, so that what a reading does to the caches counts for little.
FILLING_ROUND, STEADY_ROUND, STEADY_ROUNDS = 16384, 65536, 64
WEIR_PACKETS = STEADY_ROUND * STEADY_ROUNDS


def weir_memory(flows: int) -> int:
    return 512 * MEGABYTE + 512 * flows


def weir_bench(scenario: str, flows: int = 0) -> Trial:
    def run(settings: Settings) -> Figures:
        command = ["taskset", "-c", str(device_cpu()), program("weir"), "bench", "--json", scenario,
                   "--quick" if settings.quick else f"--packets={WEIR_PACKETS}"]
        if flows:
            command.append(f"--flows={settings.flows(flows)}")
        with hugepages(settings, weir_memory(flows)):
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(last_words(done.stderr))
        [result] = json.loads(done.stdout)["scenarios"]
        if not (result["hugepages"] or settings.quick):
            raise Failure("weir did not use the hugepages")
        cost = Figure(result["best_cycles_per_packet"], result["median_cycles_per_packet"])
        rate = Figure(result["tsc_hz"] / cost.best / 1e6, result["tsc_hz"] / cost.median / 1e6)
        return {CYCLES: cost, MPPS: rate} | summary(BYTES, result["bytes_per_flow"])

    return Trial(run)


def vpp_graph(nat: Nat, wanted_flows: int, filling: bool = False) -> Trial:
    def run(settings: Settings) -> Figures:
        flows = settings.flows(wanted_flows)
        with hugepages(settings, heap_size(flows) + 128 * MEGABYTE), Lab() as lab:
            with (vpp(settings, lab, nat, flows) as device,
                  generator(lab.switch, nat.kind, flows, *memif_sockets(lab)) as load):
                def timed(command: str, count: int) -> float:
                    device.configure("clear runtime")
                    return device.graph_cycles(load.order(command, count).packets)

                if filling:
                    costs = [timed("open", FILLING_ROUND) for _ in range(0, flows, FILLING_ROUND)]
                else:
                    load.establish()
                    costs = [timed("talk", STEADY_ROUND)
                             for _ in range(1 if settings.quick else STEADY_ROUNDS)]
                device.check_sessions(nat, flows)
                memory = device.heap_used() - device.heap_without_nat
        return summary(CYCLES, *costs) | summary(BYTES, memory / flows)

    return Trial(run, needs_vpp=True)
