from django.db import models
from django.db.models import Q

from common import triggers
from common.fields import EncryptedJSON


class Event(models.Model):
    """Written only through `audit.log`. It stands alone: names are copied in, and people are pseudonyms."""

    id = models.UUIDField(primary_key=True)
    format = models.PositiveSmallIntegerField()
    at = models.DateTimeField()
    kind = models.CharField(max_length=48)
    door = models.CharField(max_length=16)
    actor = models.CharField(max_length=150, blank=True)
    service = models.CharField(max_length=64, blank=True)
    key = models.CharField(max_length=16, blank=True)
    tool = models.CharField(max_length=64, blank=True)
    version = models.PositiveIntegerField(null=True)
    call = models.UUIDField(null=True)
    run = models.UUIDField(null=True)
    subject = models.CharField(max_length=32, blank=True)
    about = models.TextField(blank=True)  # pseudonyms, separated by spaces
    status = models.CharField(max_length=16, blank=True)
    reason = models.CharField(max_length=32, blank=True)
    approver = models.CharField(max_length=150, blank=True)
    data = models.TextField()  # a JSON object, kept as the text that was digested
    payload_digest = models.CharField(max_length=64, blank=True)
    mac = models.CharField(max_length=73)  # the secret's id, a colon, and an HMAC of the event's digest

    class Meta:
        indexes = [
            models.Index(fields=["call"], name="event_call", condition=Q(call__isnull=False)),
            models.Index(fields=["run", "id"], name="event_run", condition=Q(run__isnull=False)),
            *[
                models.Index(fields=[column, "id"], name=f"event_{column}")
                for column in ("kind", "service", "key", "tool", "subject", "status")
            ],
            *[
                models.Index(fields=[column, "id"], name=f"event_{column}", condition=~Q(**{column: ""}))
                for column in ("reason", "approver", "actor")
            ],
        ]

    def __str__(self) -> str:
        return f"{self.kind} at {self.at:%Y-%m-%d %H:%M:%S}"


class Payload(models.Model):
    """What came from a caller, salted and encrypted. Deleting it leaves the event's proof whole."""

    event = models.OneToOneField(Event, models.DO_NOTHING, primary_key=True, db_constraint=False)
    ciphertext = models.BinaryField()


class Person(models.Model):
    """The only link between a pseudonym and a subject's id. Erasure deletes it."""

    pseudonym = models.CharField(max_length=32, primary_key=True)
    lookup = models.CharField(max_length=40, unique=True)
    identifier = EncryptedJSON()

    def __str__(self) -> str:
        return self.pseudonym


class Mention(models.Model):
    """An index over `Event.about`."""

    event = models.ForeignKey(Event, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    pseudonym = models.CharField(max_length=32)

    class Meta:
        indexes = [models.Index(fields=["pseudonym", "event"], name="mention_person")]


triggers.insert_only("audit_event")
triggers.insert_only("audit_mention")
triggers.insert_only("audit_payload", allow=("DELETE",))
