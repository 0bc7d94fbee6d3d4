"""A real HTTP server on loopback that keeps a ledger of what it was asked."""

import contextlib
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    method: str
    path: str  # as sent, with the query
    headers: Message
    body: bytes
    handler: BaseHTTPRequestHandler

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.path, self.headers, body, self)
        self.server.requests.append(request)
        with contextlib.suppress(ConnectionError):
            reply = self.server.reply(request) if callable(self.server.reply) else self.server.reply
            if reply is None:
                self.close_connection = True
                return
            status, content, *headers = reply if isinstance(reply, tuple) else (200, reply)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **dict(*headers)}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    """`reply` is a JSON value or bytes, `(status, content[, headers])`, None to hang up, or a function giving one."""

    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.reply = {"order_id": "O-314", "status": "shipped"}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
