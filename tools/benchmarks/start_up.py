"""The benchmark's part `start_up`: short jobs against the least that any TensorFlow program takes."""

import functools
import sys
from collections.abc import Iterator

from benchmarks.inference import pretrained_config
from benchmarks.report import judged
from benchmarks.timing import TFENGINE, Bench

_JOBS = {
    "predict": ("sentence-transformers/all-MiniLM-L6-v2", ["My card has not arrived"]),
    "generate": ("distilbert/distilgpt2", ["Hello", "--max-tokens", "1"]),
}
# It imports TensorFlow in tfengine's way, which is the faster one, and does not wait for the interpreter to shut down.
_BASELINE = """
import os, sys
from tfengine.backend import load_tensorflow, tune_process
tune_process()
load_tensorflow()
open(sys.argv[1], "rb").read()
os._exit(0)
"""


def run(bench: Bench) -> Iterator[str]:
    from huggingface_hub import hf_hub_download

    for command, (model, arguments) in _JOBS.items():
        job = functools.partial(bench.run, [*TFENGINE, command, pretrained_config(bench, model), *arguments])
        baseline = [sys.executable, "-c", _BASELINE, hf_hub_download(model, "model.safetensors")]
        first = job().seconds
        later, least = (run.seconds for run in bench.rounds(job, functools.partial(bench.run, baseline)))
        figures = (
            f"{command} with {model}: {later:.2f} s after a first run of {first:.2f} s; "
            f"importing TensorFlow and reading the weights {least:.2f} s ({later - least:+.2f} s)"
        )
        yield judged(figures, "at most 1 s more", later - least <= 1)
