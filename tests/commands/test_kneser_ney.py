"""The estimated n-gram models, as KenLM reads them."""

import itertools
from collections import Counter

import kenlm
import numpy as np
import pytest

from tfengine.commands.ngram.kneser_ney import arpa_lines, estimate


def zipf_sentences():
    random = np.random.default_rng(0)
    return [[f"w{min(rank, 150)}" for rank in random.zipf(1.5, random.integers(1, 9))] for _ in range(300)]


def read_back(tmp_path, sentences, order):
    """Return the function that gives the probability of a word after the start of a sentence and `context`."""
    (tmp_path / "lm.arpa").write_text("".join(arpa_lines(estimate(sentences, order))))
    model = kenlm.Model(str(tmp_path / "lm.arpa"))
    return lambda context, word: 10 ** list(model.full_scores(" ".join([*context, word]), eos=False))[-1][0]


@pytest.mark.parametrize("order", [2, 3, 6])
@pytest.mark.parametrize("sentences", [[["a"]], [["a", "b"]] * 9, [["a", "<unk>", "a"], ["b"]], zipf_sentences()])
def test_probabilities_sum_to_one(tmp_path, sentences, order):
    prob = read_back(tmp_path, sentences, order)
    words = {"</s>", "<unk>", *itertools.chain(*sentences)}
    for context in ([], ["new"], *(s[:n] for s in sentences[:4] for n in (1, 2, 5))):
        assert sum(prob(context, word) for word in words) == pytest.approx(1, abs=1e-4)


def test_a_small_bigram_model_by_hand(tmp_path):
    prob = read_back(tmp_path, [["a", "b"], ["a", "a"]], 2)
    # a follows 2 distinct words, b 1, </s> 2. The discounts 1, 0.5 and 1 leave half for 4 words with <unk>.
    unigram_b = (1 - 0.5) / 5 + 0.5 / 4
    assert prob(["a"], "b") == pytest.approx((1 - 0.5) / 3 + 0.5 * unigram_b, rel=1e-4)
    assert prob([], "b") == pytest.approx(0.5 * unigram_b, rel=1e-4)
    assert prob(["b"], "new") == pytest.approx(0.5 * 0.5 / 4, rel=1e-4)


def test_a_trigram_follows_the_formula_with_estimated_discounts(tmp_path):
    sentences = zipf_sentences()
    padded = [["<s>", *sentence, "</s>"] for sentence in sentences]
    trigrams = Counter(tuple(words[at : at + 3]) for words in padded for at in range(len(words) - 2))
    bigrams = Counter(ngram[1:] for ngram in trigrams) + Counter(tuple(words[:2]) for words in padded)
    unigrams = Counter(ngram[1:] for ngram in bigrams)

    def expected(context, word):
        counts = [unigrams, bigrams, trigrams][len(context)]
        n = Counter(counts.values())
        y = n[1] / (n[1] + 2 * n[2])
        discount = [0, 1 - 2 * y * n[2] / n[1], 2 - 3 * y * n[3] / n[2], 3 - 4 * y * n[4] / n[3]]
        after = [count for ngram, count in counts.items() if ngram[:-1] == context]
        lower = expected(context[1:], word) if context else 1 / (len(unigrams) + 1)
        count = counts[*context, word]
        return (count - discount[min(count, 3)] + sum(discount[min(x, 3)] for x in after) * lower) / sum(after)

    prob = read_back(tmp_path, sentences, 3)
    for context, word in itertools.product([("w1", "w1"), ("w2", "w1"), ("w1", "w3")], ["w1", "w9", "</s>", "new"]):
        assert prob(context, word) == pytest.approx(expected(context, word), rel=1e-4)
