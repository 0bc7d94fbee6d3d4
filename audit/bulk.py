"""Inserting many rows at a tenth of the ORM's cost."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection, connections, models


def insert(model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Values must be plain ones that the driver takes as they are. Call it inside a transaction."""
    table, names = model._meta.db_table, ", ".join(f'"{column}"' for column in columns)
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {table} ({names}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            database = connections["default"]
            by_column = {field.column: field for field in model._meta.concrete_fields}
            prepare = [by_column[column].get_db_prep_value for column in columns]
            cursor.executemany(
                f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(columns))})",
                [[adapt(value, database) for adapt, value in zip(prepare, row, strict=True)] for row in rows],
            )
