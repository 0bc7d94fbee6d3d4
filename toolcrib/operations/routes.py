"""The routes above the gateway, as the OpenAPI document describes them."""

from datetime import datetime
from typing import Any
from uuid import UUID

from gateway.api.schema import Answer, Route, Shape, parameter
from toolcrib.audit_urls import DEFAULT_LIMIT, MAX_LIMIT


class Event(Shape):
    """A text that does not apply is empty. Payloads are never included."""

    format: int
    id: UUID
    at: datetime
    kind: str
    door: str
    actor: str
    service: str
    key: str
    tool: str
    version: int | None
    call: UUID | None
    run: UUID | None
    subject: str
    """A pseudonym."""
    about: list[str]
    status: str
    reason: str
    approver: str
    data: dict[str, Any]
    payload_digest: str
    position: int
    """Its place in the sealed order."""
    seal: int
    rejected: bool
    """Whether its MAC was wrong when it was sealed."""


class Events(Shape):
    results: list[Event]
    next: str | None
    """The URL of the next page, if there is one now."""
    cursor: str
    """Keep it, and send it later to get what has happened since."""


EXACT_FILTERS = ("kind", "service", "key", "tool", "status", "reason", "approver", "actor")

ROUTES = {
    "GET /api/v1/audit/events": Route(
        "listEvents",
        "Audit",
        "Follow the audit log",
        "Events in sealed order, oldest first. An unknown or repeated parameter is refused.",
        {200: Answer("A page of events.", Events)},
        parameters=[
            parameter("call", "A call's id.", format="uuid"),
            parameter("run", "A run's id.", format="uuid"),
            parameter("subject", "A person's id or pseudonym, as the subject or in `about`."),
            parameter("since", "A date, or a date and time, in ISO 8601."),
            parameter("until", "The same, and exclusive."),
            *[parameter(name, f"Only events with this `{name}`.") for name in EXACT_FILTERS],
            parameter("mark", "Only events that an auditor has marked so."),
            parameter("cursor", "From an earlier reply.", pattern="^[0-9]{0,18}$"),
            parameter(
                "limit", "Events in a page.", type="integer", minimum=1, maximum=MAX_LIMIT, default=DEFAULT_LIMIT
            ),
        ],
        problems={409: "The cursor is past the end of the log."},
    ),
}
