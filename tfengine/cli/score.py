"""`tfengine score`."""

import argparse
import dataclasses
import json
import os
from typing import get_args

from tfengine.cli.arguments import add_json, count
from tfengine.cli.reading import opened, refuse_unused, show
from tfengine.errors import UserError
from tfengine.files import atomic_path
from tfengine.scoring import metrics, references
from tfengine.scoring.hypotheses import Format, read_hypotheses
from tfengine.scoring.report import as_text
from tfengine.scoring.texts import Pair, Texts, pair_up


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hypotheses", metavar="HYPOTHESES", help="a file that tfengine search wrote")
    parser.add_argument(
        "references", metavar="REFERENCES", help="lines of text, a manifest, or a config (.py, .config)"
    )
    parser.add_argument("--column", metavar="NAME", help="the manifest's column with the references")
    parser.add_argument("--dataset", metavar="NAME", help="the config's dataset; by default search_data, or else dev")
    parser.add_argument("--format", choices=get_args(Format), help="that of the hypotheses; by default they tell")
    parser.add_argument("--lowercase", action="store_true", help="let case not count")
    parser.add_argument("--merge-pieces", action="store_true", help="join BPE and SentencePiece pieces to words first")
    parser.add_argument("--examples", type=count, default=3, metavar="N", help="align the N worst (default: 3)")
    parser.add_argument("--output", metavar="FILE", help="also write the report to this new file")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    metrics.import_libraries()  # before any long reading
    if options.output and os.path.lexists(options.output):
        raise UserError(f"{options.output}: exists. Remove it, or choose another --output.")

    def tidy(text: str) -> str:
        return metrics.normalized(text, lowercase=options.lowercase, merge_pieces=options.merge_pieces)

    pairs = pair_up(read_hypotheses(options.hypotheses, options.format), _references(options))
    scores = metrics.score([Pair(name, tidy(wanted), tidy(found)) for name, wanted, found in pairs], options.examples)
    report = json.dumps(dataclasses.asdict(scores)) if options.json else as_text(scores)
    if options.output:
        with atomic_path(options.output) as scratch:
            scratch.write_text(report + "\n", encoding="utf-8", errors="backslashreplace")
    show(report)
    return 0


def _references(options: argparse.Namespace) -> Texts:
    path = options.references
    if not path.endswith((".py", ".config")):
        refuse_unused(path, "no config", {"--dataset": options.dataset, "++KEY": options.overrides})
        return references.from_file(path, options.column)
    refuse_unused(path, "a config", {"--column": options.column})
    with opened(path, options.overrides) as config:
        settings = config.settings
        spec = config.checked_name(options.dataset) if options.dataset else settings.output.search_data
        if spec == "eval" and not settings.data.eval:
            spec = "dev"
        dataset = config.datasets.for_reading("search_data", spec, has_targets=False)
        network = config.stages.enter(max(settings.checkpoints.num_epochs, 1)).settings.network.network
        return references.from_dataset(dataset, settings.network.target, references.end_labels_in(network or {}))
