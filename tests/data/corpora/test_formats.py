"""Corpora in their published formats: as datasets, for `init`, and as references for `score`."""

import csv
import gzip
import io
import json
import os
import pickle
from pathlib import Path

import kaldiio
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.manual.pages import PAGES, blocks
from tfengine.data import init_dataset
from tfengine.errors import DataError

RATE = 8000
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (12, RATE // 2)).astype(np.int16)
TEXTS = [f"{first} {second}" for first in ("one", "two", "six") for second in ("red", "blue", "green", "grey")]
TAGGED = [
    (f"the {colour} {thing}", "DET ADJ NOUN") for colour in ("red", "blue", "old") for thing in "cup hat # door".split()
]
SPEECH = {"audio": {"sample_rate": RATE, "features": "raw"}}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())
    return path


def write_lines(path, lines):
    return write(path, "".join(f"{line}\n" for line in lines))


def write_audio(path, samples):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)
    return path


def word(number, form, upos):
    return f"{number}\t{form}\t_\t{upos}\t_\t_\t0\tdep\t_\t_"


def conllu():
    lines = []
    for number, (words, tags) in enumerate(TAGGED):
        own = [word(at, *pair) for at, pair in enumerate(zip(words.split(), tags.split(), strict=True), 1)]
        lines += [f"# sent_id = s{number}", word("1-2", "joined", "_"), *own[:2], word("2.1", "is", "AUX"), own[2], ""]
    return write_lines("corpus/a.conllu.gz", lines)


def conll():
    lines = ["-DOCSTART- -X- O", ""]
    for words, tags in TAGGED:
        lines += [*(f"{token} X {tag}" for token, tag in zip(words.split(), tags.split(), strict=True)), ""]
    return write_lines("corpus/a.txt", lines)


def kaldi():
    write_lines("corpus/wav.scp", [f"all {write_audio('wav/all.wav', SAMPLES.ravel())}"])
    write_lines("corpus/segments", [f"u{n} all {n / 2} {-1 if n == 11 else n / 2 + 0.5}" for n in range(12)])
    write_lines("corpus/text", reversed([f"u{n} {text}" for n, text in enumerate(TEXTS)]))
    return "corpus"


def librispeech():
    for n, samples in enumerate(SAMPLES):
        write_audio(f"corpus/7/{n // 6}/7-{n // 6}-{n:04}.flac", samples)
    for chapter in range(2):
        lines = [f"7-{chapter}-{n:04} {TEXTS[n]}" for n in range(6 * chapter, 6 * chapter + 6)]
        write_lines(f"corpus/7/{chapter}/7-{chapter}.trans.txt", lines)
    return "corpus"


