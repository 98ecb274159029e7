"""Vocabularies turn text into label ids, and back."""

from tfengine.data.corpora.vocabularies.factory import make_vocabulary
from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary

__all__ = ["Vocabulary", "make_vocabulary"]
