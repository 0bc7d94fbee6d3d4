"""ContextForge and LiteLLM, through the script that installs and starts them."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed import load
from benchmarks.speed.load import Figures

NAMES = {"contextforge": "ContextForge", "litellm": "LiteLLM"}
# The script stops a peer as soon as its `load` returns. This one reports the peer and holds it until our input closes.
HOLD = """
trap down EXIT
source "$0" up
load() { printf '%s\\t%s\\t%s\\t%s\\n' "$verb" "$@"; cat <&3; }
exec 3<&0
for verb in contextforge litellm; do (trap 'echo "$verb ended"' EXIT; ($verb)) & held+=($!); done
wait "${held[@]}"
"""


@dataclass(frozen=True)
class Peer:
    name: str
    pid: int
    url: str
    token: str
    body: Any

    def load(self, connections: int, seconds: int) -> Figures:
        return load.measure(self.url, [(self.token, self.body)], connections, seconds, "")


@contextlib.contextmanager
def running(folder: Path) -> Iterator[list[Peer]]:
    state = Path(os.environ.get("PEERS_DIR") or Path(tempfile.gettempdir()) / "toolcrib-peers")
    ours = ("DATABASE_URL", "REDIS_URL", "DJANGO_", "TOOLCRIB_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command, pipe = ["bash", "-c", HOLD, str(folder.resolve() / "peers.sh")], subprocess.PIPE
    with subprocess.Popen(command, env=env | {"PEERS_DIR": str(state)}, stdin=pipe, stdout=pipe, text=True) as holder:
        assert holder.stdout
        peers = []
        for _ in NAMES:
            verb, *report = holder.stdout.readline().rstrip().split("\t")
            if not report:
                raise SystemExit(f"A peer did not start. Its log is in {state}.")
            url, token, body = report
            peers.append(Peer(NAMES[verb], int((state / f"{verb}.pid").read_text()), url, token, json.loads(body)))
        yield sorted(peers, key=lambda peer: peer.name)
