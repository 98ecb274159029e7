"""Arguments and output of the scripts that `tfengine returnn-root` writes. They take the flags of RETURNN's tools."""

import argparse
import ast
import functools
import sys
from collections.abc import Callable, Sequence

from tfengine.backend import when_loaded
from tfengine.backend.gpus import hide_gpus
from tfengine.checkpoints.names import saved_epochs
from tfengine.cli.arguments import count, positive
from tfengine.cli.main import main, report_errors
from tfengine.cli.printing import show
from tfengine.commands.average import average_checkpoints
from tfengine.commands.returnn_tools import word_errors
from tfengine.commands.returnn_tools.dump_dataset import KINDS, DumpRequest, Limit, dump_dataset
from tfengine.commands.returnn_tools.hdf_dump import dump_hdf
from tfengine.config.checks.output_paths import refuse_outputs_among
from tfengine.errors import CheckpointError, DataError, UserError
from tfengine.files import write_atomically

_SOURCE = "a config (.py or .config), a dataset's dict, or an HDF file"
_LAST = "the last sequence, inclusive, or -1 for the end"


def run_script(name: str, arguments: Sequence[str] | None = None) -> int:
    """Run one script of a folder that ``tfengine returnn-root`` has written, and return its exit status.

    :param name: The script's file name without ``.py``, such as ``"rnn"`` or ``"hdf_dump"``.
    :param arguments: Its arguments. The default is ``sys.argv[1:]``.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if name == "rnn":
        return main(arguments)
    parser = argparse.ArgumentParser(prog=f"{name}.py", description=_TOOLS[name].__doc__)
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    with when_loaded(hide_gpus):
        return report_errors(functools.partial(_TOOLS[name], parser, arguments), debug="--debug" in arguments)


def _hdf_dump(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Write one epoch of a dataset, or of a config's "train", to an HDF file."""
    parser.add_argument("source", help=_SOURCE)
    parser.add_argument("hdf_filename", help="the file to write")
    parser.add_argument("--start_seq", type=count, default=0, help="the first sequence, counted from 0")
    parser.add_argument("--end_seq", type=count, help="the last sequence, inclusive (default: the end)")
    parser.add_argument("--epoch", type=positive, default=1, help="the epoch, which decides the order (default: 1)")
    options = parser.parse_args(arguments)
    path = options.hdf_filename
    written = dump_hdf(options.source, path, epoch=options.epoch, first=options.start_seq, last=options.end_seq)
    show(f"wrote {written} sequences to {path}")
    return 0


