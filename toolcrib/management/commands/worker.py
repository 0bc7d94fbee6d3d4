from typing import Any

from toolcrib import processes
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Run a Celery worker: hosted runs, approved calls, sealing and webhooks."

    def handle(self, *args: Any, **options: Any) -> None:
        processes.worker()
