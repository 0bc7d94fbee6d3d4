"""A tool as each vendor's API takes it. Pure, and byte-stable so that prompt caches hit."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from common.errors import Refused
from registry import schemas
from registry.definition import Definition
from registry.dialects import keys, nulls, portable, strict
from registry.schemas import Schema


class Dialect(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI_RESPONSES = "openai-responses"
    OPENAI_CHAT = "openai-chat"
    MCP = "mcp"


class NotStrict(Refused):
    """A version that requires strict mode cannot have it."""


@dataclass(frozen=True)
class Exported:
    name: str
    body: dict[str, Any]
    strict: bool
    why_not_strict: str | None


def export(dialect: Dialect | str, tools: Sequence[tuple[str, Definition]]) -> list[Exported]:
    """The tools of one request, in the order given."""
    dialect = Dialect(dialect)
    if dialect is Dialect.MCP:
        return [Exported(name, _for_mcp(name, tool), False, "MCP has no strict mode") for name, tool in tools]
    budget, exported = strict.Budget(), {}
    # Those that insist on strict mode get the request's budget first.
    for index, (name, definition) in sorted(enumerate(tools), key=lambda entry: entry[1][1].strict != "required"):
        schema, cause = portable.input_schema(definition), None
        try:
            schema = _strict_schema(dialect, definition, schema, budget)
        except strict.Unfit as unfit:
            cause = str(unfit)
            if definition.strict == "required":
                raise NotStrict(f"{name} requires strict mode, which {dialect} cannot give it: {cause}.") from None
        exported[index] = Exported(
            name, _body(dialect, name, definition.description, schema, not cause), not cause, cause
        )
    return [exported[index] for index in range(len(tools))]


def restore_arguments(dialect: Dialect | str, definition: Definition, arguments: Any) -> Any:
    """Undo what the dialect's copy changed: Anthropic's renamed keys, and the nulls that OpenAI's strict mode adds."""
    dialect = Dialect(dialect)
    if dialect is Dialect.MCP or not isinstance(arguments, dict):
        return arguments
    schema = portable.input_schema(definition)
    if dialect is Dialect.ANTHROPIC:
        return keys.restored(arguments, schema)
    try:
        _strict_schema(dialect, definition, schema, strict.Budget())
    except strict.Unfit:
        return arguments
    return nulls.removed(arguments, [schema], schema)


def _strict_schema(dialect: Dialect, definition: Definition, schema: Schema, budget: strict.Budget) -> Schema:
    if definition.strict == "never":
        raise strict.Unfit("the version says `strict: never`")
    if keyword := next((word for word in portable.NOT_AT_ROOT if word in definition.input_schema), None):
        raise strict.Unfit(f"the schema has `{keyword}` at its root")
    return strict.for_anthropic(schema, budget) if dialect is Dialect.ANTHROPIC else strict.for_openai(schema)


def _body(dialect: Dialect, name: str, description: str, schema: Schema, is_strict: bool) -> dict[str, Any]:
    common = {"name": name, "description": description}
    if dialect is Dialect.ANTHROPIC:
        return {**common, "input_schema": keys.made_legal(schema), **({"strict": True} if is_strict else {})}
    # Always with the flag: without it Responses guesses, and Chat guesses otherwise.
    function = {**common, "parameters": schema, "strict": is_strict}
    return {"type": "function", **(function if dialect is Dialect.OPENAI_RESPONSES else {"function": function})}


def _for_mcp(name: str, definition: Definition) -> dict[str, Any]:
    output = portable.output_schema(definition)
    return {
        "name": name,
        "description": definition.description,
        "inputSchema": {**schemas.without_arguments(definition.input_schema, definition.bind), "type": "object"},
        **({"outputSchema": output} if output else {}),
        "annotations": {"readOnlyHint": not definition.is_write, "destructiveHint": definition.is_write},
    }
