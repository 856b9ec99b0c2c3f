import pytest
from harness import MODES


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    """Runs a module's tests with one instance of the filter, and again with a reader and a holder."""
    return request.param
