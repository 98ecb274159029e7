"""`tfengine init` on each sort of data."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.made_up import SPELLINGS, write_recordings, write_words
from tfengine.config.loading import load_config
from tfengine.data import init_dataset
from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.options import place_in_split
from tfengine.data.corpora.manifest.tables import Row


def write_sentences(path):
    colours, things = ["red", "green", "blue"], ["cup", "door", "boat", "hat"]
    rows = [
        (f"{'the ' * count}{colour} {thing}", f"{'DET ' * count}ADJ NOUN", colour)
        for count in range(1, 5)
        for colour in colours
        for thing in things
    ]
    Path(path).write_text("words,tags,label\n" + "".join(",".join(row) + "\n" for row in rows))


def write_arrays(path):
    random, rows = np.random.default_rng(0), ["features,text,tags,levels"]
    for number in range(20):
        np.save(f"{number}.npy", frames := 50 + random.normal(size=(12, 3)))
        np.save(f"{number}-tags.npy", frames.argmax(1))
        rows.append(f"{number}.npy,{'ab' if number % 2 else 'ba'},{number}-tags.npy,{' '.join(map(str, frames[:, 0]))}")
    Path(path).write_text("\n".join(rows))


def write_lines(path):
    Path(path).write_text("".join(f'Line{number}, "so, {number * 7}\n' for number in range(30)))


WRITERS = {
    "audio.csv": write_recordings,
    "words.tsv": write_words,
    "sentences.csv": write_sentences,
    "arrays.csv": write_arrays,
    "lines.txt": write_lines,
}
CASES = [
    *((kind, "audio.csv", "", "path:audio text:characters") for kind in ("ctc", "attention", "transformer")),
    *((kind, "words.tsv", "", "word:characters phones:words") for kind in ("ctc", "attention", "transformer")),
    *((kind, "arrays.csv", "", "features:numbers text:characters") for kind in ("ctc", "attention", "transformer")),
    ("lm", "lines.txt", "", "text:characters"),
    ("lm", "sentences.csv", "", "words:words"),
    ("tagger", "sentences.csv", "--target tags", "words:words words:spellings tags:words"),
    ("tagger", "words.tsv", "", "word:characters phones:words"),
    ("tagger", "arrays.csv", "", "features:numbers tags:numbers"),
    ("classifier", "audio.csv", "", "path:audio text:labels"),
    ("classifier", "sentences.csv", "", "words:words words:spellings label:labels"),
    ("classifier", "sentences.csv", "--units subwords", "words:subwords label:labels"),
    ("transformer", "sentences.csv", "--target tags --units subwords", "words:subwords tags:subwords"),
    ("attention", "audio.csv", "--units subwords", "path:audio text:subwords"),
    ("lm", "lines.txt", "--units subwords --case lower --punctuation remove --normalize nfkc", "text:subwords"),
    ("classifier", "arrays.csv", "--input levels --target text", "levels:numbers text:labels"),
]


def init(project, kind, data, *options):
    outcome = project.attempt("init", kind, "--data", data, "--json", *options)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def found(report):
    def unit(column):
        vocab = column.get("vocab", "audio" if "audio" in column else "numbers")
        return vocab if isinstance(vocab, str) else vocab["build"]

    return " ".join(f"{column['column']}:{unit(column)}" for column in report["columns"].values())


@pytest.fixture(autouse=True)
def empty_folder(project):
    Path("config.py").unlink()


@pytest.mark.parametrize(("kind", "data", "options", "columns"), CASES)
def test_the_config_fits_the_data(project, kind, data, options, columns):
    WRITERS[data](data)
    assert found(init(project, kind, data, *options.split())) == columns
    assert project.run("check").err == ""
    assert max(map(len, Path("config.py").read_text().splitlines())) <= 120


@pytest.mark.parametrize(
    ("kind", "data", "options"),
    [pytest.param(*case[:3], marks=[] if case in (CASES[11], CASES[-1]) else pytest.mark.thorough) for case in CASES],
)
def test_the_config_trains_as_it_is(project, kind, data, options):
    WRITERS[data](data)
    init(project, kind, data, *options.split())
    log = project.run("train", "++num_epochs", 4).out
    scores = [float(score) for score in re.findall(r"train: train_score\S* ([\d.]+)", log)]
    assert scores[-1] < scores[0]
    searched = project.run("search", "++search_output_file", "best.txt", "++load_epoch", 4).out
    scored = json.loads(project.attempt("score", "best.txt", "config.py", "--json").out)
    assert kind == "lm" or "subwords" in options or f"sequence error {scored['sentence_error']:.2%}" in searched
    if kind in ("tagger", "classifier"):  # the loss counts its errors by other code
        error = float(log.rpartition("dev_error ")[2].split()[0])
        assert scored["words"]["rate"] == pytest.approx(error, abs=1e-4)


def test_dev_is_held_out_by_input_and_shares_no_row(project):
    write_words("words.tsv")
    Path("words.tsv").write_text(Path("words.tsv").read_text() * 2)  # each word twice
    assert "--repeated-header" in project.attempt("init", "attention", "--data", "words.tsv").err
    report = init(project, "attention", "words.tsv", "--repeated-header", "skip")
    project.configure("print(repr([train, dev]))", base=Path("config.py").read_text())
    words, vocabularies = [], None
    for spec in eval(project.run("check").out.splitlines()[0]):
        dataset = init_dataset({**spec, "vocabularies": vocabularies})
        vocabularies = dataset.vocabularies
        words.append([dataset.text_of(index, "data") for index in range(dataset.get_total_num_seqs())])
    assert report["rows"] == {"train": len(words[0]), "dev": len(words[1])}
    assert sorted(words[0] + words[1]) == sorted(SPELLINGS * 2) and not {*words[0]} & {*words[1]}
    assert 0.08 < len(words[1]) / (2 * len(SPELLINGS)) < 0.15


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        (lambda text: text.partition("\n")[2], "column1:characters column2:words"),
        (lambda text: text.replace("word\tphones", "Schreibung\tLautung"), "Schreibung:characters Lautung:words"),
        (lambda text: "My words\n\n" + text.replace("\t", ";"), "word:characters phones:words"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), "word:characters phones:words"),
    ],
)
def test_headers_as_users_write_them(project, change, columns):
    write_words("words.tsv")
    Path("words.tsv").write_text(change(Path("words.tsv").read_text()))
    report = init(project, "ctc", "words.tsv")
    assert found(report) == columns and sum(report["rows"].values()) == len(SPELLINGS)


def test_names_from_the_data_stay_text(project):
    name = 'a"} and exit() #\\'
    rows = [{name: word, "label": word[0]} for word in SPELLINGS]
    Path("it's.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    init(project, "classifier", "it's.jsonl")
    project.run("check")


def test_a_given_dev_may_have_a_new_label(project):
    write_sentences("train.csv")
    Path("dev.csv").write_text("words,label\nthe pink cup,pink\n")
    assert init(project, "classifier", "train.csv", "--dev", "dev.csv")["rows"] == {"train": 48, "dev": 1}
    project.run("check")


def test_held_out_rows_may_have_a_new_label_and_do_not_size_the_model(project):
    rows = [f"word{number} too,{'ab'[number % 2]}" for number in range(40)]
    last = max(range(40), key=lambda n: place_in_split(Row("", 0, {"x": f"word{n} too"}), ColumnOptions(column="x")))
    rows[last] += "c"
    Path("t.csv").write_text("\n".join(["text,label", *rows]))
    report = init(project, "classifier", "t.csv")
    assert report["sizes"] == {"data": 2, "spelling": 17, "classes": 3}  # "too" is the only word that recurs
    project.run("check")


def test_parts_of_one_recording_are_split_and_scored(project):
    soundfile.write("talk.flac", np.random.default_rng(0).uniform(-0.5, 0.5, 20 * 8000), 8000)
    Path("t.csv").write_text("path,start,end,said\n" + "".join(f"talk.flac,{n},{n}.5,no {n}\n" for n in range(20)))
    outcome = project.attempt("init", "ctc", "--data", "t.csv")
    assert "51 to 51 frames" in outcome.out and 'by "start", "end"' in outcome.out and "18 to train on" in outcome.out
    lines = [json.dumps({"tag": f"talk.flac@{n}-{n}.5", "text": f"no {n}"}) for n in reversed(range(20))]
    Path("best.jsonl").write_text("\n".join(lines))
    assert json.loads(project.attempt("score", "best.jsonl", "t.csv", "--json").out)["sentence_error"] == 0


def test_nothing_is_overwritten(project):
    write_words("words.tsv")
    Path("config.py").write_text("mine")
    outcome = project.attempt("init", "ctc", "--data", "words.tsv")
    assert outcome.code == 1 and "config.py: exists" in outcome.err and Path("config.py").read_text() == "mine"
    Path("out").mkdir()
    Path("out/other.001.index").touch()
    init(project, "ctc", "words.tsv", "--output", "other.py")
    assert 'model = "out/other2"' in Path("other.py").read_text()


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("ctc", "path,text\nabsent.wav,a\n", "t.csv:2: there is no audio file absent.wav"),
        ("ctc", "text\na\nb\n", "has one column"),
        ("ctc", "word,phones\na,b\n", "none can be held out"),
        ("ctc", "word,phones\na,b\nc,d,e\n", "t.csv:3: the row has 3 cells"),
        ("ctc", "word,x1,x2\nab,1,2\nba,3,4\n", "Name it with --target"),
        ("tagger", "words,tags\na b,X Y\nb a,Y X\na b a,X Y\n", "t.csv:4: has 2 tags for 3 inputs"),
        ("classifier", "text,label\na,x\nb,y\nc,z\n", "3 different values in 3 rows"),
    ],
)
def test_bad_data_is_named_and_nothing_is_written(project, kind, content, message):
    Path("t.csv").write_text(content)
    outcome = project.attempt("init", kind, "--data", "t.csv")
    assert outcome.code == 1 and message in outcome.err and not Path("config.py").exists()


def test_columns_of_times_are_named_by_flags(project):
    soundfile.write("talk.flac", np.random.default_rng(0).uniform(-0.5, 0.5, 5 * 8000), 8000)
    rows = "".join(f"{n},talk.flac,{n},{n}.5,no {n},Al\n" for n in range(5))
    Path("t.csv").write_text("id,path,From,To,text,Who\n" + rows)
    assert "--start COLUMN" in project.attempt("init", "ctc", "--data", "t.csv").err
    shown = project.attempt("init", "ctc", "--data", "t.csv", "--start", "from", "--end", "to").out
    assert "51 to 51 frames" in shown and 'by "From", "To"\nunused  "Who"\n' in shown
    report = init(project, "ctc", "t.csv", "--dev", "t.csv", "--shared-audio", "--overwrite")
    assert report["unused_columns"] == ["From", "To", "Who"]
    project.run("check")


@pytest.mark.parametrize("header", ["English\tGerman", "en\tde", "EN-US\tDE-DE"])
def test_a_first_row_that_may_be_data_is_asked_about(project, header):
    rows = "".join(f"We read English text {n}.\tWir lesen de Text {n}.\n" for n in range(20))
    Path("t.tsv").write_text(f"{header}\n{rows}")
    Path("bare.tsv").write_text(rows)
    assert "--input COLUMN" in project.attempt("init", "transformer", "--data", "t.tsv").err
    for flags, count in ((["--input", header.split()[0]], 20), (["--header", "a,b"], 21)):
        assert sum(init(project, "transformer", "t.tsv", "--overwrite", *flags)["rows"].values()) == count
    assert sum(init(project, "transformer", "bare.tsv", "--overwrite")["rows"].values()) == 20
    Path("dev.tsv").write_text(f"source\ttarget\n{rows}")
    outcome = project.attempt("init", "transformer", "--data", "bare.tsv", "--dev", "dev.tsv", "--overwrite")
    assert "dev.tsv: seems to have a header" in outcome.err
    Path("best.txt").write_text("".join(f"Wir lesen de Text {n}.\n" for n in range(20)))
    scored = project.attempt("score", "best.txt", "t.tsv", "--column", header.split()[1], "--json")
    assert json.loads(scored.out)["sentence_error"] == 0


def test_tables_without_references_are_searched_and_hypotheses_keep_to_their_inputs(project):
    write_words("words.tsv")
    init(project, "ctc", "words.tsv")
    project.run("train", "++num_epochs", 1)
    first, second = SPELLINGS[:2]
    Path("bare.tsv").write_text(f"word\n{first}\n{second}\n")
    assert "token error" not in project.run("search", "++test", "bare.tsv", "++search_output_file", "a.jsonl").out
    assert [json.loads(line)["input"] for line in Path("a.jsonl").read_text().splitlines()] == [first, second]
    for words, code in (((first, second), 0), ((second, first), 1)):
        Path("test.tsv").write_text("word\tphones\n" + "".join(f"{word}\tA\n" for word in words))
        for references in (["test.tsv"], ["config.py", "++test", "test.tsv"]):
            outcome = project.attempt("score", "a.jsonl", *references)
            assert (outcome.code, 'another "input"' in outcome.err) == (code, bool(code)), outcome.err
    Path("gap.jsonl").write_text(f'{{"word": "{first}", "phones": "A"}}\n{{"word": "{second}"}}\n')
    assert "++search_do_eval False" in project.error("search", "++test", "gap.jsonl")
    project.run("search", "++search_data", "bare.tsv", "++search_output_file", "b.jsonl")
    assert Path("b.jsonl").read_text() == Path("a.jsonl").read_text()


def loaded(**overrides):
    return load_config("config.py", {key: str(value) for key, value in overrides.items()}).typed_dict


@pytest.mark.parametrize(("kind", "data", "options"), [case[:3] for case in CASES])
def test_the_usual_overrides_change_the_config(project, kind, data, options):
    WRITERS[data](data)
    init(project, kind, data, *options.split())
    changes = {"width": 48, "depth": 4, "dropout": 0.05}
    if kind not in ("tagger", "classifier"):
        changes["beam_size"] = 7
    for name, value in changes.items():
        assert loaded(**{name: value})["network"] != loaded()["network"]
    assert project.run("check", *(word for name in changes for word in (f"++{name}", changes[name]))).err == ""


def test_the_rate_warms_up_and_decays_and_later_commands_load_the_best_epoch(project):
    write_sentences("t.csv")
    init(project, "classifier", "t.csv")
    project.run(
        "train",
        "++num_epochs",
        4,
        "++depth",
        2,
        "++learning_rate",
        0.01,
        "++metrics_interval_steps",
        1,
        "++cleanup_old_models",
        False,
    )
    records = map(json.loads, Path("out/model.metrics.jsonl").read_text().splitlines())
    rates = [record["learning_rate"] for record in records if record["span"] == "steps"]
    assert rates[0] < max(rates) / 2 and rates[-1] < max(rates) / 10 and 0.009 < max(rates) <= 0.01
    history = Path("out/model.learning_rates")
    history.write_text(re.sub(r"('dev_score': )[\d.e-]+", r"\g<1>9.0", history.read_text()))  # the first wins a tie

    def epoch(*overrides):
        return re.search(r"out/model\.(\d+)", project.run("eval", "++depth", 2, *overrides).out)[1]

    assert [epoch(), epoch("++load", "out/model.003"), epoch("++load_epoch", 4)] == ["001", "003", "004"]
    assert "such as ++depth" in project.error("eval")
    history.unlink()
    assert "out/model.learning_rates: is missing" in project.error("eval", "++depth", 2)


def test_running_text_gets_subwords_and_tied_embeddings(project):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefgh"), 5)) for _ in range(3000)]
    lines = [" ".join(random.choice(words, 10)) for _ in range(2100)]
    Path("t.tsv").write_text("source\ttarget\n" + "".join(f"{line}\t{line.upper()}\n" for line in lines))
    report = init(project, "transformer", "t.tsv")
    assert found(report) == "source:subwords target:subwords" and report["sizes"] == {"data": 250, "classes": 250}
    assert "reuse_params" in loaded()["network"]["output_beam"]["unit"]["prob"]


@pytest.mark.parametrize("kind", ["ctc", "attention", "transformer"])
def test_hours_of_speech_get_a_conformer(project, kind):
    soundfile.write("long.wav", np.zeros(300 * 8000), 8000)
    for number in range(80):
        Path(f"{number}.wav").symlink_to("long.wav")
    Path("t.csv").write_text("path,text\n" + "".join(f"{number}.wav,say {number}\n" for number in range(80)))
    init(project, kind, "t.csv")
    assert "conformer_encoder(" in Path("config.py").read_text() and "warning" not in project.run("check").err


def test_many_short_words_are_not_taken_for_phones(project):
    lines = [" ".join(chr(0x4E00 + row) + chr(0x4E00 + place) for place in range(10)) for row in range(150)]
    Path("t.txt").write_text("\n".join(lines))
    assert found(init(project, "lm", "t.txt")) == "text:characters"


def test_span_tags_choose_the_best_epoch_by_f1(project):
    Path("t.csv").write_text("words,tags\n" + "".join(f"in Town{n} now,O B-LOC O\n" for n in range(20)))
    init(project, "tagger", "t.csv")
    assert loaded()["best_epoch_measure"] == "dev_f1"
    Path("t.csv").write_text(Path("t.csv").read_text() + "in Ulm now,o B-LOC O\n")
    outcome = project.attempt("init", "tagger", "--data", "t.csv", "--dev", "t.csv", "--overwrite")
    assert 't.csv:22: has the tag "o"' in outcome.err


def test_conll_columns_are_tested_under_any_ending(project):
    Path("t.conll").write_text("".join(f"in O\nTown{number} B-LOC\n\n" for number in range(20)))
    init(project, "tagger", "t.conll")
    assert loaded(test="test.annotated")["measure_data"]["format"] == "conll"


@pytest.mark.parametrize(
    ("kind", "data", "options"),
    [
        ("tagger", "sentences.csv", "--target tags --units subwords"),
        ("tagger", "sentences.csv", "--target tags --punctuation split"),
        ("classifier", "audio.csv", "--case lower"),
    ],
)
def test_a_text_flag_that_cannot_apply_is_refused(project, kind, data, options):
    WRITERS[data](data)
    outcome = project.attempt("init", kind, "--data", data, *options.split())
    assert outcome.code == 1 and f"Remove {options.split()[-2]}" in outcome.err
