"""`tfengine score`."""

import argparse
import dataclasses
from typing import get_args

from tfengine.cli.arguments import add_json, add_output, add_overwrite, count, is_config
from tfengine.cli.printing import show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.cli.writing import check_output, write_text
from tfengine.commands.score import metrics
from tfengine.commands.score.bleu import Tokenizer
from tfengine.commands.score.dataset_references import end_labels_in, from_dataset
from tfengine.commands.score.hypotheses import Format, read_hypotheses
from tfengine.commands.score.normalization import normalized
from tfengine.commands.score.pairing import Texts, pair_up
from tfengine.commands.score.references import from_file
from tfengine.commands.score.report import as_text
from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_of
from tfengine.errors import UserError
from tfengine.runner.reading import opened, refuse_unused
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hypotheses", metavar="HYPOTHESES", help="a file that tfengine search wrote")
    parser.add_argument(
        "references",
        metavar="REFERENCES",
        nargs="+",
        help="lines of text, a manifest, or a config (.py, .config); one for each set of references",
    )
    parser.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="the manifest's column with the references; repeat it for several",
    )
    parser.add_argument("--dataset", metavar="NAME", help="the config's dataset; by default search_data, or else dev")
    parser.add_argument(
        "--format", choices=get_args(Format), help="the format of the hypotheses (default: detected from the file)"
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument(
        "--merge-pieces",
        action=argparse.BooleanOptionalAction,
        help="join BPE and SentencePiece pieces to words (default: in a file that has their marks)",
    )
    parser.add_argument(
        "--tokenize",
        choices=get_args(Tokenizer),
        help="sacrebleu's tokenizer for BLEU (default: by the script of the references)",
    )
    parser.add_argument("--examples", type=count, default=3, metavar="N", help="align the N worst (default: 3)")
    add_output(parser, "also write the report to this file")
    add_overwrite(parser)
    add_json(parser)
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    metrics.import_libraries()  # before any long reading
    if options.output:
        check_output(options.output, overwrite=options.overwrite, inputs=[options.hypotheses, *options.references])
    elif options.overwrite:
        raise UserError("--overwrite is for --output. Add that, or remove it.")

    hypotheses = read_hypotheses(options.hypotheses, options.format)
    references, detokenizer = _references(options)

    def tidy(side: Texts) -> Texts:
        texts = normalized(side.texts, detokenizer, lowercase=options.lowercase, merge_pieces=options.merge_pieces)
        return dataclasses.replace(side, texts=texts)

    hypotheses = tidy(hypotheses)
    scores = metrics.score([pair_up(hypotheses, tidy(side)) for side in references], options.examples, options.tokenize)
    report = strict_json(dataclasses.asdict(scores)) if options.json else escape_controls(as_text(scores))
    if options.output:
        write_text(options.output, report + "\n")
    show(report)
    return 0


def _references(options: argparse.Namespace) -> tuple[list[Texts], Detokenizer]:
    """Each set of references, and how a config among them spells its labels."""
    configs, files = list(filter(is_config, options.references)), [p for p in options.references if not is_config(p)]
    if len(configs) > 1:
        raise UserError(f"{configs[1]}: is a second config. Give further references as text files or manifests.")
    if not configs:
        refuse_unused(files[0], "no config", {"--dataset": options.dataset, "++KEY": options.overrides})
    table = table_options(options)
    if not files:
        layout = {f"--{name.replace('_', '-')}": value for name, value in table.layout().items()}
        refuse_unused(configs[0], "a config", {"--column": options.column, **layout})
    listed = [
        from_file(path, column, table, options.column or ()) for path in files for column in options.column or [None]
    ]
    if not configs:
        return listed, Detokenizer(None)
    texts, detokenizer = _from_config(configs[0], options)
    return [texts, *listed], detokenizer


def _from_config(path: str, options: argparse.Namespace) -> tuple[Texts, Detokenizer]:
    flags = {"search_data": "--dataset"} if options.dataset else None
    with opened(path, options.overrides, "score", flags) as config:
        settings = config.settings
        spec = config.checked_name(options.dataset) if options.dataset else settings.output.search_data
        if spec == "eval" and not settings.data.eval:
            spec = "dev"
        dataset = config.datasets.for_reading("search_data", spec, has_targets=False)
        network = config.stages.enter(max(settings.checkpoints.num_epochs, 1)).settings.network.network
        vocabulary = vocabulary_of(dataset, settings.network.target)
        detokenizer = Detokenizer(vocabulary, end_labels_in(network or {}, vocabulary))
        return from_dataset(dataset, settings.network.target, detokenizer), detokenizer
