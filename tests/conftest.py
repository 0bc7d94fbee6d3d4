"""Each test process gets its own database and queue: SQLite and files, or on DATABASE_URL and REDIS_URL."""

from tests.support import environment

environment.isolate()

pytest_plugins = ["tests.support.fixtures", "tests.support.browser"]


def pytest_unconfigure():
    environment.clean_up()
