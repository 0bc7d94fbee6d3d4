"""The same load on a large install: 5,000 tools, 1,000 keys and 1,000,000 events, with every tool and key in use."""

import random
import threading
import time
from dataclasses import dataclass

from django.db import connection
from django.utils import timezone

from audit.changes import change
from benchmarks import audit_fill, install
from benchmarks.speed.gateway import RULE, TOOL, Gateway, Requests, call
from benchmarks.speed.load import Figures
from gateway.models import Grant, Service
from registry.models import Tool, Version

SERVICES, TOOLS_EACH, KEYS_EACH, EVENTS = 50, 100, 20, 1_000_000


@dataclass(frozen=True)
class Scale:
    small: float
    large: float
    changing: Figures


def measure(gateway: Gateway) -> Scale:
    small = gateway.steady([(gateway.key, call("read"))])
    requests = _grow()
    warming = 0
    while warming < 8 * len(requests):  # until each process has very likely met each tool
        warming += gateway.load("/api/v1/calls", requests, 16).ok
    large = gateway.steady(requests)
    changer = threading.Thread(target=_change_one_tool, args=(gateway.seconds,))
    changer.start()
    changing = gateway.load("/api/v1/calls", requests, 16)
    changer.join()
    return Scale(small, large, changing)


def _grow() -> Requests:
    """The tools are copied in as rows: reviewing each would only make the set-up slow."""
    model, requests = Version.objects.get(tool__name="read"), []
    with change():
        for index in range(SERVICES):
            service = Service.objects.create(name=f"service-{index}")
            names = [f"tool-{index}-{number}" for number in range(TOOLS_EACH)]
            tools = Tool.objects.bulk_create(Tool(name=name, team=model.tool.team) for name in names)
            published = {"state": "published", "reviewer": "reviewer", "published_at": timezone.now(), "number": 1}
            Version.objects.bulk_create(
                Version(
                    tool=tool, backend=model.backend, content={**model.content, "description": tool.name}, **published
                )
                for tool in tools
            )
            Grant.objects.bulk_create(
                Grant(service=service, tool=tool, content={"format": 1, "when": RULE}) for tool in tools
            )
            keys = [install.new_key(service.name) for _ in range(KEYS_EACH)]
            requests += [(keys[number % KEYS_EACH], call(name)) for number, name in enumerate(names)]
    audit_fill.fill(EVENTS)
    with connection.cursor() as cursor:  # so that the filling's own clean-up is not what gets measured
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
    random.Random(1).shuffle(requests)
    return requests


def _change_one_tool(seconds: int) -> None:
    time.sleep(seconds / 4)
    install.publish({"tools": [{**TOOL, "name": "tool-0-0", "timeout_s": 9}]})
    connection.close()
