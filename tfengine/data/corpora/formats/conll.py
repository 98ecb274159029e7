"""CoNLL columns: a token with its tags on each line, and an empty line between sentences."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from tfengine.data.corpora.formats.base import Format, Probe, Records, as_token, read_lines
from tfengine.data.corpora.manifest.tables import Row, TableOptions, plain_name
from tfengine.errors import DataError

Sentence = list[tuple[int, list[str]]]
"""The number and the fields of each line."""

_HEADER_NAME = re.compile(r"(word|token|form|tag|label|[ux]?pos|ner?|chunk|lemma|entity|id|index)(tag)?s?")
_SPAN_TAG = re.compile(r"O|[BIESLU]-.+")
_NO_VALUE = ("_", "-")
_NO_WORD_NUMBER = re.compile(r"\d+[-.]\d+")  # a multiword token or an empty node
_MAX_MEAN_SENTENCE_LENGTH = 200


def _sentences(lines: Sequence[str]) -> tuple[list[Sentence], int]:
    """Split lines into sentences, without comments and document marks. Also return the usual number of fields."""
    filled = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    has_tabs = 2 * sum("\t" in line for line in filled) > len(filled)

    def fields_of(line: str) -> list[str]:
        # Not str.split(), since a token may be a no-break space.
        return re.split(r" *\t *" if has_tabs else r"[ \t]+", line.strip(" \t"))

    width = Counter(len(fields_of(line)) for line in filled).most_common(1)[0][0] if filled else 0

    is_numbered = width > 1 and _are_numbered(filled)
    tags_have_equals = any("=" in fields_of(line)[-1] for line in filled if "=" in line)

    def is_comment(item: tuple[int, list[str]]) -> bool:
        fields = item[1]
        if not fields[0].startswith("#"):
            return False
        # "#" and hashtags are tokens too, where a line begins with its token.
        words = " ".join(fields).split()
        if is_numbered or len(words) < 2:
            return is_numbered
        if "=" in fields[-1] and not tags_have_equals:
            return True
        return len(fields) == 1 if has_tabs else (len(fields) != width or "=" in words)

    numbered = ((number, line) for number, line in enumerate(lines, 1))
    sentences = []
    for is_gap, block in itertools.groupby(numbered, lambda item: not item[1].strip() or "-DOCSTART-" in item[1]):
        if not is_gap:
            own = itertools.dropwhile(is_comment, ((at, fields_of(line)) for at, line in block))
            sentences.append([item for item in own if not (is_numbered and _NO_WORD_NUMBER.fullmatch(item[1][0]))])
    return [sentence for sentence in sentences if sentence], width


def _are_numbered(lines: Sequence[str]) -> bool:
    """Return whether most lines begin with their token's number in its sentence."""
    firsts = [first for line in lines if not _NO_WORD_NUMBER.fullmatch(first := line.split(maxsplit=1)[0])]
    numbers = [int(first) if re.fullmatch(r"[0-9]{1,6}", first) else -1 for first in firsts]
    counted = sum(number in (0, 1, previous + 1) for previous, number in itertools.pairwise([0, *numbers]))
    return counted > 0.9 * len(numbers)


def _token_field(sentences: Sequence[Sentence], width: int) -> int:
    """Return the position of the first field that neither counts the tokens nor names their sentence or document."""
    for at in range(width - 1):
        cells = [[fields[at] for _, fields in lines if len(fields) == width] for lines in sentences]
        counted = max(
            sum(value == str(number) for cell in cells for number, value in enumerate(cell, first)) for first in (0, 1)
        )
        is_name = at < width - 2 and max(map(len, cells)) > 1 and all(len(set(cell)) < 2 for cell in cells)
        if counted <= 0.9 * sum(map(len, cells)) and not is_name:
            return at
    return width - 1


