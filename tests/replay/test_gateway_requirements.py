"""The table of requirements in docs/gateway.md names real tests."""

import re

from lab.support import ROOT

TABLES = (ROOT / "docs/gateway.md").read_text().partition("## Requirements of the RFCs")[2]


def test_every_named_test_exists():
    named = set(re.findall(r"`(test_\w+)`", TABLES))
    defined = {name for path in (ROOT / "tests/replay").glob("test_*.py")
               for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)}
    assert named and named - defined == set()


def test_every_requirement_has_a_test_or_a_reason():
    verdicts = re.findall(r"^\| .* \| (.*) \|$", TABLES, re.MULTILINE)
    assert verdicts and [verdict for verdict in verdicts if not verdict.startswith(
        ("`test_", "Not met", "Does not apply", "Test, or why not"))] == []
