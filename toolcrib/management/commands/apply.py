from argparse import ArgumentParser
from typing import Any

from toolcrib import manifest
from toolcrib.management.base import ToolcribCommand, actor_from, add_actor


class Command(ToolcribCommand):
    help = "Apply manifests, all or nothing. New versions of tools go into review."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE")
        add_actor(parser)
        parser.add_argument("--dry-run", action="store_true", help="show what would change")
        parser.add_argument("--json", action="store_true")

    def handle(self, *args: Any, files: list[str], dry_run: bool, json: bool, **options: Any) -> None:
        outcome = manifest.apply(actor_from(options), manifest.load_files(files), dry_run=dry_run)
        for warning in outcome.warnings:
            (self.stderr if json else self.stdout).write(f"warning: {warning}")
        self.stdout.write(outcome.as_json() if json else outcome.as_text())
