"""How LmDataset cuts a line into symbols when it is given a symbol file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Orthography:
    """The fields are the entries of `parse_orth_opts`. Text in square brackets, such as [NOISE], is one symbol."""

    word_based: bool = False
    prefix: Sequence[str] = ()
    postfix: Sequence[str] = ()
    remove_chars: str | Sequence[str] = "(){}"
    collapse_spaces: bool = True
    final_strip: bool = True
    upper_case_special: bool = True
    square_brackets_for_specials: bool = True

    def parse(self, line: str) -> list[str]:
        for unwanted in self.remove_chars:
            line = line.replace(unwanted, "")
        line = " ".join(line.split()) if self.collapse_spaces else line.strip() if self.final_strip else line
        return [*self.prefix, *self.split(line), *self.postfix]

    def split(self, text: str) -> list[str]:
        symbols: list[str] = []
        for part, is_special in _stretches(text) if self.square_brackets_for_specials else [(text, False)]:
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


def _stretches(text: str) -> Iterator[tuple[str, bool]]:
    """The text in stretches outside and inside of brackets, which may be nested or left open."""
    start = depth = 0
    for bracket in re.finditer(r"[\[\]]", text):
        if bracket[0] == "[":
            if not depth:
                yield text[start : bracket.start()], False
                start = bracket.start()
            depth += 1
        elif depth and not (depth := depth - 1):
            yield text[start : bracket.end()], True
            start = bracket.end()
    yield text[start:], depth > 0
