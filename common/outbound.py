"""Outbound HTTP: checked addresses, no redirects, no retries, one deadline and a limit on decompressed bytes."""

import contextlib
import http.client
import socket
import ssl
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from django.conf import settings
from urllib3 import connection, exceptions

from common import addresses

IDLE_PER_ORIGIN = 256
CHUNK = 1 << 16
Origin = tuple[str, str, int]


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


class Failure(Exception):
    """An exchange that gave no whole reply. `sent` is False only where the request provably never left."""

    def __init__(self, cause: str, *, sent: bool, timed_out: bool = False, status: int | None = None) -> None:
        super().__init__(cause)
        self.sent, self.timed_out, self.status = sent, timed_out, status


class TooLarge(Failure):
    pass


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    body: bytes | None = None,
    timeout: float,
    max_bytes: int | None = None,
    fresh: bool = False,
    until: Callable[[bytearray], bool] | None = None,
) -> Response:
    """`fresh` avoids a kept connection, whose closing by the server would leave it unknown whether we were heard.

    `until` says when enough has been read of a stream that the server may hold open.
    """
    parts = urlsplit(url)
    origin = (parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
    link = (None if fresh else _take_idle(origin)) or _new_link(origin)
    link.timeout, link.deadline = timeout, time.monotonic() + timeout
    limit = max_bytes or settings.TOOLCRIB_MAX_REPLY_BYTES
    sent, status = False, None
    _busy.add(link)
    if _watchdog_started.acquire(blocking=False):
        threading.Thread(target=_cut_off_late_exchanges, daemon=True).start()
    try:
        if link.is_closed:
            link.connect()
        if time.monotonic() >= link.deadline:
            raise TimeoutError
        sent = True
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        link.request(method, target, body, headers, preload_content=False)
        reply = link.getresponse()
        status, content = reply.status, bytearray()
        while len(content) <= limit and (chunk := reply.read1(CHUNK) if until else reply.read(CHUNK)):
            content += chunk
            if until and until(content):
                break
        if time.monotonic() >= link.deadline:  # a reply with no length, cut by the watchdog, would look whole
            raise TimeoutError
    except (OSError, http.client.HTTPException, exceptions.HTTPError) as error:
        link.discard()
        timed_out = time.monotonic() >= link.deadline
        raise Failure(_cause(error, timed_out), sent=sent, timed_out=timed_out, status=status) from None
    finally:
        _busy.discard(link)
    if len(content) > limit:
        link.discard()
        raise TooLarge(f"its reply is larger than {limit} bytes", sent=True, status=status)
    if fresh or not reply.closed or link.is_closed or len(_idle[origin]) >= IDLE_PER_ORIGIN:
        link.discard()
    else:
        _idle[origin].append(link)
    return Response(status, reply.headers, bytes(content))


@cache
def tls_context(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


class _FinalResponse(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        # http.client skips only 100. It would take a 103 for the reply, and leave the real one for the next caller.
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, 100 if status < 200 else status, reason


class _Link(connection.HTTPConnection):
    response_class = _FinalResponse
    deadline = 0.0
    # Our own handle on the socket: TLS takes over the first one, and http.client lets go of it mid-reply.
    handle: socket.socket | None = None

    def _new_conn(self) -> socket.socket:
        failure: OSError = TimeoutError()
        for address in addresses.resolve(self.host, self.port, self.deadline - time.monotonic()):
            try:
                opened = socket.create_connection((address, self.port), max(self.deadline - time.monotonic(), 0.001))
            except OSError as error:
                failure = error
            else:
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.handle = opened.dup()
                return opened
        raise failure

    def discard(self) -> None:
        self.close()
        if self.handle:
            self.handle.close()


class _SecureLink(_Link, connection.HTTPSConnection):
    pass


_idle: defaultdict[Origin, deque[_Link]] = defaultdict(deque)
_busy: set[_Link] = set()
_watchdog_started = threading.Lock()


def _new_link(origin: Origin) -> _Link:
    scheme, host, port = origin
    if scheme == "https":
        return _SecureLink(host, port, ssl_context=tls_context(settings.TOOLCRIB_CA_FILE))
    return _Link(host, port)


def _take_idle(origin: Origin) -> _Link | None:
    with contextlib.suppress(IndexError):
        while not (link := _idle[origin].pop()).is_connected:
            link.discard()
        return link
    return None


def _cut_off_late_exchanges() -> None:
    """Socket timeouts restart with every byte, so they never stop a reply that trickles."""
    while True:
        time.sleep(0.05)
        for link in _busy.copy():
            if link.handle and time.monotonic() >= link.deadline:
                with contextlib.suppress(OSError):
                    link.handle.shutdown(socket.SHUT_RDWR)


def _cause(error: Exception, timed_out: bool) -> str:
    """Our own words: a library's message may quote the URL, which holds arguments."""
    if isinstance(error, addresses.Blocked):
        return str(error)
    if timed_out:
        return "it did not answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its TLS certificate is not trusted"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    return "it refused the connection" if isinstance(error, ConnectionRefusedError) else "the connection broke"
