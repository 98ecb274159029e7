"""Accuracy, F1 and spans, against counts by hand."""

import json
from pathlib import Path

import pytest

from tfengine.errors import DataError
from tfengine.measures.labels import LabelPair, compare_labels
from tfengine.measures.spans import are_span_tags, find_spans


def score(project, references, hypotheses, *options, name="ref.txt"):
    Path(name).write_text(references)
    Path("hyp.txt").write_text(hypotheses)
    outcome = project.attempt("score", "hyp.txt", name, "--json", *options)
    return json.loads(outcome.out) if outcome.code == 0 else outcome.err


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("B-A I-A O B-A B-A", [("A", 0, 2), ("A", 3, 4), ("A", 4, 5)]),
        ("I-A I-A I-B O I-B", [("A", 0, 2), ("B", 2, 3), ("B", 4, 5)]),
        ("S-A S-A B-A I-A E-A I-A", [("A", 0, 1), ("A", 1, 2), ("A", 2, 5), ("A", 5, 6)]),
        ("U-A B-A L-A E-A", [("A", 0, 1), ("A", 1, 3), ("A", 3, 4)]),
        ("B-A-B I-A-B <unk> I-A-B", [("A-B", 0, 2), ("A-B", 3, 4)]),
        ("B I O B", [("", 0, 2), ("", 3, 4)]),
    ],
)
def test_spans(tags, spans):
    assert find_spans(tags.split()) == spans


def test_a_stray_tag_does_not_switch_spans_off():
    pairs = [LabelPair(str(number), ["B-PER", "O"], ["B-PER", "O"]) for number in range(30)]
    with pytest.raises(DataError, match='sequence "typo": has the tag "o"'):
        compare_labels([*pairs, LabelPair("typo", ["o"], ["O"])], may_have_spans=True)


def test_only_a_scheme_has_spans():
    assert are_span_tags({"O", "I-PER"}) and are_span_tags({"B", "I", "O"})
    assert not any(map(are_span_tags, [{"O"}, {"S", "L"}, {"B-PER", "NOUN"}]))
    assert compare_labels([LabelPair("", ["B"], ["B"])], may_have_spans=False).average == "macro"


def test_classes_get_macro_f1_over_the_labels_of_both_sides(project):
    references = "text,label\n" + "".join(f"t{n},{label}\n" for n, label in enumerate(["a b"] * 3 + ["c"] * 2))
    found = score(project, references, "a b\na b\nc\nc\nd\n", name="ref.csv")
    assert (found["accuracy"], found["f1"]) == pytest.approx((3 / 5, (4 / 5 + 2 / 4 + 0) / 3))
    assert found["per_class"]["a b"] == pytest.approx({"precision": 1, "recall": 2 / 3, "f1": 4 / 5, "support": 3})
    assert found["confusion"] == {"a b": {"a b": 2, "c": 1}, "c": {"c": 1, "d": 1}}
    printed = " ".join(project.attempt("score", "hyp.txt", "ref.csv").out.split())
    assert "1 a b 2 1 . 2 c . 1 1" in printed and "accuracy 60.00% 3 of 5" in printed and "BLEU" not in printed


def test_many_classes_print_their_largest_confusions(project):
    names = [f"c{n}" for n in range(30)]
    score(project, "\n".join([*names, *names, "c1"]), "\n".join([*names, *names, "c2"]))
    assert "true predicted count c1 c2 1 accuracy" in " ".join(
        project.attempt("score", "hyp.txt", "ref.txt").out.split()
    )


def test_tags_are_compared_by_position(project):
    references, shifted = "B-A I-A O B-B O\nB-B\n", "O B-A I-A O B-B\nB-B\n"
    found = score(project, references, shifted)
    assert (found["accuracy"], found["f1"], found["average"]) == (1 / 6, 1 / 3, "spans")
    assert (found["words"]["errors"], found["bleu"], found["per_class"]["B"]["f1"]) == (5, None, 1 / 2)
    as_text = score(project, references, shifted, "--task", "text")
    assert (as_text["wer"], as_text["accuracy"]) == (2 / 6, None)
    assert score(project, "NOUN VERB\n", "NOUN NOUN\n")["f1"] == pytest.approx((2 / 3 + 0) / 2)
    assert score(project, "NN VB\n", "NN NN\n", "--task", "tags")["accuracy"] == 1 / 2


def test_what_tags_cannot_have_is_refused(project):
    assert '"line 2": has 2 labels in the reference and 1' in score(project, "O\nB-A O\n", "O\nB-A\n")
    assert "--tokenize is for BLEU" in score(project, "a\n", "a\n", "--task", "tags", "--tokenize", "13a")
    assert "one set of references" in score(project, "a\n", "a\n", "--task", "classes", "hyp.txt")
