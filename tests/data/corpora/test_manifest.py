import json
import re

import numpy as np
import pytest

from tests.data.corpora.samples import as_lists, encoded, read_epoch, saved_otherwise, sound
from tests.data.hdf_samples import read_all
from tfengine.data import init_dataset
from tfengine.errors import DataError

TEXT = {"classes": {"column": "text", "vocab": "characters"}}
SPEECH = {"data": {"column": "path", "audio": {}}, **TEXT}
CLEAN = 'id,text,score\na,"b, é",0.5\nb,"""a"" b",-2\n'
EXPECTED = [("a", {"classes": [4, 2, 0, 5], "score": 0.5}), ("b", {"classes": [1, 3, 1, 0, 4], "score": -2})]
FORMS = {
    "clean": CLEAN,
    "semicolons": 'sep=;\nid;text;score\na;b, é;0,5\nb;"""a"" b";-2\n',
    "tabs": 'id\ttext\tscore\na\tb, é\t0.5\nb\t"""a"" b"\t-2\n',
    "tabs-without-quoting": 'id\ttext\tscore\na\tb, é\t0.5\nb\t"a" b\t-2\n',
    "line-break": CLEAN.replace("b, ", "b,\r\n"),
    "title": f'My "text, score\nMade on Monday,,\n,,\n{CLEAN},,\n',
    "names": CLEAN.replace("id,text,score", '" ID" , Text ,SCORE'),
    "spaces": 'id, text, score\na , "b,  é" , 0.5\n b, """a"" b" ,-2 \n',
    "other-columns": ',score,note,text,id,\n0,0.5,x,"b, é",a,\n1,-2,,"""a"" b",b\n',
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "json-lines": '{"id": "a", "Text": "b, é", "score": 0.5}\n{"score": "-2", "text": "\\"a\\" b", "id": "b"}\n',
}


