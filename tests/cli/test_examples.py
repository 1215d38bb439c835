"""Every configuration in config/, the README and the manual is accepted, without a warning.

A block that is marked `yaml` is a whole file, sections that replace those of the manual's first
example, or the keys of one service. Mark the YAML of other programs `yml`.
"""

import re
import textwrap

import pytest

from lab.support import ROOT, assert_accepted, run_program

FILE_KEYS = {"workers", "idle", "control", "memory", "cluster", "announce", "eal-args", "icmp-rate",
             "ipv6-min-mtu", "ports", "routes", "neighbors", "forwarding", "pools", "services",
             "snat", "static-nat", "nat64", "timeouts", "vrrp", "firewall", "protect", "nat-log",
             "kernel-routes"}


def blocks(page):
    text = page.read_text()
    return {f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}": textwrap.dedent(found[1])
            for found in re.finditer(r"```yaml\n(.*?) *```", text, re.S)}


def sections(text):
    return {part.split(":")[0]: part for part in re.split(r"(?m)^(?=[a-z])", text) if part}


BASE = sections(next(iter(blocks(ROOT / "docs/configuration.md").values())))
del BASE["services"]  # which would need the pools that an example may replace


def completed(example):
    if not FILE_KEYS & set(sections(example)):
        listen = "" if "listen" in sections(example) else "listen: 203.0.113.10:80\n"
        example = "services:\n  web:\n" + textwrap.indent(f"{listen}pool: local\n{example}", "    ")
    return "".join(text for key, text in BASE.items() if key not in sections(example)) + example


EXAMPLES = {path.name: path.read_text() for path in sorted(ROOT.glob("config/*.yaml"))}
EXAMPLES |= blocks(ROOT / "README.md")  # a new user copies these as they stand
EXAMPLES |= {place: completed(text) for page in sorted(ROOT.glob("docs/**/*.md"))
             for place, text in blocks(page).items()}


def test_examples_are_found_in_each_kind_of_place():
    assert {"balancer.yaml", "README.md", "gateway.md"} <= {key.split(":")[0] for key in EXAMPLES}


@pytest.mark.parametrize("place", EXAMPLES)
def test_the_example_is_accepted(place):
    assert_accepted(run_program("weir", "check", "-c", "/dev/stdin", input=EXAMPLES[place]))
