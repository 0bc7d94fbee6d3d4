from typing import Any

from common.errors import Refused
from toolcrib import processes, startup
from toolcrib.management.commands import web


class Command(web.Command):
    help = "Migrate, then run the web server, a worker and the scheduler."

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False  # it prepares the database itself

    def handle(self, *args: Any, host: str, port: int, workers: int, **options: Any) -> None:
        processes.require_free(host, port)
        startup.prepare(migrate=True)
        supervisor = processes.Supervisor(host, port, workers)
        self.stdout.write(f"Toolcrib is starting. The admin is at http://{host}:{port}/admin/")
        self.stdout.flush()
        try:
            if ended := supervisor.wait():
                raise Refused(f"The {ended} process ended, so the others were stopped.")
        finally:
            supervisor.stop()
