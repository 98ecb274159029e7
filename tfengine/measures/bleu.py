"""BLEU by sacrebleu, with a tokenizer that fits the script of the references."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tfengine.errors import UserError

Tokenizer = Literal["13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none"]
"""The tokenizers of sacrebleu that need no download."""

# The first words of Unicode's names for letters.
_HAN, _KANA = {"CJK"}, {"HIRAGANA", "KATAKANA", "HALFWIDTH"}
_WITHOUT_SPACES = {"THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
# The share is low because one such letter is about a syllable, while a Latin name in the text has many letters.
_MIN_SHARE = 0.1


def tokenizer_for(texts: Iterable[str]) -> Tokenizer:
    """Return "zh" for Chinese, "char" for Japanese and other scripts without spaces, and "13a" for the rest."""
    scripts = Counter[str]()
    for character, count in Counter("".join(texts)).items():
        if character.isalpha():
            scripts[unicodedata.name(character, "").partition(" ")[0]] += count
    han, kana, others = (sum(scripts[name] for name in names) for names in (_HAN, _KANA, _WITHOUT_SPACES))
    if han + kana + others <= _MIN_SHARE * scripts.total():
        return "13a"
    return "char" if kana + others > _MIN_SHARE * han else "zh"


def bleu(
    sacrebleu: Any, hypotheses: Sequence[str], references: Sequence[Sequence[str | None]], tokenizer: Tokenizer
) -> tuple[float | None, str]:
    """Return the corpus BLEU and its signature.

    The score is None if no reference has four tokens, since even perfect hypotheses would then get 0.
    """
    try:
        metric = sacrebleu.BLEU(force=True, tokenize=tokenizer)
    except RuntimeError:
        raise UserError(f'--tokenize {tokenizer} needs MeCab. Run pip install "sacrebleu[{tokenizer[:2]}]".') from None
    score = metric.corpus_score(hypotheses, references).score
    lengths = (len(metric.tokenizer(text).split()) for texts in references for text in texts if text)
    is_defined = score > 0 or any(length >= metric.max_ngram_order for length in lengths)
    return score if is_defined else None, str(metric.get_signature())
