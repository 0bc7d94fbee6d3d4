"""The OpenAPI document. drf-spectacular finds the routes, and each takes its description from the tables of Routes."""

from functools import cache
from typing import Any

from django.conf import settings
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ComponentRegistry, ResolvedComponent
from drf_spectacular.settings import patched_settings
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from gateway.api import schema
from gateway.api.base import KeyedView
from gateway.api.schema import Answer, Route
from toolcrib.operations import routes

ROUTES = schema.ROUTES | routes.ROUTES
COMPONENT = "#/components/schemas/"
INTRODUCTION = """\
A model only proposes a tool call. Toolcrib decides, records the decision, makes the call and records its result.

Every route takes `Authorization: Bearer KEY`. Routes have no trailing slash, and a service sees only its own calls and
runs. Whatever is not a call's outcome is an RFC 9457 problem. The same keys work over MCP at `/mcp`.
"""
# What these requests' models let through, for the call path or a validator to refuse.
CHECKED_LATER: dict[str, dict[str, dict[str, Any]]] = {
    "CallRequest": {"arguments": {"type": "object"}},
    "TurnRequest": {"response": {"type": "object"}},
    "RunRequest": {"input": {"minLength": 1}},
    "MessageRequest": {"input": {"minLength": 1}},
}
KEY = {"type": "http", "scheme": "bearer", "description": "A service's key, from `toolcrib key create`."}


@cache
def document() -> dict[str, Any]:
    return Generator().get_schema(public=True)


class Generator(SchemaGenerator):
    def create_view(self, callback: Any, method: str, request: Any = None) -> Any:
        view = super().create_view(callback, method, request)
        self._set_schema_to_view(view, Described())
        return view

    def get_schema(self, request: Any = None, public: bool = False) -> dict[str, Any]:
        with patched_settings({"POSTPROCESSING_HOOKS": []}):  # the default one invents a name for each enum
            found = super().get_schema(request, public)
        found["info"]["description"] = INTRODUCTION
        found["components"]["securitySchemes"] = {"key": KEY}
        found["tags"] = [{"name": tag} for tag in dict.fromkeys(route.tag for route in ROUTES.values())]
        return found


class Shapes(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> dict[str, Any]:
        found = super().str_schema(schema)
        return found | {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else found


class Described(AutoSchema):
    def get_operation(
        self, path: str, path_regex: str, path_prefix: str, method: str, registry: ComponentRegistry
    ) -> dict[str, Any] | None:
        if not path.startswith("/api/v1/"):
            return None
        assert isinstance(self.view, KeyedView)
        route, scope, self.registry = ROUTES[f"{method} {path}"], self.view.scope, registry
        identifier = [schema.parameter("id", "Its id.", "path", format="uuid") | {"required": True}] * ("{id}" in path)
        problems = _problems(route, scope)
        operation = {
            "operationId": route.name,
            "tags": [route.tag],
            "summary": route.summary,
            "description": f"{route.description} It needs the scope `{scope}`.",
            "security": [{"key": []}],
            "parameters": [*identifier, *route.parameters],
            "responses": {
                str(status): self._response(route.answers.get(status), problems.get(status))
                for status in sorted({*route.answers, *problems})
            },
        }
        if route.body:
            content = {"schema": self._reference(route.body), "example": route.example}
            operation["requestBody"] = {"required": True, "content": {"application/json": content}}
        return operation

    def _response(self, answer: Answer | None, problem: str | None) -> dict[str, Any]:
        """One status may be a call's outcome or a problem. The media type tells which."""
        content, names = {}, answer.headers if answer else ()
        if answer and answer.shape:
            content["application/json"] = {"schema": self._reference(answer.shape)}
            content["application/json"] |= {"example": answer.example} if answer.example else {}
        if problem:
            content["application/problem+json"] = {"schema": self._reference(schema.Problem)}
        headers = {name: {"description": schema.HEADERS[name], "schema": {"type": "string"}} for name in names}
        description = " Or a problem: ".join(filter(None, [answer.description if answer else None, problem]))
        return {"description": description} | {k: v for k, v in {"content": content, "headers": headers}.items() if v}

    def _reference(self, model: type[BaseModel]) -> dict[str, str]:
        root = model.model_json_schema(ref_template=COMPONENT + "{model}", schema_generator=Shapes)
        for field, limits in CHECKED_LATER.get(model.__name__, {}).items():
            root["properties"][field] |= limits
        for name, part in {**root.pop("$defs", {}), model.__name__: root}.items():
            self.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, part, name))
        return {"$ref": COMPONENT + model.__name__}


def _problems(route: Route, scope: str) -> dict[int, str]:
    found = {
        400: "The request is malformed.",
        401: "The key is missing, unknown, expired or revoked, or its service is revoked.",
        403: f"The key lacks the scope `{scope}`.",
        503: "The log cannot be written, so nothing was sent.",
    }
    if route.body:
        found[413] = f"The request has more than {settings.TOOLCRIB_MAX_REQUEST_BYTES} bytes."
    return found | {status: f"{found.get(status, '')} {text}".strip() for status, text in route.problems.items()}
