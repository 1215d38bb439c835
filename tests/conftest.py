"""Fixtures for every Python test."""

import os
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("lab")

from lab import Lab, exit_on_signals  # noqa: E402
from lab.enclosure import enclose  # noqa: E402

if "PYTEST_XDIST_WORKER" not in os.environ:
    enclose()
exit_on_signals()


def open_lab() -> Iterator[Lab]:
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with Lab() as opened:
        yield opened


@pytest.fixture
def lab() -> Iterator[Lab]:
    """An empty lab for one test."""
    yield from open_lab()


@pytest.fixture(scope="module")
def module_lab() -> Iterator[Lab]:
    """An empty lab that the tests of a module share."""
    yield from open_lab()
