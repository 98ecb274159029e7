"""`tfengine score`, against counts made by hand."""

import json
import math
import sys
from pathlib import Path

import pytest
import sacrebleu

from tfengine.inference.hypotheses import SearchResult, write_hypotheses

REFERENCES = {"a.wav": "the cat sat on the mat", "b.wav": "good morning", "c.wav": "yes"}
HYPOTHESES = {"a.wav": "the cat sat on a mat now", "b.wav": "good morning", "c.wav": ""}
COLUMNS = 'columns = {"classes": {"column": "text", "vocab": {"build": "words", "unknown_label": "<unk>"}}}\n'


@pytest.fixture(autouse=True)
def files(project):
    Path("ref.txt").write_text("".join(f"{text}\n" for text in REFERENCES.values()))
    Path("ref.csv").write_text("path,text\n" + "".join(f"{tag},{text}\n" for tag, text in REFERENCES.items()))
    Path("other.csv").write_text("path,text\nz.wav,the end\n")  # most of the references' words are unknown to it
    manifest = '{"class": "ManifestDataset", "columns": columns, "tag_column": "path", "path": "%s"}\n'
    project.configure(base=f"{COLUMNS}train = {manifest % 'other.csv'}dev = {manifest % 'ref.csv'}print('noise')")
    write("hyp.txt", "txt")


def write(path, file_format, texts=HYPOTHESES, *, beam=False):
    found = [
        SearchResult(index, tag, [text, "worse"], [-0.5, -2.0]) if beam else SearchResult(index, tag, [text], None)
        for index, (tag, text) in enumerate(texts.items())
    ]
    write_hypotheses(path, file_format, found)


def scores(project, *arguments):
    outcome = project.attempt("score", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("references", ["ref.txt", "ref.csv", "config.py"])
@pytest.mark.parametrize("beam", [False, True])
@pytest.mark.parametrize("file_format", ["txt", "py", "jsonl"])
def test_each_format_gives_the_same_counts(project, file_format, beam, references):
    write("hyp.gz", file_format, beam=beam)
    found = scores(project, "hyp.gz", references)
    edits = {"substitutions": 1, "deletions": 1, "insertions": 1}
    assert found["words"] == {"rate": 3 / 9, "errors": 3, "total": 9, **edits}
    assert (found["characters"]["errors"], found["characters"]["total"]) == (3 + 4 + 3, 22 + 12 + 3)
    assert found["sentence_error"] == 2 / 3


def test_bleu_and_chrf_follow_their_formulas(project):
    assert scores(project, "hyp.txt", "ref.txt")["bleu"] == pytest.approx(
        100 * math.prod([7 / 9, 4 / 7, 2 / 5, 1 / 4]) ** 0.25
    )
    Path("a.txt").write_text("abcdefg\n")
    Path("b.txt").write_text("abcdefx\n")
    assert scores(project, "a.txt", "b.txt")["chrf"] == pytest.approx(100 * sum(n / (n + 1) for n in range(1, 7)) / 6)


def test_the_worst_sentence_is_aligned(project):
    printed = project.attempt("score", "hyp.txt", "ref.csv", "--examples", 1, "--output", "report").out
    assert printed.startswith(
        "a.wav\n  ref  the cat sat on the mat ***\n  hyp  the cat sat on a   mat now\n"
        "                      S       I\n\nword"
    )
    assert Path("report").read_text() == printed
    assert "report: exists" in project.attempt("score", "hyp.txt", "ref.csv", "--output", "report").err


def test_tags_pair_in_any_order(project):
    write("hyp", "jsonl", dict(reversed(REFERENCES.items())))
    assert scores(project, "hyp", "ref.csv")["sentence_error"] == 0


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("今天下午我们一起去 IBM 看书", "zh"),
        ("今日は図書館で本を読みます", "char"),
        ("วันนี้อากาศดีมาก", "char"),
        ("we read the 书 in the library", "13a"),
    ],
)
def test_bleu_tokenizes_by_script(project, reference, tokenizer):
    Path("a.txt").write_text(reference[:-1] + "x", "utf-8")
    Path("b.txt").write_text(reference, "utf-8")
    found = scores(project, "a.txt", "b.txt")
    expected = sacrebleu.corpus_bleu([reference[:-1] + "x"], [[reference]], tokenize=tokenizer).score
    assert found["bleu"] == pytest.approx(expected) and expected > 50
    assert f"tok:{tokenizer}" in found["signatures"]["bleu"]
    assert "tok:intl" in project.attempt("score", "a.txt", "b.txt", "--tokenize", "intl").out


def test_bleu_is_withheld_where_a_perfect_text_would_get_0(project):
    Path("a.txt").write_text("yes\nno thanks\n")
    assert scores(project, "a.txt", "a.txt")["bleu"] is None
    assert "no reference has four tokens" in project.attempt("score", "a.txt", "a.txt").out


