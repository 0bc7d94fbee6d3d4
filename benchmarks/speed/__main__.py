"""`make bench`. Every figure comes from this one run; docs/performance.md explains them."""

import argparse
import os
import platform
from contextlib import ExitStack
from pathlib import Path

from benchmarks import install
from benchmarks.processes import Processes
from benchmarks.speed import peers, scale


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="measure the peers with that folder's peers.sh")
    parser.add_argument("--scale", action="store_true", help="also measure a large install; takes some minutes")
    parser.add_argument("--seconds", type=int, default=5, help="for each turn")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(f"A ratio is the median of {options.rounds} rounds, with their range.\n", flush=True)
    with install.production(), Processes() as processes:
        from benchmarks.speed import comparison, growth
        from benchmarks.speed.gateway import Gateway

        gateway = Gateway(processes, options.seconds)
        with ExitStack() as stack:
            others = stack.enter_context(peers.running(options.peers)) if options.peers else []
            comparison.report(gateway, others, options.rounds)
        comparison.report_slow_backend(gateway, options.rounds)
        for name, ratio in growth.ratios().items():
            print(f"10 times the size, {name}: {ratio:.1f} times the time")
        events = gateway.verify()
        print(f"All {gateway.replies:,} replies were right, and the log's {events:,} events verify.", flush=True)
    if options.scale:
        scale.report(options.seconds, options.rounds)


if __name__ == "__main__":
    main()
