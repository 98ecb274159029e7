"""Learn subword pieces with SentencePiece's BPE, and split words into them.

The list of pieces is the whole model: of all adjacent pairs, the one whose piece comes first in it is merged first.
"""

import io
from collections.abc import Mapping

from tfengine.extras import import_extra

WORD_START = "\u2581"
_MAX_WORD_LENGTH = 1000  # the trainer skips longer lines


def learn_pieces(word_counts: Mapping[str, int], size: int) -> list[str]:
    """Return about `size` pieces: the merged ones in the order of merging, and then every character of the words.

    There are fewer if the words allow no more merges, and more if they have more characters than that.
    """
    characters = sorted({WORD_START, *"".join(word_counts)})
    words = sorted(word for word in word_counts if "\0" not in word and len(word) <= _MAX_WORD_LENGTH)
    if size <= len(characters) or not words:
        return characters
    library, model = import_extra("sentencepiece", "sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=(word for word in words for _ in range(word_counts[word])),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + 1,  # with the trainer's own unknown piece
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    trained = library.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [trained.id_to_piece(index) for index in range(trained.vocab_size()) if not trained.is_unknown(index)]
    return [piece for piece in pieces if len(piece) > 1] + characters


def split_word(word: str, ranks: Mapping[str, int]) -> list[str]:
    """Return the pieces of a word, the first with `WORD_START`. `ranks` has the position of each known piece."""
    pieces = [WORD_START, *word]
    while True:
        merges = [
            (ranks[merged], position)
            for position in range(len(pieces) - 1)
            if (merged := pieces[position] + pieces[position + 1]) in ranks
        ]
        if not merges:
            return pieces
        _, position = min(merges)
        pieces[position : position + 2] = [pieces[position] + pieces[position + 1]]
