from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError


@dataclass(frozen=True)
class Found:
    name: str  # as the source spells it
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    effect: Literal["read", "write"] | None = None  # None where the source does not say
    http: dict[str, Any] | None = None
    omissions: tuple[str, ...] = ()  # optional parts that could not be carried over
    needs_credential: bool = False


@dataclass(frozen=True)
class Skipped:
    name: str
    cause: str


def first_cause(invalid: ValidationError) -> str:
    error = invalid.errors()[0]
    cause = "This must be a mapping" if error["type"] == "model_type" else error["msg"]
    return ": ".join(filter(None, [".".join(map(str, error["loc"])), f"{cause}."]))
