import pytest

from tests.live import servers


@pytest.fixture(scope="module")
def urls():
    with servers.running() as urls:
        yield urls
