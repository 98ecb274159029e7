"""`tfengine score`."""

import argparse
import dataclasses
from typing import get_args

from tfengine.cli.arguments import add_json, add_output, add_overwrite, count, is_config
from tfengine.cli.printing import show, strict_json, visible
from tfengine.cli.reading import opened, refuse_unused
from tfengine.cli.writing import check_output, write_text
from tfengine.errors import UserError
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
    add_output(parser, "also write the report to this file")
    add_overwrite(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    metrics.import_libraries()  # before any long reading
    if options.output:
        check_output(options.output, overwrite=options.overwrite, inputs=[options.hypotheses, options.references])
    elif options.overwrite:
        raise UserError("--overwrite is for --output. Add that, or remove it.")

    def tidy(text: str) -> str:
        return metrics.normalized(text, lowercase=options.lowercase, merge_pieces=options.merge_pieces)

    pairs = pair_up(read_hypotheses(options.hypotheses, options.format), _references(options))
    scores = metrics.score([Pair(name, tidy(wanted), tidy(found)) for name, wanted, found in pairs], options.examples)
    report = strict_json(dataclasses.asdict(scores)) if options.json else visible(as_text(scores))
    if options.output:
        write_text(options.output, report + "\n")
    show(report)
    return 0


def _references(options: argparse.Namespace) -> Texts:
    path = options.references
    if not is_config(path):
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