def manifest(path, content, columns, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return init_dataset({"class": "ManifestDataset", "path": path, "columns": columns, **options})


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_users_save_them(tmp_path, form):
    for name, content in saved_otherwise(FORMS[form].replace("\r", "")).items():
        dataset = manifest(tmp_path / "m.csv", content, {**TEXT, "score": {}})
        assert as_lists(dataset) == EXPECTED, name
        assert dataset.labels == {"classes": list(' ",abé')}


def test_a_table_without_a_header(tmp_path):
    columns = {"data": {"column": "word", "vocab": "characters"}, "classes": {"column": "phones", "vocab": "words"}}
    dataset = manifest(tmp_path / "m.txt", "ab\tA B\nb\tBE\n", columns, header=["word", "phones"])
    assert as_lists(dataset) == [
        ("row-0", {"data": [0, 1], "classes": [0, 1]}),
        ("row-1", {"data": [1], "classes": [2]}),
    ]


def test_every_kind_of_cell(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.flac").write_bytes(encoded(sound(1, 0.2, 44100), 44100, "FLAC"))
    np.save(tmp_path / "a.npy", np.arange(6).reshape(3, 2))
    row = {"path": "clips\\a.flac", "array": "a.npy", "who": "Ann Lee", "ids": [2, 0], "vector": "1 2.5", "text": "b a"}
    columns = {
        "data": {"column": "path", "audio": {}},
        "array": {},
        "who": {"vocab": "labels"},
        "ids": {"sparse": True, "dim": 3},
        "vector": {"shape": (2,)},
        "words": {"column": "text", "vocab": {"build": "words", "eos_label": "</s>", "unknown_label": "?"}},
        "listed": {"column": "text", "vocab": {"labels": ["b", "a"]}},
        "text": {"dtype": "string"},
    }
    dataset = manifest(tmp_path / "m.jsonl", json.dumps(row), columns)
    ((tag, seq),) = as_lists(dataset)
    assert (tag, np.shape(seq.pop("data"))) == ("clips/a.flac", (21, 40))
    expected = {"array": [[0, 1], [2, 3], [4, 5]], "who": 0, "ids": [2, 0], "vector": [1, 2.5], "text": "b a"}
    assert seq == {**expected, "words": [3, 2, 0], "listed": [0, 1]}
    assert dataset.labels == {"who": ["Ann Lee"], "words": ["</s>", "?", "a", "b"], "listed": ["b", "a"]}
    assert [key for key, x in dataset.describe().items() if x.sparse] == ["who", "ids", "words", "listed"]


def test_sharing_a_vocabulary(tmp_path):
    train = manifest(tmp_path / "train.csv", "text\nabc\n", TEXT)
    dev = manifest(tmp_path / "dev.csv", "text\nc\n", TEXT, vocabularies=train.vocabularies)
    assert as_lists(dev) == [("row-0", {"classes": [2]})]
    with pytest.raises(DataError, match=r"""dev\.csv:3: sequence "row-1", column "text": 'x' is not in the vocab"""):
        manifest(tmp_path / "dev.csv", "text\nc\nx\n", TEXT, vocabularies=train.vocabularies)


BAD_ROWS = {
    "none.wav,a": 'sequence "none.wav", column "path": there is no audio file',
    "m.csv,a": 'sequence "m.csv", column "path": m.csv cannot be read as audio',
    "cut.wav,a": "cut.wav cannot be read as audio (it is cut off)",
    "empty.wav,a": "it holds no samples",
    "a.wav,b": 'sequence "a.wav": m.csv:2 has the same tag',
    "b.wav,a,b": "sequence \"b.wav\": the row has 3 cells, but the header has 2. Put a cell that holds ',' in quotes",
    "b.wav": "the row has 1 cells",
    ",a": "the cell that names the sequence is empty",
}


@pytest.fixture
def clips(scratch):
    for name in ("a", "b"):
        (scratch / f"{name}.wav").write_bytes(encoded(sound(1)))
    (scratch / "cut.wav").write_bytes(encoded(sound(1))[:999])
    (scratch / "cut.flac").write_bytes(encoded(sound(1, 3.0), format="FLAC")[:-3000])
    (scratch / "empty.wav").write_bytes(encoded(np.zeros(0)))
    return scratch.relative_to(scratch)


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_named(clips, row):
    with pytest.raises(DataError, match=rf"^m\.csv:5: .*{re.escape(BAD_ROWS[row])}.*skip_bad_rows"):
        manifest(clips / "m.csv", f'path,text\na.wav,"a\nb"\n\n{row}\n', SPEECH)


def test_damage_inside_a_recording_is_named_when_it_is_read(clips):
    dataset = manifest(clips / "m.csv", "path,text\ncut.flac,a\n", SPEECH)
    with pytest.raises(DataError, match=r'^m\.csv:2: sequence "cut\.flac": cut\.flac cannot be read as audio'):
        read_epoch(dataset)


def test_skipped_rows_are_counted(clips, caplog):
    content = "\n".join(["path,text", "a.wav,a", *BAD_ROWS, "cut.flac,a", "b.wav,b"])
    dataset = manifest(clips / "m.csv", content, SPEECH, skip_bad_rows=True, name="train")
    assert list(read_epoch(dataset)) == ["a.wav", "b.wav"]
    assert len(dataset.skipped) == 9
    assert 'dataset "train": skipped 9 of 11 rows.' in caplog.text


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", TEXT, "m.csv: is empty"),
        ("x\n", {"x": {}}, "has no rows"),
        ("id,txt\na,b\n", TEXT, 'm.csv:1: there is no column "text". Did you mean "txt"?'),
        ("Text,TEXT\na,b\n", TEXT, 'm.csv:1: 2 columns are named "text"'),
        ('id,text\na,b\nb,"c\nc,d\n', TEXT, "m.csv:3: a quote is not closed"),
        (b"text\na\ncaf\xe9\n", TEXT, "m.csv:3: this is not UTF-8"),
        (b"text\ra\rcaf\xe9\r", TEXT, "m.csv:3: this is not UTF-8"),
        (b"PK\x03\x04\x14\0", TEXT, "m.csv: is a workbook or an archive, not text. Save a table as CSV"),
        ('{"text": "a"}\n{"text": \n', TEXT, 'm.csv:2: sequence "row-1": found \'{"text": \''),
        ('{"text": "a"}\n{"text": null}\n', TEXT, 'm.csv:2: sequence "row-1", column "text": has no value'),
        ("x;y\n1,234;0\n", {"x": {}}, "found '1,234'. Write numbers such as 1234.5"),
        ("x\n1\nnan\n", {"x": {}}, "nan is no finite float32"),
        ("x\n1\n1 2\n", {"x": {}}, "has the shape (2,), not ()"),
        ("x\n1 3\n", {"x": {"sparse": True, "dim": 3}}, "3 is no label in 0 to 2"),
        ("x\n1.5\n", {"x": {"dtype": "int32"}}, "1.5 is no finite int32"),
        ("x\nnone.npy\n", {"x": {}}, "none.npy cannot be read"),
        ("x\nobjects.npy\n", {"x": {}}, "objects.npy is no whole .npy file of numbers"),
        ("x\na\n", {"x": {"vocab": "chars"}}, "'characters', 'words', 'subwords', 'spellings', 'labels'"),
        ("x\na\n", {"x": {"vocabulary": "words"}}, 'key "x", option "vocabulary": unknown'),
        ("x\na\n", {"x": {"audio": {"rate": 1}}}, 'key "x", option "audio": entry "rate": unknown'),
    ],
)
def test_bad_manifests(clips, content, columns, message):
    np.save("objects.npy", np.array([{}]))
    with pytest.raises(DataError, match=re.escape(message)):
        manifest(clips / "m.csv", content, columns)


