"""An event's digest, computed the same way from a row and from an export. docs/audit-format.md specifies it."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any
from uuid import UUID

FORMAT = 1
FIELDS = (
    *("format", "id", "at", "kind", "door", "actor", "service", "key", "tool", "version", "call", "run"),
    *("subject", "about", "status", "reason", "approver", "data", "payload_digest"),
)
SALT_BYTES = 16
_values = itemgetter(*FIELDS)


def field_text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    return "" if value is None else str(value)


def plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Ready for JSON, with times and ids spelled as they are digested."""
    return {name: field_text(value) if isinstance(value, datetime | UUID) else value for name, value in values.items()}


def event_digest(event: Mapping[str, Any]) -> bytes:
    """SHA-256 over each field's UTF-8 text as a netstring, which needs no canonical JSON."""
    texts = [value if type(value) is str else field_text(value) for value in _values(event)]
    joined = "".join([f"{len(text) if text.isascii() else len(text.encode())}:{text}," for text in texts])
    return hashlib.sha256(joined.encode()).digest()


def payload_digest(salted: bytes) -> str:
    """`salted` is the salt followed by the payload's JSON text."""
    return hashlib.sha256(salted).hexdigest()
