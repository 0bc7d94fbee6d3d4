import pytest

from tests.support.admin_scene import Scene
from tests.support.backend import Backend


@pytest.fixture
def scene(world):
    with Backend() as mcp_server:
        yield Scene(world, mcp_server)