def test_default_features_keep_the_spectrum_of_a_tone_at_any_rate(scratch):
    def features(hertz, rate, channels=1, **audio):
        wave = np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate) / 2
        (scratch / "a.wav").write_bytes(encoded(np.stack([wave] * channels, 1), rate))
        return manifest(scratch / "m.csv", "data\na.wav\n", {"data": {"audio": audio}}).read_seq(0)["data"]

    low, high = features(500, 16000), features(2000, 16000)
    assert low.shape == (51, 40) and low[25].argmax() + 10 < high[25].argmax()
    np.testing.assert_allclose(features(500, 44100, 2)[5:-5], low[5:-5], atol=0.1)
    np.testing.assert_allclose(low, (features(500, 16000, norm_mean=None, norm_std_dev=None) + 7) / 4, atol=1e-5)
    assert features(500, 16000, features="raw").max() == 1


def test_whole_numbers_serve_as_labels(scratch):
    np.save("a.npy", np.array([2, 0, 1]))
    np.save("b.npy", np.array([1], "uint8"))
    content = "classes,aligned,count\n3,a.npy,1\n1.0 2,b.npy,2\n"
    dataset = manifest(scratch / "m.csv", content, {"classes": {}, "aligned": {}, "count": {}})
    labels = {"dim": 4, "sparse": True}
    (batch,) = read_all(dataset, {"classes": labels, "aligned": labels})
    assert (batch["classes"].tolist(), batch["aligned"].tolist()) == ([[3, 0], [1, 2]], [[2, 0, 1], [1, 0, 0]])
    assert dataset.get_data_dtype("count") == "float32"
    counted = manifest(scratch / "m.csv", content, {"classes": {"dim": 4}}).tensor("classes")
    assert (counted.shape, counted.sparse, counted.dim) == ((None,), True, 4)
    assert manifest(scratch / "m.csv", "classes\n1\n0.5\n", {"classes": {}}).get_data_dtype("classes") == "float32"
