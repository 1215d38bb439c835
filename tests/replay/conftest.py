from contextlib import ExitStack

import pytest

from lab.stage import Stage, site

LAYOUTS = {"one-worker": (1, []), "three-sprayed": (3, ["--spray", "--burst", "64"])}


def stages(workers, arguments):
    with ExitStack() as stack:
        yield lambda changes=None, **services: stack.enter_context(
            Stage(site(changes, **services), workers, arguments))


@pytest.fixture(params=LAYOUTS)
def start(request):
    """Starts a stage with these services. The test runs once for each layout of workers."""
    yield from stages(*LAYOUTS[request.param])


@pytest.fixture
def start_alone():
    """Likewise, for what does not depend on the number of workers."""
    yield from stages(*LAYOUTS["one-worker"])
