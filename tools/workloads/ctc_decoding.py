"""Decode stored CTC scores with an n-gram model. Prints a line after a warm-up and after each round.

    python ctc_decoding.py scores CONFIG MANIFEST FILE.npz
    python ctc_decoding.py tfengine FILE.npz ARPA ROUNDS WEIGHTS        WEIGHTS are config keys, as JSON
    python ctc_decoding.py pyctcdecode FILE.npz ARPA ROUNDS WEIGHTS     with alpha and beta

Each round decodes all recordings with a newly loaded decoder, so that no cache is warm. The last lines have each
round's CPU seconds, without the loading, and the transcripts.
"""

import csv
import json
import sys
import time
from pathlib import Path

import numpy as np

BEAM = 100


def write_scores(config, manifest, file):
    from tfengine.inference.inference_model import InferenceModel
    from tfengine.runner.jobs import run_inference_command

    def compute(job):
        model, scores = InferenceModel(job), []
        with open(manifest, encoding="utf-8") as rows:
            for path in (str(Path(manifest).parent / row["path"]) for row in csv.DictReader(rows)):
                (probs,) = model.run([model.inputs.prepare(path, model.head.keys)], [path])["output"]
                scores.append(np.log(np.maximum(probs, 1e-37)))
        np.savez(file, *scores, labels=model.inputs.vocabularies[model.head.target].labels)

    run_inference_command(config, {}, "predict", compute)


def in_tfengine(labels, arpa, weights):
    from tfengine.config.keys.settings import OutputSettings
    from tfengine.data.corpora.vocabularies import make_vocabulary
    from tfengine.inference.ctc.decoder import make_ctc_decoder
    from tfengine.layers.losses.ctc import CtcLoss

    vocabulary = make_vocabulary({"class": "CtcCharacters", "labels": labels})
    keys = {"search_lm": arpa, "ctc_beam_size": BEAM, **weights}
    decoder = make_ctc_decoder(CtcLoss(), OutputSettings(**keys), vocabulary)
    return lambda log_probs: vocabulary.decode(decoder.decode(log_probs)[0].labels)


def in_pyctcdecode(labels, arpa, weights):
    import pyctcdecode

    decoder = pyctcdecode.build_ctcdecoder([*labels, ""], arpa, **weights)
    return lambda log_probs: decoder.decode(log_probs, beam_width=BEAM)


def decode(library, file, arpa, rounds, weights):
    stored = dict(np.load(file))
    labels, seconds = stored.pop("labels").tolist(), []
    for _ in range(int(rounds) + 1):
        load = {"tfengine": in_tfengine, "pyctcdecode": in_pyctcdecode}[library]
        decoder, began = load(labels, arpa, json.loads(weights)), time.process_time()
        texts = list(map(decoder, stored.values()))
        seconds.append(time.process_time() - began)
        print("round finished", flush=True)
    print("seconds:", json.dumps(seconds[1:]))
    print("transcripts:", json.dumps(texts))


if __name__ == "__main__":
    if sys.argv[1] == "scores":
        write_scores(*sys.argv[2:])
    else:
        decode(*sys.argv[1:])
