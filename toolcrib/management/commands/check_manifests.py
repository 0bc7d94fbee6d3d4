from argparse import ArgumentParser
from typing import Any

from common.errors import Refused
from toolcrib.management.base import ToolcribCommand
from toolcrib.manifest import load_files
from toolcrib.manifest.checking import check
from toolcrib.manifest.loading import summary


class Command(ToolcribCommand):
    help = "Run as `toolcrib check FILE…`. Lint manifests and find breaking changes, with no database and no secret."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE")
        parser.add_argument("--against", nargs="+", action="extend", metavar="FILE", help="the files as they were")
        parser.add_argument("--breaking", action="append", default=[], metavar="TOOL", help="let this tool break")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, files: list[str], against: list[str] | None, breaking: list[str], **_: Any) -> None:
        checked = check(load_files(files), load_files(against) if against else None, breaking)
        for warning in checked.warnings:
            self.stdout.write(f"warning: {warning}")
        if checked.errors:
            raise Refused(summary(checked.errors))
        self.stdout.write(f"No errors. Tools: {len(checked.tokens)}, about {sum(checked.tokens.values())} tokens.")
