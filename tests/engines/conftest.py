import pytest

from tests.support.process import serving


@pytest.fixture(scope="module")
def proxy(real):
    """A sidecar with default settings, in front of the module's `real` engine."""
    with serving(real.url) as sidecar:
        yield sidecar
