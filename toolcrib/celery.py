"""The Celery app. Tasks are declared with `common.jobs.job` in each app's `tasks.py`."""

import logging
from typing import Any

from celery import Celery, signals

from toolcrib.bootstrap import bootstrap

bootstrap()
logging.captureWarnings(True)
app = Celery("toolcrib")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@signals.setup_logging.connect
def keep_djangos_logging(**_: Any) -> None:
    """Celery leaves logging alone once this signal has a receiver."""


@signals.beat_init.connect
def schedule_periodic_jobs(sender: Any, **_: Any) -> None:
    from common import jobs

    # A tick that waited out several periods is dropped: a later one does the same work.
    sender.scheduler.update_from_dict(
        {
            name: {"task": name, "schedule": every, "options": {"queue": jobs.queue(name), "expires": every * 5}}
            for name, every in jobs.PERIODS.items()
        }
    )
    for name in jobs.PERIODS:  # beat keeps no state, so a long period would start over at every restart
        jobs.send(name)
