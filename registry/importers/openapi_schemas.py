"""OpenAPI's schemas as JSON Schema 2020-12, for requests."""

from typing import Any

from common import jsontext
from registry import schemas
from registry.lint.schema_checks import why_unusable
from registry.schemas import Schema

ONLY_IN_OPENAPI = ("nullable", "example", "examples", "discriminator", "xml", "externalDocs")


def converted(schema: Schema, document: dict[str, Any]) -> Schema:
    """With the components that it uses under its own `$defs`. Raises LookupError."""
    return schemas.self_contained(schema, document, _convert)


def fault(schema: Schema, document: dict[str, Any], what: str) -> str | None:
    try:
        result = converted(schema, document)
    except LookupError as missing:
        return dangling(missing.args[0])
    if cause := jsontext.flaw(result, what):
        return f"{cause}."
    finding = why_unusable(result, what)
    return str(finding) if finding else None


def dangling(reference: Any) -> str:
    if str(reference).startswith("#"):
        return f"It refers to {reference}, which the file does not define."
    return f"It refers to {reference}, which is outside the file. Bundle the description into one file first."


def as_fields(schema: Schema, document: dict[str, Any]) -> tuple[dict[str, Any], list[str]] | None:
    """The properties and the required names, if those say all that the schema does."""
    forms: dict[str, list[Any]] = {}
    for part in schemas.alternatives(schema, document):
        others = part.keys() & schemas.CONSTRAINTS - {"type", "properties", "required", "allOf", "$ref"}
        if part.get("additionalProperties") is False:
            others.discard("additionalProperties")
        if others or part.get("type", "object") != "object":
            return None
        for name, form in part.get("properties", {}).items():
            forms.setdefault(name, []).append(form)
    required = schemas.required_names(schema, document)
    if not forms or not forms.keys() >= set(required):
        return None
    kept = {name: found for name, found in forms.items() if not any(map(_is_read_only, found))}
    properties = {name: found[0] if len(found) == 1 else {"allOf": found} for name, found in kept.items()}
    return properties, [name for name in required if name in kept]


def _is_read_only(form: Any) -> bool:
    return isinstance(form, dict) and form.get("readOnly") is True


def _convert(original: Schema) -> Schema:
    node = schemas.modernised(original)
    node = {key: value for key, value in node.items() if key not in ONLY_IN_OPENAPI and not key.startswith("x-")}
    if isinstance(node.get("properties"), dict):  # what the server sets, a request leaves out
        servers = [name for name, form in node["properties"].items() if _is_read_only(form)]
        node["properties"] = schemas.omit(node["properties"], *servers)
        if isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if name not in servers]
    if original.get("nullable") is not True:
        return node
    if isinstance(node.get("type"), str):
        return {**node, "type": [node["type"], "null"]}
    if node.keys() & {"$ref", *schemas.COMBINATORS}:
        return {"anyOf": [node, {"type": "null"}]}
    return node
