from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    code: str
    field: str  # a dotted path into the definition
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


def error(code: str, field: str, message: str) -> Finding:
    return Finding("error", code, field, message)


def warning(code: str, field: str, message: str) -> Finding:
    return Finding("warning", code, field, message)
