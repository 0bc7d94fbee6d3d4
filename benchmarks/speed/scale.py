"""A small and a large install, by turns. Django's settings belong to a process, so each install gets its own."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection

from benchmarks import install
from benchmarks.processes import Processes
from benchmarks.speed.load import Figures
from benchmarks.speed.rounds import Ratio, by_turns


def report(seconds: int, rounds: int) -> None:
    with _hosted(seconds, large=True) as large, _hosted(seconds, large=False) as small:
        contestants = {"small": partial(small, "turn"), "large": partial(large, "turn")}
        turns = by_turns({**contestants, "changing": partial(large, "turn_with_a_change")}, rounds)
    rates = {name: [turn.calls_per_s for turn in each] for name, each in turns.items()}
    slowest = {name: max(turn.max_ms for turn in each) for name, each in turns.items()}
    print(f"Calls/s of the large install, over the small one's: {Ratio.of(rates['large'], rates['small'])}")
    print(f"While one of its tools changes, over none: {Ratio.of(rates['changing'], rates['large'])}")
    print(f"The slowest call: {slowest['changing']:.0f} ms with a change, {slowest['large']:.0f} ms with none")


@contextlib.contextmanager
def _hosted(seconds: int, *, large: bool) -> Iterator[Callable[[str], Figures]]:
    """Gives a function that calls the named method of `Sized` in the install's process."""
    ours, theirs = get_context("spawn").Pipe()
    process = get_context("spawn").Process(target=_serve, args=(theirs, seconds, large))
    process.start()
    theirs.close()

    def ask(method: str) -> Figures:
        ours.send(method)
        return ours.recv()

    try:
        ours.recv()
        yield ask
    finally:
        ours.close()
        process.join()


def _serve(pipe: Connection, seconds: int, large: bool) -> None:
    with install.production(), Processes() as processes, contextlib.suppress(EOFError):
        from benchmarks.speed.gateway import Gateway
        from benchmarks.speed.sizes import Sized

        sized = Sized(Gateway(processes, seconds), large)
        pipe.send("ready")
        while True:
            pipe.send(getattr(sized, pipe.recv())())
