"""A verifier that follows docs/audit-format.md, and imports nothing of Toolcrib's. It raises on a bad export."""

import json
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

EVENT = "format id at kind door actor service key tool version call run subject about status reason approver data payload_digest"  # noqa: E501
SEAL = "number at first count earliest latest root previous key"


def text(value):
    return b"" if value is None else str(value).encode()


def event_digest(event):
    fields = [text(event[name]) for name in EVENT.split()]
    return sha256(b"".join(text(len(field)) + b":" + field + b"," for field in fields)).hexdigest()


def message(seal):
    return b"\n".join([b"toolcrib seal 1", *(text(seal[name]) for name in SEAL.split())])


def digest(seal):
    return sha256(message(seal)).hexdigest()


def tree(entries):
    stack = []

    def join():
        (right_size, right), (left_size, left) = stack.pop(), stack.pop()
        stack.append((left_size + right_size, sha256(b"\x01" + left + right).digest()))

    for state, name, value in entries:
        if state == "omitted":
            stack.append((int(name), bytes.fromhex(value)))
        else:
            assert state == "accepted"
            stack.append((1, sha256(b"\x00" + text(f"{state} {name} {value}")).digest()))
        while len(stack) > 1 and stack[-1][0] == stack[-2][0]:
            join()
    while len(stack) > 1:
        join()
    return stack[0][0], stack[0][1].hex()


def verify(export, pem, checkpoints=()):
    """Returns the selected events."""
    header, *body, end = map(json.loads, export.splitlines())
    assert (header["type"], header["format"], end["type"]) == ("export", 1, "end")
    scope = json.loads(header["scope"])
    since, until = scope["filters"].get("since"), scope["filters"].get("until")

    keys = [load_pem_public_key(pem)]
    for number, key in enumerate(header["keys"], 1):
        keys[-1].verify(bytes.fromhex(key["endorsement"]), text(f"toolcrib key 1\n{number}\n{key['public_key']}"))
        keys.append(Ed25519PublicKey.from_public_bytes(bytes.fromhex(key["public_key"])))

    seals, events = [], {}
    for line in body:
        if line["type"] == "seal":
            seals.append({**line, "events": []})
        else:
            seals[-1]["events"].append([line["id"], event_digest(line)])
            events[line["id"]] = line

    before = {"number": 0, "first": 1, "count": 0, "key": 1}
    for seal in seals:
        keys[seal["key"]].verify(bytes.fromhex(seal["signature"]), message(seal))
        assert seal["number"] > before["number"] and seal["key"] >= before["key"]
        too_early = since and seal["latest"] < since
        if seal["number"] == before["number"] + 1:
            assert seal["previous"] == (digest(before) if before["number"] else "0" * 64)
            assert seal["first"] == before["first"] + before["count"]
        elif scope["complete"]:
            assert seal is seals[0] and too_early
        if "entries" in seal:
            assert tree(seal["entries"]) == (seal["count"], seal["root"])
        assert seal["events"] == [entry[1:] for entry in seal.get("entries", []) if entry[0] != "omitted"]
        if scope["complete"] and not (too_early or (until and seal["earliest"] >= until)):
            assert len(seal["events"]) == seal["count"]
        before = seal

    selected = [event for event in events.values() if event["selected"]]
    for event in selected:
        if scope["payloads"] and "payload" in event:
            assert sha256(bytes.fromhex(event["salt"]) + text(event["payload"])).hexdigest() == event["payload_digest"]
        elif scope["payloads"] and event["payload_digest"]:
            removal = events[event["removed_by"]]
            assert removal["kind"] in ("payloads.erased", "payloads.expired")
            assert event["id"] in json.loads(removal["data"])["events"]

    selection = sha256(b"".join(text(event["id"] + "\n") for event in selected)).hexdigest()
    ending = f"toolcrib export 1\n{header['scope']}\n{digest(seals[-1])}\n{selection}"
    keys[end["key"]].verify(bytes.fromhex(end["signature"]), text(ending))

    for checkpoint in map(json.loads, checkpoints):
        keys[checkpoint["key"]].verify(bytes.fromhex(checkpoint["signature"]), message(checkpoint))
        assert checkpoint["number"] <= seals[-1]["number"]
        assert all(digest(seal) == digest(checkpoint) for seal in seals if seal["number"] == checkpoint["number"])
    return selected
