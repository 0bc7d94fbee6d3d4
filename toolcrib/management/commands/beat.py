from typing import Any

from toolcrib import processes
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Run the scheduler that wakes the periodic jobs."

    def handle(self, *args: Any, **options: Any) -> None:
        processes.beat()
