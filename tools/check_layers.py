#!/usr/bin/python3
"""Checks that layers and their folders use only what lies below them, in includes and in calls."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Layers of one rank may not use each other.
RANKS = [["base"], ["net"], ["policy"], ["flow"], ["engine"], ["config"], ["doctor"], ["io"],
         ["cluster", "natlog"], ["control", "bench"], ["main", "weirctl", "generator"]]
RANK = {layer: rank for rank, layers in enumerate(RANKS) for layer in layers}
TREES = ("include/weir", "src", "tools")
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<(weir/[^>]+)>)')
# The most files that may call each other in a circle.
CYCLE_MAX = 8

# Each layer's folders, from the bottom up. "." is the files beside the folders.
FOLDERS: dict[str, str] = {
    "engine": "core handoff neighbor output balance nat conntrack tcp forward synproxy setup sync "
              "vrrp pipeline debug .",

    "config": "yaml types schema check compile . import",

    # io
    "io": "os eal device kernel . replay",

    "control": "util state persist routes dns health ha rpc events metrics monitor commands .",
}


def folder_of(file: Path) -> str:
    return file.parts[2] if len(file.parts) > 3 else "."


def upward(user: Path, used: Path) -> str | None:
    """Why one file under src/ or tools/ may not use another, if it may not."""
    layer, other = user.parts[1], used.parts[1]
    if layer != other:
        return None if RANK[other] < RANK[layer] else f"{other} is not below {layer}"
    order = FOLDERS.get(layer, "").split()
    folder, target = folder_of(user), folder_of(used)
    if folder in order and target in order and order.index(target) > order.index(folder):
        return f"{layer}/{target} is not below {layer}/{folder}"
    return None


def include_fault(root: Path, file: Path, layer: str, header: str) -> str | None:
    if header.startswith("weir/") and ".." not in header:
        other = header.split("/")[1]
        if other == layer or RANK.get(other, len(RANKS)) < RANK[layer]:
            return None
        return f"{layer} may not include {header}: {other} is not below it"
    tree = "include/weir" if file.parts[0] == "include" else file.parts[0]
    for found in (root / file.parent / header, root / tree / header):
        if found.resolve().is_relative_to(root / tree / layer) and found.exists():
            cause = tree != "include/weir" and upward(file, found.resolve().relative_to(root))
            return f"{header} may not be included: {cause}" if cause else None
    return f"{header} is neither a public header nor one of {layer}'s own"


def source_faults(root: Path) -> Iterator[str]:
    for tree in TREES:
        for path in sorted((root / tree).rglob("*.[ch]")):
            layer, file = path.relative_to(root / tree).parts[0], path.relative_to(root)
            if layer not in RANK:
                yield f"{file}: {layer} is not a layer that tools/check_layers.py knows"
                continue
            known = FOLDERS.get(layer, folder_of(file)).split()
            if tree == "src" and folder_of(file) not in known:
                yield f"{file}: {folder_of(file)} is not a folder that tools/check_layers.py knows"
            for number, line in enumerate(path.read_text().splitlines(), 1):
                match = INCLUDE.match(line)
                cause = match and include_fault(root, file, layer, match[1] or match[2])
                if cause:
                    yield f"{file}:{number}: {cause}"


def references(root: Path, build: Path) -> dict[Path, dict[Path, str]]:
    """For each C file under src/, the files whose symbols its object uses, with one of those."""
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["directory"], entry["file"]).resolve()
        if source.is_relative_to(root / "src"):
            sources[str(Path(entry["directory"], entry["output"]))] = source.relative_to(root)
    listing = subprocess.check_output(["nm", "-A", "-P", "-g", *sources], text=True)
    rows = [(sources[place[:-1]], symbol, kind)
            for place, symbol, kind, *_ in map(str.split, listing.splitlines())]
    definers = {symbol: file for file, symbol, kind in rows if kind != "U"}
    uses: dict[Path, dict[Path, str]] = {file: {} for file in sources.values()}
    for file, symbol, kind in rows:
        if kind == "U" and symbol in definers:
            uses[file][definers[symbol]] = symbol
    return uses


def reachable(uses: dict[Path, dict[Path, str]], start: Path) -> set[Path]:
    found, left = {start}, [start]
    while left:
        further = uses[left.pop()].keys() - found
        found |= further
        left += further
    return found


def link_faults(root: Path, build: Path) -> Iterator[str]:
    uses = references(root, build)
    for file, used in sorted(uses.items()):
        for other, symbol in used.items():
            if cause := upward(file, other):
                yield f"{file}: {symbol} of {other} may not be used: {cause}"
    reach = {file: reachable(uses, file) for file in uses}
    cycles = {tuple(sorted(other for other in reach[file] if file in reach[other]))
              for file in uses}
    for cycle in sorted(cycles):
        if len(cycle) > CYCLE_MAX:
            yield (f"{len(cycle)} files call each other, and at most {CYCLE_MAX} may: "
                   + " ".join(map(str, cycle)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("build", type=Path, nargs="?", help="a built directory, to check calls too")
    arguments = parser.parse_args()
    root = arguments.checkout.resolve()
    if not (root / "src").is_dir():
        parser.error(f"{root} has no src/")
    found = list(source_faults(root))
    if arguments.build:
        found += link_faults(root, arguments.build)
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
