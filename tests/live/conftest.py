"""Fixtures for the live tests, which need root."""

import os

import pytest

from lab import Office


@pytest.fixture(scope="session", autouse=True)
def root():
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")


@pytest.fixture
def office(lab):
    return Office(lab)
