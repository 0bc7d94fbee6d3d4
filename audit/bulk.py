"""Moving rows by the thousand. Ids and times stay text: making objects of them would be most of the work."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection, connections, models
from django.db.models import F, Func, QuerySet
from django.db.models.expressions import RawSQL

from audit import digests
from audit.models import Event
from common import jsontext

# A UUID and a time, spelled as they are digested.
ID_TEXT = {
    "postgresql": "{0}::text",
    "sqlite": " || '-' || ".join(f"substr({{0}}, {span})" for span in ("1, 8", "9, 4", "13, 4", "17, 4", "21")),
}
TIME_TEXT = {
    "postgresql": """to_char({0} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')""",
    "sqlite": "replace({0}, ' ', 'T') || CASE length({0}) WHEN 19 THEN '.000000Z' ELSE 'Z' END",
}


def text(column: str, templates: dict[str, str] = ID_TEXT) -> Func:
    template = templates[connection.vendor].format("%(expressions)s")
    return Func(F(column), template=template, output_field=models.TextField())


def among(ids: Iterable[object]) -> RawSQL:
    """For an `__in` lookup on an event's id, as a single parameter."""
    if connection.vendor == "postgresql":
        return RawSQL("SELECT unnest(%s::uuid[])", ["{" + ",".join(map(str, ids)) + "}"])
    return RawSQL("SELECT value FROM json_each(%s)", [jsontext.text(list(map(str, ids))).replace("-", "")])


def events(selection: QuerySet[Event], *extra: str) -> dict[str, dict[str, Any]]:
    """By id: each event's digested fields, its `mac`, and the `extra` lookups."""
    names = (*digests.FIELDS, "mac", *extra)
    spelled = {"id": text("id"), "at": text("at", TIME_TEXT), "call": text("call"), "run": text("run")}
    rows = selection.values_list(*[spelled.get(name, name) for name in names])
    return {(event := dict(zip(names, row, strict=True)))["id"]: event for row in rows}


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
