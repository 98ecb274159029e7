"""Make a vocabulary from what a config says."""

import reprlib
from collections.abc import Mapping
from typing import Any

from tfengine.data.corpora.vocabularies.ctc_characters import CtcCharacters
from tfengine.data.corpora.vocabularies.subwords import BytePairEncoding, SentencePieces
from tfengine.data.corpora.vocabularies.tokenizer import Tokenizer, WordStarts
from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets, Utf8ByteTargets, Vocabulary
from tfengine.data.io.file_content import parse_literal, read_text
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option, parse_nested

_OF_RETURNN = (Vocabulary, CharacterTargets, Utf8ByteTargets, BytePairEncoding, SentencePieces)
_CLASSES = {cls.__name__: cls for cls in (*_OF_RETURNN, Tokenizer, WordStarts, CtcCharacters)}


def make_vocabulary(spec: Mapping[str, Any] | Vocabulary, option: str = "vocab") -> Vocabulary:
    """Make a vocabulary from its dict in a config.

    The entry ``"class"`` chooses the tokenisation, and the other entries are the arguments of :class:`Vocabulary`:

    - ``Vocabulary``, the default: words.
    - ``CharacterTargets``: characters.
    - ``CtcCharacters``: characters, converted to the case of the labels if those have only one.
    - ``BytePairEncoding``, the default with ``bpe_file``: subword pieces, from the codes of subword-nmt in that file.
    - ``SentencePieces``: the pieces of ``model_file``. It also takes ``add_bos``, ``add_eos`` and ``reverse``.
    - ``Tokenizer``: the tokens of a pretrained model's ``tokenizer_file``. ``WordStarts`` tells where its words begin.
    - ``Utf8ByteTargets``: bytes.

    ``special_symbols_via_file`` names a file with a dict of further entries, such as ``eos_label``.

    :param spec: The dict. A finished vocabulary is returned as it is.
    :param option: The name of ``spec`` in error messages.
    :raises OptionError: If the class or an entry is unknown or has a bad value.
    :raises DataError: If a file cannot be read or is malformed.
    """
    if isinstance(spec, Vocabulary):
        return spec
    if not isinstance(spec, Mapping):
        raise OptionError(option, f'found {reprlib.repr(spec)}. Give a dict such as {{"vocab_file": "words.txt"}}.')
    options = dict(spec)
    kind = str(options.pop("class", "BytePairEncoding" if "bpe_file" in options else "Vocabulary"))
    if kind not in _CLASSES:
        raise OptionError(option, f'the class "{kind}" is unknown or unsupported. {suggest(kind, _CLASSES, most=9)}')
    if path := check_option(option, options.pop("special_symbols_via_file", None), str | None):
        for name, value in _special_symbols(path).items():
            if isinstance(value, Mapping):
                options[name] = {**value, **(options.get(name) or {})}
            elif name not in options or (options[name] is None and name != "unknown_label"):
                options[name] = value
    return parse_nested(option, _CLASSES[kind], options)


def _special_symbols(path: str) -> dict[str, Any]:
    example = '{"eos_label": "</s>"}'
    symbols = parse_literal(path, read_text(path), example)
    if not isinstance(symbols, dict) or not all(str(name).endswith(("_label", "_symbols")) for name in symbols):
        raise DataError(f"{path}: holds {reprlib.repr(symbols)}. Write a dict such as {example}.")
    return symbols
