from contextlib import ExitStack

import pytest

from lab.scripted_tcp import PipedWeir, site

LAYOUTS = {"one-worker": (1, []), "three-sprayed": (3, ["--spray", "--burst", "64"])}


def starter(workers, arguments):
    with ExitStack() as stack:
        yield lambda changes=None, **services: stack.enter_context(
            PipedWeir(site(changes, **services), workers, arguments))


@pytest.fixture(params=LAYOUTS)
def start(request):
    """Starts weir with these services. The test runs once for each layout of workers."""
    yield from starter(*LAYOUTS[request.param])


@pytest.fixture
def start_alone():
    """Likewise, for what does not depend on the number of workers."""
    yield from starter(*LAYOUTS["one-worker"])
