"""Reading sealed events back, a batch of seals at a time, for verification and export."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Length

from audit import digests, seals
from audit.models import Entry, Event, Payload, Removal, Seal
from audit.proofs import Leaf

MAX_PAYLOAD_BYTES = 8 << 20  # fetched at once, unless a single payload is larger


class Placed(NamedTuple):
    position: int
    seal: int
    id: UUID
    leaf: Leaf


class Stored(NamedTuple):
    ciphertext: bytes | None
    removed_by: UUID | None


def entries(first: int, last: int) -> list[Placed]:
    rows = Entry.objects.filter(position__range=(first, last)).order_by("position")
    return [
        Placed(position, seal, event_id, seals.leaf(event_id, bytes(digest), rejected))
        for position, seal, event_id, digest, rejected in rows.values_list(
            "position", "seal", "event", "digest", "rejected"
        )
    ]


def by_seal(batch: Sequence[Seal]) -> list[tuple[Seal, list[Placed]]]:
    """Each seal with its entries. Seals that follow each other share a query."""
    spans: list[list[int]] = []
    for seal in batch:
        if spans and spans[-1][1] + 1 == seal.first:
            spans[-1][1] = _end(seal)
        else:
            spans.append([seal.first, _end(seal)])
    found = {entry.position: entry for first, last in spans for entry in entries(first, last)}
    return [(seal, [found[at] for at in range(seal.first, _end(seal) + 1) if at in found]) for seal in batch]


def events(selection: QuerySet[Event]) -> dict[UUID, dict[str, Any]]:
    return {event["id"]: event for event in selection.values(*digests.FIELDS, "mac")}


def by_size(event_ids: Sequence[UUID]) -> Iterator[Sequence[UUID]]:
    """The ids in parts whose payloads fit in memory together. A single result can be megabytes."""
    sizes = dict(Payload.objects.filter(pk__in=event_ids).values_list("pk", Length("ciphertext")))
    start = held = 0
    for index, event_id in enumerate(event_ids, 1):
        held += sizes.get(event_id, 0)
        if held >= MAX_PAYLOAD_BYTES or index == len(event_ids):
            yield event_ids[start:index]
            start, held = index, 0


def payloads(event_ids: Sequence[UUID]) -> Iterator[Stored]:
    """One for each id, in order."""
    for part in by_size(event_ids):
        present = dict(Payload.objects.filter(pk__in=part).values_list("pk", "ciphertext"))
        # Read second: a payload that is erased in between has its removal by now.
        absent = [one for one in part if one not in present]
        removals = dict(Removal.objects.filter(pk__in=absent).values_list("pk", "by"))
        for one in part:
            yield Stored(bytes(present.pop(one)) if one in present else None, removals.get(one))


def _end(seal: Seal) -> int:
    return min(seal.last, seal.first + seals.MAX_ENTRIES)  # a forged count must not exhaust memory
