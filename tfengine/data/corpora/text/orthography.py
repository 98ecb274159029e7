"""How LmDataset cuts a line into symbols when it is given a symbol file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Orthography:
    """The rules of `parse_orth_opts` for tokenising a line. Text in square brackets, such as [NOISE], is one symbol."""

    word_based: bool = False
    prefix: Sequence[str] = ()
    postfix: Sequence[str] = ()
    remove_chars: str | Sequence[str] = "(){}"
    collapse_spaces: bool = True
    final_strip: bool = True
    upper_case_special: bool = True
    square_brackets_for_specials: bool = True

    def parse(self, line: str) -> list[str]:
        """Clean a line, split it into symbols, and add the prefix and postfix."""
        for unwanted in self.remove_chars:
            line = line.replace(unwanted, "")
        if self.collapse_spaces:
            line = " ".join(line.split())
        elif self.final_strip:
            line = line.strip()
        return [*self.prefix, *self.split(line), *self.postfix]

    def split(self, text: str) -> list[str]:
        """Split text into characters or words. Each part in square brackets is one symbol."""
        symbols: list[str] = []
        parts = _split_at_brackets(text) if self.square_brackets_for_specials else [(text, False)]
        for part, is_special in parts:
            if is_special:
                if symbols[-1:] == [""]:
                    symbols.pop()
                symbols.append(part.upper() if self.upper_case_special else part)
            elif self.word_based:
                # What follows a closing bracket without a space belongs to that symbol.
                attached, *words = re.split(r"\s", part)
                if attached:
                    symbols[-1:] = ["".join([*symbols[-1:], attached])]
                symbols += words
            else:
                symbols += part
        return symbols


def _split_at_brackets(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the parts of the text, each with whether it is in square brackets. Those may be nested or left open."""
    start = depth = 0
    for bracket in re.finditer(r"[\[\]]", text):
        if bracket[0] == "[":
            if not depth:
                yield text[start : bracket.start()], False
                start = bracket.start()
            depth += 1
        elif depth:
            depth -= 1
            if not depth:
                yield text[start : bracket.end()], True
                start = bracket.end()
    yield text[start:], depth > 0
