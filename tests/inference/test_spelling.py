"""predict, search and score give labels the same text, and count errors against the text as it is written."""

import json
from pathlib import Path

import pytest
import sentencepiece

from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_from_names
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.inference.hypotheses import SearchResult, count_errors, write_hypotheses

# The network copies its input, so its only errors are those of the vocabulary.
COPYING = """
import numpy as np
from tfengine.data.corpora.vocabularies import make_vocabulary
columns = {"data": {"column": "source", "vocab": vocab}, "classes": {"column": "text", "vocab": vocab}}
train = dev = {"class": "ManifestDataset", "path": "dev.csv", "columns": columns}
keys = {"data": ("a", "data"), "classes": ("a", "classes")}
eval_datasets = {
    "wrapped": {"class": "MetaDataset", "datasets": {"a": dev}, "data_map": keys},
    "bare": {**dev, "columns": {"data": columns["data"]}},
}
weights = 9 * np.eye(make_vocabulary(vocab).num_labels)
network = {"output": {"class": "softmax", "loss": "ce", "forward_weights_init": weights, "from": "data"}}
batch_size, allow_random_model_init = 100, True
"""


def copying(project, vocab, texts):
    Path("dev.csv").write_text("source,text\n" + "".join(f"{text},{text}\n" for text in texts), "utf-8")
    project.configure(base=f"vocab = {vocab!r}{COPYING}")


def search(project, data, file, file_format="txt"):
    options = ("++search_data", data, "++search_output_file", file, "++search_output_file_format", file_format)
    return json.loads(project.run("search", "--json", *options).out)


def score(project, *arguments):
    outcome = project.attempt("score", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_byte_pieces_and_the_end_label_are_no_words(project):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cafe is open", "a naive idea"] * 9),
        model_prefix="m",
        vocab_size=280,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=3,
    )
    texts = ["the café is open", "a naïve idea"]
    copying(project, {"class": "SentencePieces", "model_file": "m.model", "add_eos": True}, texts)
    assert project.run("predict", texts[0]).out == f"{texts[0]}\t{texts[0]}\n"
    search(project, "bare", "best.jsonl", "jsonl")
    assert [json.loads(line)["text"] for line in Path("best.jsonl").read_text("utf-8").splitlines()] == texts
    search(project, "wrapped", "best.txt")
    pieces = sentencepiece.SentencePieceProcessor(model_file="m.model").encode(texts, out_type=str)
    assert Path("best.txt").read_text("utf-8").splitlines() == list(map(" ".join, pieces))
    for references in (["dev.csv"], ["config.py", "--dataset", "dev"], ["config.py", "--dataset", "wrapped"]):
        words = score(project, "best.txt", *references)["words"]
        assert (words["errors"], words["total"]) == (0, 7), references


@pytest.mark.parametrize("data", ["dev", "wrapped"])
def test_an_unknown_symbol_is_never_right(project, data):
    vocab = {"class": "CharacterTargets", "labels": ["<unk>", "a", "b", " ", "</s>"], "unknown_label": "<unk>"}
    copying(project, {**vocab, "seq_postfix": [4]}, ["ab ba", "ax b"])
    found = search(project, data, "best.txt")
    assert Path("best.txt").read_text() == "ab ba\na<unk> b\n"
    assert (found["token_error"], found["sequence_error"]) == (1 / 9, 1 / 2)
    scores = score(project, "best.txt", "config.py", "--dataset", data)
    assert scores["words"]["rate"] == 1 / 4 and scores["examples"][0]["alignment"][0] == ["ax", "a<unk>", "S"]


def test_an_unknown_label_is_wrong_where_the_text_is_lost(project):
    Path("dev.csv").write_text("text\nthe dog\n")
    base = """
def renamed(seq, **_):
    seq.data["seq_tag"].raw_tensor = "other"
    return seq
columns = {"classes": {"column": "text", "vocab": {"labels": ["UNK", "the"]}}}
inner = {"class": "ManifestDataset", "path": "dev.csv", "columns": columns}
dev = {"class": "PostprocessingDataset", "dataset": inner, "map_seq": renamed}
"""
    project.configure(base=base)
    Path("best.txt").write_text("the UNK\n")
    assert score(project, "best.txt", "config.py")["words"]["rate"] == 1 / 2
    assert count_errors([1, 0], [1, 0], Detokenizer(vocabulary_from_names(["<unk>", "the"])))["edits"] == 1


def test_a_line_break_among_the_labels_shifts_no_line(tmp_path):
    text = Detokenizer(make_vocabulary({"class": "Utf8ByteTargets"})).pieces(list(b"a\nb"))
    write_hypotheses(str(tmp_path / "best"), "txt", [SearchResult(0, "tag", [text], None)])
    assert (tmp_path / "best").read_text() == "a b\n"
