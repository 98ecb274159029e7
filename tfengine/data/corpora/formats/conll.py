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
_MAX_MEAN_SENTENCE_LENGTH = 200


def _sentences(lines: Sequence[str]) -> tuple[list[Sentence], int]:
    """Split lines into sentences, without comments and document marks. Also return the usual number of fields."""
    filled = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    has_tabs = 2 * sum("\t" in line for line in filled) > len(filled)

    def fields_of(line: str) -> list[str]:
        # Not str.split(), since a token may be a no-break space.
        return re.split(r" *\t *" if has_tabs else r"[ \t]+", line.strip(" \t"))

    width = Counter(len(fields_of(line)) for line in filled).most_common(1)[0][0] if filled else 0

    def is_comment(item: tuple[int, list[str]]) -> bool:
        fields = item[1]
        words = " ".join(fields).split()
        if not fields[0].startswith("#") or len(words) < 2:
            return False
        # "#" and hashtags are tokens too.
        return len(fields) == 1 if has_tabs else (len(fields) != width or "=" in words)

    numbered = ((number, line) for number, line in enumerate(lines, 1))
    sentences = []
    for is_gap, block in itertools.groupby(numbered, lambda item: not item[1].strip() or "-DOCSTART-" in item[1]):
        if not is_gap:
            sentences.append(list(itertools.dropwhile(is_comment, ((at, fields_of(line)) for at, line in block))))
    return [sentence for sentence in sentences if sentence], width


def _is_numbered(sentences: Sequence[Sentence]) -> bool:
    """Return whether the first field counts the tokens of most sentences."""
    numbered = sum(fields[0] == str(at) for lines in sentences for at, (_, fields) in enumerate(lines, 1))
    return numbered > 0.9 * sum(map(len, sentences))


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
    if not sentences:
        raise DataError(f"{path}: has no tokens. Write one on each line, and an empty line after each sentence.")
    header, first = options.header, sentences[0][0][1]
    if len(first) == width > 1 and all(_HEADER_NAME.fullmatch(plain_name(field)) for field in first):
        header = header or first
        sentences = [sentence for sentence in (sentences[0][1:], *sentences[1:]) if sentence]
    token_at = 1 if width > 1 and _is_numbered(sentences) else 0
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
    return Records(names, rows, [path], input=names[token_at], target=names[-1] if width > token_at + 1 else None)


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
