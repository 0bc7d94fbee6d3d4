"""Backends and their credentials."""

from typing import Any

from audit.changes import change, record_change, save
from common import addresses
from common.roles import Actor, Role
from registry import secrets
from registry.models import Backend, Credential


def save_backend(actor: Actor, name: str, url: str, kind: str = "http", max_concurrent: int = 200) -> Backend:
    actor.require(Role.ADMIN, to=f"create the backend {name}")
    addresses.check_url(url)
    with change():
        new: dict[str, Any] = {"url": url, "kind": kind, "max_concurrent": max_concurrent}
        backend = save(actor, Backend(name=name, **new))
        record_change("backend.created", actor, name, {}, new)
    return backend


def set_credential(actor: Actor, backend: Backend, value: str, header: str = "Authorization") -> Credential:
    actor.require(Role.ADMIN, to=f"set the credential of {backend}")
    with change():
        credential = backend.credential
        if credential is None or credential.revoked:
            credential = Credential(backend=backend)
        old = {"header": credential.header, "fingerprint": credential.fingerprint[:8]} if credential.pk else {}
        credential.header = header
        secrets.fill(credential, {"value": value}, value)
        credential.save()
        new = {"header": header, "fingerprint": credential.fingerprint[:8]}
        record_change("credential.set", actor, backend.name, old, new)
    return credential
