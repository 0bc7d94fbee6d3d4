"""ContextForge and LiteLLM, through the script that installs, starts and measures them."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.load import Figures, pss_mb, sampled

NAMES = {"contextforge": "ContextForge", "litellm": "LiteLLM"}


@dataclass(frozen=True)
class Peer:
    name: str
    one: Figures
    sixteen: Figures
    memory_mb: float


def measure(folder: Path, seconds: int) -> list[Peer]:
    state = Path(os.environ.get("PEERS_DIR") or Path(tempfile.gettempdir()) / "toolcrib-peers")
    ours = ("DATABASE_URL", "REDIS_URL")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env.update(PEERS_DIR=str(state), SECONDS_EACH=str(seconds))

    def run(verb: str) -> str:
        with tempfile.TemporaryFile("w+") as output:  # not a pipe, which the servers that it starts would hold open
            subprocess.run(["bash", folder / "peers.sh", verb], env=env, stdout=output, check=True)
            output.seek(0)
            return output.read()

    def one_peer(verb: str) -> Peer:
        pid = state / f"{verb}.pid"
        with sampled(lambda: pss_mb(int(pid.read_text() or 0)) if pid.exists() else 0, 3) as memory:
            rows = [json.loads(line) for line in run(verb).splitlines() if line.startswith("{")]
        figures = {row.pop("connections"): Figures(**row) for row in rows}
        return Peer(NAMES[verb], figures[1], figures[16], max(memory))

    try:
        run("up")
        return [one_peer(verb) for verb in NAMES]
    finally:
        run("down")