def _target_field(sentences: Sequence[Sentence], width: int, token_at: int) -> int:
    """Return the position of the last field, unless that only adds to an earlier one."""
    lines = [fields for sentence in sentences for _, fields in sentence if len(fields) == width]
    counts = {at: Counter(fields[at] for fields in lines) for at in range(token_at + 1, width)}
    span_types = {
        at: {tag[2:] for tag in tags} - {""} for at, tags in counts.items() if all(map(_SPAN_TAG.fullmatch, tags))
    }
    last = max((at for at, tags in counts.items() if tags.keys() - _NO_VALUE), default=width - 1)
    # Notes, such as the annotator, or whether a space follows.
    if span_types and 2 * sum(counts[last][mark] for mark in (*_NO_VALUE, "+")) > len(lines):
        last = max(span_types)
    if last not in span_types:
        return last
    if not span_types[last]:  # the chunks of CoNLL-2003 do not stand in for the entities that a short file lacks
        return next((at for at, types in span_types.items() if types and "NP" not in types), last)
    # A second field with the same types of span has nested spans, or a system's output.
    return next(at for at, types in span_types.items() if types & span_types[last])


def _resembles(probe: Probe) -> bool:
    """Return whether the text has short blocks of lines that each pair a single word with a tag from a small set."""
    sentences, width = _sentences(probe.start.split("\n")[:-1])
    lines = [fields for sentence in sentences for _, fields in sentence]
    regular = [fields for fields in lines if len(fields) == width and " " not in fields[-1]]
    if width < 2 or len(sentences) < 2 or len(regular) < 0.9 * len(lines):
        return False
    if not 1.5 <= len(lines) / len(sentences) <= _MAX_MEAN_SENTENCE_LENGTH:
        return False
    words, tags = [fields[0] for fields in regular], [fields[-1] for fields in regular]
    has_phrases = sum(" " in word for word in words) > 0.2 * len(words)
    tags_each_character = all(len(word) == len(tag) for word, tag in zip(words, tags, strict=True))
    if has_phrases or (tags_each_character and max(map(len, words)) > 1):
        return False
    if all(map(_SPAN_TAG.fullmatch, tags[1:])):  # the first may be a header
        return True
    tags_that_are_words = [tag for tag in set(tags) & set(words) if tag.isalpha()]
    return 2 * len(set(tags)) <= len(tags) and 5 * len(tags_that_are_words) <= len(set(tags))


def _read(path: str, options: TableOptions) -> Records:
    sentences, width = _sentences(read_lines(path))
    if not sentences or not width:
        raise DataError(f"{path}: has no tokens. Write one on each line, and an empty line after each sentence.")
    header, first = options.header, sentences[0][0][1]
    if len(first) == width > 1 and all(_HEADER_NAME.fullmatch(plain_name(field)) for field in first):
        header = header or first
        sentences = [sentence for sentence in (sentences[0][1:], *sentences[1:]) if sentence]
    token_at = _token_field(sentences, width) if sentences else 0
    if header and len(header) != width:
        raise DataError(f'{path}: its lines have {width} fields, but "header" has {len(header)} names. Name each.')
    names = list(header or _default_names(width, token_at))
    if token_at:
        names[0] = "index"  # as "id" it would name the sequences
    if len(sentences) == 1 and len(sentences[0]) > _MAX_MEAN_SENTENCE_LENGTH:
        raise DataError(
            f"{path}: its {len(sentences[0])} tokens are one sentence. Put an empty line after each sentence."
        )
    rows = [_row(path, sentence, names) for sentence in sentences]
    target = names[_target_field(sentences, width, token_at)] if width > token_at + 1 else None
    return Records(names, rows, [path], input=names[token_at], target=target)


def _default_names(width: int, token_at: int) -> list[str]:
    names = [f"column{number}" for number in range(1, width)] + ["tags"]
    names[token_at] = "tokens"
    return names


def _row(path: str, sentence: Sentence, names: Sequence[str]) -> Row:
    for number, fields in sentence:
        if len(fields) != len(names) or not all(fields):
            error = (
                f"this line has {sum(map(bool, fields))} fields, but the others have {len(names)}. Give each token all "
                "its tags, and put an empty line between sentences."
            )
            return Row(path, number, {}, error)
    columns = zip(*(fields for _, fields in sentence), strict=True)
    cells = {name: " ".join(map(as_token, column)) for name, column in zip(names, columns, strict=True)}
    return Row(path, sentence[0][0], cells)


def _matches(probe: Probe) -> bool:
    return probe.has_ending(".conll", ".conll03", ".iob", ".iob2", ".bio")


FORMAT = Format("conll", _read, _matches, _resembles, options=("header",))
