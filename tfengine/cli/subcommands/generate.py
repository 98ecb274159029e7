"""Arguments and output of `tfengine generate`."""

import argparse

from tfengine.backend import import_core_first
from tfengine.cli.arguments import add_config, count, positive
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.errors import UserError
from tfengine.tables import escape_controls

_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "no_repeat_ngram", "seed", "count")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "prompt", nargs="?", default="", metavar="PROMPT", help="the text to continue, or the input of an encoder"
    )
    parser.add_argument("--max-tokens", type=positive, metavar="N", help="add at most N tokens (default: 200)")
    parser.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="divide the logits by T; 0 is greedy (default: 1, but 0 for a single answer of an encoder-decoder)",
    )
    parser.add_argument("--top-k", type=positive, metavar="K", help="sample from the K most probable tokens")
    parser.add_argument(
        "--top-p", type=float, metavar="P", help="sample from the fewest tokens that together have the probability P"
    )
    parser.add_argument("--no-repeat-ngram", type=positive, metavar="N", help="never repeat a run of N tokens")
    parser.add_argument("--seed", type=count, metavar="N", help="the seed (default: the config's random_seed)")
    parser.add_argument("--count", type=positive, default=1, metavar="N", help="generate N texts (default: 1)")
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line, with the text")


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.generate import generate

    if "beam_size" in options.overrides:  # a config may read it for its network, whose search this command replaces
        raise UserError("++beam_size has no effect: generate samples each token. For a beam search, run predict.")
    import_core_first()
    with log_to_stderr():
        flags = {name: getattr(options, name) for name in _OPTIONS}
        texts = generate(options.config, options.overrides, options.prompt, flags)
    for text in texts:
        printable = "\t".join(map(escape_controls, text.split("\t")))
        show(strict_json({"text": text}, indent=None) if options.json else printable)
    return 0
