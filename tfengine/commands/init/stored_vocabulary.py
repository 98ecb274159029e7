"""The vocabulary of another model's target, for `init lm --vocab-from`."""

import os
from dataclasses import dataclass

from tfengine.checkpoints.vocabularies import read_vocabularies, vocabulary_path
from tfengine.commands.init.literals import literal
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.errors import UserError
from tfengine.runner.opening import open_config


@dataclass(frozen=True)
class StoredVocabulary:
    """The vocabulary of `key` in the file `path`."""

    path: str
    key: str
    vocabulary: BuiltVocabulary

    def config_lines(self, config_path: str) -> list[str]:
        """Return the lines that give it to the key "data" of that config, in whichever folder the config runs."""
        relative = os.path.relpath(os.path.realpath(self.path), os.path.realpath(os.path.dirname(config_path)))
        return [
            "# The labels of the model that this one is to search with.",
            f"vocabularies = read_vocabularies(os.path.join(os.path.dirname(__file__), {literal(relative)}))",
            f'columns["data"]["vocab"] = vocabularies[{literal(self.key)}]',
        ]


def target_vocabulary(config_path: str) -> StoredVocabulary:
    """Return the target's vocabulary, as the training of a config has stored it in its folder or in the current one."""
    with open_config(config_path, {}) as opened:
        settings = opened.read_settings("inspect")
    name, key = vocabulary_path(settings.checkpoints.model), settings.network.target
    path = next(filter(os.path.isfile, [os.path.join(os.path.dirname(config_path), name), name]), None)
    vocabulary = read_vocabularies(path).get(key) if path else None
    if not (path and vocabulary):
        raise UserError(
            f'--vocab-from {config_path}: no vocabulary of "{key}" is stored in {name}. Train that model first. If it '
            'builds none, copy the "vocab" of its target into the config of the language model.'
        )
    if not vocabulary.recipe.eos_label:
        raise UserError(
            f'--vocab-from {config_path}: "{key}" has no end label, so it is not the target of an attention decoder. '
            "For CTC, use tfengine ngram."
        )
    return StoredVocabulary(path, key, vocabulary)
