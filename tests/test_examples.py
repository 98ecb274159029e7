"""The shipped examples, on a few made-up sequences."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from tests.paths import ROOT

EXAMPLES = ROOT / "examples"


def script(path, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / path, *arguments], check=True, capture_output=True, text=True
    ).stdout


def test_the_pronunciation_recipes_and_their_ensemble_learn_a_regular_language(project):
    random = np.random.default_rng(0)
    for split, count in (("train", 800), ("dev", 10), ("test", 50)):
        words = ["".join(random.choice(list("ABCD"), random.integers(2, 5), replace=False)) for _ in range(count)]
        Path(f"{split}.txt").write_text(
            "".join(f"{word}  {' '.join(letter * 2 for letter in word)}\n" for word in words)
        )
    script("pronunciation/prepare.py", ".")
    schedule = {"warmup_steps": 20, "decay": "cosine"}
    trainings = {
        "lstm": ["++max_seqs", 32, "++learning_rates", [0.002, 0.002, 0.001, 0.001, 5e-4, 2e-4]],
        "transformer": ["++max_seqs", 16, "++learning_rate", 0.001, "++learning_rate_schedule", schedule],
    }
    for name in (*trainings, "ensemble"):
        project.configure(base=(EXAMPLES / "pronunciation" / f"{name}.py").read_text())
        if name in trainings:
            project.run("train", "++num_epochs", 6, "++cleanup_old_models", False, *trainings[name])
        options = [] if name in trainings else ["++members", ["out/lstm.005", "out/lstm.006"]]
        project.run("search", "++search_output_file", f"{name}.txt", *options)
        printed = script("pronunciation/score.py", "test.tsv", f"{name}.txt")
        assert float(re.search(r"word error ([\d.]+)%", printed)[1]) < 30, name


def test_a_word_is_held_against_the_nearest_of_its_pronunciations(project):
    Path("test.tsv").write_text("word\tphones\nA\tEY\nA\tAH\nCAT\tK AE T\n")
    Path("found.txt").write_text("AH\nAH\nK T\n")
    assert (
        script("pronunciation/score.py", "test.tsv", "found.txt") == "2 words: word error 50.00%, phone error 25.00%\n"
    )


def test_the_language_model_learns_and_samples(project):
    Path("text.txt").write_text("".join(f"the quick brown fox number {number}\n" for number in range(100, 500)))
    project.configure(base=(EXAMPLES / "language_model" / "config.py").read_text())
    log = project.run("train", "++text", "text.txt", "++batch_size", 500).out
    assert float(re.findall(r"dev_score\S*:exp ([\d.]+)", log)[-1]) < 1.8
    project.run("search", "++text", "text.txt", "++search_output_file", "drawn.txt")
    lines = Path("drawn.txt").read_text().splitlines()
    assert len(set(lines)) > 1 and any(re.fullmatch(r"the quick brown fox number \d+", line) for line in lines)


def test_the_conformer_learns_to_tell_two_tones_apart(project):
    for take in range(16):
        for digit in (1, 2):
            tone = np.sin(np.arange(2400 + 40 * take) * digit * 0.8)
            soundfile.write(f"{digit}_tone_{take}.wav", tone / 2, 8000)
    script("spoken_digits/prepare.py", ".")
    shutil.copy(EXAMPLES / "spoken_digits" / "accuracy.py", ".")
    project.configure(base=(EXAMPLES / "spoken_digits" / "conformer.py").read_text())
    project.run("train", "++num_epochs", 20, "++max_seqs", 4, "++save_interval", 20)
    assert "sequence error 0.00%" in project.run("search", "++search_data", "dev").out
