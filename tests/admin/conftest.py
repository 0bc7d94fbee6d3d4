import pytest

from tests.support.admin_scene import Scene
from tests.support.backend import Backend
from tests.support.hosted import hosted

__all__ = ["hosted"]


@pytest.fixture
def scene(hosted):
    with Backend() as mcp_server:
        yield Scene(hosted, mcp_server)
