"""Vocabularies and lexicons, which configs read to learn the number of labels."""

import gzip
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tfengine.data.corpora import vocabularies
from tfengine.errors import DataError

__all__ = ["Lexicon", "Vocabulary"]


class Vocabulary:
    """Creates one of tfengine's vocabularies from the arguments of RETURNN's class."""

    def __new__(cls, vocab_file: str | None = None, **options: Any) -> Any:
        return cls.create_vocab(vocab_file=vocab_file, **options)

    @staticmethod
    def create_vocab(**options: Any) -> Any:
        return vocabularies.make_vocabulary(options)


class Lexicon:
    """A pronunciation lexicon in Bliss XML."""

    def __init__(self, filename: str) -> None:
        try:
            content = Path(filename).read_bytes()
            root = ElementTree.fromstring(gzip.decompress(content) if filename.endswith(".gz") else content)
        except (OSError, EOFError, ElementTree.ParseError) as error:
            raise DataError(f"{filename}: cannot be read as a Bliss lexicon: {error}. Check the file.") from None
        self.phonemes: dict[str, dict[str, Any]] = {}
        for phoneme in root.iter("phoneme"):
            symbol, variation = phoneme.findtext("symbol", "").strip(), phoneme.findtext("variation", "context").strip()
            self.phonemes[symbol] = {"index": len(self.phonemes), "symbol": symbol, "variation": variation}
        self.phoneme_list = list(self.phonemes)
        self.lemmas: dict[str, dict[str, Any]] = {}
        for lemma in root.iter("lemma"):
            phons = [{"phon": (x.text or "").strip(), "score": float(x.get("score", 0))} for x in lemma.iter("phon")]
            for orth in ((x.text or "").strip() for x in lemma.iter("orth")):
                self.lemmas.setdefault(orth, {"orth": orth, "phons": []})["phons"] += phons
