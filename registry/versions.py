"""Writing versions, and submitting them for review."""

from django.utils import timezone

from audit import log
from audit.changes import change, save
from common.roles import Actor, Role
from registry.definition import Definition
from registry.models import Backend, State, Tool, Version
from registry.teams import ensure_team


def save_draft(actor: Actor, name: str, team: str, definition: Definition) -> Version:
    actor.require(Role.ADMIN, Role.OWNER, to=f"write {name}")
    with change():
        tool = Tool.objects.filter(name=name).first() or save(actor, Tool(name=name, team=ensure_team(actor, team)))
        actor.require_owner(tool.team.name, to=f"write {name}")
        version = Version(
            tool=tool,
            number=tool.versions.count() + 1,
            content=definition.stored(),
            backend=Backend.objects.get(name=definition.backend),
            authors=[actor.name],
        )
        save(actor, version)
        log.record("version.drafted", actor, **version.event_fields())
    return version


def submit(actor: Actor, version: Version) -> Version:
    with change():
        version.refresh_from_db()
        actor.require_owner(version.owning_team(), to=f"submit {version}")
        version.state, version.submitted_at = State.IN_REVIEW, timezone.now()
        save(actor, version)
        log.record("version.submitted", actor, **version.event_fields())
    return version
