"""N-gram models and boosted words in the CTC search, against rescoring all label sequences."""

import gzip
import itertools
import math
from pathlib import Path

import kenlm
import numpy as np
import pytest

from tests.inference.ctc.test_prefix_search import random_log_probs, sum_over_alignments
from tests.paths import ROOT
from tfengine.commands.ngram.kneser_ney import arpa_lines, estimate
from tfengine.config.keys.settings import OutputSettings
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.errors import UserError
from tfengine.inference.ctc.decoder import make_ctc_decoder
from tfengine.inference.ctc.spelling import Spelling
from tfengine.inference.ctc.word_model import LETTER_SCORE
from tfengine.layers.losses.ctc import CtcLoss

TEXTS = ["the cat sat", "the cat ran", "a cat sat", "the rat ran"] * 3
LOWER = list("acehnrst")


def characters(labels):
    return make_vocabulary({"class": "CharacterTargets", "labels": labels})


def arpa(texts, name="lm.arpa"):
    Path(name).write_text("".join(arpa_lines(estimate([text.split() for text in texts], 3))), "utf-8")
    return name


def decoder_for(vocabulary, **keys):
    return make_ctc_decoder(CtcLoss(beam_width=1), OutputSettings(**keys), vocabulary)


def misheard(vocabulary, heard, meant, share=0.2):
    """Log probabilities whose best labels are `heard`, with `meant` as the second choice. "_" is the blank."""
    ids = {**vocabulary.ids, "_": len(vocabulary.labels)}
    probs = np.full((2 * len(heard), len(ids)), 1e-9)
    probs[1::2, -1] = 1
    for frame, (first, second) in enumerate(zip(heard, meant, strict=True)):
        probs[2 * frame, ids[first]] += 1 - share
        probs[2 * frame, ids[second]] += share
    return np.log(probs)


def best_text(vocabulary, log_probs, **keys):
    return vocabulary.decode(decoder_for(vocabulary, **keys).decode(log_probs)[0].labels)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_scores_are_those_of_rescoring_every_label_sequence():
    vocabulary, model = characters(list("ab ")), kenlm.Model(arpa(["a b", "ab a b", "b ab", "a a"]))
    weights = {"search_lm_weight": 0.8, "word_bonus": 0.5, "boost_weight": 1.5}
    decoder = decoder_for(vocabulary, search_lm="lm.arpa", boosted_words=["ba", "a b"], ctc_beam_size=999, **weights)

    def added(labels):
        words = vocabulary.decode(labels).split()
        letters = sum(len(word) for word in words if word not in model and word != "ba")
        boosted = words.count("ba") + list(itertools.pairwise(words)).count(("a", "b"))
        return (
            0.8 * (model.score(" ".join(words)) * math.log(10) + LETTER_SCORE * letters)
            + 0.5 * len(words)
            + 1.5 * boosted
        )

    for seed in range(3):
        log_probs = random_log_probs(seed, 5, 4, 1.0)
        totals = {}
        for labels, score in sum_over_alignments(log_probs).items():
            text = tuple(vocabulary.get_seq(" ".join(vocabulary.decode(labels).split())))
            totals[text] = np.logaddexp(totals.get(text, -np.inf), score + added(labels))
        found = decoder.decode(log_probs, 20)
        assert [score for _, score in found] == pytest.approx(sorted(totals.values())[::-1][:20], abs=1e-4)
        assert all(score == pytest.approx(totals[tuple(labels)], abs=1e-4) for labels, score in found)
        assert decoder.decode(log_probs)[0].labels == found[0].labels


PIECES = ["\u2581the", "\u2581c", "\u2581s", "\u2581r", "at", "an", "\u2581a"]
UNITS = {
    "characters": (characters([*LOWER, " "]), "the cet sat", "the cat sat"),
    "a missing space": (characters([*LOWER, " "]), "the_cat sat", "the cat sat"),
    "bars": (characters([*LOWER, "|"]), "the|cet|sat", "the|cat|sat"),
    "upper case": (characters([*"ACEHNRST", " "]), "THE CET SAT", "THE CAT SAT"),
    "case and punctuation": (characters([*LOWER, " ", "T", "."]), "The cat set.", "The cat sat."),
    "bytes": (make_vocabulary({"class": "Utf8ByteTargets"}), "the cet sat", "the cat sat"),
    "words": (make_vocabulary({"labels": ["the", "cat", "rat", "sat"]}), ["the", "rat", "sat"], ["the", "cat", "sat"]),
    "subwords": (
        Recipe(build="subwords", size=9).with_labels(PIECES),
        ["\u2581the", "\u2581c", "an", "\u2581s", "at"],
        ["\u2581the", "\u2581c", "at", "\u2581s", "at"],
    ),
}


@pytest.mark.parametrize("units", UNITS)
def test_the_model_corrects_a_word_in_any_units_although_the_default_is_greedy(units):
    vocabulary, heard, meant = UNITS[units]
    log_probs = misheard(vocabulary, heard, meant, 0.3)
    assert best_text(vocabulary, log_probs) != vocabulary.join(meant)
    assert best_text(vocabulary, log_probs, search_lm=arpa(TEXTS)) == vocabulary.join(meant)


def test_without_spaces_each_label_is_a_word():
    vocabulary = characters(list("你好号"))
    assert Spelling(vocabulary).words_of("你好。") == ["你", "好"]
    assert best_text(vocabulary, misheard(vocabulary, "你号", "你好"), search_lm=arpa(["你 好"] * 3)) == "你好"


