"""News for webhooks, stored in the transaction that causes it."""

from typing import Any

from django.db.models import Q
from django.utils import timezone

from common import jobs, jsontext
from common.models import Delivery, Topic, Webhook


def publish(topic: Topic, data: dict[str, Any], *, service: str = "") -> None:
    """`data` is stored and sent in clear: ids and states only."""
    body = jsontext.dumps({"format": 1, "type": topic, "timestamp": timezone.now(), "data": data}).decode()
    for webhook in Webhook.objects.filter(Q(service="") | Q(service=service), active=True).defer("secret"):
        if topic in webhook.topics:
            delivery = Delivery.objects.create(webhook=webhook, topic=topic, body=body)
            jobs.wake("common.deliver", str(delivery.id))
