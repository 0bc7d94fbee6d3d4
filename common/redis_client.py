"""Redis, for all but Celery. The library is imported on first use, so embedded mode never loads it."""

from functools import cache
from typing import Any


@cache
def connect(url: str, timeout_s: float) -> Any:
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # One retry replaces a kept connection that a restarted server has dropped.
    timeouts = {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s}
    return Redis.from_url(url, retry=Retry(NoBackoff(), 1), max_connections=4096, **timeouts)
