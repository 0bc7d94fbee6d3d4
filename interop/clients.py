"""`clients.py NAME` lists and calls a tool with that framework. It runs in the framework's own environment."""

import asyncio
import json
import os
import sys

URL, HEADERS = os.environ["MCP_URL"], {"Authorization": f"Bearer {os.environ['MCP_KEY']}"}
TOOL = "test_simple_text"
Seen = tuple[list[str], object]


async def sdk() -> Seen:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    http = httpx2.AsyncClient(headers=HEADERS, timeout=60)
    async with http, Client(streamable_http_client(URL, http_client=http)) as client:
        return [tool.name for tool in (await client.list_tools()).tools], await client.call_tool(TOOL, {})


async def openai_agents() -> Seen:
    from agents.mcp import MCPServerStreamableHttp

    from agents import set_tracing_disabled

    set_tracing_disabled(True)
    params = {"url": URL, "headers": HEADERS, "timeout": 60}
    async with MCPServerStreamableHttp(params, client_session_timeout_seconds=60) as server:
        return [tool.name for tool in await server.list_tools()], await server.call_tool(TOOL, {})


async def pydantic_ai() -> Seen:
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.test import TestModel

    model = TestModel(call_tools=[TOOL])
    result = await Agent(model, toolsets=[MCPToolset(URL, headers=HEADERS, init_timeout=60)]).run("Where is my order?")
    return [tool.name for tool in model.last_model_request_parameters.function_tools], result.output


async def langchain() -> Seen:
    from langchain_mcp_adapters.client import MultiServerMCPClient

    client = MultiServerMCPClient({"toolcrib": {"transport": "streamable_http", "url": URL, "headers": HEADERS}})
    tools = {tool.name: tool for tool in await client.get_tools()}
    return list(tools), await tools[TOOL].ainvoke({})


if __name__ == "__main__":
    listed, result = asyncio.run(globals()[sys.argv[1]]())
    print(json.dumps({"listed": listed, "result": str(result)}))
