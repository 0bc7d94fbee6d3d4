"""Checks that a process makes before it touches the database."""

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from common import keys, ring


def prepare(*, migrate: bool = False) -> None:
    """Embedded mode always migrates by itself; production does so only when told."""
    keys.ring()
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        if not (migrate or settings.TOOLCRIB_EMBEDDED):
            raise ImproperlyConfigured("the database is not up to date. Run `toolcrib migrate`.")
        call_command("migrate", verbosity=0, interactive=False)
    ring.check()
