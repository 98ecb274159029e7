import json
import os
import pickle
import re
import unicodedata

import pytest
import sentencepiece

from tests.data.corpora.samples import BPE, TEXTS, saved_otherwise
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.errors import DataError, UserError


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ({"vocab_file": "words.txt", "seq_postfix": [0]}, "two one seven"),
        ({"class": "CharacterTargets", "vocab_file": "characters.txt"}, "two nine"),
        ({"class": "Utf8ByteTargets"}, "één 一"),
        (BPE, "three one seven"),
        ({"labels": lambda: ["a", "b"]}, "b a"),
    ],
)
def test_ids_turn_back_into_text(corpora, spec, text):
    vocabulary = make_vocabulary(spec)
    assert vocabulary.decode(vocabulary.get_seq(text)) == text


def test_decoding_drops_special_labels_and_refuses_other_ids():
    vocabulary = make_vocabulary({"labels": ["<s>", "a", "</s>"], "bos_label": "<s>", "eos_label": 2})
    assert vocabulary.decode([0, 1, 1, 2]) == "a a"
    with pytest.raises(UserError, match="3 is no id"):
        vocabulary.decode([3])


def test_sentence_pieces_equal_the_library(scratch):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_prefix="m", vocab_size=20, hard_vocab_limit=False, minloglevel=3
    )
    spec = {"class": "SentencePieces", "model_file": "m.model", "add_eos": True}
    vocabulary = pickle.loads(pickle.dumps(make_vocabulary(spec)))
    model = sentencepiece.SentencePieceProcessor(model_file="m.model")
    assert vocabulary.get_seq("two ninety?") == model.encode("two ninety?", add_eos=True)
    assert vocabulary.decode(vocabulary.get_seq("seven two")) == "seven two"
    assert (vocabulary.num_labels, vocabulary.eos_label_id) == (model.vocab_size(), model.eos_id())
    with pytest.raises(UserError, match=r"m\.vocab: is no SentencePiece model"):
        make_vocabulary({**spec, "model_file": "m.vocab"})
    with pytest.raises(UserError, match="enable_sampling"):
        make_vocabulary({**spec, "enable_sampling": True})


@pytest.mark.parametrize(
    "text",
    ["{\n \né\n'\n", "{\n'{': 0,\n' ': 1,\n'\\xe9': 2,\n\"'\": 3,\n}\n", json.dumps({"{": 0, " ": 1, "é": 2, "'": 3})],
)
def test_files_as_users_save_them(scratch, text):
    forms = saved_otherwise(text) | {"empty-rows": f"{text}\n\n".encode()}
    for name, content in forms.items():
        (scratch / name).write_bytes(content)
        assert make_vocabulary({"class": "CharacterTargets", "vocab_file": name}).labels == list("{ é'"), name


@pytest.mark.parametrize("text_form", ["NFC", "NFD"])
@pytest.mark.parametrize("file_form", ["NFC", "NFD"])
def test_accents_count_the_same_in_any_form(scratch, file_form, text_form):
    def ids(text, symbols, **options):
        (scratch / "v").write_text(unicodedata.normalize(file_form, symbols))
        return make_vocabulary({"vocab_file": "v", **options}).get_seq(unicodedata.normalize(text_form, text))

    assert ids("café 한", "UNK\n한\ncafé\n") == [2, 1]
    assert ids("éa\u0958", "@\na\né\n\u0958\n", **{"class": "CharacterTargets"}) == [2, 1, 3]
    assert ids("éa", "@\na\ne\n\u0301\n", **{"class": "CharacterTargets"}) == [2, 3, 1]
    (scratch / "codes").write_text("#version: 0.2\n" + {"NFC": "é a</w>", "NFD": "e \u0301\ne\u0301 a</w>"}[file_form])
    assert ids("éa béa", "UNK\nb@@\néa\n", bpe_file="codes") == [2, 1, 2]


def test_both_forms_of_a_symbol_keep_their_ids():
    vocabulary = make_vocabulary({"labels": ["e\u0301", "\xe9", "a"]})
    assert vocabulary.get_seq("a e\u0301 \xe9") == [2, 1, 1] and vocabulary.num_labels == 3


class Trap:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"a\nb\na\n", 'v.txt:3: "a" is also on line 1'),
        ("v.txt", b"a\n\nb\n", "v.txt:2: this line is empty"),
        ("v.txt", b"\na\n", "v.txt:1: this line is empty"),
        ("v.txt", b"{'a': 2, 'b': 1,\n'a': 0}", 'v.txt:2: "a" already has the id 2'),
        ("v.txt", b"{'a': 0, 'b': 2}", "no symbol has the id 1"),
        ("v.txt", b"{'a': 0, 'b': 0.5}", "holds {'b': 0.5}"),
        ("v.txt", b"{'a': 0,\n'b' 1}", "v.txt:2: expected only"),
        ("v.txt", b"{'a': __import__('os').mkdir('executed')}", "no code"),
        ("v.txt", b"a\ncaf\xe9\n", "v.txt:2: this is not UTF-8"),
        ("v.txt", b"\n", "holds no symbols"),
        ("v.pkl", pickle.dumps(Trap()), "no pickle of plain data"),
    ],
)
def test_bad_files(scratch, name, content, message):
    (scratch / name).write_bytes(content)
    with pytest.raises(UserError, match=re.escape(message)):
        make_vocabulary({"vocab_file": name})
    assert not (scratch / "executed").exists()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"class": "CharacterTarget"}, 'Did you mean "CharacterTargets"'),
        ({"vocab_file": "words.txt", "unknown_label": "<unk>"}, '"<unk>" is not in the vocabulary'),
        ({"vocab_file": "words.txt", "num_labels": 3}, "is 3, but there are 8"),
        ({"vocab_file": "words.txt", "seq_postfix": [8]}, "8 is no id"),
        ({**BPE, "bpe_file": "lines.txt"}, "lines.txt:2: found"),
        ({**BPE, "bpe_file": os.devnull}, "holds no merges"),
    ],
)
def test_bad_options(corpora, spec, message):
    with pytest.raises(UserError, match=re.escape(message)):
        make_vocabulary(spec)


@pytest.mark.parametrize("above", ["// exported today", "```json"])
def test_a_dict_below_other_text_is_no_list_of_symbols(tmp_path, above):
    (tmp_path / "v").write_text(above + '\n{\n "a": 0,\n "b": 1\n}\n')
    with pytest.raises(DataError, match="v:1: expected only"):
        make_vocabulary({"vocab_file": tmp_path / "v"})


def test_ctc_characters_convert_case_trim_spaces_and_refuse_other_characters():
    vocabulary = make_vocabulary({"class": "CtcCharacters", "labels": ["<unk>", " ", "A", "B", "'"]})
    assert vocabulary.get_seq("a B'") == [2, 1, 3, 4]
    assert vocabulary.as_reference("a B'") == "A B'"
    assert [vocabulary.decode(ids) for ids in ([1, 2, 1, 3, 1], [1], [])] == ["A B", "", ""]
    assert make_vocabulary({"class": "CtcCharacters", "labels": ["a", "A"]}).get_seq("Aa") == [1, 0]
    with pytest.raises(DataError, match="',' is not among the model's characters"):
        vocabulary.get_seq("a, b")
