"""A backend that keeps its own ledger, and misbehaves after it has acted."""

import contextlib
import json
import random
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TIMEOUT_S = 2  # the tools'


@dataclass(frozen=True)
class Entry:
    call_id: str
    path: str
    arguments: dict[str, Any]


class Backend(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.random = f"http://127.0.0.1:{self.server_port}", random.Random(seed)
        self.ledger: list[Entry] = []
        self.misdeeds: list[str] = []
        self.calm = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: Any) -> None:
        """Its clients are killed mid-request."""


class Handler(BaseHTTPRequestHandler):
    server: Backend

    def do_POST(self) -> None:
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.ledger.append(Entry(self.headers["Idempotency-Key"], self.path, arguments))
        mood = self.server.random.choices(["fine", "stall", "drop", "trickle", "error"], [88, 1, 6, 1, 4])[0]
        mood = "fine" if self.server.calm else mood
        if mood != "fine":
            self.server.misdeeds.append(mood)
        if mood == "drop":
            return
        time.sleep(TIMEOUT_S + 1 if mood == "stall" else self.server.random.uniform(0, 0.1))
        body = b'{"status":"done"}'
        head = b"HTTP/1.0 %d Answer\r\nContent-Length: %d\r\n\r\n" % (500 if mood == "error" else 200, len(body))
        with contextlib.suppress(OSError):
            for piece in [bytes([byte]) for byte in head + body] if mood == "trickle" else [head + body]:
                self.wfile.write(piece)
                time.sleep(0.1 if mood == "trickle" else 0)

    def log_message(self, *_: Any) -> None:
        pass
