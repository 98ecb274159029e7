"""The vocabularies on the library `tokenizers`."""

import pickle

import pytest

from tfengine.data import init_dataset
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.errors import UserError

tokenizers = pytest.importorskip("tokenizers")
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "do", "##n", "'", "t", "go", "."]


@pytest.fixture
def word_pieces(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    return {"class": "Tokenizer", "tokenizer_file": str(tmp_path / "vocab.txt"), "lowercase": True}


@pytest.fixture
def byte_level(tmp_path):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["größe größer"] * 3, vocab_size=260, special_tokens=["</s>"], show_progress=False)
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return {"class": "Tokenizer", "tokenizer_file": str(tmp_path / "tokenizer.json")}


def test_special_tokens_spare_rows_and_limits(word_pieces):
    vocabulary = make_vocabulary({**word_pieces, "num_labels": 13})
    assert vocabulary.get_seq("Don't go") == [2, 5, 6, 7, 8, 9, 3]
    assert len(vocabulary.labels) == 13 and vocabulary.decode([2, 9, 12, 10, 3]) == "go."
    cleaning = make_vocabulary({**word_pieces, "clean_up_spaces": True})
    assert [one.decode([5, 6, 7, 8]) for one in (vocabulary, cleaning)] == ["don ' t", "don't"]
    assert pickle.loads(pickle.dumps(vocabulary)).get_seq("go") == [2, 9, 3]
    assert make_vocabulary({**word_pieces, "max_tokens": 4, "truncate": True}).get_seq("Don't go") == [2, 5, 6, 3]
    with pytest.raises(UserError, match="has 7 tokens, but the model takes 6"):
        make_vocabulary({**word_pieces, "max_tokens": 6}).get_seq("Don't go")


def test_each_word_has_a_first_token_even_if_it_is_invisible(word_pieces):
    tokens, text = {**word_pieces, "by_word": True, "max_tokens": 20}, "don't \u200b go."
    assert make_vocabulary(tokens).get_seq(text) == [2, 5, 6, 7, 8, 1, 9, 10, 3]
    assert make_vocabulary({"class": "WordStarts", "tokenizer": tokens}).get_seq(text) == [1, 5, 6]


def test_the_bytes_of_the_labels_join_to_the_text(byte_level):
    vocabulary, text = make_vocabulary({**byte_level, "keep_white_space": True}), " größe 日本\u00ad\n\tx"
    ids = vocabulary.get_seq(text)
    assert vocabulary.decode(ids) == text
    assert b"".join(vocabulary.bytes_of(vocabulary.labels[index]) for index in [*ids, 0]) == text.encode()


@pytest.mark.parametrize(("keeps", "expected"), [(True, "if x:\n    y"), (False, "if x: y")])
def test_a_cell_keeps_its_lines_for_a_language_model(byte_level, tmp_path, keeps, expected):
    (tmp_path / "rows.csv").write_bytes(b'text\r\n"if x:\r\n    y "\r\n')
    columns = {"data": {"column": "text", "vocab": {**byte_level, "keep_white_space": keeps}}}
    dataset = init_dataset({"class": "ManifestDataset", "path": str(tmp_path / "rows.csv"), "columns": columns})
    assert dataset.vocabularies["data"].decode(dataset.read_seq(0)["data"]) == expected
