"""Arguments and output of `tfengine tune-lm`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from tfengine.cli.arguments import add_config, add_json
from tfengine.cli.printing import log_to_stderr, show, strict_json

if TYPE_CHECKING:
    from tfengine.commands.tune_lm.command import Tuning

_MEASURES = {"wer": "word error", "cer": "character error", "bleu": "BLEU", "chrf": "chrF"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--data", default="dev", metavar="DATA", help="one of the config's datasets, or a manifest (default: dev)"
    )
    parser.add_argument("--measure", choices=_MEASURES, default="wer", help="what to optimise (default: wer)")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.tune_lm.command import tune_lm
    from tfengine.runner.jobs import run_inference_command

    with log_to_stderr():
        tuning = run_inference_command(
            options.config, options.overrides, "tune-lm", lambda job: tune_lm(job, options.data, options.measure)
        )
    show(strict_json(dataclasses.asdict(tuning)) if options.json else _as_text(tuning))
    return 0


def _as_text(tuning: "Tuning") -> str:
    is_error = tuning.measure in ("wer", "cer")
    without, best = (f"{value:.2%}" if is_error else f"{value:.2f}" for value in (tuning.without, tuning.best))
    added = " and ".join(key for key in ("search_lm", "boosted_words") if key in tuning.keys)
    lines = [f"{_MEASURES[tuning.measure]} on {tuning.sentences:,} sentences: {without} without {added}, {best} with"]
    if tuning.are_references_respelled:
        lines.append("Unlike in eval, the references count as the model would spell them, such as without punctuation.")
    if tuning.best >= tuning.without if is_error else tuning.best <= tuning.without:
        lines.append(f"No weights help, so leave out {added}. The best of {len(tuning.trials)} trials was:")
    else:
        lines.append(f"The best of {len(tuning.trials)} trials, to put into the config:")
    return "\n".join([*lines, *(f"{key} = {value!r}" for key, value in tuning.keys.items())])
