"""Making the calls of one reply. Doing it again repeats nothing, and gives the outcomes as they then stand."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import groupby

from django.db import connection

from common import db
from gateway import calls, lookup
from gateway.models import IdempotencyKey
from gateway.outcomes import Outcome
from gateway.proposals import Caller, Proposal
from gateway.repeats import Claim


def execute(
    caller: Caller, proposals: Sequence[Proposal], writes: Collection[str], max_parallel: int
) -> list[Outcome | None]:
    """In the model's order, with neighbouring reads at once.

    None is a write that was not proposed yet, because one before it has not ended.
    """
    outcomes = made(caller, proposals)
    held = False
    for is_write, group in groupby(range(len(proposals)), lambda index: proposals[index].tool in writes):
        if is_write:
            for index in group:
                if not held:
                    outcome = outcomes[index] = outcomes[index] or calls.call(caller, proposals[index])
                    held = outcome.in_progress
        else:
            due = [index for index in group if outcomes[index] is None]
            for index, outcome in zip(due, _together(caller, [proposals[i] for i in due], max_parallel), strict=True):
                outcomes[index] = outcome
    return outcomes


def made(caller: Caller, proposals: Sequence[Proposal]) -> list[Outcome | None]:
    """The outcome of each proposal that the gateway has already decided."""
    digests = [claim.digest for proposal in proposals if (claim := Claim.of(caller, proposal))]
    assert len(digests) == len(proposals), "each needs an idempotency key"
    keys = list(IdempotencyKey.objects.filter(digest__in=digests).select_related("call"))
    found = dict(zip((key.digest for key in keys), lookup.outcomes(key.call for key in keys), strict=True))
    return [found.get(digest) for digest in digests]


def _together(caller: Caller, reads: list[Proposal], max_parallel: int) -> list[Outcome]:
    if len(reads) < 2 or max_parallel == 1:
        return [calls.call(caller, proposal) for proposal in reads]
    db.release()
    with ThreadPoolExecutor(max_parallel) as pool:
        started = [pool.submit(copy_context().run, _in_a_thread, caller, proposal) for proposal in reads]
        return [future.result() for future in started]


def _in_a_thread(caller: Caller, proposal: Proposal) -> Outcome:
    try:
        return calls.call(caller, proposal)
    finally:
        connection.close()
