"""Interpolated Kneser-Ney smoothing with three discounts for each order (Chen and Goodman, 1998), as an ARPA file."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
Ngram = tuple[str, ...]
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_NEVER = -99  # ARPA's logarithm of 0


class Estimate(NamedTuple):
    probs: list[dict[Ngram, float]]
    """For each order from 1, the probability of each n-gram's last word after the others."""
    backoffs: dict[Ngram, float]
    """For each context, the weight of the shorter one."""


def estimate(sentences: Iterable[Sequence[str]], order: int) -> Estimate:
    """Return the model of at least one sentence. It has fewer orders if no sentence is long enough."""
    all_counts = _counts(sentences, order)
    all_counts[0].setdefault((UNKNOWN,), 0)
    lower: dict[Ngram, float] = {(): 1 / len(all_counts[0])}
    result = Estimate([], {})
    for counts in filter(None, all_counts):
        discounts = (0.0, *_discounts(counts))
        totals, freed = Counter[Ngram](), defaultdict[Ngram, float](float)
        for ngram, count in counts.items():
            totals[ngram[:-1]] += count
            freed[ngram[:-1]] += discounts[min(count, 3)]
        lower = {
            ngram: (count - discounts[min(count, 3)] + freed[ngram[:-1]] * lower[ngram[1:]]) / totals[ngram[:-1]]
            for ngram, count in counts.items()
        }
        result.probs.append(lower)
        result.backoffs.update({context: freed[context] / total for context, total in totals.items()})
    result.probs[0][START,] = 0.0
    return result


def _counts(sentences: Iterable[Sequence[str]], order: int) -> list[Counter[Ngram]]:
    """Count the n-grams of each order. One that can be extended to the left counts the distinct words before it."""
    counts = [Counter[Ngram]() for _ in range(order)]
    for sentence in sentences:
        words = (START, *sentence, END)
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram) - 1][ngram] += 1
    for length in range(order - 1, 0, -1):
        counts[length - 1].update(ngram[1:] for ngram in counts[length])
    return counts


def _discounts(counts: Counter[Ngram]) -> Sequence[float]:
    """Return what is taken from a count of 1, of 2, and of more. A small or repetitive corpus gives no estimate."""
    n = Counter(counts.values())
    if not all(n[count] for count in (1, 2, 3, 4)):
        return _FALLBACK_DISCOUNTS
    ratio = n[1] / (n[1] + 2 * n[2])
    discounts = [count - (count + 1) * ratio * n[count + 1] / n[count] for count in (1, 2, 3)]
    return discounts if min(discounts) > 0 else _FALLBACK_DISCOUNTS


def arpa_lines(model: Estimate) -> Iterator[str]:
    """Yield the lines of the ARPA file, each with its line break."""
    yield "\\data\\\n"
    for length, probs in enumerate(model.probs, 1):
        yield f"ngram {length}={len(probs)}\n"
    for length, probs in enumerate(model.probs, 1):
        yield f"\n\\{length}-grams:\n"
        for ngram, prob in probs.items():
            backoff = f"\t{math.log10(model.backoffs[ngram]):.6f}" if ngram in model.backoffs else ""
            yield f"{math.log10(prob) if prob else _NEVER:.6f}\t{' '.join(ngram)}{backoff}\n"
    yield "\n\\end\\\n"