def test_the_file_may_have_another_case_punctuation_compression_or_line_ends():
    vocabulary, heard, meant = UNITS["upper case"]
    log_probs, content = misheard(vocabulary, heard, meant), Path(arpa(TEXTS)).read_bytes()
    Path("lm.arpa.gz").write_bytes(gzip.compress(content))
    Path("windows.arpa").write_bytes(content.replace(b"\n", b"\r\n"))
    written = arpa([text.capitalize() + "." for text in TEXTS], "written.arpa")
    expected = decoder_for(vocabulary, search_lm="lm.arpa").decode(log_probs)
    for path in ("lm.arpa.gz", "windows.arpa", written):
        assert decoder_for(vocabulary, search_lm=path).decode(log_probs) == expected


def test_a_binary_model_gives_the_results_of_its_arpa_file():
    """The fixture is the model of TEXTS, after KenLM's `build_binary`."""
    vocabulary, heard, meant = UNITS["characters"]
    paths = [arpa(TEXTS), str(ROOT / "tests/inference/ctc/cats.klm")]
    one, other = (
        decoder_for(vocabulary, search_lm=path).decode(misheard(vocabulary, heard, meant), 3) for path in paths
    )
    assert one == other


def test_a_cased_model_chooses_the_case():
    vocabulary = characters([*LOWER, " ", "C"])
    texts = ["the Cat sat"] * 5 + ["a cat ran"] * 5
    assert best_text(vocabulary, misheard(vocabulary, "the cat", "the Cat", 0.4), search_lm=arpa(texts)) == "the Cat"


def test_a_clearly_spoken_word_that_the_model_lacks_is_kept():
    vocabulary = characters([*LOWER, " "])
    log_probs = misheard(vocabulary, "the chests sat", "the c_a_t_ sat", 0.01)
    assert best_text(vocabulary, log_probs, search_lm=arpa(TEXTS)) == "the chests sat"


def test_boosted_words_and_phrases_count_only_as_a_whole():
    vocabulary = characters([*"ACEHNRST", " "])
    log_probs = misheard(vocabulary, "THE CAT SAT", "THE CET SAT", 0.002)
    Path("words.txt").write_bytes("\ufeffCet \r\n\r\nÉcran\r\n".encode())
    for boosted in (["cet"], ["The Cet"], ["cet sat!"], "words.txt"):
        assert best_text(vocabulary, log_probs, boosted_words=boosted) == "THE CET SAT"
    for boosted in (["ce"], ["cets"], ["a cet"], ["cet ran"]):
        assert best_text(vocabulary, log_probs, boosted_words=boosted) == "THE CAT SAT"
    assert best_text(vocabulary, log_probs, boosted_words=["cet"], boost_weight=5) == "THE CAT SAT"
    assert (
        best_text(vocabulary, log_probs, boosted_words=["cet"], boost_weight=15, search_lm=arpa(TEXTS)) == "THE CET SAT"
    )


def test_a_phrase_that_only_begins_like_the_speech_changes_nothing():
    vocabulary = characters([*LOWER, " "])
    log_probs = misheard(vocabulary, "the cat ran the rat sat", "the cat ran the cat sat", 1e-4)
    assert best_text(vocabulary, log_probs, boosted_words=["the cat ran the cats"]) == "the cat ran the rat sat"


def test_text_is_spelled_as_the_vocabulary_would():
    spelling = Spelling(characters([*"ABCDEFINORST' "]))
    assert (
        spelling.words_of("Don\u2019t re-order café 2, 'is it'? <unk>") == "DON'T RE ORDER CAFE 2 'IS IT' <unk>".split()
    )
    assert spelling.can_spell("DON'T") and not spelling.can_spell("2")
    assert Spelling(characters([*"dnot "])).words_of("Don't") == ["dont"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (lambda: {"search_lm": arpa(["это кот", "кот спит"])}, 'cannot spell most of its words, such as "кот"'),
        (lambda: {"search_lm": arpa(["t h e | c a t | a"])}, "a model of characters or subwords"),
        (lambda: {"search_lm": arpa(["\u2581the \u2581c at"])}, "a model of characters or subwords"),
        (lambda: {"search_lm": "missing.arpa"}, 'key "search_lm": missing.arpa: there is no such file'),
        (lambda: {"search_lm": "cut.gz"}, "cut.gz: is no n-gram model"),
        (lambda: {"search_lm": "lm.py"}, "CTC takes an n-gram model"),
        (lambda: {"search_lm": arpa(TEXTS), "ctc_beam_size": 1}, "1 is greedy"),
        (lambda: {"boosted_words": ["cat", "r2d2"]}, 'key "boosted_words": the vocabulary cannot spell "r2d2"'),
        (lambda: {"boosted_words": "words.txt"}, 'words.txt:2: the vocabulary cannot spell "dog"'),
        (lambda: {"boosted_words": ["cat, rat"]}, "may be a list"),
        (lambda: {"boosted_words": "cat"}, "no such file. Name one, or give a list"),
        (lambda: {"boosted_words": [" "]}, "has no words"),
    ],
)
def test_what_could_not_help_is_refused(keys, message):
    Path("words.txt").write_text("cat\ndog\n")
    Path("cut.gz").write_bytes(gzip.compress(Path(arpa(TEXTS)).read_bytes())[:-20])
    with pytest.raises(UserError, match=message):
        decoder_for(characters([*LOWER, " "]), **keys())
