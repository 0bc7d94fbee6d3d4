"""A second person's decision on a version."""

from django.utils import timezone

from audit import log
from audit.changes import change, save
from common.errors import Forbidden, Refused
from common.roles import Actor, Role
from registry.models import State, Version


def approve(actor: Actor, version: Version, *, breaking: bool = False, comment: str = "") -> Version:
    actor.require(Role.REVIEWER, to=f"review {version}")
    with change():
        version.refresh_from_db()
        if version.state != State.IN_REVIEW:
            raise Refused(f"{version} is not in review.")
        if actor.name in version.authors:
            raise Forbidden(f"{actor.name} wrote {version}, so someone else must review it.")
        version.state, version.reviewer, version.review_comment = State.PUBLISHED, actor.name, comment
        version.published_at = version.reviewed_at = timezone.now()
        version.breaking = breaking
        save(actor, version)
        log.record("version.published", actor, **version.event_fields())
    return version
