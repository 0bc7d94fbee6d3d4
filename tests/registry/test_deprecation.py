from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from audit.models import Event
from registry import tasks
from registry.models import State, Version
from tests.support.world import ORDER_STATUS


def deprecate(command, days, *flags, label="get_order_status@1", by="owner"):
    return command("deprecate", label, "--sunset", timezone.now().date() + timedelta(days), "--as", by, *flags)


def test_a_deprecated_version_works_and_its_owner_sees_who_still_calls_it(world, command):
    world.read_tool(grant={"version": 1})
    world.publish("get_order_status", ORDER_STATUS, grant=False, timeout_s=5)
    world.read()
    printed = deprecate(command, 1)
    assert "Its successor: get_order_status@2." in printed
    assert "support-bot: 1 calls in 30 days; its grant gives this version." in printed
    reply = world.read()
    assert reply.status_code == 200 and {"deprecation", "sunset"} <= reply.headers.keys()
    tasks.mark_retired()
    assert Version.objects.get(number=1).state == State.DEPRECATED


def test_it_is_retired_from_its_date_whether_or_not_the_job_has_run(world, command):
    world.read_tool()
    deprecate(command, 9)
    assert "is retired" in deprecate(command, 0)
    assert world.read().json()["reason"] == "retired"
    with pytest.raises(CommandError, match="was retired"):
        deprecate(command, 9)
    tasks.mark_retired()
    tasks.mark_retired()
    assert Version.objects.get().state == State.RETIRED
    assert Event.objects.filter(kind="version.retired").count() == 1


def test_bad_requests_change_nothing(world, command):
    world.read_tool()
    for flags, options, message in [
        ((), {"by": "other_owner"}, "must be an owner"),
        ((), {"label": "get_order_status"}, "as in get_order_status@1"),
        (("--successor", "get_order_status@1"), {}, "another published version"),
        (("--successor", "gone"), {}, "no tool named"),
        (("--sunset", "01/02/2027"), {}, "YYYY-MM-DD"),
    ]:
        with pytest.raises(CommandError, match=message):
            deprecate(command, 5, *flags, **options)
    assert Version.objects.get().state == State.PUBLISHED