def _average(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Write the mean of several checkpoints as a new one."""
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--checkpoints", help="the checkpoints, separated by commas")
    which.add_argument("--num_last_checkpoints", type=positive, help="take this many of the last epochs of --prefix")
    parser.add_argument("--prefix", default="", help="put before each of --checkpoints, such as models/epoch.")
    parser.add_argument("--output_path", required=True, help="the checkpoint to write")
    options = parser.parse_args(arguments)
    if options.checkpoints:
        sources = [options.prefix + name.strip() for name in options.checkpoints.split(",") if name.strip()]
    else:
        saved, wanted = list(saved_epochs(options.prefix.removesuffix(".")).values()), options.num_last_checkpoints
        if not wanted or len(saved) < wanted:
            raise CheckpointError(f'--prefix "{options.prefix}" has {len(saved)} epochs. Correct it, or ask for fewer.')
        sources = saved[-wanted:]
    show(f"wrote {average_checkpoints(sources, options.output_path)}: the mean of {', '.join(sources)}")
    return 0


def _word_error_rate(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Compute the word error rate of a search's output."""
    parser.add_argument("--hyps", required=True, help='the hypotheses, in the search format "py"')
    references = parser.add_mutually_exclusive_group(required=True)
    references.add_argument("--refs", help="the references, in the same format")
    references.add_argument("--config", help="a config whose search data has the references")
    references.add_argument("--dataset", help="a dataset's dict, or an HDF file, that has the references")
    parser.add_argument("--key", help="the dataset's key that holds the text (default: raw)")
    parser.add_argument("--startseq", type=count, default=0, help="the first sequence, counted from 0")
    parser.add_argument("--endseq", type=int, default=-1, help=_LAST)
    parser.add_argument("--expect_full", action="store_true", help="fail if a hypothesis has no reference")
    parser.add_argument("--out", help="write the rate to this file, in percent")
    parser.add_argument("--verbosity", type=int, default=4, help="5 also prints each sentence's errors")
    options = parser.parse_args(arguments)
    source = options.refs or options.config or options.dataset
    refuse_outputs_among([("--out", options.out or "")], [options.hyps, source], "an input")
    if options.refs and options.key:
        raise UserError("--key selects a key of a dataset, and --refs has none. Remove it.")
    if options.refs:
        texts = word_errors.references_from_file(source, options.startseq, options.endseq)
    else:
        texts = word_errors.references_from_dataset(source, options.key or "raw", options.startseq, options.endseq)
    hypotheses = word_errors.read_texts(options.hyps)
    sentences = list(word_errors.sentence_errors(hypotheses, texts, expect_full=options.expect_full))
    errors, words = sum(one.errors for one in sentences), sum(one.reference_words for one in sentences)
    if not words:
        raise DataError(f"{source}: the references hold no word, so there is no error rate. Check them.")
    if options.verbosity >= 5:
        show("\n".join(f"{one.tag}: {one.errors} errors in {one.reference_words} words" for one in sentences))
    show(f"WER: {100 * errors / words:.2f}% ({errors} errors in {words} words)")
    if options.out:
        write_atomically(options.out, f"{100 * errors / words:.2f}\n".encode())
    return 0


def _dump_dataset(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """List a dataset's sequences, and compute the mean and standard deviation of each feature."""
    parser.add_argument("source", help=_SOURCE)
    parser.add_argument("--dataset", default="train", help="which of the config's datasets to read (default: train)")
    parser.add_argument("--epoch", type=positive, default=1, help="the epoch, which decides the order (default: 1)")
    parser.add_argument("--startseq", type=count, default=0, help="the first sequence, counted from 0")
    parser.add_argument("--endseq", type=int, help=f"{_LAST} (default: 10, or the end with --seqtags)")
    parser.add_argument("--seqtags", type=lambda text: text.split(","), help="read these tags, separated by commas")
    parser.add_argument("--get_num_seqs", action="store_true", help="only print the number of sequences")
    parser.add_argument("--type", choices=KINDS, default="stdout", help="what to do with each sequence")
    parser.add_argument("--key", default="data", help="the key to measure (default: data)")
    parser.add_argument("--stats", action="store_true", help="print the statistics of each feature")
    parser.add_argument("--dump_stats", metavar="PREFIX", help="write them to PREFIX.mean.txt, PREFIX.std_dev.txt etc.")
    parser.add_argument("--dump_prefix", help="the start of the path of each file that --type writes")
    parser.add_argument("--dump_postfix", default=".txt.gz", help="the end of the path, for --type numpy")
    for name in ("min", "max"):
        meaning = 'skip sequences past this length: a number, a dict by key, or "config"'
        parser.add_argument(f"--{name}_seq_length", type=_limit, help=meaning)
    flags = vars(parser.parse_args(arguments))
    del flags["debug"]
    if flags["endseq"] is None:
        flags["endseq"] = -1 if flags["seqtags"] else 10
    for line in dump_dataset(DumpRequest(**flags)):
        show(line)
    return 0


def _limit(text: str) -> Limit:
    if text == "config":
        return text
    try:
        limit = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        limit = None
    lengths = limit.values() if isinstance(limit, dict) else [limit]
    if not all(isinstance(length, int) for length in lengths):
        raise argparse.ArgumentTypeError(f'expected a number, a dict of numbers or "config", found "{text}"')
    return limit


_TOOLS: dict[str, Callable[[argparse.ArgumentParser, list[str]], int]] = {
    "hdf_dump": _hdf_dump,
    "tf_avg_checkpoints": _average,
    "calculate-word-error-rate": _word_error_rate,
    "dump-dataset": _dump_dataset,
}
