#!/usr/bin/python3
"""Checks that each layer includes only its own headers and the public ones of layers below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Layers of one rank may not include each other.
RANKS = [["base"], ["net"], ["policy"], ["flow"], ["engine"], ["config"], ["doctor"], ["io"],
         ["cluster"], ["control", "bench"], ["main", "weirctl", "generator"]]
RANK = {layer: rank for rank, layers in enumerate(RANKS) for layer in layers}
TREES = ("include/weir", "src", "tools")
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<(weir/[^>]+)>)')


def fault(layer: str, directory: Path, file: Path, header: str) -> str | None:
    """What is wrong with this include in a file of the layer that lives in `directory`."""
    if not header.startswith("weir/") or ".." in header:
        for found in ((file.parent / header).resolve(), (directory.parent / header).resolve()):
            if found.is_relative_to(directory.resolve()) and found.exists():
                return None
        return f"{header} is neither a public header nor one of {layer}'s own"
    other = header.split("/")[1]
    if other == layer or RANK.get(other, len(RANKS)) < RANK[layer]:
        return None
    return f"{layer} may not include {header}: {other} is not below it"


def faults(root: Path) -> Iterator[str]:
    for tree in TREES:
        for file in sorted((root / tree).rglob("*.[ch]")):
            layer, name = file.relative_to(root / tree).parts[0], file.relative_to(root)
            if layer not in RANK:
                yield f"{name}: {layer} is not a layer that tools/check_layers.py knows"
                continue
            for number, line in enumerate(file.read_text().splitlines(), 1):
                match = INCLUDE.match(line)
                cause = match and fault(layer, root / tree / layer, file, match[1] or match[2])
                if cause:
                    yield f"{name}:{number}: {cause}"


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "src").is_dir():
        print("usage: check_layers.py CHECKOUT", file=sys.stderr)
        return 2
    found = list(faults(Path(sys.argv[1])))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
