"""The copy of an input schema that every model API accepts. The gateway enforces whatever it leaves out."""

from typing import Any

from registry import schemas
from registry.definition import Definition
from registry.schemas import Schema
from registry.validation import declared_arguments

NOT_AT_ROOT = (*schemas.COMBINATORS, "not", "enum", "const", "if", "then", "else", "dependentSchemas")


def input_schema(definition: Definition) -> Schema:
    original = definition.input_schema
    root = {**schemas.omit(original, *NOT_AT_ROOT, "$ref"), "type": "object", "properties": _properties(original)}
    if required := schemas.required_names(original, original):
        root["required"] = required
    return schemas.self_contained(schemas.without_arguments(root, definition.bind), original, _accepted)


def _properties(schema: Schema) -> dict[str, Any]:
    """Where branches describe one argument differently, the copy allows each description."""
    properties, parts = declared_arguments(schema), schemas.alternatives(schema, schema)
    for name in properties.keys() - schema.get("properties", {}).keys():
        forms: list[Any] = []
        for part in parts:
            if name in part.get("properties", {}) and part["properties"][name] not in forms:
                forms.append(part["properties"][name])
        if len(forms) > 1:
            properties[name] = {"anyOf": forms}
    return {name: {} if form is True else form for name, form in properties.items() if form is not False}


def _accepted(node: Schema) -> Schema:
    node = schemas.modernised(node)
    if "array" in schemas.types_of(node):
        node.setdefault("items", {})  # OpenAI refuses an array without it
    return node
