"""The tools that the conformance suite calls by name, as a stdio MCP server on the official SDK."""

import base64
import io
import wave
from typing import Any

import anyio
from mcp.server.lowlevel.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import CallToolResult, ListToolsResult

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def silence() -> str:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    return base64.b64encode(file.getvalue()).decode()


TEXT = {"type": "text", "text": "The order has shipped."}
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}}
RESULTS: dict[str, dict[str, Any]] = {
    "test_simple_text": {"content": [TEXT]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": silence(), "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [TEXT, IMAGE, RESOURCE]},
    "test_error_handling": {"content": [{"type": "text", "text": "There is no such order."}], "isError": True},
    "test_tool_with_progress": {"content": [TEXT]},
    "test_tool_with_logging": {"content": [TEXT]},
    "test_logging_tool": {"content": [TEXT]},
    "test_custom_headers": {"content": [TEXT]},
    "json_schema_2020_12_tool": {"content": [TEXT]},
}
STRING = {"type": "string"}
SCHEMAS: dict[str, dict[str, Any]] = {
    "test_custom_headers": {"properties": {"region": {**STRING, "x-mcp-header": "Region"}}},
    # The suite looks for these keywords, under these names.
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "phone": STRING, "email": STRING},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}


async def list_tools(ctx: Any, params: Any) -> ListToolsResult:
    tools = [
        {
            "name": name,
            "description": f"Use when the conformance suite asks for {name}.",
            "inputSchema": {"type": "object", "properties": {}, **SCHEMAS.get(name, {})},
            "annotations": {"readOnlyHint": True},
        }
        for name in RESULTS
    ]
    return ListToolsResult.model_validate({"tools": tools})


async def call_tool(ctx: Any, params: Any) -> CallToolResult:
    return CallToolResult.model_validate(RESULTS[params.name])


async def main() -> None:
    server: Server[Any] = Server("fixtures", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
