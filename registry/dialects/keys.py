"""Anthropic refuses a whole request over one property key outside its pattern, so such a key travels under an alias."""

import hashlib
import re
from typing import Any

from common.jsontext import Repeated
from registry import schemas
from registry.schemas import Schema

ILLEGAL = re.compile(r"[^a-zA-Z0-9_.-]")


def alias(key: str) -> str:
    if 1 <= len(key) <= 64 and not ILLEGAL.search(key):
        return key
    return f"{ILLEGAL.sub('_', key)[:55]}_{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def made_legal(schema: Schema) -> Schema:
    def rename(node: Schema) -> Schema:
        if "properties" in node:
            node["properties"] = {alias(key): child for key, child in node["properties"].items()}
        if "required" in node:
            node["required"] = [alias(key) for key in node["required"]]
        return node

    return schemas.rewrite(schema, rename)


def restored(arguments: Any, schema: Schema) -> Any:
    keys = [
        key for _, node in schemas.nodes(schema) for key in [*node.get("properties", ()), *node.get("required", ())]
    ]
    originals = {alias(key): key for key in keys if alias(key) != key}
    return _renamed(arguments, originals) if originals else arguments


def _renamed(value: Any, originals: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, originals) for item in value]
    if not isinstance(value, dict) or isinstance(value, Repeated):
        return value
    renamed: dict[Any, Any] = {originals.get(key, key): _renamed(item, originals) for key, item in value.items()}
    if len(renamed) == len(value):
        return renamed
    repeated = Repeated(renamed)
    repeated.key = next(originals[key] for key in value if originals.get(key) in value)
    return repeated
