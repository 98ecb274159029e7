"""The benchmark's parts that run a model: search and transcription against their peers, and what int8 loses."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import judged, speed_up, times
from benchmarks.timing import TFENGINE, TOOLS, Bench, workload_file
from benchmarks.turns import take_turns

PRECISIONS = ("float32", "int8")
SPEECH_MODELS = {"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h"}


def search(bench: Bench) -> Iterator[str]:
    """Time the beam search of the workload `translation`, with random weights."""
    rounds, untrained = str(bench.repeats), {"model": None, "allow_random_model_init": True}
    for precision, bar in zip(PRECISIONS, (1.2, 1.0), strict=True):
        keys = json.dumps(untrained | _keys_of(precision))
        commands = {
            "tfengine": [sys.executable, workload_file("translate"), "tfengine", rounds, keys],
            "CTranslate2": [bench.python_of("torch"), workload_file("translate"), "ctranslate2", rounds, precision],
        }
        results = take_turns(bench, commands)
        is_met = speed_up(results["tfengine"], results["CTranslate2"]) >= bar
        yield judged(f"translation, search in {precision}: {times(results)}", f"{bar:g}x CTranslate2", is_met)


def speech(family: str, bench: Bench, manifest: Path | None) -> Iterator[str]:
    """Transcribe a manifest once in each engine. Each round is a share of its recordings."""
    manifest, model = manifest or telephone_prompts(bench), SPEECH_MODELS[family]
    options = ["--language", "en", "--option", "max_length=100"] if family == "whisper" else []
    config = pretrained_config(bench, model, *options)
    script, peer = [workload_file("transcribe"), str(manifest), str(bench.repeats)], bench.python_of("torch")
    commands = {
        **{f"tfengine {p}": [sys.executable, *script, "tfengine", config, json.dumps(_keys_of(p))] for p in PRECISIONS},
        "Transformers float32": [peer, *script, "transformers", model],
    }
    if family == "whisper":
        commands |= {f"CTranslate2 {p}": [peer, *script, "ctranslate2", model, p] for p in PRECISIONS}
    results = take_turns(bench, commands)
    for precision in PRECISIONS:
        # Our float32 has to beat the peers' float32, and our int8 all that they have.
        peers = {
            name: rounds
            for name, rounds in results.items()
            if not name.startswith("tfengine") and name.endswith(("float32", precision))
        }
        ours = results[f"tfengine {precision}"]
        figures = f"{model} in {precision}: {times({'tfengine': ours, **peers}, total=True)}"
        yield judged(figures, "1.3x the fastest peer", all(speed_up(ours, rounds) >= 1.3 for rounds in peers.values()))
    with manifest.open(encoding="utf-8") as file:
        references = [row["text"] for row in csv.DictReader(file)]
    errors = {name: word_error(references, transcripts_in(rounds.output)) for name, rounds in results.items()}
    figures = f"{model}, word error: " + ", ".join(f"{name} {error:.2f}%" for name, error in errors.items())
    yield judged(figures, "int8 loses at most 0.5", errors["tfengine int8"] - errors["tfengine float32"] <= 0.5)
    pairs = zip(
        *(transcripts_in(results[f"{name} float32"].output) for name in ("tfengine", "Transformers")), strict=True
    )
    equal = sum(ours.strip() == theirs.strip() for ours, theirs in pairs)
    yield f"{model}: {equal} of {len(references)} transcripts in float32 are exactly those of Transformers"


def bleu(bench: Bench, config: Path | None) -> Iterator[str]:
    """Search the `search_data` of a trained config in both precisions, and score the hypotheses."""
    if not config:
        yield "BLEU in int8: not measured, since no --translation-config is given"
        return
    scores = {}
    for precision in PRECISIONS:
        (file := bench.work / f"hypotheses-{precision}.jsonl").unlink(missing_ok=True)
        overrides = [f"++{key}={value}" for key, value in _keys_of(precision).items()]
        bench.run([*TFENGINE, "search", str(config), "++search_output_file", str(file), *overrides], config.parent)
        report = bench.run([*TFENGINE, "score", str(file), str(config), "--json"], config.parent).output
        scores[precision] = json.loads(report)["bleu"]
    figures = "BLEU: " + ", ".join(f"{precision} {score:.2f}" for precision, score in scores.items())
    yield judged(figures, "int8 loses at most 0.5", scores["float32"] - scores["int8"] <= 0.5)


def pretrained_config(bench: Bench, model: str, *options: str) -> str:
    """Write a config that runs a model of the hub as it is, and return its path."""
    (folder := bench.work / "pretrained" / Path(model).name).mkdir(parents=True, exist_ok=True)
    (config := folder / "config.py").unlink(missing_ok=True)
    bench.run([*TFENGINE, "init", "--from", model, "--output", config.name, *options], folder)
    return str(config)


def word_error(references: list[str], transcripts: list[str]) -> float:
    """Return the percentage of word errors, in lower case and without punctuation."""
    import jiwer

    expected, found = (
        [" ".join(re.findall(r"[\w']+", text.lower())) for text in texts] for texts in (references, transcripts)
    )
    return 100 * jiwer.wer(expected, found)


def _keys_of(precision: str) -> dict[str, str]:
    return {"quantize": "int8"} if precision == "int8" else {}


def transcripts_in(output: str) -> list[str]:
    return json.loads(re.findall(r"^transcripts: (.*)", output, re.MULTILINE)[0])


def telephone_prompts(bench: Bench) -> Path:
    if not (manifest := bench.work / "telephone-en" / "test.csv").exists():
        bench.run([sys.executable, str(TOOLS / "workloads" / "telephone.py"), "en"])
    return manifest
