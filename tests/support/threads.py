import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


def at_once(count, work):
    """The results of `work(index)` in `count` threads that start together."""
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        try:
            return work(index)
        finally:
            connection.close()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))
