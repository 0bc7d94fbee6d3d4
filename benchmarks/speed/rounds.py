"""Measuring by turns. A shared machine's speed drifts within minutes, so only neighbouring turns are compared."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")


def by_turns(contestants: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Every other round runs backwards, so that a steady drift favours nobody."""
    results: dict[str, list[Result]] = {name: [] for name in contestants}
    for number in range(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            results[name].append(contestants[name]())
    return results


@dataclass(frozen=True)
class Ratio:
    """One for each round."""

    each: list[float]

    @classmethod
    def of(cls, ours: Iterable[float], theirs: Iterable[float]) -> "Ratio":
        return cls([one / other for one, other in zip(ours, theirs, strict=True)])

    def __str__(self) -> str:
        return f"{statistics.median(self.each):.2f} ({min(self.each):.2f} to {max(self.each):.2f})"
