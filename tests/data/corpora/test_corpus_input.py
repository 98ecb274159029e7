"""RETURNN's corpus classes on files as users save them, and on bad ones."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.data.corpora.samples import (
    LIBRI,
    LM_LENIENT,
    LM_WORDS,
    MT,
    OGG,
    TEXTS,
    as_lists,
    read_epoch,
    saved_otherwise,
)
from tfengine.data import init_dataset
from tfengine.errors import DataError

STRICT = {**LM_WORDS, "orth_symbols_map_file": "numbered.txt", "seq_ordering": "default"}


@pytest.mark.parametrize(
    ("option", "file"),
    [
        ("corpus_file", "texts.txt"),
        ("orth_symbols_map_file", "numbered.txt"),
        ("orth_replace_map_file", "replace.json"),
    ],
)
def test_lm_files_as_users_save_them(corpora, tmp_path, option, file):
    expected = as_lists(init_dataset({**LM_LENIENT, option: file}))
    for name, content in saved_otherwise((corpora / file).read_text()).items():
        (tmp_path / name).write_bytes(content)
        assert as_lists(init_dataset({**LM_LENIENT, option: tmp_path / name})) == expected, name


def test_lm_skips_and_counts_invalid_lines(corpora, caplog):
    dataset = init_dataset({**STRICT, "error_on_invalid_seq": False, "log_skipped_seqs": 1})
    assert list(read_epoch(dataset)) == ["line-0", "line-1", "line-6"]
    assert dataset.num_skipped == 6
    assert len(caplog.messages) == 2
    assert "skipped 6 of 9 lines" in caplog.text


def test_spaces_around_replacement_words_change_nothing(corpora, tmp_path):
    (tmp_path / "map").write_text('{"one": " two  three "}')
    assert init_dataset({**STRICT, "orth_replace_map_file": tmp_path / "map"}).read_seq(0)["data"].tolist() == [
        3,
        4,
        3,
        0,
    ]


def test_lm_labels_turn_back_into_text(corpora):
    dataset = init_dataset(STRICT)
    assert dataset.vocabularies["data"].decode(dataset.read_seq(1)["data"]) == "two three [NOISE] one"


def test_translation_files_as_users_save_them(corpora, tmp_path):
    expected, folder = as_lists(init_dataset(MT)), shutil.copytree("mt", tmp_path / "mt")
    text = "".join(f"{line}\n" for line in TEXTS)
    # A stray carriage return must not shift one side against the other.
    forms = saved_otherwise(text) | {"empty-rows": f"{text}\n\n".encode(), "stray": text.replace(" ", "\r").encode()}
    for name, content in forms.items():
        (folder / "source.train").write_bytes(content)
        assert as_lists(init_dataset({**MT, "path": folder})) == expected, name
    (folder / "source.train").write_text(text + "one\n")
    with pytest.raises(DataError, match=r"source\.train has 11 lines but .*target\.train has 10"):
        init_dataset({**MT, "path": folder})


def test_translation_leaves_out_rows_that_are_empty_on_both_sides(corpora, tmp_path, caplog):
    folder = shutil.copytree("mt", tmp_path / "mt")
    for side in ("source", "target"):
        (folder / f"{side}.train").write_text("two\n\n \nthree\nnone\n")
    (folder / "source.vocab.pkl").write_bytes((folder / "target.vocab.pkl").read_bytes())
    spec = {**MT, "path": folder}
    assert as_lists(init_dataset({**spec, "unknown_label": "UNK"})) == [
        (f"line-{number}", {"data": [label], "classes": [label]}) for number, label in enumerate([2, 3, 0])
    ]
    assert "left out 2 lines" in caplog.text
    with pytest.raises(DataError, match=r'source\.train:5: sequence "line-2"'):
        read_epoch(init_dataset(spec))


def test_translation_follows_a_list_of_lines(corpora, tmp_path):
    (tmp_path / "list").write_text("7\n2\n")
    assert list(read_epoch(init_dataset({**MT, "seq_list_file": tmp_path / "list"}))) == ["line-7", "line-2"]


def test_the_cache_manager_is_reported(corpora, caplog):
    assert init_dataset({**OGG, "use_cache_manager": True}).get_total_num_seqs() == 10
    assert '"use_cache_manager" is not supported' in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (STRICT, "lines.txt:4: sequence \"line-2\": 'uh' is not in numbered.txt"),
        ({**STRICT, "seq_end_symbol": "[END]"}, 'option "seq_end_symbol": numbered.txt has no "[END]"'),
        ({**LM_LENIENT, "unknown_symbol": "?"}, 'option "unknown_symbol"'),
        ({**LM_LENIENT, "add_delayed_seq_data": True}, '"[START]" is not in the vocabulary'),
        ({**LM_LENIENT, "orth_symbols_map_file": "words.txt"}, "words.txt:1: found '</s>'"),
        ({**LM_LENIENT, "corpus_file": "none.txt"}, "none.txt: cannot be read"),
        ({**LM_LENIENT, "corpus_file": "clips.zip"}, "clips.zip"),
        ({**LM_LENIENT, "seq_list_file": "segments.txt"}, "has [3] tags for [9] sequences"),
        (
            {"class": "LmDataset", "corpus_file": "lines.txt", "orth_vocab": {"labels": ["a"]}, "seq_end_symbol": "a"},
            'option "seq_end_symbol": cannot apply',
        ),
        ({**LM_LENIENT, "phone_info": {}}, 'option "phone_info": unknown or unsupported'),
        ({**LM_LENIENT, "orth_post_process": "english_cleaners"}, "unknown or unsupported"),
        ({**LM_LENIENT, "orth_post_process": "print('x')"}, "unknown or unsupported"),
        ({**MT, "unknown_label": None}, "mt/target.train:1: sequence \"line-0\": 'one' is not in the vocabulary"),
        ({**MT, "search_without_reference": True}, 'the key "classes" is needed, but cannot be read'),
        ({**OGG, "path": "flat.zip"}, 'flat.zip: has no list flat.txt. If it was renamed, set "content_name"'),
        ({**OGG, "path": "words.txt"}, "words.txt: cannot be read as zip"),
        (
            {**OGG, "path": "flat.zip", "content_name": "inner", "audio": {}},
            '"flat/0.wav": flat.zip has no file inner/0',
        ),
        ({**OGG, "segment_file": "words.txt"}, "words.txt: lists no sequence"),
        ({**OGG, "epoch_wise_filter": {1: {}}}, "Give the first and last epoch"),
        ({**OGG, "epoch_wise_filter": {(1, 2): {"subdirs": []}}}, 'entry "subdirs": unknown'),
        ({**OGG, "targets": {"vocab_file": "words.txt", "unknown_label": None}}, "'nine' is not in the vocabulary"),
        ({**LIBRI, "prefix": "test"}, "LibriSpeech: has no transcripts in test*"),
        ({**LIBRI, "targets": "bpe"}, "exactly one vocabulary"),
    ],
)
def test_errors_name_the_place(corpora, spec, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read_epoch(init_dataset(spec))


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("[{'text': 'a', 'file': 'a.wav'}]", "a.zip/a.txt: entry 1 is"),
        ("[open('x', 'w')]", "no code"),
        (
            "[{'text': 'a', 'duration': 1.0, 'file': 'a.wav'}]",
            'sequence "a.wav": a.zip/a/a.wav cannot be read as audio',
        ),
    ],
)
def test_bad_archives(scratch, listing, message):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.txt", listing)
        archive.writestr("a/a.wav", "no sound")
    with pytest.raises(DataError, match=re.escape(message)):
        read_epoch(init_dataset({**OGG, "path": "a.zip", "audio": {}, "targets": None}))


def test_text_in_an_archive_as_users_save_it(scratch):
    forms = saved_otherwise("1-2-0000 ONE CAFÉ\n1-2-0001 TWO\n")
    del forms["gzip"]
    forms["spaces"] = " 1-2-0000  ONE CAFÉ \n1-2-0001\tTWO\t\n".encode()
    for name, content in forms.items():
        with zipfile.ZipFile("train.zip", "w") as archive:
            archive.writestr("LibriSpeech/train/1/2/1-2.trans.txt", content)
        dataset = init_dataset({**LIBRI, "path": ".", "use_zip": True, "audio": None})
        assert [seq["raw"] for _, seq in as_lists(dataset)] == ["ONE CAFÉ", "TWO"], name


BLISS = "<corpus><recording><segment><orth>one <b>café</b></orth></segment></recording></corpus>\n"


def bliss_texts(content):
    Path("corpus.xml").write_bytes(content)
    dataset = init_dataset(
        {"class": "LmDataset", "corpus_file": "corpus.xml", "orth_vocab": {"class": "Utf8ByteTargets"}}
    )
    return [bytes(seq["data"]).decode() for _, seq in as_lists(dataset)]


def test_bliss_as_users_save_it(scratch):
    forms = saved_otherwise(f'<?xml version="1.0" encoding="UTF-8"?>\n{BLISS}') | {
        "comment": f"<!-- by a tool -->\n{BLISS}".encode(),
        "doctype": f'<?xml version="1.0"?>\n<!DOCTYPE corpus>\n{BLISS}'.encode(),
        "namespace": BLISS.replace("<corpus", '<corpus xmlns="urn:bliss"').encode(),
        "latin": f'<?xml version="1.0" encoding="ISO-8859-1"?>{BLISS}'.encode("latin-1"),
    }
    for name, content in forms.items():
        assert bliss_texts(content) == ["one café"], name
    assert bliss_texts(b"<s> the <corpus> </s>\n") == ["<s> the <corpus> </s>"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(BLISS[:40], "cannot be read .*line 1"), ('<corpus><include file="b"/></corpus>', "<include>")],
)
def test_bliss_is_never_read_in_part(scratch, content, message):
    with pytest.raises(DataError, match=rf"corpus\.xml: .*{message}"):
        bliss_texts(content.encode())
