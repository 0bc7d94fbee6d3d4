"""Placing arguments in an HTTP request, each inside its own slot. Pure."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote

from common import jsontext
from gateway.transports.exchange import HttpRequest
from registry.definition import PLACEHOLDER, Http, Parameter

MAX_TARGET_LENGTH = 16_384
PATH_CHARACTERS = "/%:@!$&'()*+,;=?"


class Unsendable(Exception):
    """Arguments that cannot go where the version puts them."""


def build(http: Http, arguments: Mapping[str, Any], headers: Mapping[str, Any]) -> HttpRequest:
    path, _, fixed_query = _fill(http.path, arguments).partition("?")
    if not {".", ".."}.isdisjoint(path.split("/")):
        raise Unsendable("an argument that goes in the path cannot be `.` or `..`")

    in_path = PLACEHOLDER.findall(http.path)
    query, fields, whole_body = [fixed_query] if fixed_query else [], {}, []
    sent_headers = {name: _header(name, value) for name, value in headers.items()}
    # No argument may take the place of something that the version fixes, or of another argument.
    taken = {("query", name) for name, _ in parse_qsl(fixed_query, True)} if fixed_query else set()
    taken.update(("header", name.lower()) for name in headers)
    for name, value in arguments.items():
        parameter = http.parameters.get(name)
        if name in in_path and parameter is None:
            continue
        place = parameter.location if parameter else "query" if http.method in ("GET", "DELETE") else "field"
        wire_name = (parameter and parameter.name) or name
        slot = (place, wire_name.lower() if place == "header" else wire_name)
        if slot in taken:
            raise Unsendable(f"`{name}` would take the place of another value")
        taken.add(slot)
        if place == "query":
            query += _pairs(wire_name, value, parameter)
        elif place == "field":
            fields[name] = value
        elif place == "body":
            whole_body.append(value)
        elif value is not None:
            sent_headers[wire_name] = _header(name, value)

    target = f"{path}?{'&'.join(query)}" if query else path
    if len(target) > MAX_TARGET_LENGTH:
        raise Unsendable(f"the arguments make a URL of more than {MAX_TARGET_LENGTH} characters")
    if whole_body and fields:
        raise Unsendable(f"there is no place for `{next(iter(fields))}` in the request")
    if not whole_body and http.method in ("GET", "DELETE"):
        return HttpRequest(target, sent_headers, None)
    content_type, body = _body(http, whole_body[0] if whole_body else fields)
    return HttpRequest(target, {"Content-Type": content_type, **sent_headers}, body)


def _fill(template: str, arguments: Mapping[str, Any]) -> str:
    pieces = PLACEHOLDER.split(template)  # literal, name, literal, …
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pieces[index] = quote(piece, safe=PATH_CHARACTERS)
            continue
        value = arguments.get(piece)
        pieces[index] = "" if value is None or isinstance(value, dict) else _joined(value)
        if not pieces[index]:
            raise Unsendable(f"`{piece}` goes in the path, so it must be a value that is not empty")
    return "".join(pieces)


def _joined(value: Any) -> str:
    return ",".join(quote(jsontext.text(item), safe="") for item in (value if isinstance(value, list) else [value]))


def _pairs(name: str, value: Any, parameter: Parameter | None) -> list[str]:
    if value is None or value == []:
        return []
    repeat = isinstance(value, list) and (parameter is None or parameter.explode)
    return [f"{quote(name, safe='')}={_joined(item)}" for item in (value if repeat else [value])]


def _header(name: str, value: Any) -> str:
    text = ",".join(map(jsontext.text, value)) if isinstance(value, list) else jsontext.text(value)
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise Unsendable(f"`{name}` goes in a header, so it must be printable ASCII with no space at either end")
    return text


def _body(http: Http, content: Any) -> tuple[str, bytes]:
    if http.encoding == "json":
        return "application/json", jsontext.dumps(content)
    if not isinstance(content, dict):
        raise Unsendable("a form's body must be an object")
    pairs = [pair for name, value in content.items() for pair in _pairs(name, value, None)]
    return "application/x-www-form-urlencoded", "&".join(pairs).encode()
