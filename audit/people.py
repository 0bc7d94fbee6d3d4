"""Random pseudonyms for the people that calls are for, or about."""

import secrets

from audit.models import Person
from common.ring import blind


def lookup(identifier: str) -> str:
    return blind("person", identifier)


def find(identifier: str) -> str | None:
    return Person.objects.filter(lookup=lookup(identifier)).values_list("pseudonym", flat=True).first()


def pseudonym(identifier: str) -> str:
    """The person's pseudonym, made at their first appearance."""
    while (found := find(identifier)) is None:
        person = Person(f"p_{secrets.token_hex(12)}", lookup(identifier), identifier)
        Person.objects.bulk_create([person], ignore_conflicts=True)
    return found