def cuts():
    stereo = write_audio("wav/all.wav", np.stack([SAMPLES.ravel() // 7, SAMPLES.ravel()], 1))
    recording = {"id": "all", "sources": [{"type": "file", "channels": [2, 3], "source": stereo}]}
    for n, text in enumerate(TEXTS):
        spoken = [{"id": w, "start": at / 4, "duration": 0.25, "text": w} for at, w in enumerate(text.split())]
        cut = {"id": f"c{n}", "start": n / 2, "duration": 0.5, "channel": 3, "type": "MonoCut"}
        yield {**cut, "supervisions": spoken[::-1], "recording": recording}


def lhotse():
    return write_lines("corpus/cuts.jsonl.gz", map(json.dumps, cuts()))


def nemo():
    path = write_audio("wav/all.wav", SAMPLES.ravel())
    rows = [{"audio_filepath": path, "offset": n / 2, "duration": 0.5, "text": text} for n, text in enumerate(TEXTS)]
    return write_lines("corpus/manifest.json", map(json.dumps, rows))


def common_voice():
    for n, samples in enumerate(SAMPLES):
        write_audio(f"corpus/clips/{n}.wav", samples)
    rows = [f"me\t{n}.wav\t{text}\t2\t" for n, text in enumerate(TEXTS)]
    return write_lines("corpus/train.tsv", ["client_id\tpath\tsentence\tup_votes\taccents", *rows])


def parquet():
    audio = []
    for samples in SAMPLES:
        soundfile.write(content := io.BytesIO(), samples, RATE, format="FLAC")
        audio.append({"bytes": content.getvalue(), "path": "audio.flac"})
    table = pa.table({"id": [1] * 12, "file": ["/gone/audio.flac"] * 12, "audio": audio, "text": TEXTS})
    Path("corpus").mkdir(exist_ok=True)
    for shard, part in enumerate([table[:7], table[7:]]):
        pq.write_table(part, f"corpus/train-0000{shard}-of-00002.parquet", row_group_size=3)
    return "corpus"


SPEECH_FORMATS = [
    (kaldi, "audio", "text", "corpus/segments"),
    (librispeech, "audio", "text", "corpus/7/1/7-1.trans.txt"),
    (lhotse, "audio", "text", "wav/all.wav"),
    (nemo, "audio_filepath", "text", "wav/all.wav"),
    (common_voice, "path", "sentence", "corpus/clips/3.wav"),
    (parquet, "audio", "text", "corpus/train-00001-of-00002.parquet"),
]


@pytest.fixture(autouse=True)
def empty_folder(project):
    Path("config.py").unlink()


def open_corpus(path, source, target, entry=None, **options):
    data = {"column": source, **({"vocab": "words"} if entry is None else entry)}
    columns = {"data": data, "classes": {"column": target, "vocab": "words"}}
    return init_dataset({"class": "ManifestDataset", "path": path, "columns": columns, **options})


def texts(dataset, key):
    return [dataset.text_of(index, key) for index in range(dataset.get_total_num_seqs())]


def pairs(dataset):
    return list(zip(texts(dataset, "data"), texts(dataset, "classes"), strict=True))


def succeed(project, *arguments):
    outcome = project.attempt(*arguments)
    assert outcome.code == 0, outcome.err
    return outcome.out


def error_of_init(project, kind, path, *options):
    outcome = project.attempt("init", kind, "--data", path, *options)
    assert outcome.code == 1 and "--debug" not in outcome.err and not Path("config.py").exists()
    return outcome.err


def replace_in(path, old, new):
    content = Path(path).read_bytes()
    text = (gzip.decompress(content) if path.endswith(".gz") else content).decode()
    assert old in text
    write(path, text.replace(old, new, 1))


@pytest.mark.parametrize(("make", "source", "target", "file"), SPEECH_FORMATS)
def test_speech_has_its_samples_and_texts_also_after_pickling(make, source, target, file):
    dataset = pickle.loads(pickle.dumps(open_corpus(make(), source, target, SPEECH)))
    assert texts(dataset, "classes") == TEXTS
    rows = [f"{write_audio(f'{n}.wav', samples)},x" for n, samples in enumerate(SAMPLES)]
    plain = open_corpus(write_lines("plain.csv", ["path,text", *rows]), "path", "text", SPEECH)
    for index in (11, 0, 7, 4):
        np.testing.assert_array_equal(dataset.read_seq(index)["data"], plain.read_seq(index)["data"])
    assert file in map(os.path.normpath, dataset.source_files())


@pytest.mark.parametrize("make", [conllu, conll, *(case[0] for case in SPEECH_FORMATS)])
def test_init_and_score_take_the_corpus_as_it_is(project, make):
    path, is_text = make(), make in (conllu, conll)
    report = json.loads(succeed(project, "init", "tagger" if is_text else "ctc", "--data", path, "--json"))
    assert report["format"] == make.__name__ and sum(report["rows"].values()) == 12
    assert ("audio" in report["columns"]["data"]) != is_text
    assert project.run("check", "++test", path).err == ""
    references = [tags for _, tags in TAGGED] if is_text else TEXTS
    write_lines("best.txt", ["wrong " + references[0].partition(" ")[2], *references[1:]])
    scores = json.loads(succeed(project, "score", "best.txt", path, "--json"))
    assert scores["words"]["rate"] == pytest.approx(1 / len(" ".join(references).split()))


@pytest.mark.parametrize(
    ("make", "file", "old", "new", "message"),
    [
        (conllu, "a.conllu.gz", "\tADJ\t_", "\tADJ", "a.conllu.gz:4: this is no line of CoNLL-U. Write"),
        (conllu, "a.conllu.gz", "\n\n", "\n", "a.conllu.gz:9: expected word 4, but found 1. Number"),
        (conll, "a.txt", "red X ADJ", "red ADJ", "a.txt:4: this line has 2 fields, but the others have 3. Give"),
        (kaldi, "segments", "u1 all", "u1 none", 'segments:2: the recording "none" is not in wav.scp. Add'),
        (kaldi, "segments", "u1 all 0.5", "u1 all", "segments:2: this is no segment. Write"),
        (kaldi, "text", "u10 ", "u11 ", 'text:2: "u11" is also on line 1. Remove'),
        (kaldi, "text", "u10 ", "u99 ", 'text:2: the utterance "u99" is not in corpus/segments. Add'),
        (librispeech, "7/1/7-1.trans.txt", " two grey", "", "7-1.trans.txt:2: this line has no transcript. Write"),
        (lhotse, "cuts.jsonl.gz", '"c1",', '"c1"', "cuts.jsonl.gz:2: this is no whole cut"),
        (lhotse, "cuts.jsonl.gz", "MonoCut", "MixedCut", "cuts.jsonl.gz:1: a MixedCut is not supported. Write"),
        (lhotse, "cuts.jsonl.gz", '"file"', '"command"', ':1: a source of the type "command" is not supported'),
        (lhotse, "cuts.jsonl.gz", '"all",', '"all", "transforms": [{"name": "Speed"}],', ":1: the transform Speed"),
        (lhotse, "cuts.jsonl.gz", '"start": 0.25', '"start": 0.4', ':1: the supervision "red" reaches outside'),
        (lhotse, "cuts.jsonl.gz", '"c1", "start": 0.5', '"c1", "start": null', ":2: this is no whole cut"),
        (common_voice, "train.tsv", "one blue\t2\t", '"one\tblue"\t2\t', "train.tsv:3: a cell in quotes holds a tab"),
        (nemo, "manifest.json", '"offset": 0.5,', '"offset": 0.5', "manifest.json:2: found"),
        (common_voice, "train.tsv", "\t1.wav", "\t99.wav", "train.tsv:3: there is no audio file corpus/clips/99.wav"),
    ],
)
def test_a_damaged_file_names_the_line_and_the_remedy(project, make, file, old, new, message):
    path = make()
    replace_in(f"corpus/{file}", old, new)
    assert message in error_of_init(project, "tagger" if make in (conllu, conll) else "ctc", path)


def test_conllu_has_the_words_without_multiword_tokens_and_empty_nodes():
    path = conllu()
    replace_in(path, "\tred\t", "\t10 000\t")
    dataset = open_corpus(path, "form", "upos")
    assert pairs(dataset) == [("the 10_000 cup", "DET ADJ NOUN"), *TAGGED[1:]]
    assert dataset.get_all_tags()[:2] == ["s0", "s1"]
    with pytest.raises(DataError, match=r'no column "xpos".*only "_"'):
        open_corpus(path, "form", "xpos")


@pytest.mark.parametrize(
    ("text", "source", "target"),
    [
        ("#1 B-X\nb O\n\n\n# O", "tokens", "tags"),
        ("# id = 1\r\n1\t#1\tB-X\r\n2\tb\tO\r\n\t\t\r\n# a comment\r\n1\t#\tO\r\n", "tokens", "tags"),
        ("Word\tNER\n#1\tB-X\nb\tO\n\n#\tO\n", "word", "ner"),
    ],
)
def test_conll_columns_in_their_dialects(text, source, target):
    assert pairs(open_corpus(write("a.conll", text), source, target)) == [("#1 b", "B-X O"), ("#", "O")]


@pytest.mark.parametrize(
    ("comment", "line"),
    [
        ("# text = any", "{number}\t{token}\t{tag}\t-\t{annotator}"),
        ("#\tsome paper\t[2020-01-01]", "{number}\t{token}\t{tag}\t{nested}"),
        ("#", "{from_zero}\t{token}\t{tag}"),
        ("# id 17\tdomain=en", "{token} _ _ {tag}"),
        ("1-2\tjoined\t_", "{number}\t{token}\t{tag}"),
        ("", "document {sentence} {from_zero} {token} {tag}"),
        ("", "{token} {tag} _"),
        ("", "{token} {tag} +"),
        ("", "{token} {tag} O"),
        ("", "{token} B-NP {tag}"),
    ],
)
def test_conll_fields_that_are_neither_token_nor_tag(project, comment, line):
    lines, tags = [], ["O", "B-LOC", "O"]
    for sentence, (words, _) in enumerate(TAGGED):
        lines += ["", comment]
        for at, (token, tag) in enumerate(zip(words.split(), tags, strict=True)):
            notes = {"annotator": "-" if tag == "O" else "a1", "nested": "O" if sentence else tag}
            lines.append(line.format(number=at + 1, from_zero=at, sentence=sentence, token=token, tag=tag, **notes))
    path = write_lines("a.conll", lines)
    columns = json.loads(succeed(project, "init", "tagger", "--data", path, "--json"))["columns"]
    dataset = open_corpus(path, columns["data"]["column"], columns["classes"]["column"])
    assert pairs(dataset) == [(words, "O B-LOC O") for words, _ in TAGGED]


def test_conll_without_entities_is_not_scored_on_its_chunks(project):
    path = write("a.conll", "the DT B-NP O\ncup NN I-NP O\n")
    assert json.loads(succeed(project, "score", write("best.txt", "O O\n"), path, "--json"))["words"]["rate"] == 0


def test_conll_tokens_that_are_numbers_stay():
    path = write("a.conll", "12 A\n3.5 B\n\n1-2 C\n7 A\n")
    assert pairs(open_corpus(path, "tokens", "tags")) == [("12 3.5", "A B"), ("1-2 7", "C A")]


def test_conllu_plus_declares_its_columns():
    lines = ["1-2\tdu\t_\t_", "1\tde\tO\tADP", "2\tle\tB-X\tDET"]
    path = write_lines("a.conllup", ["# global.columns = ID FORM MY:NE UPOS", *lines])
    assert pairs(open_corpus(path, "form", "upos")) == [("de le", "ADP DET")]
    assert pairs(open_corpus(path, "form", "my:ne")) == [("de le", "O B-X")]
    with pytest.raises(DataError, match=r"b.conllu:1: .* 9 fields .*--data-format"):
        open_corpus(write_lines("b.conllu", lines), "form", "upos")


def test_single_tokens_are_no_sentences_for_a_tagger(project):
    rows = [f"{token},{tag}" for words, tags in TAGGED for token, tag in zip(words.split(), tags.split(), strict=True)]
    assert "each row is a single token" in error_of_init(project, "tagger", write_lines("a.csv", ["word,tag", *rows]))


def test_blocks_of_single_words_are_ambiguous_for_a_language_model(project):
    write("a.txt", "".join(words.replace(" ", "\n") + "\n\n" for words, _ in TAGGED))
    assert "--data-format conll" in error_of_init(project, "lm", "a.txt")
    for name, count in (("conll", 12), ("table", 36)):
        report = json.loads(
            succeed(project, "init", "lm", "--data", "a.txt", "--data-format", name, "--json", "--overwrite")
        )
        assert sum(report["rows"].values()) == count


def test_references_with_an_empty_line_stay_lines(project):
    write_lines("a.txt", ["one two", "two one", "one one", "", "two two", "one two"])
    assert json.loads(succeed(project, "score", "a.txt", "a.txt", "--json"))["words"]["rate"] == 0


def test_parallel_files_pair_their_lines():
    write_lines("a.en.gz", ['"a\tb', "", "c\u2028d", ""])
    write("a.de.gz", "x\r\ny\r\nz")
    for options in ({"target_path": "a.de.gz"}, {"languages": ["en", "de"]}):
        dataset = open_corpus("a.en.gz", "source", "target", **options)
        assert pairs(dataset) == [('"a b', "x"), ("", "y"), ("c d", "z")]
        assert dataset.source_files() == ["a.en.gz", "a.de.gz"]
    with pytest.raises(DataError, match=r"a.en.gz:3: this file has 4 lines, but b.de has 2"):
        open_corpus("a.en.gz", "source", "target", target_path=write_lines("b.de", "xy"))


def test_a_config_for_parallel_text_finds_the_targets_of_dev_and_test(project):
    for name, chosen in (("train", TEXTS), ("val", TEXTS[:3]), ("test", TEXTS[3:5])):
        write_lines(f"{name}.en", chosen)
        write_lines(f"{name}.de", map(str.upper, chosen))
    files = ["train.en", "--target", "train.de", "--dev", "val.en"]
    assert "--dev-target" in error_of_init(project, "transformer", *files[:-1], write_lines("other", TEXTS))
    report = json.loads(succeed(project, "init", "transformer", "--data", *files, "--dev-target", "val.de", "--json"))
    assert report["rows"] == {"train": 12, "dev": 3}
    write_lines("best.txt", map(str.upper, TEXTS[3:5]))
    score = ["score", "best.txt", "config.py", "--json", "++test", "test.en"]
    assert json.loads(succeed(project, *score))["words"]["rate"] == 0
    other = write_lines("other", ["ONE GREY", "TWO BLUE"])
    assert json.loads(succeed(project, *score, "++test_target", other))["words"]["rate"] == 0.25
    assert "needs ++test FILE" in project.attempt("check", "config.py", "++test_target", other).err


def test_commands_in_a_wav_scp_run_only_when_allowed(project):
    expected = open_corpus(kaldi(), "audio", "text", SPEECH).read_seq(5)["data"]
    write_lines("corpus/wav.scp", ["all touch ran && cat wav/all.wav |"])
    assert "wav.scp:1 is a shell command" in error_of_init(project, "ctc", "corpus")
    with pytest.raises(DataError, match="allow_commands"):
        open_corpus("corpus", "audio", "text", SPEECH, skip_bad_rows=True)
    assert not Path("ran").exists()
    dataset = pickle.loads(pickle.dumps(open_corpus("corpus", "audio", "text", SPEECH, allow_commands=True)))
    np.testing.assert_array_equal(dataset.read_seq(5)["data"], expected)
    succeed(project, "init", "ctc", "--data", "corpus", "--allow-commands")
    assert '"allow_commands": True' in Path("config.py").read_text()
    write_lines("corpus/wav.scp", ["all echo broken >&2; exit 3 |"])
    with pytest.raises(DataError, match=r"wav.scp:1 ended with status 3 \(broken\)"):
        open_corpus("corpus", "audio", "text", SPEECH, allow_commands=True)


@pytest.mark.parametrize("options", [{}, {"text": True}, {"compression_method": 2}])
def test_kaldi_features(project, options):
    matrices = {f"u{n}": np.random.default_rng(n).random((40 + n, 3), np.float32) for n in range(12)}
    write_lines("corpus/text", [f"u{n} {text}" for n, text in enumerate(TEXTS)])
    kaldiio.save_ark("a.ark", matrices, scp="corpus/feats.scp", **options)
    replace_in("corpus/feats.scp", "\n", "[2:31]\n")
    dataset = open_corpus("corpus", "features", "text", {})
    np.testing.assert_allclose(dataset.read_seq(0)["data"], matrices["u0"][2:32], atol=0.01)
    np.testing.assert_allclose(dataset.read_seq(9)["data"], matrices["u9"], atol=0.01)
    assert "a.ark" in dataset.source_files()
    assert "3 features" in succeed(project, "init", "ctc", "--data", "corpus")
    os.truncate("a.ark", os.path.getsize("a.ark") - 20)
    with pytest.raises(DataError, match=r"feats.scp:12: there is no whole matrix"):
        open_corpus("corpus", "features", "text", {})


def test_kaldi_features_execute_nothing():
    write_lines("corpus/text", ["u a"])
    Path("a.ark").write_bytes(b"PKL" + b"cos\nsystem\n(Vtouch ran\ntR.")
    for entry, message in (("a.ark:0", "no whole matrix"), ("touch ran |", "names no archive")):
        write_lines("corpus/feats.scp", [f"u {entry}"])
        with pytest.raises(DataError, match=message):
            open_corpus("corpus", "features", "text", {}, allow_commands=True)
    assert not Path("ran").exists()


def test_the_example_in_the_manual():
    Path("data").unlink()
    os.renames(kaldi(), "data/train")
    exec(*blocks(PAGES["corpus-formats"], "python"), config := {})
    assert texts(init_dataset(config["train"]), "classes") == TEXTS


def test_a_recipe_is_read_from_another_folder(monkeypatch):
    kaldi()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert texts(open_corpus("../corpus", "audio", "text", SPEECH), "classes") == TEXTS


def test_common_voice_mixes_quoted_cells_and_typed_quotes():
    path, written = common_voice(), ['"a b"', '"""a"" b"', '"a', 'b"', '"a" or "b"']
    for old, new in zip(TEXTS, written, strict=False):
        replace_in(path, old, new)
    assert texts(open_corpus(path, "path", "sentence", SPEECH), "classes")[:5] == ["a b", '"a" b', *written[2:]]
    assert texts(open_corpus(path, "path", "sentence", SPEECH, quoting=False), "classes")[:5] == written


@pytest.mark.parametrize("dialect", [{"delimiter": "\t", "quoting": csv.QUOTE_ALL}, {}, {"delimiter": ";"}])
def test_common_voice_saved_by_a_spreadsheet(dialect):
    rows = [line.split("\t") for line in Path(common_voice()).read_text().splitlines()]
    rows[0], rows[1][2] = ["Client Id", "Path", "Sentence", "Up Votes", "Accents"], '"one, red"'
    csv.writer(content := io.StringIO(), **dialect).writerows(rows)
    dataset = open_corpus(write("corpus/train.tsv", content.getvalue()), "path", "sentence", SPEECH)
    assert texts(dataset, "classes") == ['"one, red"', *TEXTS[1:]]


def test_folders_with_training_and_test_data_are_refused(project):
    parquet()
    os.rename("corpus/train-00001-of-00002.parquet", "corpus/test-00000-of-00001.parquet")
    assert "several splits (test, train)" in error_of_init(project, "ctc", "corpus")
    assert texts(open_corpus("corpus/train*.parquet", "audio", "text", SPEECH), "classes") == TEXTS[:7]
    for subset in ("dev-clean", "test-clean"):
        write_lines(f"all/{subset}/1/2/1-2.trans.txt", ["1-2-0000 A"])
    assert "several subsets (dev-clean, test-clean)" in error_of_init(project, "ctc", "all")
    assert "is a folder with no wav.scp" in error_of_init(project, "ctc", os.path.dirname(write("notes/README.md", "")))


def test_parquet_gives_class_names_and_reports_damage():
    features = {"tags": {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "List"}}
    table = pa.table({"sentence": [{"tokens": ["in", "New York"]}], "tags": [[0, 1]]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), "a.parquet"
    )
    assert pairs(open_corpus("a.parquet", "sentence.tokens", "tags")) == [("in New_York", "O B-LOC")]
    os.truncate("a.parquet", 100)
    with pytest.raises(DataError, match=r"a.parquet: cannot be read as Parquet .* copy it again"):
        open_corpus("a.parquet", "sentence.tokens", "tags")


def test_parquet_gives_class_names_within_a_struct():
    features = {"spans": {"tags": {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "List"}}}
    table = pa.table({"text": ["in Rome"], "spans": [{"tags": [0, 1]}]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), "a.parquet")
    assert pairs(open_corpus("a.parquet", "text", "spans.tags")) == [("in Rome", "O B-LOC")]


@pytest.mark.parametrize(("begin", "end", "length"), [([0.05, 60], [0.55, 60.5], 4000), ([0, 0.3], [0.2, 0.5], 1600)])
def test_times_in_parquet_name_a_part_unless_the_audio_is_already_cut(begin, end, length):
    table = pq.read_table(f"{parquet()}/train-00000-of-00002.parquet")[:2]
    pq.write_table(table.append_column("begin_time", [begin]).append_column("end_time", [end]), "a.parquet")
    dataset = open_corpus("a.parquet", "audio", "text", SPEECH)
    assert [len(dataset.read_seq(index)["data"]) for index in (0, 1)] == [length, length]


@pytest.mark.parametrize("options", [{"delimiter": ","}, {"allow_commands": True}, {"format": "conlu"}])
def test_an_option_that_does_not_apply_is_refused(options):
    with pytest.raises(DataError, match=r'option "(delimiter|allow_commands)" does not apply|no format "conlu"'):
        open_corpus(conllu(), "form", "upos", **options)


def test_a_model_from_a_kaldi_folder_predicts_and_notices_changed_data(project):
    succeed(project, "init", "ctc", "--data", kaldi())
    project.run("train", "++num_epochs", 1)
    project.run("search", "++test", "corpus", "++search_output_file", "best.txt")
    scored = json.loads(succeed(project, "score", "best.txt", "corpus", "--json"))
    assert json.loads(project.run("eval", "--json", "++test", "corpus").out)["wer"] == scored["wer"]
    predicted = project.run("predict", write_audio("new.wav", SAMPLES[0])).out
    assert predicted.split() == ["new.wav", *Path("best.txt").read_text().splitlines()[0].split()]
    write_lines("corpus/text", [f"u{n} {text}" for n, text in enumerate(reversed(TEXTS))])
    assert "accept_changed_setup" in project.error("train", "++num_epochs", 2)
