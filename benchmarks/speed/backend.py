"""The benchmark's backend, as an ASGI app. It counts what it is asked; `/slow` takes a second."""

import asyncio
from typing import Any

BODY = b'{"order_id":"O-314","status":"shipped","note":"Signed for by customer@example.com"}'
served = 0


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    global served
    while (await receive()).get("more_body"):
        pass
    if scope["path"] == "/count":
        body = b"%d" % served
    else:
        served, body = served + 1, BODY
    if scope["path"] == "/slow":
        await asyncio.sleep(1)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
