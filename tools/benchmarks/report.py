"""The rows that the benchmark prints."""

import statistics
from collections.abc import Callable, Mapping

from benchmarks.turns import Rounds

Row = str | Callable[[], str]
"""A row that depends on the best matmul rate is a function, so that it can be printed again when the run ends."""


def speed_ups(ours: Rounds, peer: Rounds) -> list[float]:
    return [theirs / own for own, theirs in zip(ours.seconds, peer.seconds, strict=True)]


def speed_up(ours: Rounds, peer: Rounds) -> float:
    """Return how many times as fast we are: the median over the rounds, in each of which both ran back to back."""
    return statistics.median(speed_ups(ours, peer))


def times(results: Mapping[str, Rounds], *, total: bool = False) -> str:
    """Return the median or `total` seconds of each engine, and the speed-ups of the first one over the others."""
    ours, parts = next(iter(results.values())), []
    for name, rounds in results.items():
        parts.append(f"{name} {sum(rounds.seconds) if total else rounds.median:.2f} s")
        if rounds is not ours:
            each = speed_ups(ours, rounds)
            parts[-1] += f" ({speed_up(ours, rounds):.2f}x, from {min(each):.2f} to {max(each):.2f})"
    return ", ".join(parts)


def judged(figures: str, bar: str, is_met: bool) -> str:
    return f"{figures} | bar: {bar} | {'met' if is_met else 'MISSED'}"
