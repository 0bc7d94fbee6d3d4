"""The `toolcrib` command. Each subcommand is a Django management command."""

import sys

from toolcrib.bootstrap import bootstrap

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def main() -> None:
    bootstrap()
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    arguments = sys.argv[1:]
    try:
        django.setup()
        if arguments[:1] == ["check"] and names_a_file(arguments[1:]):
            arguments[0] = "check_manifests"
        execute_from_command_line(["toolcrib", *arguments])
    except KeyboardInterrupt:
        sys.exit(130)
    except ImproperlyConfigured as error:
        sys.exit(f"Error: {error}")
    except OperationalError as error:
        sys.exit(f"Error: the database cannot be used: {error}")


def names_a_file(arguments: list[str]) -> bool:
    """`toolcrib check FILE` is ours; `toolcrib check --deploy` is Django's."""
    from pathlib import Path

    return any(word.lower().endswith(MANIFEST_SUFFIXES) or "/" in word or Path(word).is_file() for word in arguments)
