"""BLEU by sacrebleu, with a tokenizer that fits the script of the references."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tfengine.errors import UserError

Tokenizer = Literal["13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none"]
"""sacrebleu's other tokenizers download a model."""

# The first words of Unicode's names for letters.
_HAN, _KANA = {"CJK"}, {"HIRAGANA", "KATAKANA", "HALFWIDTH"}
_WITHOUT_SPACES = {"THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
# One such letter is about a syllable, so text with Latin names in it still counts.
_LEAST_SHARE = 0.1


def tokenizer_for(texts: Iterable[str]) -> Tokenizer:
    """ "zh" for Chinese, "char" for Japanese and other scripts without spaces, and else sacrebleu's default."""
    scripts = Counter[str]()
    for character, count in Counter("".join(texts)).items():
        if character.isalpha():
            scripts[unicodedata.name(character, "").partition(" ")[0]] += count
    han, kana, others = (sum(scripts[name] for name in names) for names in (_HAN, _KANA, _WITHOUT_SPACES))
    if han + kana + others <= _LEAST_SHARE * scripts.total():
        return "13a"
    return "char" if kana + others > _LEAST_SHARE * han else "zh"


def bleu(
    sacrebleu: Any, hypotheses: Sequence[str], references: Sequence[Sequence[str | None]], tokenizer: Tokenizer
) -> tuple[float | None, str]:
    """The score and its signature. There is no score if no reference has four tokens: a perfect one would be 0."""
    try:
        metric = sacrebleu.BLEU(force=True, tokenize=tokenizer)
    except RuntimeError:
        raise UserError(f'--tokenize {tokenizer} needs MeCab. Run pip install "sacrebleu[{tokenizer[:2]}]".') from None
    score = metric.corpus_score(hypotheses, references).score
    lengths = (len(metric.tokenizer(text).split()) for texts in references for text in texts if text)
    is_defined = score > 0 or any(length >= metric.max_ngram_order for length in lengths)
    return score if is_defined else None, str(metric.get_signature())