def test_several_references(project):
    others = ["the cat sat on a mat", "", "no"]
    Path("other.txt").write_text("\n".join(others))
    rows = [f"{tag},{text},{other}" for (tag, text), other in zip(REFERENCES.items(), others, strict=True)]
    Path("both.csv").write_text("\n".join(["path,text,second", *rows]))
    streams = [list(REFERENCES.values()), [other or None for other in others]]
    expected = sacrebleu.corpus_bleu(list(HYPOTHESES.values()), streams).score
    for references in (["config.py", "other.txt"], ["both.csv", "--column", "text", "--column", "second"]):
        found = scores(project, "hyp.txt", *references)
        assert found["bleu"] == pytest.approx(expected)
        assert (found["words"]["errors"], found["words"]["total"]) == (2, 9)


def test_case_and_pieces(project):
    write("hyp", "txt", {"a": "The c@@ at sat on the mat", "b": "\u2581good \u2581mor ning", "c": "YES"})
    assert scores(project, "hyp", "ref.txt")["sentence_error"] == 1
    assert scores(project, "hyp", "ref.txt", "--lowercase", "--no-merge-pieces")["sentence_error"] == 2 / 3
    assert scores(project, "hyp", "ref.txt", "--lowercase", "--merge-pieces")["sentence_error"] == 0


def test_the_label_that_ends_a_loop_is_no_part_of_a_reference(project):
    base = """\
from tfengine.blocks import attention_decoder
dev = [{"classes": [3, 1, 0]}, {"classes": [2, 0]}]
network = attention_decoder(width=8)
"""
    project.configure(base=base)
    Path("hyp").write_text("3 1\n2\n")
    assert scores(project, "hyp", "config.py")["sentence_error"] == 0


@pytest.mark.parametrize(
    ("file_format", "tags", "references", "messages"),
    [
        ("jsonl", "a.wav b.wav x.wav", "ref.csv", ['no hypothesis: "c.wav"', 'no reference: "x.wav"']),
        ("py", "a.wav", "config.py", ['2 of the references in dataset "dev" have no hypothesis: "b.wav", "c.wav"']),
        ("txt", "a b", "ref.csv", ["has 2 hypotheses", 'no hypothesis: "c.wav"']),
        ("txt", "a b c d", "ref.txt", ['no reference: "line 4"']),
    ],
)
def test_what_does_not_pair_is_named_and_nothing_is_written(project, file_format, tags, references, messages):
    write("hyp", file_format, dict.fromkeys(tags.split(), "word"))
    outcome = project.attempt("score", "hyp", references, "--output", "report")
    assert outcome.code == 1 and all(message in outcome.err for message in messages), outcome.err
    assert not outcome.out and not Path("report").exists()


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("{\n'a.wav': print('run'),\n}\n", [], "no code"),
        ('{"tag": "a.wav", "text": "a"}\n{"tag": "b.w', [], "hyp:2: expected"),
        ('{"tag": "a.wav", "text": "a"}\n' * 2, [], 'more than one text for "a.wav"'),
        ('// notes\n{"tag": "a.wav", "text": "a"}\n', [], "hyp:1: expected"),
        ("[(-1.0, 'a')]\n[(-1.0, 'b\n", [], "hyp:2: is not a complete list"),
        ("a\nb\nc\n", ["--column", "txt"], 'Did you mean "text"'),
        ("a\nb\nc\n", ["--dataset", "dev"], "--dataset does not apply"),
    ],
)
def test_bad_input(project, content, arguments, message):
    Path("hyp").write_text(content)
    outcome = project.attempt("score", "hyp", "ref.csv", *arguments)
    assert outcome.code == 1 and message in outcome.err


def test_a_missing_library_gives_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    outcome = project.attempt("score", "hyp.txt", "ref.txt")
    assert outcome.code == 1 and "pip install jiwer sacrebleu," in outcome.err


def test_an_override_that_the_flag_would_replace_is_refused(project):
    project.configure('\nsearch_data = {**dev, "path": config.value("test")}', base=Path("config.py").read_text())
    outcome = project.attempt("score", "hyp.txt", "config.py", "--dataset", "dev", "++test", "other.csv")
    assert outcome.code == 1 and '--dataset replaces "search_data"' in outcome.err


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("inputs", [("eins", "zwei"), ("a.wav", "b.wav")])
def test_the_output_of_predict_is_scored_against_its_own_inputs(project, as_json, inputs):
    Path("rows.csv").write_text(f"source,target\n{inputs[0]},a b c\n{inputs[1]},d\n")

    def attempt(pairs):
        lines = (json.dumps({"input": x, "result": y}) if as_json else f"{x}\t{y}" for x, y in pairs)
        Path("found").write_text("".join(f"{line}\n" for line in lines) + "\n")
        return project.attempt("score", "found", "rows.csv", "--json")

    pairs = list(zip(inputs, ["a b c", ""], strict=True))
    assert json.loads(attempt(pairs).out)["wer"] == 0.25
    swapped = attempt(pairs[::-1])
    assert json.loads(swapped.out)["wer"] == 0.25 if "." in inputs[0] else 'another "input"' in swapped.err


def test_punctuation_can_be_ignored(project):
    Path("found.txt").write_text("IT'S A RE ENTRY\n")
    Path("wanted.txt").write_text("It\u2019s a 're-entry', yes.\n", "utf-8")
    outcome = project.attempt("score", "found.txt", "wanted.txt", "--lowercase", "--remove-punctuation", "--json")
    assert json.loads(outcome.out)["wer"] == 0.2
