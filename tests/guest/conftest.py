"""The fixture that boots a module's QEMU guest."""

import pytest

from lab.kernel import Unavailable


@pytest.fixture(scope="module")
def machine(request, module_lab):
    """The module's own Machine, which boots a guest."""
    try:
        return request.module.Machine(module_lab)
    except Unavailable as reason:
        pytest.skip(f"no QEMU guest: {reason}")
