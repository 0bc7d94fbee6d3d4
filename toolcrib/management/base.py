"""What every subcommand shares: `--as`, a ready database, and one clear message on failure."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from common.errors import Refused
from common.roles import Actor, Door
from toolcrib import startup


class ToolcribCommand(BaseCommand):
    requires_system_checks = []

    def needs_database(self, options: dict[str, Any]) -> bool:
        return True

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            if self.needs_database(options):
                startup.prepare()
            return super().execute(*args, **options)
        except Refused as error:
            raise CommandError(str(error)) from error
        except OSError as error:
            raise CommandError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error

    def run_from_argv(self, argv: list[str]) -> None:
        self.stderr.style_func = None
        super().run_from_argv(argv)


def add_actor(parser: ArgumentParser) -> None:
    parser.add_argument("--as", dest="actor", metavar="USER", required=True, help="the account that makes the change")


def actor_from(options: dict[str, Any]) -> Actor:
    return Actor.named(options["actor"], Door.COMMAND)
