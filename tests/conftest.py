import pytest
from harness import MODES
from shop import Shop


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    """Runs a module's tests with one instance of the filter, and again with a reader and a holder."""
    return request.param


@pytest.fixture(scope="module")
def servers():
    with Shop() as shop:
        yield shop


@pytest.fixture
def shop(servers):
    servers.reset()
    return servers
