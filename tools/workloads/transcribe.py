"""Greedy transcripts of a manifest by a pretrained speech model. Prints a line after a warm-up and after each round.

    python transcribe.py MANIFEST ROUNDS tfengine CONFIG KEYS              KEYS are further config keys, as JSON
    python transcribe.py MANIFEST ROUNDS transformers MODEL
    python transcribe.py MANIFEST ROUNDS ctranslate2 MODEL float32|int8    for Whisper

Each round transcribes a share of the recordings, features included. The last line has all transcripts, as JSON.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path

import soundfile
import soxr

BATCH, RATE, MAX_TOKENS = 8, 16000, 100


def in_tfengine(config, keys):
    import tfengine
    from tfengine.backend import tune_process

    tune_process()  # as the command line does
    keys = json.loads(keys)
    changed = Path(config).with_stem("-".join(["with", *keys.values()]))
    changed.write_text(Path(config).read_text() + "".join(f"\n{key} = {value!r}" for key, value in keys.items()))
    model = tfengine.load(changed)
    return lambda audios: model.predict([(audio, RATE) for audio in audios])


def in_transformers(name):
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name)
    if "whisper" in name:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        options = {"language": "en", "task": "transcribe", "max_new_tokens": MAX_TOKENS}
        return torch.inference_mode()(in_batches(processor, lambda features: model.generate(features, **options)))
    model = transformers.AutoModelForCTC.from_pretrained(name)

    @torch.inference_mode()
    def one(audio):  # this model has no mask, so padding would change its result
        logits = model(**processor(audio, sampling_rate=RATE, return_tensors="pt")).logits
        return processor.batch_decode(logits.argmax(-1))[0]

    return lambda audios: list(map(one, audios))


def in_ctranslate2(name, precision):
    import ctranslate2
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        model = ctranslate2.models.Whisper(folder, compute_type=precision, intra_threads=len(os.sched_getaffinity(0)))
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def generate(features):
        stored = ctranslate2.StorageView.from_array(features.contiguous().numpy())
        results = model.generate(stored, [prompt] * len(features), beam_size=1, max_length=2 * MAX_TOKENS)
        return [result.sequences_ids[0] for result in results]

    return in_batches(transformers.AutoProcessor.from_pretrained(name), generate)


def in_batches(processor, generate):
    """Return a function from recordings to texts, given one from a batch of Whisper's features to tokens."""

    def transcribe(audios):
        texts = []
        for start in range(0, len(audios), BATCH):
            features = processor(audios[start : start + BATCH], sampling_rate=RATE, return_tensors="pt").input_features
            texts += processor.batch_decode(generate(features), skip_special_tokens=True)
        return texts

    return transcribe


def main(manifest, rounds, library, *arguments):
    with open(manifest, encoding="utf-8") as file:
        paths = [Path(manifest).parent / row["path"] for row in csv.DictReader(file)]
    audios = [soxr.resample(*soundfile.read(path, dtype="float32"), RATE) for path in paths]
    load = {"tfengine": in_tfengine, "transformers": in_transformers, "ctranslate2": in_ctranslate2}[library]
    transcribe = load(*arguments)
    transcribe(audios[:2])
    print("round finished", flush=True)
    # Dealt out by length, the shares are alike, and each engine gets batches of similar recordings.
    order, texts = sorted(range(len(audios)), key=lambda index: -len(audios[index])), {}
    for first in range(int(rounds)):
        share = order[first :: int(rounds)]
        texts |= zip(share, transcribe([audios[index] for index in share]), strict=True)
        print("round finished", flush=True)
    print("transcripts:", json.dumps([texts[index] for index in range(len(audios))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
