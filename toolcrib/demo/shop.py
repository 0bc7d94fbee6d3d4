"""The sample shop: a real HTTP server that checks its token, and who owns an order, by itself."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

ORDERS = {
    "O-314": {"customer_id": "customer-1", "status": "shipped", "note": "Courier: +1 415 555 0132", "margin": 0.31},
    "O-315": {"customer_id": "customer-1", "status": "packing", "note": "Gift wrap", "margin": 0.24},
    "O-271": {"customer_id": "customer-2", "status": "delivered", "note": "Left at reception", "margin": 0.18},
}


class Shop(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Counter)
        self.url, self.token = f"http://127.0.0.1:{self.server_port}", f"Bearer {secrets.token_hex(16)}"
        self.requests = 0
        self.refunds: list[dict[str, Any]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Counter(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        order_id = unquote(url.path.removeprefix("/orders/"))
        if self._admit(order_id, dict(parse_qsl(url.query)).get("customer_id")):
            self._reply(200, {"order_id": order_id, **ORDERS[order_id]})

    def do_POST(self) -> None:
        refund = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self._admit(refund.get("order_id"), refund.get("customer_id")):
            self.server.refunds.append(refund)
            number = f"R-{len(self.server.refunds)}"
            self._reply(201, {"refund_id": number, "order_id": refund["order_id"], "amount": refund.get("amount")})

    def log_message(self, *_: Any) -> None:
        pass

    def _admit(self, order_id: str, customer_id: str | None) -> bool:
        self.server.requests += 1
        if self.headers.get("Authorization") != self.server.token:
            self._reply(401, {"error": "The token is wrong."})
        elif order_id not in ORDERS or ORDERS[order_id]["customer_id"] != customer_id:
            self._reply(404, {"error": "This customer has no such order."})
        else:
            return True
        return False

    def _reply(self, status: int, body: dict[str, Any]) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
