"""`make bench`. Every figure comes from this one run; docs/performance.md explains them."""

import argparse
import os
import platform
from pathlib import Path

from benchmarks import install
from benchmarks.processes import Processes
from benchmarks.speed import load, peers
from benchmarks.speed.load import Figures


def row(name: str, one: Figures, sixteen: Figures) -> None:
    wrong = f" ({one.failed + sixteen.failed} wrong replies)" if one.failed or sixteen.failed else ""
    print(f"| {name}{wrong} | {one.p50_ms:.2f} | {sixteen.calls_per_s:,.0f} | {sixteen.p99_ms:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="measure the peers with that folder's peers.sh")
    parser.add_argument("--scale", action="store_true", help="also measure a large install; takes some minutes")
    parser.add_argument("--seconds", type=int, default=10, help="for each measurement")
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| | Median ms, 1 connection | Calls/s, 16 connections | p99 ms, 16 connections |\n|---|--:|--:|--:|")
    others = peers.measure(options.peers, options.seconds) if options.peers else []
    for peer in others:
        row(f"{peer.name}, MCP", peer.one, peer.sixteen)

    with install.production(), Processes() as processes:
        from benchmarks.speed import growth
        from benchmarks.speed.gateway import Gateway, call

        gateway = Gateway(processes, options.seconds)
        row("The backend, directly", gateway.direct(1), gateway.direct(16))
        read = [call("read")]
        gateway.rest(read, 8, 3), gateway.mcp(8, 8)  # to warm up
        rest, mcp = (gateway.rest(read, 1), gateway.rest(read, 16)), (gateway.mcp(1), gateway.mcp(16))
        row("Toolcrib, REST", *rest)
        row("Toolcrib, MCP", *mcp)
        memory = load.pss_mb(gateway.web.pid)
        for name, body in {
            "a read in a conversation": call("read", conversation="@N", user_input="Where is my order O-314?"),
            "a write": call("write", arguments={"order_id": "O-314", "note": "@N"}),
        }.items():
            row(f"Toolcrib, REST, {name}", gateway.rest([body], 1), gateway.rest([body], 16))

        print(f"\nMemory of the web processes (PSS): {memory:.0f} MB")
        if others:
            best, quickest = max(p.sixteen.calls_per_s for p in others), min(p.one.p50_ms for p in others)
            for name, (one, sixteen) in (("REST", rest), ("MCP", mcp)):
                rate, latency = sixteen.calls_per_s / best, one.p50_ms / quickest
                print(f"{name} against the faster peer: {rate:.1f} times the calls/s, {latency:.2f} of the latency")
            for peer in others:
                print(f"{peer.name}: {peer.memory_mb:.0f} MB, of which ours is {memory / peer.memory_mb:.2f}")

        direct, (slow, connections) = gateway.direct(200, "/slow"), gateway.slow()
        print(
            f"200 concurrent calls to a 1 s backend: p99 {slow.p99_ms:.0f} ms, {slow.p99_ms / direct.p99_ms:.2f} times "
            f"the backend's, on {connections} database connections"
        )
        for name, ratio in growth.ratios().items():
            print(f"10 times the size, {name}: {ratio:.1f} times the time")
        print(
            f"All {gateway.replies:,} replies were right, and the log's {gateway.verify():,} events verify.", flush=True
        )

        if options.scale:
            from benchmarks.speed import scale

            found = scale.measure(gateway)
            print(
                f"Large install: {found.large:,.0f} calls/s, {found.large / found.small:.2f} of the small one's. "
                f"While one tool changes: {found.changing.calls_per_s / found.large:.2f} of that, "
                f"and the slowest call took {found.changing.max_ms:.0f} ms."
            )


if __name__ == "__main__":
    main()
