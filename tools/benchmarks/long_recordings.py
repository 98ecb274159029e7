"""The benchmark's parts on one long recording of known prompts: word error, times, confidence and memory."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.inference import SPEECH_MODELS, pretrained_config, telephone_prompts, word_error
from benchmarks.report import judged
from benchmarks.timing import TFENGINE, Bench
from tfengine.data.corpora.audio.decoder import audio_library

_PAUSE_SECONDS = (0.5, 1.0)
_SOUND_SHARE = 0.05


class Prompt(NamedTuple):
    """A prompt's text, the times of its file within the recording, and those of its sound."""

    text: str
    start: float
    end: float
    sound_start: float
    sound_end: float


def run(family: str, bench: Bench, manifest: Path | None) -> Iterator[str]:
    manifest, model = manifest or telephone_prompts(bench), SPEECH_MODELS[family]
    config = pretrained_config(bench, model, *(["--language", "en"] if family == "whisper" else []))
    prompts = join_prompts(manifest, bench.work / "joined.wav")
    texts = [prompt.text for prompt in prompts]

    def results(command: str, path: Path | str) -> tuple[list[dict[str, Any]], float]:
        done = bench.run([*TFENGINE, command, config, str(path), "--json"])
        return [json.loads(line) for line in done.output.splitlines()], done.megabytes

    alone = word_error(texts, [found["result"] for found in results("predict", manifest)[0]])
    (joined,), megabytes = results("predict", "joined.wav")
    error = word_error([" ".join(texts)], [joined["result"]])
    yield judged(f"{model}, word error: {error:.1f}% joined, {alone:.1f}% alone", "3 points", error - alone <= 3)
    is_wrong, is_inside, confidences = judge_words(prompts, joined["words"])
    yield judged(f"{model}: {is_inside.mean():.1%} of the words lie in their prompt", "95%", is_inside.mean() >= 0.95)
    least_sure = is_wrong[np.argsort(confidences, kind="stable")[: len(confidences) // 10]].mean()
    figures = f"{model}: {least_sure:.0%} of the least confident tenth are wrong, and {is_wrong.mean():.1%} of all"
    yield judged(figures, "3x", least_sure >= 3 * is_wrong.mean())
    if family == "wav2vec2":
        (bench.work / "joined.txt").write_text(" ".join(texts), "utf-8")
        share = share_of_near_edges(prompts, results("align", "joined.wav")[0][0]["words"])
        yield judged(f"{model}, align: {share:.1%} of the prompts' edges are within 0.2 s", "95%", share >= 0.95)
    minutes = join_prompts(manifest, bench.work / "hour.wav", least_seconds=3600)[-1].end / 60
    of_hour = results("predict", "hour.wav")[1]
    figures = f"{model}: {megabytes:.0f} MB for {prompts[-1].end / 60:.1f} minutes, {of_hour:.0f} MB for {minutes:.0f}"
    yield judged(figures, "1.2x", of_hour <= 1.2 * megabytes)


def join_prompts(manifest: Path, path: Path, least_seconds: float = 0) -> list[Prompt]:
    """Write the recordings of a manifest into one, with silence between them. Repeat them to fill `least_seconds`."""
    soundfile = audio_library("soundfile")
    with manifest.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random, prompts, time = np.random.default_rng(0), list[Prompt](), 0.0
    rate = soundfile.info(manifest.parent / rows[0]["path"]).samplerate
    with soundfile.SoundFile(path, "w", rate, 1) as joined:
        while len(prompts) < len(rows) or time < least_seconds:
            row = rows[len(prompts) % len(rows)]
            samples, step = soundfile.read(manifest.parent / row["path"])[0], rate // 100
            amplitudes = np.sqrt(np.square(samples[: len(samples) // step * step]).reshape(-1, step).mean(1))
            loud = np.flatnonzero(amplitudes > _SOUND_SHARE * amplitudes.max()) * step / rate
            prompts.append(
                Prompt(row["text"], time, time + len(samples) / rate, time + loud[0], time + loud[-1] + 0.01)
            )
            joined.write(np.pad(samples, (0, int(random.uniform(*_PAUSE_SECONDS) * rate))))
            time = joined.frames / rate
    return prompts


def judge_words(prompts: Sequence[Prompt], words: Sequence[dict[str, Any]]) -> tuple[Any, Any, Any]:
    """Return for each recognised word whether it is wrong, whether it lies in its prompt, and its confidence.

    An inserted word belongs to the prompt of either neighbour.
    """
    import jiwer

    expected = [(text, prompt) for prompt in prompts for text in _plain_words(prompt.text)]
    found = [(text, word) for word in words for text in _plain_words(word["word"])]
    compared = jiwer.process_words(" ".join(text for text, _ in expected), " ".join(text for text, _ in found))
    is_wrong, is_inside = np.ones(len(found), bool), np.zeros(len(found), bool)
    for chunk in compared.alignments[0]:
        for offset, place in enumerate(range(chunk.hyp_start_idx, chunk.hyp_end_idx)):
            first, word = chunk.ref_start_idx, found[place][1]
            owners = expected[max(first - 1, 0) : first + 1] if chunk.type == "insert" else [expected[first + offset]]
            is_wrong[place] = chunk.type != "equal"
            is_inside[place] = any(own.start <= word["start"] and word["end"] <= own.end for _, own in owners)
    return is_wrong, is_inside, np.array([word["confidence"] for _, word in found])


def share_of_near_edges(prompts: Sequence[Prompt], words: Sequence[dict[str, Any]]) -> float:
    """Return the share of the prompts' first and last words that are within 0.2 s of their sound's start and end."""
    distances, first = [], 0
    for prompt in prompts:
        stop = first + sum(bool(_plain_words(word)) for word in prompt.text.split())
        distances += [words[first]["start"] - prompt.sound_start, words[stop - 1]["end"] - prompt.sound_end]
        first = stop
    return float(np.mean(np.abs(distances) <= 0.2))


def _plain_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())
