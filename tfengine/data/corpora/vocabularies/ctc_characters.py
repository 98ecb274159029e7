"""The characters of a pretrained CTC model."""

import functools
from collections.abc import Iterable, Sequence

from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets
from tfengine.errors import DataError


class CtcCharacters(CharacterTargets):
    """Characters whose text has no spaces at its ends. If all letters have one case, text is converted to that."""

    usual_unknown_label = ""

    @functools.cached_property
    def _letters(self) -> str:
        return "".join(label for label in self.labels if len(label) == 1)

    def as_reference(self, text: str) -> str:
        if self._letters.isupper():
            return text.upper()
        return text.lower() if self._letters.islower() else text

    def split(self, text: str) -> Sequence[str]:
        return super().split(self.as_reference(text))

    def get_seq_indices(self, symbols: Sequence[str]) -> list[int]:
        try:
            return super().get_seq_indices(symbols)
        except DataError:
            unknown = next(symbol for symbol in symbols if symbol not in self.ids)
            raise DataError(
                f"{unknown!r} is not among the model's characters. "
                "Remove it from the text, or train a new head with `tfengine init ctc --from`."
            ) from None

    @property
    def text_replacements(self) -> list[tuple[str, str]]:
        return [("^ +| +$", "")]

    def content_ids(self, ids: Iterable[int]) -> list[int]:
        kept = super().content_ids(ids)
        others = [place for place, index in enumerate(kept) if index != self.ids.get(" ")]
        return kept[others[0] : others[-1] + 1] if others else []
