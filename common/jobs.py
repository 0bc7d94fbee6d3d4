"""Celery only wakes work: the row is the job, and a periodic sweep finds whatever a lost message left."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db import connection, transaction
from django.utils.module_loading import import_string

logger = logging.getLogger(__name__)
Work = TypeVar("Work", bound=Callable[..., Any])

PERIODS: dict[str, float] = {}
# Jobs that wait on other people's servers get a queue of their own, so a backlog of them cannot starve the sealer.
SLOW = {"agents.advance", "gateway.send_approved", "gateway.reconcile", "common.deliver", "toolcrib.check_drift"}


def job(name: str, *, every: float | None = None) -> Callable[[Work], Work]:
    """Declare a task, periodic if `every` (seconds) is given. The function itself stays plain."""

    def declare(work: Work) -> Work:
        from celery import shared_task

        def task(*args: Any) -> None:
            try:
                work(*args)
            except Exception:  # Celery's own report would quote the exception, which may hold a payload
                logger.exception("The job %s failed", name)
            finally:
                connection.close()

        shared_task(name=name)(task)
        if every:
            PERIODS[name] = every
        return work

    return declare


def queues() -> list[str]:
    return [settings.TOOLCRIB_QUEUE, f"{settings.TOOLCRIB_QUEUE}-slow"]


def queue(name: str) -> str:
    return queues()[name in SLOW]


def wake(name: str, *args: str) -> None:
    """Ask a worker to run the job once the current transaction has committed."""
    transaction.on_commit(partial(send, name, *args))


def send(name: str, *args: str) -> None:
    try:
        import_string(settings.CELERY_APP).send_task(name, args, queue=queue(name), ignore_result=True)
    except Exception:
        logger.warning("The broker did not take the job %s; a sweep will find it", name, exc_info=True)
