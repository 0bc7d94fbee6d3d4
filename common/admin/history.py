"""A row's past, field by field. It can only be read: nothing here reverts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import Any

from django.utils.text import capfirst

from common import jsontext


@dataclass(frozen=True)
class Entry:
    at: datetime
    who: str
    what: str
    changes: list[tuple[str, str | None, str | None]]  # field, old, new


def entries(target: Any) -> list[Entry]:
    """Newest first."""
    related = [field.name for field in target.history.model.tracked_fields if field.is_relation]
    records = list(target.history.select_related("history_user", *related))
    found = []
    for record, earlier in zip_longest(records, records[1:]):
        old, new = _values(earlier) if earlier else {}, _values(record)
        names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
        who = record.history_user.username if record.history_user else "Toolcrib"
        what = record.history_change_reason or record.get_history_type_display()
        found.append(Entry(record.history_date, who, what, [(name, old.get(name), new.get(name)) for name in names]))
    return found


def _values(record: Any) -> dict[str, str]:
    values: dict[str, Any] = {}
    left_out = {"format", *(field.name for field in record.tracked_fields)}  # a column may repeat a document's member
    for field in record.tracked_fields:
        value = getattr(record, field.name)
        if isinstance(value, dict):
            values.update((name, part) for name, part in _members(value) if name not in left_out)
        elif not field.primary_key:
            values[capfirst(field.verbose_name)] = value
    return {name: _text(value) for name, value in values.items() if value not in (None, "", [])}


def _members(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, part in value.items():
        yield from _members(part, f"{prefix}{key}.") if isinstance(part, dict) and part else [(prefix + key, part)]


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    return ", ".join(map(jsontext.text, value)) if isinstance(value, list) else str(value)
