from argparse import ArgumentParser
from typing import Any

from toolcrib import processes
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Run the web server: the API, MCP and the admin."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--workers", type=int, default=2, help="web processes")

    def handle(self, *args: Any, host: str, port: int, workers: int, **options: Any) -> None:
        processes.require_free(host, port)
        processes.web(host, port, workers)
