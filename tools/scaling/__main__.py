"""Reads the arguments of tools/scale, and prints the table of each part."""

import argparse

from lab import exit_on_signals

from . import __doc__ as summary, files, running

PARTS = {"files": (list(files.CASES), files.measure),
         "running": (list(running.SCENARIOS), running.measure)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/scale", description=summary)
    parser.add_argument("part", choices=PARTS,
                        help="configurations and imports, or a running weir, which needs root")
    parser.add_argument("word", nargs="?", default="", help="only inputs with this in their name")
    options = parser.parse_args()
    inputs, measure = PARTS[options.part]
    chosen = [name for name in inputs if options.word in name]
    if not chosen:
        parser.error(f"no input has '{options.word}' in its name: {', '.join(inputs)}")
    print("| Input | Items | CPU, ms | Memory, MiB |\n|---|---|---|---|")
    for name in chosen:
        for small, large in zip(measure(name, 1), measure(name, 10)):
            print(f"| {small.step} | {small.items:,}; {large.items:,} "
                  f"| {small.cpu_ms:,.1f}; {large.cpu_ms:,.1f} "
                  f"| {small.memory_mib:,.0f}; {large.memory_mib:,.0f} |", flush=True)


exit_on_signals()
main()
