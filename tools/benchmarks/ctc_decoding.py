"""The benchmark's part `ngram`: what a trigram model gains for wav2vec 2.0, and our CTC decoder against pyctcdecode."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inference import SPEECH_MODELS, pretrained_config, telephone_prompts, transcripts_in, word_error
from benchmarks.report import judged, speed_up, times
from benchmarks.timing import TFENGINE, Bench, workload_file
from benchmarks.turns import take_turns

_SCRIPT = workload_file("ctc_decoding")
_PEER_WEIGHTS = [{"alpha": alpha, "beta": beta} for alpha in (0.1, 0.3, 0.5, 0.7, 1.0) for beta in (0.0, 1.5, 3.0)]


def run(bench: Bench, test: Path | None) -> Iterator[str]:
    """Estimate the model from train.csv beside the manifest `test`, and tune each decoder on dev.csv there."""
    test = test or telephone_prompts(bench)
    train, dev, arpa = test.with_name("train.csv"), test.with_name("dev.csv"), str(bench.work / "trigram.arpa")
    config, peer = pretrained_config(bench, SPEECH_MODELS["wav2vec2"]), bench.python_of("pyctcdecode")
    bench.run([*TFENGINE, "ngram", config, str(train), "--output", arpa, "--overwrite"])
    for manifest, scores in ((dev, "dev.npz"), (test, "test.npz")):
        bench.run([sys.executable, _SCRIPT, "scores", config, str(manifest), scores])

    def command(library: str, scores: str, rounds: int, weights: object) -> list[str]:
        python = sys.executable if library == "tfengine" else peer
        return [python, _SCRIPT, library, scores, arpa, str(rounds), json.dumps(weights)]

    def error(manifest: Path, output: str) -> float:
        with manifest.open(encoding="utf-8") as file:
            return word_error([row["text"] for row in csv.DictReader(file)], transcripts_in(output))

    tuning = bench.run([*TFENGINE, "tune-lm", config, "--data", str(dev), "++search_lm", arpa, "--json"]).output
    weights = {
        "tfengine": json.loads(tuning)["weights"],
        "pyctcdecode": min(
            _PEER_WEIGHTS, key=lambda own: error(dev, bench.run(command("pyctcdecode", "dev.npz", 0, own)).output)
        ),
    }
    results = take_turns(bench, {name: command(name, "test.npz", bench.repeats, own) for name, own in weights.items()})
    for rounds in results.values():
        rounds.seconds = json.loads(re.findall(r"^seconds: (.*)", rounds.output, re.MULTILINE)[0])
    greedy = error(test, bench.run(command("tfengine", "test.npz", 0, {"search_lm": None, "ctc_beam_size": 1})).output)
    errors = {name: error(test, rounds.output) for name, rounds in results.items()}
    figures = ", ".join(f"{name} {value:.2f}% with {weights[name]}" for name, value in errors.items())
    yield judged(
        f"trigram, word error: greedy {greedy:.2f}%, {figures}", "a quarter less", errors["tfengine"] <= 0.75 * greedy
    )
    is_met = speed_up(results["tfengine"], results["pyctcdecode"]) >= 1
    yield judged(f"trigram, CPU time at a beam of 100: {times(results)}", "1x pyctcdecode", is_met)
